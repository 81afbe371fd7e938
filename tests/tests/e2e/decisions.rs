//! Decisions that are refused, and those that the target turns out not to take.

use datasync_tests::{Message, Rig, Setup, statements_in};

use crate::fixtures::EVOLVING;
use crate::garden::{PLANT, WEEDING, careful, evolving, settle_equal};

/// Calls `function` on the oldest pending change, which must fail and change nothing.
#[track_caller]
fn refused(rig: &Rig, function: &str, arguments: &str) -> Message {
    let everything = || rig.changes("id, status, action, alternatives, decided_by, note");
    let before = everything();
    let error = rig.source.error(&format!("SELECT datasync.{function}({}{arguments})", rig.oldest_pending()));
    assert_eq!(everything(), before, "{error}");
    assert_ne!(error.code, "XX000", "{error}");
    error
}

fn parked_at(script: &str) -> Rig {
    let rig = careful(PLANT);
    rig.source.run(script);
    rig.park();
    rig
}

#[test]
fn keep_is_refused_where_the_target_column_is_too_small_and_each_hinted_call_works() {
    let rig = parked_at("ALTER TABLE plant ALTER height TYPE text");
    let error = refused(&rig, "approve", ", action => 'keep', note => 'no'");
    let calls = statements_in(&error.hint);
    assert_eq!(calls.len(), 5, "set_aside, new_column, retype, adopt and reject: {error}");
    for call in &calls {
        assert_eq!(rig.preview(call, "id"), [""; 0], "{call}");
    }
    rig.source.run(calls[0]);
    rig.converge();
}

#[test]
fn an_unknown_action_gets_the_possible_ones() {
    let rig = parked_at("ALTER TABLE plant DROP height");
    for action in ["obliterate", "", "DROP"] {
        refused(&rig, "approve", &format!(", action => '{action}'")).assert_mentions("retain").assert_mentions("drop");
    }
}

#[test]
fn the_hint_for_a_missing_confirm_keeps_the_other_arguments() {
    let rig = parked_at("ALTER TABLE plant ALTER height TYPE text");
    rig.target.run("ALTER TABLE plant ADD stature text");
    refused(&rig, "approve", ", action => 'retype', confirm => NULL");
    rig.source.run(refused(&rig, "approve", ", action => 'adopt', target => 'stature'").hinted_statement());
    rig.converge();
    assert_eq!(rig.target.count("plant WHERE stature = height::text"), 2);
}

#[test]
fn reject_is_refused_where_it_makes_no_sense() {
    let rig = careful(&format!("{PLANT} {WEEDING} ALTER TABLE plant ALTER name SET NOT NULL;"));
    for statement in [
        "ALTER TABLE plant ALTER height TYPE bigint",
        "ALTER TABLE plant ALTER name DROP NOT NULL",
        "ALTER TABLE plant DROP height",
        "ALTER TABLE plant RENAME TO flora",
        "DROP TABLE weeding",
        "TRUNCATE flora",
    ] {
        rig.source.run(statement);
        rig.park();
        rig.source.run(refused(&rig, "reject", "").hinted_statement());
    }
    rig.sync();
}

#[test]
fn a_column_of_the_key_cannot_be_rejected() {
    let rig = careful(PLANT);
    rig.source.run("ALTER TABLE plant DROP CONSTRAINT plant_pkey, ADD tag serial PRIMARY KEY");
    assert_eq!(rig.pending("kind"), ["add_column", "change_key"]);
    let rejected = rig.source.connect().try_rows(&format!("SELECT datasync.reject({})", rig.oldest_pending())).is_ok();
    settle_equal(&rig);
    assert!(!rejected, "the column was rejected, and is carried all the same");
}

#[test]
fn the_hints_lead_through_a_queue_from_its_end() {
    let rig =
        parked_at("ALTER TABLE plant RENAME height TO cm; ALTER TABLE plant DROP cm; ALTER TABLE plant ADD soil text;");
    let reject_last = format!("SELECT datasync.reject({})", rig.pending("id")[2]);
    for left in [3, 2] {
        let error = rig.source.error(&reject_last);
        assert_eq!((&*error.code, rig.pending("id").len()), ("55000", left));
        rig.source.run(error.hinted_statement());
    }
    rig.source.run(&reject_last);
    rig.sync();
    assert_eq!(rig.changes("status"), ["applied", "applied", "rejected"]);
}

#[test]
fn changes_of_different_tables_are_decided_in_any_order() {
    let rig = careful(&format!("{PLANT} {WEEDING}"));
    rig.source.run("ALTER TABLE plant DROP height; ALTER TABLE weeding DROP weeds;");
    assert_eq!(rig.call("approve_all", "table_name => 'weeding'"), "1");
    rig.park();
    assert_eq!(rig.changes("status"), ["pending", "approved"]);
    assert_eq!(rig.call("approve_all", ""), "1");
    rig.converge();
}

