//! The catalog stays bounded.

use datasync_tests::Setup;

use crate::fixtures::{BOOK, EVOLVING};

#[test]
fn old_changes_and_jobs_go_and_what_still_counts_stays() {
    let rig = Setup::new(BOOK).settings(EVOLVING).start();
    rig.source.run("ALTER TABLE book ADD old int");
    rig.sync();
    rig.run_job("verify", "'book'");
    let latest = rig.run_job("verify", "'book'");
    rig.source.run("ALTER TABLE book ADD recent int");
    rig.sync();
    rig.source.run("ALTER TABLE book DROP pages");
    rig.park();
    rig.source.run(
        "UPDATE datasync.change SET changed_at = now() - CASE column_name WHEN 'recent' THEN interval '89 days' ELSE '91 days' END;
         UPDATE datasync.job SET ended_at = now() - interval '91 days'",
    );
    let entries = rig.source.count("datasync.audit");
    rig.sidecar.restart();
    rig.source.until_value("SELECT string_agg(column_name, ' ' ORDER BY id) FROM datasync.change", "recent pages");
    assert_eq!(rig.view("id, kind", "jobs", ""), ["1|copy".to_owned(), format!("{latest}|verify")]);
    assert_eq!(rig.view("state, rows_copied", "tables", ""), ["streaming|3"]);
    assert_eq!(rig.source.count("datasync.audit"), entries);
    rig.settle();
    rig.assert_carried_equal("public.book");
}

#[test]
fn a_sync_that_is_never_started_keeps_one_shape_a_table() {
    let rig = Setup::new(BOOK).target_script("").define();
    rig.call("alter_table", "'book', exclude => '{pages}'");
    rig.source.run("ALTER TABLE book ADD a int; ALTER TABLE book RENAME pages TO length; ALTER TABLE book ADD b int");
    rig.plan_offline();
    assert!(rig.source.count("datasync.shape") > 1);
    rig.sidecar.start();
    rig.source.until_value("SELECT count(*) FROM datasync.shape", "1");
    rig.fit_target();
    rig.start();
    rig.sync();
    assert_eq!(rig.view("column_name", "columns", "AND state = 'excluded'"), ["length"]);
    rig.assert_carried_equal("public.book");
}
