//! DDL at awkward moments: during the first copy or a backfill, while parked or stopped, and with the sidecar down.

use datasync_tests::{Rig, Setup};

use crate::fixtures::EVOLVING;
use crate::garden::{CRAWL, FULL_SPEED, PLANT, SEED, careful, settle_equal};

/// Runs `script` while a job on `seed` is under way, takes the default actions, and lets the job finish.
#[track_caller]
fn interrupt(rig: &Rig, script: &str) {
    rig.until("jobs", "table_name = 'public.seed' AND state = 'running' AND rows_read > 0");
    rig.source.run(script);
    rig.call("alter_sync", FULL_SPEED);
    settle_equal(rig);
}

fn setup() -> Setup {
    Setup::new(&format!("{PLANT} {SEED}")).settings(EVOLVING).settings("on_truncate => 'mirror'")
}

fn copying() -> Rig {
    setup().settings(CRAWL).launch()
}

/// A backfill is bringing `lot` back to the target.
fn backfilling(arguments: &str) -> Rig {
    let rig = setup().start();
    rig.target.run("UPDATE seed SET lot = NULL");
    rig.call("alter_sync", CRAWL);
    rig.call("backfill", &format!("'seed', columns => '{{lot}}'{arguments}"));
    rig
}

/// Makes a test of each script during the first copy, and another during a backfill.
macro_rules! during_jobs {
    ($($name:ident: $script:expr;)*) => {
        mod the_first_copy {
            $(#[test]
            fn $name() {
                super::interrupt(&super::copying(), $script);
            })*
        }

        mod a_backfill {
            $(#[test]
            fn $name() {
                super::interrupt(&super::backfilling(""), $script);
            })*
        }
    };
}

during_jobs! {
    a_column_is_dropped: "ALTER TABLE seed DROP lot; UPDATE seed SET grams = 0 WHERE id % 700 = 1;";
    a_column_gets_another_type: "ALTER TABLE seed ALTER lot TYPE int USING length(lot);
                                 ALTER TABLE seed ALTER grams TYPE text;";
    the_key_is_widened_and_renamed: "ALTER TABLE seed ALTER id TYPE bigint; ALTER TABLE seed RENAME id TO number;";
    the_key_is_rewritten: "ALTER TABLE seed ALTER id TYPE int USING 3001 - id";
    the_table_is_renamed: "ALTER TABLE seed RENAME TO grain; DELETE FROM grain WHERE id % 700 = 1;";
    the_table_is_truncated: "TRUNCATE seed; INSERT INTO seed VALUES (1, 'first', 1), (2999, 'last', 1);";
    the_table_is_dropped: "DROP TABLE seed; DELETE FROM plant WHERE id = 1;";
    the_table_is_replaced:
        "BEGIN; CREATE TABLE next AS SELECT * FROM seed WHERE id % 9 = 0; ALTER TABLE next ADD PRIMARY KEY (id);
         DROP TABLE seed; ALTER TABLE next RENAME TO seed; COMMIT;";
}

#[test]
fn a_backfills_condition_names_a_column_that_is_then_renamed() {
    let rig = backfilling(", where_clause => 'grams >= 0'");
    rig.until("jobs", "kind = 'backfill' AND rows_read > 0");
    rig.source.run("ALTER TABLE seed RENAME grams TO weight; ALTER TABLE seed ADD grams int DEFAULT -1;");
    rig.call("alter_sync", FULL_SPEED);
    rig.settle();
    let outcome =
        (rig.view("state", "jobs", "AND kind = 'backfill' ORDER BY id"), rig.target.count("seed WHERE lot IS NULL"));
    assert!(outcome.0[0] == "failed" || outcome.1 == 0, "the job ended without its work: {outcome:?}");
}

#[test]
fn parking_suspends_a_job() {
    let rig = backfilling("");
    rig.until("jobs", "kind = 'backfill' AND rows_read > 0");
    rig.source.run("ALTER TABLE plant DROP height");
    rig.park();
    let written = rig.target.count("seed WHERE lot IS NOT NULL");
    rig.call("alter_sync", FULL_SPEED);
    rig.park();
    assert_eq!(rig.target.count("seed WHERE lot IS NOT NULL"), written);
    settle_equal(&rig);
}

