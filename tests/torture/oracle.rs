//! Plays the history and the decisions, as the manual describes them, up to the transaction that the target is at.
//! It uses none of the product's code, and none of its views.

use std::collections::BTreeMap;

use crate::history::{Change, Image, Step, Subject, Transaction};
use crate::schema::{ColumnId, RANGE, Table, TableId};
use crate::shadow::{Found, Shadow};

#[derive(Default)]
pub struct Oracle {
    /// How many transactions have been played.
    pub position: usize,
    live: BTreeMap<TableId, Shadow>,
    /// The ranges that each table has at the source.
    ranges: BTreeMap<TableId, Vec<i64>>,
    retired: Vec<Shadow>,
    /// How many of those have been checked.
    archived: usize,
    /// The tables that the target must no longer have.
    gone: Vec<String>,
    /// The sync has `hold_after => '0'`.
    pub holds_at_once: bool,
    /// The tables that may have been held since the sync last caught up, each with the transactions that it has yet to play.
    backlogs: BTreeMap<TableId, Vec<usize>>,
    /// Those whose hold began at a known transaction, as they were before it.
    frozen: BTreeMap<TableId, (usize, Shadow)>,
}

impl Oracle {
    pub fn add(&mut self, name: &str, table: &Table, rows: &[Image]) {
        self.note_ranges(table);
        self.gone.retain(|gone| gone != name);
        if let Some(mut old) = self.live.insert(table.id, Shadow::new(name, table, rows)) {
            old.retire();
            self.retired.push(old);
        }
    }

    fn note_ranges(&mut self, table: &Table) {
        self.ranges.insert(table.id, table.ranges.iter().map(|&range| range.into()).collect());
    }

    pub fn shadow(&mut self, table: TableId) -> &mut Shadow {
        self.live.get_mut(&table).expect("the table is synced")
    }

    /// The target shows transaction number `tick`, so it must have all up to that.
    pub fn advance(&mut self, history: &[Transaction], tick: usize) {
        assert!(tick <= history.len(), "the target has a transaction that never committed");
        for (number, steps) in history.iter().enumerate().take(tick).skip(self.position) {
            // A hold by hand begins before its place in the stream if the sync parks for its table there.
            let is_held_later = |table| {
                history[number..].iter().flatten().any(|later| matches!(later, Step::Hold(held, _) if *held == table))
            };
            let may_hold = |step: &&Step| match step {
                Step::Change(change) => self.holds_at_once || (change.gated && is_held_later(change.table.id)),
                other => matches!(other, Step::Hold(..)),
            };
            for table in steps.iter().filter(may_hold).map(Step::table).collect::<Vec<_>>() {
                if !self.backlogs.contains_key(&table) {
                    self.frozen.extend(self.live.get(&table).map(|shadow| (table, (number, shadow.clone()))));
                }
                self.backlogs.entry(table).or_default();
            }
            for (table, backlog) in &mut self.backlogs {
                backlog.extend(steps.iter().any(|step| step.table() == *table).then_some(number));
            }
            let held: Vec<TableId> = self.backlogs.keys().copied().collect();
            self.play(steps, |table| !held.contains(&table));
        }
        self.position = tick;
    }

    /// The sync has caught up, so the tables that may have been held have all that they missed.
    pub fn play_backlogs(&mut self, history: &[Transaction]) {
        for (table, backlog) in self.backlogs.clone() {
            backlog.into_iter().for_each(|number| self.play(&history[number], |other| other == table));
        }
        self.backlogs.clear();
        self.frozen.clear();
    }

    /// The first transaction that some table has yet to play.
    pub fn unplayed(&self) -> usize {
        self.backlogs.values().filter_map(|backlog| backlog.first().copied()).min().unwrap_or(self.position)
    }

