//! The statements that a person runs at the target.

use std::collections::HashSet;

use super::{final_plan, project};
use crate::stored::{Stored, StoredTarget};
use crate::{
    Action, Alter, ColumnState, MayAlter, Name, Planner, Route, Settings, SyncTable, TableState, TargetView, Verdict,
};

/// The statements that make the target fit every table, past every open change.
pub fn target_ddl(catalog: &dyn Stored, settings: &Settings) -> Vec<String> {
    let view = StoredTarget::new(catalog, settings.id);
    let changes = catalog.open_changes(settings.id, None);
    // A table that is dropped before it reaches the target needn't get there.
    let changing: HashSet<_> = changes.iter().map(|change| change.table_id).collect();
    let is_passing = |sync_table: &SyncTable| {
        changing.contains(&sync_table.id)
            && final_plan(catalog, settings, sync_table).is_some_and(|plan| {
                plan.state == TableState::Gone && plan.columns.iter().all(|it| it.state != ColumnState::Synced)
            })
    };
    let sync_tables =
        catalog.sync_tables(settings.id).into_iter().filter(|sync_table| !is_passing(sync_table)).collect();
    let mut planner = Planner::new(settings, &view, MayAlter::Everything, 0);
    let verdicts = project(catalog, settings, &mut planner, sync_tables, &changes).verdicts;
    // Until it is approved, the target only gains. The sidecar runs a `rename`, with whatever that sets aside.
    let is_approved = |it: &&Verdict| it.action == Some(Action::SetAside) && it.route == Route::Apply;
    let asides = verdicts.values().map(|judged| &judged.verdict).filter(is_approved);
    let approved: HashSet<usize> = asides.flat_map(|verdict| verdict.alters.clone()).collect();

    // Some statements aren't for this script, such as those that the sidecar runs for an action which a person has named.
    // Whatever follows one on the same table must wait for it.
    let mut unsettled: HashSet<Name> = HashSet::new();
    // So must setting aside what an earlier statement makes, as the stream has to pass that one first.
    let mut made: HashSet<(Name, Option<String>)> = HashSet::new();
    let mut alters: Vec<Alter> = Vec::new();
    let mut awaited = planner.awaited.into_iter().peekable();
    for (index, alter) in planner.alters.into_iter().enumerate() {
        while let Some((_, earlier)) = awaited.next_if(|(before, _)| *before <= index) {
            match earlier.table() {
                Some(_) => unsettled.extend(tables_of(&earlier)),
                None => alters.push(earlier),
            }
        }
        let is_made = |(table, column): (&Name, Option<&str>)| {
            made.contains(&(table.clone(), None)) || made.contains(&(table.clone(), column.map(str::to_owned)))
        };
        let is_due = match alter.sets_aside() {
            true => approved.contains(&index) && !alter.disturbs().is_some_and(is_made),
            false => alter.is_additive(),
        };
        if matches!(alter, Alter::Empty { .. }) {
            continue;
        } else if !is_due || alter.table().is_some_and(|table| unsettled.contains(table)) {
            unsettled.extend(tables_of(&alter));
            continue;
        }
        for step in alter.steps() {
            match step {
                Alter::CreateTable(table) => drop(made.insert((table.name.clone(), None))),
                Alter::RenameTable { to, .. } => drop(made.insert((to.clone(), None))),
                Alter::AddColumn { table, column, .. } | Alter::RenameColumn { table, to: column, .. } => {
                    made.insert((table.clone(), Some(column.clone())));
                }
                // Run again, an earlier widening would undo a later one.
                Alter::Widen { .. } => alters.retain(|other| other.sets_aside() || other.disturbs() != step.disturbs()),
                _ => {}
            }
        }
        alters.push(alter);
    }
    settings.dialect().script(&alters)
}

/// The names of the tables that an alteration touches, before and after it.
fn tables_of(alter: &Alter) -> impl Iterator<Item = Name> {
    alter.steps().into_iter().flat_map(|step| {
        let renamed = if let Alter::RenameTable { to, .. } = step { Some(to) } else { None };
        step.table().into_iter().chain(renamed).cloned()
    })
}

/// The statements that drop the retained tables and columns. A table with an open change is left out, as that may give
/// one of their names to something that is written. Under a `source_id` there are none, as other syncs have rows there.
pub fn cleanup_ddl(catalog: &dyn Stored, settings: &Settings) -> Vec<String> {
    if settings.source_id.is_some() {
        return Vec::new();
    }
    let view = StoredTarget::new(catalog, settings.id);
    let dialect = settings.dialect();
    let changes = catalog.open_changes(settings.id, None);
    let changing: HashSet<_> = changes.iter().map(|change| change.table_id).collect();
    let wanted: HashSet<Name> =
        changes.iter().filter_map(|it| it.body.new_name()).map(|name| dialect.table_name(name)).collect();
    let is_spare = |name: &&Name| {
        view.table(name).is_some_and(|table| table.rival.is_none())
            && view.claim(name).is_none_or(|claim| !claim.live)
            && !wanted.contains(name)
    };
    let settled = catalog.sync_tables(settings.id).into_iter().filter(|it| !it.removed && !changing.contains(&it.id));
    let mut alters = Vec::new();
    for plan in settled.filter_map(|sync_table| catalog.table_plan(sync_table.id)) {
        let tables = plan.claims().filter(|(_, is_live)| !is_live).map(|(name, _)| name).filter(is_spare);
        alters.extend(tables.map(|table| Alter::DropTable { table: table.clone() }));
        let Some(table) = view.table(&plan.target).filter(|it| plan.state == TableState::Carried && it.rival.is_none())
        else {
            continue;
        };
        let is_written = |name: &str| {
            plan.columns.iter().any(|it| it.state.is_accepted() && table.name.same_column(&it.target, name))
        };
        let columns = plan.columns_in(ColumnState::Retained).filter_map(|column| table.column(&column.target));
        let columns = columns.filter(|column| !is_written(&column.name));
        alters
            .extend(columns.map(|column| Alter::DropColumn { table: table.name.clone(), column: column.name.clone() }));
    }
    dialect.script(&alters)
}
