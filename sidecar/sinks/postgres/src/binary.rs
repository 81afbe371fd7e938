//! Turns the stream's text into the binary form of common types. The target has one process for all the rows, and it
//! reads that form several times faster.
//!
//! A value is taken only in its plainest spelling, where there is no doubt of what the server would make of the text.
//! Any other, such as a date BC, goes as text.

use bytes::BufMut;
use datasync_schema::{Cell, Form, Row, oid};
use datasync_sink::Layout;
use jiff::civil::Date;
use tokio_postgres::types::Type;

/// The server's is 1,000 for a declared precision. It keeps the counts within 16 bits.
const MOST_DIGITS: usize = 1000;
const EPOCH: Date = Date::constant(2000, 1, 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// The binary form is the text.
    Text,
    Jsonb,
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Date,
    Timestamp,
    Timestamptz,
    Uuid,
    Bytea,
}

impl Encoding {
    /// The one for the target column at `index`, if there is one.
    pub fn of(layout: &Layout, index: usize) -> Option<Self> {
        let source = layout.columns[index].source_type.base();
        let target = layout.target(index).ty.base();
        Some(match target.oid {
            oid::TEXT | oid::VARCHAR | oid::BPCHAR | oid::JSON => Self::Text,
            _ if matches!(target.form, Form::Enum(_)) => Self::Text,
            oid::JSONB => Self::Jsonb,
            oid::BOOL => Self::Bool,
            oid::INT2 => Self::Int2,
            oid::INT4 => Self::Int4,
            oid::INT8 => Self::Int8,
            // Another type's text may be out of range, which the server refuses and Rust would round.
            oid::FLOAT4 if source.oid == target.oid => Self::Float4,
            oid::FLOAT8 if source.oid == target.oid => Self::Float8,
            oid::NUMERIC => Self::Numeric,
            oid::DATE => Self::Date,
            oid::TIMESTAMP => Self::Timestamp,
            oid::TIMESTAMPTZ => Self::Timestamptz,
            oid::UUID => Self::Uuid,
            oid::BYTEA => Self::Bytea,
            _ => return None,
        })
    }

    /// The type of an array of such values, and that of its elements.
    pub fn types(self) -> (Type, Type) {
        match self {
            Self::Text => (Type::TEXT_ARRAY, Type::TEXT),
            Self::Jsonb => (Type::JSONB_ARRAY, Type::JSONB),
            Self::Bool => (Type::BOOL_ARRAY, Type::BOOL),
            Self::Int2 => (Type::INT2_ARRAY, Type::INT2),
            Self::Int4 => (Type::INT4_ARRAY, Type::INT4),
            Self::Int8 => (Type::INT8_ARRAY, Type::INT8),
            Self::Float4 => (Type::FLOAT4_ARRAY, Type::FLOAT4),
            Self::Float8 => (Type::FLOAT8_ARRAY, Type::FLOAT8),
            Self::Numeric => (Type::NUMERIC_ARRAY, Type::NUMERIC),
            Self::Date => (Type::DATE_ARRAY, Type::DATE),
            Self::Timestamp => (Type::TIMESTAMP_ARRAY, Type::TIMESTAMP),
            Self::Timestamptz => (Type::TIMESTAMPTZ_ARRAY, Type::TIMESTAMPTZ),
            Self::Uuid => (Type::UUID_ARRAY, Type::UUID),
            Self::Bytea => (Type::BYTEA_ARRAY, Type::BYTEA),
        }
    }

    /// Appends a cell's length and value, as arrays and `COPY` both have them. After `None`, `out` may end in a part.
    pub fn put(self, cell: Cell, out: &mut Vec<u8>) -> Option<()> {
        let Cell::Text(text) = cell else {
            out.put_i32(-1);
            return Some(());
        };
        out.put_i32(0);
        let start = out.len();
        match self {
            Self::Text => out.put_slice(text),
            Self::Jsonb => out.extend([&[1], text].into_iter().flatten()),
            Self::Bool => out.put_u8([b"f", b"t"].iter().position(|word| *word == text)? as u8),
            Self::Int2 => out.put_i16(parse(text)?),
            Self::Int4 => out.put_i32(parse(text)?),
            Self::Int8 => out.put_i64(parse(text)?),
            Self::Float4 => out.put_f32(parse(text)?),
            Self::Float8 => out.put_f64(parse(text)?),
            Self::Numeric => put_numeric(text, out)?,
            Self::Date => out.put_i32(days(text)? as i32),
            Self::Timestamp => out.put_i64(microseconds(text)?),
            Self::Timestamptz => out.put_i64(microseconds(text.strip_suffix(b"+00")?)?),
            Self::Uuid if text.len() != 36 || [8, 13, 18, 23].iter().any(|&at| text[at] != b'-') => return None,
            Self::Uuid => {
                [0..8, 9..13, 14..18, 19..23, 24..36].into_iter().try_for_each(|at| put_hex(&text[at], out))?
            }
            Self::Bytea => put_hex(text.strip_prefix(b"\\x")?, out)?,
        }
        let size = i32::try_from(out.len() - start).ok()?;
        out[start - 4..start].copy_from_slice(&size.to_be_bytes());
        Some(())
    }
}

