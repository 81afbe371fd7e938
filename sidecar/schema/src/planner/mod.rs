//! Routes changes, and works out what each does to a table's plan and to the target.
//!
//! The extension runs the planner over the changes that the stream has yet to reach, to say what will happen; the
//! sidecar's gate runs it on one transaction, to make it happen. They agree because it is the same function, and
//! differ only as far as the stored description of the target is out of date.
//!
//! The planner goes on past a change that must wait as if its first action had been taken, so that later changes can
//! be judged too. Its output is to be carried out only if no verdict [blocks](Route::blocks).

mod check;
mod columns;
mod derivation;
mod fit;
mod mapping;
mod refusal;
mod route;
mod selection;
mod tables;
mod view;
mod warnings;

use serde::{Deserialize, Serialize};

pub use self::check::{Finding, Severity};
pub use self::refusal::Refusal;
use self::view::Overlay;
pub use self::view::{Claim, TargetView};
pub use self::warnings::{Warnings, warnings};
use crate::dialect::Dialect;
use crate::name::Name;
use crate::plan::{ColumnState, JobKind, NewJob, Scope, Seam, TablePlan, TableState};
use crate::records::{Action, Decision, Settings};
use crate::sync_table::SyncTable;
use crate::target::Alter;

/// How far the planner may alter the target without a person naming the action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MayAlter {
    Nothing,
    /// Any additive alteration that the settings and the dialect let the sidecar make.
    PerSettings,
    /// Any additive alteration: a person will run the DDL.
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
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub route: Route,
    pub fit: Fit,
    /// The action that was approved, or else the first that is possible.
    pub action: Option<Action>,
    pub possible: Vec<Action>,
    /// Those of the possible actions that need `confirm`.
    pub destructive: Vec<Action>,
    pub may_reject: bool,
    /// What the action does, as a phrase: "keeps writing to target column note".
    pub effect: String,
    /// The effect, what stands in the way, and the DDL, as sentences.
    pub detail: String,
    /// Why the approved action isn't possible.
    pub objection: Option<String>,
    /// Why no action is possible yet, and what to do about it.
    pub hindrance: Option<(String, String)>,
    /// Whether a person must alter the target before it can be applied.
    pub unmet: bool,
    /// Its indexes in the planner's alterations.
    #[serde(skip)]
    pub alters: std::ops::Range<usize>,
}

/// The target can't take a table as it stands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Misfit(pub String);

pub struct Planner<'a> {
    settings: &'a Settings,
    dialect: Box<dyn Dialect>,
    view: Overlay<'a>,
    pub may_alter: MayAlter,
    /// The number of the plan that is being made.
    number: i64,
    /// What to do to the target, in order.
    pub alters: Vec<Alter>,
    pub jobs: Vec<NewJob>,
    /// Tables whose earlier jobs and rows have lost their purpose.
    pub ended: Vec<i32>,
    /// Tables whose TRUNCATE is mirrored where it stands in the stream.
    pub cleared: Vec<i32>,
}

/// One change, or one round of fitting, in the making.
struct Draft<'d> {
    sync_table: &'d SyncTable,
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
    unmet: bool,
    /// A new column or table is left out, as the sidecar may not make it.
    absent: bool,
    backfills: bool,
    /// A column that can't hold its values.
    misfit: Option<String>,
    /// What keeps the table or column out until a person maps it.
    refusal: Option<Refusal>,
    objection: Option<String>,
}

impl<'a> Planner<'a> {
    pub fn new(settings: &'a Settings, view: &'a dyn TargetView, may_alter: MayAlter, number: i64) -> Self {
        let dialect = settings.dialect();
        let (alters, jobs, ended, cleared) = Default::default();
        Self { settings, dialect, view: Overlay::new(view), may_alter, number, alters, jobs, ended, cleared }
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
        let obstructed = decision.obstacle.is_some() && self.may_alter == MayAlter::PerSettings;
        let mut draft = Draft {
            sync_table,
            decision,
            plan,
            may_alter: if obstructed { MayAlter::Nothing } else { self.may_alter },
            leaving: false,
            becomes_key: false,
            alters: Vec::new(),
            unmet: false,
            absent: false,
            backfills: false,
            misfit: None,
            refusal: None,
            objection: None,
        };
        let result = work(self, &mut draft);
        self.view.reclaim(claimed, plan);
        result
    }

