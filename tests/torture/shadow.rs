//! What one target table may hold.
//!
//! The stream leaves one answer for each cell. A job or a mapping edit takes effect at a moment that nobody can name,
//! so a cell that it touches has several, until the sync has caught up. Then a carried cell must have the source's
//! value, and any other keeps for good the one that it is found with.

use std::collections::BTreeMap;

use datasync_tests::Row;

use crate::history::{self, Image, Value};
use crate::schema::{ColumnId, Mapping, RANGE, Table};

/// The stream may leave out a longer value that an update hasn't changed.
const INLINE: usize = 100;

#[derive(Clone)]
pub struct Shadow {
    pub name: String,
    columns: Vec<Column>,
    rows: BTreeMap<i64, Expected>,
    /// A copy is under way, so any row may be yet to come.
    filling: bool,
    /// A job may be deleting the rows that the source lacks.
    pruning: bool,
    /// Nothing can be said of the rows yet: they are a mix of two tables', or have no key, so that the stream leaves
    /// them to the copy.
    adopting: bool,
    /// That has just ended, so a retained cell may be from either table.
    adopted: bool,
    /// It may be held, so that no write is sure to arrive before its row or its column is retained.
    pub may_be_held: bool,
    /// The key has `k` too or is the whole row, so any update may change it.
    has_wide_key: bool,
    is_keyless: bool,
}

#[derive(Clone)]
struct Column {
    name: String,
    /// `None` if it is retained.
    feed: Option<ColumnId>,
    fade: Option<Fade>,
}

/// A mapping edit that may or may not have taken effect.
#[derive(Clone, Copy, PartialEq)]
enum Fade {
    In,
    Out,
}

#[derive(Clone)]
struct Expected {
    /// For each column, the values that it may have.
    cells: Vec<Vec<Value>>,
    is_there: bool,
    /// Whether it is there once the sync has caught up, if that is known.
    will_be_there: Option<bool>,
    /// It has no key, and was retained before a job had deleted the version that it had when its table was held.
    may_repeat: bool,
}

/// A target table's columns, `id` first, and its rows. One that doesn't exist has neither.
pub struct Found {
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
}

fn allow(cell: &mut Vec<Value>, value: &Value) {
    if !cell.contains(value) {
        cell.push(value.clone());
    }
}

impl Column {
    /// What feeds it, unless a mapping edit has retired it.
    fn lasting_feed(&self) -> Option<ColumnId> {
        self.feed.filter(|_| self.fade != Some(Fade::Out))
    }

    /// If a mapping edit has retired it, notes that it is written no more.
    fn end_fade_out(&mut self) {
        if self.fade == Some(Fade::Out) {
            self.feed = None;
            self.fade = None;
        }
    }
}

impl Shadow {
    pub fn new(name: &str, table: &Table, images: &[Image]) -> Self {
        let column = |(name, source): (&str, &crate::schema::Column)| Column {
            name: name.into(),
            feed: Some(source.id),
            fade: None,
        };
        let (columns, rows) = (table.carried().map(column).collect(), BTreeMap::new());
        let mut shadow = Self {
            name: name.into(),
            columns,
            rows,
            filling: true,
            pruning: false,
            adopting: table.key.is_none(),
            adopted: false,
            may_be_held: false,
            has_wide_key: table.key != Some("id"),
            is_keyless: table.key.is_none(),
        };
        images.iter().for_each(|image| shadow.write(None, Some(image)));
        shadow
    }

