//! The traces that a rewrite leaves in the system catalogs, by which a `USING` that no trigger saw is found later.
//!
//! A clause that changes values makes the server write the table to new files, and replace the column's row in
//! `pg_attribute` and any default that it has. Each of these has innocent causes too, so it takes them all together.

use serde::{Deserialize, Serialize};

use crate::ids::ColumnId;

/// `files` and `columns` are in the order of their first field. All are empty in a shape that was recorded without them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Storage {
    /// Each relation that holds rows, with its `relfilenode`.
    pub files: Vec<(u32, u32)>,
    pub columns: Vec<ColumnVersion>,
    /// Each unique index with its columns. It goes by the OID of its constraint if it has one, which outlasts a `REINDEX`.
    #[serde(default)]
    pub indexes: Vec<(u32, Vec<ColumnId>)>,
    /// The partitions that a concurrent detach has taken out, and has yet to make tables of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaving: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnVersion {
    #[serde(rename = "number")]
    pub id: ColumnId,
    /// The transaction that last wrote its row in `pg_attribute`.
    pub xmin: u32,
    /// The OID of its default or generation expression, or zero.
    pub default: u32,
    /// A hash of all else that makes the server write that row, such as its name and its grants.
    pub rest: i32,
    /// The transaction that described it is that one.
    #[serde(default, skip_serializing)]
    pub is_own: bool,
}

/// What has become of a column's stored values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    No,
    /// The table was rewritten and the column altered, perhaps by different statements.
    Perhaps,
    Yes,
}

impl Storage {
    pub fn column(&self, id: ColumnId) -> Option<&ColumnVersion> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok().map(|index| &self.columns[index])
    }

    /// Whether every relation that both have is in a new file.
    pub fn has_moved_since(&self, old: &Self) -> bool {
        let now = |relid| self.files.binary_search_by_key(&relid, |file| file.0).ok().map(|index| self.files[index].1);
        let mut pairs = old.files.iter().filter_map(|&(relid, was)| Some((was, now(relid)?))).peekable();
        pairs.peek().is_some() && pairs.all(|(was, now)| was != now)
    }

    /// What has become of a column since `old`, given that the table [has moved](Self::has_moved_since).
    pub fn rewrite_of(&self, id: ColumnId, old: &Self) -> Rewrite {
        match old.column(id).zip(self.column(id)) {
            None => Rewrite::No,
            Some((was, now)) if was.xmin == now.xmin || (was.default != 0 && was.default == now.default) => Rewrite::No,
            Some((was, now)) if was.rest == now.rest => Rewrite::Yes,
            Some(_) => Rewrite::Perhaps,
        }
    }

    /// Whether the transaction that has replaced a column's row since `old` did that to an earlier column's too. Some
    /// servers replace the rows of all the columns after the one that they alter, so this one's may mean nothing.
    pub fn is_blurred(&self, id: ColumnId, old: &Self) -> bool {
        let Some(version) = self.column(id) else { return false };
        let mut earlier = self.columns.iter().take_while(|other| other.id != id);
        earlier.any(|other| other.xmin == version.xmin && old.column(other.id).is_some())
    }

    /// Whether every index that kept `key` unique in `old` has been dropped since, so that rows may have shared a key.
    pub fn has_lost_indexes(&self, key: &[ColumnId], old: &Self) -> bool {
        let mut proofs = old.indexes.iter().filter(|(_, columns)| columns.iter().all(|id| key.contains(id))).peekable();
        proofs.peek().is_some() && proofs.all(|index| !self.indexes.contains(index))
    }

    /// Whether a generated column has been given its expression anew since `old`.
    pub fn has_new_expression(&self, id: ColumnId, old: &Self) -> bool {
        old.column(id).zip(self.column(id)).is_some_and(|(was, now)| was.default != now.default)
    }

    /// Whether `old` must be replaced by this, lest a harmless change in it and a later one look like a rewrite together.
    pub fn outdates(&self, old: &Self) -> bool {
        let version = |column: &ColumnVersion| (column.id, column.xmin, column.default);
        self.has_moved_since(old)
            || self.indexes != old.indexes
            || self.leaving != old.leaving
            || !self.columns.iter().map(version).eq(old.columns.iter().map(version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: ColumnId = ColumnId::Attnum(1);
    const NOTE: ColumnId = ColumnId::Attnum(2);

    fn storage(file: u32, xmins: [u32; 2], index: u32) -> Storage {
        let version = |(id, xmin)| ColumnVersion { id, xmin, default: 0, rest: 0, is_own: false };
        let columns = [ID, NOTE].into_iter().zip(xmins).map(version).collect();
        Storage { files: vec![(1, file)], columns, indexes: vec![(index, vec![ID])], leaving: Vec::new() }
    }

    #[test]
    fn a_rewrite_takes_a_new_file_and_a_new_row() {
        let old = storage(10, [5, 5], 7);
        assert!(!storage(10, [5, 6], 7).has_moved_since(&old));
        let mut new = storage(11, [5, 6], 7);
        assert!(new.has_moved_since(&old) && !new.is_blurred(NOTE, &old));
        assert_eq!([new.rewrite_of(ID, &old), new.rewrite_of(NOTE, &old)], [Rewrite::No, Rewrite::Yes]);
        new.columns[1].rest = 1;
        assert_eq!(new.rewrite_of(NOTE, &old), Rewrite::Perhaps);
        assert!(storage(11, [6, 6], 7).is_blurred(NOTE, &old));
    }

    #[test]
    fn only_the_keys_own_index_can_be_lost() {
        let (old, new) = (storage(10, [5, 5], 7), storage(10, [5, 5], 8));
        assert!(new.has_lost_indexes(&[ID], &old) && new.outdates(&old));
        assert!(!new.has_lost_indexes(&[NOTE], &old) && !old.has_lost_indexes(&[ID], &old));
        assert!(!new.has_lost_indexes(&[ID], &Storage::default()));
    }
}
