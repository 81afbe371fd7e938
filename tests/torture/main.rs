//! `make torture`: random writes, schema changes, decisions and faults, held against an oracle. See `docs/torture.md`.
//!
//! One thread directs a run and takes turns among its sessions, so a seed always gives the source the same history.
//! Only the sidecars, and so the moments at which faults strike them, run free.

mod dba;
mod ddl;
mod far;
mod faults;
mod history;
mod oracle;
mod run;
mod schema;
mod shadow;
mod shards;
mod writer;

use std::collections::BTreeMap;
use std::process::{ExitCode, exit};
use std::sync::Mutex;
use std::thread;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum SinkKind {
    Postgres,
    Bigquery,
    Spanner,
}

#[derive(Parser)]
pub struct Options {
    #[arg(long, default_value = "postgres")]
    sink: SinkKind,
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    /// Each seed runs until it has passed this many schema changes, and half as many faults
    #[arg(long, default_value_t = 50)]
    changes: u64,
    /// Or this many faults
    #[arg(long)]
    faults: Option<u64>,
    /// How many seeds run at once
    #[arg(long, default_value_t = 4)]
    jobs: u64,
    /// End at the first seed that fails
    #[arg(long)]
    fail_fast: bool,
}

/// How often each thing has happened, by its group and its name.
#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, BTreeMap<String, u64>>);

impl Tally {
    pub fn add(&mut self, group: &'static str, name: &str, count: u64) {
        *self.0.entry(group).or_default().entry(name.to_owned()).or_default() += count;
    }

    pub fn total(&self, group: &str) -> u64 {
        self.0.get(group).map_or(0, |names| names.values().sum())
    }

    fn absorb(&mut self, other: &Self) {
        for (group, names) in &other.0 {
            names.iter().for_each(|(name, count)| self.add(group, name, *count));
        }
    }

    fn print(&self) {
        for (group, names) in &self.0 {
            let names: Vec<_> = names.iter().map(|(name, count)| format!("{name} {count}")).collect();
            println!("{} {group}: {}", self.total(group), names.join(", "));
        }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let waiting = Mutex::new(options.seed..options.seed + options.seeds);
    let next = || waiting.lock().expect("no panic holds this lock").next();
    let work = || {
        let run = |seed: u64| {
            // A run's servers die with its thread.
            let runner = thread::Builder::new().name(format!("seed {seed}"));
            thread::scope(|scope| {
                runner.spawn_scoped(scope, || run::run(&options, seed)).expect("start a thread").join()
            })
        };
        std::iter::from_fn(next)
            .map(|seed| run(seed).map_err(|_| if options.fail_fast { exit(1) } else { seed }))
            .collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let jobs: Vec<_> = (0..options.jobs).map(|_| scope.spawn(work)).collect();
        jobs.into_iter().flat_map(|job| job.join().expect("only runs panic")).collect()
    });

    let mut passed = Tally::default();
    outcomes.iter().flatten().for_each(|tally| passed.absorb(tally));
    passed.print();
    let failed: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    println!(
        "{:?}: {} seeds passed, and {} failed {failed:?}",
        options.sink,
        outcomes.len() - failed.len(),
        failed.len()
    );
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
