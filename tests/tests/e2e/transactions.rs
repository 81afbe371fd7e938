//! Source transactions stay whole at the target, however large they are.

use datasync_tests::{Load, Setup, until};

use crate::fixtures::{BOOK, hold, stall_insert, until_blocked};

const LEDGER: &str = "
    CREATE TABLE debit (id int PRIMARY KEY, cents bigint);
    CREATE TABLE credit (id int PRIMARY KEY, cents bigint);";

const SCAN: &str = "CREATE TABLE scan (id int PRIMARY KEY, image text);";

/// Inserts rows of 8 KiB each, which are small on disk and full-sized in the stream.
fn scans(mebibytes: u64) -> String {
    format!("INSERT INTO scan SELECT n, repeat(md5(n::text), 256) FROM generate_series(1, {}) n;", mebibytes * 128)
}

#[test]
fn a_reader_never_sees_half_a_transfer() {
    let rig = Setup::new(LEDGER).start();
    let load = Load::start(&rig.source, |n| {
        format!(
            "INSERT INTO debit VALUES ({n}, {n}); UPDATE credit SET cents = cents + 5 WHERE id = {n} / 2;
             INSERT INTO credit VALUES ({n}, {n}); UPDATE debit SET cents = cents + 5 WHERE id = {n} / 2"
        )
    });
    let mut reader = rig.target.connect();
    until("500 transfers to arrive", || {
        for _ in 0..50 {
            assert_eq!(
                reader.lines("(TABLE debit EXCEPT TABLE credit) UNION (TABLE credit EXCEPT TABLE debit)"),
                [""; 0]
            );
        }
        reader.value("SELECT count(*) >= 500 FROM debit") == "t"
    });
    load.finish();
    rig.converge();
}

#[test]
fn no_table_gets_its_part_while_another_is_locked() {
    let rig = Setup::new(LEDGER).start();
    for (id, (locked, free)) in [("debit", "credit"), ("credit", "debit")].into_iter().enumerate() {
        let lock = hold(&rig.target, &format!("LOCK {locked}"));
        rig.source.run(&format!("BEGIN; INSERT INTO debit VALUES ({id}); INSERT INTO credit VALUES ({id}); COMMIT;"));
        until_blocked(&rig.target);
        assert_eq!(rig.target.count(&format!("{free} WHERE id = {id}")), 0);
        drop(lock);
        rig.converge();
    }
}

#[test]
fn a_transaction_that_spills_to_disk_commits_at_once() {
    let rig = Setup::new(&format!("{SCAN} {BOOK}")).start();
    let stall = stall_insert(&rig.target, "scan", "NEW.id = 0");
    rig.source.run(&format!(
        "BEGIN;
         DELETE FROM book WHERE id = 1;
         {}
         UPDATE scan SET id = -id WHERE id % 100 = 0;
         DELETE FROM scan WHERE id % 100 = 1;
         INSERT INTO scan VALUES (0, 'last');
         COMMIT;",
        scans(24)
    ));
    until_blocked(&rig.target);
    assert_eq!((rig.target.count("scan"), rig.target.count("book")), (0, 3));
    drop(stall);
    rig.converge();
}

#[test]
fn a_change_at_the_end_of_a_spilled_transaction_holds_all_of_it_back() {
    let rig = Setup::new(SCAN).start();
    rig.source.run(&format!("BEGIN; {} ALTER TABLE scan RENAME image TO picture; COMMIT;", scans(24)));
    rig.park();
    assert_eq!(rig.target.count("scan"), 0);
    rig.approve("");
    rig.converge();
}

#[test]
fn memory_does_not_grow_with_a_transaction_or_a_table() {
    const MEBIBYTES: u64 = 320;
    let rig = Setup::new(&format!("{SCAN} {}", scans(MEBIBYTES))).launch();
    let checksum = "SELECT count(*), sum(hashtext(id || image)) FROM scan";
    for (what, statement) in [("copy", "SELECT"), ("transaction", "UPDATE scan SET image = image || '.'")] {
        rig.source.run(statement);
        rig.sync();
        assert_eq!(rig.target.value(checksum), rig.source.value(checksum));
        let peak = rig.sidecar.peak_memory() >> 20;
        assert!(peak < MEBIBYTES * 2 / 3, "the sidecar held {peak} MiB for a {what} of {MEBIBYTES} MiB");
    }
}

#[test]
fn one_row_may_be_larger_than_the_spools_memory() {
    let rig = Setup::new(&format!("{SCAN} INSERT INTO scan VALUES (1, repeat('copied', 2000000));")).start();
    rig.source.run("INSERT INTO scan VALUES (2, repeat('streamed', 2000000))");
    rig.converge();
}

#[test]
fn a_huge_update_meets_the_same_troubles_as_any_other() {
    let rig = Setup::new(
        "CREATE TABLE scan (id int PRIMARY KEY, slot int UNIQUE, image text, notes text);
         ALTER TABLE scan ALTER notes SET STORAGE EXTERNAL;
         INSERT INTO scan SELECT n, n, 'small', repeat('note ', 1000) FROM generate_series(1, 40) n;",
    )
    .start();
    let huge = |id| format!("UPDATE scan SET image = repeat('{id}', 17000000) WHERE id = {id};");
    // Rows that the target has lost, with and without all their values in the stream.
    rig.tamper("DELETE FROM scan WHERE id IN (1, 2, 30)");
    rig.source.run(&format!("BEGIN; UPDATE scan SET notes = 'short' WHERE id > 20; {} COMMIT; {}", huge(1), huge(2)));
    // An order that the unique index objects to.
    let swap = "UPDATE scan SET slot = 0 WHERE id = 3; UPDATE scan SET slot = 3 WHERE id = 4; UPDATE scan SET slot = 4 WHERE id = 3;";
    rig.source.run(&format!("BEGIN; {swap} {} COMMIT;", huge(5)));
    rig.sync();
    let checksum = "SELECT count(*), sum(hashtext(scan::text)) FROM scan";
    assert_eq!(rig.target.value(checksum), rig.source.value(checksum));
    assert!(!rig.sidecar.log().contains("trying again"), "{}", rig.sidecar.log());
}
