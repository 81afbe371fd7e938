//! What the released version has stored opens whole in this one.

use datasync_tests::{AnyTarget, Cluster, Database, Rig, Setup, Sidecar, portable};

use crate::fixtures::{BOOK, EVOLVING, hold};
use crate::garden::PLANT;
use crate::retained_columns::{adopted, assert_included_again_as_height};

/// Every object of the extension, with its definition, comment and rights.
const CATALOG: &str = "
    WITH rights AS (
        SELECT oid, relacl AS acl FROM pg_class UNION ALL SELECT oid, proacl FROM pg_proc UNION ALL SELECT oid, nspacl FROM pg_namespace),
    member AS (
        SELECT classid, objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid WHERE extname = 'datasync' AND deptype = 'e'
        UNION ALL SELECT 'pg_namespace'::regclass, 'datasync'::regnamespace)
    SELECT concat_ws(' | ', pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::text),
        (SELECT array_agg(a::text ORDER BY a::text) FROM rights, unnest(acl) a WHERE oid = objid),
        (SELECT array_agg(a::text ORDER BY a::text) FROM pg_init_privs, unnest(initprivs) a WHERE objoid = objid),
        (SELECT pg_get_functiondef(oid) FROM pg_proc WHERE oid = objid),
        (SELECT concat(relreplident, relrowsecurity, pg_get_viewdef(oid)) FROM pg_class WHERE oid = objid),
        (SELECT array_agg(concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull, attcollation, attacl, pg_get_expr(adbin, adrelid)) ORDER BY attnum)
         FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = objid AND attnum > 0 AND NOT attisdropped),
        (SELECT array_agg(pg_get_constraintdef(oid) ORDER BY conname) FROM pg_constraint WHERE conrelid = objid),
        (SELECT array_agg(pg_get_indexdef(indexrelid) ORDER BY indexrelid::regclass::text) FROM pg_index WHERE indrelid = objid),
        (SELECT array_agg(concat(tgenabled, pg_get_triggerdef(oid)) ORDER BY tgname) FROM pg_trigger WHERE tgrelid = objid AND NOT tgisinternal),
        (SELECT concat(evtevent, evtenabled, evtfoid::regproc) FROM pg_event_trigger WHERE oid = objid),
        (SELECT 'dumped ' || extcondition[array_position(extconfig, objid)] FROM pg_extension WHERE extname = 'datasync'))
    FROM member ORDER BY 1";

fn fresh(cluster: &Cluster) -> Database {
    let fresh = cluster.database("fresh");
    fresh.run("CREATE EXTENSION datasync");
    fresh
}

#[test]
fn an_upgraded_catalog_equals_a_fresh_one() {
    let rig = Setup::new(BOOK).released().start();
    rig.source.run("CREATE ROLE stranger; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO stranger, PUBLIC");
    rig.upgrade();
    let (upgraded, fresh) = (rig.source.lines(CATALOG), fresh(rig.source.cluster()).lines(CATALOG));
    let unlike =
        |ours: &[String], theirs: &[String]| ours.iter().filter(|it| !theirs.contains(it)).cloned().collect::<Vec<_>>();
    assert_eq!((unlike(&upgraded, &fresh), unlike(&fresh, &upgraded)), (vec![], vec![]));
    assert!(fresh.len() > 150);
}

#[test]
fn what_people_have_built_on_the_views_stays() {
    let rig = Setup::new(BOOK).released().start();
    rig.source.run(
        "CREATE ROLE grafana LOGIN; GRANT SELECT ON datasync.jobs TO grafana;
         CREATE VIEW board AS SELECT sync, health, kind FROM datasync.status JOIN datasync.jobs USING (sync);",
    );
    rig.upgrade();
    rig.sync();
    assert_eq!(rig.source.value("TABLE board"), "dw|ok|copy");
    assert!(rig.source.dump_as("postgres").contains("GRANT SELECT ON TABLE datasync.jobs TO grafana"));
}

#[test]
fn ddl_between_the_new_files_and_the_update_goes_through_and_is_found() {
    let rig = Setup::new(&format!("{BOOK} CREATE TABLE tag (id int PRIMARY KEY); INSERT INTO tag VALUES (1);"))
        .settings(EVOLVING)
        .released()
        .start();
    rig.install_this_build();
    assert_eq!(rig.source.notices("CREATE SCHEMA other; CREATE TABLE other.t (n int); DROP TABLE other.t").len(), 0);
    rig.source.run(
        "ALTER TABLE book ADD shelf int, ALTER pages TYPE int USING pages * 2; INSERT INTO book VALUES (4, 'Kim', 1, 2);
         ALTER TABLE tag DROP CONSTRAINT tag_pkey; UPDATE tag SET id = 2; CREATE TABLE late AS SELECT 1 AS n;",
    );
    rig.upgrade();
    rig.settle();
    rig.assert_equal();
}

#[test]
fn the_update_gives_way_to_an_open_migration() {
    let rig = Setup::new(BOOK).settings(EVOLVING).released().start();
    rig.install_this_build();
    let mut migration = hold(&rig.source, "ALTER TABLE book ADD shelf int");
    assert_eq!(rig.source.error("SET lock_timeout = '100ms'; ALTER EXTENSION datasync UPDATE").code, "55P03");
    migration.run("ALTER TABLE book ADD floor int; COMMIT");
    rig.upgrade();
    rig.converge();
}

