//! The manual's examples, run as they are printed, with their output compared. The tutorial and the runbook have tests
//! of their own.

use std::fs;
use std::path::{Path, PathBuf};

use datasync_tests::manual::{self, Console};
use datasync_tests::{Cluster, Rig, Setup, Sidecar, Sink, Target, portable};

const SHOP: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, weight numeric(8,3), note text, coupon text);
    INSERT INTO orders VALUES (1, 1.5, 'gift wrap', 'SPRING'), (2, 0.25, NULL, 'WELCOME');";

const EVOLVING: &str = "policy => 'widen', evolve_schema => true";

fn example(page: &str, heading: &str) -> String {
    manual::examples(page, heading).concat()
}

fn evolving(schema: &str, tables: &str) -> Rig {
    Setup::new(schema).tables(&format!("{{{tables}}}")).settings(EVOLVING).start()
}

/// Databases `shop` and `dw`, as the manual names them, with the extension but no sync. No sidecar runs yet.
fn shop(schema: &str) -> (Rig, Console) {
    let cluster = Cluster::start();
    let source = cluster.database("shop");
    source.run(&format!("{schema}; CREATE EXTENSION datasync;"));
    let sidecar = Sidecar::new(&source.conninfo());
    (Rig { sidecar, source, target: cluster.database("dw"), name: "dw".to_owned() }, Console::new(&cluster))
}

/// `arguments` follow the sink.
fn create_sync(rig: &Rig, arguments: &str) {
    rig.call("create_sync", &format!("'{}', {arguments}", rig.target.sink()));
}

/// As [`shop`], with sync `dw` running and `orders` copied.
fn running_shop(settings: &str) -> (Rig, Console) {
    let (rig, console) = shop(SHOP);
    create_sync(&rig, &format!("'{{orders}}', {settings}"));
    rig.fit_target();
    rig.launch();
    rig.sync();
    (rig, console)
}

/// The README and the pages of `docs/`.
fn pages() -> Vec<String> {
    let entries = fs::read_dir(manual::path("")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).chain(["../README.md".to_owned()]).collect()
}

#[test]
fn none_is_left_out() {
    for page in pages() {
        for block in manual::blocks(&page) {
            let heading = &block.heading;
            let tests = include_str!("examples.rs");
            let is_run = match (page.as_str(), block.language.as_str()) {
                ("runbook.md", "sql") | ("tutorial.md", "console") => true,
                (_, "sql") => tests.contains(&format!("example({page:?}, {heading:?})")),
                (_, "console") => tests.contains(&format!("follow({page:?}, {heading:?})")),
                _ => !block.text.contains("=# "),
            };
            assert!(is_run, "no test runs the {:?} block of {page} under {heading:?}", block.language);
        }
    }
}

/// The anchors that GitHub gives a page's headings. A repeated one gets `-1`, `-2` and so on.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    for heading in manual::read(page).lines().filter(|line| line.starts_with('#')) {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        let plain = words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "");
        let mut candidates = [plain.clone()].into_iter().chain((1..).map(|number| format!("{plain}-{number}")));
        anchors.extend(candidates.find(|candidate| !anchors.contains(candidate)));
    }
    anchors
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        let text = manual::read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let linked = if file.is_empty() { PathBuf::from(&page) } else { Path::new(&page).with_file_name(file) };
            let linked = linked.to_str().unwrap();
            assert!(manual::path(linked).exists(), "{page} links to {link}, which doesn't exist");
            assert!(anchor.is_empty() || anchors(linked).iter().any(|known| known == anchor), "{page}: no {link}");
        }
    }
}

#[test]
fn the_readme() {
    let (_rig, mut console) = running_shop("policy => 'approve'");
    console.follow("../README.md", "datasync");
}

#[test]
fn syncs_in_git() {
    let (_rig, mut console) = running_shop(EVOLVING);
    console.follow("git.md", "The file");
    console.follow("git.md", "Applying it");
    console.follow("git.md", "Checking migrations");
}

#[test]
fn concepts() {
    let (rig, mut console) = running_shop(EVOLVING);
    console.follow("concepts.md", "Keys and replica identity");
    console.follow("concepts.md", "Seams");
    rig.tamper("UPDATE orders SET region = 'south'");
    rig.source.run(&example("concepts.md", "Jobs"));
    assert_eq!(rig.delivered("orders", "id, region"), ["1|south", "2|south", "3|north"]);
}

