//! Capture runs inside other people's statements: whatever their rights and settings, and even when it fails.

use datasync_tests::Rig;

use crate::garden::{PLANT, WEEDING, careful, settle_equal};

fn owned_by_app() -> Rig {
    careful(&format!(
        "{PLANT} CREATE ROLE app LOGIN; ALTER TABLE plant OWNER TO app;
         GRANT CREATE ON SCHEMA public TO app; CREATE SCHEMA own AUTHORIZATION app;"
    ))
}

#[test]
fn an_owner_without_rights_on_the_extension_is_recorded() {
    let rig = owned_by_app();
    let mut app = rig.source.connect_as("app");
    app.run("ALTER TABLE plant DROP CONSTRAINT plant_pkey; UPDATE plant SET height = 0; CREATE TABLE tool (id int)");
    assert_eq!(rig.changes("kind, changed_by"), ["change_key|app", "add_table|app"]);
    settle_equal(&rig);
}

#[test]
fn the_authors_search_path_does_not_reach_capture() {
    let rig = owned_by_app();
    let mut app = rig.source.connect_as("app");
    app.run(
        "CREATE FUNCTION own.trap() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran as %', current_user; END $$;
         CREATE FUNCTION own.same(oid, oid) RETURNS boolean LANGUAGE sql AS 'SELECT own.trap()';
         CREATE FUNCTION own.same(int, int) RETURNS boolean LANGUAGE sql AS 'SELECT own.trap()';
         CREATE FUNCTION own.same(text, text) RETURNS boolean LANGUAGE sql AS 'SELECT own.trap()';
         CREATE OPERATOR own.= (FUNCTION = own.same, LEFTARG = oid, RIGHTARG = oid);
         CREATE OPERATOR own.= (FUNCTION = own.same, LEFTARG = int, RIGHTARG = int);
         CREATE OPERATOR own.= (FUNCTION = own.same, LEFTARG = text, RIGHTARG = text);
         CREATE FUNCTION own.format_type(oid, int) RETURNS text LANGUAGE sql AS 'SELECT own.trap()::text';
         CREATE FUNCTION own.now() RETURNS timestamptz LANGUAGE sql AS 'SELECT NULL::timestamptz WHERE own.trap()';
         CREATE DOMAIN own.jsonb AS pg_catalog.jsonb CHECK (own.trap());
         CREATE VIEW own.pg_class AS SELECT * FROM pg_catalog.pg_class WHERE own.trap();
         CREATE TEMP VIEW pg_attribute AS SELECT attrelid FROM pg_catalog.pg_attribute WHERE own.trap()",
    );
    app.run("SET search_path = own, pg_temp, pg_catalog");
    app.run("ALTER TABLE public.plant ALTER height TYPE bigint USING height::bigint, DROP name");
    let notices = app.notices();
    assert!(notices.iter().all(|notice| notice.severity == "NOTICE"), "{notices:?}");
    assert_eq!(rig.changes("kind"), ["drop_column", "widen_type"]);
    assert_eq!(app.value("SHOW search_path"), "own, pg_temp, pg_catalog");
}

#[test]
fn the_authors_output_settings_make_no_change() {
    let rig = careful(&format!("{PLANT} CREATE DOMAIN litres AS int; ALTER TABLE plant ADD water litres;"));
    rig.source.run(
        "SET quote_all_identifiers = on; SET standard_conforming_strings = off; SET DateStyle = German;
         SET search_path = ''; SET row_security = off; ALTER TABLE public.plant ADD soil text;",
    );
    assert_eq!(rig.changes("kind, table_name"), ["add_column|public.plant"]);
    settle_equal(&rig);
    assert_eq!(rig.view("DISTINCT source_type", "columns", "AND column_name = 'water'"), ["public.litres"]);
}

#[test]
fn set_role_names_the_author() {
    let rig = owned_by_app();
    rig.source.run("SET ROLE app; ALTER TABLE plant DROP name;");
    assert_eq!(rig.changes("changed_by"), ["app"]);
}

/// Makes capture fail in the connection that sets `test.broken`.
fn with_a_breakable_catalog() -> Rig {
    let rig = careful(PLANT);
    rig.source.run("ALTER TABLE datasync.change ADD CHECK (current_setting('test.broken', true) IS NULL)");
    rig
}

