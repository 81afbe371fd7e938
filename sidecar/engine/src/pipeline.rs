//! A row's way from a streamed transaction to the sink: the router, then the copier, then the committer.

use std::sync::Arc;

use datasync_schema::{Cell, Layout, Lsn, Op, Row, SourceOp, Stamp, TableId};
use datasync_source::Transaction;
use datasync_source::pgoutput::Message;

use crate::committer::Committer;
use crate::copier::Copier;
use crate::error::Result;
use crate::hold::Hold;
use crate::router::{Routed, Router, Transition};
use crate::tables::Tables;

/// The four parts that a row passes. It has no state besides theirs.
pub struct Pipeline {
    pub tables: Tables,
    pub router: Router,
    pub copier: Copier,
    pub committer: Committer,
}

impl Pipeline {
    /// Takes in a transaction that the gate has let through. A `transition` comes with one that begins a new plan.
    pub async fn deliver(&mut self, transaction: &Transaction, mut transition: Option<Transition<'_>>) -> Result<()> {
        let Self { tables, router, copier, committer } = self;
        let committed_rows = committer.begin_transaction(transaction.commit_lsn);
        let mut next_ordinal = 0;
        for (index, message) in (0..).zip(transaction.messages()) {
            let message = message?;
            router.note(&message);
            // A replay may describe other relations, so only rows and truncations are counted.
            if matches!(message, Message::Relation(_) | Message::Other) {
                continue;
            }
            let stamp = Stamp {
                lsn: transaction.commit_lsn,
                ordinal: next_ordinal,
                committed_at: transaction.committed_at,
                is_read: false,
            };
            next_ordinal += 1;
            if stamp.ordinal < committed_rows {
                continue;
            }
            if let (Message::Truncate { relations }, Some(transition)) = (&message, &transition) {
                for table_id in transition.cleared_tables(relations, index) {
                    if tables.hold(table_id).is_some() {
                        committer.held_keys().overflow(table_id);
                    } else if let Some(layout) = tables.layout(table_id)? {
                        committer.push(table_id, &layout, SourceOp { op: Op::Clear, stamp }, copier).await?;
                    }
                }
                continue;
            }
            match router.route(message, index, tables, transition.as_mut())? {
                Some(Routed::Write(binding, op))
                    if copier.observe(binding.table_id, &binding.layout, transaction.xid, &op) =>
                {
                    committer.push(binding.table_id, &binding.layout, SourceOp { op, stamp }, copier).await?;
                }
                Some(Routed::Note(binding, old, new)) => {
                    committer.held_keys().add(binding.table_id, binding.keys(old, new)).await?
                }
                _ => {}
            }
        }
        if transition.is_some() {
            router.unbind();
        }
        committer.advance_to(transaction.end_lsn);
        Ok(())
    }

    /// Passes over a transaction that the sink has already, or that comes by copying.
    pub fn skip(&mut self, transaction: &Transaction) {
        self.router.skip(transaction);
        self.committer.advance_to(transaction.end_lsn);
    }

    /// Deletes the target's rows with these keys, in no source transaction.
    pub async fn delete(&mut self, table_id: TableId, layout: &Layout, keys: impl Iterator<Item = Row>) -> Result<()> {
        // To mark a row is to update it, and an update with all its layout's values would make a row that isn't there.
        let is_soft = layout.scope.deleted.is_some();
        let used = if is_soft { Layout { filter: None, ..layout.clone() } } else { layout.narrowed(&layout.key) };
        let spread = |key: Row| {
            let cell = |index| key.cells().nth(layout.key.iter().position(|&it| it == index)?);
            layout.indexes().map(|index| cell(index).unwrap_or(Cell::Keep)).collect()
        };
        let ops = keys.map(|key| Op::Delete(if is_soft { spread(key) } else { key }));
        self.committer.write_apart(table_id, &Arc::new(used), ops, &mut self.copier).await
    }

    /// Takes in those of the catalog's holds that have begun by `position`, and stops their tables' jobs.
    pub async fn set_holds(&mut self, holds: Vec<Hold>, position: Lsn) -> Result<()> {
        self.tables.set_holds(holds.into_iter().filter(|hold| hold.not_before <= position));
        self.router.unbind();
        self.copier.pause(self.tables.holds().map(|hold| hold.table_id).collect()).await
    }

    /// Drops all that was worked out from the layouts that `tables` had before a change to it.
    pub fn tables_changed(&mut self) {
        self.router.unbind();
        self.copier.discard_stale(&self.tables);
    }
}
