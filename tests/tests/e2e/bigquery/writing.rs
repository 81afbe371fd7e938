//! How rows get there when nothing goes wrong.

use datasync_tests::bigquery::{Fault, Request};
use serde_json::json;

use super::{BOOK, staging_tables, start};

#[test]
fn few_rows_take_one_job_and_many_share_one_staging_table() {
    let rig = start(&format!("{BOOK} CREATE TABLE loan (book int, day date, PRIMARY KEY (book, day))"), "");
    let loan = rig.target.table("loan").unwrap();
    assert_eq!(loan["clustering"]["fields"], json!(["book", "day"]));
    assert_eq!(loan["tableConstraints"]["primaryKey"]["columns"], json!(["book", "day"]));

    rig.target.proxy.take_requests();
    rig.source.run(
        "BEGIN; UPDATE book SET id = 7 WHERE id = 2; DELETE FROM book WHERE id = 3;
         INSERT INTO loan VALUES (7, '2024-02-29'); COMMIT",
    );
    rig.converge();
    let requests = rig.target.proxy.take_requests();
    let commits: Vec<_> = requests.iter().filter(|request| request.is_commit()).collect();
    assert!(commits.len() == 1 && !requests.iter().any(Request::is_upload));
    assert!(commits[0].sql().contains("t.`id` BETWEEN CAST('2' AS INT64) AND CAST('7' AS INT64) AND ("));

    rig.source.run(
        "BEGIN; INSERT INTO book SELECT n, repeat('x', 200) FROM generate_series(10, 2000) n;
         INSERT INTO loan SELECT id, '2024-03-01' FROM book; COMMIT",
    );
    rig.converge();
    assert_eq!(rig.target.proxy.take_requests().iter().filter(|request| request.is_upload()).count(), 1);
    assert_eq!(staging_tables(&rig), [""; 0]);
}

#[test]
fn rows_wait_for_the_flush_interval_or_for_wait() {
    let rig = start(BOOK, "flush_interval => '1 hour'");
    rig.target.proxy.take_requests();
    for title in ["One", "Two"] {
        rig.source.run(&format!("UPDATE book SET title = '{title}' WHERE id = 1"));
        let position = rig.source.value("SELECT pg_current_wal_lsn()");
        rig.source.until(&format!("SELECT sent_lsn >= '{position}' FROM pg_stat_replication"));
        assert_eq!(rig.delivered("book", "title"), ["Emma", "Kim", "Ulysses"]);
    }
    rig.converge();
    assert_eq!(rig.target.proxy.take_requests().iter().filter(|request| request.is_commit()).count(), 1);

    rig.call("alter_sync", "flush_interval => '200 ms'");
    rig.source.run("DELETE FROM book");
    datasync_tests::until("the rows to be due", || rig.delivered("book", "id").is_empty());
}

#[test]
fn keys_are_compared_and_scanned_as_their_types() {
    let rig = start(
        r"CREATE TABLE reading (f float8, at timestamptz, b bytea, s text, n numeric(6,2), note text,
                                PRIMARY KEY (f, at, b, s, n));
          INSERT INTO reading SELECT f, '0001-01-01 00:00:00.5+00', '\x00ff', E'it''s \\ é\n', -1.5, 'old'
          FROM unnest('{NaN,0,-Infinity,5e-324}'::float8[]) f;",
        "copy_rate => 20",
    );
    rig.source.run("UPDATE reading SET note = 'new'; UPDATE reading SET n = 10, at = now() WHERE f = 'NaN'");
    rig.converge();
    rig.target.run(
        "INSERT INTO reading SELECT f, `at`, b, s, 7, note FROM reading;
         UPDATE reading SET note = 'wrong' WHERE IS_NAN(f)",
    );
    let job = rig.run_job("resync", "'reading', confirm => true");
    rig.assert_equal();
    assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["5"]);

    // Where a result has a limit, the next query goes on after its last key.
    let is_unlimited = |sql: &str| sql.contains("ORDER BY IS_NAN") && !sql.contains("LIMIT");
    rig.target
        .proxy
        .inject(move |request| is_unlimited(request.sql()).then_some(Fault::FailJob("resourcesExceeded", "")));
    rig.target.run("INSERT INTO reading SELECT f, `at`, b, s, 7, note FROM reading");
    rig.run_job("resync", "'reading', confirm => true");
    rig.assert_equal();
    assert!(rig.target.proxy.take_requests().iter().any(|request| request.sql().contains("AND (t.`n` > ")));
}
