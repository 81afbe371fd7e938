//! Tables that someone else has made, with columns, keys and indexes of their own.

use datasync_tests::Spanner;

use super::{assert_fails, defined, existing};
use crate::fixtures::BOOK;

const SHELVED: &str = "
    CREATE TABLE Book (
        ID INT64 NOT NULL, Title STRING(8) NOT NULL, Pages INT64,
        shelf STRING(MAX), copies INT64 NOT NULL DEFAULT (1), leaves FLOAT64 AS (Pages / 2) STORED
    ) PRIMARY KEY (ID DESC);
    CREATE UNIQUE INDEX by_title ON Book (Title);";

#[test]
fn extra_columns_stay_with_their_rows_and_new_rows_get_defaults() {
    let rig = existing(BOOK, SHELVED, Spanner::start());
    rig.target.run("UPDATE Book SET shelf = Title, copies = 10 * ID WHERE true");
    rig.source.run(
        "BEGIN;
         UPDATE book SET pages = 100 WHERE id = 1;
         UPDATE book SET id = 4 WHERE id = 2; INSERT INTO book VALUES (2, 'Kim', 50);
         DELETE FROM book WHERE id = 3; INSERT INTO book VALUES (3, 'Nana', 10);
         COMMIT;",
    );
    rig.converge();
    assert_eq!(
        rig.delivered("book", "id, shelf, copies, leaves"),
        ["1|Emma|10|50", "2|NULL|1|25", "3|NULL|1|5", "4|Ulysses|20|365"]
    );
}

#[test]
fn rows_trade_the_values_of_a_unique_index() {
    let rig = existing(BOOK, SHELVED, Spanner::start());
    rig.source.run(
        "BEGIN;
         UPDATE book SET title = CASE id WHEN 1 THEN 'Ulysses' ELSE 'Emma' END WHERE id < 3;
         DELETE FROM book WHERE id = 3; INSERT INTO book VALUES (4, 'Candide', 1);
         COMMIT;",
    );
    rig.converge();

    rig.source.run("INSERT INTO book VALUES (5, 'Emma', 1)");
    assert_fails(&rig, &["target table Book", "by_title", "drop the unique index"]);
    rig.target.run("DROP INDEX by_title");
    rig.start();
    rig.converge();
}

#[test]
fn a_row_waits_for_the_resync_that_frees_its_value_in_a_unique_index() {
    let rig = existing(BOOK, SHELVED, Spanner::start());
    rig.target.run("UPDATE Book SET Title = 'Kim' WHERE ID = 3");
    rig.stop();
    rig.call("resync", "'book', confirm => true");
    rig.source.run("INSERT INTO book VALUES (4, 'Kim', 1)");
    rig.start();
    rig.converge();
}

#[test]
fn a_string_that_is_too_long_for_its_column_is_named() {
    let rig = existing(BOOK, SHELVED, Spanner::start());
    rig.source.run("INSERT INTO book VALUES (4, 'Béatrice', 1)");
    rig.converge();
    rig.source.run("INSERT INTO book VALUES (5, 'Middlemarch', 1)");
    assert_fails(&rig, &["public.book.title", "STRING(8)", "11 characters"]);
    rig.target.run("ALTER TABLE Book ALTER COLUMN Title STRING(20) NOT NULL");
    rig.start();
    rig.converge();
}

#[test]
fn a_required_extra_column_lets_updates_pass_and_is_named_at_an_insert() {
    let ddl = "CREATE TABLE book (id INT64, title STRING(MAX), pages INT64, shelf INT64 NOT NULL) PRIMARY KEY (id);
               INSERT INTO book (id, shelf) VALUES (1, 7), (2, 7), (3, 7);";
    let rig = existing(BOOK, ddl, Spanner::start());
    rig.source.run("UPDATE book SET pages = 1 WHERE id = 1; UPDATE book SET id = 9 WHERE id = 2;");
    rig.converge();
    rig.source.run("INSERT INTO book VALUES (4, 'Kim', 1)");
    assert_fails(&rig, &["target table book", "shelf", "a default"]);
    rig.target.run("ALTER TABLE book ALTER COLUMN shelf SET DEFAULT (0)");
    rig.start();
    rig.converge();
    assert_eq!(rig.delivered("book", "id, shelf"), ["1|7", "3|7", "4|0", "9|7"]);
}

