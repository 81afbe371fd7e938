//! Routing, and what single decisions do to a plan.

use datasync_schema::{
    Action, Alter, Change, ColumnState, Decision, Fit, MayAlter, Name, NewColumns, OnTruncate, Route, Shape, Status,
    Surplus, TargetColumn, Type,
};

use crate::fixtures::{Model, approved, bigint, column, edited, id, integer, leaf, plant, smallint};

fn with_pots() -> Shape {
    edited(&plant(), |shape| shape.columns.push(column(4, "pots", integer())))
}

fn with_height(ty: Type) -> Shape {
    edited(&plant(), |shape| shape.columns[2].ty = ty)
}

fn renamed() -> Shape {
    edited(&plant(), |shape| shape.columns[2].name = "cm".into())
}

fn route(model: &Model, after: &Shape, decision: &Decision) -> Route {
    model.consider(after, decision).verdicts[0].route
}

#[test]
fn the_routing_table() {
    use Route::{Apply, Fail, Wait};
    for (after, evolve_schema, target_first, expected) in [
        (with_pots(), true, false, [Wait, Apply, Apply]),
        (with_pots(), false, true, [Wait, Apply, Apply]),
        (with_pots(), false, false, [Wait, Apply, Fail]),
        (with_height(bigint()), true, false, [Wait, Apply, Apply]),
        (with_height(bigint()), false, true, [Wait, Apply, Apply]),
        (with_height(bigint()), false, false, [Wait, Wait, Fail]),
        (renamed(), true, false, [Wait; 3]),
        (with_height(Type::text()), true, true, [Wait; 3]),
    ] {
        let routes = ["approve", "widen", "fail"].map(|policy| {
            let mut model = Model::new(&plant(), policy, evolve_schema);
            if target_first {
                model.tables = Model::new(&after, policy, evolve_schema).tables;
            }
            route(&model, &after, &Decision::default())
        });
        assert_eq!(routes, expected, "{:?}, {evolve_schema}, {target_first}", after.columns.last());
    }
}

#[test]
fn an_approval_that_the_target_cannot_take_awaits_it_and_shows_the_ddl() {
    let outcome = Model::new(&plant(), "approve", false).consider(&with_height(bigint()), &approved(Action::Widen));
    assert_eq!((outcome.verdicts[0].route, outcome.verdicts[0].fit), (Route::AwaitTarget, Fit::NeedsDdl));
    assert!(outcome.verdicts[0].detail.ends_with("ALTER TABLE public.plant ALTER COLUMN height TYPE bigint;"));
    assert_eq!(outcome.alters, []);
}

#[test]
fn an_impossible_action_is_reopened_and_never_replaced() {
    let model = Model::new(&plant(), "approve", true);
    assert_eq!(route(&model, &with_height(Type::text()), &approved(Action::Keep)), Route::Reopen);
}

#[test]
fn after_an_obstacle_the_target_is_left_alone() {
    let decision = Decision { last_error: Some("a view depends on it".into()), ..Decision::default() };
    let outcome = Model::new(&plant(), "widen", true).consider(&with_height(bigint()), &decision);
    assert_eq!((outcome.verdicts[0].route, outcome.alters), (Route::Wait, Vec::new()));
    assert!(outcome.verdicts[0].detail.contains("a view depends on it"));
}

#[test]
fn new_columns_are_ignored_or_withheld_by_the_tables_own_setting() {
    for (setting, route, state) in [
        (NewColumns::Ignore, Route::Ignore, ColumnState::Excluded),
        (NewColumns::RequireApproval, Route::Withhold, ColumnState::Withheld),
    ] {
        let mut model = Model::new(&plant(), "widen", true);
        model.sync_table.new_columns = Some(setting);
        let outcome = model.consider(&with_pots(), &Decision::default());
        assert_eq!((outcome.verdicts[0].route, outcome.plan.columns[3].state), (route, state));
        assert_eq!((outcome.alters, outcome.jobs), (Vec::new(), Vec::new()));
    }
}

#[test]
fn a_new_columns_name_passes_over_those_that_are_taken() {
    let before = edited(&plant(), |shape| shape.columns[1].name = "height_v2".into());
    let mut model = Model::new(&before, "approve", true);
    model.tables[0].columns.push(TargetColumn::plain("height_v3", integer()));
    let outcome =
        model.consider(&edited(&before, |shape| shape.columns[2].ty = Type::text()), &approved(Action::NewColumn));
    assert_eq!(outcome.plan.column(id(3)).map(|column| &*column.target), Some("height_v4"));
}

#[test]
fn the_columns_of_one_transaction_share_a_backfill() {
    let after = edited(&plant(), |shape| shape.columns[1..].iter_mut().for_each(|column| column.ty = smallint()));
    let outcome = Model::new(&plant(), "approve", true).consider(&after, &approved(Action::Keep));
    assert_eq!(
        outcome.jobs.iter().map(|job| job.scope.columns.clone()).collect::<Vec<_>>(),
        [Some(vec![id(2), id(3)])]
    );
}

#[test]
fn a_rejected_type_change_retains_the_target_column() {
    let rejected = Decision { status: Status::Rejected, ..Decision::default() };
    let outcome = Model::new(&plant(), "approve", true).consider(&with_height(Type::text()), &rejected);
    let states: Vec<_> = outcome.plan.columns[2..].iter().map(|column| column.state).collect();
    assert_eq!((states, outcome.alters), (vec![ColumnState::Retained, ColumnState::Excluded], Vec::new()));
}

#[test]
fn a_rename_at_the_target_needs_no_evolve_schema() {
    let outcome = Model::new(&plant(), "approve", false).consider(&renamed(), &approved(Action::Rename));
    let table = Name::new("public", "plant");
    assert_eq!(outcome.alters, [Alter::RenameColumn { table, column: "height".into(), to: "cm".into() }]);
}

#[test]
fn mirroring_a_partition_of_unknown_bounds_never_takes_retained_rows() {
    let shape = edited(&plant(), |shape| shape.leaves = Some(vec![leaf(1)]));
    let mut unbounded = leaf(2);
    unbounded.constraint = None;
    let change = Change::Truncate { leaves: vec![unbounded], removed: true };
    let mut model = Model::new(&shape, "approve", true);
    model.plan.surplus = Some(Surplus::Retained);
    let outcome = model.judge(MayAlter::PerSettings, &shape, &[(change.clone(), approved(Action::Mirror))]);
    assert_eq!((outcome.verdicts[0].route, outcome.jobs), (Route::Reopen, Vec::new()));

    model.settings.on_truncate = OnTruncate::Mirror;
    let outcome = model.judge(MayAlter::PerSettings, &shape, &[(change, Decision::default())]);
    assert!(outcome.verdicts[0].route.blocks(), "a mirror that deletes nothing is called applied");
}
