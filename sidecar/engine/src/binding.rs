//! Turns the rows of a streamed relation into operations on a layout at the sink.

use std::sync::Arc;

use datasync_schema::{Cell, Column, ColumnId, Row, Shape, Streamed, StreamedColumn, TableId, TablePlan, UNSTREAMED};
use datasync_sink::{Layout, Op};
use datasync_source::pgoutput::Relation;
use foldhash::HashMap;

use crate::hold::LONGEST_KEY;

/// How one relation's rows become operations.
pub struct Binding {
    pub table_id: TableId,
    pub layout: Arc<Layout>,
    /// The streamed cell for each of the layout's, unless they are the same. A generated column may have none.
    picks: Option<Vec<Option<usize>>>,
    /// For each of the layout's cells, whether an old row has it.
    identity: Vec<bool>,
    /// It has all that streams.
    is_full: bool,
}

pub fn streamed(relation: &Relation) -> Streamed<'_> {
    let columns = relation.columns.iter().map(|column| StreamedColumn {
        name: &column.name,
        type_oid: column.type_oid,
        typmod: column.typmod,
        identity: column.identity,
    });
    Streamed { columns: columns.collect(), full: relation.replica_identity == b'f' }
}

impl Binding {
    /// `columns` are the shape's columns in the relation's order.
    pub fn new(table_id: TableId, layout: &Arc<Layout>, relation: &Relation, columns: &[&Column]) -> Self {
        let indexes: HashMap<ColumnId, usize> =
            columns.iter().enumerate().map(|(index, column)| (column.id, index)).collect();
        let picks: Vec<_> = layout.columns.iter().map(|column| indexes.get(&column.id).copied()).collect();
        let identity = picks.iter().map(|index| index.is_some_and(|index| relation.columns[index].identity)).collect();
        let is_plain = picks.iter().copied().eq((0..columns.len()).map(Some));
        let is_full = relation.columns.iter().all(|column| column.identity);
        Self { table_id, layout: layout.clone(), picks: (!is_plain).then_some(picks), identity, is_full }
    }

    fn arrange(&self, row: Row) -> Row {
        let Some(picks) = &self.picks else { return row };
        let cells: Vec<_> = row.cells().collect();
        picks
            .iter()
            .map(|index| index.map_or(UNSTREAMED, |index| cells.get(index).copied().unwrap_or(Cell::Null)))
            .collect()
    }

    pub fn insert(&self, new: Row) -> Op {
        Op::Insert(self.arrange(new))
    }

    /// An old row. If its values matter beyond the key, those that the stream lacks are told from NULL.
    fn arrange_old(&self, old: Row) -> Row {
        let old = self.arrange(old);
        if self.is_full || (self.layout.filter.is_none() && !self.layout.appends()) {
            return old;
        }
        old.cells().zip(&self.identity).map(|(cell, &known)| if known { cell } else { Cell::Keep }).collect()
    }

    pub fn delete(&self, old: Row) -> Op {
        Op::Delete(self.arrange_old(old))
    }

    pub fn update(&self, old: Option<Row>, new: Row) -> Op {
        let old = old.map(|old| self.arrange_old(old));
        let mut new = self.arrange(new);
        if let Some(old) = old.as_ref().filter(|_| !new.is_whole()) {
            let cells = new.cells().zip(old.cells()).zip(&self.identity);
            new = cells.map(|((new, old), &known)| if new == Cell::Keep && known { old } else { new }).collect();
        }
        let Layout { key, filter, .. } = &*self.layout;
        let is_needed = |old: &Row| key.is_empty() || filter.is_some() || old.pick(key) != new.pick(key);
        Op::Update { old: old.filter(is_needed), new }
    }
}

/// How the rows of a held table's relation give the keys to note.
pub struct KeyBinding {
    pub table_id: TableId,
    /// The streamed cells of the key. None if the target's rows can't be found by it.
    indexes: Vec<usize>,
}

impl KeyBinding {
    /// `columns` are those of `streamed`, in the relation's order. `plan` is the one under which the target has the table.
    pub fn new(plan: &TablePlan, streamed: &Shape, columns: &[&Column]) -> Self {
        let held = &plan.shape;
        let index = |id: &ColumnId| columns.iter().position(|column| column.id == *id);
        let indexes = held.key.iter().map(index).collect::<Option<_>>();
        let is_alike = held.oid == streamed.oid && held.keys_read_as_in(streamed);
        // A key doesn't say whether its row meets a `where_clause`, and so whether the target may hear of it.
        Self { table_id: plan.id, indexes: indexes.filter(|_| is_alike && plan.filter.is_none()).unwrap_or_default() }
    }

    /// The keys of a row that has changed, each with whether it has lost its row. `None` if they can't be noted.
    pub fn keys(&self, old: Option<Row>, new: Option<Row>) -> Option<impl Iterator<Item = (Row, bool)> + use<>> {
        let old = old.map(|old| old.pick(&self.indexes));
        let new = new
            .map(|new| new.pick(&self.indexes))
            .map(|new| old.as_ref().map_or_else(|| new.clone(), |old| new.over(old)));
        let is_usable = |key: &Row| {
            key.size() <= LONGEST_KEY && key.cells().all(|cell| matches!(cell, Cell::Text(_)) && cell.is_utf8())
        };
        if self.indexes.is_empty() || !old.iter().chain(&new).all(is_usable) {
            return None;
        }
        let gone = old.filter(|old| Some(old) != new.as_ref());
        Some(gone.map(|key| (key, true)).into_iter().chain(new.map(|key| (key, false))))
    }
}
