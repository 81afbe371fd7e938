//! The operations that have been gathered, and not yet handed to the sink.

use std::sync::Arc;

use datasync_schema::{Layout, SourceOp, TableId};
use foldhash::HashMap;

/// One table's operations, in source order.
pub struct TableOps {
    pub table_id: TableId,
    pub layout: Arc<Layout>,
    pub ops: Vec<SourceOp>,
}

#[derive(Default)]
pub struct Batch {
    tables: Vec<TableOps>,
    indexes: HashMap<TableId, usize>,
    size: usize,
    /// For each operation since [`mark`](Self::mark), the index of its table.
    marked: Option<Vec<usize>>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// About how many bytes its operations take.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The names of its tables at the target.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(|table| table.layout.table.name.name.as_str())
    }

    /// Whether it has rows of the table in another layout, which must be written before these can be added.
    pub fn has_other_layout(&self, table_id: TableId, layout: &Arc<Layout>) -> bool {
        self.indexes.get(&table_id).is_some_and(|&index| !Arc::ptr_eq(&self.tables[index].layout, layout))
    }

    pub fn add(&mut self, table_id: TableId, layout: &Arc<Layout>, op: SourceOp) {
        let index = *self.indexes.entry(table_id).or_insert_with(|| {
            self.tables.push(TableOps { table_id, layout: layout.clone(), ops: Vec::new() });
            self.tables.len() - 1
        });
        self.size += op.op.size();
        self.tables[index].ops.push(op);
        if let Some(marked) = &mut self.marked {
            marked.push(index);
        }
    }

    /// Starts to note the operations that are added from now on if that `is_wanted`, and otherwise stops.
    pub fn mark(&mut self, is_wanted: bool) {
        self.marked = is_wanted.then(Vec::new);
    }

    /// Takes out the operations since the mark, in their order. `None` if there is no mark.
    pub fn split_at_mark(&mut self) -> Option<Vec<(TableId, Arc<Layout>, SourceOp)>> {
        let mut later = Vec::new();
        for index in self.marked.take()?.into_iter().rev() {
            let table = &mut self.tables[index];
            let op = table.ops.pop().expect("the mark has only operations that are here");
            self.size -= op.op.size();
            later.push((table.table_id, table.layout.clone(), op));
        }
        later.reverse();
        Some(later)
    }

    /// Empties it, and gives its tables in the order of their first operations.
    pub fn take(&mut self) -> Vec<TableOps> {
        std::mem::take(self).tables
    }
}
