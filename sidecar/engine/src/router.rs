//! Finds the table and the layout of each streamed row, and makes an operation of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use datasync_schema::{Dialect, Layout, Op, Row, TableId, TablePlan, TableState};
use datasync_source::Transaction;
use datasync_source::pgoutput::{Message, Relation};
use foldhash::HashMap;

use crate::binding::{Binding, KeyBinding, streamed};
use crate::error::{Error, ErrorKind, Result};
use crate::gate::{TransactionDdl, unexplained};
use crate::plan::Plan;
use crate::tables::Tables;

/// Owns the relations that the stream has described, and their bindings to layouts.
pub struct Router {
    /// The OID of `datasync.shape`.
    shape_table: u32,
    relations: HashMap<u32, Arc<Relation>>,
    /// `None` for a relation whose rows aren't carried.
    bindings: HashMap<u32, Option<Bound>>,
}

#[derive(Clone)]
enum Bound {
    Flowing(Arc<Binding>),
    Held(Arc<KeyBinding>),
}

/// What becomes of a streamed row.
pub enum Routed {
    Write(Arc<Binding>, Op),
    /// Its table is held. With the row before and after, as far as the stream has them.
    Note(Arc<KeyBinding>, Option<Row>, Option<Row>),
}

/// What it takes to route the transaction with which a plan begins, whose rows may be of earlier shapes.
pub struct Transition<'a> {
    ddl: &'a TransactionDdl,
    plan: &'a Plan,
    /// The tables' plans before it.
    before: Tables,
    dialect: Box<dyn Dialect>,
    /// The layouts of those earlier shapes, by table and version.
    layouts: HashMap<(TableId, usize), Arc<Layout>>,
}

impl Router {
    pub fn new(shape_table: u32) -> Self {
        Self { shape_table, relations: HashMap::default(), bindings: HashMap::default() }
    }

    /// Forgets every binding, as a layout may have changed.
    pub fn unbind(&mut self) {
        self.bindings.clear();
    }

    /// Takes in a message that describes a relation, or that is a new shape, from which on rows may be bound otherwise.
    pub fn note(&mut self, message: &Message) {
        match message {
            Message::Relation(relation) => {
                self.bindings.remove(&relation.oid);
                self.relations.insert(relation.oid, relation.clone());
            }
            Message::Insert { relation, .. } if *relation == self.shape_table => self.unbind(),
            _ => {}
        }
    }

    /// Takes in a transaction that is skipped. The server describes a relation only once, even if that is in such a one.
    pub fn skip(&mut self, transaction: &Transaction) {
        transaction.notes.iter().for_each(|(_, message)| self.note(message));
    }

    /// What becomes of the insert, update or delete at `index` in its transaction. `None` if
    /// the row isn't carried, or the message is of another kind.
    pub fn route(
        &mut self,
        message: Message,
        index: u64,
        tables: &mut Tables,
        transition: Option<&mut Transition>,
    ) -> Result<Option<Routed>> {
        let (Message::Insert { relation, .. } | Message::Update { relation, .. } | Message::Delete { relation, .. }) =
            message
        else {
            return Ok(None);
        };
        let binding = match (self.binding(relation, index, tables, transition)?, &message) {
            (Some(Bound::Flowing(binding)), _) => binding,
            (Some(Bound::Held(binding)), Message::Insert { new, .. }) => {
                return Ok(Some(Routed::Note(binding, None, Some(new.clone()))));
            }
            (Some(Bound::Held(binding)), Message::Update { old, new, .. }) => {
                return Ok(Some(Routed::Note(binding, old.clone(), Some(new.clone()))));
            }
            (Some(Bound::Held(binding)), Message::Delete { old, .. }) => {
                return Ok(Some(Routed::Note(binding, Some(old.clone()), None)));
            }
            _ => return Ok(None),
        };
        let op = match message {
            Message::Insert { new, .. } => binding.insert(new),
            Message::Update { old, new, .. } => binding.update(old, new),
            Message::Delete { old, .. } => binding.delete(old),
            _ => return Ok(None),
        };
        Ok(Some(Routed::Write(binding, op)))
    }

