//! Each mistake gets an error or a status that names the cause and the fix, and nothing is left half made.

use datasync_tests::{Cluster, Database, Message, Rig, Setup, literal, statements_in};

use crate::fixtures::{BOOK, without_sync};

/// Runs whatever SQL the hint offers, as printed.
#[track_caller]
fn follow_hint(database: &Database, error: &Message) {
    assert!(!error.hint.is_empty(), "no hint in\n{error}");
    database.run(&statements_in(&error.hint).join("\n"));
}

/// Gives the error of a `create_sync` that must fail and leave nothing behind.
#[track_caller]
fn refused_sync(rig: &Rig, sink: &str, rest: &str) -> Message {
    let error = rig.source.error(&format!("SELECT datasync.create_sync('dw', {}, {rest})", literal(sink)));
    for view in ["datasync.syncs", "datasync.tables", "pg_publication", "pg_replication_slots"] {
        assert_eq!(rig.source.count(view), 0, "{view}");
    }
    error
}

#[track_caller]
fn refused_definition(preparation: &str, arguments: &str) -> Message {
    let rig = without_sync(&Cluster::start());
    rig.source.run(preparation);
    let error = refused_sync(&rig, &rig.target.conninfo(), arguments);
    follow_hint(&rig.source, &error);
    error
}

#[test]
fn an_unknown_table() {
    assert_eq!(refused_definition("", "'{book, boook}'").assert_mentions("boook").code, "42P01");
}

#[test]
fn an_unknown_schema() {
    refused_definition("", "'{archive.*}'").assert_mentions("archive");
}

#[test]
fn a_view() {
    refused_definition("CREATE VIEW thin AS TABLE book", "'{book, thin}'")
        .assert_mentions("thin")
        .assert_mentions("view");
}

#[test]
fn an_unlogged_table() {
    refused_definition("CREATE UNLOGGED TABLE cache (id int PRIMARY KEY)", "'{cache}'").assert_mentions("cache");
}

#[test]
fn an_unknown_setting() {
    let error = refused_definition("", "'{book}', polcy => 'widen'");
    assert!(error.assert_mentions("polcy").code.starts_with("42"), "{error}");
}

#[test]
fn an_unknown_policy() {
    let error = refused_definition("", "'{book}', policy => 'always'");
    assert!(error.assert_mentions("always").assert_mentions("widen").code.starts_with("22"), "{error}");
}

#[test]
fn a_setting_out_of_range() {
    refused_definition("", "'{book}', copy_workers => 0").assert_mentions("copy_workers");
}

#[test]
fn a_bad_sink_address() {
    let rig = without_sync(&Cluster::start());
    for sink in
        ["", "warehouse", "ftp://dw.invalid/dw", "postgresql://dw.invalid:port/dw", "hots=dw.invalid", "dbname='dw"]
    {
        let error = refused_sync(&rig, sink, "'{book}'");
        assert!(error.assert_mentions("sink").code.starts_with("22"), "{sink}: {error}");
        assert!(!error.hint.is_empty(), "{sink}: {error}");
    }
}

#[test]
fn a_repeated_name() {
    let rig = Setup::new(BOOK).define();
    let error = rig.source.error("SELECT datasync.create_sync('dw', 'host=dw.invalid', '{book}', policy => 'fail')");
    assert_eq!(error.assert_mentions("dw").code, "42710");
    assert_eq!(rig.view("policy", "syncs", ""), ["approve"]);
    follow_hint(&rig.source, &error);
}

#[test]
fn an_unknown_sync() {
    let rig = Setup::new(BOOK).define();
    let calls = ["start", "stop", "drop_sync", "alter_sync", "target_ddl", "approve_all"];
    let calls = calls.map(|function| format!("SELECT datasync.{function}('wh')"));
    for call in
        calls.iter().map(String::as_str).chain(["CALL datasync.wait('wh')", "SELECT datasync.add_table('wh', 'book')"])
    {
        let error = rig.source.error(call);
        assert_eq!(error.assert_mentions("wh").code, "42704", "{call}");
        follow_hint(&rig.source, &error);
    }
}

#[test]
fn a_table_that_the_sync_does_not_have() {
    let rig = Setup::new(&format!("{BOOK} CREATE TABLE loan (id int);")).tables("{book}").define();
    rig.source.error("SELECT datasync.remove_table('dw', 'loan')").assert_mentions("loan");
    rig.source.error("SELECT datasync.add_table('dw', 'lone')").assert_mentions("lone");
    assert_eq!(rig.view("table_name", "tables", ""), ["public.book"]);
}

#[track_caller]
fn start_works_after_following_its_hint(rig: &Rig, setting: &str) {
    let error = rig.source.error("SELECT datasync.start('dw')");
    error.assert_mentions(setting);
    assert_eq!(rig.status("state"), "stopped");
    rig.source.run(error.hinted_statement());
    rig.source.cluster().restart();
    rig.launch();
    rig.converge();
}

