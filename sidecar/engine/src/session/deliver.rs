//! A row's way from the stream to the sink: bound to its table's layout, and handed on as an operation.

use std::sync::Arc;

use datasync_schema::{TablePlan, TableState};
use datasync_sink::{Layout, Op};
use datasync_source::Transaction;
use datasync_source::pgoutput::{Message, Relation};
use foldhash::HashMap;

use super::Session;
use super::commit::StreamPosition;
use crate::binding::{Binding, streamed};
use crate::fault::{Fault, Result};
use crate::gate::{Plan, TransactionDdl, unexplained};
use crate::tables::Tables;

/// The relations that the stream has described.
#[derive(Default)]
pub struct Relations {
    relations: HashMap<u32, Arc<Relation>>,
    /// `None` for a relation whose rows aren't carried.
    bindings: HashMap<u32, Option<Arc<Binding>>>,
}

impl Relations {
    pub fn unbind(&mut self) {
        self.bindings.clear();
    }

    fn remember(&mut self, relation: Arc<Relation>) {
        self.bindings.remove(&relation.oid);
        self.relations.insert(relation.oid, relation);
    }

    /// The server describes a relation only once, even if that is in a transaction that is skipped.
    pub fn remember_all(&mut self, transaction: &Transaction) {
        for (_, note) in &transaction.notes {
            if let Message::Relation(relation) = note {
                self.remember(relation.clone());
            }
        }
    }
}

/// What it takes to write the transaction with which a plan begins, whose rows may be of earlier shapes.
pub struct Transition<'a> {
    pub ddl: &'a TransactionDdl,
    pub plan: &'a Plan,
    /// The tables' plans before.
    pub before: &'a Tables,
    pub layouts: HashMap<(i32, usize), Arc<Layout>>,
}

