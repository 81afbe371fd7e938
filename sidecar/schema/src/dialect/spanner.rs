//! Spanner as a target, in either of its dialects.

use super::{Bounds, Capabilities, Dialect, bigquery, native_of};
use crate::alter::Alter;
use crate::ids::OwnColumn;
use crate::name::{Quoting, list};
use crate::native::{LONGEST_BYTES, LONGEST_STRING, Native};
use crate::target::{TargetColumn, TargetTable};
use crate::types::{Type, oid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spanner {
    GoogleSql,
    Postgres,
}

/// The table that holds each sync's checkpoint.
pub const CHECKPOINTS: &str = "datasync_checkpoint";
/// The one that records which sync writes each table.
pub const WRITERS: &str = "datasync_writers";

impl Spanner {
    /// `name` as a quoted identifier.
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::GoogleSql => bigquery::quote(name),
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    pub fn quoting(self) -> Quoting {
        match self {
            Self::GoogleSql => bigquery::QUOTING,
            Self::Postgres => Quoting {
                name: |name| Self::Postgres.quote(name),
                text: |text| format!("'{}'", text.replace('\'', "''")),
            },
        }
    }

    pub fn numeric(self) -> Native {
        match self {
            Self::GoogleSql => Native::Decimal { whole: 29, scale: 9, nan: false },
            Self::Postgres => Native::Decimal { whole: 131_072, scale: 16_383, nan: true },
        }
    }

    /// The type that `INFORMATION_SCHEMA` gives as `sql`.
    pub fn parse_type(self, sql: &str) -> Type {
        self.native(&sql.to_ascii_lowercase()).named(sql)
    }

    fn native(self, sql: &str) -> Native {
        if let Some(element) =
            sql.strip_prefix("array<").and_then(|rest| rest.strip_suffix('>')).or(sql.strip_suffix("[]"))
        {
            return Native::Array { element: Box::new(self.native(element)), nulls: true };
        }
        let (name, length) = sql.strip_suffix(')').and_then(|sql| sql.split_once('(')).unwrap_or((sql, "max"));
        match name {
            "bool" | "boolean" => Native::Bool,
            "int64" | "bigint" => Native::Int64,
            "float32" | "real" => Native::Float32,
            "float64" | "double precision" => Native::Float64,
            "numeric" => self.numeric(),
            "string" | "character varying" | "text" => Native::String(Some(length.parse().unwrap_or(LONGEST_STRING))),
            "bytes" | "bytea" => Native::Bytes(Some(length.parse().unwrap_or(LONGEST_BYTES))),
            "date" => Native::Date,
            "timestamp" | "timestamp with time zone" | "spanner.commit_timestamp" => Native::Timestamp,
            "json" | "jsonb" => Native::Json,
            "uuid" => Native::Uuid,
            _ => Native::Other,
        }
    }

    fn named(self, native: Native) -> Type {
        let (google, postgres) = match &native {
            Native::Array { element, .. } => {
                let element = self.named(Native::clone(element)).sql;
                return native.named(if self == Self::GoogleSql {
                    format!("ARRAY<{element}>")
                } else {
                    element + "[]"
                });
            }
            Native::Bool => ("BOOL", "boolean"),
            Native::Int64 => ("INT64", "bigint"),
            Native::Float32 => ("FLOAT32", "real"),
            Native::Json => ("JSON", "jsonb"),
            Native::Uuid => ("UUID", "uuid"),
            Native::Float64 => ("FLOAT64", "double precision"),
            Native::Decimal { .. } => ("NUMERIC", "numeric"),
            Native::Bytes(_) => ("BYTES(MAX)", "bytea"),
            Native::Date => ("DATE", "date"),
            Native::Timestamp => ("TIMESTAMP", "timestamp with time zone"),
            _ => ("STRING(MAX)", "character varying"),
        };
        native.named(if self == Self::GoogleSql { google } else { postgres })
    }

    fn create_table(self, table: &TargetTable) -> String {
        let key = table.unique.first().map_or(&[][..], Vec::as_slice);
        let column = |column: &TargetColumn| {
            format!("{} {}{}", self.quote(&column.name), column.ty.sql, if column.not_null { " NOT NULL" } else { "" })
        };
        let name = self.quote(&table.name.name);
        let columns = list(table.columns.iter().map(column), ", ");
        let primary = format!("PRIMARY KEY ({})", list(key.iter().map(|name| self.quote(name)), ", "));
        let first = key.first().and_then(|name| table.column(name));
        // gcloud drops a comment of this form. Not every parser takes one, so it has a line to itself.
        let note = first
            .filter(|first| matches!(first.ty.native(), Some(Native::Int64 | Native::Date | Native::Timestamp)))
            .map(|first| {
                format!("\n  -- If {} is sequential, new rows all go to one server: a hotspot.\n ", first.name)
            })
            .unwrap_or_default();
        match self {
            Self::GoogleSql => format!("CREATE TABLE IF NOT EXISTS {name} ({columns}){note} {primary}"),
            Self::Postgres => format!("CREATE TABLE IF NOT EXISTS {name} ({columns},{note} {primary})"),
        }
    }
}

impl Dialect for Spanner {
    fn name(&self) -> &'static str {
        "Spanner"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::of_google(128)
    }

    fn bounds(&self) -> Bounds {
        Bounds { columns: 1024, key_columns: 16, key_bytes: 8 << 10, row_bytes: 90 << 20 }
    }

    fn column_type(&self, source: &Type, _: &dyn Fn(&str) -> Option<Type>) -> (Type, Vec<Alter>) {
        let native = Native::usual(source).unwrap_or_else(|| match source.base().oid {
            oid::NUMERIC if self.numeric().holds_all(source) => self.numeric(),
            oid::BYTEA => Native::Bytes(Some(LONGEST_BYTES)),
            oid::TIMESTAMP => Native::Timestamp,
            _ => Native::String(Some(LONGEST_STRING)),
        });
        (self.named(native), Vec::new())
    }

    fn native_type(&self, source: &Type) -> Option<Type> {
        native_of(source, self.numeric()).map(|native| self.named(native))
    }

    /// It takes the names of either dialect, as a database's isn't known until a sidecar has reached it.
    fn named_type(&self, name: &str) -> Option<Type> {
        let name = name.trim().to_ascii_lowercase();
        let native = self.native(&name);
        let scalar = if let Native::Array { element, .. } = &native { element } else { &native };
        let has_length = name.replace("(max)", "").contains('(');
        (!has_length && !matches!(scalar, Native::Other | Native::Array { .. })).then(|| self.named(native.clone()))
    }

    fn key_type(&self, usual: Type) -> Type {
        match (self, usual.native()) {
            (Self::Postgres, Some(Native::Decimal { .. })) => self.named(Native::String(Some(LONGEST_STRING))),
            _ => usual,
        }
    }

    fn why_not_key(&self, table: &TargetTable, key: &[&str]) -> Option<String> {
        let primary = table.unique.first().map_or(&[][..], Vec::as_slice);
        let is_ours = |theirs: &String| key.iter().any(|ours| ours.eq_ignore_ascii_case(theirs));
        // A sync finds its own rows as a range of keys.
        let source = OwnColumn::Source.name();
        let is_led =
            key.first() != Some(&source) || primary.first().is_some_and(|first| first.eq_ignore_ascii_case(source));
        (primary.len() != key.len() || !primary.iter().all(is_ours) || !is_led)
            .then(|| format!("its primary key is ({}), not ({})", primary.join(", "), key.join(", ")))
    }

    fn table_rule(&self, name: &str) -> Option<&'static str> {
        let is_own = [CHECKPOINTS, WRITERS].iter().any(|own| name.eq_ignore_ascii_case(own));
        let is_reserved = *self == Self::Postgres && name.starts_with("pg_");
        self.column_rule(name)
            .or(is_own.then_some("that is the sink's own table"))
            .or(is_reserved.then_some("the PostgreSQL dialect reserves the prefix pg_"))
    }

    fn column_rule(&self, name: &str) -> Option<&'static str> {
        let is_legal = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        (!is_legal || name.len() > self.capabilities().column_name_bytes)
            .then_some("a name has up to 128 ASCII letters, digits and underscores, and a letter first")
    }

    fn ddl(&self, alter: &Alter) -> Vec<String> {
        let Some(table) = alter.table().map(|name| self.quote(&name.name)) else { return Vec::new() };
        let statement = match (alter, self) {
            (Alter::CreateTable(made), _) => self.create_table(made),
            (Alter::AddColumn { column, ty, .. }, _) => {
                format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {} {}", self.quote(column), ty.sql)
            }
            (
                Alter::Widen { column, ty, .. }
                | Alter::Retype { column, ty, .. }
                | Alter::DropNotNull { column, ty, .. },
                Self::GoogleSql,
            ) => format!("ALTER TABLE {table} ALTER COLUMN {} {}", self.quote(column), ty.sql),
            (Alter::Widen { column, ty, .. } | Alter::Retype { column, ty, .. }, Self::Postgres) => {
                format!("ALTER TABLE {table} ALTER COLUMN {} TYPE {}", self.quote(column), ty.sql)
            }
            (Alter::DropNotNull { column, .. }, Self::Postgres) => {
                format!("ALTER TABLE {table} ALTER COLUMN {} DROP NOT NULL", self.quote(column))
            }
            (Alter::DropColumn { column, .. }, _) => format!("ALTER TABLE {table} DROP COLUMN {}", self.quote(column)),
            (Alter::Empty { .. }, _) => format!("DELETE FROM {table} WHERE true"),
            (Alter::DropTable { .. }, _) => format!("DROP TABLE IF EXISTS {table}"),
            // The planner asks for none of the others here.
            _ => return Vec::new(),
        };
        vec![statement + ";"]
    }
}