    fn play(&mut self, steps: &[Step], is_wanted: impl Fn(TableId) -> bool) {
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| is_wanted(step.table())) {
            if let Some(shadow) = self.live.get_mut(&step.table()) {
                shadow.may_be_held = self.backlogs.contains_key(&step.table());
            }
            match step {
                Step::Write(table, ..) if steps[index..].iter().any(|later| starts_afresh(later, *table)) => {}
                Step::Write(table, old, new) => self.shadow(*table).write(*old, new.as_ref()),
                Step::Resync(table) => self.live.get_mut(table).expect("it is synced").prune(&self.ranges[table]),
                Step::Partition(table, range) => self.ranges.entry(*table).or_default().push((*range).into()),
                Step::Change(change) => self.change(change, &steps[..index]),
                Step::Hold(..) => {}
            }
        }
    }

    /// The tables that must still be just as they were before the transaction that held them.
    pub fn frozen(&mut self, history: &[Transaction]) -> impl Iterator<Item = &mut Shadow> {
        self.frozen.retain(|table, (number, _)| {
            let holds = |step: &Step| step.is_undecided() || matches!(step, Step::Hold(_, is_held) if is_held.get());
            history[*number].iter().any(|step| step.table() == *table && holds(step))
        });
        self.frozen.values_mut().map(|(_, shadow)| shadow)
    }

    fn change(&mut self, change: &Change, before: &[Step]) {
        let Change { kind, table, rows, decision, id, .. } = change;
        assert!(!change.gated || decision.is_some(), "the target is past change {id:?}, a {kind} that nobody decided");
        self.note_ranges(table);
        let action = decision.as_ref().map_or("", |decision| &decision.action);
        let named = decision.as_ref().and_then(|decision| decision.target.as_deref());
        match (change.subject, *kind, action) {
            (Subject::Column(column), _, "retype") => {
                // The transaction's earlier rows are written after the target is altered.
                let is_written =
                    |id| before.iter().any(|step| matches!(step, Step::Write(_, _, Some(row)) if row.id == id));
                self.shadow(table.id).empty_column(column, is_written);
                self.shadow(table.id).open_seam(column, rows);
            }
            (Subject::Column(column), ..) => change_column(self.shadow(table.id), change, column, action, named),
            (_, "add_table", _) | (_, _, "new_table") => self.add(named.unwrap_or(&table.name), table, rows),
            (_, "change_key" | "replace_table", "set_aside") => {
                let name = named.expect("the run has worked it out");
                self.set_aside(name, change);
                self.add(name, table, rows);
            }
            (_, _, "adopt") => self.shadow(table.id).adopt(table, rows),
            (_, "rename_table", "keep") => {}
            (_, "rename_table", "rename" | "set_aside") => {
                if self.shadow(table.id).name != table.name {
                    self.set_aside(&table.name, change);
                }
                let old = std::mem::replace(&mut self.shadow(table.id).name, table.name.clone());
                self.gone.push(old);
                self.gone.retain(|name| *name != table.name);
            }
            (_, "drop_table", _) => {
                let mut shadow = self.live.remove(&table.id).expect("the table is synced");
                shadow.retire();
                if action == "drop" { self.gone.push(shadow.name) } else { self.retired.push(shadow) }
            }
            (Subject::Range(range), "attach_partition", _) => {
                self.shadow(table.id).attach(rows.iter().filter(|row| row.id / RANGE == i64::from(range)));
            }
            (Subject::Range(range), ..) => {
                self.shadow(table.id).remove(|lost| lost == i64::from(range), action == "mirror")
            }
            (_, "truncate", "mirror") => self.shadow(table.id).clear(),
            (_, "truncate", "retain") => self.shadow(table.id).remove(|_| true, false),
            _ => panic!("the manual has no action {action} for {kind}"),
        }
    }

    /// Whatever has that name must be found whole under another from now on, so every retired table is checked again.
    fn set_aside(&mut self, name: &str, change: &Change) {
        for shadow in self.live.values_mut().chain(&mut self.retired).filter(|shadow| shadow.name == name) {
            shadow.name = aside(name, change);
        }
        self.archived = 0;
    }

    /// The tables that can be checked while the sync runs. One is altered before the rows of its change are committed.
    pub fn steady(&mut self, history: &[Transaction]) -> impl Iterator<Item = &mut Shadow> {
        let may_be_altered = |step: &Step| match step {
            Step::Change(change) if !change.gated || change.decision.is_some() => Some(change.table.id),
            _ => None,
        };
        let altered: Vec<_> = history.get(self.position).into_iter().flatten().filter_map(may_be_altered).collect();
        let held = &self.backlogs;
        self.live
            .iter_mut()
            .filter(move |(id, _)| !altered.contains(id) && !held.contains_key(id))
            .map(|(_, shadow)| shadow)
    }

    /// Checks a target that has caught up. Tables that were retired earlier are checked again only `at_the_end`.
    pub fn check_at_rest(&mut self, read: impl Fn(&str) -> Found, at_the_end: bool) {
        let retired = &mut self.retired[if at_the_end { 0 } else { self.archived }..];
        self.live.values_mut().chain(retired).for_each(|shadow| shadow.check(&read(&shadow.name), true));
        self.archived = self.retired.len();
        for name in self.gone.drain(..) {
            assert!(read(&name).columns.is_empty(), "the target still has table {name}");
        }
    }
}

fn starts_afresh(step: &Step, table: TableId) -> bool {
    matches!(step, Step::Change(change) if change.table.id == table && ["change_key", "replace_table"].contains(&change.kind))
}

fn aside(name: &str, change: &Change) -> String {
    format!("{name}_before_{}", change.id.expect("a decided change has an id"))
}

/// Frees a column's name. One that is still written takes its source's name if that is free.
fn vacate(shadow: &mut Shadow, name: &str, change: &Change) {
    let source = change.table.columns.iter().find(|column| shadow.feed_of(name) == Some(column.id));
    let own = source.map(|column| column.name.clone()).filter(|own| !shadow.has_column(own));
    shadow.move_column(name, &own.unwrap_or_else(|| aside(name, change)));
}

fn change_column(shadow: &mut Shadow, change: &Change, id: ColumnId, action: &str, named: Option<&str>) {
    let Some(column) = change.table.columns.iter().find(|column| column.id == id) else {
        if action == "drop" {
            shadow.drop_column(id);
        } else if action == "set_aside" {
            let name = shadow.name_of(id);
            shadow.move_column(&name, &aside(&name, change));
        }
        return shadow.retain(id);
    };
    match (change.kind, action) {
        (_, "reject") => return,
        ("add_column", "" | "add") => {
            assert!(!shadow.has_column(&column.name), "{}.{} was written over unasked", shadow.name, column.name);
            shadow.carry(&column.name, id);
        }
        (_, "new_column" | "adopt") => {
            shadow.retain(id);
            shadow.carry(named.unwrap_or(&column.name), id);
            // The DDL that makes an adopted column fit may empty it.
            shadow.empty_column(id, |_| true);
        }
        ("rename_column", "rename" | "set_aside") => {
            if shadow.name_of(id) != column.name {
                vacate(shadow, &column.name, change);
            }
            shadow.move_column(&shadow.name_of(id), &column.name);
        }
        (kind, "set_aside") => {
            let name = if change.follows || kind == "add_column" { column.name.clone() } else { shadow.name_of(id) };
            shadow.retain(id);
            vacate(shadow, &name, change);
            shadow.carry(&name, id);
        }
        (_, "" | "keep" | "widen" | "relax" | "add") => {}
        (kind, _) => panic!("the manual has no action {action} for {kind}"),
    }
    shadow.open_seam(id, &change.rows);
}
