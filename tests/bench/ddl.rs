//! What capture adds to DDL on tables that no sync covers, in a database where many others are synced.
//!
//! Three databases of one cluster hold the same tables. One has the extension, one the event triggers of `datasync install`,
//! and one nothing. Commits don't wait for the disk, which would hide the difference.

use datasync_tests::{Capture, Cluster, Database};

use crate::replicator::{Datasync, Replicator};
use crate::{median, medians, patient, time};

const SYNCED_TABLES: u32 = 5000;
const CYCLES_A_ROUND: u16 = 100;

/// Statements that leave the database as they found it, each in a transaction of its own.
const CYCLES: [(&str, &[&str]); 3] = [
    (
        "alter, not synced",
        &[
            "ALTER TABLE other.standing ALTER label SET DEFAULT ''",
            "ALTER TABLE other.standing RENAME label TO caption",
            "ALTER TABLE other.standing RENAME caption TO label",
            "ALTER TABLE other.standing ALTER label DROP DEFAULT",
        ],
    ),
    (
        "create, not synced",
        &[
            "CREATE TABLE other.passing (id integer PRIMARY KEY)",
            "ALTER TABLE other.passing ADD rank integer",
            "DROP TABLE other.passing",
        ],
    ),
    (
        "create, temporary",
        &["CREATE TEMP TABLE passing (id integer)", "ALTER TABLE passing ADD rank integer", "DROP TABLE passing"],
    ),
];

fn database(cluster: &Cluster, name: &str) -> Database {
    let database = cluster.database(name);
    database.run(&format!(
        "SELECT format('CREATE TABLE tenant_%s (id integer PRIMARY KEY, rank integer)', n)
         FROM generate_series(1, {SYNCED_TABLES}) n \\gexec
         CREATE SCHEMA other;
         CREATE TABLE other.standing (id integer PRIMARY KEY, label text);"
    ));
    database
}

pub fn report(rounds: u16) {
    let cluster = || Cluster::builder().setting("shared_buffers", "256MB").setting("max_locks_per_transaction", "512");
    let sources = cluster().start();
    let targets = cluster().initdb(&[]).start();
    let plain = database(&sources, "plain");

    println!("Microseconds a DDL statement beside {SYNCED_TABLES} synced tables, median of {rounds}");
    println!("{:9} {:20} {:>10} {:>10} {:>6}", "", "", "datasync", "without", "ratio");
    for (level, capture) in [("library", Capture::Library), ("triggers", Capture::Triggers)] {
        let synced = database(&sources, level);
        let sync = Datasync::at_level(capture, &synced, &database(&targets, level));
        sync.copy();
        assert_eq!(synced.count("datasync.tables WHERE state = 'streaming'"), u64::from(SYNCED_TABLES));
        for (name, statements) in CYCLES {
            let [with, without] = measure([&synced, &plain], statements, rounds);
            println!("{level:9} {name:20} {with:10.0} {without:10.0} {:6.2}", with / without);
        }

        // The triggers were live throughout, and had nothing to record.
        synced.run("ALTER TABLE tenant_1 DROP rank");
        assert_eq!(
            patient(&synced).lines("SELECT table_name, changed_by FROM datasync.changes"),
            ["public.tenant_1|postgres"]
        );
        synced.run("SELECT datasync.drop_sync('bench')");
    }
}

/// The microseconds that one of `statements` takes in each database.
fn measure(databases: [&Database; 2], statements: &[&str], rounds: u16) -> [f64; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        // New sessions, as the core that a server process settles on can matter more than what is measured.
        let mut sessions = databases.map(patient);
        for session in &mut sessions {
            session.run("VACUUM pg_class, pg_attribute, pg_attrdef, pg_type, pg_depend, pg_index, pg_constraint");
        }
        let times = medians(CYCLES_A_ROUND, |contender| {
            time(|| statements.iter().for_each(|statement| sessions[contender].run(statement)))
        });
        samples.iter_mut().zip(times).for_each(|(samples, time)| samples.push(time / statements.len() as u32));
    }
    samples.map(|samples| median(samples).as_secs_f64() * 1e6)
}