/// Six changes to one column and its table, with rows between them.
const QUEUE: &str = "
    ALTER TABLE plant ADD soil varchar(4); UPDATE plant SET soil = 'peat' WHERE id = 1;
    ALTER TABLE plant ALTER soil TYPE text; INSERT INTO plant VALUES (3, 'iris', 70, 'heavy clay');
    ALTER TABLE plant RENAME soil TO ground; UPDATE plant SET ground = 'stone' WHERE id = 2;
    ALTER TABLE plant RENAME TO flora; INSERT INTO flora VALUES (4, 'rue', 50, 'sand');
    ALTER TABLE flora DROP ground; INSERT INTO flora VALUES (5, 'reed', 200);
    ALTER TABLE flora ADD soil int; UPDATE flora SET soil = id WHERE id > 3;";

const QUEUED: [&str; 6] = ["add_column", "widen_type", "rename_column", "rename_table", "drop_column", "add_column"];

#[track_caller]
fn assert_queue_resolved(rig: &Rig) {
    rig.converge();
    rig.assert_target(
        "plant",
        "id, soil_before_6, soil, name, height",
        &[
            "1|peat|NULL|fern|40",
            "2|stone|NULL|moss|2",
            "3|heavy clay|NULL|iris|70",
            "4|sand|4|rue|50",
            "5|NULL|5|reed|200",
        ],
    );
    assert_eq!(rig.changes("kind"), QUEUED);
}

#[test]
fn while_parked_a_queue_resolves_one_change_at_a_time() {
    let rig = careful(PLANT);
    rig.source.run(QUEUE);
    for (decided, rows) in [2, 2, 3, 3, 4, 5].into_iter().enumerate() {
        rig.park();
        assert_eq!(rig.pending("kind"), QUEUED[decided..]);
        assert_eq!(rig.target.count("plant"), rows);
        rig.approve("");
    }
    assert_queue_resolved(&rig);
}

#[test]
fn while_stopped_a_queue_is_recorded_and_can_be_decided() {
    let rig = careful(PLANT);
    rig.stop();
    rig.source.run(QUEUE);
    assert_eq!(rig.call("approve_all", ""), "6");
    assert_eq!(rig.status("state"), "stopped");
    rig.assert_target("plant", "id, name, height", &["1|fern|40", "2|moss|2"]);
    rig.start();
    assert_queue_resolved(&rig);
}

#[test]
fn with_the_sidecar_down_target_ddl_covers_the_queue_up_to_what_it_sets_aside() {
    let rig = Setup::new(PLANT).start();
    rig.sidecar.kill();
    rig.source.run(QUEUE);
    rig.call("approve_all", "");
    rig.fit_target();
    rig.sidecar.start();
    rig.park();
    assert_eq!(rig.view("id", "changes", "AND status <> 'applied'"), ["6"]);
    rig.fit_target();
    assert_queue_resolved(&rig);
}

#[test]
fn a_queue_that_is_decided_ahead_passes_a_target_that_nobody_fits() {
    let rig = Setup::new(PLANT).start();
    rig.stop();
    rig.source.run(QUEUE);
    rig.call("approve_all", "");
    rig.start();
    rig.sync();
    rig.fit_target();
    rig.converge();
}

#[test]
fn a_queue_survives_a_kill_after_each_decision() {
    let rig = careful(PLANT);
    rig.source.run(QUEUE);
    for _ in QUEUED {
        rig.park();
        rig.approve("");
        rig.sidecar.restart();
    }
    assert_queue_resolved(&rig);
}

#[test]
fn a_backfill_waits_for_later_changes_to_its_column() {
    let rig = careful(PLANT);
    rig.source.run(
        "ALTER TABLE plant ADD pots int NOT NULL DEFAULT 1;
         ALTER TABLE plant ALTER pots DROP DEFAULT, ALTER pots TYPE text USING 'one';",
    );
    rig.approve("");
    rig.until("changes", "status = 'applied'");
    rig.park();
    settle_equal(&rig);
    assert_eq!(rig.view("kind", "jobs", "AND state <> 'done'"), [""; 0]);
}

#[test]
fn a_change_that_the_policy_will_apply_holds_up_no_decision() {
    let rig = Setup::new(PLANT).settings(EVOLVING).start();
    rig.stop();
    rig.source.run("ALTER TABLE plant ADD soil text; ALTER TABLE plant DROP height;");
    assert_eq!(rig.pending("kind"), ["drop_column"]);
    rig.approve("");
    rig.start();
    rig.converge();
}

#[test]
fn a_laxer_policy_frees_a_parked_sync() {
    let rig = careful(PLANT);
    rig.source.run("ALTER TABLE plant ADD soil text; UPDATE plant SET soil = 'peat';");
    rig.park();
    rig.call("alter_sync", "policy => 'widen'");
    rig.converge();
}
