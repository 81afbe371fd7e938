//! Writes sets that hold a huge value. Each statement goes alone in a pipeline, which keeps no copy of it afterwards.

use datasync_connect::{Error, Pipeline};
use datasync_schema::Row;
use datasync_sink::Layout;
use tokio_postgres::types::Type;

use crate::backend::Backend;
use crate::sets::{self, Insert, Sets, Statement};
use crate::sql::Table;
use crate::write::copy_in;

/// More than the protocol adds to a statement, for each parameter and once besides.
const FRAMING: usize = 64;

impl Backend {
    /// Gives the keys of the updates that found no row and aren't whole.
    pub(crate) async fn write_huge(&mut self, layout: &Layout, sets: &Sets) -> Result<Vec<Row>, Error> {
        let mut unmatched = Vec::new();
        for statement in &sets.statements {
            unmatched.extend(self.run_alone(statement).await?);
        }
        let (whole, partial): (Vec<&Row>, Vec<&Row>) = unmatched.into_iter().partition(|row| row.is_whole());
        for insert in sets.inserts.iter().chain(&sets::inserts(&Table::new(layout), &whole)) {
            match insert {
                Insert::Copy(sql, blocks) => drop(copy_in(&self.target, sql, blocks.iter().cloned()).await?),
                Insert::Plain(statement) => drop(self.run_alone(statement).await?),
            }
        }
        Ok(partial.into_iter().map(|row| layout.key_of(row)).collect())
    }

    /// Gives the images of the rows that weren't found.
    async fn run_alone<'s>(&mut self, statement: &'s Statement) -> Result<Vec<&'s Row>, Error> {
        let parameters = statement.parameters();
        // A buffer that grew would be in memory twice.
        let size = statement.size() + statement.sql.len() + (parameters.len() + 1) * FRAMING;
        let mut pipeline = Pipeline::within_transaction(size);
        pipeline.prepare("", &statement.sql, &parameters)?;
        pipeline.execute("", &parameters)?;
        let answer = self.target.run(pipeline).await.map_err(|failure| failure.error)?;
        Ok(statement.unmatched(answer.value(&Type::INT4_ARRAY)?))
    }
}