#[test]
fn a_target_that_another_column_writes_is_refused() {
    let rig = parked_at("ALTER TABLE plant ADD soil text");
    refused(&rig, "approve", ", target => 'name'").assert_mentions("name");
    refused(&rig, "approve", ", target => ''");
    refused(&rig, "approve", ", action => 'adopt', target => 'name', confirm => true");
}

#[test]
fn a_target_that_another_table_writes_is_refused() {
    let rig = parked_at("CREATE TABLE tool (id int PRIMARY KEY)");
    refused(&rig, "approve", ", target => 'plant'").assert_mentions("plant");
    refused(&rig, "approve", ", target => 'a.b.c'");
}

#[test]
fn an_action_that_takes_no_target_refuses_one() {
    let rig = parked_at("ALTER TABLE plant DROP height");
    rig.source.run(refused(&rig, "approve", ", target => 'old_height'").hinted_statement());
    rig.converge();
}

#[test]
fn a_conflict_waits_under_any_policy() {
    let rig = evolving(PLANT);
    rig.source.run("ALTER TABLE plant DROP height");
    rig.settle();
    rig.source.run("ALTER TABLE plant ADD height int");
    rig.park();
    assert_eq!(rig.pending("class, fit"), ["compatible|conflict"]);
    refused(&rig, "approve", ", action => 'add'").assert_mentions("new_column");
}

#[test]
fn an_action_that_has_become_impossible_reopens_the_change() {
    let rig = careful(PLANT);
    rig.sidecar.kill();
    rig.source.run("ALTER TABLE plant RENAME name TO label; UPDATE plant SET label = 'rue';");
    rig.approve("action => 'rename'");
    rig.target.run("ALTER TABLE plant ADD label text DEFAULT 'mine'");
    rig.sidecar.start();
    rig.park();
    assert_eq!(rig.pending("kind, detail LIKE '%rename is not possible%'"), ["rename_column|t"]);
    rig.assert_target("plant", "id, name, label, height", &["1|fern|mine|40", "2|moss|mine|2"]);
    settle_equal(&rig);
}

#[test]
fn adopt_waits_for_a_target_column_that_holds_the_values() {
    let rig = parked_at("ALTER TABLE plant ALTER height TYPE text USING 'low'");
    rig.approve("action => 'adopt', confirm => true");
    rig.park();
    assert!(rig.status("detail").contains("height"));
    rig.fit_target();
    assert_eq!(rig.target.value("SELECT sum(height) FROM plant"), "42", "target_ddl destroys nothing");
    rig.target.run("ALTER TABLE plant ALTER height TYPE text");
    rig.until("status", "state = 'running'");
    rig.converge();
}

#[test]
fn a_view_at_the_target_makes_a_widening_wait_with_the_reason() {
    let rig = evolving(PLANT);
    rig.target.run("CREATE VIEW tall AS SELECT height FROM plant");
    rig.source.run("ALTER TABLE plant ALTER height TYPE bigint; UPDATE plant SET height = 6000000000;");
    rig.park();
    assert!(rig.status("detail").contains("view public.tall reads target column public.plant.height"));
    rig.target.run("DROP VIEW tall");
    rig.converge();
}

#[test]
fn a_view_at_the_target_reopens_a_drop_and_another_action_can_be_taken() {
    let rig = parked_at("ALTER TABLE plant DROP height");
    rig.target.run("CREATE VIEW tall AS SELECT height FROM plant");
    // It is refused at once if the sidecar has seen the view by now.
    match rig.source.connect().try_rows("SELECT datasync.approve(1, 'drop', confirm => true)") {
        Ok(_) => rig.until("pending_approvals", "detail LIKE '%tall%'"),
        Err(error) => assert!(error.mentions("tall"), "{error}"),
    }
    rig.approve("action => 'retain'");
    rig.converge();
    assert_eq!(rig.target.count("tall"), 2);
}

#[test]
fn a_target_table_that_is_not_ours_makes_a_widening_wait_with_the_reason() {
    let rig = Setup::new(PLANT).settings(EVOLVING).define();
    rig.target.run(
        "CREATE ROLE writer LOGIN; GRANT ALL ON plant TO writer; GRANT ALL ON DATABASE target TO writer;
         GRANT ALL ON SCHEMA public TO writer; ALTER ROLE writer SET session_replication_role = replica;",
    );
    rig.call("alter_sync", &format!("sink => '{}'", rig.target.conninfo_as("writer")));
    rig.launch();
    rig.converge();
    rig.source.run("ALTER TABLE plant ALTER height TYPE bigint; UPDATE plant SET height = 6000000000;");
    rig.park();
    assert_eq!(rig.pending("kind, detail LIKE '%owner%'"), ["widen_type|t"]);
    rig.fit_target();
    rig.until("status", "state = 'running'");
    rig.converge();
}
