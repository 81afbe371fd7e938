//! What `sql/44_identity_needs.sql` reads from the catalog, in the application's transaction and at its isolation level.

use std::ops::ControlFlow;

use datasync_schema::describe::oid_array;
use datasync_schema::{Mode, Stored, TableId};

use crate::pg::scan::{Key, Latest};
use crate::pg::{self, lookup, spi};

/// The numbers of the columns that people have named as a table's key.
pub fn chosen_key(latest: &Latest, relid: u32) -> Vec<i16> {
    let chosen = |(_, id): (i32, TableId)| {
        let names = latest.sync_table(id).filter(|sync_table| !sync_table.removed)?.key?;
        match latest.last_shape(id)?.after {
            Some(ours) => (ours.oid == relid).then(|| ours.key.into_iter().map(i16::from).collect::<Vec<_>>()),
            None => names.iter().map(|name| lookup::column_named(relid, name)).collect(),
        }
    };
    latest.concerned(relid, lookup::name_of(relid).as_ref()).into_iter().filter_map(chosen).flatten().collect()
}

/// Whether a sync needs the table's rows whole as they were before each change, or only wants them.
pub fn old_rows(latest: &Latest, relid: u32) -> Option<&'static str> {
    let demand = |(sync, id): (i32, TableId)| {
        let sync_table = latest.sync_table(id).filter(|sync_table| !sync_table.removed)?;
        let appends = sync_table.mode(&latest.settings(sync)?) == Mode::Append;
        appends.then_some("needed").or(sync_table.filter().map(|_| "wanted"))
    };
    latest.concerned(relid, lookup::name_of(relid).as_ref()).into_iter().filter_map(demand).min()
}

/// A table's row in `datasync.forced_identity`.
pub fn forced(latest: &Latest, relid: u32) -> Option<serde_json::Value> {
    latest.last(c"forced_identity_pkey", &[Key::Oid(relid)])
}

pub fn forget_forced(latest: &Latest, relid: u32) {
    latest.scan(c"forced_identity_pkey", &[Key::Oid(relid)], |row| {
        row.delete();
        ControlFlow::Break(())
    });
}

/// Gives FULL to those of some published tables that have no identity, while the catalog is still that of 0.1.0.
pub fn keep_updatable(relids: impl Iterator<Item = u32>) {
    const SQL: &str = r"
        WITH lacking AS MATERIALIZED (
            SELECT c.oid, relreplident FROM pg_class c
            WHERE c.oid IN (SELECT coalesce(t.relid, prrelid) FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
                                   LEFT JOIN pg_partition_tree(prrelid) t ON true
                            WHERE pubname LIKE 'datasync\_%' AND prrelid = ANY ($1::oid[]))
              AND relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (
                  SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
                     AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))
        INSERT INTO datasync.forced_identity SELECT lacking.* FROM lacking, datasync._set_identity(oid, 'f') ON CONFLICT DO NOTHING";
    pg::with_plain_output(|| spi::write(SQL, &[&oid_array(relids)]));
}
