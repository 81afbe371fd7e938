//! Capture: from a DDL statement to shape and change rows, in the statement's own transaction.
//!
//! Whatever alters a table makes the server invalidate its relcache entry, however indirect the statement: a CASCADE,
//! an inherited column, `ALTER INDEX` on a table. So `touched` listens for invalidations instead of reading commands,
//! and adds the few statements that alter a type or a schema and invalidate nothing. If none of those relations
//! concerns a sync, which takes a few index probes to find, capture is done. Otherwise `datasync._after_ddl` is called,
//! which turns any error into a warning, and has the [`Recorder`] compare the tables with their last shapes.

mod announce;
mod partitions;
mod statement;
mod touched;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use datasync_schema::recording::{Cause, Recorder, Statement};
use datasync_schema::{Settings, Stored, TableId};
use pgrx::{IntoDatum, pg_sys};

pub use self::announce::Notice;
use self::touched::Reach;
pub use self::touched::begin;
use crate::pg::scan::Latest;
use crate::pg::trigger::Trigger;
use crate::pg::{lookup, spi, text};

thread_local! {
    static QUIET: Cell<bool> = const { Cell::new(false) };
}

/// Runs DDL of our own without capturing it.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            QUIET.set(self.0);
        }
    }
    let _restore = Restore(QUIET.replace(true));
    work()
}

/// The `ddl_command_end` trigger.
pub fn end(trigger: &Trigger) {
    let event = trigger.event;
    if QUIET.get() {
        return;
    }
    let altered = statement::altered_table(event);
    let reach = touched::reach(event);
    let relids = touched::relations(event, altered.as_ref().map(|(relid, _)| *relid), reach);
    if relids.is_empty() {
        return;
    }
    let concerns_a_sync = |latest: &Latest, relid| match reach {
        Reach::Anything => !candidates(latest, relid).is_empty(),
        Reach::Rights | Reach::Details | Reach::Columns => !latest.concerned(relid, None).is_empty(),
    };
    if !Latest::with(|latest| relids.iter().any(|&relid| concerns_a_sync(latest, relid))) {
        return;
    }
    let mut statement = statement::read(trigger, relids, altered);
    Latest::with(|latest| {
        statement.relids = partitions::without_covered(latest, &statement.relids);
        statement.new_partition = partitions::take_new(latest, event, &mut statement.relids);
    });
    call_own_function(c"_after_ddl", &text::to_json(&statement));
}

/// Calls a function of ours that takes one `text` and gives `void`, without the check of EXECUTE, which whoever runs
/// DDL needn't have.
pub fn call_own_function(name: &std::ffi::CStr, argument: &str) {
    let Some(function) = lookup::own_function(name) else { return };
    let argument = text::to_server(argument).into_datum().expect("not null");
    // SAFETY: the function takes one `text`, and `void` is never null.
    unsafe { pg_sys::OidFunctionCall1Coll(function, pg_sys::DEFAULT_COLLATION_OID, argument) };
}

/// The syncs that a relation may concern, each with a synced table, or with none if it follows the relation's schema.
fn candidates(latest: &Latest, relid: u32) -> Vec<(i32, Option<TableId>)> {
    let name = lookup::name_of(relid);
    let sync_tables = latest.concerned(relid, name.as_ref()).into_iter().map(|(sync, table_id)| (sync, Some(table_id)));
    let followers = name.map(|name| latest.followers(&name.schema)).unwrap_or_default();
    sync_tables.chain(followers.into_iter().map(|sync| (sync, None))).collect()
}

fn recorder<'a>(latest: &'a Latest, settings: &'a Settings, cause: Cause<'a>) -> Recorder<'a> {
    Recorder { catalog: latest, live: latest, journal: latest, settings, cause }
}

/// Records what a statement did, and gives what its author should be told.
pub fn statement(statement: &Statement) -> Vec<Notice> {
    crate::home::require_own_catalog();
    if let Some((partition, table_ids)) = &statement.new_partition {
        partitions::record(partition, table_ids);
    }
    let recorded: Vec<_> = Latest::with(|latest| {
        let mut syncs: BTreeMap<i32, BTreeSet<TableId>> = BTreeMap::new();
        for (sync, table_id) in statement.relids.iter().flat_map(|&relid| candidates(latest, relid)) {
            syncs.entry(sync).or_default().extend(table_id);
        }
        let home = crate::home::identity();
        let record = |(sync, sync_tables): (i32, BTreeSet<TableId>)| {
            // In a restored dump, the recorded OIDs are another database's.
            let settings = latest.settings(sync).filter(|settings| Some(&settings.home) == home.as_ref())?;
            let sync_tables = sync_tables.into_iter().filter_map(|id| latest.sync_table(id)).collect();
            let recorded =
                recorder(latest, &settings, Cause::Statement(statement)).record(sync_tables, &statement.relids);
            Some((settings, recorded))
        };
        syncs.into_iter().filter_map(record).collect()
    });
    recorded.iter().flat_map(|(settings, recorded)| announce::announce(settings, statement, recorded)).collect()
}

/// Records how a sync's tables, or one of them, differ from their last shapes. `suspects` weren't captured.
pub fn compare(sync: i32, table_id: Option<TableId>, suspects: &[Statement]) {
    const FOLLOWED: &str = "
        SELECT json_agg(r::int8) FROM datasync.sync s JOIN datasync.sync_schema ON sync_id = s.id,
            datasync._followable(schema_name, except_tables) r WHERE s.id = $1::int";
    Latest::with(|latest| {
        let Some(settings) = latest.settings(sync) else { return };
        let recorder = recorder(latest, &settings, Cause::Comparison(suspects));
        // Tables can trade names, so one can't be compared without the rest unless it still has its name.
        let alone = table_id.and_then(|id| latest.sync_table(id)).filter(|sync_table| {
            let shape = latest.last_shape(sync_table.id).and_then(|row| row.after);
            shape.is_some_and(|shape| lookup::relation_named(&shape.name) == Some(shape.oid))
        });
        match alone {
            Some(sync_table) => recorder.record(vec![sync_table], &[]),
            None => {
                let followed = spi::read(FOLLOWED, &[&sync.to_string()]).map(|json| text::from_json::<Vec<u32>>(&json));
                recorder.record(latest.sync_tables(sync), &followed.unwrap_or_default())
            }
        };
    });
}

/// Records a synced table's shape with the key that a person has named.
pub fn rekey(table_id: TableId) {
    Latest::with(|latest| {
        let Some(sync_table) = latest.sync_table(table_id) else { return };
        let Some(settings) = latest.settings(sync_table.sync_id) else { return };
        let role = spi::read("SELECT datasync._role()", &[]).unwrap_or_default();
        recorder(latest, &settings, Cause::NewKey(&role)).record(vec![sync_table], &[]);
    });
}
