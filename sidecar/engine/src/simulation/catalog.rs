//! The catalog of one sync of one table, under the policy `approve` with `evolve_schema`.

use std::collections::BTreeMap;
use std::sync::MutexGuard;

use async_trait::async_trait;
use datasync_schema::{
    Action, Answer, Change, ChangeRow, ColumnId, Decision, Expression, Facts, JobKind, Lsn, Name, NewChange, Row,
    Scope, Shape, ShapeRow, SourceLocale, Status, SyncTable, TableId, TablePlan, Target, Type, Warnings, diff,
};
use datasync_source::Snapshot;
use foldhash::HashSet;
use serde_json::json;

use super::holds::Holding;
use super::source::SHAPE_TABLE;
use super::world::{State, World};
use crate::bill::Account;
use crate::catalog::{
    Catalog, ChangeCatalog, Config, Heartbeat, Identity, Job, JobCatalog, JobProgress, Origin, PlanCatalog, Slot,
    SlotCatalog, Standing, StatusCatalog, SyncState, ValueCatalog, WaitAnswer, WriterCatalog,
};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::quarantine::{Balance, Ledger};

pub const TABLE: TableId = TableId(1);

pub struct CatalogState {
    pub state: SyncState,
    pub jobs: Vec<JobRow>,
    /// The changes that are open.
    pub changes: Vec<ChangeRow>,
    pub holding: Holding,
    shapes: Vec<ShapeRow>,
    epoch: i64,
    origin: Option<(Snapshot, Lsn)>,
    finished_plan: i64,
    unfinished_plan: Option<Plan>,
    table_plan: Option<TablePlan>,
    /// For each call of `wait`, where the WAL was then.
    tickets: Vec<Lsn>,
    /// The latest tickets that have been told that the sync is parked, and that all is delivered.
    parked: i64,
    delivered: i64,
}

pub struct JobRow {
    pub job: Job,
    pub is_done: bool,
    pub rows_differing: u64,
}

impl CatalogState {
    pub fn new(shape: &Shape) -> Self {
        let mut catalog = Self {
            state: SyncState::Starting,
            jobs: Vec::new(),
            changes: Vec::new(),
            holding: Holding::default(),
            shapes: Vec::new(),
            epoch: 0,
            origin: None,
            finished_plan: 0,
            unfinished_plan: None,
            table_plan: None,
            tickets: Vec::new(),
            parked: 0,
            delivered: 0,
        };
        catalog.add_shape(0, None, shape.clone(), Facts { listed: true, ..Facts::default() });
        catalog
    }

    fn add_shape(&mut self, xid: u64, before: Option<Shape>, after: Shape, facts: Facts) -> ShapeRow {
        let Name { schema: schema_name, name: table_name } = after.name.clone();
        let id = self.shapes.len() as i64 + 1;
        let row = ShapeRow {
            id,
            sync_id: 1,
            table_id: TABLE,
            xid,
            schema_name,
            table_name,
            before,
            after: Some(after),
            facts,
            observation: None,
        };
        self.shapes.push(row.clone());
        row
    }

    /// Records a shape and its one change, which gets the same id.
    pub fn capture(&mut self, xid: u64, before: Shape, after: Shape, facts: Facts) -> ShapeRow {
        let [body]: [Change; 1] =
            diff(Some(&before), Some(&after), &facts, false).try_into().expect("it is one change");
        let row = self.add_shape(xid, Some(before), after, facts);
        self.changes.push(ChangeRow {
            id: row.id,
            table_id: TABLE,
            xid,
            unseen: false,
            reached: false,
            held: false,
            deferred: None,
            summary: body.summary(&row.name()),
            body,
            decision: Decision::default(),
        });
        row
    }

    pub fn approve_all(&mut self) {
        for change in &mut self.changes {
            change.decision = Decision { status: Status::Approved, action: Some(Action::Add), ..Decision::default() };
        }
    }

    pub fn add_job(&mut self, kind: JobKind, scope: Scope, not_before: Lsn) {
        let id = self.jobs.len() as i64 + 1;
        let job = Job {
            id,
            table_id: TABLE,
            kind,
            scope,
            may_delete_retained: not_before > Lsn::ZERO,
            not_before,
            cursor: None,
        };
        self.jobs.push(JobRow { job, is_done: false, rows_differing: 0 });
    }

