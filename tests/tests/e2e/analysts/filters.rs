//! `where_clause`.

use datasync_tests::{AnyTarget, BigQuery, Load, Rig, Setup, Sink, portable};

use super::{NOTE, define, lose, rows, start, verify};

fn red(settings: &str, sink: Sink) -> Rig<AnyTarget> {
    let rig = define(NOTE, settings, sink);
    rig.call("alter_table", "'note', where_clause => $$team = 'red'$$");
    rig.launch();
    rig.sync();
    rig
}

portable! {
    fn rows_move_in_and_out_with_their_large_values(sink) {
        let rig = red("", sink);
        assert_eq!(rows(&rig, "note", "id, body"), ["1|one", "3|<5000>"]);
        rig.source.run(
            "UPDATE note SET team = CASE id WHEN 2 THEN 'red' WHEN 3 THEN NULL ELSE team END; UPDATE note SET id = 7 WHERE id = 1;
             INSERT INTO note VALUES (4, 'red', 'four'), (5, 'blue', 'five'), (6, 'red', 'six'); DELETE FROM note WHERE id IN (5, 6);",
        );
        rig.sync();
        assert_eq!(rows(&rig, "note", "id, body"), ["2|<5000>", "4|four", "7|one"]);
        assert_eq!(verify(&rig, "note"), "0|0|0");
        rig.tamper("INSERT INTO note (id, team) VALUES (3, 'red')");
        assert_eq!(verify(&rig, "note"), "0|1|0");
    }

    fn a_new_condition_asks_and_then_brings_the_target_in_line(sink) {
        let rig = start(NOTE, "", sink);
        let error = rig.source.error("SELECT datasync.alter_table('dw', 'note', where_clause => $$team = 'blue'$$)");
        assert!(error.message.contains("confirm"), "{error:?}");
        rig.source.run(&error.hint);
        rig.sync();
        assert_eq!(rows(&rig, "note", "id"), ["2"]);
        assert_eq!(rig.view("where_clause", "tables", ""), ["team = 'blue'"]);
        rig.call("alter_table", "'note', where_clause => ''");
        rig.converge();
    }

    fn a_change_to_its_column_waits_for_a_new_one(sink) on postgres, bigquery {
        let rig = red("policy => 'widen', auto_approve => '{all}'", sink);
        rig.source.run("ALTER TABLE note RENAME team TO side; INSERT INTO note VALUES (4, 'red'), (5, 'blue');");
        rig.sync();
        assert_eq!(rows(&rig, "note", "id"), ["1", "3", "4"]);
        rig.source.run("BEGIN; INSERT INTO note VALUES (6, 'blue'); ALTER TABLE note DROP side; INSERT INTO note VALUES (7); COMMIT");
        rig.park();
        assert!(rig.status("detail").contains("where_clause depends"), "{}", rig.status("detail"));
        rig.call("alter_table", "'note', where_clause => 'id % 2 = 1', confirm => true");
        rig.sync();
        assert_eq!(rows(&rig, "note", "id"), ["1", "3", "5", "7"]);
    }
}

#[test]
fn not_even_the_key_of_another_row_reaches_the_sink_or_the_log() {
    let rig = Setup::new(NOTE).target_script("").define_with(|_| BigQuery::start());
    rig.source.run("INSERT INTO note VALUES (987001, 'blue', 'hush')");
    rig.call("alter_table", "'note', where_clause => $$team = 'red'$$");
    rig.call("derive_column", "'note', 'trap', '1 / (id / 987000 - 1)'");
    rig.launch();
    rig.sync();
    let secrets = "INSERT INTO note VALUES (987002, 'blue', 'hush'); UPDATE note SET id = id + 2 WHERE id > 9;
                   UPDATE note SET body = 'hush too' WHERE id > 9; DELETE FROM note WHERE id > 987003;";
    rig.source.run(secrets);
    rig.call("hold_table", "'note'");
    rig.source.run("DELETE FROM note WHERE id > 9; UPDATE note SET team = 'blue' WHERE id = 1;");
    rig.sync_the_rest();
    rig.call("release_table", "'note'");
    rig.sync();
    assert_eq!(rows(&rig, "note", "id"), ["3"]);
    let sent = rig.target.proxy.take_requests().iter().map(|it| it.json.to_string()).collect::<String>();
    assert!(sent.contains("=one") && !sent.contains("=98700") && !sent.contains("hush"));
    assert!(!rig.sidecar.log().contains("hush"));
}

#[test]
fn conditions_change_under_load() {
    let rig = start(
        &format!("{NOTE} INSERT INTO note SELECT n, 'red' FROM generate_series(10, 3000) n;"),
        "",
        Sink::Postgres,
    );
    let load = Load::start(&rig.source, |n| {
        format!(
            "UPDATE note SET team = (ARRAY['red', 'blue', 'green'])[1 + {n} % 3], body = '{n}' WHERE id % 97 = {n} % 97"
        )
    });
    for team in ["blue", "red", "green"] {
        load.advance(20);
        rig.call("alter_table", &format!("'note', where_clause => $$team = '{team}'$$, confirm => true"));
        rig.sync();
        assert_eq!(verify(&rig, "note"), "0|0|0");
    }
    load.finish();
    rig.sync();
    assert_eq!(rows(&rig, "note", "id, team").len() as u64, rig.source.count("note WHERE team = 'green'"));
}