/// Appends a row of a binary `COPY`, or leaves `out` as it was and gives false.
pub fn put_row(encodings: &[Encoding], row: &Row, out: &mut Vec<u8>) -> bool {
    let start = out.len();
    out.put_u16(encodings.len() as u16);
    let is_put = encodings.iter().zip(row.cells()).all(|(encoding, cell)| encoding.put(cell, out).is_some());
    if !is_put {
        out.truncate(start);
    }
    is_put
}

fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The value of a few digits.
fn digits(text: &[u8]) -> Option<i64> {
    text.iter().try_fold(0, |value, digit| digit.is_ascii_digit().then(|| value * 10 + i64::from(digit - b'0')))
}

fn put_hex(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + text.len() / 2, 0);
    hex::decode_to_slice(text, &mut out[start..]).ok()
}

/// Groups of four digits, counted from the point. The server strips those that are zero at either end.
fn put_numeric(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (sign, text) = text.strip_prefix(b"-").map_or((0, text), |rest| (0x4000, rest));
    let point = text.iter().position(|&byte| byte == b'.');
    let (whole, fraction) = point.map_or((text, &[][..]), |at| (&text[..at], &text[at + 1..]));
    if whole.is_empty() || text.len() > MOST_DIGITS {
        return None;
    }
    let before = whole.len().div_ceil(4);
    for field in [before + fraction.len().div_ceil(4), before - 1, sign, fraction.len()] {
        out.put_u16(field as u16);
    }
    for group in whole.rchunks(4).rev() {
        out.put_i16(digits(group)? as i16);
    }
    for group in fraction.chunks(4) {
        out.put_i16(digits(group)? as i16 * 10_i16.pow(4 - group.len() as u32));
    }
    Some(())
}

fn days(text: &[u8]) -> Option<i64> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    let year = digits(&text[..4])?;
    let month = digits(&text[5..7])?;
    let day = digits(&text[8..])?;
    let date = Date::new(year as i16, month as i8, day as i8).ok().filter(|_| year > 0)?;
    Some(date.duration_since(EPOCH).as_hours() / 24)
}

fn microseconds(text: &[u8]) -> Option<i64> {
    let (date, time) = text.split_at_checked(10)?;
    let [b' ', _, _, b':', _, _, b':', _, _, fraction @ ..] = time else { return None };
    let part = |at: usize, limit: i64| digits(&time[at..at + 2]).filter(|&value| value < limit);
    let seconds = ((days(date)? * 24 + part(1, 24)?) * 60 + part(4, 60)?) * 60 + part(7, 60)?;
    let fraction = match fraction {
        [] => 0,
        [b'.', rest @ ..] if (1..=6).contains(&rest.len()) => digits(rest)? * 10_i64.pow(6 - rest.len() as u32),
        _ => return None,
    };
    Some(seconds * 1_000_000 + fraction)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::Encoding::*;

    #[test]
    fn what_is_not_plain_is_left_to_the_server() {
        for (encoding, texts) in [
            (Numeric, &["NaN", "-Infinity", "1e5", ".5", "1.2.3", ""][..]),
            (Date, &["infinity", "0044-03-15 BC", "12345-01-01", "2023-02-29", "0000-01-01"]),
            (Timestamp, &["2024-01-01 24:00:00", "2024-01-01 00:00:00.1234567", "2024-01-01 00:00:00+00"]),
            (Timestamptz, &["2024-01-01 00:00:00", "2024-01-01 00:00:00+01", "0001-01-01 00:00:00+00 BC"]),
            (Int2, &["32768", "1.0"]),
            (Bytea, &["abc", "\\xabc"]),
        ] {
            for text in texts {
                assert_eq!(encoding.put(super::Cell::Text(text.as_bytes()), &mut Vec::new()), None, "{text}");
            }
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 4000, failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_text_is_refused_or_gives_a_field_in_proportion(text in r"[-0-9.: +\\xa-fé]{0,40}|\PC{4}-\d\d-\d\d \d\d:\d\d:\d\d.{0,9}") {
            for encoding in [Text, Jsonb, Bool, Int2, Int4, Int8, Float4, Float8, Numeric, Date, Timestamp, Timestamptz, Uuid, Bytea] {
                let mut out = Vec::new();
                if encoding.put(super::Cell::Text(text.as_bytes()), &mut out).is_some() {
                    prop_assert_eq!(&out[..4], (out.len() as i32 - 4).to_be_bytes());
                }
                prop_assert!(out.len() <= text.len() + 16);
            }
        }
    }
}
