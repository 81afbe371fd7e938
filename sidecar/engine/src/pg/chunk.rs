//! Reads one chunk of a job at the source, under one snapshot.

use std::time::Duration;

use datasync_schema::{Leaf, PARTITION_GROUP, Row, list};
use datasync_source::chunk::{Backend, Output, Reading, Selection};
use datasync_source::{Error, Spool, partitions};

use crate::copier::{Body, Query, Read, Rows};

/// The longest pause for `copy_rate` while the transaction stays open, which the server ends if it is left idle.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The partitions that each query reads, or `None` for the table as it is, to cover those of `range` or else all.
fn groups<'q>(query: &Query<'q>, range: Option<&std::ops::RangeInclusive<u32>>) -> Vec<Option<&'q [Leaf]>> {
    match query.scope.leaf.map(|oid| oid..=oid).as_ref().or(range) {
        Some(oids) => vec![Some(partitions::group(query.shape, oids))],
        None if query.shape.has_many_partitions() => query.shape.leaves().chunks(PARTITION_GROUP).map(Some).collect(),
        None => vec![None],
    }
}

/// Those of the target's `keys` that the source lacks. `None` if the table is no longer of its shape.
pub async fn absent(
    query: &Query<'_>,
    source: &Backend,
    search_path: Option<&str>,
    keys: &[Row],
) -> Result<Option<Read>, Error> {
    let Some(mut reading) = Reading::begin(source, query.shape, search_path).await? else {
        return Ok(None);
    };
    // A column of text has a row for each spelling. Where the rows are read next, the source's own replaces it.
    let is_spelled = |(_, index): &(usize, &usize)| {
        let ours = &query.layout.columns[**index].source_type;
        !query.scope.prune_only && ours.has_spellings() && query.layout.target(**index).ty.is_text()
    };
    let spelled: Vec<usize> = query.layout.key.iter().enumerate().filter(is_spelled).map(|(n, _)| n).collect();
    let mut absent = keys.to_vec();
    for group in groups(query, None) {
        if absent.is_empty() {
            break;
        } else if let Some(leaves) = group
            && !reading.narrow(leaves).await?
        {
            return Ok(None);
        }
        absent = reading.absent(absent, query.scope.filter.as_deref(), &spelled, query.condition).await?;
    }
    reading.end().await?;
    let body = Body::Absent { keys: absent, lost: Vec::new(), scanned: keys.to_vec() };
    Ok(Some(Read {
        body,
        count: 0,
        through: keys.last().map(Row::texts),
        bounds: Vec::new(),
        snapshot: reading.snapshot,
    }))
}

/// The rows that follow the cursor. `None` if the table is no longer of its shape.
pub async fn rows(
    query: &Query<'_>,
    source: &Backend,
    search_path: Option<&str>,
    mut spool: Spool,
) -> Result<Option<Read>, Error> {
    let Some(mut reading) = Reading::begin(source, query.shape, search_path).await? else {
        return Ok(None);
    };
    let scope = query.scope;
    let after = query.cursor.after.as_deref();
    let is_keyless = query.layout.key.is_empty();
    let conditions = scope.filter.as_deref().into_iter().chain(query.condition);
    let filter = list(conditions.map(|condition| format!("({condition})")), " AND ");
    let columns: Vec<&str> = query.layout.columns.iter().map(|column| column.source_name.as_str()).collect();
    let groups = groups(query, query.cursor.partitions.as_ref());
    let mut count = 0;
    let until = query.cursor.until.as_deref();
    let mut through = None;
    let mut bounds = Vec::new();
    for (number, group) in groups.iter().enumerate() {
        if let Some(leaves) = group
            && !reading.narrow(leaves).await?
        {
            return Ok(None);
        }
        // Rows that are read in ranges are of one group.
        if !is_keyless && scope.keys.is_none() {
            through = reading.bound(after, until, query.rows).await?;
        }
        if let Some(through) = through.as_ref().filter(|_| query.ranges > 1 && group.is_none()) {
            bounds = reading.split(through, query.ranges).await?;
        }
        let selection = Selection {
            filter: Some(filter.as_str()).filter(|filter| !filter.is_empty()),
            after,
            through: through.as_deref().or(until),
            keys: scope.keys.as_deref(),
        };
        let ends = number + 1 == groups.len();
        // A read in one piece is paced as it goes, and any other between its chunks, where it holds no snapshot.
        let pace = |rows| async move {
            if is_keyless && ends {
                query.throttle.pay(rows).await;
            } else if is_keyless {
                tokio::time::timeout(LONGEST_PAUSE, query.throttle.pay(rows)).await.ok();
            }
        };
        let output = Output { columns: &columns, format: query.format, spool: &mut spool };
        count += reading.copy(&selection, output, ends, pace).await?;
    }
    let body = Body::Rows { rows: Rows(spool), format: query.format };
    Ok(Some(Read { body, count, through, bounds, snapshot: reading.snapshot }))
}