#[test]
fn a_backlog_without_old_values_is_filtered_too() {
    let rig = start(NOTE, "", Sink::Postgres);
    rig.stop();
    rig.source.run("UPDATE note SET team = 'red' WHERE id = 2; UPDATE note SET team = 'blue' WHERE id = 3; DELETE FROM note WHERE id = 1;");
    rig.call("alter_table", "'note', where_clause => $$team = 'red' AND length(body) > 3$$, confirm => true");
    rig.start();
    rig.sync();
    assert_eq!(rows(&rig, "note", "id, body"), ["2|<5000>"]);
}

#[test]
fn a_keyless_table_is_filtered_by_a_column_that_is_not_carried() {
    let rig = define(
        "CREATE TABLE hit (page text, team text); INSERT INTO hit VALUES ('a', 'red'), ('a', 'blue');",
        "",
        Sink::Postgres,
    );
    rig.call("alter_table", "'hit', exclude => '{team}', where_clause => $$team = 'red'$$");
    rig.launch();
    rig.sync();
    rig.source
        .run("INSERT INTO hit VALUES ('b', 'blue'), ('c', 'red'); DELETE FROM hit WHERE page = 'a' AND team = 'blue';");
    rig.source.run("UPDATE hit SET team = CASE team WHEN 'red' THEN 'blue' ELSE 'red' END WHERE page > 'a'");
    rig.sync();
    rig.assert_target("hit", "page", &["a", "b"]);
    assert_eq!(verify(&rig, "hit"), "0|0|0");
}

#[test]
fn a_rewrite_of_its_column_a_swap_and_a_recovery_keep_it() {
    let rig = red("auto_approve => '{all}'", Sink::Postgres);
    rig.source.run("ALTER TABLE note ALTER team TYPE text USING CASE team WHEN 'red' THEN 'blue' ELSE 'red' END");
    rig.sync();
    assert_eq!(rows(&rig, "note", "id"), ["2"]);
    lose(&rig, "UPDATE note SET team = CASE id WHEN 1 THEN 'red' ELSE 'blue' END");
    assert_eq!(rows(&rig, "note", "id"), ["1"]);
    rig.source.run(
        "BEGIN; DROP TABLE note; CREATE TABLE note (team text, id int PRIMARY KEY); INSERT INTO note VALUES ('red', 8), ('blue', 9); COMMIT;",
    );
    rig.sync();
    rig.source.run("INSERT INTO note VALUES ('blue', 10), ('red', 11)");
    rig.sync();
    assert_eq!(rows(&rig, "note", "id"), ["11", "8"]);
}

#[test]
fn one_that_raises_stops_the_sync_until_it_is_replaced() {
    let rig = start(NOTE, "", Sink::Postgres);
    rig.call("alter_table", "'note', where_clause => '6 / id > 2', confirm => true");
    rig.sync();
    rig.source.run("INSERT INTO note VALUES (0, 'red')");
    assert_eq!(rig.wait(), "failed");
    assert!(rig.status("detail").contains("raises SQLSTATE 22012") && rig.full_error().contains("division by zero"));
    rig.call("alter_table", "'note', where_clause => 'id < 3', confirm => true");
    rig.start();
    rig.sync();
    assert_eq!(rows(&rig, "note", "id"), ["0", "1", "2"]);
}

#[test]
fn what_is_no_immutable_condition_is_refused() {
    let rig = define(NOTE, "", Sink::Postgres);
    for (clause, word) in [
        ("id > extract(epoch FROM now())", "immutable"),
        ("id IN (SELECT 1)", "subquery"),
        ("true); DROP TABLE note; --", "syntax"),
        ("id", "boolean"),
        ("colour = 'red'", "colour"),
    ] {
        let error =
            rig.source.error(&format!("SELECT datasync.alter_table('dw', 'note', where_clause => $${clause}$$)"));
        assert!(error.message.contains(word), "{clause}: {error:?}");
    }
}

#[test]
fn the_dry_run_and_the_replica_identity_follow_it() {
    let rig = red("mode => 'soft_delete'", Sink::Postgres);
    let shown = rig
        .source
        .lines("SELECT r ->> 'id', r ->> 'datasync_deleted' FROM datasync.dry_run('dw', 'note') r ORDER BY 1");
    assert_eq!(shown, ["1|false", "3|false"]);
    let identity = || rig.source.value("SELECT relreplident FROM pg_class WHERE oid = 'note'::regclass");
    rig.source.run("ALTER TABLE note REPLICA IDENTITY DEFAULT");
    assert_eq!(identity(), "f");
    rig.call("alter_table", "'note', where_clause => ''");
    assert_eq!(identity(), "d");
}
