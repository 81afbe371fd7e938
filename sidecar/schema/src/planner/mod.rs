//! Routes changes, and works out what each does to a table's plan and to the target.
//!
//! The extension runs the planner over the changes that the stream has yet to reach, to say what will happen; the
//! sidecar's gate runs it on one transaction, to make it happen. They agree because it is the same function, and
//! differ only as far as the stored description of the target is out of date.
//!
//! The planner goes on past a change that must wait as if its first action had been taken, so that later changes can
//! be judged too. Its output is to be carried out only if no verdict [blocks](Route::blocks).

mod aside_columns;
mod aside_tables;
mod blockers;
mod check;
mod columns;
mod derivation;
mod filter;
mod fit;
mod lineage;
mod mapping;
mod modes;
mod readers;
mod route;
mod selection;
mod tables;
mod typing;
mod unreached;
mod view;
mod warnings;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use self::view::Overlay;
pub use self::view::{Claim, TargetView};
pub use self::warnings::{Warnings, warnings};
use crate::alter::Alter;
use crate::blocker::{Blocker, BlockerKind};
use crate::dialect::Dialect;
use crate::ids::{ColumnId, OwnColumn, TableId};
use crate::name::Name;
use crate::plan::{ColumnState, JobKind, NewJob, Scope, Seam, TablePlan, TableState};
use crate::records::{Action, Decision};
use crate::settings::{OnTruncate, Settings};
use crate::sync_table::SyncTable;

/// How far the planner may alter the target without a person naming the action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MayAlter {
    Nothing,
    /// Any additive alteration or setting aside that the settings and the dialect let the sidecar make.
    PerSettings,
    /// Any of those: a person will run the DDL.
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    Unknown,
    Fits,
    NeedsDdl,
    Conflict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Apply,
    /// It concerns nothing that is carried.
    Ignore,
    /// The table flows without the column until a person decides.
    Withhold,
    /// A person must decide.
    Wait,
    /// It is decided, and the target can't take it yet.
    AwaitTarget,
    /// The action that was approved isn't possible.
    Reopen,
    Fail,
}

impl Route {
    /// Whether the stream can't pass the change.
    pub fn blocks(self) -> bool {
        !matches!(self, Self::Apply | Self::Ignore | Self::Withhold)
    }
}

/// What becomes of one change.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub route: Route,
    pub fit: Fit,
    /// The action that was approved, or else the default, if there is one. That is the first of the possible ones.
    pub action: Option<Action>,
    pub possible: Vec<Action>,
    /// Those of the possible actions that need `confirm`.
    pub destructive: Vec<Action>,
    pub may_reject: bool,
    /// What the action does, as a phrase: "keeps writing to target column note".
    pub effect: String,
    /// The effect, what stands in the way, and the DDL, as sentences.
    pub detail: String,
    /// Why the approved action isn't possible, why none is yet, or why none is the default.
    pub blocker: Option<Blocker>,
    /// Whether a person must alter the target before it can be applied.
    pub awaits_ddl: bool,
    /// It needs no approval, as `on_truncate` or its very nature decides it.
    pub is_automatic: bool,
    /// It would need an approval, and `auto_approve` gives that.
    pub has_standing_approval: bool,
    /// Its indexes in the planner's alterations.
    pub alters: std::ops::Range<usize>,
}

/// Works out one plan. It gathers what the plan does to the target and which jobs it needs, table by table.
pub struct Planner<'a> {
    settings: &'a Settings,
    dialect: Box<dyn Dialect>,
    view: Overlay<'a>,
    pub may_alter: MayAlter,
    /// The number of the plan that is being made.
    plan_number: i64,
    /// What to do to the target, in order.
    pub alters: Vec<Alter>,
    /// What it takes for done although a person has yet to do it, each with the number of `alters` that come before it.
    pub awaited: Vec<(usize, Alter)>,
    pub jobs: Vec<NewJob>,
    /// Tables whose earlier jobs and rows have lost their purpose.
    pub ended: Vec<TableId>,
    /// Tables whose TRUNCATE is mirrored where it stands in the stream.
    pub cleared: Vec<TableId>,
    /// Retained tables that it has set aside or taken over, each with the table that must [release](TablePlan::release) it.
    pub released: Vec<(TableId, Name)>,
    /// The `on_truncate` of the tables that it has been [told of](Self::note_parent).
    parents: HashMap<TableId, OnTruncate>,
}

