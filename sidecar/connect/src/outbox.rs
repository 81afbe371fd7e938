//! Messages on their way to the server. Long values stay in the buffers that they came in.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::Value;

const BINARY: i16 = 1;
/// Copying fewer bytes than this is cheaper than a write of their own.
const LONG: usize = 16 << 10;
/// The server holds a whole CopyData message in memory.
const LONGEST_COPY_DATA: usize = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    earlier: Vec<Bytes>,
    pub latest: BytesMut,
}

impl Outbox {
    /// Binds the unnamed portal, with parameters and results in binary.
    pub fn bind(&mut self, name: &str, values: &[Value]) -> io::Result<()> {
        let count = u16::try_from(values.len()).map_err(|_| io::Error::other("a statement has too many parameters"))?;
        let names = [&[0], name.as_bytes(), &[0]].concat();
        let formats = [1, BINARY].map(i16::to_be_bytes);
        let data: usize = values.iter().map(|value| 4 + value.bytes.as_ref().map_or(0, Bytes::len)).sum();
        self.begin(b'B', names.len() + 2 * size_of_val(&formats) + size_of_val(&count) + data)?;
        self.latest.put_slice(&names);
        self.latest.put_slice(formats.as_flattened());
        self.latest.put_u16(count);
        for Value { bytes, .. } in values {
            self.latest.put_i32(bytes.as_ref().map_or(-1, |bytes| bytes.len() as i32));
            bytes.iter().for_each(|bytes| self.put(bytes));
        }
        self.latest.put_slice(formats.as_flattened());
        Ok(())
    }

    /// All the data of a `COPY`, and its end.
    pub fn copy_data(&mut self, blocks: &[Bytes]) -> io::Result<()> {
        for block in blocks {
            for piece in block.chunks(LONGEST_COPY_DATA) {
                self.begin(b'd', piece.len())?;
                self.put(&block.slice_ref(piece));
            }
        }
        frontend::copy_done(&mut self.latest);
        Ok(())
    }

    fn begin(&mut self, tag: u8, size: usize) -> io::Result<()> {
        let length = i32::try_from(size + 4).map_err(|_| io::Error::other("a statement's values are too large"))?;
        self.latest.put_u8(tag);
        self.latest.put_i32(length);
        Ok(())
    }

    fn put(&mut self, bytes: &Bytes) {
        match bytes.len() < LONG {
            true => self.latest.put_slice(bytes),
            false => self.earlier.extend([self.latest.split().freeze(), bytes.clone()]),
        }
    }

    pub async fn send(self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        for part in self.earlier {
            socket.write_all(&part).await?;
        }
        socket.write_all(&self.latest).await?;
        socket.flush().await
    }
}
