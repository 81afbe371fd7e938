//! What migration tools do, under `target_names => 'follow'`.

use datasync_tests::{AnyTarget, Rig, Setup, Sink, Target, portable};

use super::{UNATTENDED, assert_nobody_decided, assert_same_names, assert_same_schema};
use crate::garden::{BLOOM, PLANT};

/// Runs each of `migrations` as a transaction, and gives the sync once it has caught up. It meets them one at a time, or as a backlog.
#[track_caller]
fn run(sink: Sink, schema: &str, migrations: &[&str], is_paced: bool) -> Rig<AnyTarget> {
    let rig = Setup::new(schema).settings(
        &UNATTENDED
            .replace("auto_create_table => true,", if sink.is_postgres() { "auto_create_table => true," } else { "" }),
    );
    let rig = rig.start_on(sink);
    if !is_paced {
        rig.stop();
    }
    for migration in migrations {
        rig.source.run(&format!("BEGIN; {migration}; COMMIT"));
        if is_paced {
            rig.sync();
        }
    }
    rig.start();
    rig.converge();
    assert_nobody_decided(&rig);
    assert_same_names(&rig);
    rig
}

/// Runs them both ways, and gives the sync that kept up.
#[track_caller]
fn follows(sink: Sink, schema: &str, migrations: &[&str]) -> Rig<AnyTarget> {
    drop(run(sink, schema, migrations, false));
    run(sink, schema, migrations, true)
}

/// The target columns of `plant` that were set aside from `name`.
fn asides(rig: &Rig<AnyTarget>, name: &str) -> Vec<String> {
    rig.target.columns("plant").into_iter().filter(|column| column.starts_with(&format!("{name}_before_"))).collect()
}

