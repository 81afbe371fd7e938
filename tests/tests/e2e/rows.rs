//! Row changes that a PostgreSQL target's constraints, triggers and names make easy to get wrong.

use datasync_tests::Setup;

use crate::fixtures::BOOK;

#[test]
fn rows_trade_a_value_that_is_unique_at_the_target() {
    let rig = Setup::new(
        "CREATE TABLE desk (id int PRIMARY KEY, phone int UNIQUE);
         INSERT INTO desk VALUES (1, 501), (2, 502), (3, 503);",
    )
    .target_from_dump()
    .start();
    rig.source.run(
        "BEGIN;
         UPDATE desk SET phone = 0 WHERE id = 3;
         UPDATE desk SET phone = 503 WHERE id = 2;
         UPDATE desk SET phone = 502 WHERE id = 1;
         UPDATE desk SET phone = 501 WHERE id = 3;
         COMMIT;",
    );
    rig.converge();
}

#[test]
fn a_batch_arrives_whether_its_columns_have_one_value_or_differ_in_its_last_row() {
    let rig =
        Setup::new("CREATE TABLE desk (floor int, id int, phone int, since date, PRIMARY KEY (floor, id))").start();
    for rows in [2, 40] {
        for statement in [
            format!("INSERT INTO desk SELECT 1, n, 5, 'infinity' FROM generate_series(1, {rows}) n"),
            format!("UPDATE desk SET phone = nullif(id, {rows}) * 0, since = NULL"),
            format!(
                "UPDATE desk SET floor = 2, since = CASE id WHEN {rows} THEN '0044-03-15 BC' ELSE date '2024-01-01' END"
            ),
            "DELETE FROM desk".into(),
        ] {
            rig.source.run(&statement);
            rig.converge();
        }
    }
}

#[test]
fn an_update_puts_back_a_row_that_the_target_lacks() {
    let rig = Setup::new(
        "CREATE TABLE desk (id int PRIMARY KEY, phone int UNIQUE);
         INSERT INTO desk SELECT n, n FROM generate_series(1, 300) n;",
    )
    .target_from_dump()
    .start();
    // Few rows go with their commit, and many wait to hear which were found.
    for last in [3, 300] {
        for change in ["phone = phone + 1000", "id = -id"] {
            rig.tamper(&format!("DELETE FROM desk WHERE id % 2 = 0 AND abs(id) <= {last}"));
            rig.source.run(&format!("UPDATE desk SET {change} WHERE abs(id) <= {last}"));
            rig.converge();
        }
    }
}

#[test]
fn an_update_that_a_trigger_at_the_target_skips_is_no_missing_row() {
    let rig = Setup::new(
        "CREATE TABLE desk (id int PRIMARY KEY, phone int); INSERT INTO desk SELECT n, n FROM generate_series(1, 300) n",
    )
    .start();
    rig.target.run(
        "CREATE TRIGGER spare BEFORE UPDATE ON desk FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
         ALTER TABLE desk ENABLE ALWAYS TRIGGER spare",
    );
    for last in [3, 300] {
        rig.tamper("DELETE FROM desk WHERE id = 1");
        rig.source.run(&format!("UPDATE desk SET phone = phone + id % 2 WHERE id <= {last}"));
        rig.converge();
    }
}

#[test]
fn foreign_keys_at_the_target_neither_refuse_nor_cascade() {
    let rig = Setup::new(&format!(
        "{BOOK}
         CREATE TABLE annotation (id int PRIMARY KEY, book int REFERENCES book ON UPDATE CASCADE ON DELETE SET NULL);
         INSERT INTO annotation VALUES (1, 1), (2, 2), (3, 3);"
    ))
    .target_from_dump()
    .start();
    rig.source.run(
        "BEGIN;
         INSERT INTO book VALUES (9, 'Nana', 470);
         INSERT INTO annotation VALUES (4, 9);
         UPDATE book SET id = 20 WHERE id = 2;
         DELETE FROM book WHERE id = 3;
         COMMIT;",
    );
    rig.converge();
}

#[test]
fn the_targets_own_triggers_do_not_fire_again() {
    let rig = Setup::new(&format!(
        "{BOOK}
         CREATE FUNCTION add_cover() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.pages := NEW.pages + 2; RETURN NEW; END';
         CREATE TRIGGER add_cover BEFORE INSERT OR UPDATE ON book FOR EACH ROW EXECUTE FUNCTION add_cover();"
    ))
    .target_from_dump()
    .start();
    rig.source.run("INSERT INTO book VALUES (4, 'Kim', 368); UPDATE book SET title = 'Persuasion' WHERE id = 1;");
    rig.converge();
}

