//! Seeing and deciding a change before it commits: preview, `approve`, `SET datasync.approve`, and `guard`.

use datasync_tests::{Rig, Setup};

use crate::fixtures::{EVOLVING, hold};
use crate::garden::{PLANT, WEEDING, careful, commit};

const DROP: &str = "ALTER TABLE plant DROP height";
const APPROVE_OWN: &str = "SELECT datasync.approve(id) FROM datasync.pending_approvals";

/// `app` owns `plant`, and may not approve.
fn owned() -> String {
    format!("{PLANT} CREATE ROLE app LOGIN; ALTER TABLE plant OWNER TO app;")
}

#[test]
fn a_preview_says_what_would_happen_and_leaves_no_trace() {
    let rig = careful(PLANT);
    let ddl = rig.target_ddl();
    let preview = rig.preview("ALTER TABLE plant ALTER height TYPE text", "kind, fit, action, detail").concat();
    assert!(preview.starts_with("change_type|needs_ddl|set_aside|"), "{preview}");
    assert!(preview.contains("ADD COLUMN IF NOT EXISTS height text;"), "{preview}");
    rig.source.run("UPDATE plant SET height = 0");
    rig.converge();
    assert_eq!((rig.changes("kind"), rig.target_ddl()), (Vec::new(), ddl));
}

#[test]
fn target_ddl_in_a_preview_readies_the_target() {
    let rig = Setup::new(PLANT).settings("policy => 'fail'").start();
    let migration = "ALTER TABLE plant ADD soil text, ALTER height TYPE bigint; CREATE TABLE hoe (id int PRIMARY KEY)";
    let ddl = hold(&rig.source, migration).lines("SELECT * FROM datasync.target_ddl('dw')");
    rig.target.run(&ddl.join("\n"));
    commit(&rig, &format!("{migration}; INSERT INTO plant VALUES (3, 'kelp', 6000000000, 'sea')"));
    rig.converge();
}

#[test]
fn an_approval_before_commit_never_parks_the_sync() {
    let rig = careful(PLANT);
    let since = rig.status("since");
    commit(
        &rig,
        &format!(
            "{DROP}; SELECT datasync.approve(id, action => 'drop', confirm => true) FROM datasync.pending_approvals"
        ),
    );
    rig.converge();
    rig.assert_target("plant", "id, name", &["1|fern", "2|moss"]);
    assert_eq!(rig.status("since"), since);
}

#[test]
fn an_approval_outlasts_later_ddl_in_its_transaction() {
    let rig = careful(PLANT);
    commit(&rig, &format!("{DROP}; {APPROVE_OWN}; ALTER TABLE plant RENAME name TO label"));
    assert_eq!(rig.changes("kind, status"), ["drop_column|approved", "rename_column|pending"]);
}

#[test]
fn an_approval_does_not_cover_a_change_that_becomes_another() {
    let rig = careful(PLANT);
    commit(&rig, &format!("ALTER TABLE plant RENAME height TO cm; {APPROVE_OWN}; ALTER TABLE plant DROP cm"));
    assert_eq!(rig.changes("kind, status"), ["drop_column|pending"]);
}

#[test]
fn the_setting_approves_all_with_a_note() {
    let rig = careful(PLANT);
    rig.source.run(&format!(
        "SET datasync.approve = 'all'; SET datasync.note = 'release 7'; {DROP}; ALTER TABLE plant RENAME name TO label;"
    ));
    rig.converge();
    assert_eq!(
        rig.changes("action, status, decided_by, note"),
        ["retain|applied|postgres|release 7", "keep|applied|postgres|release 7"]
    );
}

#[test]
fn the_setting_approves_only_the_kinds_that_it_lists() {
    let rig = careful(&format!("{PLANT} {WEEDING}"));
    rig.source.run(
        "SET datasync.approve = 'add_column, widen_type';
         ALTER TABLE plant ADD soil text, ALTER height TYPE bigint; ALTER TABLE weeding DROP weeds;",
    );
    assert_eq!(rig.pending("kind"), ["drop_column"]);
}

