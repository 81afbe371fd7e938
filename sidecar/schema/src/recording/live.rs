//! Tables as they are in the system catalogs.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use crate::describe::{self, Description};
use crate::{ColumnId, Expression, Name, Shape};

/// The source's tables at the moment that is being recorded.
pub trait Live {
    /// Those of `relids` that are tables. They have no expressions or constraints yet.
    fn tables(&self, relids: &BTreeSet<u32>) -> HashMap<u32, LiveTable>;

    fn relation_named(&self, name: &Name) -> Option<u32>;

    /// Whether a partition may hold rows.
    fn has_rows(&self, leaf: u32) -> bool;

    /// A generated column's expression, if it needs only the row. The outer `None` is for a table that is locked.
    fn expression(&self, relid: u32, column: ColumnId) -> Option<Option<Expression>>;

    /// The condition that a partition's rows meet, unless it is locked.
    fn constraint(&self, leaf: u32) -> Option<String>;
}

#[derive(Clone)]
pub struct LiveTable {
    pub shape: Shape,
    /// Whether its changes can reach the stream.
    pub logged: bool,
    /// `schema.*` doesn't stand for it.
    pub is_passed_over: bool,
    /// The partitioned tables above it.
    pub ancestors: Vec<u32>,
    pub obstacle: Option<Obstacle>,
}

/// Why a table can't be published: a row of `datasync._obstacles`.
#[derive(Clone, Deserialize)]
pub struct Obstacle {
    pub relid: u32,
    pub message: String,
    pub detail: String,
    pub hint: String,
}

impl LiveTable {
    pub fn read(
        description: &Description,
        table: &describe::Table,
        obstacles: &[Obstacle],
    ) -> Result<Self, describe::Error> {
        Ok(Self {
            shape: description.shape(table)?,
            logged: table.logged,
            is_passed_over: table.in_extension,
            ancestors: table.ancestors.iter().map(|(oid, _)| *oid).collect(),
            obstacle: obstacles.iter().find(|obstacle| obstacle.relid == table.oid).cloned(),
        })
    }
}

/// Gives each generated column its expression and each partition its constraint. Reading one takes a lock, so those in
/// `known` stand in as far as they still hold.
pub(super) fn add_expressions(live: &dyn Live, shape: &mut Shape, known: Option<&Shape>) {
    let relid = shape.oid;
    for column in shape.columns.iter_mut().filter(|column| column.generated) {
        let old = || known.filter(|known| known.oid == relid)?.column(column.id)?.expression.clone();
        column.expression = live.expression(relid, column.id).unwrap_or_else(old);
    }
    let has_renamed_column =
        |known: &Shape| known.columns.iter().any(|old| shape.column(old.id).is_some_and(|now| now.name != old.name));
    let known = known.filter(|known| !has_renamed_column(known));
    for leaf in shape.leaves.iter_mut().flatten() {
        let old = known.and_then(|known| known.leaf(leaf.oid)).filter(|_| !leaf.default);
        leaf.constraint = old.and_then(|old| old.constraint.clone()).or_else(|| live.constraint(leaf.oid));
    }
}
