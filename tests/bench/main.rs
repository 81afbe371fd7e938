//! `make bench`: each figure of `docs/performance.md`, beside its peer or baseline from the same run.

mod bigquery;
mod bill;
mod checks;
mod costs;
mod ddl;
mod growth;
mod holds;
mod latency;
mod memory;
mod metadata;
mod payments;
mod pgbench;
mod replicator;
mod spanner;
mod throughput;
mod workers;

use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use datasync_tests::{Database, Session};

use crate::throughput::Workload;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Copy,
    Insert,
    Update,
    Oltp,
    Scattered,
    Workers,
    SmallTables,
    Distance,
    Metadata,
    Latency,
    Decisions,
    Pgbench,
    Memory,
    Growth,
    Holds,
    Verify,
    DryRun,
    Ddl,
    Costs,
    Bigquery,
    Bill,
    Spanner,
}

#[derive(Parser)]
struct Options {
    /// Rounds to take the median of [default: 3, 8 for metadata and 21 for ddl]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// What to measure [default: everything]
    parts: Vec<Part>,
}

fn main() {
    let Options { rounds, parts } = Options::parse();
    let parts = if parts.is_empty() { Part::value_variants() } else { &parts };
    let workloads: Vec<_> = parts
        .iter()
        .filter_map(|part| match part {
            Part::Copy => Some(Workload::FIRST_COPY),
            Part::Insert => Some(Workload::BULK_INSERT),
            Part::Update => Some(Workload::BULK_UPDATE),
            Part::Oltp => Some(Workload::SMALL_TRANSACTIONS),
            Part::Scattered => Some(Workload::SCATTERED_UPDATES),
            _ => None,
        })
        .collect();
    if !workloads.is_empty() {
        throughput::report(&workloads, rounds.unwrap_or(3));
    }
    for part in parts {
        let usual = rounds.unwrap_or(3);
        match part {
            Part::Copy | Part::Insert | Part::Update | Part::Oltp | Part::Scattered => {}
            Part::Workers => workers::report(usual),
            Part::SmallTables => growth::report_small_tables(usual),
            Part::Distance => throughput::report_distance(usual),
            Part::Latency => latency::report(usual),
            Part::Decisions => latency::report_decisions(),
            Part::Pgbench => pgbench::report(usual),
            Part::Memory => memory::report(),
            Part::Growth => growth::report(usual),
            Part::Metadata => metadata::report(rounds.unwrap_or(8)),
            Part::Holds => holds::report(usual),
            Part::Verify => checks::report_verify(usual),
            Part::DryRun => checks::report_dry_run(usual),
            Part::Ddl => ddl::report(rounds.unwrap_or(21)),
            Part::Costs => costs::report(usual),
            Part::Bigquery => bigquery::report(),
            Part::Bill => bill::report(),
            Part::Spanner => spanner::report(usual),
        }
    }
}

/// Measures two contenders in turn, changing which goes first each round, and gives the median of each.
fn medians(rounds: u16, mut measure: impl FnMut(usize) -> Duration) -> [Duration; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..usize::from(rounds) {
        for contender in [round % 2, 1 - round % 2] {
            samples[contender].push(measure(contender));
        }
    }
    samples.map(median)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}

fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// A connection whose statements may take much longer than a test's.
fn patient(database: &Database) -> Session {
    let mut session = database.connect();
    session.run("SET statement_timeout = '30 min'");
    session
}

/// Waits on the server, so that polling takes next to nothing from what is being measured.
fn until(database: &Database, condition: &str) {
    patient(database)
        .run(&format!("DO $$ BEGIN WHILE NOT ({condition}) LOOP COMMIT; PERFORM pg_sleep(0.01); END LOOP; END $$"));
}
