//! Holds the source's rows against the present ones among a table's versions, by counting their hashes.

use std::hash::BuildHasher;

use datasync_schema::native::{Native, Value as Plain};
use datasync_schema::{Row, list};
use datasync_sink::{Error, ErrorKind, Layout, Load, Tally, rows_of};
use foldhash::HashMap;
use foldhash::quality::RandomState;
use google_cloud_spanner::value::Value;

use crate::SpannerSink;
use crate::value::{from_wire, to_wire};

/// About the most hashes that are counted at a time. For more rows, the table is read once for each share of them.
const HASHES: u64 = 2_000_000;

/// Text that is equal for values that are [the same](crate::value::same).
fn spelling(ty: &Native, value: &Value) -> String {
    match (from_wire(ty, value), ty) {
        (Plain::Text(text), Native::Json) => {
            let mut json = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
            json.sort_all_objects();
            json.to_string()
        }
        (plain, _) => format!("{plain:?}"),
    }
}

fn hash(hasher: &RandomState, layout: &Layout, values: &[Value]) -> u64 {
    hasher.hash_one(
        layout.indexes().zip(values).map(|(index, value)| spelling(layout.native(index), value)).collect::<Vec<_>>(),
    )
}

fn hash_of_row(hasher: &RandomState, layout: &Layout, row: &Row) -> Result<u64, Error> {
    let values = layout.indexes().zip(row.cells()).map(|(index, cell)| layout.encode(index, cell).map(to_wire));
    let values = values.collect::<Result<Vec<_>, _>>().map_err(|reason| Error::new(ErrorKind::Refused, reason))?;
    Ok(hash(hasher, layout, &values))
}

impl SpannerSink {
    /// It lists only rows that the table lacks.
    pub(crate) async fn tally_rows(&mut self, load: &Load<'_>, most: usize) -> Result<Tally, Error> {
        let layout = load.layout;
        let table = self.table(&layout.table.name)?;
        let (count, present) = layout.scope.present(&self.dialect.quote(table.name()), None, self.dialect.quoting());
        let columns = layout.indexes().map(|index| format!("t.{}, ", self.dialect.quote(&layout.target(index).name)));
        let sql = format!("SELECT {}{count} FROM {present}", list(columns, ""));
        let doing = format!("could not read target table {}", table.name());
        let hasher = RandomState::default();
        let size = rows_of(load.blocks, layout).try_fold(0, |size, rows| rows.map(|rows| size + rows.len() as u64))?;
        let shares = size / HASHES + 1;

        let mut tally = Tally::default();
        for share in 0..shares {
            let mut counts: HashMap<u64, i64> = HashMap::default();
            let mut add = |hash: u64, count: i64| {
                if hash % shares == share {
                    *counts.entry(hash).or_default() += count;
                }
            };
            for rows in rows_of(load.blocks, layout) {
                rows?.iter().try_for_each(|row| hash_of_row(&hasher, layout, row).map(|hash| add(hash, 1)))?;
            }
            let visit = |row: Vec<Value>| {
                let is_deletion = row.last().and_then(Value::as_str) == Some("-1");
                add(hash(&hasher, layout, &row), if is_deletion { 1 } else { -1 });
            };
            if let Err(error) = self.client.visit(&doing, &sql, visit).await {
                return Err(self.reconsider(error, &[table]).await);
            }
            counts.retain(|_, count| *count != 0);
            tally.missing += counts.values().map(|count| count.max(&0).unsigned_abs()).sum::<u64>();
            tally.extra += counts.values().map(|count| count.min(&0).unsigned_abs()).sum::<u64>();
            for rows in rows_of(load.blocks, layout).take_while(|_| !counts.is_empty()) {
                for row in rows? {
                    if tally.rows.len() < most
                        && counts.get(&hash_of_row(&hasher, layout, &row)?).is_some_and(|count| *count > 0)
                    {
                        tally.rows.push((row, true));
                    }
                }
            }
        }
        Ok(tally)
    }
}
