//! Reads a table of many partitions a few at a time.
//!
//! A query on a partitioned table locks each partition and each of its indexes, and the server's table of locks is shared
//! with the application. So a query names one group of partitions, under a savepoint whose rollback frees their locks.

use std::ops::RangeInclusive;

use datasync_connect::Connection;
use datasync_schema::{Leaf, PARTITION_GROUP, Shape, ident, list};
use tokio_postgres::types::Type;

use crate::Error;

/// Printing a partition's bounds locks it until the savepoint ends. If it then has other files than the snapshot shows,
/// it has been rewritten since, and the snapshot would find it empty.
const LOCK: &str = "
    SELECT coalesce(pg_get_partition_constraintdef(oid), 'true'), coalesce(pg_catalog.pg_relation_filenode(oid), 0) = relfilenode,
           oid::regclass::text,
           has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT') AND NOT row_security_active(oid)
    FROM pg_class WHERE oid = ANY ($1)";

/// The OIDs of the group of partitions that follows the OID `after`, if there is one.
pub fn next_group(shape: &Shape, after: u32) -> Option<RangeInclusive<u32>> {
    let group = || shape.leaves().iter().map(|leaf| leaf.oid).filter(|&oid| oid > after).take(PARTITION_GROUP);
    Some(group().next()?..=group().last()?)
}

/// Those of the table's partitions that have these OIDs.
pub fn group<'s>(shape: &'s Shape, oids: &RangeInclusive<u32>) -> &'s [Leaf] {
    let leaves = shape.leaves();
    &leaves[leaves.partition_point(|it| it.oid < *oids.start())..leaves.partition_point(|it| it.oid <= *oids.end())]
}

/// Some partitions, which are locked.
pub(crate) struct Group {
    /// Their rows, as an item of `FROM`.
    pub rows: String,
    /// The condition that those meet.
    pub bounds: String,
}

impl Group {
    /// `None` if one of them isn't as the transaction's snapshot has it.
    pub async fn lock(source: &Connection, shape: &Shape, leaves: &[Leaf]) -> Result<Option<Self>, Error> {
        let oids: Vec<u32> = leaves.iter().map(|leaf| leaf.oid).collect();
        let found = source.query_typed(LOCK, &[(&oids, Type::OID_ARRAY)]).await?;
        if found.len() != leaves.len() || !found.iter().all(|row| row.get(1)) {
            return Ok(None);
        }
        let columns = list(shape.columns.iter().map(|column| format!(", {}", ident(&column.name))), "");
        let select = |from: &str| format!("SELECT tableoid{columns} FROM {from}");
        let bounds = list(found.iter().map(|row| format!("({})", row.get::<_, &str>(0))), " OR ");
        let query = if found.is_empty() {
            select(&format!("ONLY {}", shape.name))
        } else if found.iter().all(|row| row.get(3)) {
            list(found.iter().map(|row| select(&format!("ONLY {}", row.get::<_, &str>(2)))), " UNION ALL ")
        } else {
            // The role may read them through their root alone. The planner leaves the others out as far as bounds tell.
            select(&format!("{} WHERE ({bounds}) AND tableoid = ANY ('{{{}}}'::oid[])", shape.name, list(&oids, ", ")))
        };
        Ok(Some(Self { rows: format!("({query})"), bounds }))
    }
}
