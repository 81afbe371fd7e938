//! Capture under each isolation level, beside other transactions, and through savepoints and two-phase commit.

use datasync_tests::{Capture, capture};

use crate::fixtures::hold;
use crate::garden::{BLOOM, PLANT, WEEDING, careful, commit, settle_equal, sorted_changes};

/// The migration's snapshot is older than another connection's DDL on the same table.
#[track_caller]
fn an_old_snapshot_records_only_its_own_change(level: &str) {
    let rig = careful(PLANT);
    let mut migration = hold(&rig.source, &format!("SET TRANSACTION ISOLATION LEVEL {level}; SELECT 1"));
    rig.source.run("ALTER TABLE plant ADD soil text");
    migration.run("ALTER TABLE plant RENAME name TO label; INSERT INTO plant VALUES (3, 'iris', 70, 'clay'); COMMIT");
    assert_eq!(rig.changes("kind, column_name"), ["add_column|soil", "rename_column|name"]);
    settle_equal(&rig);
    assert_eq!(rig.changes("status"), ["applied"; 2]);
}

#[test]
fn read_committed() {
    an_old_snapshot_records_only_its_own_change("READ COMMITTED");
}

#[test]
fn repeatable_read() {
    an_old_snapshot_records_only_its_own_change("REPEATABLE READ");
}

#[test]
fn serializable() {
    an_old_snapshot_records_only_its_own_change("SERIALIZABLE");
}

#[test]
fn a_snapshot_older_than_the_tables_place_in_the_sync_still_records() {
    let rig = careful(PLANT);
    let mut migration = hold(&rig.source, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    rig.source.run("CREATE TABLE tool (id int PRIMARY KEY, name text)");
    migration.run("ALTER TABLE tool DROP name; COMMIT");
    assert_eq!(rig.changes("kind"), ["add_table", "drop_column"]);
}

#[test]
fn unrelated_serializable_migrations_both_commit() {
    let rig = careful(&format!("{PLANT} {WEEDING}"));
    let begin = || hold(&rig.source, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT 1");
    let (mut first, mut second) = (begin(), begin());
    for column in ["a", "b"] {
        first.run(&format!("ALTER TABLE plant ADD {column} int"));
        second.run(&format!("ALTER TABLE weeding ADD {column} int"));
    }
    first.run("COMMIT");
    second.run("COMMIT");
    let warnings: Vec<_> = [first.notices(), second.notices()].concat();
    assert!(warnings.iter().all(|notice| notice.severity == "NOTICE"), "{warnings:?}");
    assert_eq!(rig.pending("kind"), ["add_column"; 4]);
    settle_equal(&rig);
}

#[test]
fn a_type_is_altered_beside_an_open_migration_of_its_table() {
    let rig = careful(BLOOM);
    let mut migration = hold(&rig.source, "ALTER TABLE bloom ADD scent text");
    rig.source.run("ALTER TYPE shade ADD VALUE 'cream'");
    migration.run("COMMIT");
    rig.source.run("INSERT INTO bloom VALUES (3, 'cream', 'sweet')");
    settle_equal(&rig);
    assert_eq!(sorted_changes(&rig, "kind"), ["add_column", "add_enum_value"]);
}

#[test]
fn a_table_is_altered_beside_an_open_change_to_its_type() {
    let rig = careful(BLOOM);
    let mut migration = hold(&rig.source, "ALTER TYPE shade ADD VALUE 'cream'");
    rig.source.run("ALTER TABLE bloom ADD scent text");
    migration.run("COMMIT");
    rig.source.run("INSERT INTO bloom VALUES (3, 'cream', 'sweet')");
    settle_equal(&rig);
    assert_eq!(sorted_changes(&rig, "kind"), ["add_column", "add_enum_value"]);
}

#[test]
fn a_comparison_beside_an_open_migration_does_not_hide_it_from_the_next() {
    let rig = careful(PLANT);
    rig.sidecar.kill();
    rig.source.run("VACUUM FULL plant");
    let mut migration = hold(&rig.source, "ALTER TABLE plant ADD soil text");
    rig.source.run("SELECT datasync.note_changes()");
    migration.run("COMMIT; ALTER TABLE plant ADD sun int");
    if capture() == Capture::Library {
        assert_eq!(sorted_changes(&rig, "column_name"), ["soil", "sun"]);
    }
    rig.sidecar.start();
    settle_equal(&rig);
    assert_eq!(sorted_changes(&rig, "column_name"), ["soil", "sun"]);
}

#[test]
fn a_prepared_migration_counts_when_it_commits() {
    let rig = careful(&format!("{PLANT} {WEEDING}"));
    rig.source.run(
        "BEGIN; ALTER TABLE plant DROP height; INSERT INTO plant VALUES (3, 'iris'); PREPARE TRANSACTION 'm';
         DELETE FROM weeding WHERE bed = 'east';",
    );
    rig.sync();
    rig.assert_table_equal("weeding");
    assert_eq!(rig.changes("kind"), [""; 0]);
    rig.source.run("COMMIT PREPARED 'm'");
    rig.park();
    assert_eq!(rig.pending("kind"), ["drop_column"]);
    settle_equal(&rig);
}

#[test]
fn a_prepared_migration_that_is_rolled_back_leaves_nothing() {
    let rig = careful(PLANT);
    rig.source.run(
        "BEGIN; ALTER TABLE plant DROP height; PREPARE TRANSACTION 'm'; ROLLBACK PREPARED 'm';
         UPDATE plant SET height = 0;",
    );
    rig.converge();
    assert_eq!(rig.changes("kind"), [""; 0]);
}

#[test]
fn a_prepared_migration_can_carry_its_approval_across_a_restart() {
    let rig = careful(PLANT);
    rig.source.run(
        "BEGIN; ALTER TABLE plant DROP height; SELECT datasync.approve(id) FROM datasync.pending_approvals;
         PREPARE TRANSACTION 'm';",
    );
    rig.source.cluster().restart();
    rig.source.run("COMMIT PREPARED 'm'; INSERT INTO plant VALUES (3, 'iris');");
    rig.converge();
}

#[test]
fn only_what_a_savepoint_keeps_is_recorded() {
    let rig = careful(PLANT);
    commit(
        &rig,
        "ALTER TABLE plant ADD soil text;
         SAVEPOINT a; ALTER TABLE plant DROP soil, DROP name; INSERT INTO plant VALUES (3, 70); ROLLBACK TO a;
         SAVEPOINT b; ALTER TABLE plant RENAME height TO cm; RELEASE b;
         INSERT INTO plant VALUES (4, 'rue', 50, 'sand')",
    );
    assert_eq!(sorted_changes(&rig, "kind, column_name"), ["add_column|soil", "rename_column|height"]);
    settle_equal(&rig);
}

#[test]
fn a_rewrite_that_a_savepoint_undoes_is_forgotten() {
    let rig = careful(PLANT);
    let statements = "SAVEPOINT a; ALTER TABLE plant ALTER height TYPE int USING 0; ROLLBACK TO a;
                      ALTER TABLE plant ALTER height TYPE bigint";
    assert_eq!(rig.preview(statements, "kind"), ["widen_type"]);
}
