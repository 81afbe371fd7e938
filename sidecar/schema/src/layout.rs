//! Which target column each cell of a row goes to.

use std::sync::Arc;

use crate::expression::Expression;
use crate::ids::{ColumnId, OwnColumn};
use crate::money;
use crate::name::{Name, ident, list};
use crate::native::{self, Native, Value};
use crate::own::{RowScope, Versions};
use crate::plan::{ColumnPlan, ColumnState, TablePlan};
use crate::row::{Cell, Row};
use crate::shape::{Column, Shape};
use crate::target::{TargetColumn, TargetTable};
use crate::types::{Type, oid};

/// The columns of a table's rows, in their order, each with its column at the target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// The source table, for messages.
    pub source: Name,
    pub table: Arc<TargetTable>,
    pub columns: Vec<LayoutColumn>,
    /// The indexes of the key's columns. Empty for a keyless table, whose rows are matched by all that has no seam, and
    /// for one in `append` mode until it has its own columns.
    pub key: Vec<usize>,
    /// Target columns that are no longer written, which get NULL in a new row whatever their default.
    pub retained: Vec<String>,
    /// The columns that have yet to be computed. A sink gets the [output](crate::Transform::output), which has none.
    pub derived: Vec<Derived>,
    /// The sync's own columns that have yet to be added, and the condition that has yet to be tested. An output has neither.
    pub own: Vec<LayoutColumn>,
    pub filter: Option<Filter>,
    pub scope: RowScope,
    pub locale: SourceLocale,
}

/// The `where_clause` of a [`Layout`].
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub expression: Expression,
    /// The indexes of its inputs. `None` if the rows lack one, and then none of them meets it.
    pub inputs: Option<Vec<usize>>,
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
    pub id: ColumnId,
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
    /// It is an ordinary column that the source table still has: neither computed nor dropped.
    pub is_ordinary: bool,
}

impl LayoutColumn {
    /// The ordinary column `attnum`, whose values go to the target's column of the same number.
    pub fn plain(attnum: i16, name: &str, ty: Type) -> Self {
        Self {
            id: ColumnId::Attnum(attnum),
            source_name: name.into(),
            source_type: ty,
            nullable: true,
            target: attnum as usize - 1,
            seam: false,
            hidden: false,
            is_ordinary: true,
        }
    }

    /// Whether it tells when its row was written.
    pub fn is_stamp(&self) -> bool {
        self.id.own().is_some_and(OwnColumn::is_stamp)
    }
}

/// A computed column of a [`Layout`].
#[derive(Clone, Debug, PartialEq)]
pub struct Derived {
    pub column: LayoutColumn,
    pub expression: Expression,
    /// The indexes of its inputs.
    pub inputs: Vec<usize>,
    /// It reads a column that isn't carried, whose values an error's message could quote.
    pub is_private: bool,
    /// The index of a generated column's stored value, or of [`UNSTREAMED`](crate::UNSTREAMED).
    pub stored: Option<usize>,
    /// What is computed only stands in until the row has been read again.
    pub is_provisional: bool,
}

