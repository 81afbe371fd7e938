//! Takes a sync from one plan to the next.
//!
//! A plan is stored, the target is altered, rows are committed with a checkpoint that names the plan, and the plan is
//! finished in the catalog. Only after that does the session confirm the slot. Each step can be repeated, and recovery
//! can tell from the checkpoint which is next, so a crash between any two loses nothing.

use std::sync::Arc;
use std::time::Duration;

use datasync_schema::{Alter, Lsn, Name, Op, Route, Row, TableId, TablePlan, TargetView, warnings};
use datasync_sink::Sink;
use datasync_source::Transaction;
use foldhash::HashSet;
use tokio::time::timeout;

use crate::catalog::{Catalog, Config, Cursor, Job};
use crate::error::{Error, ErrorKind, Result};
use crate::gate::{Gate, Judgement, TransactionDdl};
use crate::hold::{Cause, PAGE};
use crate::pipeline::Pipeline;
use crate::plan::Plan;
use crate::router::Transition;
use crate::writers::Writers;
use crate::{crash, describe};

/// An alteration that takes longer than this shows in the status.
const PATIENCE: Duration = Duration::from_secs(2);

/// Owns what people have set, and the plan that is under way.
pub struct PlanRunner {
    catalog: Arc<dyn Catalog>,
    /// As it was when the gate last judged.
    config: Config,
    writers: Writers,
    /// A stored plan that an earlier session didn't get to commit. It is for the first transaction.
    unfinished: Option<Plan>,
    /// Why the target refused to make what it lacks. That isn't tried again until a person next does something.
    alter_error: Option<String>,
}

/// What the gate is to judge.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// The tables that flow.
    Stream {
        /// With none, the plans are only fitted to the settings and the target.
        ddl: Option<&'a TransactionDdl>,
        /// Whether to fit every table to the target, and not just those of `ddl`.
        everything: bool,
    },
    /// The tables that are held.
    Holds,
}

impl<'a> Subject<'a> {
    fn ddl(self) -> Option<&'a TransactionDdl> {
        if let Self::Stream { ddl, .. } = self { ddl } else { None }
    }
}

/// What the gate has decided.
pub enum Ruling {
    Pass(Box<Plan>),
    /// With what `status` should say.
    Park(String),
}

