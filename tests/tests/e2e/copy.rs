//! The first copy, in chunks, while the application writes.

use datasync_tests::{Load, Rig, Setup};

use crate::fixtures::{BOOK, EVOLVING, LETTER, SPOKEN, hold};

const ROWS: u64 = 2000;

/// Spreads a load's rounds over the whole key range, so that they hit copied, held and uncopied chunks.
fn scattered(n: u64) -> u64 {
    n * 733 % ROWS + 1
}

fn members() -> String {
    format!(
        "CREATE TABLE member (id int PRIMARY KEY, locker int UNIQUE, visits int NOT NULL DEFAULT 0);
         INSERT INTO member SELECT n, n FROM generate_series(1, {ROWS}) n;"
    )
}

fn letters() -> String {
    format!("{LETTER} INSERT INTO letter SELECT n, repeat(n || ' ', 1200) FROM generate_series(1, {ROWS}) n;")
}

/// Runs `transaction` from before a throttled copy begins until after it ends.
#[track_caller]
fn copy_under_load(setup: Setup, transaction: impl Fn(u64) -> String + Send + 'static) {
    let rig = setup.settings("copy_rate => 500").define();
    let load = Load::start(&rig.source, transaction);
    rig.launch();
    rig.sync();
    load.advance(20);
    load.finish();
    rig.converge();
}

/// A sync whose copy has begun, and is too slow to end before [`finish_copy`].
#[track_caller]
fn crawling(setup: Setup) -> Rig {
    let rig = setup.settings("copy_rate => 20").launch();
    rig.until("tables", "state = 'copying' AND rows_copied > 0");
    rig
}

#[track_caller]
fn finish_copy(rig: &Rig) {
    rig.call("alter_sync", "copy_rate => 0");
}

#[test]
fn inserts_updates_and_deletes_during_the_copy() {
    copy_under_load(Setup::new(&members()), |n| {
        let (visitor, leaver) = (scattered(n), scattered(n * 3 + 1));
        format!(
            "INSERT INTO member VALUES ({visitor}) ON CONFLICT (id) DO UPDATE SET visits = member.visits + 1;
             DELETE FROM member WHERE id = {leaver};
             INSERT INTO member VALUES ({ROWS} + {n})"
        )
    });
}

#[test]
fn keys_move_between_chunks_during_the_copy() {
    copy_under_load(Setup::new(&members()), |n| {
        let (from, to) = (scattered(n), scattered(n * 7 + 3));
        format!(
            "UPDATE member SET id = 0 WHERE id = {from};
             UPDATE member SET id = {from} WHERE id = {to};
             UPDATE member SET id = {to} WHERE id = 0"
        )
    });
}

#[test]
fn toast_values_stay_unchanged_during_the_copy() {
    copy_under_load(Setup::new(&letters()), |n| {
        let (read, moved) = (scattered(n), scattered(n * 5 + 2));
        format!(
            "UPDATE letter SET reads = reads + 1 WHERE id = {read};
             UPDATE letter SET id = -id WHERE id IN ({moved}, -{moved})"
        )
    });
}

#[test]
fn unique_values_move_between_chunks_during_the_copy() {
    copy_under_load(Setup::new(&members()).target_from_dump(), |n| {
        let (a, b) = (scattered(n), scattered(n * 7 + 3));
        format!(
            "DO $$ DECLARE mine int := locker FROM member WHERE id = {a}; yours int := locker FROM member WHERE id = {b};
             BEGIN
                 UPDATE member SET locker = NULL WHERE id = {a};
                 UPDATE member SET locker = mine WHERE id = {b};
                 UPDATE member SET locker = yours WHERE id = {a};
             END $$"
        )
    });
}

#[test]
fn an_uncopied_toast_row_moves_into_the_copied_range() {
    let rig = crawling(Setup::new(&letters()));
    rig.source.run(&format!("DELETE FROM letter WHERE id = 1; UPDATE letter SET id = 1 WHERE id = {ROWS} - 1;"));
    finish_copy(&rig);
    rig.converge();
}

