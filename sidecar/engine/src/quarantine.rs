//! Decides what becomes of values that the target can't hold: each stops the sync, or is set aside in the quarantine.
//!
//! The quarantine is written before the rows commit. If they never do, they come again, and so does their ledger.

use datasync_schema::{
    Alter, Cell, Layout, LayoutColumn, OnBadValue, OwnColumn, Problem, RAISES, Row, Settings, Transform, Transformed,
    ident, literal, raised,
};
use datasync_sink::{Effect, net_by};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};

/// What a run of changes does to a table's part of the quarantine.
#[derive(Serialize)]
pub struct Ledger<'a> {
    cleared: bool,
    key_names: Vec<&'a str>,
    /// The target columns that were written.
    columns: Vec<&'a str>,
    /// Those are all that are carried, so a row that the target takes is no longer a refused one.
    has_all_columns: bool,
    rows: Vec<Entry<'a>>,
}

/// What a table has in the quarantine after a [`Ledger`].
#[derive(Deserialize)]
pub struct Balance {
    pub has_entries: bool,
    /// The keys of the refused rows that were written only in part, which must be read again to be tried.
    pub stale_keys: Vec<Vec<String>>,
}

/// What became of one row.
#[derive(Serialize)]
struct Entry<'a> {
    /// Its key before and after.
    was: Option<Vec<String>>,
    key: Option<Vec<String>>,
    /// The columns that stay as they are.
    kept: Vec<&'a str>,
    bad: Vec<BadValue<'a>>,
    /// Why the target refuses all of it.
    refusal: Option<&'a str>,
}

#[derive(Serialize)]
struct BadValue<'a> {
    column_name: &'a str,
    target_column: &'a str,
    value: Option<String>,
    reason: String,
}

/// What `ops` do to the quarantine of their table, which `has_entries` there or not. `None` if they do nothing to it.
/// It fails at a value that can't be set aside.
pub fn ledger<'a>(
    settings: &Settings,
    transform: &'a Transform,
    ops: &[Transformed],
    has_entries: bool,
    has_all_columns: bool,
) -> Result<Option<Ledger<'a>>> {
    if !has_entries && ops.iter().all(|op| matches!(op, Transformed::Fits(_))) {
        return Ok(None);
    }
    let layout = transform.output();
    let identity = identity(layout);
    // A value that was replaced before the end of the run never reaches the target, so it is no fault.
    let (cleared, effects) = net_by(layout, Some(&identity), ops.iter().map(Transformed::wanted));
    let mut rows =
        effects.iter().map(|effect| entry(settings, transform, &identity, effect)).collect::<Result<Vec<_>>>()?;
    rows.retain(|entry| has_entries || !entry.bad.is_empty());
    let key_names = identity.iter().map(|&index| layout.columns[index].source_name.as_str()).collect();
    let columns = layout.indexes().map(|index| layout.target(index).name.as_str()).collect();
    Ok(Some(Ledger { cleared, key_names, columns, has_all_columns, rows }))
}

/// The ledger for a row that the target has refused.
pub fn refusal<'a>(layout: &'a Layout, row: &Row, reason: &'a str) -> Ledger<'a> {
    let identity = identity(layout);
    let entry = Entry {
        was: None,
        key: Some(row.pick(&identity).texts()),
        kept: Vec::new(),
        bad: Vec::new(),
        refusal: Some(reason),
    };
    let key_names = identity.iter().map(|&index| layout.columns[index].source_name.as_str()).collect();
    Ledger { cleared: false, key_names, columns: Vec::new(), has_all_columns: true, rows: vec![entry] }
}

/// The ledger that empties a table's part of the quarantine.
pub fn clearance() -> Ledger<'static> {
    Ledger { cleared: true, key_names: Vec::new(), columns: Vec::new(), has_all_columns: true, rows: Vec::new() }
}

/// The indexes of the cells that name a row in the quarantine: its key, or all that aren't computed.
fn identity(layout: &Layout) -> Vec<usize> {
    if layout.key.is_empty() {
        layout.indexes().filter(|&index| layout.columns[index].is_ordinary).collect()
    } else {
        layout.source_key().to_vec()
    }
}

fn entry<'a>(settings: &Settings, transform: &'a Transform, identity: &[usize], effect: &Effect) -> Result<Entry<'a>> {
    let layout = transform.output();
    let was = effect.origin.as_ref().map(|origin| {
        if layout.key.is_empty() { origin.pick(identity).texts() } else { layout.to_source_key(origin).texts() }
    });
    let mut entry = Entry { was, key: None, kept: Vec::new(), bad: Vec::new(), refusal: None };
    let Some(image) = &effect.image else { return Ok(entry) };
    entry.key = Some(image.pick(identity).texts());
    let kept = image.cells().enumerate().filter(|(_, cell)| *cell == Cell::Keep);
    entry.kept = kept.map(|(index, _)| layout.target(index).name.as_str()).collect();
    for problem in transform.problems(image) {
        let index = problem.index;
        let is_key = layout.key.contains(&index);
        let needs_value = !is_key && layout.target(index).not_null;
        if needs_value || settings.on_bad_value == OnBadValue::Fail {
            return Err(bad_value(settings, layout, image, &problem, needs_value));
        }
        entry.bad.push(BadValue {
            column_name: &layout.columns[index].source_name,
            target_column: &layout.target(index).name,
            value: image.cells().nth(index).filter(|&cell| raised(cell).is_none()).and_then(Cell::text).map(Into::into),
            reason: problem.reason + if is_key { ", so the whole row is left out" } else { "" },
        });
    }
    // A row that is marked as deleted is never written again, so its entries would stay for good.
    let is_mark = |(column, cell): (&LayoutColumn, Cell)| {
        column.id.own() == Some(OwnColumn::Deleted) && cell == Cell::of(Some("t"))
    };
    if layout.columns.iter().zip(image.cells()).any(is_mark) {
        return Ok(Entry { key: None, kept: Vec::new(), bad: Vec::new(), ..entry });
    }
    Ok(entry)
}

/// The error for a value that stops the sync. If its column `needs_value`, the quarantine can't put NULL there.
fn bad_value(
    settings: &Settings,
    layout: &Layout,
    row: &Row,
    Problem { index, reason }: &Problem,
    needs_value: bool,
) -> Error {
    let target = layout.target(*index);
    let advice = if needs_value {
        let relax =
            Alter::DropNotNull { table: layout.table.name.clone(), column: target.name.clone(), ty: target.ty.clone() };
        format!("For the column to take NULL, run this at the target: {}", settings.dialect().ddl(&relax).join(" "))
    } else {
        format!(
            "To set such values aside in datasync.quarantine: \
             SELECT datasync.alter_sync({}, on_bad_value => 'quarantine');",
            literal(&settings.name)
        )
    };
    let column = format!("{}.{}", layout.source, ident(&layout.columns[*index].source_name));
    let message = |row: &str, reason: &str| {
        format!(
            "the value of {column} in {row} can't go to target column {} ({}), as {reason}. {advice}",
            target.name, target.ty.sql
        )
    };
    // What an expression raises may quote its inputs.
    let shown = message("a row", if reason.starts_with(RAISES) { RAISES } else { reason });
    let full = message(&format!("the row {}", layout.text_of(row, &identity(layout))), reason);
    Error::new(ErrorKind::BadValue, shown).quoting(&layout.table.name, full)
}
