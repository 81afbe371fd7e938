//! PostgreSQL's statements for each alteration.

use crate::alter::Alter;
use crate::name::{Name, dollar_quoted, ident, list, literal};
use crate::types::{Form, Type};

pub fn statements(alter: &Alter) -> Vec<String> {
    let statement = match alter {
        Alter::CreateType(ty) => return create_schema(&ty.schema).into_iter().chain([create_type(ty)]).collect(),
        Alter::CreateTable(table) => {
            let columns = table.columns.iter().map(|column| format!("{} {}", ident(&column.name), column.ty.sql));
            let key =
                table.unique.iter().map(|key| format!("PRIMARY KEY ({})", list(key.iter().map(|c| ident(c)), ", ")));
            let create = format!("CREATE TABLE IF NOT EXISTS {} ({});", table.name, list(columns.chain(key), ", "));
            return create_schema(&table.name.schema).into_iter().chain([create]).collect();
        }
        Alter::RenameTable { table, to, .. } => {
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
        Alter::SetAside { renaming, successor } => return vec![set_aside(alter, renaming, successor.as_deref())],
        Alter::WithViews(inner) => {
            return vec![block(&subject(inner, &statements(inner)), include_str!("with_views.sql"))];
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
    format!("DO {};", dollar_quoted(&format!("BEGIN {create}; EXCEPTION WHEN duplicate_object THEN NULL; END")))
}

/// A block of PL/pgSQL in one line: `constants`, and then a `template` that goes on from their declarations.
fn block(constants: &[(&str, String)], template: &str) -> String {
    let constants = constants.iter().map(|(name, value)| format!("{name} CONSTANT {value};"));
    let lines = template.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    format!("DO {};", dollar_quoted(&format!("DECLARE {} {}", list(constants, " "), list(lines, " "))))
}

/// The constants that the templates go by: what `alter` disturbs, and the `steps` to run.
fn subject(alter: &Alter, steps: &[String]) -> Vec<(&'static str, String)> {
    let nothing = Name::default();
    let (table, column) = alter.disturbs().unwrap_or((&nothing, None));
    vec![
        ("subject", format!("text := {}", literal(&table.to_string()))),
        ("subject_column", format!("name := {}", column.map_or("NULL".into(), literal))),
        ("steps", format!("text[] := ARRAY[{}]", list(steps.iter().map(|step| literal(step)), ", "))),
    ]
}

fn set_aside(alter: &Alter, renaming: &Alter, successor: Option<&Alter>) -> String {
    let (aside, aside_column) = match renaming {
        Alter::RenameColumn { table, to, .. } => (table.to_string(), literal(to)),
        Alter::RenameTable { to, .. } => (to.to_string(), "NULL".into()),
        _ => Default::default(),
    };
    let is_new = matches!(successor, Some(Alter::AddColumn { .. } | Alter::CreateTable(_)));
    let mut constants = subject(alter, &alter.steps().into_iter().flat_map(statements).collect::<Vec<_>>());
    constants.extend([
        ("aside", format!("text := {}", literal(&aside))),
        ("aside_column", format!("name := {aside_column}")),
        ("has_new_successor", format!("boolean := {is_new}")),
    ]);
    block(&constants, include_str!("set_aside.sql"))
}