    /// Whether the table's first copy is done.
    pub fn is_copied(&self) -> bool {
        self.jobs.iter().any(|row| row.job.kind == JobKind::Copy && row.is_done)
    }

    /// Whether the table is held, or has yet to catch up.
    pub fn is_behind(&self) -> bool {
        self.holding.hold.is_some() || self.jobs.iter().any(|row| row.job.kind == JobKind::CatchUp && !row.is_done)
    }

    pub fn unfinished_plan(&self) -> Option<i64> {
        self.unfinished_plan.as_ref().map(|plan| plan.number)
    }

    pub fn answer_to(&self, ticket: i64) -> Option<WaitAnswer> {
        match self.state {
            SyncState::Running if self.delivered >= ticket => Some(WaitAnswer::Delivered),
            SyncState::Parked if self.parked >= ticket => Some(WaitAnswer::Parked),
            _ => None,
        }
    }
}

impl State {
    pub fn take_ticket(&mut self) -> i64 {
        self.catalog.tickets.push(self.source.wal_end);
        self.catalog.tickets.len() as i64
    }
}

impl World {
    /// One call of the catalog's.
    pub async fn query<T>(&self, work: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.call().await;
        Ok(work(&mut self.state()))
    }

    /// A call whose effect nothing here depends on. A session can still crash at it.
    pub async fn report(&self) -> Result<()> {
        self.query(|_| ()).await
    }
}

impl Catalog for World {}

#[async_trait]
impl ChangeCatalog for World {
    async fn early_shapes(&self) -> Result<Vec<ShapeRow>> {
        self.query(|State { catalog, .. }| {
            let (snapshot, _) = catalog.origin.as_ref().expect("the slot is made");
            let planned = catalog.table_plan.as_ref().map_or(0, |plan| plan.shape_id).max(catalog.holding.shape_id());
            catalog.shapes.iter().filter(|row| row.id > planned && snapshot.sees(row.xid as u32)).cloned().collect()
        })
        .await
    }

    async fn observed_shapes(&self, xid: u64) -> Result<Vec<ShapeRow>> {
        let is_observed = |row: &&ShapeRow| row.xid == xid && row.observation.is_some();
        self.query(|state| state.catalog.shapes.iter().filter(is_observed).cloned().collect()).await
    }

    async fn check_shapes(&self, _: Option<TableId>) -> Result<bool> {
        self.query(|_| true).await
    }

    async fn live(&self, _: u32, _: &[(u32, i32)]) -> Result<(Option<Shape>, Vec<Type>)> {
        panic!("every change is captured, so a shape explains each row")
    }

    async fn await_visible(&self, xid: u32) -> Result<u64> {
        self.query(|_| xid.into()).await
    }

    async fn changes(&self, xid: u64) -> Result<Vec<ChangeRow>> {
        self.query(|state| state.catalog.changes.iter().filter(|row| row.xid == xid).cloned().collect()).await
    }

    async fn changes_of_held(&self) -> Result<Vec<ChangeRow>> {
        self.query(|state| state.catalog.changes.clone()).await
    }

    async fn record(&self, change: &NewChange<'_>) -> Result<()> {
        panic!("every change is captured, so this one is found twice: {}", change.summary)
    }

    async fn backdate(&self, id: i64, _: u64) -> Result<()> {
        panic!("change {id} is captured in its own transaction")
    }

    async fn delete_change(&self, id: i64) -> Result<()> {
        panic!("change {id} repeats no other")
    }

    async fn note_failure(&self, id: i64, reason: &str, _: bool) -> Result<()> {
        panic!("change {id} is possible, and yet: {reason}")
    }
}

#[async_trait]
impl PlanCatalog for World {
    async fn config(&self) -> Result<Config> {
        let settings = serde_json::from_value(json!({
            "id": 1, "name": "dw", "home": "", "sink_kind": "postgres", "sink_shown": "", "slot_name": "slot", "recording": true,
            "policy": "approve", "evolve_schema": true, "auto_create_table": false, "auto_backfill": false, "guard": false,
            "new_columns": "include", "deny_columns": [], "on_truncate": "approve", "on_bad_value": "fail",
            "copy_workers": 2, "copy_rate": 0, "flush_ms": self.setup.flush_interval.as_millis(),
        }))?;
        let sync_tables = BTreeMap::from([(TABLE, SyncTable { id: TABLE, sync_id: 1, ..SyncTable::default() })]);
        let (state, has_holds) =
            self.query(|State { catalog, .. }| (catalog.state, catalog.holding.hold.is_some())).await?;
        Ok(Config {
            settings,
            sink: String::new(),
            secret: None,
            state,
            sync_tables,
            open_changes: Default::default(),
            suspects: false,
            has_holds,
            wal_limit: None,
        })
    }

