//! DDL that no trigger saw, which the sidecar finds in Relation messages and in the live catalog.

use datasync_tests::{Capture, Rig, capture};

use crate::fixtures::aside;
use crate::garden::{BLOOM, HARVEST, PLANT, REPLACE_PLANT, WEEDING, careful, evolving, settle_equal, sorted_changes};

/// Runs a script with capture off.
#[track_caller]
fn behind_our_back(rig: &Rig, script: &str) {
    if capture() == Capture::Polling {
        return rig.source.run(script);
    }
    rig.source.run(&format!(
        "ALTER EVENT TRIGGER datasync_ddl_end DISABLE; {script}; ALTER EVENT TRIGGER datasync_ddl_end ENABLE ALWAYS;"
    ));
}

/// The sidecar finds these changes (`kind|column`, sorted) once each, with or without rows to show them.
#[track_caller]
fn finds(schema: &str, script: &str, expected: &[&str]) -> Rig {
    let rig = careful(schema);
    behind_our_back(&rig, script);
    rig.park();
    settle_equal(&rig);
    assert_eq!(sorted_changes(&rig, "kind, column_name"), expected);
    rig
}

#[test]
fn a_row_with_a_new_column_is_held_back() {
    let rig = careful(PLANT);
    behind_our_back(&rig, "ALTER TABLE plant ADD soil text; INSERT INTO plant VALUES (3, 'iris', 70, 'clay')");
    rig.park();
    assert_eq!(rig.pending("kind, class, column_name"), ["add_column|compatible|soil"]);
    assert_eq!(rig.target.count("plant"), 2);
    rig.approve("");
    rig.sync();
    assert_eq!(rig.target.value("SELECT soil FROM plant WHERE id = 3"), "clay");
    assert_eq!(rig.changes("status"), ["applied"]);
}

#[test]
fn a_new_columns_default_does_not_pass_in_silence() {
    let rig = evolving(PLANT);
    behind_our_back(
        &rig,
        "BEGIN; ALTER TABLE plant ADD lot float8 DEFAULT random(); ALTER TABLE plant ALTER lot DROP DEFAULT; COMMIT;
         INSERT INTO plant VALUES (3)",
    );
    rig.until("columns", "column_name = 'lot' AND seam");
    rig.call("alter_sync", "auto_backfill => true");
    rig.converge();
}

#[test]
fn a_dropped_column_with_rows() {
    let script = "ALTER TABLE plant DROP name; UPDATE plant SET height = 0";
    let rig = finds(PLANT, script, &["drop_column|name"]);
    rig.assert_target("plant", "id, name, height", &["1|fern|0", "2|moss|0"]);
}

#[test]
fn a_dropped_column_without_rows() {
    finds(PLANT, "ALTER TABLE plant DROP name", &["drop_column|name"]);
}

#[test]
fn a_widening_is_backfilled_since_it_may_have_had_a_using_clause() {
    let script =
        "ALTER TABLE plant ALTER height TYPE bigint USING height * 1000000000::bigint; INSERT INTO plant VALUES (3)";
    finds(PLANT, script, &["widen_type|height"]);
}

#[test]
fn another_type() {
    let script = "ALTER TABLE plant ALTER height TYPE text; INSERT INTO plant VALUES (3, 'iris', 'tall')";
    finds(PLANT, script, &["change_type|height"]);
}

#[test]
fn another_key() {
    let script = "BEGIN; ALTER TABLE plant DROP CONSTRAINT plant_pkey, ADD PRIMARY KEY (name);
                  UPDATE plant SET id = 1; COMMIT";
    finds(PLANT, script, &["change_key|NULL"]);
}

#[test]
fn a_null_in_a_column_that_the_target_requires() {
    let rig = careful(&format!("{PLANT} ALTER TABLE plant ALTER name SET NOT NULL;"));
    rig.target.run("ALTER TABLE plant ALTER name SET NOT NULL");
    behind_our_back(&rig, "BEGIN; ALTER TABLE plant ALTER name DROP NOT NULL; INSERT INTO plant VALUES (3); COMMIT");
    settle_equal(&rig);
    assert_eq!(rig.changes("kind"), ["drop_not_null"]);
}

