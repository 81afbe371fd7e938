//! Columns that are added, dropped, renamed or relaxed.

use datasync_tests::Case;

use crate::garden::{HARVEST, PLANT, WEEDING};

fn added() -> Case {
    Case::on(PLANT).change(
        "UPDATE plant SET height = 41 WHERE id = 1;
         ALTER TABLE plant ADD soil text;
         INSERT INTO plant VALUES (3, 'iris', 70, 'clay')",
    )
}

fn added_not_null() -> Case {
    Case::on(PLANT)
        .change(
            "INSERT INTO plant VALUES (3, 'iris', 70);
             ALTER TABLE plant ADD pots int NOT NULL DEFAULT 1;
             INSERT INTO plant VALUES (4, 'rue', 50, 6)",
        )
        .expect("add_column|breaking|needs_ddl|add")
}

/// `height` is retained at the target, and then comes back as another column.
fn added_again() -> Case {
    Case::on(PLANT)
        .earlier("ALTER TABLE plant DROP height")
        .change("ALTER TABLE plant ADD height int; UPDATE plant SET height = 7 WHERE id = 2")
        .expect("add_column|compatible|conflict|set_aside,new_column,adopt")
}

fn dropped() -> Case {
    Case::on(PLANT).change(
        "INSERT INTO plant VALUES (3, 'iris', 70);
         ALTER TABLE plant DROP height;
         UPDATE plant SET name = 'bracken' WHERE id = 1;
         INSERT INTO plant VALUES (4, 'rue')",
    )
}

fn renamed() -> Case {
    Case::on(PLANT)
        .change(
            "INSERT INTO plant VALUES (3, 'iris', 70);
             ALTER TABLE plant RENAME name TO label;
             UPDATE plant SET label = 'bracken' WHERE id = 1",
        )
        .expect("rename_column|breaking|fits|keep,rename,new_column")
}

fn relaxed() -> Case {
    Case::on(&format!("{PLANT} ALTER TABLE plant ALTER height SET NOT NULL;"))
        .change("ALTER TABLE plant ALTER height DROP NOT NULL; UPDATE plant SET height = NULL WHERE id = 2")
        .target("plant", "id, name, height", &["1|fern|40", "2|moss|NULL"])
}

const WITH_SOIL: &[&str] = &["1|fern|41|NULL", "2|moss|2|NULL", "3|iris|70|clay"];
const WITHOUT_HEIGHT: &[&str] = &["1|bracken", "2|moss", "3|iris", "4|rue"];
const HEIGHT_RETAINED: &[&str] = &["1|bracken|40", "2|moss|2", "3|iris|70", "4|rue|NULL"];
const RELABELLED: &[&str] = &["1|bracken|40", "2|moss|2", "3|iris|70"];

