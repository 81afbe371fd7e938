//! PostgreSQL as a target.

mod ddl;
mod placing;

use super::{Bounds, Capabilities, Dialect, flattened};
use crate::alter::Alter;
use crate::name::{MAX_NAME, Name, Quoting, ident, literal};
use crate::types::{Form, Label, Type, oid};

pub const QUOTING: Quoting = Quoting { name: |name| ident(name).into_owned(), text: literal };

#[derive(Default)]
pub struct Postgres {
    /// Where all tables and types go, unless each keeps its own.
    pub schema: Option<String>,
}

/// The type through which a value of `source` must pass on its way into `target`, if its text alone won't do.
///
/// The cast leaves what widening the source would: `char` loses its padding, and `real` 0.1 stays the same number.
pub fn way_through(target: &Type, source: &Type) -> Option<String> {
    let cast = matches!(
        (source.scalar().oid, target.scalar().oid),
        (oid::FLOAT4, oid::FLOAT8) | (oid::BPCHAR, oid::TEXT | oid::VARCHAR)
    );
    (cast && source.is_array() == target.is_array())
        .then(|| format!("{}{}", source.scalar().bare, if source.is_array() { "[]" } else { "" }))
}

fn scalar_holds(target: &Type, source: &Type) -> bool {
    match (source.oid, target.oid) {
        (oid::INT2 | oid::INT4 | oid::INT8, oid::NUMERIC) => {
            source.grows_to(target) && target.digits().is_none_or(|(_, scale)| scale == 0)
        }
        (oid::NUMERIC, oid::NUMERIC) => source.is(target) || source.grows_to(target),
        (oid::VARCHAR | oid::BPCHAR, oid::VARCHAR) | (oid::BPCHAR, oid::BPCHAR) | (oid::VARBIT, oid::VARBIT) => {
            target.typmod < 0 || (0..=target.typmod).contains(&source.typmod)
        }
        (oid::TIME | oid::TIMETZ | oid::TIMESTAMP | oid::TIMESTAMPTZ, _) if source.oid == target.oid => {
            let digits = |ty: &Type| if ty.typmod < 0 { 6 } else { ty.typmod };
            digits(target) >= digits(source)
        }
        _ if source.is_builtin() && source.oid != target.oid => source.widens_to(target),
        _ => {
            // An extension may live in another schema at the target.
            let own_name = |ty: &Type| ty.name_in_extension().unwrap_or_else(|| ty.bare.clone());
            source.form == target.form
                && own_name(source) == own_name(target)
                && (target.typmod < 0 || source.typmod == target.typmod)
        }
    }
}

fn missing_labels(target: &Type, have: &[Label], want: &[Label]) -> Vec<Alter> {
    let has = |label: &Label| have.iter().any(|theirs| theirs.name == label.name);
    let missing = want.iter().enumerate().filter(|(_, label)| !has(label));
    missing
        .map(|(index, label)| Alter::AddLabel {
            ty: target.bare.clone(),
            label: label.name.clone(),
            before: want[index..].iter().find(|later| has(later)).map(|later| later.name.clone()),
        })
        .collect()
}

impl Postgres {
    /// What must be made for `ty` to exist at the target. `None` if it can't, or if its name means something else.
    fn provide(&self, ty: &Type, existing: &dyn Fn(&str) -> Option<Type>) -> Option<Vec<Alter>> {
        if let Form::Array(element) = &ty.form {
            return self.provide(element, existing);
        }
        if ty.is_builtin() {
            return takes_any_value(ty).then(Vec::new);
        }
        if let Some(theirs) = existing(&ty.bare) {
            return self.holds(&theirs, ty);
        }
        let mut alters = Vec::new();
        for part in ty.parts() {
            alters.extend(self.provide(part, existing)?);
        }
        match ty.form {
            Form::Base | Form::Composite { standalone: false, .. } | Form::Multirange(_) => return None,
            Form::Range(_) if ty.own_order => return None,
            _ => alters.push(Alter::CreateType(without_constraints(ty))),
        }
        Some(alters)
    }
}

/// Whether a built-in type on one server takes the text that it gives on another.
fn takes_any_value(ty: &Type) -> bool {
    // These name objects that the target needn't have, have no input, or are rows of a catalog, which versions change.
    const LOCAL: [&str; 4] = ["reg", "aclitem", "gtsvector", "pg_"];
    matches!(&*ty.bare, "pg_lsn" | "pg_snapshot") || !LOCAL.iter().any(|start| ty.bare.starts_with(start))
}

