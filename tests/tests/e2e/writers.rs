//! A target table has one writer, and rows never go round.

use datasync_tests::{Cluster, Database, Rig, Setup, Sidecar, Target, literal, portable};

use crate::fixtures::BOOK;

/// A started sync of `table`, whose target has it already.
fn link(source: &Database, target: &Database, table: &str) -> Rig {
    source.run("SET client_min_messages = error; CREATE EXTENSION IF NOT EXISTS datasync");
    let rig = Rig {
        sidecar: Sidecar::new(&source.conninfo()),
        source: source.clone(),
        target: target.clone(),
        name: "dw".into(),
    };
    rig.call("create_sync", &format!("{}, '{{{table}}}'", literal(&target.conninfo())));
    rig.launch();
    rig
}

fn databases<const N: usize>(cluster: &Cluster, schema: &str) -> [Database; N] {
    std::array::from_fn(|n| {
        let database = cluster.database(&format!("d{n}"));
        database.run(schema);
        database
    })
}

portable! {
    fn a_second_writer_is_refused_until_it_takes_over(sink) {
        let rig = Setup::new(BOOK).start_on(sink);
        let shard = rig.source.cluster().database("shard");
        shard.run(&format!(
            "{BOOK} UPDATE book SET pages = 0; CREATE EXTENSION datasync;
             SELECT datasync.create_sync('dw', {}, '{{book}}'); SELECT datasync.start('dw');",
            literal(&rig.target.sink())
        ));
        let _sidecar = Sidecar::new(&shard.conninfo()).started();
        assert_eq!(shard.value("CALL datasync.wait('dw')"), "incomplete");
        assert_eq!(shard.value(r#"SELECT health, detail LIKE '%sync "dw" of database "source" writes it%' FROM datasync.status"#), "warn|t");
        rig.converge();

        shard.run(shard.error("SELECT datasync.take_over('dw', 'book')").hinted_statement());
        assert_eq!(shard.value("CALL datasync.wait('dw')"), "running");
        rig.source.run("DELETE FROM book");
        rig.sync_the_rest();
        assert_eq!(rig.delivered("book", "id, pages"), ["1|0", "2|0", "3|0"]);
    }
}

#[test]
fn the_next_step_of_a_refused_sync_gives_it_a_table_of_its_own() {
    let rig = Setup::new(BOOK).start();
    let second = rig.another("second", rig.target.clone(), "tables => '{book}'");
    second.start();
    second.sync_the_rest();
    second.take_next_step();
    second.settle();
    second.assert_equal();
    assert_eq!(
        (second.view("target_table", "tables", ""), second.status("health")),
        (vec!["public.book_v2".into()], "ok".into())
    );
}

#[test]
fn a_table_is_free_once_it_is_removed_or_its_sync_is_dropped() {
    for leave in ["remove_table('dw', 'book')", "drop_sync('dw')"] {
        let rig = Setup::new(BOOK).start();
        let next = rig.another("next", rig.target.clone(), "tables => '{book}'");
        next.start();
        next.sync_the_rest();
        rig.source.run(&format!("SELECT datasync.{leave}; UPDATE book SET pages = 1"));
        next.until("tables", "state = 'streaming'");
        next.converge();
    }
}

#[test]
fn a_partition_and_its_parent_have_one_writer() {
    const EVENT: &str =
        "CREATE TABLE event (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF event DEFAULT;";
    for (first, second) in [("event", "part"), ("part", "event")] {
        let [one, other, target] = databases(&Cluster::start(), EVENT);
        let first = link(&one, &target, first);
        first.sync();
        link(&other, &target, second).sync_the_rest();
    }
}

#[test]
fn a_chain_works_and_the_link_that_would_close_a_ring_is_refused() {
    let [a, b, c] = databases(&Cluster::start(), "CREATE TABLE hit (page text)");
    let last = link(&b, &c, "hit");
    last.sync();
    let first = link(&a, &b, "hit");
    first.sync();
    for (from, length) in [(&c, 3), (&b, 2)] {
        last.sync();
        let closing = Rig {
            sidecar: Sidecar::new(&from.conninfo()),
            source: from.clone(),
            target: a.clone(),
            name: "back".into(),
        };
        from.run("SET client_min_messages = error; CREATE EXTENSION IF NOT EXISTS datasync");
        closing.call("create_sync", &format!("{}, '{{hit}}'", literal(&a.conninfo())));
        closing.launch();
        closing.sync_the_rest();
        assert_eq!(closing.status("health, detail LIKE '%would loop%'"), "warn|t", "a ring of {length}");
        a.run("INSERT INTO hit VALUES ('x')");
        first.converge();
        last.converge();
        closing.sync_the_rest();
    }
    assert_eq!(a.count("hit"), 2);
}

#[test]
fn two_databases_may_send_each_other_different_tables_or_turn_a_sync_round() {
    let [a, b] =
        databases(&Cluster::start(), "CREATE TABLE there (n int PRIMARY KEY); CREATE TABLE back (n int PRIMARY KEY)");
    let (out, home) = (link(&a, &b, "there"), link(&b, &a, "back"));
    a.run("INSERT INTO there VALUES (1)");
    b.run("INSERT INTO back VALUES (2)");
    for rig in [&out, &home] {
        rig.sync();
        rig.assert_synced_tables_equal();
    }
    out.call("drop_sync", "");
    home.call("add_table", "'there'");
    b.run("INSERT INTO there VALUES (3)");
    home.converge();
}