cases! {
    add: added()
        .expect("add_column|compatible|needs_ddl|add")
        .target("plant", "id, name, height, soil", WITH_SOIL);

    add_under_another_name on postgres: added()
        .expect("add_column|compatible|needs_ddl|add")
        .with("target => 'Soil type'")
        .target("plant", "id, name, height, Soil type", WITH_SOIL);

    add_at_the_target_first on postgres: added()
        .target_first("ALTER TABLE plant ADD soil text")
        .expect("add_column|compatible|fits|add")
        .target("plant", "id, name, height, soil", WITH_SOIL);

    add_rejected: added()
        .expect("add_column|compatible|needs_ddl|add")
        .decide("reject")
        .target("plant", "id, name, height", &["1|fern|41", "2|moss|2", "3|iris|70"]);

    add_beside_a_target_column_of_another_type on postgres: added()
        .target_first("ALTER TABLE plant ADD soil int")
        .expect("add_column|compatible|conflict|new_column,set_aside,adopt")
        .target("plant", "id, name, height, soil_v2, soil",
                &["1|fern|41|NULL|NULL", "2|moss|2|NULL|NULL", "3|iris|70|clay|NULL"]);

    add_with_a_default_and_a_backfill: Case::on(PLANT)
        .change("ALTER TABLE plant ADD pots int DEFAULT 1; ALTER TABLE plant ALTER pots SET DEFAULT 9")
        .later("INSERT INTO plant VALUES (3, 'iris', 70)")
        .expect("add_column|compatible|needs_ddl|add")
        .with("backfill => true")
        .target("plant", "id, name, height, pots", &["1|fern|40|1", "2|moss|2|1", "3|iris|70|9"]);

    add_not_null: added_not_null()
        .target("plant", "id, name, height, pots", &["1|fern|40|1", "2|moss|2|1", "3|iris|70|1", "4|rue|50|6"]);

    add_not_null_without_a_backfill: added_not_null()
        .with("backfill => false")
        .only_evolving()
        .differs()
        .target("plant", "id, name, height, pots",
                &["1|fern|40|NULL", "2|moss|2|NULL", "3|iris|70|NULL", "4|rue|50|6"]);

    add_not_null_to_a_keyless_table on postgres: Case::on(WEEDING)
        .change(
            "DELETE FROM weeding WHERE bed = 'west';
             ALTER TABLE weeding ADD hours int NOT NULL DEFAULT 1;
             UPDATE weeding SET hours = 3 WHERE ctid = (SELECT min(ctid) FROM weeding)")
        .expect("add_column|breaking|needs_ddl|add")
        .target("weeding", "bed, weeds, hours", &["east|5|1", "east|5|3"]);

    add_not_null_to_a_partitioned_table: Case::on(HARVEST)
        .change(
            "UPDATE harvest SET kg = 11 WHERE season = 1;
             ALTER TABLE harvest ADD boxes int NOT NULL DEFAULT 1;
             INSERT INTO harvest VALUES (2, 'pea', 4, 2)")
        .expect("add_column|breaking|needs_ddl|add")
        .target("harvest", "season, crop, kg, boxes", &["1|kale|11|1", "2|leek|20|1", "2|pea|4|2"]);

    add_sets_a_retained_column_aside on postgres, bigquery: added_again()
        .decide("set_aside")
        .target("plant", "id, name, height_before_#, height", &["1|fern|40|NULL", "2|moss|2|7"]);

    add_beside_a_retained_column: added_again()
        .decide("new_column")
        .target("plant", "id, name, height, height_v2", &["1|fern|40|NULL", "2|moss|2|7"]);

    add_beside_a_retained_column_under_a_given_name: added_again()
        .decide("new_column")
        .with("target => 'height_cm'")
        .target("plant", "id, name, height, height_cm", &["1|fern|40|NULL", "2|moss|2|7"]);

    add_beside_two_retained_columns on spanner: added_again()
        .decide("new_column")
        .earlier("ALTER TABLE plant DROP height; ALTER TABLE plant ADD height int;
                  UPDATE plant SET height = id; ALTER TABLE plant DROP height;")
        .only_evolving()
        .target("plant", "id, name, height, height_v2, height_v3", &["1|fern|40|1|NULL", "2|moss|2|2|7"]);

    add_adopts_a_retained_column: added_again()
        .decide("adopt")
        .target("plant", "id, name, height", &["1|fern|NULL", "2|moss|7"]);

    drop_retained: dropped()
        .expect("drop_column|breaking|fits|retain,drop")
        .target("plant", "id, name, height", HEIGHT_RETAINED);

    drop_retained_relaxes_the_target on postgres: dropped()
        .target_first("ALTER TABLE plant ALTER height SET NOT NULL")
        .expect("drop_column|breaking|needs_ddl|retain,drop")
        .target("plant", "id, name, height", HEIGHT_RETAINED);

    drop_dropped: dropped()
        .expect("drop_column|breaking|fits|retain,drop")
        .decide("drop")
        .target("plant", "id, name", WITHOUT_HEIGHT);

    drop_at_the_target_first on postgres: dropped()
        .target_first("ALTER TABLE plant DROP height")
        .expect("drop_column|breaking|fits|retain,drop")
        .target("plant", "id, name", WITHOUT_HEIGHT);

    drop_from_a_keyless_table on postgres: Case::on(WEEDING)
        .change(
            "INSERT INTO weeding VALUES ('north', 1);
             ALTER TABLE weeding DROP weeds;
             UPDATE weeding SET bed = 'south' WHERE bed = 'west';
             DELETE FROM weeding WHERE ctid = (SELECT min(ctid) FROM weeding WHERE bed = 'east')")
        .expect("drop_column|breaking|fits|retain,drop")
        .target("weeding", "bed, weeds", &["east|5", "north|1", "south|8"]);

    drop_from_a_partitioned_table: Case::on(HARVEST)
        .change("ALTER TABLE harvest DROP kg; UPDATE harvest SET crop = 'chard' WHERE season = 1")
        .expect("drop_column|breaking|fits|retain,drop")
        .target("harvest", "season, crop, kg", &["1|chard|10", "2|leek|20"]);

    rename_kept: renamed().target("plant", "id, name, height", RELABELLED);

    rename_renamed on postgres, bigquery: renamed().decide("rename").target("plant", "id, label, height", RELABELLED);

    rename_renamed_to_a_given_name on postgres: renamed()
        .decide("rename")
        .with("target => 'caption'")
        .target("plant", "id, caption, height", RELABELLED);

    rename_to_a_new_column: renamed()
        .change("ALTER TABLE plant RENAME name TO label; UPDATE plant SET label = 'bracken' WHERE id = 1")
        .decide("new_column")
        .target("plant", "id, name, label, height", &["1|fern|bracken|40", "2|moss|moss|2"]);

    rename_at_the_target_first on postgres: renamed()
        .target_first("ALTER TABLE plant RENAME name TO label")
        .expect("rename_column|breaking|fits|rename,keep,new_column")
        .target("plant", "id, label, height", RELABELLED);

    rename_the_key on postgres: Case::on(PLANT)
        .change(
            "UPDATE plant SET id = 8 WHERE id = 1;
             ALTER TABLE plant RENAME id TO tag;
             UPDATE plant SET tag = 9 WHERE tag = 2")
        .expect("rename_column|breaking|fits|keep,rename")
        .decide("rename")
        .target("plant", "tag, name, height", &["8|fern|40", "9|moss|2"]);

    rename_in_a_keyless_table on postgres: Case::on(WEEDING)
        .change(
            "UPDATE weeding SET weeds = 9 WHERE bed = 'west';
             ALTER TABLE weeding RENAME weeds TO pulled;
             DELETE FROM weeding WHERE pulled = 9")
        .expect("rename_column|breaking|fits|keep,rename,new_column")
        .decide("rename")
        .target("weeding", "bed, pulled", &["east|5", "east|5"]);

    relax: relaxed().expect("drop_not_null|compatible|fits|relax");

    relax_the_target_too on postgres: relaxed()
        .target_first("ALTER TABLE plant ALTER height SET NOT NULL")
        .expect("drop_not_null|compatible|needs_ddl|relax");
}
