//! One large table, copied in ranges of keys on `copy_workers` connections at each end.

use datasync_tests::{Load, Rig, Session, Setup, literal};

use crate::fixtures::stall_insert;

const ROWS: u64 = 8000;

/// Twelve megabytes, which is enough for four ranges. Every tenth row has a value that is stored out of line.
fn parcels() -> Setup {
    Setup::new(&format!(
        "CREATE TABLE parcel (id int PRIMARY KEY, shelf int UNIQUE, scans int NOT NULL DEFAULT 0, label text);
         ALTER TABLE parcel ALTER label SET STORAGE EXTERNAL;
         INSERT INTO parcel SELECT n, n, 0, rpad(n::text, CASE n % 10 WHEN 0 THEN 3000 ELSE 1500 END, '.')
         FROM generate_series(1, {ROWS}) n;"
    ))
    .settings("copy_workers => 4")
    .target_from_dump()
}

/// Makes the target wait at every row after the first chunk's, for as long as the session lives.
fn close_the_gate(rig: &Rig) -> Session {
    let keeper = stall_insert(&rig.target, "parcel", "NEW.id > 2000");
    rig.target.run("ALTER FUNCTION stall SET lock_timeout = 0");
    rig.launch();
    rig.target.until("SELECT count(*) = 4 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND objid = 4242");
    keeper
}

/// The sync's connections to the target, or those that read its chunks at the source.
fn connections(rig: &Rig) -> String {
    format!("pg_stat_activity WHERE datname = current_database() AND application_name = '{}'", rig.slot())
}

#[test]
fn four_connections_at_each_end_copy_one_table_and_then_close() {
    let rig = parcels().define();
    let keeper = close_the_gate(&rig);
    let readers = format!("{} AND query ~ '^(COPY|COMMIT)'", connections(&rig));
    assert_eq!([rig.source.count(&readers), rig.target.count(&connections(&rig))], [4, 4]);
    drop(keeper);
    rig.converge();
    assert_eq!(rig.view("rows_copied", "tables", ""), [ROWS.to_string()]);
    rig.source.until(&format!("SELECT count(*) = 0 FROM {readers}"));
    rig.target.until(&format!("SELECT count(*) = 1 FROM {}", connections(&rig)));
}

#[test]
fn no_piece_commits_once_another_sidecar_has_claimed_the_target() {
    let rig = parcels().define();
    let keeper = close_the_gate(&rig);
    rig.target.run("UPDATE datasync.checkpoint SET epoch = epoch + 1000000");
    drop(keeper);
    rig.sidecar.until_logged("another sidecar has claimed the target");
    assert_eq!(rig.target.count("parcel"), 2000);
    rig.target.run("UPDATE datasync.checkpoint SET epoch = epoch - 1000000");
    rig.converge();
}

#[test]
fn the_piece_of_a_connection_that_is_lost_is_written_again() {
    const EPOCH: &str = "SELECT epoch FROM datasync.checkpoint";
    let rig = parcels().define();
    let keeper = close_the_gate(&rig);
    let epoch = rig.target.value(EPOCH);
    rig.target.run(&format!(
        "SELECT pg_terminate_backend(pid) FROM {} ORDER BY backend_start DESC LIMIT 2",
        connections(&rig)
    ));
    drop(keeper);
    rig.converge();
    assert_eq!(rig.target.value(EPOCH), epoch, "the session went on");
}

#[test]
fn a_target_that_allows_two_connections_is_loaded_on_those() {
    let rig = parcels().define();
    rig.target.run(
        "CREATE ROLE porter LOGIN CONNECTION LIMIT 2; GRANT ALL ON DATABASE target TO porter; GRANT ALL ON parcel TO porter",
    );
    rig.call("alter_sync", &format!("sink => {}", literal(&rig.target.conninfo_as("porter"))));
    rig.launch();
    rig.converge();
    assert!(rig.sidecar.log().contains("copying on fewer connections than copy_workers"));
}

#[test]
fn each_range_goes_on_from_its_own_key_after_a_kill() {
    let rig = parcels().settings("copy_rate => 1000").launch();
    rig.until("tables", "rows_copied > 500");
    rig.sidecar.kill();
    let copied = rig.target.count("parcel");
    assert!(rig.target.count("parcel WHERE id > 5000") > 0 && copied < 5000, "{copied} rows are from several ranges");
    rig.call("alter_sync", "copy_rate => 0");
    rig.sidecar.start();
    rig.converge();
    assert_eq!(rig.view("rows_copied", "tables", ""), [ROWS.to_string()]);
}

#[test]
fn keys_and_unique_values_move_between_ranges_during_the_copy() {
    let rig = parcels().settings("copy_rate => 3000").define();
    let load = Load::start(&rig.source, |n| {
        let [a, b, c, d] = [n, n * 7 + 3, n * 5 + 1, n * 3 + 2].map(|n| n * 733 % ROWS + 1);
        format!(
            "DO $$ DECLARE mine int := shelf FROM parcel WHERE id = {a}; yours int := shelf FROM parcel WHERE id = {b};
             BEGIN
                 UPDATE parcel SET shelf = NULL, scans = scans + 1 WHERE id = {a};
                 UPDATE parcel SET shelf = mine WHERE id = {b};
                 UPDATE parcel SET shelf = yours WHERE id = {a};
                 DELETE FROM parcel WHERE id = {c};
                 UPDATE parcel SET id = {c} WHERE id = {d};
             END $$"
        )
    });
    rig.launch();
    rig.sync();
    load.advance(20);
    load.finish();
    rig.converge();
}

#[test]
fn a_refused_row_is_quarantined_and_the_other_pieces_arrive() {
    let rig = parcels().settings("on_bad_value => 'quarantine'").define();
    rig.target.run("ALTER TABLE parcel ADD CHECK (id NOT IN (1500, 7000))");
    rig.launch();
    rig.sync();
    assert_eq!([rig.target.count("parcel"), rig.source.count("datasync.quarantine")], [ROWS - 2, 2]);
}

#[test]
fn a_resync_mends_each_range() {
    let rig = parcels().start();
    rig.tamper("DELETE FROM parcel WHERE id % 1000 = 1; UPDATE parcel SET scans = 9 WHERE id % 1000 = 2");
    let job = rig.call("resync", "'parcel', confirm => true");
    assert_eq!(rig.wait_job(&job), "done");
    assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["16"]);
    rig.assert_equal();
}
