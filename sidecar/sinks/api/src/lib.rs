//! What the engine asks of a sink, and the pieces that sinks share.

mod compare;
mod error;
mod limits;
mod meter;
mod net;

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datasync_schema::copy::{self, Format};
use datasync_schema::{Alter, Dialect, Lsn, Name, Row, SinkKind, Target, TargetTable};
pub use datasync_schema::{Layout, LayoutColumn, Op};

pub use compare::{Comparison, Difference, KeyRange, Tally};
pub use error::{Error, ErrorKind, Quote, without_values};
pub use limits::{Capacity, Limits, Weight};
pub use meter::{Charge, Meter};
pub use net::{Effect, net, net_by};

/// How far a sync has come. It commits with the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// Every transaction that committed before this position is in the sink.
    pub lsn: Lsn,
    /// The rows that are in it too of the transaction that committed at `lsn`, if that didn't fit one commit.
    pub ordinal: i64,
    pub plan: i64,
}

/// A checkpoint that the sink has stored for good. Nothing else may advance the slot.
#[derive(Clone, Copy, Debug)]
pub struct Durable(Checkpoint);

impl std::ops::Deref for Durable {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.0
    }
}

/// Changes to one table, in source order.
pub struct Changes {
    pub layout: Arc<Layout>,
    pub ops: Vec<Op>,
    /// As far as the engine knows, the target has no key that the source lacks, and so none of a row that is inserted.
    pub is_exact: bool,
}

/// Blocks of whole rows in a format of `COPY`, which can be read more than once.
pub trait Blocks: Sync {
    fn read(&self) -> Box<dyn Iterator<Item = io::Result<Bytes>> + Send>;
}

/// Rows that a job has read, as they are at the writer's position. For a keyless table they are all that it reads.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub layout: &'a Layout,
    pub format: Format,
    pub blocks: &'a dyn Blocks,
    /// The columns to write into the rows that the target has, if any of them differs that is no stamp.
    pub updates: &'a [usize],
    /// Whether to insert the rows that it lacks.
    pub inserts: bool,
    /// Whether it is expected to lack them all.
    pub fresh: bool,
    /// The sink [watches](Sink::watch_if_empty) the table, and no load since then has had any of these keys.
    pub is_new: bool,
    /// How many [ranges of keys](Sink::ranges_a_worker) they are from, one after another and each with about as many.
    pub ranges: usize,
    /// How many connections may write them.
    pub workers: usize,
    pub prune: Prune<'a>,
}

/// Which of a keyless table's other rows a [`Load`] deletes. A table with a key is pruned by [`Op::Delete`] instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prune<'a> {
    Nothing,
    All,
    /// Those that meet a condition, in PostgreSQL's SQL, on the source's names for the columns.
    Matching(&'a str),
}

impl<'a> Load<'a> {
    /// Rows of text that are only to be compared, unless the other fields say more.
    pub fn of(layout: &'a Layout, blocks: &'a dyn Blocks) -> Self {
        Self {
            layout,
            format: Format::Text,
            blocks,
            updates: &[],
            inserts: false,
            fresh: false,
            is_new: false,
            ranges: 1,
            workers: 1,
            prune: Prune::Nothing,
        }
    }

    /// Those of the [`updates`](Self::updates) that decide whether a row differs.
    pub fn compared(&self) -> Vec<usize> {
        self.updates.iter().copied().filter(|&index| !self.layout.columns[index].is_stamp()).collect()
    }
}

/// The rows of each block, for blocks in the text format.
pub fn rows_of(blocks: &dyn Blocks, layout: &Layout) -> impl Iterator<Item = Result<Vec<Row>, Error>> + Send + use<> {
    let width = layout.columns.len();
    blocks.read().map(move |block| {
        let block =
            block.map_err(|error| Error::new(ErrorKind::Unavailable, format!("could not read the spool: {error}")))?;
        Ok(block.split_inclusive(|&byte| byte == b'\n').map(|line| copy::parse_text(line, width)).collect())
    })
}

