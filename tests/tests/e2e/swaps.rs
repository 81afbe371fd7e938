//! Membership of a sync goes to the table that has the name at commit, and otherwise follows its relation.

use datasync_tests::{Rig, Setup};

use crate::fixtures::EVOLVING;
use crate::garden::{PLANT, commit, evolving, settle_equal, sorted_changes};

const COLUMNS: &str = "id, name, height";

const NEXT: &str = "CREATE TABLE next (LIKE plant INCLUDING ALL); INSERT INTO next VALUES (5, 'reed', 200);";

const SWAP_IN: &str = "ALTER TABLE plant RENAME TO old; ALTER TABLE next RENAME TO plant";

const EXCHANGE: &str =
    "ALTER TABLE plant RENAME TO spare; ALTER TABLE next RENAME TO plant; ALTER TABLE spare RENAME TO next";

const GREEN: &str = "
    CREATE SCHEMA green;
    CREATE TABLE green.plant (LIKE plant INCLUDING ALL); INSERT INTO green.plant VALUES (5, 'reed', 200);";

fn listed(schema: &str) -> Rig {
    Setup::new(schema).tables("{plant}").settings(EVOLVING).start()
}

#[track_caller]
fn adopt(rig: &Rig) {
    rig.approve("action => 'adopt', confirm => true");
}

#[test]
fn a_listed_table_is_replaced_and_the_old_one_is_let_go() {
    let rig = listed(&format!("{PLANT} {NEXT}"));
    commit(&rig, &format!("{SWAP_IN}; INSERT INTO plant VALUES (6, 'rush', 90)"));
    assert_eq!(rig.pending("kind, table_name"), ["replace_table|public.plant"]);
    adopt(&rig);
    rig.source.run("UPDATE old SET name = 'stale'; ALTER TABLE old DROP height; UPDATE plant SET height = 0;");
    rig.sync();
    rig.assert_target("plant", COLUMNS, &["5|reed|0", "6|rush|0"]);
    assert_eq!(rig.changes("kind"), ["replace_table"]);
    rig.source.until("SELECT count(*) = 0 FROM pg_publication_rel WHERE prrelid = 'old'::regclass");
}

#[test]
fn a_listed_table_follows_its_relation_when_the_swap_takes_two_transactions() {
    let rig = listed(&format!("{PLANT} {NEXT}"));
    rig.source.run(&format!("{SWAP_IN}; DELETE FROM old WHERE id = 1;"));
    settle_equal(&rig);
    assert_eq!(rig.changes("kind"), ["rename_table"]);
    rig.assert_target("plant", COLUMNS, &["2|moss|2"]);
}

#[test]
fn a_listed_table_that_is_dropped_and_made_again_later_takes_its_place_back() {
    let rig = listed(&format!("{PLANT} {NEXT}"));
    rig.source.run("DROP TABLE plant; ALTER TABLE next RENAME TO plant;");
    assert_eq!(rig.pending("kind"), ["drop_table", "replace_table"]);
    rig.approve("");
    adopt(&rig);
    rig.sync();
    rig.assert_target("plant", COLUMNS, &["5|reed|200"]);
}

#[test]
fn a_swap_that_is_undone_in_its_transaction_loses_no_row() {
    let rig = listed(&format!("{PLANT} {NEXT}"));
    commit(&rig, &format!("{EXCHANGE}; UPDATE next SET height = 0; UPDATE plant SET height = 1; {EXCHANGE}"));
    settle_equal(&rig);
}

#[test]
fn a_table_that_is_renamed_away_and_back_is_no_change() {
    let rig = Setup::new(PLANT).start();
    commit(&rig, "ALTER TABLE plant RENAME TO away; UPDATE away SET height = 0; ALTER TABLE away RENAME TO plant");
    rig.converge();
    assert_eq!(rig.changes("kind"), [""; 0]);
}

