//! The routing table: what becomes of a change, given its class, its fit, the policy and any decision.

use super::{Draft, Fit, Planner, Route, Verdict};
use crate::blocker::{Blocker, BlockerKind};
use crate::change::{Change, Class};
use crate::plan::{ColumnPlan, ColumnState, TablePlan, TableState};
use crate::records::{Action, ChangeRow, Status};
use crate::settings::{Mode, NewColumns, OnTruncate, Policy};
use crate::sync_table::SyncTable;

/// The actions that a change allows, the default first.
pub(super) struct Choices {
    pub actions: Vec<Action>,
    /// Why the usual action isn't among them.
    pub conflict: Option<Blocker>,
    /// Why the first of them is no default either.
    pub no_default: Option<Blocker>,
}

impl Choices {
    pub fn of(actions: impl IntoIterator<Item = (Action, bool)>) -> Self {
        Self {
            actions: actions.into_iter().filter(|(_, possible)| *possible).map(|(action, _)| action).collect(),
            conflict: None,
            no_default: None,
        }
    }

    pub fn only(action: Action) -> Self {
        Self::of([(action, true)])
    }

    /// Puts an action first, which needn't have been among them.
    pub fn with_default(mut self, action: Action) -> Self {
        self.actions.retain(|other| *other != action);
        self.actions.insert(0, action);
        self
    }

    pub fn with_conflict(self, reason: String) -> Self {
        Self { conflict: Some(Blocker::new(BlockerKind::Conflict, reason)), ..self }
    }
}

impl Verdict {
    /// Holds the change up, whatever is decided, until `blocker` is removed.
    fn hold_up(&mut self, status: Status, blocker: Blocker) {
        if self.possible.is_empty() {
            self.possible = vec![Action::Keep];
            self.action = Some(Action::Keep);
        }
        self.route = if status == Status::Pending { Route::Wait } else { Route::Reopen };
        self.detail = format!("{} But it can't be approved yet, as {blocker}", self.detail);
        self.has_standing_approval = false;
        self.blocker = Some(blocker);
    }

    fn ignored(effect: &str) -> Self {
        Self {
            route: Route::Ignore,
            fit: Fit::Fits,
            action: None,
            possible: Vec::new(),
            destructive: Vec::new(),
            may_reject: false,
            effect: effect.into(),
            detail: format!("Nothing happens at the target, as {effect}."),
            blocker: None,
            awaits_ddl: false,
            is_automatic: false,
            has_standing_approval: false,
            alters: 0..0,
        }
    }
}

