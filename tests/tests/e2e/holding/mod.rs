//! One table's trouble stays with that table.

mod catching_up;
mod causes;
mod refused_rows;

use datasync_tests::{Rig, Target};

const AT_ONCE: &str = "policy => 'widen', evolve_schema => true, hold_after => '0'";

/// Waits until all else has arrived, and gives the tables that are held.
#[track_caller]
pub fn held<T: Target>(rig: &Rig<T>) -> String {
    rig.sync_the_rest();
    rig.view("substr(table_name, 8)", "tables", "AND state = 'held' AND held_for > '0' ORDER BY 1").join(" ")
}

/// Nothing of a hold is left in the catalog.
#[track_caller]
fn assert_forgotten<T: Target>(rig: &Rig<T>) {
    assert_eq!([rig.source.count("datasync.hold"), rig.source.count("datasync.held_key")], [0, 0]);
}
