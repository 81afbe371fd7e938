//! Columns that are excluded or denied, and so reach no sink.

use datasync_tests::{Setup, portable, statements_in};

use crate::fixtures::EVOLVING;

const STAFF: &str = "
    CREATE TABLE staff (id int PRIMARY KEY, name text, ssn text, born date);
    INSERT INTO staff VALUES (1, 'Ada', 'hush-1', 'infinity');";

portable! {
    fn what_is_kept_out_stays_out_through_renames_swaps_and_approvals(sink) {
        let rig = Setup::new(STAFF)
            .tables("{staff}")
            .target_script("")
            .settings("deny_columns => '{*.SSN*}', on_bad_value => 'quarantine', evolve_schema => true")
            .define_on(sink);
        rig.call("alter_table", "'staff', exclude => '{born}'");
        rig.launch();
        rig.settle();
        rig.source.run(
            "ALTER TABLE staff RENAME ssn TO tax_id; ALTER TABLE staff RENAME born TO birthday;
             ALTER TABLE staff ADD ssn_spouse text DEFAULT 'hush-2';
             INSERT INTO staff VALUES (2, 'Bo', 'hush-3', 'infinity');",
        );
        rig.sync();
        rig.source.run(
            "BEGIN; CREATE TABLE next AS SELECT *, 'hush-4' AS ssn2 FROM staff; ALTER TABLE next ADD PRIMARY KEY (id);
             DROP TABLE staff; ALTER TABLE next RENAME TO staff; COMMIT;",
        );
        rig.approve("action => 'new_table'");
        rig.settle();
        for table in ["staff", "staff_v2"] {
            rig.assert_target(table, "id, name", &["1|Ada", "2|Bo"]);
        }
        assert_eq!(rig.view("count(*)", "columns", "AND state = 'excluded'"), ["4"]);
        assert_eq!((rig.status("health").as_str(), rig.view("1", "quarantine", "").len()), ("ok", 0));
        assert!(!rig.sidecar.log().contains("hush"));
    }

    fn a_column_that_is_excluded_late_keeps_its_old_values_and_comes_back_with_a_seam(sink) {
        let rig = Setup::new(&format!("{STAFF} UPDATE staff SET born = NULL;")).settings(EVOLVING).start_on(sink);
        rig.call("alter_table", "'staff', exclude => '{ssn}'");
        rig.source.run("UPDATE staff SET ssn = 'hush-2'; INSERT INTO staff VALUES (2, 'Bo', 'hush-3');");
        rig.sync();
        assert_eq!(rig.delivered("staff", "id, ssn"), ["1|hush-1", "2|NULL"]);
        rig.stop();
        rig.call("alter_table", "'staff', exclude => '{}'");
        rig.start();
        rig.sync();
        assert_eq!(rig.view("target_column, state, seam", "columns", "AND column_name = 'ssn'"), ["ssn|synced|t"]);
        rig.source.run(&statements_in(&rig.status("detail")).concat());
        rig.converge();
    }

    fn an_include_list_keeps_new_columns_out_until_it_names_them(sink) on postgres {
        let rig = Setup::new(STAFF).target_script("").settings("evolve_schema => true, auto_backfill => true").define_on(sink);
        rig.call("alter_table", "'staff', include => '{id, name}'");
        rig.launch();
        rig.settle();
        rig.source.run("ALTER TABLE staff ADD desk int NOT NULL DEFAULT 7; ALTER TABLE staff RENAME name TO label;");
        rig.park();
        assert_eq!(rig.changes("kind, status"), ["add_column|ignored", "rename_column|pending"]);
        rig.call("alter_table", "'staff', include => '{id, label, desk}'");
        rig.settle();
        rig.assert_target("staff", "id, name, desk", &["1|Ada|7"]);
    }

    fn a_denial_takes_effect_on_a_running_sync_and_can_be_lifted(sink) on postgres {
        let rig = Setup::new(STAFF).settings("auto_backfill => true").start_on(sink);
        rig.call("alter_sync", "deny_columns => '{public.sta??.ssn, nothing}'");
        rig.call("alter_table", "'staff', include => '{id, name, ssn, born}'");
        rig.source.run("UPDATE staff SET ssn = 'hush-2', name = 'Eve'");
        rig.sync();
        assert_eq!(rig.delivered("staff", "name, ssn"), ["Eve|hush-1"]);
        rig.call("alter_sync", "deny_columns => '{}'");
        rig.converge();
    }

    fn a_table_whose_new_key_is_kept_out_is_not_carried(sink) on postgres {
        let rig = Setup::new(STAFF).target_script("").settings("deny_columns => '{ssn}'").define_on(sink);
        rig.launch();
        rig.settle();
        rig.source.run("ALTER TABLE staff DROP CONSTRAINT staff_pkey, ADD PRIMARY KEY (ssn)");
        rig.approve("action => 'new_table'");
        rig.sync_the_rest();
        rig.fit_target();
        rig.sync_the_rest();
        assert!(rig.status("detail").contains("ssn can't be denied by ssn, as it is in the key"));
        assert_eq!(rig.target.columns("staff_v2"), [""; 0]);
    }

    fn an_impossible_selection_is_refused_at_the_call(sink) on postgres {
        let rig = Setup::new(STAFF).start_on(sink);
        for (call, cause) in [
            ("alter_table('dw', 'staff', exclude => '{id}')", "in the key"),
            ("alter_table('dw', 'staff', include => '{name}')", "in the key"),
            ("alter_table('dw', 'staff', exclude => '{nmae}')", "does not exist"),
            ("alter_table('dw', 'staff', exclude => '{NULL}')", "does not exist"),
            ("alter_table('dw', 'staff', include => '{id, ssn}', exclude => '{ssn}')", "both"),
            ("alter_sync('dw', deny_columns => '{*.i?}')", "in the key"),
            ("alter_sync('dw', deny_columns => '{a.b.c.d}')", "invalid pattern"),
            ("alter_sync('dw', deny_columns => array_fill('x'::text, '{1001}'))", "more than 1000"),
        ] {
            rig.source.error(&format!("SELECT datasync.{call}")).assert_mentions(cause);
        }
        rig.converge();
    }
}
