//! BigQuery as a target.

use std::collections::HashSet;
use std::mem::discriminant;

use super::{Bounds, Capabilities, Dialect, native_of, starts_like};
use crate::address::Dataset;
use crate::alter::Alter;
use crate::name::{Quoting, list};
use crate::native::Native;
use crate::target::TargetTable;
use crate::types::{Type, oid};

pub struct BigQuery(pub Dataset);

pub const NUMERIC: Native = Native::Decimal { whole: 29, scale: 9, nan: false };
pub const BIGNUMERIC: Native = Native::Decimal { whole: 38, scale: 38, nan: false };

/// How the names of the sink's own tables start.
pub const OWN: &str = "_datasync_";

const RESERVED: [&str; 9] = [
    "_TABLE_",
    "_FILE_",
    "_PARTITION",
    "_ROW_TIMESTAMP",
    "__ROOT__",
    "_COLIDENTIFIER",
    "_CHANGE_SEQUENCE_NUMBER",
    "_CHANGE_TYPE",
    "_CHANGE_TIMESTAMP",
];

/// `name` as a quoted identifier.
pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`").replace('\n', "\\n").replace('\r', "\\r"))
}

/// `text` as an SQL string, in which all but the plainest characters are escaped.
pub fn literal(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " +,-./:=_".contains(c);
    let escaped = text.chars().map(|c| if is_plain(c) { c.into() } else { format!("\\U{:08x}", u32::from(c)) });
    format!("'{}'", escaped.collect::<String>())
}

pub const QUOTING: Quoting = Quoting { name: quote, text: literal };

/// The types that a new column can have, but for arrays.
const TYPES: [(&str, Native); 12] = [
    ("BOOL", Native::Bool),
    ("INT64", Native::Int64),
    ("FLOAT64", Native::Float64),
    ("NUMERIC", NUMERIC),
    ("BIGNUMERIC", BIGNUMERIC),
    ("STRING", Native::String(None)),
    ("BYTES", Native::Bytes(None)),
    ("DATE", Native::Date),
    ("TIME", Native::Time),
    ("DATETIME", Native::Datetime),
    ("TIMESTAMP", Native::Timestamp),
    ("JSON", Native::Json),
];

fn named(native: Native) -> Type {
    let sql = TYPES.iter().find(|(_, listed)| *listed == native).map_or("STRING", |(sql, _)| *sql);
    native.named(sql)
}

fn distinct(texts: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    let mut seen = HashSet::new();
    texts.filter(move |text| seen.insert(text.clone()))
}

impl BigQuery {
    /// A table of the dataset, as SQL.
    pub fn table(&self, name: &str) -> String {
        quote(&format!("{}.{}.{name}", self.0.project, self.0.dataset))
    }

    /// A table with a primary key can't be renamed. The statements can be repeated from the first after any of them.
    fn rename_table(&self, table: &str, to: &str, key: &[String]) -> Vec<String> {
        let unkey = |table: &str| format!("ALTER TABLE IF EXISTS {table} DROP PRIMARY KEY IF EXISTS;");
        let mut statements = vec![unkey(table), format!("ALTER TABLE IF EXISTS {table} RENAME TO {};", quote(to))];
        if !key.is_empty() {
            let renamed = self.table(to);
            let key = list(key.iter().map(|name| quote(name)), ", ");
            statements
                .extend([unkey(&renamed), format!("ALTER TABLE {renamed} ADD PRIMARY KEY ({key}) NOT ENFORCED;")]);
        }
        statements
    }

    /// For a person, who may run it again after the sync has written to the successor.
    fn set_aside(&self, renaming: &Alter, successor: Option<&Alter>) -> Vec<String> {
        let text = |name: &str| format!("'{}'", name.replace('\\', "\\\\").replace('\'', "\\'"));
        let is_aside = match renaming {
            Alter::RenameColumn { table, to, .. } => {
                format!("table_name = {} AND column_name = {}", text(&table.name), text(to))
            }
            Alter::RenameTable { to, .. } => format!("table_name = {}", text(&to.name)),
            _ => return Vec::new(),
        };
        let statements = list([renaming].into_iter().chain(successor).flat_map(|step| self.ddl(step)), " ");
        let columns = self.table("INFORMATION_SCHEMA.COLUMNS");
        vec![format!("IF NOT EXISTS (SELECT 1 FROM {columns} WHERE {is_aside}) THEN {statements} END IF;")]
    }
}

impl Dialect for BigQuery {
    fn name(&self) -> &'static str {
        "BigQuery"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { can_rename: true, can_partition: true, ..Capabilities::of_google(300) }
    }

    fn bounds(&self) -> Bounds {
        // A loaded row may have 100 MB, and bytes grow by a third on their way.
        Bounds { columns: 10_000, row_bytes: 64_000_000, ..Bounds::NONE }
    }

    fn column_type(&self, source: &Type, _: &dyn Fn(&str) -> Option<Type>) -> (Type, Vec<Alter>) {
        let native = Native::usual(source).unwrap_or_else(|| match source.base().oid {
            oid::NUMERIC if NUMERIC.holds_all(source) => NUMERIC,
            oid::NUMERIC if BIGNUMERIC.holds_all(source) => BIGNUMERIC,
            oid::BYTEA => Native::Bytes(None),
            oid::TIME => Native::Time,
            oid::TIMESTAMP => Native::Datetime,
            _ => Native::String(None),
        });
        (named(native), Vec::new())
    }

    fn native_type(&self, source: &Type) -> Option<Type> {
        native_of(source, BIGNUMERIC).map(named)
    }

    fn named_type(&self, name: &str) -> Option<Type> {
        let scalar = |name: &str| Some(TYPES.into_iter().find(|(sql, _)| *sql == name.trim())?.1);
        let name = name.trim().to_ascii_uppercase();
        let Some(element) = name.strip_prefix("ARRAY<").and_then(|rest| rest.strip_suffix('>')) else {
            return scalar(&name).map(named);
        };
        Some(
            Native::Array { element: scalar(element)?.into(), nulls: false }
                .named(format!("ARRAY<{}>", element.trim())),
        )
    }

    fn can_rename_column(&self, table: &TargetTable, column: &str) -> bool {
        !table.unique.iter().flatten().chain(&table.pinned).any(|pinned| table.name.same_column(pinned, column))
    }

    fn why_not_key(&self, table: &TargetTable, key: &[&str]) -> Option<String> {
        let mut columns = key.iter().filter_map(|name| table.column(name));
        let column = columns.find(|column| matches!(column.ty.native(), Some(Native::Json | Native::Array { .. })))?;
        Some(format!("its column {} is {}, which BigQuery can't compare", column.name, column.ty.sql))
    }

    fn table_rule(&self, name: &str) -> Option<&'static str> {
        let is_legal = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | ' ');
        if !(1..=1024).contains(&name.len()) || !name.chars().all(is_legal) {
            return Some("a table's name has up to 1,024 bytes of letters, digits, underscores, hyphens and spaces");
        }
        starts_like(name, OWN).then_some("names that start with _datasync_ are the sink's own")
    }

    fn column_rule(&self, name: &str) -> Option<&'static str> {
        let is_legal = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        if !is_legal || name.len() > self.capabilities().column_name_bytes {
            return Some("a column's name has up to 300 ASCII letters, digits and underscores, and no digit first");
        }
        RESERVED.iter().any(|prefix| starts_like(name, prefix)).then_some("its prefix is reserved")
    }

    fn ddl(&self, alter: &Alter) -> Vec<String> {
        let Some(table) = alter.table().map(|name| self.table(&name.name)) else { return Vec::new() };
        let statement = match alter {
            Alter::CreateTable(made) => {
                let key = made.unique.first().map_or(&[][..], Vec::as_slice);
                let columns = made.columns.iter().map(|column| format!("{} {}", quote(&column.name), column.ty.sql));
                let native = |name: &str| made.column(name).and_then(|column| column.ty.native());
                let is_declarable = |name: &String| !matches!(native(name), Some(Native::Float64 | Native::Time));
                let clusters = |name: &&String| is_declarable(name) && !matches!(native(name), Some(Native::Bytes(_)));
                let primary = ((1..=16).contains(&key.len()) && key.iter().all(is_declarable))
                    .then(|| format!("PRIMARY KEY ({}) NOT ENFORCED", list(key.iter().map(|name| quote(name)), ", ")));
                let cluster = list(key.iter().filter(clusters).take(4).map(|name| quote(name)), ", ");
                let cluster = if cluster.is_empty() { cluster } else { format!(" CLUSTER BY {cluster}") };
                // By months, as a job may write no more than 4,000 partitions, which by days is eleven years.
                let partition = made
                    .partition_by
                    .as_ref()
                    .and_then(|name| made.column(name))
                    .map(|column| format!(" PARTITION BY {}_TRUNC({}, MONTH)", column.ty.sql, quote(&column.name)));
                let partition = partition.unwrap_or_default();
                // Under the dataset's default collation, different keys could be equal.
                format!(
                    "CREATE TABLE IF NOT EXISTS {table} ({}) DEFAULT COLLATE ''{partition}{cluster}",
                    list(columns.chain(primary), ", ")
                )
            }
            Alter::AddColumn { .. } | Alter::DropColumn { .. } => return self.script(std::slice::from_ref(alter)),
            Alter::Widen { column, ty, .. } | Alter::Retype { column, ty, .. } => {
                format!("ALTER TABLE {table} ALTER COLUMN {} SET DATA TYPE {}", quote(column), ty.sql)
            }
            Alter::DropNotNull { column, .. } => {
                format!("ALTER TABLE {table} ALTER COLUMN {} DROP NOT NULL", quote(column))
            }
            Alter::Empty { .. } => format!("TRUNCATE TABLE {table}"),
            Alter::DropTable { .. } => format!("DROP TABLE IF EXISTS {table}"),
            Alter::RenameColumn { column, to, .. } => {
                format!("ALTER TABLE {table} RENAME COLUMN IF EXISTS {} TO {}", quote(column), quote(to))
            }
            Alter::RenameTable { to, key, .. } => return self.rename_table(&table, &to.name, key),
            Alter::SetAside { renaming, successor } => return self.set_aside(renaming, successor.as_deref()),
            // The planner asks for none of the others here.
            _ => return Vec::new(),
        };
        vec![statement + ";"]
    }

    /// Neighbouring columns share a statement, as a table takes five alterations in ten seconds.
    fn script(&self, alters: &[Alter]) -> Vec<String> {
        let clause = |alter: &Alter| match alter {
            Alter::AddColumn { column, ty, .. } => {
                Some(format!("ADD COLUMN IF NOT EXISTS {} {}", quote(column), ty.sql))
            }
            Alter::DropColumn { column, .. } => Some(format!("DROP COLUMN IF EXISTS {}", quote(column))),
            _ => None,
        };
        let joins = |one: &Alter, other: &Alter| {
            clause(one).is_some() && discriminant(one) == discriminant(other) && one.table() == other.table()
        };
        let statements = alters.chunk_by(joins).flat_map(|run| match run[0].table().zip(clause(&run[0])) {
            Some((table, _)) => {
                let clauses = list(distinct(run.iter().filter_map(clause)), ", ");
                vec![format!("ALTER TABLE {} {clauses};", self.table(&table.name))]
            }
            None => self.ddl(&run[0]),
        });
        distinct(statements).collect()
    }
}
