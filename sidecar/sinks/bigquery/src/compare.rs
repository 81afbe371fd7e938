//! Holds the source's rows against a table. They are staged, and one query gives those that differ.

use datasync_schema::Row;
use datasync_sink::{Difference, Error, ErrorKind, Layout};

use crate::BigQuery;
use crate::error::spool;
use crate::merge::Merge;
use crate::stage::Stage;
use crate::step::{Action, Builder, op};

impl BigQuery {
    pub(crate) async fn compare_rows(&self, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error> {
        let mut builder = Builder::new(0, layout, Action::Clear);
        let mut stage = Stage::new(&self.spool_dir);
        for (number, row) in rows.iter().enumerate() {
            builder.key(&layout.key_of(row))?;
            let mut cells = builder.row(op::INSERT, row)?;
            cells[0] = number.to_string();
            stage.push(0, &cells)?;
        }
        let table = self.api.unchanged(&[layout]).await?.remove(0);
        let name = self.staging_name();
        let parameters = stage.parameters().map_err(spool)?;
        let staging = parameters.is_none().then(|| self.api.dialect.table(&name));
        let query = Merge::new(&self.api.dialect, &builder.step, &table).differences(staging.as_deref());
        let records = match parameters {
            Some(parameters) => self.api.query(&query, &parameters).await,
            None => self.through(&name, stage, self.api.query(&query, &[])).await,
        };
        let records = records.map_err(self.api.could_not(format_args!("read target table {}", table.name())))?;
        let difference = |record: &Vec<Option<String>>| {
            let [Some(row), marks] = &record[..] else { return None };
            let marked = |marks: &String| {
                builder
                    .indexes
                    .iter()
                    .zip(marks.chars())
                    .filter(|(_, mark)| *mark == 'x')
                    .map(|(index, _)| *index)
                    .collect()
            };
            Some(Difference {
                row: row.parse().ok().filter(|row| *row < rows.len())?,
                indexes: marks.as_ref().map(marked),
            })
        };
        let differences = records.iter().map(difference).collect::<Option<_>>();
        differences.ok_or_else(|| Error::new(ErrorKind::Unavailable, "BigQuery gave an unreadable comparison"))
    }
}