#[test]
fn in_a_followed_schema_the_displaced_table_is_new_and_the_staging_table_is_dropped() {
    let rig = evolving(&format!("{PLANT} {NEXT}"));
    commit(&rig, SWAP_IN);
    assert_eq!(
        sorted_changes(&rig, "kind, table_name"),
        ["add_table|public.old", "drop_table|public.next", "replace_table|public.plant"]
    );
    rig.source.run("UPDATE old SET height = 1; UPDATE plant SET height = 2;");
    rig.settle();
    rig.assert_equal();
    rig.assert_target("next", COLUMNS, &["5|reed|200"]);
}

#[test]
fn two_tables_exchange_names() {
    let rig = evolving(&format!("{PLANT} {NEXT}"));
    commit(&rig, &format!("UPDATE plant SET height = 1; {EXCHANGE}; UPDATE plant SET height = 2"));
    assert_eq!(sorted_changes(&rig, "kind, table_name"), ["replace_table|public.next", "replace_table|public.plant"]);
    adopt(&rig);
    adopt(&rig);
    rig.converge();
    rig.assert_target("plant", COLUMNS, &["5|reed|2"]);
    rig.assert_target("next", COLUMNS, &["1|fern|1", "2|moss|1"]);
}

#[test]
fn each_swap_sets_the_last_table_aside() {
    let rig = listed(PLANT);
    for _ in 0..2 {
        commit(&rig, &format!("{NEXT} {SWAP_IN}; DROP TABLE old"));
        settle_equal(&rig);
    }
    assert_eq!(rig.view("target_table", "tables", "AND state = 'streaming'"), ["public.plant"]);
    let retained = rig.view("target_table", "tables", "AND state = 'retained' ORDER BY length(target_table), 1");
    assert_eq!(retained.len(), 2);
    rig.assert_target(&retained[0], COLUMNS, &["1|fern|40", "2|moss|2"]);
}

#[test]
fn a_replacement_with_other_columns_is_adopted() {
    let rig = listed(PLANT);
    commit(
        &rig,
        "DROP TABLE plant; CREATE TABLE plant (soil text, name text, id bigint PRIMARY KEY);
         INSERT INTO plant VALUES ('peat', 'sedge', 2), ('sand', 'reed', 6000000000)",
    );
    adopt(&rig);
    rig.converge();
    rig.assert_target("plant", "id, name, soil, height", &["2|sedge|peat|2", "6000000000|reed|sand|NULL"]);
}

#[test]
fn a_whole_schema_is_swapped_in() {
    let rig = evolving(&format!("{PLANT} {GREEN} CREATE TABLE green.tool (id int PRIMARY KEY);"));
    commit(&rig, "ALTER SCHEMA public RENAME TO blue; ALTER SCHEMA green RENAME TO public");
    assert_eq!(sorted_changes(&rig, "kind, table_name"), ["add_table|public.tool", "replace_table|public.plant"]);
    adopt(&rig);
    rig.source.run("UPDATE blue.plant SET height = 0; INSERT INTO tool VALUES (1); UPDATE plant SET height = 201;");
    rig.settle();
    rig.assert_equal();
    rig.assert_target("plant", COLUMNS, &["5|reed|201"]);
}

#[test]
fn a_whole_schema_is_swapped_in_under_a_listed_table() {
    let rig = listed(&format!("{PLANT} {GREEN}"));
    commit(&rig, "DROP SCHEMA public CASCADE; ALTER SCHEMA green RENAME TO public");
    assert_eq!(rig.pending("kind, table_name"), ["replace_table|public.plant"]);
    adopt(&rig);
    rig.converge();
}

#[test]
fn adopting_a_table_goes_on_writing_a_column_under_its_kept_name() {
    let rig = evolving(PLANT);
    rig.source.run("ALTER TABLE plant RENAME name TO label");
    rig.park();
    rig.approve("action => 'keep'");
    rig.source.run("ALTER TABLE plant ALTER id TYPE int USING id + 10");
    rig.park();
    rig.approve("action => 'adopt', confirm => true");
    rig.converge();
    rig.assert_target("plant", "id, name, height", &["11|fern|40", "12|moss|2"]);
}
