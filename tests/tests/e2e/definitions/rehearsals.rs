//! `rehearse` and `datasync check`.

use std::path::Path;
use std::process::Command;

use datasync_tests::manual::{self, Console};
use datasync_tests::{Capture, Cluster, Database, Setup, Sidecar, capture, portable};
use serde_json::{Value, json};

use super::{SHOP, apply, command, export, throwaway};
use crate::fixtures::EVOLVING;

fn rehearsal(schema: &str, settings: Value) -> Database {
    let database = throwaway(schema);
    apply(&database, &json!({ "sync": "dw", "settings": settings, "tables": { "public.*": {} } }), "");
    database.run("SELECT datasync.rehearse('dw')");
    database
}

/// Some fields of each change, in order. The exit status must agree with them.
#[track_caller]
fn report(database: &Database, fields: &[&str]) -> Vec<String> {
    let (succeeded, text) = command(database, &["check", "--format=json"]);
    let changes: Vec<Value> = serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}"));
    assert_eq!(succeeded, changes.iter().all(|change| change["needs_person"] == false));
    let field = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let line = |change: &Value| fields.iter().map(|name| field(&change[name])).collect::<Vec<_>>().join("|");
    let mut lines: Vec<_> = changes.iter().map(line).collect();
    lines.sort();
    lines
}

portable! {
    fn a_rehearsal_judges_as_the_real_sync_does(sink) {
        const SCHEMA: &str = "
            CREATE TYPE mood AS ENUM ('ok');
            CREATE TABLE a (id int PRIMARY KEY, small int, old text, gone text, code text, feels mood, must int NOT NULL);
            CREATE TABLE b (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY);";
        const MIGRATION: &str = "
            ALTER TABLE a ADD fresh text, ALTER small TYPE bigint, DROP gone, ALTER must DROP NOT NULL; ALTER TABLE a RENAME old TO new;
            ALTER TABLE a ALTER code TYPE int USING 0; ALTER TYPE mood ADD VALUE 'fine';
            ALTER TABLE b RENAME TO d; DROP TABLE c; CREATE TABLE e (id int PRIMARY KEY, feels mood);";
        let rig = Setup::new(SCHEMA).settings(EVOLVING).start_on(sink);
        rig.stop();
        let database = throwaway(SCHEMA);
        apply(&database, &export(&rig.source), "");
        database.run("SELECT datasync.rehearse('dw')");
        let [real, rehearsed] = [&rig.source, &database].map(|database| {
            database.run(&format!("BEGIN; {MIGRATION} COMMIT"));
            report(database, &["table_name", "kind", "class", "action", "pauses", "needs_person"])
        });
        assert!(real.len() >= 9, "{real:?}");
        assert_eq!(rehearsed, real);
    }
}

#[test]
fn each_format_says_what_would_happen() {
    let database =
        rehearsal(SHOP, json!({ "policy": "widen", "evolve_schema": true, "auto_approve": ["rename_column"] }));
    assert_eq!(command(&database, &["check"]), (true, "Open changes: 0. Needing a person: 0.\n".to_owned()));
    database.run("ALTER TABLE orders ADD \"100%\n::error::\" text; ALTER TABLE orders RENAME note TO remark");
    assert_eq!(report(&database, &["kind", "pauses"]), ["add_column|false", "rename_column|false"]);

    database.run("ALTER TABLE orders DROP card");
    let (succeeded, text) = command(&database, &["check"]);
    assert!(
        !succeeded && text.contains("(breaking) needs a decision, and pauses the sync\n  public.orders.card dropped"),
        "{text}"
    );
    let (_, text) = command(&database, &["check", "--format=github"]);
    let levels: Vec<_> = text.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(levels, ["::notice", "::notice", "::error", "Open"]);
    assert!(text.contains("title=dw%3A change ") && text.contains("100%25\\n::error::"), "{text}");

    database.run("SELECT datasync.rehearse('dw')");
    assert_eq!(report(&database, &["kind"]), [""; 0]);
    assert_eq!(database.count("pg_replication_slots") + database.count("pg_publication"), 0);
}

#[test]
fn whatever_needs_a_person_fails_the_check() {
    for (settings, ddl, expected) in [
        (json!({ "new_columns": "require_approval" }), "ALTER TABLE orders ADD x int", "add_column|false|true"),
        (json!({ "policy": "fail" }), "ALTER TABLE orders ADD x int", "add_column|true|true"),
        (json!({ "auto_approve": ["all"] }), "ALTER TABLE orders ALTER id TYPE bigint", "widen_type|true|true"),
        (json!({}), "TRUNCATE orders", "truncate|true|true"),
        (json!({ "on_truncate": "mirror" }), "TRUNCATE orders", "truncate|false|false"),
        (json!({ "policy": "widen" }), "ALTER TABLE orders ADD x float8 DEFAULT random()", "add_column|false|false"),
    ] {
        let database = rehearsal(SHOP, settings);
        database.run(ddl);
        for _ in 0..2 {
            assert_eq!(report(&database, &["kind", "pauses", "needs_person"]), [expected], "{ddl}");
        }
    }
}

