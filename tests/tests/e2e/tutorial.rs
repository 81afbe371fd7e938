//! The tutorial, typed into bash and psql from top to bottom, with each command's output compared.

use datasync_tests::Cluster;
use datasync_tests::manual::{self, Console};

const PAGE: &str = "tutorial.md";

#[test]
fn runs_as_printed() {
    let transcripts = manual::blocks(PAGE).into_iter().filter(|block| block.language == "console");
    let mut headings: Vec<_> = transcripts.map(|block| block.heading).collect();
    headings.dedup();
    let (install, rest) = headings.split_first().expect("the tutorial has transcripts");

    // The reader's server starts with PostgreSQL's default, and is restarted after the first section.
    let cluster = Cluster::builder().setting("wal_level", "replica").start();
    Console::new(&cluster).follow(PAGE, install);
    cluster.restart();

    let mut console = Console::new(&cluster);
    for heading in rest {
        console.follow(PAGE, heading);
    }
    assert_eq!(cluster.existing("postgres").count("pg_database WHERE datname IN ('shop', 'dw')"), 0);
    assert_eq!(cluster.existing("postgres").count("pg_replication_slots"), 0);
}
