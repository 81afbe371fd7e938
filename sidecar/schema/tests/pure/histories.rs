//! Properties of random migration histories.

use std::collections::BTreeSet;
use std::fmt;

use datasync_schema::dialect::postgres::Postgres;
use datasync_schema::{
    Alter, Change, Class, Column, ColumnState, Decision, Dialect, MayAlter, NewColumns, Planner, Shape, TableState,
    TargetNames, TargetView, Type, list,
};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::fixtures::{Model, approved, bigint, column, id, integer, net, numeric, plant, seeded, smallint, varchar};
use crate::streamed::relation;

/// Few names, so that they collide with each other and with the versions that the planner makes up.
const NAMES: [&str; 5] = ["name", "height", "height_v2", "pots", "id"];

#[derive(Clone, Debug)]
enum Statement {
    Add(&'static str, Type, bool),
    Drop(Index),
    Rename(Index, &'static str),
    Retype(Index, Type),
    Relax(Index),
    Rekey(Index),
}

fn statement() -> impl Strategy<Value = Statement> {
    let name = || prop::sample::select(&NAMES[..]);
    let ty = || {
        let types =
            vec![smallint(), integer(), bigint(), Type::text(), varchar(2), varchar(9), numeric(5, 2), numeric(9, 2)];
        prop::sample::select(types)
    };
    prop_oneof![
        4 => (name(), ty(), any::<bool>()).prop_map(|(name, ty, not_null)| Statement::Add(name, ty, not_null)),
        2 => any::<Index>().prop_map(Statement::Drop),
        3 => (any::<Index>(), name()).prop_map(|(at, name)| Statement::Rename(at, name)),
        4 => (any::<Index>(), ty()).prop_map(|(at, ty)| Statement::Retype(at, ty)),
        1 => any::<Index>().prop_map(Statement::Relax),
        1 => any::<Index>().prop_map(Statement::Rekey),
    ]
}

/// Each transaction as its shapes, from the one before it to the one after.
struct History(Vec<Vec<Shape>>);

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for shapes in &self.0 {
            write!(f, "\nBEGIN")?;
            for shape in &shapes[1..] {
                let columns = shape.columns.iter().map(|c| format!("{:?} {} {}", c.id, c.name, c.ty.sql));
                write!(f, "\n  {}, key {}", list(columns, ", "), shape.key_text())?;
            }
        }
        Ok(())
    }
}

/// A statement that PostgreSQL would refuse does nothing.
fn history() -> impl Strategy<Value = History> {
    prop::collection::vec(prop::collection::vec(statement(), 1..4), 1..7).prop_map(|transactions| {
        let (mut shape, mut numbers) = (plant(), 4..);
        let mut shapes = |statements: Vec<Statement>| {
            let mut shapes = vec![shape.clone()];
            for statement in statements {
                run(&mut shape, statement, numbers.next().expect("the range has no end"));
                shapes.push(shape.clone());
            }
            shapes
        };
        History(transactions.into_iter().map(&mut shapes).collect())
    })
}

fn run(shape: &mut Shape, statement: Statement, number: i16) {
    let is_key = |at: &Index| shape.key.contains(&at.get(&shape.columns).id);
    match statement {
        Statement::Add(name, ..) | Statement::Rename(_, name) if shape.column_named(name).is_some() => {}
        Statement::Drop(at) | Statement::Relax(at) if is_key(&at) => {}
        Statement::Add(name, ty, not_null) => shape.columns.push(Column { not_null, ..column(number, name, ty) }),
        Statement::Drop(at) => drop(shape.columns.remove(at.index(shape.columns.len()))),
        Statement::Rename(at, name) => at.get_mut(&mut shape.columns).name = name.into(),
        Statement::Retype(at, ty) => at.get_mut(&mut shape.columns).ty = ty,
        Statement::Relax(at) => at.get_mut(&mut shape.columns).not_null = false,
        Statement::Rekey(at) => {
            let column = at.get_mut(&mut shape.columns);
            column.not_null = true;
            shape.key = vec![column.id];
        }
    }
}

