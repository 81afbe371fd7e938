//! The one catalog query that describes PostgreSQL tables, at the source and at a target, and its reading.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer};

use crate::format::FormatNumber;
use crate::ids::ColumnId;
use crate::name::{Name, list};
use crate::shape::{Column, Leaf, ReplicaIdentity, Shape};
use crate::storage::{ColumnVersion, Storage};
use crate::target::{Identity, TargetColumn, TargetTable};
use crate::types::{Field, Form, Label, Type};

/// Takes two [`oid_array`]s, of tables and of further types, and gives the text for [`Description::parse`].
/// Only `pg_catalog` may be on the search path.
pub const QUERY: &str = include_str!("describe.sql");

/// Types nest no deeper than this, which leaves room for the JSON that they are stored in.
const MAX_DEPTH: usize = 24;
/// A composite counts once for each place that it is used in, so a few of them can make a type of any size.
const MAX_PARTS: usize = 10_000;

pub fn oid_array(oids: impl IntoIterator<Item = u32>) -> String {
    format!("{{{}}}", list(oids, ","))
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unreadable table description: {0}")]
    Json(#[from] serde_json::Error),
    #[error("type {0} was dropped while it was being described")]
    Vanished(u32),
    #[error("type {0} is nested more than {MAX_DEPTH} deep")]
    TooDeep(String),
    #[error("type {0} is part of one that has more than {MAX_PARTS} parts")]
    TooLarge(String),
}

type TypeId = (u32, i32);

#[derive(Deserialize)]
struct RawType {
    oid: u32,
    typmod: i32,
    typtype: char,
    not_null: bool,
    sql: String,
    bare: String,
    schema: String,
    extension: Option<String>,
    part: Option<TypeId>,
    labels: Vec<Label>,
    standalone: bool,
    own_order: bool,
    fields: Vec<(i16, String, TypeId)>,
}

#[derive(Deserialize)]
struct RawColumn {
    #[serde(rename = "number")]
    id: ColumnId,
    name: String,
    ty: TypeId,
    collation: u32,
    not_null: bool,
    /// Its NOT NULL is NOT VALID, so older rows may break it.
    unchecked: bool,
    generated: bool,
    identity: Option<Identity>,
    inherited: bool,
    defaulted: bool,
    version: ColumnVersion,
}

#[derive(Deserialize)]
struct RawLeaf {
    #[serde(flatten)]
    leaf: Leaf,
    file: u32,
    /// A concurrent detach has taken its rows from the table, and is yet to finish.
    is_leaving: bool,
}

#[derive(Deserialize)]
struct RawIndex {
    primary: bool,
    identity: bool,
    /// It is valid, and tells values apart as their columns do.
    plain: bool,
    origin: u32,
    columns: Vec<ColumnId>,
}

/// One table of a [`Description`].
#[derive(Deserialize)]
pub struct Table {
    pub oid: u32,
    pub name: Name,
    pub logged: bool,
    /// An extension has made it.
    pub in_extension: bool,
    /// The partitioned tables above it.
    pub ancestors: Vec<(u32, Name)>,
    partitioned: bool,
    identity: char,
    columns: Vec<RawColumn>,
    indexes: Vec<RawIndex>,
    leaves: Vec<RawLeaf>,
    file: u32,
}

impl Table {
    fn column(&self, column_id: ColumnId) -> Option<&RawColumn> {
        self.columns.iter().find(|column| column.id == column_id)
    }

    /// The identity index, else the primary key. A generated column doesn't stream, so it makes no key.
    fn key(&self) -> Vec<ColumnId> {
        let identity = self.indexes.iter().find(|index| index.identity && self.identity == 'i');
        let streams = |index: &&RawIndex| index.columns.iter().all(|&n| self.column(n).is_some_and(|c| !c.generated));
        let index = identity.filter(streams).or(self.indexes.iter().find(|index| index.primary).filter(streams));
        index.map(|index| index.columns.clone()).unwrap_or_default()
    }

    fn attached_leaves(&self) -> impl Iterator<Item = &RawLeaf> {
        self.leaves.iter().filter(|raw| !raw.is_leaving)
    }

    fn storage(&self) -> Storage {
        let files = self.attached_leaves().map(|raw| (raw.leaf.oid, raw.file)).chain([(self.oid, self.file)]);
        Storage {
            files: files.filter(|(_, file)| *file != 0).collect(),
            columns: self.columns.iter().map(|column| column.version).collect(),
            indexes: self.indexes.iter().map(|index| (index.origin, index.columns.clone())).collect(),
            leaving: self.leaves.iter().filter(|raw| raw.is_leaving).map(|raw| raw.leaf.oid).collect(),
        }
    }

    /// The columns of each index that could be the key.
    fn unique(&self) -> Vec<Vec<ColumnId>> {
        let is_filled = |&column_id: &ColumnId| {
            self.column(column_id).is_some_and(|it| it.not_null && !it.unchecked && !it.generated)
        };
        let proofs = self.indexes.iter().filter(|index| index.plain && index.columns.iter().all(is_filled));
        proofs.map(|index| index.columns.clone()).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(from = "RawDescription")]
pub struct Description {
    pub tables: Vec<Table>,
    types: HashMap<TypeId, RawType>,
}

#[derive(Deserialize)]
struct RawDescription {
    types: Vec<RawType>,
    tables: Vec<Table>,
}

impl From<RawDescription> for Description {
    fn from(RawDescription { types, tables }: RawDescription) -> Self {
        Self { tables, types: types.into_iter().map(|ty| ((ty.oid, ty.typmod), ty)).collect() }
    }
}

/// For `deserialize_with`: reads a [`Type`], or what `datasync._described_type` gives for one.
pub(crate) fn read_type<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Type, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Either {
        Described { description: Description, oid: u32, typmod: i32, sql: String },
        Built(Type),
    }
    match Either::deserialize(deserializer)? {
        Either::Built(ty) => Ok(ty),
        Either::Described { description, oid, typmod, sql } => {
            description.ty(oid, -1).map(|ty| ty.modified(typmod, sql)).map_err(serde::de::Error::custom)
        }
    }
}

impl Description {
    pub fn parse(json: &str) -> Result<Self, Error> {
        Ok(serde_json::from_str(json)?)
    }

    /// A type that the query was given, or that one of its tables uses.
    pub fn ty(&self, oid: u32, typmod: i32) -> Result<Type, Error> {
        self.build((oid, typmod), 0, &mut 0)
    }

    fn build(&self, id: TypeId, depth: usize, parts: &mut usize) -> Result<Type, Error> {
        let raw = self.types.get(&id).ok_or(Error::Vanished(id.0))?;
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep(raw.sql.clone()));
        }
        *parts += 1;
        if *parts > MAX_PARTS {
            return Err(Error::TooLarge(raw.sql.clone()));
        }
        let part = raw.part.map(|part| self.build(part, depth + 1, parts).map(Box::new)).transpose()?;
        let form = match (raw.typtype, part) {
            ('d', Some(base)) => Form::Domain { base, not_null: raw.not_null },
            ('r', Some(subtype)) => Form::Range(subtype),
            ('m', Some(range)) => Form::Multirange(range),
            (_, Some(element)) => Form::Array(element),
            ('e', None) => Form::Enum(raw.labels.clone()),
            ('c', None) => {
                let field = |(number, name, ty): &(i16, String, TypeId)| {
                    Ok(Field { number: *number, name: name.clone(), ty: self.build(*ty, depth + 1, parts)? })
                };
                let fields = raw.fields.iter().map(field).collect::<Result<_, Error>>()?;
                Form::Composite { fields, standalone: raw.standalone }
            }
            (_, None) => raw.extension.clone().map_or(Form::Base, Form::Extension),
        };
        let sql = raw.sql.clone();
        let bare = raw.bare.clone();
        let schema = raw.schema.clone();
        Ok(Type { oid: raw.oid, typmod: raw.typmod, sql, bare, schema, form, own_order: raw.own_order })
    }

    /// `table` as a source.
    pub fn shape(&self, table: &Table) -> Result<Shape, Error> {
        let column = |raw: &RawColumn| {
            Ok(Column {
                id: raw.id,
                name: raw.name.clone(),
                ty: self.ty(raw.ty.0, raw.ty.1)?,
                collation: raw.collation,
                not_null: raw.not_null && !raw.unchecked,
                generated: raw.generated,
                defaulted: raw.defaulted,
                expression: None,
            })
        };
        Ok(Shape {
            format: FormatNumber,
            oid: table.oid,
            name: table.name.clone(),
            columns: table.columns.iter().map(column).collect::<Result<_, Error>>()?,
            key: table.key(),
            chosen: false,
            indexed: false,
            unique: table.unique(),
            leaves: table.partitioned.then(|| table.attached_leaves().map(|raw| raw.leaf.clone()).collect()),
            identity: match table.identity {
                'i' => ReplicaIdentity::Index,
                'f' => ReplicaIdentity::Full,
                _ => ReplicaIdentity::Other,
            },
            storage: table.storage(),
        })
    }

    /// `table` as a target, taken to be empty.
    pub fn target(&self, table: &Table) -> Result<TargetTable, Error> {
        let column = |raw: &RawColumn| {
            Ok(TargetColumn {
                name: raw.name.clone(),
                ty: self.ty(raw.ty.0, raw.ty.1)?,
                not_null: raw.not_null,
                defaulted: raw.defaulted,
                generated: raw.generated,
                identity: raw.identity,
                inherited: raw.inherited,
            })
        };
        let names = |index: &RawIndex| index.columns.iter().map(|&n| Some(table.column(n)?.name.clone())).collect();
        Ok(TargetTable {
            name: table.name.clone(),
            oid: Some(table.oid),
            columns: table.columns.iter().map(column).collect::<Result<_, Error>>()?,
            unique: table.indexes.iter().filter_map(names).collect(),
            partitioned: table.partitioned,
            ancestors: table.ancestors.iter().map(|(_, name)| name.clone()).collect(),
            ..TargetTable::default()
        })
    }
}
