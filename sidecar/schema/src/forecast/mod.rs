//! What will become of a sync's tables and open changes, worked out from the catalog alone.

mod ddl;
mod mappings;
mod rehearsal;
mod verdicts;

use std::collections::{BTreeMap, HashMap};

pub use self::ddl::{cleanup_ddl, target_ddl};
pub use self::mappings::{Mapping, mappings};
pub use self::rehearsal::rehearsal;
pub use self::verdicts::{BlockerRow, VerdictRow, verdict_rows, verdict_rows_with_previews, verdicts};
use crate::stored::{Stored, StoredTarget, present_shape};
use crate::{
    ChangeRow, Finding, Layout, MayAlter, Planner, Route, Settings, Shape, SourceLocale, SyncTable, TableId, TablePlan,
    TableState, Verdict,
};

pub struct Judged {
    /// Where the change comes in the order in which the sidecar will apply them.
    ordinal: usize,
    /// The schema of the name under which the change needs a target table, if it needs a new one.
    new_schema: Option<String>,
    pub verdict: Verdict,
}

/// The table's stored plan, or the one that it will start with. `None` until a change brings it in.
fn first_plan(
    catalog: &dyn Stored,
    settings: &Settings,
    planner: &mut Planner,
    sync_table: &SyncTable,
) -> Option<TablePlan> {
    catalog.table_plan(sync_table.id).or_else(|| {
        // Until the first start, the latest shape is the first.
        let mut rows = catalog.shapes(sync_table.id).into_iter().rev();
        let first = rows.find(|row| !settings.recording || (row.before.is_none() && row.facts.listed))?;
        Some(planner.join(sync_table, &first.after?).0)
    })
}

struct Projection {
    verdicts: BTreeMap<i64, Judged>,
    tables: BTreeMap<TableId, (SyncTable, Option<TablePlan>)>,
}

/// Takes the plans of `sync_tables` past their open `changes`.
fn project(
    catalog: &dyn Stored,
    settings: &Settings,
    planner: &mut Planner,
    sync_tables: Vec<SyncTable>,
    changes: &[ChangeRow],
) -> Projection {
    let mut open: HashMap<TableId, Vec<crate::OpenChange>> = HashMap::new();
    changes.iter().for_each(|change| open.entry(change.table_id).or_default().push(change.into()));
    let mut tables = BTreeMap::new();
    for sync_table in sync_tables.into_iter().filter(|sync_table| !sync_table.removed) {
        let mut plan = first_plan(catalog, settings, planner, &sync_table);
        if let Some(plan) = &mut plan {
            planner.follow_asides(&sync_table, plan, open.get(&sync_table.id).map_or(&[], Vec::as_slice));
            // A blocker is the sidecar's to report.
            planner.fit_to_additions(&sync_table, plan).ok();
        }
        tables.insert(sync_table.id, (sync_table, plan));
    }

    let mut groups: Vec<Vec<&ChangeRow>> = Vec::new();
    let mut indexes = HashMap::new();
    for change in changes {
        let index = *indexes.entry((change.table_id, change.xid)).or_insert(groups.len());
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(change);
    }
    // What the stream has passed comes first, in its order, and then what it is at.
    groups.sort_by_key(|group| {
        let passed = group.iter().filter_map(|change| change.deferred.or(change.held.then_some(0))).min();
        (passed.unwrap_or(i64::MAX), !group.iter().any(|change| change.reached))
    });
    let mut verdicts = BTreeMap::new();
    for group in groups {
        let Some((sync_table, plan)) = tables.get_mut(&group[0].table_id) else { continue };
        if plan.is_none() {
            *plan = group
                .iter()
                .find_map(|change| change.body.new_lineage())
                .map(|shape| TablePlan::blank(sync_table.id, shape));
        }
        if let Some(plan) = plan {
            plan.former_parent
                .and_then(|id| catalog.sync_table(id))
                .iter()
                .for_each(|parent| planner.note_parent(parent));
            for (id, verdict) in planner.judge(sync_table, plan, group.clone()) {
                let new_name = group.iter().find(|change| change.id == id).and_then(|change| change.body.new_name());
                let new_schema = new_name.map(|name| settings.target_schema.as_ref().unwrap_or(&name.schema).clone());
                verdicts.insert(id, Judged { ordinal: verdicts.len(), new_schema, verdict });
            }
            planner.remap(sync_table, plan);
        }
    }
    Projection { verdicts, tables }
}

