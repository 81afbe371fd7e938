//! The servers and the table that most parts measure on.

use datasync_tests::{Cluster, Database};

use crate::patient;

const TABLES: &str = "
    CREATE TABLE payment (
        id bigint PRIMARY KEY, account integer, amount numeric(12,2), booked timestamptz, status text, memo text);
    CREATE TABLE finish_line (id integer PRIMARY KEY);";

const ADD_PAYMENTS: &str = "
    CREATE PROCEDURE add_payments(first bigint, last bigint) LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO payment
        SELECT n, n % 50021, n % 99991 / 100.0, clock_timestamp(), 'booked', encode(sha256(int8send(n)), 'hex')
        FROM generate_series(first, last) n;
    END $$";

/// A server that is as durable as a real one, and that neither checkpoints nor vacuums while the clock runs.
pub fn database() -> Database {
    let settings = [
        ("fsync", "on"),
        ("full_page_writes", "on"),
        ("wal_init_zero", "on"),
        ("wal_writer_delay", "200ms"),
        ("shared_buffers", "512MB"),
        ("max_locks_per_transaction", "512"),
        ("max_wal_size", "16GB"),
        ("checkpoint_timeout", "1h"),
        // A subscription's worker would otherwise wait up to five seconds before it starts.
        ("wal_retrieve_retry_interval", "50ms"),
    ];
    let builder = Cluster::builder().initdb(&["--wal-segsize=16"]);
    settings.iter().fold(builder, |builder, (name, value)| builder.setting(name, value)).start().database("bench")
}

/// A target with the tables, and no rows.
pub fn empty() -> Database {
    let target = database();
    target.run(TABLES);
    target
}

/// A source with so many payments, and a target with none.
pub fn pair(rows: u32) -> (Database, Database) {
    let (source, target) = (database(), empty());
    source.run(&format!("{TABLES} {ADD_PAYMENTS}"));
    patient(&source).run(&format!("CALL add_payments(1, {rows})"));
    (source, target)
}

pub fn tidy(source: &Database, target: &Database) {
    for statement in ["VACUUM ANALYZE payment", "CHECKPOINT"] {
        patient(source).run(statement);
        patient(target).run(statement);
    }
}

pub fn cross_finish_line(source: &Database, id: u64) {
    source.run(&format!("INSERT INTO finish_line VALUES ({id})"));
}