#[test]
fn nothing_passes_for_lack_of_a_rehearsal() {
    let database = throwaway(SHOP);
    assert!(matches!(command(&database, &["check"]), (false, text) if text.contains("no sync to check")));
    let definition = json!({ "sync": "dw", "settings": { "guard": true }, "tables": { "orders": {} } });
    let notices = database.notices(&super::applying(&definition, ""));
    assert!(notices.iter().any(|notice| notice.mentions("guard is not armed")), "{notices:?}");
    assert!(matches!(command(&database, &["check"]), (false, text) if text.contains("datasync.rehearse('dw')")));

    database.run("SELECT datasync.rehearse('dw')");
    let dropped = database.connect().try_rows("ALTER TABLE orders DROP note");
    assert_eq!(dropped.is_err_and(|error| error.mentions("is guarded")), capture() == Capture::Library);
    assert_eq!(command(&database, &["check"]).0, capture() == Capture::Library);
}

#[test]
fn a_rehearsal_never_reaches_its_sink() {
    let rig = Setup::new(SHOP).tables("{orders}").target_script("").define();
    rig.call("rehearse", "");
    let sidecar = Sidecar::new(&rig.source.conninfo()).started();
    rig.source.until("SELECT sidecar IS NOT NULL FROM datasync.status");
    rig.source.run("ALTER TABLE orders DROP note");
    assert_eq!(report(&rig.source, &["kind", "pauses"]), ["drop_column|true"]);
    assert_eq!(rig.status("state, detail LIKE '%It is a rehearsal%'"), "stopped|t");
    assert_eq!(rig.target.count("pg_namespace WHERE nspname = 'datasync'"), 0);
    rig.source.error("SELECT datasync.verify('dw', 'orders')").assert_mentions("is a rehearsal");
    drop(sidecar);

    rig.source.run(rig.source.error("SELECT datasync.start('dw')").hinted_statement());
    rig.call("alter_sync", &format!("'{}'", rig.target.conninfo()));
    rig.fit_target();
    rig.launch();
    rig.sync();
    rig.assert_synced_tables_equal();
    rig.source.error("SELECT datasync.rehearse('dw')").assert_mentions("has been started");
}

#[test]
fn the_manuals_job_runs_with_django() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let cluster = Cluster::builder().initdb(&[]).setting("wal_level", "replica").start();
    let mut console = Console::new(&cluster);
    let mut python = Command::new(root.join("../scripts/python-env"));
    let python = python
        .args(["--check", "histories", "python", "-c", "import sys; print(sys.prefix, end='')"])
        .output()
        .unwrap();
    let file = r#"{"sync": "dw", "settings": {"policy": "widen", "evolve_schema": true}, "tables": {"public.*": {}}}"#;
    let project = root.join("histories/django_project");
    console.run(&format!(
        "export PATH={}/bin:$PATH DATASYNC_SOURCE=postgres; git='git -c user.name=t -c user.email=t@example.invalid'; from={}
         git init --quiet . && mkdir -p shop/migrations && touch shop/migrations/__init__.py && echo '{file}' > dw.json &&
         cp $from/manage.py . && cp $from/0001* shop/migrations && git add . && $git commit -qm base &&
         cp $from/0002* shop/migrations && git add . && $git commit -qm merge",
        String::from_utf8(python.stdout).unwrap(),
        project.display()
    ));

    let job = manual::blocks("git.md").into_iter().find(|block| block.language == "yaml").unwrap().text;
    let commands =
        job.lines().filter_map(|line| line.trim().strip_prefix("- run: ")).filter(|run| !run.starts_with("pip "));
    let (successes, output): (Vec<_>, Vec<_>) = commands.map(|command| console.try_run(command)).unzip();
    assert_eq!(successes, [true, true, true, false, true], "{output:#?}");
    let [notice, error, _] = output[3].lines().collect::<Vec<_>>()[..] else { panic!("{}", output[3]) };
    assert!(notice.starts_with("::notice ") && notice.contains("shop_order.region added"), "{notice}");
    assert!(error.starts_with("::error ") && error.contains("shop_order.note renamed to remark"), "{error}");
}
