//! One table's rows as a commit will leave them.
//!
//! A transaction can't read its own mutations, and Spanner has none that changes a key. So changes are played here,
//! over what was read of the rows that they depend on, and each key ends up with at most one mutation. A row that is
//! deleted and inserted again is thus overwritten, and its interleaved children stay.

use std::sync::Arc;

use datasync_schema::Row;
use datasync_sink::{Effect, Error, ErrorKind};
use foldhash::HashMap;
use google_cloud_spanner::key::KeySet;
use google_cloud_spanner::mutation::Mutation;
use google_cloud_spanner::transaction::ReadWriteTransaction;
use google_cloud_spanner::value::Value;

use crate::catalog::Table;
use crate::client::{key_set, next_row, reading};
use crate::error::Trouble;
use crate::mapping::{Cells, Mapping};
use crate::value::size;

pub struct Overlay {
    pub table: Arc<Table>,
    /// The rows that the commit first deletes, which are all that it may touch.
    cleared: Option<KeySet>,
    indexes: HashMap<Vec<u8>, usize>,
    slots: Vec<Slot>,
}

struct Slot {
    key: Vec<Value>,
    need: Need,
    /// `None` if there is no row, or none was looked for. It has values only if they were needed.
    stored: Option<Vec<Value>>,
    fate: Fate,
}

/// What must be known of the stored row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Nothing,
    Presence,
    Values,
}

enum Fate {
    Untouched,
    Deleted,
    /// The stored row, with these cells changed.
    Patched(Cells),
    /// A row that owes nothing to the one stored under its key.
    Made(Cells),
}

/// An effect, with the slots that its row leaves and takes.
pub struct Located<'a> {
    effect: &'a Effect,
    from: Option<usize>,
    to: Option<usize>,
}

/// A table's mutations, by when they are due.
#[derive(Default)]
pub struct Mutations {
    pub clear: Option<Mutation>,
    pub writes: Vec<Mutation>,
    pub deletes: Option<Mutation>,
}

impl Overlay {
    pub fn new(table: Arc<Table>, cleared: Option<KeySet>) -> Self {
        Self { table, cleared, indexes: HashMap::default(), slots: Vec::new() }
    }

    fn slot(&mut self, key: Vec<Value>) -> usize {
        *self.indexes.entry(self.table.identity(&key)).or_insert_with(|| {
            self.slots.push(Slot { key, need: Need::Nothing, stored: None, fate: Fate::Untouched });
            self.slots.len() - 1
        })
    }

