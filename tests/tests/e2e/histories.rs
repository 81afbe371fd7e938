//! Real projects' migrations under two syncs that nobody attends. One keeps up with each migration, and the other meets
//! most of them as a backlog.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use datasync_tests::{Rig, Setup};

use crate::unattended::{UNATTENDED, assert_nobody_decided, assert_same_schema};

/// How many migrations there are at least.
const LEAST: usize = 100;
/// The second sync is stopped after so many, when it has copied some tables.
const BACKLOG_AFTER: usize = 25;

fn assert_verified(rig: &Rig) {
    for job in rig.view("datasync.verify(sync, table_name)", "tables", "AND state = 'streaming'") {
        assert_eq!(rig.wait_job(&job), "done");
    }
    assert_eq!(
        rig.view("sum(rows_differing), count(*) FILTER (WHERE rows_read > 0) > 30", "jobs", "AND kind = 'verify'"),
        ["0|t"]
    );
}

fn follows(project: &str) {
    let schema = include_str!("../../histories/fill.sql");
    // Synapse makes these unlogged, which PostgreSQL refuses for a table that is published.
    let settings = format!("{UNATTENDED}, except_tables => '{{worker_read_write_locks*}}'");
    let paced = Setup::new(schema).settings(&settings).server_setting("max_locks_per_transaction", "256").launch();
    let backlog = paced.another(
        "backlog",
        paced.source.cluster().database("later"),
        &format!("tables => '{{public.*}}', {settings}"),
    );
    backlog.start();
    paced.sync();
    backlog.sync();

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut migrator = Command::new(root.join("scripts/python-env"));
    migrator.args(["--check", "histories", "python", "-I"]).arg(root.join("tests/histories/migrate.py"));
    migrator.args([project, &paced.source.conninfo()]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut migrator = migrator.spawn().unwrap();
    let (mut go_on, names) = (migrator.stdin.take().unwrap(), BufReader::new(migrator.stdout.take().unwrap()));
    let mut application = paced.source.connect();
    let mut count = 0;
    for name in names.lines() {
        application.run("CALL filler.fill()");
        assert_eq!(paced.wait(), "running", "after {}", name.unwrap());
        count += 1;
        if count == BACKLOG_AFTER {
            backlog.sync();
            backlog.stop();
        }
        writeln!(go_on).unwrap();
    }
    assert!(migrator.wait().unwrap().success() && count >= LEAST, "it ended after {count} migrations");

    backlog.start();
    for rig in [&paced, &backlog] {
        rig.source.run(&format!("SET statement_timeout = 0; CALL datasync.wait('{}')", rig.name));
        rig.sync();
        assert_nobody_decided(rig);
        assert_same_schema(rig);
        assert_verified(rig);
        assert_eq!(rig.status("health"), "ok");
        let changes = rig.view("count(*)", "changes", "");
        println!("{project}, sync {}: {count} migrations, {} changes", rig.name, changes.concat());
    }
}

#[test]
fn wagtail() {
    follows("wagtail");
}

#[test]
fn synapse() {
    follows("synapse");
}
