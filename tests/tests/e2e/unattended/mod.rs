//! Following migrations with nobody attending: names that never go stale, and the settings that stand in for a person.

mod aside;
mod follow;
mod messages;
mod rotation;
mod settings;
mod views;

use datasync_tests::{Rig, Target};

/// The manual's recipe for an unattended copy, as far as every sink has it.
pub const UNATTENDED: &str = "
    policy => 'widen', auto_approve => '{all}', target_names => 'follow', evolve_schema => true, auto_create_table => true,
    auto_backfill => true, recreate_views => true";

#[track_caller]
pub fn assert_nobody_decided<T: Target>(rig: &Rig<T>) {
    assert_eq!(rig.view("detail", "audit", "AND action IN ('approve', 'reject')"), [""; 0]);
    assert_eq!(rig.pending("detail"), [""; 0]);
}

/// Each source column is written under its own name, in a table of its own name.
#[track_caller]
fn assert_same_names<T: Target>(rig: &Rig<T>) {
    let is_live = "AND state NOT IN ('retained', 'excluded')";
    let tables = format!("{is_live} AND table_name NOT IN (target_table, 'public.' || target_table)");
    assert_eq!(rig.view("table_name, target_table", "tables", &tables), [""; 0]);
    assert_eq!(
        rig.view(
            "table_name, column_name, target_column",
            "columns",
            &format!("{is_live} AND column_name <> target_column")
        ),
        [""; 0]
    );
}

/// A PostgreSQL target has every column of the source's, by name and type.
#[track_caller]
pub fn assert_same_schema(rig: &Rig) {
    const COLUMNS: &str = "
        SELECT relname, attname, format_type(atttypid, atttypmod) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
          AND attnum > 0 AND NOT attisdropped";
    assert_same_names(rig);
    let theirs = rig.target.lines(COLUMNS);
    let lacking: Vec<String> =
        rig.source.lines(COLUMNS).into_iter().filter(|column| !theirs.contains(column)).collect();
    assert_eq!(lacking, [""; 0]);
}
