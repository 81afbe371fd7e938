//! `new_columns`: ignoring them, and withholding them until a person approves, with no way round.

use datasync_tests::{Rig, Setup};

use crate::fixtures::EVOLVING;
use crate::garden::{PLANT, WEEDING, commit, settle_equal};

const ADD: &str = "ALTER TABLE plant ADD owner text DEFAULT 'secret'; INSERT INTO plant VALUES (3, 'iris', 70);";

fn under(setting: &str, schema: &str) -> Rig {
    let settings = format!("{EVOLVING}, auto_backfill => true, new_columns => '{setting}'");
    Setup::new(schema).settings(&settings).start()
}

/// `owner` has been added and is withheld.
fn withholding() -> Rig {
    let rig = under("require_approval", PLANT);
    rig.source.run(ADD);
    rig.sync();
    rig
}

/// Approves the pending change of this kind.
#[track_caller]
fn approve(rig: &Rig, kind: &str, arguments: &str) {
    let approved =
        format!("SELECT datasync.approve(id{arguments}) FROM datasync.pending_approvals WHERE kind = '{kind}'");
    rig.source.value(&approved);
}

/// Lets the sync catch up, with a target that has all that `target_ddl` makes, and looks for the withheld values.
#[track_caller]
fn assert_nothing_leaks(rig: &Rig) {
    assert_ne!(rig.wait(), "failed");
    rig.fit_target();
    rig.source.until("SELECT count(*) = 0 FROM datasync.tables WHERE state = 'missing'");
    rig.source.run("UPDATE plant SET height = height + 1");
    rig.sync();
    rig.assert_carried_equal("plant");
    let everything = rig.target.value("SELECT schema_to_xml('public', true, false, '')");
    assert!(everything.contains("fern") && !everything.contains("secret"), "{everything}");
}

#[test]
fn ignore_consumes_any_new_column_and_shows_it() {
    let rig = Setup::new(PLANT).settings("new_columns => 'ignore'").start();
    rig.source.run("ALTER TABLE plant ADD owner text NOT NULL DEFAULT 'secret'");
    assert_nothing_leaks(&rig);
    assert_eq!(rig.changes("kind, class, status"), ["add_column|breaking|ignored"]);
    assert_eq!(rig.view("state", "columns", "AND column_name = 'owner'"), ["excluded"]);
    assert_eq!(rig.status("health"), "ok");
}

#[test]
fn changes_to_a_column_that_is_not_carried_are_consumed() {
    let rig = Setup::new(PLANT).settings("new_columns => 'ignore'").start();
    rig.source.run(&format!(
        "{ADD} ALTER TABLE plant RENAME owner TO keeper; ALTER TABLE plant ALTER keeper TYPE name;
         UPDATE plant SET height = 0; ALTER TABLE plant DROP keeper;"
    ));
    assert_eq!(rig.pending("kind"), [""; 0]);
    rig.converge();
    assert_eq!(rig.changes("status"), ["ignored"; 4]);
}

#[test]
fn an_ignored_column_stays_out_when_the_setting_changes() {
    let rig = under("ignore", PLANT);
    rig.source.run(ADD);
    rig.sync();
    rig.call("alter_sync", "new_columns => 'include'");
    rig.source.run("ALTER TABLE plant ADD soil text DEFAULT 'peat'");
    assert_nothing_leaks(&rig);
    assert_eq!(rig.target.count("plant WHERE soil = 'peat'"), 3);
}

#[test]
fn a_keyless_table_is_matched_without_its_ignored_column() {
    let rig = under("ignore", WEEDING);
    rig.source.run(
        "ALTER TABLE weeding ADD turn serial; UPDATE weeding SET weeds = 6 WHERE turn = 1;
         DELETE FROM weeding WHERE turn = 3;",
    );
    rig.sync();
    rig.assert_target("weeding", "bed, weeds", &["east|5", "east|6"]);
}