#[test]
fn an_identity_column_takes_the_sources_values() {
    let rig = Setup::new(
        "CREATE TABLE ticket (number bigint GENERATED ALWAYS AS IDENTITY (INCREMENT 7) PRIMARY KEY, gate text);
         INSERT INTO ticket (gate) VALUES ('A'), ('B');",
    )
    .target_from_dump()
    .start();
    rig.source.run("INSERT INTO ticket (gate) VALUES ('C'); UPDATE ticket SET gate = lower(gate);");
    rig.converge();
    rig.source.run("UPDATE ticket SET number = DEFAULT WHERE gate = 'a'");
    rig.converge();
}

#[test]
fn a_prepared_transaction_arrives_only_when_it_commits() {
    let rig = Setup::new(BOOK).start();
    rig.source.run(
        "BEGIN; DELETE FROM book WHERE id = 1; PREPARE TRANSACTION 'kept';
         BEGIN; DELETE FROM book WHERE id = 2; PREPARE TRANSACTION 'abandoned';",
    );
    rig.converge();
    rig.source.run("COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'abandoned';");
    rig.converge();
}

#[test]
fn names_that_need_quoting_are_quoted() {
    let table = r#""Lost & Found"."it's ""here"".v2""#;
    let rig = Setup::new(&format!(
        r#"CREATE SCHEMA "Lost & Found";
           CREATE TABLE {table} ("select" int PRIMARY KEY, "Select" int, "色" text, "x); DROP --" text, "$1 %s \" int);
           INSERT INTO {table} VALUES (1, 1, '青', 'a', 1), (2, 2, '赤', 'b', 2);"#
    ))
    .tables(r#"{"\"Lost & Found\".*"}"#)
    .start();
    assert_eq!(rig.view("table_name, target_table", "tables", ""), [format!("{table}|{table}")]);
    rig.source.run(&format!(
        r#"INSERT INTO {table} VALUES (3, 3, '緑', 'c', 3);
           UPDATE {table} SET "select" = 4, "色" = '白' WHERE "select" = 1;
           DELETE FROM {table} WHERE "select" = 2;"#
    ));
    rig.converge();
}

#[test]
fn the_longest_names_stay_apart() {
    let [east, west] = ['e', 'w'].map(|last| format!("{}{last}", "q".repeat(62)));
    let rig = Setup::new(&format!(
        "CREATE TABLE {east} (id int PRIMARY KEY, {west} int); CREATE TABLE {west} (id text PRIMARY KEY);"
    ))
    .start();
    rig.source.run(&format!(
        "BEGIN;
         INSERT INTO {east} VALUES (1, 1); INSERT INTO {west} VALUES ('one');
         COMMIT;
         UPDATE {east} SET {west} = 2; UPDATE {west} SET id = 'two';"
    ));
    rig.converge();
}

#[test]
fn the_target_may_order_its_columns_differently_and_have_more() {
    let rig = Setup::new(BOOK)
        .target_script("CREATE TABLE book (pages bigint, shelf text DEFAULT 'new', title text, id int PRIMARY KEY)")
        .start();
    rig.target.run("UPDATE book SET shelf = 'top' WHERE id = 1");
    rig.source.run("UPDATE book SET id = 11, pages = 5 WHERE id = 1; INSERT INTO book VALUES (4, 'Kim', 368);");
    rig.converge();
    assert_eq!(rig.target.lines("SELECT shelf FROM book WHERE id > 3 ORDER BY id"), ["new", "top"]);
}

#[test]
fn maintenance_is_no_change() {
    let rig = Setup::new(BOOK).start();
    rig.source.run(
        "CREATE INDEX CONCURRENTLY by_pages ON book (pages);
         CLUSTER book USING by_pages;
         REINDEX TABLE CONCURRENTLY book;
         DROP INDEX CONCURRENTLY by_pages;
         VACUUM (FULL, ANALYZE) book;
         COMMENT ON TABLE book IS 'the stock';
         ALTER TABLE book ADD CHECK (pages > 0), ALTER title SET NOT NULL, ALTER title SET DEFAULT '?', SET (fillfactor = 80);
         UPDATE book SET pages = pages + 1;",
    );
    rig.converge();
    assert_eq!(rig.changes("kind"), [""; 0]);
}