#[test]
fn schema_changes() {
    let (rig, mut console) = running_shop(EVOLVING);
    console.follow("schema-changes.md", "What counts as a change");
    rig.sync();
    console.follow("schema-changes.md", "Choosing an action");
    console.follow("schema-changes.md", "Fit and conflicts");
    rig.call("alter_sync", "evolve_schema => false");
    rig.sync();
    console.follow("schema-changes.md", "Who alters the target");
    console.follow("schema-changes.md", "Preview");
    console.follow("schema-changes.md", "Guard");
    console.follow("schema-changes.md", "Approve ahead");
    rig.assert_carried_equal("orders");
}

#[test]
fn an_unattended_copy() {
    let (rig, mut console) = shop(SHOP);
    rig.sidecar.start();
    rig.source.run(&example("unattended.md", "An unattended copy").replace("dbname=dw", &rig.target.sink()));
    rig.sync();
    console.follow("unattended.md", "Cleaning up");
    rig.source.run("ALTER TABLE orders RENAME note TO coupon; CREATE TABLE tmp_1 (id int PRIMARY KEY)");
    rig.sync();
    assert_eq!(rig.delivered("orders", "id, coupon, coupon_before_2"), ["1|gift wrap|SPRING", "2|NULL|WELCOME"]);
    assert_eq!(rig.view("table_name", "tables", ""), ["public.orders"]);
}

#[test]
fn a_governed_warehouse() {
    let (rig, _) = shop(SHOP);
    rig.sidecar.start();
    rig.source.run(&example("unattended.md", "A governed warehouse").replace("dbname=dw", &rig.target.sink()));
    rig.sync();
    rig.source.run("ALTER TABLE orders DROP coupon, ADD email text DEFAULT 'a@example.org'");
    rig.source.error("ALTER TABLE orders RENAME note TO remark").assert_mentions("guarded");
    rig.sync();
    assert_eq!(rig.target.columns("raw.orders"), ["id", "weight", "note", "coupon"]);
    assert_eq!(rig.pending("column_name"), ["email"]);
}

#[test]
fn holding_a_table() {
    let (rig, mut console) = shop(&format!("{SHOP} CREATE TABLE wishlists (id int PRIMARY KEY, note text)"));
    create_sync(&rig, "'{orders, wishlists}', hold_after => '0'");
    rig.fit_target();
    rig.launch();
    rig.sync();
    console.follow("holding.md", "An example");
}

#[test]
fn mappings() {
    let (rig, mut console) = shop(
        "CREATE TABLE customer (id int PRIMARY KEY, name text, email text, ssn text);
         INSERT INTO customer VALUES (1, 'Ann', 'Ann@example.org', '000-00-0000');
         CREATE TABLE orders (id int PRIMARY KEY, total int, quantity int)",
    );
    create_sync(&rig, "'{customer}'");
    rig.source.run(&example("mappings.md", "Mappings and checks"));
    console.follow("mappings.md", "Mappings and checks");
    console.follow("mappings.md", "Leaving columns out");
    console.follow("mappings.md", "The dry run");
    rig.sidecar.start();
    console.follow("mappings.md", "Checking before the start");
    rig.call("add_table", "'orders'");
    rig.call("derive_column", "'orders', 'unit_price', 'total / quantity'");
    rig.fit_target();
    rig.start();
    rig.sync();
    let hash = rig.source.value("SELECT md5('ann@example.org')");
    assert_eq!(rig.target.lines("TABLE client"), [format!("1|Ann|{hash}")]);
    console.follow("mappings.md", "Derived columns");
    console.follow("mappings.md", "Bad values");
    console.follow("mappings.md", "Verifying");
}

#[test]
fn operations() {
    let (rig, mut console) = running_shop(EVOLVING);
    console.follow("operations.md", "A failed sync");
    console.follow("operations.md", "Dumps and clones");
    rig.source.run(&format!("SELECT datasync.create_sync('second', '{}', '{{orders}}')", rig.target.sink()));
    rig.source.until("SELECT count(*) > 0 FROM datasync.check_sync('second') WHERE problem LIKE '%writes it%'");
    console.follow("operations.md", "Several syncs");
    rig.source.run(&example("operations.md", "Removing it"));
    assert_eq!(rig.source.count("pg_namespace WHERE nspname = 'datasync'"), 0);
}