#[test]
fn a_new_label_with_a_row() {
    let script = "ALTER TYPE shade ADD VALUE 'cream'; INSERT INTO bloom VALUES (3, 'cream')";
    finds(BLOOM, script, &["add_enum_value|shade"]);
}

#[test]
fn a_renamed_label() {
    finds(BLOOM, "ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'", &["change_values|shade"]);
}

#[test]
fn a_renamed_table() {
    finds(PLANT, "ALTER TABLE plant RENAME TO flora; UPDATE flora SET height = 0", &["rename_table|NULL"]);
}

#[test]
fn a_new_table() {
    let rig = finds(PLANT, &format!("BEGIN; {WEEDING} COMMIT"), &["add_table|NULL"]);
    rig.assert_equal();
}

#[test]
fn a_dropped_table() {
    finds(&format!("{PLANT} {WEEDING}"), "DROP TABLE weeding", &["drop_table|NULL"]);
}

#[test]
fn a_replaced_table() {
    finds(PLANT, &format!("BEGIN; {REPLACE_PLANT}; COMMIT"), &["replace_table|NULL"]);
}

#[test]
fn an_attached_partition() {
    let script = "ALTER TABLE harvest ATTACH PARTITION shed.harvest_3 FOR VALUES IN (3);
                  UPDATE harvest SET kg = 0 WHERE season = 1";
    finds(HARVEST, script, &["attach_partition|NULL"]);
}

#[test]
fn rows_of_a_partition_that_no_shape_knows_are_not_dropped() {
    let rig = evolving(HARVEST);
    behind_our_back(
        &rig,
        "BEGIN; CREATE TABLE shed.harvest_4 PARTITION OF harvest FOR VALUES IN (4);
         INSERT INTO harvest VALUES (4, 'yam', 1); COMMIT",
    );
    rig.converge();
}

#[test]
fn a_new_column_of_a_partitioned_table_is_one_change() {
    let script = "ALTER TABLE harvest ADD boxes int; UPDATE harvest SET boxes = season";
    finds(HARVEST, script, &["add_column|boxes"]);
}

#[test]
fn a_rename_that_the_catalog_confirms_is_a_plain_rename() {
    let rig = careful(PLANT);
    behind_our_back(&rig, "ALTER TABLE plant RENAME name TO label; UPDATE plant SET label = 'rue' WHERE id = 1");
    rig.park();
    assert_eq!(rig.pending("kind, action, detail LIKE '%possible%'"), ["rename_column|keep|f"]);
    settle_equal(&rig);
    rig.assert_target("plant", "id, name, height", &["1|rue|40", "2|moss|2"]);
}

#[test]
fn two_columns_that_exchange_names_are_not_mixed_up() {
    let rig = finds(
        "CREATE TABLE path (id int PRIMARY KEY, start text, finish text)",
        "BEGIN; ALTER TABLE path RENAME start TO spare; ALTER TABLE path RENAME finish TO start;
         ALTER TABLE path RENAME spare TO finish; INSERT INTO path (id, start, finish) VALUES (1, 'gate', 'pond');
         COMMIT",
        &["rename_column|finish", "rename_column|start"],
    );
    rig.assert_target("path", "id, start, finish", &["1|pond|gate"]);
}

fn with_a_possible_rename() -> Rig {
    let rig = careful(PLANT);
    behind_our_back(&rig, "ALTER TABLE plant DROP name, ADD soil text; UPDATE plant SET soil = 'peat' WHERE id = 1");
    rig.park();
    assert_eq!(rig.pending("kind, class, action"), ["rename_column|breaking|new_column"]);
    let detail = rig.pending("detail").concat();
    assert!(detail.contains("possible rename of name to soil"), "{detail}");
    rig
}