    async fn locale(&self) -> Result<SourceLocale> {
        self.query(|_| SourceLocale::default()).await
    }

    async fn table_plans(&self) -> Result<Vec<TablePlan>> {
        self.query(|state| state.catalog.table_plan.iter().cloned().collect()).await
    }

    async fn last_plan(&self) -> Result<(i64, Option<Plan>)> {
        self.query(|State { catalog, .. }| (catalog.finished_plan, catalog.unfinished_plan.clone())).await
    }

    async fn store_plan(&self, plan: &Plan) -> Result<()> {
        self.query(|State { catalog, .. }| {
            assert_eq!((catalog.unfinished_plan(), plan.number), (None, catalog.finished_plan + 1));
            catalog.unfinished_plan = Some(plan.clone());
        })
        .await
    }

    async fn abandon_plan(&self, plan: &Plan) -> Result<()> {
        panic!("the target refuses nothing of plan {}", plan.number)
    }

    async fn finish_plan(&self, plan: &Plan) -> Result<()> {
        self.query(|State { catalog, target, .. }| {
            assert_eq!(catalog.unfinished_plan.take().map(|stored| stored.number), Some(plan.number));
            assert_eq!(target.durable.checkpoint.plan, plan.number, "a plan is finished once its commit is durable");
            catalog.finished_plan = plan.number;
            catalog.table_plan = plan.tables.first().or(catalog.table_plan.as_ref()).cloned();
            catalog.changes.retain(|change| plan.outcomes.iter().all(|outcome| outcome.id != change.id));
            catalog.holding.finish(plan, &mut catalog.jobs);
            for job in &plan.jobs {
                catalog.add_job(job.kind, job.scope.clone(), Lsn::ZERO);
            }
        })
        .await
    }

    async fn wanted_names(&self, _: Option<&[TableId]>) -> Result<Vec<Name>> {
        self.query(|state| vec![state.source.shape.name.clone()]).await
    }

    async fn store_target(&self, _: &Target, _: &[Name], _: bool) -> Result<()> {
        self.report().await
    }

    async fn unpublish(&self) -> Result<()> {
        self.report().await
    }
}

#[async_trait]
impl JobCatalog for World {
    async fn open_jobs(&self) -> Result<Vec<Job>> {
        self.query(|state| state.catalog.jobs.iter().filter(|row| !row.is_done).map(|row| row.job.clone()).collect())
            .await
    }

    async fn unpruned_tables(&self) -> Result<HashSet<TableId>> {
        self.query(|_| HashSet::default()).await
    }

    async fn tables_catching_up(&self) -> Result<HashSet<TableId>> {
        self.query(|_| HashSet::default()).await
    }

    async fn start_job(&self, _: i64, _: bool) -> Result<()> {
        self.report().await
    }

    async fn job_waits(&self, _: i64, _: &str) -> Result<()> {
        self.report().await
    }

    async fn advance_job(&self, progress: &JobProgress) -> Result<()> {
        self.query(|state| {
            let row = &mut state.catalog.jobs[progress.job as usize - 1];
            row.job.cursor = Some(progress.cursor.clone());
            row.rows_differing += progress.rows_differing;
            row.is_done = progress.is_done;
        })
        .await
    }

    async fn fail_job(&self, id: i64, detail: &str) -> Result<()> {
        panic!("job {id} has failed: {detail}")
    }

    async fn refill(&self, _: TableId) -> Result<()> {
        panic!("a crash of the target empties no table")
    }

    async fn refetch(&self, _: TableId, keys: &[Row], _: Option<i64>, _: usize) -> Result<()> {
        panic!("every streamed row is whole, so these needn't be read again: {keys:?}")
    }
}

#[async_trait]
impl ValueCatalog for World {
    async fn derive(&self, expression: &Expression, _: &str) -> Result<Vec<Answer>> {
        panic!("no column is computed by {}", expression.sql)
    }

