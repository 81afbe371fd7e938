//! The plans in force, and the layouts that they give at the target as it was last described.

use std::collections::BTreeMap;
use std::sync::Arc;

use datasync_schema::{
    Claim, Column, ColumnPlan, ColumnState, Name, Shape, SourceLocale, TableId, TablePlan, TableState, Target,
    TargetTable, TargetView, Type,
};
use datasync_sink::Layout;
use foldhash::HashMap;

use crate::error::{Error, ErrorKind, Result};
use crate::hold::Hold;
use crate::plan::Plan;

/// Every table's plan, and the target as it was last described.
#[derive(Clone, Default)]
pub struct Tables {
    plans: BTreeMap<TableId, Arc<TablePlan>>,
    holds: BTreeMap<TableId, Hold>,
    /// The held tables that have steps, each as it is at the stream's position.
    moved_on: BTreeMap<TableId, Arc<TablePlan>>,
    target: Option<Target>,
    /// Which table each relation's rows belong to, among those whose rows matter.
    owners: HashMap<u32, TableId>,
    claims: HashMap<Name, Claim>,
    layouts: HashMap<TableId, Arc<Layout>>,
    incomplete: bool,
    pub locale: SourceLocale,
}

impl Tables {
    pub fn new(plans: Vec<TablePlan>, locale: SourceLocale) -> Self {
        let plans = plans.into_iter().map(|plan| (plan.id, Arc::new(plan))).collect();
        let mut tables = Self { plans, locale, ..Self::default() };
        tables.index();
        tables
    }

    pub fn plan(&self, id: TableId) -> Option<&Arc<TablePlan>> {
        self.plans.get(&id)
    }

    /// The table's plan with the shape that its streamed rows have. That is a later one if it is held.
    pub fn at_stream(&self, id: TableId) -> Option<&Arc<TablePlan>> {
        self.moved_on.get(&id).or_else(|| self.plans.get(&id))
    }

