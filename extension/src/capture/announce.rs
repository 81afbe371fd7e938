//! Tells a statement's author what its changes will do to a sync, and approves them if `datasync.approve` says so.

use datasync_schema::{Change, ChangeRow, Route, Settings, Status, Verdict, ident};
use serde::Serialize;

use super::Statement;
use super::record::{Recorded, insert_change};
use crate::pg::scan::Latest;
use crate::pg::spi;
use crate::{commit, forecast};

/// A message for `datasync._after_ddl` to raise.
#[derive(Serialize)]
pub struct Notice {
    warning: bool,
    message: String,
    hint: String,
}

pub fn announce(settings: &Settings, statement: &Statement, recorded: &[Recorded]) -> Vec<Notice> {
    let mut notices = Vec::new();
    for recorded in recorded {
        commit::guard(recorded.xid, settings.id, recorded.sync_table.id);
    }
    for recorded in recorded.iter().filter(|recorded| !recorded.fresh.is_empty()) {
        match kinds_to_approve(statement) {
            Ok(kinds) if kinds.is_empty() => {}
            Ok(kinds) => Latest::with(|latest| approve(latest, settings, statement, recorded, &kinds)),
            Err(warning) => notices.push(warning),
        }
        Latest::with(|latest| {
            let verdicts = forecast::verdicts(latest, settings, Some(recorded.sync_table.id));
            let changes = latest.open_changes(settings.id, Some(recorded.sync_table.id));
            let fresh = changes.iter().filter(|change| recorded.fresh.contains(&change.id));
            notices.extend(fresh.filter_map(|change| notice(settings, change, &verdicts.get(&change.id)?.verdict)));
        });
    }
    notices
}

fn kinds_to_approve(statement: &Statement) -> Result<Vec<&str>, Notice> {
    let kinds: Vec<&str> =
        statement.approve.iter().flat_map(|list| list.split([',', ' '])).filter(|kind| !kind.is_empty()).collect();
    let warning = |message, hint| Err(Notice { warning: true, message, hint });
    match kinds.iter().find(|kind| **kind != "all" && !Change::KINDS.contains(kind)) {
        Some(unknown) => warning(
            format!("datasync.approve is ignored, as \"{unknown}\" is no kind of change"),
            format!("Set it to all, or to a list of: {}.", Change::KINDS.join(", ")),
        ),
        None if !kinds.is_empty() && !statement.may_approve => warning(
            format!("datasync.approve is ignored, as role \"{}\" may not approve changes", statement.role),
            format!("GRANT datasync_approver TO {};", ident(&statement.role)),
        ),
        None => Ok(kinds),
    }
}

/// Gives each fresh change of those `kinds` its first action, which never destroys anything.
fn approve(latest: &Latest, settings: &Settings, statement: &Statement, recorded: &Recorded, kinds: &[&str]) {
    let verdicts = forecast::verdicts(latest, settings, Some(recorded.sync_table.id));
    for mut row in latest.take_changes(recorded.xid, &recorded.sync_table) {
        let id = row["id"].as_i64().filter(|id| recorded.fresh.contains(id));
        let is_named = kinds.iter().any(|&kind| kind == "all" || row["kind"] == kind);
        // `on_truncate` has decided a removed partition that is to be applied.
        let is_open = |verdict: &&Verdict| {
            verdict.route != Route::Ignore
                && verdict.blocker.is_none()
                && (verdict.route != Route::Apply || row["kind"] != "truncate")
        };
        let verdict = id.and_then(|id| Some(&verdicts.get(&id)?.verdict)).filter(is_open).filter(|_| is_named);
        if let Some(verdict) = verdict {
            row["action"] = serde_json::json!(verdict.action);
            row["status"] = "approved".into();
            row["decided_by"] = statement.role.clone().into();
            row["note"] = statement.note.clone().into();
            const AUDIT: &str =
                "SELECT datasync._audit_decision(json_populate_record(NULL::datasync.change, $1::json), 'approve')";
            spi::write(AUDIT, &[&row.to_string()]);
        }
        insert_change(&row);
    }
}

fn notice(settings: &Settings, change: &ChangeRow, verdict: &Verdict) -> Option<Notice> {
    let id = change.id;
    let effect = &verdict.effect;
    let approve = format!("SELECT datasync.approve({id}); {effect}.");
    let (verb, hint) = match verdict.route {
        Route::Ignore => return None,
        Route::Apply if change.decision.status == Status::Approved => ("has your approval for", verdict.detail.clone()),
        Route::Apply => ("will apply", verdict.detail.clone()),
        Route::Withhold => ("will withhold the column of", approve),
        Route::Wait if verdict.blocker.is_none() => ("will pause at", approve),
        Route::Wait | Route::AwaitTarget | Route::Reopen => ("will pause at", verdict.detail.clone()),
        Route::Fail => ("will fail at", verdict.detail.clone()),
    };
    let message =
        format!("sync \"{}\" {verb} change {id} ({}): {}", settings.name, change.body.class(), change.summary);
    Some(Notice { warning: false, message, hint })
}