#[test]
fn a_key_in_another_order_is_written_and_paged_through() {
    let schema = "
        CREATE TABLE reading (at timestamptz, level numeric(6, 2), meter bytea, note text, PRIMARY KEY (at, level, meter));
        INSERT INTO reading
        SELECT timestamptz '2020-01-01 00:00:10+00' + n % 3 * interval '0.5 s', n % 5 / 2.0, int4send(n % 4), 'x'
        FROM generate_series(1, 60) n;";
    let ddl = "CREATE TABLE reading (note STRING(MAX), meter BYTES(4), level NUMERIC, `at` TIMESTAMP)
               PRIMARY KEY (meter DESC, `at`, level DESC)";
    // The rate makes pages of a few keys.
    let rig = defined(schema, ddl, "copy_rate => 100", Spanner::start());
    rig.launch();
    rig.source.run("UPDATE reading SET level = level + 10 WHERE level = 1; DELETE FROM reading WHERE level = 2;");
    rig.converge();
    rig.target.run("INSERT INTO reading (meter, level, `at`) SELECT meter, 7, `at` FROM reading WHERE level = 0");
    let job = rig.run_job("resync", "'reading', confirm => true");
    rig.converge();
    assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["12"]);
}

#[test]
fn keys_that_are_spelled_differently_are_one_row() {
    let schema =
        "CREATE TABLE rate (level numeric PRIMARY KEY, note text); INSERT INTO rate VALUES (1.0, 'a'), (2, 'b');";
    let ddl = "CREATE TABLE rate (level NUMERIC, note STRING(MAX)) PRIMARY KEY (level)";
    let rig = defined(schema, ddl, "", Spanner::start());
    rig.launch();
    rig.sync();
    rig.source.run(
        "BEGIN;
         UPDATE rate SET level = 1.00, note = 'c' WHERE level = 1;
         DELETE FROM rate WHERE level = 2; INSERT INTO rate VALUES (2.0, 'd');
         COMMIT;",
    );
    rig.sync();
    assert_eq!(rig.delivered("rate", "level, note"), ["1|c", "2|d"]);
}

fn takes_narrower_types(target: Spanner, ddl: &str) {
    let schema = r#"
        CREATE TABLE thing (id int PRIMARY KEY, weight real, doc jsonb, tags text[], sizes numeric(4, 1)[]);
        INSERT INTO thing VALUES (1, 1.5, '{"b": [1, 2.5], "aa": null}', '{"a b",NULL}', '{1.5,2.0}'), (2, 'NaN', '7', '{}', NULL);"#;
    let rig = existing(schema, ddl, target);
    rig.source.run("UPDATE thing SET id = id + 10, tags = tags || '{\"\\\"\"}'");
    rig.converge();
    let job = rig.run_job("resync", "'thing', confirm => true");
    assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["0"]);
}

#[test]
fn google_sql_columns_take_floats_json_and_arrays() {
    let columns = "id INT64, weight FLOAT32, doc JSON, tags ARRAY<STRING(3)>, sizes ARRAY<NUMERIC>";
    takes_narrower_types(Spanner::start(), &format!("CREATE TABLE thing ({columns}) PRIMARY KEY (id)"));
}

#[test]
fn postgres_dialect_columns_take_floats_json_and_arrays() {
    let columns = r#""Id" bigint PRIMARY KEY, weight real, "DOC" jsonb, tags varchar(3)[], sizes numeric[]"#;
    takes_narrower_types(Spanner::start_postgres(), &format!(r#"CREATE TABLE "Thing" ({columns})"#));
}

#[test]
fn a_column_that_is_dropped_under_the_sync_goes_missing() {
    let rig = existing(BOOK, SHELVED, Spanner::start());
    rig.target.run("ALTER TABLE Book DROP COLUMN leaves; ALTER TABLE Book DROP COLUMN Pages");
    rig.source.run("INSERT INTO book VALUES (4, 'Kim', 1)");
    rig.sync();
    rig.assert_carried_equal("book");
    assert_eq!(rig.view("column_name", "columns", "AND state = 'missing'"), ["pages"]);
}
