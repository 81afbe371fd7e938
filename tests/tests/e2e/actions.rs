//! What each column change does to the target under its default action.

use datasync_tests::{Rig, Setup};

use crate::fixtures::{BOOK, EVOLVING, aside, columns_of};

fn evolving(schema: &str) -> Rig {
    Setup::new(schema).settings(EVOLVING).target_from_dump().start()
}

/// Expects the sync to park at one change, with this `kind|action`, and approves it.
#[track_caller]
fn approve_expecting(rig: &Rig, kind_and_action: &str) {
    rig.park();
    assert_eq!(rig.pending("kind, action"), [kind_and_action]);
    rig.approve("");
    rig.converge();
}

#[test]
fn a_column_appears_between_two_rows_of_one_transaction() {
    let rig = evolving(BOOK);
    rig.source.run(
        "BEGIN;
         UPDATE book SET pages = 1 WHERE id = 1;
         ALTER TABLE book ADD isbn text;
         UPDATE book SET isbn = '0-14' WHERE id = 2;
         COMMIT;",
    );
    rig.converge();
}

#[test]
fn a_default_leaves_a_seam_that_status_shows() {
    let rig = evolving(BOOK);
    rig.source.run("ALTER TABLE book ADD copies int DEFAULT 2");
    rig.sync();
    assert_eq!(rig.view("column_name", "columns", "AND seam::text <> 'false'"), ["copies"]);
    assert_eq!(rig.status("health"), "warn");
    assert!(rig.status("detail").contains("copies"));
}

#[test]
fn auto_backfill_brings_the_sources_own_default_values() {
    let rig = Setup::new(BOOK).settings(EVOLVING).settings("auto_backfill => true").start();
    rig.source.run("ALTER TABLE book ADD copies int DEFAULT 2, ADD lot float8 DEFAULT random()");
    rig.converge();
    assert_eq!(rig.status("health"), "ok");
}

#[test]
fn a_not_null_column_is_added_nullable_and_backfilled() {
    let rig = evolving(BOOK);
    rig.source.run("ALTER TABLE book ADD in_print boolean NOT NULL DEFAULT true");
    approve_expecting(&rig, "add_column|add");
    assert_eq!(rig.target.value("SELECT attnotnull FROM pg_attribute WHERE attname = 'in_print'"), "f");
    assert_eq!(rig.view("state", "jobs", "AND kind = 'backfill'"), ["done"]);
}

#[test]
fn a_dropped_column_keeps_its_data_through_updates() {
    let rig = evolving(&format!("{BOOK} ALTER TABLE book ALTER pages SET NOT NULL;"));
    rig.source.run(
        "ALTER TABLE book DROP pages;
         UPDATE book SET title = upper(title);
         UPDATE book SET id = 7 WHERE id = 2;
         INSERT INTO book VALUES (2, 'Kim');",
    );
    approve_expecting(&rig, "drop_column|retain");
    assert_eq!(rig.target.lines("SELECT id, pages FROM book ORDER BY id"), ["1|474", "2|NULL", "3|129", "7|730"]);
    assert_eq!(rig.view("target_column", "columns", "AND state = 'retained'"), ["pages"]);
}

#[test]
fn a_new_column_does_not_overwrite_a_retained_one_of_its_name() {
    let rig = evolving(BOOK);
    rig.source.run("ALTER TABLE book DROP title; ALTER TABLE book ADD title text; UPDATE book SET title = 'new';");
    rig.settle();
    rig.assert_equal();
    assert_eq!(rig.target.value(&format!("SELECT {}, title FROM book WHERE id = 1", aside(&rig, "title"))), "Emma|new");
}

#[test]
fn a_renamed_column_keeps_its_target() {
    let rig = evolving(BOOK);
    rig.source.run("ALTER TABLE book RENAME title TO heading; INSERT INTO book VALUES (4, 'Kim', 368);");
    approve_expecting(&rig, "rename_column|keep");
    assert_eq!(columns_of(&rig.target, "book"), "id integer, title text, pages integer");
    assert_eq!(rig.view("target_column", "columns", "AND column_name = 'heading'"), ["title"]);
}

