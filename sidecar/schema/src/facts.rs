//! What a transaction's statements did to a table that its first and last shapes don't show.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::format::FormatNumber;
use crate::ids::{ColumnId, TableId};
use crate::new_partition::NewPartition;
use crate::shape::{Column, Shape};
use crate::storage::Rewrite;
use crate::types::{Drift, oid};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub format: FormatNumber,
    /// A person put the table in the sync, so its arrival is no change.
    pub listed: bool,
    /// No trigger saw the statements.
    pub unseen: bool,
    /// For a while the synced table was another relation, or none.
    pub detour: bool,
    /// Columns whose stored values may have changed.
    pub rewritten: BTreeSet<ColumnId>,
    /// Columns that were altered while the table was rewritten, or a key that was without its index, by statements of
    /// which nothing more is known.
    pub doubted: BTreeSet<ColumnId>,
    /// New columns that were nullable when they were added.
    pub added_nullable: BTreeSet<ColumnId>,
    /// New columns that gave the existing rows a value, and old ones whose values now read differently.
    pub filled: BTreeSet<ColumnId>,
    /// Partitions that held rows when they were attached.
    pub brought: BTreeSet<u32>,
    /// Partitions that left, even if they came back.
    pub left: BTreeSet<u32>,
    /// Those of the `rewritten` columns that have only been cast to a [larger](crate::Type::grows_to) type, as the target's can be.
    pub grown: BTreeSet<ColumnId>,
    /// The table has become a partition of a synced table.
    pub absorbed: bool,
    pub detached: Option<Detached>,
    /// In a row that has no shapes, and only marks where in the stream this was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_partition: Option<NewPartition>,
}

/// Where a table comes from that was a partition of a synced table until it joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detached {
    pub parent: TableId,
    /// The synced table that it was before it was attached, if the target keeps nothing else for that one.
    pub earlier: Option<TableId>,
}

/// The `USING` clause of an `ALTER COLUMN … TYPE`, unless it is just the column; or a `SET EXPRESSION`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Using {
    pub column: String,
    /// The type and modifier, if the clause is a single cast of the column.
    pub cast: Option<(u32, i32)>,
    /// It gives a generated column another expression.
    #[serde(default)]
    pub recomputes: bool,
}

impl Using {
    fn is_plain(&self, old: &Column, new: &Column) -> bool {
        self.cast.is_some_and(|(ty, typmod)| {
            let unpadded = matches!(old.ty.oid, oid::TEXT | oid::VARCHAR);
            (ty == new.ty.oid && (typmod == new.ty.typmod || typmod < 0)) || (ty == oid::TEXT && unpadded)
        })
    }
}

impl Facts {
    /// Notes one statement, which took the table from `old` to `new`.
    pub fn note(&mut self, old: Option<&Shape>, new: Option<&Shape>, using: &[Using], has_rows: impl Fn(u32) -> bool) {
        let Some(old) = old else { return };
        let Some(new) = new.filter(|new| new.oid == old.oid) else {
            self.detour = true;
            return;
        };
        let has_moved = new.storage.has_moved_since(&old.storage);
        if self.unseen && new.has_key_of(old) && new.storage.has_lost_indexes(&new.key, &old.storage) {
            self.doubted.extend(&new.key);
        }
        for column in &new.columns {
            let Some(was) = old.column(column.id) else {
                if !column.refuses_null() {
                    self.added_nullable.insert(column.id);
                }
                if column.defaulted || self.unseen {
                    self.filled.insert(column.id);
                }
                continue;
            };
            let converted = !was.ty.is(&column.ty) && !was.ty.widens_to(&column.ty);
            let clauses = || using.iter().filter(|using| using.column == column.name);
            let is_seen = !self.unseen && new.storage.column(column.id).is_some_and(|version| version.is_own);
            let keeps_type = was.ty.is(&column.ty);
            let is_generated = was.generated && column.generated;
            let recomputed = clauses().any(|using| using.recomputes)
                || (is_generated && keeps_type && new.storage.has_new_expression(column.id, &old.storage));
            let is_traced = has_moved && !is_seen && !recomputed;
            let trace = match new.storage.rewrite_of(column.id, &old.storage) {
                _ if !is_traced => Rewrite::No,
                Rewrite::Yes if new.storage.is_blurred(column.id, &old.storage) => Rewrite::Perhaps,
                trace => trace,
            };
            let is_reworked = (keeps_type && trace == Rewrite::Yes)
                || clauses().any(|using| !using.recomputes && !using.is_plain(was, column))
                || (recomputed && !keeps_type);
            if converted || is_reworked {
                let is_first = self.rewritten.insert(column.id);
                if is_reworked || !is_seen || !was.ty.grows_to(&column.ty) {
                    self.grown.remove(&column.id);
                } else if is_first {
                    self.grown.insert(column.id);
                }
            } else if trace != Rewrite::No && (keeps_type || !self.unseen) {
                // A widening that no trigger saw is backfilled anyway.
                self.doubted.insert(column.id);
            }
            // Rows written earlier in the transaction hold the old text, also in a column that is new in it.
            if keeps_type && (recomputed || was.ty.drift_to(&column.ty) == Drift::Values) {
                self.filled.insert(column.id);
            }
        }
        // A partition that is logged again may have gained and lost rows unheard, as if it had left and come back.
        let stays = |oid| old.leaf(oid).zip(new.leaf(oid)).is_some_and(|(was, leaf)| was.streams || !leaf.streams);
        let others =
            |shape: &Shape| shape.leaves().iter().map(|leaf| leaf.oid).filter(|&oid| !stays(oid)).collect::<Vec<_>>();
        // One that no trigger saw isn't locked, so rows can reach it before its shape is recorded.
        let unseen = self.unseen;
        self.brought.extend(others(new).into_iter().filter(|&oid| unseen || has_rows(oid)));
        self.left.extend(others(old));
    }

    /// Drops the facts about columns whose change the sync has already carried out.
    ///
    /// A change that no trigger saw can be found twice: by comparing the live catalog with the shape `before`, and in
    /// the stream, which has taken the sync on to the shape `known`. The comparison ran before that change was carried
    /// out, so the change's seam or backfill covers whatever the comparison found in the same column.
    pub fn forget_known(&mut self, before: &Shape, known: &Shape) {
        let has_moved = known.storage.has_moved_since(&before.storage);
        let is_known = |column_id: ColumnId| match (before.column(column_id), known.column(column_id)) {
            (Some(old), Some(new)) => {
                let is_traced = has_moved && known.storage.rewrite_of(column_id, &before.storage) != Rewrite::No;
                is_traced || !old.ty.is(&new.ty) || old.ty.drift_to(&new.ty) == Drift::Values
            }
            (None, new) => new.is_some(),
            (Some(_), None) => false,
        };
        self.rewritten.retain(|&column_id| !is_known(column_id));
        self.doubted.retain(|&column_id| !is_known(column_id));
        self.filled.retain(|&column_id| !is_known(column_id));
    }
}
