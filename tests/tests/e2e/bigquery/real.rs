//! The one test that reaches Google, and only when it is asked for by name.

use std::env;
use std::path::Path;

use datasync_tests::{Cluster, Database, Sidecar, literal};

use super::{LETTER, ROTATE, ROTATE_STAGED};

const SAMPLE: &str = r#"
    CREATE TABLE sample (f float8, at timestamptz, b bytea, n numeric(38,20), day date, t time, local timestamp,
                         ok bool, facts jsonb, PRIMARY KEY (f, at));
    INSERT INTO sample VALUES
        ('NaN', '0001-01-01 00:00:00+00', '\x00ff', 0.00000000000000000001, '9999-12-31', '23:59:59.999999',
         '2024-02-29 12:00:00.5', true, '{"é": "\n"}'),
        (5e-324, '9999-12-31 23:59:59.999999+00', '', NULL, NULL, NULL, NULL, NULL, NULL);"#;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} isn't set; see docs/bigquery.md"))
}

#[track_caller]
fn call(source: &Database, procedure: &str) -> String {
    let mut session = source.connect();
    session.run("SET statement_timeout = 0");
    session.value(&format!("CALL datasync.{procedure}, timeout => '10 min')"))
}

/// A resync has BigQuery compare every value and key with the source's, and counts the rows that differ.
#[track_caller]
fn assert_delivered(source: &Database) {
    assert_eq!(call(source, "wait('dw'"), "running", "{}", source.value("SELECT detail FROM datasync.status"));
    for table in ["letter", "sample"] {
        let job = source.value(&format!("SELECT datasync.resync('dw', '{table}', confirm => true)"));
        assert_eq!(call(source, &format!("wait_job({job}")), "done");
        assert_eq!(source.value(&format!("SELECT rows_differing FROM datasync.jobs WHERE id = {job}")), "0", "{table}");
    }
}

/// `sidecar` adds to the sidecar's arguments, and `settings` to the sync's.
fn exercise(sink: &str, settings: &str, sidecar: impl FnOnce(Sidecar) -> Sidecar) {
    let source = Cluster::builder().start().database("source");
    source.run(&format!(
        "{LETTER} {SAMPLE} CREATE EXTENSION datasync;
         SELECT datasync.create_sync('dw', sink => {}, tables => '{{public.*}}', policy => 'widen'{settings});
         SELECT datasync.start('dw');",
        literal(sink)
    ));
    let sidecar = sidecar(Sidecar::new(&source.conninfo())).started();
    assert_eq!(call(&source, "wait('dw'"), "running");
    source.run(&format!(
        "{ROTATE_STAGED} ALTER TABLE sample ADD note text; UPDATE sample SET note = 'it''s'; DELETE FROM letter WHERE id = 5"
    ));
    assert_eq!(call(&source, "wait('dw'"), "running");
    sidecar.restart();
    source.run(ROTATE);
    assert_delivered(&source);
    source.run("DROP TABLE letter, sample");
    for id in source.lines("SELECT id FROM datasync.pending_approvals ORDER BY id") {
        source.run(&format!("SELECT datasync.approve({id}, action => 'drop', confirm => true)"));
    }
    assert_eq!(call(&source, "wait('dw'"), "running");
}

#[test]
#[ignore = "needs a real project: see docs/bigquery.md"]
fn a_real_project_takes_rows_and_schema_changes() {
    let (sink, key) = (variable("DATASYNC_TEST_BIGQUERY"), variable("DATASYNC_TEST_BIGQUERY_KEY"));
    let key = std::path::absolute(Path::new(&key)).unwrap();
    let secret = format!(", secret => {}", literal(key.file_name().unwrap().to_str().unwrap()));
    exercise(&sink, &secret, |sidecar| sidecar.arg("--secrets-dir").arg(key.parent().unwrap()));
}

#[test]
fn the_test_for_a_real_project_passes_on_the_emulator() {
    let target = datasync_tests::BigQuery::start();
    exercise(&datasync_tests::Target::sink(&target), "", |sidecar| sidecar);
    assert!(
        target.tables().iter().all(|name| name.starts_with("_datasync_checkpoint_") || name == "_datasync_writers")
    );
}
