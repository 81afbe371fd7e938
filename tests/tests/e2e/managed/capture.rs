//! Finding changes by event triggers in PL/pgSQL, and by polling.

use datasync_tests::Capture;

use super::{admin, app, at_both_levels, start};
use crate::fixtures::EVOLVING;
use crate::garden::{BLOOM, PLANT};

#[test]
fn a_migration_is_told_and_may_approve_itself() {
    let rig = start(Capture::Triggers, PLANT, EVOLVING);
    let mut app = app(&rig);
    app.run("SET datasync.approve = 'drop_column'; SET datasync.note = 'v7'; ALTER TABLE plant DROP name");
    let notices = app.notices();
    notices[1].assert_mentions("public.plant");
    rig.park();
    rig.approve("");

    admin(&rig).run(notices[0].hinted_statement());
    app.run("ALTER TABLE plant DROP height");
    rig.converge();
    let last = rig.changes("changed_by, decided_by, note, statement").pop().unwrap();
    assert_eq!(last, "app|app|v7|ALTER TABLE plant DROP height");
}

#[test]
fn a_note_makes_parking_exact_when_polling() {
    let rig = start(Capture::Polling, &format!("{PLANT} {BLOOM}"), EVOLVING);
    admin(&rig).run("GRANT datasync_approver TO app");
    rig.sidecar.kill();
    app(&rig).run("INSERT INTO plant VALUES (3)");
    app(&rig).run(
        "INSERT INTO plant VALUES (4); ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'; SELECT datasync.note_changes()",
    );
    app(&rig).run("INSERT INTO plant VALUES (5)");
    rig.sidecar.start();
    rig.park();
    assert_eq!(rig.delivered("plant", "id"), ["1", "2", "3"]);
    assert_eq!(rig.pending("kind"), ["change_values"]);
}

#[test]
fn a_refused_row_moves_no_noted_change_that_cannot_be_its_cause() {
    for (settings, at_target, refused) in [
        ("", "UPDATE bloom SET id = 9 WHERE id = 1; CREATE UNIQUE INDEX ON bloom (shade)", "bloom VALUES (3, 'pink')"),
        (", on_bad_value => 'quarantine'", "ALTER TABLE plant ADD CHECK (id <> 3)", "plant VALUES (3)"),
    ] {
        let rig = start(Capture::Polling, &format!("{PLANT} {BLOOM}"), &format!("{EVOLVING}{settings}"));
        admin(&rig).run("GRANT datasync_approver TO app");
        rig.target.run(at_target);
        rig.sidecar.kill();
        admin(&rig).run("SELECT datasync.resync('dw', 'bloom', confirm => true)");
        app(&rig).run(&format!("INSERT INTO {refused}"));
        app(&rig).run("INSERT INTO plant VALUES (4)");
        app(&rig).run("ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'; SELECT datasync.note_changes()");
        rig.sidecar.start();
        rig.park();
        assert_eq!(rig.delivered("plant", "id"), ["1", "2", "4"], "{refused}");
    }
}

#[test]
fn a_label_that_is_noted_late_is_added_for_the_row_that_needs_it() {
    let rig = start(Capture::Polling, BLOOM, EVOLVING);
    admin(&rig).run("GRANT datasync_approver TO app");
    rig.sidecar.kill();
    app(&rig).run("ALTER TYPE shade ADD VALUE 'red'");
    app(&rig).run("INSERT INTO bloom VALUES (3, 'red')");
    app(&rig).run("SELECT datasync.note_changes()");
    rig.sidecar.start();
    rig.converge();
    assert_eq!(rig.changes("kind"), ["add_enum_value"]);
}

fn a_using_that_keeps_the_type_is_found_unasked(level: Capture) {
    let rig = start(level, PLANT, EVOLVING);
    app(&rig).run("VACUUM FULL plant");
    app(&rig).run("ALTER TABLE plant ALTER height TYPE int USING height * 10");
    rig.source.until_value("SELECT state FROM datasync.sync_state", "pending_schema_approval");
    assert_eq!(rig.pending("kind, column_name"), ["change_type|height"]);
    rig.approve("");
    rig.converge();
}

#[test]
fn a_change_that_both_the_stream_and_polling_find_is_listed_once() {
    let rig = start(Capture::Polling, PLANT, EVOLVING);
    for (from, to) in [("name", "a"), ("a", "b"), ("b", "c")] {
        app(&rig).run(&format!("ALTER TABLE plant RENAME {from} TO {to}; UPDATE plant SET height = height + 1"));
        rig.park();
        assert_eq!(rig.pending("column_name"), [from]);
        rig.approve("");
        rig.converge();
    }
}

