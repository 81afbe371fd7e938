//! Shapes held against Relation messages.

use datasync_schema::{Facts, Shape, Streamed, StreamedColumn, Type, diff};

use crate::fixtures::{bigint, brief, column, edited, id, integer, leaf, plant, shade, varchar};

/// The Relation message of a table of this shape.
pub fn relation(shape: &Shape) -> Streamed<'_> {
    let full = shape.key.is_empty();
    let columns = shape.columns.iter().filter(|column| !column.generated).map(|column| StreamedColumn {
        name: &column.name,
        type_oid: column.ty.oid,
        typmod: column.ty.typmod,
        identity: full || shape.key.contains(&column.id),
    });
    Streamed { columns: columns.collect(), full }
}

fn numbers(streamed: &Streamed, shape: &Shape) -> Option<Vec<i16>> {
    streamed.columns_in(shape).map(|columns| columns.iter().map(|column| column.id.into()).collect())
}

/// What the sidecar makes of `actual`, knowing only `plant`.
fn found(actual: &Shape, live: Option<&Shape>) -> Vec<String> {
    let types: Vec<_> = actual.columns.iter().map(|column| column.ty.clone()).collect();
    let explained = relation(actual).explain(&plant(), live, &types);
    brief(&diff(Some(&plant()), Some(&explained), &Facts { unseen: true, ..Facts::default() }, true))
}

#[test]
fn a_generated_column_is_not_expected() {
    let shape = edited(&plant(), |shape| shape.columns[1].generated = true);
    assert_eq!(numbers(&relation(&shape), &shape), Some(vec![1, 3]));
}

#[test]
fn any_difference_in_names_types_or_key_is_noticed() {
    let edits: [fn(&mut Shape); 6] = [
        |shape| shape.columns[1].name = "label".into(),
        |shape| shape.columns[2].ty = bigint(),
        |shape| shape.columns.truncate(2),
        |shape| shape.columns.push(column(4, "pots", integer())),
        |shape| shape.columns.swap(0, 2),
        |shape| shape.key = vec![id(2)],
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        assert_eq!(numbers(&relation(&edited(&plant(), edit)), &plant()), None, "edit {index}");
    }
    let sized = |length| edited(&plant(), |shape| shape.columns[1].ty = varchar(length));
    assert_eq!(numbers(&relation(&sized(5)), &sized(4)), None);
}

#[test]
fn full_identifies_rows_by_any_key() {
    let keyless = edited(&plant(), |shape| shape.key.clear());
    assert_eq!(numbers(&relation(&keyless), &plant()), Some(vec![1, 2, 3]));
    assert_eq!(numbers(&relation(&plant()), &keyless), None);
}

#[test]
fn a_partition_may_order_its_columns_its_own_way() {
    let root = edited(&plant(), |shape| shape.leaves = Some(vec![leaf(1)]));
    assert_eq!(numbers(&relation(&edited(&plant(), |shape| shape.columns.reverse())), &root), Some(vec![3, 2, 1]));
}

#[test]
fn the_live_catalog_tells_a_rename_from_a_likeness() {
    let renamed = edited(&plant(), |shape| shape.columns[2].name = "cm".into());
    let number =
        |live: Option<&Shape>| i16::from(relation(&renamed).explain(&plant(), live, &[integer()]).columns[2].id);
    assert_eq!(number(Some(&renamed)), 3);
    assert_eq!(number(Some(&edited(&renamed, |shape| shape.columns.push(column(4, "pots", integer()))))), 3);
    assert_eq!(number(Some(&edited(&renamed, |shape| shape.columns[2].id = id(4)))), 4);
    assert!(number(None) < 0);
}

#[test]
fn the_stream_alone_shows_columns_types_and_keys() {
    assert_eq!(found(&edited(&plant(), |shape| shape.columns.truncate(2)), None), ["drop_column height"]);
    assert_eq!(found(&edited(&plant(), |shape| shape.columns[2].ty = bigint()), None), ["widen_type height"]);
    assert_eq!(found(&edited(&plant(), |shape| shape.key = vec![id(2)]), None), ["change_key"]);
}

#[test]
fn a_type_that_is_gone_is_carried_as_text() {
    let actual = edited(&plant(), |shape| shape.columns.push(column(4, "shade", shade(&[]))));
    let explained = relation(&actual).explain(&plant(), None, &[]);
    assert_eq!(explained.columns[3].ty.sql, Type::text().sql);
    assert!(relation(&actual).columns_in(&explained).is_some());
}
