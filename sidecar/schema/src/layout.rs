//! Where the cells of a row go, and which of them don't fit there.

use std::sync::Arc;

use crate::derived::{Derived, raised};
use crate::dialect::Bounds;
use crate::money;
use crate::name::{ident, list};
use crate::native::{self, Native, Value};
use crate::plan::{ColumnPlan, ColumnState, TablePlan};
use crate::row::{Cell, Row};
use crate::shape::{Column, Shape};
use crate::target::{TargetColumn, TargetTable};
use crate::types::{Type, oid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub table: Arc<TargetTable>,
    pub columns: Vec<LayoutColumn>,
    /// The indexes of the key's columns. Empty for a keyless table, whose rows are matched by all that has no seam.
    pub key: Vec<usize>,
    /// Target columns that are no longer written, which get NULL in a new row whatever their default.
    pub retained: Vec<String>,
    /// The columns that have yet to be computed. A sink gets the [`output`](Self::output), which has none.
    pub derived: Vec<Derived>,
    pub locale: SourceLocale,
}

/// What the source database's settings mean for the text of its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceLocale {
    /// Its text can have bytes that are no character, which arrive as they are.
    pub has_stray_bytes: bool,
    /// The digits of `money` after the point, if they aren't the usual two.
    pub money_digits: Option<u8>,
}

impl SourceLocale {
    /// `money_digits` is the answer to [`MONEY_DIGITS`](crate::MONEY_DIGITS).
    pub fn new(has_stray_bytes: bool, money_digits: u8) -> Self {
        Self { has_stray_bytes, money_digits: Some(money_digits).filter(|&digits| digits != money::USUAL_DIGITS) }
    }

    /// Whether an amount reads the same at a target that gives `money` so many `digits`.
    pub fn agrees_on_money(self, digits: u8) -> bool {
        self.money_digits.unwrap_or(money::USUAL_DIGITS) == digits
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LayoutColumn {
    pub number: i16,
    pub source_name: String,
    pub source_type: Type,
    /// Whether the source lets it be NULL.
    pub nullable: bool,
    /// Its index in the table's columns.
    pub target: usize,
    /// The target's older rows may differ from the source here.
    pub seam: bool,
    /// It is only an input or the stored value of a computed column, and its `target` means nothing.
    pub hidden: bool,
}

/// A cell that the target can't hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub index: usize,
    /// A clause that doesn't repeat the value.
    pub reason: String,
}

impl Problem {
    /// `row` with NULL in the cells of `problems`.
    pub fn blank(problems: &[Self], row: &Row) -> Row {
        let cell =
            |(index, cell)| if problems.iter().any(|problem| problem.index == index) { Cell::Null } else { cell };
        if problems.is_empty() { row.clone() } else { row.cells().enumerate().map(cell).collect() }
    }
}

impl Layout {
    /// The layout for streamed rows of `shape`, whose columns go where `entry` says. `None` if `table` lacks one.
    pub fn of<'p>(
        plan: &'p TablePlan,
        table: Arc<TargetTable>,
        shape: &Shape,
        locale: SourceLocale,
        entry: impl Fn(&Column) -> Option<&'p ColumnPlan>,
    ) -> Option<Self> {
        let cell = |column: &Column, entry: Option<&ColumnPlan>| {
            let index = |name| table.columns.iter().position(|theirs| table.name.same_column(&theirs.name, name));
            Some(LayoutColumn {
                number: column.number,
                source_name: column.name.clone(),
                source_type: column.ty.clone(),
                nullable: !column.not_null,
                target: entry.map_or(Some(0), |entry| index(&entry.target))?,
                seam: entry.is_none_or(|entry| entry.seam.is_some()),
                hidden: entry.is_none(),
            })
        };
        // Where an input has another type, the change that gave it that brings a backfill.
        let computed: Vec<_> = (plan.columns_in(ColumnState::Synced))
            .filter_map(|entry| {
                Some((entry, entry.source.expression.0.as_ref()?.bound(|it| shape.column(it.number)).ok()?))
            })
            .collect();
        let mut columns = Vec::new();
        for column in shape.columns.iter().filter(|column| !column.generated) {
            let entry =
                entry(column).filter(|entry| matches!(entry.state, ColumnState::Synced | ColumnState::Retained));
            if entry.is_some() || computed.iter().any(|(_, expression)| expression.reads(column.number)) {
                columns.push(cell(column, entry)?);
            }
        }
        let index = |number| columns.iter().position(|column: &LayoutColumn| column.number == number);
        let key = plan.shape.key.iter().map(|&number| index(number).filter(|&at| !columns[at].hidden));
        let key: Vec<usize> = key.collect::<Option<_>>()?;
        let (mut derived, mut stored_values) = (Vec::new(), Vec::new());
        for (entry, expression) in computed {
            let inputs: Vec<usize> =
                expression.inputs.iter().map(|input| index(input.number)).collect::<Option<_>>()?;
            let is_private = inputs.iter().any(|&input| columns[input].hidden);
            let generated = shape.column(entry.source.number).filter(|it| it.generated && it.ty.is(&entry.source.ty));
            let stored = generated.map(|_| columns.len() + stored_values.len());
            stored_values.extend(generated.and_then(|column| cell(column, None)));
            let drifts = !entry.source.is_derived() && expression.may_drift();
            let mut column = cell(&entry.source, Some(entry))?;
            // The target may have the stored value where the stream has a computed one, so it can't find a keyless row.
            column.seam |= drifts;
            let is_provisional = drifts && !key.is_empty();
            derived.push(Derived { column, expression, inputs, is_private, stored, is_provisional });
        }
        columns.extend(stored_values);
        let written = || columns.iter().filter(|column| !column.hidden).chain(derived.iter().map(|it| &it.column));
        let is_unwritten =
            |name: &&String| written().all(|it| !table.name.same_column(&table.columns[it.target].name, name));
        let retained = plan.columns_in(ColumnState::Retained).map(|column| &column.target).filter(is_unwritten);
        let retained = retained.cloned().collect();
        Some(Self { table, columns, key, retained, derived, locale })
    }

