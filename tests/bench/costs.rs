//! What a sync with many partitions, tables or changes adds to the statements of the application and of a DBA.

use std::time::Duration;

use datasync_tests::{Capture, Cluster, Database};

use crate::replicator::{Datasync, Replicator};
use crate::{median, patient, time};

const PARTITIONS: u32 = 3000;
const TABLES: u32 = 5000;

/// A source with a running sync, and a database of the same cluster that has only the tables.
struct Pair {
    _sync: Datasync,
    synced: Database,
    plain: Database,
    _target: Database,
}

impl Pair {
    fn new(level: Capture, schema: &str) -> Self {
        let cluster =
            || Cluster::builder().setting("shared_buffers", "256MB").setting("max_locks_per_transaction", "512");
        let sources = cluster().start();
        let [synced, plain] = ["synced", "plain"].map(|name| sources.database(name));
        let target = cluster().initdb(&[]).start().database("target");
        [&synced, &plain, &target].iter().for_each(|database| database.run(schema));
        let sync = Datasync::at_level(level, &synced, &target);
        sync.copy();
        Self { _sync: sync, synced, plain, _target: target }
    }

    fn compare(&self, name: &str, rounds: u16, statement: &str) {
        let [with, without] = [&self.synced, &self.plain].map(|database| milliseconds(database, rounds, "", statement));
        println!("{name:44} {with:10.1} {without:10.1}");
    }

    fn measure(&self, name: &str, rounds: u16, before: &str, statement: &str) {
        println!("{name:44} {:10.1}", milliseconds(&self.synced, rounds, before, statement));
    }
}

/// Each round is rolled back, so the sidecar has nothing to do meanwhile. A first one warms the session up.
fn milliseconds(database: &Database, rounds: u16, before: &str, statement: &str) -> f64 {
    let mut session = patient(database);
    let mut once = || -> Duration {
        session.run(&format!("BEGIN; {before}"));
        let elapsed = time(|| session.run(statement));
        session.run("ROLLBACK");
        elapsed
    };
    once();
    median((0..rounds).map(|_| once()).collect()).as_secs_f64() * 1000.0
}

fn partition(number: u32) -> String {
    format!("CREATE TABLE event_{number} PARTITION OF event FOR VALUES IN ({number});")
}

pub fn report(rounds: u16) {
    const EVENT: &str = "CREATE TABLE event (day int, id int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);";
    println!(
        "Milliseconds for a statement on a synced table, median of {rounds}\n{:44} {:>10} {:>10}",
        "", "datasync", "without"
    );
    let small = Pair::new(Capture::Library, &format!("{EVENT} {}", partition(0)));
    for count in [30, 300] {
        small.compare(
            &format!("{count} partitions in one transaction"),
            1,
            &(1..=count).map(partition).collect::<String>(),
        );
    }
    for count in [20, 200] {
        let columns: Vec<_> = (1..=count).map(|number| format!("ADD c{number} int")).collect();
        let before = format!("ALTER TABLE event {}", columns.join(", "));
        small.measure(
            &format!("approve_all of {count} changes"),
            rounds,
            &before,
            "SELECT datasync.approve_all('bench')",
        );
    }
    small.measure("status, one table", rounds, "", "TABLE datasync.status");
    let first = time(|| small.synced.connect().run("TABLE datasync.status"));
    println!("{:44} {:10.1}", "the same, with connecting", first.as_secs_f64() * 1000.0);
    drop(small);

    let partitions = format!("{EVENT} {}", (1..=PARTITIONS).map(partition).collect::<String>());
    Pair::new(Capture::Triggers, &partitions).compare(
        &format!("a new partition among {PARTITIONS}, by triggers"),
        rounds,
        &partition(0),
    );
    let parted = Pair::new(Capture::Library, &partitions);
    parted.compare(&format!("a new partition among {PARTITIONS}"), rounds, &partition(0));
    parted.compare("a GRANT on one", rounds, "GRANT SELECT ON event_1 TO PUBLIC");
    parted.compare("ADD COLUMN on their parent", rounds, "ALTER TABLE event ADD note text");
    drop(parted);

    let many = Pair::new(
        Capture::Library,
        &(1..=TABLES).map(|n| format!("CREATE TABLE tenant_{n} (id int PRIMARY KEY);")).collect::<String>(),
    );
    many.compare(
        &format!("ADD COLUMN on one of {TABLES} tables"),
        rounds.max(21),
        "ALTER TABLE tenant_1 ADD note text",
    );
    many.measure("status, with those", rounds, "", "TABLE datasync.status");
    println!();
}
