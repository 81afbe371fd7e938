//! By default, no name of the source's is left on something that is no longer written.

use datasync_tests::{Rig, Setup, Target, portable};

use crate::fixtures::{EVOLVING, columns_of};
use crate::garden::{PLANT, REPLACE_PLANT, commit, evolving};

const WORDED: &str = "ALTER TABLE plant ALTER height TYPE text USING height || ' cm'";
const ACTIONS: &str = "action, array_to_string(alternatives, ',')";

#[track_caller]
fn approve_next(rig: &Rig, expected: &str) {
    rig.park();
    assert_eq!(rig.pending("action").first().map(String::as_str), Some(expected));
    rig.approve("");
}

#[test]
fn a_rename_onto_a_retained_column_sets_that_aside() {
    let rig = evolving(PLANT);
    rig.source.run("ALTER TABLE plant DROP name");
    approve_next(&rig, "retain");
    rig.source.run("ALTER TABLE plant RENAME height TO name");
    approve_next(&rig, "set_aside");
    rig.converge();
    rig.assert_target("plant", "id, name_before_2, name", &["1|fern|40", "2|moss|2"]);
}

#[test]
fn a_drop_that_would_leave_another_columns_name_sets_it_aside() {
    let rig = evolving(PLANT);
    rig.source.run("ALTER TABLE plant RENAME name TO genus");
    approve_next(&rig, "keep");
    rig.source.run("ALTER TABLE plant ADD name text");
    approve_next(&rig, "new_column");
    rig.source.run("ALTER TABLE plant DROP genus");
    approve_next(&rig, "set_aside");
    rig.converge();
    rig.assert_target("plant", "id, name_before_3, height, name_v2", &["1|fern|40|NULL", "2|moss|2|NULL"]);
}

#[test]
fn a_rename_onto_a_retained_table_sets_that_aside() {
    let rig = evolving(&format!("{PLANT} CREATE TABLE herb (id int PRIMARY KEY); INSERT INTO herb VALUES (9)"));
    rig.source.run("DROP TABLE herb");
    approve_next(&rig, "retain");
    rig.source.run("ALTER TABLE plant RENAME TO herb");
    approve_next(&rig, "set_aside");
    rig.converge();
    assert_eq!(rig.delivered("herb_before_2", "id"), ["9"]);
    assert_eq!(
        rig.view("target_table, state", "tables", "ORDER BY 1"),
        ["public.herb|streaming", "public.herb_before_2|retained"]
    );
}

#[test]
fn without_the_settings_the_sync_waits_and_target_ddl_has_both_steps() {
    let rig = Setup::new(PLANT).start();
    let mut change = String::new();
    for ddl in [WORDED, REPLACE_PLANT] {
        commit(&rig, ddl);
        rig.park();
        change = rig.oldest_pending();
        assert_eq!(rig.target_ddl(), [""; 0], "nothing is set aside before the approval");
        rig.approve("");
        rig.park();
        let script = rig.source.lines(&rig.status("next_step"));
        assert!(script.len() == 1 && script[0].contains(&format!("_before_{change}")), "{script:?}");
        rig.target.run_ddl(&script);
        rig.converge();
        rig.target.run_ddl(&script);
        rig.converge();
    }
    rig.assert_target(
        &format!("plant_before_{change}"),
        "id, name, height_before_1, height",
        &["1|fern|40|40 cm", "2|moss|2|2 cm"],
    );
}

#[test]
fn ddl_that_is_run_ahead_of_the_stream_loses_nothing() {
    for (ddl, table, column) in [(WORDED, "plant", "height_before_#"), (REPLACE_PLANT, "plant_before_#", "height")] {
        let rig = Setup::new(PLANT).start();
        rig.stop();
        rig.source.run("UPDATE plant SET height = height + 1");
        commit(&rig, ddl);
        let change = rig.oldest_pending();
        rig.approve("");
        rig.fit_target();
        rig.start();
        rig.converge();
        assert_eq!(rig.delivered(&table.replace('#', &change), &column.replace('#', &change)), ["3", "41"]);
        assert_eq!(rig.status("health"), "ok");
    }
}

#[test]
fn a_name_that_is_freed_ahead_of_the_stream_is_taken_though_another_table_comes_between() {
    let rig = Setup::new(PLANT).settings("auto_create_table => true").start();
    rig.stop();
    for (step, action) in [(10, "new_table"), (100, "set_aside")] {
        commit(&rig, &format!("ALTER TABLE plant ALTER id TYPE int USING id + {step}"));
        rig.approve(&format!("action => '{action}'"));
    }
    rig.fit_target();
    rig.start();
    rig.converge();
    assert_eq!(rig.view("target_table", "tables", "AND state = 'streaming'"), ["public.plant"]);
}

#[test]
fn nor_does_a_rename_that_is_run_ahead() {
    let rig =
        Setup::new(&format!("{PLANT} CREATE TABLE herb (id int PRIMARY KEY); INSERT INTO herb VALUES (9)")).start();
    rig.source.run("ALTER TABLE plant DROP height; DROP TABLE herb");
    rig.settle();
    for (column, rename) in [
        ("name", "ALTER TABLE plant RENAME name TO height; ALTER TABLE plant ADD name int"),
        ("height", "ALTER TABLE plant RENAME TO herb"),
    ] {
        rig.stop();
        rig.source.run(&format!("UPDATE plant SET {column} = 'x' || {column}"));
        commit(&rig, rename);
        rig.call("approve_all", "");
        rig.fit_target();
        rig.start();
        rig.converge();
    }
    rig.assert_target("herb", "id, height, height_before_3, name", &["1|xxfern|40|NULL", "2|xxmoss|2|NULL"]);
    assert_eq!(
        rig.source.lines("SELECT datasync.cleanup_ddl('dw') ORDER BY 1")[1],
        "DROP TABLE IF EXISTS public.herb_before_5;"
    );
}

