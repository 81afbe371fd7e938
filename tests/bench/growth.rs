//! How the time of a first copy grows with the rows, the tables and the columns.

use std::time::Duration;

use crate::payments::database;
use crate::replicator::{Datasync, Replicator};
use crate::throughput::{Workload, measure};
use crate::{median, medians, patient, time};

pub fn report(rounds: u16) {
    println!(
        "Seconds for a first copy, and for ten times as much, median of {rounds}\n{:24} {:>7} {:>7} {:>7}",
        "", "once", "tenfold", "ratio"
    );
    compare(rounds, "300,000 rows", |times| measure(&Workload::copy_of(300_000 * times), Datasync::new));
    compare(rounds, "500 tables", |times| copy(500 * times, 3, 10));
    compare(rounds, "100 columns", |times| copy(1, 100 * times, 30_000));
    println!();
}

pub fn report_small_tables(rounds: u16) {
    let time = median((0..rounds).map(|_| copy(1000, 3, 10)).collect());
    println!("Seconds for a first copy of 1,000 small tables, median of {rounds}: {:.2}\n", time.as_secs_f64());
}

fn compare(rounds: u16, name: &str, measure: impl Fn(u32) -> Duration) {
    let [once, tenfold] = medians(rounds, |size| measure([1, 10][size])).map(|time| time.as_secs_f64());
    println!("{name:24} {once:7.2} {tenfold:7.2} {:6.1}x", tenfold / once);
}

/// The clock runs from `create_sync` on.
fn copy(tables: u32, columns: u32, rows: u32) -> Duration {
    let (source, target) = (database(), database());
    let values: String = (1..columns).map(|n| format!(", id + {n} AS c{n}")).collect();
    for (database, rows) in [(&source, rows), (&target, 0)] {
        database.run(&format!(
            "SET synchronous_commit = off;
             SELECT format('CREATE TABLE t%s AS SELECT id{values} FROM generate_series(1, {rows}) id; ALTER TABLE t%1$s ADD PRIMARY KEY (id)', n)
             FROM generate_series(1, {tables}) n \\gexec"
        ));
        patient(database).run("CHECKPOINT");
    }
    let mut sync = None;
    let elapsed = time(|| sync.insert(Datasync::new(&source, &target)).copy());
    assert_eq!(target.count(&format!("t{tables}")), u64::from(rows));
    elapsed
}
