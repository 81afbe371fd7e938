//! A DBA's day, where the sidecar does the planning.

use datasync_tests::receiver::{Receiver, Service};
use datasync_tests::{Capture, Target};

use super::{admin, app, at_both_levels, command, define, start, succeeds};
use crate::fixtures::EVOLVING;
use crate::garden::PLANT;

#[test]
fn what_needs_the_library_says_what_to_use() {
    let rig = start(Capture::Triggers, PLANT, EVOLVING);
    for (sql, instead) in [
        ("SELECT datasync.alter_sync('dw', guard => true)", "datasync check"),
        ("SELECT datasync.dry_run('dw', 'plant')", "datasync dry-run"),
        ("ALTER TABLE plant DROP name; TABLE datasync.pending_approvals", "datasync check"),
        ("ALTER TABLE plant DROP name; SELECT datasync.approve_all('dw')", "SET datasync.approve"),
    ] {
        assert_eq!(admin(&rig).error(sql).assert_mentions(instead).code, "0A000");
    }
}

#[test]
fn a_secret_is_refused_as_dumps_would_have_it() {
    let rig = define(Capture::Polling, PLANT, EVOLVING);
    for call in [
        "alter_sync('dw', sink => 'dbname=x password=tangerine')",
        "alter_sync('dw', sink => 'postgresql://me:tangerine@localhost/x')",
        "alter_sync('dw', sink => 'postgresql://localhost/x?%70assword=tangerine')",
        "create_alert('a', 'lag', 'slack', 'https://hooks.example/tangerine')",
    ] {
        let mut admin = admin(&rig);
        assert!(!admin.error(&format!("SELECT datasync.{call}")).assert_mentions("secret").mentions("tangerine"));
        assert!(admin.notices().is_empty());
    }
}

#[test]
fn no_stale_answer_is_given_without_a_sidecar() {
    let rig = start(Capture::Triggers, PLANT, EVOLVING);
    rig.sidecar.kill();
    app(&rig).run("ALTER TABLE plant DROP name");
    let error = admin(&rig).error("TABLE datasync.pending_approvals");
    assert_eq!(error.assert_mentions("datasync run").code, "55000");

    let (succeeded, text) = command(&rig.source, &["check"]);
    assert!(
        !succeeded && text.contains("(breaking) needs a decision, and pauses the sync\n  public.plant.name dropped"),
        "{text}"
    );
    admin(&rig).run("SELECT datasync.approve_all('dw')");
    assert!(succeeds(&rig.source, &["check"]).contains("needs no decision"));
}

#[test]
fn what_only_the_planner_could_refuse_shows_afterwards() {
    let rig = start(Capture::Triggers, PLANT, EVOLVING);
    admin(&rig).run("SELECT datasync.map_column('dw', 'plant', 'height', 'name')");
    rig.wait();
    assert_eq!(admin(&rig).lines("SELECT object FROM datasync.check_sync('dw') WHERE severity = 'error'").len(), 1);
    assert_eq!(rig.status("health, detail LIKE '%height%'"), "warn|t");
    assert_eq!(rig.delivered("plant", "name"), ["fern", "moss"]);
}

#[test]
fn the_dry_run_needs_no_sidecar() {
    let rig = define(Capture::Polling, PLANT, EVOLVING);
    admin(&rig).run("SELECT datasync.derive_column('dw', 'plant', 'shout', 'upper(name)')");
    admin(&rig).run("SELECT datasync.alter_table('dw', 'plant', exclude => '{height}')");
    let mut rows: Vec<serde_json::Value> =
        succeeds(&rig.source, &["dry-run", "dw", "plant"]).lines().map(|row| row.parse().unwrap()).collect();
    rows.sort_by_key(|row| row["id"].as_i64());
    assert_eq!(rows.len(), 2);
    assert_eq!(rows[0], serde_json::json!({"id": 1, "name": "fern", "shout": "FERN"}));
    let (succeeded, text) = command(&rig.source, &["dry-run", "dw", "tree"]);
    assert!(!succeeded && text.contains("tree"), "{text}");
}

#[test]
fn a_tables_owner_gains_no_right_through_a_generated_column() {
    let schema = "
        CREATE FUNCTION who(int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF $1 = 2 AND session_user = 'admin' THEN PERFORM set_config('role', 'admin', false); END IF;
            RETURN current_user;
        END $$;
        CREATE TABLE log (id int PRIMARY KEY, who text GENERATED ALWAYS AS (who(id)) STORED);";
    let rig = start(Capture::Triggers, schema, EVOLVING);
    app(&rig).run("INSERT INTO log VALUES (1), (2)");
    rig.wait();
    assert_eq!(rig.target.count("log WHERE who <> 'app'"), 0);
    assert_eq!(app(&rig).error("SELECT datasync._run('SELECT 1', '', '')").code, "42501");
}

fn a_parked_sync_alerts_and_keeps_its_slot_active(level: Capture) {
    let rig = start(level, PLANT, EVOLVING);
    let slack = Receiver::start(Service::Slack);
    rig.sidecar.put_secret("slack", &slack.url());
    admin(&rig).run("SELECT datasync.create_alert('drift', 'schema_drift', 'slack', secret => 'slack')");
    app(&rig).run("INSERT INTO plant VALUES (3, 'iris')");
    app(&rig).run("ALTER TABLE plant RENAME name TO genus");
    app(&rig).run("INSERT INTO plant VALUES (4, 'reed')");
    assert!(slack.message(1).to_string().contains("genus"));
    rig.park();
    assert_eq!(rig.delivered("plant", "id"), ["1", "2", "3"]);
    rig.source.until("SELECT active FROM pg_replication_slots");

    admin(&rig).run("SELECT datasync.approve(id, action => 'rename') FROM datasync.pending_approvals");
    rig.converge();
    assert_eq!(rig.target.columns("plant"), ["id", "genus", "height"]);
    let job = admin(&rig).value("SELECT datasync.verify('dw', 'plant')");
    assert_eq!(rig.wait_job(&job), "done");
    assert_eq!(rig.view("rows_read, rows_differing", "jobs", "AND kind = 'verify'"), ["4|0"]);
}

#[test]
fn a_target_role_that_cannot_be_a_replica_is_told_what_is_in_the_way() {
    let rig = start(Capture::Triggers, PLANT, EVOLVING);
    rig.target.run("ALTER TABLE plant ADD CONSTRAINT sibling FOREIGN KEY (height) REFERENCES plant NOT VALID");
    rig.sidecar.restart();
    app(&rig).run("INSERT INTO plant VALUES (3, 'iris', 70)");
    assert_eq!(rig.wait(), "failed");
    assert!(rig.status("detail").contains("Drop them"), "{}", rig.status("detail"));
    rig.target.run("ALTER TABLE plant DROP CONSTRAINT sibling");
    rig.take_next_step();
    rig.converge();
}

at_both_levels!(a_parked_sync_alerts_and_keeps_its_slot_active);
