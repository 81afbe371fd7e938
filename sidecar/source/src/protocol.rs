//! The messages of the streaming replication protocol, which carry pgoutput's.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes};

use crate::{Error, Lsn};

/// PostgreSQL counts from 2000-01-01.
const EPOCH: Duration = Duration::from_secs(946_684_800);

pub(crate) enum Incoming {
    /// One pgoutput message.
    Data(Bytes),
    Keepalive {
        position: Lsn,
        wants_reply: bool,
    },
}

impl Incoming {
    pub fn parse(mut payload: Bytes) -> Result<Self, Error> {
        match payload.try_get_u8()? {
            b'w' => {
                let _positions = payload.try_get_u128()?;
                let _sent_at = payload.try_get_i64()?;
                Ok(Self::Data(payload))
            }
            b'k' => {
                let position = Lsn(payload.try_get_u64()?);
                let _sent_at = payload.try_get_i64()?;
                Ok(Self::Keepalive { position, wants_reply: payload.try_get_u8()? != 0 })
            }
            _ => Err(Error::Malformed("a message is neither data nor a keepalive")),
        }
    }
}

/// A standby status update. The slot advances to `flushed`, unless that is zero.
pub(crate) fn status_update(received: Lsn, flushed: Lsn, wants_reply: bool) -> Vec<u8> {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH + EPOCH).unwrap_or_default();
    let mut payload = Vec::with_capacity(34);
    payload.put_u8(b'r');
    payload.put_u64(received.0);
    payload.put_u64(flushed.0);
    payload.put_u64(flushed.0); // Applied.
    payload.put_u64(now.as_micros() as u64);
    payload.put_u8(wants_reply.into());
    payload
}

pub(crate) fn time_from(microseconds: i64) -> Result<SystemTime, Error> {
    let epoch = SystemTime::UNIX_EPOCH + EPOCH;
    let distance = Duration::from_micros(microseconds.unsigned_abs());
    let time = if microseconds < 0 { epoch.checked_sub(distance) } else { epoch.checked_add(distance) };
    time.ok_or(Error::Malformed("a timestamp is out of range"))
}
