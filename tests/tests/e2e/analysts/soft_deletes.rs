//! `mode => 'soft_delete'`.

use datasync_tests::{Setup, Sink, portable, statements_in};

use super::{NOTE, define, lose, rows, start, verify};

const SOFT: &str = "mode => 'soft_delete', on_truncate => 'mirror'";
const COLUMNS: &str = "id, team, body, datasync_deleted";

portable! {
    fn a_deleted_row_and_a_key_that_is_left_keep_their_last_values(sink) {
        let rig = start(NOTE, SOFT, sink);
        rig.source.run(
            "BEGIN; UPDATE note SET team = 'last' WHERE id = 1; DELETE FROM note WHERE id = 1; UPDATE note SET id = 4 WHERE id = 2;
             INSERT INTO note VALUES (5, 'brief'); DELETE FROM note WHERE id = 5; COMMIT;",
        );
        rig.sync();
        assert_eq!(
            rows(&rig, "note", COLUMNS),
            ["1|last|one|t", "2|blue|<5000>|t", "3|red|<5000>|f", "4|blue|<5000>|f", "5|brief|NULL|t"]
        );
        rig.source.run("INSERT INTO note VALUES (1, 'back'); UPDATE note SET id = 5 WHERE id = 3;");
        rig.sync();
        assert_eq!(
            rows(&rig, "note", COLUMNS),
            ["1|back|NULL|f", "2|blue|<5000>|t", "3|red|<5000>|t", "4|blue|<5000>|f", "5|red|<5000>|f"]
        );
        assert_eq!(verify(&rig, "note"), "0|0|0");
    }

    fn a_truncation_and_a_recovery_mark_what_is_gone(sink) {
        let rig = start(NOTE, SOFT, sink);
        lose(&rig, "DELETE FROM note WHERE id = 2");
        assert_eq!(rows(&rig, "note", COLUMNS), ["1|red|one|f", "2|blue|<5000>|t", "3|red|<5000>|f"]);
        rig.source.run("BEGIN; INSERT INTO note VALUES (4); TRUNCATE note; INSERT INTO note VALUES (3, 'new'); COMMIT");
        rig.sync();
        assert_eq!(rows(&rig, "note", COLUMNS), ["1|red|one|t", "2|blue|<5000>|t", "3|new|NULL|f", "4|NULL|NULL|t"]);
        rig.tamper("UPDATE note SET datasync_deleted = NOT datasync_deleted WHERE id IN (1, 3)");
        assert_eq!(verify(&rig, "note"), "0|1|1");
        rig.run_job("resync", "'note', confirm => true");
        assert_eq!(rows(&rig, "note", "id, datasync_deleted"), ["1|t", "2|t", "3|f", "4|t"]);
    }

    fn it_begins_in_place_and_ends_once_that_is_confirmed(sink) {
        let rig = start(NOTE, "", sink);
        rig.call("alter_sync", "mode => 'soft_delete'");
        rig.source.run("DELETE FROM note WHERE id = 2");
        rig.sync();
        assert_eq!(rows(&rig, "note", "id, datasync_deleted"), ["1|f", "2|t", "3|f"]);
        assert_eq!(rig.status("health"), "ok");
        rig.source.run(&rig.source.error("SELECT datasync.alter_table('dw', 'note', mode => 'mirror')").hint);
        rig.converge();
    }
}

#[test]
fn a_table_waits_for_its_column_rather_than_lose_a_row() {
    let rig = Setup::new(NOTE).start();
    rig.call("alter_table", "'note', mode => 'soft_delete'");
    rig.source.run("DELETE FROM note WHERE id = 2");
    rig.sync_the_rest();
    assert_eq!(rig.status("next_step"), "SELECT datasync.target_ddl('dw');");
    rig.fit_target();
    rig.sync();
    assert_eq!(rows(&rig, "note", "id, datasync_deleted"), ["1|f", "2|t", "3|f"]);
}

#[test]
fn a_row_that_leaves_the_filter_or_goes_during_a_hold_is_marked() {
    let rig = start(NOTE, &format!("{SOFT}, hold_after => '0'"), Sink::Postgres);
    rig.call("hold_table", "'note'");
    rig.source.run("INSERT INTO note VALUES (4); DELETE FROM note WHERE id IN (2, 4);");
    rig.sync_the_rest();
    rig.call("release_table", "'note'");
    rig.call("alter_table", "'note', where_clause => $$team = 'red'$$, confirm => true");
    rig.sync();
    rig.source.run("UPDATE note SET team = 'blue', body = 'hush' WHERE id = 1");
    rig.sync();
    assert_eq!(rows(&rig, "note", COLUMNS), ["1|red|one|t", "2|blue|<5000>|t", "3|red|<5000>|f"]);
    rig.source.run("ALTER TABLE note DROP body");
    rig.park();
    assert_eq!(rig.status("held"), "0");
}

#[test]
fn a_keyless_table_is_refused_at_the_call_and_offered_append() {
    let rig = define("CREATE TABLE hit (page text); INSERT INTO hit VALUES ('a');", SOFT, Sink::Postgres);
    rig.source.run(&statements_in(&rig.source.error("SELECT datasync.start('dw')").hint).concat());
    rig.launch();
    rig.sync();
    assert_eq!(rows(&rig, "hit", "page, datasync_op"), ["a|copy"]);
}
