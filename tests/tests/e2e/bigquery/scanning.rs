//! How much of a table a flush scans, and when it may insert rows without looking for their keys.

use datasync_tests::{BigQuery, Rig};

use super::{BOOK, EVENT, GB, LARGE, MB, SCATTER, bill_for, commits, define, start};

#[test]
fn changes_in_a_few_places_scan_only_those() {
    let rig = start(EVENT, "daily_budget => 'none'");
    rig.target.bill(LARGE);
    let few = bill_for(&rig, || rig.source.run("UPDATE event SET body = upper(body) WHERE id IN (1, 2, 1000, 2048)"));
    let all = bill_for(&rig, || rig.source.run(SCATTER));
    assert!(few < 300 * MB && (9 * GB..11 * GB).contains(&all), "{few} and {all}");
    rig.assert_equal();
}

#[test]
fn partitions_are_pruned_by_a_column_of_the_key() {
    let schema = "CREATE TABLE visit (id bytea, day date, body text, PRIMARY KEY (id, day));
                  INSERT INTO visit SELECT sha256(int4send(n)), date '2020-01-01' + n / 3, repeat('x', 1000) FROM generate_series(0, 2047) n";
    let rig = define(schema, "daily_budget => 'none'", "");
    rig.call("alter_table", "'visit', partition_by => 'day'");
    rig.launch();
    rig.sync();
    assert_eq!(
        rig.target.table("visit").unwrap()["tableConstraints"]["primaryKey"]["columns"],
        serde_json::json!(["id", "day"])
    );
    rig.target.bill(LARGE);
    let bill =
        bill_for(&rig, || rig.source.run("UPDATE visit SET body = 'new' WHERE day IN ('2020-01-05', '2021-10-05')"));
    assert!(bill < GB, "{bill}");
    rig.assert_equal();
}

#[test]
fn inserts_alone_scan_nothing_wherever_their_keys_fall() {
    let insert = "INSERT INTO ticket SELECT gen_random_uuid(), repeat('x', 1000) FROM generate_series(1, 100)";
    let rig =
        start(&format!("CREATE TABLE ticket (id uuid PRIMARY KEY, body text); {insert}"), "daily_budget => 'none'");
    rig.target.bill(100_000);
    assert!(bill_for(&rig, || rig.source.run(insert)) <= 40 * MB);
    rig.source
        .run("BEGIN; CREATE TEMP TABLE was AS TABLE ticket; DELETE FROM ticket; INSERT INTO ticket TABLE was; COMMIT");
    rig.converge();
}

/// The target has a row 3 that the source lacks, and must end with only the one that the source inserts.
#[track_caller]
fn assert_replaced(rig: &Rig<BigQuery>) {
    rig.sync();
    commits(rig);
    rig.source.run("INSERT INTO book VALUES (3, 'New')");
    rig.sync();
    assert!(commits(rig).concat().contains("MERGE"));
    assert_eq!(rig.target.lines("SELECT title FROM book WHERE id = 3"), ["New"]);
}

#[test]
fn an_insert_replaces_a_row_that_was_retained_or_marked_as_deleted() {
    for (settings, removal) in
        [("on_truncate => 'ignore'", "TRUNCATE book"), ("mode => 'soft_delete'", "DELETE FROM book")]
    {
        let rig = start(BOOK, settings);
        rig.source.run(removal);
        assert_replaced(&rig);
    }
}

#[test]
fn an_insert_replaces_a_row_that_was_there_before_or_that_someone_else_has_added() {
    let schema = format!("{BOOK} DELETE FROM book WHERE id = 3");
    let rig = define(&schema, "", "CREATE TABLE book (id INT64, title STRING); INSERT INTO book VALUES (3, 'Earlier')");
    rig.launch();
    assert_replaced(&rig);

    let rig = start(&schema, "");
    rig.target.run("INSERT INTO book VALUES (3, 'Stray')");
    assert_replaced(&rig);
}

#[test]
fn an_insert_replaces_a_row_that_a_verify_has_found_to_be_extra() {
    let rig = start(&format!("{BOOK} DELETE FROM book WHERE id = 3"), "");
    rig.sidecar.kill();
    rig.target.run("INSERT INTO book VALUES (3, 'Stray')");
    rig.sidecar.start();
    rig.run_job("verify", "'book'");
    assert_replaced(&rig);
}

#[test]
fn a_key_that_the_target_has_twice_is_found_and_mended() {
    let rig = start(BOOK, "");
    rig.target.run("INSERT INTO book SELECT * FROM book WHERE id = 2");
    let job = rig.run_job("verify", "'book'");
    assert_eq!(rig.view("rows_missing, rows_extra, rows_changed", "jobs", &format!("AND id = {job}")), ["0|1|0"]);
    rig.run_job("resync", "'book', confirm => true");
    rig.converge();
}

#[test]
fn a_mirrored_truncation_is_free() {
    let rig = start(EVENT, "on_truncate => 'mirror'");
    rig.target.bill(LARGE);
    assert!(bill_for(&rig, || rig.source.run("TRUNCATE event")) < 100 * MB);
    rig.assert_equal();
}
