//! One sidecar serves a sync at a time, and one that has been replaced can't commit.

use datasync_tests::{Load, Setup, Sidecar, until};

use crate::fixtures::{JOURNAL, journal_entry};

#[test]
fn an_old_epoch_cannot_commit() {
    let rig = Setup::new(JOURNAL).start();
    assert_eq!(rig.status("health"), "ok");
    // What another sidecar's claim leaves at the target.
    let claimed = rig.target.value("UPDATE datasync.checkpoint SET epoch = epoch + 1000 RETURNING epoch");
    rig.source.run("INSERT INTO journal VALUES (1)");
    until("the sidecar to try the commit", || rig.status("health") != "ok" || rig.target.count("journal") > 0);
    let outcome = rig
        .target
        .value(&format!("SELECT (SELECT count(*) FROM journal), sign(epoch - {claimed}) FROM datasync.checkpoint"));
    assert!(["0|0", "0|1", "1|1"].contains(&&*outcome), "the row came without a newer claim: {outcome}");
}

#[test]
fn a_second_sidecar_waits_and_then_takes_over() {
    let rig = Setup::new(&format!("{JOURNAL} CREATE ROLE standby SUPERUSER LOGIN;")).start();
    let claim = "SELECT epoch FROM datasync.checkpoint";
    let epoch = rig.target.value(claim);
    let _standby = Sidecar::new(&rig.source.conninfo_as("standby")).started();
    rig.source.until("SELECT count(*) > 0 FROM pg_stat_activity WHERE usename = 'standby'");
    let load = Load::start(&rig.source, journal_entry);
    load.advance(200);
    rig.sync();
    assert_eq!(rig.target.value(claim), epoch);
    rig.sidecar.kill();
    load.advance(50);
    load.finish();
    rig.converge();
    assert_eq!(rig.target.value(&format!("SELECT ({claim}) > {epoch}")), "t");
}

#[test]
fn a_frozen_sidecar_is_an_error_then_is_replaced_and_wakes_to_no_effect() {
    let rig = Setup::new(JOURNAL).define();
    let stalled = Sidecar::new(&rig.source.conninfo_as("sidecar")).started();
    rig.start();
    rig.sync();

    // It wakes with this row in its socket.
    rig.source.until("SELECT bool_and(state = 'streaming') FROM pg_stat_replication");
    stalled.freeze();
    rig.source.run("INSERT INTO journal VALUES (1)");
    let position = rig.source.value("SELECT pg_current_wal_lsn()");
    rig.source.until(&format!("SELECT sent_lsn >= '{position}' FROM pg_stat_replication"));
    rig.until("status", "health = 'error' AND detail LIKE '%No sidecar%'");

    rig.sidecar.start();
    rig.converge();
    let holder = rig.status("sidecar");
    stalled.thaw();
    stalled.until_logged("standing by");
    rig.source.run("INSERT INTO journal VALUES (2)");
    rig.converge();
    assert_eq!(rig.status("sidecar"), holder);
}

#[test]
fn a_frozen_sidecars_locks_end_with_its_lease() {
    let rig = Setup::new(&format!("{JOURNAL} INSERT INTO journal SELECT generate_series(1, 200000);"))
        .settings("copy_rate => 1000")
        .define();
    let stalled = Sidecar::new(&rig.source.conninfo_as("sidecar")).started();
    rig.start();
    let reading = "FROM pg_locks WHERE relation = 'journal'::regclass AND mode = 'AccessShareLock'";
    rig.source.until(&format!("SELECT count(*) > 0 {reading}"));
    stalled.freeze();
    rig.call("alter_sync", "copy_rate => 0");
    rig.sidecar.start();
    rig.source.run("BEGIN; LOCK journal; COMMIT;");
    rig.converge();
}

#[test]
fn sidecars_serve_only_the_syncs_that_they_are_given() {
    let mut rig = Setup::new(JOURNAL).define();
    let other = rig.another("other", rig.source.cluster().database("other"), "tables => '{public.*}'");
    rig.sidecar = Sidecar::new(&rig.source.conninfo()).arg("--sync").arg("dw");
    other.start();
    rig.launch();
    rig.converge();
    assert_eq!(other.status("state, health, sidecar"), "starting|error|NULL");
    other.sidecar.start();
    other.converge();
    assert_ne!(rig.status("sidecar"), other.status("sidecar"));
    rig.sidecar.kill();
    rig.source.run("INSERT INTO journal VALUES (1)");
    rig.converge();
    assert_eq!(rig.status("sidecar"), other.status("sidecar"));
}