    pub fn write(&mut self, old: Option<i64>, new: Option<&Image>) {
        let moved = old.map(|id| self.rows.remove(&id).expect("the source had the row"));
        if let Some((id, row)) =
            old.zip(moved.as_ref()).filter(|(id, _)| self.may_be_held && new.is_none_or(|new| new.id != *id))
        {
            self.rows.insert(id, Expected { is_there: false, will_be_there: Some(false), ..row.clone() });
        }
        let Some(image) = new else { return };
        let blank = || vec![vec![None]; self.columns.len()];
        let mut row = moved.unwrap_or_else(|| Expected {
            cells: blank(),
            is_there: !self.filling,
            will_be_there: Some(true),
            may_repeat: false,
        });
        // After a hold, a row that has moved is a new one.
        if self.may_be_held && (old != Some(image.id) || self.has_wide_key) {
            row.is_there = false;
            row.cells.iter_mut().for_each(|cell| allow(cell, &None));
        }
        for (cell, left) in row.cells.iter_mut().zip(self.rows.remove(&image.id).map_or(Vec::new(), |row| row.cells)) {
            left.iter().for_each(|value| allow(cell, value));
        }
        for (column, cell) in self.columns.iter().zip(&mut row.cells) {
            let Some(value) = column.feed.map(|feed| &image.cells[&feed]) else { continue };
            let may_be_left_out = cell.contains(value) && value.as_ref().is_some_and(|text| text.len() > INLINE);
            if column.fade.is_none() && !may_be_left_out && !self.may_be_held {
                cell.clear();
            }
            allow(cell, value);
        }
        self.rows.insert(image.id, row);
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    fn index(&self, feed: ColumnId) -> usize {
        self.columns.iter().position(|column| column.lasting_feed() == Some(feed)).expect("the column is carried")
    }

    /// Has `feed` written to the column `name` from now on, which this adds if need be.
    pub fn carry(&mut self, name: &str, feed: ColumnId) {
        if !self.has_column(name) {
            self.columns.push(Column { name: name.into(), feed: None, fade: None });
            self.rows.values_mut().for_each(|row| row.cells.push(vec![None]));
        }
        let column = self.columns.iter_mut().find(|column| column.name == name).expect("it is there");
        // The mapping edit that has retired it came before this change, so the sidecar has taken that in.
        column.end_fade_out();
        assert!(column.feed.replace(feed).is_none(), "two columns are written to {}.{name}", self.name);
    }

    /// The source's values have changed without row events, and a backfill may bring them at any time.
    pub fn open_seam(&mut self, feed: ColumnId, images: &[Image]) {
        let index = self.index(feed);
        for image in images {
            allow(&mut self.rows.get_mut(&image.id).expect("the row is known").cells[index], &image.cells[&feed]);
        }
    }

    pub fn retain(&mut self, feed: ColumnId) {
        for (index, column) in self.columns.iter_mut().enumerate().filter(|(_, column)| column.feed == Some(feed)) {
            (column.feed, column.fade) = (None, None);
            // A row that comes later is a new one.
            self.rows.values_mut().filter(|row| !row.is_there).for_each(|row| allow(&mut row.cells[index], &None));
        }
    }

    pub fn drop_column(&mut self, feed: ColumnId) {
        let index = self.index(feed);
        self.columns.remove(index);
        self.rows.values_mut().for_each(|row| drop(row.cells.remove(index)));
    }

    pub fn name_of(&self, feed: ColumnId) -> String {
        self.columns[self.index(feed)].name.clone()
    }

    pub fn feed_of(&self, name: &str) -> Option<ColumnId> {
        self.columns.iter().find(|column| column.name == name)?.lasting_feed()
    }

    /// Renames the column `name`, if there is one.
    pub fn move_column(&mut self, name: &str, to: &str) {
        self.columns.iter_mut().filter(|column| column.name == name).for_each(|column| column.name = to.into());
    }

    pub fn empty_column(&mut self, feed: ColumnId, may_be_spared: impl Fn(i64) -> bool) {
        let index = self.index(feed);
        for (&id, row) in &mut self.rows {
            row.cells[index].retain(|_| may_be_spared(id));
            allow(&mut row.cells[index], &None);
        }
    }

    pub fn fade_out(&mut self, feed: ColumnId) {
        let index = self.index(feed);
        self.columns[index].fade = Some(Fade::Out);
    }

    pub fn fade_in(&mut self, name: &str, feed: ColumnId) {
        let twins: Vec<_> = (0..self.columns.len()).filter(|&index| self.columns[index].feed == Some(feed)).collect();
        self.columns.push(Column { name: name.into(), feed: Some(feed), fade: Some(Fade::In) });
        for row in self.rows.values_mut() {
            row.cells.push(twins.iter().flat_map(|&index| row.cells[index].clone()).chain([None]).collect());
        }
    }

    pub fn attach<'a>(&mut self, images: impl Iterator<Item = &'a Image>) {
        self.filling = true;
        images.for_each(|image| self.write(None, Some(image)));
    }

    /// The source has lost the rows of some ranges, and the target keeps those that it has, or deletes them.
    pub fn remove(&mut self, is_lost: impl Fn(i64) -> bool, deletes: bool) {
        for (_, row) in self.rows.iter_mut().filter(|(id, row)| {
            is_lost(*id / RANGE) && (deletes || self.may_be_held || row.will_be_there == Some(true))
        }) {
            row.is_there &= !deletes && !self.pruning;
            row.may_repeat |= !deletes && self.may_be_held && self.is_keyless;
            row.will_be_there = if deletes { Some(false) } else { row.is_there.then_some(true) };
        }
        // The job can't tell the rows that it has yet to delete from these, and spares them all unless a person asked for it.
        for row in self.rows.values_mut().filter(|_| self.pruning && !deletes) {
            row.will_be_there.take_if(|stays| !*stays);
        }
    }

