//! `SET datasync.approve`: approving a statement's changes as they are recorded.

use super::{Journal, Recorded, Statement};
use crate::{BlockerKind, Route, Settings, Stored, Verdict, forecast};

/// Gives each fresh change of the kinds that the statement approves its default action, which never destroys anything.
pub fn approve_ahead(
    catalog: &dyn Stored,
    journal: &dyn Journal,
    settings: &Settings,
    statement: &Statement,
    recorded: &Recorded,
) {
    if statement.approved_kinds.is_empty() || recorded.fresh.is_empty() {
        return;
    }
    let verdicts = forecast::verdicts(catalog, settings, Some(recorded.sync_table.id));
    for mut row in journal.take_changes(&recorded.sync_table) {
        let id = row["id"].as_i64().filter(|id| recorded.fresh.contains(id));
        let is_named = statement.approved_kinds.iter().any(|kind| kind == "all" || row["kind"] == *kind);
        // `on_truncate` may have decided it.
        let is_open = |verdict: &&Verdict| {
            verdict.route != Route::Ignore
                && verdict.action.is_some()
                && verdict.blocker.as_ref().is_none_or(|blocker| blocker.kind == BlockerKind::Readers)
                && !verdict.is_automatic
        };
        let verdict = id.and_then(|id| Some(&verdicts.get(&id)?.verdict)).filter(is_open).filter(|_| is_named);
        let Some(verdict) = verdict else {
            journal.add_change(row);
            continue;
        };
        row["action"] = serde_json::json!(verdict.action);
        row["status"] = "approved".into();
        row["decided_by"] = statement.role.clone().into();
        row["note"] = statement.note.clone().into();
        journal.add_approved_change(row);
    }
}
