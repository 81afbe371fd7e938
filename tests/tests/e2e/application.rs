//! Publishing a table must not break the application, whatever DDL does to the table afterwards.

use std::thread;

use datasync_tests::{Rig, Setup};

use crate::fixtures::{hold, until_blocked};
use crate::garden::{HARVEST, PLANT, WEEDING, careful, commit, evolving, settle_equal};

const BY_NAME: &str = "
    ALTER TABLE plant DROP CONSTRAINT plant_pkey, ALTER name SET NOT NULL;
    CREATE UNIQUE INDEX by_name ON plant (name); ALTER TABLE plant REPLICA IDENTITY USING INDEX by_name;";

fn identity(rig: &Rig, table: &str) -> String {
    rig.source.value(&format!("SELECT relreplident FROM pg_class WHERE oid = '{table}'::regclass"))
}

/// With no sidecar, `plant` takes updates and deletes in the very transaction that runs `ddl`.
#[track_caller]
fn still_takes_writes(schema: &str, ddl: &str, expected: &[&str]) {
    let rig = careful(schema);
    rig.sidecar.kill();
    commit(&rig, &format!("{ddl}; UPDATE plant SET height = 0; DELETE FROM plant WHERE name = 'moss'"));
    rig.sidecar.start();
    settle_equal(&rig);
    assert_eq!(rig.changes("kind"), expected);
}

#[test]
fn the_primary_key_goes_with_its_column() {
    still_takes_writes(PLANT, "ALTER TABLE plant DROP id", &["drop_column", "change_key"]);
}

#[test]
fn the_primary_key_becomes_deferrable() {
    let ddl =
        "ALTER TABLE plant DROP CONSTRAINT plant_pkey, ADD PRIMARY KEY (id) DEFERRABLE; UPDATE plant SET id = id + 1";
    still_takes_writes(PLANT, ddl, &["change_key"]);
}

#[test]
fn the_identity_index_is_dropped() {
    still_takes_writes(&format!("{PLANT} {BY_NAME}"), "DROP INDEX by_name", &["change_key"]);
}

#[test]
fn the_identity_is_set_to_nothing() {
    still_takes_writes(PLANT, "ALTER TABLE plant REPLICA IDENTITY NOTHING", &[]);
}

#[test]
fn the_identity_is_set_to_full_which_flags_every_column_as_key() {
    still_takes_writes(PLANT, "ALTER TABLE plant REPLICA IDENTITY FULL; UPDATE plant SET id = id + 10", &[]);
}

#[test]
fn the_primary_key_is_dropped_and_put_back() {
    let ddl = "ALTER TABLE plant DROP CONSTRAINT plant_pkey; UPDATE plant SET id = id + 10;
               ALTER TABLE plant ADD PRIMARY KEY (id)";
    still_takes_writes(PLANT, ddl, &[]);
}

#[test]
fn rows_share_a_key_while_the_primary_key_is_away() {
    let rig = careful(PLANT);
    commit(
        &rig,
        "ALTER TABLE plant DROP CONSTRAINT plant_pkey; UPDATE plant SET id = id + 1;
         ALTER TABLE plant ADD PRIMARY KEY (id)",
    );
    settle_equal(&rig);
}

#[test]
fn full_is_undone_when_a_key_returns() {
    let rig = careful(PLANT);
    let notices = rig.source.notices("ALTER TABLE plant DROP CONSTRAINT plant_pkey");
    assert!(notices.iter().any(|notice| notice.mentions("REPLICA IDENTITY FULL")), "{notices:?}");
    assert_eq!(identity(&rig, "plant"), "f");
    rig.source.run("ALTER TABLE plant ADD PRIMARY KEY (name)");
    assert_eq!(identity(&rig, "plant"), "d");
}

#[test]
fn full_that_the_owner_chose_stays() {
    let rig = careful(&format!("{PLANT} ALTER TABLE plant REPLICA IDENTITY FULL;"));
    rig.source.run("ALTER TABLE plant DROP CONSTRAINT plant_pkey; ALTER TABLE plant ADD PRIMARY KEY (name);");
    assert_eq!(identity(&rig, "plant"), "f");
}

#[test]
fn a_partitioned_table_loses_its_key_in_every_partition() {
    let rig = careful(HARVEST);
    commit(&rig, "ALTER TABLE harvest DROP CONSTRAINT harvest_pkey; UPDATE harvest SET kg = 0");
    settle_equal(&rig);
}

#[test]
fn a_later_heir_of_a_keyless_table_takes_updates() {
    let rig = Setup::new(WEEDING).tables("{weeding}").start();
    commit(
        &rig,
        "CREATE TABLE hoeing () INHERITS (weeding); INSERT INTO hoeing VALUES ('far', 1); UPDATE weeding SET weeds = 0",
    );
    rig.sync();
    rig.assert_target("weeding", "bed, weeds", &["east|0", "east|0", "west|0"]);
    assert_eq!(identity(&rig, "hoeing"), "d");
}

