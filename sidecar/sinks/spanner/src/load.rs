//! Loads the rows that a job has read, in pieces that each commit under the last checkpoint.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use datasync_schema::Row;
use datasync_sink::{Error, ErrorKind, Load, Weight, rows_of};
use foldhash::HashMap;
use futures_util::future::join_all;
use google_cloud_spanner::mutation::Mutation;
use google_cloud_spanner::transaction::ReadWriteTransaction;

use crate::catalog::Table;
use crate::checkpoint::Work;
use crate::client::{key_set, next_row, reading};
use crate::error::Trouble;
use crate::mapping::Mapping;
use crate::value::same;
use crate::{SpannerSink, weight};

struct Job {
    mapping: Mapping,
    /// The table's columns to write into the rows that it has.
    updates: Vec<usize>,
    /// Those to write besides, into a row in which one of the former differs.
    stamps: Vec<usize>,
    inserts: bool,
    /// Whether the rows are expected to be new, and would be written just the same if they weren't.
    is_blind: bool,
}

struct Piece(Arc<Job>, Vec<Row>);

/// Cuts rows into pieces of a usual commit's weight.
#[derive(Default)]
struct Pieces {
    rows: Vec<Row>,
    weight: Weight,
}

impl Pieces {
    /// Gives the rows before this one, if it doesn't fit in with them.
    fn add(&mut self, table: &Table, row: Row, halvings: u32) -> Option<Vec<Row>> {
        let own = weight::of_write(table, &row);
        let is_full = !self.rows.is_empty() && (self.weight + own).exceeds(weight::CAPACITY.usual.halved(halvings));
        let piece = is_full.then(|| std::mem::take(self).rows);
        self.weight = self.weight + own;
        self.rows.push(row);
        piece
    }
}

#[async_trait]
impl Work for Piece {
    /// Writes only the rows that differ, and counts them.
    async fn prepare(&self, transaction: &ReadWriteTransaction) -> Result<(Vec<Mutation>, usize), Trouble> {
        let Job { mapping, updates, stamps, inserts, is_blind } = &*self.0;
        let table = &mapping.table;
        let mut rows = Vec::with_capacity(self.1.len());
        let mut mutations = Vec::new();
        for row in &self.1 {
            let mut cells = mapping.blank();
            mapping.fill(&mut cells, row)?;
            rows.push(Some((mapping.key_of(row)?, cells)));
        }
        if !is_blind {
            let keys = || rows.iter().flatten().map(|(key, _)| key);
            let indexes: HashMap<_, _> = keys().map(|key| table.identity(key)).zip(0..).collect();
            let columns = table.names(&table.key).chain(table.names(updates));
            let read = reading(table.name(), columns, key_set(keys().cloned())).build();
            let mut stored = transaction.execute_read(read).await?;
            while let Some(theirs) = next_row(&mut stored).await? {
                let ours = indexes.get(&table.identity(&theirs)).and_then(|&index: &usize| rows[index].take());
                let (key, mut cells) = ours.ok_or_else(|| table.stray_key())?;
                let mut changed = vec![None; cells.len()];
                for (&index, theirs) in updates.iter().zip(&theirs[key.len()..]) {
                    changed[index] = cells[index].take().filter(|ours| !same(table.native(index), ours, theirs));
                }
                if changed.iter().any(Option::is_some) {
                    stamps.iter().for_each(|&index| changed[index] = cells[index].take());
                    mutations.push(table.mutation(Mutation::new_update_builder, key, changed));
                }
            }
        }
        let absent = rows.into_iter().flatten().filter(|_| *inserts);
        mutations.extend(absent.map(|(key, cells)| table.mutation(Mutation::new_insert_or_update_builder, key, cells)));
        let count = mutations.len();
        Ok((mutations, count))
    }
}

