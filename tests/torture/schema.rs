//! The source's tables, as the run has made them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use fastrand::Rng;

/// A row's `id` is the number of its range times this, plus its slot.
pub const RANGE: i64 = 10_000;
/// Writers pick among so few slots that they keep meeting the same rows.
pub const SLOTS: i64 = 48;

/// Text that is awkward for COPY and arrays, and of which a third is long enough to be stored out of line.
pub const PRELUDE: &str = r#"
    CREATE TABLE tick (n integer PRIMARY KEY);
    CREATE TABLE ballast (n integer PRIMARY KEY, body text);
    CREATE SCHEMA attic;
    CREATE FUNCTION attic.noise(n bigint, long boolean) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN E'é\t"\\N,{' || (SELECT string_agg(md5((n + part)::text), '') FROM generate_series(0, long::int * 80) part) || E'}\n''';
"#;

/// Gives out the numbers that names and ranges are made of. None comes twice.
#[derive(Default)]
pub struct Serial(Cell<u32>);

impl Serial {
    pub fn next(&self) -> u32 {
        self.0.replace(self.0.get() + 1) + 1
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Smallint,
    Integer,
    Bigint,
    Numeric(u32),
    Varchar(u32),
    Text,
    Enum { name: String, labels: Vec<String> },
}

impl Type {
    pub fn random(rng: &mut Rng, serial: &Serial) -> Self {
        match rng.u8(..9) {
            0 => Self::Smallint,
            1 => Self::Integer,
            2 => Self::Bigint,
            3 => Self::Numeric(8),
            4 => Self::Varchar(8),
            5 | 6 => Self::Enum { name: format!("e{}", serial.next()), labels: vec!["low".into(), "high".into()] },
            _ => Self::Text,
        }
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Smallint => "smallint".into(),
            Self::Integer => "integer".into(),
            Self::Bigint => "bigint".into(),
            Self::Numeric(precision) => format!("numeric({precision}, 2)"),
            Self::Varchar(length) => format!("varchar({length})"),
            Self::Text => "text".into(),
            Self::Enum { name, .. } => name.clone(),
        }
    }

    /// The statement that must run before a column can have it.
    pub fn create(&self) -> String {
        match self {
            Self::Enum { name, labels } => format!("CREATE TYPE {name} AS ENUM ('{}');", labels.join("', '")),
            _ => String::new(),
        }
    }

    pub fn wider(&self) -> Option<Self> {
        match *self {
            Self::Smallint => Some(Self::Integer),
            Self::Integer => Some(Self::Bigint),
            Self::Numeric(precision @ ..20) => Some(Self::Numeric(precision + 4)),
            Self::Varchar(length @ ..24) => Some(Self::Varchar(length + 8)),
            Self::Varchar(_) => Some(Self::Text),
            _ => None,
        }
    }

    /// A value that a narrower type wouldn't hold, made from `n`, which is a `bigint` below a million or so.
    pub fn value(&self, n: &str) -> String {
        match self {
            Self::Smallint => format!("{n} % 30000"),
            Self::Integer => n.into(),
            Self::Bigint => format!("{n} * -100000"),
            Self::Numeric(precision) => format!("{n} % 900000 * 1e{} + 0.25", precision - 8),
            Self::Varchar(length) => format!("'v' || left(md5({n}::text), {length} - 1)"),
            Self::Text => format!("attic.noise({n}, {n} % 3 = 0)"),
            Self::Enum { name, labels } => {
                format!("('{{{}}}'::{name}[])[{n} % {} + 1]", labels.join(","), labels.len())
            }
        }
    }
}

/// It outlasts renames and swaps.
pub type ColumnId = u32;

#[derive(Clone, Debug)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub mapping: Mapping,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mapping {
    Plain,
    To(String),
    Excluded,
    Rejected,
}

impl Column {
    pub fn new(id: ColumnId, name: &str, ty: Type, not_null: bool) -> Self {
        Self { id, name: name.to_owned(), ty, not_null, mapping: Mapping::Plain }
    }

    pub fn random(rng: &mut Rng, serial: &Serial) -> Self {
        let id = serial.next();
        Self::new(id, &format!("c{id}"), Type::random(rng, serial), rng.u8(..3) == 0)
    }

    pub fn definition(&self) -> String {
        format!("{} {}{}", self.name, self.ty.sql(), if self.not_null { " NOT NULL" } else { "" })
    }

