//! What was left out stays out, and mappings stay, when a table leaves a sync and it or a namesake comes back.

use datasync_tests::{Rig, Setup, portable};

use crate::fixtures::{BOOK, EVOLVING, columns_of};

const AGAIN: &str =
    "CREATE TABLE book (pages int, title text, id int PRIMARY KEY); INSERT INTO book VALUES (9, 'Kim', 4);";

fn mapped() -> Rig {
    let rig = Setup::new(BOOK).settings(EVOLVING).target_script("").define();
    rig.call("alter_table", "'book', exclude => '{title}'");
    rig.call("map_column", "'book', 'pages', 'length'");
    rig.call("derive_column", "'book', 'twice', 'pages * 2'");
    rig.fit_target();
    rig.launch();
    rig.sync();
    rig
}

fn target_columns(rig: &Rig) -> Vec<String> {
    let table = rig.view("target_table", "tables", "AND table_name = 'public.book' AND state = 'streaming'").concat();
    let mut columns: Vec<String> = columns_of(&rig.target, &table).split(", ").map(Into::into).collect();
    columns.sort();
    columns
}

#[test]
fn mappings_pass_to_the_table_that_comes_back() {
    for steps in [
        &["SELECT datasync.remove_table('dw', 'book')", "SELECT datasync.add_table('dw', 'book')"][..],
        &["SELECT datasync.remove_table('dw', 'public.*')", "SELECT datasync.add_table('dw', 'public.*')"],
        &[
            "SELECT datasync.remove_table('dw', 'public.*'); DROP TABLE book",
            AGAIN,
            "SELECT datasync.add_table('dw', 'public.*')",
        ],
        &["DROP TABLE book", AGAIN],
        &[&format!("DROP TABLE book; {AGAIN}")],
        &["ALTER TABLE book RENAME TO old; ALTER INDEX book_pkey RENAME TO old_pkey", AGAIN],
    ] {
        let rig = mapped();
        for step in steps {
            rig.source.run(step);
            rig.settle();
        }
        assert_eq!(target_columns(&rig), ["id integer", "length integer", "twice integer"], "{steps:?}");
        rig.run_job("resync", "'book', confirm => true");
        rig.assert_carried_equal("public.book");
    }
}

#[test]
fn a_column_stays_out_under_its_new_name_and_whatever_kept_it_out() {
    let rig = mapped();
    rig.call("alter_sync", "deny_columns => '{ssn}', new_columns => 'require_approval'");
    rig.source.run("ALTER TABLE book ADD rejected int, ADD withheld int, ADD ssn int");
    rig.reject();
    rig.source.run("ALTER TABLE book RENAME ssn TO number; ALTER TABLE book RENAME title TO heading");
    rig.sync();
    rig.call("remove_table", "'book'");
    rig.sync();
    rig.source.run(
        "BEGIN; CREATE TABLE next (LIKE book INCLUDING ALL); DROP TABLE book; ALTER TABLE next RENAME TO book; COMMIT",
    );
    rig.call("add_table", "'book'");
    rig.settle();
    assert_eq!(target_columns(&rig), ["id integer", "length integer", "twice integer"]);

    rig.call("alter_table", "'book', exclude => '{number, heading, withheld}'");
    rig.settle();
    assert!(target_columns(&rig).contains(&"rejected integer".into()));
}

#[test]
fn a_table_that_was_removed_or_rejected_stays_out() {
    let rig = Setup::new(BOOK).start();
    rig.source.run("CREATE TABLE secret (n int)");
    rig.reject();
    rig.call("remove_table", "'book'");
    rig.source.run(
        "DROP TABLE secret; CREATE TABLE secret (n int); DROP TABLE book; CREATE TABLE book (n int);
         SELECT datasync.remove_table('dw', 'public.*'); SELECT datasync.add_table('dw', 'public.*');",
    );
    rig.sync();
    assert_eq!((rig.view("table_name", "tables", ""), rig.pending("kind")), (vec![], vec![]));
}

portable! {
    fn an_excluded_column_is_not_sent_after_the_table_is_added_again(sink) {
        let rig = Setup::new(BOOK).settings(EVOLVING).target_script("").define_on(sink);
        rig.call("alter_table", "'book', exclude => '{title}'");
        rig.fit_target();
        rig.launch();
        rig.sync();
        rig.call("remove_table", "'book'");
        rig.call("add_table", "'book'");
        rig.sync();
        rig.assert_target("book", "id, pages", &["1|474", "2|730", "3|129"]);
    }
}
