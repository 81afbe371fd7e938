//! A sync of `schema.*` follows tables as they come, go and change their names.

use datasync_tests::Setup;

use crate::fixtures::{EVOLVING, hold};
use crate::garden::{HARVEST, PLANT, WEEDING, commit, evolving, settle_equal};

const TOOL: &str = "CREATE TABLE tool (id int PRIMARY KEY, name text); INSERT INTO tool VALUES (1, 'hoe');";

#[test]
fn a_new_table_is_missing_while_the_rest_flows() {
    let rig = evolving(PLANT);
    rig.source.run(&format!("{TOOL} DELETE FROM plant WHERE id = 1;"));
    rig.sync_the_rest();
    rig.assert_table_equal("plant");
    assert_eq!(rig.view("table_name", "tables", "AND state = 'missing'"), ["public.tool"]);
    assert_eq!(rig.status("health, detail LIKE '%CREATE TABLE%tool%'"), "warn|t");
    rig.fit_target();
    rig.until("tables", "table_name = 'public.tool' AND state = 'streaming'");
    rig.converge();
}

#[test]
fn a_table_that_is_built_in_one_transaction_is_one_change() {
    let rig = evolving(PLANT);
    commit(
        &rig,
        "CREATE TABLE draft (name text); INSERT INTO draft VALUES ('hoe');
         ALTER TABLE draft ADD id serial PRIMARY KEY; ALTER TABLE draft RENAME TO tool",
    );
    settle_equal(&rig);
    assert_eq!(rig.changes("kind, table_name"), ["add_table|public.tool"]);
    rig.assert_target("tool", "id, name", &["1|hoe"]);
}

#[test]
fn a_table_that_is_made_and_dropped_in_one_transaction_is_nothing() {
    let rig = Setup::new(PLANT).start();
    commit(&rig, &format!("{TOOL} DELETE FROM plant WHERE id IN (SELECT id FROM tool); DROP TABLE tool"));
    rig.converge();
    assert_eq!(rig.changes("kind"), [""; 0]);
}

#[test]
fn a_table_that_is_gone_before_the_sidecar_hears_of_it_stops_nothing() {
    let rig = evolving(PLANT);
    rig.sidecar.kill();
    rig.source.run(&format!("{TOOL} DROP TABLE tool; DELETE FROM plant WHERE id = 1;"));
    rig.sidecar.start();
    settle_equal(&rig);
    assert_eq!(rig.changes("kind"), ["add_table", "drop_table"]);
}

#[test]
fn other_relations_are_no_tables() {
    let rig = Setup::new(PLANT).start();
    rig.source.run(
        "CREATE UNLOGGED TABLE scrap (id int); CREATE TEMP TABLE passing (id int);
         CREATE VIEW tall AS TABLE plant; CREATE MATERIALIZED VIEW census AS TABLE plant;
         REFRESH MATERIALIZED VIEW census; CREATE SEQUENCE tags; CREATE TYPE spot AS (x int);
         CREATE SCHEMA other CREATE TABLE tool (id int);",
    );
    rig.converge();
    assert_eq!(rig.changes("kind"), [""; 0]);
}

#[test]
fn a_table_that_becomes_logged_is_new() {
    let rig = evolving(&format!("{PLANT} {TOOL} ALTER TABLE tool SET UNLOGGED;"));
    rig.source.run("ALTER TABLE tool SET LOGGED");
    rig.settle();
    rig.assert_equal();
    assert_eq!(rig.changes("kind, table_name"), ["add_table|public.tool"]);
}

#[test]
fn a_table_that_moves_into_the_schema_is_new() {
    let rig = evolving(&format!("{PLANT} {TOOL} CREATE SCHEMA shed; ALTER TABLE tool SET SCHEMA shed;"));
    rig.source.run("ALTER TABLE shed.tool SET SCHEMA public; INSERT INTO tool VALUES (2, 'rake');");
    rig.settle();
    rig.assert_equal();
    assert_eq!(rig.changes("kind, table_name"), ["add_table|public.tool"]);
}

#[test]
fn a_sync_of_listed_tables_takes_no_new_one() {
    let rig = Setup::new(PLANT).tables("{plant}").start();
    rig.source.run(TOOL);
    rig.sync();
    assert_eq!(rig.view("table_name", "tables", ""), ["public.plant"]);
    assert_eq!(rig.changes("kind"), [""; 0]);
}

#[test]
fn a_new_partitioned_table_is_one_table() {
    let rig = evolving(PLANT);
    rig.source.run(&HARVEST.replace("shed.harvest_1", "public.harvest_1"));
    settle_equal(&rig);
    assert_eq!(rig.changes("kind, table_name"), ["add_table|public.harvest"]);
    assert_eq!(rig.target.count("harvest"), 2);
}

#[test]
fn a_new_keyless_table_takes_updates_at_every_stage() {
    let rig = evolving(PLANT);
    commit(&rig, &format!("{WEEDING} UPDATE weeding SET weeds = weeds + 1"));
    rig.sync_the_rest();
    rig.source.run("UPDATE weeding SET weeds = weeds + 1");
    rig.settle();
    rig.source.run("UPDATE weeding SET weeds = weeds + 1");
    rig.converge();
}

