//! The entry points that `sql/library/20_library.sql` declares. Text goes in and out as bytes in the database's encoding.

use datasync_conninfo::Conninfo;
use datasync_schema::address::Address;
use datasync_schema::recording::{self, Live, Newcomer};
use datasync_schema::{Settings, SinkKind, Stored, TableId, forecast};
use pgrx::prelude::*;
use serde::Serialize;

use crate::pg::report::Report;
use crate::pg::scan::Latest;
use crate::pg::trigger::Trigger;
use crate::pg::{self, preserve_error_encoding, spi, text};
use crate::{caller, commit, identity};

fn json(value: &impl Serialize) -> Vec<u8> {
    text::to_server(&text::to_json(value))
}

/// What `read` makes of a sync; nothing, if it has been dropped since the caller's snapshot.
fn of_sync<T: Serialize + Default>(sync: i32, read: impl FnOnce(&Latest, &Settings) -> T) -> Vec<u8> {
    json(&Latest::with(|latest| latest.settings(sync).map(|settings| read(latest, &settings)).unwrap_or_default()))
}

#[pg_extern]
fn version() -> &'static str {
    env!("CARGO_PKG_VERSION")
}

#[pg_extern]
fn caller_schemas() -> Vec<u8> {
    text::to_server(&caller::schemas())
}

#[pg_extern]
fn sink(address: &[u8]) -> Vec<u8> {
    preserve_error_encoding(|| {
        let address = text::from_server(address);
        let valid = |kind, shown: &str, has_password| {
            json(&serde_json::json!({"kind": kind, "shown": shown, "has_password": has_password}))
        };
        let as_for_psql = "Write it as for psql: 'postgresql://user@host/database' or 'host=... dbname=...'. \
        The other sinks are 'bigquery://project/dataset' and 'spanner://projects/p/instances/i/databases/d'.";
        let (problem, hint) = match (Address::parse(&address), Conninfo::parse(&address)) {
            _ if address.trim().is_empty() => ("it is empty".into(), as_for_psql.into()),
            (Some(Ok(Address::BigQuery(_))), _) => return valid(SinkKind::Bigquery, &address, false),
            (Some(Ok(Address::Spanner(_))), _) => return valid(SinkKind::Spanner, &address, false),
            (Some(Err(error)), _) => (error.problem, format!("Write it as '{}'.", error.example)),
            (None, Ok(conninfo)) => return valid(SinkKind::Postgres, &conninfo.redacted(), conninfo.has_password()),
            (None, Err(error)) => (error.to_string(), as_for_psql.into()),
        };
        pg::report::forget_context();
        Report::new(PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE, format!("invalid sink address: {problem}"))
            .hint(hint)
            .error()
    })
}

#[pg_extern]
fn newcomers(sync: i32, relids: Vec<pg_sys::Oid>) -> Vec<u8> {
    of_sync(sync, |latest, settings| {
        let row = |Newcomer { shape, mapping }| serde_json::json!({"relid": shape.oid, "has_key": !shape.key.is_empty(), "shape": shape, "mapping": mapping});
        let tables = latest.tables(&relids.into_iter().map(u32::from).collect()).into_values();
        tables.map(|table| row(recording::newcomer(latest, latest, settings, table.shape))).collect::<Vec<_>>()
    })
}

#[pg_extern]
fn mapping_of(table_id: i32) -> Vec<u8> {
    json(&Latest::with(|latest| {
        let sync_table = latest.sync_table(TableId(table_id))?;
        Some(recording::inheritable(latest, &latest.settings(sync_table.sync_id)?, &sync_table))
    }))
}

#[pg_extern]
fn judge(sync: i32, table_id: Option<i32>) -> Vec<u8> {
    of_sync(sync, |latest, settings| forecast::verdict_rows(latest, settings, table_id.map(TableId)))
}

#[pg_extern]
fn mappings(sync: i32) -> Vec<u8> {
    of_sync(sync, |latest, settings| forecast::mappings(latest, settings))
}

#[pg_extern]
fn blockers(sync: i32, table_id: Option<i32>, is_joining: bool) -> Vec<u8> {
    of_sync(sync, |latest, settings| forecast::blockers(latest, settings, table_id.map(TableId), is_joining))
}

#[pg_extern]
fn capabilities(sink_kind: &str) -> Vec<u8> {
    let kind: SinkKind = text::from_json(&text::to_json(&sink_kind));
    json(&kind.dialect("").capabilities())
}

#[pg_extern]
fn findings(sync: i32) -> Vec<u8> {
    of_sync(sync, |latest, settings| forecast::findings(latest, settings, pg::version::STREAMS_GENERATED))
}

#[pg_extern]
fn rekey(table_id: i32) {
    preserve_error_encoding(|| {
        crate::capture::rekey(TableId(table_id));
    })
}

#[pg_extern]
fn target_ddl(sync: i32) -> Vec<u8> {
    of_sync(sync, |latest, settings| forecast::target_ddl(latest, settings))
}

