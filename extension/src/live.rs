//! Tables as they are in the system catalogs now.

use std::collections::HashMap;

use datasync_schema::describe::{self, Description};
use datasync_schema::{MONEY_DIGITS, Shape, SourceLocale, Type};
use pgrx::pg_sys;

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

/// Gives each generated column its expression and each partition its constraint. Reading one takes a lock, so those in
/// `known` stand in as far as they still hold.
pub fn add_expressions(shape: &mut Shape, known: Option<&Shape>) {
    let relid = shape.oid;
    for column in shape.columns.iter_mut().filter(|column| column.generated) {
        let old = || known.filter(|known| known.oid == relid)?.column(column.number)?.expression.0.clone();
        column.expression.0 =
            pg::if_unlocked(relid, || crate::expression::generated(relid, column.number)).unwrap_or_else(old);
    }
    let names = |shape: &Shape| shape.columns.iter().map(|column| (column.number, column.name.clone())).collect();
    let renamed = |known: &&Shape| {
        let (old, new): (HashMap<_, _>, HashMap<_, _>) = (names(known), names(shape));
        old.iter().any(|(number, name)| new.get(number).is_some_and(|now| now != name))
    };
    let known = known.filter(|known| !renamed(known));
    pg::with_plain_output(|| {
        for leaf in shape.leaves.iter_mut().flatten() {
            let old = known.and_then(|known| known.leaf(leaf.oid)).filter(|_| !leaf.default);
            let old = old.and_then(|old| old.constraint.0.clone());
            leaf.constraint.0 = old.or_else(|| pg::if_unlocked(leaf.oid, || constraint(leaf.oid)));
        }
    });
}

fn constraint(leaf: u32) -> String {
    // SAFETY: the function takes an OID and gives `text` or null.
    let found = unsafe {
        pgrx::direct_function_call_as_datum(pg_sys::pg_get_partition_constraintdef, &[Some(leaf.into())])
            .map(|datum| text::from_datum(datum))
    };
    // It keeps a lock of its own, which would hold up other people's DDL until this transaction ends.
    found.inspect(|_| pg::unlock(leaf)).unwrap_or_else(|| "true".into())
}

/// Whether a partition may hold rows. One that is locked is taken to.
pub fn has_rows(leaf: u32) -> bool {
    let size = || spi::read("SELECT pg_catalog.pg_relation_size($1::pg_catalog.oid)", &[&leaf.to_string()]);
    pg::if_unlocked(leaf, size).is_none_or(|size| size.is_some_and(|size| size != "0"))
}
