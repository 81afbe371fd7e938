//! `export` and `apply`, rehearsals and `datasync check`.

mod applying;
mod files;
mod rehearsals;

use datasync_tests::{Cluster, Database, capture, literal};
use serde_json::Value;

use crate::cli::datasync;

const SHOP: &str = r#"
    CREATE TABLE orders (id int PRIMARY KEY, region text, note text, card text);
    INSERT INTO orders VALUES (1, 'eu', 'gift', '4111'), (2, 'us', NULL, '5500');
    CREATE TABLE "Line Items" (n int NOT NULL, "a'b" text, weight numeric);
    CREATE TABLE scratch (id int PRIMARY KEY);
    CREATE SCHEMA crm; CREATE TABLE crm.people (id int PRIMARY KEY, email text, ssn text);"#;

/// A database with datasync and no sync, on a server that could run none.
fn throwaway(schema: &str) -> Database {
    let database = Cluster::builder().initdb(&[]).setting("wal_level", "replica").start().database("ci");
    database.run(schema);
    capture().install(&database);
    database
}

/// `arguments` follow the definition, with their comma.
fn applying(definition: &Value, arguments: &str) -> String {
    format!("SELECT datasync.apply({}{arguments})", literal(&definition.to_string()))
}

#[track_caller]
fn apply(database: &Database, definition: &Value, arguments: &str) -> Vec<String> {
    database.lines(&applying(definition, arguments))
}

#[track_caller]
fn export(database: &Database) -> Value {
    serde_json::from_str(&database.value("SELECT datasync.export('dw')")).unwrap()
}

fn command(database: &Database, arguments: &[&str]) -> (bool, String) {
    datasync(&[arguments, &["--source", &database.conninfo()]].concat())
}