#[test]
fn a_table_in_anothers_place_gets_its_owner_grants_and_row_level_security() {
    const ACCESS: &str = "
        SELECT relowner::regrole, relacl, relrowsecurity, relforcerowsecurity,
               (SELECT array_agg(attname || attacl::text) FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL),
               (SELECT array_agg(p::text) FROM pg_policies p WHERE tablename = 'plant') FROM pg_class c WHERE oid = 'plant'::regclass";
    let rig = Setup::new(PLANT).settings(EVOLVING).settings("auto_create_table => true").start();
    rig.target.run(
        "CREATE ROLE steward; CREATE ROLE reader; CREATE ROLE clerk; CREATE ROLE stranger;
         ALTER TABLE plant OWNER TO steward, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         GRANT SELECT ON plant TO reader WITH GRANT OPTION; GRANT SELECT (height) ON plant TO clerk;
         CREATE POLICY \"only ferns\" ON plant AS RESTRICTIVE FOR SELECT TO reader USING (name = 'fern');
         ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO stranger;",
    );
    let before = rig.target.value(ACCESS);
    commit(&rig, REPLACE_PLANT);
    approve_next(&rig, "set_aside");
    rig.converge();
    assert_eq!(rig.target.value(ACCESS), before);

    rig.source.run(WORDED);
    approve_next(&rig, "set_aside");
    rig.converge();
    assert_eq!(rig.target.value("SELECT has_column_privilege('clerk', 'plant', 'height', 'SELECT')"), "t");

    commit(&rig, "CREATE TABLE bare (id int PRIMARY KEY); DROP TABLE plant; ALTER TABLE bare RENAME TO plant");
    approve_next(&rig, "set_aside");
    rig.until("status", "detail LIKE '%The last try failed%column \"name\" does not exist%'");
    assert_eq!(rig.target.count("plant"), 2);
}

#[test]
fn a_stale_name_that_a_person_chose_is_a_remark() {
    let rig = evolving(PLANT);
    rig.source.run(WORDED);
    rig.park();
    assert_eq!(rig.pending(ACTIONS), ["set_aside|new_column,retype,adopt"]);
    rig.approve("action => 'new_column'");
    rig.converge();
    assert_eq!(
        rig.status("health, detail"),
        "ok|public.plant.height has the name of a source column, and is no longer written."
    );
}

#[test]
fn a_type_that_holds_every_old_value_is_changed_in_place_for_a_key_too() {
    let rig = evolving(
        "CREATE TABLE lot (id int, code char(2), price numeric(8,2), PRIMARY KEY (id, code)); INSERT INTO lot VALUES (1, 'a', 1.5)",
    );
    commit(
        &rig,
        "INSERT INTO lot VALUES (2, 'b', 2); UPDATE lot SET id = 4 WHERE id = 1;
         ALTER TABLE lot ALTER id TYPE numeric(12,1), ALTER code TYPE varchar(3), ALTER price TYPE numeric(12,4);
         INSERT INTO lot VALUES (2.5, 'abc', 0.0001); UPDATE lot SET price = 9 WHERE id = 2",
    );
    rig.park();
    assert_eq!(rig.pending("kind, class, action"), ["change_type|breaking|widen"; 3]);
    rig.call("approve_all", "");
    rig.converge();
    assert_eq!(columns_of(&rig.target, "lot"), columns_of(&rig.source, "lot"));
    assert_eq!(rig.delivered("lot", "id, code, price"), ["2.0|b|9.0000", "2.5|abc|0.0001", "4.0|a|1.5000"]);
}

portable! {
    fn where_setting_aside_is_no_default_there_is_none(sink) on bigquery, spanner {
        let rig = Setup::new(PLANT).settings("auto_approve => '{all}'").start_on(sink);
        let told = rig.source.notices(&format!("SET datasync.approve = 'all'; {WORDED}"));
        told[0].assert_mentions("no default");
        rig.source.run("ALTER TABLE plant DROP height");
        rig.park();
        assert_eq!(rig.pending("action"), ["NULL"]);
        rig.source.notices("SELECT datasync.approve_all('dw')")[0].assert_mentions("no default");
        assert_eq!(rig.source.error("SELECT datasync.approve(1)").assert_mentions("new_column").code, "22023");
        rig.take_next_step();
        rig.converge();
        assert_eq!(rig.delivered("plant", "height"), ["2", "40"]);
    }

    fn cleanup_ddl_drops_what_is_retained_and_no_more(sink) {
        let rig = Setup::new(&format!("{PLANT} CREATE TABLE pot (id int PRIMARY KEY)")).settings(EVOLVING).start_on(sink);
        let cleanup = || rig.source.lines("SELECT datasync.cleanup_ddl('dw')");
        rig.source.run("ALTER TABLE plant DROP name; DROP TABLE pot");
        assert_eq!(cleanup(), [""; 0]);
        rig.settle();
        rig.source.run("ALTER TABLE plant ADD name text");
        rig.park();
        assert_eq!(cleanup().len(), 1, "the open change may give the name to a new column");
        rig.reject();
        rig.sync();
        rig.target.run_ddl(&cleanup());
        rig.source.run("UPDATE plant SET height = 0");
        rig.sync();
        rig.assert_target("plant", "id, height", &["1|0", "2|0"]);
        assert_eq!([rig.target.columns("pot"), cleanup()], [[""; 0]; 2]);
    }
}