impl Session<'_> {
    pub(super) async fn deliver(
        &mut self,
        transaction: &Transaction,
        mut transition: Option<Transition<'_>>,
    ) -> Result<()> {
        // A replay may describe other relations, so only rows and truncations count.
        let (done, mut count) = (if transaction.commit_lsn == self.durable.lsn { self.durable.ordinal } else { 0 }, 0);
        self.begin_transaction();
        for (index, message) in (0..).zip(transaction.messages()) {
            let (message, at) = (message?, (transaction.commit_lsn, count));
            count += i64::from(matches!(
                message,
                Message::Insert { .. } | Message::Update { .. } | Message::Delete { .. } | Message::Truncate { .. }
            ));
            let (relid, old, new, is_update) = match message {
                Message::Insert { relation, .. } if relation == self.shape_table => {
                    if transition.is_some() {
                        self.relations.unbind();
                    }
                    continue;
                }
                Message::Relation(relation) => {
                    self.relations.remember(relation);
                    continue;
                }
                _ if count <= done => continue,
                Message::Insert { relation, new } => (relation, None, Some(new), false),
                Message::Update { relation, old, new } => (relation, old, Some(new), true),
                Message::Delete { relation, old } => (relation, Some(old), None, false),
                Message::Truncate { relations } => {
                    self.mirror_truncate(&relations, index, at, transition.as_ref()).await?;
                    continue;
                }
                _ => continue,
            };
            let Some(binding) = self.binding(relid, index, transition.as_mut())? else { continue };
            let op = match (old, new) {
                (old, Some(new)) if is_update => binding.update(old, new),
                (_, Some(new)) => binding.insert(new),
                (Some(old), None) => binding.delete(old),
                (None, None) => continue,
            };
            if self.copier.is_idle() || self.observe(&binding, transaction.xid, &op) {
                self.push(binding.table_id, &binding.layout, op, at).await?;
            }
        }
        self.position = transaction.end_lsn;
        Ok(())
    }

    async fn mirror_truncate(
        &mut self,
        relations: &[u32],
        index: u64,
        at: StreamPosition,
        transition: Option<&Transition<'_>>,
    ) -> Result<()> {
        let Some(transition) = transition else { return Ok(()) };
        let owners = relations.iter().filter_map(|&relid| transition.ddl.owner(transition.before, relid, index));
        for id in owners.filter(|id| transition.plan.cleared.contains(id)).collect::<std::collections::BTreeSet<_>>() {
            if let Some(layout) = self.tables.layout(id)? {
                self.push(id, &layout, Op::Clear, at).await?;
            }
        }
        Ok(())
    }

    fn binding(&mut self, relid: u32, index: u64, transition: Option<&mut Transition>) -> Result<Option<Arc<Binding>>> {
        if let Some(binding) = self.relations.bindings.get(&relid) {
            return Ok(binding.clone());
        }
        let relation = self.relations.relations.get(&relid).cloned();
        let relation = relation
            .ok_or_else(|| Fault::Retry(format!("the stream has a row of relation {relid}, and didn't describe it")))?;
        let owner = match &transition {
            Some(transition) => transition.ddl.owner(transition.before, relid, index),
            None => self.tables.owner(relid).map(|plan| plan.id),
        };
        let binding = match (owner.and_then(|id| self.tables.plan(id)).cloned(), transition) {
            (None, _) => None,
            (Some(plan), Some(transition)) if transition.ddl.steps.contains_key(&plan.id) => {
                self.bind_across(&plan, &relation, index, transition)?
            }
            (Some(plan), _) => {
                let columns = streamed(&relation).columns_in(&plan.shape).ok_or_else(|| unexplained(&relation))?;
                self.tables.layout(plan.id)?.map(|layout| Binding::new(plan.id, &layout, &relation, &columns))
            }
        };
        Ok(self.relations.bindings.entry(relid).or_insert(binding.map(Arc::new)).clone())
    }

    /// Binds a relation by the shape that its table has at `index`.
    fn bind_across(
        &mut self,
        plan: &TablePlan,
        relation: &Relation,
        index: u64,
        transition: &mut Transition,
    ) -> Result<Option<Binding>> {
        let step = &transition.ddl.steps[&plan.id];
        let is_written = matches!(plan.state, TableState::Carried | TableState::Retained)
            && !transition.plan.ended.contains(&plan.id);
        let Some(old) = transition.before.plan(plan.id).filter(|_| is_written) else { return Ok(None) };
        let (version, columns) = step.explaining(relation, index).ok_or_else(|| unexplained(relation))?;
        // Rows under another key are left to the resync that the gate has queued.
        let Some(shape) = step.versions[version]
            .1
            .as_ref()
            .filter(|shape| shape.oid == plan.shape.oid && shape.has_key_of(&plan.shape))
        else {
            return Ok(None);
        };
        let layout = match transition.layouts.get(&(plan.id, version)) {
            Some(layout) => Some(layout.clone()),
            None if version + 1 == step.versions.len() => self.tables.layout(plan.id)?,
            None => {
                let dialect = self.config.settings.dialect();
                let holds =
                    |target: &_, source: &_| dialect.holds(target, source).is_some_and(|first| first.is_empty());
                let layout = Arc::new(self.tables.earlier_layout(old, plan, shape, holds)?);
                Some(transition.layouts.entry((plan.id, version)).or_insert(layout).clone())
            }
        };
        Ok(layout.map(|layout| Binding::new(plan.id, &layout, relation, &columns)))
    }

    /// Shows an operation to the table's jobs, and says whether it is to be written.
    fn observe(&mut self, binding: &Binding, xid: u32, op: &Op) -> bool {
        // A row can move from where a job has yet to come to where it has been, without the values that it would bring.
        if let Op::Update { old: Some(old), new } = op
            && !new.is_whole()
        {
            let (from, to) = (binding.layout.key_of(old), binding.layout.key_of(new));
            if self.copier.follow(binding.table_id, &from, &to) {
                self.batch.refetch.entry(binding.table_id).or_default().push(to);
            }
        }
        self.copier.observe(binding.table_id, xid, op);
        !(binding.layout.key.is_empty() && self.copier.will_replace(binding.table_id))
    }
}
