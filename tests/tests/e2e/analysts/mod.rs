//! Filters, soft deletes, versions, timestamps, shards and types.

mod filters;
mod metadata;
mod shards;
mod soft_deletes;
mod types;
mod versions;

use datasync_tests::{AnyTarget, Rig, Setup, Sink, Target};

/// A `body` of a few kilobytes is stored out of line, so an update that leaves it alone doesn't stream it.
const NOTE: &str = "
    CREATE TABLE note (id int PRIMARY KEY, team text, body text);
    ALTER TABLE note ALTER body SET STORAGE EXTERNAL;
    INSERT INTO note VALUES (1, 'red', 'one'), (2, 'blue', repeat('b', 5000)), (3, 'red', repeat('r', 5000));";

/// A sync whose sidecar makes the tables, and that has yet to start.
fn define(schema: &str, settings: &str, sink: Sink) -> Rig<AnyTarget> {
    let mut setup = Setup::new(schema).target_script("").settings("evolve_schema => true, auto_create_table => true");
    if !settings.is_empty() {
        setup = setup.settings(settings);
    }
    setup.define_on(sink)
}

fn start(schema: &str, settings: &str, sink: Sink) -> Rig<AnyTarget> {
    let rig = define(schema, settings, sink);
    rig.launch();
    rig.sync();
    rig
}

/// A value as it reads on any sink, and only the length of a long one.
fn brief(value: Option<String>) -> String {
    match value.as_deref() {
        None => "NULL".into(),
        Some("true") => "t".into(),
        Some("false") => "f".into(),
        Some(text) if text.len() > 100 => format!("<{}>", text.len()),
        Some(text) => text.into(),
    }
}

/// A target table's rows as sorted lines.
#[track_caller]
fn rows<T: Target>(rig: &Rig<T>, table: &str, columns: &str) -> Vec<String> {
    let rows = rig.target.read(table, &columns.split(", ").collect::<Vec<_>>());
    let mut lines: Vec<_> =
        rows.into_iter().map(|row| row.into_iter().map(brief).collect::<Vec<_>>().join("|")).collect();
    lines.sort();
    lines
}

/// The rows that a `verify` finds missing, extra and changed.
#[track_caller]
fn verify<T: Target>(rig: &Rig<T>, table: &str) -> String {
    let job = rig.run_job("verify", &format!("'{table}'"));
    rig.view("rows_missing, rows_extra, rows_changed", "jobs", &format!("AND id = {job}")).concat()
}

/// Has the source lose the changes of `script`, and recovers.
fn lose<T: Target>(rig: &Rig<T>, script: &str) {
    rig.call("stop", "release_slot => true");
    rig.source.run(script);
    rig.call("recover", "confirm => true");
    rig.sync();
}