    fn binding(
        &mut self,
        relid: u32,
        index: u64,
        tables: &mut Tables,
        transition: Option<&mut Transition>,
    ) -> Result<Option<Bound>> {
        if let Some(binding) = self.bindings.get(&relid) {
            return Ok(binding.clone());
        } else if relid == self.shape_table {
            return Ok(None);
        }
        let undescribed = || {
            Error::new(
                ErrorKind::UnknownShape,
                format!("the stream has a row of relation {relid}, and didn't describe it"),
            )
        };
        let relation = self.relations.get(&relid).ok_or_else(undescribed)?;
        let owner = match &transition {
            Some(transition) => transition.ddl.owner(&transition.before, relid, index),
            None => tables.owner(relid).map(|plan| plan.id),
        };
        let binding = match (owner.and_then(|id| tables.plan(id)).cloned(), transition) {
            (None, _) => None,
            (Some(plan), transition) if tables.hold(plan.id).is_some() => {
                let (shape, columns) = match transition.and_then(|transition| transition.ddl.tables.get(&plan.id)) {
                    Some(ddl) => ddl
                        .explaining(relation, index)
                        .and_then(|(version, columns)| Some((ddl.versions[version].1.as_ref()?, columns))),
                    None => tables
                        .at_stream(plan.id)
                        .and_then(|it| Some((&it.shape, streamed(relation).columns_in(&it.shape)?))),
                }
                .ok_or_else(|| unexplained(relation))?;
                let binding = KeyBinding::new(&plan, shape, &columns);
                (plan.state == TableState::Carried).then(|| Bound::Held(Arc::new(binding)))
            }
            (Some(plan), Some(transition)) if transition.ddl.tables.contains_key(&plan.id) => {
                transition.bind(tables, &plan, relation, index)?.map(|binding| Bound::Flowing(Arc::new(binding)))
            }
            (Some(plan), _) => {
                let columns = streamed(relation).columns_in(&plan.shape).ok_or_else(|| unexplained(relation))?;
                tables
                    .layout(plan.id)?
                    .map(|layout| Bound::Flowing(Arc::new(Binding::new(plan.id, &layout, relation, &columns))))
            }
        };
        Ok(self.bindings.entry(relid).or_insert(binding).clone())
    }
}

impl<'a> Transition<'a> {
    pub fn new(ddl: &'a TransactionDdl, plan: &'a Plan, before: Tables, dialect: Box<dyn Dialect>) -> Self {
        Self { ddl, plan, before, dialect, layouts: HashMap::default() }
    }

    /// The tables that the plan clears at the target for the truncation of `relations` at `index`.
    pub fn cleared_tables(&self, relations: &[u32], index: u64) -> BTreeSet<TableId> {
        let owners = relations.iter().filter_map(|&relid| self.ddl.owner(&self.before, relid, index));
        owners.filter(|id| self.plan.cleared.contains(id)).collect()
    }

    /// Binds a relation by the shape that its table has at `index`. `plan` is the table's new plan.
    fn bind(
        &mut self,
        tables: &mut Tables,
        plan: &TablePlan,
        relation: &Relation,
        index: u64,
    ) -> Result<Option<Binding>> {
        let ddl = &self.ddl.tables[&plan.id];
        let is_written =
            matches!(plan.state, TableState::Carried | TableState::Retained) && !self.plan.ended.contains(&plan.id);
        let Some(old) = self.before.plan(plan.id).filter(|_| is_written) else { return Ok(None) };
        let (version, columns) = ddl.explaining(relation, index).ok_or_else(|| unexplained(relation))?;
        // Rows under another key are left to the resync that the gate has queued.
        let shape = ddl.versions[version].1.as_ref();
        let Some(shape) = shape.filter(|shape| shape.oid == plan.shape.oid && shape.keys_read_as_in(&plan.shape))
        else {
            return Ok(None);
        };
        let layout = match self.layouts.get(&(plan.id, version)) {
            Some(layout) => Some(layout.clone()),
            None if version + 1 == ddl.versions.len() => tables.layout(plan.id)?,
            None => {
                let holds =
                    |target: &_, source: &_| self.dialect.holds(target, source).is_some_and(|first| first.is_empty());
                let layout = Arc::new(tables.earlier_layout(old, plan, shape, holds)?);
                Some(self.layouts.entry((plan.id, version)).or_insert(layout).clone())
            }
        };
        Ok(layout.map(|layout| Binding::new(plan.id, &layout, relation, &columns)))
    }
}
