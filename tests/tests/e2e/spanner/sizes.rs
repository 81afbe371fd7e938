//! The limits on a commit, a cell and a key.

use datasync_tests::Spanner;
use datasync_tests::spanner::{Fate, code};

use super::{assert_fails, commits, created, defined, existing, insert_wide, wide, wide_columns, wide_ddl};
use crate::fixtures::LETTER;

const TOO_MANY: Fate = Fate::Refuse(code::INVALID_ARGUMENT, "The transaction contains too many mutations.");
const TALLY: &str = "CREATE TABLE tally (n int PRIMARY KEY, a int, b int, c int);";

fn insert(rows: &str) -> String {
    format!("INSERT INTO tally SELECT n, n, n, n FROM generate_series({rows}) n;")
}

#[test]
fn a_transaction_of_200_000_rows_resumes_where_a_killed_sidecar_left_it() {
    let rig = created("CREATE TABLE tally (n int PRIMARY KEY)", Spanner::start().proxied());
    rig.target.proxy().on_commit(1, Fate::Hold);
    rig.source.run("INSERT INTO tally SELECT generate_series(1, 200000)");
    rig.target.proxy().until_held();
    rig.sidecar.kill();
    let ordinal: usize = rig.target.value("SELECT ordinal FROM datasync_checkpoint").parse().unwrap();
    assert!(ordinal > 0 && commits(&rig) == [ordinal], "{ordinal}");

    rig.sidecar.start();
    rig.sync();
    assert_eq!(commits(&rig).iter().sum::<usize>(), 200_000 - ordinal);
    assert_eq!(rig.target.value("SELECT COUNT(*), MIN(n), MAX(n) FROM tally"), "200000|1|200000");
    assert_eq!(rig.target.proxy().oversized(), 0);
}

#[test]
fn transactions_that_fit_stay_whole() {
    let rig = created(&wide(), Spanner::start().proxied());
    rig.sidecar.kill();
    // The second would fit alone, but not after the first.
    rig.source.run(&[insert_wide("1, 50"), insert_wide("51, 840"), insert_wide("841, 850")].concat());
    rig.sidecar.start();
    rig.sync();
    assert_eq!(commits(&rig), [50, 790, 10]);
}

#[test]
fn index_entries_count_toward_the_limit() {
    let stored = wide_columns("").replace("n , c1 ,", "");
    let ddl = format!("{} CREATE INDEX by_c1 ON wide (c1) STORING ({stored})", wide_ddl());
    let rig = existing(&wide(), &ddl, Spanner::start().proxied());
    rig.source.run(&insert_wide("1, 410"));
    rig.converge();
    let commits = rig.target.proxy().take_commits();
    assert!(commits.iter().map(|commit| commit.mutations).sum::<usize>() > 80_000, "{commits:?}");
    assert_eq!(rig.target.proxy().oversized(), 0);
}

#[test]
fn a_table_with_too_many_index_entries_is_cleared_ahead_of_the_commit() {
    let ddl = "CREATE TABLE tally (n INT64, a INT64, b INT64, c INT64) PRIMARY KEY (n);
               CREATE INDEX by_a ON tally (a); CREATE INDEX by_b ON tally (b); CREATE INDEX by_c ON tally (c);";
    let schema = [&wide(), TALLY, &insert("1, 400")].concat();
    let rig = existing(&schema, &(wide_ddl() + ddl), Spanner::start().proxied());
    commits(&rig);
    // The new rows leave room for fewer than the 1,200 entries, and deleting them all at once is refused too.
    rig.target.proxy().set_rule(|call| if call.rows == 400 { TOO_MANY } else { Fate::Pass });
    rig.source.run(&format!("BEGIN; TRUNCATE tally; {} {} COMMIT;", insert("5, 7"), insert_wide("1, 790")));
    rig.sync();
    rig.assert_table_equal("tally");
    assert_eq!(commits(&rig), [312, 88, 3 + 790]);
    assert_eq!(rig.target.proxy().oversized(), 0);

    rig.source.run(&format!("BEGIN; TRUNCATE tally; {} COMMIT;", insert("7, 8")));
    rig.sync();
    rig.assert_table_equal("tally");
    assert_eq!(commits(&rig), [3 + 2], "a small one is cleared in the commit of its new rows");
}

