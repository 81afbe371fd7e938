//! A PostgreSQL target that is locked or loses a table, and what the sync may create there.

use datasync_tests::{Rig, Setup, until};

use crate::fixtures::{BOOK, EVOLVING, columns_of, hold, until_blocked};
use crate::garden::{PLANT, commit, evolving};

#[test]
fn altering_a_busy_table_gives_way_and_tries_again() {
    let rig = Setup::new(BOOK).settings(EVOLVING).start();
    let report = hold(&rig.target, "SELECT count(*) FROM book");
    rig.source.run("ALTER TABLE book ADD isbn text; UPDATE book SET isbn = id;");
    until_blocked(&rig.target);
    // This reader queues behind the ALTER, and would stay there for as long as the report runs.
    assert_eq!(rig.target.count("book"), 3);
    until("a second attempt", || rig.target.cluster().log().matches("due to lock timeout").count() >= 2);
    rig.until("status", "state <> 'failed' AND detail LIKE '%lock%'");
    drop(report);
    rig.converge();
}

#[test]
fn a_blocked_target_does_not_time_the_walsender_out() {
    let rig = Setup::new(BOOK).server_setting("wal_sender_timeout", "4s").start();
    let lock = hold(&rig.target, "LOCK book");
    // Enough to fill every queue between the socket and the target.
    rig.source.run(
        "SELECT format('INSERT INTO book VALUES (%s, repeat(''long '', 200000))', n) FROM generate_series(10, 70) n \\gexec",
    );
    until_blocked(&rig.target);
    let two_timeouts_later = rig.source.value("SELECT now() + '8 s'");
    rig.source.until(&format!("SELECT bool_or(reply_time > '{two_timeouts_later}') FROM pg_stat_replication"));
    drop(lock);
    rig.converge();
    assert!(!rig.source.cluster().log().contains("replication timeout"));
}

#[test]
fn the_sync_creates_only_its_own_tables() {
    let rig = Setup::new(BOOK).settings(EVOLVING).start();
    rig.source.run("UPDATE book SET pages = 0");
    rig.converge();
    let tables = "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= 16384 ORDER BY 1";
    assert_eq!(rig.target.lines(tables), ["book", "datasync.checkpoint", "datasync.writers"]);
}

#[test]
fn target_ddl_can_be_run_again_and_destroys_nothing() {
    let rig =
        Setup::new(&format!("CREATE TYPE cover AS ENUM ('soft'); {BOOK} ALTER TABLE book ADD cover cover;")).define();
    let statements = rig.target_ddl();
    assert!(statements.iter().all(|statement| statement.ends_with(';')), "{statements:?}");
    rig.target.run("INSERT INTO book (id) VALUES (99)");
    rig.target.run(&statements.join("\n"));
    assert_eq!(rig.target.count("book"), 1);
    assert_eq!(columns_of(&rig.target, "book"), columns_of(&rig.source, "book"));
}

#[test]
fn target_ddl_has_the_type_that_an_adopted_column_is_to_get() {
    let rig = evolving(PLANT);
    commit(&rig, "CREATE TYPE habit AS ENUM ('low'); ALTER TABLE plant ALTER height TYPE habit USING 'low'");
    rig.park();
    rig.approve("action => 'adopt', confirm => true");
    rig.source.run("ALTER TYPE habit ADD VALUE 'tall'");
    rig.source.run("CREATE TABLE tree (id int PRIMARY KEY, habit habit)");
    rig.fit_target();
    assert_eq!(rig.target.value("SELECT enum_range(NULL::habit)"), "{low,tall}");
}

#[test]
fn target_ddl_does_not_widen_a_column_that_has_yet_to_get_its_type() {
    let rig = evolving("CREATE TABLE bed (id int PRIMARY KEY, dug date)");
    commit(&rig, "ALTER TABLE bed ALTER dug TYPE int USING 1");
    rig.park();
    rig.approve("action => 'adopt', confirm => true");
    commit(&rig, "ALTER TABLE bed ALTER dug TYPE bigint; INSERT INTO bed VALUES (1, 5000000000)");
    assert_eq!(rig.target_ddl(), [""; 0]);
    rig.target.run("ALTER TABLE bed ALTER dug TYPE int USING NULL");
    rig.source.until("SELECT state = 'running' FROM datasync.status");
    rig.converge();
}

#[test]
fn target_ddl_says_when_it_has_to_assume_an_empty_target() {
    let rig = Setup::new(BOOK).define();
    let notices = rig.source.notices("SELECT datasync.target_ddl('dw')");
    assert!(notices.iter().any(|notice| notice.mentions("empty")), "{notices:?}");
}

/// A sync whose target was altered by `ddl`, so that `book` missed a delete and an update.
fn lapsed(ddl: &str) -> Rig {
    let rig = Setup::new(BOOK).start();
    rig.target.run(ddl);
    rig.sync_the_rest();
    assert_eq!(rig.view("state", "tables", ""), ["missing"]);
    rig.source.run("DELETE FROM book WHERE id = 2; UPDATE book SET pages = 1");
    rig.sync_the_rest();
    rig
}

#[test]
fn a_table_that_comes_back_catches_up_on_deletes() {
    for ddl in ["ALTER TABLE book RENAME TO volume", "ALTER TABLE book RENAME id TO number"] {
        let rig = lapsed(ddl);
        rig.source.run(ddl);
        rig.park();
        rig.approve("action => 'rename'");
        rig.converge();
        assert_eq!(rig.status("health"), "ok", "{ddl}");
    }
    let rig = lapsed("ALTER TABLE book RENAME TO volume");
    rig.target.run("ALTER TABLE volume RENAME TO book");
    rig.converge();
}

#[test]
fn another_table_of_a_missing_ones_name_keeps_its_rows() {
    let rig = lapsed("ALTER TABLE book RENAME TO volume");
    rig.target.run("BEGIN; CREATE TABLE book (LIKE volume INCLUDING ALL); INSERT INTO book VALUES (7); COMMIT");
    rig.sync();
    assert_eq!(rig.delivered("book", "id"), ["1", "3", "7"]);
    assert_eq!(rig.status("health, next_step LIKE '%resync%'"), "warn|t");
}

#[test]
fn a_table_that_comes_back_keeps_what_a_truncate_retained() {
    let rig = lapsed("ALTER TABLE book RENAME TO volume");
    rig.source.run("TRUNCATE book");
    rig.park();
    rig.approve("action => 'retain'");
    rig.sync_the_rest();
    rig.target.run("ALTER TABLE volume RENAME TO book");
    rig.sync();
    assert_eq!(rig.delivered("book", "id"), ["1", "2", "3"]);
}
