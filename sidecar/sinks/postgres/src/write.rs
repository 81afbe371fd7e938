//! Writes a batch of changes.
//!
//! Its [`Sets`] end where the source did, but by another way, on which a unique index may object. Then the attempt is
//! rolled back and the changes are halved, down to single ones if need be, which is the source's own order.

use std::sync::Arc;

use bytes::Bytes;
use datasync_connect::Error as Cause;
use datasync_schema::Row;
use datasync_sink::{Changes, Error, Layout};
use futures_util::future::join_all;
use futures_util::{SinkExt, join};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error as PgError};

use crate::backend::Backend;
use crate::error::Context;
use crate::guard::Guard;
use crate::sets::{self, Batch, COPY_BLOCK, FEW, Insert, Sets, Statement};
use crate::sql::Table;

/// Whether the rows' values caused it, so that writing them in another way may help.
pub fn is_about_rows(code: Option<&SqlState>) -> bool {
    code.is_some_and(|code| code.code().starts_with("23") || code.code().starts_with("22"))
}

/// The results, or the error that aborted the transaction and so caused any others.
fn first_cause<T>(results: impl IntoIterator<Item = Result<T, PgError>>) -> Result<Vec<T>, PgError> {
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    results.into_iter().for_each(|result| result.map_or_else(|error| errors.push(error), |value| values.push(value)));
    errors
        .into_iter()
        .min_by_key(|error| error.code() == Some(&SqlState::IN_FAILED_SQL_TRANSACTION))
        .map_or(Ok(values), Err)
}

impl Backend {
    pub(crate) async fn write_batch(&mut self, Batch { changes, sets }: &Batch) -> Result<Vec<Vec<Row>>, Error> {
        let (guards, begin) = (self.guards_of(changes).await?, self.next_attempt());
        let is_huge = sets.iter().any(Sets::is_huge);
        if is_huge {
            self.target.batch_execute(&begin).await.context("could not begin at the target")?;
        } else if let Some(misses) = self.attempt(&begin, &guards, changes, sets).await? {
            return Ok(misses);
        } else {
            self.target.batch_execute("ROLLBACK TO attempt").await.context("could not roll back at the target")?;
        }
        let mut misses = Vec::new();
        for ((changes, sets), guard) in changes.iter().zip(sets).zip(&guards) {
            let doing = format!("could not write to target table {}", changes.layout.table.name);
            self.target.execute(&guard.statement, &[]).await.context(&doing)?;
            misses.push(self.write_table(changes, is_huge.then_some(sets)).await.context(&doing)?);
        }
        Ok(misses)
    }

    pub(crate) async fn guards_of(&mut self, batch: &[Changes]) -> Result<Vec<Arc<Guard>>, Error> {
        let mut guards = Vec::new();
        for changes in batch {
            guards.push(self.guard(&changes.layout.table).await?);
        }
        Ok(guards)
    }

    /// Gives each table's misses, or `None` if the target objects to the rows.
    async fn attempt(
        &self,
        begin: &str,
        guards: &[Arc<Guard>],
        batch: &[Changes],
        sets: &[Sets],
    ) -> Result<Option<Vec<Vec<Row>>>, Error> {
        // Futures send their statements in the order in which they are first polled, so this is one round trip.
        let (begun, guarded, written) = join!(
            self.target.batch_execute(begin),
            join_all(guards.iter().map(|guard| self.target.execute(&guard.statement, &[]))),
            join_all(batch.iter().zip(sets).map(|(changes, sets)| self.write_sets(&changes.layout, sets))),
        );
        begun.context("could not begin at the target")?;
        for (guarded, changes) in guarded.into_iter().zip(batch) {
            guarded.context(format_args!("could not write to target table {}", changes.layout.table.name))?;
        }
        let culprit = written.iter().position(|result| {
            result.as_ref().is_err_and(|error| error.code() != Some(&SqlState::IN_FAILED_SQL_TRANSACTION))
        });
        match first_cause(written) {
            Err(error) if is_about_rows(error.code()) => Ok(None),
            result => result.map(Some).context(format_args!(
                "could not write to target table {}",
                batch[culprit.unwrap_or(0)].layout.table.name
            )),
        }
    }