#[test]
fn a_new_table_gets_the_rows_of_a_writer_that_began_before_it_was_published() {
    let rig = evolving(PLANT);
    rig.sidecar.kill();
    rig.source.run(TOOL);
    rig.fit_target();
    let mut writer = hold(&rig.source, "INSERT INTO tool VALUES (2, 'rake')");
    rig.sidecar.start();
    rig.source.until("SELECT count(*) = 1 FROM pg_publication_rel WHERE prrelid = 'tool'::regclass");
    writer.run("COMMIT");
    rig.converge();
}

#[test]
fn a_new_table_does_not_write_over_the_target_of_a_renamed_one() {
    let rig = evolving(PLANT);
    rig.source.run(
        "ALTER TABLE plant RENAME TO flora;
         CREATE TABLE plant (id int PRIMARY KEY, name text, height int); INSERT INTO plant VALUES (1, 'reed', 200);",
    );
    rig.settle();
    rig.assert_equal();
    assert_eq!(
        rig.view("table_name, target_table", "tables", "ORDER BY 1"),
        ["public.flora|public.plant", "public.plant|public.plant_v2"]
    );
}

#[test]
fn a_dropped_table_is_retained_until_the_target_drops_it_too() {
    let rig = evolving(&format!("{PLANT} {TOOL}"));
    rig.source.run("DROP TABLE tool");
    rig.settle();
    assert_eq!(rig.view("state", "tables", "AND table_name = 'public.tool'"), ["retained"]);
    rig.target.run("DROP TABLE tool");
    rig.sync();
    rig.source.until("SELECT count(*) = 0 FROM datasync.tables WHERE state = 'retained'");
    rig.source.run(TOOL);
    settle_equal(&rig);
    rig.assert_target("tool", "id, name", &["1|hoe"]);
}

#[test]
fn a_removed_table_stays_out_under_another_name() {
    let rig = Setup::new(&format!("{PLANT} {TOOL}")).start();
    rig.call("remove_table", "'tool'");
    rig.source.run("ALTER TABLE tool RENAME TO implement; ALTER TABLE implement ADD price int; TRUNCATE implement;");
    rig.sidecar.restart();
    rig.sync();
    assert_eq!(rig.changes("kind"), [""; 0]);
    assert_eq!(rig.view("table_name", "tables", "AND state <> 'retained'"), ["public.plant"]);
    rig.assert_target("tool", "id, name", &["1|hoe"]);
}

#[test]
fn a_removed_table_stays_out_when_another_takes_its_name() {
    let rig = Setup::new(&format!("{PLANT} {TOOL}")).settings(EVOLVING).start();
    rig.call("remove_table", "'tool'");
    commit(&rig, &format!("DROP TABLE tool; {TOOL} UPDATE tool SET name = 'rake'"));
    rig.sync();
    assert_eq!(rig.changes("kind"), [""; 0]);
    rig.assert_target("tool", "id, name", &["1|hoe"]);
}

#[test]
fn removing_a_table_frees_a_sync_that_is_parked_on_it() {
    let rig = Setup::new(&format!("{PLANT} {TOOL}")).start();
    rig.source.run("ALTER TABLE tool DROP name; DELETE FROM plant WHERE id = 1;");
    rig.park();
    rig.call("remove_table", "'tool'");
    rig.sync();
    rig.assert_table_equal("plant");
    assert_eq!(rig.changes("status"), ["ignored"]);
}

#[test]
fn a_rejected_table_stays_out_through_later_changes() {
    let rig = Setup::new(PLANT).start();
    rig.source.run(TOOL);
    rig.reject();
    rig.source.run("ALTER TABLE tool DROP name; ALTER TABLE tool RENAME TO implement; TRUNCATE implement;");
    rig.sync();
    assert_eq!(rig.pending("kind"), [""; 0]);
    assert!(!rig.target_ddl().concat().contains("implement"));
    assert_eq!(rig.status("health"), "ok");
}

#[test]
fn a_table_that_changes_before_it_reaches_the_target_needs_no_new_names() {
    let rig = evolving(PLANT);
    rig.source.run(
        "CREATE TABLE bed (id int, rows int); INSERT INTO bed VALUES (1, 2);
         ALTER TABLE bed ALTER rows TYPE text; ALTER TABLE bed ADD PRIMARY KEY (id);",
    );
    rig.sync_the_rest();
    settle_equal(&rig);
    assert_eq!(rig.target.lines("SELECT id, rows FROM bed"), ["1|2"]);
}

#[test]
fn a_table_with_no_columns_is_counted() {
    let rig = evolving(PLANT);
    rig.source.run("CREATE TABLE tick (); INSERT INTO tick SELECT FROM generate_series(1, 3);");
    rig.settle();
    rig.source.run("INSERT INTO tick DEFAULT VALUES; DELETE FROM tick WHERE ctid IN ('(0,1)', '(0,2)');");
    rig.sync();
    assert_eq!(rig.target.count("tick"), 2);
}
