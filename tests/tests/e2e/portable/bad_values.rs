//! Values that the target can't hold: they stop the sync by name, or wait in the quarantine.

use datasync_tests::{Setup, portable, statements_in};

const LEASE: &str = "
    CREATE TABLE lease (id int PRIMARY KEY, ends date, terms text);
    ALTER TABLE lease ALTER terms SET STORAGE EXTERNAL;
    INSERT INTO lease VALUES (1, '2030-01-01', repeat('t', 9000));";

const QUARANTINE: &str = "on_bad_value => 'quarantine'";

portable! {
    fn one_in_the_stream_stops_the_sync_until_the_printed_statements_are_run(sink) on bigquery, spanner {
        let rig = Setup::new(LEASE).start_on(sink);
        rig.source.run("INSERT INTO lease VALUES (7, 'infinity', 'open')");
        assert_eq!(rig.wait(), "failed");
        let detail = rig.status("detail");
        assert!(["public.lease.ends", "years 1 to 9999"].iter().all(|part| detail.contains(part)), "{detail}");
        assert!(rig.full_error().contains("(id)=(7)"));
        assert_eq!(rig.delivered("lease", "id"), ["1"]);
        rig.source.run(&statements_in(&detail).concat());
        rig.sync();
        assert_eq!(rig.delivered("lease", "id, ends"), ["1|2030-01-01", "7|NULL"]);
        assert_eq!(rig.view("table_name, key, column_name, value", "quarantine", ""), [r#"public.lease|{"id": "7"}|ends|infinity"#]);
    }

    fn one_in_the_first_copy_stops_it_until_the_row_is_mended(sink) on bigquery, spanner {
        let rig = Setup::new(&format!("{LEASE} UPDATE lease SET ends = '-infinity';")).define_on(sink);
        rig.launch();
        assert_eq!(rig.wait(), "failed");
        assert!(rig.full_error().contains("(id)=(1)"));
        rig.source.run("UPDATE lease SET ends = NULL");
        rig.start();
        rig.converge();
    }

    fn one_that_its_own_transaction_replaces_is_no_fault(sink) on bigquery, spanner {
        let rig = Setup::new(LEASE).start_on(sink);
        rig.source.run("BEGIN; UPDATE lease SET ends = 'infinity'; UPDATE lease SET ends = '2031-01-01'; COMMIT;");
        rig.converge();
    }

    fn the_quarantine_follows_its_rows_and_empties_as_they_are_mended(sink) on bigquery, spanner {
        let rig = Setup::new(LEASE).settings(QUARANTINE).start_on(sink);
        let held = || rig.view("key ->> 'id', value", "quarantine", "ORDER BY 1");
        rig.source.run("INSERT INTO lease VALUES (2, 'infinity'), (3, 'infinity'); UPDATE lease SET ends = 'infinity' WHERE id = 1;");
        rig.sync();
        assert_eq!(held(), ["1|infinity", "2|infinity", "3|infinity"]);
        rig.sidecar.restart();
        rig.source.run("UPDATE lease SET id = 4, ends = '-infinity' WHERE id = 1; DELETE FROM lease WHERE id = 2;");
        rig.run_job("backfill", "'lease'");
        rig.sync();
        assert_eq!(held(), ["3|infinity", "4|-infinity"]);
        rig.source.run("UPDATE lease SET ends = '2032-02-02'");
        rig.converge();
        assert_eq!((held().len(), rig.status("health").as_str()), (0, "ok"));
    }

    fn a_row_whose_key_does_not_fit_is_left_out_whole(sink) on bigquery, spanner {
        let rig = Setup::new("CREATE TABLE diary (day date PRIMARY KEY, n int); INSERT INTO diary VALUES ('infinity', 1), ('2030-01-01', 2);")
            .settings(QUARANTINE)
            .define_on(sink);
        rig.launch();
        rig.sync();
        rig.source.run("UPDATE diary SET day = '-infinity' WHERE n = 2; UPDATE diary SET day = '2040-01-01' WHERE n = 1;");
        rig.sync();
        assert_eq!(rig.delivered("diary", "day, n"), ["2040-01-01|1"]);
        assert_eq!(rig.view("value, reason LIKE '%left out'", "quarantine", ""), ["-infinity|t"]);
        rig.source.run("DELETE FROM diary WHERE n = 2");
        rig.converge();
        assert_eq!(rig.status("health"), "ok");
    }
}
