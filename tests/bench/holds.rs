//! What a held table costs the rest of its sync, and how long it takes to catch up.

use std::time::Duration;

use datasync_tests::Database;

use crate::payments::{cross_finish_line, database, pair, tidy};
use crate::replicator::{Datasync, Replicator};
use crate::{medians, patient, time, until};

const WISH: &str = "CREATE TABLE wish (id bigint PRIMARY KEY, note text)";
const TRANSACTIONS: u32 = 50_000;

pub fn report(rounds: u16) {
    let [flowing, held] =
        medians(rounds, |contender| backlog(contender == 1)).map(|time| f64::from(TRANSACTIONS) / time.as_secs_f64());
    println!("Transactions a second that each write three rows of one table and one of another, median of {rounds}");
    println!(
        "{:10} {:>10} {:>7}\n{flowing:<10.0} {held:10.0} {:6.2}x\n",
        "both flow",
        "one held",
        "ratio",
        held / flowing
    );
    println!("MB of retained WAL after each fifth of that load, with the table held: {:?}\n", retained_wal());
    println!("Seconds to catch up with 1,000 changed rows of 10,000,000: {:.2}\n", catching_up().as_secs_f64());
}

fn start(is_held: bool) -> (Database, Database, Datasync) {
    let (source, target) = pair(250_000);
    [&source, &target].into_iter().for_each(|database| database.run(WISH));
    let sync = Datasync::new(&source, &target);
    sync.copy();
    if is_held {
        source.run("SELECT datasync.hold_table('bench', 'wish')");
    }
    (source, target, sync)
}

fn write(source: &Database, transactions: std::ops::Range<u32>) {
    let mut writer = patient(source);
    writer.run("SET synchronous_commit = off");
    writer.run(&format!(
        "DO $$ BEGIN FOR t IN {} .. {} - 1 LOOP
             CALL add_payments(250001 + t, 250001 + t);
             UPDATE payment SET amount = amount - 1 WHERE id = t * 7919 % 125000 + 1;
             DELETE FROM payment WHERE id = t * 6007 % 125000 + 125001;
             INSERT INTO wish VALUES (t, 'a pony');
             COMMIT;
         END LOOP; END $$",
        transactions.start, transactions.end
    ));
}

fn backlog(is_held: bool) -> Duration {
    let (source, target, sync) = start(is_held);
    sync.pause();
    until(&source, "SELECT count(*) = 0 FROM pg_replication_slots WHERE active");
    write(&source, 0..TRANSACTIONS);
    cross_finish_line(&source, 1);
    tidy(&source, &target);
    let elapsed = time(|| {
        sync.resume();
        until(&target, "SELECT count(*) = 1 FROM finish_line");
    });
    assert_eq!(target.count("wish"), if is_held { 0 } else { TRANSACTIONS.into() });
    elapsed
}

/// A slot lets go of WAL only at a checkpoint's record of the running transactions.
fn retained_wal() -> Vec<u64> {
    let (source, _target, _sync) = start(true);
    let sample = |fifth| {
        write(&source, fifth * TRANSACTIONS / 5..(fifth + 1) * TRANSACTIONS / 5);
        for _ in 0..2 {
            patient(&source).run("CHECKPOINT");
            assert_eq!(patient(&source).value("CALL datasync.wait('bench')"), "incomplete");
        }
        source.value("SELECT retained_wal >> 20 FROM datasync.status").parse().expect("it is a number")
    };
    (0..5).map(sample).collect()
}

fn catching_up() -> Duration {
    let (source, target) = (database(), database());
    [&source, &target].into_iter().for_each(|database| database.run(WISH));
    patient(&source).run("INSERT INTO wish SELECT generate_series(1, 10000000)");
    let sync = Datasync::new(&source, &target);
    sync.copy();
    source.run("SELECT datasync.hold_table('bench', 'wish')");
    source.run("UPDATE wish SET note = 'a pony' WHERE id IN (SELECT generate_series(1, 1000) * 9973)");
    assert_eq!(patient(&source).value("CALL datasync.wait('bench')"), "incomplete");
    let elapsed = time(|| {
        source.run("SELECT datasync.release_table('bench', 'wish')");
        assert_eq!(patient(&source).value("CALL datasync.wait('bench')"), "running");
    });
    assert_eq!(target.count("wish WHERE note IS NOT NULL"), 1000);
    elapsed
}
