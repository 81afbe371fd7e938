//! The types of BigQuery and Spanner, and which of PostgreSQL's they hold.
//!
//! A column *takes* a type if its values can be written there one by one, each either exact or refused by name. It
//! *holds all* of a type if only the oddities are refused: NaN in a decimal, a year outside 1 to 9999, 24:00, and
//! what is past the sink's own limits. An existing column need only take its source; a change may rely on it only if
//! it holds all.

mod array;
mod decode;
mod encode;

use std::borrow::Cow;

pub use self::decode::decode;
pub use self::encode::encode;
pub use crate::types::Native;
use crate::types::{Form, Type, oid};

/// The most characters of a string in Spanner. A column that takes as many counts as unbounded.
pub const LONGEST_STRING: u64 = 2_621_440;
/// The same for bytes.
pub const LONGEST_BYTES: u64 = 10 << 20;

/// A value as BigQuery and Spanner take it in JSON.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A string, JSON's text, a UUID, a decimal without an exponent, bytes in base64, or a date or time as in RFC 3339.
    /// A timestamp ends in `Z`, and a datetime has no zone.
    Text(Cow<'a, str>),
    Array(Vec<Value<'a>>),
}

/// The most digits before and after the point, for an integer or a `numeric` that has bounds.
pub fn digits(ty: &Type) -> Option<(i32, i32)> {
    match ty.oid {
        oid::INT2 => Some((5, 0)),
        oid::INT4 | oid::OID => Some((10, 0)),
        oid::INT8 => Some((19, 0)),
        oid::NUMERIC => ty.precision().map(|(precision, scale)| ((precision - scale).max(0), scale.max(0))),
        _ => None,
    }
}

/// The most characters of a value's text, where the type says.
fn longest_text(ty: &Type) -> Option<u64> {
    match (&ty.form, ty.oid) {
        (Form::Enum(labels), _) => labels.iter().map(|label| label.name.chars().count() as u64).max(),
        (_, oid::VARCHAR | oid::BPCHAR) => ty.length().map(|length| length.unsigned_abs().into()),
        (_, oid::UUID) => Some(36),
        _ => digits(ty).map(|(whole, scale)| u64::from((whole + scale).unsigned_abs()) + 3),
    }
}

impl Native {
    /// The type for `source` that both sinks have, or `None` if it is up to the dialect.
    pub fn usual(source: &Type) -> Option<Self> {
        match source.base().oid {
            oid::BOOL => Some(Self::Bool),
            oid::INT2 | oid::INT4 | oid::INT8 | oid::OID => Some(Self::Int64),
            oid::FLOAT4 | oid::FLOAT8 => Some(Self::Float64),
            oid::DATE => Some(Self::Date),
            oid::TIMESTAMPTZ => Some(Self::Timestamp),
            _ => None,
        }
    }

    /// As a column's type, which the dialect writes as `sql`.
    pub fn named(self, sql: impl Into<String>) -> Type {
        let sql = sql.into();
        Type {
            oid: 0,
            typmod: -1,
            bare: sql.clone(),
            sql,
            schema: String::new(),
            form: Form::Native(self),
            ..Type::text()
        }
    }

    pub fn takes(&self, source: &Type) -> bool {
        let source = source.base();
        match (self, source.oid) {
            (Self::Array { element, .. }, _) => match &source.form {
                // An array of boxes has a separator of its own.
                Form::Array(ours) => ours.base().oid != oid::BOX && element.takes(ours),
                _ => false,
            },
            (Self::Json, _) if source.is_array() => source.scalar().oid != oid::BOX,
            (Self::String(_), _)
            | (Self::Bool, oid::BOOL)
            | (Self::Int64 | Self::Decimal { .. }, oid::INT2 | oid::INT4 | oid::INT8 | oid::OID | oid::NUMERIC)
            | (Self::Float32, oid::FLOAT4 | oid::INT2)
            | (Self::Float64, oid::FLOAT4 | oid::FLOAT8 | oid::INT2 | oid::INT4)
            | (Self::Bytes(_), oid::BYTEA)
            | (Self::Date, oid::DATE)
            | (Self::Time, oid::TIME)
            | (Self::Datetime | Self::Timestamp, oid::TIMESTAMP | oid::TIMESTAMPTZ)
            | (Self::Json, oid::JSONB)
            | (Self::Uuid, oid::UUID) => true,
            _ => false,
        }
    }

    pub fn holds_all(&self, source: &Type) -> bool {
        let source = source.base();
        self.takes(source)
            && match self {
                Self::Int64 => source.oid != oid::NUMERIC || digits(source).is_some_and(|(w, s)| w <= 18 && s == 0),
                Self::Decimal { whole, scale, .. } => {
                    let (w, s) = digits(source).unwrap_or((131_072, 16_383));
                    w <= *whole && s <= *scale
                }
                Self::String(Some(most)) => {
                    *most >= LONGEST_STRING || longest_text(source).is_some_and(|longest| longest <= *most)
                }
                Self::Bytes(Some(most)) => *most >= LONGEST_BYTES,
                Self::Array { element, .. } => source.parts().iter().all(|ours| element.holds_all(ours)),
                _ => true,
            }
    }
}