#[test]
fn the_setting_comes_through_pgoptions() {
    let rig = careful(PLANT);
    let mut psql = rig.source.psql();
    psql.env("PGOPTIONS", r"-c datasync.approve=drop_column -c datasync.note=from\ CI").args(["--command", DROP]);
    assert!(psql.output().expect("run psql").status.success());
    rig.converge();
    assert_eq!(rig.changes("status, note"), ["applied|from CI"]);
}

#[test]
fn the_setting_ends_with_its_scope_and_covers_nobody_else() {
    let rig = careful(&format!("{PLANT} {WEEDING}"));
    rig.source.run("ALTER TABLE weeding DROP weeds");
    rig.source.run(&format!(
        "BEGIN; SET LOCAL datasync.approve = 'all'; {DROP}; COMMIT; ALTER TABLE plant RENAME name TO label;"
    ));
    assert_eq!(rig.pending("kind, table_name"), ["drop_column|public.weeding", "rename_column|public.plant"]);
}

#[test]
fn the_setting_does_not_jump_the_queue() {
    let rig = careful(PLANT);
    rig.source.run(&format!("{DROP}; SET datasync.approve = 'all'; ALTER TABLE plant RENAME name TO label;"));
    rig.park();
    assert_eq!(rig.pending("kind")[0], "drop_column");
    rig.settle();
    rig.assert_equal();
}

#[test]
fn a_misspelt_kind_approves_nothing_and_says_so() {
    let rig = careful(PLANT);
    let mut psql = rig.source.psql();
    let output = psql.env("PGOPTIONS", "-c datasync.approve=drop_colum").args(["--command", DROP]).output();
    let said = String::from_utf8(output.expect("run psql").stderr).expect("psql prints UTF-8");
    assert!(said.contains("WARNING") && said.contains("drop_colum"), "{said}");
    assert_eq!(rig.pending("kind"), ["drop_column"]);
}

#[test]
fn the_setting_does_nothing_for_a_role_that_may_not_approve() {
    let rig = careful(&owned());
    let mut app = rig.source.connect_as("app");
    app.run(&format!("SET datasync.approve = 'all'; {DROP}"));
    let notices = app.notices();
    assert!(notices.iter().any(|notice| notice.mentions("datasync.approve") && notice.mentions("app")), "{notices:?}");
    assert_eq!(rig.changes("status"), ["pending"]);
}

#[test]
fn the_setting_works_for_a_role_that_may_approve() {
    let rig = careful(&owned());
    rig.source.run("GRANT datasync_approver TO app");
    rig.source.connect_as("app").run(&format!("SET datasync.approve = 'all'; {DROP}"));
    rig.converge();
    assert_eq!(rig.changes("status, decided_by"), ["applied|app"]);
}

mod guard {
    use super::*;

    fn guarded(settings: &str) -> Rig {
        let setup = Setup::new(&format!("{} {WEEDING}", owned())).tables("{plant}");
        setup.settings("guard => true").settings(settings).start()
    }

    /// `statements` go through, and `ending` is refused. Nothing is left of them.
    #[track_caller]
    fn assert_refused(rig: &Rig, statements: &str, ending: &str) {
        let error = hold(&rig.source, statements).error(ending);
        error.assert_mentions("dw").assert_mentions("plant");
        assert!(!error.hint.is_empty() && error.code != "XX000", "{error}");
        assert_eq!(rig.source.lines("TABLE plant ORDER BY id"), ["1|fern|40", "2|moss|2"]);
        assert_eq!(rig.changes("kind"), [""; 0]);
    }

    #[test]
    fn refuses_at_commit_what_would_park_the_sync() {
        let rig = guarded("");
        assert_refused(&rig, &format!("{DROP}; DELETE FROM plant"), "COMMIT");
        rig.sync();
        rig.assert_table_equal("plant");
    }