impl TablePlan {
    fn row_scope(&self) -> RowScope {
        let name = |own| self.own(own).map(|column| column.target.clone());
        let key = || self.source_key().into_iter().map(str::to_owned).collect();
        let versions = name(OwnColumn::Op).zip(name(OwnColumn::Position));
        RowScope {
            source: name(OwnColumn::Source).zip(self.source_id.clone()),
            deleted: name(OwnColumn::Deleted),
            versions: versions.map(|(op, position)| Versions { op, position, key: key() }),
        }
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
                id: column.id,
                source_name: column.name.clone(),
                source_type: column.ty.clone(),
                nullable: !column.not_null,
                target: entry.map_or(Some(0), |entry| index(&entry.target))?,
                seam: entry.is_none_or(|entry| entry.seam.is_some()),
                hidden: entry.is_none(),
                is_ordinary: plan.shape.column(column.id).is_some_and(|it| !it.generated),
            })
        };
        // Where an input has another type, the change that gave it that brings a backfill.
        let computed: Vec<_> = (plan.columns_in(ColumnState::Synced))
            .filter_map(|entry| Some((entry, entry.source.expression.as_ref()?.bound(|it| shape.column(it.id)).ok()?)))
            .collect();
        let condition = plan.filter.as_ref().map(|filter| &filter.expression);
        let expressions = || computed.iter().map(|(_, expression)| expression).chain(condition);
        let mut columns = Vec::new();
        for column in shape.columns.iter().filter(|column| !column.generated) {
            let entry =
                entry(column).filter(|entry| matches!(entry.state, ColumnState::Synced | ColumnState::Retained));
            if entry.is_some() || expressions().any(|expression| expression.reads(column.id)) {
                columns.push(cell(column, entry)?);
            }
        }
        let index = |column_id| columns.iter().position(|column: &LayoutColumn| column.id == column_id);
        let key = plan.shape.key.iter().map(|&column_id| index(column_id).filter(|&at| !columns[at].hidden));
        let scope = plan.row_scope();
        let key: Vec<usize> = key.filter(|_| scope.versions.is_none()).collect::<Option<_>>()?;
        let filter = condition.map(|expression| {
            let bound = expression.bound(|input| shape.column(input.id)).ok();
            let inputs = bound.and_then(|bound| bound.inputs.iter().map(|input| index(input.id)).collect());
            Filter { expression: expression.clone(), inputs }
        });
        let mut own = Vec::new();
        for entry in plan.columns_in(ColumnState::Synced).filter(|entry| entry.source.id.own().is_some()) {
            let column = cell(&entry.source, Some(entry))?;
            own.push(LayoutColumn { seam: column.is_stamp(), ..column });
        }
        let mut derived = Vec::new();
        let mut stored_values = Vec::new();
        for (entry, expression) in computed {
            let inputs: Vec<usize> = expression.inputs.iter().map(|input| index(input.id)).collect::<Option<_>>()?;
            let is_private = inputs.iter().any(|&input| columns[input].hidden);
            let generated = shape.column(entry.source.id).filter(|it| it.generated && it.ty.is(&entry.source.ty));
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
        let added = || derived.iter().map(|it| &it.column).chain(&own);
        let written = || columns.iter().filter(|column| !column.hidden).chain(added());
        let is_unwritten =
            |name: &&String| written().all(|it| !table.name.same_column(&table.columns[it.target].name, name));
        let retained = plan.columns_in(ColumnState::Retained).map(|column| &column.target).filter(is_unwritten);
        let retained = retained.cloned().collect();
        Some(Self {
            source: plan.shape.name.clone(),
            table,
            columns,
            key,
            retained,
            derived,
            own,
            filter,
            scope,
            locale,
        })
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

    /// The indexes of the key's columns but for the one with the `source_id`, which the source knows nothing of.
    pub fn source_key(&self) -> &[usize] {
        match &self.key[..] {
            [first, rest @ ..] if self.columns.get(*first).is_some_and(|it| it.id.own() == Some(OwnColumn::Source)) => {
                rest
            }
            key => key,
        }
    }

    /// A key without that cell.
    pub fn to_source_key(&self, key: &Row) -> Row {
        key.cells().skip(self.key.len() - self.source_key().len()).collect()
    }

    /// Whether its rows are versions, which are only ever added.
    pub fn appends(&self) -> bool {
        self.scope.versions.is_some()
    }

    /// The layout of its rows once they have the sync's own columns, which come last.
    #[must_use]
    pub fn with_own(mut self) -> Self {
        self.columns.append(&mut self.own);
        let index = |own| self.columns.iter().position(|column| column.id == ColumnId::Own(own));
        let mut key = index(OwnColumn::Position).map_or(self.key.clone(), |position| vec![position]);
        if let Some(source) = index(OwnColumn::Source).filter(|source| !key.is_empty() && !key.contains(source)) {
            key.insert(0, source);
        }
        Self { key, ..self }
    }

    /// The layout for comparing: it adds only those of the sync's own columns that are the same whenever a row is read.
    #[must_use]
    pub fn for_comparing(mut self) -> Self {
        self.own.retain(|column| matches!(column.id.own(), Some(OwnColumn::Source | OwnColumn::Deleted)));
        self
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
            source: self.source.clone(),
            table: self.table.clone(),
            retained: self.retained.clone(),
            derived: Vec::new(),
            own: self.own.clone(),
            filter: None,
            scope: self.scope.clone(),
            locale: self.locale,
        }
    }

    /// What a backfill of the columns `column_ids` reads, as indexes here and as a layout, and the columns that it writes.
    pub fn for_columns(&self, column_ids: &[ColumnId]) -> (Vec<usize>, Self, Vec<ColumnId>) {
        let is_named = |index: &usize| column_ids.contains(&self.columns[*index].id);
        let is_written = |it: &&Derived| column_ids.contains(&it.column.id) || it.inputs.iter().any(is_named);
        let named = column_ids.iter().copied().chain(self.derived.iter().filter(is_written).map(|it| it.column.id));
        let named: Vec<ColumnId> = named.collect();
        // A keyless row is found by all its other columns.
        let is_shown = |index: &usize| is_named(index) || self.key.is_empty() || self.key.contains(index);
        let derived = || self.derived.iter().filter(|it| self.key.is_empty() || is_written(it));
        let is_tested =
            |index: &usize| self.filter.iter().flat_map(|it| it.inputs.iter().flatten()).any(|it| it == index);
        let is_input = |index: &usize| {
            is_tested(index) || derived().any(|it| it.inputs.contains(index) || it.stored == Some(*index))
        };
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
        layout.filter = self.filter.clone();
        for inputs in layout.filter.iter_mut().filter_map(|filter| filter.inputs.as_mut()) {
            *inputs = inputs.iter().filter_map(moved).collect();
        }
        for column in layout.columns.iter_mut().chain(layout.derived.iter_mut().map(|it| &mut it.column)) {
            column.seam |= named.contains(&column.id);
        }
        (indexes, layout, named)
    }

    /// Whether values are converted to a sink's own [`Native`] types. Otherwise the target parses PostgreSQL's text.
    pub fn converts_values(&self) -> bool {
        self.table.columns.iter().any(|column| column.ty.native().is_some())
    }

    /// The type of the column at `index`, at a sink that has [`Native`] ones.
    pub fn native(&self, index: usize) -> &Native {
        self.target(index).ty.native().unwrap_or(&Native::Other)
    }

    /// The cell at `index` for such a sink. One that has been through the [`Transform`](crate::Transform) fits.
    pub fn encode<'a>(&self, index: usize, cell: Cell<'a>) -> Result<Value<'a>, String> {
        let Cell::Text(text) = cell else { return Ok(Value::Null) };
        let text = str::from_utf8(text).map_err(|_| "it is not UTF-8")?;
        let native = self.native(index);
        let ours = &self.columns[index].source_type;
        match self.locale.money_digits.filter(|_| ours.scalar().oid == oid::MONEY) {
            Some(digits) => native::encode(native, ours, Some(&money::rescaled(text, digits))).map(Value::into_owned),
            None => native::encode(native, ours, Some(text)),
        }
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
}
