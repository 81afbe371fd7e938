//! Takes plans and mappings to a restored database, where tables, columns and types have their names and new numbers.
//!
//! A plan may be behind the table's last recorded shape. Old numbers lead from the plan to that shape, and its names
//! from there to the live table. So a change that was pending is still a difference afterwards, and of the same kind.

use crate::expression::{Expression, Input};
use crate::ids::ColumnId;
use crate::plan::{ColumnState, TablePlan};
use crate::shape::{Column, Leaf, Shape};
use crate::sync_table::{Named, SyncTable};
use crate::types::{Form, Type};

/// The OID of a relation or type that has no like here.
const GONE: u32 = 0;
/// That of any relation from before the plan's, whose columns go by name.
const EARLIER: u32 = 1;
const FIRST_USER_OID: u32 = 16384;

pub struct Rematch<'a> {
    /// The table's last recorded shape, and the live table of that name.
    pub pair: Option<(&'a Shape, &'a Shape)>,
    /// The relation that its plan is for.
    pub planned: Option<u32>,
}

impl Rematch<'_> {
    fn pair_for(&self, relid: u32) -> Option<(&Shape, &Shape)> {
        self.pair.filter(|(last, _)| last.oid == relid)
    }

    fn relid(&self, old: u32) -> u32 {
        self.pair_for(old).map_or(if self.planned == Some(old) { GONE } else { EARLIER }, |(_, live)| live.oid)
    }

    fn live_column(&self, relid: u32, column_id: ColumnId) -> Option<&Column> {
        let (last, live) = self.pair_for(relid)?;
        live.column_named(&last.column(column_id)?.name)
    }

    /// The id that the column `old` has here. One that is gone gets a placeholder, which no later column can have.
    fn column_id(&self, relid: u32, old: ColumnId) -> ColumnId {
        match (self.live_column(relid, old), old) {
            (Some(live), _) => live.id,
            (None, ColumnId::Attnum(attnum)) if self.pair_for(relid).is_some() => ColumnId::Placeholder(1000 + attnum),
            (None, _) => old,
        }
    }

    fn column(&self, relid: u32, column: &mut Column) {
        let live = self.live_column(relid, column.id);
        retype(&mut column.ty, live.map(|live| &live.ty));
        column.id = self.column_id(relid, column.id);
        column.collation = live.map_or(column.collation, |live| live.collation);
        column.expression = live.filter(|_| column.generated).and_then(|live| live.expression.clone());
    }

    fn shape(&self, shape: &mut Shape) {
        let relid = shape.oid;
        shape.oid = self.relid(relid);
        shape.storage = self.pair_for(relid).map(|(_, live)| live.storage.clone()).unwrap_or_default();
        shape.columns.iter_mut().for_each(|column| self.column(relid, column));
        shape.key.iter_mut().for_each(|column_id| *column_id = self.column_id(relid, *column_id));
        shape.unique.iter_mut().flatten().for_each(|column_id| *column_id = self.column_id(relid, *column_id));
        let live_leaf = |old: &Leaf| {
            let (last, live) = self.pair_for(relid)?;
            live.leaves().iter().find(|leaf| Some(&leaf.name) == last.leaf(old.oid).map(|leaf| &leaf.name))
        };
        if let Some(leaves) = &mut shape.leaves {
            // No relation has the lowest OIDs, or at least no table whose rows stream.
            for (spare, leaf) in (EARLIER + 1..).zip(leaves.iter_mut()) {
                leaf.oid = live_leaf(leaf).map_or(spare, |live| live.oid);
            }
            leaves.sort_by_key(|leaf| leaf.oid);
        }
    }

    fn inputs(&self, relid: u32, expression: &mut Expression) {
        for input in &mut expression.inputs {
            input.id = self.column_id(relid, input.id);
        }
    }

    /// `datasync._reseal` has seen to the roles, types and seals of its derived columns.
    pub fn sync_table(&self, sync_table: &mut SyncTable) {
        let rules = sync_table.columns.iter_mut().map(|rule| &mut rule.column);
        for Named { relid, id: column_id, .. } in
            rules.chain(&mut sync_table.selection.include).chain(&mut sync_table.selection.exclude)
        {
            (*relid, *column_id) = (self.relid(*relid), self.column_id(*relid, *column_id));
        }
        for rule in &mut sync_table.derived {
            self.inputs(rule.relid, &mut rule.expression);
            rule.relid = self.relid(rule.relid);
        }
    }

    /// `sync_table` is matched already. Derived columns take their expressions from it, as the sidecar writes plans.
    pub fn plan(&self, sync_table: &SyncTable, plan: &mut TablePlan) {
        let relid = plan.shape.oid;
        let column_id = |old| self.column_id(relid, old);
        self.shape(&mut plan.shape);
        plan.mapped = std::mem::take(&mut plan.mapped).into_iter().map(|(old, name)| (column_id(old), name)).collect();
        plan.denied = std::mem::take(&mut plan.denied).into_iter().map(|(old, why)| (column_id(old), why)).collect();
        plan.unlisted = plan.unlisted.iter().copied().map(column_id).collect();
        if let Some(filter) = &mut plan.filter {
            // One that has been replaced has no seal here. It is left without an input, until the plan takes in the new one.
            let rule = sync_table.filter().filter(|rule| rule.version == filter.version);
            let inputs = std::mem::take(&mut filter.expression.inputs);
            filter.expression = rule.map_or(filter.expression.clone(), |rule| rule.expression.clone());
            filter.expression.inputs.iter_mut().zip(inputs).for_each(|(input, was)| input.id = column_id(was.id));
            if rule.is_none() {
                let gone =
                    Input { id: ColumnId::Placeholder(i16::MAX), name: String::new(), ty: (GONE, -1), collation: None };
                filter.expression.inputs.push(gone);
            }
        }
        for column in &mut plan.columns {
            let bound = column.source.expression.clone().filter(|_| column.source.is_derived());
            self.column(relid, &mut column.source);
            let Some(bound) = bound.filter(|_| column.state != ColumnState::Retained) else { continue };
            let version = plan.derived.get(&column.source.id);
            let Some(rule) = sync_table.derived.iter().find(|rule| Some(&rule.version) == version) else {
                plan.derived.remove(&column.source.id);
                column.state = ColumnState::Retained;
                continue;
            };
            let mut expression = rule.expression.clone();
            expression.inputs.iter_mut().zip(bound.inputs).for_each(|(input, was)| input.id = column_id(was.id));
            column.source.ty = rule.ty.clone();
            column.source.expression = Some(expression);
        }
    }
}

/// Gives a type the numbers of `live`, as far as that has the same names.
fn retype(ty: &mut Type, live: Option<&Type>) {
    let live = live.filter(|live| live.bare == ty.bare);
    if ty.oid >= FIRST_USER_OID {
        ty.oid = live.map_or(GONE, |live| live.oid);
    }
    match (&mut ty.form, live.map(|live| &live.form)) {
        (Form::Enum(labels), Some(Form::Enum(theirs))) => {
            for label in labels {
                label.oid = theirs.iter().find(|it| it.name == label.name).map_or(GONE, |it| it.oid);
            }
        }
        (Form::Composite { fields, .. }, Some(Form::Composite { fields: theirs, .. })) => {
            for field in fields {
                let like = theirs.iter().find(|it| it.name == field.name);
                field.number = like.map_or(-1, |it| it.number);
                retype(&mut field.ty, like.map(|it| &it.ty));
            }
        }
        (Form::Array(part) | Form::Domain { base: part, .. } | Form::Range(part) | Form::Multirange(part), _) => {
            retype(part, live.and_then(|live| live.parts().first().copied()));
        }
        _ => {}
    }
}
