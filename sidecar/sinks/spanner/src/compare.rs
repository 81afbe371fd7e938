//! Holds the source's rows against those that a table has under their keys.

use datasync_schema::Row;
use datasync_sink::{Difference, Error, Layout};
use foldhash::HashMap;

use crate::SpannerSink;
use crate::client::{key_set, reading};
use crate::mapping::Mapping;
use crate::value::same;

/// The most rows that one read asks for.
const KEYS: usize = 2_000;

impl SpannerSink {
    pub(crate) async fn compare_rows(&mut self, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error> {
        let table = self.table(&layout.table.name)?;
        let mapping = Mapping::new(table.clone(), layout)?;
        let mut differences = Vec::new();
        let values: Vec<usize> = layout.indexes().filter(|index| !layout.key.contains(index)).collect();
        let columns: Vec<usize> =
            table.key.iter().copied().chain(values.iter().map(|&index| mapping.indexes[index])).collect();
        for (first, rows) in (0..).step_by(KEYS).zip(rows.chunks(KEYS)) {
            let keys = rows.iter().map(|row| mapping.key_of(row)).collect::<Result<Vec<_>, _>>()?;
            let read = reading(table.name(), table.names(&columns), key_set(keys.iter().cloned()));
            let stored = match self.client.read(&format!("could not read target table {}", table.name()), read).await {
                Ok(stored) => stored,
                Err(error) => return Err(self.reconsider(error, &[table]).await),
            };
            let stored: HashMap<_, _> =
                stored.iter().map(|row| (table.identity(row), &row[table.key.len()..])).collect();
            for (row, (ours, key)) in (first..).zip(rows.iter().zip(&keys)) {
                let mut cells = mapping.blank();
                mapping.fill(&mut cells, ours)?;
                let indexes = stored.get(&table.identity(key)).map(|theirs| {
                    let differs = |(index, theirs): &(&usize, &_)| {
                        cells[mapping.indexes[**index]]
                            .as_ref()
                            .is_some_and(|ours| !same(layout.native(**index), ours, theirs))
                    };
                    values.iter().zip(*theirs).filter(differs).map(|(index, _)| *index).collect::<Vec<_>>()
                });
                if indexes.as_ref().is_none_or(|indexes| !indexes.is_empty()) {
                    differences.push(Difference { row, indexes });
                }
            }
        }
        Ok(differences)
    }
}
