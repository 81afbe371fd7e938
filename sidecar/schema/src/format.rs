//! The format number of the JSON that is stored in the catalog, and so in dumps and in the WAL.
//!
//! None of that can be rewritten by an update, so every format is read for good. A field that a format adds has a default
//! that says what its absence meant.
//!
//! | Format | Since | Adds |
//! |---|---|---|
//! | 1 | 0.1.0 | it has no number |
//! | 2 | 0.2.0 | unique indexes as keys, whether an expression can drift, a range's order, a copy's partitions, a table's storage, a derived column's type as described, setting aside, partitions that were or become tables, row filters, our own columns, chosen types, a new partition by itself |

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// `datasync._format()` gives the same.
const CURRENT: u32 = 2;

/// A document's field `format`. It is written as the current number, and reading refuses a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FormatNumber;

impl Serialize for FormatNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        CURRENT.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FormatNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            ..=CURRENT => Ok(Self),
            later => Err(D::Error::custom(format!(
                "a later datasync wrote it in format {later}; this one reads up to {CURRENT}"
            ))),
        }
    }
}

/// A value with a format number beside its own fields, for a type that is also part of other documents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Numbered<T> {
    #[serde(default)]
    format: FormatNumber,
    #[serde(flatten)]
    pub value: T,
}

impl<T> Numbered<T> {
    pub fn new(value: T) -> Self {
        Self { format: FormatNumber, value }
    }
}

impl<'de, T: Deserialize<'de>> Numbered<T> {
    /// For `deserialize_with`.
    pub fn read<D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        Self::deserialize(deserializer).map(|numbered| numbered.value)
    }
}
