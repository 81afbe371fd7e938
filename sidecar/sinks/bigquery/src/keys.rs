//! Questions about which keys a table has.

use datasync_schema::dialect::bigquery::{QUOTING, quote};
use datasync_schema::{Name, Row, RowScope, list};
use datasync_sink::{Error, ErrorKind, Layout};

use crate::api::Api;
use crate::merge::Merge;
use crate::stage::{INLINE, parameter};
use crate::step::{Action, Builder};
use crate::table::Table;
use crate::value::{self, cast, literal, terms};

/// The most tables that one query asks about, and about the most bytes of its text.
const TABLES: usize = 50;
const TEXT: usize = 500_000;

/// Updates that can't make a row, as they lack cells.
pub struct Partial<'a> {
    pub layout: &'a Layout,
    pub table: &'a Table,
    /// The key that each row had, and the one that it has now.
    pub keys: Vec<(Row, Row)>,
}

fn unreadable(table: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("BigQuery gave an unreadable key of {table}"))
}

impl Api {
    /// For each table, the present keys of the rows that it lacks.
    pub async fn misses(&self, partials: &[Partial<'_>]) -> Result<Vec<Vec<Row>>, Error> {
        let mut misses = vec![Vec::new(); partials.len()];
        let mut rest = (0..partials.len()).flat_map(|at| (0..partials[at].keys.len()).map(move |row| (at, row)));
        let mut next = rest.next();
        while next.is_some() {
            let mut selects = Vec::new();
            let mut parameters = Vec::new();
            let mut asked = Vec::new();
            let mut size = 0;
            let mut text = 0;
            while let Some((at, _)) = next.filter(|_| size < 2 * INLINE && selects.len() < TABLES && text < TEXT) {
                let Partial { layout, table, keys } = &partials[at];
                let layout = layout.narrowed(&layout.key);
                let mut builder = Builder::new(at as i64, &layout, Action::Clear);
                let mut rows = Vec::new();
                while let Some((_, row)) = next.filter(|(other, _)| *other == at && size < 2 * INLINE) {
                    let cells = [vec![asked.len().to_string()], builder.key(&keys[row].0)?].concat();
                    size += cells.iter().map(|cell| cell.len() + 4).sum::<usize>();
                    rows.push(cells);
                    asked.push((at, row));
                    next = rest.next();
                }
                let select = Merge::new(&self.dialect, &builder.step, table).absent();
                text += select.len();
                selects.push(select);
                parameters.push(parameter(at as i64, &rows));
            }
            let absent = self.query(&selects.join("\nUNION ALL "), &parameters).await;
            for record in absent.map_err(self.could_not("look for rows at the target"))? {
                let found = record.first().and_then(|head| asked.get(head.as_ref()?.parse::<usize>().ok()?));
                let &(at, row) = found.ok_or_else(|| unreadable("a missing row"))?;
                misses[at].push(partials[at].keys[row].1.clone());
            }
        }
        Ok(misses)
    }

    pub async fn has_rows(&self, name: &Name, scope: &RowScope) -> Result<bool, Error> {
        let Some(table) = self.table(&name.name).await?.filter(|table| table.has_rows) else { return Ok(false) };
        let Some(own) = scope.own(QUOTING) else { return Ok(true) };
        let conditions = list([own].into_iter().chain(table.every_row()), " AND ");
        let sql = format!("SELECT 1 FROM {} AS t WHERE {conditions} LIMIT 1", self.dialect.table(table.name()));
        let records = self.query(&sql, &[]).await;
        Ok(!records.map_err(self.could_not(format_args!("read target table {}", table.name())))?.is_empty())
    }

    pub async fn scan(&self, layout: &Layout, after: Option<&[String]>, limit: usize) -> Result<Vec<Row>, Error> {
        let layout = layout.narrowed(&layout.key);
        let table = self.unchanged(&[&layout]).await?.remove(0);
        let column = |index| format!("t.{}", quote(&layout.target(index).name));
        let order: Vec<_> = layout.indexes().flat_map(|index| terms(layout.native(index), &column(index))).collect();
        // A row with no key is none of ours.
        let mut conditions: Vec<_> = layout.indexes().map(|index| format!("{} IS NOT NULL", column(index))).collect();
        conditions.extend(table.every_row().into_iter().chain(layout.scope.live(QUOTING)));
        if let Some(after) = after {
            let mut bounds = Vec::new();
            for (index, cell) in Row::from_texts(after).cells().enumerate() {
                let text = layout.encode(index, cell).ok().and_then(value::text);
                let text = text.ok_or_else(|| unreadable(table.name()))?;
                bounds.extend(terms(layout.native(index), &cast(layout.native(index), &literal(&text))));
            }
            let later = |rest, (term, bound)| format!("{term} >= {bound} AND ({term} > {bound} OR ({rest}))");
            conditions.push(order.iter().zip(bounds).rev().fold("false".to_owned(), later));
        }
        let selected = |index| format!("{} AS k{index}", value::selected(layout.native(index), &column(index)));
        let sql = format!(
            "SELECT {} FROM {} AS t WHERE {} ORDER BY {} LIMIT {limit}",
            list(layout.indexes().map(selected), ", "),
            self.dialect.table(table.name()),
            conditions.join(" AND "),
            order.join(", ")
        );
        let records = self.query(&sql, &[]).await;
        let records = records.map_err(self.could_not(format_args!("read the keys of {}", table.name())))?;
        let key = |record: &Vec<Option<String>>| {
            let parse = |index| value::parse(layout.native(index), record.get(index)?.as_deref()?);
            Some(layout.decode(&layout.indexes().map(parse).collect::<Option<Vec<_>>>()?))
        };
        records.iter().map(|record| key(record).ok_or_else(|| unreadable(table.name()))).collect()
    }
}
