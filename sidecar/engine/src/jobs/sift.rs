//! Loads a chunk without the rows that the target refuses. What is refused is halved.

use std::io;

use bytes::Bytes;
use datasync_schema::copy;
use datasync_sink::{Blocks, Load, Prune};
use foldhash::HashSet;

use crate::catalog::Job;
use crate::error::{ErrorKind, Result};
use crate::pipeline::Pipeline;

/// Lines of `COPY`, each a block.
struct Lines(Vec<Bytes>);

impl Blocks for Lines {
    fn read(&self) -> Box<dyn Iterator<Item = io::Result<Bytes>> + Send> {
        Box::new(self.0.clone().into_iter().map(Ok))
    }
}

/// The rows of a chunk but for some. A keyless table's may be too many to keep in memory.
struct Without<'a>(&'a dyn Blocks, std::sync::Arc<HashSet<Bytes>>);

impl Blocks for Without<'_> {
    fn read(&self) -> Box<dyn Iterator<Item = io::Result<Bytes>> + Send> {
        let refused = self.1.clone();
        Box::new(
            self.0
                .read()
                .map(move |block| Ok(lines(&block?).filter(|line| !refused.contains(line)).flatten().collect())),
        )
    }
}

fn lines(block: &Bytes) -> impl Iterator<Item = Bytes> {
    block.split_inclusive(|&byte| byte == b'\n').map(|line| block.slice_ref(line))
}

/// The bytes of rows that are tried at first.
const PIECE: usize = 4 << 20;

/// Gives the number of rows that differed. `load` is in the text format, and the target has just refused it.
pub async fn load(pipeline: &mut Pipeline, job: &Job, load: Load<'_>) -> Result<u64> {
    pipeline.committer.keep_sifting();
    let mut refused = HashSet::default();
    let mut differing = 0;
    let mut blocks = load.blocks.read().peekable();
    while blocks.peek().is_some() {
        let mut piece = Vec::new();
        let mut size = 0;
        while size < PIECE
            && let Some(block) = blocks.next().transpose()?
        {
            size += block.len();
            piece.extend(lines(&block));
        }
        differing += load_piece(pipeline, job, load, &piece, &mut refused).await?;
    }
    // Equal rows of a keyless table are counted right only if they come together.
    if load.layout.key.is_empty() {
        let rest = Without(load.blocks, refused.into());
        differing +=
            pipeline.committer.load(Load { blocks: &rest, ..load }).await.map_err(|error| error.past_sifting())?;
    }
    Ok(differing)
}

async fn load_piece(
    pipeline: &mut Pipeline,
    job: &Job,
    load: Load<'_>,
    piece: &[Bytes],
    refused: &mut HashSet<Bytes>,
) -> Result<u64> {
    let Pipeline { committer, copier, .. } = pipeline;
    let mut differing = 0;
    let mut rest = vec![piece];
    while let Some(part) = rest.pop() {
        let blocks = Lines(part.to_vec());
        let alone =
            Load { blocks: &blocks, fresh: false, is_new: false, ranges: 1, workers: 1, prune: Prune::Nothing, ..load };
        match (committer.load(alone).await, part) {
            (Err(error), [line]) if error.kind == ErrorKind::RowRefused => {
                let row = copy::parse_text(line, load.layout.columns.len());
                committer.leave_out((job.table_id, load.layout, &row), error, Some(job), copier).await?;
                refused.extend(load.layout.key.is_empty().then(|| Bytes::copy_from_slice(line)));
            }
            (Err(error), [_, ..]) if error.kind == ErrorKind::RowRefused => {
                let (first, second) = part.split_at(part.len() / 2);
                rest.extend([second, first]);
            }
            (outcome, _) => {
                differing += outcome?;
                committer.commit_rows(copier).await?;
            }
        }
    }
    Ok(differing)
}
