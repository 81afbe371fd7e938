//! `auto_approve`, `auto_create_table`, `target_schema` and `except_tables`.

use datasync_tests::{Setup, portable};

use super::UNATTENDED;
use crate::fixtures::{EVOLVING, columns_of};
use crate::garden::{BLOOM, PLANT};

portable! {
    fn a_standing_approval_covers_its_kinds_in_the_name_of_whoever_gave_it(sink) {
        let rig = Setup::new(PLANT).settings("evolve_schema => true, new_columns => 'require_approval'").start_on(sink);
        rig.source.run(
            "CREATE ROLE ada IN ROLE datasync_admin; SET ROLE ada;
             SELECT datasync.alter_sync('dw', auto_approve => '{add_column, drop_column, truncate}'); RESET ROLE;
             ALTER TABLE plant DROP name; ALTER TABLE plant ADD owner text DEFAULT 'secret'; TRUNCATE plant",
        );
        rig.sync();
        rig.assert_target("plant", "id, name, height", &["1|fern|40", "2|moss|2"]);
        assert_eq!(rig.changes("action, status, decided_by"), ["retain|applied|ada", "add|pending|NULL", "retain|applied|ada"]);
        assert_eq!(rig.view("done_by", "audit", "AND action = 'auto_approve'"), ["ada", "ada"]);
        rig.source.run("ALTER TABLE plant RENAME height TO cm");
        rig.park();
    }

    fn tables_that_match_except_tables_are_passed_over_for_as_long_as_they_do(sink) {
        let schema = format!("{PLANT} {BLOOM} CREATE TABLE \"Tmp_1\" (id int PRIMARY KEY); CREATE TABLE tmpx (id int PRIMARY KEY)");
        let rig = Setup::new(&schema).settings(EVOLVING).settings("except_tables => '{tmp_*, other.plant}'").start_on(sink);
        let tables = || rig.view("substr(table_name, 8)", "tables", "ORDER BY table_name COLLATE \"C\"").join(" ");
        rig.source.run("CREATE TABLE tmp_2 (id int PRIMARY KEY); ALTER TABLE \"Tmp_1\" ADD n int");
        rig.sync();
        assert_eq!((tables().as_str(), rig.changes("id").len()), ("bloom plant tmpx", 0));

        rig.call("alter_sync", "except_tables => '{public.b*, tmp_1}'");
        rig.source.run("ALTER TABLE bloom DROP shade");
        rig.settle();
        assert_eq!((tables().as_str(), rig.changes("id").len()), ("plant tmp_2 tmpx", 0));
        rig.call("alter_sync", "except_tables => '{}'");
        rig.settle();
        assert_eq!(tables(), "\"Tmp_1\" bloom plant tmp_2 tmpx");
    }

    fn the_other_sinks_refuse_what_they_cannot_do(sink) on bigquery, spanner {
        let rig = Setup::new(PLANT).define_on(sink);
        assert_eq!(rig.source.error("SELECT datasync.alter_sync('dw', target_schema => 'raw')").code, "22023");
        let follows = rig.source.connect().try_rows("SELECT datasync.alter_sync('dw', target_names => 'follow')");
        assert_eq!(follows.is_ok(), sink == datasync_tests::Sink::BigQuery);
    }
}

#[test]
fn a_standing_approval_does_not_try_a_refused_rename_for_ever() {
    let rig = Setup::new(PLANT).settings(UNATTENDED).start();
    rig.target.run("CREATE SEQUENCE herb");
    rig.source.run("ALTER TABLE plant RENAME TO herb");
    rig.until("pending_approvals", "detail LIKE '%already exists%'");
    rig.target.run("DROP SEQUENCE herb");
    rig.start();
    rig.converge();
}

#[test]
fn the_sidecar_creates_a_table_with_its_types_and_alters_nothing() {
    let rig = Setup::new(BLOOM).target_script("").settings("policy => 'widen', auto_create_table => true").start();
    rig.source.run("ALTER TABLE bloom ADD scent text");
    rig.sync();
    assert_eq!(columns_of(&rig.target, "bloom"), "id integer, shade shade");
}

#[test]
fn all_tables_and_types_land_in_the_target_schema() {
    let schema = format!(
        "{BLOOM} CREATE SCHEMA sales; CREATE TYPE sales.\"St\"\"ate\" AS ENUM ('open'); CREATE DOMAIN sales.tint AS shade;
         CREATE TYPE sales.line AS (state sales.\"St\"\"ate\", n int); CREATE TYPE sales.span AS RANGE (subtype = sales.\"St\"\"ate\");
         CREATE TABLE sales.bloom (id int PRIMARY KEY, states sales.\"St\"\"ate\"[], tint sales.tint, line sales.line, span sales.span);
         INSERT INTO sales.bloom VALUES (1, '{{open}}', 'pink', '(open,1)', '[open,)')"
    );
    let rig = Setup::new(&schema)
        .tables("{public.*, sales.*}")
        .settings(UNATTENDED)
        .settings("target_schema => 'raw'")
        .start();
    rig.source.run("ALTER TYPE shade ADD VALUE 'cream'; UPDATE sales.bloom SET tint = 'cream'; ALTER TABLE sales.bloom RENAME TO orders");
    rig.sync();
    rig.assert_synced_tables_equal();
    let columns =
        "id integer, states raw.\"sales_St\"\"ate\"[], tint raw.sales_tint, line raw.sales_line, span raw.sales_span";
    assert_eq!(columns_of(&rig.target, "raw.sales_orders"), columns);
    assert_eq!(columns_of(&rig.target, "raw.bloom"), "id integer, shade raw.shade");
    assert_eq!(rig.target.count("pg_type WHERE typnamespace::regnamespace::text IN ('public', 'sales')"), 0);
    assert_eq!(rig.source.error("SELECT datasync.alter_sync('dw', target_schema => '')").code, "55000");
}

#[test]
fn bad_settings_are_refused_and_good_ones_show() {
    let rig = Setup::new(PLANT).define();
    for setting in [
        "auto_approve => '{drop}'",
        "auto_approve => '{NULL}'",
        "target_names => 'same'",
        "target_schema => 'pg_temp'",
        "target_schema => repeat('x', 64)",
        "except_tables => '{a.b.c}'",
    ] {
        let name = setting.split(' ').next().unwrap();
        assert_eq!(
            rig.source.error(&format!("SELECT datasync.alter_sync('dw', {setting})")).assert_mentions(name).code,
            "22023"
        );
    }
    rig.call("alter_sync", &format!("{UNATTENDED}, target_schema => 'raw', except_tables => '{{tmp*}}'"));
    let settings = "auto_approve, target_names, target_schema, except_tables, recreate_views";
    assert_eq!(rig.view(settings, "syncs", ""), ["{all}|follow|raw|{tmp*}|t"]);
}
