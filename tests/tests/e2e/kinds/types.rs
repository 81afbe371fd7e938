//! Columns whose type or values change.

use datasync_tests::Case;

use crate::garden::{BLOOM, HARVEST, PLANT, WEEDING};

fn widened() -> Case {
    Case::on(PLANT)
        .change(
            "UPDATE plant SET height = 41 WHERE id = 1;
             ALTER TABLE plant ALTER height TYPE bigint;
             INSERT INTO plant VALUES (3, 'kelp', 6000000000)",
        )
        .target("plant", "id, name, height", &["1|fern|41", "2|moss|2", "3|kelp|6000000000"])
}

/// The target column holds the new values.
fn rescaled() -> Case {
    Case::on(PLANT)
        .change(
            "ALTER TABLE plant ALTER height TYPE smallint USING height * 10; INSERT INTO plant VALUES (3, 'iris', 700)",
        )
        .expect("change_type|breaking|fits|keep,new_column,set_aside,retype,adopt")
}

/// The target column can't hold the new values.
fn worded() -> Case {
    Case::on(PLANT)
        .change(
            "ALTER TABLE plant ALTER height TYPE text USING height || ' cm';
        INSERT INTO plant VALUES (3, 'iris', 'tall')",
        )
        .expect("change_type|breaking|needs_ddl|set_aside,new_column,retype,adopt")
        .elsewhere("needs_ddl|set_aside,new_column")
}

fn relabelled() -> Case {
    Case::on(BLOOM)
        .change("ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'; INSERT INTO bloom VALUES (3, 'rose')")
        .expect("change_values|breaking|needs_ddl|keep,new_column,set_aside")
        .elsewhere("fits|keep,new_column,set_aside")
}

fn reshaped(change: &'static str) -> Case {
    Case::on(
        "CREATE TYPE spot AS (x int, y int);
         CREATE TABLE stake (id int PRIMARY KEY, spot spot);
         INSERT INTO stake VALUES (1, (4, 5));",
    )
    .change(change)
}

const WORDED: &[&str] = &["1|fern|40 cm", "2|moss|2 cm", "3|iris|tall"];
const WORDED_BESIDE: &[&str] = &["1|fern|40|40 cm", "2|moss|2|2 cm", "3|iris|NULL|tall"];
const RESCALED: &[&str] = &["1|fern|400", "2|moss|20", "3|iris|700"];