/// A synced table's plan once its open changes have passed.
pub fn final_plan(catalog: &dyn Stored, settings: &Settings, sync_table: &SyncTable) -> Option<TablePlan> {
    let view = StoredTarget::new(catalog, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Nothing, 0);
    let changes = catalog.open_changes(settings.id, Some(sync_table.id));
    project(catalog, settings, &mut planner, vec![sync_table.clone()], &changes).tables.remove(&sync_table.id)?.1
}

/// What keeps a sync's tables, or one of them, from the target once their open changes have passed.
/// A table that `is_joining` won't be in the sync if this call fails, so its fixes are calls of `add_table`.
pub fn blockers(
    catalog: &dyn Stored,
    settings: &Settings,
    table_id: Option<TableId>,
    is_joining: bool,
) -> Vec<BlockerRow> {
    let view = StoredTarget::new(catalog, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Nothing, 0);
    let sync_tables = match table_id {
        Some(id) => catalog.sync_table(id).into_iter().collect(),
        None => catalog.sync_tables(settings.id),
    };
    let tables =
        project(catalog, settings, &mut planner, sync_tables, &catalog.open_changes(settings.id, table_id)).tables;
    let accepted =
        tables.values().filter_map(|(table_id, plan)| Some((table_id, plan.as_ref().filter(|it| it.is_accepted())?)));
    let mut blockers: Vec<_> = accepted.flat_map(|(sync_table, plan)| planner.blockers(sync_table, plan)).collect();
    for call in blockers.iter_mut().filter_map(|blocker| blocker.fix.call.as_mut()) {
        if is_joining && call.function == "alter_table" {
            call.function = "add_table";
        }
    }
    blockers.into_iter().map(BlockerRow::from).collect()
}

/// What would stop a sync's tables or surprise a person, once their open changes have passed.
/// From PostgreSQL 18 on, the source `streams_generated` columns.
pub fn findings(catalog: &dyn Stored, settings: &Settings, streams_generated: bool) -> Vec<Finding> {
    let view = StoredTarget::new(catalog, settings.id);
    let [mut sidecar, mut person] =
        [MayAlter::PerSettings, MayAlter::Everything].map(|may_alter| Planner::new(settings, &view, may_alter, 0));
    let mut tables = Vec::new();
    for sync_table in catalog.sync_tables(settings.id) {
        let changes = catalog.open_changes(settings.id, Some(sync_table.id));
        project(catalog, settings, &mut person, vec![sync_table.clone()], &changes);
        let planned = project(catalog, settings, &mut sidecar, vec![sync_table], &changes).tables.into_values().next();
        let mut outstanding = std::mem::take(&mut person.alters);
        let made = std::mem::take(&mut sidecar.alters);
        outstanding.retain(|alter| alter.is_additive() && !made.contains(alter));
        tables.extend(
            planned
                .and_then(|(sync_table, plan)| Some((sync_table, plan.filter(TablePlan::is_accepted)?, outstanding))),
        );
    }
    let unfit: Vec<_> = tables
        .iter()
        .filter(|table| !table.2.is_empty())
        .map(|(_, plan, outstanding)| (plan, &outstanding[..]))
        .collect();
    let checked = tables.iter().flat_map(|(sync_table, plan, _)| sidecar.check(sync_table, plan));
    let unstreamed =
        tables.iter().filter(|_| !streams_generated).flat_map(|(_, plan, _)| Planner::check_generated(plan));
    checked.chain(sidecar.check_outstanding(&unfit)).chain(unstreamed).collect()
}

/// A table's present shape, and its layout once its open changes have passed and the target fits.
pub fn layout(catalog: &dyn Stored, settings: &Settings, id: TableId, locale: SourceLocale) -> Option<(Shape, Layout)> {
    let view = StoredTarget::new(catalog, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Everything, 0);
    let changes = catalog.open_changes(settings.id, Some(id));
    let (_, plan) =
        project(catalog, settings, &mut planner, vec![catalog.sync_table(id)?], &changes).tables.remove(&id)?;
    let mut plan = plan.filter(|plan| plan.state == TableState::Carried)?;
    let shape = present_shape(catalog, id)?;
    // They are carried only once they are approved.
    let withheld = verdicts(catalog, settings, Some(id));
    for change in changes.iter().filter(|it| withheld.get(&it.id).is_some_and(|it| it.verdict.route == Route::Withhold))
    {
        plan.columns.retain(|column| change.body.column().is_none_or(|theirs| theirs.id != column.source.id));
    }
    plan.update_shape(Some(&shape));
    let layout = Layout::of(&plan, planner.target(&plan.target)?, &shape, locale, |column| plan.column(column.id))?;
    Some((shape, layout))
}