#[test]
fn wal_level_too_low() {
    start_works_after_following_its_hint(
        &Setup::new(BOOK).server_setting("wal_level", "replica").define(),
        "wal_level",
    );
}

#[test]
fn no_free_slot() {
    let rig = Setup::new(BOOK).server_setting("max_replication_slots", "1").define();
    rig.source.run("SELECT pg_create_physical_replication_slot('standby')");
    start_works_after_following_its_hint(&rig, "max_replication_slots");
}

const LOAN: &str = "CREATE TABLE loan (id int PRIMARY KEY); INSERT INTO loan VALUES (1);";

fn without_books_at_the_target(settings: &str) -> Rig {
    Setup::new(&format!("{BOOK} {LOAN}"))
        .settings(settings)
        .target_script("CREATE TABLE loan (id int PRIMARY KEY)")
        .launch()
}

#[test]
fn a_missing_target_table_waits_for_the_ddl_in_status() {
    let rig = without_books_at_the_target("evolve_schema => true");
    rig.sync_the_rest();
    rig.source.run("INSERT INTO loan VALUES (2); DELETE FROM book WHERE id = 1;");
    rig.sync_the_rest();
    rig.assert_table_equal("loan");
    assert_eq!(rig.view("table_name", "tables", "AND state = 'missing'"), ["public.book"]);
    assert_eq!(rig.status("health"), "warn");
    assert_eq!(rig.target.value("SELECT to_regclass('book')"), "NULL", "the sidecar creates no table of the user's");

    let detail = rig.status("detail");
    let ddl: Vec<_> = statements_in(&detail).into_iter().filter(|statement| statement.starts_with("CREATE")).collect();
    assert!(!ddl.is_empty(), "no DDL in: {detail}");
    rig.target.run(&ddl.join("\n"));
    rig.until("tables", "table_name = 'public.book' AND state = 'streaming'");
    rig.converge();
}

#[test]
fn a_missing_target_table_fails_the_sync_under_fail() {
    let rig = without_books_at_the_target("policy => 'fail'");
    assert_eq!(rig.wait(), "failed");
    assert!(rig.status("detail").contains("book"));
    rig.fit_target();
    rig.start();
    rig.converge();
}

#[test]
fn a_missing_target_database() {
    let rig = Setup::new(BOOK).define();
    rig.source.run("DROP DATABASE target WITH (FORCE)");
    rig.launch();
    rig.until("status", r#"health <> 'ok' AND detail LIKE '%"target" does not exist%'"#);
}

fn with_a_pending_rename() -> (Rig, String) {
    let rig = Setup::new(BOOK).start();
    rig.source.run("ALTER TABLE book RENAME title TO heading");
    let id = rig.oldest_pending();
    (rig, id)
}

#[test]
fn an_id_that_is_already_decided() {
    let (rig, id) = with_a_pending_rename();
    rig.approve("note => 'first'");
    for function in ["approve", "reject"] {
        let error = rig.source.error(&format!("SELECT datasync.{function}({id}, note => 'second')"));
        follow_hint(&rig.source, error.assert_mentions("already"));
    }
    assert_eq!(rig.changes("note"), ["first"]);
}

#[test]
fn an_unknown_id() {
    let (rig, _) = with_a_pending_rename();
    follow_hint(&rig.source, rig.source.error("SELECT datasync.approve(987654)").assert_mentions("987654"));
}

#[test]
fn an_action_that_does_not_apply() {
    let (rig, id) = with_a_pending_rename();
    rig.source.error(&format!("SELECT datasync.approve({id}, action => 'widen')")).assert_mentions("keep");
    rig.source.error(&format!("SELECT datasync.reject({id})"));
    assert_eq!(rig.changes("status"), ["pending"]);
}

#[test]
fn a_decision_out_of_order() {
    let (rig, first) = with_a_pending_rename();
    rig.source.run("ALTER TABLE book DROP heading");
    let error = rig.source.error(&format!("SELECT datasync.approve({})", rig.pending("id")[1]));
    assert_eq!(rig.changes("status"), ["pending"; 2]);
    follow_hint(&rig.source, error.assert_mentions(&first));
}

#[test]
fn a_type_past_the_limits_is_refused() {
    for (fields, levels, cause) in [(1, 26, "nested more than 24 deep"), (11, 5, "more than 10000 parts")] {
        let rig = Setup::new("CREATE TABLE book (id int PRIMARY KEY); CREATE TYPE level0 AS (n int);")
            .tables("{book}")
            .start();
        for level in 1..levels {
            let fields: Vec<_> = (0..fields).map(|n| format!("f{n} level{}", level - 1)).collect();
            rig.source.run(&format!("CREATE TYPE level{level} AS ({})", fields.join(", ")));
        }
        rig.source.run(&format!("CREATE TABLE maze (id int PRIMARY KEY, way level{})", levels - 1));
        let refusal = rig.source.error("SELECT datasync.add_table('dw', 'maze')").to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