/// One change, or one round of fitting, in the making.
struct Draft<'d> {
    sync_table: &'d SyncTable,
    /// The id of the change, or zero.
    change_id: i64,
    decision: &'d Decision,
    plan: &'d mut TablePlan,
    may_alter: MayAlter,
    /// The table starts a new lineage in this transaction, so the old target needs no more room.
    leaving: bool,
    /// The column is in the key of that new lineage.
    becomes_key: bool,
    /// The DDL that it takes, whoever runs it.
    alters: Vec<Alter>,
    /// Some of that DDL must run first, and the sidecar may not run it.
    awaits_ddl: bool,
    /// A new column or table is left out, as the sidecar may not make it.
    leaves_missing: bool,
    /// It has queued a job that reads rows again.
    backfills: bool,
    /// It carries a column that was left out, as that is in the new key.
    exposes: bool,
    /// What it has found to be in the way, in that order.
    blockers: Vec<Blocker>,
}

impl Draft<'_> {
    /// The latest blocker of a kind.
    fn blocker(&self, kind: BlockerKind) -> Option<&Blocker> {
        self.blockers.iter().rfind(|blocker| blocker.kind == kind)
    }

    /// The latest blocker that keeps the table or a column out until a person maps it.
    fn mapping_blocker(&self) -> Option<&Blocker> {
        self.blockers.iter().rfind(|blocker| blocker.kind.needs_mapping())
    }

    /// Notes that the table or a column stays out until a person has done what `blocker` says.
    fn leave_out(&mut self, blocker: Blocker) {
        self.blockers.push(blocker);
        self.leaves_missing = true;
    }

    /// Notes why the action that was asked for isn't possible.
    fn block_action(&mut self, reason: String) {
        self.blockers.push(Blocker::new(BlockerKind::Action, reason));
    }
}

impl<'a> Planner<'a> {
    pub fn new(settings: &'a Settings, view: &'a dyn TargetView, may_alter: MayAlter, plan_number: i64) -> Self {
        let dialect = settings.dialect();

        Self {
            settings,
            dialect,
            view: Overlay::new(view),
            may_alter,
            plan_number,
            alters: Vec::new(),
            awaited: Vec::new(),
            jobs: Vec::new(),
            ended: Vec::new(),
            cleared: Vec::new(),
            released: Vec::new(),
            parents: HashMap::new(),
        }
    }

    /// Takes in the [former parent](TablePlan::former_parent) of a table that is to be judged.
    pub fn note_parent(&mut self, parent: &SyncTable) {
        self.parents.insert(parent.id, parent.on_truncate.unwrap_or(self.settings.on_truncate));
    }

    /// A target table, as it is once the alterations so far are made.
    pub fn target(&self, name: &Name) -> Option<std::sync::Arc<crate::TargetTable>> {
        self.view.table(name)
    }

    /// Runs `work` on a draft for `plan`, and keeps the claims on target tables up to date.
    fn with_draft<T>(
        &mut self,
        sync_table: &SyncTable,
        decision: &Decision,
        plan: &mut TablePlan,
        work: impl FnOnce(&mut Self, &mut Draft) -> T,
    ) -> T {
        let claimed: Vec<Name> = plan.claims().map(|(name, _)| name.clone()).collect();
        let has_failed = decision.last_error.is_some() && self.may_alter == MayAlter::PerSettings;
        let mut draft = Draft {
            sync_table,
            change_id: 0,
            decision,
            plan,
            may_alter: if has_failed { MayAlter::Nothing } else { self.may_alter },
            leaving: false,
            becomes_key: false,
            alters: Vec::new(),
            awaits_ddl: false,
            leaves_missing: false,
            backfills: false,
            exposes: false,
            blockers: Vec::new(),
        };
        let result = work(self, &mut draft);
        self.view.reclaim(claimed, plan);
        result
    }

    /// Adds an alteration for the sidecar to run, unless it is of a type and has been added already. It has to wait if
    /// something at the target reads what it alters.
    fn add_alter(&mut self, draft: &mut Draft, alter: Alter) {
        if self.reader_blocker(&alter).is_some() {
            self.await_alter(draft, alter);
        } else if !self.view.has_done(&alter) {
            let alter = self.with_views(alter);
            self.view.apply(&alter);
            draft.alters.push(alter.clone());
            self.alters.push(alter);
        }
    }

    /// Notes an alteration that the stream must wait for, and goes on as if it had been made.
    fn await_alter(&mut self, draft: &mut Draft, alter: Alter) {
        if !self.view.has_done(&alter) {
            draft.blockers.extend(self.reader_blocker(&alter));
            let alter = self.with_views(alter);
            self.take_for_done(&alter);
            draft.alters.push(alter);
            draft.awaits_ddl = true;
        }
    }

