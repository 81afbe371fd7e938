//! `datasync install` and `uninstall`, and moving between the levels.

use datasync_tests::{Capture, Cluster, Rig, Sidecar, statements_in};

use super::{admin, app, as_providers_allow, at_both_levels, command, provider, start, succeeds};
use crate::fixtures::EVOLVING;
use crate::garden::{HARVEST, PLANT, WEEDING};

const IDENTITIES: &str = "
    SELECT string_agg(relreplident::text, '' ORDER BY relname) FROM pg_class WHERE relname IN ('harvest_1', 'plant', 'weeding')";

#[test]
fn each_missing_right_comes_with_the_statement_that_gives_it() {
    let source = Cluster::builder().initdb(&[]).setting("wal_level", "replica").start().database("source");
    source.run(&format!("CREATE ROLE admin LOGIN; CREATE ROLE app; {PLANT} ALTER TABLE plant OWNER TO app"));
    let (succeeded, text) = command(&source, &["install"]);
    assert!(!succeeded && source.count("pg_namespace WHERE nspname = 'datasync'") == 0, "{text}");
    let fixes = statements_in(&text);
    assert_eq!(fixes.len(), 6, "{text}");
    source.run(&fixes.concat());

    let text = succeeds(&source, &["install"]);
    assert!(text.contains("wal_level is replica") && text.contains("Capture is by polling"), "{text}");
    assert_eq!(text.matches("warning").count(), 1, "{text}");
    assert_eq!(source.count("pg_proc WHERE pronamespace = 'datasync'::regnamespace AND probin IS NOT NULL"), 0);
}

#[test]
fn a_role_that_may_have_event_triggers_gets_them_unless_they_were_detached() {
    let source = provider(PLANT);
    source.run("ALTER ROLE admin SUPERUSER");
    assert!(succeeds(&source, &["install"]).contains("Capture is by event triggers."));
    source.run("SELECT datasync.detach_triggers()");
    assert!(succeeds(&source, &["install"]).contains("were detached"));
    assert_eq!(source.count("pg_event_trigger"), 0);
}

#[test]
fn neither_command_touches_the_extension_or_a_later_catalog() {
    let source = provider(PLANT);
    succeeds(&source, &["install"]);
    source.run("CREATE OR REPLACE FUNCTION datasync._version() RETURNS text LANGUAGE sql RETURN '10.0.0'");
    let (succeeded, text) = command(&source, &["install"]);
    assert!(!succeeded && text.contains("10.0.0"), "{text}");

    let other = source.cluster().database("other");
    other.run("CREATE EXTENSION datasync");
    for (word, instead) in [("install", "ALTER EXTENSION"), ("uninstall", "DROP EXTENSION")] {
        let (succeeded, text) = command(&other, &[word]);
        assert!(!succeeded && text.contains(instead), "{text}");
    }
}

fn installing_again_upgrades_a_running_sync(level: Capture) {
    let rig = start(level, PLANT, EVOLVING);
    app(&rig).run("ALTER TABLE plant DROP height; INSERT INTO plant VALUES (3, 'iris')");
    rig.park();
    rig.source.run("CREATE OR REPLACE FUNCTION datasync._version() RETURNS text LANGUAGE sql RETURN '0.1.9'");
    rig.sidecar.restart();
    rig.sidecar.until_logged("datasync install");
    assert!(succeeds(&rig.source, &["install"]).contains("Upgraded datasync from 0.1.9"));
    rig.until("status", "sidecar IS NOT NULL AND detail NOT LIKE '%No sidecar%'");
    admin(&rig).run("SELECT datasync.approve_all('dw')");
    rig.converge();
    assert_eq!(rig.view("kind", "jobs", ""), ["copy"]);
}

fn uninstalling_leaves_nothing_behind(level: Capture) {
    let rig = start(level, &format!("{PLANT} {WEEDING} {HARVEST}"), EVOLVING);
    admin(&rig).run("CREATE VIEW dashboard AS TABLE datasync.status");
    let (succeeded, text) = command(&rig.source, &["uninstall"]);
    assert!(!succeeded && text.contains("dashboard"), "{text}");
    rig.converge();

    admin(&rig).run("DROP VIEW dashboard");
    assert!(succeeds(&rig.source, &["uninstall"]).contains("Dropped sync dw."));
    for remains in [
        "pg_namespace WHERE nspname = 'datasync'",
        "pg_replication_slots",
        "pg_publication",
        "pg_event_trigger",
        "pg_roles WHERE rolname LIKE 'datasync%'",
    ] {
        assert_eq!(rig.source.count(remains), 0, "{remains}");
    }
    assert_eq!(rig.source.value(IDENTITIES), "ddd");
    assert!(succeeds(&rig.source, &["uninstall"]).contains("not installed"));
    succeeds(&rig.source, &["install"]);
}

#[test]
fn a_running_sync_moves_between_the_levels() {
    let rig = start(Capture::Triggers, &format!("{PLANT} {WEEDING} {HARVEST}"), EVOLVING);
    let write =
        "UPDATE harvest SET kg = kg + 1; UPDATE plant SET height = height + 1; UPDATE weeding SET weeds = weeds + 1";
    for (number, (call, level, identities)) in
        [("detach_triggers", "polling", "fff"), ("attach_triggers", "triggers", "ddf")].into_iter().enumerate()
    {
        app(&rig).run(write);
        as_providers_allow(&rig.source, call);
        app(&rig).run(&format!("ALTER TABLE harvest ADD note_{number} text; {write}"));
        rig.converge();
        assert_eq!(rig.view("capture", "syncs", ""), [level]);
        rig.source.until_value(IDENTITIES, identities);
    }
    assert_eq!(rig.view("DISTINCT kind", "jobs", ""), ["copy"]);
}

fn a_restored_dump_takes_over(level: Capture) {
    let rig = start(level, PLANT, EVOLVING);
    admin(&rig).run("SELECT datasync.derive_column('dw', 'plant', 'shout', 'upper(name)')");
    rig.sync();
    let copy = rig.source.cluster().database("copy");
    // The admin has no superuser to be for the dump's event triggers.
    copy.run(&format!(
        "GRANT CREATE ON DATABASE copy TO app; ALTER ROLE admin SUPERUSER; {} ALTER ROLE admin NOSUPERUSER",
        rig.source.dump_as("admin")
    ));
    rig.sidecar.kill();
    let sidecar = Sidecar::new(&copy.conninfo_as("admin")).started();
    let restored = Rig { sidecar, source: copy, target: rig.target.clone(), name: "dw".into() };
    assert_eq!(restored.status("state"), "stopped");
    app(&restored).run("DELETE FROM plant WHERE id = 1; INSERT INTO plant VALUES (3, 'iris')");
    admin(&restored).run(&restored.status("next_step"));
    restored.converge();
    assert_eq!(restored.delivered("plant", "id, shout"), ["2|MOSS", "3|IRIS"]);
}

at_both_levels!(
    installing_again_upgrades_a_running_sync,
    uninstalling_leaves_nothing_behind,
    a_restored_dump_takes_over
);
