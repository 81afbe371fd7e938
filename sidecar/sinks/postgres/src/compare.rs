//! Holds the source's rows against a table, and writes nothing to it.

use std::pin::pin;

use datasync_schema::dialect::postgres::QUOTING;
use datasync_schema::{Cell, Row, ident, list};
use datasync_sink::{Difference, Error, KeyRange, Layout, Load, Tally};
use futures_util::TryStreamExt;

use crate::error::{Context, reading};
use crate::sql::{Input, Table};
use crate::target::Target;
use crate::{arrays, load};

pub async fn compare_rows(target: &Target, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error> {
    let table = Table::new(layout);
    let differs = |index| {
        let ours = table.row_text(&[index], |index| format!("u.c{index}"));
        format!("CASE WHEN {} <> {ours} THEN {index} END", table.own_text(&[index]))
    };
    let arrays = arrays::columns(rows.iter(), table.encodings(layout.indexes()));
    let query = format!(
        "SELECT ordinal, columns FROM ( \
                 SELECT u.ordinal, CASE WHEN t.ctid IS NOT NULL THEN pg_catalog.array_remove(ARRAY[{}]::int[], NULL) END AS columns \
                 FROM ({}) u LEFT JOIN {} t ON {} OFFSET 0) compared WHERE columns IS DISTINCT FROM '{{}}'",
        list(layout.indexes().map(differs), ", "),
        table.unnest(Input { values: true, ..Input::default() }, rows.len(), &arrays),
        table.only,
        table.same_key("u", false),
    );
    let parameters: Vec<_> = arrays.iter().map(|array| (array as _, array.ty.clone())).collect();
    let found = async { target.query_typed(&query, &parameters).await.context(reading(&layout.table.name)) };
    let found = target.read(&layout.table.name, found).await?;
    let difference = |row: &tokio_postgres::Row| Difference {
        row: row.get::<_, i32>(0) as usize - 1,
        indexes: row.get::<_, Option<Vec<i32>>>(1).map(|indexes| indexes.into_iter().map(|it| it as usize).collect()),
    };
    Ok(found.iter().map(difference).collect())
}

pub async fn copy_range(
    target: &Target,
    layout: &Layout,
    range: KeyRange<'_>,
    visit: &mut (dyn for<'r> FnMut(&'r [u8]) + Send),
) -> Result<(), Error> {
    let table = Table::new(layout);
    let keyset = table.keyset();
    let bounds = [range.after.map(|key| keyset.after(key)), range.through.map(|key| keyset.through(key))];
    let bounds = bounds.iter().flatten().map(|bound| format!("({bound})"));
    let copy = format!(
        "COPY (SELECT {} FROM {} t WHERE {} LIMIT {}) TO STDOUT",
        list(layout.indexes().map(|index| format!("t.{}", ident(&layout.target(index).name))), ", "),
        table.only,
        list(bounds.chain(layout.scope.live(QUOTING)).chain(["true".into()]), " AND "),
        range.limit
    );
    let doing = reading(&layout.table.name);
    let copied = async {
        let mut lines = pin!(target.copy_out(&copy).await.context(doing)?);
        while let Some(line) = lines.try_next().await.context(doing)? {
            visit(&line);
        }
        Ok(())
    };
    target.read(&layout.table.name, copied).await
}

/// The rows are staged in a transaction that is rolled back.
pub async fn tally_rows(target: &Target, load: &Load<'_>, most: usize) -> Result<Tally, Error> {
    let table = Table::new(load.layout);
    let all = load.layout.indexes().collect::<Vec<_>>();
    let texts = |column: &dyn Fn(usize) -> String| {
        let text = |index| {
            format!("CASE WHEN pg_catalog.num_nulls({0}) = 0 THEN pg_catalog.format('%s', {0}) END", column(index))
        };
        format!("ARRAY[{}]::text[] COLLATE \"C\"", list(load.layout.indexes().map(text), ", "))
    };
    let (count, present) = load.layout.scope.present(&table.only, None, QUOTING);
    let query = format!(
        "SELECT cells, count, sum(greatest(count, 0)) OVER ()::int8, sum(greatest(-count, 0)) OVER ()::int8 FROM ( \
                 SELECT min(cells) AS cells, sum(count) AS count FROM ( \
                     SELECT {}, {}, 1 FROM pg_temp.staged s UNION ALL SELECT {}, {}, -({count}) FROM {present}) r (text, cells, count) \
                 GROUP BY text HAVING sum(count) <> 0) unequal LIMIT {most}",
        table.row_text(&all, |index| format!("s.c{index}")),
        texts(&|index| format!("s.c{index}")),
        table.own_text(&all),
        texts(&|index| format!("t.{}", ident(&load.layout.target(index).name))),
    );
    let doing = reading(&load.layout.table.name);
    let found = async {
        load::stage(target, &table, load, doing).await?;
        target.query_typed(&query, &[]).await.context(doing)
    };
    let found = target.read(&load.layout.table.name, found).await;
    let mut tally = Tally::default();
    for row in found? {
        let cells = row.get::<_, Vec<Option<&str>>>(0).into_iter().map(Cell::of).collect();
        tally.rows.push((cells, row.get::<_, i64>(1) > 0));
        (tally.missing, tally.extra) = (row.get::<_, i64>(2).unsigned_abs(), row.get::<_, i64>(3).unsigned_abs());
    }
    Ok(tally)
}
