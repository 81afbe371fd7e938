//! Takes the session from one plan to the next, or parks it.
//!
//! A plan is stored, the target is altered, rows are committed with a checkpoint that names the plan, the plan is
//! finished in the catalog, and only then is the slot confirmed. Each step can be repeated, and recovery can tell from
//! the checkpoint which is next, so a crash between any two loses nothing.

use std::time::Duration;

use datasync_schema::{Alter, Route, TablePlan, TargetView};
use datasync_sink::Next;
use datasync_source::Transaction;
use tokio::time::{Instant, timeout};

use super::deliver::Transition;
use super::{REFRESH, REFRESH_MISSING, Session};
use crate::fault::{Fault, Result};
use crate::gate::{Gate, Judgement, Plan, TransactionDdl};
use crate::{crash, survey};

/// An alteration that takes longer than this shows in the status.
const PATIENCE: Duration = Duration::from_secs(2);

impl Session<'_> {
    /// Judges a transaction and writes it under its plan. With none, it fits the plans to the settings and the target.
    pub(super) async fn pass(&mut self, ddl: Option<&TransactionDdl>, transaction: Option<&Transaction>) -> Result<()> {
        // Where settings have changed, the passage has no tables.
        let everything = self.unsettled.is_some() || ddl.is_none_or(|ddl| ddl.steps.is_empty());
        loop {
            let stored = self.unfinished.take_if(|plan| plan.xid == ddl.map(|ddl| ddl.xid));
            if let Some(stray) = self.unfinished.as_ref() {
                return Err(Fault::Fail(format!(
                    "plan {} is stored for a transaction that the stream didn't bring",
                    stray.number
                )));
            }
            let plan = match stored {
                Some(plan) => plan,
                None => match self.judge(ddl, everything).await? {
                    Judgement::Again => continue,
                    Judgement::Park(detail) => return self.park(ddl, detail).await,
                    Judgement::Pass(plan) if plan.is_empty() => {
                        if let Some(transaction) = transaction {
                            self.deliver(transaction, None).await?;
                        }
                        break;
                    }
                    Judgement::Pass(plan) => {
                        // Recovery takes a stored plan to be for the first transaction after the checkpoint.
                        if ddl.is_some() {
                            self.commit().await?
                        } else {
                            self.commit_rows().await?
                        }
                        crash::point("before-plan");
                        self.catalog.store_plan(&plan).await?;
                        plan
                    }
                },
            };
            if self.carry_out(plan, ddl.zip(transaction)).await? {
                break;
            }
        }
        self.commit_if_due().await?;
        self.reload_jobs().await?;
        survey::warn(self.catalog, &self.config, &self.tables, self.refusal.as_deref()).await?;
        if self.unsettled.take().is_some() || self.config.state != "running" {
            if !self.setbacks.is_troubled {
                self.catalog.set_trouble(None).await?;
            }
            if !self.catalog.move_to("running", None).await? {
                return Err(Fault::Stopped);
            }
            self.config.state = "running".into();
            tracing::info!("running");
        }
        Ok(())
    }

    async fn judge(&mut self, ddl: Option<&TransactionDdl>, everything: bool) -> Result<Judgement> {
        self.config = self.catalog.started_config().await?;
        let only: Option<Vec<i32>> = ddl.filter(|_| !everything).map(|ddl| ddl.steps.keys().copied().collect());
        self.describe(only.as_deref()).await?;
        if everything && self.take_over().await? {
            return Ok(Judgement::Again);
        }
        let (catalog, config, tables) = (&**self.catalog, &self.config, &self.tables);
        let gate = Gate {
            catalog,
            config,
            tables,
            ddl,
            everything,
            may_fit: self.refusal.is_none(),
            number: self.durable.plan + 1,
        };
        let judgement = gate.judge().await?;
        let plans = match &judgement {
            Judgement::Pass(plan) => tables.plans_after(&plan.tables, &plan.removed),
            Judgement::Park(_) => tables.plans_after(&[], &[]),
            Judgement::Again => return Ok(judgement),
        };
        let is_held = self.writers.hold(catalog, &mut *self.sink, plans, tables).await?;
        Ok(if is_held { judgement } else { Judgement::Again })
    }

    /// Does what `take_over` has asked for, and says whether there was anything.
    async fn take_over(&mut self) -> Result<bool> {
        let asked = self.config.sync_tables.values().filter(|sync_table| sync_table.takes_over);
        let plans = asked.filter_map(|sync_table| self.tables.plan(sync_table.id));
        let (ids, names): (Vec<_>, Vec<_>) = plans.map(|plan| (plan.id, plan.target.clone())).unzip();
        if !ids.is_empty() {
            self.writers.assert(self.catalog, &mut *self.sink, &names, &self.tables).await?;
            self.catalog.taken_over(&ids).await?;
        }
        Ok(!ids.is_empty())
    }

    async fn describe(&mut self, only: Option<&[i32]>) -> Result<()> {
        let only = only.filter(|_| self.tables.is_described());
        survey::describe(self.catalog, &mut *self.sink, &mut self.writers, &mut self.tables, only).await?;
        self.tables_changed();
        Ok(())
    }

    fn tables_changed(&mut self) {
        self.relations.unbind();
        self.copier.discard_stale(&self.tables);
    }

    /// Alters the target, and says so meanwhile if that takes long. The inner error is the sink's.
    async fn alter(
        &mut self,
        plan: i64,
        alters: &[Alter],
        script: &[String],
    ) -> Result<std::result::Result<(), datasync_sink::Error>> {
        let mut altering = self.sink.alter(plan, alters);
        if let Ok(altered) = timeout(PATIENCE, &mut altering).await {
            return Ok(altered);
        }
        let more = if script.len() > 1 { format!(" and {} more statements.", script.len() - 1) } else { String::new() };
        let first = script.first().map_or("", String::as_str);
        self.catalog.set_trouble(Some(&format!("Waiting for the target to run: {first}{more}"))).await?;
        let altered = altering.await;
        self.catalog.set_trouble(None).await.map(|()| altered)
    }

    /// Carries out a stored plan. Gives false if the target refused it, and it has been abandoned.
    pub(super) async fn carry_out(
        &mut self,
        plan: Plan,
        rows: Option<(&TransactionDdl, &Transaction)>,
    ) -> Result<bool> {
        crash::point("plan-stored");
        let alters: Vec<Alter> = plan.alters.iter().map(|(alter, _)| alter.clone()).collect();
        if !alters.is_empty() {
            let script = self.config.settings.dialect().script(&alters);
            match self.alter(plan.number, &alters, &script).await? {
                Err(datasync_sink::Error { next: Next::Replan(index), message, .. }) => {
                    tracing::warn!("{message}");
                    match plan.alters[index].1 {
                        Some(change) => self.catalog.obstruct(change, &message, false).await?,
                        None => self.refusal = Some(message),
                    }
                    return self.catalog.abandon_plan(&plan).await.map(|()| false);
                }
                altered => altered?,
            }
            crash::point("target-altered");
            for statement in script {
                tracing::info!("ran at the target: {statement}");
            }
        }

        let before = rows.map(|_| self.tables.clone());
        self.tables.install(&plan.tables, &plan.removed);
        self.tables_changed();
        if !alters.is_empty() || !self.tables.is_described() {
            // An altered type may be in other tables too.
            let ids: Vec<i32> = plan.tables.iter().map(|table| table.id).collect();
            self.describe(alters.iter().all(|alter| alter.table().is_some()).then_some(&ids)).await?;
        }
        if let Some(((ddl, transaction), before)) = rows.zip(before.as_ref()) {
            self.deliver(transaction, Some(Transition { ddl, plan: &plan, before, layouts: Default::default() }))
                .await?;
            self.relations.unbind();
        }
        self.commit_under(plan.number).await?;
        crash::point("plan-committed");
        self.catalog.finish_plan(&plan).await?;
        crash::point("plan-finished");
        self.confirm();
        if plan.tables.iter().any(TablePlan::is_incomplete) {
            self.refresh_at = self.refresh_at.min(Instant::now() + self.limits.describe_interval * REFRESH_MISSING);
        }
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

    /// Holds the position until the passage may go on. Ends only with an error, which is [`Fault::Resume`] if it may.
    async fn park(&mut self, ddl: Option<&TransactionDdl>, mut detail: String) -> Result<()> {
        self.commit().await?;
        self.copier.suspend();
        if let Some(stream) = self.stream.take() {
            stream.close().await;
        }
        self.confirm();
        self.catalog.rest().await?;
        self.setbacks.is_troubled = false;
        let refresh = self.limits.describe_interval * REFRESH;
        let (mut ticket, mut answered, mut told, mut survey_at) = (0, 0, String::new(), Instant::now() + refresh);
        loop {
            self.catalog.set_trouble(None).await?;
            if !self.catalog.move_to("pending_schema_approval", Some(&detail)).await? {
                return Err(Fault::Stopped);
            }
            if told != detail {
                tracing::warn!("{detail}");
                told = detail;
            }
            if ticket > answered {
                self.catalog.answer(ticket, 0).await?;
                answered = ticket;
            }
            if self.catalog.ticket().await? == ticket {
                timeout(self.limits.describe_interval, self.wakes.changed()).await.ok();
            }
            ticket = self.catalog.ticket().await?;
            if ticket > answered || Instant::now() > survey_at {
                let began = Instant::now();
                self.describe(None).await?;
                survey_at = Instant::now() + survey::pause(refresh, began);
            }
            detail = loop {
                match self.judge(ddl, ddl.is_none()).await? {
                    Judgement::Again => {}
                    Judgement::Park(detail) => break detail,
                    Judgement::Pass(_) => return Err(Fault::Resume),
                }
            };
        }
    }
}