    /// Writes any `untried` sets of the changes, and failing that the changes with care.
    async fn write_table(
        &mut self,
        Changes { layout, ops }: &Changes,
        untried: Option<&Sets>,
    ) -> Result<Vec<Row>, Cause> {
        if let Some(sets) = untried {
            match self.try_sets(layout, sets).await {
                Err(error) if is_about_rows(error.code()) => self.target.batch_execute("ROLLBACK TO attempt").await?,
                written => return written,
            }
        }
        let (mut rest, mut misses) = (vec![&ops[..]], Vec::new());
        while let Some(ops) = rest.pop() {
            match self.try_sets(layout, &Sets::of(layout, ops, true)).await {
                Ok(missed) => misses.extend(missed),
                Err(error) if is_about_rows(error.code()) && ops.len() > 1 => {
                    self.target.batch_execute("ROLLBACK TO attempt").await?;
                    let (first, second) = ops.split_at(ops.len() / 2);
                    rest.extend([second, first]);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(misses)
    }

    async fn try_sets(&mut self, layout: &Layout, sets: &Sets) -> Result<Vec<Row>, Cause> {
        let begin = self.next_attempt();
        if sets.is_huge() {
            self.target.batch_execute(&begin).await?;
            return self.write_huge(layout, sets).await;
        }
        let (begun, written) = join!(self.target.batch_execute(&begin), self.write_sets(layout, sets));
        Ok(begun.and(written)?)
    }

    /// One attempt at one table. Gives the keys of the updates that found no row and aren't whole.
    async fn write_sets(&self, layout: &Layout, sets: &Sets) -> Result<Vec<Row>, PgError> {
        let (ran, inserted) =
            join!(join_all(sets.statements.iter().map(|set| self.run(set))), self.insert(&sets.inserts));
        let unmatched = first_cause(ran.into_iter().chain([inserted.map(|()| Vec::new())]))?.concat();
        let (whole, partial): (Vec<&Row>, Vec<&Row>) = unmatched.into_iter().partition(|row| row.is_whole());
        if !whole.is_empty() {
            self.insert(&sets::inserts(&Table::new(layout), &whole)).await?;
        }
        Ok(partial.into_iter().map(|row| layout.key_of(row)).collect())
    }

    /// Gives the images of the rows that weren't found.
    async fn run<'s>(&self, statement: &'s Statement) -> Result<Vec<&'s Row>, PgError> {
        let (sql, parameters) = (&statement.sql, statement.parameters());
        let mut answer = match statement.rows {
            1..=FEW => self.prepared.query(&self.target, sql, &parameters).await?,
            _ => self.target.query_typed(sql, &parameters).await?,
        };
        Ok(statement.unmatched(answer.pop().map(|row| row.get(0))))
    }

    async fn insert(&self, inserts: &[Insert]) -> Result<(), PgError> {
        for insert in inserts {
            match insert {
                Insert::Copy(sql, blocks) => drop(copy_in(&self.target, sql, blocks.iter().cloned()).await?),
                Insert::Plain(statement) => drop(self.run(statement).await?),
            }
        }
        Ok(())
    }
}

pub async fn copy_in(client: &Client, sql: &str, blocks: impl Iterator<Item = Bytes>) -> Result<u64, PgError> {
    let mut sink = std::pin::pin!(client.copy_in(sql).await?);
    for mut block in blocks {
        // The connection copies each piece, and keeps the buffer that it needed for the largest.
        while !block.is_empty() {
            sink.feed(block.split_to(block.len().min(2 * COPY_BLOCK))).await?;
        }
    }
    sink.finish().await
}