#[test]
fn migrations_that_make_tables_do_not_touch_the_publication_or_wait_for_each_other() {
    let rig = evolving(PLANT);
    let mut first = hold(&rig.source, "CREATE TABLE hoe (id int PRIMARY KEY)");
    assert_eq!(first.value("SELECT count(*) FROM pg_publication_rel WHERE prrelid = 'hoe'::regclass"), "0");
    rig.source.run("CREATE TABLE rake (id int PRIMARY KEY); INSERT INTO rake VALUES (1);");
    rig.settle();
    first.run("INSERT INTO hoe VALUES (1); COMMIT");
    rig.settle();
    rig.assert_equal();
}

#[test]
fn publishing_a_busy_table_does_not_queue_the_application() {
    let rig = evolving(PLANT);
    rig.sidecar.kill();
    rig.source.run("CREATE TABLE hoe (id int PRIMARY KEY)");
    rig.fit_target();
    let mut upkeep = hold(&rig.source, "LOCK hoe IN SHARE UPDATE EXCLUSIVE MODE");
    rig.sidecar.start();
    until_blocked(&rig.source);
    rig.source.run("INSERT INTO hoe VALUES (1); ALTER TABLE plant ADD soil text;");
    upkeep.run("COMMIT");
    rig.converge();
}

#[test]
fn the_publication_is_made_once_and_has_no_column_lists_or_filters() {
    let rig = careful(PLANT);
    let publication = || rig.source.value("SELECT oid, pubviaroot, puballtables FROM pg_publication");
    let first = publication();
    rig.source.run("ALTER TABLE plant ADD soil text");
    rig.reject();
    rig.stop();
    rig.source.run("ALTER TABLE plant DROP soil, ALTER height TYPE bigint; CREATE TABLE hoe (id int);");
    rig.start();
    settle_equal(&rig);
    assert_eq!(publication(), first);
    // PostgreSQL 14 has none of these.
    if rig.source.cluster().major() >= 15 {
        assert_eq!(rig.source.count("pg_publication_rel WHERE prattrs IS NOT NULL OR prqual IS NOT NULL"), 0);
        assert_eq!(rig.source.count("pg_publication_namespace"), 0);
    }
}

#[test]
fn a_synced_table_cannot_become_unlogged() {
    let rig = careful(PLANT);
    assert_eq!(rig.source.error("ALTER TABLE plant SET UNLOGGED").code, "55000");
    rig.source.run("UPDATE plant SET height = 0");
    rig.converge();
}

#[test]
fn updates_are_refused_only_while_a_concurrent_drop_of_the_identity_index_waits() {
    let rig = careful(&format!("{PLANT} {BY_NAME}"));
    let reader = hold(&rig.source, "SELECT count(*) FROM plant");
    thread::scope(|scope| {
        scope.spawn(|| rig.source.run("DROP INDEX CONCURRENTLY by_name"));
        rig.source.until("SELECT NOT indisvalid FROM pg_index WHERE indexrelid = 'by_name'::regclass");
        assert_eq!(rig.source.error("UPDATE plant SET height = 0").code, "55000");
        drop(reader);
    });
    rig.source.run("UPDATE plant SET height = 0");
    settle_equal(&rig);
    assert_eq!(rig.changes("kind"), ["change_key"]);
}

#[test]
fn wait_job_does_not_hold_up_an_index_build() {
    let rig = careful(PLANT);
    rig.sidecar.kill();
    let job = rig.call("backfill", "'plant'");
    thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.wait_job(&job));
        rig.source.until("SELECT count(*) = 1 FROM pg_stat_activity WHERE query LIKE 'CALL datasync.wait_job%'");
        rig.source.run("CREATE INDEX CONCURRENTLY ON plant (height)");
        rig.sidecar.start();
        assert_eq!(waiter.join().expect("wait_job ends"), "done");
    });
}

#[test]
fn a_slot_that_is_dropped_from_another_database_is_an_error_while_parked() {
    let rig = careful(PLANT);
    rig.source.run("ALTER TABLE plant DROP height");
    rig.park();
    rig.until_slot_is_idle();
    rig.target.run(&format!("SELECT pg_drop_replication_slot('{}')", rig.slot()));
    assert_eq!(rig.status("state, health"), "pending_schema_approval|error");
    rig.approve("");
    rig.until("status", "state = 'failed'");
    assert_eq!(rig.source.count("pg_replication_slots"), 0);
}

#[test]
fn a_removed_table_that_is_locked_holds_nothing_up_and_leaves_the_publication_later() {
    let rig = careful(&format!("{PLANT} {WEEDING}"));
    let mut maintenance = hold(&rig.source, "LOCK weeding IN SHARE UPDATE EXCLUSIVE MODE");
    rig.call("remove_table", "'weeding'");
    rig.source.run("UPDATE weeding SET weeds = 0; UPDATE plant SET height = 0");
    rig.sync();
    rig.assert_target("plant", "id, name, height", &["1|fern|0", "2|moss|0"]);
    assert_eq!(rig.source.count("pg_publication_rel WHERE prrelid = 'weeding'::regclass"), 1);
    maintenance.run("COMMIT");
    rig.sync();
    rig.source.until("SELECT count(*) = 0 FROM pg_publication_rel WHERE prrelid = 'weeding'::regclass");
    rig.source.until("SELECT relreplident = 'd' FROM pg_class WHERE oid = 'weeding'::regclass");
}
