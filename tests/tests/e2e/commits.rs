//! Writes and commits at a PostgreSQL target, which go in pipelines.

use datasync_tests::{Load, Setup};

use crate::fixtures::{JOURNAL, journal_entry};

/// Notes whether each commit of the checkpoint waits for the disk.
const WITNESS: &str = "
    CREATE SCHEMA witness;
    CREATE TABLE witness.commit (lsn pg_lsn, waits boolean);
    CREATE FUNCTION witness.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO witness.commit VALUES (NEW.lsn, current_setting('synchronous_commit') <> 'off');
        RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER note AFTER UPDATE ON datasync.checkpoint INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION witness.note();
    ALTER TABLE datasync.checkpoint ENABLE ALWAYS TRIGGER note;";

#[test]
fn the_slot_is_confirmed_only_as_far_as_a_commit_that_waited_for_the_disk() {
    let rig = Setup::new(JOURNAL).start();
    rig.target.run(WITNESS);
    let stored = |lsn: &str| format!("SELECT EXISTS (SELECT FROM witness.commit WHERE waits AND lsn = '{lsn}')");
    let load = Load::start(&rig.source, journal_entry);
    for _ in 0..3 {
        let (written, slot) = (rig.source.value("SELECT pg_current_wal_lsn()"), "FROM pg_replication_slots");
        rig.source.until(&format!("SELECT confirmed_flush_lsn > '{written}' {slot}"));
        let confirmed = rig.source.value(&format!("SELECT confirmed_flush_lsn {slot}"));
        assert_eq!(rig.target.value(&stored(&confirmed)), "t", "{confirmed}");
    }
    rig.target.until("SELECT bool_or(NOT waits) FROM witness.commit");
    load.finish();
    rig.sync();
    rig.assert_synced_tables_equal();
}

#[test]
fn a_prepared_write_does_not_round_a_value_for_a_column_that_was_narrowed() {
    let rig = Setup::new("CREATE TABLE rate (id int PRIMARY KEY, value numeric(10,4))").start();
    rig.source.run("INSERT INTO rate VALUES (1, 1.5)");
    rig.target.until("SELECT count(*) = 1 FROM rate");
    rig.target.run("ALTER TABLE rate ALTER value TYPE numeric(10,1)");
    rig.source.run("INSERT INTO rate VALUES (2, 1.2345)");
    rig.target.until("SELECT count(*) = 2 FROM rate");
    assert_eq!(rig.target.lines("SELECT * FROM rate ORDER BY id"), ["1|1.5", "2|NULL"]);
    rig.until("status", "detail LIKE '%rate.value is missing%'");
}

#[test]
fn a_transaction_may_need_more_statements_than_stay_prepared() {
    let each = |statement: &str| format!("SELECT format('{statement}', n) FROM generate_series(1, 100) n \\gexec\n");
    let rig = Setup::new(&each("CREATE TABLE t%s (id int PRIMARY KEY, note text)")).start();
    for id in 1..=3 {
        let (before, oldest) = (id - 1, id - 2);
        let writes = format!(
            "INSERT INTO t%1$s VALUES ({id}); UPDATE t%1$s SET note = %1$s WHERE id = {before}; DELETE FROM t%1$s WHERE id = {oldest}"
        );
        rig.source.run(&format!("BEGIN;\n{}COMMIT;", each(&writes)));
        rig.target.until(&format!("SELECT max(id) = {id} FROM t100"));
    }
    rig.converge();
    assert!(!rig.sidecar.log().contains("trying again"), "{}", rig.sidecar.log());
}

#[test]
fn a_refusal_names_its_table_among_the_others_and_commits_none_of_them() {
    let tables = ["early", "picky", "late"];
    let each = |statement: &str| tables.map(|table| statement.replace('#', table)).join("; ");
    let rig = Setup::new(&each("CREATE TABLE # (id int PRIMARY KEY, note text)")).start();
    rig.target.run(
        "CREATE SCHEMA own;
         CREATE FUNCTION own.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING ERRCODE = NEW.note; END $$;
         CREATE TRIGGER refuse BEFORE INSERT ON picky FOR EACH ROW EXECUTE FUNCTION own.refuse();",
    );
    // With its commit or on its own, as plain values or a COPY, and with an error that halving might mend or one that it can't.
    for (rows, code) in [(1, "23514"), (1, "P0001"), (300, "23514"), (300, "P0001"), (9000, "23514"), (9000, "P0001")] {
        rig.target.run("ALTER TABLE picky ENABLE ALWAYS TRIGGER refuse");
        let insert = each(&format!("INSERT INTO # SELECT n, '{code}' FROM generate_series(1, {rows}) n"));
        rig.source.run(&format!("BEGIN; {insert}; COMMIT"));
        rig.until("status", "state = 'failed'");
        let detail = rig.status("detail");
        assert!(
            detail.starts_with("could not write to target table public.picky: ") && detail.contains(code),
            "{detail}"
        );
        assert_eq!(rig.view("table_name, message LIKE '%: no'", "errors", ""), ["public.picky|t"]);
        assert_eq!(tables.map(|table| rig.target.count(table)), [0; 3]);

        rig.target.run("ALTER TABLE picky DISABLE TRIGGER refuse");
        rig.start();
        rig.sync();
        assert_eq!(tables.map(|table| rig.target.count(table)), [rows; 3]);
        rig.source.run(&each("DELETE FROM #"));
        rig.sync();
    }
}
