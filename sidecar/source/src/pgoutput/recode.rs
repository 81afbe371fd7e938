//! Converts the names and values in a message that the server has sent in its own encoding.

use std::borrow::Cow;

use bytes::{Buf, BufMut, Bytes};

use crate::Error;

struct Recoder<F> {
    from: Bytes,
    to: Vec<u8>,
    decode: F,
}

pub fn recode(message: Bytes, decode: impl Fn(&[u8]) -> Cow<[u8]>) -> Result<Bytes, Error> {
    let Some(&kind @ (b'R' | b'I' | b'U' | b'D')) = message.first() else { return Ok(message) };
    let mut it = Recoder { to: Vec::with_capacity(message.len()), from: message, decode };
    // Its kind and its relation.
    it.copy(5)?;
    if kind == b'R' {
        it.relation()?;
    }
    while it.from.has_remaining() {
        it.row()?;
    }
    Ok(it.to.into())
}

impl<F: Fn(&[u8]) -> Cow<[u8]>> Recoder<F> {
    fn take(&mut self, count: usize) -> Result<Bytes, Error> {
        (count <= self.from.len()).then(|| self.from.split_to(count)).ok_or(Error::Malformed("a message ends early"))
    }

    fn copy(&mut self, count: usize) -> Result<Bytes, Error> {
        self.take(count).inspect(|bytes| self.to.put_slice(bytes))
    }

    fn name(&mut self) -> Result<(), Error> {
        let name = self.take(self.from.iter().take_while(|&&byte| byte != 0).count() + 1)?;
        self.to.put_slice(&(self.decode)(&name));
        Ok(())
    }

    fn relation(&mut self) -> Result<(), Error> {
        self.name()?;
        self.name()?;
        self.copy(1)?;
        for _ in 0..self.copy(2)?.get_u16() {
            self.copy(1)?;
            self.name()?;
            self.copy(8)?;
        }
        Ok(())
    }

    fn row(&mut self) -> Result<(), Error> {
        self.copy(1)?;
        for _ in 0..self.copy(2)?.get_u16() {
            if self.copy(1)?[0] == b't' {
                let length = self.take(4)?.get_u32();
                let raw = self.take(length as usize)?;
                let text = (self.decode)(&raw);
                self.to.put_u32(u32::try_from(text.len()).map_err(|_| Error::Malformed("a value is too long"))?);
                self.to.put_slice(&text);
            }
        }
        Ok(())
    }
}