    /// The target column of the cell at `index`.
    pub fn target(&self, index: usize) -> &TargetColumn {
        &self.table.columns[self.columns[index].target]
    }

    pub fn indexes(&self) -> std::ops::Range<usize> {
        0..self.columns.len()
    }

    /// What identifies `row`: its key, or all of it.
    pub fn key_of(&self, row: &Row) -> Row {
        if self.key.is_empty() { row.clone() } else { row.pick(&self.key) }
    }

    /// The cells at `indexes` in words, as in `(id)=(7)`. A long value is cut short.
    pub fn text_of(&self, row: &Row, indexes: &[usize]) -> String {
        let shown = |cell| match cell {
            Cell::Text(text) if text.len() > 100 => {
                format!("{}...", text[..100].utf8_chunks().next().map_or("", |it| it.valid()))
            }
            Cell::Text(text) => String::from_utf8_lossy(text).into_owned(),
            _ => "NULL".into(),
        };
        let names = indexes.iter().map(|&index| ident(&self.columns[index].source_name));
        format!("({})=({})", list(names, ", "), list(row.pick(indexes).cells().map(shown), ", "))
    }

    /// The layout of rows that have only the cells at `indexes`, which include the key's, and none that is computed.
    #[must_use]
    pub fn narrowed(&self, indexes: &[usize]) -> Self {
        Self {
            columns: indexes.iter().map(|&index| self.columns[index].clone()).collect(),
            key: self.key.iter().filter_map(|key| indexes.iter().position(|index| index == key)).collect(),
            table: self.table.clone(),
            retained: self.retained.clone(),
            derived: Vec::new(),
            locale: self.locale,
        }
    }

    /// What a backfill of the columns `numbers` reads, as indexes here and as a layout, and the columns that it writes.
    pub fn for_columns(&self, numbers: &[i16]) -> (Vec<usize>, Self, Vec<i16>) {
        let is_named = |index: &usize| numbers.contains(&self.columns[*index].number);
        let is_written = |it: &&Derived| numbers.contains(&it.column.number) || it.inputs.iter().any(is_named);
        let named = numbers.iter().copied().chain(self.derived.iter().filter(is_written).map(|it| it.column.number));
        let named: Vec<i16> = named.collect();
        // A keyless row is found by all its other columns.
        let is_shown = |index: &usize| is_named(index) || self.key.is_empty() || self.key.contains(index);
        let derived = || self.derived.iter().filter(|it| self.key.is_empty() || is_written(it));
        let is_input = |index: &usize| derived().any(|it| it.inputs.contains(index) || it.stored == Some(*index));
        let indexes: Vec<usize> = self.indexes().filter(|index| is_shown(index) || is_input(index)).collect();

        let mut layout = self.narrowed(&indexes);
        layout.columns.iter_mut().zip(&indexes).for_each(|(column, index)| column.hidden |= !is_shown(index));
        let moved = |index: &usize| indexes.binary_search(index).ok();
        let rebased = |it: &Derived| Derived {
            inputs: it.inputs.iter().filter_map(moved).collect(),
            stored: it.stored.as_ref().and_then(moved),
            ..it.clone()
        };
        layout.derived = derived().map(rebased).collect();
        for column in layout.columns.iter_mut().chain(layout.derived.iter_mut().map(|it| &mut it.column)) {
            column.seam |= named.contains(&column.number);
        }
        (indexes, layout, named)
    }

    /// The type of the column at `index`, at a sink that has [`Native`] ones.
    pub fn native(&self, index: usize) -> &Native {
        self.target(index).ty.native().unwrap_or(&Native::Other)
    }