    async fn generated(&self, _: u32, column: ColumnId) -> Result<Option<Expression>> {
        panic!("{column:?} isn't generated")
    }

    async fn quarantined(&self) -> Result<HashSet<TableId>> {
        self.query(|_| HashSet::default()).await
    }

    async fn refused_keys(&self, _: TableId) -> Result<HashSet<Row>> {
        panic!("the target refuses no row")
    }

    async fn quarantine(&self, _: TableId, _: &Ledger<'_>) -> Result<Balance> {
        panic!("every value fits")
    }
}

#[async_trait]
impl SlotCatalog for World {
    async fn check_slot(&self) -> Result<()> {
        self.report().await
    }

    async fn check_publication(&self) -> Result<()> {
        self.report().await
    }

    async fn origin(&self) -> Result<Origin> {
        self.query(|State { catalog, source, .. }| {
            source.confirmed.get_or_insert(source.wal_end);
            let (snapshot, lsn) = catalog.origin.get_or_insert_with(|| (source.snapshot(), source.wal_end)).clone();
            Origin { snapshot, lsn }
        })
        .await
    }

    async fn slot(&self) -> Result<Slot> {
        let confirmed = self.query(|state| state.source.confirmed.expect("the slot is made")).await?;
        let noted = self.heartbeat().checkpoint.unwrap_or_default();
        Ok(Slot { confirmed, noted, shape_table: SHAPE_TABLE, fork: None, former: Vec::new() })
    }

    async fn next_epoch(&self) -> Result<i64> {
        self.query(|State { catalog, .. }| {
            catalog.epoch += 1;
            catalog.epoch
        })
        .await
    }

    async fn follow_timeline(&self) -> Result<()> {
        panic!("the source is never promoted")
    }

    async fn finish_recovery(&self) -> Result<()> {
        self.report().await
    }

    async fn current_position(&self) -> Result<Lsn> {
        self.query(|state| state.source.write_other_wal()).await
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        self.query(|state| state.source.snapshot()).await
    }
}

#[async_trait]
impl StatusCatalog for World {
    fn sync(&self) -> &Identity {
        &self.identity
    }

    fn heartbeat(&self) -> MutexGuard<'_, Heartbeat> {
        self.heartbeat.lock().expect("no panic holds this lock")
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().expect("no panic holds this lock")
    }

    async fn store_account(&self) -> Result<()> {
        Ok(())
    }

    async fn move_to(&self, next: SyncState, _: Option<&str>) -> Result<bool> {
        self.query(|state| state.catalog.state = next).await.map(|()| true)
    }

    async fn set_trouble(&self, _: Option<&str>) -> Result<()> {
        self.report().await
    }

    async fn set_warnings(&self, _: &Warnings) -> Result<()> {
        self.report().await
    }

    async fn note_error(&self, error: Error) -> Result<String> {
        self.query(|_| error.message).await
    }

    async fn note_stream_closed(&self) -> Result<()> {
        self.report().await
    }

    async fn ticket(&self) -> Result<i64> {
        self.query(|state| state.catalog.tickets.len() as i64).await
    }

    async fn answer(&self, ticket: i64, answer: WaitAnswer) -> Result<()> {
        self.query(|State { catalog, target, .. }| match answer {
            WaitAnswer::Parked => catalog.parked = catalog.parked.max(ticket),
            WaitAnswer::Delivered => {
                let called_at = catalog.tickets[..ticket as usize].last().copied().unwrap_or_default();
                assert!(target.durable.checkpoint.lsn >= called_at, "wait is answered before all is durable");
                assert!(
                    catalog.is_copied() || catalog.holding.hold.is_some(),
                    "wait is answered before the table is copied"
                );
                catalog.delivered = catalog.delivered.max(ticket);
            }
        })
        .await
    }
}

#[async_trait]
impl WriterCatalog for World {
    async fn standing(&self) -> Result<Standing> {
        self.query(|_| Standing::default()).await
    }

    async fn end_sharing(&self) -> Result<()> {
        panic!("the sync never shared a table")
    }

    async fn taken_over(&self, table_ids: &[TableId]) -> Result<()> {
        panic!("nobody has asked to take over {table_ids:?}")
    }
}
