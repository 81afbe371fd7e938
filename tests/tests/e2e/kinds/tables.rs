//! Tables that are added, renamed, replaced or dropped, or get another key.

use datasync_tests::Case;

use crate::garden::{BLOOM, HARVEST, PLANT, REPLACE_PLANT, WEEDING};

const COLUMNS: &str = "id, name, height";
const UNTOUCHED: &[&str] = &["1|fern|40", "2|moss|2"];
const REPLACEMENT: &[&str] = &["2|sedge|61", "5|reed|200"];
const MOVED_ON: &[&str] = &["1|fern|41", "3|iris|70"];
const RENUMBERED: &[&str] = &["2|fern|40", "3|moss|2"];

fn rekeyed() -> Case {
    Case::on(PLANT)
        .change(
            "ALTER TABLE plant DROP CONSTRAINT plant_pkey, ADD PRIMARY KEY (id, name);
             INSERT INTO plant VALUES (1, 'iris', 70)",
        )
        .expect("change_key|breaking|needs_ddl|set_aside,new_table,adopt")
        .elsewhere("needs_ddl|set_aside,new_table")
}

fn renumbered() -> Case {
    Case::on(PLANT)
        .change("ALTER TABLE plant ALTER id TYPE int USING id + 1")
        .expect("change_key|breaking|needs_ddl|set_aside,new_table,adopt")
}

fn created() -> Case {
    Case::on(PLANT)
        .change("CREATE TABLE tool (id int PRIMARY KEY, name text); INSERT INTO tool VALUES (1, 'hoe')")
        .later("INSERT INTO tool VALUES (2, 'rake')")
        .expect("add_table|compatible|needs_ddl|add")
}

/// `plant` is retained at the target, and then comes back as another table.
fn created_again() -> Case {
    Case::on(&format!("{PLANT} {BLOOM}"))
        .earlier("DROP TABLE plant")
        .change(
            "CREATE TABLE plant (id int PRIMARY KEY, name text, height int);
             INSERT INTO plant VALUES (2, 'sedge', 61), (5, 'reed', 200)",
        )
        .expect("add_table|compatible|conflict|set_aside,new_table,adopt")
}

fn renamed() -> Case {
    Case::on(PLANT)
        .change(
            "UPDATE plant SET height = 41 WHERE id = 1;
             ALTER TABLE plant RENAME TO flora;
             DELETE FROM flora WHERE id = 2;
             INSERT INTO flora VALUES (3, 'iris', 70)",
        )
        .expect("rename_table|breaking|fits|keep,rename")
}

fn replaced() -> Case {
    Case::on(PLANT)
        .change(REPLACE_PLANT)
        .later("UPDATE plant SET height = 61 WHERE id = 2")
        .expect("replace_table|breaking|needs_ddl|set_aside,new_table,adopt")
}

fn dropped() -> Case {
    Case::on(&format!("{PLANT} {BLOOM}"))
        .change("UPDATE plant SET height = 41 WHERE id = 1; DROP TABLE plant; DELETE FROM bloom WHERE id = 1")
        .expect("drop_table|breaking|fits|retain,drop")
        .target("bloom", "id, shade", &["2|white"])
}

