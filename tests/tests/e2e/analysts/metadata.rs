//! `metadata`.

use datasync_tests::{AnyTarget, Rig, Sink, literal, portable};

use super::{NOTE, define, rows, start, verify};

/// Each row's id, and whether it was committed after `time` and synced no earlier.
fn later_than(rig: &Rig<AnyTarget>, time: &str) -> Vec<String> {
    let is_later = |line: &String| {
        let [id, committed, synced] = line
            .split('|')
            .map(|it| if it == "NULL" { it.into() } else { literal(it) })
            .collect::<Vec<_>>()
            .try_into()
            .unwrap();
        rig.source.value(&format!(
            "SELECT {id}, {committed}::timestamptz BETWEEN '{time}' AND least({synced}::timestamptz, now())"
        ))
    };
    rows(rig, "note", "id, datasync_committed_at, datasync_synced_at").iter().map(is_later).collect()
}

portable! {
    fn rows_say_when_they_changed_and_that_is_no_difference(sink) {
        let rig = start(NOTE, "metadata => true, mode => 'soft_delete'", sink);
        assert_eq!(later_than(&rig, &rig.source.value("SELECT pg_postmaster_start_time()")), ["1|t", "2|t", "3|t"]);
        let now = rig.source.value("SELECT now()");
        rig.source.run("UPDATE note SET team = 'x' WHERE id = 2; DELETE FROM note WHERE id = 3;");
        rig.sync();
        assert_eq!(later_than(&rig, &now), ["1|f", "2|t", "3|t"]);
        assert_eq!(verify(&rig, "note"), "0|0|0");

        let now = rig.source.value("SELECT now()");
        rig.tamper("UPDATE note SET team = 'wrong' WHERE id = 1");
        let job = rig.run_job("resync", "'note', confirm => true");
        assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["1"]);
        assert_eq!(later_than(&rig, &now), ["1|t", "2|f", "3|f"]);
    }

    fn a_resync_leaves_the_time_of_a_deletion_that_it_finds_before_the_stream_does(sink) {
        let rig = start(NOTE, "metadata => true, mode => 'soft_delete'", sink);
        rig.sidecar.terminate();
        rig.call("resync", "'note', confirm => true");
        // The stream takes a while over these, though it carries nothing of them.
        rig.source.run("UPDATE note SET team = 'x' WHERE id = 1");
        rig.source.run("CREATE SCHEMA other CREATE TABLE t (n int); INSERT INTO other.t SELECT generate_series(1, 300000)");
        rig.source.run("DELETE FROM note WHERE id = 3");
        let now = rig.source.value("SELECT now()");
        rig.sidecar.start();
        rig.sync();
        assert_eq!(later_than(&rig, &now), ["1|f", "2|f", "3|f"]);

        rig.source.run("SELECT datasync.alter_sync('dw', on_truncate => 'mirror'); TRUNCATE note");
        rig.sync();
        assert_eq!(later_than(&rig, &now), ["1|t", "2|t", "3|f"]);
        assert_eq!(verify(&rig, "note"), "0|0|0");
    }

    fn it_begins_and_ends_in_place(sink) {
        let rig = start(NOTE, "", sink);
        let now = rig.source.value("SELECT now()");
        for (id, is_on) in [(4, true), (5, false), (6, true)] {
            rig.call("alter_sync", &format!("metadata => {is_on}"));
            rig.source.run(&format!("INSERT INTO note VALUES ({id})"));
            rig.sync();
        }
        assert_eq!(later_than(&rig, &now), ["1|NULL", "2|NULL", "3|NULL", "4|t", "5|NULL", "6|t"]);
        assert_eq!(rig.status("health"), "ok");
        assert_eq!(rig.view("column_name", "columns", "AND state = 'derived'"), ["datasync_committed_at", "datasync_synced_at"]);
    }
}

#[test]
fn a_keyless_row_is_found_whatever_its_timestamps() {
    let rig = start(
        "CREATE TABLE hit (page text); INSERT INTO hit VALUES ('a'), ('a'), ('b');",
        "metadata => true",
        Sink::Postgres,
    );
    rig.source.run("DELETE FROM hit WHERE ctid = '(0,1)'; UPDATE hit SET page = 'c' WHERE page = 'b';");
    rig.converge();
    let job = rig.run_job("resync", "'hit', confirm => true");
    assert_eq!(
        (rig.view("rows_differing", "jobs", &format!("AND id = {job}")).concat(), verify(&rig, "hit")),
        ("0".into(), "0|0|0".into())
    );
}

#[test]
fn a_keyless_row_may_change_again_within_one_batch() {
    let hit = "CREATE TABLE hit (page text, n int); INSERT INTO hit VALUES ('a', 1), ('b', 1);";
    let rig = start(hit, "metadata => true, flush_interval => '1 hour'", Sink::Postgres);
    rig.source.run("UPDATE hit SET n = 2; INSERT INTO hit VALUES ('c', 2), ('d', 2); DELETE FROM hit WHERE page IN ('b', 'c'); UPDATE hit SET n = 3;");
    rig.sync();
    assert_eq!(rows(&rig, "hit", "page, n"), ["a|3", "d|3"]);
}

#[test]
fn a_source_column_of_that_name_is_refused_at_the_call() {
    let relay =
        "CREATE TABLE relay (id int PRIMARY KEY, datasync_synced_at text); INSERT INTO relay VALUES (1, 'theirs');";
    let rig = define(relay, "metadata => true", Sink::Postgres);
    rig.source.run(&rig.source.error("SELECT datasync.start('dw')").hint);
    rig.launch();
    rig.sync();
    assert_eq!(rows(&rig, "relay", "datasync_synced_at_v2"), ["theirs"]);
    assert_eq!(rig.status("health"), "ok");
}