#[test]
fn syncs_that_shared_a_table_go_on_with_a_warning() {
    let rig = Setup::new(BOOK).released().start();
    let other = rig.another("other", rig.target.clone(), "tables => '{book}'");
    other.start();
    other.sync();
    rig.upgrade();
    rig.source.run("DELETE FROM book WHERE id = 1");
    for sync in [&rig, &other, &rig] {
        sync.converge();
    }
    for sync in [&rig, &other] {
        sync.until("status", "health = 'warn' AND detail LIKE '%take_over%'");
        sync.tamper("INSERT INTO book VALUES (99) ON CONFLICT DO NOTHING");
        sync.run_job("verify", "'book'");
        assert!(!sync.status("detail, next_step").contains("resync"), "it would delete the other's rows");
        sync.run_job("backfill", "'book'");
    }
    rig.tamper("DELETE FROM book WHERE id = 99");
    rig.call("take_over", "'book', confirm => true");
    rig.converge();
    other.sync_the_rest();
    assert_eq!(rig.status("health"), "ok");
}

#[test]
fn a_released_generated_column_and_a_keyless_table_keep_their_ways() {
    let rig = Setup::new(
        "CREATE TABLE tile (id int PRIMARY KEY, w int, area int GENERATED ALWAYS AS (w * w) STORED);
         CREATE TABLE tag (word text NOT NULL UNIQUE); INSERT INTO tag VALUES ('a');",
    )
    .released()
    .start();
    rig.upgrade();
    rig.sync();
    rig.source.run("INSERT INTO tile VALUES (1, 3); UPDATE tag SET word = 'b'");
    rig.converge();
    assert_eq!((rig.changes("kind").len(), rig.source.count("datasync.job WHERE kind <> 'copy'")), (0, 0));
}

#[test]
fn a_column_of_an_adopted_table_that_is_included_again_spares_an_older_one() {
    let rig = adopted(Setup::new(PLANT).settings("evolve_schema => true").released().start());
    rig.upgrade();
    assert_included_again_as_height(&rig);
}

/// Marks a row at the target, which any reading of the table again would undo.
fn mark(rig: &Rig<AnyTarget>) {
    rig.tamper("UPDATE book SET pages = 7777 WHERE id = 1");
}

fn assert_not_read_again(rig: &Rig<AnyTarget>) {
    rig.sync();
    assert!(rig.delivered(&rig.view("target_table", "tables", "").concat(), "id, pages").contains(&"1|7777".into()));
    rig.source.run("UPDATE book SET pages = 7777 WHERE id = 1");
    rig.converge();
    assert_eq!(rig.view("kind", "jobs", ""), ["copy"]);
}

portable! {
    fn a_parked_sync_goes_on(sink) {
        let rig = Setup::new(BOOK).released().start_on(sink);
        mark(&rig);
        rig.source.run("ALTER TABLE book RENAME title TO heading; INSERT INTO book VALUES (4, 'Kim', 1);");
        rig.park();
        rig.upgrade();
        rig.park();
        assert_eq!(rig.pending("kind, action"), ["rename_column|keep"]);
        rig.approve("");
        assert_not_read_again(&rig);
    }

    fn a_backlog_with_released_shapes_is_delivered(sink) {
        let rig = Setup::new(BOOK).settings(EVOLVING).released().start_on(sink);
        mark(&rig);
        rig.sidecar.kill();
        rig.source.run(
            "INSERT INTO book VALUES (4, 'Kim', 1); ALTER TABLE book ADD shelf int; UPDATE book SET shelf = 5 WHERE id = 2;
             BEGIN; DELETE FROM book WHERE id = 3; ALTER TABLE book ADD floor int; INSERT INTO book VALUES (5, 'She', 1, 2, 3); COMMIT;",
        );
        rig.upgrade();
        assert_not_read_again(&rig);
    }

    fn a_copy_goes_on_where_it_was(sink) {
        // It has more partitions than are now read at a time.
        let rig = Setup::new(
            "CREATE TABLE book (id int PRIMARY KEY, pages int) PARTITION BY HASH (id);
             SELECT format('CREATE TABLE book_%s PARTITION OF book FOR VALUES WITH (MODULUS 34, REMAINDER %1$s)', n)
             FROM generate_series(0, 33) n \\gexec
             INSERT INTO book SELECT n, n FROM generate_series(1, 400) n;",
        )
        .settings("copy_rate => 20")
        .released()
        .define_on(sink);
        rig.launch();
        rig.until("jobs", "rows_read > 0");
        rig.sidecar.kill();
        assert_eq!(rig.view("state", "jobs", ""), ["running"]);
        mark(&rig);
        rig.call("alter_sync", "copy_rate => 0");
        rig.upgrade();
        assert_not_read_again(&rig);
    }

    fn a_released_dump_restores_and_recovers(sink) {
        let rig = Setup::new(BOOK).released().define_on(sink);
        rig.call("alter_table", "'book', exclude => '{title}'");
        rig.call("derive_column", "'book', 'twice', 'pages * 2'");
        if sink.is_postgres() {
            rig.tamper("DROP TABLE book");
            rig.fit_target();
        }
        rig.launch();
        rig.sync();
        rig.source.run("ALTER TABLE book RENAME pages TO length; INSERT INTO book VALUES (4, 'Kim', 1);");
        rig.park();
        let restored = rig.source.cluster().database("restored");
        restored.run(&rig.source.dump_as("postgres"));
        rig.sidecar.kill();
        let _sidecar = Sidecar::new(&restored.conninfo_as("sidecar")).started();
        restored.run("SELECT datasync.recover('dw', confirm => true)");
        assert_eq!(restored.value("CALL datasync.wait('dw')"), "pending_schema_approval");
        restored.run("SELECT datasync.approve_all('dw')");
        assert_eq!(restored.value("CALL datasync.wait('dw')"), "running");
        assert_eq!(restored.lines("SELECT kind FROM datasync.jobs"), ["copy", "resync"]);
        rig.assert_target("book", "id, pages, twice", &["1|474|948", "2|730|1460", "3|129|258", "4|1|2"]);
    }
}
