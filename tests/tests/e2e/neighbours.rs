//! A sync beside standbys, other publications, poolers and dumps.

use datasync_tests::{Cluster, Pooler, Setup, Sidecar, literal, major};

use crate::fixtures::{BOOK, EVOLVING, without_sync};

const IDENTITY: &str = "SELECT relreplident FROM pg_class WHERE oid = 'sale'::regclass";
const SALE: &str = "CREATE TABLE sale (id int PRIMARY KEY, code text NOT NULL UNIQUE, card text); INSERT INTO sale VALUES (1, 'a', 'x');";

#[test]
fn it_is_no_synchronous_standby_and_releases_no_commit() {
    let rig = Setup::new(BOOK).settings(EVOLVING).two_clusters().start();
    let standby = rig.source.cluster().standby("");
    rig.source.run("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf();");
    let states = "SELECT string_agg(sync_state, ' ' ORDER BY sync_state) FROM pg_stat_replication";
    rig.source.until_value(states, "async sync");
    rig.source.run("ALTER TABLE book ADD shelf int; UPDATE book SET shelf = 1");
    rig.converge();

    rig.sidecar.restart();
    rig.source.run("UPDATE book SET shelf = 0");
    rig.sync();
    standby.stop();
    let source = rig.source.clone();
    let commit = std::thread::spawn(move || source.run("UPDATE book SET shelf = 2"));
    rig.target.until("SELECT min(shelf) = 2 FROM book");
    let delivered = rig.target.value("SELECT lsn FROM datasync.checkpoint");
    rig.source.until(&format!("SELECT count(*) = 1 FROM pg_stat_replication WHERE write_lsn >= '{delivered}'"));
    assert_eq!(rig.source.count("pg_stat_activity WHERE wait_event = 'SyncRep'"), 1);
    assert_eq!(rig.source.value(states), "async");
    standby.restart();
    commit.join().unwrap();
    rig.converge();
}

#[test]
fn it_works_beside_a_publication_of_all_tables_and_its_subscriber() {
    let cluster = Cluster::builder().setting("wal_retrieve_retry_interval", "100ms").start();
    let (source, subscriber) = (cluster.database("source"), cluster.database("subscriber"));
    source.run(&format!("{BOOK} CREATE PUBLICATION theirs FOR ALL TABLES; SELECT pg_create_logical_replication_slot('theirs', 'pgoutput');"));
    subscriber.run(&format!(
        "CREATE TABLE book (id int PRIMARY KEY, title text, pages int);
         CREATE SUBSCRIPTION theirs CONNECTION {} PUBLICATION theirs WITH (create_slot = false);",
        literal(&source.conninfo())
    ));
    let warnings = source.notices("CREATE EXTENSION datasync");
    source.run("INSERT INTO book VALUES (4)");
    subscriber.until_value("SELECT count(*) FROM book", "4");
    subscriber.run(warnings[0].assert_mentions("theirs").hinted_statement());

    let target = cluster.database("target");
    let rig = datasync_tests::Rig { sidecar: Sidecar::new(&source.conninfo()), source, target, name: "dw".into() };
    for call in [
        "create_sync('dw', 'dbname=x password=tangerine', '{book}')",
        "create_alert('a', 'lag', 'slack', 'https://hooks.example/tangerine')",
    ] {
        assert_eq!(rig.source.error(&format!("SELECT datasync.{call}")).assert_mentions("theirs").code, "55000");
    }
    rig.call("create_sync", &format!("{}, '{{book}}', {EVOLVING}", literal(&rig.target.conninfo())));
    rig.fit_target();
    rig.launch();
    rig.sync();
    rig.source.run("ALTER TABLE book ALTER pages TYPE bigint; DELETE FROM book WHERE id = 1");
    rig.converge();
    rig.source.run("SELECT datasync.drop_sync('dw'); DROP EXTENSION datasync; DELETE FROM book WHERE id = 2");
    subscriber.until_value("SELECT count(*) FROM book", "2");
}

#[test]
fn a_password_that_a_later_publication_sends_shows_in_status() {
    let rig = Setup::new(BOOK).define();
    rig.call("alter_sync", "sink => 'dbname=x password=tangerine'");
    rig.source.run("CREATE PUBLICATION theirs FOR ALL TABLES");
    assert_eq!(rig.status("health, detail LIKE '%theirs%password%'"), "warn|t");
}

#[test]
fn a_table_that_another_publication_sends_stays_updatable_when_the_sync_goes() {
    let rig = Setup::new(BOOK).start();
    rig.source.run("CREATE PUBLICATION theirs FOR ALL TABLES; ALTER TABLE book DROP CONSTRAINT book_pkey;");
    rig.call("drop_sync", "");
    assert_eq!(rig.source.lines("UPDATE book SET pages = 1 WHERE id = 1 RETURNING pages"), ["1"]);
}