#[test]
fn two_columns_exchange_names() {
    let rig = evolving("CREATE TABLE leg (id int PRIMARY KEY, here text, there text)");
    rig.source.run(
        "BEGIN;
         ALTER TABLE leg RENAME here TO spare; ALTER TABLE leg RENAME there TO here; ALTER TABLE leg RENAME spare TO there;
         INSERT INTO leg (id, here, there) VALUES (1, 'Oslo', 'Riga');
         COMMIT;",
    );
    rig.settle();
    assert_eq!(rig.target.value("SELECT here, there FROM leg"), "Riga|Oslo");
}

#[test]
fn widened_columns_take_wider_values() {
    let rig = evolving(
        "CREATE TABLE stock (id smallint PRIMARY KEY, sku varchar(2), price numeric(3,1), bins int[]);
         INSERT INTO stock VALUES (1, 'ab', 9.5, '{1}');",
    );
    rig.source.run(
        "ALTER TABLE stock ALTER id TYPE bigint, ALTER sku TYPE varchar(8), ALTER price TYPE numeric(9,1), ALTER bins TYPE bigint[];
         INSERT INTO stock VALUES (3000000000, 'abcdefgh', 12345678.9, '{3000000000}');
         UPDATE stock SET sku = 'abc' WHERE id = 1;",
    );
    rig.converge();
    assert_eq!(columns_of(&rig.target, "stock"), columns_of(&rig.source, "stock"));
}

#[test]
fn widenings_that_reprint_old_values_leave_the_sides_equal() {
    let rig = evolving(
        "CREATE TABLE probe (id int PRIMARY KEY, depth real, site char(6)); INSERT INTO probe VALUES (1, 0.3, 'N1');",
    );
    rig.source.run("ALTER TABLE probe ALTER depth TYPE double precision, ALTER site TYPE text");
    rig.converge();
}

#[test]
fn a_narrowed_column_keeps_its_target_and_is_backfilled() {
    let rig =
        evolving("CREATE TABLE crate (id int PRIMARY KEY, kg numeric(9,3)); INSERT INTO crate VALUES (1, 7.777);");
    rig.source.run("ALTER TABLE crate ALTER kg TYPE numeric(5,1)");
    approve_expecting(&rig, "change_type|keep");
    assert_eq!(rig.target.value("TABLE crate"), "1|7.800");
}

#[test]
fn a_type_that_the_target_column_cannot_hold_gets_a_new_column() {
    let rig = evolving(BOOK);
    rig.source.run("ALTER TABLE book ALTER pages TYPE text; UPDATE book SET pages = 'xii + 129' WHERE id = 3;");
    approve_expecting(&rig, "change_type|set_aside");
    assert_eq!(
        rig.target.lines(&format!("SELECT {}, pages FROM book ORDER BY id", aside(&rig, "pages"))),
        ["474|474", "730|730", "129|xii + 129"]
    );
}

#[test]
fn values_rewritten_in_place_are_backfilled() {
    let rig = evolving(BOOK);
    rig.source.run("ALTER TABLE book ALTER pages TYPE int USING pages / 2");
    approve_expecting(&rig, "change_type|keep");
}

#[test]
fn a_relaxed_column_takes_null() {
    let rig = evolving(&format!("{BOOK} ALTER TABLE book ALTER title SET NOT NULL;"));
    rig.source.run("ALTER TABLE book ALTER title DROP NOT NULL; INSERT INTO book (id) VALUES (4);");
    rig.converge();
}

#[test]
fn a_rejected_column_is_not_carried() {
    let rig = Setup::new(BOOK).settings("evolve_schema => true").start();
    rig.source.run("ALTER TABLE book ADD borrower text; UPDATE book SET borrower = 'Ann', pages = 0;");
    rig.park();
    rig.source.run(&format!("SELECT datasync.reject({}, note => 'personal')", rig.oldest_pending()));
    rig.sync();
    rig.assert_carried_equal("book");
    assert_eq!(columns_of(&rig.target, "book"), "id integer, title text, pages integer");
    assert_eq!(rig.changes("status, decided_by, note"), ["rejected|postgres|personal"]);
    assert_eq!(rig.view("state", "columns", "AND column_name = 'borrower'"), ["excluded"]);
}