portable! {
    fn a_migration_its_rollback_and_the_migration_again(sink) on postgres, bigquery {
        let up = |soil| format!(
            "ALTER TABLE plant ADD soil text; UPDATE plant SET soil = '{soil}'; ALTER TABLE plant RENAME name TO genus;
             CREATE TABLE pot (id int PRIMARY KEY, soil text); INSERT INTO pot VALUES (1, '{soil}')");
        let down = "DROP TABLE pot; ALTER TABLE plant RENAME genus TO name; ALTER TABLE plant DROP soil";
        let rig = follows(sink, PLANT, &[&up("peat"), down, &up("loam")]);
        assert_eq!(rig.delivered("plant", &asides(&rig, "soil")[0]), ["peat", "peat"]);
        let retained = rig.view("target_table", "tables", "AND state = 'retained'");
        assert_eq!(rig.delivered(retained.concat().trim_start_matches("public."), "soil"), ["peat"]);
    }

    fn two_columns_trade_names(sink) on postgres, bigquery {
        let steps = ["ALTER TABLE plant RENAME name TO spare", "ALTER TABLE plant RENAME height TO name", "ALTER TABLE plant RENAME spare TO height"];
        let at_once = format!("UPDATE plant SET id = id + 10; {}; UPDATE plant SET id = id + 10", steps.join(";"));
        let rig = follows(sink, PLANT, &[&at_once]);
        rig.assert_target("plant", "id, height, name", &["21|fern|40", "22|moss|2"]);
        run(sink, PLANT, &steps, false);
    }

    fn two_tables_trade_names(sink) on postgres, bigquery {
        let steps = ["ALTER TABLE plant RENAME TO spare", "ALTER TABLE bloom RENAME TO plant", "ALTER TABLE spare RENAME TO bloom"];
        let rig = follows(sink, &format!("{PLANT} {BLOOM}"), &[steps[0], steps[1], steps[2], &steps.join(";")]);
        rig.assert_target("plant", "id, name, height", &["1|fern|40", "2|moss|2"]);
    }

    fn a_column_takes_the_place_of_another(sink) on postgres, bigquery {
        let rig = follows(sink, PLANT, &[
            "ALTER TABLE plant ADD height_cm text; UPDATE plant SET height_cm = height || ' cm'",
            "ALTER TABLE plant DROP height",
            "ALTER TABLE plant RENAME height_cm TO height; INSERT INTO plant VALUES (3, 'iris', '70 cm')",
        ]);
        let columns = format!("height, {}", asides(&rig, "height")[0]);
        assert_eq!(rig.delivered("plant", &columns), ["2 cm|2", "40 cm|40", "70 cm|NULL"]);
    }

    fn many_timestamps_gain_a_zone(sink) on postgres, bigquery {
        let each = |clause: &str| (0..3).map(|n| clause.replace('#', &n.to_string())).collect::<Vec<_>>().join(", ");
        let schema = format!("{PLANT} ALTER TABLE plant {}", each("ADD at# timestamp DEFAULT '2020-01-01 12:00'"));
        let migration = format!("SET LOCAL TimeZone = 'Asia/Tokyo'; ALTER TABLE plant {}", each("ALTER at# TYPE timestamptz"));
        let rig = follows(sink, &schema, &[&migration]);
        assert_eq!(rig.target.columns("plant").len(), 9);
        assert!(rig.delivered("plant", &asides(&rig, "at2")[0])[0].contains("12:00:00"));
    }

    fn the_key_moves_from_id_to_other_columns(sink) on postgres, bigquery {
        let rig = follows(sink, PLANT, &[
            "ALTER TABLE plant DROP id, ADD PRIMARY KEY (name, height); INSERT INTO plant VALUES ('fern', 41)",
            "ALTER TABLE plant RENAME name TO genus; UPDATE plant SET height = height + 100",
        ]);
        rig.assert_target("plant", "genus, height", &["fern|140", "fern|141", "moss|102"]);
    }

    fn an_enum_is_swapped_for_another_of_its_name(sink) on postgres, bigquery {
        let steps = [
            "ALTER TYPE shade RENAME TO shade_old; CREATE TYPE shade AS ENUM ('rose', 'white')",
            "ALTER TABLE bloom ALTER shade TYPE shade USING replace(shade::text, 'pink', 'rose')::shade",
            "DROP TYPE shade_old; INSERT INTO bloom VALUES (3, 'rose')",
        ];
        let rig = follows(sink, BLOOM, &[&steps.join(";")]);
        rig.assert_target("bloom", "id, shade", &["1|rose", "2|white", "3|rose"]);
        run(sink, BLOOM, &steps, true);
    }
}

#[test]
fn types_follow_too() {
    let rig = Setup::new(PLANT).settings(UNATTENDED).start();
    for ty in ["numeric(12,2)", "smallint", "text", "varchar(9)", "varchar(20)"] {
        rig.source.run(&format!("ALTER TABLE plant ALTER height TYPE {ty}; UPDATE plant SET id = id + 2"));
        rig.converge();
        assert_same_schema(&rig);
    }
}

#[test]
fn a_column_that_the_target_had_of_its_own_is_set_aside() {
    let rig = Setup::new(PLANT).settings(UNATTENDED).start();
    rig.target.run("ALTER TABLE plant ADD genus int NOT NULL DEFAULT 7");
    rig.source.run("ALTER TABLE plant RENAME name TO genus; INSERT INTO plant VALUES (3, 'iris')");
    rig.converge();
    assert_eq!(rig.delivered("plant", "genus, genus_before_1"), ["fern|7", "iris|NULL", "moss|7"]);
}

#[test]
fn a_name_that_a_person_has_chosen_stays() {
    let rig = Setup::new(PLANT).settings(UNATTENDED).start();
    rig.call("map_column", "'plant', 'name', 'label'");
    rig.call("alter_table", "'plant', target => 'flora'");
    rig.sync();
    rig.source.run("ALTER TABLE plant RENAME name TO genus; ALTER TABLE plant RENAME TO herb");
    rig.converge();
    rig.assert_target("flora", "id, label, height", &["1|fern|40", "2|moss|2"]);
}
