//! Views at the target, as dbt makes them, never come to read what is no longer written.

use datasync_tests::{Rig, Setup, Target};

use super::UNATTENDED;
use crate::garden::{PLANT, REPLACE_PLANT, commit};

const VIEWS: &str = "
    CREATE ROLE dbt; CREATE ROLE reader; CREATE SCHEMA mart AUTHORIZATION dbt; GRANT SELECT ON plant TO dbt;
    CREATE VIEW mart.\"it's\" WITH (security_barrier) AS SELECT id, height FROM plant WHERE id > 0 WITH CHECK OPTION;
    CREATE VIEW mart.total AS SELECT string_agg(height::text, ' ' ORDER BY id) AS heights FROM mart.\"it's\";
    ALTER VIEW mart.\"it's\" OWNER TO dbt; GRANT SELECT ON mart.total TO reader; GRANT SELECT (id) ON mart.\"it's\" TO reader;
    COMMENT ON VIEW mart.total IS 'All $$ of it'; COMMENT ON COLUMN mart.\"it's\".height IS 'In cm';
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO reader;";

const TRAITS: &str = "
    SELECT relname, relowner::regrole, coalesce(relacl, acldefault('r', relowner)), reloptions, obj_description(c.oid), attname, attacl,
           col_description(c.oid, attnum)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relnamespace = 'mart'::regnamespace ORDER BY 1, attnum";

const CHANGES: [(&str, &str); 3] = [
    ("ALTER TABLE plant ALTER height TYPE bigint; UPDATE plant SET height = 5e9 WHERE id = 2", "40 5000000000"),
    ("ALTER TABLE plant ALTER height TYPE text USING height || 'cm'", "40cm 2cm"),
    (REPLACE_PLANT, "60 200"),
];

fn unattended(recreates: bool) -> Rig {
    let rig = Setup::new(PLANT).settings(UNATTENDED).start();
    rig.call("alter_sync", &format!("recreate_views => {recreates}"));
    rig
}

#[test]
fn a_view_in_the_way_is_named_and_the_next_step_makes_it_again() {
    for (change, heights) in CHANGES {
        let rig = unattended(false);
        rig.target.run(VIEWS);
        let traits = rig.target.lines(TRAITS);
        commit(&rig, change);
        rig.park();
        assert!(rig.status("detail").contains("view mart.\"it's\" reads"), "{}", rig.status("detail"));
        assert_eq!(rig.target.value("TABLE mart.total"), "40 2");
        rig.take_next_step();
        rig.converge();
        assert_eq!(rig.target.value("TABLE mart.total"), heights);
        assert_eq!(rig.target.lines(TRAITS), traits);
    }
}

#[test]
fn what_cannot_be_made_again_holds_the_change_until_it_is_dropped() {
    for (kind, name, rest) in [
        ("MATERIALIZED VIEW", "tall", "AS SELECT height FROM plant"),
        ("FUNCTION", "tall()", "RETURNS bigint RETURN (SELECT count(height) FROM plant)"),
        ("POLICY", "tall ON plant", "USING (height > 9)"),
    ] {
        let rig = unattended(true);
        rig.target.run(&format!("CREATE {kind} {name} {rest}"));
        commit(&rig, CHANGES[1].0);
        rig.park();
        assert_eq!(
            rig.status(&format!("detail ~ '{} (public.)?tall.* Drop it', next_step", kind.to_lowercase())),
            "t|NULL"
        );
        rig.target.run(&format!("DROP {kind} {name}"));
        rig.converge();
    }
}

#[test]
fn a_view_that_the_new_type_breaks_stays_and_the_change_waits_with_the_reason() {
    let rig = unattended(true);
    rig.target.run("CREATE VIEW total AS SELECT sum(height) FROM plant");
    commit(&rig, CHANGES[1].0);
    rig.until("status", "state = 'pending_schema_approval' AND detail LIKE '%sum(text) does not exist%'");
    assert_eq!(rig.target.value("TABLE total"), "42");
    rig.target.run("DROP VIEW total");
    rig.target.run_ddl(&rig.source.lines(&rig.status("next_step")));
    rig.converge();
}

#[test]
fn a_view_follows_a_rename_and_is_not_in_the_way_of_other_columns() {
    let rig = unattended(false);
    rig.target.run(VIEWS);
    commit(
        &rig,
        "ALTER TABLE plant RENAME height TO cm; ALTER TABLE plant ALTER name TYPE int USING 1; UPDATE plant SET cm = 7",
    );
    rig.converge();
    assert_eq!(rig.target.value("TABLE mart.total"), "7 7");
}

#[test]
fn target_ddl_makes_the_views_again_where_the_sidecar_may_not() {
    let rig = Setup::new(PLANT).settings("recreate_views => true, auto_approve => '{all}'").start();
    rig.target.run(VIEWS);
    commit(&rig, CHANGES[1].0);
    rig.settle();
    assert_eq!(rig.target.value("TABLE mart.total"), CHANGES[1].1);
}

#[test]
fn target_ddl_holds_back_what_follows_a_statement_that_a_view_blocks() {
    let rig = Setup::new(PLANT).settings("policy => 'widen'").start();
    rig.target.run("CREATE VIEW total AS SELECT sum(height) FROM plant");
    rig.sync();
    commit(&rig, "ALTER TABLE plant ALTER height TYPE bigint");
    commit(&rig, "ALTER TABLE plant ADD soil int");
    rig.park();
    assert_eq!(rig.target_ddl(), [""; 0]);
    rig.target.run("DROP VIEW total");
    rig.park();
    rig.fit_target();
    rig.converge();
}
