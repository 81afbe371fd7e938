//! A partition that is made while the sidecar is behind is known to each later statement, though no shape lists it.

use datasync_tests::{Capture, Rig, Setup, capture};

const READINGS: &str = "
    CREATE TABLE reading (day int, id int, celsius int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
    CREATE TABLE reading_1 PARTITION OF reading FOR VALUES IN (1);
    CREATE TABLE reading_rest PARTITION OF reading DEFAULT;
    INSERT INTO reading VALUES (1, 1, 20), (99, 1, 5);";

fn started() -> Rig {
    Setup::new(READINGS).settings("policy => 'approve', evolve_schema => true, on_truncate => 'mirror'").start()
}

fn day(day: u32) -> String {
    format!(
        "CREATE TABLE reading_{day} PARTITION OF reading FOR VALUES IN ({day}); INSERT INTO reading VALUES ({day}, 1, 0);"
    )
}

/// Runs `script` while no sidecar does, and then has the sync catch up.
fn behind(rig: &Rig, script: &str) {
    rig.sidecar.kill();
    rig.source.run(script);
    rig.sidecar.start();
}

#[test]
fn it_is_recorded_by_itself_and_forgotten_once_the_plan_has_it() {
    let rig = started();
    let shapes = || rig.source.lines("SELECT id FROM datasync.shape");
    let before = shapes();
    rig.sidecar.kill();
    rig.source.run(&format!("BEGIN; {} {} COMMIT; {}", day(2), day(3), day(4)));
    if capture() == Capture::Triggers {
        let whole = "SELECT survey -> 'description' IS NOT NULL FROM datasync.observation";
        assert_eq!(rig.source.lines(whole), ["f"; 3]);
    }
    rig.sidecar.start();
    rig.converge();
    assert_eq!(shapes() == before, capture() == Capture::Library);
    assert_eq!([rig.source.count("datasync.new_partition"), rig.source.count("datasync.changes")], [0, 0]);
    assert_eq!(rig.view("kind", "jobs", ""), ["copy"]);
}

#[test]
fn a_later_change_does_not_take_it_for_one_that_was_attached() {
    let rig = started();
    let script = format!(
        "{} BEGIN; {} ALTER TABLE reading ADD wind int; {} ALTER TABLE reading ADD rain int; COMMIT",
        day(2),
        day(3),
        day(4)
    );
    behind(&rig, &script);
    rig.settle();
    rig.assert_equal();
    assert_eq!(rig.changes("kind"), ["add_column"; 2]);
}

#[test]
fn dropping_it_deletes_its_rows() {
    let rig = started();
    rig.source.run(&day(2));
    rig.converge();
    behind(&rig, &format!("{} DROP TABLE reading_2; DROP TABLE reading_3;", day(3)));
    rig.converge();
    assert_eq!(rig.changes("kind"), ["truncate"; 2]);
}

#[test]
fn truncating_the_default_partition_spares_its_rows() {
    let rig = started();
    behind(&rig, &format!("{} {} TRUNCATE reading_rest;", day(2), day(3)));
    rig.converge();
    assert_eq!(rig.target.lines("SELECT day FROM reading ORDER BY 1"), ["1", "2", "3"]);
}

#[test]
fn one_below_a_default_partition_or_with_partitions_of_its_own_streams() {
    let rig = started();
    rig.source.run(
        "DROP TABLE reading_rest;
         CREATE TABLE reading_rest PARTITION OF reading DEFAULT PARTITION BY LIST (id);
         CREATE TABLE reading_rest_1 PARTITION OF reading_rest FOR VALUES IN (1);
         CREATE TABLE reading_2 PARTITION OF reading FOR VALUES IN (2) PARTITION BY LIST (id);
         CREATE TABLE reading_2_1 PARTITION OF reading_2 FOR VALUES IN (1);
         INSERT INTO reading VALUES (2, 1, 0), (98, 1, 0);",
    );
    rig.source.run(&format!("{} TRUNCATE reading_rest_1; INSERT INTO reading VALUES (97, 1, 0);", day(3)));
    rig.converge();
    assert_eq!(rig.wait_job(&rig.call("verify", "'reading'")), "done");
}

#[test]
fn the_default_partition_of_another_branch_keeps_its_bounds() {
    let rig = started();
    rig.source.run(
        "CREATE TABLE reading_2 PARTITION OF reading FOR VALUES IN (2) PARTITION BY LIST (id);
         CREATE TABLE reading_2_rest PARTITION OF reading_2 DEFAULT;
         INSERT INTO reading VALUES (2, 1, 0);",
    );
    rig.converge();
    behind(&rig, &format!("{} TRUNCATE reading_2_rest;", day(3)));
    rig.converge();
    assert_eq!(rig.target.lines("SELECT day FROM reading ORDER BY 1"), ["1", "3", "99"]);
}

#[test]
fn a_held_table_catches_up_with_it() {
    let rig = started();
    rig.call("hold_table", "'reading'");
    rig.source.run(&format!("{} {} DROP TABLE reading_2;", day(2), day(3)));
    rig.sync_the_rest();
    rig.sidecar.restart();
    rig.source.run(&day(4));
    rig.call("release_table", "'reading'");
    rig.converge();
    assert_eq!(rig.source.count("datasync.new_partition"), 0);
}

#[test]
fn one_that_was_made_while_the_slot_was_lost_streams_after_recover() {
    let rig = started();
    rig.sidecar.kill();
    rig.until_slot_is_idle();
    rig.source.run(&format!("{} SELECT pg_drop_replication_slot('{}');", day(2), rig.slot()));
    rig.call("recover", "confirm => true");
    rig.source.run(&day(3));
    rig.sidecar.start();
    rig.converge();
    rig.source.run("UPDATE reading SET celsius = 7");
    rig.converge();
    assert_eq!(rig.changes("kind"), [""; 0]);
}

#[test]
fn a_restored_dump_knows_one_that_only_the_plan_has() {
    let rig = started();
    rig.source.run(&day(2));
    rig.converge();
    rig.sidecar.kill();
    let copy = rig.source.cluster().database("copy");
    copy.run(&rig.source.dump_as("postgres"));
    copy.run("SELECT datasync.recover('dw', confirm => true)");
    assert_eq!(copy.count("datasync.change"), 0);
}
