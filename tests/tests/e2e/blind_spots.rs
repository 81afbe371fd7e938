//! Ways to differ or to stick that must not look healthy.

use datasync_tests::{Setup, Sink, install_extension, portable, statements_in};

use crate::fixtures::{BOOK, EVOLVING, columns_of};

#[test]
fn an_unlogged_target_is_filled_again_after_a_crash() {
    let rig = Setup::new(&format!("{BOOK} CREATE TABLE hit (n int); INSERT INTO hit VALUES (1), (1);"))
        .two_clusters()
        .target_script(
            "CREATE UNLOGGED TABLE book (id int PRIMARY KEY, title text, pages int);
             CREATE TABLE hit (n int) PARTITION BY LIST (n); CREATE UNLOGGED TABLE hits PARTITION OF hit DEFAULT;",
        )
        .start();
    assert_eq!(rig.source.count("datasync.check_sync('dw') WHERE problem LIKE '%unlogged%'"), 1);
    rig.target.cluster().crash();
    rig.source.run("INSERT INTO book VALUES (4); INSERT INTO hit VALUES (2)");
    rig.target.cluster().restart();
    rig.converge();
}

#[test]
fn a_child_outside_the_sync_is_named_until_it_is_added_or_removed() {
    let rig = Setup::new(&format!("{BOOK} CREATE TABLE rare () INHERITS (book);")).tables("{book}").start();
    assert_eq!(rig.status("health, detail LIKE '%public.rare%'"), "warn|t");
    rig.take_next_step();
    rig.settle();
    assert_eq!(rig.status("health"), "ok");
    rig.call("remove_table", "'rare'");
    assert_eq!(rig.status("health"), "ok");
}

#[test]
fn a_table_that_the_sinks_role_cannot_write_is_named_before_any_row_needs_it() {
    let rig = Setup::new("CREATE TABLE idle (n int PRIMARY KEY)").define();
    rig.target
        .run("CREATE ROLE loader LOGIN; GRANT CREATE ON DATABASE target TO loader; GRANT SELECT ON idle TO loader");
    rig.call("alter_sync", &format!("sink => '{}'", rig.target.conninfo_as("loader")));
    rig.launch();
    rig.sync();
    assert_eq!(rig.status("health"), "warn");
    rig.target.run(&statements_in(&rig.status("detail")).concat());
    rig.source.run("INSERT INTO idle VALUES (1)");
    rig.converge();
    assert_eq!(rig.status("health"), "ok");
}

#[test]
fn an_error_that_is_tried_again_and_again_never_looks_healthy() {
    let rig = Setup::new(BOOK).start();
    rig.tamper(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION busy() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN PERFORM nextval('tries'), pg_sleep(0.05); RAISE serialization_failure; END $$;
         CREATE TRIGGER busy BEFORE INSERT ON book FOR EACH ROW EXECUTE FUNCTION busy(); ALTER TABLE book ENABLE ALWAYS TRIGGER busy",
    );
    rig.source.run("INSERT INTO book VALUES (4)");
    rig.until("status", "health = 'warn'");
    let mut target = rig.target.connect();
    while target.value("SELECT last_value < 5 FROM tries") == "t" {
        assert_eq!(rig.status("health"), "warn");
    }
    rig.tamper("DROP TRIGGER busy ON book");
    rig.converge();
    assert_eq!(rig.status("health"), "ok");
}

#[test]
fn wait_says_that_a_table_is_missing() {
    let rig = Setup::new(BOOK).target_script("").launch();
    rig.sync_the_rest();
    rig.target.run(&rig.source.lines(&rig.status("next_step")).concat());
    rig.converge();
}

#[test]
fn approve_all_takes_all_that_is_listed() {
    let rig = Setup::new(BOOK).settings(EVOLVING).start();
    rig.source.run("CREATE TABLE scratch (n int)");
    rig.settle();
    rig.source.run("DROP TABLE scratch; CREATE TABLE scratch (n int); DROP TABLE scratch;");
    assert!(!rig.pending("id").is_empty());
    rig.call("approve_all", "");
    assert_eq!(rig.pending("id"), [""; 0]);
    rig.settle();
    rig.assert_equal();
}