    fn take_for_done(&mut self, alter: &Alter) {
        self.view.apply(alter);
        self.awaited.push((self.alters.len(), alter.clone()));
    }

    fn may_create_table(&self, draft: &Draft) -> bool {
        draft.sync_table.auto_create_table.unwrap_or(self.settings.auto_create_table)
    }

    /// Whether the settings let the sidecar make an alteration that is additive or sets aside.
    fn may_run(&self, draft: &Draft, alter: &Alter) -> bool {
        let is_asked = |step: &Alter| match step {
            Alter::CreateTable(_) => self.may_create_table(draft),
            // A table comes with its types.
            Alter::CreateType(_) if draft.plan.state != TableState::Carried && self.may_create_table(draft) => true,
            Alter::RenameColumn { .. } | Alter::RenameTable { .. } => self.settings.evolve_schema,
            _ => self.settings.evolve_schema && self.dialect.evolves(step),
        };
        let is_allowed = match draft.may_alter {
            MayAlter::Nothing => false,
            MayAlter::PerSettings => alter.steps().into_iter().all(is_asked),
            MayAlter::Everything => true,
        };
        is_allowed && self.reader_blocker(alter).is_none()
    }

    /// Makes something new at the target if that is allowed, and says whether it was.
    fn create_if_allowed(&mut self, draft: &mut Draft, alters: Vec<Alter>) -> bool {
        let allowed = alters.iter().all(|alter| self.may_run(draft, alter));
        if allowed {
            alters.into_iter().for_each(|alter| self.add_alter(draft, alter));
        } else {
            draft.leaves_missing = true;
            draft.alters.extend(alters);
        }
        allowed
    }

    /// Notes alterations without which the stream can't go on.
    fn require_alters(&mut self, draft: &mut Draft, alters: Vec<Alter>) {
        if !draft.leaving {
            alters.into_iter().for_each(|alter| self.require_alter(draft, alter));
        }
    }

    fn require_alter(&mut self, draft: &mut Draft, alter: Alter) {
        if self.view.comes_by_parent(&alter) {
            self.view.apply(&alter);
        } else if self.may_run(draft, &alter) {
            self.add_alter(draft, alter);
        } else {
            self.await_alter(draft, alter);
        }
    }

    /// Adds a job for the draft's table.
    fn queue(&mut self, draft: &mut Draft, kind: JobKind, scope: Scope) {
        draft.backfills = true;
        self.jobs.push(NewJob { table_id: draft.plan.id, kind, scope });
    }

    /// Queues a backfill of one column, in one job with the table's other columns.
    fn backfill(&mut self, draft: &mut Draft, column_id: ColumnId) {
        let mut jobs = self.jobs.iter_mut().filter(|job| job.table_id == draft.plan.id);
        match jobs.find_map(|job| job.scope.columns.as_mut()) {
            Some(columns) if columns.contains(&column_id) => {}
            Some(columns) => columns.push(column_id),
            None => self.queue(draft, JobKind::Backfill, Scope { columns: Some(vec![column_id]), ..Scope::default() }),
        }
        draft.backfills = true;
    }

    /// Notes that the column's older rows differ. It is backfilled if the action `comes_with` that, or on request.
    fn open_seam(&mut self, draft: &mut Draft, index: usize, comes_with: bool) {
        if draft.plan.state != TableState::Carried || draft.plan.columns[index].state != ColumnState::Synced {
            return;
        }
        // Nothing can tell when an older row was written, but a row must say that it isn't deleted.
        let own = draft.plan.columns[index].source.id.own();
        if own.is_some_and(OwnColumn::is_stamp) {
            return;
        }
        let wanted = own.is_some() || draft.decision.backfill.unwrap_or(comes_with || self.settings.auto_backfill);
        let column = &mut draft.plan.columns[index];
        column.seam = Some(Seam { since: self.plan_number, handled: wanted || draft.decision.backfill.is_some() });
        if wanted {
            let column_id = column.source.id;
            self.backfill(draft, column_id);
        }
    }

    /// Ends the lineage's jobs, those that this plan would have queued too.
    fn end_lineage(&mut self, draft: &mut Draft) {
        self.jobs.retain(|job| job.table_id != draft.plan.id);
        self.ended.push(draft.plan.id);
        draft.plan.surplus = None;
        draft.plan.gap = None;
        draft.plan.written = None;
        draft.plan.columns.iter_mut().for_each(|column| column.seam = None);
    }
}
