//! What jobs cost: a first copy only appends, and no job scans the table once for each chunk.

use datasync_tests::bigquery::{Fault, Request};
use datasync_tests::{BigQuery, Rig};

use super::{commits, define, start};

/// It takes three rounds. No range of its keys can be told to BigQuery.
const BLOB: &str = "
    CREATE TABLE blob (id bytea PRIMARY KEY, n int, body text);
    ALTER TABLE blob ALTER body SET STORAGE EXTERNAL;
    INSERT INTO blob SELECT int4send(n), n, repeat('x', 2500) FROM generate_series(1, 40000) n;";

#[track_caller]
fn assert_once_each(rig: &Rig<BigQuery>) {
    let summary = "SELECT COUNT(*), COUNT(DISTINCT id), SUM(n), SUM(LENGTH(body)) FROM blob";
    assert_eq!(rig.target.lines(summary), rig.source.lines(summary));
}

fn is_load(request: &Request) -> bool {
    request.sql().starts_with("DECLARE")
}

#[test]
fn a_first_copy_appends_all_but_the_keys_that_the_stream_has_written() {
    let rig = define(BLOB, "copy_rate => 1", "");
    rig.launch();
    rig.until("jobs", "state = 'running'");
    rig.source.until("SELECT EXISTS (SELECT FROM pg_publication_tables WHERE tablename = 'blob')");
    rig.source.run(
        "UPDATE blob SET body = 'whole' WHERE n IN (1, 20000); UPDATE blob SET n = 0 WHERE n IN (2, 20001);
         UPDATE blob SET id = int4send(n + 50000) WHERE n IN (3, 20002); DELETE FROM blob WHERE n IN (4, 20003);
         INSERT INTO blob VALUES (int4send(60000), 5, 'new');",
    );
    rig.call("alter_sync", "copy_rate => 0");
    rig.sync();
    assert_once_each(&rig);
    let loads: Vec<_> = commits(&rig)
        .into_iter()
        .filter(|sql| sql.starts_with("DECLARE") && sql.contains("_datasync_stage_"))
        .collect();
    assert!(loads.len() > 1 && loads.iter().all(|sql| !sql.contains("MERGE")), "{loads:?}");
}

#[test]
fn a_first_copy_adds_no_row_twice_after_a_kill() {
    let rig = define(BLOB, "", "");
    rig.target.proxy.inject_next(is_load, &[Fault::HoldReply]);
    rig.launch();
    rig.target.proxy.until_held();
    rig.sidecar.kill();
    rig.target.proxy.release();
    rig.sidecar.start();
    rig.sync();
    assert_once_each(&rig);
    assert!(commits(&rig).iter().all(|sql| !sql.contains("WHEN MATCHED")));
}

#[test]
fn rounds_grow_where_each_scans_the_whole_table() {
    let rig = start(BLOB, "");
    rig.target.bill(20);
    rig.target.run("UPDATE blob SET n = 0 WHERE n IN (1, 39999); INSERT INTO blob VALUES (b'stray', 0, '')");
    let verify = |expected: &str| {
        let job = rig.run_job("verify", "'blob'");
        assert_eq!(rig.view("rows_missing, rows_extra, rows_changed", "jobs", &format!("AND id = {job}")), [expected]);
    };
    let scans =
        || rig.target.proxy.take_requests().iter().filter(|request| request.sql().contains("blob` AS t")).count();
    scans();
    // Two rounds of rows, the keys, and one more look for the extra row.
    verify("0|1|2");
    assert_eq!(scans(), 4);
    rig.run_job("resync", "'blob', confirm => true");
    // The keys, and the deletion, whose bill shows that one round should take all the rows.
    assert_eq!(scans(), 3);
    assert_once_each(&rig);
}

#[test]
fn a_throttled_copy_makes_no_small_jobs() {
    let rig = define(
        "CREATE TABLE tally (n int PRIMARY KEY); INSERT INTO tally SELECT generate_series(1, 10000)",
        "copy_rate => 5000",
        "",
    );
    rig.launch();
    rig.converge();
    assert_eq!(commits(&rig).len(), 1);
}
