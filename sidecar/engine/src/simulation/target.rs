//! A target with one table, whose commits can be lost in a crash until they are durable.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datasync_schema::{Alter, Layout, Name, Op, Row, Shape, SinkKind, TargetColumn, TargetTable};
use datasync_sink::{Changes, Checkpoint, Difference, Error, Limits, Load, Sink, Weight, WriterRecord, rows_of};
use tokio::time::Instant;

use super::source::{Table, Values, id_of};
use super::world::World;

pub struct Target {
    table: TargetTable,
    /// What readers see.
    pub committed: Contents,
    /// What is left after a crash.
    pub durable: Contents,
    /// The commits of the present session's checkpoint and of those before.
    pub commits: Vec<Commit>,
    /// How many chunks have been loaded.
    pub loads: usize,
    epoch: i64,
    altered_plan: i64,
    writers: WriterRecord,
}

#[derive(Clone, Default)]
pub struct Contents {
    pub rows: Table,
    pub checkpoint: Checkpoint,
    /// The versions of the rows that the stream has written.
    streamed: BTreeSet<String>,
}

#[derive(Clone, Copy)]
pub struct Commit {
    pub at: Instant,
    pub checkpoint: Checkpoint,
    pub is_durable: bool,
}

impl Target {
    pub fn new(shape: &Shape) -> Self {
        let column = |it: &datasync_schema::Column| TargetColumn {
            not_null: it.not_null,
            ..TargetColumn::plain(&it.name, it.ty.clone())
        };
        let columns = shape.columns.iter().map(column).collect();
        Self {
            table: TargetTable {
                name: shape.name.clone(),
                columns,
                unique: vec![vec!["id".into()]],
                ..TargetTable::default()
            },
            committed: Contents::default(),
            durable: Contents::default(),
            commits: Vec::new(),
            loads: 0,
            epoch: 0,
            altered_plan: 0,
            writers: WriterRecord::default(),
        }
    }

    pub fn crash(&mut self) {
        self.committed = self.durable.clone();
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.table.column(name).is_some()
    }

    /// A commit that waits for the disk takes all before it there too.
    fn flush(&mut self) {
        self.durable = self.committed.clone();
    }
}

pub struct FakeSink {
    world: Arc<World>,
    epoch: i64,
    /// The contents as the open transaction has them.
    open: Option<Contents>,
}

/// The values of `row` by the names of their target columns.
fn values_of(layout: &Layout, row: &Row) -> Values {
    let cells = layout.indexes().zip(row.cells());
    cells.filter_map(|(index, cell)| Some((layout.target(index).name.clone(), cell.text()?.into_owned()))).collect()
}

fn key_of(layout: &Layout, row: &Row) -> i32 {
    id_of(&layout.key_of(row).texts())
}

impl FakeSink {
    pub async fn connect(world: Arc<World>) -> Self {
        world.call().await;
        Self { world, epoch: 0, open: None }
    }

    fn transaction(&mut self) -> &mut Contents {
        self.open.get_or_insert_with(|| self.world.state().target.committed.clone())
    }