impl Planner<'_> {
    /// Judges one transaction's changes to one table, and takes `plan` past them. Each verdict has its change's id.
    pub fn judge(
        &mut self,
        sync_table: &SyncTable,
        plan: &mut TablePlan,
        mut changes: Vec<&ChangeRow>,
    ) -> Vec<(i64, Verdict)> {
        changes.sort_by_key(|row| (row.body.rank(), row.id));
        let next = changes.iter().find_map(|row| row.body.new_lineage());
        let judge = |row: &&ChangeRow| {
            self.with_draft(sync_table, &row.decision, plan, |planner, draft| {
                draft.change_id = row.id;
                draft.leaving = next.is_some() && row.body.new_lineage().is_none();
                draft.becomes_key =
                    next.zip(row.body.column()).is_some_and(|(next, column)| next.key.contains(&column.id));
                let is_dropped = row.decision.status == Status::Rejected && row.body.column().is_none();
                let dependents =
                    planner.dependents(draft, &row.body).or_else(|| planner.filter_dependent(draft, &row.body));
                let dependents = dependents.filter(|_| !is_dropped);
                planner.recompute(draft, &row.body);
                planner.refilter(draft, &row.body);
                let mut verdict = match planner.skip_if_uncarried(draft, row) {
                    Some(reason) => Verdict::ignored(reason),
                    None if planner.take_unreached(draft, row) => Verdict::ignored("the table isn't there yet"),
                    None => planner.route(draft, row),
                };
                if let Some(blocker) = dependents {
                    verdict.hold_up(row.decision.status, blocker);
                }
                (row.id, verdict)
            })
        };
        changes.iter().map(judge).collect()
    }

    pub(super) fn new_columns(&self, sync_table: &SyncTable) -> NewColumns {
        sync_table.new_columns.unwrap_or(self.settings.new_columns)
    }

    /// Takes in a change to something that isn't carried, and says why it isn't.
    fn skip_if_uncarried(&mut self, draft: &mut Draft, row: &ChangeRow) -> Option<&'static str> {
        if !draft.plan.is_accepted() && (draft.plan.state == TableState::Excluded || row.body.new_lineage().is_none()) {
            return Some("the table isn't carried");
        }
        if let Change::ChangeKey { shape, .. } = &row.body
            && shape.chosen
            && draft.plan.state == TableState::Missing
        {
            draft.plan.update_shape(Some(shape));
            return Some("the table isn't there yet");
        }
        let index = draft.plan.index_of(row.body.column()?.id);
        let state = index.map(|index| draft.plan.columns[index].state);
        match (&row.body, index) {
            (Change::AddColumn { .. }, _) if row.held => {
                (state != Some(ColumnState::Withheld)).then_some("the column is gone")
            }
            (Change::AddColumn { column, .. }, _) => {
                let is_asked = draft.becomes_key || draft.sync_table.selection.includes(draft.plan.shape.oid, column);
                let ignored = self.new_columns(draft.sync_table) == NewColumns::Ignore && !is_asked;
                draft.plan.columns.retain(|other| other.source.id != column.id || other.state == ColumnState::Retained);
                draft.plan.columns.push(ColumnPlan::new(column, ColumnState::Excluded));
                draft.plan.mapped.extend(
                    draft.sync_table.mapping_of(draft.plan.shape.oid, column).map(|name| (column.id, name.clone())),
                );
                let is_barred = self.note_exclusion(draft, column);
                is_barred.then_some("the column is excluded or denied").or(ignored.then_some("new columns are ignored"))
            }
            _ if state.is_some_and(ColumnState::is_accepted) => None,
            (change, index) => {
                match (change, index) {
                    (Change::DropColumn { .. }, Some(index)) => drop(draft.plan.columns.remove(index)),
                    (Change::RenameColumn { column, .. }, Some(index)) => {
                        draft.plan.columns[index] = ColumnPlan::new(column, draft.plan.columns[index].state);
                    }
                    (change, Some(index)) => draft.plan.columns[index].take_source(change.column()?),
                    (_, None) => {}
                }
                Some("the column isn't carried")
            }
        }
    }

    /// The action of a change that needs no decision.
    fn automatic_action(&self, draft: &Draft, change: &Change) -> Option<Action> {
        let mode = draft.plan.mode();
        let on_truncate = draft.sync_table.on_truncate.unwrap_or(self.settings.on_truncate);
        let may_drop = mode == Mode::Mirror && self.settings.source_id.is_none();
        let (rule, mirror) = match change {
            // It only adds a version.
            Change::Truncate { leaves, .. }
                if mode == Mode::Append && leaves.is_empty() && on_truncate == OnTruncate::Approve =>
            {
                return Some(Action::Mirror);
            }
            Change::Truncate { .. } => (on_truncate, Action::Mirror),
            Change::DropTable { absorbed: true } => return Some(Action::Retain),
            Change::DropTable { .. } => {
                (*self.parents.get(&draft.plan.former_parent?)?, if may_drop { Action::Drop } else { Action::Retain })
            }
            _ => return None,
        };
        match rule {
            OnTruncate::Approve => None,
            OnTruncate::Ignore => Some(Action::Retain),
            OnTruncate::Mirror => Some(mirror),
        }
    }

    /// Chooses the change's action, takes it, and gives the verdict.
    fn route(&mut self, draft: &mut Draft, row: &ChangeRow) -> Verdict {
        let change = &row.body;
        let status = row.decision.status;
        let first_alter = self.alters.len();
        let choices = match change.column() {
            Some(_) => self.column_choices(draft, change),
            None => self.table_choices(draft, change),
        };
        let Choices { actions: possible, conflict, no_default } = choices;
        let automatic = self.automatic_action(draft, change);
        let asked = row.decision.action.filter(|_| status == Status::Approved).or(automatic);
        // What was to be set aside has gone, or never reached the target.
        let asked =
            if asked == Some(Action::SetAside) && possible == [Action::Add] { Some(Action::Add) } else { asked };
        if let Some(action) = asked.filter(|action| !possible.contains(action)) {
            let reason = conflict.as_ref().map(|conflict| format!(": {}", conflict.message)).unwrap_or_default();
            draft.block_action(format!("action {action} is not possible{reason}"));
        }
        let action = asked.filter(|_| draft.blocker(BlockerKind::Action).is_none()).unwrap_or(possible[0]);
        let withheld = status == Status::Pending
            && matches!(change, Change::AddColumn { .. })
            && (row.held || self.new_columns(draft.sync_table) == NewColumns::RequireApproval);

        let effect = if status == Status::Rejected {
            self.reject(draft, change)
        } else if withheld && self.may_alter != super::MayAlter::Everything {
            self.withhold(draft, change, action)
        } else if change.column().is_some() {
            self.perform_on_column(draft, change, action)
        } else {
            self.perform_on_table(draft, change, action)
        };

        let no_default = no_default.filter(|_| status == Status::Pending && asked.is_none());
        let is_automatic = status == Status::Pending && automatic == Some(action);
        // Another try at what the sidecar runs whatever the settings say would only fail again.
        let has_failed = row.decision.last_error.is_some()
            && action != Action::SetAside
            && self.alters[first_alter..].iter().any(|alter| !alter.is_additive());
        let is_read = draft.blocker(BlockerKind::Readers).is_some();
        let unaided = match self.settings.policy {
            _ if status != Status::Pending => None,
            _ if is_automatic => has_failed.then_some(Route::Wait),
            _ if change.class() == Class::Breaking || conflict.is_some() => Some(Route::Wait),
            Policy::Approve => Some(Route::Wait),
            Policy::Widen | Policy::Fail if is_read => None,
            Policy::Fail => (draft.awaits_ddl || draft.leaves_missing).then_some(Route::Fail),
            Policy::Widen => draft.awaits_ddl.then_some(Route::Wait),
        };
        let is_plain =
            no_default.is_none() && draft.blocker(BlockerKind::Action).is_none() && !draft.exposes && !has_failed;
        let has_standing_approval = unaided.is_some()
            && !withheld
            && is_plain
            && !action.destroys()
            && self.settings.auto_approves(change.kind());
        let route = match unaided.filter(|_| !has_standing_approval) {
            _ if withheld => Route::Withhold,
            Some(route) => route,
            None if status != Status::Pending && draft.blocker(BlockerKind::Action).is_some() => Route::Reopen,
            None if status != Status::Pending && is_read && action.destroys() => Route::Reopen,
            None if draft.awaits_ddl => Route::AwaitTarget,
            None => Route::Apply,
        };
        let fit = if conflict.is_some() {
            Fit::Conflict
        } else if !self.view.base.is_described() {
            Fit::Unknown
        } else if draft.alters.is_empty() {
            Fit::Fits
        } else {
            Fit::NeedsDdl
        };
        let effect =
            if draft.backfills && change.column().is_some() { format!("{effect}, with a backfill") } else { effect };
        let mut detail = self.detail(draft, status, action, conflict.as_ref(), &effect);
        if let Some(blocker) = &no_default {
            detail = format!("{detail} That is no default, as {blocker}");
        }
        let is_key = change.column().is_some_and(|column| draft.plan.shape.key.contains(&column.id)) && !draft.leaving;
        Verdict {
            route,
            fit,
            action: (status != Status::Rejected && no_default.is_none()).then_some(action),
            destructive: possible.iter().copied().filter(|action| action.destroys()).collect(),
            possible,
            may_reject: may_reject(change) && !draft.becomes_key && !is_key,
            detail,
            effect,
            blocker: draft
                .blocker(BlockerKind::Action)
                .or(no_default.as_ref())
                .or(draft.blocker(BlockerKind::Readers))
                .cloned(),
            awaits_ddl: draft.awaits_ddl,
            is_automatic,
            has_standing_approval,
            alters: first_alter..self.alters.len(),
        }
    }

    /// Shows what approving would do, and leaves the column out.
    fn withhold(&mut self, draft: &mut Draft, change: &Change, action: Action) -> String {
        let mut trial = Planner::new(self.settings, self.view.base, self.may_alter, self.plan_number);
        let mut plan = draft.plan.clone();
        let (effect, alters) = trial.with_draft(draft.sync_table, draft.decision, &mut plan, |trial, t| {
            t.change_id = draft.change_id;
            (trial.perform_on_column(t, change, action), std::mem::take(&mut t.alters))
        });
        if let Some(index) = change.column().and_then(|column| draft.plan.index_of(column.id)) {
            draft.plan.columns[index].state = ColumnState::Withheld;
        }
        draft.alters = alters;
        draft.backfills = true;
        effect
    }

    fn detail(
        &self,
        draft: &Draft,
        status: Status,
        action: Action,
        conflict: Option<&Blocker>,
        effect: &str,
    ) -> String {
        let mut sentences = Vec::new();
        sentences.extend(conflict.map(|conflict| format!("Conflict: {conflict}")));
        sentences.extend(draft.decision.last_error.as_ref().map(|error| format!("The last try failed: {error}.")));
        sentences.push(match status {
            Status::Rejected => format!("As it is rejected, the sync {effect}."),
            _ if draft.leaving => {
                format!("With action {action}, the sync {effect}, unless the table's change of key decides otherwise.")
            }
            _ => format!("With action {action}, the sync {effect}."),
        });
        sentences.extend(draft.blocker(BlockerKind::Type).map(|blocker| format!("But {blocker}")));
        sentences.extend(draft.mapping_blocker().map(|blocker| format!("But {blocker}")));
        if let Some(blocker) = draft.blocker(BlockerKind::Readers) {
            sentences.push(format!("But {blocker}"));
        } else if draft.awaits_ddl && draft.alters.iter().any(|alter| alter.steps() != [alter]) {
            let sync = crate::name::literal(&self.settings.name);
            sentences.push(format!(
                "The sync can't go on until the target has run what this prints: SELECT datasync.target_ddl({sync});"
            ));
        } else if !draft.alters.is_empty() {
            let lead = if draft.awaits_ddl {
                "The sync can't go on until you run this at the target:"
            } else if draft.leaves_missing {
                "It is missing until you run this at the target:"
            } else {
                "The sidecar runs this at the target:"
            };
            sentences.push(format!("{lead} {}", self.dialect.outline(&draft.alters).join(" ")));
        }
        sentences.join(" ")
    }

    fn reject(&mut self, draft: &mut Draft, change: &Change) -> String {
        match change.column() {
            Some(column) => self.reject_column(draft, column),
            None => self.reject_table(draft),
        }
    }
}

/// Whether "don't carry this column or table" answers the change.
fn may_reject(change: &Change) -> bool {
    change.new_lineage().is_some()
        || matches!(change, Change::AddColumn { .. } | Change::ChangeType { .. } | Change::ChangeValues { .. })
}