    fn add_alter(&mut self, draft: &mut Draft, alter: Alter) {
        if !self.view.has_done(&alter) {
            self.view.apply(&alter);
            draft.alters.push(alter.clone());
            self.alters.push(alter);
        }
    }

    /// Whether an additive alteration may be made without a person naming it.
    fn may_run(&self, draft: &Draft, alter: &Alter) -> bool {
        let is_asked = match alter {
            Alter::CreateTable(_) => draft.sync_table.auto_create_table.unwrap_or(self.settings.auto_create_table),
            _ => self.settings.evolve_schema,
        };
        draft.may_alter == MayAlter::Everything
            || (draft.may_alter == MayAlter::PerSettings && is_asked && self.dialect.evolves(alter))
    }

    /// Makes something new at the target if that is allowed, and says whether it was.
    fn create_if_allowed(&mut self, draft: &mut Draft, alters: Vec<Alter>) -> bool {
        let allowed = alters.iter().all(|alter| self.may_run(draft, alter));
        if allowed {
            alters.into_iter().for_each(|alter| self.add_alter(draft, alter));
        } else {
            draft.absent = true;
            draft.alters.extend(alters);
        }
        allowed
    }

    /// Notes alterations without which the stream can't go on.
    fn require_alters(&mut self, draft: &mut Draft, alters: Vec<Alter>) {
        if draft.leaving {
            return;
        }
        for alter in alters {
            if self.view.comes_by_parent(&alter) {
                self.view.apply(&alter);
            } else if self.may_run(draft, &alter) {
                self.add_alter(draft, alter);
            } else if !self.view.has_done(&alter) {
                self.view.apply(&alter);
                draft.alters.push(alter);
                draft.unmet = true;
            }
        }
    }

    fn queue(&mut self, draft: &mut Draft, kind: JobKind, scope: Scope) {
        draft.backfills = true;
        self.jobs.push(NewJob { table_id: draft.plan.id, kind, scope });
    }

    /// Queues a backfill of one column, in one job with the table's other columns.
    fn backfill(&mut self, draft: &mut Draft, number: i16) {
        let mut jobs = self.jobs.iter_mut().filter(|job| job.table_id == draft.plan.id);
        match jobs.find_map(|job| job.scope.columns.as_mut()) {
            Some(columns) if columns.contains(&number) => {}
            Some(columns) => columns.push(number),
            None => self.queue(draft, JobKind::Backfill, Scope { columns: Some(vec![number]), ..Scope::default() }),
        }
        draft.backfills = true;
    }

    /// Notes that the column's older rows differ. It is backfilled if the action `comes_with` that, or on request.
    fn open_seam(&mut self, draft: &mut Draft, index: usize, comes_with: bool) {
        if draft.plan.state != TableState::Carried || draft.plan.columns[index].state != ColumnState::Synced {
            return;
        }
        let wanted = draft.decision.backfill.unwrap_or(comes_with || self.settings.auto_backfill);
        let column = &mut draft.plan.columns[index];
        column.seam = Some(Seam { since: self.number, handled: wanted || draft.decision.backfill.is_some() });
        if wanted {
            let number = column.source.number;
            self.backfill(draft, number);
        }
    }

    /// Ends the lineage's jobs, those that this plan would have queued too.
    fn end_lineage(&mut self, draft: &mut Draft) {
        self.jobs.retain(|job| job.table_id != draft.plan.id);
        self.ended.push(draft.plan.id);
        (draft.plan.surplus, draft.plan.gap, draft.plan.written) = (None, None, None);
        draft.plan.columns.iter_mut().for_each(|column| column.seam = None);
    }
}
