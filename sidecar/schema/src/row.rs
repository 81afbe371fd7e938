//! A row of values in PostgreSQL's text form.
//!
//! The encoding is pgoutput's `TupleData`, so a streamed row is a slice of the buffer that it arrived in.

use bytes::{BufMut, Bytes};

/// One value of a [`Row`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    Null,
    /// Not known here, so the target keeps what it has: an unchanged TOAST value, for one.
    Keep,
    Text(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn of(text: Option<&'a str>) -> Self {
        text.map_or(Self::Null, |text| Self::Text(text.as_bytes()))
    }

    pub fn is_utf8(self) -> bool {
        !matches!(self, Self::Text(text) if str::from_utf8(text).is_err())
    }

    /// Its text. A byte that isn't UTF-8, which only a source that checks none can have, is written as in `\xe9`.
    pub fn text(self) -> Option<std::borrow::Cow<'a, str>> {
        let Self::Text(text) = self else { return None };
        let escaped = |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
        Some(str::from_utf8(text).map_or_else(|_| text.utf8_chunks().map(escaped).collect(), Into::into))
    }
}

/// Well-formed `TupleData`: a 16-bit count, then for each cell `n`, `u`, or `t` with a 32-bit length and the text.
/// So rows sort by the length and then the text of each cell, which for whole numbers is by their size.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Row(Bytes);

impl Row {
    /// Splits a row off the front of `buffer`. `None` if it isn't well formed, and then `buffer` is untouched.
    pub fn split_from(buffer: &mut Bytes) -> Option<Self> {
        let (count, mut rest) = buffer.split_first_chunk::<2>()?;
        for _ in 0..u16::from_be_bytes(*count) {
            rest = split_cell(rest)?.1;
        }
        let size = buffer.len() - rest.len();
        Some(Self(buffer.split_to(size)))
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> + Clone {
        let mut rest = &self.0[2..];
        std::iter::from_fn(move || {
            let (cell, tail) = split_cell(rest)?;
            rest = tail;
            Some(cell)
        })
    }

    /// The number of cells.
    pub fn width(&self) -> usize {
        usize::from(u16::from_be_bytes([self.0[0], self.0[1]]))
    }

    /// The encoded size in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Whether every value is known.
    pub fn is_whole(&self) -> bool {
        self.cells().all(|cell| cell != Cell::Keep)
    }

    /// This row, with each [`Cell::Keep`] taken from `older`.
    #[must_use]
    pub fn over(&self, older: &Self) -> Self {
        if self.is_whole() {
            return self.clone();
        }
        self.cells().zip(older.cells()).map(|(new, old)| if new == Cell::Keep { old } else { new }).collect()
    }

    /// This row's cells, and then those of `tail`.
    #[must_use]
    pub fn joined(&self, tail: &Self) -> Self {
        let count = ((self.width() + tail.width()) as u16).to_be_bytes();
        Self([&count, &self.0[2..], &tail.0[2..]].concat().into())
    }

    /// The cells at `indexes`, in that order. One that the row lacks is NULL.
    #[must_use]
    pub fn pick(&self, indexes: &[usize]) -> Self {
        if let [index] = indexes {
            return std::iter::once(self.cells().nth(*index).unwrap_or(Cell::Null)).collect();
        }
        let cells: Vec<_> = self.cells().collect();
        indexes.iter().map(|&index| cells.get(index).copied().unwrap_or(Cell::Null)).collect()
    }

    /// The text of each cell, for a row such as a key, which has every value.
    pub fn texts(&self) -> Vec<String> {
        self.cells().map(|cell| cell.text().unwrap_or_default().into_owned()).collect()
    }

    /// An array of each cell's text, or null.
    pub fn to_json(&self) -> serde_json::Value {
        self.cells().map(Cell::text).collect()
    }

    pub fn from_texts<T: AsRef<str>>(texts: &[T]) -> Self {
        texts.iter().map(|text| Cell::Text(text.as_ref().as_bytes())).collect()
    }

    /// A copy that doesn't keep a larger buffer alive.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }
}

fn split_cell(bytes: &[u8]) -> Option<(Cell<'_>, &[u8])> {
    match bytes.split_first()? {
        (b'n', rest) => Some((Cell::Null, rest)),
        (b'u', rest) => Some((Cell::Keep, rest)),
        (b't', rest) => {
            let (length, rest) = rest.split_first_chunk::<4>()?;
            let (text, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            Some((Cell::Text(text), rest))
        }
        _ => None,
    }
}

impl<'a> FromIterator<Cell<'a>> for Row {
    fn from_iter<I: IntoIterator<Item = Cell<'a>>>(cells: I) -> Self {
        let mut bytes = Vec::with_capacity(64);
        let mut count = 0_u16;
        bytes.put_u16(count);
        for cell in cells {
            count += 1;
            match cell {
                Cell::Null => bytes.put_u8(b'n'),
                Cell::Keep => bytes.put_u8(b'u'),
                Cell::Text(text) => {
                    bytes.put_u8(b't');
                    // PostgreSQL's values are under 1 GiB.
                    bytes.put_u32(text.len() as u32);
                    bytes.put_slice(text);
                }
            }
        }
        bytes[..2].copy_from_slice(&count.to_be_bytes());
        Self(bytes.into())
    }
}
