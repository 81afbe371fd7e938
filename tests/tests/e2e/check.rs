//! `check_sync` says what would stop or surprise, and its fixes work as printed.

use datasync_tests::{Rig, Setup, literal};

use crate::fixtures::BOOK;

fn findings(rig: &Rig, severity: &str) -> Vec<String> {
    rig.source.lines(&format!("SELECT object, problem FROM datasync.check_sync('dw') WHERE severity = '{severity}'"))
}

#[track_caller]
fn assert_finds(rig: &Rig, severity: &str, expected: &[&str]) {
    let found = findings(rig, severity);
    let is_found = |part: &&str| found.iter().any(|finding| finding.contains(part));
    assert!(found.len() == expected.len() && expected.iter().all(is_found), "{found:#?}");
}

fn described(rig: &Rig) {
    rig.sidecar.start();
    rig.source.until("SELECT described_at IS NOT NULL FROM datasync.progress");
}

#[test]
fn a_sound_sync_has_nothing_but_information() {
    let rig = Setup::new(BOOK).define();
    described(&rig);
    assert_eq!(
        rig.source.lines("SELECT severity, object FROM datasync.check_sync('dw')"),
        ["info|max_slot_wal_keep_size"]
    );
}

#[test]
fn it_needs_no_sidecar_and_knows_the_sources_settings() {
    let rig = Setup::new("CREATE TABLE tick (n int)")
        .server_setting("wal_level", "replica")
        .server_setting("max_replication_slots", "0")
        .server_setting("max_wal_senders", "0")
        .define();
    let notices = rig.source.notices("BEGIN READ ONLY; SELECT datasync.check_sync('dw'); COMMIT");
    notices[0].assert_mentions("taken to be empty");
    assert_finds(&rig, "error", &["wal_level", "max_replication_slots", "max_wal_senders", "public.tick is missing"]);
    assert_finds(&rig, "warning", &["none serves", "has no key"]);
}

#[test]
fn what_is_in_the_way_at_the_target_goes_when_its_fix_is_run() {
    let rig = Setup::new(&format!("{BOOK} CREATE TABLE loan (id int PRIMARY KEY, book int, due date);"))
        .target_script(
            "CREATE TABLE book (id int UNIQUE, title text NOT NULL, pages smallint, shelf int NOT NULL);
             CREATE TABLE loan (id int, book int REFERENCES book (id), due int); INSERT INTO loan VALUES (7);
             CREATE TRIGGER audit BEFORE UPDATE ON book FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
             CREATE ROLE clerk LOGIN;",
        )
        .define();
    rig.call("alter_sync", &format!("sink => {}", literal(&rig.target.conninfo_as("clerk"))));
    described(&rig);
    let found = findings(&rig, "error").concat();
    for part in [
        "book doesn't fit",
        "shelf is NOT NULL",
        "due is integer",
        "may not read and write",
        "may not skip",
        "checkpoint",
    ] {
        assert!(found.contains(part), "{part}: {found}");
    }

    rig.source.run(&rig.source.value(
        "SELECT substring(fix FROM 'SELECT.*') FROM datasync.check_sync('dw') WHERE object = 'public.loan.due'",
    ));
    let fixes = "SELECT substring(fix FROM ': (.*)') FROM datasync.check_sync('dw') WHERE severity = 'error' AND fix LIKE 'Run this%'";
    rig.target.run(&rig.source.lines(fixes).concat());
    rig.fit_target();
    rig.source.until("SELECT count(*) = 0 FROM datasync.check_sync('dw') WHERE severity = 'error'");
    assert_finds(
        &rig,
        "warning",
        &["neither check nor cascade", "neither check nor cascade", "do not fire", "no unique index", "has rows"],
    );
    rig.start();
    rig.sync();
    rig.assert_table_equal("book");
}

#[test]
fn an_unreachable_sink_and_a_collision_are_errors() {
    let rig = Setup::new(&format!("{BOOK} CREATE TABLE tome (id int PRIMARY KEY);")).tables("{book}").define();
    rig.call("add_table", "'tome', target => 'book'");
    rig.call("alter_sync", &format!("sink => {}", literal(&format!("{} dbname=nowhere", rig.target.conninfo()))));
    rig.sidecar.start();
    rig.until("status", "detail IS NOT NULL");
    assert_finds(&rig, "error", &["nowhere", "another table is written there", "public.book is missing"]);
}