/// `ty` as the target gets it: its domains refuse nothing, so that the source alone decides what is allowed.
fn without_constraints(ty: &Type) -> Type {
    match &ty.form {
        Form::Domain { base, .. } => {
            Type { form: Form::Domain { base: Box::new(without_constraints(base)), not_null: false }, ..ty.clone() }
        }
        _ => ty.clone(),
    }
}

impl Dialect for Postgres {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_schemas: true,
            can_rewrite: true,
            can_rename: true,
            needs_key: false,
            has_unique_indexes: true,
            can_be_source: true,
            can_partition: false,
            has_own_types: false,
            column_name_bytes: MAX_NAME,
        }
    }

    fn bounds(&self) -> Bounds {
        Bounds::NONE
    }

    fn column_type(&self, source: &Type, existing: &dyn Fn(&str) -> Option<Type>) -> (Type, Vec<Alter>) {
        // A new column must take NULL, which the target's own domain of that name may refuse.
        let placed = &placing::placed(source, self.schema.as_deref(), existing);
        let theirs = existing(&placed.bare).filter(|_| !source.is_builtin());
        if let Form::Domain { base, .. } = &source.form
            && theirs.as_ref().is_some_and(|theirs| !theirs.not_null_domains().is_empty())
        {
            return self.column_type(base, existing);
        }
        match self.provide(placed, existing) {
            Some(alters) => (without_constraints(placed), alters),
            None => (Type::text(), Vec::new()),
        }
    }

    fn holds(&self, target: &Type, source: &Type) -> Option<Vec<Alter>> {
        let target = target.base();
        let source = source.base();
        if target.oid == oid::TEXT || (target.oid == oid::VARCHAR && target.typmod < 0) {
            return Some(Vec::new());
        }
        // Inside a composite or a range, values travel as they are, with no cast of their own.
        let inner = |target, source| self.holds(target, source).filter(|_| way_through(target, source).is_none());
        match (&target.form, &source.form) {
            // An array of boxes has a separator of its own.
            (Form::Array(theirs), Form::Array(ours))
                if (theirs.base().oid == oid::BOX) == (ours.base().oid == oid::BOX) =>
            {
                self.holds(theirs, ours)
            }
            (Form::Enum(have), Form::Enum(want)) => Some(missing_labels(target, have, want)),
            (Form::Composite { fields: theirs, .. }, Form::Composite { fields: ours, .. })
                if theirs.len() == ours.len() =>
            {
                let fields = theirs.iter().zip(ours).map(|(theirs, ours)| inner(&theirs.ty, &ours.ty));
                fields.collect::<Option<Vec<_>>>().map(|alters| alters.concat())
            }
            (Form::Range(theirs), Form::Range(ours)) | (Form::Multirange(theirs), Form::Multirange(ours))
                if (theirs.bare == ours.bare || !(theirs.is_builtin() || ours.is_builtin()))
                    && target.is_builtin() == source.is_builtin() =>
            {
                inner(theirs, ours)
            }
            (Form::Base | Form::Extension(_), Form::Base | Form::Extension(_)) => {
                scalar_holds(target, source).then(Vec::new)
            }
            _ => None,
        }
    }

    fn evolves(&self, _: &Alter) -> bool {
        true
    }

    fn table_name(&self, source: &Name) -> Name {
        match &self.schema {
            Some(schema) => Name::new(schema, flattened(&source.schema, &source.name)),
            None => source.clone(),
        }
    }

    fn table_rule(&self, name: &str) -> Option<&'static str> {
        // A name that has its schema's joined to it has been through none of the catalog's functions.
        let is_cut = self.schema.is_some() && name.len() > MAX_NAME;
        self.column_rule(if is_cut { "" } else { name })
    }

    fn column_rule(&self, name: &str) -> Option<&'static str> {
        // The limit is in bytes of the database's own encoding, which the catalog's functions check.
        (!(1..=MAX_NAME).contains(&name.chars().count())).then_some("a name has 1 to 63 bytes")
    }

    fn ddl(&self, alter: &Alter) -> Vec<String> {
        ddl::statements(alter)
    }
}
