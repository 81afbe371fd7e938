//! `kill -9` of the sidecar loses nothing and repeats nothing.

use datasync_tests::{Load, Setup};

use crate::fixtures::{BOOK, EVOLVING, JOURNAL, hold, journal_entry, stall_insert, until_blocked};

const METER: &str = "
    CREATE TABLE meter (id int PRIMARY KEY, reading bigint);
    INSERT INTO meter SELECT n, 0 FROM generate_series(1, 6000) n;";

#[test]
fn during_the_stream() {
    let rig = Setup::new(JOURNAL).start();
    let load = Load::start(&rig.source, journal_entry);
    for _ in 0..8 {
        rig.target.until(&format!("SELECT total > {} FROM counter", load.rounds()));
        rig.sidecar.restart();
    }
    let rounds = load.finish();
    rig.converge();
    assert_eq!(rig.target.count("journal"), rounds);
}

#[test]
fn in_the_middle_of_writing_a_transaction() {
    let rig = Setup::new(JOURNAL).start();
    let stall = stall_insert(&rig.target, "journal", "NEW.n = 700");
    rig.source.run("INSERT INTO journal SELECT generate_series(1, 1000)");
    until_blocked(&rig.target);
    rig.sidecar.restart();
    drop(stall);
    rig.converge();
}

#[test]
fn after_the_target_commits_and_before_the_slot_hears_of_it() {
    let rig = Setup::new(JOURNAL).start();
    // A deferred trigger holds the target inside COMMIT, which it completes unless it notices that the sidecar has died.
    rig.target.run(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN SET LOCAL lock_timeout = 0; SET LOCAL client_connection_check_interval = 0;
                       PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON journal INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall();
         ALTER TABLE journal ENABLE ALWAYS TRIGGER stall;",
    );
    let stall = hold(&rig.target, "SELECT pg_advisory_xact_lock(1)");
    rig.source.run("INSERT INTO journal VALUES (1)");
    until_blocked(&rig.target);
    rig.sidecar.kill();
    drop(stall);
    rig.target.until("SELECT count(*) = 1 FROM journal");
    rig.sidecar.start();
    rig.source.run("INSERT INTO journal VALUES (2)");
    rig.converge();
}

#[test]
fn during_the_copy_while_the_application_writes() {
    let rig = Setup::new(&format!("{METER} {JOURNAL}")).settings("copy_rate => 300").launch();
    let load = Load::start(&rig.source, |n| {
        format!("UPDATE meter SET reading = reading + 1 WHERE id = {}; {}", n * 977 % 6000, journal_entry(n))
    });
    for _ in 0..3 {
        let copied = rig.target.count("meter WHERE reading = 0");
        rig.target.until(&format!("SELECT count(*) > {copied} FROM meter WHERE reading = 0"));
        rig.sidecar.kill();
        assert!(rig.target.count("meter") < 6000, "the copy ended before the kill");
        rig.sidecar.start();
    }
    rig.call("alter_sync", "copy_rate => 0");
    load.finish();
    rig.converge();
}

#[test]
fn the_copy_resumes_where_it_was() {
    let rig = Setup::new(METER).settings("copy_rate => 300").launch();
    rig.until("tables", "rows_copied >= 900");
    rig.sidecar.kill();
    assert!(rig.target.count("meter") < 6000, "the copy ended before the kill");
    // Starting over would repair this row.
    assert_eq!(rig.target.value("UPDATE meter SET reading = -1 WHERE id = 1 RETURNING id"), "1");
    rig.call("alter_sync", "copy_rate => 0");
    rig.sidecar.start();
    rig.sync();
    assert_eq!(rig.target.value("SELECT count(*), sum(reading) FROM meter"), "6000|-1");
}

#[test]
fn during_the_copy_of_a_keyless_table() {
    let rig = Setup::new(&format!("{JOURNAL} INSERT INTO journal SELECT generate_series(1, 50000);")).define();
    let stall = stall_insert(&rig.target, "journal", "NEW.n = 49000");
    rig.launch();
    until_blocked(&rig.target);
    rig.sidecar.restart();
    drop(stall);
    rig.converge();
}

#[test]
fn while_altering_the_target() {
    let rig = Setup::new(BOOK).settings(EVOLVING).start();
    let reader = hold(&rig.target, "SELECT count(*) FROM book");
    rig.source.run("ALTER TABLE book ADD isbn text; UPDATE book SET isbn = id;");
    until_blocked(&rig.target);
    rig.sidecar.kill();
    drop(reader);
    rig.sidecar.start();
    rig.converge();
    assert_eq!(rig.changes("kind, status"), ["add_column|applied"]);
}

#[test]
fn during_a_backfill() {
    let rig = Setup::new(METER).settings(EVOLVING).settings("auto_backfill => true").start();
    rig.call("alter_sync", "copy_rate => 300");
    rig.source.run("ALTER TABLE meter ADD unit text DEFAULT 'kWh'");
    rig.target.until("SELECT count(unit) > 0 FROM meter");
    rig.sidecar.kill();
    assert!(rig.target.count("meter WHERE unit IS NULL") > 0, "the backfill ended before the kill");
    rig.call("alter_sync", "copy_rate => 0");
    rig.sidecar.start();
    rig.converge();
}
