//! The net changes between shapes.

use datasync_schema::{Change, Class, Column, Facts, Name, Shape, Type, Using, diff, oid};

use crate::fixtures::{
    array, bigint, brief, column, composite, domain, edited, id, integer, leaf, net, numeric, plant, shade, smallint,
    varchar,
};

fn with_height(ty: Type) -> Shape {
    edited(&plant(), |shape| shape.columns[2].ty = ty)
}

fn retyped(from: Type, to: Type) -> Vec<String> {
    brief(&net(&[with_height(from), with_height(to)]))
}

fn with_leaves(oids: &[u32]) -> Shape {
    edited(&plant(), |shape| shape.leaves = Some(oids.iter().map(|&oid| leaf(oid)).collect()))
}

#[test]
fn widenings_go_one_way() {
    for (narrow, wide) in [
        (smallint(), bigint()),
        (varchar(3), varchar(4)),
        (varchar(3), Type::text()),
        (numeric(5, -2), numeric(6, -2)),
        (array(integer()), array(bigint())),
    ] {
        assert_eq!(retyped(narrow.clone(), wide.clone()), ["widen_type height"], "{}", narrow.sql);
        assert_eq!(retyped(wide, narrow.clone()), ["change_type height"], "{}", narrow.sql);
    }
}

#[test]
fn a_type_that_merely_holds_the_values_is_no_widening() {
    for (from, to) in [
        (integer(), numeric(20, 0)),
        (numeric(5, 2), numeric(9, 3)),
        (integer(), array(bigint())),
        (domain(integer(), false), bigint()),
    ] {
        assert_eq!(retyped(from, to), ["change_type height"]);
    }
}

#[test]
fn a_using_clause_counts_unless_it_is_a_cast_to_the_new_type() {
    let (before, after) = (with_height(varchar(5)), with_height(varchar(9)));
    for (cast, expected) in [
        (Some((oid::VARCHAR, varchar(9).typmod)), "widen_type height"),
        (Some((oid::VARCHAR, -1)), "widen_type height"),
        (Some((oid::TEXT, -1)), "widen_type height"),
        (Some((oid::VARCHAR, varchar(2).typmod)), "change_type height"),
        (None, "change_type height"),
    ] {
        let mut facts = Facts::default();
        facts
            .note(Some(&before), Some(&after), &[Using { column: "height".into(), cast, recomputes: false }], |_| true);
        assert_eq!(brief(&diff(Some(&before), Some(&after), &facts, true)), [expected], "{cast:?}");
    }
}

#[test]
fn a_detour_through_a_narrower_type_is_no_widening() {
    let shapes = [integer(), smallint(), bigint()].map(with_height);
    assert_eq!(brief(&net(&shapes)), ["change_type height"]);
}

#[test]
fn a_new_column_is_classed_as_it_was_when_it_was_added() {
    let added =
        |not_null, ty| edited(&plant(), |shape| shape.columns.push(Column { not_null, ..column(4, "pots", ty) }));
    let class = |shapes: &[Shape]| net(shapes).iter().map(Change::class).collect::<Vec<_>>();
    assert_eq!(class(&[plant(), added(false, integer()), added(true, integer())]), [Class::Compatible]);
    assert_eq!(class(&[plant(), added(true, integer()), added(false, integer())]), [Class::Compatible]);
    assert_eq!(class(&[plant(), added(true, integer())]), [Class::Breaking]);
    assert_eq!(class(&[plant(), added(false, domain(integer(), true))]), [Class::Breaking]);
}

#[test]
fn a_default_that_is_dropped_again_has_still_filled_the_rows() {
    let added =
        |defaulted| edited(&plant(), |shape| shape.columns.push(Column { defaulted, ..column(4, "pots", integer()) }));
    assert!(matches!(net(&[plant(), added(true), added(false)])[..], [Change::AddColumn { filled: true, .. }]));
    assert!(matches!(net(&[plant(), added(false), added(true)])[..], [Change::AddColumn { filled: false, .. }]));
}

