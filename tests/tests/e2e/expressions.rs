//! What a derived column's expression may be, whose rights it has, and the changes that would break it.

use datasync_tests::{Rig, Setup, literal, major};

use crate::fixtures::{BOOK, EVOLVING};

fn derive(rig: &Rig, target: &str, expression: &str) {
    rig.call("derive_column", &format!("'book', '{target}', {}", literal(expression)));
}

fn with_sheets() -> Rig {
    let rig = Setup::new(BOOK).tables("{book}").settings(&format!("{EVOLVING}, auto_backfill => true")).start();
    derive(&rig, "sheets", "pages / 2");
    derive(&rig, "thick", "pages > 400");
    rig.sync();
    rig
}

#[test]
fn anything_but_an_immutable_expression_over_the_row_is_refused() {
    let rig =
        Setup::new(&format!("{BOOK} ALTER TABLE book ADD ssn text;")).settings("deny_columns => '{ssn}'").define();
    for (target, expression, cause) in [
        ("x", "random()", "not immutable"),
        ("x", "now()::date - pages", "not immutable"),
        ("x", "(SELECT 1)", "subquery"),
        ("x", "sum(pages)", "aggregate"),
        ("x", "generate_series(1, pages)", "set-returning"),
        ("x", "1; DROP TABLE book", "single expression"),
        ("x", "1 UNION SELECT", "single expression"),
        ("x", "1) AS a, (2", "syntax error"),
        ("x", "xmin::text", "system column"),
        ("x", "book", "whole row"),
        ("x", "ROW(id, pages)", "pseudo-type"),
        ("x", "pgaes", "does not exist"),
        ("x", "md5(ssn)", "denied"),
        ("title", "upper(title)", "that target column is for title"),
        ("", "1", "1 to 63 bytes"),
    ] {
        let call = format!("SELECT datasync.derive_column('dw', 'book', '{target}', {})", literal(expression));
        rig.source.error(&call).assert_mentions(cause);
    }
    rig.source
        .error("SELECT datasync.derive_column('dw', 'book', 'x', repeat('1+', 600000) || 1)")
        .assert_mentions("1 MiB");
    rig.source.error("SELECT datasync.derive_column('dw', 'book', 'x', NULL)").assert_mentions("no derived column");
    assert_eq!(rig.view("count(*)", "columns", "AND state = 'derived'"), ["0"]);
}