    /// A job will delete the rows outside the table's `ranges`.
    pub fn prune(&mut self, ranges: &[i64]) {
        self.remove(|range| !ranges.contains(&range), true);
        self.pruning = true;
    }

    pub fn clear(&mut self) {
        self.rows.clear();
    }

    pub fn adopt(&mut self, table: &Table, images: &[Image]) {
        self.has_wide_key = table.key != Some("id");
        self.is_keyless = table.key.is_none();
        // Mappings are edited only while no change is under way, so the sidecar has taken the edits in by now.
        self.columns.iter_mut().for_each(Column::end_fade_out);
        let mut moves = Vec::new();
        for column in table.columns.iter().filter(|column| column.mapping == Mapping::Plain) {
            let now = &self.columns[self.index(column.id)].name;
            if *now != column.name && (self.has_column(&column.name) || table.columns.iter().any(|it| it.name == *now))
            {
                moves.push(column);
            }
        }
        moves.iter().for_each(|column| self.retain(column.id));
        for column in moves {
            self.carry(&column.name, column.id);
            self.empty_column(column.id, |_| true);
        }
        self.prune(&[]);
        (self.adopting, self.filling) = (true, true);
        let stale: Vec<_> = images.iter().map(|image| self.rows.get(&image.id).map(|row| row.cells.clone())).collect();
        for (image, stale) in images.iter().zip(stale) {
            self.write(None, Some(image));
            let row = self.rows.get_mut(&image.id).expect("it has just been written");
            row.cells.iter_mut().zip(stale.unwrap_or_default()).for_each(|(cell, stale)| cell.extend(stale));
        }
    }

    /// Nothing is written to it any more, so its jobs end wherever they are.
    pub fn retire(&mut self) {
        for row in self.rows.values_mut() {
            row.will_be_there = row.is_there.then_some(true);
            row.may_repeat |= self.may_be_held && self.is_keyless;
        }
    }

    /// The sync has caught up with a source that has `images`.
    pub fn catch_up(&mut self, images: &[Image]) {
        self.columns.iter_mut().for_each(Column::end_fade_out);
        self.columns.iter_mut().for_each(|column| column.fade = None);
        self.adopted = self.adopting;
        self.may_be_held = false;
        (self.filling, self.pruning, self.adopting) = (false, false, false);
        self.rows.retain(|_, row| row.will_be_there != Some(false));
        for image in images {
            let row = self.rows.get_mut(&image.id).expect("the oracle has every row of the source");
            row.is_there = true;
            for (column, cell) in self.columns.iter().zip(&mut row.cells) {
                if let Some(feed) = column.feed {
                    *cell = vec![image.cells[&feed].clone()];
                }
            }
        }
    }

    /// Panics unless the target's table is one that it allows. A column that the target lacks counts as NULLs.
    /// If the sync is `at_rest`, it allows nothing else from then on.
    pub fn check(&mut self, found: &Found, at_rest: bool) {
        let name = &self.name;
        if let Some(stray) =
            found.columns.iter().find(|column| !self.has_column(column) && !column.starts_with("datasync_"))
        {
            panic!("the target has column {name}.{stray}, which it shouldn't");
        }
        if self.adopting {
            return;
        }
        let indexes: Vec<_> =
            self.columns.iter().map(|ours| found.columns.iter().position(|name| *name == ours.name)).collect();
        let (mut unseen, adopted) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.adopted));
        for theirs in &found.rows {
            let id = history::id(theirs);
            let again = || self.rows.get(&id).filter(|row| row.may_repeat).cloned();
            let Some(mut row) = unseen.remove(&id).or_else(again) else {
                let same: Vec<_> = found.rows.iter().filter(|row| history::id(row) == id).collect();
                panic!("the target has a row too many: {name} {id}, in {:?} {same:.24?}", found.columns);
            };
            for ((column, cell), index) in self.columns.iter().zip(&mut row.cells).zip(&indexes) {
                let value = history::value(index.and_then(|index| theirs[index].as_deref()));
                let short = |value: &Value| value.as_ref().map(|text| format!("{text:.24}"));
                assert!(
                    cell.contains(&value) || (adopted && column.feed.is_none()),
                    "the target has {:?} in {name}.{} of row {id}, and not one of {:?}",
                    short(&value),
                    column.name,
                    cell.iter().map(short).collect::<Vec<_>>()
                );
                if at_rest && !row.may_repeat {
                    *cell = vec![value];
                }
            }
            if at_rest {
                (row.is_there, row.will_be_there) = (true, Some(true));
            }
            self.rows.insert(id, row);
        }
        if let Some((id, _)) = unseen.iter().find(|(_, row)| row.is_there) {
            panic!("the target lacks a row: {name} {id}");
        }
        self.rows.extend(unseen.into_iter().filter(|_| !at_rest));
    }
}
