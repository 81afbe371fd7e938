//! A sync's open jobs, and which of them may start.

use std::collections::BTreeMap;

use datasync_schema::{JobKind, Layout, Lsn, Row, Scope, TableId};
use foldhash::HashSet;

use crate::catalog::{Cursor, Job};
use crate::error::Error;
use crate::tables::Tables;

/// The most keys that one job reads again.
pub const REFETCH: usize = 10_000;

#[derive(Default)]
pub struct JobQueue {
    /// Each table's open jobs, in the order in which they run.
    by_table: BTreeMap<TableId, Vec<Job>>,
    /// The table of each, by its id.
    by_id: BTreeMap<i64, TableId>,
    /// The keys that refetches are to read, with their tables.
    awaited: HashSet<(TableId, Row)>,
}

impl JobQueue {
    /// `jobs` are in the order of their ids.
    pub fn new(mut jobs: Vec<Job>) -> Self {
        let mut queue = Self::default();
        // A table is verified last, and gives way to any job that will change what it would find.
        jobs.sort_by_key(|job| job.kind == JobKind::Verify);
        for job in jobs {
            queue.awaited.extend(job.scope.keys.iter().flatten().map(|key| (job.table_id, Row::from_texts(key))));
            queue.by_id.insert(job.id, job.table_id);
            queue.by_table.entry(job.table_id).or_default().push(job);
        }
        queue
    }

    pub fn is_empty(&self) -> bool {
        self.by_table.is_empty()
    }

    /// Whether any job has yet to load rows, other than single ones.
    pub fn is_loading(&self) -> bool {
        self.by_table.values().flatten().any(Job::loads)
    }

    /// Whether more than one table has jobs.
    pub fn has_several_tables(&self) -> bool {
        self.by_table.len() > 1
    }

    /// The ids of the open refetches.
    pub fn refetches(&self) -> impl Iterator<Item = i64> {
        self.by_table.values().flatten().filter(|job| job.kind == JobKind::Refetch).map(|job| job.id)
    }

    pub fn of_table(&self, table_id: TableId) -> &[Job] {
        self.by_table.get(&table_id).map_or(&[], Vec::as_slice)
    }

    /// Whether a row is to be read again.
    pub fn awaits(&self, table_id: TableId, key: Row) -> bool {
        self.awaited.contains(&(table_id, key))
    }

    /// Counts a row as one that is to be read again, before its refetch is in the catalog.
    pub fn add_awaited(&mut self, table_id: TableId, key: Row) {
        self.awaited.insert((table_id, key));
    }

    /// Whether a job will bring any row that the target lacks.
    pub fn will_read_all(&self, table_id: TableId) -> bool {
        self.of_table(table_id).iter().any(|job| job.kind == JobKind::Copy)
    }

    pub fn mends_any(&self) -> bool {
        self.by_table.values().flatten().any(Job::mends)
    }

    /// Whether a row of `job`, or else of the stream, that was refused with `error` may be left out for now. That takes a
    /// rival that may be out of date, and a job that will read the row again once the rival is mended.
    pub fn may_put_off(&self, table_id: TableId, layout: &Layout, job: Option<&Job>, error: &Error) -> bool {
        let jobs = self.of_table(table_id);
        let is_whole =
            |job: &Job| matches!(job.scope, Scope { prune: true, prune_only: false, filter: None, leaf: None, .. });
        let is_read_again = match (job, layout.key.is_empty()) {
            // Without a key, only a job that has yet to write them all can do that.
            (None, true) => jobs.iter().any(is_whole),
            (Some(_), true) => false,
            (None, false) => jobs.iter().any(Job::mends),
            // Refetches leave theirs to a later one only while one could take them all, or two would pass them back and forth for ever.
            (Some(job), false) if job.kind == JobKind::Refetch => {
                let keys: usize = jobs.iter().filter_map(|job| job.scope.keys.as_ref()).map(Vec::len).sum();
                job.mends() && keys <= REFETCH && jobs.iter().any(|other| other.id > job.id && other.mends())
            }
            (Some(job), false) => job.mends(),
        };
        is_read_again && error.has_rival() && !layout.appends()
    }

    /// Whether a job will replace all the rows of a keyless table, so that there is no point in writing any before.
    pub fn will_replace(&self, table_id: TableId) -> bool {
        self.of_table(table_id).iter().any(|job| job.kind == JobKind::Copy && job.scope.prune)
    }

    /// The oldest job that may start beside those that are `running`. A table waits for the copies of its parents, unless
    /// they wait for it.
    pub fn next(&self, running: &[&Job], position: Lsn, tables: &Tables) -> Option<&Job> {
        // A table has one job that writes at a time. Refetches may never end, so it is verified beside them.
        let lane = |job: &Job| (job.table_id, job.kind == JobKind::Verify);
        let is_free = |job: &&Job| {
            let can_select = !tables.plan(job.table_id).is_some_and(|plan| plan.has_broken_filter());
            job.not_before <= position && can_select && running.iter().all(|other| lane(other) != lane(job))
        };
        let if_next = |(&id, &table_id): (&i64, &TableId)| {
            let jobs = self.of_table(table_id);
            let verify = jobs.iter().find(|job| job.kind != JobKind::Refetch).filter(|job| !job.loads());
            jobs.first().into_iter().chain(verify).find(|job| job.id == id)
        };
        let mut free = self.by_id.iter().filter_map(if_next).filter(is_free).peekable();
        let oldest = free.peek().copied().filter(|_| running.is_empty());
        free.find(|job| tables.parents(job.table_id).all(|parent| !self.will_read_all(parent))).or(oldest)
    }

    /// Notes where a job would start again.
    pub fn set_cursor(&mut self, job: &Job, cursor: &Cursor) {
        let mut jobs = self.by_table.get_mut(&job.table_id).into_iter().flatten();
        if let Some(queued) = jobs.find(|queued| queued.id == job.id) {
            queued.cursor = Some(cursor.clone());
        }
    }

    pub fn remove(&mut self, job: &Job) {
        let Some(jobs) = self.by_table.get_mut(&job.table_id) else { return };
        jobs.retain(|queued| queued.id != job.id);
        self.by_id.remove(&job.id);
        if jobs.is_empty() {
            self.by_table.remove(&job.table_id);
        }
    }
}