/// A target's record of the syncs that write its tables, as the engine last stored it.
#[derive(Clone, Debug, Default)]
pub struct WriterRecord {
    /// It grows with each replacement. Zero, with no text, if there has been none.
    pub version: i64,
    /// JSON in ASCII.
    pub text: String,
    /// The replication slots of the target's own database, if it can be a source.
    pub slots: Vec<String>,
}

/// Where a sink is, and what opens it.
#[derive(Clone)]
pub struct Access<'a> {
    pub address: &'a str,
    /// The contents of the sync's secret: a password, or a service account's key.
    pub secret: Option<&'a str>,
    /// Where it may keep temporary files.
    pub spool_dir: &'a std::path::Path,
    pub meter: Meter,
}

/// A target. [`write`](Self::write) and [`load`](Self::load) add to one transaction, which `commit` ends; the other
/// methods are called between transactions. No row that it is given has a value that the target
/// can't hold: the [`Transform`](datasync_schema::Transform) has seen to that. It reads and clears only the rows that are in
/// a layout's [scope](datasync_schema::RowScope).
///
/// `write` and `commit_async` may return before the target is done, provided that if it then fails, every later call does.
#[async_trait]
pub trait Sink: Send {
    /// What it turned out to be.
    fn kind(&self) -> SinkKind;

    /// Its dialect, for questions that don't depend on its address.
    fn dialect(&self) -> Box<dyn Dialect> {
        self.kind().dialect("")
    }

    fn limits(&self) -> Limits;

    /// The most that `op` can add to a commit, at a sink that has a [`Capacity`].
    fn weigh(&self, _layout: &Layout, op: &Op) -> Weight {
        Weight { cells: 0, bytes: op.size() }
    }

    /// Makes this the sync's only writer, and gives the checkpoint, if there is one. `epoch` grows with each claim.
    async fn fence(&mut self, sync: &str, epoch: i64) -> Result<Checkpoint, Error>;

    /// Ends the present session of another sync, whose next commit then fails as if a later sidecar had claimed it.
    async fn interrupt(&mut self, sync: &str) -> Result<(), Error>;

    /// Removes the checkpoint of a sync that no longer exists, and whatever else was its alone. It creates nothing.
    async fn forget(&mut self, sync: &str) -> Result<(), Error>;

    /// Removes the record of writers, which is empty at `version`, at a sink whose sidecar can always make it again.
    async fn drop_writers(&mut self, _version: i64) -> Result<(), Error> {
        Ok(())
    }

    /// It creates nothing, and may be called before [`fence`](Self::fence).
    async fn writers(&mut self) -> Result<WriterRecord, Error>;

    /// Stores the next version of the record, if `version` is still the latest. If that is in doubt, it says no.
    async fn replace_writers(&mut self, version: i64, text: &str) -> Result<bool, Error>;

    /// Those of `tables` that a crash of the target may have emptied without undoing the checkpoint.
    async fn emptied_tables(&mut self, _tables: &[&Name]) -> Result<Vec<Name>, Error> {
        Ok(Vec::new())
    }

    /// The tables of the same [families](Name::family) as `names`, taken to be empty, and the target's own types.
    async fn describe(&mut self, names: &[&Name]) -> Result<Target, Error>;

    /// With a `source_id`, only the rows that have it count.
    async fn has_rows(&mut self, table: &TargetTable, source_id: Option<&str>) -> Result<bool, Error>;

    /// Carries out a plan's alterations. It may be called again for the same plan, and then repeats nothing.
    async fn alter(&mut self, plan: i64, alters: &[Alter]) -> Result<(), Error>;

    /// For each table, gives the keys of the updates that found no row and had too few values to make one. A key too
    /// many does no harm. A sink with a [`Capacity`] gets a second batch before a commit only if a layout changes.
    async fn write(&mut self, batch: Vec<Changes>) -> Result<Vec<Vec<Row>>, Error>;