#[test]
fn a_possible_rename_is_not_guessed() {
    let rig = with_a_possible_rename();
    rig.approve("");
    rig.converge();
    rig.assert_target("plant", "id, name, height, soil", &["1|fern|40|peat", "2|moss|2|NULL"]);
}

#[test]
fn a_possible_rename_can_be_taken_for_one() {
    let rig = with_a_possible_rename();
    rig.approve("action => 'rename'");
    rig.converge();
    rig.assert_target("plant", "id, soil, height", &["1|peat|40", "2|NULL|2"]);
}

#[test]
fn a_new_column_that_both_the_stream_and_the_catalog_show_is_one_change() {
    let rig = careful(PLANT);
    rig.sidecar.kill();
    behind_our_back(
        &rig,
        "ALTER TABLE plant ADD soil text DEFAULT 'loam'; UPDATE plant SET soil = 'peat' WHERE id = 1",
    );
    // As the sidecar may, just before the row reaches it.
    rig.source.run("SELECT datasync._check(id, NULL) FROM datasync.sync");
    rig.sidecar.start();
    rig.settle();
    assert_eq!(rig.changes("kind, column_name"), ["add_column|soil"]);
    assert!(rig.status("detail").contains("soil has a seam"));
    rig.run_job("backfill", "'plant'");
    rig.converge();
}

/// The catalog is checked after `script`, but the sidecar comes to its rows first, and they show the changes too.
#[track_caller]
fn finds_in_both(schema: &str, script: &str, expected: &[&str]) {
    let rig = careful(schema);
    rig.sidecar.kill();
    behind_our_back(&rig, script);
    rig.source.run("SELECT datasync._check(id, NULL) FROM datasync.sync");
    rig.sidecar.start();
    rig.park();
    settle_equal(&rig);
    assert_eq!(sorted_changes(&rig, "kind, column_name"), expected);
}

#[test]
fn another_type_that_both_the_stream_and_the_catalog_show_is_one_change() {
    let script = "ALTER TABLE plant ALTER height TYPE text; INSERT INTO plant VALUES (3, 'iris', 'tall')";
    finds_in_both(PLANT, script, &["change_type|height"]);
}

#[test]
fn a_renamed_label_that_is_foreseen_from_the_catalog_is_one_change() {
    let script = "ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'; INSERT INTO bloom VALUES (3, 'rose')";
    finds_in_both(BLOOM, script, &["change_values|shade"]);
}

#[test]
fn a_drop_beside_an_add_of_another_type_is_two_changes() {
    let script = "ALTER TABLE plant DROP name, ADD sown date; UPDATE plant SET sown = '2020-03-01'";
    finds(PLANT, script, &["add_column|sown", "drop_column|name"]);
}

#[test]
fn a_column_that_is_dropped_and_added_under_its_own_name_is_found() {
    let rig =
        finds(PLANT, "ALTER TABLE plant DROP height, ADD height int", &["add_column|height", "drop_column|height"]);
    rig.assert_target(
        "plant",
        &format!("id, {}, height, name", aside(&rig, "height")),
        &["1|40|NULL|fern", "2|2|NULL|moss"],
    );
}

#[test]
fn a_column_that_only_the_stream_remembers() {
    let rig = careful(PLANT);
    rig.sidecar.kill();
    behind_our_back(
        &rig,
        "ALTER TABLE plant ADD soil text; INSERT INTO plant VALUES (3, 'iris', 70, 'clay');
         ALTER TABLE plant DROP soil; INSERT INTO plant VALUES (4, 'rue', 50)",
    );
    rig.sidecar.start();
    settle_equal(&rig);
    assert_eq!(rig.changes("kind, column_name"), ["add_column|soil", "drop_column|soil"]);
    assert_eq!(rig.target.value("SELECT soil FROM plant WHERE id = 3"), "clay");
}

