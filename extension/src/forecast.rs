//! What will become of a sync's tables and open changes, worked out from the catalog alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use datasync_schema::{
    Action, Alter, Blocker, BlockerKind, ChangeRow, ColumnPlan, ColumnState, Finding, Fit, Layout, MayAlter, Name,
    Planner, Route, Settings, Shape, SyncTable, TableId, TablePlan, TableState, TargetView, Verdict,
};
use serde::Serialize;

use crate::catalog::StoredTarget;
use crate::pg::scan::Latest;
use crate::pg::version;

pub struct Judged {
    /// Where the change comes in the order in which the sidecar will apply them.
    ordinal: usize,
    /// The schema of the name under which the change needs a target table, if it needs a new one.
    new_schema: Option<String>,
    pub verdict: Verdict,
}

/// The table's stored plan, or the one that it will start with. `None` until a change brings it in.
fn first_plan(
    latest: &Latest,
    settings: &Settings,
    planner: &mut Planner,
    sync_table: &SyncTable,
) -> Option<TablePlan> {
    latest.table_plan(sync_table.id).or_else(|| {
        // Until the first start, the latest shape is the first.
        let mut rows = latest.first_shapes(sync_table.id).into_iter().rev();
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
    latest: &Latest,
    settings: &Settings,
    planner: &mut Planner,
    sync_tables: Vec<SyncTable>,
    changes: &[ChangeRow],
) -> Projection {
    let mut tables = BTreeMap::new();
    for sync_table in sync_tables.into_iter().filter(|sync_table| !sync_table.removed) {
        let mut plan = first_plan(latest, settings, planner, &sync_table);
        if let Some(plan) = &mut plan {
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
    groups.sort_by_key(|group| !group.iter().any(|change| change.held || change.reached));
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
            for (id, verdict) in planner.judge(sync_table, plan, group.clone()) {
                let new_name = group.iter().find(|change| change.id == id).and_then(|change| change.body.new_name());
                let new_schema = new_name.map(|name| name.schema.clone());
                verdicts.insert(id, Judged { ordinal: verdicts.len(), new_schema, verdict });
            }
            planner.remap(sync_table, plan);
        }
    }
    Projection { verdicts, tables }
}

/// The verdict on each open change of a sync, or of one of its synced tables, by id.
pub fn verdicts(latest: &Latest, settings: &Settings, table_id: Option<TableId>) -> BTreeMap<i64, Judged> {
    let mut changes = latest.open_changes(settings.id, table_id);
    if changes.is_empty() {
        return BTreeMap::new();
    }
    let mut ids: BTreeSet<TableId> = changes.iter().map(|change| change.table_id).collect();
    let own: HashSet<i64> = changes.iter().map(|change| change.id).collect();
    if table_id.is_some() {
        // Tables that have had one name compete for it at the target, so a verdict on one depends on the others.
        let names: BTreeSet<&Name> = changes.iter().filter_map(|change| change.body.new_name()).collect();
        let namesakes = names.into_iter().flat_map(|name| latest.concerned(0, Some(name)));
        let others: Vec<TableId> =
            namesakes.filter(|(sync, id)| *sync == settings.id && ids.insert(*id)).map(|it| it.1).collect();
        changes.extend(others.into_iter().flat_map(|id| latest.open_changes(settings.id, Some(id))));
        changes.sort_by_key(|change| change.id);
    }
    let sync_tables = ids.into_iter().filter_map(|id| latest.sync_table(id)).collect();
    let view = StoredTarget::new(latest, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::PerSettings, 0);
    let mut verdicts = project(latest, settings, &mut planner, sync_tables, &changes).verdicts;
    verdicts.retain(|id, _| own.contains(id));
    verdicts
}

/// A row of `datasync._change_verdicts`.
#[derive(Serialize)]
pub struct VerdictRow {
    ordinal: usize,
    route: Route,
    fit: Fit,
    action: Option<Action>,
    possible: Vec<Action>,
    destructive: Vec<Action>,
    may_reject: bool,
    detail: String,
    new_schema: Option<String>,
    #[serde(flatten)]
    blocker: Option<BlockerRow>,
}

/// A [`Blocker`] as SQL reads it.
#[derive(Serialize)]
pub struct BlockerRow {
    blocker_kind: BlockerKind,
    blocker: String,
    fix: String,
    /// The part of `fix` that can be run, if it has one.
    fix_statement: Option<String>,
    columns: Vec<String>,
}

impl From<Blocker> for BlockerRow {
    fn from(Blocker { kind, message, fix, columns }: Blocker) -> Self {
        let fix_statement = fix.call.as_ref().map(ToString::to_string);
        Self { blocker_kind: kind, blocker: message, fix: fix.to_string(), fix_statement, columns }
    }
}

/// The [`verdicts`] for SQL.
pub fn verdict_rows(latest: &Latest, settings: &Settings, table_id: Option<TableId>) -> BTreeMap<i64, VerdictRow> {
    let row = |Judged { ordinal, new_schema, verdict }| {
        let Verdict { route, fit, action, possible, destructive, may_reject, detail, blocker, .. } = verdict;
        let blocker = blocker.map(BlockerRow::from);
        VerdictRow { ordinal, route, fit, action, possible, destructive, may_reject, detail, new_schema, blocker }
    };
    verdicts(latest, settings, table_id).into_iter().map(|(id, judged)| (id, row(judged))).collect()
}

/// A synced table's plan once its open changes have passed.
pub fn final_plan(latest: &Latest, settings: &Settings, sync_table: &SyncTable) -> Option<TablePlan> {
    let view = StoredTarget::new(latest, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Nothing, 0);
    let changes = latest.open_changes(settings.id, Some(sync_table.id));
    project(latest, settings, &mut planner, vec![sync_table.clone()], &changes).tables.remove(&sync_table.id)?.1
}

/// What keeps a sync's tables, or one of them, from the target once their open changes have passed.
/// A table that `is_joining` won't be in the sync if this call fails, so its fixes are calls of `add_table`.
pub fn blockers(latest: &Latest, settings: &Settings, table_id: Option<TableId>, is_joining: bool) -> Vec<BlockerRow> {
    let view = StoredTarget::new(latest, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Nothing, 0);
    let sync_tables = match table_id {
        Some(id) => latest.sync_table(id).into_iter().collect(),
        None => latest.sync_tables(settings.id),
    };
    let tables =
        project(latest, settings, &mut planner, sync_tables, &latest.open_changes(settings.id, table_id)).tables;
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
pub fn findings(latest: &Latest, settings: &Settings) -> Vec<Finding> {
    let view = StoredTarget::new(latest, settings.id);
    let [mut sidecar, mut person] =
        [MayAlter::PerSettings, MayAlter::Everything].map(|may_alter| Planner::new(settings, &view, may_alter, 0));
    let mut tables = Vec::new();
    for sync_table in latest.sync_tables(settings.id) {
        let changes = latest.open_changes(settings.id, Some(sync_table.id));
        project(latest, settings, &mut person, vec![sync_table.clone()], &changes);
        let planned = project(latest, settings, &mut sidecar, vec![sync_table], &changes).tables.into_values().next();
        let mut outstanding = std::mem::take(&mut person.alters);
        let made = std::mem::take(&mut sidecar.alters);
        outstanding.retain(|alter| alter.is_additive() && !made.contains(alter));
        tables.extend(
            planned
                .and_then(|(sync_table, plan)| Some((sync_table, plan.filter(TablePlan::is_accepted)?, outstanding))),
        );
    }
    let checked =
        tables.iter().flat_map(|(sync_table, plan, outstanding)| sidecar.check(sync_table, plan, outstanding));
    let unstreamed = tables.iter().filter(|_| !version::STREAMS_GENERATED);
    checked.chain(unstreamed.flat_map(|(_, plan, _)| Planner::check_generated(plan))).collect()
}

/// A table's present shape, and its layout once its open changes have passed and the target fits.
pub fn layout(latest: &Latest, settings: &Settings, id: TableId) -> Option<(Shape, Layout)> {
    let view = StoredTarget::new(latest, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Everything, 0);
    let changes = latest.open_changes(settings.id, Some(id));
    let (_, plan) =
        project(latest, settings, &mut planner, vec![latest.sync_table(id)?], &changes).tables.remove(&id)?;
    let mut plan = plan.filter(|plan| plan.state == TableState::Carried)?;
    let shape = latest.last_shape(id)?.after?;
    // They are carried only once they are approved.
    let withheld = verdicts(latest, settings, Some(id));
    for change in changes.iter().filter(|it| withheld.get(&it.id).is_some_and(|it| it.verdict.route == Route::Withhold))
    {
        plan.columns.retain(|column| change.body.column().is_none_or(|theirs| theirs.id != column.source.id));
    }
    plan.update_shape(Some(&shape));
    let layout = Layout::of(&plan, planner.target(&plan.target)?, &shape, crate::live::locale(), |column| {
        plan.column(column.id)
    })?;
    Some((shape, layout))
}

/// The statements that make the target fit every table, past every open change.
pub fn target_ddl(latest: &Latest, settings: &Settings) -> Vec<String> {
    let view = StoredTarget::new(latest, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Everything, 0);
    project(latest, settings, &mut planner, latest.sync_tables(settings.id), &latest.open_changes(settings.id, None));

    // The sidecar runs what a person has named, and whatever follows that on the same table must wait for it.
    let mut unsettled: HashSet<Name> = HashSet::new();
    let mut alters: Vec<Alter> = Vec::new();
    for alter in planner.alters {
        match (&alter, alter.table()) {
            (Alter::Empty { .. }, _) => {}
            (Alter::RenameTable { table, to }, _) => unsettled.extend([table.clone(), to.clone()]),
            (_, Some(table)) if !alter.is_additive() || unsettled.contains(table) => {
                unsettled.insert(table.clone());
            }
            (Alter::Widen { table, column, .. }, _) => {
                // Run again, an earlier widening would undo a later one.
                alters.retain(
                    |other| !matches!(other, Alter::Widen { table: t, column: c, .. } if t == table && c == column),
                );
                alters.push(alter);
            }
            _ => alters.push(alter),
        }
    }
    settings.dialect().script(&alters)
}

/// A row of `datasync.tables`, with its rows of `datasync.columns`.
#[derive(Serialize)]
pub struct Mapping {
    id: TableId,
    source: Name,
    target: Option<Name>,
    state: TableState,
    columns: Vec<ColumnMapping>,
}

#[derive(Serialize)]
struct ColumnMapping {
    column_name: String,
    source_type: String,
    target_column: Option<String>,
    target_type: Option<String>,
    state: ColumnState,
    seam: bool,
    expression: Option<String>,
}

pub fn mappings(latest: &Latest, settings: &Settings) -> Vec<Mapping> {
    let view = StoredTarget::new(latest, settings.id);
    let mut planner = Planner::new(settings, &view, MayAlter::Nothing, 0);
    let mut mappings = Vec::new();
    for sync_table in latest.sync_tables(settings.id).iter().filter(|sync_table| !sync_table.removed) {
        let Some(mut plan) = first_plan(latest, settings, &mut planner, sync_table) else { continue };
        planner.remap(sync_table, &mut plan);
        let mapping =
            |target, state, columns| Mapping { id: plan.id, source: plan.shape.name.clone(), target, state, columns };
        mappings.extend(plan.retired.iter().map(|name| mapping(Some(name.clone()), TableState::Retained, Vec::new())));
        let theirs = view.table(&plan.target);
        let column = |column: &ColumnPlan| {
            let state = match column.state {
                _ if plan.state == TableState::Retained && column.state == ColumnState::Synced => ColumnState::Retained,
                ColumnState::Synced if column.source.generated => ColumnState::Derived,
                ColumnState::Lost => ColumnState::Missing,
                ColumnState::Unstreamed => ColumnState::Excluded,
                state => state,
            };
            let target = (state.is_accepted() || state == ColumnState::Retained).then_some(&column.target);
            ColumnMapping {
                column_name: column.source.name.clone(),
                source_type: column.source.ty.sql.clone(),
                target_column: target.cloned(),
                target_type: target.and_then(|name| Some(theirs.as_ref()?.column(name)?.ty.sql.clone())),
                state,
                seam: column.seam.is_some(),
                expression: column.source.expression.as_ref().map(|expression| expression.sql.clone()),
            }
        };
        if plan.state != TableState::Gone {
            let target = (plan.state != TableState::Excluded).then(|| plan.target.clone());
            mappings.push(mapping(target, plan.state, plan.columns.iter().map(column).collect()));
        }
    }
    mappings
}
