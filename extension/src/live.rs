//! Tables as they are in the system catalogs now.

use std::collections::HashMap;

use datasync_schema::describe::{self, Description};
use datasync_schema::{MONEY_DIGITS, Shape, SourceLocale, Type};

use crate::pg::{self, report, spi, text};

pub struct Table {
    pub shape: Shape,
    /// Whether its changes can reach the stream.
    pub logged: bool,
    pub in_extension: bool,
    /// The partitioned tables above it.
    pub ancestors: Vec<u32>,
}

/// Those of `relids` that are tables, under the active snapshot. Their partitions have no constraints yet.
pub fn tables(relids: impl IntoIterator<Item = u32>) -> HashMap<u32, Table> {
    let json = pg::with_plain_output(|| spi::read(describe::QUERY, &[&describe::oid_array(relids), "{}"]));
    let read = |description: Description| {
        let table = |table: &describe::Table| {
            let shape = description.shape(table)?;
            Ok((
                table.oid,
                Table {
                    shape,
                    logged: table.logged,
                    in_extension: table.in_extension,
                    ancestors: table.ancestors.iter().map(|(oid, _)| *oid).collect(),
                },
            ))
        };
        description.tables.iter().map(table).collect::<Result<_, describe::Error>>()
    };
    Description::parse(&json.unwrap_or_default()).and_then(read).unwrap_or_else(|error| report::internal(error))
}

pub fn ty(oid: u32, typmod: i32) -> Type {
    let read =
        |sql, first: &str, second: &str| pg::with_plain_output(|| spi::read(sql, &[first, second])).unwrap_or_default();
    let described = Description::parse(&read(describe::QUERY, "{}", &describe::oid_array([oid])));
    let ty = described.and_then(|described| described.ty(oid, -1)).unwrap_or_else(|error| report::internal(error));
    ty.modified(typmod, read("SELECT format_type($1::oid, $2::int)", &oid.to_string(), &typmod.to_string()))
}

pub fn locale() -> SourceLocale {
    let digits = pg::with_stream_output(|| spi::read(MONEY_DIGITS, &[])).and_then(|digits| digits.parse().ok());
    SourceLocale::new(text::is_unchecked(), digits.expect("the query gives a small number"))
}

/// Whether a partition may hold rows. One that is locked is taken to.
pub fn has_rows(leaf: u32) -> bool {
    let size = || spi::read("SELECT pg_catalog.pg_relation_size($1::pg_catalog.oid)", &[&leaf.to_string()]);
    pg::if_unlocked(leaf, size).is_none_or(|size| size.is_some_and(|size| size != "0"))
}
