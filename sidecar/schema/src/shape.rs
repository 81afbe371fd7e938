//! The shape of a source table: all that decides how its rows are read and identified.

use serde::{Deserialize, Serialize};

use crate::expression::{Expression, Input};
use crate::format::FormatNumber;
use crate::ids::ColumnId;
use crate::name::{Name, ident, list, mentions};
use crate::storage::Storage;
use crate::types::Type;

/// The most partitions that one query reads, as it locks each with its indexes. `datasync._repeated_key` has the number too.
pub const PARTITION_GROUP: usize = 32;

#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Shape {
    #[serde(default)]
    pub format: FormatNumber,
    pub oid: u32,
    pub name: Name,
    pub columns: Vec<Column>,
    /// The ids of the columns that identify a row, in their index's order. Empty for a keyless table.
    pub key: Vec<ColumnId>,
    /// A person named the key, so it needn't be unique by any index, nor NOT NULL.
    pub chosen: bool,
    /// The table had no key of its own when it joined, and this is that of a unique index.
    #[serde(default)]
    pub indexed: bool,
    /// The columns of each index that proves rows to differ in them: unique, and with none that can be NULL.
    #[serde(default)]
    pub unique: Vec<Vec<ColumnId>>,
    /// The partitions that hold rows, by OID. `None` unless the table is partitioned.
    pub leaves: Option<Vec<Leaf>>,
    #[serde(default)]
    pub identity: ReplicaIdentity,
    #[serde(default)]
    pub storage: Storage,
}

/// A table's replica identity, as far as its key depends on that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaIdentity {
    /// The key is that of its identity index, or was so before the identity became `Full`.
    Index,
    Full,
    #[default]
    Other,
}

/// Leaves out `unique`, `identity` and `storage`, which change nothing about how rows are read.
impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        let Self { oid, name, columns, key, chosen, indexed, leaves, format: _, unique: _, identity: _, storage: _ } =
            self;
        *oid == other.oid
            && *name == other.name
            && *columns == other.columns
            && *key == other.key
            && *chosen == other.chosen
            && *indexed == other.indexed
            && *leaves == other.leaves
    }
}

#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Column {
    #[serde(rename = "number")]
    pub id: ColumnId,
    pub name: String,
    pub ty: Type,
    pub collation: u32,
    pub not_null: bool,
    pub generated: bool,
    /// Whether a row that doesn't mention the column gets a value.
    pub defaulted: bool,
    /// What computes a generated column, if that is known and needs only the row.
    pub expression: Option<Expression>,
}

/// Leaves out `defaulted` and `expression`: the first bears only on later rows, and the second can't always be read.
impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        let Self { id, name, ty, collation, not_null, generated, defaulted: _, expression: _ } = self;
        *id == other.id
            && *name == other.name
            && *ty == other.ty
            && *collation == other.collation
            && *not_null == other.not_null
            && *generated == other.generated
    }
}

#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Leaf {
    pub oid: u32,
    pub name: Name,
    /// False for an unlogged or foreign partition, whose rows write no WAL.
    pub streams: bool,
    /// Whether it, or a partition above it, is a default partition, whose constraint changes with its siblings.
    pub default: bool,
    /// The SQL condition that its rows meet, if it could be read without waiting.
    pub constraint: Option<String>,
}

/// Leaves out `constraint`, which can't always be read.
impl PartialEq for Leaf {
    fn eq(&self, other: &Self) -> bool {
        let Self { oid, name, streams, default, constraint: _ } = self;
        *oid == other.oid && *name == other.name && *streams == other.streams && *default == other.default
    }
}

impl Column {
    pub fn is_derived(&self) -> bool {
        matches!(self.id, ColumnId::Derived(_))
    }

    /// Whether the sync adds it, or a person has derived it.
    pub fn is_added(&self) -> bool {
        matches!(self.id, ColumnId::Derived(_) | ColumnId::Own(_))
    }

    /// Whether its values are neither in the stream nor can be computed from it.
    pub fn is_unstreamed(&self) -> bool {
        self.generated && self.expression.is_none()
    }

    /// Whether the column or its domain is NOT NULL.
    pub fn refuses_null(&self) -> bool {
        self.not_null || !self.ty.not_null_domains().is_empty()
    }
}