    /// The same, but it waits for the target, and after [`ErrorKind::RowRefused`] nothing of the batch is written and the
    /// transaction goes on. At a sink with a [`Capacity`] that error may come with the commit, which then undoes all.
    async fn try_write(&mut self, batch: Vec<Changes>) -> Result<Vec<Vec<Row>>, Error> {
        self.write(batch).await
    }

    /// Whether [`load`](Self::load) takes rows of this layout in the binary format.
    fn takes_binary(&self, layout: &Layout) -> bool;

    /// How many ranges of a large table's keys to load side by side for each of `copy_workers`. Zero keeps the keys in order.
    fn ranges_a_worker(&self, _layout: &Layout) -> usize {
        0
    }

    /// Closes the connections that it keeps for loads alone.
    fn end_loads(&mut self) {}

    /// At a sink that [bills scans](Limits::bills_scans), says whether the table is empty. If so, it notes the keys that
    /// the stream writes there until [`end_watch`](Self::end_watch), so that a first copy needn't look for them.
    async fn watch_if_empty(&mut self, _layout: &Layout) -> Result<bool, Error> {
        Ok(false)
    }

    fn end_watch(&mut self, _table: &Name) {}

    /// Gives the number of rows that differed. After an error, the transaction has been rolled back. It is alone in its
    /// transaction and can be repeated, so a sink may commit a large one in pieces, under the last checkpoint.
    async fn load(&mut self, load: Load<'_>) -> Result<u64, Error>;

    /// The next keys of a table in the target's own order, which needn't be the source's.
    async fn scan_keys(&mut self, layout: &Layout, after: Option<&[String]>, limit: usize) -> Result<Vec<Row>, Error>;

    /// How the target differs from those of `rows` that it doesn't have as they are. They have a key.
    async fn compare(&mut self, layout: &Layout, rows: &[Row]) -> Result<Vec<Difference>, Error>;

    /// The same for any number of rows. It lists the `most` first that differ, and counts the others.
    async fn compare_all(&mut self, load: Load<'_>, most: usize) -> Result<Comparison, Error> {
        let mut comparison = Comparison::default();
        let mut blocks = rows_of(load.blocks, load.layout).peekable();
        while blocks.peek().is_some() {
            let piece = compare::next_piece(&mut blocks)?;
            if piece.is_empty() {
                continue;
            }
            for Difference { row, indexes } in self.compare(load.layout, &piece).await? {
                comparison.add(&piece[row], indexes, most);
            }
        }
        Ok(comparison)
    }

    /// Shows `visit` the rows of a range as lines of PostgreSQL's `COPY`, and says whether it can.
    async fn read_range(
        &mut self,
        _layout: &Layout,
        _range: KeyRange<'_>,
        _visit: &mut (dyn for<'r> FnMut(&'r [u8]) + Send),
    ) -> Result<bool, Error> {
        Ok(false)
    }

    /// Holds all the rows of a table against the target's [present](datasync_schema::RowScope::present) ones, with
    /// no key, and lists some of those that differ, up to `most`.
    async fn compare_keyless(&mut self, load: Load<'_>, most: usize) -> Result<Tally, Error>;

    /// Ends the transaction, and returns only once it and the checkpoint are stored for good.
    async fn commit_durably(&mut self, checkpoint: Checkpoint) -> Result<(), Error>;

    /// The same without waiting for the disk, at a sink that allows [`Limits::durable_interval`]. A crash of the target may undo
    /// it, checkpoint and all, until the next `commit_durably` or `fence`.
    async fn commit_async(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        self.commit_durably(checkpoint).await
    }
}

impl dyn Sink {
    pub async fn claim(&mut self, sync: &str, epoch: i64) -> Result<Durable, Error> {
        self.fence(sync, epoch).await.map(Durable)
    }

    pub async fn commit(&mut self, checkpoint: Checkpoint) -> Result<Durable, Error> {
        self.commit_durably(checkpoint).await.map(|()| Durable(checkpoint))
    }
}
