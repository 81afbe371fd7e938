//! A copy of the source keeps the configuration, and stays away from the original's sink and slot.

use datasync_tests::{Cluster, Database, Rig, Setup, Sidecar, literal};

use crate::fixtures::{BOOK, EVOLVING, JOURNAL, hold};

/// The dropped columns and types give everything other numbers in a restore.
const SHOP: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'wild');
    CREATE TYPE spot AS (gone int, x int); ALTER TYPE spot DROP ATTRIBUTE gone;
    CREATE TABLE pet (gone int, id int PRIMARY KEY, name text, chip text, mood mood, home spot, twice int GENERATED ALWAYS AS (id * 2) STORED);
    ALTER TABLE pet DROP gone;
    INSERT INTO pet VALUES (1, 'Rex', 'c-1', 'calm', ROW(1)), (2, 'Tom', 'c-2', 'wild', NULL);
    CREATE TABLE visit (id int, day int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
    CREATE TABLE visit_1 PARTITION OF visit FOR VALUES IN (1);
    INSERT INTO visit VALUES (1, 1);";

fn dump(source: &Database) -> String {
    source.dump_as("postgres")
}

fn rig_of(source: Database, target: Database) -> Rig {
    Rig { sidecar: Sidecar::new(&source.conninfo()), source, target, name: "dw".into() }
}

/// `copy` is a copy of the original's source, in the same cluster or another.
fn assert_stays_away(original: &Rig, copy: &Rig) {
    let claim = "SELECT sync_id, epoch FROM datasync.checkpoint";
    let claimed = original.target.value(claim);
    copy.sidecar.start();
    copy.sidecar.until_logged("connected to the source");
    assert_eq!(copy.status("state, health, retained_wal, sidecar"), "stopped|warn|NULL|NULL");
    assert_eq!(copy.wait(), "stopped");
    let refusal = copy.source.error("SELECT datasync.start('dw')");
    assert_eq!(refusal.hinted_statement(), copy.status("next_step"));
    // Neither is its DDL recorded against the original's OIDs, nor refused by the guard.
    assert_eq!(copy.source.notices("ALTER TABLE book DROP pages").len(), 0);
    copy.source.run("SELECT datasync.stop('dw', release_slot => true); SELECT datasync.drop_sync('dw');");
    assert_eq!(copy.source.count("pg_publication"), 0);

    original.source.run("DELETE FROM book WHERE id = 1");
    original.converge();
    assert_eq!(original.target.value(claim), claimed);
}

#[test]
fn a_restored_dump_is_stopped_and_touches_nothing_of_the_original() {
    let rig = Setup::new(BOOK).settings("guard => true").define();
    rig.call("alter_sync", &format!("sink => {}", literal(&(rig.target.conninfo() + " password=tangerine"))));
    rig.launch();
    rig.sync();
    let (script, restored) = (dump(&rig.source), rig.source.cluster().database("restored"));
    assert!(!script.contains("tangerine") && !script.contains(&rig.source.value("SELECT key FROM datasync.seal")));
    restored.run(&script);
    for view in ["syncs", "columns", "audit"] {
        let all = format!("TABLE datasync.{view}");
        assert_eq!(restored.lines(&all), rig.source.lines(&all), "{view}");
    }
    assert_stays_away(&rig, &rig_of(restored, rig.target.clone()));
}

#[test]
fn a_copy_of_the_database_is_stopped_and_touches_nothing_of_the_original() {
    let rig = Setup::new(BOOK).settings("guard => true").start();
    rig.sidecar.kill();
    let postgres = rig.source.cluster().existing("postgres");
    postgres.run(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = 'source'; CREATE DATABASE twin TEMPLATE source;",
    );
    rig.sidecar.start();
    rig.sync();
    assert_stays_away(&rig, &rig_of(rig.source.cluster().existing("twin"), rig.target.clone()));
}

#[test]
fn a_restored_source_takes_over_with_its_mappings_and_pending_changes() {
    let rig = Setup::new(SHOP).settings(&format!("{EVOLVING}, auto_backfill => true")).start();
    rig.source.run(
        "SELECT datasync.alter_table('dw', 'pet', exclude => '{chip}'), datasync.map_column('dw', 'pet', 'mood', 'temper'),
                datasync.derive_column('dw', 'pet', 'tag', $$ name || CASE mood WHEN 'wild' THEN '!' ELSE '' END $$);
         SET datasync.approve = 'all'; ALTER TABLE pet RENAME name TO called; ALTER TABLE pet RENAME chip TO serial;",
    );
    rig.sync();
    rig.source.run("ALTER TABLE pet RENAME home TO lair; ALTER TYPE mood ADD VALUE 'shy';");
    rig.park();
    let columns = "SELECT table_name, column_name, target_column, state FROM datasync.columns ORDER BY 1, 2, 3";

    // Both clusters count OIDs from the same start, so this one skips those that the original has used.
    let cluster = Cluster::start();
    cluster.existing("postgres").run("SELECT lo_create(0) FROM generate_series(1, 5000)");
    let restored = cluster.database("restored");
    restored.run(&dump(&rig.source));
    let oid = "SELECT 'pet'::regclass::oid";
    assert_ne!(restored.value(oid), rig.source.value(oid));
    let new = rig_of(restored, rig.target.clone());
    new.source.run("DELETE FROM pet WHERE id = 1; INSERT INTO pet VALUES (3, 'Kaa', 'c-3', 'shy', ROW(3));");
    new.sidecar.start();
    new.call("recover", "confirm => true");
    new.park();
    assert_eq!(new.pending("kind, column_name"), ["rename_column|home"]);
    assert_eq!(new.source.lines(columns), rig.source.lines(columns));
    new.approve("");
    new.sync();
    new.source.run("UPDATE pet SET called = 'Tim' WHERE id = 2; INSERT INTO visit VALUES (2, 1);");
    new.sync();
    new.assert_table_equal("public.visit");
    assert_eq!(
        new.delivered("pet", "id, name, chip, temper, home, twice, tag"),
        ["2|Tim|c-2|wild|NULL|4|Tim!", "3|Kaa|NULL|shy|(3)|6|Kaa"]
    );
    assert_eq!(new.status("health"), "ok");

    // The old source can no longer write.
    rig.source.run("INSERT INTO visit VALUES (9, 1)");
    rig.approve("");
    rig.until("status", "detail LIKE '%later epoch%'");
    new.assert_table_equal("public.visit");
}

#[test]
fn a_restored_sync_that_never_ran_goes_to_a_sink_of_its_own() {
    let rig = Setup::new(BOOK).define();
    rig.call("map_column", "'book', 'pages', 'length'");
    let (restored, target) = (rig.source.cluster().database("restored"), rig.source.cluster().database("staging"));
    restored.run(&dump(&rig.source));
    let copy = rig_of(restored, target);
    copy.call("alter_sync", &format!("sink => {}", literal(&copy.target.conninfo())));
    copy.fit_target();
    copy.sidecar.start();
    copy.call("recover", "confirm => true");
    copy.converge();
    assert_eq!((copy.delivered("book", "length").len(), rig.target.count("book")), (3, 0));
}

#[test]
fn dropping_the_extension_leaves_nothing_behind() {
    const LEFT: &str = "
        SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_event_trigger),
               (SELECT relreplident FROM pg_class WHERE relname = 'journal')";
    let rig = Setup::new(&format!("{JOURNAL} CREATE ROLE installer SUPERUSER;")).start();
    rig.source.run("BEGIN; DROP EXTENSION datasync; ROLLBACK;");
    rig.source.error("DROP SCHEMA datasync");
    for drop in ["DROP EXTENSION datasync", "DROP SCHEMA datasync CASCADE", "DROP OWNED BY installer"] {
        rig.converge();
        assert_eq!(rig.source.value(LEFT), "1|1|2|f");
        rig.source.run(drop);
        assert_eq!(rig.source.value(LEFT), "0|0|0|d", "{drop}");
        rig.source.run("SET ROLE installer; CREATE EXTENSION datasync;");
        rig.call("create_sync", &format!("{}, '{{public.*}}'", literal(&rig.target.conninfo())));
        rig.start();
    }
}