#[test]
fn labels_and_fields_are_followed_through_other_types() {
    let wrappers: [fn(Type) -> Type; 4] = [|ty| ty, array, |ty| domain(ty, false), |ty| composite(&[ty])];
    for wrap in wrappers {
        let from = || wrap(shade(&[(1, "pink")]));
        assert_eq!(retyped(from(), wrap(shade(&[(2, "red"), (1, "pink")]))), ["add_enum_value height"]);
        assert_eq!(retyped(from(), wrap(shade(&[(1, "rose"), (2, "pink")]))), ["change_values height"]);
    }
    assert_eq!(retyped(composite(&[integer()]), composite(&[integer(), integer()])), ["change_values height"]);
}

#[test]
fn a_label_that_is_renamed_and_renamed_back_may_have_reached_rows() {
    let shapes = ["pink", "rose", "pink"].map(|label| with_height(shade(&[(1, label)])));
    assert_eq!(brief(&net(&shapes)), ["change_values height"]);
}

#[test]
fn the_key_changes_with_its_columns_or_their_values() {
    let keyed = |key: &[i16]| edited(&plant(), |shape| shape.key = key.iter().copied().map(id).collect());
    let with_id = |ty| edited(&plant(), |shape| shape.columns[0].ty = ty);
    assert_eq!(brief(&net(&[keyed(&[1, 2]), keyed(&[2, 1])])), [""; 0]);
    assert_eq!(brief(&net(&[keyed(&[1]), keyed(&[])])), ["change_key"]);
    assert_eq!(brief(&net(&[plant(), with_id(bigint())])), ["widen_type id"]);
    assert_eq!(brief(&net(&[plant(), with_id(Type::text())])), ["change_key"]);
}

#[test]
fn only_an_unseen_drop_beside_an_add_of_its_type_is_a_possible_rename() {
    let changes = |name, ty, unseen| {
        let after = edited(&plant(), |shape| shape.columns[2] = column(4, name, ty));
        brief(&diff(Some(&plant()), Some(&after), &Facts { unseen, ..Facts::default() }, true))
    };
    assert_eq!(changes("cm", integer(), true), ["rename_column height"]);
    assert_eq!(changes("cm", integer(), false), ["drop_column height", "add_column cm"]);
    assert_eq!(changes("cm", bigint(), true), ["drop_column height", "add_column cm"]);
    assert_eq!(changes("height", integer(), true), ["drop_column height", "add_column height"]);
}

#[test]
fn tables_come_and_go() {
    let (plant, none) = (plant(), Facts::default());
    let other = edited(&plant, |shape| shape.oid += 1);
    let renamed = edited(&plant, |shape| shape.name = Name::new("attic", "plant"));
    let listed = Facts { listed: true, ..Facts::default() };
    assert_eq!(brief(&diff(None, Some(&plant), &none, true)), ["add_table"]);
    assert_eq!(brief(&diff(None, Some(&plant), &none, false)), ["replace_table"]);
    assert_eq!(brief(&diff(None, Some(&plant), &listed, false)), [""; 0]);
    assert_eq!(brief(&diff(Some(&plant), None, &none, true)), ["drop_table"]);
    assert_eq!(brief(&net(&[plant.clone(), renamed])), ["rename_table"]);
    assert_eq!(brief(&net(&[plant.clone(), other.clone()])), ["replace_table"]);
    assert_eq!(brief(&net(&[plant.clone(), other, plant])), ["replace_table"]);
}

#[test]
fn a_partition_counts_when_it_brings_or_takes_rows() {
    let (one, two) = (with_leaves(&[1]), with_leaves(&[1, 2]));
    assert_eq!(net(&[one.clone(), two.clone()]), [Change::AttachPartition { leaves: vec![leaf(2)] }]);
    assert_eq!(net(&[two.clone(), one.clone()]), [Change::Truncate { leaves: vec![leaf(2)], removed: true }]);
    assert_eq!(brief(&net(&[two.clone(), one.clone(), two.clone()])), ["truncate", "attach_partition"]);
    let mut facts = Facts::default();
    facts.note(Some(&one), Some(&two), &[], |_| false);
    assert_eq!(diff(Some(&one), Some(&two), &facts, true), []);
}

#[test]
fn a_partition_that_comes_and_goes_in_one_transaction_is_no_change() {
    let shapes = [with_leaves(&[1]), with_leaves(&[1, 2]), with_leaves(&[1])];
    assert_eq!(brief(&net(&shapes)), [""; 0]);
}