    /// The cell at `index` for such a sink. That of a row without [`problems`](Self::problems) always fits.
    pub fn encode<'a>(&self, index: usize, cell: Cell<'a>) -> Result<Value<'a>, String> {
        let Cell::Text(text) = cell else { return Ok(Value::Null) };
        let text = str::from_utf8(text).map_err(|_| "it is not UTF-8")?;
        let (native, ours) = (self.native(index), &self.columns[index].source_type);
        match self.locale.money_digits.filter(|_| ours.scalar().oid == oid::MONEY) {
            Some(digits) => native::encode(native, ours, Some(&money::rescaled(text, digits))).map(Value::into_owned),
            None => native::encode(native, ours, Some(text)),
        }
    }

    /// Whether the cells at `index` have `money` that would read as another amount at the target.
    fn misreads_money(&self, index: usize) -> bool {
        let (ours, theirs) = (&self.columns[index].source_type, &self.target(index).ty);
        let is_rescaled = theirs.native().is_some() && ours.scalar().oid == oid::MONEY;
        self.locale.money_digits.is_some() && ours.has_money() && !theirs.has_money() && !is_rescaled
    }

    /// A row of such a sink's values, one for each of the layout's columns, as the source would print it.
    pub fn decode(&self, values: &[Value]) -> Row {
        let text = |(index, value): (usize, _)| {
            let ours = &self.columns[index].source_type;
            let text = native::decode(self.native(index), ours, value)?;
            let is_rescaled = self.locale.money_digits.is_some() && ours.base().oid == oid::MONEY;
            Some(if is_rescaled { money::as_printed(&text) } else { text })
        };
        let texts: Vec<_> = self.indexes().zip(values).map(text).collect();
        texts.iter().map(|text| Cell::of(text.as_deref())).collect()
    }

    /// Whether a row can have [`problems`](Self::problems) at all.
    pub fn needs_screening(&self) -> bool {
        self.table.name.is_flat()
            || self.table.charset.is_some()
            || self.locale.has_stray_bytes
            || !self.derived.is_empty()
            || self.indexes().any(|index| self.misreads_money(index))
            || self.key.iter().any(|&index| self.columns[index].nullable)
    }

    /// The cells of `row` that the target can't hold as they are.
    pub fn problems(&self, row: &Row, bounds: &Bounds) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, cell) in self.indexes().zip(row.cells()) {
            let reason = match (cell, self.target(index).ty.native()) {
                (Cell::Null, _) if self.key.contains(&index) => Some("a key can't be NULL".into()),
                _ if raised(cell).is_some() => raised(cell),
                _ if self.locale.has_stray_bytes && !cell.is_utf8() => {
                    Some("it has a byte that is no character".into())
                }
                (Cell::Text(_), _) if self.misreads_money(index) => {
                    Some("its money has no cents, and would read as if it had".into())
                }
                (Cell::Text(text), None) => self.table.charset.as_ref().and_then(|charset| charset.objection(text)),
                (Cell::Keep, _) | (_, None) => None,
                (Cell::Null, _) if self.target(index).not_null => Some("it is NULL, and the column is NOT NULL".into()),
                (Cell::Null, Some(native)) => native::encode(native, &self.columns[index].source_type, None).err(),
                (Cell::Text(_), _) => self.encode(index, cell).err(),
            };
            problems.extend(reason.map(|reason| Problem { index, reason }));
        }
        if row.size() > bounds.key_bytes.min(bounds.row_bytes) {
            self.flag_oversized(row, "key", &self.key, bounds.key_bytes, &mut problems);
            self.flag_oversized(row, "row", &self.indexes().collect::<Vec<_>>(), bounds.row_bytes, &mut problems);
        }
        problems
    }

    /// Adds the largest cells at `indexes` to `problems`, until the others have no more than `most` bytes.
    fn flag_oversized(&self, row: &Row, whole: &str, indexes: &[usize], most: usize, problems: &mut Vec<Problem>) {
        let size = |(index, cell)| match (cell, self.native(index)) {
            (Cell::Text(hex), Native::Bytes(_)) => (hex.len().saturating_sub(2) / 2, index),
            (Cell::Text(text), _) => (text.len(), index),
            _ => (0, index),
        };
        let counts = |(index, _): &(usize, Cell)| indexes.contains(index) && problems.iter().all(|p| p.index != *index);
        let mut sizes: Vec<_> = self.indexes().zip(row.cells()).filter(counts).map(size).collect();
        sizes.sort_unstable();
        let mut total: usize = sizes.iter().map(|(size, _)| size).sum();
        while let Some((size, index)) = sizes.pop().filter(|_| total > most) {
            problems.push(Problem { index, reason: format!("the {whole} has {total} bytes, and the limit is {most}") });
            total -= size;
        }
    }
}