#[test]
fn dropping_the_extension_gives_way_to_a_reader_of_its_catalog() {
    let rig = Setup::new(BOOK).start();
    let mut reader = hold(&rig.source, "SELECT FROM datasync.alerts");
    std::thread::scope(|scope| {
        scope.spawn(|| rig.source.run("DROP EXTENSION datasync"));
        rig.source
            .until("SELECT count(*) = 1 FROM pg_stat_activity WHERE query ^@ 'DROP EXT' AND wait_event IS NOT NULL");
        reader.run("UPDATE datasync.progress SET seen_at = now(); SELECT FROM datasync.status; COMMIT");
    });
    assert_eq!(rig.source.count("pg_replication_slots"), 0);
}

#[test]
fn a_restored_source_keeps_its_filter_and_adds_later_versions() {
    let rig = Setup::new(SHOP).tables("{pet}").settings("mode => 'append'").define();
    rig.call("alter_table", "'pet', where_clause => $$mood = 'wild' AND twice > 0$$");
    rig.launch();
    rig.sync();
    rig.source.run(
        "SELECT pg_switch_wal(); UPDATE pet SET name = 'Tim'; SELECT pg_switch_wal(); UPDATE pet SET name = 'Tam';",
    );
    rig.sync();
    rig.sidecar.kill();
    let restored = Cluster::start().database("restored");
    restored.run(&format!("CREATE ROLE sidecar; {}", dump(&rig.source)));
    let copy = rig_of(restored, rig.target.clone());
    copy.sidecar.start();
    copy.call("recover", "confirm => true");
    copy.sync();
    copy.source.run("INSERT INTO pet (id, name, mood) VALUES (3, 'Zed', 'wild'), (4, 'Ann', 'calm')");
    copy.sync();
    let versions = copy.target.lines("SELECT datasync_op, name FROM pet ORDER BY datasync_position");
    assert_eq!(versions, ["copy|Tom", "update|Tim", "update|Tam", "truncate|NULL", "copy|Tam", "insert|Zed"]);
}