#[pg_extern]
fn cleanup_ddl(sync: i32) -> Vec<u8> {
    of_sync(sync, |latest, settings| forecast::cleanup_ddl(latest, settings))
}

#[pg_extern]
fn raise(sqlstate: &str, message: &[u8], detail: &[u8], hint: &[u8]) {
    let [message, detail, hint] = [message, detail, hint].map(text::from_server);
    pg::report::forget_context();
    preserve_error_encoding(|| Report::with_sqlstate(sqlstate, message).detail(detail).hint(hint).error())
}

#[pg_extern]
fn capture(statement: &[u8]) -> Vec<u8> {
    preserve_error_encoding(|| json(&crate::capture::statement(&text::from_json(&text::from_server(statement)))))
}

#[pg_extern]
fn compare(sync: i32, table_id: Option<i32>, suspects: &[u8]) {
    preserve_error_encoding(|| {
        crate::capture::compare(sync, table_id.map(TableId), &text::from_json::<Vec<_>>(&text::from_server(suspects)));
    })
}

#[pg_extern]
fn seal(expression: &[u8]) -> String {
    crate::seal::of(&text::from_json(&text::from_server(expression)))
}

#[pg_extern]
fn read_latest(query: &str, parameter: &str) -> Option<Vec<u8>> {
    preserve_error_encoding(|| pg::with_snapshot(|| spi::read(query, &[parameter])).map(|it| text::to_server(&it)))
}

#[pg_extern]
fn run_quietly(query: &str, parameter: &[u8]) {
    preserve_error_encoding(|| crate::capture::quietly(|| spi::write(query, &[&text::from_server(parameter)])));
}

#[pg_extern]
fn chosen_key(relid: pg_sys::Oid) -> Vec<i16> {
    Latest::with(|latest| identity::chosen_key(latest, relid.into()))
}

#[pg_extern]
fn old_rows(relid: pg_sys::Oid) -> Option<&'static str> {
    Latest::with(|latest| identity::old_rows(latest, relid.into()))
}

#[pg_extern]
fn forced(relid: pg_sys::Oid) -> Option<Vec<u8>> {
    Latest::with(|latest| identity::forced(latest, relid.into())).as_ref().map(json)
}

#[pg_extern]
fn forget_forced(relid: pg_sys::Oid) {
    Latest::with(|latest| identity::forget_forced(latest, relid.into()));
}

#[pg_extern]
fn unpublish_now(membership: pg_sys::Oid) {
    pg::unpublish(membership.into());
}

#[pg_extern]
fn rematched_tables(sync: i32) -> Vec<u8> {
    of_sync(sync, |latest, settings| recording::restored_tables(latest, latest, settings))
}

#[pg_extern]
fn rehearsal(sync: i32) -> Vec<u8> {
    of_sync(sync, |latest, settings| forecast::rehearsal(latest, settings))
}

#[pg_extern]
fn evaluate(role: pg_sys::Oid, query: &[u8], parameter: &[u8], search_path: &[u8]) -> Option<Vec<u8>> {
    preserve_error_encoding(|| {
        let [query, parameter, search_path] = [query, parameter, search_path].map(text::from_server);
        caller::evaluate(role.into(), &query, &parameter, &search_path).map(|it| text::to_server(&it))
    })
}

#[pg_extern]
fn dry_run(sync: i32, table_id: i32, count: i32) -> Vec<u8> {
    preserve_error_encoding(|| {
        let settings = Latest::with(|latest| latest.settings(sync));
        json(
            &settings
                .map(|settings| crate::dry_run::rows(&settings, TableId(table_id), count.unsigned_abs() as usize))
                .unwrap_or_default(),
        )
    })
}

#[pg_extern]
fn drop_slot_at_commit(slot: &[u8]) {
    commit::drop_slot(text::from_server(slot));
}

#[pg_extern]
fn gather_output() {
    crate::walsender::gather_output();
}

#[pg_extern]
fn stand_aside() {
    crate::walsender::stand_aside();
}

#[pg_extern]
fn begin_statement() -> bool {
    crate::capture::begin();
    crate::home::drops_the_extension(&Trigger::calling())
}

#[pg_extern]
fn end_statement() {
    let trigger = Trigger::calling();
    preserve_error_encoding(|| crate::capture::end(&trigger));
}

// What the event triggers of a catalog that is still of 0.1.0 call.

#[pg_extern]
fn mend_identity(relids: Vec<pg_sys::Oid>) {
    preserve_error_encoding(|| crate::capture::quietly(|| identity::keep_updatable(relids.into_iter().map(u32::from))));
}

#[pg_extern]
fn ddl_start(call: pg_sys::FunctionCallInfo) {
    if crate::home::drops_the_extension(&Trigger::of(call)) {
        crate::capture::call_own_function(c"_uninstall", "");
    }
    crate::capture::begin();
}

#[pg_extern]
fn ddl_end(call: pg_sys::FunctionCallInfo) {
    let trigger = Trigger::of(call);
    preserve_error_encoding(|| crate::capture::end(&trigger));
}
