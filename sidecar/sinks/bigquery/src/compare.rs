//! Holds the source's rows against a table. They are staged, and one query gives those that differ.

use datasync_schema::Row;
use datasync_sink::{Comparison, Difference, Error, ErrorKind, Layout, Load, Tally, rows_of};
use foldhash::HashMap;

use crate::BigQuery;
use crate::error::spool;
use crate::jobs::Record;
use crate::merge::{Merge, NO_ROW};
use crate::stage::Stage;
use crate::step::{Action, Builder, Step, op};

impl BigQuery {
    pub(crate) async fn compare_rows(&self, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error> {
        let mut builder = Builder::new(0, layout, Action::Clear);
        let mut stage = Stage::new(&self.spool_dir);
        for (number, row) in rows.iter().enumerate() {
            builder.key(&layout.key_of(row))?;
            stage_numbered(&mut builder, &mut stage, row, number)?;
        }
        let indexes = builder.indexes.clone();
        let records =
            self.query_staged(layout, &builder.finish(), stage, |merge, staging| merge.differences(staging)).await?;
        let difference = |record: &Record| {
            let [Some(row), marks] = &record[..] else { return None };
            let row = row.parse().ok().filter(|row| *row < rows.len())?;
            Some(Difference { row, indexes: marks.as_ref().map(|marks| marked(&indexes, marks)) })
        };
        records.iter().map(difference).collect::<Option<_>>().ok_or_else(unreadable)
    }

    pub(crate) async fn count_differences(&self, load: &Load<'_>, most: usize) -> Result<Comparison, Error> {
        let mut builder = Builder::new(0, load.layout, Action::Clear);
        let mut stage = Stage::new(&self.spool_dir);
        if stage_all(&mut builder, &mut stage, load).await? == 0 {
            return Ok(Comparison::default());
        }
        let indexes = builder.indexes.clone();
        let query = |merge: Merge, staging: Option<&str>| merge.count_differences(staging, most);
        let records = self.query_staged(load.layout, &builder.finish(), stage, query).await?;
        let [record] = &records[..] else { return Err(unreadable()) };
        let (missing, changed) = number(record, 0).zip(number(record, 1)).ok_or_else(unreadable)?;
        let listed = record.get(2).and_then(Option::as_deref).unwrap_or_default().split(',');
        let listed = listed.filter_map(|entry| entry.split_once(' ')).filter_map(|(head, marks)| {
            Some((head.parse().ok()?, (!marks.is_empty()).then(|| marked(&indexes, marks))))
        });
        Ok(Comparison { missing, changed, rows: pick(load, listed.collect())? })
    }

    /// It lists only rows that the table lacks.
    pub(crate) async fn tally_rows(&self, load: &Load<'_>, most: usize) -> Result<Tally, Error> {
        let mut builder = Builder::new(0, load.layout, Action::Clear);
        let mut stage = Stage::new(&self.spool_dir);
        if stage_all(&mut builder, &mut stage, load).await? == 0 {
            // With no row there would be no parameter.
            stage.push(0, &[NO_ROW.into()])?;
        }
        let query = |merge: Merge, staging: Option<&str>| merge.tally(staging, &load.layout.scope, most);
        let records = self.query_staged(load.layout, &builder.finish(), stage, query).await?;
        let Some(first) = records.first() else { return Ok(Tally::default()) };
        let (missing, extra) = number(first, 0).zip(number(first, 1)).ok_or_else(unreadable)?;
        let listed = records.iter().filter_map(|record| Some((number(record, 2)?, true)));
        Ok(Tally { missing, extra, rows: pick(load, listed.collect())? })
    }

    /// Runs a query over the rows of `stage` and the layout's table.
    async fn query_staged(
        &self,
        layout: &Layout,
        step: &Step,
        mut stage: Stage,
        query: impl FnOnce(Merge, Option<&str>) -> String,
    ) -> Result<Vec<Record>, Error> {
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

/// Stages a row with its number for a head.
fn stage_numbered(builder: &mut Builder, stage: &mut Stage, row: &Row, number: usize) -> Result<(), Error> {
    let mut cells = builder.row(op::INSERT, row)?;
    cells[0] = number.to_string();
    stage.push(0, &cells)
}

/// Gives the number of rows.
async fn stage_all(builder: &mut Builder<'_>, stage: &mut Stage, load: &Load<'_>) -> Result<usize, Error> {
    let mut count = 0;
    for rows in rows_of(load.blocks, load.layout) {
        for row in rows? {
            builder.key(&row.pick(&load.layout.key))?;
            stage_numbered(builder, stage, &row, count)?;
            count += 1;
        }
        tokio::task::yield_now().await;
    }
    Ok(count)
}

/// The load's rows whose numbers are `listed`, each with what is listed for it.
fn pick<T>(load: &Load<'_>, mut listed: HashMap<u64, T>) -> Result<Vec<(Row, T)>, Error> {
    let mut blocks = rows_of(load.blocks, load.layout);
    let mut numbers = 0..;
    let mut picked = Vec::new();
    while !listed.is_empty()
        && let Some(rows) = blocks.next().transpose()?
    {
        picked.extend(
            rows.into_iter().zip(&mut numbers).filter_map(|(row, number)| Some((row, listed.remove(&number)?))),
        );
    }
    Ok(picked)
}

/// Those of a step's `indexes` whose marks say that they differ.
fn marked(indexes: &[usize], marks: &str) -> Vec<usize> {
    indexes.iter().zip(marks.chars()).filter(|(_, mark)| *mark == 'x').map(|(index, _)| *index).collect()
}

fn number(record: &Record, index: usize) -> Option<u64> {
    record.get(index)?.as_ref()?.parse().ok()
}

fn unreadable() -> Error {
    Error::new(ErrorKind::Unavailable, "BigQuery gave an unreadable comparison")
}
