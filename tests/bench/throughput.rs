//! Rows a second from one cluster to another.
//!
//! A backlog is written while the replicator is paused, so that the writer neither limits it nor competes with it.
//! The clock runs from resuming until the backlog's last row is visible at the target.

use std::time::Duration;

use datasync_tests::{Database, Target, processor_time};

use crate::payments::{cross_finish_line, pair, tidy};
use crate::replicator::{BuiltIn, Datasync, Replicator};
use crate::{median, medians, patient, time, until};

pub struct Workload {
    name: &'static str,
    /// Rows in the table before replication begins.
    existing: u32,
    /// With no backlog, the first copy is what is measured.
    backlog: Option<Backlog>,
}

struct Backlog {
    transactions: u32,
    rows_each: u32,
    /// PL/pgSQL for transaction number `t`, from 0.
    body: &'static str,
}

impl Workload {
    pub const FIRST_COPY: Self = Self::copy_of(1_000_000);

    pub const BULK_INSERT: Self = Self {
        name: "bulk insert",
        existing: 0,
        backlog: Some(Backlog {
            transactions: 500,
            rows_each: 2000,
            body: "CALL add_payments(t * 2000 + 1, t * 2000 + 2000);",
        }),
    };

    pub const BULK_UPDATE: Self = Self {
        name: "bulk update",
        existing: 500_000,
        backlog: Some(Backlog {
            transactions: 250,
            rows_each: 2000,
            body: "UPDATE payment SET status = 'cleared' WHERE id BETWEEN t * 2000 + 1 AND t * 2000 + 2000;",
        }),
    };

    /// The multipliers scatter the keys, and never touch a row twice: batching gains nothing from repeats.
    pub const SMALL_TRANSACTIONS: Self = Self {
        name: "small transactions",
        existing: 500_000,
        backlog: Some(Backlog {
            transactions: 100_000,
            rows_each: 3,
            body: "CALL add_payments(500001 + t, 500001 + t);
                   UPDATE payment SET amount = amount - 1 WHERE id = t * 7919 % 250000 + 1;
                   DELETE FROM payment WHERE id = t * 6007 % 250000 + 250001;",
        }),
    };

    /// The updated rows are far apart, so finding them is the largest part of the writer's work.
    pub const SCATTERED_UPDATES: Self = Self {
        name: "scattered updates",
        existing: 1_000_000,
        backlog: Some(Backlog {
            transactions: 100_000,
            rows_each: 3,
            body: "CALL add_payments(1000001 + t, 1000001 + t);
                   UPDATE payment SET amount = amount - 1 WHERE id = abs(hashint4(t) % 1000000) + 1;
                   UPDATE payment SET status = 'cleared' WHERE id = abs(hashint4(-1 - t) % 1000000) + 1;",
        }),
    };

    pub const fn copy_of(existing: u32) -> Self {
        Self { name: "first copy", existing, backlog: None }
    }

    fn rows(&self) -> u32 {
        self.backlog.as_ref().map_or(self.existing, |backlog| backlog.transactions * backlog.rows_each)
    }
}

pub fn report(workloads: &[Workload], rounds: u16) {
    println!(
        "Rows a second, and the share of datasync's time that its walsender and its writer worked, median of {rounds}"
    );
    println!("{:20} {:>10} {:>10} {:>7} {:>7} {:>7}", "", "datasync", "built-in", "ratio", "sender", "writer");
    for workload in workloads {
        let mut work = [Vec::new(), Vec::new()];
        let times = medians(rounds, |contender| match contender {
            0 => measure_and_then(workload, Datasync::new, |servers| {
                work.iter_mut().zip(servers).for_each(|(work, server)| work.push(longest_work(server)));
            }),
            _ => measure(workload, BuiltIn::new),
        });
        let [ours, theirs] = times.map(|time| f64::from(workload.rows()) / time.as_secs_f64());
        let [sender, writer] = work.map(|work| format!("{:.0}%", median(work).div_duration_f64(times[0]) * 100.0));
        // A copy's rows don't pass through the walsender.
        let sender = if workload.backlog.is_some() { &sender } else { "" };
        println!("{:20} {ours:10.0} {theirs:10.0} {:6.2}x {sender:>7} {writer:>7}", workload.name, ours / theirs);
    }
    println!();
}

/// The most processor time that any of the sidecar's server processes has taken. They all start with its session.
fn longest_work(server: &Database) -> Duration {
    let ids = server.lines("SELECT pid FROM pg_stat_activity WHERE datname IS NOT NULL AND application_name <> 'test'");
    ids.iter().map(|id| processor_time(id.parse().expect("a process id"))).max().expect("the sidecar is connected")
}

/// The same backlogs, with the sidecar far from both servers.
pub fn report_distance(rounds: u16) {
    println!("Rows a second with 20 ms added to each round trip to either server, median of {rounds}");
    println!("{:20} {:>10} {:>10} {:>7}", "", "far", "near", "ratio");
    for workload in [Workload::BULK_INSERT, Workload::SMALL_TRANSACTIONS] {
        let times = medians(rounds, |contender| match contender {
            0 => {
                measure(&workload, |source, target| Datasync::at_a_distance(source, target, Duration::from_millis(10)))
            }
            _ => measure(&workload, Datasync::new),
        });
        let [far, near] = times.map(|time| f64::from(workload.rows()) / time.as_secs_f64());
        println!("{:20} {far:10.0} {near:10.0} {:6.2}x", workload.name, far / near);
    }
    println!();
}

pub fn measure<R: Replicator>(workload: &Workload, replicator: fn(&Database, &Database) -> R) -> Duration {
    measure_and_then(workload, replicator, |_| ())
}

/// `inspect` gets the source and the target just after the clock has stopped.
fn measure_and_then<R: Replicator>(
    workload: &Workload,
    replicator: fn(&Database, &Database) -> R,
    inspect: impl FnOnce([&Database; 2]),
) -> Duration {
    let (source, target) = pair(workload.existing);
    let mut writer = patient(&source);
    let replicator = replicator(&source, &target);
    tidy(&source, &target);
    let mut elapsed = time(|| replicator.copy());
    if let Some(Backlog { transactions, body, .. }) = &workload.backlog {
        cross_finish_line(&source, 1);
        until(&target, "SELECT count(*) = 1 FROM finish_line");
        replicator.pause();
        until(&source, "SELECT count(*) = 0 FROM pg_replication_slots WHERE active");
        writer.run("SET synchronous_commit = off");
        writer.run(&format!("DO $$ BEGIN FOR t IN 0 .. {transactions} - 1 LOOP {body} COMMIT; END LOOP; END $$"));
        cross_finish_line(&source, 2);
        tidy(&source, &target);
        elapsed = time(|| {
            replicator.resume();
            until(&target, "SELECT count(*) = 2 FROM finish_line");
        });
    }
    inspect([&source, &target]);

    let columns = source.columns("payment").join(", ");
    let checksum = format!("SELECT count(*), sum(hashtextextended(ROW({columns})::text, 0)) FROM payment");
    assert_eq!(patient(&target).value(&checksum), writer.value(&checksum), "{}: the target differs", workload.name);
    elapsed
}
