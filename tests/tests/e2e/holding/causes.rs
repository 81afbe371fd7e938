//! When a table is held, and what a person sees of it.

use datasync_tests::{Rig, Setup, Target, portable};

use super::{AT_ONCE, assert_forgotten, held};
use crate::garden::{BLOOM, PLANT, commit};

const RENAME: &str =
    "UPDATE plant SET height = 41 WHERE id = 1; ALTER TABLE plant RENAME name TO genus; DELETE FROM bloom WHERE id = 1";
const REFUSED: &str = "INSERT INTO plant VALUES (3, 'kelp', 9000); DELETE FROM bloom WHERE id = 1";

fn garden(settings: &str) -> Setup {
    Setup::new(&format!("{PLANT} {BLOOM} CREATE SCHEMA other; CREATE TABLE other.ballast (n int)")).settings(settings)
}

/// Writes about 4 MB of WAL, of no synced table.
fn write_wal<T: Target>(rig: &Rig<T>) {
    rig.source.run("INSERT INTO other.ballast SELECT generate_series(1, 65000)");
}

portable! {
    fn a_held_table_stays_as_it_was_before_the_blocking_transaction_and_the_rest_flows(sink) {
        let rig = garden(AT_ONCE).start_on(sink);
        rig.source.run("INSERT INTO plant VALUES (3, 'iris', 70)");
        commit(&rig, RENAME);
        rig.source.run("DELETE FROM plant WHERE id = 2; INSERT INTO bloom VALUES (3, 'pink')");
        assert_eq!(held(&rig), "plant");
        rig.sidecar.restart();
        rig.source.run("UPDATE plant SET id = 9 WHERE id = 3");
        assert_eq!(held(&rig), "plant");
        rig.assert_target("plant", "id, name, height", &["1|fern|40", "2|moss|2", "3|iris|70"]);
        rig.assert_target("bloom", "id, shade", &["2|white", "3|pink"]);
        assert_eq!(rig.status("state, health, held, held_for > '0', pending, next_step"), "running|warn|1|t|1|SELECT datasync.approve(1);");
        assert_eq!(rig.source.lines("SELECT key, deleted FROM datasync.held_key ORDER BY 1"), ["{1}|f", "{2}|t", "{3}|t", "{9}|f"]);

        rig.take_next_step();
        rig.converge();
        assert_eq!(rig.view("rows_read", "jobs", "AND kind = 'catch_up'"), ["2"]);
        assert_eq!(rig.status("health, held, held_for"), "ok|0|NULL");
        assert_forgotten(&rig);
    }

    fn by_hand_it_is_held_from_the_call_on_and_keeps_its_mappings(sink) {
        let rig = garden("").target_script("").define_on(sink);
        rig.call("map_column", "'plant', 'name', 'label'");
        rig.launch();
        rig.settle();
        rig.stop();
        rig.source.run("INSERT INTO plant VALUES (3, 'iris', 70)");
        rig.call("hold_table", "'plant'");
        rig.source.run("INSERT INTO plant VALUES (4, 'rue', 50)");
        rig.start();
        assert_eq!(held(&rig), "plant");
        assert_eq!(rig.delivered("plant", "id"), ["1", "2", "3"]);
        assert_eq!(rig.status("next_step"), "SELECT datasync.release_table('dw', 'public.plant');");
        rig.take_next_step();
        rig.sync();
        assert_eq!(rig.delivered("plant", "label"), ["fern", "iris", "moss", "rue"]);
        assert_eq!(rig.source.error("SELECT datasync.release_table('dw', 'plant')").code, "55000");
    }

    fn a_bad_value_holds_its_table(sink) {
        let rig = garden(AT_ONCE).start_on(sink);
        rig.call("derive_column", "'plant', 'inverse', '100 / height'");
        rig.sync();
        commit(&rig, "UPDATE plant SET height = 0; DELETE FROM bloom");
        assert_eq!((held(&rig), rig.delivered("bloom", "id").len()), ("plant".into(), 0));
        rig.source.run("UPDATE plant SET height = 50");
        rig.take_next_step();
        rig.sync();
        assert_eq!(rig.delivered("plant", "inverse"), ["2", "2"]);
    }
}

#[test]
fn a_sync_parks_until_it_keeps_enough_wal_and_then_lets_go_of_it() {
    for settings in ["hold_after => '20 MB'", "max_retained_wal => '40 MB'"] {
        let rig = garden(settings).start();
        commit(&rig, RENAME);
        rig.park();
        assert_eq!(rig.delivered("bloom", "id"), ["1", "2"]);
        while rig.status("held = 0 AND retained_wal < 32 * 2^20") == "t" {
            write_wal(&rig);
        }
        rig.until("status", "held = 1");
        assert_eq!((held(&rig), rig.delivered("bloom", "id").concat()), ("plant".into(), "2".into()));
        datasync_tests::until("the slot to advance", || {
            rig.source.run("UPDATE plant SET height = height + 1; CHECKPOINT");
            rig.sync_the_rest();
            rig.status("retained_wal < 2^20") == "t"
        });
        rig.approve("");
        rig.converge();
    }
}