/// No sidecar runs, so no alert is sent.
#[test]
fn monitoring_security_and_connections() {
    let (rig, mut console) = shop(SHOP);
    create_sync(&rig, "'{orders}'");
    rig.source.run(&example("monitoring.md", "Alerts"));
    console.follow("monitoring.md", "Alerts");
    console.follow("monitoring.md", "Channels");
    rig.start();
    console.follow("monitoring.md", "`datasync status`");
    rig.source.run(&example("security.md", "Roles"));
    assert_eq!(rig.source.value("SELECT pg_has_role('deploy', 'datasync_approver', 'USAGE')"), "t");
    console.follow("security.md", "Who may sync a table");
    console.follow("security.md", "Secrets");
    console.follow("security.md", "The audit log");
    console.follow("connections.md", "Differences from psql");
}

/// No sidecar runs, so neither address is contacted.
#[test]
fn previews_for_googles_targets() {
    let (rig, mut console) = shop("");
    rig.call("create_sync", "'bigquery://my-project/shop', '{public.*}'");
    console.follow("bigquery.md", "Types");
    console.follow("bigquery.md", "Names and keys");
    rig.source.run("SELECT datasync.drop_sync('dw'); DROP TABLE offer;");
    rig.call("create_sync", "'spanner://projects/p/instances/i/databases/d', '{public.*}'");
    console.follow("spanner.md", "Tables and columns");
    console.follow("spanner.md", "Types");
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
fn tables_for_analysts() {
    let rig = Setup::new(
        "CREATE TABLE orders (id int PRIMARY KEY, region text); INSERT INTO orders VALUES (1, 'eu'), (2, 'us');
         CREATE TABLE customers (id int PRIMARY KEY); INSERT INTO customers VALUES (1);
         CREATE TABLE prices (id int PRIMARY KEY, amount int); INSERT INTO prices VALUES (1, 10), (2, 20);",
    );
    let rig = rig.target_script("").define();
    rig.source.run(&example("analysts.md", "Only some rows"));
    rig.source.run(&example("analysts.md", "Deleted rows"));
    rig.source.run(&example("analysts.md", "Every version"));
    rig.source.run(&example("analysts.md", "Timestamps"));
    rig.source.run(&example("analysts.md", "Shards"));
    rig.source.run(&example("analysts.md", "Types"));
    rig.fit_target();
    rig.target.run(&example("analysts.md", "The current rows"));
    rig.target.run(&example("analysts.md", "Periods of validity"));
    rig.launch();
    rig.sync();
    rig.source.run("DELETE FROM customers; UPDATE prices SET amount = 11 WHERE id = 1; DELETE FROM prices WHERE id = 2; INSERT INTO prices VALUES (3, 30);");
    rig.sync();
    assert_eq!(rig.target.lines("SELECT datasync_source, id FROM orders"), ["eu|1"]);
    assert_eq!(
        rig.target.value("SELECT datasync_deleted AND datasync_committed_at <= datasync_synced_at FROM customers"),
        "t"
    );
    assert_eq!(rig.target.lines("TABLE prices_now ORDER BY 1"), ["1|11", "3|30"]);
    rig.source.run("TRUNCATE prices; INSERT INTO prices VALUES (1, 12);");
    rig.sync();
    assert_eq!(rig.target.lines("TABLE prices_now"), ["1|12"]);
    // Each end as the rank of its time: the copy, the update, the delete, the insert, the truncation, and the last insert.
    let rank = |time: &str| {
        format!(
            "(SELECT nullif(count(DISTINCT datasync_committed_at), 0) FROM prices WHERE datasync_committed_at <= {time})"
        )
    };
    let periods =
        format!("SELECT id, amount, {}, {} FROM prices_history ORDER BY 1, 2", rank("valid_from"), rank("valid_to"));
    assert_eq!(rig.target.lines(&periods), ["1|10|1|2", "1|11|2|5", "1|12|6|NULL", "2|20|1|3", "3|30|4|5"]);
}

#[test]
fn from_integer_to_bigint() {
    let rig = evolving(SHOP, "orders");
    rig.source.run(&example("schema-changes.md", "From `integer` to `bigint`, online"));
    rig.source.run("INSERT INTO orders (id) VALUES (5000000000)");
    rig.sync();
    assert_eq!(rig.target.lines("SELECT id FROM orders ORDER BY 1"), ["1", "2", "5000000000"]);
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
