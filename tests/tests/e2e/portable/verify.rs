//! `verify` finds just what differs while the application writes, and `resync` mends it.

use datasync_tests::{AnyTarget, Load, Rig, Setup, portable, statements_in};

use crate::fixtures::{LETTER, SPOKEN};

fn letters(rows: u32) -> Setup {
    Setup::new(&format!(
        "{LETTER} INSERT INTO letter SELECT n, repeat('x', n % 4 * 1500) FROM generate_series(1, {rows}) n;"
    ))
}

/// Moves, rewrites, deletes and inserts rows, but none with a key under 10.
fn busy(rig: &Rig<AnyTarget>) -> Load {
    Load::start(&rig.source, |n| {
        let id = n * 37 % 290 + 10;
        format!(
            "UPDATE letter SET reads = reads + 1, id = -id WHERE abs(id) = {id};
             DELETE FROM letter WHERE id = {next}; INSERT INTO letter SELECT {id}, 'new' WHERE NOT EXISTS (SELECT FROM letter WHERE abs(id) = {id})",
            next = id + 7
        )
    })
}

fn verify(rig: &Rig<AnyTarget>, table: &str) -> (String, Vec<String>) {
    let job = rig.run_job("verify", &format!("'{table}'"));
    let counts = rig.view("rows_differing, rows_missing, rows_extra, rows_changed", "jobs", &format!("AND id = {job}"));
    (counts.concat(), rig.view("problem, key, columns", "differences", &format!("AND job = {job} ORDER BY 1, 2")))
}

portable! {
    fn exactly_the_planted_differences_are_found_under_load(sink) {
        let rig = letters(300).start_on(sink);
        rig.tamper("DELETE FROM letter WHERE id IN (1, 2)");
        rig.tamper("UPDATE letter SET reads = 77 WHERE id = 3");
        rig.tamper("UPDATE letter SET body = NULL, reads = 1 WHERE id = 5");
        rig.tamper("INSERT INTO letter (id, reads) VALUES (0, 0), (9000, 0)");
        rig.call("alter_sync", "copy_rate => 400");
        let load = busy(&rig);
        let (counts, listed) = verify(&rig, "letter");
        assert_eq!(counts, "6|2|2|2", "{listed:?}");
        assert_eq!(listed, [
            r#"changed|{"id": "3"}|{reads}"#,
            r#"changed|{"id": "5"}|{body,reads}"#,
            r#"extra|{"id": "0"}|NULL"#,
            r#"extra|{"id": "9000"}|NULL"#,
            r#"missing|{"id": "1"}|NULL"#,
            r#"missing|{"id": "2"}|NULL"#,
        ]);
        assert!(rig.delivered("letter", "id").contains(&"9000".to_owned()), "it wrote");

        rig.call("alter_sync", "copy_rate => 0");
        assert_eq!(rig.wait_job(&rig.source.value(statements_in(&rig.status("detail"))[0])), "done");
        assert_eq!(verify(&rig, "letter").0, "0|0|0|0");
        load.finish();
        rig.converge();
        assert_eq!(rig.status("health"), "ok");
    }

    fn it_goes_on_after_a_crash_and_counts_nothing_twice(sink) on postgres {
        let rig = letters(300).start_on(sink);
        rig.tamper("UPDATE letter SET reads = 1 WHERE id % 2 = 0; INSERT INTO letter (id) VALUES (0)");
        rig.call("alter_sync", "copy_rate => 300");
        let job = rig.call("verify", "'letter'");
        rig.until("jobs", "kind = 'verify' AND rows_read > 0");
        rig.sidecar.restart();
        assert_eq!(rig.wait_job(&job), "done");
        let shown = rig.view("rows_read, percent_done, detail", "jobs", "AND kind = 'verify'");
        assert_eq!(shown, ["300|100|0 missing, 1 extra, 150 changed"]);
        assert_eq!(rig.view("count(*)", "differences", ""), ["100"]);
    }

    fn other_types_and_another_collation_raise_no_false_alarm(sink) on postgres {
        let rig = Setup::new(
            r#"CREATE TABLE word (word text COLLATE "C" PRIMARY KEY, n numeric(4,1), r real, c char(4), j json);
               INSERT INTO word SELECT chr(65 + n % 2 * 32 + n % 26) || n, n, 0.1, 'a', '[ 1]' FROM generate_series(1, 90) n;"#,
        )
        .target_script(&format!("{SPOKEN} CREATE TABLE word (word text COLLATE spoken PRIMARY KEY, n numeric(9,3), r float8, c text, j json)"))
        .define_on(sink);
        rig.launch();
        rig.sync();
        rig.call("alter_sync", "copy_rate => 120");
        assert_eq!(verify(&rig, "word").0, "0|0|0|0");
        rig.tamper("INSERT INTO word VALUES ('m'); UPDATE word SET j = '[1]' WHERE n = 7");
        assert_eq!(verify(&rig, "word").0, "2|0|1|1");
    }

    fn a_keyless_table_is_compared_with_its_duplicates(sink) on postgres {
        let rig = Setup::new("CREATE TABLE tick (n int); INSERT INTO tick VALUES (1), (1), (1), (NULL);").start_on(sink);
        assert_eq!(verify(&rig, "tick").0, "0|0|0|0");
        rig.tamper("UPDATE tick SET n = NULL WHERE ctid = '(0,1)'");
        let (counts, listed) = verify(&rig, "tick");
        assert_eq!((counts.as_str(), listed.concat().as_str()), ("2|1|1|0", r#"extra|{"n": null}|NULLmissing|{"n": "1"}|NULL"#));
    }

    fn a_job_can_be_cancelled_and_holds_up_neither_wait_nor_a_backfill(sink) on postgres {
        let rig = letters(300).settings("policy => 'widen', evolve_schema => true").start_on(sink);
        rig.call("alter_sync", "copy_rate => 4");
        let job = rig.call("verify", "'letter'");
        rig.until("jobs", "kind = 'verify' AND rows_read > 0");
        rig.sync();
        let backfill = rig.call("backfill", "'letter'");
        rig.until("jobs", "kind = 'backfill' AND rows_read > 0");
        for id in [&job, &backfill] {
            rig.source.run(&format!("SELECT datasync.cancel_job({id})"));
            assert_eq!(rig.wait_job(id), "failed");
        }
        rig.source.error(&format!("SELECT datasync.cancel_job({job})")).assert_mentions("has ended");
        rig.converge();
        assert_eq!(rig.status("health"), "ok");
    }
}