impl Shape {
    pub fn column(&self, column_id: ColumnId) -> Option<&Column> {
        // Unless columns were dropped, the attnum gives the index.
        let likely = match column_id {
            ColumnId::Attnum(attnum) => usize::try_from(attnum - 1).ok().and_then(|index| self.columns.get(index)),
            ColumnId::Placeholder(_) | ColumnId::Derived(_) | ColumnId::Own(_) => None,
        };
        likely.into_iter().chain(&self.columns).find(|column| column.id == column_id)
    }

    pub fn column_named(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|&column_id| self.column(column_id))
    }

    /// Makes the columns of these names the key, if the table has them all and they stream.
    pub fn choose_key(&mut self, names: &[String]) {
        let column_id = |name: &String| Some(self.column_named(name).filter(|column| !column.generated)?.id);
        if let Some(key) = names.iter().map(column_id).collect() {
            self.key = key;
            self.chosen = true;
        }
    }

    /// Makes the narrowest unique index the key of a table that has none.
    pub fn take_index_as_key(&mut self) {
        if let Some(index) = self.unique.iter().min_by_key(|index| index.len()).filter(|_| self.key.is_empty()) {
            self.key = index.clone();
            self.indexed = true;
        }
    }

    /// Whether an index keeps two rows from having the same values in `columns`.
    pub fn proves(&self, columns: &[ColumnId]) -> bool {
        self.unique.iter().any(|index| index.iter().all(|column_id| columns.contains(column_id)))
    }

    /// Keeps the key that was chosen for `earlier`: by id in the same table, and by name in its replacement. That
    /// of a unique index stays for as long as an index proves it and the table has none of its own, and that
    /// of an identity index while the table is FULL, as a sync may have made it.
    pub fn keep_key(&mut self, earlier: &Self) {
        let successor = |&column_id: &ColumnId| {
            let column = match self.oid == earlier.oid {
                true => self.column(column_id),
                false => self.column_named(&earlier.column(column_id)?.name),
            };
            Some(column.filter(|column| !column.generated)?.id)
        };
        let Some(key) = earlier.key.iter().map(successor).collect::<Option<Vec<ColumnId>>>() else { return };
        if earlier.chosen {
            self.key = key;
            self.chosen = true;
        } else if earlier.identity == ReplicaIdentity::Index
            && self.identity == ReplicaIdentity::Full
            && self.proves(&key)
        {
            self.key = key;
            self.identity = ReplicaIdentity::Index;
        } else if earlier.indexed && self.key.is_empty() && self.proves(&key) {
            self.key = key;
            self.indexed = true;
        }
    }

    /// Whether `sql`, a condition on the table's rows, can be told from their keys alone.
    pub fn is_on_key(&self, sql: &str) -> bool {
        self.columns.iter().all(|column| self.key.contains(&column.id) || !mentions(sql, &column.name))
    }

    /// Whether the same columns identify a row in both, in any order.
    pub fn has_key_of(&self, other: &Self) -> bool {
        self.key.len() == other.key.len() && self.key.iter().all(|column_id| other.key.contains(column_id))
    }

    /// Whether its rows' keys also read as they would in `later`.
    pub fn keys_read_as_in(&self, later: &Self) -> bool {
        let reads_alike =
            |was: &Column| later.column(was.id).is_some_and(|now| was.ty.is(&now.ty) || was.ty.widens_to(&now.ty));
        self.has_key_of(later) && self.key_columns().all(reads_alike)
    }

    /// The key in words.
    pub fn key_text(&self) -> String {
        if self.key.is_empty() {
            return "no key".into();
        }
        format!("({})", list(self.key_columns().map(|column| ident(&column.name)), ", "))
    }

    pub fn leaves(&self) -> &[Leaf] {
        self.leaves.as_deref().unwrap_or_default()
    }

    /// Whether it has too many partitions to be read through its root.
    pub fn has_many_partitions(&self) -> bool {
        self.leaves().len() > PARTITION_GROUP
    }

    pub fn leaf(&self, oid: u32) -> Option<&Leaf> {
        self.leaves().binary_search_by_key(&oid, |leaf| leaf.oid).ok().map(|index| &self.leaves()[index])
    }

    /// The relations under which the table's rows stream.
    pub fn relations(&self) -> impl Iterator<Item = u32> {
        std::iter::once(self.oid).chain(self.leaves().iter().map(|leaf| leaf.oid))
    }

    /// This shape, with what a transaction did to take `before` to `after`.
    ///
    /// The two start apart when DDL that takes no lock on the table, such as `ALTER TYPE`, ran beside other DDL.
    #[must_use]
    pub fn merged(&self, before: &Self, after: &Self) -> Self {
        fn pick<T: Clone + PartialEq>(ours: &T, before: &T, after: &T) -> T {
            if before == after { ours.clone() } else { after.clone() }
        }
        if self == before || self.oid != after.oid || before.oid != after.oid {
            return after.clone();
        }
        let mut columns: Vec<Column> = (after.columns.iter())
            .filter_map(|new| match (self.column(new.id), before.column(new.id)) {
                (Some(ours), Some(old)) => Some(Column {
                    name: pick(&ours.name, &old.name, &new.name),
                    ty: pick(&ours.ty, &old.ty, &new.ty),
                    not_null: pick(&ours.not_null, &old.not_null, &new.not_null),
                    ..new.clone()
                }),
                (None, Some(_)) => None,
                (_, None) => Some(new.clone()),
            })
            .collect();
        let only_ours = |column_id| before.column(column_id).is_none() && after.column(column_id).is_none();
        let added = self.columns.iter().filter(|ours| only_ours(ours.id) && after.column_named(&ours.name).is_none());
        columns.extend(added.cloned());
        let leaves = after.leaves.as_ref().map(|theirs| {
            let kept = theirs.iter().filter(|leaf| self.leaf(leaf.oid).is_some() || before.leaf(leaf.oid).is_none());
            let added = (self.leaves().iter()).filter(|leaf| before.leaf(leaf.oid).or(after.leaf(leaf.oid)).is_none());
            let mut leaves: Vec<Leaf> = kept.chain(added).cloned().collect();
            leaves.sort_by_key(|leaf| leaf.oid);
            leaves
        });
        let name = pick(&self.name, &before.name, &after.name);
        let key = pick(&self.key, &before.key, &after.key);
        let chosen = pick(&self.chosen, &before.chosen, &after.chosen);
        let indexed = pick(&self.indexed, &before.indexed, &after.indexed);
        let unique = after.unique.clone();
        let storage = if after.storage.outdates(&before.storage) { &after.storage } else { &self.storage }.clone();
        Self {
            format: FormatNumber,
            oid: after.oid,
            name,
            columns,
            key,
            chosen,
            indexed,
            unique,
            leaves,
            identity: after.identity,
            storage,
        }
    }
}

