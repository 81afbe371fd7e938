//! A target's record of the syncs that write it, as it is stored there.

use std::collections::{BTreeMap, BTreeSet};

use datasync_schema::{FormatNumber, TargetTable};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    format: FormatNumber,
    /// By the names of their slots.
    pub syncs: BTreeMap<String, Writer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Writer {
    /// The sync and its database, in words.
    pub name: String,
    /// See [`Standing::database`](crate::catalog::Standing).
    pub database: String,
    /// Syncs with different ones may hold the same table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_id: Option<String>,
    /// By [`Name::key`](datasync_schema::Name::key).
    pub tables: BTreeMap<String, Hold>,
}

/// A sync's hold on a table that it writes or retains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    /// When it began, in milliseconds.
    pub since: u64,
    /// The tables that it is a partition of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub above: Vec<String>,
    /// Each sync through which its rows have come, this one included.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub from: BTreeSet<Hop>,
}

/// A sync's reading of one table. They sort by their age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hop {
    pub since: u64,
    pub slot: String,
    pub table: String,
}

/// The names under which the rows of `table` can be written: its own, and those of the tables that it is a partition of.
pub fn names_of(table: &TargetTable) -> Vec<String> {
    std::iter::once(&table.name).chain(&table.ancestors).map(datasync_schema::Name::key).collect()
}

impl Writer {
    /// Its holds on any rows of the table that has these [names](names_of).
    pub fn holds_on<'w>(&'w self, names: &[String]) -> impl Iterator<Item = (&'w String, &'w Hold)> {
        let partitions = self.tables.iter().filter(|(_, hold)| hold.above.contains(&names[0]));
        names.iter().filter_map(|name| self.tables.get_key_value(name)).chain(partitions)
    }
}

impl Record {
    pub fn parse(text: &str) -> Result<Self> {
        let unreadable = |error| {
            Error::new(
                ErrorKind::Corrupt,
                format!("the record of which syncs write which tables can't be read: {error}"),
            )
        };
        if text.is_empty() { Ok(Self::default()) } else { serde_json::from_str(text).map_err(unreadable) }
    }

    /// In ASCII, which a database of any encoding can hold.
    pub fn to_text(&self) -> Result<String> {
        Ok(text::ascii_json(&serde_json::to_string(self)?))
    }

    /// Each sync through which the rows of `table` have come to this record's database.
    pub fn upstream(&self, table: &str) -> BTreeSet<Hop> {
        let names = [table.to_owned()];
        self.syncs.values().flat_map(|writer| writer.holds_on(&names)).flat_map(|(_, hold)| hold.from.clone()).collect()
    }
}