#[test]
fn a_stray_byte_is_a_bad_value() {
    for (encoding, stray, e_acute) in [("SQL_ASCII", r"\xe9", r"\xc3\xa9"), ("WIN1252", r"\x81", r"\xe9")] {
        let rows = |n| {
            format!(
                "INSERT INTO tag VALUES ('a{n}', E'x{stray}'), (E'b{n}{stray}', 'y'), (E'c{n}{e_acute}', E'{e_acute}');"
            )
        };
        let rig = Setup::new(&format!("CREATE TABLE tag (word text PRIMARY KEY, note text); {}", rows(1)))
            .encodings(encoding, "UTF8")
            .settings("on_bad_value => 'quarantine', copy_rate => 4")
            .launch();
        rig.sync();
        rig.source.run(&rows(2));
        rig.sync();
        rig.assert_target("tag", "word, note", &["a1|NULL", "a2|NULL", "c1é|é", "c2é|é"]);
        assert_eq!(
            rig.view("value", "quarantine", "AND column_name = 'note'"),
            [format!("x{stray}"), format!("x{stray}")]
        );
        let job = rig.run_job("verify", "'tag'");
        assert_eq!(
            rig.view("rows_differing, rows_quarantined", "jobs", &format!("AND id = {job}")),
            ["0|4"],
            "{encoding}"
        );
    }
}

#[test]
fn an_extensions_own_tables_are_passed_over() {
    install_extension("gazetteer", "CREATE TABLE places (n int PRIMARY KEY); INSERT INTO places VALUES (1);");
    let rig = Setup::new(&format!("{BOOK} CREATE EXTENSION gazetteer;")).start();
    rig.source.run("DROP EXTENSION gazetteer; CREATE EXTENSION gazetteer;");
    rig.sync();
    assert_eq!((rig.view("table_name", "tables", ""), rig.changes("kind")), (vec!["public.book".into()], vec![]));
    rig.call("add_table", "'places'");
    rig.settle();
    rig.assert_equal();
}

#[test]
fn target_ddl_runs_and_its_types_take_every_value() {
    let rig = Setup::new(
        r#"CREATE EXTENSION citext; CREATE EXTENSION hstore SCHEMA pg_catalog;
           CREATE TYPE letters AS RANGE (subtype = text, collation = "C");
           CREATE TABLE odd (id citext PRIMARY KEY, span letters, acl aclitem[], tree pg_node_tree, pairs hstore);
           CREATE ROLE only_here; INSERT INTO odd VALUES ('a', '[B,a)', '{only_here=r/postgres}', NULL, 'a=>b');"#,
    )
    .settings(EVOLVING)
    .two_clusters()
    .start();
    assert_eq!(columns_of(&rig.target, "odd"), "id citext, span text, acl text, tree text, pairs hstore");
    rig.source.run(
        "CREATE SCHEMA ext; ALTER EXTENSION citext SET SCHEMA ext; CREATE DOMAIN nick AS ext.citext;
         CREATE TABLE alias (name ext.citext PRIMARY KEY, more ext.citext[], nick nick); INSERT INTO alias VALUES ('Bob', '{a}', 'b');",
    );
    rig.settle();
    rig.assert_equal();
}

#[test]
fn check_sync_says_that_row_security_is_not_carried() {
    let rig = Setup::new(&format!("{BOOK} ALTER TABLE book ENABLE ROW LEVEL SECURITY;")).define();
    assert_eq!(
        rig.source.lines("SELECT object FROM datasync.check_sync('dw') WHERE problem LIKE '%row-level%'"),
        ["public.book"]
    );
}

portable! {
    fn money_without_cents_keeps_its_amount(sink) {
        let rig = Setup::new("CREATE TABLE sale (id int PRIMARY KEY, price money)").define_on(sink);
        rig.source.cluster().add_locale("ja_JP");
        rig.source.run("ALTER DATABASE source SET lc_monetary = 'ja_JP.UTF-8'");
        rig.source.run("INSERT INTO sale VALUES (1, 1234)");
        rig.launch();
        rig.sync();
        rig.source.run("INSERT INTO sale VALUES (2, -5)");
        rig.sync();
        let job = rig.run_job("verify", "'sale'");
        assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["0"]);
        let is_postgres = matches!(sink, Sink::Postgres);
        let amounts = if is_postgres { ["$12.34", "-$0.05"] } else { ["-5", "1234"] };
        assert_eq!(rig.delivered("sale", "price"), amounts);
        assert_eq!(rig.source.count("datasync.check_sync('dw') WHERE problem LIKE '%lc_monetary%'"), u64::from(is_postgres));
    }
}