    /// Finds an effect's slots, and notes what must be read for it: nothing, if it has a value for every column.
    pub fn locate<'a>(&mut self, mapping: &Mapping, effect: &'a Effect) -> Result<Located<'a>, Error> {
        let from = effect.origin.as_ref().map(|key| mapping.key(key)).transpose()?.map(|key| self.slot(key));
        let to = match &effect.image {
            Some(_) if from.is_some() && !effect.moved => from,
            image => image.as_ref().map(|row| mapping.key_of(row)).transpose()?.map(|key| self.slot(key)),
        };
        if effect.image.as_ref().is_some_and(|row| !row.is_whole() || !mapping.others.is_empty()) {
            let of_origin = if from == to { Need::Presence } else { Need::Values };
            for (slot, need) in [(from, of_origin), (to, Need::Presence)] {
                if let Some(slot) = slot.map(|slot| &mut self.slots[slot]) {
                    slot.need = slot.need.max(need);
                }
            }
        }
        Ok(Located { effect, from, to })
    }

    /// Reads what is needed. The values of rows that move are taken out of `room`, in bytes.
    pub async fn read(&mut self, transaction: &ReadWriteTransaction, room: &mut usize) -> Result<(), Trouble> {
        for need in [Need::Presence, Need::Values] {
            let keys: Vec<_> =
                self.slots.iter().filter(|slot| slot.need == need).map(|slot| slot.key.clone()).collect();
            if keys.is_empty() || self.cleared.is_some() {
                continue;
            }
            let table = &self.table;
            let is_alone = keys.len() == 1;
            let columns: Vec<_> =
                table.key.iter().copied().chain(table.values().filter(|_| need == Need::Values)).collect();
            let read = reading(table.name(), table.names(&columns), key_set(keys)).build();
            let mut rows = transaction.execute_read(read).await?;
            while let Some(mut row) = next_row(&mut rows).await? {
                let slot = *self.indexes.get(&table.identity(&row)).ok_or_else(|| table.stray_key())?;
                let values = row.split_off(table.key.len());
                match room.checked_sub(values.iter().map(size).sum()) {
                    Some(left) => *room = left,
                    None if is_alone => *room = 0,
                    None => {
                        let message =
                            format!("the rows of {} whose keys change are too large to move at once", table.name());
                        return Err(Error::new(ErrorKind::TooLarge, message).into());
                    }
                }
                self.slots[slot].stored = Some(values);
            }
        }
        Ok(())
    }

    /// Takes the row out of a slot. One that `leaves` for another takes all its values along.
    fn lift(&mut self, slot: usize, leaves: bool) -> Option<Fate> {
        let slot = &mut self.slots[slot];
        let mut cells = match std::mem::replace(&mut slot.fate, Fate::Deleted) {
            Fate::Untouched if slot.stored.is_some() => vec![None; self.table.shape.columns.len()],
            Fate::Untouched | Fate::Deleted => return None,
            Fate::Patched(cells) => cells,
            made @ Fate::Made(_) => return Some(made),
        };
        if !leaves {
            return Some(Fate::Patched(cells));
        }
        for (index, value) in self.table.values().zip(slot.stored.as_mut().map(std::mem::take).unwrap_or_default()) {
            cells[index].get_or_insert(value);
        }
        Some(Fate::Made(cells))
    }

    /// Plays effects that happen at once, so that rows can swap keys. Gives the images that had no row to complete them.
    pub fn play<'a>(&mut self, mapping: &Mapping, effects: &[Located<'a>]) -> Result<Vec<&'a Row>, Error> {
        let lifted: Vec<_> = effects.iter().map(|at| self.lift(at.from?, at.from != at.to)).collect();
        let mut misses = Vec::new();
        for (located, row) in effects.iter().zip(lifted) {
            let (Some(image), Some(to)) = (&located.effect.image, located.to) else { continue };
            let Some(mut row) = row.or_else(|| image.is_whole().then(|| Fate::Made(mapping.blank()))) else {
                misses.push(image);
                continue;
            };
            if let Fate::Patched(cells) | Fate::Made(cells) = &mut row {
                mapping.fill(cells, image)?;
            }
            self.slots[to].fate = row;
        }
        Ok(misses)
    }

    pub fn into_mutations(self) -> Mutations {
        let table = &*self.table;
        let mut writes = Vec::with_capacity(self.slots.len());
        let mut deletes = Vec::new();
        for Slot { key, need, stored, fate } in self.slots {
            match fate {
                Fate::Untouched => {}
                Fate::Deleted => deletes.push(key),
                Fate::Patched(cells) => writes.push(table.mutation(Mutation::new_update_builder, key, cells)),
                Fate::Made(cells) if stored.is_some() => writes.push(overwrite(table, key, cells)),
                Fate::Made(cells) if need == Need::Nothing => {
                    writes.push(table.mutation(Mutation::new_insert_or_update_builder, key, cells));
                }
                Fate::Made(cells) => writes.push(table.mutation(Mutation::new_insert_builder, key, cells)),
            }
        }
        Mutations {
            clear: self.cleared.map(|keys| Mutation::delete(table.name(), keys)),
            writes,
            deletes: (!deletes.is_empty()).then(|| Mutation::delete(table.name(), key_set(deletes))),
        }
    }
}

/// Puts a new row in the place of a stored one. Only a replacement brings defaults back, but it deletes dependants.
fn overwrite(table: &Table, key: Vec<Value>, mut cells: Cells) -> Mutation {
    let unset: Vec<usize> = table.values().filter(|&index| cells[index].is_none()).collect();
    let is_required = |&index: &usize| table.column(index).not_null && !table.column(index).defaulted;
    if !table.has_dependants && !unset.is_empty() && !unset.iter().any(is_required) {
        return table.mutation(Mutation::new_replace_builder, key, cells);
    }
    for index in unset.into_iter().filter(|&index| !table.column(index).not_null && !table.column(index).defaulted) {
        cells[index] = Some(Value::null());
    }
    table.mutation(Mutation::new_update_builder, key, cells)
}

impl Table {
    /// To go on would be to take a row that is there for one that isn't.
    pub fn stray_key(&self) -> Error {
        Error::new(
            ErrorKind::Refused,
            format!("target table {} gave a row under a key that wasn't asked for", self.name()),
        )
    }
}
