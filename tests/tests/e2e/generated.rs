//! A generated column's stored value is the truth, whatever its expression gives now.

use datasync_tests::{Setup, major, portable};

const TAX: &str = "CREATE FUNCTION tax(net int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT net / 10';";
const RAISE_TAX: &str =
    "CREATE OR REPLACE FUNCTION tax(net int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT net / 5';";

fn bills(key: &str) -> String {
    format!(
        "{TAX} CREATE TABLE bill (id int {key}, net int, paid bool, tax int GENERATED ALWAYS AS (tax(net)) STORED);
         INSERT INTO bill VALUES (1, 100), (2, 200); {RAISE_TAX}"
    )
}

portable! {
    fn a_replaced_function_changes_no_stored_value(sink) {
        let rig = Setup::new(&bills("PRIMARY KEY")).start_on(sink);
        rig.source.run("UPDATE bill SET paid = true WHERE id = 1; UPDATE bill SET id = 4 WHERE id = 2; INSERT INTO bill VALUES (3, 300)");
        rig.sync();
        assert_eq!(rig.delivered("bill", "id, tax"), ["1|10", "3|60", "4|20"]);
        rig.tamper("UPDATE bill SET tax = 20 WHERE id = 1");
        let job = rig.run_job("verify", "'bill'");
        assert_eq!(rig.view("key, columns", "differences", &format!("AND job = {job}")), [r#"{"id": "1"}|{tax}"#]);
        assert_eq!(rig.source.value("SELECT sum((r ->> 'tax')::int) FROM datasync.dry_run('dw', 'bill') r"), "90");
    }
}

#[test]
fn the_writers_session_decides_the_value() {
    let rig = Setup::new(
        "CREATE FUNCTION day_of(at timestamptz) RETURNS date IMMUTABLE LANGUAGE sql AS 'SELECT at::date';
         CREATE TABLE visit (id int PRIMARY KEY, at timestamptz, day date GENERATED ALWAYS AS (day_of(at)) STORED);
         CREATE TABLE blob (id int PRIMARY KEY, raw bytea, shown text GENERATED ALWAYS AS (raw::text) STORED);",
    )
    .start();
    rig.source.run(
        "SET TimeZone = 'America/Chicago'; SET bytea_output = escape;
         INSERT INTO visit VALUES (1, '2030-01-01 23:00'); INSERT INTO blob VALUES (1, 'abc');",
    );
    rig.converge();
}

#[test]
fn an_expression_that_cannot_drift_reads_no_row_again() {
    let rig = Setup::new("CREATE TABLE tile (id int PRIMARY KEY, w int, label text GENERATED ALWAYS AS (upper('w' || (w * w)::text)) STORED)").start();
    rig.source.run("INSERT INTO tile VALUES (1, 3)");
    rig.converge();
    assert_eq!(rig.source.count("datasync.job WHERE kind = 'refetch'"), 0);
}

#[test]
fn a_keyless_row_is_found_whatever_is_computed() {
    let rig = Setup::new(&bills("")).start();
    rig.source.run("DELETE FROM bill WHERE id = 1");
    rig.converge();
    let warned = rig.source.count("datasync.check_sync('dw') WHERE object = 'public.bill.tax'");
    assert_eq!(warned, u64::from(major() < 18));
    rig.source.run("UPDATE bill SET paid = true");
    rig.run_job("backfill", "'bill'");
    rig.converge();
}

#[test]
fn a_column_that_may_drift_is_no_input_of_a_derived_one() {
    let rig = Setup::new(&bills("PRIMARY KEY")).define();
    rig.source
        .error("SELECT datasync.derive_column('dw', 'bill', 'gross', 'net + tax')")
        .assert_mentions("generated column tax");
}

#[test]
fn an_old_value_may_break_its_domain() {
    let rig = Setup::new(
        "CREATE DOMAIN code AS text; CREATE TABLE bin (k code PRIMARY KEY, c code, n int, size int GENERATED ALWAYS AS (n + length(c)) STORED);
         INSERT INTO bin VALUES ('a', 'a', 1); ALTER DOMAIN code ADD CHECK (length(VALUE) > 1) NOT VALID;",
    )
    .launch();
    rig.sync();
    rig.source.run("UPDATE bin SET n = 2");
    rig.sync();
    rig.assert_target("bin", "k, c, n, size", &["a|a|2|3"]);
}

#[test]
fn functions_may_rely_on_the_search_path_at_both_ends() {
    let rig = Setup::new(
        "CREATE FUNCTION tidy(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN lower(t); END';
         CREATE FUNCTION slug(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN tidy(t); END';
         CREATE TABLE page (title varchar CHECK (slug(title) <> ''), slug text GENERATED ALWAYS AS (slug(title)) STORED);
         CREATE TABLE tag (word varchar PRIMARY KEY CHECK (slug(word) <> ''));
         INSERT INTO page VALUES ('A'); INSERT INTO tag VALUES ('A');",
    )
    .settings("evolve_schema => true")
    .target_from_dump()
    .define();
    // What others have put on the path is not taken for what the sink means.
    rig.tamper(
        "CREATE FUNCTION unnest(text[]) RETURNS SETOF text LANGUAGE sql AS 'SELECT (1 / 0)::text';
         CREATE FUNCTION same(varchar, varchar) RETURNS bool LANGUAGE sql AS 'SELECT false';
         CREATE OPERATOR = (function = same, leftarg = varchar, rightarg = varchar)",
    );
    rig.call("derive_column", "'tag', 'short', 'slug(word)'");
    rig.launch();
    rig.sync();
    rig.source
        .run("INSERT INTO page VALUES ('B'); INSERT INTO tag VALUES ('B'), ('C'); DELETE FROM tag WHERE word = 'A'");
    rig.sync();
    rig.assert_target("page", "title, slug", &["A|a", "B|b"]);
    rig.assert_target("tag", "word, short", &["B|b", "C|c"]);
}

#[test]
fn so_may_those_of_an_index_or_a_where_clause() {
    // From 17 on, an index can't be made with such a function, but the function can come to be one.
    let rig = Setup::new(
        "CREATE FUNCTION tidy(t text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower(t)';
         CREATE FUNCTION slug(t text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower(t)';
         CREATE TABLE page (id int PRIMARY KEY, title text); CREATE INDEX ON page (slug(title));
         CREATE TABLE hit (title text); CREATE INDEX ON hit (title) WHERE slug(title) <> '';
         CREATE TABLE plain (id int PRIMARY KEY, title text);
         INSERT INTO page VALUES (1, 'A'); INSERT INTO hit VALUES ('A'); INSERT INTO plain VALUES (1, 'A');",
    )
    .target_from_dump()
    .define();
    for end in [&rig.source, &rig.target] {
        end.run("CREATE OR REPLACE FUNCTION slug(t text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT tidy(t)'");
    }
    assert_eq!(rig.source.value("SELECT datasync.dry_run('dw', 'page') ->> 'title'"), "A");
    rig.call("alter_table", "'page', key => '{id, title}'");
    rig.call("alter_table", "'page', key => '{title}'");
    rig.call("alter_table", "'page', key => '{}'");
    rig.launch();
    rig.sync();
    rig.tamper("UPDATE page SET title = 'B'; UPDATE hit SET title = 'B'; UPDATE plain SET title = 'B'");
    for table in ["'page'", "'hit'"] {
        for (kind, more) in [("verify", ""), ("resync", ", confirm => true")] {
            // The server keeps what it has planned with.
            rig.sidecar.restart();
            rig.run_job(kind, &format!("{table}{more}"));
        }
    }
    rig.run_job("backfill", "'plain', where_clause => $$slug(title) = 'a'$$");
    rig.assert_equal();
}
