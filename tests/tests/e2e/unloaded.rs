//! The application goes on when the library is missing, or can't read the catalog.

use datasync_tests::{Rig, Setup};

use crate::fixtures::{BOOK, EVOLVING};

/// A sync whose server finds no library, until `set_own_library`.
fn without_library(schema: &str) -> Rig {
    let rig = Setup::new(schema).settings(EVOLVING).start();
    rig.sidecar.kill();
    rig.source.run("UPDATE pg_proc SET probin = './datasync.so' WHERE probin LIKE '%datasync'");
    rig.source.cluster().set_own_library(false);
    rig
}

#[test]
fn ddl_goes_through_and_is_found_once_the_library_is_back() {
    let rig = without_library(&format!("{BOOK} CREATE TABLE tag (id int PRIMARY KEY); INSERT INTO tag VALUES (1);"));
    assert_eq!(rig.source.notices("CREATE TEMP TABLE here ()").len(), 0);
    rig.source.notices("ALTER TABLE book ADD shelf int")[0].assert_mentions("datasync.so");
    rig.source.run(
        "CREATE INDEX CONCURRENTLY by_pages ON book (pages); DROP INDEX CONCURRENTLY by_pages;
         DO $$ BEGIN ALTER TABLE book ALTER pages TYPE int USING pages + 1; END $$;
         ALTER TABLE tag DROP CONSTRAINT tag_pkey; UPDATE tag SET id = 2;",
    );
    rig.source.cluster().set_own_library(true);
    rig.sidecar.start();
    rig.settle();
    rig.assert_equal();
}

#[test]
fn dropping_the_extension_leaves_nothing_behind() {
    let rig = without_library("CREATE TABLE hit (page text)");
    let left = "SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication), relreplident
                FROM pg_class WHERE oid = 'hit'::regclass";
    rig.source.run(
        "BEGIN; DROP EXTENSION datasync; ROLLBACK; CREATE EXTENSION citext; DROP EXTENSION citext /* , datasync */;",
    );
    assert_eq!(rig.source.value(left), "1|1|f");
    rig.source.run("DROP EXTENSION datasync");
    assert_eq!(rig.source.value(left), "0|0|d");
}

#[test]
fn another_role_that_drops_what_it_owns_leaves_the_syncs() {
    let rig = Setup::new(BOOK).start();
    rig.source.run(
        "CREATE ROLE app LOGIN;
         CREATE FUNCTION leave() RETURNS void SECURITY DEFINER LANGUAGE plpgsql AS 'BEGIN DROP OWNED BY CURRENT_USER; END';
         ALTER FUNCTION leave OWNER TO app; SELECT leave();",
    );
    rig.source.connect_as("app").run("DROP OWNED BY CURRENT_USER");
    rig.converge();
}

#[test]
fn a_damaged_catalog_fails_no_ddl_and_shows_in_status() {
    let rig = Setup::new(BOOK).start();
    rig.sidecar.kill();
    rig.source.run("ALTER TABLE book DROP pages");
    for (damage, cause) in [("body - 'displaced'", "displaced"), (r#"body || '{"format": 99}'"#, "format 99")] {
        let mut session = rig.source.connect();
        session.run(&format!("BEGIN; UPDATE datasync.table_plan SET body = {damage}; ALTER TABLE book ADD n int"));
        assert_eq!(session.value(&format!("SELECT health, detail LIKE '%{cause}%' FROM datasync.status")), "error|t");
    }
    rig.source.run("ALTER INDEX datasync.shape_by_relid RENAME TO lost; CREATE SCHEMA s; CREATE TABLE s.t (n int)");
    assert!(rig.source.count("datasync.suspect") > 0);
}

#[test]
fn all_stored_json_has_its_format() {
    let rig = Setup::new(BOOK).settings(EVOLVING).start();
    rig.call("alter_table", "'book', exclude => '{title}'");
    rig.call("map_column", "'book', 'pages', 'length'");
    rig.call("derive_column", "'book', 'twice', 'pages * 2'");
    rig.source.run("ALTER TABLE book ADD shelf int");
    rig.run_job("verify", "'book'");
    for (table, documents) in [
        ("shape", "before, after, facts"),
        ("change", "body"),
        ("plan", "body"),
        ("table_plan", "body"),
        ("target", "body"),
        ("job", "scope, cursor, findings"),
        ("sync_table", "columns -> 0, selection, derived -> 0"),
    ] {
        let formats = format!(
            "SELECT DISTINCT (d ->> 'format')::int = datasync._format() FROM datasync.{table}, unnest(ARRAY[{documents}]) d WHERE d IS NOT NULL"
        );
        assert_eq!(rig.source.lines(&formats), ["t"], "{table}");
    }
}
