//! What a verify has found, as `datasync._advance_job` takes it.

use datasync_schema::{FormatNumber, Layout, Row};
use serde::Serialize;
use serde_json::{Map, Value};

/// The most differences that a job lists.
pub const LISTED: usize = 100;

/// How a row differs.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mismatch {
    Missing,
    Extra,
    Changed,
}

/// What a chunk has found to differ.
#[derive(Default, Serialize)]
pub struct Findings {
    format: FormatNumber,
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    /// Rows that differ only as a person has chosen, or as the quarantine says.
    pub retained: u64,
    pub quarantined: u64,
    listed: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    key: Map<String, Value>,
    problem: Mismatch,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    columns: Vec<String>,
}

impl Findings {
    pub fn total(&self) -> u64 {
        self.missing + self.extra + self.changed
    }

    /// Lists a row by its key, with the columns at `indexes` as those that differ, unless enough are listed.
    pub fn list(&mut self, layout: &Layout, row: &Row, problem: Mismatch, indexes: &[usize]) {
        if self.listed.len() < LISTED {
            let name = |index: usize| layout.columns[index].source_name.clone();
            let is_named = |index: usize| match &layout.scope.versions {
                _ if layout.columns[index].id.own().is_some() => false,
                Some(versions) => versions.key.is_empty() || versions.key.contains(&layout.target(index).name),
                None => layout.key.is_empty() || layout.key.contains(&index),
            };
            let cells = layout.indexes().zip(row.cells()).filter(|(index, _)| is_named(*index));
            let shown = |text: &str| text[..text.floor_char_boundary(1000)].to_owned();
            let key = cells.map(|(index, cell)| (name(index), cell.text().as_deref().map(shown).into())).collect();
            self.listed.push(Listed { key, problem, columns: indexes.iter().copied().map(name).collect() });
        }
    }

    /// Counts and lists a row that differs.
    pub fn add(&mut self, layout: &Layout, row: &Row, problem: Mismatch, indexes: &[usize]) {
        match problem {
            Mismatch::Missing => self.missing += 1,
            Mismatch::Extra => self.extra += 1,
            Mismatch::Changed => self.changed += 1,
        }
        self.list(layout, row, problem, indexes);
    }

    /// Counts the extra rows as retained ones, for a table in which the two can't be told apart.
    pub fn excuse_extra(&mut self) {
        self.retained = std::mem::take(&mut self.extra);
        self.listed.retain(|listed| listed.problem != Mismatch::Extra);
    }
}
