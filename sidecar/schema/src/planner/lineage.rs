//! Starting a table afresh: in another target table, under another key, or from another relation.

use super::{Draft, Planner};
use crate::alter::Alter;
use crate::blocker::{Blocker, BlockerKind};
use crate::ids::ColumnId;
use crate::name::{Name, ident};
use crate::plan::{ColumnPlan, ColumnState, TableState, in_order_written};
use crate::settings::NewColumns;
use crate::shape::{Column, Shape};

/// How a new lineage comes by its target table.
pub(super) enum Start {
    /// It is made, or is there and stays as it is.
    Empty,
    /// Its rows are made to match the source's.
    Adopted,
    /// It is made in the place of one that this renaming sets aside.
    InPlaceOf(Box<Alter>),
}

impl Planner<'_> {
    /// The mapping of a column of a new lineage, which follows it by id, or by name into a replacement.
    fn next_mapping(&self, draft: &Draft, shape: &Shape, column: &Column) -> Option<String> {
        let was = predecessor(&draft.plan.columns, column, shape.oid != draft.plan.shape.oid);
        let inherited = || draft.plan.mapped.get(&was?.source.id);
        draft.sync_table.mapping_of(shape.oid, column).or_else(inherited).cloned()
    }

    pub(super) fn next_name(&self, draft: &Draft, shape: &Shape, column: &Column) -> String {
        self.next_mapping(draft, shape, column).unwrap_or_else(|| column.name.clone())
    }

    /// Says what it does. It `replaces` the table if it is another relation.
    pub(super) fn begin_lineage(
        &mut self,
        draft: &mut Draft,
        shape: &Shape,
        name: Name,
        start: Start,
        replaces: bool,
    ) -> String {
        let old = draft.plan.target.clone();
        let had_rows = matches!(draft.plan.state, TableState::Carried | TableState::Retained);
        let retires = (had_rows || (draft.plan.state == TableState::Missing && !draft.plan.displaced)) && old != name;
        self.end_lineage(draft);
        draft.plan.retired.retain(|retired| *retired != name);
        if retires {
            draft.plan.retired.push(old.clone());
        }

        let mapped =
            shape.columns.iter().filter_map(|column| Some((column.id, self.next_mapping(draft, shape, column)?)));
        draft.plan.mapped = mapped.collect();
        draft.plan.mapped_table = draft.sync_table.target.clone();
        let derived = Self::inherited_derivations(draft.plan, shape);
        draft.plan.derived.retain(|column_id, _| derived.iter().any(|column| column.source.id == *column_id));
        draft.plan.filter = Self::inherited_filter(draft.plan, shape);
        let before = std::mem::take(&mut draft.plan.columns);
        let unlisted = std::mem::take(&mut draft.plan.unlisted);
        let denied = std::mem::take(&mut draft.plan.denied);
        draft.plan.shape = shape.clone();
        for column in &shape.columns {
            let mut next = self.inherit(draft, &before, shape, column, replaces);
            match predecessor(&before, column, replaces).map(|was| was.source.id) {
                Some(was) => {
                    draft.plan.unlisted.extend(unlisted.contains(&was).then_some(column.id));
                    draft.plan.denied.extend(denied.get(&was).map(|pattern| (column.id, pattern.clone())));
                }
                None if self.note_exclusion(draft, column) => next.state = ColumnState::Excluded,
                None => {}
            }
            draft.plan.columns.push(next);
        }
        draft.plan.columns.extend(derived);
        let key: Vec<ColumnId> = shape.key.iter().copied().filter(|&column_id| !draft.plan.bars(column_id)).collect();
        let mut exposed = String::new();
        for column in draft.plan.columns.iter_mut().filter(|column| key.contains(&column.source.id)) {
            // Rows can't be told apart without their key.
            let name = ident(&column.source.name);
            match std::mem::replace(&mut column.state, ColumnState::Missing) {
                ColumnState::Withheld => {
                    draft.blockers.push(Blocker::new(
                        BlockerKind::Action,
                        format!("column {name} is in the key and is withheld; approve it first"),
                    ));
                }
                ColumnState::Excluded => {
                    draft.exposes = true;
                    exposed += &format!(", with column {name}, which was left out and is in the key")
                }
                _ => {}
            }
        }
        if old == name {
            // A column that was kept under its old name stays there, unless the target has one of its new name.
            let theirs = self.view.table(&name);
            let is_there = |name: &str| theirs.as_ref().is_some_and(|theirs| theirs.column(name).is_some());
            for column in draft.plan.columns.iter_mut().filter(|column| !is_there(&column.target)) {
                let was = predecessor(&before, &column.source, replaces).filter(|was| was.state.is_accepted());
                if let Some(was) = was.filter(|was| is_there(&was.target) && shape.column_named(&was.target).is_none())
                {
                    column.target = was.target.clone();
                }
            }
            let is_unwritten = |was: &ColumnPlan| {
                draft
                    .plan
                    .columns
                    .iter()
                    .all(|new| !new.state.is_accepted() || !name.same_column(&new.target, &was.target))
            };
            let kept = before.into_iter().filter(|was| was.state.is_accepted() || was.state == ColumnState::Retained);
            let kept: Vec<_> =
                kept.filter(is_unwritten).map(|was| ColumnPlan { state: ColumnState::Retained, ..was }).collect();
            draft.plan.columns = in_order_written(draft.plan.columns.drain(..).chain(kept));
        }
        draft.plan.target = name.clone();
        draft.plan.state = TableState::Missing;
        self.take_selection(draft);
        self.take_additions(draft);
        let adopts = matches!(start, Start::Adopted);
        let may_start = match start {
            Start::InPlaceOf(renaming) => self.create_in_place(draft, renaming),
            _ => true,
        };
        if may_start {
            self.start_carrying(draft, adopts);
        }

        let effect = if adopts {
            format!("makes the rows of target table {name} match the source")
        } else if retires && had_rows {
            format!("keeps target table {old} as it is and copies the table to {name}")
        } else {
            format!("copies the table to {name}")
        };
        effect + &exposed
    }

    /// A column of a new lineage. What was kept from the target stays so, and a replacement's new columns are new.
    fn inherit(
        &self,
        draft: &Draft,
        before: &[ColumnPlan],
        shape: &Shape,
        column: &Column,
        replaces: bool,
    ) -> ColumnPlan {
        let was = predecessor(before, column, replaces);
        let state = match (was.map(|was| was.state), self.new_columns(draft.sync_table)) {
            (Some(state @ (ColumnState::Excluded | ColumnState::Withheld)), _) => state,
            _ if shape.key.contains(&column.id) => ColumnState::Missing,
            (None, NewColumns::Ignore) if replaces => ColumnState::Excluded,
            (None, NewColumns::RequireApproval) if replaces => ColumnState::Withheld,
            _ => ColumnState::Missing,
        };
        ColumnPlan { target: draft.default_name(column), ..ColumnPlan::new(column, state) }
    }
}

/// What `column` was in the plan before: the same column, or the one of its name in the table that it `replaces`.
pub(super) fn predecessor<'p>(before: &'p [ColumnPlan], column: &Column, replaces: bool) -> Option<&'p ColumnPlan> {
    let is_same = |was: &Column| if replaces { was.name == column.name } else { was.id == column.id };
    before.iter().find(|was| was.state != ColumnState::Retained && is_same(&was.source))
}