impl Input {
    /// Whether `column` can be this input: it is an ordinary column of the same type.
    pub fn fits(&self, column: &Column) -> bool {
        !column.generated && self.ty == (column.ty.oid, column.ty.typmod)
    }
}

impl Expression {
    /// The same over the columns that `find` gives for its inputs. The error is the first that is gone or retyped.
    pub fn bound<'c>(&self, find: impl Fn(&Input) -> Option<&'c Column>) -> Result<Self, &Input> {
        let mut bound = self.clone();
        for (input, was) in bound.inputs.iter_mut().zip(&self.inputs) {
            input.id = find(was).filter(|column| was.fits(column)).ok_or(was)?.id;
        }
        Ok(bound)
    }

    /// As SQL on `t`, a table of this shape. `None` if an input is gone or retyped.
    pub fn on_table(&self, shape: &Shape) -> Option<String> {
        let columns: Vec<&Column> = self
            .inputs
            .iter()
            .map(|input| shape.column(input.id).filter(|it| input.fits(it)))
            .collect::<Option<_>>()?;
        let pairs = || columns.iter().zip(&self.inputs);
        if pairs().all(|(column, input)| column.name == input.name) {
            return Some(format!("({})", self.sql));
        }
        let aliases = pairs().map(|(column, input)| format!("t.{} AS {}", ident(&column.name), ident(&input.name)));
        Some(format!("(SELECT {} FROM (SELECT {}) renamed)", self.sql, list(aliases, ", ")))
    }
}
