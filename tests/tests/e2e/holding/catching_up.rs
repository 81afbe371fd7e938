//! What happens to a table while it is held is applied in order afterwards.

use datasync_tests::{Setup, portable};

use super::{AT_ONCE, assert_forgotten, held};
use crate::garden::{BLOOM, HARVEST, PLANT, REPLACE_PLANT, WEEDING, commit};
use crate::unattended::UNATTENDED;

portable! {
    fn changes_are_decided_meanwhile_and_nothing_is_applied_until_all_are(sink) {
        let rig = Setup::new(PLANT).settings(AT_ONCE).start_on(sink);
        for sql in [
            "ALTER TABLE plant RENAME name TO genus",
            "TRUNCATE plant; INSERT INTO plant VALUES (3, 'iris', 70), (4, 'rue', 50)",
            "ALTER TABLE plant ADD soil text, ALTER id TYPE bigint; UPDATE plant SET id = 5e9, soil = 'peat' WHERE id = 4",
            "ALTER TABLE plant DROP height",
        ] {
            commit(&rig, sql);
        }
        for (kind, arguments) in [("rename_column", ""), ("truncate", "action => 'mirror', confirm => true"), ("drop_column", "")] {
            assert_eq!(held(&rig), "plant");
            rig.assert_target("plant", "id, name, height", &["1|fern|40", "2|moss|2"]);
            let id = rig.view("id", "pending_approvals", &format!("AND kind = '{kind}'")).concat();
            rig.source.run(&format!("SELECT datasync.approve({id}{}{arguments})", if arguments.is_empty() { "" } else { ", " }));
        }
        rig.converge();
        rig.assert_target("plant", "id, name, height, soil", &["3|iris|NULL|NULL", "5000000000|rue|NULL|peat"]);
        assert!(rig.status("detail").contains("plant.height may lack what was written while the table was held"));
        assert_forgotten(&rig);
    }

    fn partitions_and_jobs_keep_their_order(sink) {
        let rig = Setup::new(HARVEST).settings(AT_ONCE).settings("on_truncate => 'mirror'").start_on(sink);
        rig.call("hold_table", "'harvest'");
        rig.source.run("ALTER TABLE harvest ATTACH PARTITION shed.harvest_3 FOR VALUES IN (3)");
        let verify = rig.call("verify", "'harvest'");
        rig.source.run("DROP TABLE shed.harvest_1; INSERT INTO harvest VALUES (3, 'pea', 4); UPDATE harvest SET season = 3 WHERE season = 2");
        assert_eq!(held(&rig), "harvest");
        assert_eq!(rig.view("state", "jobs", &format!("AND id = {verify}")), ["queued"]);
        rig.assert_target("harvest", "season, crop, kg", &["1|kale|10", "2|leek|20"]);
        rig.call("release_table", "'harvest'");
        rig.converge();
        assert_eq!((rig.wait_job(&verify), rig.status("health")), ("done".into(), "ok".into()));
    }

    fn a_large_value_that_changed_in_the_hold_arrives_though_its_row_moves_afterwards(sink) {
        let large = |seed| format!("(SELECT string_agg(md5((n * {seed})::text), '') FROM generate_series(1, 200) n)");
        let rig = Setup::new(PLANT).start_on(sink);
        rig.source.run(&format!("UPDATE plant SET name = {}", large(1)));
        rig.call("hold_table", "'plant'");
        rig.source.run(&format!("UPDATE plant SET name = {}", large(2)));
        assert_eq!(held(&rig), "plant");
        commit(&rig, "SELECT datasync.release_table('dw', 'plant')");
        rig.source.run("UPDATE plant SET id = id - 10");
        rig.converge();
    }
}

#[test]
fn a_table_that_is_replaced_leaves_its_old_rows_and_says_that_they_are_incomplete() {
    let rig = Setup::new(PLANT).settings(AT_ONCE).settings("auto_create_table => true").start();
    rig.call("hold_table", "'plant'");
    rig.source.run("UPDATE plant SET height = 0");
    commit(&rig, REPLACE_PLANT);
    assert_eq!(held(&rig), "plant");
    let aside = format!("plant_before_{}", rig.oldest_pending());
    rig.approve("");
    rig.call("release_table", "'plant'");
    rig.converge();
    assert_eq!(rig.delivered(&aside, "height"), ["2", "40"]);
    assert!(rig.status("detail").starts_with(&format!("The retained rows of public.{aside} may lack")));
    assert_forgotten(&rig);
}

