//! Two transactions that began from one shape, merged in commit order.

use datasync_schema::Shape;

use crate::fixtures::{bigint, column, edited, id, integer, leaf, plant, shade};

fn base() -> Shape {
    edited(&plant(), |shape| {
        shape.columns[1].ty = shade(&[(1, "pink")]);
        shape.leaves = Some(vec![leaf(1), leaf(2)]);
    })
}

/// Edits that don't overlap.
const EDITS: [fn(&mut Shape); 9] = [
    |shape| shape.columns[1].ty = shade(&[(1, "pink"), (2, "red")]),
    |shape| shape.columns[1].name = "hue".into(),
    |shape| shape.columns[0].ty = bigint(),
    |shape| shape.columns.retain(|column| column.id != id(3)),
    |shape| shape.columns.push(column(4, "pots", integer())),
    |shape| shape.name.schema = "attic".into(),
    |shape| shape.key = vec![id(1), id(2)],
    |shape| shape.leaves.iter_mut().for_each(|leaves| leaves.retain(|leaf| leaf.oid != 1)),
    |shape| shape.leaves.iter_mut().for_each(|leaves| leaves.push(leaf(3))),
];

#[test]
fn any_two_edits_both_survive() {
    for (i, first) in EDITS.iter().enumerate() {
        for (j, second) in EDITS.iter().enumerate().filter(|(j, _)| *j != i) {
            let ours = edited(&base(), first);
            assert_eq!(ours.merged(&base(), &edited(&base(), second)), edited(&ours, second), "edits {i} and {j}");
        }
    }
}

#[test]
fn an_edit_that_is_already_known_counts_once() {
    for edit in EDITS {
        let after = edited(&base(), edit);
        assert_eq!(after.merged(&base(), &after), after);
        assert_eq!(after.merged(&base(), &base()), after);
    }
}

#[test]
fn a_column_that_only_the_stream_knew_gives_way_to_the_catalogs() {
    let with_pots = |number| edited(&base(), |shape| shape.columns.push(column(number, "pots", integer())));
    assert_eq!(with_pots(-1).merged(&base(), &with_pots(4)), with_pots(4));
}

#[test]
fn another_relation_takes_nothing_over() {
    let replacement = edited(&plant(), |shape| shape.oid += 1);
    assert_eq!(edited(&base(), EDITS[4]).merged(&base(), &replacement), replacement);
}
