//! The keys that have changed in held tables, until they are noted in the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use datasync_schema::{Row, TableId};
use foldhash::HashMap;

use crate::catalog::HoldCatalog;
use crate::error::Result;
use crate::hold::PAGE;

pub struct HeldKeys {
    catalog: Arc<dyn HoldCatalog>,
    /// For each key, whether it has been deleted. `None` for a table with a key that can't be noted.
    by_table: BTreeMap<TableId, Option<HashMap<Row, bool>>>,
    count: usize,
}

impl HeldKeys {
    pub fn new(catalog: Arc<dyn HoldCatalog>) -> Self {
        Self { catalog, by_table: BTreeMap::new(), count: 0 }
    }

    /// Takes in a row's keys, or `None` if they can't be noted.
    pub async fn add(&mut self, table_id: TableId, keys: Option<impl Iterator<Item = (Row, bool)>>) -> Result<()> {
        match keys.zip(self.by_table.entry(table_id).or_insert_with(|| Some(HashMap::default())).as_mut()) {
            Some((keys, known)) => {
                let before = known.len();
                keys.for_each(|(key, is_deleted)| *known.entry(key.detached()).or_default() |= is_deleted);
                self.count += known.len() - before;
            }
            None => self.overflow(table_id),
        }
        if self.count >= PAGE { self.store().await } else { Ok(()) }
    }

    /// Has all of the table read again when it is released.
    pub fn overflow(&mut self, table_id: TableId) {
        self.by_table.insert(table_id, None);
    }

    /// Notes them all in the catalog. It must come before any checkpoint that is past their transactions.
    pub async fn store(&mut self) -> Result<()> {
        self.count = 0;
        for (table_id, keys) in std::mem::take(&mut self.by_table) {
            let mut keys: Option<Vec<_>> = keys.map(|keys| keys.into_iter().collect());
            // The catalog's index takes neighbours faster.
            keys.iter_mut().for_each(|keys| keys.sort_unstable());
            self.catalog.note_keys(table_id, keys.as_deref()).await?;
        }
        Ok(())
    }
}