    async fn commit(&mut self, checkpoint: Checkpoint, is_durable: bool) -> Result<(), Error> {
        self.world.call().await;
        let contents = Contents { checkpoint, ..std::mem::take(self.transaction()) };
        self.open = None;
        let state = &mut *self.world.state();
        assert_eq!(self.epoch, state.target.epoch, "only the latest session is at work");
        if checkpoint.ordinal == 0 && !state.catalog.is_behind() {
            let mut expected = state.source.rows_at(checkpoint.lsn).clone();
            if !state.catalog.is_copied() {
                expected.retain(|id, _| contents.rows.contains_key(id));
            }
            assert_eq!(contents.rows, expected, "the target differs from the source at {}", checkpoint.lsn);
        }
        state.target.committed = contents;
        state.target.commits.push(Commit { at: Instant::now(), checkpoint, is_durable });
        if is_durable {
            state.target.flush();
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for FakeSink {
    fn kind(&self) -> SinkKind {
        SinkKind::Postgres
    }

    fn limits(&self) -> Limits {
        self.world.setup.limits
    }

    fn weigh(&self, _: &Layout, _: &Op) -> Weight {
        Weight { cells: 1, bytes: 0 }
    }

    async fn fence(&mut self, _: &str, epoch: i64) -> Result<Checkpoint, Error> {
        self.world.call().await;
        let target = &mut self.world.state().target;
        assert!(epoch > target.epoch, "each session has a later epoch");
        self.epoch = epoch;
        target.epoch = epoch;
        target.flush();
        Ok(target.durable.checkpoint)
    }

    async fn interrupt(&mut self, sync: &str) -> Result<(), Error> {
        panic!("there is no other sync to interrupt, such as {sync}")
    }

    async fn forget(&mut self, sync: &str) -> Result<(), Error> {
        panic!("{sync} is never dropped")
    }

    async fn writers(&mut self) -> Result<WriterRecord, Error> {
        self.world.call().await;
        Ok(self.world.state().target.writers.clone())
    }

    async fn replace_writers(&mut self, version: i64, text: &str) -> Result<bool, Error> {
        self.world.call().await;
        let record = &mut self.world.state().target.writers;
        let is_latest = record.version == version;
        if is_latest {
            *record = WriterRecord { version: version + 1, text: text.into(), slots: Vec::new() };
        }
        Ok(is_latest)
    }

    async fn describe(&mut self, _: &[&Name]) -> Result<datasync_schema::Target, Error> {
        self.world.call().await;
        let table = self.world.state().target.table.clone();
        Ok(datasync_schema::Target { tables: [(table.name.clone(), table.into())].into(), ..Default::default() })
    }

    async fn has_rows(&mut self, _: &datasync_schema::TargetTable, _: Option<&str>) -> Result<bool, Error> {
        self.world.call().await;
        Ok(!self.world.state().target.committed.rows.is_empty())
    }

    async fn compare_keyless(&mut self, _: Load<'_>, _: usize) -> Result<datasync_sink::Tally, Error> {
        unreachable!("the simulation's table has a key")
    }

    async fn alter(&mut self, plan: i64, alters: &[Alter]) -> Result<(), Error> {
        self.world.call().await;
        assert!(self.open.is_none(), "the target is altered between transactions");
        let target = &mut self.world.state().target;
        if std::mem::replace(&mut target.altered_plan, plan) != plan {
            for alter in alters {
                let Alter::AddColumn { column, ty, .. } = alter else { panic!("no change needs {alter:?}") };
                assert!(!target.has_column(column), "{column} is added twice");
                target.table.columns.push(TargetColumn::plain(column, ty.clone()));
            }
        }
        target.flush();
        Ok(())
    }

    async fn write(&mut self, batch: Vec<Changes>) -> Result<Vec<Vec<Row>>, Error> {
        self.world.call().await;
        let contents = self.transaction();
        for Changes { layout, ops, .. } in &batch {
            for op in ops {
                if let Some(old) = op.old_row() {
                    contents.rows.remove(&key_of(layout, old));
                }
                if let Some(new) = op.new_row() {
                    let values = values_of(layout, new);
                    assert!(contents.streamed.insert(values["version"].clone()), "{values:?} is written twice");
                    contents.rows.insert(key_of(layout, new), values);
                }
            }
        }
        Ok(vec![Vec::new(); batch.len()])
    }

    fn takes_binary(&self, _: &Layout) -> bool {
        false
    }

    fn ranges_a_worker(&self, _: &Layout) -> usize {
        match self.limits() {
            Limits { bills_scans: true, .. } => 0,
            Limits { capacity: Some(_), .. } => 5,
            Limits { capacity: None, .. } => 1,
        }
    }

    async fn load(&mut self, load: Load<'_>) -> Result<u64, Error> {
        self.world.call().await;
        assert!(self.open.is_none(), "a chunk is alone in its transaction");
        self.world.state().target.loads += 1;
        let contents = self.transaction();
        let mut differing = 0;
        for block in rows_of(load.blocks, load.layout) {
            for row in block? {
                let values = values_of(load.layout, &row);
                differing += u64::from(contents.rows.insert(key_of(load.layout, &row), values.clone()) != Some(values));
            }
        }
        Ok(differing)
    }

    async fn scan_keys(&mut self, _: &Layout, after: Option<&[String]>, limit: usize) -> Result<Vec<Row>, Error> {
        self.world.call().await;
        let rows = &self.world.state().target.committed.rows;
        let later = rows.range(after.map_or(i32::MIN, |key| id_of(key) + 1)..);
        Ok(later.take(limit).map(|(id, _)| Row::from_texts(&[id.to_string()])).collect())
    }

    async fn compare(&mut self, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error> {
        self.world.call().await;
        let stored = &self.world.state().target.committed.rows;
        let difference = |(number, row): (usize, &Row)| {
            let values = values_of(layout, row);
            let differs = |stored: &Values, index: usize| {
                let name = &layout.target(index).name;
                stored.get(name) != values.get(name)
            };
            let stored = stored.get(&key_of(layout, row));
            let indexes =
                stored.map(|stored| layout.indexes().filter(|&index| differs(stored, index)).collect::<Vec<_>>());
            indexes.as_ref().is_none_or(|indexes| !indexes.is_empty()).then_some(Difference { row: number, indexes })
        };
        Ok(rows.iter().enumerate().filter_map(difference).collect())
    }

    async fn commit_durably(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        self.commit(checkpoint, true).await
    }

    async fn commit_async(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        self.commit(checkpoint, false).await
    }
}
