//! Questions about which keys a table has.

use datasync_schema::dialect::bigquery::QUOTING;
use datasync_schema::{Name, Row, RowScope, list};
use datasync_sink::{Error, ErrorKind, Layout};

use crate::api::Api;
use crate::merge::Merge;
use crate::stage::{INLINE, parameter};
use crate::step::{Action, Builder};
use crate::table::Table;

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

pub fn unreadable(table: &str) -> Error {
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
                let select = Merge::new(&self.dialect, &builder.finish(), table).absent();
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
        let Some(table) = self.table(&name.name).await?.filter(|table| table.row_count != Some(0)) else {
            return Ok(false);
        };
        let Some(own) = scope.own(QUOTING) else { return Ok(true) };
        let conditions = list([own].into_iter().chain(table.every_row()), " AND ");
        let sql = format!("SELECT 1 FROM {} AS t WHERE {conditions} LIMIT 1", self.dialect.table(table.name()));
        let records = self.query_cached(&sql).await;
        Ok(!records.map_err(self.could_not(format_args!("read target table {}", table.name())))?.is_empty())
    }
}