    #[test]
    fn refuses_a_lone_statement_with_the_sidecar_down() {
        let rig = guarded("");
        rig.sidecar.kill();
        rig.source.connect_as("app").error(DROP).assert_mentions("dw");
        assert_eq!(rig.changes("kind"), [""; 0]);
    }

    #[test]
    fn refuses_to_prepare() {
        assert_refused(&guarded(""), DROP, "PREPARE TRANSACTION 'm'");
    }

    #[test]
    fn is_not_turned_off_by_the_authors_settings() {
        let statements = format!("SET session_replication_role = replica; SET CONSTRAINTS ALL IMMEDIATE; {DROP}");
        assert_refused(&guarded(""), &statements, "COMMIT");
    }

    #[test]
    fn refuses_when_the_approval_was_rolled_back() {
        assert_refused(&guarded(""), &format!("{DROP}; SAVEPOINT s; {APPROVE_OWN}; ROLLBACK TO s"), "COMMIT");
    }

    #[test]
    fn refuses_an_approval_that_the_target_cannot_take_yet() {
        let statements = format!("ALTER TABLE plant ALTER height TYPE bigint; {APPROVE_OWN}");
        assert_refused(&guarded(""), &statements, "COMMIT");
    }

    #[test]
    fn refuses_what_would_fail_the_sync() {
        assert_refused(&guarded("policy => 'fail'"), "ALTER TABLE plant ADD soil text", "COMMIT");
    }

    #[test]
    fn refuses_the_setting_of_a_role_that_may_not_approve() {
        assert_refused(&guarded(""), &format!("SET ROLE app; SET datasync.approve = 'all'; {DROP}"), "COMMIT");
    }

    #[test]
    fn lets_approved_changes_through() {
        let rig = guarded("");
        commit(&rig, &format!("{DROP}; {APPROVE_OWN}"));
        rig.source.run("SET datasync.approve = 'all'; ALTER TABLE plant RENAME name TO label;");
        rig.sync();
        assert_eq!(rig.changes("status"), ["applied"; 2]);
    }

    #[test]
    fn lets_through_what_would_not_park_the_sync() {
        let rig = guarded(EVOLVING);
        rig.source.run("ALTER TABLE plant ADD soil text; ALTER TABLE weeding DROP weeds;");
        commit(&rig, "ALTER TABLE plant RENAME name TO label; ALTER TABLE plant RENAME label TO name");
        commit(&rig, &format!("SAVEPOINT s; {DROP}; ROLLBACK TO s"));
        rig.call("alter_sync", "new_columns => 'require_approval'");
        rig.source.run("ALTER TABLE plant ADD owner text");
        rig.sync();
        assert_eq!(rig.changes("column_name, status"), ["soil|applied", "owner|pending"]);
    }

    #[test]
    fn does_not_blame_a_transaction_for_an_earlier_change() {
        let rig = guarded(EVOLVING);
        rig.call("alter_sync", "guard => false");
        rig.source.run(DROP);
        rig.call("alter_sync", "guard => true");
        rig.source.run("ALTER TABLE plant ADD soil text; UPDATE plant SET soil = 'peat';");
        assert_eq!(rig.pending("kind"), ["drop_column"]);
    }

    #[test]
    fn a_refusal_does_not_linger_in_its_connection() {
        let rig = guarded("");
        let mut session = rig.source.connect();
        session.error(DROP).assert_mentions("dw");
        session.run("UPDATE plant SET height = 0");
        rig.sync();
        rig.assert_table_equal("plant");
    }

    #[test]
    fn does_not_see_a_truncate() {
        let rig = guarded("");
        rig.source.run("TRUNCATE plant");
        rig.park();
        assert_eq!(rig.pending("kind"), ["truncate"]);
    }
}
