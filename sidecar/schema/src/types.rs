//! A PostgreSQL type, down to its enum labels and domain bases.

use serde::{Deserialize, Serialize};

use crate::name::ident;

/// The OIDs of built-in types, which are the same on every server.
pub mod oid {
    pub const BOOL: u32 = 16;
    pub const BYTEA: u32 = 17;
    pub const INT8: u32 = 20;
    pub const INT2: u32 = 21;
    pub const INT4: u32 = 23;
    pub const TEXT: u32 = 25;
    pub const OID: u32 = 26;
    pub const JSON: u32 = 114;
    pub const BOX: u32 = 603;
    pub const FLOAT4: u32 = 700;
    pub const FLOAT8: u32 = 701;
    pub const MONEY: u32 = 790;
    pub const BPCHAR: u32 = 1042;
    pub const VARCHAR: u32 = 1043;
    pub const DATE: u32 = 1082;
    pub const TIME: u32 = 1083;
    pub const TIMESTAMP: u32 = 1114;
    pub const TIMESTAMPTZ: u32 = 1184;
    pub const INTERVAL: u32 = 1186;
    pub const TIMETZ: u32 = 1266;
    pub const BIT: u32 = 1560;
    pub const VARBIT: u32 = 1562;
    pub const NUMERIC: u32 = 1700;
    pub const UUID: u32 = 2950;
    pub const JSONB: u32 = 3802;
}

#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Type {
    pub oid: u32,
    pub typmod: i32,
    /// As written in DDL: `character varying(20)`.
    pub sql: String,
    /// Without its modifier, so that a cast to it neither cuts nor rounds.
    pub bare: String,
    pub schema: String,
    pub form: Form,
    /// It is a range whose bounds are ordered by a collation or an operator class, which another server may lack.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_order: bool,
}

/// Leaves out `own_order`, which shapes of the first format lack.
impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        let Self { oid, typmod, sql, bare, schema, form, own_order: _ } = self;
        *oid == other.oid
            && *typmod == other.typmod
            && *sql == other.sql
            && *bare == other.bare
            && *schema == other.schema
            && *form == other.form
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Base,
    /// A base type that the named extension brings.
    Extension(String),
    Array(Box<Type>),
    Domain {
        base: Box<Type>,
        not_null: bool,
    },
    Enum(Vec<Label>),
    Composite {
        fields: Vec<Field>,
        /// False for a table's row type.
        standalone: bool,
    },
    Range(Box<Type>),
    Multirange(Box<Type>),
    /// Not PostgreSQL's at all, but a column's at another sink.
    Native(Native),
}

/// A column's type on BigQuery or Spanner. The module [`native`](crate::native) says what each holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Native {
    Bool,
    Int64,
    Float32,
    Float64,
    /// With its most digits before and after the point.
    Decimal {
        whole: i32,
        scale: i32,
        nan: bool,
    },
    /// With its most characters.
    String(Option<u64>),
    Bytes(Option<u64>),
    Date,
    Time,
    Datetime,
    Timestamp,
    Json,
    Uuid,
    /// Of one dimension. Without `nulls`, neither it nor an element can be NULL.
    Array {
        element: Box<Native>,
        nulls: bool,
    },
    /// One that takes nothing of PostgreSQL's.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub oid: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub number: i16,
    pub name: String,
    pub ty: Type,
}

/// How a type was altered in place, from least to most serious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    None,
    LabelsAdded,
    /// Stored values now read differently.
    Values,
}

impl Type {
    /// A type of `pg_catalog` that has no parts.
    pub fn builtin(oid: u32, bare: &str, typmod: i32) -> Self {
        Self {
            oid,
            typmod,
            sql: bare.into(),
            bare: bare.into(),
            schema: "pg_catalog".into(),
            form: Form::Base,
            own_order: false,
        }
    }

    pub fn text() -> Self {
        Self::builtin(oid::TEXT, "text", -1)
    }

    /// This type with a modifier, under which it reads as `sql`.
    #[must_use]
    pub fn modified(mut self, typmod: i32, sql: String) -> Self {
        if let Form::Array(element) = &mut self.form {
            **element = element.clone().modified(typmod, sql.trim_end_matches("[]").to_owned());
        }
        Self { typmod, sql, ..self }
    }