#[test]
fn rows_from_before_the_change_are_delivered_when_the_catalog_is_ahead_of_the_stream() {
    let rig = careful(PLANT);
    rig.sidecar.kill();
    rig.source.run("INSERT INTO plant VALUES (3, 'iris', 70)");
    behind_our_back(&rig, "ALTER TABLE plant DROP height; INSERT INTO plant VALUES (4, 'rue')");
    rig.sidecar.start();
    rig.park();
    rig.assert_target("plant", "id, name, height", &["1|fern|40", "2|moss|2", "3|iris|70"]);
    settle_equal(&rig);
    assert_eq!(rig.changes("kind"), ["drop_column"]);
}

#[test]
fn a_later_change_that_reads_the_same_keeps_its_id() {
    let rig = careful(PLANT);
    rig.sidecar.kill();
    for _ in 0..2 {
        behind_our_back(&rig, &format!("BEGIN; {REPLACE_PLANT}; SELECT datasync.note_changes(); COMMIT"));
    }
    rig.sidecar.start();
    settle_equal(&rig);
    assert_eq!(sorted_changes(&rig, "id, kind"), ["1|replace_table", "2|replace_table"]);
}

#[test]
fn a_replay_does_not_repeat_the_change() {
    let rig = careful(PLANT);
    behind_our_back(&rig, "BEGIN; ALTER TABLE plant DROP name; UPDATE plant SET height = 0; COMMIT");
    rig.park();
    let id = rig.oldest_pending();
    rig.sidecar.restart();
    rig.park();
    rig.stop();
    rig.start();
    rig.park();
    rig.approve("");
    rig.sidecar.restart();
    rig.converge();
    rig.sidecar.restart();
    rig.source.run("UPDATE plant SET height = 1");
    rig.converge();
    assert_eq!(rig.changes("id"), [id]);
}

#[test]
fn a_later_statement_that_is_seen_does_not_repeat_what_the_stream_showed() {
    let rig = careful(PLANT);
    rig.sidecar.kill();
    behind_our_back(&rig, "ALTER TABLE plant DROP name; UPDATE plant SET height = 0");
    rig.source.run("ALTER TABLE plant ADD sown date; UPDATE plant SET sown = '2020-03-01';");
    rig.sidecar.start();
    settle_equal(&rig);
    assert_eq!(
        rig.view("kind, column_name", "changes", "AND status = 'applied' ORDER BY 1"),
        ["add_column|sown", "drop_column|name"]
    );
}

#[test]
fn a_table_that_lost_its_key_takes_updates_again_once_that_is_found() {
    let rig = careful(PLANT);
    behind_our_back(&rig, "ALTER TABLE plant DROP CONSTRAINT plant_pkey");
    rig.park();
    rig.source.run("UPDATE plant SET height = 1");
    settle_equal(&rig);
}

#[test]
fn a_using_that_keeps_the_type() {
    finds(PLANT, "ALTER TABLE plant ALTER height TYPE int USING -height", &["change_type|height"]);
}

#[test]
fn a_rewrite_beside_a_grant_changes_no_value() {
    let rig = evolving(PLANT);
    behind_our_back(&rig, "GRANT SELECT (height) ON plant TO PUBLIC; VACUUM FULL plant");
    rig.converge();
    assert_eq!(rig.changes("kind"), [""; 0]);
}

#[test]
fn rows_of_a_keyless_table_that_were_written_before_a_rewrite_was_found() {
    let script =
        "BEGIN; ALTER TABLE weeding ALTER weeds TYPE int USING weeds + 1; DELETE FROM weeding WHERE weeds = 9; COMMIT";
    finds(WEEDING, script, &["change_type|weeds"]);
}

#[test]
fn rows_that_shared_a_key_while_its_index_was_away() {
    let rig = evolving(PLANT);
    behind_our_back(
        &rig,
        "ALTER TABLE plant REPLICA IDENTITY FULL;
         BEGIN; ALTER TABLE plant DROP CONSTRAINT plant_pkey; UPDATE plant SET id = id + 1; ALTER TABLE plant ADD PRIMARY KEY (id); COMMIT",
    );
    rig.converge();
}

#[test]
fn a_wider_key_changes_no_other_column() {
    finds(PLANT, "ALTER TABLE plant ALTER id TYPE bigint", &["widen_type|id"]);
}