#[test]
fn it_means_what_it_meant_to_its_author() {
    let rig = Setup::new(&format!(
        "{BOOK} ALTER TABLE book ALTER title TYPE text COLLATE \"C\", ADD twice int GENERATED ALWAYS AS (pages * 2) STORED;
         CREATE SCHEMA mine; CREATE FUNCTION mine.abs(int) RETURNS int IMMUTABLE RETURN -$1;"
    ))
    .settings(&format!("{EVOLVING}, auto_backfill => true"))
    .start();
    rig.source.run(
        r#"SET search_path = mine, pg_catalog, public; SET DateStyle = 'SQL, DMY';
           SELECT datasync.derive_column('dw', 'book', name, expression) FROM (VALUES
               ('own', 'abs(twice)'), ('loud', 'upper(title || ''é'')'), ('due', 'date ''01/02/2030'' + id'), ('a "b', $$'$1 %s '' \'$$)) v (name, expression);
           ALTER TABLE book RENAME pages TO id2; SELECT datasync.approve_all('dw');
           DELETE FROM book WHERE id = 2; UPDATE book SET id2 = 1 WHERE id = 1;"#,
    );
    rig.sync();
    assert_eq!(
        rig.delivered("book", "own, loud, due, a \"b"),
        [r"-258|CANDIDEé|2030-02-04|$1 %s ' \", r"-2|EMMAé|2030-02-02|$1 %s ' \"]
    );
}

#[test]
fn it_runs_with_its_authors_rights_and_cannot_take_others() {
    let rig = Setup::new(&format!(
        "{BOOK} CREATE ROLE author LOGIN; CREATE SCHEMA own AUTHORIZATION author; GRANT SELECT (id) ON book TO author;"
    ))
    .tables("{book}")
    .settings(&format!("{EVOLVING}, auto_backfill => true, on_bad_value => 'quarantine'"))
    .start();
    rig.source.run("GRANT datasync_admin TO author");
    let mut author = rig.source.connect_as("author");
    let refusal = author.error("SELECT datasync.derive_column('dw', 'book', 'x', 'title')");
    rig.source.run(refusal.assert_mentions("permission denied").hinted_statement());
    author.run(
        "CREATE FUNCTION own.act(id int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
             RETURN CASE id WHEN 1 THEN current_user WHEN 2 THEN set_config('role', 'postgres', false)
                            ELSE (SELECT max(rolpassword) FROM pg_authid) END;
         END $$;
         SELECT datasync.derive_column('dw', 'book', 'x', 'own.act(id)');",
    );
    rig.sync();
    let reasons = rig.view("reason", "quarantine", "ORDER BY key");
    assert!(reasons[0].contains("cannot set parameter") && reasons[1].contains("permission denied"), "{reasons:?}");
    assert_eq!(rig.delivered("book", "id, x"), ["1|author", "2|NULL", "3|NULL"]);
}

#[test]
fn a_generated_column_is_computed_as_the_tables_owner_whatever_its_function_is_called() {
    let rig = Setup::new(
        "CREATE ROLE keeper; CREATE FUNCTION who(int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END';
         CREATE TABLE log (id int, who text GENERATED ALWAYS AS (who(id)) STORED); ALTER TABLE log OWNER TO keeper;",
    )
    .start();
    // With no key, no row is read again, so the target shows what was computed.
    rig.source.run("INSERT INTO log VALUES (1)");
    rig.sync();
    rig.source.run("ALTER FUNCTION who RENAME TO whom; INSERT INTO log VALUES (2);");
    rig.sync();
    assert_eq!(rig.delivered("log", "who"), [if major() < 18 { "keeper" } else { "postgres" }; 2]);
}

#[test]
fn an_error_does_not_quote_an_excluded_input() {
    let rig = Setup::new(BOOK).target_script("").settings("on_bad_value => 'quarantine'").define();
    rig.call("alter_table", "'book', exclude => '{title}'");
    derive(&rig, "number", "title::int");
    rig.launch();
    rig.settle();
    assert_eq!(rig.view("DISTINCT value, reason", "quarantine", ""), ["NULL|its expression raises SQLSTATE 22P02"]);
}

#[test]
fn dropping_an_input_cannot_be_approved_until_its_dependents_are_gone() {
    let rig = with_sheets();
    rig.source
        .run("SET datasync.approve = 'all'; UPDATE book SET pages = 10 WHERE id = 1; ALTER TABLE book DROP pages;");
    rig.park();
    for dependents in ["sheets, thick", "thick"] {
        let error = rig.source.error(&format!("SELECT datasync.approve({})", rig.oldest_pending()));
        assert!(error.code == "2BP01" && error.message.ends_with(&format!(": {dependents}")), "{error}");
        rig.source.run(error.hinted_statement());
    }
    rig.approve("");
    rig.source.run("INSERT INTO book VALUES (4, 'Kim')");
    rig.converge();
    assert_eq!(rig.delivered("book", "id, sheets"), ["1|5", "2|365", "3|64", "4|NULL"]);
}

#[test]
fn retyping_an_input_waits_under_any_policy_until_its_dependents_are_mended() {
    let rig = with_sheets();
    rig.source.run("UPDATE book SET pages = 10 WHERE id = 1; ALTER TABLE book ALTER pages TYPE bigint; INSERT INTO book VALUES (4, 'Kim', 1e10);");
    rig.park();
    assert!(rig.status("detail").contains("sheets, thick"));
    derive(&rig, "sheets", "pages / 2");
    derive(&rig, "thick", "pages > 5");
    rig.converge();
    assert_eq!(rig.delivered("book", "id, sheets, thick"), ["1|5|t", "2|365|t", "3|64|t", "4|5000000000|t"]);
    assert_eq!(rig.status("health"), "ok");
}

#[test]
fn an_excluded_input_is_guarded_too_and_a_rewritten_one_is_read_again() {
    let rig = with_sheets();
    rig.call("alter_table", "'book', exclude => '{pages}'");
    rig.source.run("ALTER TABLE book ALTER pages TYPE int USING pages * 2");
    rig.sync();
    assert_eq!(rig.delivered("book", "sheets"), ["129", "474", "730"]);
    rig.source.run("ALTER TABLE book DROP pages");
    rig.park();
    rig.source
        .run("SELECT datasync.derive_column('dw', 'book', name, NULL) FROM unnest('{sheets, thick}'::text[]) name");
    rig.sync();
}

#[test]
fn it_survives_a_swap_that_keeps_its_inputs_and_holds_up_one_that_does_not() {
    let rig = with_sheets();
    let swap = |columns| {
        format!("BEGIN; DROP TABLE book; CREATE TABLE book ({columns}); INSERT INTO book VALUES (8, 1); COMMIT;")
    };
    rig.source.run(&swap("pages int, id int PRIMARY KEY"));
    rig.settle();
    rig.assert_target("book", "id, pages, sheets, thick", &["1|8|4|f"]);
    rig.source.run(&swap("leaves int, id int PRIMARY KEY"));
    rig.source.error(&format!("SELECT datasync.approve({})", rig.oldest_pending())).assert_mentions("sheets, thick");
    derive(&rig, "sheets", "leaves / 4");
    rig.call("derive_column", "'book', 'thick', NULL");
    rig.settle();
    rig.assert_target("book", "id, leaves, sheets", &["1|8|2"]);
}

#[test]
fn a_keyless_table_can_have_one() {
    let rig = Setup::new("CREATE TABLE book (pages int); INSERT INTO book VALUES (2), (2), (0), (5);")
        .settings(&format!("{EVOLVING}, auto_backfill => true, on_bad_value => 'quarantine'"))
        .start();
    derive(&rig, "share", "10 / pages");
    rig.sync();
    rig.source.run("UPDATE book SET pages = 1 WHERE pages = 0; DELETE FROM book WHERE ctid = '(0,1)'; INSERT INTO book VALUES (10);");
    rig.sync();
    rig.assert_target("book", "pages, share", &["2|5", "1|10", "5|2", "10|1"]);
    assert_eq!(rig.status("health"), "ok");
}