cases! {
    key_set_aside on postgres, bigquery: rekeyed()
        .decide("set_aside")
        .target("plant_before_#", COLUMNS, UNTOUCHED)
        .target("plant", COLUMNS, &["1|fern|40", "1|iris|70", "2|moss|2"]);

    key_to_a_new_table: rekeyed()
        .decide("new_table")
        .target("plant", COLUMNS, UNTOUCHED)
        .target("plant_v2", COLUMNS, &["1|fern|40", "1|iris|70", "2|moss|2"]);

    key_to_a_new_table_of_a_given_name on postgres: rekeyed()
        .decide("new_table")
        .with("target => 'archive.flora'")
        .target("plant", COLUMNS, UNTOUCHED)
        .target("archive.flora", COLUMNS, &["1|fern|40", "1|iris|70", "2|moss|2"]);

    key_changed_at_the_target_first on postgres: rekeyed()
        .target_first("ALTER TABLE plant DROP CONSTRAINT plant_pkey, ADD PRIMARY KEY (id, name)")
        .decide("adopt")
        .target("plant", COLUMNS, &["1|fern|40", "1|iris|70", "2|moss|2"]);

    key_rejected: rekeyed().decide("reject").target("plant", COLUMNS, UNTOUCHED).no_target("plant_v2");

    key_rewritten: renumbered()
        .decide("new_table")
        .target("plant", COLUMNS, UNTOUCHED)
        .target("plant_v2", COLUMNS, RENUMBERED);

    key_rewritten_and_adopted: renumbered().decide("adopt").target("plant", COLUMNS, RENUMBERED).no_target("plant_v2");

    key_rewritten_between_rows: renumbered()
        .change(
            "INSERT INTO plant VALUES (7, 'iris', 70);
             ALTER TABLE plant ALTER id TYPE int USING id + 1;
             DELETE FROM plant WHERE id = 2")
        .decide("adopt")
        .target("plant", COLUMNS, &["3|moss|2", "8|iris|70"]);

    key_dropped on postgres: rekeyed()
        .decide("new_table")
        .change("ALTER TABLE plant DROP CONSTRAINT plant_pkey; INSERT INTO plant TABLE plant")
        .later("UPDATE plant SET height = 3 WHERE id = 2")
        .target("plant", COLUMNS, UNTOUCHED)
        .target("plant_v2", COLUMNS, &["1|fern|40", "1|fern|40", "2|moss|3", "2|moss|3"]);

    key_gained_and_adopted on postgres: Case::on(WEEDING)
        .change("DELETE FROM weeding WHERE ctid = '(0,1)'; ALTER TABLE weeding ADD PRIMARY KEY (bed)")
        .later("UPDATE weeding SET weeds = 0 WHERE bed = 'east'")
        .expect("change_key|breaking|needs_ddl|set_aside,new_table,adopt")
        .decide("adopt")
        .target("weeding", "bed, weeds", &["east|0", "west|8"]);

    key_of_a_partitioned_table: Case::on(HARVEST)
        .change("ALTER TABLE harvest DROP CONSTRAINT harvest_pkey, ADD PRIMARY KEY (season, kg)")
        .later("INSERT INTO harvest VALUES (1, 'kale', 11)")
        .expect("change_key|breaking|needs_ddl|set_aside,new_table,adopt")
        .elsewhere("needs_ddl|set_aside,new_table")
        .decide("new_table")
        .target("harvest_v2", "season, crop, kg", &["1|kale|10", "1|kale|11", "2|leek|20"]);

    add: created().target("tool", "id, name", &["1|hoe", "2|rake"]);

    add_under_another_name: created()
        .with("target => 'implement'")
        .target("implement", "id, name", &["1|hoe", "2|rake"])
        .no_target("tool");

    add_at_the_target_first on postgres: created()
        .target_first("CREATE TABLE tool (id bigint PRIMARY KEY, name text)")
        .expect("add_table|compatible|fits|add")
        .target("tool", "id, name", &["1|hoe", "2|rake"]);

    add_rejected: created().decide("reject").no_target("tool");

    add_sets_a_retained_table_aside on postgres, bigquery: created_again()
        .decide("set_aside")
        .target("plant_before_#", COLUMNS, UNTOUCHED)
        .target("plant", COLUMNS, REPLACEMENT);

    add_beside_a_retained_table: created_again()
        .decide("new_table")
        .target("plant", COLUMNS, UNTOUCHED)
        .target("plant_v2", COLUMNS, REPLACEMENT);

    add_adopts_a_retained_table: created_again()
        .decide("adopt")
        .target("plant", COLUMNS, REPLACEMENT)
        .no_target("plant_v2");

    rename_kept: renamed().target("plant", COLUMNS, MOVED_ON).no_target("flora");

    rename_renamed on postgres, bigquery: renamed()
        .decide("rename")
        .target("flora", COLUMNS, MOVED_ON)
        .no_target("plant");

    rename_renamed_to_a_given_name on postgres: renamed()
        .decide("rename")
        .with("target => 'archive.green'")
        .target("archive.green", COLUMNS, MOVED_ON)
        .no_target("plant");

    rename_at_the_target_first on postgres: renamed()
        .target_first("ALTER TABLE plant RENAME TO flora")
        .expect("rename_table|breaking|fits|rename,keep")
        .target("flora", COLUMNS, MOVED_ON)
        .no_target("plant");

    rename_into_another_schema on postgres: renamed()
        .change("CREATE SCHEMA attic; ALTER TABLE plant SET SCHEMA attic; DELETE FROM attic.plant WHERE id = 2")
        .decide("rename")
        .target("attic.plant", COLUMNS, &["1|fern|40"])
        .no_target("public.plant");

    replace_set_aside on postgres, bigquery: replaced()
        .decide("set_aside")
        .target("plant_before_#", COLUMNS, UNTOUCHED)
        .target("plant", COLUMNS, REPLACEMENT);

    replace_to_a_new_table: replaced()
        .decide("new_table")
        .target("plant", COLUMNS, UNTOUCHED)
        .target("plant_v2", COLUMNS, REPLACEMENT);

    replace_adopted: replaced().decide("adopt").target("plant", COLUMNS, REPLACEMENT).no_target("plant_v2");

    replace_rejected: replaced().decide("reject").target("plant", COLUMNS, UNTOUCHED).no_target("plant_v2");

    replace_a_keyless_table on postgres: Case::on(WEEDING)
        .change(
            "DROP TABLE weeding;
             CREATE TABLE weeding (bed text, weeds int);
             INSERT INTO weeding VALUES ('east', 5), ('south', 1), ('south', 1)")
        .expect("replace_table|breaking|needs_ddl|set_aside,new_table,adopt")
        .decide("adopt")
        .target("weeding", "bed, weeds", &["east|5", "south|1", "south|1"]);

    replace_with_a_partitioned_table: replaced()
        .change(
            "DROP TABLE plant;
             CREATE TABLE plant (id int PRIMARY KEY, name text, height int) PARTITION BY HASH (id);
             CREATE TABLE plant_0 PARTITION OF plant FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE plant_1 PARTITION OF plant FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             INSERT INTO plant VALUES (2, 'sedge', 60), (5, 'reed', 200)")
        .decide("adopt")
        .target("plant", COLUMNS, REPLACEMENT);

    drop_retained: dropped().target("plant", COLUMNS, &["1|fern|41", "2|moss|2"]);

    drop_dropped: dropped().decide("drop").no_target("plant");

    drop_at_the_target_first on postgres: dropped().target_first("DROP TABLE plant").no_target("plant");

    drop_a_partitioned_table: Case::on(HARVEST)
        .change("INSERT INTO harvest VALUES (2, 'pea', 4); DROP TABLE harvest")
        .expect("drop_table|breaking|fits|retain,drop")
        .target("harvest", "season, crop, kg", &["1|kale|10", "2|leek|20", "2|pea|4"]);
}
