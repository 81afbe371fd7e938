//! Scratch tables, and partitions that come and go, need nobody.

use datasync_tests::{Rig, Setup, Target};

use super::assert_nobody_decided;
use crate::fixtures::{EVOLVING, interrupt_detach};
use crate::garden::PLANT;

const EVENT: &str = "
    CREATE TABLE event (day int PRIMARY KEY, note text) PARTITION BY LIST (day);
    CREATE TABLE event_1 PARTITION OF event FOR VALUES IN (1); INSERT INTO event VALUES (1, 'old');";

const ROTATION: [&str; 5] = [
    "CREATE TABLE event_2 (LIKE event INCLUDING ALL); INSERT INTO event_2 VALUES (2, 'loaded')",
    "ALTER TABLE event ATTACH PARTITION event_2 FOR VALUES IN (2); UPDATE event SET note = 'new' WHERE day = 2",
    "ALTER TABLE event DETACH PARTITION event_1 CONCURRENTLY",
    "DROP TABLE event_1",
    "ALTER TABLE event DETACH PARTITION event_2",
];

#[track_caller]
fn run_unattended(rig: &Rig, migrations: &[&str]) {
    for migration in migrations {
        rig.source.run(migration);
        assert_ne!(rig.wait(), "pending_schema_approval", "after {migration}: {}", rig.status("detail"));
    }
    assert_nobody_decided(rig);
}

#[test]
fn a_table_that_never_reached_the_target_needs_no_decision() {
    let rig = Setup::new(PLANT).settings(EVOLVING).start();
    run_unattended(
        &rig,
        &[
            "CREATE TABLE scratch (id int PRIMARY KEY, a int, b int); INSERT INTO scratch VALUES (1, 2, 3); CREATE TABLE other (n int)",
            "ALTER TABLE scratch DROP a, ADD c int NOT NULL DEFAULT 4, ALTER b TYPE text",
            "ALTER TABLE scratch RENAME b TO a",
            "ALTER TABLE scratch DROP id, ADD PRIMARY KEY (c); DROP TABLE other",
            "ALTER TABLE scratch RENAME TO keeper",
        ],
    );
    rig.fit_target();
    rig.converge();
    rig.assert_target("keeper", "a, c", &["3|4"]);
    assert_eq!([rig.target.columns("scratch"), rig.target.columns("other")], [[""; 0]; 2]);
}

#[test]
fn but_a_key_that_would_expose_a_column_does() {
    let rig = Setup::new(PLANT).settings(EVOLVING).settings("new_columns => 'ignore', auto_approve => '{all}'").start();
    run_unattended(&rig, &["CREATE TABLE guest (id int PRIMARY KEY)", "ALTER TABLE guest ADD email text"]);
    rig.source.run("ALTER TABLE guest DROP CONSTRAINT guest_pkey, ADD PRIMARY KEY (email)");
    rig.park();
    assert_eq!(rig.pending("kind"), ["change_key"]);
}

#[test]
fn partitions_rotate_by_their_parents_on_truncate() {
    for (creates, rule, days, detached) in
        [(false, "mirror", "", false), (true, "mirror", "", false), (true, "ignore", "1 2", true)]
    {
        let rig = Setup::new(EVENT).settings(EVOLVING).settings(&format!("auto_create_table => {creates}")).start();
        rig.call("alter_table", &format!("'event', on_truncate => '{rule}'"));
        run_unattended(&rig, &ROTATION);
        assert_eq!(rig.delivered("event", "day").join(" "), days);
        assert_eq!(!rig.target.columns("event_1").is_empty(), detached);
        rig.fit_target();
        rig.sync();
        assert_eq!((rig.delivered("event_2", "note").concat(), rig.status("health")), ("new".into(), "ok".into()));
    }
}

#[test]
fn the_drop_of_a_detached_partition_waits_if_its_parents_truncations_do() {
    let rig = Setup::new(EVENT).settings(EVOLVING).settings("auto_create_table => true").start();
    rig.source.run(ROTATION[2]);
    rig.settle();
    rig.source.run(ROTATION[3]);
    rig.park();
    rig.call("alter_table", "'event', on_truncate => 'ignore'");
    rig.sync();
    assert_eq!(rig.delivered("event_1", "note"), ["old"]);
}

#[test]
fn a_partition_is_known_as_one_though_its_detach_was_seen_half_done() {
    let rig = Setup::new(EVENT).settings(EVOLVING).settings("auto_create_table => true").start();
    rig.call("alter_table", "'event', on_truncate => 'mirror'");
    interrupt_detach(&rig.source, "event", "event_1");
    rig.converge();
    run_unattended(&rig, &["ALTER TABLE event DETACH PARTITION event_1 FINALIZE"]);
    assert_eq!(rig.delivered("event_1", "note"), ["old"]);
    run_unattended(&rig, &[ROTATION[3]]);
    assert_eq!(rig.target.columns("event_1"), [""; 0]);
}
