//! The net changes between two shapes of a table.

use crate::change::Change;
use crate::facts::Facts;
use crate::shape::{Column, Shape};
use crate::types::Drift;

/// The changes that take a table from `before` to `after`, in the order in which they are decided.
/// `None` stands for a table that isn't there. `followed` says whether the sync has all of its schema.
pub fn diff(before: Option<&Shape>, after: Option<&Shape>, facts: &Facts, followed: bool) -> Vec<Change> {
    match (before, after) {
        (None, None) => Vec::new(),
        (None, Some(_)) if facts.listed => Vec::new(),
        (None, Some(shape)) if followed => vec![Change::AddTable { shape: shape.clone(), detached: facts.detached }],
        (Some(_), None) => vec![Change::DropTable { absorbed: facts.absorbed }],
        (Some(before), Some(after)) if before.oid == after.oid && !facts.detour => {
            let mut changes = within(before, after, facts);
            changes.sort_by_key(Change::rank);
            changes
        }
        (_, Some(shape)) => vec![Change::ReplaceTable { shape: shape.clone() }],
    }
}

fn within(before: &Shape, after: &Shape, facts: &Facts) -> Vec<Change> {
    let mut changes = Vec::new();
    if before.name != after.name {
        changes.push(Change::RenameTable { from: before.name.clone(), to: after.name.clone() });
    }

    let is_new = |column: &&Column| before.column(column.id).is_none_or(|was| was.generated && !column.generated);
    let mut added: Vec<&Column> = after.columns.iter().filter(is_new).collect();
    for from in before.columns.iter().filter(|column| after.column(column.id).is_none()) {
        let twin = added.iter().position(|column| facts.unseen && column.ty.is(&from.ty) && column.name != from.name);
        changes.push(match twin {
            Some(index) => Change::RenameColumn { from: from.clone(), column: added.remove(index).clone() },
            None => Change::DropColumn { column: from.clone() },
        });
    }

    let mut rekeyed = !before.has_key_of(after);
    for column in &after.columns {
        let Some(was) = before.column(column.id) else { continue };
        if was.name != column.name {
            changes.push(Change::RenameColumn { from: was.clone(), column: column.clone() });
        }
        let has_grown = facts.grown.contains(&column.id) && was.ty.grows_to(&column.ty);
        match retyping(was, column, facts) {
            Some(Change::ChangeType { .. } | Change::ChangeValues { .. })
                if after.key.contains(&column.id) && !has_grown =>
            {
                rekeyed = true;
            }
            change => changes.extend(change),
        }
        if was.refuses_null() && !column.refuses_null() {
            changes.push(Change::DropNotNull { column: column.clone() });
        }
    }

    changes.extend(added.into_iter().map(|column| {
        let column_id = column.id;
        Change::AddColumn {
            column: column.clone(),
            required: column.refuses_null() && !facts.added_nullable.contains(&column_id),
            filled: facts.filled.contains(&column_id)
                || facts.rewritten.contains(&column_id)
                || before.column(column_id).is_some(),
        }
    }));

    if rekeyed {
        // The table is copied afresh, so its partitions need nothing more.
        changes.push(Change::ChangeKey { from: before.key_text(), shape: after.clone() });
        return changes;
    }
    let gone = before.leaves().iter().filter(|leaf| after.leaf(leaf.oid).is_none() || facts.left.contains(&leaf.oid));
    let leaves: Vec<_> = gone.cloned().collect();
    if !leaves.is_empty() {
        changes.push(Change::Truncate { leaves, removed: true });
    }
    let leaves: Vec<_> = after.leaves().iter().filter(|leaf| facts.brought.contains(&leaf.oid)).cloned().collect();
    if !leaves.is_empty() {
        changes.push(Change::AttachPartition { leaves });
    }
    changes
}

fn retyping(was: &Column, column: &Column, facts: &Facts) -> Option<Change> {
    let rewritten = facts.rewritten.contains(&column.id);
    let from = was.ty.clone();
    let column = column.clone();
    if rewritten || !from.is(&column.ty) {
        return Some(if !rewritten && from.widens_to(&column.ty) {
            Change::WidenType { from, column, unseen: facts.unseen }
        } else {
            Change::ChangeType { from, column }
        });
    }
    match from.drift_to(&column.ty) {
        Drift::None if !facts.filled.contains(&column.id) => None,
        Drift::LabelsAdded if !facts.filled.contains(&column.id) => Some(Change::AddEnumValue { column }),
        _ => Some(Change::ChangeValues { from, column }),
    }
}
