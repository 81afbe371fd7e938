//! Writes a batch of changes.
//!
//! Its [`Sets`] end where the source did, but by another way, on which a unique index may object. Then the attempt is
//! rolled back and the changes are halved, down to single ones if need be, which is the source's own order.

use datasync_connect::Answers;
use datasync_schema::Row;
use datasync_sink::{Changes, Error, Layout};
use tokio_postgres::types::Type;

use crate::backend::Backend;
use crate::error::{Context, writing};
use crate::guard::Guard;
use crate::script::{Script, ScriptError};
use crate::sets::{self, Batch, Sets, Statement};
use crate::sql::Table;

/// What an attempt writes to one table.
struct Part<'a> {
    layout: &'a Layout,
    guard: &'a Guard,
    sets: &'a Sets,
}

impl Backend {
    /// Gives for each table the keys of the updates that found no row and aren't whole.
    pub(crate) async fn write_batch(&mut self, Batch { changes, sets }: &Batch) -> Result<Vec<Vec<Row>>, Error> {
        let guards = self.guards.for_batch(&self.target, changes).await?;
        let parts = changes.iter().zip(&guards).zip(sets);
        let parts: Vec<_> =
            parts.map(|((changes, guard), sets)| Part { layout: &changes.layout, guard, sets }).collect();
        match self.attempt(&parts).await {
            Err(ScriptError::Constraint(_)) => {}
            outcome => return Ok(outcome?),
        }
        let mut misses = Vec::new();
        for (changes, guard) in changes.iter().zip(&guards) {
            misses.push(self.write_with_care(changes, guard).await?);
        }
        Ok(misses)
    }

    /// Writes all of `changes`, or none if the target objects to their values or their order.
    pub(crate) async fn try_batch(&mut self, changes: &[Changes]) -> Result<Vec<Vec<Row>>, Error> {
        let guards = self.guards.for_batch(&self.target, changes).await?;
        let sets: Vec<_> = changes.iter().map(|changes| Sets::of(&changes.layout, &changes.ops, true)).collect();
        let parts = changes.iter().zip(&guards).zip(&sets);
        let parts: Vec<_> =
            parts.map(|((changes, guard), sets)| Part { layout: &changes.layout, guard, sets }).collect();
        let outcome = self.attempt(&parts).await;
        if matches!(outcome, Err(ScriptError::Constraint(_))) {
            // An empty attempt undoes this one, so that a commit may follow.
            Script::attempt(self).run().await?;
        }
        Ok(outcome?)
    }

    async fn write_with_care(
        &mut self,
        Changes { layout, ops, .. }: &Changes,
        guard: &Guard,
    ) -> Result<Vec<Row>, Error> {
        let mut rest = vec![&ops[..]];
        let mut misses = Vec::new();
        while let Some(ops) = rest.pop() {
            match self.attempt(&[Part { layout, guard, sets: &Sets::of(layout, ops, true) }]).await {
                Err(ScriptError::Constraint(_)) if ops.len() > 1 => {
                    let (first, second) = ops.split_at(ops.len() / 2);
                    rest.extend([second, first]);
                }
                outcome => misses.extend(outcome?.into_iter().flatten()),
            }
        }
        Ok(misses)
    }

    /// One round trip, and more to insert the whole rows of any updates that found none.
    async fn attempt(&mut self, parts: &[Part<'_>]) -> Result<Vec<Vec<Row>>, ScriptError> {
        let mut script = Script::attempt(self);
        let firsts: Vec<usize> = parts.iter().map(|part| script.write(part.guard, part.sets)).collect();
        let answers = script.run().await?;

        let mut inserts = Vec::new();
        let mut misses = Vec::new();
        for (Part { layout, sets, .. }, first) in parts.iter().zip(firsts) {
            let mut unmatched = Vec::new();
            for (step, statement) in (first..).zip(&sets.statements) {
                unmatched.extend(statement.unmatched(self.found(layout, statement, &answers, step).await?));
            }
            let (whole, partial): (Vec<&Row>, Vec<&Row>) = unmatched.into_iter().partition(|row| row.is_whole());
            if !whole.is_empty() {
                inserts.push((&layout.table.name, sets::inserts(&Table::new(layout), &whole)));
            }
            misses.push(partial.into_iter().map(|row| layout.key_of(row)).collect());
        }
        if !inserts.is_empty() {
            let mut sequel = Script::sequel(self);
            inserts.iter().for_each(|(table, inserts)| sequel.insert(table, inserts));
            sequel.run().await?;
        }
        Ok(misses)
    }

    /// The indexes of the rows that `statement` found at `step`, unless it found them all.
    async fn found(
        &mut self,
        layout: &Layout,
        statement: &Statement,
        answers: &Answers,
        step: usize,
    ) -> Result<Option<Vec<i32>>, ScriptError> {
        let table = &layout.table.name;
        let found = if !statement.only_counts {
            answers.value(step, &Type::INT4_ARRAY)
        } else if answers.count(step).context(writing(table)).map_err(ScriptError::Other)? == statement.rows {
            Ok(None)
        } else {
            let mut sequel = Script::sequel(self);
            sequel.execute(table, &sets::lookup(&Table::new(layout), &statement.images));
            sequel.run().await?.value(0, &Type::INT4_ARRAY)
        };
        found.context(writing(table)).map_err(ScriptError::Other)
    }
}