cases! {
    widen: widened().expect("widen_type|compatible|needs_ddl|widen").elsewhere("fits|widen");

    widen_at_the_target_first on postgres: widened()
        .target_first("ALTER TABLE plant ALTER height TYPE bigint")
        .expect("widen_type|compatible|fits|widen");

    widen_leaves_a_still_wider_target_alone on postgres: widened()
        .target_first("ALTER TABLE plant ALTER height TYPE numeric")
        .expect("widen_type|compatible|fits|widen");

    widen_the_key: Case::on(PLANT)
        .change(
            "DELETE FROM plant WHERE id = 2;
             ALTER TABLE plant ALTER id TYPE bigint;
             UPDATE plant SET id = 6000000000")
        .expect("widen_type|compatible|needs_ddl|widen")
        .elsewhere("fits|widen")
        .target("plant", "id, name, height", &["6000000000|fern|40"]);

    widen_in_a_keyless_table on postgres: Case::on(WEEDING)
        .change(
            "UPDATE weeding SET weeds = 9 WHERE bed = 'west';
             ALTER TABLE weeding ALTER weeds TYPE bigint;
             UPDATE weeding SET weeds = weeds * 1000000000 WHERE bed = 'west'")
        .expect("widen_type|compatible|needs_ddl|widen")
        .target("weeding", "bed, weeds", &["east|5", "east|5", "west|9000000000"]);

    widen_in_a_partitioned_table: Case::on(HARVEST)
        .change("ALTER TABLE harvest ALTER kg TYPE bigint; UPDATE harvest SET kg = 6000000000 WHERE season = 2")
        .expect("widen_type|compatible|needs_ddl|widen")
        .elsewhere("fits|widen")
        .target("harvest", "season, crop, kg", &["1|kale|10", "2|leek|6000000000"]);

    change_kept: rescaled().target("plant", "id, name, height", RESCALED);

    change_kept_without_a_backfill: rescaled()
        .with("backfill => false")
        .differs()
        .target("plant", "id, name, height", &["1|fern|40", "2|moss|2", "3|iris|700"]);

    change_kept_after_a_row_that_the_new_type_refuses: Case::on(PLANT)
        .change(
            "INSERT INTO plant VALUES (3, 'kelp', 90000);
             ALTER TABLE plant ALTER height TYPE smallint USING height / 10")
        .expect("change_type|breaking|fits|keep,new_column,set_aside,retype,adopt")
        .target("plant", "id, name, height", &["1|fern|4", "2|moss|0", "3|kelp|9000"]);

    change_kept_in_a_keyless_table on postgres: Case::on(WEEDING)
        .change("ALTER TABLE weeding ALTER weeds TYPE int USING weeds + 1; DELETE FROM weeding WHERE weeds = 9")
        .expect("change_type|breaking|fits|keep,new_column,set_aside,retype,adopt")
        .target("weeding", "bed, weeds", &["east|6", "east|6"]);

    change_kept_in_a_partitioned_table: Case::on(HARVEST)
        .change("ALTER TABLE harvest ALTER kg TYPE int USING kg * 2")
        .expect("change_type|breaking|fits|keep,new_column,set_aside,retype,adopt")
        .target("harvest", "season, crop, kg", &["1|kale|20", "2|leek|40"]);

    change_adopted: rescaled().decide("adopt").target("plant", "id, name, height", RESCALED);

    change_widened on postgres: Case::on(PLANT)
        .change("ALTER TABLE plant ALTER height TYPE numeric(12,1); INSERT INTO plant VALUES (3, 'iris', 0.5)")
        .expect("change_type|breaking|needs_ddl|widen,new_column,set_aside,retype,adopt")
        .target("plant", "id, name, height", &["1|fern|40.0", "2|moss|2.0", "3|iris|0.5"]);

    change_set_aside on postgres, bigquery: worded()
        .decide("set_aside")
        .target("plant", "id, name, height_before_#, height", WORDED_BESIDE);

    change_to_a_new_column: worded().decide("new_column").target("plant", "id, name, height, height_v2", WORDED_BESIDE);

    change_to_a_new_column_of_a_given_name: worded()
        .decide("new_column")
        .with("target => 'stature'")
        .target("plant", "id, name, height, stature", WORDED_BESIDE);

    change_to_a_new_column_after_a_row_of_the_old_type: Case::on(PLANT)
        .change(
            "UPDATE plant SET height = height;
             ALTER TABLE plant ALTER height TYPE date USING date '2001-01-01' + height")
        .expect("change_type|breaking|needs_ddl|set_aside,new_column,retype,adopt")
        .elsewhere("needs_ddl|set_aside,new_column")
        .decide("new_column")
        .target("plant", "id, name, height, height_v2", &["1|fern|40|2001-02-10", "2|moss|2|2001-01-03"]);

    change_retyped on postgres: worded().decide("retype").target("plant", "id, name, height", WORDED);

    change_retyped_after_a_row_of_the_old_type on postgres: Case::on(PLANT)
        .change(
            "INSERT INTO plant VALUES (3, 'orchid', 70);
             ALTER TABLE plant ALTER name TYPE int USING length(name)")
        .expect("change_type|breaking|fits|keep,new_column,set_aside,retype,adopt")
        .decide("retype")
        .target("plant", "id, name, height", &["1|4|40", "2|4|2", "3|6|70"]);

    change_at_the_target_first on postgres: worded()
        .target_first("ALTER TABLE plant ALTER height TYPE text")
        .expect("change_type|breaking|fits|keep,new_column,set_aside,retype,adopt")
        .target("plant", "id, name, height", WORDED);

    change_adopts_another_target_column on postgres: worded()
        .target_first("ALTER TABLE plant ADD stature text; UPDATE plant SET stature = 'stale';")
        .decide("adopt")
        .with("target => 'stature'")
        .target("plant", "id, name, height, stature", WORDED_BESIDE);

    change_rejected: worded()
        .decide("reject")
        .target("plant", "id, name, height", &["1|fern|40", "2|moss|2", "3|iris|NULL"]);

    label_added: Case::on(BLOOM)
        .change("UPDATE bloom SET shade = 'white'; ALTER TYPE shade ADD VALUE 'cream' BEFORE 'white'")
        .later("INSERT INTO bloom VALUES (3, 'cream')")
        .expect("add_enum_value|compatible|needs_ddl|add")
        .elsewhere("fits|add")
        .target("bloom", "id, shade", &["1|white", "2|white", "3|cream"]);

    label_added_at_the_target_first on postgres: Case::on(BLOOM)
        .target_first("ALTER TYPE shade ADD VALUE 'cream'")
        .change("ALTER TYPE shade ADD VALUE 'cream'")
        .later("INSERT INTO bloom VALUES (3, 'cream')")
        .expect("add_enum_value|compatible|fits|add")
        .target("bloom", "id, shade", &["1|pink", "2|white", "3|cream"]);

    label_renamed_and_kept: relabelled().target("bloom", "id, shade", &["1|rose", "2|white", "3|rose"]);

    label_renamed_after_a_row_with_the_old_one: relabelled()
        .change("INSERT INTO bloom VALUES (3, 'pink'); ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'")
        .target("bloom", "id, shade", &["1|rose", "2|white", "3|rose"]);

    label_renamed_at_the_target_first on postgres: relabelled()
        .target_first("ALTER TYPE shade RENAME VALUE 'pink' TO 'rose'")
        .expect("change_values|breaking|fits|keep,new_column,set_aside")
        .target("bloom", "id, shade", &["1|rose", "2|white", "3|rose"]);

    label_renamed_to_a_new_column: relabelled()
        .decide("new_column")
        .target("bloom", "id, shade, shade_v2", &["1|pink|rose", "2|white|white", "3|NULL|rose"]);

    label_renamed_and_set_aside on postgres, bigquery: relabelled()
        .decide("set_aside")
        .target("bloom", "id, shade_before_#, shade", &["1|pink|rose", "2|white|white", "3|NULL|rose"]);

    label_renamed_and_rejected: relabelled()
        .decide("reject")
        .target("bloom", "id, shade", &["1|pink", "2|white", "3|NULL"]);

    attribute_added on postgres: reshaped("ALTER TYPE spot ADD ATTRIBUTE z int; INSERT INTO stake VALUES (2, (6, 7, 8))")
        .expect("change_values|breaking|needs_ddl|set_aside,new_column")
        .target("stake", "id, spot_before_#, spot", &["1|(4,5)|(4,5,)", "2|NULL|(6,7,8)"]);

    attribute_dropped on postgres: reshaped("ALTER TYPE spot DROP ATTRIBUTE x")
        .expect("change_values|breaking|needs_ddl|set_aside,new_column")
        .target("stake", "id, spot_before_#, spot", &["1|(4,5)|(5)"]);

    attribute_exchanged: reshaped("ALTER TYPE spot DROP ATTRIBUTE x, ADD ATTRIBUTE z int")
        .expect("change_values|breaking|fits|keep,new_column,set_aside")
        .target("stake", "id, spot", &["1|(5,)"]);
}
