//! Keeps the cost of capture from growing with a table's partitions.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datasync_schema::recording::Live;
use datasync_schema::{NewPartition, Stored, TableId};
use pgrx::pg_sys::{self, NodeTag};

use super::statement;
use crate::pg::scan::{Key, Latest, Tuple};
use crate::pg::{self, lookup, spi, text, version};

fn parent(relid: u32) -> Option<u32> {
    lookup::relation(relid).filter(|relation| relation.is_partition)?;
    lookup::parents(relid).pop()
}

fn root(relid: u32) -> u32 {
    std::iter::successors(Some(relid), |&relid| parent(relid)).last().unwrap_or(relid)
}

fn concerned(latest: &Latest, relid: u32) -> BTreeSet<TableId> {
    latest.concerned(relid, lookup::name_of(relid).as_ref()).into_iter().map(|(_, table_id)| table_id).collect()
}

/// Leaves out the partitions that their parent stands for. One can't join a sync, so it matters only if it has been in one.
pub fn without_covered(latest: &Latest, relids: &[u32]) -> Vec<u32> {
    let all: BTreeSet<u32> = relids.iter().copied().collect();
    let is_covered =
        |&relid: &u32| parent(relid).is_some_and(|it| all.contains(&it)) && concerned(latest, relid).is_empty();
    all.iter().copied().filter(|relid| !is_covered(relid)).collect()
}

/// The partition that a `CREATE TABLE … PARTITION OF` has made.
fn created(event: &pg_sys::EventTriggerData) -> Option<u32> {
    // SAFETY: the parse tree outlives the trigger, and the cast checks its tag.
    let name = unsafe {
        let create = pg::downcast::<pg_sys::CreateStmt>(event.parsetree, NodeTag::T_CreateStmt)?;
        create.partbound.as_ref()?;
        text::from_c(create.relation.as_ref()?.relname)?
    };
    statement::object_of(Some(&name))
}

/// The synced tables that `root` is. `None` unless the sidecar has a plan for each, to which a partition can be added.
fn planned_tables(latest: &Latest, root: u32) -> Option<Vec<TableId>> {
    let home = crate::home::identity();
    let mut table_ids = Vec::new();
    for sync_table in concerned(latest, root).into_iter().filter_map(|id| latest.sync_table(id)) {
        let relid = |index| {
            let read = |row: &Tuple| ControlFlow::Break(row.int(c"relid").cast_unsigned());
            latest.scan(index, &[Key::Int(sync_table.id.0)], read)
        };
        if sync_table.removed || relid(c"shape_by_table") != Some(root) {
            continue;
        }
        latest.settings(sync_table.sync_id).filter(|settings| Some(&settings.home) == home.as_ref())?;
        relid(c"table_plan_pkey")?;
        table_ids.push(sync_table.id);
    }
    Some(table_ids).filter(|ids| !ids.is_empty())
}

/// The statement's new partition, if that can be recorded by itself. Its root is then taken out of `relids`.
pub fn take_new(
    latest: &Latest,
    event: &pg_sys::EventTriggerData,
    relids: &mut Vec<u32>,
) -> Option<(NewPartition, Vec<TableId>)> {
    let leaf = created(event)?;
    // The catalog of 0.1.0 lacks it.
    lookup::own_function(c"_new_partition")?;
    let top = root(leaf);
    if relids.iter().any(|&relid| relid != top && root(relid) == top) || latest.has_rows(leaf) {
        return None;
    }
    let table_ids = planned_tables(latest, top)?;
    let json = pg::with_plain_output(|| spi::read("SELECT datasync._new_partition($1)", &[&leaf.to_string()]))?;
    relids.retain(|&relid| relid != top);
    Some((text::from_json(&json), table_ids))
}

/// Records a new partition, and marks its position in the stream with a shape row that it deletes again.
pub fn record(partition: &NewPartition, table_ids: &[TableId]) {
    const INSERT: &str = "
        WITH marker AS (
            INSERT INTO datasync.shape (sync_id, table_id, schema_name, table_name, facts)
            VALUES ($1::int, $2::int, '', '', jsonb_build_object('format', datasync._format(), 'new_partition', $3::jsonb))
            RETURNING *)
        INSERT INTO datasync.new_partition (id, sync_id, table_id, xid, relid, body)
        SELECT id, sync_id, table_id, xid, $4::oid, $3::jsonb FROM marker RETURNING id";
    let mut partition = partition.clone();
    let markers: Vec<i64> = Latest::with(|latest| {
        for leaf in [&mut partition.leaf].into_iter().chain(&mut partition.sibling) {
            leaf.constraint = latest.constraint(leaf.oid);
        }
        let (body, leaf) = (text::to_json(&partition), partition.leaf.oid.to_string());
        let insert = |id: &TableId| {
            let sync = latest.sync_table(*id)?.sync_id.to_string();
            spi::write(INSERT, &[&sync, &id.0.to_string(), &body, &leaf]).map(|id| text::from_json(&id))
        };
        table_ids.iter().filter_map(insert).collect()
    });
    Latest::with(|latest| {
        for id in markers {
            latest.map(c"shape_pkey", &[Key::Big(id)], Tuple::delete);
        }
    });
    version::partitions_changed();
}
