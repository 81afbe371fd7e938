//! Tells a statement's author what its changes will do to a sync, and approves them if `datasync.approve` says so.

use datasync_schema::recording::{Recorded, Statement, approve_ahead};
use datasync_schema::{ChangeRow, Route, Settings, Status, Stored, Verdict, forecast};
use serde::Serialize;

use crate::commit;
use crate::pg::scan::Latest;

/// A message for `datasync._after_ddl` to raise.
#[derive(Serialize)]
pub struct Notice {
    message: String,
    hint: String,
}

pub fn announce(settings: &Settings, statement: &Statement, recorded: &[Recorded]) -> Vec<Notice> {
    let mut notices = Vec::new();
    for recorded in recorded {
        commit::guard(recorded.xid, settings.id, recorded.sync_table.id);
    }
    for recorded in recorded.iter().filter(|recorded| !recorded.fresh.is_empty()) {
        Latest::with(|latest| approve_ahead(latest, latest, settings, statement, recorded));
        Latest::with(|latest| {
            let verdicts = forecast::verdicts(latest, settings, Some(recorded.sync_table.id));
            let changes = latest.open_changes(settings.id, Some(recorded.sync_table.id));
            let fresh = changes.iter().filter(|change| recorded.fresh.contains(&change.id));
            notices.extend(fresh.filter_map(|change| notice(settings, change, &verdicts.get(&change.id)?.verdict)));
        });
    }
    notices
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
    Some(Notice { message, hint })
}
