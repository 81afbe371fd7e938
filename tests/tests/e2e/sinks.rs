//! The settings that concern a sink: its address, its defaults, its secret and how often it is flushed.

use datasync_tests::{Cluster, Setup, Sidecar, literal};

use crate::fixtures::{BOOK, without_sync};

/// No sidecar runs here, so nothing is contacted.
#[test]
fn each_kind_has_its_defaults_and_keeps_its_kind() {
    let rig = without_sync(&Cluster::start());
    let create = |name: &str, sink: &str, more: &str| {
        format!("SELECT datasync.create_sync('{name}', '{sink}', '{{book}}'{more})")
    };
    for (name, sink) in
        [("b", "bigquery://p/d"), ("p", "dbname=d"), ("s", "spanner://projects/p/instances/i/databases/d")]
    {
        rig.source.run(&create(name, sink, ""));
    }
    assert_eq!(
        rig.source.lines(
            "SELECT sync, evolve_schema, auto_create_table, on_bad_value, flush_interval FROM datasync.syncs ORDER BY 1"
        ),
        ["b|t|t|fail|00:01:00", "p|f|f|fail|00:00:00", "s|t|f|fail|00:00:00"]
    );
    for (call, cause) in [
        (create("x", "bigquery://p", ""), "bigquery://project/dataset"),
        (create("x", "spanner://p/i/d", ""), "projects/p/instances/i/databases/d"),
        (create("x", "dbname=d", ", flush_interval => '-1 s'"), "0 to 1 day"),
        (create("x", "dbname=d", ", flush_interval => '1 mon -29 days 1 s'"), "0 to 1 day"),
        (create("x", "dbname=d", ", on_bad_value => 'skip'"), "fail, quarantine"),
        ("SELECT datasync.alter_sync('b', sink => 'dbname=d')".to_owned(), "another kind of sink"),
    ] {
        rig.source.error(&call).assert_mentions(cause);
    }
    for name in ["../key", "/etc/key", "a/b", "..", r#"{"private_key": "hush"}"#] {
        let error = rig.source.error(&format!("SELECT datasync.alter_sync('b', secret => '{name}')"));
        assert!(error.mentions("not the name of a file") && !error.mentions(name), "{error}");
    }
}

#[test]
fn a_secret_is_read_at_each_connect_and_shown_nowhere() {
    let target = Cluster::builder().tcp().start().database("target");
    target.run("CREATE ROLE clerk LOGIN SUPERUSER PASSWORD 'hush hush'");
    let mut rig = Setup::new(BOOK).define_with(|_| target);
    let sink = format!("host=127.0.0.1 port={} user=clerk dbname=target", rig.target.cluster().port());
    rig.call("alter_sync", &format!("sink => {}, secret => 'dw.password'", literal(&sink)));
    rig.launch();
    rig.until("status", "detail LIKE '%without --secrets-dir%'");

    let secrets = tempfile::tempdir().unwrap();
    rig.sidecar = Sidecar::new(&rig.source.conninfo()).arg("--secrets-dir").arg(secrets.path()).started();
    rig.until("status", "detail LIKE '%could not read secret \"dw.password\": No such file%'");
    std::fs::write(secrets.path().join("dw.password"), "hush").unwrap();
    rig.until("status", "detail LIKE '%password authentication failed%'");
    std::fs::write(secrets.path().join("dw.password"), "hush hush\n").unwrap();
    rig.start();
    rig.converge();
    assert!(!rig.sidecar.log().contains("hush"));
}

#[test]
fn rows_wait_for_the_flush_interval_but_not_past_a_change_or_a_wait() {
    let rig = Setup::new(BOOK).settings("flush_interval => '1 hour'").start();
    rig.source.run("DELETE FROM book WHERE id = 1");
    rig.until("status", "lag > '1 s'");
    assert_eq!(rig.target.count("book"), 3);
    rig.converge();
    rig.source.run("DELETE FROM book WHERE id = 2; ALTER TABLE book DROP pages;");
    rig.until("status", "state = 'pending_schema_approval'");
    assert_eq!(rig.target.count("book"), 1);
}
