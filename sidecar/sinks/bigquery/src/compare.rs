//! Holds the source's rows against a table. They are staged, and one query gives those that differ.

use datasync_schema::Row;
use datasync_sink::{Difference, Error, ErrorKind, Layout, Load, Tally, rows_of};
use foldhash::HashSet;

use crate::BigQuery;
use crate::error::spool;
use crate::merge::{Merge, NO_ROW};
use crate::stage::Stage;
use crate::step::{Action, Builder, Step, op};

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
        let records =
            self.query_staged(layout, &builder.step, stage, |merge, staging| merge.differences(staging)).await?;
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
        differences.ok_or_else(unreadable)
    }

    /// It lists only rows that the table lacks.
    pub(crate) async fn tally_rows(&self, load: &Load<'_>, most: usize) -> Result<Tally, Error> {
        let mut builder = Builder::new(0, load.layout, Action::Clear);
        let mut stage = Stage::new(&self.spool_dir);
        let mut numbers = 0_usize..;
        for rows in rows_of(load.blocks, load.layout) {
            for (row, number) in rows?.iter().zip(&mut numbers) {
                let mut cells = builder.row(op::INSERT, row)?;
                cells[0] = number.to_string();
                stage.push(0, &cells)?;
            }
            tokio::task::yield_now().await;
        }
        if numbers.start == 0 {
            // With no row there would be no parameter.
            stage.push(0, &[NO_ROW.into()])?;
        }
        let query = |merge: Merge, staging: Option<&str>| merge.tally(staging, &load.layout.scope, most);
        let records = self.query_staged(load.layout, &builder.step, stage, query).await?;
        let number = |record: &[Option<String>], index: usize| record.get(index)?.as_ref()?.parse::<u64>().ok();
        let Some(first) = records.first() else { return Ok(Tally::default()) };
        let (missing, extra) = number(first, 0).zip(number(first, 1)).ok_or_else(unreadable)?;
        let listed: HashSet<u64> = records.iter().filter_map(|record| number(record, 2)).collect();
        let mut tally = Tally { missing, extra, rows: Vec::new() };
        let mut numbers = 0..;
        for rows in rows_of(load.blocks, load.layout).take_while(|_| !listed.is_empty()) {
            let numbered = rows?.into_iter().zip(&mut numbers);
            tally.rows.extend(numbered.filter(|(_, number)| listed.contains(number)).map(|(row, _)| (row, true)));
        }
        Ok(tally)
    }

    /// Runs a query over the rows of `stage` and the layout's table.
    async fn query_staged(
        &self,
        layout: &Layout,
        step: &Step,
        mut stage: Stage,
        query: impl FnOnce(Merge, Option<&str>) -> String,
    ) -> Result<Vec<Vec<Option<String>>>, Error> {
        let table = self.api.unchanged(&[layout]).await?.remove(0);
        let name = self.staging_name();
        let parameters = stage.parameters().map_err(spool)?;
        let staging = parameters.is_none().then(|| self.api.dialect.table(&name));
        let query = query(Merge::new(&self.api.dialect, step, &table), staging.as_deref());
        let records = match parameters {
            Some(parameters) => self.api.query(&query, &parameters).await,
            None => self.through(&name, stage, self.api.query(&query, &[])).await,
        };
        records.map_err(self.api.could_not(format_args!("read target table {}", table.name())))
    }
}

fn unreadable() -> Error {
    Error::new(ErrorKind::Unavailable, "BigQuery gave an unreadable comparison")
}