impl PlanRunner {
    pub fn new(catalog: Arc<dyn Catalog>, config: Config, unfinished: Option<Plan>) -> Self {
        Self {
            writers: Writers::new(catalog.clone(), catalog.sync().clone(), config.settings.source_id.clone()),
            catalog,
            config,
            unfinished,
            alter_error: None,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Lets the next plan try again to make what the target lacks.
    pub fn forget_alter_error(&mut self) {
        self.alter_error = None;
    }

    /// Gives the sync's entry in the target's record of writers its present slot, after a `recover`.
    pub async fn renew_writer_record(&mut self, pipeline: &mut Pipeline) -> Result<()> {
        self.writers.take_over(pipeline.committer.sink(), &[], &pipeline.tables).await
    }

    /// Carries out the plan that an earlier session left unfinished, unless it waits for a transaction.
    pub async fn resume_unfinished(&mut self, pipeline: &mut Pipeline) -> Result<()> {
        if let Some(plan) = self.unfinished.take_if(|plan| plan.xid.is_none()) {
            self.carry_out(pipeline, plan, None).await?;
        }
        Ok(())
    }

    /// Judges `subject`, and writes its transaction under the plan that comes of that. If it may not pass, this gives
    /// what `status` should say, and has written nothing of it.
    pub async fn pass(
        &mut self,
        pipeline: &mut Pipeline,
        subject: Subject<'_>,
        transaction: Option<&Transaction>,
    ) -> Result<Option<String>> {
        loop {
            let plan = match self.unfinished.take() {
                Some(plan) if plan.xid == subject.ddl().map(|ddl| ddl.xid) => plan,
                Some(stray) => {
                    let message =
                        format!("plan {} is stored for a transaction that the stream didn't bring", stray.number);
                    return Err(Error::new(ErrorKind::Corrupt, message));
                }
                None => match self.judge(pipeline, subject).await? {
                    Ruling::Park(detail) => return Ok(Some(detail)),
                    Ruling::Pass(plan) if plan.is_empty() => {
                        if let Some(transaction) = transaction {
                            pipeline.deliver(transaction, None).await?;
                        }
                        break;
                    }
                    Ruling::Pass(plan) => self.store(pipeline, *plan).await?,
                },
            };
            if self.carry_out(pipeline, plan, subject.ddl().zip(transaction)).await? {
                break;
            }
        }
        self.release_holds(pipeline).await?;
        pipeline.committer.commit_if_due(&mut pipeline.copier).await?;
        pipeline.copier.reload().await?;
        if pipeline.committer.limits().bills_scans {
            let unpruned = self.catalog.unpruned_tables().await?;
            pipeline.committer.set_exact_tables(pipeline.tables.exact().filter(|id| !unpruned.contains(id)).collect());
        }
        self.store_warnings(pipeline).await?;
        Ok(None)
    }

    /// Takes the held tables as far as they may go.
    async fn release_holds(&mut self, pipeline: &mut Pipeline) -> Result<()> {
        while pipeline.tables.holds().any(|hold| hold.cause == Cause::Change) {
            let plan = match self.judge(pipeline, Subject::Holds).await? {
                Ruling::Pass(plan) if !plan.is_empty() => *plan,
                _ => break,
            };
            // Deleting can be repeated for as long as the table is held, so it comes before there is a plan to finish.
            for &table_id in plan.cleared.iter().chain(&plan.released) {
                self.delete_missed(pipeline, table_id, plan.cleared.contains(&table_id))
                    .await
                    .map_err(|error| error.of_table(table_id))?;
            }
            let plan = self.store(pipeline, plan).await?;
            self.carry_out(pipeline, plan, None).await?;
        }
        Ok(())
    }

    /// Deletes the rows that a table has lost while it was held, which are all if it `was_truncated`.
    async fn delete_missed(&self, pipeline: &mut Pipeline, table_id: TableId, was_truncated: bool) -> Result<()> {
        let Some(layout) = pipeline.tables.layout(table_id)? else { return Ok(()) };
        if was_truncated {
            return pipeline
                .committer
                .write_apart(table_id, &layout, [Op::Clear].into_iter(), &mut pipeline.copier)
                .await;
        }
        let mut keys = self.catalog.noted_keys(table_id, None, PAGE, true).await?;
        while let Some(last) = keys.last() {
            pipeline.delete(table_id, &layout, keys.iter().map(|key| Row::from_texts(key))).await?;
            keys = self.catalog.noted_keys(table_id, Some(last), PAGE, true).await?;
        }
        Ok(())
    }

    /// Reads the settings, describes the target and asks the gate, until none of them has changed under the others.
    pub async fn judge(&mut self, pipeline: &mut Pipeline, subject: Subject<'_>) -> Result<Ruling> {
        let ddl = subject.ddl();
        let everything = matches!(subject, Subject::Stream { everything: true, .. });
        let only: Option<Vec<TableId>> = match subject {
            Subject::Stream { .. } => ddl.filter(|_| !everything).map(|ddl| ddl.tables.keys().copied().collect()),
            Subject::Holds => Some(pipeline.tables.holds().map(|hold| hold.table_id).collect()),
        };
        loop {
            self.config = self.catalog.started_config().await?;
            pipeline.committer.configure(&self.config);
            pipeline.copier.configure(&self.config.settings);
            pipeline.committer.held_keys().store().await?;
            let holds = if self.config.has_holds { self.catalog.holds().await? } else { Vec::new() };
            pipeline.set_holds(holds, pipeline.committer.position().max(ddl.map_or(Lsn::ZERO, |ddl| ddl.lsn))).await?;
            self.describe(pipeline, only.as_deref()).await?;
            if everything && self.take_over(pipeline).await? {
                continue;
            }
            let may_pass_ddl = ddl.is_some() || matches!(subject, Subject::Holds);
            let catching_up = if may_pass_ddl { self.catalog.tables_catching_up().await? } else { HashSet::default() };
            let tables = &pipeline.tables;
            let gate = Gate {
                catalog: &*self.catalog,
                config: &self.config,
                tables,
                catching_up: &catching_up,
                ddl,
                everything,
                may_fit: self.alter_error.is_none(),
                number: pipeline.committer.durable().plan + 1,
            };
            let judgement = if matches!(subject, Subject::Holds) { gate.release().await } else { gate.judge().await };
            let ruling = match judgement? {
                Judgement::Again => continue,
                Judgement::Pass(plan) => Ruling::Pass(plan),
                Judgement::Park(detail) => Ruling::Park(detail),
            };
            let plans = match &ruling {
                Ruling::Pass(plan) => tables.plans_after(&plan.tables, &plan.removed),
                Ruling::Park(_) => tables.plans_after(&[], &[]),
            };
            if self.writers.hold(pipeline.committer.sink(), plans, tables).await? {
                return Ok(ruling);
            }
        }
    }

    /// Describes the target tables of the synced tables `only`, or of all.
    pub async fn describe(&mut self, pipeline: &mut Pipeline, only: Option<&[TableId]>) -> Result<()> {
        let only = only.filter(|_| pipeline.tables.is_described());
        describe::target(
            &*self.catalog,
            &self.config.settings,
            pipeline.committer.sink(),
            &mut self.writers,
            &mut pipeline.tables,
            only,
        )
        .await?;
        pipeline.tables_changed();
        Ok(())
    }

    /// Puts a plan into force that lacks the seams which a finished job has closed.
    pub async fn close_seams(&mut self, pipeline: &mut Pipeline, job: &Job, cursor: &Cursor) -> Result<()> {
        let Some(old) = pipeline.tables.plan(job.table_id) else { return Ok(()) };
        let mut table = TablePlan::clone(old);
        table.close_seams(&job.scope, cursor.since);
        if table != **old {
            let plan = Plan { number: pipeline.committer.durable().plan + 1, tables: vec![table], ..Plan::default() };
            self.catalog.store_plan(&plan).await?;
            self.carry_out(pipeline, plan, None).await?;
            self.store_warnings(pipeline).await?;
        }
        Ok(())
    }

    /// Does what `take_over` has asked for, and says whether there was anything.
    async fn take_over(&mut self, pipeline: &mut Pipeline) -> Result<bool> {
        let asked = self.config.sync_tables.values().filter(|sync_table| sync_table.takes_over);
        let plans = asked.filter_map(|sync_table| pipeline.tables.plan(sync_table.id));
        let (ids, names): (Vec<TableId>, Vec<Name>) = plans.map(|plan| (plan.id, plan.target.clone())).unzip();
        if !ids.is_empty() {
            self.writers.take_over(pipeline.committer.sink(), &names, &pipeline.tables).await?;
            self.catalog.taken_over(&ids).await?;
        }
        Ok(!ids.is_empty())
    }

    /// Stores a plan, once all before it is durable.
    async fn store(&self, pipeline: &mut Pipeline, plan: Plan) -> Result<Plan> {
        if plan.xid.is_some() || !plan.steps.is_empty() || !plan.released.is_empty() {
            // Recovery takes the plan to be for the checkpoint's position, or for the first transaction after it.
            pipeline.committer.commit(&mut pipeline.copier).await?;
        } else {
            pipeline.committer.make_rows_durable(&mut pipeline.copier).await?;
        }
        crash::point("before-plan");
        self.catalog.store_plan(&plan).await?;
        Ok(plan)
    }

    /// Carries out a stored plan, with the `rows` that commit under it. Gives false if the target refused an alteration,
    /// and the plan has been abandoned.
    async fn carry_out(
        &mut self,
        pipeline: &mut Pipeline,
        plan: Plan,
        rows: Option<(&TransactionDdl, &Transaction)>,
    ) -> Result<bool> {
        crash::point("plan-stored");
        pipeline.committer.set_exact_tables(Default::default());
        if !plan.alters.is_empty() && !self.alter_target(pipeline.committer.sink(), &plan).await? {
            self.catalog.abandon_plan(&plan).await?;
            return Ok(false);
        }

        let dialect = self.config.settings.dialect();
        let transition = rows.map(|(ddl, _)| Transition::new(ddl, &plan, pipeline.tables.clone(), dialect));
        pipeline.tables.install(&plan);
        pipeline.tables_changed();
        if !plan.alters.is_empty() || !pipeline.tables.is_described() {
            // An altered type may be in other tables too.
            let alters_only_tables = plan.alters.iter().all(|(alter, _)| alter.table().is_some());
            let ids: Vec<TableId> = plan.tables.iter().map(|table| table.id).collect();
            self.describe(pipeline, alters_only_tables.then_some(&ids)).await?;
        }
        if let Some((_, transaction)) = rows {
            pipeline.deliver(transaction, transition).await?;
        }
        pipeline.committer.commit_under(plan.number, &mut pipeline.copier).await?;
        crash::point("plan-committed");
        self.catalog.finish_plan(&plan).await?;
        crash::point("plan-finished");
        pipeline.copier.pause(pipeline.tables.holds().map(|hold| hold.table_id).collect()).await?;

        if !plan.removed.is_empty() || !plan.ended.is_empty() {
            self.catalog.unpublish().await?;
        }
        for outcome in &plan.outcomes {
            let verb = match outcome.route {
                Route::Ignore => "ignored",
                Route::Withhold => "withheld",
                _ => "applied",
            };
            tracing::info!("{verb} change {}: {}", outcome.id, outcome.summary);
        }
        Ok(true)
    }

    /// Runs a plan's alterations, and says so in the status if that takes long. Gives false if the target refused one.
    async fn alter_target(&mut self, sink: &mut dyn Sink, plan: &Plan) -> Result<bool> {
        let alters: Vec<Alter> = plan.alters.iter().map(|(alter, _)| alter.clone()).collect();
        let script = self.config.settings.dialect().outline(&alters);
        let mut altering = sink.alter(plan.number, &alters);
        let altered = match timeout(PATIENCE, &mut altering).await {
            Ok(altered) => altered,
            Err(_) => {
                let first = script.first().map_or("", String::as_str);
                let more = if script.len() > 1 {
                    format!(" and {} more statements.", script.len() - 1)
                } else {
                    String::new()
                };
                self.catalog.set_trouble(Some(&format!("Waiting for the target to run: {first}{more}"))).await?;
                let altered = altering.await;
                self.catalog.set_trouble(None).await?;
                altered
            }
        };
        if let Err(datasync_sink::Error { kind: datasync_sink::ErrorKind::AlterRefused(index), message, .. }) = altered
        {
            tracing::warn!("{message}");
            match plan.alters[index].1 {
                Some(change) => self.catalog.note_failure(change, &message, false).await?,
                None => self.alter_error = Some(message),
            }
            return Ok(false);
        }
        altered?;
        crash::point("target-altered");
        for statement in script {
            tracing::info!("ran at the target: {statement}");
        }
        Ok(true)
    }

    /// Stores what makes the source and the target differ, for `status`.
    async fn store_warnings(&self, pipeline: &mut Pipeline) -> Result<()> {
        let tables = &pipeline.tables;
        let plans = tables.plans().filter_map(|plan| Some((self.config.sync_tables.get(&plan.id)?, plan)));
        let mut found = warnings(&self.config.settings, tables, plans);
        if let Some((warning, error)) = found.warning.as_mut().zip(self.alter_error.as_ref()) {
            *warning += &format!(" The last try failed: {error}.");
        }
        self.catalog.set_warnings(&found).await
    }
}
