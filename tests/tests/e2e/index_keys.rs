//! A unique index as a table's key, and keys that are equal in several spellings.

use datasync_tests::{Setup, portable};

use crate::fixtures::EVOLVING;

const TAG: &str = "
    CREATE TABLE tag (product int NOT NULL, word text NOT NULL, n int, CONSTRAINT once UNIQUE (product, word));
    INSERT INTO tag VALUES (1, 'a', 0), (1, 'b', 0);";

portable! {
    fn a_table_without_a_primary_key_joins_with_its_unique_index(sink) {
        let rig = Setup::new(TAG).start_on(sink);
        rig.source.run("UPDATE tag SET word = 'c', n = 1 WHERE word = 'a'");
        rig.converge();
        assert_eq!(rig.source.value("SELECT relreplident FROM pg_class WHERE oid = 'tag'::regclass"), "f");
    }

    fn a_respelled_key_leaves_one_row_in_its_new_spelling(sink) {
        let rig = Setup::new(
            "CREATE EXTENSION citext; CREATE TABLE login (name citext PRIMARY KEY); INSERT INTO login VALUES ('ann'), ('bob');
             CREATE TABLE rate (at numeric PRIMARY KEY, n int); INSERT INTO rate VALUES (1.0, 0), (2.50, 0);",
        )
        .start_on(sink);
        rig.call("stop", "release_slot => true");
        rig.source.run("UPDATE login SET name = 'Ann' WHERE name = 'ann'; UPDATE rate SET at = 1.00 WHERE at = 1");
        rig.call("recover", "confirm => true");
        rig.sync();
        assert_eq!([rig.delivered("login", "name"), rig.delivered("rate", "at")], [["Ann", "bob"], ["1.00", "2.50"]]);
    }

    fn no_hint_proposes_a_key_that_no_index_proves(sink) on bigquery {
        let rig = Setup::new("CREATE TABLE tag (product int NOT NULL, word text, UNIQUE (product, word))").define_on(sink);
        let refusal = rig.source.error("SELECT datasync.start('dw')");
        assert!(!refusal.hint.contains("ARRAY"), "{refusal}");
        rig.source.run("ALTER TABLE tag ALTER word SET NOT NULL");
        rig.launch();
        rig.sync();
    }
}

#[test]
fn the_key_lasts_only_as_long_as_an_index_proves_it() {
    for (statement, changes) in [
        ("ALTER TABLE tag DROP CONSTRAINT once", &["change_key"][..]),
        ("ALTER TABLE tag ALTER word DROP NOT NULL", &["change_key", "drop_not_null"]),
        ("BEGIN; CREATE UNIQUE INDEX ON tag (word, product); ALTER TABLE tag DROP CONSTRAINT once; COMMIT", &[]),
        ("ALTER TABLE tag ADD PRIMARY KEY (product, word)", &[]),
    ] {
        let rig = Setup::new(TAG).settings(EVOLVING).start();
        rig.source.run(&format!("{statement}; UPDATE tag SET n = 1"));
        assert_eq!(rig.view("kind", "changes", "ORDER BY kind"), changes, "{statement}");
        rig.settle();
        rig.assert_equal();
    }
}

#[test]
fn only_an_index_that_tells_all_rows_apart_is_a_key() {
    let rig = Setup::new(
        "CREATE TABLE nullable (n int UNIQUE); CREATE TABLE deferred (n int NOT NULL UNIQUE DEFERRABLE);
         CREATE TABLE partial (n int NOT NULL); CREATE UNIQUE INDEX ON partial (n) WHERE n > 0;
         CREATE TABLE computed (n int NOT NULL, m int NOT NULL); CREATE UNIQUE INDEX ON computed (n, abs(m));",
    )
    .start();
    rig.source.run("BEGIN; CREATE TABLE late (n int NOT NULL); CREATE UNIQUE INDEX ON late (n); COMMIT");
    rig.settle();
    assert_eq!(
        rig.target.lines("SELECT indrelid::regclass FROM pg_index WHERE indrelid::regclass::text !~ '^(pg_|datasync)'"),
        ["late"]
    );
}

#[test]
fn the_guard_sees_a_key_that_an_attached_index_completes() {
    let rig = Setup::new(
        "CREATE TABLE log (id int NOT NULL) PARTITION BY LIST (id); CREATE TABLE log_1 PARTITION OF log DEFAULT;",
    )
    .settings("guard => true")
    .start();
    rig.source.run("ALTER TABLE ONLY log ADD PRIMARY KEY (id); ALTER TABLE log_1 ADD PRIMARY KEY (id);");
    rig.source.error("ALTER INDEX log_pkey ATTACH PARTITION log_1_pkey").assert_mentions("guarded");
}
