//! PostgreSQL as a target.

use super::{Bounds, Capabilities, Dialect};
use crate::name::{MAX_NAME, Name, ident, list, literal};
use crate::target::Alter;
use crate::types::{Form, Label, Type, oid};

pub struct Postgres;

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
    let digits = |integer| match integer {
        oid::INT2 => 5,
        oid::INT4 => 10,
        _ => 19,
    };
    match (source.oid, target.oid) {
        (oid::INT2 | oid::INT4 | oid::INT8, oid::NUMERIC) => {
            target.precision().is_none_or(|(precision, scale)| scale == 0 && precision >= digits(source.oid))
        }
        (oid::NUMERIC, oid::NUMERIC) => match (source.precision(), target.precision()) {
            (Some((p, s)), Some((q, t))) => t >= s && q - t >= p - s,
            (_, bound) => bound.is_none(),
        },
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

/// `ty` with its extensions' types in the schemas where the target has those extensions.
fn relocated(ty: &Type, existing: &dyn Fn(&str) -> Option<Type>) -> Type {
    let mut moved = ty.clone();
    let mut rename = |from: &Type, to: &Type| {
        let qualifier =
            |ty: &Type| if ty.schema == "pg_catalog" { String::new() } else { format!("{}.", ident(&ty.schema)) };
        let requalified = |name: &str| qualifier(to) + name.strip_prefix(&qualifier(from)).unwrap_or(name);
        moved.sql = requalified(&ty.sql);
        moved.bare = requalified(&ty.bare);
        moved.schema = to.schema.clone();
    };
    let named = if let Form::Array(element) = &ty.form { element } else { ty };
    if let Some(theirs) = named.name_in_extension().and_then(|name| existing(&name)) {
        rename(named, &theirs);
    }
    match &mut moved.form {
        Form::Array(part) | Form::Domain { base: part, .. } | Form::Range(part) => **part = relocated(part, existing),
        Form::Composite { fields, .. } => fields.iter_mut().for_each(|field| field.ty = relocated(&field.ty, existing)),
        _ => {}
    }
    moved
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

fn create_schema(schema: &str) -> Option<String> {
    (!matches!(schema, "public" | "pg_catalog")).then(|| format!("CREATE SCHEMA IF NOT EXISTS {};", ident(schema)))
}

fn create_type(ty: &Type) -> String {
    let name = &ty.bare;
    let create = match &ty.form {
        Form::Extension(extension) => {
            return format!(
                "CREATE EXTENSION IF NOT EXISTS {} SCHEMA {} CASCADE;",
                ident(extension),
                ident(&ty.schema)
            );
        }
        Form::Enum(labels) => {
            format!("CREATE TYPE {name} AS ENUM ({})", list(labels.iter().map(|label| literal(&label.name)), ", "))
        }
        Form::Composite { fields, .. } => {
            let fields = fields.iter().map(|field| format!("{} {}", ident(&field.name), field.ty.sql));
            format!("CREATE TYPE {name} AS ({})", list(fields, ", "))
        }
        Form::Range(subtype) => format!("CREATE TYPE {name} AS RANGE (subtype = {})", subtype.bare),
        Form::Domain { base, .. } => format!("CREATE DOMAIN {name} AS {}", base.sql),
        Form::Base | Form::Array(_) | Form::Multirange(_) | Form::Native(_) => format!("CREATE TYPE {name}"),
    };
    let body = format!("BEGIN {create}; EXCEPTION WHEN duplicate_object THEN NULL; END");
    let mut quote = String::from("$$");
    while body.contains(&quote) {
        quote.insert(1, '_');
    }
    format!("DO {quote} {body} {quote};")
}

impl Dialect for Postgres {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_schemas: true,
            can_rewrite: true,
            needs_key: false,
            has_unique_indexes: true,
            creates_tables: false,
            can_be_source: true,
            column_name_bytes: MAX_NAME,
        }
    }

    fn bounds(&self) -> Bounds {
        Bounds::NONE
    }

    fn column_type(&self, source: &Type, existing: &dyn Fn(&str) -> Option<Type>) -> (Type, Vec<Alter>) {
        // A new column must take NULL, which the target's own domain of that name may refuse.
        let theirs = existing(&source.bare).filter(|_| !source.is_builtin());
        if let Form::Domain { base, .. } = &source.form
            && theirs.as_ref().is_some_and(|theirs| !theirs.not_null_domains().is_empty())
        {
            return self.column_type(base, existing);
        }
        let source = &relocated(source, existing);
        match self.provide(source, existing) {
            Some(alters) => (without_constraints(source), alters),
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
                if theirs.bare == ours.bare && target.is_builtin() == source.is_builtin() =>
            {
                inner(theirs, ours)
            }
            (Form::Base | Form::Extension(_), Form::Base | Form::Extension(_)) => {
                scalar_holds(target, source).then(Vec::new)
            }
            _ => None,
        }
    }

    fn evolves(&self, alter: &Alter) -> bool {
        !matches!(alter, Alter::CreateTable(_))
    }

    fn table_name(&self, source: &Name) -> Name {
        source.clone()
    }

    fn table_rule(&self, name: &str) -> Option<&'static str> {
        self.column_rule(name)
    }

    fn column_rule(&self, name: &str) -> Option<&'static str> {
        // The limit is in bytes of the database's own encoding, which the catalog's functions check.
        (!(1..=MAX_NAME).contains(&name.chars().count())).then_some("a name has 1 to 63 bytes")
    }

    fn ddl(&self, alter: &Alter) -> Vec<String> {
        let statement = match alter {
            Alter::CreateType(ty) => return create_schema(&ty.schema).into_iter().chain([create_type(ty)]).collect(),
            Alter::CreateTable(table) => {
                let columns = table.columns.iter().map(|column| format!("{} {}", ident(&column.name), column.ty.sql));
                let key = table
                    .unique
                    .iter()
                    .map(|key| format!("PRIMARY KEY ({})", list(key.iter().map(|c| ident(c)), ", ")));
                let create = format!("CREATE TABLE IF NOT EXISTS {} ({});", table.name, list(columns.chain(key), ", "));
                return create_schema(&table.name.schema).into_iter().chain([create]).collect();
            }
            Alter::RenameTable { table, to } => {
                let mut statements = Vec::new();
                if table.name != to.name {
                    statements.push(format!("ALTER TABLE {table} RENAME TO {};", ident(&to.name)));
                }
                if table.schema != to.schema {
                    statements.extend(create_schema(&to.schema));
                    let from = ident(&table.schema);
                    let name = ident(&to.name);
                    let schema = ident(&to.schema);
                    statements.push(format!("ALTER TABLE {from}.{name} SET SCHEMA {schema};"));
                }
                return statements;
            }
            Alter::AddLabel { ty, label, before } => {
                let index = before.as_ref().map(|next| format!(" BEFORE {}", literal(next))).unwrap_or_default();
                format!("ALTER TYPE {ty} ADD VALUE IF NOT EXISTS {}{index}", literal(label))
            }
            Alter::RelaxDomain(domain) => format!("ALTER DOMAIN {domain} DROP NOT NULL"),
            Alter::AddColumn { table, column, ty } => {
                format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {} {}", ident(column), ty.sql)
            }
            Alter::Widen { table, column, ty } => {
                format!("ALTER TABLE {table} ALTER COLUMN {} TYPE {}", ident(column), ty.sql)
            }
            Alter::DropNotNull { table, column, .. } => {
                format!("ALTER TABLE {table} ALTER COLUMN {} DROP NOT NULL", ident(column))
            }
            Alter::DropIdentity { table, column } => {
                format!("ALTER TABLE {table} ALTER COLUMN {} DROP IDENTITY IF EXISTS", ident(column))
            }
            Alter::RenameColumn { table, column, to } => {
                format!("ALTER TABLE {table} RENAME COLUMN {} TO {}", ident(column), ident(to))
            }
            Alter::Retype { table, column, ty } => {
                let alter = format!("ALTER COLUMN {}", ident(column));
                format!(
                    "ALTER TABLE {table} {alter} DROP NOT NULL, {alter} DROP DEFAULT, {alter} TYPE {} USING NULL",
                    ty.sql
                )
            }
            Alter::DropColumn { table, column } => {
                format!("ALTER TABLE {table} DROP COLUMN IF EXISTS {}", ident(column))
            }
            Alter::Empty { table, partitioned } => {
                format!("DELETE FROM {}{table}", if *partitioned { "" } else { "ONLY " })
            }
            Alter::DropTable { table } => format!("DROP TABLE IF EXISTS {table}"),
        };
        vec![statement + ";"]
    }
}
