//! What a person reads when much is wrong at once.

use datasync_tests::{Capture, Setup, capture};

use crate::fixtures::EVOLVING;
use crate::garden::PLANT;

const MANY: &str = "SELECT format('CREATE TABLE t%s (id int PRIMARY KEY)', n) FROM generate_series(1, 43) n \\gexec";

#[test]
fn the_most_serious_problem_comes_first_and_has_the_next_step() {
    let rig = Setup::new(PLANT).settings(EVOLVING).start();
    rig.source.run(&format!("ALTER TABLE plant ADD soil text DEFAULT 'peat'; {MANY}"));
    rig.sync_the_rest();
    let detail = rig.status("detail");
    assert!(
        detail.starts_with("public.t1, ") && detail.contains("38 more are missing") && detail.contains("seam"),
        "{detail}"
    );
    assert_eq!(rig.status("next_step"), "SELECT datasync.target_ddl('dw');");
    let errors = rig.source.lines("SELECT problem FROM datasync.check_sync('dw') WHERE severity = 'error'");
    assert!(errors.len() == 1 && errors[0].starts_with("43 target tables"), "{errors:?}");

    rig.fit_target();
    rig.sync();
    rig.take_next_step();
    rig.converge();
}

#[test]
fn an_error_on_purpose_has_no_stack_and_no_backtrace() {
    let rig = Setup::new(PLANT).define();
    for call in [
        "SELECT datasync.start('nobody')",
        "SELECT datasync.create_sync('other', 'dbname=x', '{tree}')",
        "SELECT datasync.create_sync('other', 'dbname=x', '{plant}', policy => 'lax')",
        "SELECT datasync.create_sync('other', 'nonsense', '{plant}')",
        "SELECT datasync.approve(7)",
        "SELECT datasync.resync('dw', 'plant')",
    ] {
        let printed = String::from_utf8(rig.source.psql().args(["-c", call]).output().unwrap().stderr).unwrap();
        let context = printed.split_once("CONTEXT:").map_or(0, |(_, context)| context.lines().count());
        assert!(
            printed.contains("HINT:")
                && context <= usize::from(capture() != Capture::Library)
                && printed.lines().count() <= 4,
            "{printed}"
        );
    }
}