    pub fn is_builtin(&self) -> bool {
        self.schema == "pg_catalog" && !matches!(self.form, Form::Extension(_))
    }

    pub fn native(&self) -> Option<&Native> {
        if let Form::Native(native) = &self.form { Some(native) } else { None }
    }

    /// Whether it stores its values, or its elements, as floating-point numbers.
    pub fn is_floating(&self) -> bool {
        match self.native() {
            Some(Native::Array { element, .. }) => matches!(**element, Native::Float32 | Native::Float64),
            Some(native) => matches!(native, Native::Float32 | Native::Float64),
            None => matches!(self.scalar().oid, oid::FLOAT4 | oid::FLOAT8),
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self.base().form, Form::Array(_) | Form::Native(Native::Array { .. }))
    }

    /// The type under any domains.
    pub fn base(&self) -> &Self {
        match &self.form {
            Form::Domain { base, .. } => base.base(),
            _ => self,
        }
    }

    /// The type under any domains and arrays.
    pub fn scalar(&self) -> &Self {
        match &self.base().form {
            Form::Array(element) => element.scalar(),
            _ => self.base(),
        }
    }

    /// The domains, this one and those under it, that refuse NULL.
    pub fn not_null_domains(&self) -> Vec<&Self> {
        match &self.form {
            Form::Domain { base, not_null } => {
                not_null.then_some(self).into_iter().chain(base.not_null_domains()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The types that this one is made of.
    pub fn parts(&self) -> Vec<&Self> {
        match &self.form {
            Form::Base | Form::Extension(_) | Form::Enum(_) | Form::Native(_) => Vec::new(),
            Form::Array(part) | Form::Domain { base: part, .. } | Form::Range(part) | Form::Multirange(part) => {
                vec![part]
            }
            Form::Composite { fields, .. } => fields.iter().map(|field| &field.ty).collect(),
        }
    }

    /// Whether it is `money`, or has that among its parts.
    pub fn has_money(&self) -> bool {
        self.oid == oid::MONEY || self.parts().into_iter().any(Self::has_money)
    }

    /// Whether two values can be equal and yet print differently, as 1.0 and 1.00 do, or text in some collations.
    pub fn has_spellings(&self) -> bool {
        match self.form {
            Form::Extension(_) => true,
            Form::Base => {
                use oid::{FLOAT4, FLOAT8, INTERVAL, JSONB, NUMERIC, TEXT, VARCHAR};
                matches!(self.oid, TEXT | VARCHAR | NUMERIC | INTERVAL | FLOAT4 | FLOAT8 | JSONB | oid::BPCHAR)
            }
            _ => self.parts().into_iter().any(Self::has_spellings),
        }
    }

    /// Whether it is a target's type that stores any value's text as it is.
    pub fn is_text(&self) -> bool {
        matches!(self.base().oid, oid::TEXT | oid::VARCHAR) || matches!(self.native(), Some(Native::String(_)))
    }

    /// For an extension's type, a name that is the same whichever schema the extension is in.
    pub fn name_in_extension(&self) -> Option<String> {
        let Form::Extension(extension) = &self.form else { return None };
        Some(format!("{extension}:{}", self.bare.trim_start_matches(&format!("{}.", ident(&self.schema)))))
    }

    /// The most characters of a `varchar` or `char`; `None` if unbounded.
    pub fn length(&self) -> Option<i32> {
        (self.typmod >= 4).then(|| self.typmod - 4)
    }

    /// The precision and scale of a `numeric`; `None` if unbounded. The scale has 11 bits and a sign.
    pub fn precision(&self) -> Option<(i32, i32)> {
        self.length().map(|packed| (packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024))
    }

    /// Whether both are one type with one modifier, whatever has happened to its name or its parts.
    pub fn is(&self, other: &Self) -> bool {
        (self.oid, self.typmod) == (other.oid, other.typmod)
    }

    /// Whether a change from this type to `wider` is a widening.
    pub fn widens_to(&self, wider: &Self) -> bool {
        if let (Form::Array(element), Form::Array(wider)) = (&self.form, &wider.form) {
            return element.widens_to(wider);
        }
        match (self.oid, wider.oid) {
            (oid::INT2, oid::INT4 | oid::INT8) | (oid::INT4, oid::INT8) | (oid::FLOAT4, oid::FLOAT8) => true,
            (oid::VARCHAR | oid::BPCHAR, oid::TEXT) => true,
            (oid::VARCHAR, oid::VARCHAR) => self.length().is_some_and(|n| wider.length().is_none_or(|m| m > n)),
            (oid::NUMERIC, oid::NUMERIC) => {
                matches!((self.precision(), wider.precision()), (Some((p, s)), Some((q, t))) if q > p && t == s)
            }
            _ => false,
        }
    }

    /// Whether `larger` is another type of the same family that holds every value of this one. A widening is such a
    /// change too, but after the others a value may print differently, as 1 does as 1.00.
    pub fn grows_to(&self, larger: &Self) -> bool {
        if let (Form::Array(element), Form::Array(larger)) = (&self.form, &larger.form) {
            return element.grows_to(larger);
        }
        let is_as_long = || larger.typmod < 0 || (0..=larger.typmod).contains(&self.typmod);
        let holds = match (self.oid, larger.oid) {
            (oid::INT2 | oid::INT4 | oid::INT8 | oid::NUMERIC, oid::NUMERIC) => {
                match (self.digits(), larger.digits()) {
                    (Some((whole, scale)), Some((more_whole, more_scale))) => {
                        more_whole >= whole && more_scale >= scale
                    }
                    (_, bound) => bound.is_none(),
                }
            }
            (oid::INT2, oid::FLOAT4) | (oid::INT2 | oid::INT4, oid::FLOAT8) => true,
            (oid::TEXT | oid::BPCHAR, oid::VARCHAR)
            | (oid::BPCHAR, oid::BPCHAR)
            | (oid::BIT | oid::VARBIT, oid::VARBIT) => is_as_long(),
            (oid::TIME | oid::TIMETZ | oid::TIMESTAMP | oid::TIMESTAMPTZ, _) if self.oid == larger.oid => {
                is_as_long() || larger.typmod == 6
            }
            _ => self.widens_to(larger),
        };
        holds && !self.is(larger)
    }

    /// The most digits of an integer or a `numeric`, before and after the point; `None` if unbounded.
    pub fn digits(&self) -> Option<(i32, i32)> {
        match self.oid {
            oid::INT2 => Some((5, 0)),
            oid::INT4 => Some((10, 0)),
            oid::INT8 => Some((19, 0)),
            _ => self.precision().map(|(precision, scale)| (precision - scale, scale)),
        }
    }

    /// What was done to this type, given that it [`is`](Self::is) `later`.
    pub fn drift_to(&self, later: &Self) -> Drift {
        let same_field = |a: &Field, b: &Field| a.number == b.number && a.name == b.name && a.ty.is(&b.ty);
        match (&self.form, &later.form) {
            (Form::Enum(old), Form::Enum(new)) if old.iter().any(|label| !new.contains(label)) => Drift::Values,
            (Form::Enum(old), Form::Enum(new)) if new.len() > old.len() => Drift::LabelsAdded,
            (Form::Composite { fields: old, .. }, Form::Composite { fields: new, .. })
                if old.len() != new.len() || !old.iter().zip(new).all(|(a, b)| same_field(a, b)) =>
            {
                Drift::Values
            }
            _ => self.parts().iter().zip(later.parts()).map(|(a, b)| a.drift_to(b)).max().unwrap_or(Drift::None),
        }
    }

    /// SQL that compares two values of this type with `operator`, whatever is on the search path.
    pub fn compare(&self, left: &str, operator: &str, right: &str) -> String {
        let left = self.operand(left);
        let right = self.operand(right);
        let schema = if matches!(self.base().form, Form::Extension(_)) { &self.base().schema } else { "pg_catalog" };
        format!("{left} OPERATOR({}.{operator}) {right}", ident(schema))
    }

    /// `value` as operators want it: a domain over an enum has none of its own.
    pub fn operand(&self, value: &str) -> String {
        match self.form {
            Form::Domain { .. } => format!("{value}::{}", self.base().bare),
            _ => value.to_owned(),
        }
    }
}
