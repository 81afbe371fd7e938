//! Writes a large load in pieces side by side, each on a connection of its own.
//!
//! The stream waits meanwhile, and all that it has written is committed. So a piece is right under the last checkpoint, and
//! commits by itself if that is still this session's. It needn't wait for the disk: a later commit that does covers it.
//!
//! The further connections only add speed. A piece that fails is written again on the sink's own, whose error counts, and
//! a target that allows no more connections is loaded on fewer.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use datasync_conninfo::Conninfo;
use datasync_sink::{Blocks, Error, Load};
use futures_util::future::join_all;

use crate::backend::Backend;
use crate::checkpoint::CheckpointRow;

/// The bytes that are worth a transaction of their own, unless they are from a range of their own.
const LEAST_PIECE: usize = 256 << 10;

pub struct Loaders {
    conninfo: Conninfo,
    open: Vec<Backend>,
    /// The target has refused one, so it isn't asked again until these are closed.
    is_full: bool,
}

/// Some of a load's blocks.
pub struct Piece<'a> {
    blocks: &'a dyn Blocks,
    indexes: Range<usize>,
}

impl Blocks for Piece<'_> {
    fn read(&self) -> Box<dyn Iterator<Item = io::Result<Bytes>> + Send> {
        let Range { start, end } = self.indexes;
        let blocks = self.blocks.read().take(end).enumerate();
        Box::new(blocks.filter(move |(index, block)| *index >= start || block.is_err()).map(|(_, block)| block))
    }
}

/// Cuts a load into a piece for each connection that it can use. Rows without a key, and versions, must commit together.
pub fn cut<'a>(load: &Load<'a>) -> io::Result<Vec<Piece<'a>>> {
    if load.workers < 2 || load.layout.key.is_empty() || load.layout.appends() {
        return Ok(Vec::new());
    }
    let sizes: Vec<usize> = load.blocks.read().map(|block| Ok(block?.len())).collect::<io::Result<_>>()?;
    let count = load.workers.min(sizes.len()).min(load.ranges.max(sizes.iter().sum::<usize>() / LEAST_PIECE));
    let bound = |piece: usize| piece * sizes.len() / count;
    Ok((0..count).map(|piece| Piece { blocks: load.blocks, indexes: bound(piece)..bound(piece + 1) }).collect())
}

impl Loaders {
    pub fn new(conninfo: Conninfo) -> Self {
        Self { conninfo, open: Vec::new(), is_full: false }
    }

    pub fn close(&mut self) {
        self.open.clear();
        self.is_full = false;
    }

    /// Has `count` connections open, or as many as the target allows.
    async fn connect(&mut self, count: usize, checkpoint: &CheckpointRow) {
        let lacking = if self.is_full { 0 } else { count.saturating_sub(self.open.len()) };
        let connect = async |conninfo| {
            let backend = Backend::connect(conninfo).await?;
            checkpoint.join(&backend.target).await?;
            Ok::<_, Error>(backend)
        };
        for outcome in join_all(std::iter::repeat_n(&self.conninfo, lacking).map(connect)).await {
            match outcome {
                Ok(backend) => self.open.push(backend),
                Err(error) => {
                    tracing::warn!("copying on fewer connections than copy_workers: {error}");
                    self.is_full = true;
                }
            }
        }
    }

    /// Commits `pieces` of `load`, and gives the number of rows that differed. `own` has no transaction open.
    pub async fn load(&mut self, own: &mut Backend, load: Load<'_>, pieces: &[Piece<'_>]) -> Result<u64, Error> {
        let checkpoint = own.checkpoint.clone();
        self.connect(pieces.len() - 1, &checkpoint).await;
        let mut rest: Vec<Load> = pieces.iter().map(|piece| Load { blocks: piece, ..load }).collect();
        let mut differing = 0;
        while !rest.is_empty() {
            let turn = rest.split_off(rest.len().saturating_sub(self.open.len() + 1));
            let mut writes = Vec::new();
            for (backend, piece) in std::iter::once(&mut *own).chain(&mut self.open).zip(&turn) {
                writes.push(backend.load_and_commit(piece, &checkpoint));
            }
            for (outcome, piece) in join_all(writes).await.into_iter().zip(&turn) {
                differing += match outcome {
                    Ok(count) => count,
                    Err(error) => {
                        tracing::debug!("{error}; writing those rows again");
                        self.open.clear();
                        own.load_and_commit(piece, &checkpoint).await?
                    }
                };
            }
        }
        Ok(differing)
    }
}

impl Backend {
    async fn load_and_commit(&mut self, load: &Load<'_>, checkpoint: &CheckpointRow) -> Result<u64, Error> {
        let outcome = async {
            let differing = self.load_rows(load).await?;
            checkpoint.commit_under(&self.target).await.map(|()| differing)
        };
        let outcome = outcome.await;
        match outcome {
            Ok(_) => self.target.note_commit(),
            Err(_) => self.target.roll_back().await?,
        }
        outcome
    }
}
