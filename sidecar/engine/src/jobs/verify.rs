//! Holds a job's chunks against the target, and writes nothing.
//!
//! A chunk is the source as it is at the writer's position, and the target is at that position too, as the session is
//! its only writer and has just committed. So whatever differs does so for good, however busy the table is. Rows that
//! the stream has rewritten whole since the chunk was read, or that wait to be read again, are passed over.
//!
//! Rows are compared by lists of keys. Where the sink can read a range of keys, equal text spares most of that work.
//! The ranges cover every key in whatever order the target has, so if none holds a row that isn't accounted for, the
//! target has no extra rows. Otherwise its keys are all checked at the end.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use datasync_schema::copy;
use datasync_schema::{Problem, Row, Surplus};
use datasync_sink::{Blocks, KeyRange, Layout, Load, Sink};
use foldhash::HashSet;
use foldhash::quality::RandomState;

use super::absent;
use crate::catalog::{Findings, JobProgress, LISTED, Mismatch};
use crate::copier::{Body, Chunk, Ready, Rows};
use crate::error::Result;
use crate::pipeline::Pipeline;
use crate::transformer::UnfitRow;

/// The bytes of rows with values that don't fit that are compared at a time, unless the sink has a size of its own.
const PIECE: usize = 2 << 20;

/// What reading a chunk's range at the target leaves open.
struct Sifted {
    hasher: RandomState,
    /// The chunk's lines that the target doesn't have as they are.
    unseen: HashSet<u64>,
    /// The keys of the target's lines that the chunk doesn't.
    strays: HashSet<Row>,
}

/// Compares a chunk with the target, and saves what it finds as its job's progress.
pub async fn compare_chunk(pipeline: &mut Pipeline, mut ready: Ready) -> Result<()> {
    let mut findings = match &ready.chunk.body {
        Body::Absent { .. } => count_extra(pipeline, &mut ready).await?,
        Body::Rows { .. } if ready.layout.key.is_empty() => compare_keyless(pipeline, &mut ready).await?,
        Body::Rows { .. } => compare_by_key(pipeline, &mut ready).await?,
    };
    let Ready { job, layout, chunk: Chunk { mut cursor, count, last, .. }, .. } = ready;
    if pipeline.tables.plan(job.table_id).is_some_and(|plan| plan.surplus == Some(Surplus::Retained)) {
        findings.excuse_extra();
    }
    let needs_keys_checked = last && cursor.suspect && !cursor.compared;
    if needs_keys_checked {
        cursor.compared = true;
        cursor.pruned = false;
    }
    let is_done = last && !needs_keys_checked;
    let progress = JobProgress {
        job: job.id,
        cursor,
        rows_read: count,
        rows_differing: findings.total(),
        findings: Some(findings),
        is_done,
    };
    pipeline.copier.advance(&job, progress).await?;
    if is_done {
        tracing::info!("job {} is done: verify of {}", job.id, layout.table.name);
    }
    Ok(())
}

/// Compares the rows of a table with a key. It notes in the chunk's cursor whether the target may have extra rows.
async fn compare_by_key(pipeline: &mut Pipeline, ready: &mut Ready) -> Result<Findings> {
    let Pipeline { committer, copier, .. } = pipeline;
    let table_id = ready.job.table_id;
    let mut unfit = Vec::new();
    let mut set_apart = |row| {
        unfit.push(row);
        false
    };
    committer.transformer().chunk(ready, Some(&mut set_apart)).await?;
    let has_quarantine = committer.transformer().has_quarantine(table_id);
    let refused = committer.transformer().refused_keys(table_id).await?;
    let piece_bytes = committer.limits().capacity.map_or(PIECE, |capacity| capacity.usual.bytes / 2);
    let sink = committer.sink();
    let layout = &*ready.layout;
    let Body::Rows { rows, .. } = &ready.chunk.body else { return Ok(Findings::default()) };

    // In a table that is read in groups of partitions, the target's range of keys has the rows of other groups too.
    let mut sifted = None;
    if ready.chunk.cursor.partitions.is_none() {
        let range = KeyRange {
            after: ready.chunk.after.as_deref(),
            through: ready.chunk.cursor.after.as_deref(),
            limit: ready.chunk.count as usize + ready.overtaken.rewritten.len() + 1,
        };
        sifted = sift(sink, layout, rows, range).await?;
    }
    let mut findings = Findings::default();
    let unseen = sifted.as_mut().map(|it| (std::mem::take(&mut it.unseen), it.hasher.clone()));
    let mut is_compared = |row: &Row| {
        let key = row.pick(layout.source_key());
        if let Some(sifted) = &mut sifted {
            sifted.strays.remove(&key);
        }
        let is_refused = refused.contains(&key);
        findings.quarantined += u64::from(is_refused);
        !is_refused && !copier.queue().awaits(table_id, key)
    };
    let mut candidates = copier.spool();
    for block in rows.read().take_while(|_| unseen.as_ref().is_none_or(|(unseen, _)| !unseen.is_empty())) {
        let block = block?;
        let lines = block.split_inclusive(|&byte| byte == b'\n');
        let open =
            lines.filter(|line| unseen.as_ref().is_none_or(|(unseen, hasher)| unseen.contains(&hasher.hash_one(line))));
        let kept: Vec<_> = open.filter(|line| is_compared(&copy::parse_text(line, layout.columns.len()))).collect();
        candidates.push(kept.concat().into())?;
    }
    unfit.retain(|UnfitRow { row, .. }| is_compared(row));

    let comparison = sink.compare_all(Load::of(layout, &Rows(candidates)), LISTED).await?;
    findings.missing = comparison.missing;
    findings.changed = comparison.changed;
    for (row, indexes) in comparison.rows {
        let mismatch = if indexes.is_some() { Mismatch::Changed } else { Mismatch::Missing };
        findings.list(layout, &row, mismatch, &indexes.unwrap_or_default());
    }
    let mut piece = Vec::new();
    let mut size = 0;
    for unfit in unfit {
        size += unfit.row.size();
        piece.push(unfit);
        if size > piece_bytes {
            compare_unfit(sink, layout, std::mem::take(&mut piece), has_quarantine, &mut findings).await?;
            size = 0;
        }
    }
    compare_unfit(sink, layout, piece, has_quarantine, &mut findings).await?;
    let has_strays = sifted.is_none_or(|it| it.strays.iter().any(|key| !ready.overtaken.rewritten.contains(key)));
    ready.chunk.cursor.suspect = has_strays || ready.job.cursor.as_ref().is_some_and(|cursor| cursor.suspect);
    Ok(findings)
}

