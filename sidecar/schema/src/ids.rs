//! The identifiers of WAL positions, synced tables and columns.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A position in the source's write-ahead log. It displays as a `pg_lsn` does: `16/B374D848`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lsn(pub u64);

impl Lsn {
    /// Before every record. A checkpoint has it until its first commit.
    pub const ZERO: Self = Self(0);
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

/// The `id` of a row of `datasync.sync_table`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TableId(pub i32);

impl TableId {
    /// No table has it. A shape row with this id only marks where in the stream a sync's settings changed.
    pub const NONE: Self = Self(0);
}

/// Identifies a column of a synced table through renames. It is stored as one `smallint`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "i16", into = "i16")]
pub enum ColumnId {
    /// A column whose `attnum` isn't known: only the stream has shown it, or it was dropped before a dump was restored.
    Placeholder(i16),
    /// A column of the source table, by its `pg_attribute.attnum`.
    Attnum(i16),
    /// A column that a person has derived. They count from zero.
    Derived(i16),
    /// A column that the sync adds.
    Own(OwnColumn),
}

/// The columns that a sync adds at the target. They are stored by their order, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum OwnColumn {
    Source,
    Deleted,
    Op,
    Position,
    CommittedAt,
    SyncedAt,
}

impl OwnColumn {
    pub const ALL: [Self; 6] =
        [Self::Source, Self::Deleted, Self::Op, Self::Position, Self::CommittedAt, Self::SyncedAt];
}

/// Derived columns are stored from here on, past any `attnum`. Placeholders are stored as negative numbers.
const FIRST_DERIVED: i16 = 2000;
const FIRST_OWN: i16 = 32_000;

impl ColumnId {
    /// Every id that a derived column can have, in the order in which they are given out.
    pub fn derived() -> impl Iterator<Item = Self> {
        (0..FIRST_OWN - FIRST_DERIVED).map(Self::Derived)
    }

    pub fn own(self) -> Option<OwnColumn> {
        if let Self::Own(own) = self { Some(own) } else { None }
    }

    /// A placeholder that is none of `taken`.
    pub fn new_placeholder(taken: impl Iterator<Item = Self>) -> Self {
        let numbers = taken.filter_map(|id| if let Self::Placeholder(number) = id { Some(number) } else { None });
        Self::Placeholder(numbers.max().unwrap_or(0) + 1)
    }
}

impl From<i16> for ColumnId {
    fn from(stored: i16) -> Self {
        match stored {
            ..0 => Self::Placeholder(stored.saturating_neg()),
            0..FIRST_DERIVED => Self::Attnum(stored),
            FIRST_DERIVED.. => {
                let own = usize::try_from(stored - FIRST_OWN).ok().and_then(|index| OwnColumn::ALL.get(index));
                own.map_or(Self::Derived(stored - FIRST_DERIVED), |own| Self::Own(*own))
            }
        }
    }
}

impl From<ColumnId> for i16 {
    fn from(id: ColumnId) -> Self {
        match id {
            ColumnId::Placeholder(number) => -number,
            ColumnId::Attnum(attnum) => attnum,
            ColumnId::Derived(number) => FIRST_DERIVED + number,
            ColumnId::Own(own) => FIRST_OWN + own as i16,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_position_displays_as_a_pg_lsn() {
        let texts = [Lsn::ZERO, Lsn(0x16_B374_D848), Lsn(u64::MAX)].map(|lsn| lsn.to_string());
        assert_eq!(texts, ["0/0", "16/B374D848", "FFFFFFFF/FFFFFFFF"]);
    }

    #[test]
    fn column_ids_keep_the_numbers_that_they_were_released_with() {
        let stored = r#"{"-1003":-1,"1600":1,"2000":2001}"#;
        let ids: BTreeMap<ColumnId, ColumnId> = serde_json::from_str(stored).unwrap();
        let expected = [
            (ColumnId::Placeholder(1003), ColumnId::Placeholder(1)),
            (ColumnId::Attnum(1600), ColumnId::Attnum(1)),
            (ColumnId::Derived(0), ColumnId::Derived(1)),
        ];
        assert_eq!(ids, expected.into());
        assert_eq!(serde_json::to_string(&ids).unwrap(), stored);
    }
}
