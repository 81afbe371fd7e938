//! A new, empty partition, which is recorded by itself.
//!
//! A shape lists all of a table's partitions, so recording one for each would make the application's statement as slow as they
//! are many. A table's shape is therefore its last shape row, with the partitions that its plan and the rows of
//! `datasync.new_partition` have gained since. The sidecar deletes such a row once the plan has its partition.

use serde::{Deserialize, Serialize};

use crate::shape::{Leaf, Shape};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewPartition {
    /// The table at the top.
    pub root: u32,
    pub leaf: Leaf,
    /// Its `relfilenode`.
    pub file: u32,
    /// The default partition beside it, whose constraint has changed.
    pub sibling: Option<Leaf>,
}

/// A row of `datasync.new_partition`. Its id is from the sequence of the shape rows.
#[derive(Deserialize)]
pub struct NewPartitionRow {
    pub id: i64,
    pub xid: u64,
    pub body: NewPartition,
}

impl Shape {
    /// Adds a partition, unless it is another table's or is there already.
    pub fn add_partition(&mut self, NewPartition { root, leaf, file, sibling }: &NewPartition) {
        if self.oid != *root || self.leaf(leaf.oid).is_some() {
            return;
        }
        [leaf].into_iter().chain(sibling).for_each(|leaf| self.put_leaf(leaf));
        let files = &mut self.storage.files;
        if let Err(index) = files.binary_search_by_key(&leaf.oid, |file| file.0)
            && *file != 0
        {
            files.insert(index, (leaf.oid, *file));
        }
    }

    pub(crate) fn put_leaf(&mut self, leaf: &Leaf) {
        let Some(leaves) = &mut self.leaves else { return };
        match leaves.binary_search_by_key(&leaf.oid, |leaf| leaf.oid) {
            Ok(index) => leaves[index] = leaf.clone(),
            Err(index) => leaves.insert(index, leaf.clone()),
        }
    }
}
