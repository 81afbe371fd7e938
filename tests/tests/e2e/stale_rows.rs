//! Until a job has put a row right, it may hold a value that a unique index at the target then refuses to another.

use datasync_tests::{Rig, Setup};

const SEAT: &str = "
    CREATE TABLE seat (id int PRIMARY KEY, coach int NOT NULL, guest text UNIQUE);
    INSERT INTO seat SELECT n, 1, 'guest ' || n FROM generate_series(1, 2500) n;";

/// The first and the last row are read in different chunks.
const TRADE: &str = "
    UPDATE seat SET guest = NULL WHERE id IN (1, 2, 3, 2500);
    UPDATE seat SET guest = 'guest ' || CASE id WHEN 1 THEN 2500 WHEN 2500 THEN 1 ELSE 5 - id END WHERE guest IS NULL;";

fn started() -> Rig {
    Setup::new(SEAT).target_from_dump().settings("evolve_schema => true").start()
}

/// Runs a migration, and has the stream bring `writes` before the copy that `adopt` queues can write a row.
fn adopt(rig: &Rig, migration: &str, writes: &str) {
    rig.source.run(&format!("BEGIN; {migration}; COMMIT; {writes}"));
    rig.park();
    rig.approve("action => 'adopt', confirm => true");
    rig.converge();
}

#[test]
fn a_resync_trades_values_and_keeps_the_targets_own_columns() {
    let rig = started();
    rig.target.run(&format!("ALTER TABLE seat ADD meal int; UPDATE seat SET meal = id; {TRADE}"));
    rig.run_job("resync", "'seat', confirm => true");
    rig.sync();
    rig.assert_carried_equal("seat");
    assert_eq!(rig.target.count("seat WHERE meal = id"), 2500);
}

#[test]
fn a_held_table_catches_up_with_a_trade() {
    let rig = started();
    rig.call("hold_table", "'seat'");
    rig.sync_the_rest();
    rig.source.run(&format!("UPDATE seat SET coach = 2; {TRADE}"));
    rig.sync_the_rest();
    rig.call("release_table", "'seat'");
    rig.converge();
}

#[test]
fn an_adopted_table_takes_a_row_that_its_narrower_key_refuses_at_first() {
    let migration = "UPDATE seat SET coach = 2 WHERE id = 7; ALTER TABLE seat DROP CONSTRAINT seat_pkey, ADD PRIMARY KEY (id, coach)";
    adopt(&started(), migration, "UPDATE seat SET coach = 3 WHERE id = 7");
}

#[test]
fn an_adopted_table_takes_rows_whose_values_are_still_under_their_old_keys() {
    let migration = "ALTER TABLE seat ALTER id TYPE bigint USING id + 10000";
    adopt(&started(), migration, "UPDATE seat SET coach = 2 WHERE id = 10007; UPDATE seat SET id = 8 WHERE id = 10009");
}

#[test]
fn a_keyless_row_is_left_to_the_resync_that_frees_its_value() {
    let rig = Setup::new("CREATE TABLE coat (peg int, guest text); INSERT INTO coat VALUES (1, 'ann')").start();
    rig.target.run("ALTER TABLE coat ADD UNIQUE (peg); UPDATE coat SET guest = 'bob'");
    rig.stop();
    rig.source.run("UPDATE coat SET guest = 'cyd'");
    rig.call("resync", "'coat', confirm => true");
    rig.start();
    rig.converge();
}

#[test]
fn a_row_that_is_refused_when_all_others_are_right_fails_the_sync() {
    let rig = started();
    rig.source.run("ALTER TABLE seat DROP CONSTRAINT seat_guest_key");
    rig.call("hold_table", "'seat'");
    rig.sync_the_rest();
    rig.source.run("UPDATE seat SET guest = 'guest 1' WHERE id = 2");
    rig.call("release_table", "'seat'");
    assert_eq!(rig.wait(), "failed");
    assert!(rig.status("detail").contains("seat_guest_key"), "{}", rig.status("detail"));
    rig.target.run("ALTER TABLE seat DROP CONSTRAINT seat_guest_key");
    rig.start();
    rig.converge();
}