fn migrations_that_overlap_all_commit_and_are_found(level: Capture) {
    let rig = start(level, &format!("{PLANT} {BLOOM}"), EVOLVING);
    for (number, isolation) in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"].into_iter().enumerate() {
        let (mut first, mut second) = (app(&rig), app(&rig));
        first.run(&format!("BEGIN ISOLATION LEVEL {isolation}; ALTER TABLE plant ADD a{number} int"));
        second.run(&format!("BEGIN ISOLATION LEVEL {isolation}; ALTER TABLE bloom ADD b{number} int"));
        first.run(&format!("ALTER TABLE plant ADD c{number} int; UPDATE plant SET a{number} = 1"));
        second.run(&format!("UPDATE bloom SET b{number} = 2; COMMIT"));
        first.run("COMMIT");
        assert!([first.notices(), second.notices()].concat().iter().all(|notice| notice.severity == "NOTICE"));
        rig.converge();
    }
}

fn a_table_stays_updatable_without_its_key_under_an_old_snapshot(level: Capture) {
    let rig = start(level, PLANT, EVOLVING);
    app(&rig).run(
        "BEGIN ISOLATION LEVEL SERIALIZABLE; ALTER TABLE plant DROP CONSTRAINT plant_pkey; UPDATE plant SET height = 7; COMMIT",
    );
    rig.park();
    rig.approve("action => 'adopt', confirm => true");
    rig.converge();
}

fn a_label_that_is_renamed_while_a_column_of_its_type_is_added(level: Capture) {
    let rig = start(level, &format!("{PLANT} CREATE TYPE shade AS ENUM ('pink', 'white');"), EVOLVING);
    let mut renamer = app(&rig);
    renamer.run("BEGIN; ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'");
    app(&rig).run("ALTER TABLE plant ADD shade shade; UPDATE plant SET shade = 'pink'");
    rig.converge();
    renamer.run("COMMIT");
    rig.park();
    rig.approve("");
    rig.converge();
    assert_eq!(rig.delivered("plant", "shade"), ["rose", "rose"]);
}

fn a_table_that_leaves_a_followed_schema_is_renamed(level: Capture) {
    let rig = start(level, &format!("{PLANT} {BLOOM} CREATE SCHEMA shed;"), EVOLVING);
    app(&rig).run("ALTER TABLE plant SET SCHEMA shed");
    rig.park();
    assert_eq!(rig.pending("kind"), ["rename_table"]);
}

/// The trigger stands for a job or a migration that commits between the sidecar's look at the table and its statement.
#[test]
fn publishing_a_table_again_outlasts_those_who_get_there_first() {
    let event =
        "CREATE TABLE event (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF event DEFAULT;";
    let rig = start(Capture::Triggers, event, EVOLVING);
    let publication = rig.source.value("SELECT slot_name FROM datasync.syncs");
    rig.source.run(&format!(
        "BEGIN; ALTER PUBLICATION {publication} DROP TABLE event; INSERT INTO event VALUES (1);
         CREATE SEQUENCE turn;
         CREATE FUNCTION overtake() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
         BEGIN
             CASE nextval('public.turn')
                 WHEN 1 THEN ALTER PUBLICATION {publication} ADD TABLE public.event;
                 WHEN 3 THEN ALTER TABLE public.event RENAME TO other;
                 WHEN 4 THEN ALTER SCHEMA public RENAME TO other;
                 ELSE NULL;
             END CASE;
         END $$;
         CREATE EVENT TRIGGER overtake ON ddl_command_start WHEN TAG IN ('ALTER PUBLICATION') EXECUTE FUNCTION overtake(); COMMIT"
    ));
    rig.converge();
    assert_eq!(rig.source.value("SELECT last_value >= 5 FROM turn"), "t");
}

#[test]
fn refreshing_a_materialized_view_leaves_no_trace() {
    let view = "CREATE MATERIALIZED VIEW tall AS TABLE plant; CREATE UNIQUE INDEX ON tall (id);";
    let rig = start(Capture::Triggers, &format!("{PLANT} {view}"), EVOLVING);
    let observed = "SELECT pg_sequence_last_value(pg_get_serial_sequence('datasync.observation', 'id'))";
    let before = rig.source.value(observed);
    let mut app = app(&rig);
    app.run("UPDATE plant SET height = 1; REFRESH MATERIALIZED VIEW CONCURRENTLY tall");
    assert!(app.notices().is_empty());
    assert_eq!(rig.source.value(observed), before);
}

#[test]
fn ddl_that_skips_the_triggers_is_found() {
    let rig = start(Capture::Triggers, PLANT, EVOLVING);
    rig.source.run(
        "ALTER ROLE admin SUPERUSER; ALTER EVENT TRIGGER datasync_ddl_end ENABLE; ALTER ROLE admin NOSUPERUSER;
         SET session_replication_role = replica; ALTER TABLE plant DROP name",
    );
    rig.source.until_value("SELECT state FROM datasync.sync_state", "pending_schema_approval");
    assert_eq!(rig.pending("kind, changed_by"), ["drop_column|NULL"]);
}

at_both_levels!(
    a_using_that_keeps_the_type_is_found_unasked,
    migrations_that_overlap_all_commit_and_are_found,
    a_table_stays_updatable_without_its_key_under_an_old_snapshot,
    a_label_that_is_renamed_while_a_column_of_its_type_is_added,
    a_table_that_leaves_a_followed_schema_is_renamed,
);