#[test]
fn a_column_list_or_a_row_filter_elsewhere_keeps_working() {
    let rig = Setup::new(SALE).start();
    let update = "UPDATE sale SET card = card || 'z'";
    if major() == 14 {
        // It has neither, and any publication may have FULL.
        rig.source.run("CREATE PUBLICATION theirs FOR TABLE sale");
        rig.call("alter_table", "'sale', key => '{code}'");
        return rig.source.run(update);
    }
    rig.source.run("CREATE PUBLICATION theirs FOR TABLE sale (id, code)");
    rig.source.error("SELECT datasync.alter_table('dw', 'sale', key => '{code}')").assert_mentions("theirs");
    rig.source.run(update);
    rig.converge();

    rig.source.run("ALTER PUBLICATION theirs SET TABLE sale");
    rig.call("alter_table", "'sale', key => '{code}'");
    rig.source.run("ALTER PUBLICATION theirs SET TABLE sale WHERE (card <> '')");
    rig.call("alter_table", "'sale', key => '{}'");
    rig.source.run(update);

    rig.call("alter_table", "'sale', key => '{code}'");
    rig.source.notices("ALTER PUBLICATION theirs SET TABLE sale (id, code)")[0].assert_mentions("sale");
    rig.source.run(update);
    assert_eq!((rig.source.value(IDENTITY), rig.pending("kind").pop().unwrap()), ("d".into(), "drop_table".into()));
}

#[test]
fn an_identity_index_is_given_back() {
    let rig = Setup::new(&format!("{SALE} ALTER TABLE sale REPLICA IDENTITY USING INDEX sale_code_key;")).start();
    let index = "SELECT indexrelid::regclass FROM pg_index WHERE indisreplident";
    for undo in ["alter_table('dw', 'sale', key => '{}')", "drop_sync('dw')"] {
        rig.call("alter_table", "'sale', key => '{id}'");
        assert_eq!(rig.source.value(IDENTITY), "f");
        rig.source.run(&format!("REINDEX TABLE CONCURRENTLY sale; SELECT datasync.{undo}"));
        assert_eq!(
            (rig.source.value(IDENTITY), rig.source.value(index)),
            ("i".into(), "sale_code_key".into()),
            "{undo}"
        );
    }
}

#[test]
fn a_synced_table_that_becomes_a_partition_stays_updatable() {
    let rig = Setup::new(
        "CREATE TABLE log (id int PRIMARY KEY, n int) PARTITION BY LIST (id); CREATE TABLE log_1 (id int PRIMARY KEY, n int);
         CREATE TABLE heap (id int, n int) PARTITION BY LIST (id); CREATE TABLE heap_1 (id int PRIMARY KEY, n int);
         INSERT INTO log_1 VALUES (1, 1); INSERT INTO heap_1 VALUES (1, 1);",
    )
    .start();
    let said = rig.source.notices(
        "ALTER TABLE log ATTACH PARTITION log_1 FOR VALUES IN (1); ALTER TABLE heap ATTACH PARTITION heap_1 FOR VALUES IN (1);
         ALTER TABLE log DROP CONSTRAINT log_pkey; UPDATE log SET n = 2; UPDATE heap SET n = 2;",
    );
    assert!(said.iter().all(|it| it.severity == "NOTICE"), "{said:?}");
    rig.settle();
    rig.assert_equal();
}

#[test]
fn a_pool_in_transaction_mode_is_refused_and_keeps_its_settings() {
    const PROBE: &str = "SELECT current_setting('search_path'), current_setting('session_replication_role'), current_setting('row_security')";
    for order in ["server_round_robin = 0", "server_round_robin = 1\nmin_pool_size = 2"] {
        let rig = Setup::new(BOOK).define();
        let pool = Pooler::start(&rig.source, &format!("pool_mode = transaction\ndefault_pool_size = 2\n{order}"));
        let usual = pool.value(&rig.target, PROBE);
        rig.call("alter_sync", &format!("sink => {}", literal(&pool.conninfo(&rig.target))));
        rig.launch();
        assert_eq!((rig.wait(), rig.status("detail LIKE '%pooler%'")), ("failed".into(), "t".into()));
        Sidecar::new(&pool.conninfo(&rig.source)).started().until_logged("pooler");
        for database in [&rig.source, &rig.target, &rig.source, &rig.target] {
            assert_eq!(pool.value(database, PROBE), usual);
        }
    }
}

#[test]
fn a_pool_in_session_mode_works() {
    let rig = Setup::new(BOOK).define();
    let pool = Pooler::start(&rig.source, "pool_mode = session");
    rig.call("alter_sync", &format!("sink => {}", literal(&pool.conninfo(&rig.target))));
    rig.launch();
    rig.source.run("DELETE FROM book WHERE id = 1");
    rig.converge();
}

#[test]
fn the_owners_dump_restores_and_has_no_secret() {
    let rig = without_sync(&Cluster::start());
    rig.source.run("CREATE ROLE keeper LOGIN; ALTER DATABASE source OWNER TO keeper; ALTER TABLE book OWNER TO keeper");
    rig.call("create_sync", &format!("{}, '{{book}}'", literal(&(rig.target.conninfo() + " password=tangerine"))));
    rig.source.run(
        "SELECT datasync.create_alert('a', 'lag', 'slack', 'https://hooks.example/tangerine', sustained => '1 day')",
    );
    rig.fit_target();
    rig.launch();
    rig.sync();
    let (dump, restored) = (rig.source.dump_as("keeper"), rig.source.cluster().database("restored"));
    assert!(!dump.contains("tangerine") && !dump.contains(&rig.source.value("SELECT key FROM datasync.seal")));
    for private in ["credential", "seal", "alert_address", "job", "bad_value", "row_error"] {
        assert_eq!(rig.source.connect_as("keeper").error(&format!("TABLE datasync.{private}")).code, "42501");
    }
    restored.run(&dump);
    assert_eq!(restored.lines("TABLE datasync.columns"), rig.source.lines("TABLE datasync.columns"));
    assert_eq!(restored.count("book"), 3);
}