fn ends(shapes: &[Shape]) -> (&Shape, &Shape) {
    (&shapes[0], &shapes[shapes.len() - 1])
}

/// Approves a transaction's changes in order, each with the action that `choose` picks among the possible ones.
fn decide(
    model: &Model,
    may_alter: MayAlter,
    shapes: &[Shape],
    mut choose: impl FnMut(usize) -> usize,
) -> Vec<(Change, Decision)> {
    let mut changes: Vec<_> = net(shapes).into_iter().map(|change| (change, Decision::default())).collect();
    for at in 0..changes.len() {
        let possible = model.judge(may_alter, ends(shapes).1, &changes).verdicts.swap_remove(at).possible;
        if !possible.is_empty() {
            changes[at].1 = approved(possible[choose(possible.len())]);
        }
    }
    changes
}

/// Every source column is written to a target column of its own, which holds all its values.
fn assert_carried(model: &Model) {
    assert_eq!(model.plan.state, TableState::Carried);
    let table = model.table(&model.plan.target).expect("the target table exists");
    for source in &model.plan.shape.columns {
        let planned = model.plan.column(source.id).expect("every column is planned");
        assert_eq!(planned.state, ColumnState::Synced, "{}", source.name);
        let theirs = table.column(&planned.target).expect("a synced column exists");
        assert!(Postgres::default().holds(&theirs.ty, &source.ty).is_some(), "{} in {}", source.ty.sql, theirs.ty.sql);
        assert!(source.not_null || !theirs.not_null, "{} refuses NULL", theirs.name);
    }
    let targets: BTreeSet<_> = model.plan.columns.iter().map(|column| &column.target).collect();
    assert_eq!(targets.len(), model.plan.columns.len(), "two columns share a target: {:#?}", model.plan.columns);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn compatible_changes_keep_every_column_and_its_values(History(history) in history()) {
        let is_compatible = |change: &Change| change.class() == Class::Compatible;
        for shapes in history.iter().filter(|shapes| net(shapes).iter().all(is_compatible)) {
            let (before, after) = ends(shapes);
            prop_assert!(before.has_key_of(after));
            for was in &before.columns {
                prop_assert_eq!(after.column(was.id).map(|column| &column.name), Some(&was.name));
                for shape in shapes {
                    let ty = &shape.column(was.id).expect("a dropped column never returns").ty;
                    prop_assert!(Postgres::default().holds(ty, &was.ty).is_some());
                }
            }
        }
    }

    #[test]
    fn changes_come_in_order_once_each_and_survive_json(History(history) in history()) {
        for changes in history.iter().map(|shapes| net(shapes)) {
            prop_assert!(changes.is_sorted_by_key(Change::rank));
            for change in &changes {
                prop_assert_eq!(changes.iter().filter(|other| other.matches(change)).count(), 1);
                let json = serde_json::to_value(change).expect("write a change");
                prop_assert_eq!(&json["kind"], change.kind());
                prop_assert_eq!(&serde_json::from_value::<Change>(json).expect("read a change"), change);
            }
        }
    }

    #[test]
    fn an_explanation_explains_the_relation(History(history) in history(), live in any::<Option<Index>>()) {
        for (at, shapes) in history.iter().enumerate() {
            let (known, actual) = ends(shapes);
            let live = live.map(|live| ends(&history[at + live.index(history.len() - at)]).1);
            let types: Vec<_> = actual.columns.iter().map(|column| column.ty.clone()).collect();
            let explained = relation(actual).explain(known, live, &types);
            prop_assert!(relation(actual).columns_in(&explained).is_some());
            let numbers: BTreeSet<_> = explained.columns.iter().map(|column| column.id).collect();
            prop_assert_eq!(numbers.len(), explained.columns.len());
        }
    }

    #[test]
    fn default_actions_carry_every_column_destroy_nothing_and_leave_no_stale_name(
        History(history) in history(), follows in any::<bool>()
    ) {
        let mut model = Model::new(&plant(), "approve", true);
        model.settings.target_names = if follows { TargetNames::Follow } else { TargetNames::Stable };
        for shapes in &history {
            let retained = model.plan.columns_in(ColumnState::Retained).count();
            let (tables, changes) = (model.tables.len(), decide(&model, MayAlter::Everything, shapes, |_| 0));
            let outcome = model.judge(MayAlter::Everything, ends(shapes).1, &changes);
            let keeps = |step: &Alter| step.is_additive() || matches!(step, Alter::RenameColumn { .. } | Alter::RenameTable { .. });
            prop_assert!(outcome.alters.iter().flat_map(Alter::steps).all(keeps), "{:?}", outcome.alters);
            model.carry_out(outcome);
            assert_carried(&model);
            let plan = &model.plan;
            let is_reused = tables == model.tables.len() && plan.columns_in(ColumnState::Retained).count() < retained;
            prop_assert!(!is_reused, "a retained column is written");
            prop_assert_eq!(&plan.target, &plan.shape.name);
            let stale = plan.columns_in(ColumnState::Retained).find(|it| plan.shape.column_named(&it.target).is_some());
            prop_assert_eq!(stale, None);
            let table = model.table(&plan.target).expect("the target table exists");
            for source in plan.shape.columns.iter().filter(|_| follows) {
                prop_assert_eq!(plan.column(source.id).map(|column| &column.target), Some(&source.name));
                prop_assert_eq!(table.column(&source.name).map(|column| &column.ty), Some(&source.ty));
            }
        }
    }

    #[test]
    fn any_offered_action_carries_every_column_or_stops_the_stream(
        History(history) in history(), picks in any::<[Index; 7]>()
    ) {
        let (mut model, mut picks) = (Model::new(&plant(), "approve", true), picks.iter().cycle());
        for shapes in &history {
            let choose = |count| picks.next().map_or(0, |pick| pick.index(count));
            let changes = decide(&model, MayAlter::Everything, shapes, choose);
            let outcome = model.judge(MayAlter::Everything, ends(shapes).1, &changes);
            if outcome.verdicts.iter().any(|verdict| verdict.route.blocks()) {
                break;
            }
            model.carry_out(outcome);
            assert_carried(&model);
        }
    }

    #[test]
    fn without_evolve_schema_the_sidecar_alters_nothing_and_target_ddl_suffices(History(history) in history()) {
        let mut model = Model::new(&plant(), "approve", false);
        for shapes in &history {
            let (after, changes) = (ends(shapes).1, decide(&model, MayAlter::Nothing, shapes, |_| 0));
            prop_assert_eq!(model.judge(MayAlter::Nothing, after, &changes).alters, []);
            let target_ddl = model.judge(MayAlter::Everything, after, &changes).alters;
            model.alter(&target_ddl);
            model.carry_out(model.judge(MayAlter::Nothing, after, &changes));
            assert_carried(&model);
        }
    }

    #[test]
    fn a_column_that_needs_approval_is_never_carried_without_it(History(history) in history()) {
        let mut model = Model::new(&plant(), "widen", true);
        model.settings.new_columns = NewColumns::RequireApproval;
        model.settings.auto_create_table = true;
        for shapes in &history {
            let mut changes = decide(&model, MayAlter::PerSettings, shapes, |_| 0);
            for (_, decision) in changes.iter_mut().filter(|(change, _)| change.kind() == "add_column") {
                *decision = Decision::default();
            }
            let outcome = model.judge(MayAlter::PerSettings, ends(shapes).1, &changes);
            if outcome.verdicts.iter().any(|verdict| verdict.route.blocks()) {
                prop_assert!(ends(shapes).1.key[0] > id(3), "only a withheld key may stop the stream");
                break;
            }
            model.carry_out(outcome);
            let mut planner = Planner::new(&model.settings, &model, MayAlter::Everything, 3);
            let mut plan = model.plan.clone();
            prop_assert_eq!(planner.fit_to_additions(&model.sync_table, &mut plan), Ok(()));
            let alters = planner.alters;
            model.alter(&alters);
            model.plan = plan;
            for column in model.plan.columns.iter().filter(|column| column.state.is_accepted()) {
                prop_assert!(plant().column(column.source.id).is_some(), "{} is carried", column.source.name);
            }
        }
    }
}
