//! Tables as they are in the system catalogs now.

use std::collections::{BTreeSet, HashMap};

use datasync_schema::describe::{self, Description};
use datasync_schema::recording::{Live, LiveTable, Obstacle};
use datasync_schema::{ColumnId, Expression, Name};
use pgrx::pg_sys;

use crate::pg::scan::Latest;
use crate::pg::{self, lookup, report, spi, text};

fn read(sql: &str, parameters: &[&str]) -> Option<String> {
    pg::with_plain_output(|| spi::read(sql, parameters))
}

impl Live for Latest {
    fn tables(&self, relids: &BTreeSet<u32>) -> HashMap<u32, LiveTable> {
        const OBSTACLES: &str = "SELECT json_agg(o) FROM datasync._obstacles($1::oid[]) o";
        let relids = describe::oid_array(relids.iter().copied());
        let obstacles: Vec<Obstacle> =
            read(OBSTACLES, &[&relids]).map(|json| text::from_json(&json)).unwrap_or_default();
        let tables = |description: Description| {
            let table = |table: &describe::Table| Ok((table.oid, LiveTable::read(&description, table, &obstacles)?));
            description.tables.iter().map(table).collect::<Result<_, describe::Error>>()
        };
        let json = pg::with_plain_output(|| spi::read_planned(describe::QUERY, &[&relids, "{}"])).unwrap_or_default();
        Description::parse(&json).and_then(tables).unwrap_or_else(|error| report::internal(error))
    }

    fn relation_named(&self, name: &Name) -> Option<u32> {
        lookup::relation_named(name)
    }

    /// One that is locked is taken to.
    fn has_rows(&self, leaf: u32) -> bool {
        let size = || spi::read("SELECT pg_catalog.pg_relation_size($1::pg_catalog.oid)", &[&leaf.to_string()]);
        pg::if_unlocked(leaf, size).is_none_or(|size| size.is_some_and(|size| size != "0"))
    }

    fn expression(&self, relid: u32, column: ColumnId) -> Option<Option<Expression>> {
        const SQL: &str = "SELECT datasync._generated($1::oid, $2::int2)";
        let json = pg::if_unlocked(relid, || read(SQL, &[&relid.to_string(), &i16::from(column).to_string()]))?;
        Some(text::from_json(&json?))
    }

    fn constraint(&self, leaf: u32) -> Option<String> {
        // SAFETY: the function takes an OID and gives `text` or null.
        let call = || unsafe {
            pgrx::direct_function_call_as_datum(pg_sys::pg_get_partition_constraintdef, &[Some(leaf.into())])
                .map(|datum| text::from_datum(datum))
        };
        // It keeps a lock of its own, which would hold up other people's DDL until this transaction ends.
        pg::if_unlocked(leaf, || {
            pg::with_plain_output(call).inspect(|_| pg::unlock(leaf)).unwrap_or_else(|| "true".into())
        })
    }
}
