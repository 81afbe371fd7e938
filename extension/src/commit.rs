//! Work that is left for the transaction's commit: the guard, and dropping a slot.

use std::cell::RefCell;
use std::collections::BTreeSet;

use datasync_schema::{Route, Stored, TableId, forecast};
use pgrx::{PgSqlErrorCode, PgXactCallbackEvent, pg_guard, pg_sys, register_xact_callback};

use crate::caller;
use crate::pg::report::Report;
use crate::pg::scan::Latest;
use crate::pg::{self, lookup, preserve_error_encoding, spi};

thread_local! {
    /// The transaction that last recorded a change, and the (sync, table_id) pairs that it changed.
    static CHANGED: RefCell<(u64, BTreeSet<(i32, TableId)>)> = const { RefCell::new((0, BTreeSet::new())) };
}

/// Has the commit check that this transaction's changes to a synced table won't park a guarded sync.
pub fn guard(xid: u64, sync: i32, table_id: TableId) {
    CHANGED.with_borrow_mut(|(owner, table_ids)| {
        if *owner == 0 {
            // SAFETY: the library is never unloaded, so the callback stays valid.
            unsafe { pg_sys::RegisterXactCallback(Some(check_guard), std::ptr::null_mut()) };
        }
        if *owner != xid {
            *owner = xid;
            *table_ids = BTreeSet::new();
        }
        table_ids.insert((sync, table_id));
    });
}

#[pg_guard]
unsafe extern "C-unwind" fn check_guard(event: pg_sys::XactEvent::Type, _argument: *mut std::ffi::c_void) {
    if matches!(event, pg_sys::XactEvent::XACT_EVENT_PRE_COMMIT | pg_sys::XactEvent::XACT_EVENT_PRE_PREPARE) {
        enforce_guard();
    }
}

fn enforce_guard() {
    if let Some(guard_error) = guard_error() {
        preserve_error_encoding(|| guard_error.error())
    }
}

/// Whether the extension is still there, which the transaction may have dropped since.
fn is_installed() -> bool {
    lookup::own_function(c"_after_ddl").is_some()
}

fn guard_error() -> Option<Report> {
    let (xid, table_ids) = CHANGED.with_borrow_mut(|(xid, table_ids)| (*xid, std::mem::take(table_ids)));
    if table_ids.is_empty() || pg::current_xid() != Some(xid) || !is_installed() {
        return None;
    }
    Latest::with(|latest| {
        for (sync, table_id) in table_ids {
            let Some(settings) = latest.settings(sync).filter(|settings| settings.guard) else { continue };
            let verdicts = forecast::verdicts(latest, &settings, Some(table_id));
            for change in latest.open_changes(sync, Some(table_id)).iter().filter(|change| change.xid == xid) {
                let Some(verdict) =
                    verdicts.get(&change.id).map(|judged| &judged.verdict).filter(|verdict| verdict.route.blocks())
                else {
                    continue;
                };
                let hint = match verdict.route {
                    _ if verdict.action.is_none() => {
                        "Approve it with an action of your choice before the commit: TABLE datasync.pending_approvals;"
                            .into()
                    }
                    Route::Wait if !verdict.awaits_ddl => {
                        format!("SET datasync.approve = '{}'; and run the transaction again.", change.body.kind())
                    }
                    _ => "Alter the target first, and run the transaction again.".into(),
                };
                let message = format!("sync \"{}\" is guarded, and this transaction would pause it", settings.name);
                let report = Report::new(PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message);
                return Some(report.detail(format!("{}. {}", change.summary, verdict.detail)).hint(hint));
            }
        }
        None
    })
}

/// Drops a slot of this database at commit, unless a sync then needs it. A slot can't be brought back, so not before.
pub fn drop_slot(slot: String) {
    const OURS: &str = "FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()";
    const BOOTSTRAP_SUPERUSER: u32 = 10;
    let drop = move || {
        if !is_installed() || spi::read("SELECT datasync._needs_slot($1)", &[&slot]).is_some_and(|needed| needed == "f")
        {
            while spi::write(&format!("SELECT pg_terminate_backend(active_pid, 1000) {OURS} AND active"), &[&slot])
                .is_some()
            {}
            spi::write(&format!("SELECT pg_drop_replication_slot(slot_name) {OURS}"), &[&slot]);
        }
    };
    register_xact_callback(PgXactCallbackEvent::PreCommit, move || {
        // The guard's own turn may come later, when the slot is gone.
        enforce_guard();
        pg::with_snapshot(|| caller::as_role(BOOTSTRAP_SUPERUSER, || pg::with_plain_output(drop)));
    });
}
