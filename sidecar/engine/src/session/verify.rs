//! Holds a job's chunks against the target, and writes nothing.
//!
//! A chunk is the source as it is at the writer's position, and the target is at that position too, as the session is
//! its only writer and has just committed. So whatever differs does so for good, however busy the table is. Rows that
//! the stream has rewritten whole since the chunk was read, or that wait to be read again, are passed over.
//!
//! Rows are compared by lists of keys. Where the sink can print a range of keys, equal text spares most of that work.
//! The ranges cover every key in whatever order the target has, so if none holds a row that isn't accounted for, the
//! target has no extra rows. Otherwise its keys are all checked at the end.

use std::hash::BuildHasher;

use datasync_schema::copy::{self, Format};
use datasync_schema::{FormatNumber, Problem, Row, Surplus};
use datasync_sink::{Blocks, KeyRange, Layout, Load};
use foldhash::HashSet;
use foldhash::quality::RandomState;
use serde::Serialize;
use serde_json::{Map, Value};

use super::Session;
use crate::copier::{Body, Ready, Rows};
use crate::fault::Result;

/// The most differences that a job lists.
pub const LISTED: usize = 100;
/// The bytes of rows that are compared at a time, unless the sink has a size of its own.
const PIECE: usize = 2 << 20;

/// What a chunk has found to differ.
#[derive(Default, Serialize)]
pub struct Findings {
    format: FormatNumber,
    missing: u64,
    extra: u64,
    changed: u64,
    /// Rows that differ only as a person has chosen, or as the quarantine says.
    retained: u64,
    quarantined: u64,
    listed: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    key: Map<String, Value>,
    problem: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    columns: Vec<String>,
}

impl Findings {
    pub fn total(&self) -> u64 {
        self.missing + self.extra + self.changed
    }

    fn list(&mut self, layout: &Layout, row: &Row, problem: &'static str, indexes: &[usize]) {
        if self.listed.len() < LISTED {
            let name = |index: usize| layout.columns[index].source_name.clone();
            let cells =
                layout.indexes().zip(row.cells()).filter(|(at, _)| layout.key.is_empty() || layout.key.contains(at));
            let shown = |text: &str| text[..text.floor_char_boundary(1000)].to_owned();
            let key = cells.map(|(index, cell)| (name(index), cell.text().as_deref().map(shown).into())).collect();
            self.listed.push(Listed { key, problem, columns: indexes.iter().copied().map(name).collect() });
        }
    }

    /// Notes a row that is missing, or else differs at `indexes`.
    fn note(&mut self, layout: &Layout, row: &Row, indexes: Option<&[usize]>) {
        *if indexes.is_some() { &mut self.changed } else { &mut self.missing } += 1;
        self.list(layout, row, if indexes.is_some() { "changed" } else { "missing" }, indexes.unwrap_or_default());
    }
}

/// What reading a chunk's range at the target leaves open.
struct Sifted {
    hasher: RandomState,
    /// The chunk's lines that the target doesn't have as they are.
    unseen: HashSet<u64>,
    /// The keys of the target's lines that the chunk doesn't.
    strays: HashSet<Row>,
}

