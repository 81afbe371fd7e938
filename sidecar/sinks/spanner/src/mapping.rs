//! A layout, set against the table as it is now.

use std::sync::Arc;

use datasync_schema::native::Native;
use datasync_schema::{Cell, Row, TargetColumn};
use datasync_sink::{Error, ErrorKind, Layout};
use google_cloud_spanner::mutation::{Mutation, WriteBuilder};
use google_cloud_spanner::value::Value;

use crate::catalog::Table;
use crate::clear::OwnRows;
use crate::error::altered;
use crate::value::{identify, to_wire};

/// For each of a table's columns, the value to write there, if any. The key's have none.
pub type Cells = Vec<Option<Value>>;

pub struct Mapping {
    pub table: Arc<Table>,
    pub layout: Layout,
    /// For each of the layout's columns, its index in the table.
    pub indexes: Vec<usize>,
    /// For each column of the primary key, its index in the layout's key.
    pub key_order: Vec<usize>,
    /// The table's columns that can be written and that the layout lacks.
    pub others: Vec<usize>,
    retained: Vec<usize>,
}

impl Mapping {
    pub fn new(table: Arc<Table>, layout: &Layout) -> Result<Self, Error> {
        let find = |index| {
            let described = layout.target(index);
            table.index_of(&described.name).filter(|&at| table.shape.columns[at].ty == described.ty)
        };
        let indexes: Vec<usize> =
            layout.indexes().map(find).collect::<Option<_>>().ok_or_else(|| altered(table.name()))?;
        let in_key = |column: &usize| layout.key.iter().position(|&index| indexes[index] == *column);
        let key_order = table.key.iter().map(in_key).collect::<Option<Vec<_>>>();
        let key_order = key_order.filter(|order| order.len() == layout.key.len()).ok_or_else(|| {
            Error::new(
                ErrorKind::Refused,
                format!("the primary key of target table {} is not the source's key", table.name()),
            )
        })?;
        let others: Vec<usize> = table.values().filter(|column| !indexes.contains(column)).collect();
        let retained = layout.retained.iter().filter_map(|name| table.index_of(name)).filter(|at| others.contains(at));
        Ok(Self { retained: retained.collect(), layout: layout.clone(), table, indexes, key_order, others })
    }

    fn encode(&self, index: usize, cell: Cell) -> Result<Value, Error> {
        self.layout.encode(index, cell).map(to_wire).map_err(|reason| {
            let table = self.table.name();
            let column = &self.layout.target(index).name;
            Error::new(ErrorKind::Refused, format!("a value doesn't fit target column {table}.{column}, as {reason}"))
        })
    }

    /// The primary key, from a row that has the layout's key alone.
    pub fn key(&self, key: &Row) -> Result<Vec<Value>, Error> {
        let part = |&at: &usize| self.encode(self.layout.key[at], key.cells().nth(at).unwrap_or(Cell::Null));
        self.key_order.iter().map(part).collect()
    }

    pub fn key_of(&self, row: &Row) -> Result<Vec<Value>, Error> {
        self.key(&self.layout.key_of(row))
    }

    pub fn own_rows(&self) -> OwnRows {
        OwnRows { table: self.table.clone(), source_id: self.layout.scope.source.as_ref().map(|(_, id)| id.clone()) }
    }

    /// What a new row has before the source's values are set.
    pub fn blank(&self) -> Cells {
        let mut cells = vec![None; self.table.shape.columns.len()];
        self.retained.iter().for_each(|&column| cells[column] = Some(Value::null()));
        cells
    }

    /// Sets the values that `row` has.
    pub fn fill(&self, cells: &mut Cells, row: &Row) -> Result<(), Error> {
        for (index, cell) in self.layout.indexes().zip(row.cells()) {
            if cell != Cell::Keep && !self.layout.key.contains(&index) {
                cells[self.indexes[index]] = Some(self.encode(index, cell)?);
            }
        }
        Ok(())
    }
}

impl Table {
    pub fn column(&self, index: usize) -> &TargetColumn {
        &self.shape.columns[index]
    }

    pub fn native(&self, index: usize) -> &Native {
        self.column(index).ty.native().unwrap_or(&Native::Other)
    }

    /// Bytes that are equal for the keys of one row, given values that start with its key.
    pub fn identity(&self, values: &[Value]) -> Vec<u8> {
        let mut identity = Vec::with_capacity(16);
        self.key.iter().zip(values).for_each(|(&index, value)| identify(self.native(index), value, &mut identity));
        identity
    }

    pub fn mutation(&self, start: fn(String) -> WriteBuilder, key: Vec<Value>, cells: Cells) -> Mutation {
        let values = cells.into_iter().enumerate().filter_map(|(index, value)| Some((index, value?)));
        let all = self.key.iter().copied().zip(key).chain(values);
        all.fold(start(self.name().to_owned()), |row, (index, value)| row.set(&self.column(index).name).to(value))
            .build()
    }
}
