//! The manual's SQL, run as it is printed. The runbook's has tests of its own.

use std::fs;

use datasync_tests::{Rig, Setup, Sink, Target, manual, portable};

const SHOP: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, weight numeric(8,3), coupon text, region text);
    INSERT INTO orders SELECT n, n / 8.0, 'none', 'north' FROM generate_series(499, 502) n;
    CREATE TABLE customer (id int PRIMARY KEY, name text, email text);
    INSERT INTO customer VALUES (1, 'Ann', 'Ann@example.org');";

fn example(page: &str, heading: &str) -> String {
    manual::examples(page, heading).concat()
}

fn evolving(schema: &str, tables: &str) -> Rig {
    Setup::new(schema).tables(&format!("{{{tables}}}")).settings("policy => 'widen', evolve_schema => true").start()
}

#[test]
fn none_is_left_out() {
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
    let pages = pages.map(|page| page.unwrap().file_name().into_string().unwrap()).filter(|page| page != "runbook.md");
    for page in pages {
        for (heading, _) in manual::all_examples(&page) {
            assert!(include_str!("examples.rs").contains(&format!("{page:?}, {heading:?}")), "{page}: {heading}");
        }
    }
}

portable! {
    fn creating_a_sync(sink) on bigquery, spanner {
        let rig = Setup::new(SHOP).define_on(sink);
        let printed = match sink {
            Sink::BigQuery => example("bigquery.md", "BigQuery").replace("secret => 'bigquery.json', ", ""),
            _ => example("spanner.md", "Cloud Spanner"),
        };
        let address = printed.split('\'').find(|part| part.contains("://")).unwrap();
        rig.call("drop_sync", "");
        rig.sidecar.start();
        rig.source.run(&printed.replace(address, &rig.target.sink()));
        rig.sync();
        rig.assert_table_equal("orders");
    }
}

#[test]
fn a_backfill() {
    let rig = Setup::new(SHOP).start();
    rig.tamper("UPDATE orders SET region = 'south'");
    rig.source.run(&example("concepts.md", "Jobs"));
    assert_eq!(rig.delivered("orders", "id, region"), ["499|south", "500|south", "501|north", "502|north"]);
}

#[test]
fn mappings_and_verifying() {
    let rig = Setup::new(SHOP).target_script("").define();
    assert!(rig.source.lines(&example("mappings.md", "Mappings and checks")).concat().contains("full_name"));
    rig.fit_target();
    rig.launch();
    rig.sync();
    let hash = rig.source.value("SELECT md5('ann@example.org')");
    assert_eq!(rig.target.lines("TABLE client"), [format!("1|Ann|{hash}")]);
    rig.tamper("UPDATE client SET full_name = 'Bo'");
    rig.source.run(&example("mappings.md", "Verifying"));
    assert_eq!(rig.source.lines("SELECT problem FROM datasync.differences"), ["changed"]);
}

/// No sidecar runs, so nothing is sent.
#[test]
fn alerts_roles_the_audit_log_and_removal() {
    let rig = Setup::new(SHOP).define();
    rig.source.run(&example("monitoring.md", "Alerts"));
    assert_eq!(rig.source.lines("SELECT alert FROM datasync.alerts ORDER BY 1"), ["disk", "drift"]);
    rig.source.run(&example("security.md", "Roles"));
    assert_eq!(rig.source.value("SELECT pg_has_role('deploy', 'datasync_approver', 'USAGE')"), "t");
    assert!(rig.source.lines(&example("security.md", "The audit log")).concat().contains("create_sync"));
    rig.source.run(&example("operations.md", "Removing it"));
    assert_eq!(rig.source.count("pg_namespace WHERE nspname = 'datasync'"), 0);
}

#[test]
fn a_preview() {
    let rig = evolving(SHOP, "orders");
    assert_eq!(
        rig.source.lines(&example("schema-changes.md", "Before the commit")),
        ["drop_column|breaking|fits|retain|{drop}", "change_type|breaking|fits|keep|{new_column,retype,adopt}"]
    );
    assert!(rig.changes("kind").is_empty());
}

#[test]
fn from_integer_to_bigint() {
    let rig = evolving(SHOP, "orders");
    rig.source.run(&example("schema-changes.md", "From `integer` to `bigint`, online"));
    rig.source.run("INSERT INTO orders (id) VALUES (5000000000)");
    rig.sync();
    assert_eq!(rig.target.lines("SELECT id FROM orders ORDER BY 1"), ["499", "500", "501", "502", "5000000000"]);
}

#[test]
fn swapping_a_table() {
    let rig = evolving(
        "CREATE TABLE prices (id int PRIMARY KEY); INSERT INTO prices VALUES (1);
         CREATE TABLE prices_next (id int PRIMARY KEY); INSERT INTO prices_next VALUES (2);",
        "prices",
    );
    rig.source.run(&example("schema-changes.md", "Swapping a table"));
    rig.sync();
    rig.assert_target("prices", "id", &["2"]);
}

#[test]
fn partition_retention() {
    let rig = evolving(
        "CREATE TABLE events (year int PRIMARY KEY) PARTITION BY LIST (year);
         CREATE TABLE events_2025 PARTITION OF events FOR VALUES IN (2025);
         INSERT INTO events VALUES (2025);",
        "events",
    );
    rig.source.run(&example("schema-changes.md", "Partition retention"));
    rig.sync();
    rig.assert_target("events", "year", &["2025"]);
}

#[test]
fn taking_a_table_over() {
    let rig = Setup::new(SHOP).define();
    rig.source.run(&format!(
        "SELECT datasync.create_sync('first', '{}', '{{orders}}'), datasync.start('first')",
        rig.target.conninfo()
    ));
    rig.sidecar.start();
    assert_eq!(rig.source.value("CALL datasync.wait('first')"), "running");
    rig.source.run(&example("operations.md", "Several syncs"));
    rig.start();
    rig.converge();
    assert_eq!(rig.source.value("CALL datasync.wait('first')"), "incomplete");
}
