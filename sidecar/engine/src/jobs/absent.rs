//! Keys that were found at the target and not at the source. The stream may have deleted or respelled them there since.

use std::sync::Arc;

use datasync_schema::{Layout, Op, Row, SourceOp};
use foldhash::HashSet;

use crate::copier::Ready;
use crate::error::Result;
use crate::pipeline::Pipeline;

/// The rows that the target still has.
pub struct Present {
    /// The layout of `rows`.
    pub layout: Arc<Layout>,
    /// Each one's key as the source would have it, and as the target does.
    pub rows: Vec<(Row, Row)>,
}

/// Looks for `keys` at the target. No rows may be waiting for a commit.
pub async fn find(pipeline: &mut Pipeline, ready: &Ready, keys: Vec<Row>) -> Result<Present> {
    let mut layout = Arc::new(ready.layout.narrowed(&ready.layout.key));
    let mut rows = keys.clone();
    if let Some(transform) = pipeline.committer.transformer().transform(ready.job.table_id, &layout) {
        let ops = rows.into_iter().map(|key| SourceOp { op: Op::Insert(key), stamp: ready.chunk.stamp }).collect();
        rows = transform.apply(ops, Vec::new()).ops.iter().filter_map(|op| op.wanted().new_row().cloned()).collect();
        layout = transform.output().clone();
    }
    let differences = pipeline.committer.sink().compare(&layout, &rows).await?;
    let counts = |index: &usize| !layout.columns[*index].is_stamp();
    let gone = differences.iter().filter(|it| it.indexes.as_ref().is_none_or(|indexes| indexes.iter().any(counts)));
    let gone: HashSet<usize> = gone.map(|it| it.row).collect();
    let rows = keys.into_iter().zip(rows).enumerate().filter(|(index, _)| !gone.contains(index));
    Ok(Present { layout, rows: rows.map(|(_, row)| row).collect() })
}

/// Deletes the `keys` of a chunk and those that it has `lost`, and counts the former.
pub async fn delete(pipeline: &mut Pipeline, ready: &Ready, keys: &[Row], lost: &[Row]) -> Result<u64> {
    let mut doomed = [keys, lost].concat();
    // To mark a row again would lose the time of its deletion.
    if ready.layout.scope.deleted.is_some() && ready.layout.own.iter().any(|column| column.is_stamp()) {
        doomed = find(pipeline, ready, doomed).await?.rows.into_iter().map(|(key, _)| key).collect();
    }
    pipeline.delete(ready.job.table_id, &ready.layout, doomed.into_iter()).await?;
    Ok(keys.len() as u64)
}