#[test]
fn what_is_dropped_before_its_table_has_caught_up_is_said_to_be_incomplete() {
    for (schema, table, column) in [(PLANT, "plant", "height"), (WEEDING, "weeding", "weeds")] {
        for (dropping, remark) in [
            (format!("DROP TABLE {table}"), format!("The retained rows of public.{table} may lack")),
            (format!("ALTER TABLE {table} DROP {column}"), format!("Retained column public.{table}.{column} may lack")),
        ] {
            let rig = Setup::new(schema).start();
            rig.call("hold_table", &format!("'{table}'"));
            rig.source.run(&format!("UPDATE {table} SET {column} = 0"));
            assert_eq!(held(&rig), table);
            // Its job can't read the table until the lock is gone.
            let mut migration = rig.source.connect();
            migration.run(&format!("BEGIN; LOCK {table}"));
            rig.call("release_table", &format!("'{table}'"));
            rig.source.until_value("SELECT count(*) FROM datasync.jobs WHERE state = 'running'", "1");
            migration.run(&format!("{dropping}; COMMIT"));
            rig.approve("");
            rig.sync();
            assert!(rig.status("detail").contains(&remark), "{}", rig.status("detail"));
        }
    }
}

#[test]
fn a_table_whose_keys_cannot_be_noted_is_read_again() {
    let long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 70) n)";
    for (schema, table, writes) in [
        (
            WEEDING,
            "weeding",
            "UPDATE weeding SET weeds = 0 WHERE bed = 'east'; DELETE FROM weeding WHERE bed = 'west'".to_owned(),
        ),
        (
            "CREATE TABLE tag (name text PRIMARY KEY); INSERT INTO tag VALUES ('a')",
            "tag",
            format!("UPDATE tag SET name = {long}"),
        ),
    ] {
        let rig = Setup::new(schema).start();
        rig.call("hold_table", &format!("'{table}'"));
        rig.source.run(&writes);
        assert_eq!((held(&rig).as_str(), rig.source.count("datasync.held_key")), (table, 0));
        rig.call("release_table", &format!("'{table}'"));
        rig.converge();
        assert_eq!(rig.view("kind", "jobs", "ORDER BY id"), ["copy", "resync"]);
    }
}

#[test]
fn so_is_one_with_too_many_and_no_more_are_noted() {
    let rig = Setup::new(PLANT).start();
    rig.call("hold_table", "'plant'");
    rig.source.run("UPDATE datasync.hold SET keys = 999999; DELETE FROM plant");
    held(&rig);
    rig.source.run("INSERT INTO plant SELECT generate_series(2, 9)");
    held(&rig);
    assert_eq!(rig.source.count("datasync.held_key"), 2);
    rig.call("release_table", "'plant'");
    rig.converge();
    assert_forgotten(&rig);
}

#[test]
fn a_table_that_takes_a_held_ones_name_waits_for_it() {
    let rig = Setup::new(&format!("{PLANT} {BLOOM}")).settings(UNATTENDED).start();
    rig.call("hold_table", "'plant'");
    for sql in
        ["ALTER TABLE plant RENAME TO spare", "ALTER TABLE bloom RENAME TO plant", "ALTER TABLE spare RENAME TO bloom"]
    {
        rig.source.run(sql);
    }
    rig.source.run("DELETE FROM plant WHERE id = 1");
    assert_eq!(held(&rig), "bloom plant");
    rig.call("release_table", "'bloom'");
    rig.converge();
    rig.assert_target("plant", "id, shade", &["2|white"]);
}

#[test]
fn ddl_that_is_the_dbas_to_run_is_awaited_step_by_step() {
    let rig = Setup::new(PLANT).settings("hold_after => '0'").start();
    rig.source.run("ALTER TABLE plant RENAME height TO cm");
    rig.source.run("ALTER TABLE plant ALTER cm TYPE bigint; UPDATE plant SET cm = 5e9");
    assert_eq!(held(&rig), "plant");
    rig.approve("action => 'rename'");
    rig.approve("");
    assert_eq!((held(&rig), rig.status("next_step")), ("plant".into(), "SELECT datasync.target_ddl('dw');".into()));
    rig.fit_target();
    rig.converge();
}

#[test]
fn recover_meets_a_held_tables_changes_again_and_leaves_a_persons_hold() {
    let rig = Setup::new(&format!("{PLANT} {BLOOM}")).settings(AT_ONCE).start();
    rig.call("hold_table", "'bloom'");
    rig.source.run("ALTER TABLE plant RENAME name TO genus; DELETE FROM plant WHERE id = 1; DELETE FROM bloom");
    assert_eq!(held(&rig), "bloom plant");
    rig.call("recover", "confirm => true");
    assert_eq!((held(&rig), rig.delivered("bloom", "id").len()), ("bloom plant".into(), 2));
    rig.approve("");
    rig.call("release_table", "'bloom'");
    rig.converge();
    assert_forgotten(&rig);
}