    /// A new value for the row that `id` names.
    pub fn value(&self, rng: &mut Rng) -> String {
        let n = format!("((id::bigint * 7919 + {}) % 1000003)", rng.u32(..1_000_000));
        let value = self.ty.value(&n);
        if self.not_null { value } else { format!("CASE WHEN {n} % 7 > 0 THEN {value} END") }
    }

    /// Its name in a new target table.
    pub fn target(&self) -> Option<&str> {
        match &self.mapping {
            Mapping::Plain => Some(&self.name),
            Mapping::To(name) => Some(name),
            Mapping::Excluded | Mapping::Rejected => None,
        }
    }
}

pub type TableId = u32;

/// Its first columns are `id`, which is unique whatever the key, and `k`. Neither is ever renamed or dropped.
#[derive(Clone, Debug)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    /// Its name at the target, by the decisions so far. Every clone shares it.
    pub target: Rc<RefCell<String>>,
    /// The names of the target tables that it has left behind, likewise.
    pub retired: Rc<RefCell<Vec<String>>>,
    /// The name that it had before its last rename.
    pub former_name: Option<String>,
    pub columns: Vec<Column>,
    pub key: Option<&'static str>,
    /// The ranges that writers use. In a partitioned table, each is a partition.
    pub ranges: Vec<u32>,
    pub partitioned: bool,
    /// The target columns that are derived from `k`.
    pub derived: Vec<String>,
    /// The names that its carried columns have had and lost.
    pub freed: Vec<String>,
    /// Since the sync last caught up, it has been neither made nor swapped.
    pub known: bool,
    /// Nor has any other DDL touched it.
    pub calm: bool,
}

impl Table {
    pub fn random(rng: &mut Rng, serial: &Serial, partitioned: bool) -> Self {
        let id = serial.next();
        let mut columns: Vec<_> = ["id", "k"].map(|name| Column::new(serial.next(), name, Type::Integer, true)).into();
        columns.extend((0..3).map(|_| Column::random(rng, serial)));
        Self {
            id,
            name: format!("t{id}"),
            target: Rc::new(format!("t{id}").into()),
            retired: Rc::default(),
            former_name: None,
            columns,
            key: Some("id"),
            ranges: (0..=u8::from(partitioned)).map(|_| serial.next()).collect(),
            partitioned,
            derived: Vec::new(),
            freed: Vec::new(),
            known: false,
            calm: false,
        }
    }

    pub fn names(&self) -> String {
        self.columns.iter().map(|column| &*column.name).collect::<Vec<_>>().join(", ")
    }

    /// The statements that make and fill it.
    pub fn create(&self, rng: &mut Rng) -> String {
        let types: String = self.columns.iter().map(|column| column.ty.create()).collect();
        let columns: Vec<_> = self.columns.iter().map(Column::definition).collect();
        let (name, parted) = (&self.name, if self.partitioned { "PARTITION BY RANGE (id)" } else { "" });
        let mut script = format!("{types} CREATE TABLE {name} ({}, PRIMARY KEY (id)) {parted};", columns.join(", "));
        for &range in &self.ranges {
            if self.partitioned {
                script += &format!("CREATE TABLE attic.p{range} PARTITION OF {name} {};", bounds(range));
            }
            script += &self.fill(rng, name, range);
        }
        script
    }

    /// Inserts a row into `relation` for each `id` that `from` gives.
    pub fn insert(&self, rng: &mut Rng, relation: &str, from: &str) -> String {
        let values: Vec<_> = self.columns[1..].iter().map(|column| column.value(rng)).collect();
        format!("INSERT INTO {relation} ({}) SELECT id, {} FROM {from}", self.names(), values.join(", "))
    }

    /// Fills half of a range's slots.
    pub fn fill(&self, rng: &mut Rng, relation: &str, range: u32) -> String {
        let first = i64::from(range) * RANGE;
        let from =
            format!("generate_series({first}, {first} + {SLOTS} - 1) id WHERE hashint8(id + {}) > 0", rng.u16(..));
        self.insert(rng, relation, &from) + ";"
    }

    /// The columns of a new target table, each with what feeds it.
    pub fn carried(&self) -> impl Iterator<Item = (&str, &Column)> {
        let own = self.columns.iter().filter_map(|column| Some((column.target()?, column)));
        own.chain(self.derived.iter().map(|name| (name.as_str(), &self.columns[1])))
    }
}

pub fn bounds(range: u32) -> String {
    format!("FOR VALUES FROM ({}) TO ({})", i64::from(range) * RANGE, i64::from(range + 1) * RANGE)
}