    pub fn hold(&self, id: TableId) -> Option<&Hold> {
        self.holds.get(&id)
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> + Clone + Send {
        self.holds.values()
    }

    /// Takes in the holds that are in force.
    pub fn set_holds(&mut self, holds: impl Iterator<Item = Hold>) {
        let earlier = std::mem::replace(&mut self.holds, holds.map(|hold| (hold.table_id, hold)).collect());
        if !earlier.values().map(|hold| &hold.steps).eq(self.holds.values().map(|hold| &hold.steps)) {
            self.index();
        }
    }

    pub fn plans(&self) -> impl Iterator<Item = &TablePlan> + Send {
        self.plans.values().map(|plan| &**plan)
    }

    /// The plans as they will be with these `changed` and those `removed`.
    pub fn plans_after<'p>(
        &'p self,
        changed: &'p [TablePlan],
        removed: &[TableId],
    ) -> impl Iterator<Item = &'p TablePlan> + Send {
        let replaced: foldhash::HashSet<TableId> =
            changed.iter().map(|plan| plan.id).chain(removed.iter().copied()).collect();
        self.plans().filter(move |plan| !replaced.contains(&plan.id)).chain(changed)
    }

    /// The table that a relation's rows belong to, [at the stream's position](Self::at_stream).
    pub fn owner(&self, relid: u32) -> Option<&Arc<TablePlan>> {
        self.at_stream(*self.owners.get(&relid)?)
    }

    /// The tables whose rows the target needs before those of table `id`.
    pub fn parents(&self, id: TableId) -> impl Iterator<Item = TableId> {
        let table = self.plans.get(&id).and_then(|plan| self.target().tables.get(&plan.target));
        let parents = table.into_iter().flat_map(|table| &table.parents);
        parents.filter_map(|name| Some(self.claims.get(name)?.table_id)).filter(move |parent| *parent != id)
    }

    /// The tables to whose targets neither their plans nor another sync have left keys that the source lacks.
    pub fn exact(&self) -> impl Iterator<Item = TableId> {
        let is_alone = |plan: &TablePlan| self.table(&plan.target).is_some_and(|table| table.rival.is_none());
        self.plans().filter(move |plan| plan.has_no_stray_keys() && is_alone(plan)).map(|plan| plan.id)
    }

    /// Whether anything is missing at the target.
    pub fn is_incomplete(&self) -> bool {
        self.incomplete
    }

    pub fn target(&self) -> &Target {
        static EMPTY: Target = Target { tables: BTreeMap::new(), types: BTreeMap::new() };
        self.target.as_ref().unwrap_or(&EMPTY)
    }

    /// Puts a plan into force.
    pub fn install(&mut self, plan: &Plan) {
        for id in plan.removed.iter().chain(plan.tables.iter().map(|table| &table.id)) {
            self.plans.remove(id);
            self.layouts.remove(id);
        }
        self.plans.extend(plan.tables.iter().map(|table| (table.id, Arc::new(table.clone()))));
        self.holds.retain(|id, _| !plan.released.contains(id) && !plan.removed.contains(id));
        for (id, steps) in &plan.steps {
            self.holds.get_mut(id).into_iter().for_each(|hold| hold.steps.clone_from(steps));
        }
        self.index();
    }

    fn index(&mut self) {
        let moved_on = |hold: &Hold| hold.at_stream(self.plans.get(&hold.table_id).map(|plan| &**plan));
        self.moved_on = self.holds.values().filter_map(moved_on).map(|plan| (plan.id, Arc::new(plan))).collect();
        self.owners.clear();
        self.claims.clear();
        self.incomplete = self.plans.values().any(|plan| plan.is_incomplete());
        for plan in self.plans.values() {
            let streamed = self.moved_on.get(&plan.id).unwrap_or(plan);
            if streamed.is_streamed() && (!streamed.dropped || Arc::ptr_eq(streamed, plan)) {
                self.owners.extend(streamed.shape.relations().map(|relid| (relid, plan.id)));
            }
            for (name, live) in plan.claims() {
                if live || !self.claims.contains_key(name) {
                    self.claims.insert(name.clone(), Claim { table_id: plan.id, live });
                }
            }
        }
    }

    /// Takes in the tables that are new or different at the target, and all its types.
    pub fn redescribe(&mut self, found: Target, gone: &[Name]) {
        let is_stale = |name: &Name| gone.contains(name) || found.tables.contains_key(name);
        self.layouts.retain(|_, layout| !is_stale(&layout.table.name));
        let target = self.target.get_or_insert_default();
        target.tables.retain(|name, _| !gone.contains(name));
        target.tables.extend(found.tables);
        target.types = found.types;
    }

    /// The layout of a carried table. It is the same `Arc` for as long as neither its plan nor its target changes.
    pub fn layout(&mut self, id: TableId) -> Result<Option<Arc<Layout>>> {
        if let Some(layout) = self.layouts.get(&id) {
            return Ok(Some(layout.clone()));
        }
        let Some(plan) = self.plans.get(&id).filter(|plan| plan.state == TableState::Carried) else { return Ok(None) };
        let layout = Arc::new(self.lay_out(plan, &plan.shape, |column| plan.column(column.id))?);
        self.layouts.insert(id, layout.clone());
        Ok(Some(layout))
    }

    pub fn is_current(&self, id: TableId, layout: &Arc<Layout>) -> bool {
        self.layouts.get(&id).is_some_and(|current| Arc::ptr_eq(current, layout))
    }

    /// The layout for rows of `shape`, which the table had earlier in the transaction that took it from `old` to `plan`.
    ///
    /// A cell goes to the column that the transaction retired, if it was that one's; or else to its present column, if
    /// that can hold it. Otherwise it is left out, and the backfill that comes with such a change brings it.
    pub fn earlier_layout(
        &self,
        old: &TablePlan,
        plan: &TablePlan,
        shape: &Shape,
        holds: impl Fn(&Type, &Type) -> bool,
    ) -> Result<Layout> {
        let table = self.table(&plan.target);
        // The `where_clause` may have been replaced for the sake of this very transaction.
        let is_usable =
            |plan: &TablePlan| plan.filter.as_ref().is_none_or(|it| it.expression.on_table(shape).is_some());
        let earlier = (!is_usable(plan) && old.filter.is_some())
            .then(|| TablePlan { filter: old.filter.clone(), ..plan.clone() });
        let plan = earlier.as_ref().unwrap_or(plan);
        let mut layout = self.lay_out(plan, shape, |column| {
            let was = old.column(column.id).filter(|was| was.state == ColumnState::Synced);
            let was = was.filter(|was| was.source.name == column.name && was.source.ty.is(&column.ty));
            let retired = was.and_then(|_| {
                plan.columns_in(ColumnState::Retained).find(|it| it.source.id == column.id && !old.has_retained(it))
            });
            let fits = |entry: &&ColumnPlan| {
                table
                    .as_ref()
                    .and_then(|table| table.column(&entry.target))
                    .is_some_and(|theirs| holds(&theirs.ty, &column.ty))
            };
            retired.filter(fits).or(plan.column(column.id).filter(fits))
        })?;
        // Retiring a column ends its seam, but its cells still can't tell these rows apart at the target.
        for column in &mut layout.columns {
            column.seam |= old.column(column.id).is_some_and(|was| was.seam.is_some());
        }
        Ok(layout)
    }

    fn lay_out<'p>(
        &self,
        plan: &'p TablePlan,
        shape: &Shape,
        entry: impl Fn(&Column) -> Option<&'p ColumnPlan>,
    ) -> Result<Layout> {
        let altered = || Error::new(ErrorKind::TargetAltered, format!("target table {} has been altered", plan.target));
        self.table(&plan.target)
            .and_then(|table| Layout::of(plan, table, shape, self.locale, entry))
            .ok_or_else(altered)
    }
}

impl TargetView for Tables {
    fn is_described(&self) -> bool {
        self.target.is_some()
    }

    fn table(&self, name: &Name) -> Option<Arc<TargetTable>> {
        self.target().tables.get(name).cloned()
    }

    fn ty(&self, bare: &str) -> Option<Type> {
        self.target().types.get(bare).cloned()
    }

    fn claim(&self, name: &Name) -> Option<Claim> {
        self.claims.get(name).copied()
    }
}