#[test]
fn a_table_overrides_the_sync() {
    let rig = under("include", &format!("{PLANT} {WEEDING}"));
    rig.call("alter_table", "'plant', new_columns => 'require_approval'");
    rig.source.run(&format!("{ADD} ALTER TABLE weeding ADD hours int DEFAULT 1;"));
    assert_nothing_leaks(&rig);
    rig.assert_table_equal("weeding");
    assert_eq!(rig.pending("table_name"), ["public.plant"]);
}

#[test]
fn a_withheld_column_waits_while_its_table_flows() {
    let rig = withholding();
    assert_nothing_leaks(&rig);
    assert_eq!(rig.pending("kind, column_name"), ["add_column|owner"]);
    assert_eq!(rig.view("state", "columns", "AND column_name = 'owner'"), ["withheld"]);
    assert_eq!(rig.status("state, health, pending"), "running|warn|1");
}

#[test]
fn an_approved_column_is_backfilled() {
    let rig = Setup::new(PLANT).settings("evolve_schema => true, new_columns => 'require_approval'").start();
    rig.source.run("ALTER TABLE plant ADD owner text; UPDATE plant SET owner = 'Ida';");
    rig.sync();
    rig.sidecar.restart();
    rig.approve("");
    rig.converge();
    assert_eq!(rig.changes("status"), ["applied"]);
}

#[test]
fn a_rejected_column_is_excluded() {
    let rig = withholding();
    rig.reject();
    assert_nothing_leaks(&rig);
    assert_eq!(rig.view("state", "columns", "AND column_name = 'owner'"), ["excluded"]);
    assert_eq!(rig.status("health, pending"), "ok|0");
}

#[test]
fn a_withheld_column_does_not_hold_up_other_decisions() {
    let rig = withholding();
    rig.source.run("ALTER TABLE plant RENAME name TO label");
    rig.park();
    approve(&rig, "rename_column", "");
    assert_nothing_leaks(&rig);
    assert_eq!(rig.pending("column_name"), ["owner"]);
}

#[test]
fn a_withheld_column_that_is_dropped_needs_no_decision() {
    let rig = withholding();
    rig.source.run("ALTER TABLE plant DROP owner");
    rig.converge();
    assert_eq!(rig.status("health, pending"), "ok|0");
}

#[test]
fn a_withheld_column_is_approved_as_it_is_now() {
    let rig = withholding();
    rig.source.run(
        "ALTER TABLE plant RENAME owner TO keeper;
         ALTER TABLE plant ALTER keeper DROP DEFAULT, ALTER keeper TYPE int USING id;",
    );
    rig.sync();
    rig.approve("");
    rig.converge();
    assert_eq!(rig.target.value("SELECT sum(keeper) FROM plant"), "6");
}

#[test]
fn no_way_round_by_a_column_at_the_target() {
    let rig = under("require_approval", PLANT);
    rig.target.run("ALTER TABLE plant ADD owner text");
    rig.source.run(ADD);
    assert_nothing_leaks(&rig);
}

#[test]
fn no_way_round_by_a_rename() {
    let rig = withholding();
    rig.source.run("ALTER TABLE plant RENAME owner TO keeper");
    assert_nothing_leaks(&rig);
    assert_eq!(rig.view("column_name", "columns", "AND state = 'withheld'"), ["keeper"]);
}

#[test]
fn no_way_round_by_taking_a_carried_columns_name() {
    let rig = withholding();
    commit(&rig, "ALTER TABLE plant RENAME name TO label; ALTER TABLE plant RENAME owner TO name");
    approve(&rig, "rename_column", "");
    assert_nothing_leaks(&rig);
}

#[test]
fn no_way_round_by_dropping_a_carried_column_and_adding_it_again() {
    let rig = under("require_approval", PLANT);
    rig.source.run("ALTER TABLE plant DROP name, ADD name text DEFAULT 'secret'");
    approve(&rig, "drop_column", "");
    assert_nothing_leaks(&rig);
}

