//! Databases that aren't in UTF-8, at either end.

use datasync_tests::{Rig, Setup, statements_in};

use crate::cli::datasync;
use crate::fixtures::EVOLVING;

const MENU: &str = r#"
    CREATE SCHEMA "café";
    CREATE TYPE "café"."goût" AS ENUM ('salé', 'sucré');
    CREATE TABLE "café"."crêpe" ("clé" text PRIMARY KEY, "goût" "café"."goût", "détail" jsonb, "mots" text[], "année" int);
    CREATE TABLE "café"."reçu" ("libellé" text);
    INSERT INTO "café"."crêpe" VALUES ('smörgås', 'salé', '{"ß": "£½"}', '{ÿ,"à b"}', 1), ('Æ', NULL, NULL, NULL, 2);
    INSERT INTO "café"."reçu" VALUES ('né'), ('né'), ('où');"#;
const CREPE: &str = r#""café"."crêpe""#;

const DISH: &str = "CREATE TABLE dish (name text PRIMARY KEY, price text); INSERT INTO dish VALUES ('crêpe', '2 £');";

#[track_caller]
fn differing(rig: &Rig, table: &str) -> String {
    let job = rig.run_job("verify", &format!("'{table}'"));
    rig.view("rows_differing", "jobs", &format!("AND id = {job}")).concat()
}

