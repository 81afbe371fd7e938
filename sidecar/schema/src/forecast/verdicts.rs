//! What will become of each open change.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use super::{Judged, project};
use crate::stored::{Stored, StoredTarget};
use crate::{
    Action, Blocker, BlockerKind, ChangeRow, Fit, MayAlter, Name, Planner, Route, Settings, Status, TableId, Verdict,
};

/// The verdict on each open change of a sync, or of one of its synced tables, by id.
pub fn verdicts(catalog: &dyn Stored, settings: &Settings, table_id: Option<TableId>) -> BTreeMap<i64, Judged> {
    judge(catalog, settings, catalog.open_changes(settings.id, table_id), table_id.is_some())
}

/// The verdict on each of `changes`, which are all the open ones of the sync, or else `of_one_table`.
fn judge(
    catalog: &dyn Stored,
    settings: &Settings,
    mut changes: Vec<ChangeRow>,
    of_one_table: bool,
) -> BTreeMap<i64, Judged> {
    if changes.is_empty() {
        return BTreeMap::new();
    }
    let mut ids: BTreeSet<TableId> = changes.iter().map(|change| change.table_id).collect();
    let own: HashSet<i64> = changes.iter().map(|change| change.id).collect();
    if of_one_table {
        // Tables that have had one name compete for it at the target, so a verdict on one depends on the others.
        let names: BTreeSet<&Name> = changes.iter().filter_map(|change| change.body.new_name()).collect();
        let namesakes = names.into_iter().flat_map(|name| catalog.concerned(0, Some(name)));
        let others: Vec<TableId> =
            namesakes.filter(|(sync, id)| *sync == settings.id && ids.insert(*id)).map(|it| it.1).collect();
        changes.extend(others.into_iter().flat_map(|id| catalog.open_changes(settings.id, Some(id))));
        changes.sort_by_key(|change| change.id);
    }
    let sync_tables = ids.into_iter().filter_map(|id| catalog.sync_table(id)).collect();
    let view = StoredTarget::new(catalog, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::PerSettings, 0);
    let mut verdicts = project(catalog, settings, &mut planner, sync_tables, &changes).verdicts;
    verdicts.retain(|id, _| own.contains(id));
    verdicts
}

/// A row of `datasync._change_verdicts`.
#[derive(Serialize)]
pub struct VerdictRow {
    ordinal: usize,
    route: Route,
    fit: Fit,
    action: Option<Action>,
    possible: Vec<Action>,
    destructive: Vec<Action>,
    may_reject: bool,
    detail: String,
    new_schema: Option<String>,
    #[serde(flatten)]
    blocker: Option<BlockerRow>,
    /// For a change that is pending, where the planner isn't at hand: what this row becomes if it is approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    previews: Option<Vec<VerdictRow>>,
}

impl From<Judged> for VerdictRow {
    fn from(Judged { ordinal, new_schema, verdict }: Judged) -> Self {
        let Verdict { route, fit, action, possible, destructive, may_reject, detail, blocker, .. } = verdict;
        let blocker = blocker.map(BlockerRow::from);
        Self {
            ordinal,
            route,
            fit,
            action,
            possible,
            destructive,
            may_reject,
            detail,
            new_schema,
            blocker,
            previews: None,
        }
    }
}

/// A [`Blocker`] as SQL reads it.
#[derive(Serialize)]
pub struct BlockerRow {
    blocker_kind: BlockerKind,
    blocker: String,
    fix: String,
    /// The part of `fix` that can be run, if it has one.
    fix_statement: Option<String>,
    columns: Vec<String>,
}

impl From<Blocker> for BlockerRow {
    fn from(Blocker { kind, message, fix, columns }: Blocker) -> Self {
        let fix_statement = fix.call.as_ref().map(ToString::to_string);
        Self { blocker_kind: kind, blocker: message, fix: fix.to_string(), fix_statement, columns }
    }
}

/// The [`verdicts`] for SQL.
pub fn verdict_rows(catalog: &dyn Stored, settings: &Settings, table_id: Option<TableId>) -> BTreeMap<i64, VerdictRow> {
    verdicts(catalog, settings, table_id).into_iter().map(|(id, judged)| (id, judged.into())).collect()
}

/// The most changes of one table that have previews, as each takes the planner through all of the table's changes.
const PREVIEWED: usize = 8;

/// The same for a whole sync, to be stored. The first pending changes of each table have a preview of each action.
pub fn verdict_rows_with_previews(catalog: &dyn Stored, settings: &Settings) -> BTreeMap<i64, VerdictRow> {
    let mut rows = verdict_rows(catalog, settings, None);
    let mut counts: BTreeMap<TableId, usize> = BTreeMap::new();
    let open = catalog.open_changes(settings.id, None);
    for change in open.iter().filter(|change| change.decision.status == Status::Pending) {
        let Some(row) = rows.get_mut(&change.id) else { continue };
        let preview = |&action: &Action| {
            let mut changes = catalog.open_changes(settings.id, Some(change.table_id));
            let decision = &mut changes.iter_mut().find(|other| other.id == change.id)?.decision;
            decision.status = Status::Approved;
            decision.action = Some(action);
            decision.last_error = None;
            judge(catalog, settings, changes, true).remove(&change.id).map(VerdictRow::from)
        };
        let count = counts.entry(change.table_id).or_default();
        *count += 1;
        row.previews = Some(row.possible.iter().filter(|_| *count <= PREVIEWED).filter_map(preview).collect());
    }
    rows
}
