//! The harness's own promises, which every other test leans on.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use datasync_tests::{Authority, Cluster, Setup, program, statements_in, until};

#[test]
fn a_server_dies_with_a_test_that_never_cleans_up() {
    let abandon = || {
        let cluster = Cluster::start();
        let home = cluster.socket_directory().to_owned();
        std::mem::forget(cluster);
        home
    };
    let home = thread::spawn(abandon).join().unwrap();
    until("the server to exit", || !home.join("data/postmaster.pid").exists());
    assert!(fs::read_to_string(home.join("log")).unwrap().contains("immediate shutdown"));
    fs::remove_dir_all(home).unwrap();
}

#[test]
fn a_crashed_server_recovers_its_data() {
    let database = Cluster::start().database("shop");
    database.run("CREATE TABLE kept AS SELECT 7 AS n");
    database.cluster().crash();
    database.cluster().restart();
    assert_eq!(database.value("TABLE kept"), "7");
    assert!(database.cluster().log().contains("automatic recovery"));
}

#[test]
fn a_server_offers_tls_that_psql_can_verify() {
    let authority = Authority::new("test root");
    let cluster = Cluster::builder()
        .tls(&authority.issue("127.0.0.1", &[]), &authority)
        .hba("hostssl all all 127.0.0.1/32 trust")
        .start();
    let root = cluster.socket_directory().join("root.crt");
    fs::write(&root, authority.certificate()).unwrap();
    let conninfo = format!(
        "host=127.0.0.1 port={} user=postgres sslmode=verify-full sslrootcert={}",
        cluster.port(),
        root.display()
    );
    let query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    let output = program("psql").args(["-XAt", "-c", query, &conninfo]).output().unwrap();
    assert_eq!(output.stdout, b"t\n", "{output:?}");
}

#[test]
fn a_notice_arrives_with_a_hint_that_can_be_run() {
    let database = Cluster::start().database("shop");
    let notices =
        database.notices("DO $$ BEGIN RAISE NOTICE 'm' USING DETAIL = 'd', HINT = 'Try SELECT 6 * 7; now.'; END $$");
    assert_eq!((&*notices[0].message, &*notices[0].detail), ("m", "d"));
    assert_eq!(database.value(notices[0].hinted_statement()), "42");
    assert_eq!(statements_in("no table; run ALTER TABLE t ADD c int; or not"), ["ALTER TABLE t ADD c int;"]);
}

#[test]
fn the_comparison_notices_every_kind_of_difference() {
    let rig = Setup::new(
        "CREATE TABLE fare (id int PRIMARY KEY, price numeric(6,2), zone text); INSERT INTO fare VALUES (1, 2.5, '')",
    )
    .target_script("CREATE TABLE fare (id bigint PRIMARY KEY, price numeric, zone text)")
    .start();
    let equal_with = |rows: &str| {
        rig.target.run(&format!("DELETE FROM fare; INSERT INTO fare {rows}"));
        catch_unwind(AssertUnwindSafe(|| rig.assert_equal())).is_ok()
    };
    assert!(equal_with("VALUES (1, 2.50000, '')"), "the same number, printed wider");
    assert!(!equal_with("VALUES (1, 2.501, '')"), "a difference that the source's type would round away");
    assert!(!equal_with("VALUES (1, 2.5, NULL)"), "NULL for an empty string");
    assert!(!equal_with("VALUES (1, 2.5, ''), (2, 2.5, '')"), "an extra row");
    assert!(!equal_with("SELECT 1 WHERE false"), "a missing row");
}