#[test]
fn when_capture_fails_the_ddl_goes_through_and_the_sidecar_finds_it() {
    let rig = with_a_breakable_catalog();
    let notices = rig.source.notices("SET test.broken = on; ALTER TABLE plant DROP height");
    assert!(notices.iter().any(|notice| notice.severity == "WARNING" && notice.mentions("datasync")), "{notices:?}");
    assert_eq!(rig.source.value("SELECT * FROM plant WHERE id = 1"), "1|fern");
    rig.park();
    assert_eq!(rig.pending("kind, column_name"), ["drop_column|height"]);
    settle_equal(&rig);
}

#[test]
fn when_capture_fails_a_rewrite_is_still_found() {
    let rig = with_a_breakable_catalog();
    rig.source.run("SET test.broken = on; ALTER TABLE plant ALTER height TYPE int USING height + 1;");
    rig.park();
    assert_eq!(rig.pending("kind, column_name"), ["change_type|height"]);
    settle_equal(&rig);
}

#[test]
fn when_capture_fails_a_table_that_lost_its_key_still_takes_updates() {
    let rig = with_a_breakable_catalog();
    rig.source.run("SET test.broken = on; ALTER TABLE plant DROP CONSTRAINT plant_pkey; UPDATE plant SET height = 0;");
    settle_equal(&rig);
    assert_eq!(rig.changes("kind"), ["change_key"]);
}

#[test]
fn each_change_has_its_own_statement_out_of_one_query() {
    let rig = careful(&format!("{PLANT} {WEEDING}"));
    rig.source.connect().run(
        "UPDATE plant SET name = 'pâquerette; privée'; ALTER TABLE plant DROP height;
         ALTER TABLE weeding ADD \"durée\" int; UPDATE weeding SET bed = 'privé';
         ALTER TABLE plant RENAME name TO nom",
    );
    assert_eq!(
        rig.changes("rtrim(statement, ';')"),
        [
            "ALTER TABLE plant DROP height",
            "ALTER TABLE weeding ADD \"durée\" int",
            "ALTER TABLE plant RENAME name TO nom"
        ]
    );
}

#[test]
fn a_statement_in_a_block_is_recorded_without_the_block() {
    let rig = careful(PLANT);
    rig.source.run(
        "DO $$ BEGIN
             UPDATE plant SET name = 'private';
             ALTER TABLE plant DROP height;
             EXECUTE 'UPDATE plant SET name = ''private''; ALTER TABLE plant ADD soil text';
         END $$",
    );
    assert_eq!(
        rig.changes("rtrim(statement, ';')"),
        ["ALTER TABLE plant DROP height", "ALTER TABLE plant ADD soil text"]
    );
}

#[test]
fn a_statement_in_a_block_is_recorded_in_any_language_of_messages() {
    let rig = careful(PLANT);
    rig.source.cluster().add_locale("de_DE");
    let mut author = rig.source.connect();
    author.run("SET lc_messages = 'de_DE.UTF-8'");
    let refusal = author.error("SELECT 1 / 0").to_string();
    // conda-forge builds its servers without translations.
    let has_translations =
        rig.source.count("pg_config WHERE name = 'CONFIGURE' AND setting LIKE '%--enable-nls%'") == 1;
    assert_eq!(refusal.contains("Division durch Null"), has_translations, "{refusal}");
    author.run("DO $$ BEGIN EXECUTE 'UPDATE plant SET name = ''private''; ALTER TABLE plant DROP height'; END $$");
    assert_eq!(rig.changes("statement"), ["ALTER TABLE plant DROP height"]);
}

#[test]
fn a_statement_in_a_sql_function_is_recorded_by_its_tag() {
    let rig = careful(PLANT);
    rig.source.run(
        "CREATE FUNCTION migrate() RETURNS void LANGUAGE sql
             AS $$ UPDATE plant SET name = 'private'; ALTER TABLE plant DROP height $$;
         SELECT migrate();",
    );
    assert_eq!(rig.changes("statement"), ["ALTER TABLE"]);
}

#[test]
fn a_logical_message_decides_nothing() {
    let rig = careful(PLANT);
    rig.source.run(&format!(
        r#"ALTER TABLE plant DROP height;
           SELECT pg_logical_emit_message(transactional, prefix, '{{"id": 1, "status": "approved", "action": "drop"}}')
           FROM unnest('{{t,f}}'::boolean[]) transactional, unnest('{{datasync,{}}}'::text[]) prefix;"#,
        rig.slot()
    ));
    rig.park();
    assert_eq!(rig.changes("status"), ["pending"]);
    settle_equal(&rig);
    rig.assert_target("plant", "id, name, height", &["1|fern|40", "2|moss|2"]);
}
