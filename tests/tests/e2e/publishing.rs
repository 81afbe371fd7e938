//! What PostgreSQL publishes, and what it lets a role do, where its versions differ. Each test holds on all of them.

use datasync_tests::{Setup, literal, statements_in};

use crate::fixtures::{BOOK, EVOLVING, hold};

const READING: &str = "
    CREATE TABLE reading (id int PRIMARY KEY, level int) PARTITION BY RANGE (id);
    CREATE TABLE reading_low PARTITION OF reading FOR VALUES FROM (0) TO (100);
    CREATE TABLE spare (LIKE reading INCLUDING ALL);";
const ATTACH: &str = "ALTER TABLE reading ATTACH PARTITION spare FOR VALUES FROM (100) TO (200);";

/// On 14 the stream remembers that a table which it has passed over isn't published.
#[test]
fn a_table_that_was_written_to_streams_once_it_is_attached() {
    let rig = Setup::new(READING).tables("{reading}").settings(EVOLVING).start();
    rig.source.run("INSERT INTO spare VALUES (100, 1)");
    rig.sync();
    rig.source.run(ATTACH);
    rig.converge();
    rig.source.run("INSERT INTO reading VALUES (101, 2); UPDATE reading SET level = 9 WHERE id = 100;");
    rig.converge();
}

/// It brings no rows, so there is no change and no backfill to set things right.
#[test]
fn a_table_that_was_emptied_streams_from_the_statement_that_attaches_it() {
    let rig = Setup::new(READING).tables("{reading}").start();
    rig.source.run("INSERT INTO spare VALUES (100, 1); TRUNCATE spare;");
    rig.sync();
    rig.source.run(&format!("BEGIN; {ATTACH} INSERT INTO reading VALUES (101, 2); COMMIT;"));
    rig.converge();
    assert_eq!((rig.changes("kind").len(), rig.target.count("reading")), (0, 1));
}

#[test]
fn a_detached_table_no_longer_reaches_the_target() {
    let rig = Setup::new(READING).tables("{reading}").settings("on_truncate => 'mirror'").start();
    rig.source.run("INSERT INTO reading VALUES (1, 1)");
    rig.sync();
    rig.source.run("ALTER TABLE reading DETACH PARTITION reading_low; INSERT INTO reading_low VALUES (2, 2);");
    rig.sync();
    assert_eq!(rig.target.count("reading"), 0);
}

/// On 14 and 15, a change from before the publication would wedge the slot for good.
#[test]
fn writes_between_the_publication_and_the_slot_do_not_wedge_the_stream() {
    let rig = Setup::new(BOOK).define();
    let mut writer = crate::fixtures::hold(&rig.source, "INSERT INTO book VALUES (4, 'Kim', 1)");
    rig.launch();
    rig.source.until("SELECT count(*) = 1 FROM pg_replication_slots");
    rig.source.run("UPDATE book SET pages = 0 WHERE id = 1");
    writer.run("UPDATE book SET pages = 2 WHERE id = 4; COMMIT");
    rig.converge();
    rig.sidecar.restart();
    rig.source.run("DELETE FROM book WHERE id = 2");
    rig.converge();
}

/// On 18, FULL refuses updates unless stored generated columns are published.
#[test]
fn full_identity_and_a_stored_generated_column_leave_a_table_writable() {
    let double = "double int GENERATED ALWAYS AS (level * 2) STORED";
    let schema = format!(
        "CREATE TABLE keyless ({double}, level int);
         CREATE TABLE whole (level int PRIMARY KEY, {double}); ALTER TABLE whole REPLICA IDENTITY FULL;
         CREATE TABLE computed_key (level int, {double} PRIMARY KEY);
         CREATE TABLE later (level int);"
    );
    let rig = Setup::new(&schema).settings(EVOLVING).start();
    rig.source.run(&format!("ALTER TABLE later ADD {double}"));
    for table in ["keyless", "whole", "computed_key", "later"] {
        rig.source.run(&format!("INSERT INTO {table} (level) VALUES (1), (2), (3)"));
        rig.sync();
        rig.source.run(&format!("UPDATE {table} SET level = 9 WHERE level = 1; DELETE FROM {table} WHERE level = 2;"));
    }
    rig.converge();
}

#[test]
fn the_hint_for_skipping_triggers_works_on_this_version() {
    let rig = Setup::new(BOOK).settings(EVOLVING).define();
    rig.target.run(
        "CREATE ROLE clerk LOGIN; GRANT CREATE ON DATABASE target TO clerk; ALTER TABLE book OWNER TO clerk;
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'fired'; END $$;
         CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON book FOR EACH ROW EXECUTE FUNCTION refuse();",
    );
    rig.call("alter_sync", &format!("sink => {}", literal(&rig.target.conninfo_as("clerk"))));
    rig.launch();
    assert_eq!(rig.wait(), "failed");
    let detail = rig.status("detail");
    let hint = statements_in(&detail)[0];
    assert!(hint.starts_with(if rig.target.cluster().major() < 15 { "ALTER ROLE" } else { "GRANT SET" }), "{hint}");
    let fix = rig.source.value("SELECT fix FROM datasync.check_sync('dw') WHERE problem LIKE '%may not skip%'");
    assert_eq!(statements_in(&fix), [hint]);

    rig.target.run(hint);
    rig.start();
    rig.converge();
    rig.source.run("ALTER TABLE book ADD isbn text; UPDATE book SET isbn = 'x';");
    rig.converge();
}

/// The server would end such a migration at once, as a deadlock.
#[test]
fn a_tables_identity_is_not_awaited_under_a_lock_that_its_writer_would_need_for_a_migration() {
    const WATCH: &str = "
        DO $$ DECLARE locks bigint; BEGIN
            WHILE locks IS NULL LOOP
                SELECT count(*) INTO locks FROM pg_locks WHERE relation = 'memo'::regclass
                GROUP BY pid HAVING bool_or(mode = 'AccessExclusiveLock' AND NOT granted);
            END LOOP;
            ASSERT locks = 1, 'the sidecar holds a lock while it waits for a stronger one';
        END $$";
    let rig = Setup::new(&format!("{BOOK} CREATE TABLE memo (body text)")).tables("{book}").start();
    rig.target.run("CREATE TABLE IF NOT EXISTS memo (body text)");
    for function in ["add_table", "remove_table"] {
        rig.stop();
        rig.call(function, "'memo'");
        let mut writer = hold(&rig.source, "INSERT INTO memo VALUES ('open')");
        rig.call("start", "");
        rig.source.run(WATCH);
        writer.run("COMMIT");
        rig.sync();
    }
}
