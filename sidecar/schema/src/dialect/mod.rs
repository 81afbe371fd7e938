//! What a sink's types hold, what it lets things be called, and how its DDL reads.
//!
//! It is pure, so the extension and the sidecar share it. The trait's defaults are what BigQuery and Spanner have in
//! common.

pub mod bigquery;
pub mod postgres;
pub mod spanner;

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::alter::Alter;
use crate::name::Name;
use crate::target::TargetTable;
use crate::types::{Native, Type, oid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SinkKind {
    Postgres,
    Bigquery,
    /// Of the GoogleSQL dialect, or one that no sidecar has reached yet.
    Spanner,
    SpannerPostgres,
}

impl std::fmt::Display for SinkKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl SinkKind {
    pub fn dialect(self, address: &str) -> Box<dyn Dialect> {
        match (self, Address::parse(address)) {
            (Self::Postgres, _) => Box::new(postgres::Postgres::default()),
            (Self::Bigquery, Some(Ok(Address::BigQuery(dataset)))) => Box::new(bigquery::BigQuery(dataset)),
            (Self::Bigquery, _) => Box::new(bigquery::BigQuery(Default::default())),
            (Self::Spanner, _) => Box::new(spanner::Spanner::GoogleSql),
            (Self::SpannerPostgres, _) => Box::new(spanner::Spanner::Postgres),
        }
    }
}

/// The most that a sink takes in one table and one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub columns: usize,
    pub key_columns: usize,
    pub key_bytes: usize,
    pub row_bytes: usize,
}

impl Bounds {
    pub const NONE: Self =
        Self { columns: usize::MAX, key_columns: usize::MAX, key_bytes: usize::MAX, row_bytes: usize::MAX };
}

/// What a sink can do. The engine, the planner and the SQL API go by these, and never by which sink it is.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Capabilities {
    /// Its tables are in schemas, and their names are written as in SQL.
    pub has_schemas: bool,
    /// Columns can be given another type.
    pub can_rewrite: bool,
    /// Columns and tables can be renamed.
    pub can_rename: bool,
    /// A table must have a key.
    pub needs_key: bool,
    /// Rows are found through unique indexes, which it enforces and whose columns may hold NULL. Otherwise a table has
    /// at most a primary key, which the sink may trust without enforcing it.
    pub has_unique_indexes: bool,
    /// Its tables can be the source of another sync.
    pub can_be_source: bool,
    /// A new table can be partitioned by time.
    pub can_partition: bool,
    /// It has types of its own, to which values are converted.
    pub has_own_types: bool,
    /// The most bytes in a column's name.
    pub column_name_bytes: usize,
}

impl Capabilities {
    /// Those that BigQuery and Spanner share.
    const fn of_google(column_name_bytes: usize) -> Self {
        Self {
            has_schemas: false,
            can_rewrite: false,
            can_rename: false,
            needs_key: true,
            has_unique_indexes: false,
            can_be_source: false,
            can_partition: false,
            has_own_types: true,
            column_name_bytes,
        }
    }
}

pub trait Dialect: Send + Sync {
    /// The sink's name, for messages.
    fn name(&self) -> &'static str;

    fn capabilities(&self) -> Capabilities;

    fn bounds(&self) -> Bounds;

    /// The type of a new column for values of `source`, and what must be made first.
    /// `existing` finds the target's type of a bare name.
    fn column_type(&self, source: &Type, existing: &dyn Fn(&str) -> Option<Type>) -> (Type, Vec<Alter>);

    /// What `types => 'native'` makes of `source`, if that is another type than [usual](Self::column_type).
    fn native_type(&self, _source: &Type) -> Option<Type> {
        None
    }

    /// The sink's own type that a person means by `name`.
    fn named_type(&self, _name: &str) -> Option<Type> {
        None
    }

    /// The type of a key's column that would otherwise be `usual`.
    fn key_type(&self, usual: Type) -> Type {
        usual
    }

    /// What it takes for values of `source` to be written to a `target` column, short of changing the column's type.
    /// `None` if that can't be done.
    fn holds(&self, target: &Type, source: &Type) -> Option<Vec<Alter>> {
        target.native()?.takes(source).then(Vec::new)
    }

    /// Whether it then holds them all, and doesn't just [take](crate::native) those that fit.
    fn holds_all(&self, target: &Type, source: &Type) -> bool {
        target.native().map_or_else(|| self.holds(target, source).is_some(), |native| native.holds_all(source))
    }

    /// Whether the sidecar may run this additive alteration, if the settings let it.
    fn evolves(&self, alter: &Alter) -> bool {
        matches!(alter, Alter::CreateTable(_) | Alter::AddColumn { .. })
    }

    fn can_rename_column(&self, _table: &TargetTable, _column: &str) -> bool {
        self.capabilities().can_rename
    }

    /// Why the rows of `table` can't be written by the columns `key`.
    fn why_not_key(&self, _table: &TargetTable, _key: &[&str]) -> Option<String> {
        None
    }

    /// Where a source table goes unless it is mapped.
    fn table_name(&self, source: &Name) -> Name {
        Name::flat(flattened(&source.schema, &source.name))
    }

    /// The rule that a table of this name would break.
    fn table_rule(&self, name: &str) -> Option<&'static str>;

    /// The rule that a column of this name would break.
    fn column_rule(&self, name: &str) -> Option<&'static str>;

    /// The statements for `alter`, each ending in a semicolon. They are idempotent if it is additive or sets aside.
    fn ddl(&self, alter: &Alter) -> Vec<String>;

    /// The statements for all of `alters`, none twice.
    fn script(&self, alters: &[Alter]) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        alters.iter().flat_map(|alter| self.ddl(alter)).filter(|statement| seen.insert(statement.clone())).collect()
    }

    /// The gist of that for a message: the statements of each one's [steps](Alter::steps).
    fn outline(&self, alters: &[Alter]) -> Vec<String> {
        self.script(&alters.iter().flat_map(Alter::steps).cloned().collect::<Vec<_>>())
    }
}

/// A table's or a type's name where those of all schemas meet.
fn flattened(schema: &str, name: &str) -> String {
    if schema == "public" { name.to_owned() } else { format!("{schema}_{name}") }
}

/// Whether `name` starts with `prefix`, in any letter case.
fn starts_like(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// What `types => 'native'` makes of `source`, at a sink with this `widest` decimal.
fn native_of(source: &Type, widest: Native) -> Option<Native> {
    let is_unbounded = source.base().oid == oid::NUMERIC && source.base().precision().is_none();
    Native::Json.takes(source).then_some(Native::Json).or(is_unbounded.then_some(widest))
}
