//! What will become of a sync's tables and open changes, worked out from the catalog alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use datasync_schema::{
    Alter, ChangeRow, ColumnPlan, ColumnState, Finding, Layout, Member, Name, Planner, Reach, Refusal, Route, Settings,
    Shape, TablePlan, TableState, Verdict, World,
};
use serde::Serialize;

use crate::catalog::StoredWorld;
use crate::pg::scan::Latest;
use crate::pg::version;

#[derive(Serialize)]
pub struct Judged {
    /// Where the change comes in the order in which the sidecar will apply them.
    place: usize,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// The table's stored plan, or the one that it will start with. `None` until a change brings it in.
fn first_plan(latest: &Latest, settings: &Settings, planner: &mut Planner, member: &Member) -> Option<TablePlan> {
    latest.table_plan(member.id).or_else(|| {
        // Until the first start, the latest shape is the first.
        let mut rows = latest.first_shapes(member.id).into_iter().rev();
        let first = rows.find(|row| !settings.recording || (row.before.is_none() && row.facts.listed))?;
        Some(planner.join(member, &first.after?).0)
    })
}

struct Projection {
    verdicts: BTreeMap<i64, Judged>,
    tables: BTreeMap<i32, (Member, Option<TablePlan>)>,
}

/// Takes the plans of `members` past their open `changes`.
fn project(
    latest: &Latest,
    settings: &Settings,
    planner: &mut Planner,
    members: Vec<Member>,
    changes: &[ChangeRow],
) -> Projection {
    let mut tables = BTreeMap::new();
    for member in members.into_iter().filter(|member| !member.removed) {
        let mut plan = first_plan(latest, settings, planner, &member);
        if let Some(plan) = &mut plan {
            // A misfit is the sidecar's to report.
            planner.gain(&member, plan).ok();
        }
        tables.insert(member.id, (member, plan));
    }

    let mut groups: Vec<Vec<&ChangeRow>> = Vec::new();
    let mut places = HashMap::new();
    for change in changes {
        let place = *places.entry((change.table_id, change.xid)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(change);
    }
    groups.sort_by_key(|group| !group.iter().any(|change| change.held || change.reached));
    let mut verdicts = BTreeMap::new();
    for group in groups {
        let Some((member, plan)) = tables.get_mut(&group[0].table_id) else { continue };
        if plan.is_none() {
            *plan = group
                .iter()
                .find_map(|change| change.body.new_lineage())
                .map(|shape| TablePlan::blank(member.id, shape));
        }
        if let Some(plan) = plan {
            for (id, verdict) in planner.judge(member, plan, group) {
                verdicts.insert(id, Judged { place: verdicts.len(), verdict });
            }
            planner.remap(member, plan);
        }
    }
    Projection { verdicts, tables }
}

/// The verdict on each open change of a sync, or of one of its members, by id.
pub fn verdicts(latest: &Latest, settings: &Settings, member: Option<i32>) -> BTreeMap<i64, Judged> {
    let mut changes = latest.open_changes(settings.id, member);
    if changes.is_empty() {
        return BTreeMap::new();
    }
    let mut ids: BTreeSet<i32> = changes.iter().map(|change| change.table_id).collect();
    let own: HashSet<i64> = changes.iter().map(|change| change.id).collect();
    if member.is_some() {
        // Tables that have had one name compete for it at the target, so a verdict on one depends on the others.
        let names: BTreeSet<&Name> = changes.iter().filter_map(|change| change.body.new_name()).collect();
        let namesakes = names.into_iter().flat_map(|name| latest.concerned(0, Some(name)));
        let others: Vec<i32> =
            namesakes.filter(|(sync, id)| *sync == settings.id && ids.insert(*id)).map(|it| it.1).collect();
        changes.extend(others.into_iter().flat_map(|id| latest.open_changes(settings.id, Some(id))));
        changes.sort_by_key(|change| change.id);
    }
    let members = ids.into_iter().filter_map(|id| latest.member(id)).collect();
    let world = StoredWorld::new(latest, settings.id);
    let mut planner = Planner::new(settings, &world, Reach::Settings, 0);
    let mut verdicts = project(latest, settings, &mut planner, members, &changes).verdicts;
    verdicts.retain(|id, _| own.contains(id));
    verdicts
}

/// A member's plan once its open changes have passed.
pub fn final_plan(latest: &Latest, settings: &Settings, member: &Member) -> Option<TablePlan> {
    let world = StoredWorld::new(latest, settings.id);
    let mut planner = Planner::new(settings, &world, Reach::Nothing, 0);
    let changes = latest.open_changes(settings.id, Some(member.id));
    project(latest, settings, &mut planner, vec![member.clone()], &changes).tables.remove(&member.id)?.1
}

/// What keeps a sync's tables, or one of them, from the target once their open changes have passed.
pub fn refusals(latest: &Latest, settings: &Settings, member: Option<i32>) -> Vec<Refusal> {
    let world = StoredWorld::new(latest, settings.id);
    let mut planner = Planner::new(settings, &world, Reach::Nothing, 0);
    let members = match member {
        Some(id) => latest.member(id).into_iter().collect(),
        None => latest.members(settings.id),
    };
    let tables = project(latest, settings, &mut planner, members, &latest.open_changes(settings.id, member)).tables;
    let accepted =
        tables.values().filter_map(|(member, plan)| Some((member, plan.as_ref().filter(|it| it.is_accepted())?)));
    accepted.flat_map(|(member, plan)| planner.refusals(member, plan)).collect()
}

/// What would stop a sync's tables or surprise a person, once their open changes have passed.
pub fn findings(latest: &Latest, settings: &Settings) -> Vec<Finding> {
    let world = StoredWorld::new(latest, settings.id);
    let [mut sidecar, mut person] =
        [Reach::Settings, Reach::Everything].map(|reach| Planner::new(settings, &world, reach, 0));
    let mut tables = Vec::new();
    for member in latest.members(settings.id) {
        let changes = latest.open_changes(settings.id, Some(member.id));
        project(latest, settings, &mut person, vec![member.clone()], &changes);
        let planned = project(latest, settings, &mut sidecar, vec![member], &changes).tables.into_values().next();
        let (mut outstanding, made) = (std::mem::take(&mut person.alters), std::mem::take(&mut sidecar.alters));
        outstanding.retain(|alter| alter.is_additive() && !made.contains(alter));
        tables.extend(
            planned.and_then(|(member, plan)| Some((member, plan.filter(TablePlan::is_accepted)?, outstanding))),
        );
    }
    let checked = tables.iter().flat_map(|(member, plan, outstanding)| sidecar.check(member, plan, outstanding));
    let unstreamed = tables.iter().filter(|_| !version::STREAMS_GENERATED);
    checked.chain(unstreamed.flat_map(|(_, plan, _)| Planner::check_generated(plan))).collect()
}

/// A table's present shape, and its layout once its open changes have passed and the target fits.
pub fn layout(latest: &Latest, settings: &Settings, id: i32) -> Option<(Shape, Layout)> {
    let world = StoredWorld::new(latest, settings.id);
    let mut planner = Planner::new(settings, &world, Reach::Everything, 0);
    let changes = latest.open_changes(settings.id, Some(id));
    let (_, plan) = project(latest, settings, &mut planner, vec![latest.member(id)?], &changes).tables.remove(&id)?;
    let (mut plan, shape) = (plan.filter(|plan| plan.state == TableState::Carried)?, latest.last_shape(id)?.after?);
    // They are carried only once they are approved.
    let withheld = verdicts(latest, settings, Some(id));
    for change in changes.iter().filter(|it| withheld.get(&it.id).is_some_and(|it| it.verdict.route == Route::Withhold))
    {
        plan.columns.retain(|column| change.body.column().is_none_or(|theirs| theirs.number != column.source.number));
    }
    plan.settle(Some(&shape));
    let layout = Layout::of(&plan, planner.target(&plan.target)?, &shape, crate::live::locale(), |column| {
        plan.column(column.number)
    })?;
    Some((shape, layout))
}

/// The statements that make the target fit every table, past every open change.
pub fn target_ddl(latest: &Latest, settings: &Settings) -> Vec<String> {
    let world = StoredWorld::new(latest, settings.id);
    let mut planner = Planner::new(settings, &world, Reach::Everything, 0);
    project(latest, settings, &mut planner, latest.members(settings.id), &latest.open_changes(settings.id, None));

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
    id: i32,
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
    let world = StoredWorld::new(latest, settings.id);
    let mut planner = Planner::new(settings, &world, Reach::Nothing, 0);
    let mut mappings = Vec::new();
    for member in latest.members(settings.id).iter().filter(|member| !member.removed) {
        let Some(mut plan) = first_plan(latest, settings, &mut planner, member) else { continue };
        planner.remap(member, &mut plan);
        let mapping =
            |target, state, columns| Mapping { id: plan.id, source: plan.shape.name.clone(), target, state, columns };
        mappings.extend(plan.retired.iter().map(|name| mapping(Some(name.clone()), TableState::Retained, Vec::new())));
        let theirs = world.table(&plan.target);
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
                expression: column.source.expression.0.as_ref().map(|expression| expression.sql.clone()),
            }
        };
        if plan.state != TableState::Gone {
            let target = (plan.state != TableState::Excluded).then(|| plan.target.clone());
            mappings.push(mapping(target, plan.state, plan.columns.iter().map(column).collect()));
        }
    }
    mappings
}
