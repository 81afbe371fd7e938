//! Under `on_bad_value => 'quarantine'`, a row that the target refuses is left out, and all others arrive.

use datasync_tests::{AnyTarget, Rig, Setup, Sink, Target, portable};

use crate::garden::{BLOOM, PLANT, WEEDING, commit};

const QUARANTINE: &str = "on_bad_value => 'quarantine'";

fn refused<T: Target>(rig: &Rig<T>) -> Vec<String> {
    rig.view("key, reason LIKE '%short%'", "quarantine", "AND column_name IS NULL ORDER BY 1")
}

fn with_a_check(sink: Sink, rows: &str) -> Rig<AnyTarget> {
    let rig = Setup::new(&format!("{PLANT} {BLOOM} {rows}")).settings(QUARANTINE).define_on(sink);
    rig.fit_target();
    rig.target.run_ddl(&["ALTER TABLE plant ADD CONSTRAINT short CHECK (height < 100)".into()]);
    rig.launch();
    rig.sync();
    rig
}

portable! {
    fn the_rest_of_its_transaction_arrives_and_it_is_tried_again_when_it_changes(sink) on postgres, spanner {
        let rig = with_a_check(sink, "");
        commit(
            &rig,
            "INSERT INTO plant SELECT n, 'kelp', CASE n WHEN 40 THEN 9000 ELSE 1 END FROM generate_series(3, 60) n;
             UPDATE plant SET height = 500 WHERE id = 1; DELETE FROM bloom; UPDATE plant SET id = 70, height = 600 WHERE id = 2",
        );
        rig.sync();
        assert_eq!(refused(&rig), [r#"{"id": "1"}|t"#, r#"{"id": "40"}|t"#, r#"{"id": "70"}|t"#]);
        assert_eq!([rig.delivered("plant", "id").len(), rig.delivered("bloom", "id").len()], [58, 0]);
        assert_eq!(rig.status("health, detail"), "warn|Rows that the target has refused: 3; see datasync.quarantine.");
        assert!(!rig.sidecar.log().contains("9000"));
        let verify = rig.call("verify", "'plant'");
        rig.wait_job(&verify);
        assert_eq!(rig.view("rows_differing, rows_quarantined", "jobs", "AND kind = 'verify'"), ["0|3"]);

        rig.sidecar.restart();
        rig.source.run("UPDATE plant SET height = 5 WHERE id IN (1, 40); DELETE FROM plant WHERE id = 70");
        rig.converge();
        assert_eq!(rig.status("health"), "ok");
    }

    fn a_copy_leaves_it_out_and_a_backfill_tries_it_again(sink) on postgres, spanner {
        let rig = with_a_check(sink, "INSERT INTO plant SELECT n, 'kelp', n / 77 * 100 FROM generate_series(3, 77) n");
        assert_eq!((refused(&rig), rig.delivered("plant", "id").len()), (vec![r#"{"id": "77"}|t"#.to_owned()], 76));
        rig.call("backfill", "'plant'");
        rig.sync();
        assert_eq!(refused(&rig).len(), 1);
        rig.target.run_ddl(&["ALTER TABLE plant DROP CONSTRAINT short".into()]);
        rig.call("backfill", "'plant'");
        rig.converge();
        assert_eq!(refused(&rig).len(), 0);
    }
}

#[test]
fn a_large_value_that_was_refused_with_its_row_comes_when_another_column_changes() {
    let rig = with_a_check(Sink::Postgres, "");
    rig.source.run(
        "UPDATE plant SET height = 500, name = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)",
    );
    rig.sync();
    rig.source.run("UPDATE plant SET height = 5");
    rig.converge();
    assert_eq!(refused(&rig).len(), 0);
}

#[test]
fn a_keyless_table_keeps_its_equal_rows() {
    let rig = Setup::new(WEEDING).settings(QUARANTINE).define();
    rig.fit_target();
    rig.target.run("ALTER TABLE weeding ADD CONSTRAINT short CHECK (weeds < 8)");
    rig.launch();
    rig.source.run("INSERT INTO weeding VALUES ('north', 9), ('north', 1)");
    rig.sync();
    assert_eq!((rig.delivered("weeding", "weeds").concat(), refused(&rig).len()), ("155".into(), 2));
    rig.source.run("UPDATE weeding SET weeds = 2 WHERE weeds > 7");
    rig.converge();
    assert_eq!(refused(&rig).len(), 0);
}

#[test]
fn finding_one_takes_tries_in_the_logarithm_of_the_batch() {
    let rig = with_a_check(Sink::Postgres, "");
    rig.target.run_ddl(&[
        "CREATE SEQUENCE tries;
         CREATE FUNCTION try(height int) RETURNS boolean RETURN CASE WHEN height < 0 THEN nextval('tries') < 0 ELSE true END;
         ALTER TABLE plant ADD CHECK (try(height)); CREATE VIEW tried AS SELECT last_value AS id FROM tries"
            .into(),
    ]);
    rig.source
        .run("INSERT INTO plant SELECT n, 'kelp', CASE n WHEN 3000 THEN -1 ELSE 1 END FROM generate_series(3, 4098) n");
    rig.sync();
    let tries: u32 = rig.delivered("tried", "id").concat().parse().unwrap();
    assert!(tries <= 2 * 14 + 2 && rig.delivered("plant", "id").len() == 4097, "{tries} tries");
}
