//! What `INFORMATION_SCHEMA` says of the database's tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datasync_schema::dialect::spanner::{CHECKPOINTS, Spanner, WRITERS};
use datasync_schema::native::Native;
use datasync_schema::{Name, TargetColumn, TargetTable};
use datasync_sink::{Error, ErrorKind};
use google_cloud_spanner::value::Value;

use crate::SpannerSink;
use crate::client::Client;
use crate::error::altered;
use crate::identity::{self, Identities};

const DOING: &str = "could not describe the target";

const DIALECT: &str =
    "SELECT option_value FROM information_schema.database_options WHERE option_name = 'database_dialect'";

/// Rows of (kind, table, ordinal, name, detail, flags), in SQL that both dialects take. One query sees one schema.
const FACTS: &str = "
    SELECT 'table', table_name, 0, COALESCE(parent_table_name, ''), '', ''
    FROM information_schema.tables WHERE table_schema = $schema AND table_type = 'BASE TABLE'
    UNION ALL
    SELECT 'column', table_name, ordinal_position, column_name, COALESCE(spanner_type, ''),
           CASE WHEN is_nullable = 'NO' THEN 'n' ELSE '' END
           || CASE WHEN column_default IS NOT NULL OR is_identity = 'YES' THEN 'd' ELSE '' END
           || CASE WHEN is_generated = 'ALWAYS' THEN 'g' ELSE '' END
    FROM information_schema.columns WHERE table_schema = $schema
    UNION ALL
    SELECT 'index', table_name, COALESCE(ordinal_position, 0), column_name, index_name, ''
    FROM information_schema.index_columns WHERE table_schema = $schema
    UNION ALL
    SELECT 'reference', c.table_name, 0, u.table_name, '', ''
    FROM information_schema.table_constraints c
    JOIN information_schema.constraint_table_usage u
      ON u.constraint_schema = c.constraint_schema AND u.constraint_name = c.constraint_name
    WHERE c.table_schema = $schema AND u.table_schema = $schema
      AND c.constraint_type = 'FOREIGN KEY' AND c.enforced = 'YES'";

pub type Catalog = BTreeMap<Name, Arc<Table>>;

#[derive(Debug, Default, PartialEq)]
pub struct Table {
    pub shape: TargetTable,
    /// The indexes of the primary key's columns, in its order.
    pub key: Vec<usize>,
    /// Those that back foreign keys too.
    pub indexes: BTreeMap<String, Index>,
    /// Whether other rows are interleaved in its own, or refer to them.
    pub has_dependants: bool,
    /// If so, the order in which its rows are written can matter.
    pub refers_to_itself: bool,
    /// A parent's is less than its child's. In a cycle of foreign keys, interleaving decides.
    pub rank: (usize, usize),
    interleaved_in: Option<Name>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Index {
    pub columns: usize,
    /// Whether it has columns besides its key, which may be of any size.
    pub stores: bool,
}

impl Table {
    pub fn name(&self) -> &str {
        &self.shape.name.name
    }

    pub fn names<'a>(&'a self, indexes: &'a [usize]) -> impl Iterator<Item = &'a str> {
        indexes.iter().map(|&index| self.shape.columns[index].name.as_str())
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.shape.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
    }

    /// The indexes of the columns that can be written, other than the key's.
    pub fn values(&self) -> impl Iterator<Item = usize> {
        (0..self.shape.columns.len()).filter(|index| !self.shape.columns[*index].generated && !self.key.contains(index))
    }
}

pub async fn dialect(client: &Client) -> Result<Spanner, Error> {
    let rows = client.query(DOING, DIALECT).await?;
    match rows.first().and_then(|row| row.first()?.as_str()) {
        Some("POSTGRESQL") => Ok(Spanner::Postgres),
        Some("GOOGLE_STANDARD_SQL") | None => Ok(Spanner::GoogleSql),
        Some(other) => Err(Error::new(ErrorKind::Refused, format!("the target's dialect, {other}, is unknown"))),
    }
}

impl SpannerSink {
    /// Describes the database afresh.
    pub(crate) async fn look(&mut self) -> Result<(), Error> {
        let schema = if self.dialect == Spanner::Postgres { "'public'" } else { "''" };
        let mut tables = assemble(self.dialect, &self.client.query(DOING, &FACTS.replace("$schema", schema)).await?);
        if self.dialect == Spanner::Postgres {
            self.mark_identities(&mut tables).await?;
        }
        self.catalog = tables.into_iter().map(|(name, table)| (name, Arc::new(table))).collect();
        Ok(())
    }

