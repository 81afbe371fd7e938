//! `mode => 'append'`.

use datasync_tests::{BigQuery, Load, Rig, Setup, Sink, Target, portable};

use super::{NOTE, define, lose, rows, start, verify};

const APPEND: &str = "mode => 'append'";

/// A table's versions in the order of their positions, each with its `datasync_op`.
#[track_caller]
fn versions<T: Target>(rig: &Rig<T>, table: &str, columns: &str) -> Vec<String> {
    let lines = rows(rig, table, &format!("datasync_position, datasync_op, {columns}"));
    let (positions, versions): (Vec<_>, Vec<_>) = lines.iter().filter_map(|line| line.split_once('|')).unzip();
    assert!(positions.is_sorted_by(|one, next| one < next), "a position comes twice");
    versions.into_iter().map(str::to_owned).collect()
}

portable! {
    fn each_change_adds_a_whole_row_in_order(sink) on postgres, bigquery, spanner, spanner_postgres {
        let rig = start(NOTE, "mode => 'append', policy => 'widen'", sink);
        rig.source.run(
            "BEGIN; UPDATE note SET team = 'a' WHERE id = 2; UPDATE note SET team = 'b' WHERE id = 2; UPDATE note SET id = 4 WHERE id = 3;
             DELETE FROM note WHERE id = 2; ALTER TABLE note ADD mood text; INSERT INTO note VALUES (5, 'c', '', 'calm'); COMMIT;",
        );
        rig.sync();
        assert_eq!(verify(&rig, "note"), "0|0|0");
        rig.source.run("BEGIN; TRUNCATE note; INSERT INTO note VALUES (1, 'new'); COMMIT");
        rig.sync();
        let expected = [
            "copy|1|red|one|NULL",
            "copy|2|blue|<5000>|NULL",
            "copy|3|red|<5000>|NULL",
            "update|2|a|<5000>|NULL",
            "update|2|b|<5000>|NULL",
            "delete|3|red|<5000>|NULL",
            "insert|4|red|<5000>|NULL",
            "delete|2|b|<5000>|NULL",
            "insert|5|c||calm",
            "truncate|NULL|NULL|NULL|NULL",
            "insert|1|new|NULL|NULL",
        ];
        assert_eq!(versions(&rig, "note", "id, team, body, mood"), expected);
        assert_eq!(verify(&rig, "note"), "0|0|0");
        rig.tamper("UPDATE note SET team = 'wrong' WHERE team = 'new'");
        assert_eq!(verify(&rig, "note"), "1|1|0");
        assert_eq!(rig.view("key", "differences", "AND problem = 'missing'"), [r#"{"id": "1"}"#]);
    }

    fn a_keyless_log_gets_each_row_once_across_crashes_in_its_copy_and_after(sink) {
        let rig = define("CREATE TABLE hit (n bigint); INSERT INTO hit VALUES (-1), (-1);", APPEND, sink);
        let load = Load::start(&rig.source, |n| format!("INSERT INTO hit VALUES ({n}); SELECT pg_sleep(0.01)"));
        rig.call("start", "");
        for point in ["chunk-committed=return", "rows-committed=3*off->return", "rows-written=1*off->return"] {
            rig.sidecar.start_with(&[("FAILPOINTS", point)]);
            rig.call("alter_sync", "flush_interval => '0'");
            rig.sidecar.wait_for_exit();
        }
        load.finish();
        rig.sidecar.start();
        rig.sync();
        let mut expected = rig.source.lines("TABLE hit");
        expected.sort();
        assert_eq!(rows(&rig, "hit", "n"), expected);
        rig.source.run("UPDATE hit SET n = -2 WHERE ctid = '(0,1)'");
        rig.sync();
        assert!(versions(&rig, "hit", "n").ends_with(&["delete|-1".into(), "insert|-2".into()]));
        assert_eq!(verify(&rig, "hit"), "0|0|0");
    }

    fn a_recovery_and_a_backfill_add_copies_and_delete_nothing(sink) {
        let rig = start(NOTE, APPEND, sink);
        lose(&rig, "DELETE FROM note WHERE id > 1");
        rig.run_job("backfill", "'note', where_clause => 'id = 1'");
        assert_eq!(verify(&rig, "note"), "0|0|0");
        lose(&rig, "DELETE FROM note");
        assert_eq!(versions(&rig, "note", "id")[3..], ["truncate|NULL", "copy|1", "copy|1", "truncate|NULL"]);
        assert_eq!(verify(&rig, "note"), "0|0|0");
    }

    fn a_copied_table_begins_it_in_another_target_table(sink) {
        let rig = start(NOTE, "", sink);
        let error = rig.source.error("SELECT datasync.alter_sync('dw', mode => 'append')");
        rig.source.run(&error.hint);
        rig.sync();
        rig.source.run("DELETE FROM note WHERE id = 3");
        rig.sync();
        assert_eq!(versions(&rig, "note_v2", "id, body")[2..], ["copy|3|<5000>", "delete|3|<5000>"]);
        assert_eq!(rows(&rig, "note", "id"), ["1", "2", "3"]);
        assert_eq!(rig.source.error("SELECT datasync.alter_table('dw', 'note', mode => 'default')").code, "55000");
    }
}

#[test]
fn bigquery_merges_nothing_and_partitions_by_the_commit() {
    let rig = Setup::new(NOTE).target_script("").settings(APPEND).define_with(|_| BigQuery::start());
    rig.call("alter_table", "'note', partition_by => 'datasync_committed_at'");
    rig.launch();
    rig.sync();
    rig.source.run(
        "UPDATE note SET team = 'x'; INSERT INTO note SELECT n, repeat('x', 300) FROM generate_series(10, 1009) n",
    );
    rig.sync();
    assert_eq!(verify(&rig, "note"), "0|0|0");
    let sql: String = rig.target.proxy.take_requests().iter().map(|request| request.sql()).collect();
    assert!(sql.contains("PARTITION BY TIMESTAMP_TRUNC(`datasync_committed_at`, MONTH)") && !sql.contains("MERGE"));
    assert_eq!(rig.target.lines("SELECT COUNT(*) FROM note"), ["1006"]);
}

#[test]
fn its_table_is_never_held_and_keeps_its_full_identity() {
    let rig = start(NOTE, "mode => 'append', hold_after => '0'", Sink::Postgres);
    assert!(rig.source.error("SELECT datasync.hold_table('dw', 'note')").message.contains("append"));
    rig.source.run("ALTER TABLE note REPLICA IDENTITY DEFAULT; ALTER TABLE note RENAME team TO side; DELETE FROM note WHERE id = 2;");
    rig.park();
    assert_eq!(rig.status("held"), "0");
    rig.approve("");
    rig.sync();
    assert_eq!(versions(&rig, "note", "id, team, body")[3..], ["delete|2|blue|<5000>"]);
}

#[test]
fn a_resync_starts_afresh_whatever_is_retained_after_its_call() {
    let rig = start(NOTE, "mode => 'append', on_truncate => 'ignore'", Sink::Postgres);
    rig.source.run("BEGIN; SELECT datasync.resync('dw', 'note', confirm => true); TRUNCATE note; COMMIT");
    rig.sync();
    assert_eq!(rig.view("state, detail", "jobs", "AND kind = 'resync'"), ["done|NULL"]);
    assert_eq!(versions(&rig, "note", "id"), ["copy|1", "copy|2", "copy|3", "truncate|NULL"]);
}

#[test]
fn a_filter_gives_the_versions_of_rows_that_move_in_and_out() {
    let rig = define(NOTE, APPEND, Sink::Postgres);
    rig.call("alter_table", "'note', where_clause => $$team = 'blue'$$");
    rig.call("derive_column", "'note', 'size', 'length(body)'");
    rig.launch();
    rig.sync();
    rig.source.run("UPDATE note SET team = 'gone' WHERE id < 3; UPDATE note SET team = 'blue' WHERE id = 3; UPDATE note SET body = '';");
    rig.sync();
    assert_eq!(
        versions(&rig, "note", "id, team, size"),
        ["copy|2|blue|5000", "delete|2|blue|5000", "insert|3|blue|5000", "update|3|blue|0"]
    );
}

#[test]
fn a_target_table_of_current_rows_gets_no_versions() {
    let rig = Setup::new(NOTE).settings("mode => 'append', evolve_schema => true");
    let rig = rig.target_script("CREATE TABLE note (id int PRIMARY KEY, team text, body text)").launch();
    rig.sync_the_rest();
    assert!(rig.status("detail").contains("its key (id) leaves out datasync_position"), "{}", rig.status("detail"));
}

#[test]
fn a_table_that_is_adopted_or_moved_back_keeps_its_history() {
    let rig = start(NOTE, APPEND, Sink::Postgres);
    rig.source
        .run("DELETE FROM note WHERE id > 1; ALTER TABLE note DROP CONSTRAINT note_pkey, ADD PRIMARY KEY (team, id)");
    rig.park();
    rig.approve("action => 'adopt', confirm => true");
    for target in ["note", "other", "note"] {
        rig.call("alter_table", &format!("'note', target => '{target}'"));
        rig.sync();
    }
    assert_eq!(
        versions(&rig, "note", "id")[3..],
        ["delete|2", "delete|3", "truncate|NULL", "copy|1", "truncate|NULL", "copy|1"]
    );
}