#[test]
fn under_never_it_stays_parked_and_offers_to_hold_when_the_slot_is_at_risk() {
    let rig = garden("hold_after => 'never', max_retained_wal => '40 MB'").start();
    commit(&rig, RENAME);
    rig.park();
    while rig.status("retained_wal < 33 * 2^20") == "t" {
        write_wal(&rig);
    }
    rig.park();
    assert_eq!(rig.status("next_step"), "SELECT datasync.hold_table('dw', 'public.plant');");
    rig.take_next_step();
    rig.approve("");
    assert_eq!(held(&rig), "plant");
    rig.take_next_step();
    rig.converge();
}

#[test]
fn a_failed_sync_goes_on_without_the_table_by_hand_or_once_it_is_due() {
    for (function, arguments) in [("hold_table", "'plant'"), ("alter_sync", "hold_after => '0'")] {
        let rig = garden("").start();
        rig.target.run("ALTER TABLE plant ADD CONSTRAINT short CHECK (height < 100)");
        commit(&rig, REFUSED);
        assert_eq!(rig.wait(), "failed");
        rig.call(function, arguments);
        rig.until("status", "state = 'running'");
        assert_eq!((held(&rig), rig.delivered("bloom", "id").concat()), ("plant".into(), "2".into()));

        rig.call("alter_sync", "hold_after => '0'");
        rig.take_next_step();
        rig.until("status", "held = 1 AND detail LIKE '%after: %short%' AND detail NOT LIKE '%9000%'");
        rig.target.run("ALTER TABLE plant DROP CONSTRAINT short");
        rig.start();
        rig.converge();
        assert_forgotten(&rig);
    }
}

#[test]
fn a_table_that_retains_rows_is_held_only_by_hand_and_keeps_them() {
    let rig = garden(AT_ONCE).settings("on_truncate => 'ignore'").start();
    rig.source.run("TRUNCATE plant; INSERT INTO plant VALUES (3, 'iris', 70), (4, 'rue', 50)");
    rig.sync();
    commit(&rig, RENAME);
    rig.park();
    rig.call("hold_table", "'plant'");
    rig.source.run("DELETE FROM plant WHERE id = 3");
    assert_eq!(held(&rig), "plant");
    rig.approve("");
    rig.call("release_table", "'plant'");
    rig.sync();
    assert_eq!(rig.delivered("plant", "id"), ["1", "2", "4"]);
}

#[test]
fn a_new_table_that_awaits_approval_is_held_too() {
    let rig = garden("hold_after => '0', auto_create_table => true").start();
    rig.source.run("CREATE TABLE pot (id int PRIMARY KEY); INSERT INTO pot VALUES (1); DELETE FROM bloom");
    rig.source.run("ALTER TABLE pot ADD size int DEFAULT 3");
    assert_eq!((held(&rig), rig.delivered("bloom", "id").len()), ("pot".into(), 0));
    rig.call("approve_all", "");
    rig.settle();
    rig.assert_equal();
}

#[test]
fn a_parked_sync_does_not_ask_again_for_a_held_tables_decision() {
    let rig = garden(AT_ONCE).start();
    commit(&rig, RENAME);
    assert_eq!(held(&rig), "plant");
    rig.call("alter_sync", "hold_after => 'never'");
    commit(&rig, "ALTER TABLE bloom RENAME shade TO tint");
    rig.park();
    rig.approve("");
    assert_eq!(rig.wait(), "pending_schema_approval");
    let detail = rig.status("detail");
    assert!(detail.ends_with("and waits for the sync to go on.") && !detail.contains("approve(1)"), "{detail}");

    rig.take_next_step();
    rig.converge();
    assert_forgotten(&rig);
}

#[test]
fn a_bad_size_is_refused() {
    let rig = garden("").define();
    assert_eq!(rig.view("hold_after", "syncs", ""), ["10 GB"]);
    for size in ["-1", "soon", "1 PB"] {
        assert_eq!(
            rig.source.error(&format!("SELECT datasync.alter_sync('dw', hold_after => '{size}')")).code,
            "22023"
        );
    }
    assert_eq!(rig.source.error("SELECT datasync.hold_table('dw', 'plant')").code, "55000");
}