#[test]
fn the_views_report_a_copys_progress() {
    let rig = crawling(Setup::new(&format!("{} ANALYZE member;", members())));
    assert_eq!(rig.view("state, percent_copied < 100", "tables", ""), ["copying|t"]);
    assert_eq!(rig.view("table_name, kind, state", "jobs", ""), ["public.member|copy|running"]);
    finish_copy(&rig);
    rig.converge();
    assert_eq!(rig.view("state, rows_copied, percent_copied = 100", "tables", ""), [format!("streaming|{ROWS}|t")]);
    assert_eq!(rig.view("state", "jobs", ""), ["done"]);
}

#[test]
fn wait_does_not_give_running_before_the_copy_ends() {
    let rig = crawling(Setup::new(&members()));
    rig.source.error("CALL datasync.wait('dw', timeout => '200 ms')").assert_mentions("dw");
}

#[test]
fn the_stream_flows_and_the_slot_advances_during_a_copy() {
    let rig = Setup::new(&format!("{BOOK} {}", members())).tables("{book}").target_from_dump().start();
    rig.call("alter_sync", "copy_rate => 20");
    rig.call("add_table", "'member'");
    rig.until("tables", "state = 'copying' AND rows_copied > 0");
    rig.source.run("DELETE FROM book");
    let position = rig.source.value("SELECT pg_current_wal_lsn()");
    rig.target.until("SELECT count(*) = 0 FROM book");
    rig.source.until(&format!("SELECT confirmed_flush_lsn >= '{position}' FROM pg_replication_slots"));
    assert!(rig.target.count("member") < ROWS);
}

#[test]
fn a_column_is_added_during_the_copy() {
    let rig = crawling(Setup::new(&members()).settings(EVOLVING).settings("auto_backfill => true"));
    rig.source
        .run("ALTER TABLE member ADD tier text DEFAULT 'basic'; UPDATE member SET tier = 'gold' WHERE id % 500 = 1;");
    finish_copy(&rig);
    rig.converge();
}

#[test]
fn the_sync_parks_during_the_copy_and_then_finishes_it() {
    let rig = crawling(Setup::new(&members()));
    rig.source.run("ALTER TABLE member RENAME visits TO entries; UPDATE member SET entries = 1 WHERE id % 500 = 1;");
    rig.park();
    finish_copy(&rig);
    rig.approve("");
    rig.converge();
}

#[test]
fn text_keys_sort_differently_at_the_target() {
    let rig = Setup::new(&format!(
        "{SPOKEN} CREATE TABLE word (spelling text COLLATE spoken, sense int, PRIMARY KEY (spelling, sense));
           INSERT INTO word SELECT initial || n, sense
           FROM unnest('{{a,B,ä,Z,_,''}}'::text[]) initial, generate_series(1, 60) n, generate_series(1, 3) sense;"
    ))
    .target_script(r#"CREATE TABLE word (spelling text COLLATE "C", sense int, PRIMARY KEY (spelling, sense))"#)
    .settings("copy_rate => 500")
    .start();
    assert_eq!(rig.target.count("word"), 6 * 60 * 3);
}

#[test]
fn a_transaction_that_is_open_when_the_sync_starts_is_not_lost() {
    let rig = Setup::new(BOOK).define();
    let mut writer = hold(&rig.source, "INSERT INTO book VALUES (4, 'Kim', 368)");
    rig.launch();
    rig.source.until("SELECT count(*) > 0 FROM pg_publication");
    writer.run("DELETE FROM book WHERE id = 1; COMMIT");
    rig.converge();
}

#[test]
fn many_tables_share_the_copy_workers() {
    let rig = Setup::new(
        "SELECT format('CREATE TABLE shard_%s (id int PRIMARY KEY)', n),
                format('INSERT INTO shard_%s SELECT generate_series(1, %s)', n, n * 10)
         FROM generate_series(0, 11) n \\gexec",
    )
    .settings("copy_workers => 3")
    .start();
    assert_eq!(rig.view("count(*), sum(rows_copied)", "tables", "AND state = 'streaming'"), ["12|660"]);
}
