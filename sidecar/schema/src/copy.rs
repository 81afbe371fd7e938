//! Rows in the formats of PostgreSQL's `COPY`.

use bytes::BufMut;

use crate::row::{Cell, Row};
use crate::types::{Type, oid};

pub const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const BINARY_TRAILER: &[u8] = b"\xff\xff";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    /// Without the header and the trailer.
    Binary,
}

impl Format {
    pub fn option(self) -> &'static str {
        match self {
            Self::Text => "(FORMAT text)",
            Self::Binary => "(FORMAT binary)",
        }
    }

    /// Splits the first row off `block`. `None` at the end, or if the row is cut short.
    pub fn split<'a>(self, block: &mut &'a [u8]) -> Option<&'a [u8]> {
        let size = match self {
            Self::Text => block.iter().position(|&byte| byte == b'\n')? + 1,
            Self::Binary => binary_fields(block, |_| ())?,
        };
        block.split_off(..size)
    }
}

/// Visits the fields of the binary row at the start of `bytes`, and gives its size.
fn binary_fields<'a>(bytes: &'a [u8], mut visit: impl FnMut(Option<&'a [u8]>)) -> Option<usize> {
    let (count, mut rest) = bytes.split_first_chunk::<2>()?;
    for _ in 0..u16::from_be_bytes(*count) {
        let (length, tail) = rest.split_first_chunk::<4>()?;
        rest = tail;
        visit(match usize::try_from(i32::from_be_bytes(*length)) {
            Ok(length) => Some(rest.split_off(..length)?),
            Err(_) => None,
        });
    }
    Some(bytes.len() - rest.len())
}

/// Whether [`binary_key`] can read a value of this type.
pub fn is_simple_key(ty: &Type) -> bool {
    matches!(ty.oid, oid::INT2 | oid::INT4 | oid::INT8 | oid::TEXT | oid::VARCHAR | oid::UUID)
}

/// The key of a binary row as text, given the index and type of each of its columns.
pub fn binary_key(row: &[u8], key: &[(usize, u32)]) -> Option<Row> {
    let mut fields = Vec::new();
    binary_fields(row, |field| fields.push(field))?;
    let text = |&(index, ty): &(usize, u32)| {
        let field = (*fields.get(index)?)?;
        Some(match ty {
            oid::INT2 => i16::from_be_bytes(field.try_into().ok()?).to_string(),
            oid::INT4 => i32::from_be_bytes(field.try_into().ok()?).to_string(),
            oid::INT8 => i64::from_be_bytes(field.try_into().ok()?).to_string(),
            oid::UUID => uuid::Uuid::from_slice(field).ok()?.to_string(),
            _ => String::from_utf8_lossy(field).into_owned(),
        })
    };
    Some(Row::from_texts(&key.iter().map(text).collect::<Option<Vec<_>>>()?))
}

/// The rows of `block`, which have columns, each with a `tail` of `count` further fields.
pub fn extend(format: Format, mut block: &[u8], count: usize, tail: &[u8]) -> Vec<u8> {
    let mut extended = Vec::with_capacity(block.len() * 3 / 2);
    while let Some(row) = format.split(&mut block) {
        match (format, row) {
            (Format::Binary, [high, low, fields @ ..]) => {
                extended.put_u16(u16::from_be_bytes([*high, *low]) + count as u16);
                extended.put_slice(fields);
            }
            _ => {
                extended.put_slice(&row[..row.len() - 1]);
                extended.put_u8(b'\t');
            }
        }
        extended.put_slice(tail);
    }
    extended
}

/// Appends a whole row as a line of text.
pub fn put_text(row: &Row, out: &mut impl BufMut) {
    for (index, cell) in row.cells().enumerate() {
        if index > 0 {
            out.put_u8(b'\t');
        }
        let Cell::Text(mut text) = cell else {
            out.put_slice(b"\\N");
            continue;
        };
        while let Some(at) = text.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
            out.put_slice(&text[..at]);
            out.put_slice(match text[at] {
                b'\t' => b"\\t",
                b'\n' => b"\\n",
                b'\r' => b"\\r",
                _ => b"\\\\",
            });
            text = &text[at + 1..];
        }
        out.put_slice(text);
    }
    out.put_u8(b'\n');
}

/// Reads a line of `width` columns, as `COPY TO` writes it.
pub fn parse_text(line: &[u8], width: usize) -> Row {
    let unescape = |field: &[u8]| {
        let mut text = Vec::with_capacity(field.len());
        let mut bytes = field.iter().copied();
        while let Some(byte) = bytes.next() {
            text.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
                Some(b'b') => 0x08,
                Some(b'f') => 0x0c,
                Some(b'n') => b'\n',
                Some(b'r') => b'\r',
                Some(b't') => b'\t',
                Some(b'v') => 0x0b,
                escaped => escaped.unwrap_or(byte),
            });
        }
        text
    };
    let fields = line.strip_suffix(b"\n").unwrap_or(line).split(|&byte| byte == b'\t').take(width);
    let fields: Vec<_> = fields.map(|field| (field != b"\\N").then(|| unescape(field))).collect();
    fields.iter().map(|field| field.as_deref().map_or(Cell::Null, Cell::Text)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn text_rows_come_back(fields in prop::collection::vec(prop::option::of("[a\\\\N\t\n\r.]{0,6}"), 0..5)) {
            let row: Row = fields.iter().map(|field| field.as_ref().map_or(Cell::Null, |text| Cell::Text(text.as_bytes()))).collect();
            let mut block = Vec::new();
            put_text(&row, &mut block);
            let line = Format::Text.split(&mut &block[..]).unwrap();
            prop_assert_eq!(line.len(), block.len());
            prop_assert_eq!(parse_text(line, fields.len()), row);
        }

        #[test]
        fn a_binary_row_is_never_longer_than_its_block(block in prop::collection::vec(prop_oneof![Just(0_u8), any::<u8>()], 0..40)) {
            let row = Format::Binary.split(&mut &block[..]);
            prop_assert!(row.is_none_or(|row| block.starts_with(row)));
            prop_assert!(row.is_some() || binary_key(&block, &[(0, oid::INT4)]).is_none());
        }
    }

    #[test]
    fn a_binary_key_reads_as_the_server_prints_it() {
        let row = [&b"\0\x03\0\0\0\x02\xff\xfe\xff\xff\xff\xff\0\0\0\x10"[..], &[0xab; 16]].concat();
        let key = binary_key(&row, &[(2, oid::UUID), (0, oid::INT2)]).unwrap();
        assert_eq!(key.texts(), ["abababab-abab-abab-abab-abababababab", "-2"]);
    }
}