impl Session<'_> {
    /// The chunk's cursor notes if the target may have extra rows. So many of its rows have had a bad value `blanked`.
    pub(super) async fn verify_chunk(&mut self, ready: &mut Ready, blanked: u64) -> Result<Findings> {
        let mut findings = self.find_differences(ready).await?;
        if self.quarantined.contains(&ready.job.table_id) {
            findings.quarantined += blanked;
        }
        // What the source lacks can't be told from what was retained.
        if self.tables.plan(ready.job.table_id).is_some_and(|plan| plan.surplus == Some(Surplus::Retained)) {
            findings.retained = std::mem::take(&mut findings.extra);
            findings.listed.retain(|listed| listed.problem != "extra");
        }
        Ok(findings)
    }

    async fn find_differences(&mut self, ready: &mut Ready) -> Result<Findings> {
        let (mut findings, layout) = (Findings::default(), &*ready.layout);
        let has_quarantine = self.quarantined.contains(&ready.job.table_id);
        let rows = match &ready.chunk.body {
            Body::Absent { keys, .. } => return self.count_extra(&layout.narrowed(&layout.key), keys).await,
            Body::Rows { rows, .. } if layout.key.is_empty() => return self.tally(layout, rows).await,
            Body::Rows { rows, .. } => rows,
        };
        let (after, through) = (ready.chunk.after.as_deref(), ready.chunk.cursor.after.as_deref());
        let limit = ready.chunk.count as usize + ready.rewritten.len() + 1;
        // The target's range of keys has the rows of other partitions too.
        let mut sifted = match ready.chunk.cursor.partitions {
            None => self.sift(layout, rows, KeyRange { after, through, limit }).await?,
            Some(_) => None,
        };

        let most = self.limits.capacity.map_or(PIECE, |capacity| capacity.usual.bytes / 2);
        let (mut piece, mut size) = (Vec::new(), 0);
        let is_open = sifted.as_ref().is_none_or(|it| !it.unseen.is_empty());
        for block in is_open.then(|| rows.read()).into_iter().flatten() {
            for line in block?.split_inclusive(|&byte| byte == b'\n') {
                if sifted.as_ref().is_some_and(|it| !it.unseen.contains(&it.hasher.hash_one(line))) {
                    continue;
                }
                let row = copy::parse_text(line, layout.columns.len());
                let key = layout.key_of(&row);
                sifted.iter_mut().for_each(|it| drop(it.strays.take(&key)));
                if !self.copier.awaits(ready.job.table_id, key) {
                    size += row.size();
                    piece.push(row);
                }
            }
            if size > most {
                self.compare(layout, std::mem::take(&mut piece), has_quarantine, &mut findings).await?;
                size = 0;
            }
        }
        self.compare(layout, piece, has_quarantine, &mut findings).await?;
        let has_strays = sifted.is_none_or(|it| it.strays.iter().any(|key| !ready.rewritten.contains(key)));
        ready.chunk.cursor.suspect = has_strays || ready.job.cursor.as_ref().is_some_and(|cursor| cursor.suspect);
        Ok(findings)
    }

    async fn sift(&mut self, layout: &Layout, rows: &Rows, range: KeyRange<'_>) -> Result<Option<Sifted>> {
        let mut sifted =
            Sifted { hasher: RandomState::default(), unseen: HashSet::default(), strays: HashSet::default() };
        for block in rows.read() {
            sifted
                .unseen
                .extend(block?.split_inclusive(|&byte| byte == b'\n').map(|line| sifted.hasher.hash_one(line)));
        }
        let mut visit = |line: &[u8]| {
            if !sifted.unseen.remove(&sifted.hasher.hash_one(line)) {
                sifted.strays.insert(layout.key_of(&copy::parse_text(line, layout.columns.len())));
            }
        };
        Ok(self.sink.read_range(layout, range, &mut visit).await?.then_some(sifted))
    }

    /// A value that the target can't hold differs, unless the table `has_quarantine` and the target has NULL for it.
    async fn compare(
        &mut self,
        layout: &Layout,
        rows: Vec<Row>,
        has_quarantine: bool,
        findings: &mut Findings,
    ) -> Result<()> {
        let (bounds, mut fitting) = (self.config.settings.dialect().bounds(), Vec::new());
        let mut differing = std::collections::BTreeMap::new();
        for row in rows {
            let problems = layout.problems(&row, &bounds);
            let is_left_out = problems.iter().any(|problem| layout.key.contains(&problem.index));
            if has_quarantine {
                findings.quarantined += u64::from(!problems.is_empty());
            } else if is_left_out {
                findings.note(layout, &row, None);
            } else if !problems.is_empty() {
                differing.insert(fitting.len(), Some(problems.iter().map(|problem| problem.index).collect()));
            }
            fitting.extend((!is_left_out).then(|| Problem::blank(&problems, &row)));
        }
        if !fitting.is_empty() {
            for difference in self.sink.compare(layout, &fitting).await? {
                let unfit: Vec<usize> = differing.remove(&difference.row).flatten().unwrap_or_default();
                let merged = |indexes: Vec<usize>| {
                    layout.indexes().filter(|at| indexes.contains(at) || unfit.contains(at)).collect()
                };
                differing.insert(difference.row, difference.indexes.map(merged));
            }
        }
        differing.iter().for_each(|(&row, indexes)| findings.note(layout, &fitting[row], indexes.as_deref()));
        Ok(())
    }

    /// The source lacks `keys`, but the stream may have deleted or respelled them at the target since they were found there.
    async fn count_extra(&mut self, layout: &Layout, keys: &[Row]) -> Result<Findings> {
        let mut findings = Findings::default();
        if !keys.is_empty() {
            let differences = self.sink.compare(layout, keys).await?;
            let gone: HashSet<usize> = differences.iter().map(|it| it.row).collect();
            for (_, key) in keys.iter().enumerate().filter(|(row, _)| !gone.contains(row)) {
                findings.extra += 1;
                findings.list(layout, key, "extra", &[]);
            }
        }
        Ok(findings)
    }

    async fn tally(&mut self, layout: &Layout, blocks: &Rows) -> Result<Findings> {
        let load =
            Load { layout, format: Format::Text, blocks, updates: &[], inserts: false, fresh: false, prune: None };
        let tally = self.sink.compare_keyless(load, LISTED).await?;
        let mut findings = Findings { missing: tally.missing, extra: tally.extra, ..Findings::default() };
        for (row, is_missing) in &tally.rows {
            findings.list(layout, row, if *is_missing { "missing" } else { "extra" }, &[]);
        }
        Ok(findings)
    }
}
