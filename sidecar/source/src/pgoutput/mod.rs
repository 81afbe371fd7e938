//! The messages of the `pgoutput` plugin: protocol version 1, values as text.

mod recode;

use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use datasync_schema::Row;

pub(crate) use self::recode::recode;
use crate::protocol::time_from;
use crate::{Error, Lsn};

/// A `relation` is the `oid` of a [`Relation`] that came earlier in the stream, perhaps in an earlier transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Begin {
        xid: u32,
        commit_lsn: Lsn,
        committed_at: SystemTime,
    },
    Commit {
        commit_lsn: Lsn,
        end_lsn: Lsn,
        committed_at: SystemTime,
    },
    Relation(Arc<Relation>),
    Insert {
        relation: u32,
        new: Row,
    },
    /// `old` comes under `REPLICA IDENTITY FULL`, and otherwise when the key changed or is stored out of line.
    Update {
        relation: u32,
        old: Option<Row>,
        new: Row,
    },
    /// Here and in an update, `old` has NULL for each column outside the replica identity.
    Delete {
        relation: u32,
        old: Row,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// An origin, a type's name or a logical message.
    Other,
}

/// A table as its rows are streamed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// `pg_class.relreplident`: `d`, `n`, `f` or `i`.
    pub replica_identity: u8,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    pub typmod: i32,
    /// Whether it is part of the replica identity.
    pub identity: bool,
}

impl Message {
    /// Decodes one whole message. Its rows are slices of `bytes`.
    pub fn decode(mut bytes: Bytes) -> Result<Self, Error> {
        let bytes = &mut bytes;
        let message = match bytes.try_get_u8()? {
            b'B' => Self::Begin {
                commit_lsn: Lsn(bytes.try_get_u64()?),
                committed_at: time_from(bytes.try_get_i64()?)?,
                xid: bytes.try_get_u32()?,
            },
            b'C' => {
                let _flags = bytes.try_get_u8()?;
                Self::Commit {
                    commit_lsn: Lsn(bytes.try_get_u64()?),
                    end_lsn: Lsn(bytes.try_get_u64()?),
                    committed_at: time_from(bytes.try_get_i64()?)?,
                }
            }
            b'R' => Self::Relation(Arc::new(relation(bytes)?)),
            b'I' => Self::Insert { relation: bytes.try_get_u32()?, new: row(bytes, b"N")? },
            b'U' => Self::Update {
                relation: bytes.try_get_u32()?,
                old: if bytes.starts_with(b"N") { None } else { Some(row(bytes, b"KO")?) },
                new: row(bytes, b"N")?,
            },
            b'D' => Self::Delete { relation: bytes.try_get_u32()?, old: row(bytes, b"KO")? },
            b'T' => {
                let count = bytes.try_get_u32()?;
                let _options = bytes.try_get_u8()?;
                // Collecting results reserves nothing, so a false count costs no memory.
                Self::Truncate { relations: (0..count).map(|_| bytes.try_get_u32()).collect::<Result<_, _>>()? }
            }
            b'O' | b'Y' | b'M' => return Ok(Self::Other),
            _ => return Err(Error::Malformed("a pgoutput message is of an unknown type")),
        };
        if bytes.is_empty() { Ok(message) } else { Err(Error::Malformed("a pgoutput message has bytes left over")) }
    }
}

fn row(bytes: &mut Bytes, markers: &[u8]) -> Result<Row, Error> {
    if !markers.contains(&bytes.try_get_u8()?) {
        return Err(Error::Malformed("a row has the wrong marker"));
    }
    Row::split_from(bytes).ok_or(Error::Malformed("a row is not well formed"))
}

fn relation(bytes: &mut Bytes) -> Result<Relation, Error> {
    Ok(Relation {
        oid: bytes.try_get_u32()?,
        schema: Some(name(bytes)?).filter(|schema| !schema.is_empty()).unwrap_or_else(|| "pg_catalog".to_owned()),
        name: name(bytes)?,
        replica_identity: bytes.try_get_u8()?,
        columns: (0..bytes.try_get_u16()?).map(|_| column(bytes)).collect::<Result<_, _>>()?,
    })
}

fn column(bytes: &mut Bytes) -> Result<RelationColumn, Error> {
    Ok(RelationColumn {
        identity: bytes.try_get_u8()? & 1 != 0,
        name: name(bytes)?,
        type_oid: bytes.try_get_u32()?,
        typmod: bytes.try_get_i32()?,
    })
}

fn name(bytes: &mut Bytes) -> Result<String, Error> {
    let length = bytes.iter().position(|&byte| byte == 0).ok_or(Error::Malformed("a name has no end"))?;
    let name = str::from_utf8(&bytes[..length]).map_err(|_| Error::Malformed("a name is not UTF-8"))?.to_owned();
    bytes.advance(length + 1);
    Ok(name)
}

#[cfg(test)]
pub(crate) mod tests;