impl SpannerSink {
    pub(crate) async fn load_rows(&mut self, load: &Load<'_>) -> Result<u64, Error> {
        let table = self.table(&load.layout.table.name)?;
        let mapping = Mapping::new(table.clone(), load.layout)?;
        let is_stamp = |index: &&usize| load.layout.columns[**index].is_stamp();
        let stamps: Vec<usize> = load.updates.iter().filter(is_stamp).map(|&index| mapping.indexes[index]).collect();
        let updates: Vec<usize> = load.compared().into_iter().map(|index| mapping.indexes[index]).collect();
        let has_all = table.values().all(|index| updates.contains(&index) || stamps.contains(&index));
        let is_blind = load.layout.appends() || (load.fresh && load.inserts && has_all);
        let job = Arc::new(Job { mapping, updates, stamps, inserts: load.inserts, is_blind });

        if load.ranges > 1 {
            let (mut differing, failed) = self.load_side_by_side(&job, load).await?;
            // Alone, a piece contends with no other, and finds out what to do about any other error.
            for piece in failed {
                differing += self.load_piece(&job, piece).await?;
            }
            return Ok(differing);
        }
        let mut pieces = Pieces::default();
        let mut differing = 0;
        for rows in rows_of(load.blocks, load.layout) {
            for row in rows? {
                if let Some(piece) = pieces.add(&table, row, self.halvings) {
                    differing += self.load_piece(&job, piece).await?;
                }
            }
        }
        Ok(differing + self.load_piece(&job, pieces.rows).await?)
    }

    /// Gives each range of keys a writer, so that Spanner can spread them over its servers. A writer ends at its first
    /// error. Gives the count of rows that differed, and the pieces that are left.
    async fn load_side_by_side(&self, job: &Arc<Job>, load: &Load<'_>) -> Result<(u64, Vec<Vec<Row>>), Error> {
        let table = &job.mapping.table;
        let doing = &format!("could not write to target table {}", table.name());
        let rows = rows_of(load.blocks, load.layout).collect::<Result<Vec<_>, _>>()?.concat();
        let write = async |range: &[Row]| {
            let mut last = Pieces::default();
            let mut pieces: VecDeque<_> =
                range.iter().filter_map(|row| last.add(table, row.clone(), self.halvings)).collect();
            pieces.push_back(last.rows);
            let mut differing = 0;
            while let Some(piece) = pieces.front() {
                match self.commit_repeatable(doing, Box::new(Piece(job.clone(), piece.clone()))).await {
                    Ok(count) => differing += count as u64,
                    Err(error) => {
                        tracing::debug!("{error}");
                        break;
                    }
                }
                pieces.pop_front();
            }
            (differing, pieces)
        };
        let mut writers = Vec::new();
        for range in rows.chunks(rows.len().div_ceil(load.ranges).max(1)) {
            writers.push(write(range));
        }
        let (counts, left): (Vec<u64>, Vec<_>) = join_all(writers).await.into_iter().unzip();
        Ok((counts.into_iter().sum(), left.into_iter().flatten().collect()))
    }

    /// Commits `rows`, in halves if Spanner finds them too many.
    async fn load_piece(&mut self, job: &Arc<Job>, rows: Vec<Row>) -> Result<u64, Error> {
        let table = &job.mapping.table;
        let doing = format!("could not write to target table {}", table.name());
        let mut rest = &rows[..];
        let mut most = rows.len();
        let mut differing = 0;
        while !rest.is_empty() {
            let (rows, later) = rest.split_at(most.min(rest.len()));
            match self.advance(&doing, self.mark.clone(), Some(Box::new(Piece(job.clone(), rows.to_vec())))).await {
                Ok(count) => (rest, differing) = (later, differing + count.unwrap_or(rows.len()) as u64),
                Err(error) if error.kind == ErrorKind::TooLarge && rows.len() > 1 => {
                    tracing::warn!("{error}; trying again with smaller commits");
                    most = rows.len().div_ceil(2);
                    self.halvings += 1;
                }
                Err(Error { kind: ErrorKind::TooLarge, message, .. }) => {
                    let layout = &job.mapping.layout;
                    let full =
                        format!("{message}. The row {} alone is too large", layout.text_of(&rows[0], &layout.key));
                    let error = Error::new(ErrorKind::RowRefused, format!("{message}. One row alone is too large"));
                    return Err(error.quoting(Some(&layout.table.name), full));
                }
                Err(error) => return Err(self.reconsider(error, std::slice::from_ref(table)).await),
            }
        }
        Ok(differing)
    }
}