#[test]
fn removing_the_table_or_dropping_the_sync_forgets_its_keys() {
    for (function, arguments) in [("remove_table", "'plant'"), ("drop_sync", "")] {
        let rig = Setup::new(PLANT).start();
        rig.call("hold_table", "'plant'");
        rig.source.run("DELETE FROM plant");
        held(&rig);
        rig.call(function, arguments);
        assert_forgotten(&rig);
    }
}

#[test]
fn a_rewrite_that_keeps_the_type_is_decided_once() {
    for column in ["height", "id"] {
        let rig = Setup::new(PLANT).settings(AT_ONCE).start();
        commit(&rig, &format!("ALTER TABLE plant ALTER {column} TYPE int USING {column} * 10"));
        assert_eq!(held(&rig), "plant");
        rig.approve("action => 'adopt', confirm => true");
        rig.converge();
        // This wait compares the live table with the shape that the hold has left.
        rig.sync();
        assert_eq!(
            (rig.changes("status"), rig.source.count("datasync.jobs WHERE kind = 'resync'")),
            (vec!["applied".into()], 0)
        );
    }
}

#[test]
fn ddl_that_a_person_must_run_finds_the_columns_that_earlier_changes_add() {
    let rig = Setup::new(PLANT).settings(AT_ONCE).start();
    rig.call("hold_table", "'plant'");
    commit(&rig, "ALTER TABLE plant ADD soil int");
    commit(&rig, "ALTER TABLE plant ALTER soil TYPE text USING 'peat'");
    assert_eq!(held(&rig), "plant");
    rig.approve("action => 'adopt', confirm => true");
    rig.call("release_table", "'plant'");
    rig.source.until("SELECT detail ~ 'run this at the target' FROM datasync.status");
    rig.target.until("SELECT count(*) = 1 FROM information_schema.columns WHERE column_name = 'soil'");
    let detail = rig.status("detail");
    rig.target.run(detail.split_once("run this at the target:").unwrap().1.split_inclusive(';').next().unwrap());
    rig.source.until("SELECT count(*) = 0 FROM datasync.hold");
    rig.converge();
}

#[test]
fn ddl_that_a_person_must_run_does_not_undo_what_an_earlier_change_needs() {
    let rig = Setup::new(PLANT).settings(AT_ONCE).start();
    for ty in ["date USING '2024-05-01'", "boolean USING true"] {
        commit(&rig, &format!("ALTER TABLE plant ALTER height TYPE {ty}"));
    }
    assert_eq!(held(&rig), "plant");
    for _ in 0..2 {
        rig.approve("action => 'adopt', confirm => true");
    }
    for ty in ["date", "boolean"] {
        rig.source.until(&format!("SELECT detail ~ 'run this at the target: .* TYPE {ty}' FROM datasync.status"));
        rig.sync_the_rest();
        let detail = rig.status("detail");
        rig.target.run(detail.split_once("run this at the target:").unwrap().1.split_inclusive(';').next().unwrap());
    }
    rig.source.until("SELECT count(*) = 0 FROM datasync.hold");
    rig.converge();
}

#[test]
fn a_truncation_empties_the_table_that_a_person_has_set_aside_meanwhile() {
    let narrower = "DROP TABLE plant; CREATE TABLE plant (id int PRIMARY KEY); INSERT INTO plant VALUES (5)";
    for ddl in [REPLACE_PLANT, narrower] {
        let rig = Setup::new(PLANT).settings("hold_after => '0'").start();
        rig.source.run("TRUNCATE plant");
        assert_eq!(held(&rig), "plant");
        commit(&rig, ddl);
        assert_eq!(held(&rig), "plant");
        rig.approve("action => 'mirror', confirm => true");
        let replacement = rig.oldest_pending();
        rig.approve("action => 'set_aside'");
        rig.sync_the_rest();
        rig.source.until("SELECT next_step ~ 'target_ddl' FROM datasync.status");
        rig.fit_target();
        // The call has the sidecar look at the target at once.
        rig.wait();
        rig.source.until("SELECT count(*) = 0 FROM datasync.hold");
        rig.converge();
        assert_eq!(rig.delivered(&format!("plant_before_{replacement}"), "id"), [""; 0]);
    }
}
