//! Turns streamed changes into one commit.
//!
//! Spanner checks foreign keys and unique indexes against the commit's end, but interleaving and cascades mutation by
//! mutation. So tables are cleared children first, then rows are written parents first, and deleted children first.
//! Deletes come last so that no cascade reaches a row that has been given another parent.

use std::sync::Arc;

use async_trait::async_trait;
use datasync_schema::{Row, list};
use datasync_sink::{Changes, Checkpoint, Effect, Error, ErrorKind, net};
use foldhash::HashSet;
use google_cloud_spanner::mutation::Mutation;
use google_cloud_spanner::transaction::ReadWriteTransaction;

use crate::catalog::Table;
use crate::checkpoint::{Mark, Work};
use crate::client::{key_set, reading};
use crate::error::{Trouble, altered, may_come_of_a_cascade};
use crate::mapping::Mapping;
use crate::overlay::Overlay;
use crate::{SpannerSink, weight};

/// A run of changes to one table under one layout.
pub struct Step {
    mapping: Mapping,
    cleared: bool,
    effects: Vec<Effect>,
    /// The keys that the engine has been told to read again.
    misses: HashSet<Row>,
    /// The most mutations that it makes, a clear's aside.
    cells: usize,
}

struct Commit {
    /// The steps of each table in order, with parents' tables first.
    tables: Arc<Vec<Vec<Step>>>,
    /// Whether the tables to clear have been emptied already.
    emptied: bool,
}

#[async_trait]
impl Work for Commit {
    async fn prepare(&self, transaction: &ReadWriteTransaction) -> Result<(Vec<Mutation>, usize), Trouble> {
        let mut tables = Vec::new();
        let mut room = weight::CAPACITY.most.bytes;
        for steps in self.tables.iter() {
            let own = steps[0].mapping.own_rows();
            let mut overlay = Overlay::new(own.table.clone(), (steps[0].cleared && !self.emptied).then(|| own.keys()));
            let mut located = Vec::new();
            for step in steps {
                let effects = step.effects.iter().map(|effect| overlay.locate(&step.mapping, effect));
                located.push(effects.collect::<Result<Vec<_>, _>>()?);
            }
            overlay.read(transaction, &mut room).await?;
            for (step, effects) in steps.iter().zip(&located) {
                let misses = overlay.play(&step.mapping, effects)?;
                if !misses.iter().all(|image| step.misses.contains(&step.mapping.layout.key_of(image))) {
                    let message = format!("a row of target table {} was deleted meanwhile", overlay.table.name());
                    return Err(Error::new(ErrorKind::Unavailable, message).into());
                }
            }
            tables.push(overlay.into_mutations());
        }
        let mut mutations: Vec<_> = tables.iter_mut().rev().filter_map(|table| table.clear.take()).collect();
        tables.iter_mut().for_each(|table| mutations.append(&mut table.writes));
        mutations.extend(tables.into_iter().rev().filter_map(|table| table.deletes));
        Ok((mutations, 0))
    }
}

impl SpannerSink {
    /// Keeps `changes` for the next commit, and gives the keys of the updates that may find no row.
    pub(crate) async fn stage(&mut self, Changes { layout, ops, .. }: &Changes) -> Result<Vec<Row>, Error> {
        let table = self.table(&layout.table.name)?;
        let (mapping, (cleared, effects)) = (Mapping::new(table.clone(), layout)?, net(layout, ops));
        let is_earlier = |step: &Step| step.mapping.table.shape.name == table.shape.name;
        if cleared {
            self.pending.retain(|step| !is_earlier(step));
        }
        let mut partial = Vec::new();
        for Effect { origin, image, .. } in &effects {
            if let Some(image) = image.as_ref().filter(|image| !image.is_whole()) {
                partial.push((origin.as_ref().map(|origin| mapping.key(origin)).transpose()?, image));
            }
        }
        // What is stored says nothing of a table that this commit has already changed.
        if !partial.is_empty() && !cleared && !self.pending.iter().any(is_earlier) {
            let keys = key_set(partial.iter().filter_map(|(origin, _)| origin.clone()));
            let doing = format!("could not read target table {}", table.name());
            let found: HashSet<_> =
                match self.client.read(&doing, reading(table.name(), table.names(&table.key), keys)).await {
                    Ok(rows) => rows.iter().map(|row| table.identity(row)).collect(),
                    Err(error) => return Err(self.reconsider(error, &[table]).await),
                };
            partial.retain(|(origin, _)| origin.as_ref().is_none_or(|key| !found.contains(&table.identity(key))));
        }
        let misses: Vec<Row> = partial.iter().map(|(_, image)| layout.key_of(image)).collect();
        let cells = ops.iter().map(|op| weight::of(&table, op).cells).sum();
        self.pending.push(Step { mapping, cleared, effects, misses: misses.iter().cloned().collect(), cells });
        Ok(misses)
    }

    pub(crate) async fn commit_pending(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        let mut steps = std::mem::take(&mut self.pending);
        steps.sort_by_cached_key(|step| (step.mapping.table.rank, step.mapping.table.shape.name.clone()));
        let cleared: Vec<_> = steps.iter().filter(|step| step.cleared).map(|step| step.mapping.own_rows()).collect();
        let room = weight::CAPACITY.most.cells.saturating_sub(steps.iter().map(|step| step.cells).sum());

        let (mut tables, mut grouped): (Vec<Arc<Table>>, Vec<Vec<Step>>) = Default::default();
        for step in steps {
            match tables.last().zip(grouped.last_mut()) {
                Some((table, group)) if *table == step.mapping.table => group.push(step),
                Some((table, _)) if table.shape.name == step.mapping.table.shape.name => {
                    return Err(altered(table.name()));
                }
                _ => {
                    tables.push(step.mapping.table.clone());
                    grouped.push(vec![step]);
                }
            }
        }
        let doing = match &tables[..] {
            [] => "could not commit at the target".to_owned(),
            [table] => format!("could not write to target table {}", table.name()),
            _ if tables.len() > 5 => format!("could not write to {} target tables", tables.len()),
            _ => format!("could not write to target tables {}", list(tables.iter().map(|table| table.name()), ", ")),
        };
        let grouped = Arc::new(grouped);
        let mut emptied = !self.can_clear(&cleared, room).await?;
        loop {
            if emptied {
                self.empty(&cleared).await?;
            }
            let commit = Box::new(Commit { tables: grouped.clone(), emptied });
            match self.advance(&doing, Mark { checkpoint, ..self.mark.clone() }, Some(commit)).await {
                Ok(_) => return Ok(()),
                Err(error) if !emptied && !cleared.is_empty() && may_come_of_a_cascade(&error) => emptied = true,
                Err(error) => return Err(self.reconsider(error, &tables).await),
            }
        }
    }
}
