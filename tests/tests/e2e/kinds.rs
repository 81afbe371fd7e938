//! Every kind of change under every action, as rows of `Case`.

use std::collections::BTreeSet;

use datasync_schema::Change;

/// Makes a test of each case on each sink, or on those that follow `on`. `ALL` lists them, with whether it is all.
///
/// Only PostgreSQL takes keyless tables, `retype`, and the DDL of `target_first`. Spanner renames nothing.
macro_rules! cases {
    ($($name:ident $(on $($sink:ident),+)?: $case:expr;)*) => {
        pub const ALL: &[(fn() -> datasync_tests::Case, bool)] = &[$((|| $case, stringify!($($($sink)+)?).is_empty())),*];

        $(fn $name(sink: datasync_tests::Sink) {
            $case.run(sink);
        }
        datasync_tests::test_sinks!($name $(: $($sink),+)?);)*
    };
}

mod columns;
mod rows;
mod tables;
mod types;

const ACTIONS: [(&str, &[&str]); 15] = [
    ("add_column", &["add", "new_column", "set_aside", "adopt", "reject"]),
    ("drop_column", &["retain", "drop"]),
    ("rename_column", &["keep", "rename", "new_column"]),
    ("widen_type", &["widen"]),
    ("change_type", &["widen", "keep", "new_column", "set_aside", "retype", "adopt", "reject"]),
    ("drop_not_null", &["relax"]),
    ("add_enum_value", &["add"]),
    ("change_values", &["keep", "new_column", "set_aside", "reject"]),
    ("change_key", &["new_table", "set_aside", "adopt", "reject"]),
    ("add_table", &["add", "new_table", "set_aside", "adopt", "reject"]),
    ("rename_table", &["keep", "rename"]),
    ("replace_table", &["new_table", "set_aside", "adopt", "reject"]),
    ("drop_table", &["retain", "drop"]),
    ("attach_partition", &["add"]),
    ("truncate", &["retain", "mirror"]),
];

fn covered(everywhere: bool) -> BTreeSet<(&'static str, &'static str)> {
    let cases = [columns::ALL, rows::ALL, tables::ALL, types::ALL].concat().into_iter();
    cases.filter(|(_, on_all)| *on_all || !everywhere).map(|(case, _)| (case().kind(), case().action())).collect()
}

fn pairs() -> impl Iterator<Item = (&'static str, &'static str)> {
    ACTIONS.into_iter().flat_map(|(kind, actions)| actions.iter().map(move |action| (kind, *action)))
}

#[test]
fn the_cases_cover_every_kind_and_action() {
    assert_eq!(ACTIONS.map(|(kind, _)| kind), Change::KINDS);
    assert_eq!(covered(false), pairs().collect());
}

#[test]
fn the_cases_that_suit_any_sink_cover_every_action_that_any_sink_has() {
    let portable =
        pairs().filter(|pair| !matches!(pair, (_, "rename" | "retype" | "set_aside") | ("change_type", "widen")));
    assert_eq!(covered(true), portable.collect());
}