#[test]
fn no_way_round_by_adding_a_rejected_column_again() {
    let rig = withholding();
    rig.reject();
    rig.source.run("ALTER TABLE plant DROP owner; ALTER TABLE plant ADD owner text DEFAULT 'secret';");
    assert_nothing_leaks(&rig);
    assert_eq!(rig.pending("column_name"), ["owner"]);
}

#[test]
fn no_way_round_by_a_new_key() {
    let rig = withholding();
    rig.source.run("ALTER TABLE plant DROP CONSTRAINT plant_pkey, ADD PRIMARY KEY (name)");
    approve(&rig, "change_key", "");
    assert_nothing_leaks(&rig);
    approve(&rig, "add_column", "");
    settle_equal(&rig);
}

#[test]
fn no_way_round_by_a_new_key_in_the_same_transaction() {
    let rig = under("require_approval", PLANT);
    commit(&rig, &format!("{ADD} ALTER TABLE plant DROP CONSTRAINT plant_pkey, ADD PRIMARY KEY (name)"));
    approve(&rig, "change_key", "");
    assert_nothing_leaks(&rig);
}

#[test]
fn no_way_round_by_a_table_swap() {
    let rig = under("require_approval", PLANT);
    commit(
        &rig,
        "CREATE TABLE next (LIKE plant INCLUDING ALL, owner text); INSERT INTO next SELECT *, 'secret' FROM plant;
         DROP TABLE plant; ALTER TABLE next RENAME TO plant",
    );
    approve(&rig, "replace_table", ", action => 'adopt', confirm => true");
    assert_nothing_leaks(&rig);
    assert_eq!(rig.pending("kind, column_name"), ["add_column|owner"], "the column can still be approved");
    settle_equal(&rig);
}

#[test]
fn no_way_round_by_a_table_swap_after_the_column_was_withheld() {
    let rig = withholding();
    commit(
        &rig,
        "CREATE TABLE next (owner text, id int PRIMARY KEY, name text, height int);
         INSERT INTO next SELECT owner, id, name, height FROM plant; DROP TABLE plant;
         ALTER TABLE next RENAME TO plant",
    );
    approve(&rig, "replace_table", "");
    assert_nothing_leaks(&rig);
    assert_eq!(rig.pending("kind, column_name"), ["add_column|owner"]);
    settle_equal(&rig);
}

#[test]
fn no_way_round_by_a_job() {
    let rig = withholding();
    rig.target.run("ALTER TABLE plant ADD owner text");
    rig.source.error("SELECT datasync.backfill('dw', 'plant', columns => '{owner}')").assert_mentions("not carried");
    rig.run_job("backfill", "'plant'");
    rig.run_job("resync", "'plant', confirm => true");
    assert_nothing_leaks(&rig);
}

#[test]
fn no_way_round_by_a_job_that_is_queued_before_the_sidecar_knows_the_column() {
    let rig = under("require_approval", PLANT);
    rig.sidecar.kill();
    rig.target.run("ALTER TABLE plant ADD owner text");
    rig.source.run(ADD);
    let job = rig.call("backfill", "'plant', columns => '{owner}'");
    rig.sidecar.start();
    rig.wait_job(&job);
    assert_nothing_leaks(&rig);
}

#[test]
fn no_way_round_by_disabling_the_trigger() {
    let rig = under("require_approval", PLANT);
    rig.source.run(&format!("ALTER EVENT TRIGGER datasync_ddl_end DISABLE; {ADD}"));
    assert_nothing_leaks(&rig);
    assert_eq!(rig.pending("column_name"), ["owner"]);
}

#[test]
fn no_way_round_by_changing_the_setting_afterwards() {
    let rig = withholding();
    rig.call("alter_sync", "new_columns => 'include'");
    assert_nothing_leaks(&rig);
    assert_eq!(rig.pending("column_name"), ["owner"]);
}