#[test]
fn commits_are_halved_until_spanner_takes_them() {
    let rig =
        defined(&format!("{TALLY} {}", insert("1, 600")), "", "auto_create_table => true", Spanner::start().proxied());
    rig.target.proxy().set_rule(|call| match call.mutations {
        ..=1000 => Fate::Pass,
        _ => TOO_MANY,
    });
    rig.launch();
    rig.sync();
    let in_the_copy = rig.target.proxy().faults();
    rig.source.run(&insert("601, 1200"));
    rig.converge();
    assert!(0 < in_the_copy && in_the_copy < rig.target.proxy().faults());
    assert_eq!(commits(&rig).iter().sum::<usize>(), 1200);
}

#[test]
fn keys_move_with_more_unseen_values_than_a_commit_takes() {
    let rows = "INSERT INTO letter SELECT n, repeat(chr(64 + n), 2000000) FROM generate_series(1, 14) n;";
    let rig = defined(&format!("{LETTER} {rows}"), "", "auto_create_table => true", Spanner::start().proxied());
    rig.launch();
    rig.sync();
    commits(&rig);
    rig.source.run("UPDATE letter SET id = id + 100");
    rig.sync();
    assert!(commits(&rig).len() > 1);
    let moved =
        "SELECT MIN(LENGTH(body)), COUNTIF(STRPOS('ABCDEFGHIJKLMN', SUBSTR(body, 1, 1)) = id - 100) FROM letter";
    assert_eq!(rig.target.value(moved), "2000000|14");
}

#[test]
fn an_oversized_cell_is_named() {
    let rig = created(LETTER, Spanner::start());
    rig.source.run("INSERT INTO letter VALUES (7, repeat('x', 2621441))");
    assert_fails(&rig, &["public.letter.body", "2621441 characters"]);
    assert!(rig.full_error().contains("(id)=(7)"));
    assert_eq!(rig.delivered("letter", "id"), [""; 0]);
}

#[test]
fn an_oversized_key_is_named() {
    let rig = created("CREATE TABLE tag (name text PRIMARY KEY)", Spanner::start());
    rig.source.run("INSERT INTO tag VALUES (repeat('x', 8000))");
    rig.converge();
    rig.source.run("INSERT INTO tag VALUES (repeat('x', 8193))");
    assert_fails(&rig, &["public.tag.name", "the key has 8193 bytes"]);
}

#[test]
fn defaults_count_toward_the_limit() {
    let ddl = wide_ddl().replace(" INT64,", " INT64 DEFAULT (0),");
    let rig = existing(&wide(), &ddl, Spanner::start().proxied());
    rig.source.run(&insert_wide("1, 500"));
    rig.converge();
    // A row has a hundred columns, 99 defaults and a key.
    assert_eq!(commits(&rig), [399, 101]);
}

#[test]
fn a_large_table_is_copied_in_ranges_that_outlast_a_kill() {
    let schema = "CREATE TABLE page (n int PRIMARY KEY, body text); INSERT INTO page SELECT n, repeat('x', 1500) FROM generate_series(1, 12000) n";
    let rig = defined(schema, "", "auto_create_table => true, copy_workers => 1", Spanner::start());
    rig.sidecar.start_with(&[("FAILPOINTS", "chunk-committed=1*off->return")]);
    rig.start();
    rig.sidecar.wait_for_exit();
    let spread = "SELECT COUNT(*) < 12000, COUNT(DISTINCT DIV(n - 1, 3000)) FROM page";
    assert_eq!(rig.target.value(spread), "t|4");
    rig.sidecar.start();
    rig.sync();
    assert_eq!(
        rig.target.value("SELECT COUNT(*), SUM(n) FROM page"),
        rig.source.value("SELECT count(*), sum(n) FROM page")
    );
    // The emulator aborts a transaction whenever another begins.
    assert!(!rig.sidecar.log().contains("trying again"));
}