fn names_values_and_changes_arrive(source: &'static str, target: &'static str) {
    let rig = Setup::new(MENU).encodings(source, target).tables(r#"{"\"café\".*"}"#).settings(EVOLVING).start();
    assert_eq!([&rig.source, &rig.target].map(|end| end.value("SHOW server_encoding")), [source, target]);
    rig.source.run(&format!(
        r#"ALTER TYPE "café"."goût" ADD VALUE 'âcre';
           ALTER TABLE {CREPE} ADD "thé" text;
           UPDATE {CREPE} SET "clé" = 'Ø', "goût" = 'âcre', "thé" = repeat('é', 5000) WHERE "clé" = 'Æ';
           DELETE FROM "café"."reçu" WHERE "libellé" = 'où';"#
    ));
    rig.converge();

    let statement = format!(r#"ALTER TABLE {CREPE} ALTER "année" TYPE int USING "année" + length('été')"#);
    let notices = rig.source.notices(&statement);
    notices[0].assert_mentions(&format!(r#"{CREPE}."année""#));
    rig.park();
    assert_eq!(rig.pending("table_name, column_name, kind"), [format!("{CREPE}|année|change_type")]);
    assert_eq!(rig.changes("statement").last(), Some(&statement));
    rig.approve("note => 'déjà vu'");
    rig.converge();
    assert_eq!(differing(&rig, CREPE), "0");

    rig.call("derive_column", &format!(r#"'{CREPE}', 'dérivé', $$"clé" || 'ñ'$$"#));
    let sampled = format!("SELECT r ->> 'dérivé' FROM datasync.dry_run('dw', '{CREPE}') r ORDER BY 1");
    assert_eq!(rig.source.lines(&sampled), ["smörgåsñ", "Øñ"]);
    rig.source.run(&format!(r#"INSERT INTO {CREPE} VALUES ('ü')"#));
    rig.sync();
    assert_eq!(rig.target.value(&format!(r#"SELECT "dérivé" FROM {CREPE} WHERE "clé" = 'ü'"#)), "üñ");
}

#[test]
fn latin1_to_utf8() {
    names_values_and_changes_arrive("LATIN1", "UTF8");
}

#[test]
fn utf8_to_latin1() {
    names_values_and_changes_arrive("UTF8", "LATIN1");
}

#[test]
fn latin1_to_latin1() {
    names_values_and_changes_arrive("LATIN1", "LATIN1");
}

#[test]
fn the_extensions_own_messages_spell_names_right() {
    let schema = r#"CREATE TABLE "crêpe" ("clé" int CONSTRAINT key PRIMARY KEY, "goût" text)"#;
    let rig = Setup::new(schema).encodings("LATIN1", "UTF8").start();
    let notices = rig.source.notices(r#"BEGIN; ALTER TABLE "crêpe" DROP CONSTRAINT key; ROLLBACK"#);
    notices[0].assert_mentions(r#"public."crêpe" has no usable replica identity"#);
    assert!(rig.source.error("SELECT datasync.alter_sync('dw', sink => '')").hint.is_ascii());
    let derive =
        |sql: &str| rig.source.error(&format!(r#"SELECT datasync.derive_column('dw', '"crêpe"', 'x', '{sql}')"#));
    derive("thé").assert_mentions(r#"column "thé" does not exist"#);
    derive(r#""goûts""#).assert_mentions("crêpe.goût");
    rig.call("alter_sync", "guard => true");
    rig.source.error(r#"ALTER TABLE "crêpe" DROP "goût""#).assert_mentions(r#"public."crêpe"."goût""#);
}

#[test]
fn a_value_that_a_latin1_target_cannot_hold_is_named_and_waits() {
    let rig = Setup::new(DISH).encodings("UTF8", "LATIN1").start();
    rig.source.run("INSERT INTO dish VALUES ('thé', '1 £'), ('café', '3 €')");
    assert_eq!(rig.wait(), "failed");
    let detail = rig.status("detail");
    for fact in ["public.dish.price", "LATIN1", "U+20AC"] {
        assert!(detail.contains(fact), "{detail}");
    }
    assert!(!detail.contains("café") && rig.full_error().contains("(name)=(café)"), "{detail}");
    assert_eq!(rig.target.count("dish"), 1);

    rig.source.run(statements_in(&detail)[0]);
    rig.start();
    rig.sync();
    assert_eq!(rig.delivered("public.dish", "name, price"), ["café|NULL", "crêpe|2 £", "thé|1 £"]);
    assert_eq!(rig.view("column_name, value", "quarantine", ""), ["price|3 €"]);
    rig.source.run("UPDATE dish SET price = '3 EUR' WHERE name = 'café'");
    rig.converge();
    assert_eq!(rig.view("value", "quarantine", ""), [""; 0]);
}

#[test]
fn a_copy_to_a_latin1_target_quarantines_what_it_cannot_hold() {
    let schema = format!(
        "{DISH} INSERT INTO dish VALUES ('寿司', '9 ¥'), ('café', '3 €');
         CREATE TABLE tip (amount text); INSERT INTO tip VALUES ('1 £'), ('1 €');"
    );
    let rig = Setup::new(&schema).encodings("UTF8", "LATIN1").settings("on_bad_value => 'quarantine'").launch();
    rig.sync();
    assert_eq!(rig.delivered("public.dish", "name, price"), ["café|NULL", "crêpe|2 £"]);
    assert_eq!(rig.delivered("public.tip", "amount"), ["1 £", "NULL"]);
    assert_eq!(rig.view("value", "quarantine", "ORDER BY 1"), ["1 €", "3 €", "寿司"]);
    for (table, counts) in [("'dish'", "0|2"), ("'tip'", "0|1")] {
        let job = rig.run_job("verify", table);
        assert_eq!(
            rig.view("rows_differing, rows_quarantined", "jobs", &format!("AND id = {job}")),
            [counts],
            "{table}"
        );
    }

    rig.source.run("DELETE FROM dish WHERE name = '寿司'; UPDATE dish SET price = '3'; UPDATE tip SET amount = '2';");
    rig.converge();
    assert_eq!(rig.view("value", "quarantine", ""), [""; 0]);
}

/// Five of that encoding's bytes stand for no character.
#[test]
fn another_single_byte_encoding_has_its_own_characters() {
    let rig = Setup::new(DISH).encodings("UTF8", "WIN1252").start();
    rig.source.run("INSERT INTO dish VALUES ('œuf', '1 €')");
    rig.converge();
    rig.source.run("INSERT INTO dish VALUES ('żur', '4')");
    assert_eq!(rig.wait(), "failed");
    assert!(rig.status("detail").contains("WIN1252 has no character U+017C"));
}

#[test]
fn the_dry_run_shows_a_stray_byte_as_a_problem() {
    for (encoding, stray, e_acute) in [("SQL_ASCII", r"\xe9", r"\xc3\xa9"), ("WIN1252", r"\x81", r"\xe9")] {
        let rows = format!("INSERT INTO tag VALUES (1, E'x{stray}'), (2, E'{e_acute}')");
        let rig = Setup::new(&format!("CREATE TABLE tag (id int PRIMARY KEY, note text); {rows}"))
            .encodings(encoding, "UTF8")
            .settings("on_bad_value => 'quarantine'")
            .launch();
        rig.sync();
        let (succeeded, printed) = datasync(&["dry-run", "dw", "tag", "--source", &rig.source.conninfo()]);
        assert!(succeeded, "{printed}");
        let in_sql = rig.source.lines("SELECT datasync.dry_run('dw', 'tag')");
        for lines in [in_sql, printed.lines().map(Into::into).collect()] {
            let rows: Vec<serde_json::Value> = lines.iter().map(|row| row.parse().unwrap()).collect();
            assert!(rows[0]["note"].is_null() && rows[0]["_problems"]["note"].is_string(), "{encoding}: {rows:?}");
            assert_eq!(rows[1..], [serde_json::json!({"id": 2, "note": "é"})], "{encoding}");
        }
    }
}

#[test]
fn a_latin1_source_hears_of_names_and_rows_that_it_cannot_hold() {
    let rig = Setup::new(DISH)
        .encodings("LATIN1", "UTF8")
        .target_script(
            r#"CREATE TABLE dish (name text PRIMARY KEY, price text CONSTRAINT "sin €" CHECK (price <> ''), "价" int)"#,
        )
        .start();
    rig.tamper("INSERT INTO dish VALUES ('寿司', '9')");
    assert_eq!(differing(&rig, "dish"), "1");
    rig.run_job("resync", "'dish', confirm => true");
    rig.converge();

    rig.source.run("UPDATE dish SET price = ''");
    assert_eq!(rig.wait(), "failed");
    assert!(rig.status("detail").contains("sin <U+20AC>"));
}
