//! One seed's run: it draws a step, takes it, and now and then lets the sync catch up to compare everything.

mod checks;
mod postmortem;
mod steps;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use datasync_tests::{Cluster, Database, Rig, Session, Setup};
use fastrand::Rng;

use crate::far::Far;
use crate::faults::Faults;
use crate::history::{self, Transaction};
use crate::oracle::Oracle;
use crate::schema::{PRELUDE, Serial, Table, TableId};
use crate::shards::Shards;
use crate::writer::{WRITERS, Writer};
use crate::{Options, SinkKind, Tally};

const STEPS_A_ROUND: std::ops::Range<u32> = 100..700;

struct Run {
    // Declared first, so that the sidecars die before the servers.
    faults: Faults,
    rng: Rng,
    serial: Serial,
    policy_is_approve: bool,
    follows: bool,
    tables: Vec<Table>,
    writers: Vec<Writer>,
    dba: Session,
    /// Reads a PostgreSQL target.
    reader: Option<Session>,
    history: Vec<Transaction>,
    /// The tables that are held by hand, each with the flag of its step.
    held: BTreeMap<TableId, Rc<Cell<bool>>>,
    last_change: i64,
    last_awaited: String,
    oracle: Oracle,
    shards: Option<Shards>,
    tally: Tally,
    /// The last things done, to print after a failure.
    journal: Vec<String>,
    _standby: Option<Cluster>,
    rig: Rig<Far>,
}

pub fn run(options: &Options, seed: u64) -> Tally {
    let (mut run, began) = (Run::start(options.sink, seed), Instant::now());
    let faults = options.faults.unwrap_or(options.changes / 2);
    run.catch_up();
    while run.tally.total("schema changes") < options.changes || run.tally.total("faults") < faults {
        (0..run.rng.u32(STEPS_A_ROUND)).for_each(|_| run.step());
        run.catch_up();
    }
    run.oracle.check_at_rest(|table| run.rig.target.find(table), true);
    run.faults.finish(&run.rig.target, &mut run.tally);
    for change in run.history.iter_mut().flat_map(|steps| history::changes(steps)) {
        run.tally.add("decisions", change.decision.as_ref().map_or("none needed", |decision| &decision.action), 1);
    }
    run.tally.add("transactions", "committed", run.history.len() as u64);
    let [changes, faults] = ["schema changes", "faults"].map(|group| run.tally.total(group));
    println!("seed {seed} passed: {changes} schema changes and {faults} faults in {} s", began.elapsed().as_secs());
    std::mem::take(&mut run.tally)
}

/// Gives the source another publication of `tables`, and a synchronous standby that any walsender's name would match.
fn add_neighbours(source: &Database, tables: &[Table]) -> Cluster {
    let names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
    source.run(&format!("CREATE PUBLICATION neighbour FOR TABLE {}", names.join(", ")));
    let standby = source.cluster().standby("wal_retrieve_retry_interval = '50ms'");
    source.run("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf();");
    source.until("SELECT count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'");
    standby
}

impl Run {
    fn start(sink: SinkKind, seed: u64) -> Self {
        let (mut rng, serial, policy_is_approve) = (Rng::with_seed(seed), Serial::default(), seed % 2 == 1);
        let tables: Vec<_> = (0..3).map(|n| Table::random(&mut rng, &serial, n == 0)).collect();
        let script: String = tables.iter().map(|table| table.create(&mut rng)).collect();
        let mut setup = Setup::new(&format!("{PRELUDE} {script}")).settings(&format!(
            "policy => '{}', evolve_schema => true, auto_backfill => {}, copy_rate => {}, flush_interval => '{} ms'",
            if policy_is_approve { "approve" } else { "widen" },
            rng.bool(),
            [0, 0, 120][rng.usize(..3)],
            [0, 0, 50][rng.usize(..3)],
        ));
        if sink != SinkKind::Postgres {
            setup = setup.target_script("");
        }
        let follows = seed % 4 >= 2 && sink != SinkKind::Spanner;
        setup = setup.settings(&format!(
            "target_names => '{}', auto_create_table => {}",
            if follows { "follow" } else { "stable" },
            sink != SinkKind::Postgres || seed % 3 != 1,
        ));
        let holds_at_once = [1, 2].contains(&(seed % 5));
        setup = setup.settings(if holds_at_once { "hold_after => '0'" } else { "hold_after => 'never'" });
        setup = setup.settings(&format!("metadata => {}", seed % 3 == 1));
        let has_neighbours = seed % 4 == 3;
        let rig = setup.define_with(|_| Far::start(sink, has_neighbours));
        let standby = has_neighbours.then(|| add_neighbours(&rig.source, &tables));
        rig.start();
        let (mut dba, mut oracle) = (rig.source.connect(), Oracle::default());
        oracle.holds_at_once = holds_at_once;
        tables.iter().for_each(|table| oracle.add(&table.name, table, &history::contents(&mut dba, table)));
        Self {
            faults: Faults::new(&rig.source, seed),
            writers: (0..WRITERS).map(|number| Writer::connect(&rig.source, number)).collect(),
            shards: seed.is_multiple_of(2).then(|| Shards::start(&rig, seed)),
            reader: None,
            history: Vec::new(),
            held: BTreeMap::new(),
            last_change: 0,
            last_awaited: String::new(),
            tally: Tally::default(),
            journal: Vec::new(),
            rng,
            serial,
            policy_is_approve,
            follows,
            tables,
            dba,
            oracle,
            _standby: standby,
            rig,
        }
    }

    fn is_postgres(&self) -> bool {
        matches!(self.rig.target, Far::Postgres(..))
    }

    fn note(&mut self, what: &str) {
        self.journal.push(format!("after {} (target at {}): {what:.300}", self.history.len(), self.oracle.position));
    }

    fn commit(&mut self, writer: usize) {
        self.writers[writer].commit(&mut self.history, false);
    }
}
