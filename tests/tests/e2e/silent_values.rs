//! Values that change, and rows that appear, with no row event.

use datasync_tests::Setup;

use crate::fixtures::{EVOLVING, hold, interrupt_detach};
use crate::garden::{BLOOM, HARVEST, PLANT, careful, commit, evolving, seams, settle_equal};

#[test]
fn only_a_plain_cast_to_a_wider_type_is_a_widening() {
    let rig = careful("CREATE TABLE tag (id int PRIMARY KEY, word varchar(9), size int, doc json, cost numeric(5,2))");
    for (clause, expected) in [
        ("word TYPE varchar(20) USING word::varchar(20)", &["widen_type"][..]),
        ("word TYPE text USING CAST(word AS text)", &["widen_type"]),
        (r#"size TYPE bigint USING "size"::int8"#, &["widen_type"]),
        ("size TYPE bigint USING size", &["widen_type"]),
        ("size TYPE int USING size::int", &[]),
        ("size TYPE int", &[]),
        ("word TYPE varchar(20) USING word::varchar(4)", &["change_type"]),
        ("word TYPE text USING word::char(4)", &["change_type"]),
        ("word TYPE text USING word::jsonb", &["change_type"]),
        ("word TYPE text USING word::jsonb::text", &["change_type"]),
        ("doc TYPE jsonb USING doc::jsonb", &["change_type"]),
        ("doc TYPE json USING doc::jsonb", &["change_type"]),
        ("size TYPE bigint USING id", &["change_type"]),
        ("size TYPE bigint USING id::bigint", &["change_type"]),
        ("size TYPE bigint USING size::real", &["change_type"]),
        ("size TYPE bigint USING NULL", &["change_type"]),
        ("cost TYPE numeric(9,2) USING cost::numeric(9,0)", &["change_type"]),
        ("id TYPE int USING id + 1", &["change_key"]),
    ] {
        assert_eq!(rig.preview(&format!("ALTER TABLE tag ALTER {clause}"), "kind"), expected, "{clause}");
    }
}

#[test]
fn a_column_that_is_narrowed_and_widened_back_has_changed() {
    let rig = careful("CREATE TABLE tag (id int PRIMARY KEY, cost numeric(6,3)); INSERT INTO tag VALUES (1, 1.234);");
    commit(&rig, "ALTER TABLE tag ALTER cost TYPE numeric(6,1); ALTER TABLE tag ALTER cost TYPE numeric(6,3)");
    assert_eq!(rig.pending("kind"), ["change_type"]);
    settle_equal(&rig);
}

#[test]
fn a_new_column_that_a_using_clause_fills_is_a_seam() {
    let rig = evolving(PLANT);
    commit(&rig, "ALTER TABLE plant ADD inches int; ALTER TABLE plant ALTER inches TYPE int USING height / 2.54");
    rig.sync();
    assert_eq!(seams(&rig), ["inches"]);
}

#[test]
fn a_domains_default_is_a_seam() {
    let rig = evolving(&format!("{PLANT} CREATE DOMAIN litres AS int DEFAULT 3;"));
    rig.source.run("ALTER TABLE plant ADD water litres");
    rig.sync();
    assert_eq!(seams(&rig), ["water"]);
}

#[test]
fn a_default_that_is_dropped_at_once_is_a_seam() {
    let rig = evolving(PLANT);
    commit(&rig, "ALTER TABLE plant ADD lot float8 DEFAULT random(); ALTER TABLE plant ALTER lot DROP DEFAULT");
    rig.sync();
    assert_eq!(seams(&rig), ["lot"]);
}

#[test]
fn identity_and_serial_columns_are_backfilled() {
    let rig = careful(PLANT);
    rig.source.run("ALTER TABLE plant ADD rank int GENERATED ALWAYS AS IDENTITY, ADD turn serial");
    assert_eq!(rig.pending("kind, class"), ["add_column|breaking"; 2]);
    settle_equal(&rig);
}

const GAUGE: &str = "
    CREATE TABLE gauge (site char(5) PRIMARY KEY, mm real, sites char(4)[], days real[]);
    INSERT INTO gauge VALUES ('a', 0.1, '{x,y}', '{0.7}');";

const WIDEN_GAUGE: &str = "
    ALTER TABLE gauge ALTER site TYPE text, ALTER mm TYPE float8, ALTER sites TYPE text[], ALTER days TYPE float8[]";

#[test]
fn rows_before_a_widening_read_as_the_source_reads_them_afterwards() {
    let rig = evolving(GAUGE);
    commit(
        &rig,
        &format!(
            "INSERT INTO gauge VALUES ('b', 0.2, '{{z}}', '{{0.3}}'); UPDATE gauge SET mm = 1.1 WHERE site = 'a';
             {WIDEN_GAUGE}; INSERT INTO gauge VALUES ('c ', 0.2, '{{\"z \"}}', '{{0.3}}')"
        ),
    );
    rig.converge();
}

#[test]
fn rows_that_reach_a_target_that_was_widened_first_read_the_same_afterwards() {
    let rig = evolving(GAUGE);
    rig.target.run(WIDEN_GAUGE);
    rig.source.run("INSERT INTO gauge VALUES ('b', 0.2, '{z}', '{0.3}'); UPDATE gauge SET mm = 1.1 WHERE site = 'a';");
    rig.sync();
    rig.source.run(WIDEN_GAUGE);
    rig.converge();
}

#[test]
fn an_old_label_arrives_after_its_rename() {
    let rig = careful(BLOOM);
    let mut writer = hold(&rig.source, "INSERT INTO bloom VALUES (3, 'pink')");
    rig.source.run("ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'");
    writer.run("COMMIT");
    settle_equal(&rig);
}

#[test]
fn an_old_label_arrives_after_its_rename_is_applied() {
    let rig = careful(BLOOM);
    let mut writer = hold(&rig.source, "INSERT INTO bloom VALUES (3, 'pink')");
    rig.source.run("ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'");
    rig.approve("");
    rig.until("changes", "status = 'applied'");
    // A whole round through the stream, so that a backfill that doesn't wait for the writer is under way.
    rig.source.run("INSERT INTO bloom VALUES (4, 'white')");
    rig.target.until("SELECT count(*) = 1 FROM bloom WHERE id = 4");
    writer.run("COMMIT");
    rig.converge();
}

#[test]
fn the_first_rows_of_create_table_as_and_select_into_are_copied() {
    let rig = evolving(PLANT);
    rig.source
        .run("CREATE TABLE census AS TABLE plant; SELECT name INTO roll FROM plant; UPDATE census SET height = 0;");
    rig.settle();
    rig.assert_equal();
}

#[test]
fn a_table_from_explain_analyze_is_found_in_the_catalog() {
    let rig = evolving(PLANT);
    rig.source.run("EXPLAIN ANALYZE CREATE TABLE census AS TABLE plant");
    rig.settle();
    rig.assert_equal();
}

#[test]
fn a_cancelled_concurrent_detach_is_found_in_the_catalog() {
    let rig = Setup::new(HARVEST).settings("on_truncate => 'mirror'").start();
    interrupt_detach(&rig.source, "harvest", "shed.harvest_1");
    rig.converge();
    rig.source.run("ALTER TABLE harvest DETACH PARTITION shed.harvest_1 FINALIZE");
    rig.converge();
    assert_eq!(rig.changes("kind"), ["truncate"]);
}

#[test]
fn a_job_that_waits_for_a_rewrite_does_not_see_an_empty_table() {
    let rig = Setup::new(PLANT).settings(EVOLVING).start();
    rig.target.run("DELETE FROM plant WHERE id = 1");
    let mut rewrite =
        hold(&rig.source, "ALTER TABLE plant ADD lot float8 DEFAULT random(); ALTER TABLE plant DROP lot");
    let job = rig.call("resync", "'plant', confirm => true");
    rig.until("jobs", "kind = 'resync' AND detail LIKE 'waiting%'");
    rewrite.run("COMMIT");
    assert_eq!(rig.wait_job(&job), "done");
    rig.converge();
}

#[test]
fn a_table_that_one_connection_writes_before_and_after_it_is_attached_streams() {
    let rig = evolving(HARVEST);
    let mut loader = rig.source.connect();
    loader.run("INSERT INTO shed.harvest_3 VALUES (3, 'bean', 3)");
    loader.run("ALTER TABLE harvest ATTACH PARTITION shed.harvest_3 FOR VALUES IN (3)");
    rig.sync();
    loader.run("UPDATE shed.harvest_3 SET kg = 0");
    rig.converge();
}

#[test]
fn an_unlogged_partition_is_reported_and_read_again_once_it_is_logged() {
    let rig = evolving(HARVEST);
    rig.source.run("ALTER TABLE shed.harvest_1 SET UNLOGGED; UPDATE harvest SET kg = 0;");
    rig.sync();
    assert_eq!(rig.status("health, detail LIKE '%harvest_1%'"), "warn|t");
    rig.source.run("ALTER TABLE shed.harvest_1 SET LOGGED");
    settle_equal(&rig);
}