/// Holds the text of a chunk's rows against that of the target's in `range`. `None` if the sink can't read a range.
async fn sift(sink: &mut dyn Sink, layout: &Layout, rows: &Rows, range: KeyRange<'_>) -> Result<Option<Sifted>> {
    let mut sifted = Sifted { hasher: RandomState::default(), unseen: HashSet::default(), strays: HashSet::default() };
    for block in rows.read() {
        sifted.unseen.extend(block?.split_inclusive(|&byte| byte == b'\n').map(|line| sifted.hasher.hash_one(line)));
    }
    let mut visit = |line: &[u8]| {
        if !sifted.unseen.remove(&sifted.hasher.hash_one(line)) {
            sifted.strays.insert(copy::parse_text(line, layout.columns.len()).pick(layout.source_key()));
        }
    };
    Ok(sink.read_range(layout, range, &mut visit).await?.then_some(sifted))
}

/// Has the sink compare rows, each with the values of it that don't fit. Such a value differs, unless the table
/// `has_quarantine` and the target has NULL for it.
async fn compare_unfit(
    sink: &mut dyn Sink,
    layout: &Layout,
    rows: Vec<UnfitRow>,
    has_quarantine: bool,
    findings: &mut Findings,
) -> Result<()> {
    let mut comparable = Vec::new();
    // By their index in `comparable`, the cells that differ, or `None` for a row that is missing.
    let mut differing: BTreeMap<usize, Option<Vec<usize>>> = BTreeMap::new();
    for UnfitRow { row, problems } in rows {
        let is_left_out = problems.iter().any(|problem| layout.key.contains(&problem.index));
        if has_quarantine {
            findings.quarantined += 1;
        } else if is_left_out {
            findings.add(layout, &row, Mismatch::Missing, &[]);
        } else {
            differing.insert(comparable.len(), Some(problems.iter().map(|problem| problem.index).collect()));
        }
        if !is_left_out {
            comparable.push(Problem::blank(&problems, &row));
        }
    }
    if !comparable.is_empty() {
        for difference in sink.compare(layout, &comparable).await? {
            let unfit = differing.remove(&difference.row).flatten().unwrap_or_default();
            let merged = |found: Vec<usize>| {
                layout.indexes().filter(|index| found.contains(index) || unfit.contains(index)).collect()
            };
            differing.insert(difference.row, difference.indexes.map(merged));
        }
    }
    for (row, indexes) in differing {
        let mismatch = if indexes.is_some() { Mismatch::Changed } else { Mismatch::Missing };
        findings.add(layout, &comparable[row], mismatch, &indexes.unwrap_or_default());
    }
    Ok(())
}

async fn count_extra(pipeline: &mut Pipeline, ready: &mut Ready) -> Result<Findings> {
    pipeline.committer.transformer().chunk(ready, None).await?;
    let mut findings = Findings::default();
    if let Body::Absent { keys, .. } = &ready.chunk.body
        && !keys.is_empty()
    {
        let present = absent::find(pipeline, ready, keys.clone()).await?;
        present.rows.iter().for_each(|(_, row)| findings.add(&present.layout, row, Mismatch::Extra, &[]));
    }
    Ok(findings)
}

/// Sends all the rows of a keyless table, or of one in `append` mode, to the target to be compared, with NULL for the values that don't fit.
async fn compare_keyless(pipeline: &mut Pipeline, ready: &mut Ready) -> Result<Findings> {
    let transformer = pipeline.committer.transformer();
    let mut unfit_rows = 0;
    let mut count = |_| {
        unfit_rows += 1;
        true
    };
    transformer.chunk(ready, Some(&mut count)).await?;
    let mut findings = Findings::default();
    if transformer.has_quarantine(ready.job.table_id) {
        findings.quarantined = unfit_rows;
    }
    let refused = transformer.refused_keys(ready.job.table_id).await?;
    let Body::Rows { rows, .. } = &ready.chunk.body else { return Ok(findings) };
    let layout = &*ready.layout;
    let tally = pipeline.committer.sink().compare_keyless(Load::of(layout, rows), LISTED).await?;
    let excused = tally.missing.min(refused.len() as u64);
    findings.quarantined += excused;
    findings.missing = tally.missing - excused;
    findings.extra = tally.extra;
    for (row, is_missing) in tally.rows.iter().filter(|(row, _)| !refused.contains(&Row::from_texts(&row.texts()))) {
        findings.list(layout, row, if *is_missing { Mismatch::Missing } else { Mismatch::Extra }, &[]);
    }
    Ok(findings)
}
