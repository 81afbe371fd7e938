//! Holds every form of statement that the sink sends against ZetaSQL, as the emulator accepts too much.

use std::io::{Seek, Write};
use std::process::Command;

use datasync_tests::Target;
use datasync_tests::bigquery::Fault;
use serde_json::{Value, json};

use super::{LETTER, ROTATE, ROTATE_STAGED, define};
use crate::fixtures::probe;

const SOURCE: &str = r#"
    CREATE TABLE reading (f float8, at timestamptz, b bytea, ok bool, n numeric(6,2), day date, t time, local timestamp, s text,
                          facts jsonb, PRIMARY KEY (f, at, b, ok, n, day, t, local, s));
    INSERT INTO reading SELECT n, now(), '', true, n, '2024-01-01', '01:00', now(), 'é', 'null' FROM generate_series(1, 3) n;
    CREATE TABLE item (id int PRIMARY KEY, tags text[], code text); INSERT INTO item VALUES (1, '{a}', 'x');
    CREATE TABLE log (id int PRIMARY KEY, facts jsonb); INSERT INTO log VALUES (1, '1');
    CREATE TABLE bare (n int); INSERT INTO bare VALUES (1);
    CREATE TABLE soft (id int PRIMARY KEY, day date); INSERT INTO soft VALUES (1, '2024-01-01');"#;

const THEIRS: &str =
    "CREATE TABLE `local.target.item` (id INT64, tags ARRAY<STRING>, code STRING, datasync_source STRING, day DATE)
                      PARTITION BY day OPTIONS (require_partition_filter = true)";

/// A piece of each kind of statement, all of which the run must have sent.
const FORMS: [&str; 24] = [
    "CREATE TABLE IF NOT EXISTS",
    "PARTITION BY DATE_TRUNC",
    "ADD COLUMN",
    "DROP COLUMN",
    "RENAME COLUMN",
    "RENAME TO",
    "ADD PRIMARY KEY",
    "DROP TABLE IF EXISTS",
    "expiration_timestamp = NULL",
    "TRUNCATE TABLE",
    "DELETE FROM",
    "INSERT INTO",
    "THEN DELETE",
    "IS DISTINCT FROM",
    "STARTS_WITH(s.head, 'm')",
    "SELECT s.head FROM",
    "STRING_AGG",
    "OVER ()",
    "MAX(t.`datasync_position`)",
    "AND (t.`s` > ",
    "JSON_VALUE_ARRAY",
    "COLLATE(o.`code`",
    "SET epoch = epoch + 1",
    "r.step = -1",
];

fn errors_in(jobs: &[Value]) -> Vec<String> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(json!(jobs).to_string().as_bytes()).and_then(|()| input.rewind()).unwrap();
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/python-env"));
    command.args(["--check", "zetasql", "python", "-I", concat!(env!("CARGO_MANIFEST_DIR"), "/emulator/resolve.py")]);
    let output = command.stdin(input).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut lines: Vec<_> = String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect();
    assert!(lines.pop().unwrap().parse::<usize>().unwrap() > 60);
    lines
}

#[test]
fn every_form_of_statement_resolves() {
    let rig =
        define(&format!("{LETTER} {SOURCE}"), "source_id => 'eu', on_truncate => 'mirror', policy => 'widen'", THEIRS);
    let mut schema = rig.target.table("item").unwrap()["schema"].take();
    schema["fields"][2]["collation"] = "und:ci".into();
    rig.target.call("PATCH", "datasets/target/tables/item", &json!({ "schema": schema }));
    rig.target.call("PATCH", "datasets/target", &json!({ "defaultTableExpirationMs": "86400000" }));
    assert!(probe(&rig.target.sink()).0);
    for table in ["log", "bare"] {
        rig.call("alter_table", &format!("'{table}', mode => 'append'"));
    }
    rig.call("alter_table", "'soft', mode => 'soft_delete', partition_by => 'day'");
    rig.launch();
    rig.sync();
    let writes = "UPDATE reading SET facts = '2'; UPDATE reading SET f = f + 9 WHERE n = 1; UPDATE item SET id = 2; DELETE FROM soft;
                  UPDATE log SET facts = '2'; UPDATE bare SET n = 2; ALTER TABLE soft ADD n int;";
    for sql in [ROTATE, ROTATE_STAGED, writes, "TRUNCATE item; INSERT INTO item VALUES (3, '{}', 'y')"] {
        rig.source.run(sql);
        rig.sync();
    }
    // A result that is cut short is followed by a query for the later keys.
    let is_unlimited = |sql: &str| sql.contains(" AS k0") && !sql.contains("LIMIT");
    rig.target
        .proxy
        .inject(move |request| is_unlimited(request.sql()).then_some(Fault::FailJob("resourcesExceeded", "")));
    for table in ["reading", "item", "log", "bare", "soft"] {
        rig.run_job("verify", &format!("'{table}'"));
        rig.run_job("resync", &format!("'{table}', confirm => true"));
    }
    rig.target.proxy.heal();

    // The sync finds a commit that seems unfinished, and another takes a table over from it.
    rig.stop();
    rig.target.run(&format!(
        "CREATE TABLE _datasync_stage_x (step INT64, c ARRAY<STRING>); UPDATE {} SET staging = '_datasync_stage_x' WHERE true",
        super::checkpoint_table(&rig)
    ));
    rig.start();
    rig.until("status", "state = 'failed'");
    rig.source.run(&format!(
        "SELECT datasync.create_sync('other', '{}', '{{letter}}', source_id => 'eu'), datasync.take_over('other', 'letter', confirm => true),
                datasync.start('other'); CALL datasync.wait('other')",
        rig.target.sink()
    ));

    let mut jobs = vec![json!({ "query": THEIRS })];
    let requests = rig.target.proxy.take_requests();
    jobs.extend(requests.iter().filter(|it| !it.sql().is_empty()).map(|it| it.json["configuration"]["query"].clone()));
    let sent: String = requests.iter().map(|request| request.sql()).collect();
    assert_eq!(FORMS.iter().filter(|form| !sent.contains(**form)).collect::<Vec<_>>(), [&""; 0]);
    // Without it, a table would inherit its dataset's collation.
    assert_eq!(sent.matches("CREATE TABLE").count(), sent.matches("DEFAULT COLLATE ''").count());
    jobs.push(json!({ "query": "SELECT 1 FROM `local.target.item` WHERE id = code" }));
    let errors = errors_in(&jobs);
    assert!(errors.len() == 1 && errors[0].contains("No matching signature"), "{errors:#?}");
}