    async fn mark_identities(&mut self, tables: &mut BTreeMap<Name, Table>) -> Result<(), Error> {
        let mut candidates = BTreeMap::new();
        for (name, table) in tables.iter_mut().filter(|(name, _)| ![CHECKPOINTS, WRITERS].contains(&name.name.as_str()))
        {
            for (index, column) in table.shape.columns.iter_mut().enumerate() {
                if column.not_null && column.ty.native() == Some(&Native::Int64) && !table.key.contains(&index) {
                    candidates.insert((name.name.clone(), column.name.clone()), &mut column.defaulted);
                }
            }
        }
        if !candidates.keys().eq(&self.identities.candidates) {
            let found = identity::in_ddl(&self.admin.ddl().await?);
            self.identities = Identities { candidates: candidates.keys().cloned().collect(), found };
        }
        for (column, defaulted) in candidates {
            *defaulted |= self.identities.found.contains(&column);
        }
        Ok(())
    }

    pub(crate) fn table(&self, name: &Name) -> Result<Arc<Table>, Error> {
        self.catalog.get(name).cloned().ok_or_else(|| altered(name))
    }

    /// A refusal needs no person if one of `tables` is no longer as it was described.
    pub(crate) async fn reconsider(&mut self, error: Error, tables: &[Arc<Table>]) -> Error {
        if !matches!(error.kind, ErrorKind::Refused | ErrorKind::RowRefused) {
            return error;
        } else if let Err(error) = self.look().await {
            return error;
        }
        let changed = tables.iter().find(|table| self.catalog.get(&table.shape.name) != Some(table));
        changed.map_or(error, |table| altered(table.name()))
    }
}

fn assemble(dialect: Spanner, rows: &[Vec<Value>]) -> BTreeMap<Name, Table> {
    let mut facts: Vec<[&str; 6]> =
        rows.iter().map(|row| std::array::from_fn(|at| row.get(at).and_then(Value::as_str).unwrap_or(""))).collect();
    // Tables come before their columns, and columns before their indexes.
    facts.sort_by_key(|&[kind, _, ordinal, name, ..]| (kind != "table", kind, ordinal.parse::<u32>().ok(), name));
    let mut tables: BTreeMap<Name, Table> = BTreeMap::new();
    for [kind, table, ordinal, name, detail, flags] in facts {
        let table = Name::flat(table);
        if kind == "table" {
            let parent = (!name.is_empty()).then(|| Name::flat(name));
            let name = table.clone();
            let parents = parent.iter().cloned().collect();
            let shape = TargetTable { name, parents, unique: vec![Vec::new()], ..TargetTable::default() };
            tables.insert(table, Table { shape, interleaved_in: parent, ..Table::default() });
            continue;
        }
        // Views have columns too.
        let Some(table) = tables.get_mut(&table) else { continue };
        match kind {
            "column" => table.shape.columns.push(TargetColumn {
                not_null: flags.contains('n'),
                defaulted: flags.contains('d'),
                generated: flags.contains('g'),
                ..TargetColumn::plain(name, dialect.parse_type(detail))
            }),
            "index" if detail == "PRIMARY_KEY" => {
                table.key.extend(table.index_of(name));
                table.shape.unique[0].push(name.to_owned());
            }
            "index" => {
                let index = table.indexes.entry(detail.to_owned()).or_default();
                index.columns += 1;
                index.stores = index.stores || ordinal == "0";
            }
            _ if table.shape.parents.contains(&Name::flat(name)) => {}
            _ => table.shape.parents.push(Name::flat(name)),
        }
    }
    relate(&mut tables);
    tables
}

/// Ranks the tables, and leaves each only the parents that can be copied before it.
fn relate(tables: &mut BTreeMap<Name, Table>) {
    let rank = |name: &Name| {
        let mut reached = BTreeSet::from([name]);
        let mut queue = vec![name];
        while let Some(next) = queue.pop() {
            let parents = tables.get(next).into_iter().flat_map(|table| &table.shape.parents);
            queue.extend(parents.filter(|parent| reached.insert(parent)));
        }
        (reached.len(), std::iter::successors(Some(name), |name| tables.get(name)?.interleaved_in.as_ref()).count())
    };
    let ranks: BTreeMap<Name, _> = tables.keys().map(|name| (name.clone(), rank(name))).collect();
    let parents: BTreeSet<Name> = tables.values().flat_map(|table| table.shape.parents.clone()).collect();
    for (name, table) in tables {
        table.rank = ranks[name];
        table.has_dependants = parents.contains(name);
        table.refers_to_itself = table.shape.parents.contains(name);
        table.shape.parents.retain(|parent| ranks.get(parent).is_some_and(|rank| *rank < ranks[name]));
    }
}
