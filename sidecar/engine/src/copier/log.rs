//! What the stream has done to a table that a job's chunks may not have seen.

use std::io;

use bytes::BytesMut;
use datasync_schema::copy::{self, Format};
use datasync_schema::{Row, UNSTREAMED};
use datasync_sink::{Effect, Layout, Op, net};
use datasync_source::chunk::BLOCK;
use datasync_source::{Snapshot, Spool};
use foldhash::{HashMap, HashSet};

use super::report::{Body, Chunk, Rows};

pub struct Log {
    /// No later chunk's snapshot is older than this, so what it sees needn't be kept.
    floor: Snapshot,
    ops: Vec<(u32, Op)>,
    size: usize,
    limit: usize,
}

/// What the stream has done to a chunk's rows since they were read.
#[derive(Default)]
pub struct Overtaken {
    /// The keys of rows that couldn't be brought forward.
    pub refetch: Vec<Row>,
    /// The keys of the rows that it has written.
    pub rewritten: HashSet<Row>,
    /// Of a table with a `where_clause`, those rows whose keys were found at the target. They are to go if they don't meet it.
    pub doubtful: Vec<Row>,
}

impl Log {
    pub fn new(floor: Snapshot, limit: usize) -> Self {
        Self { floor, ops: Vec::new(), size: 0, limit }
    }

    /// Gives false if the log is full.
    pub fn add(&mut self, xid: u32, op: &Op) -> bool {
        if !self.floor.sees(xid) {
            self.size += op.size();
            self.ops.push((xid, op.detached()));
        }
        self.size <= self.limit
    }

    pub fn is_filling(&self) -> bool {
        self.size > self.limit / 2
    }

    /// Lets go of what `snapshot` sees, as no later chunk will have missed that.
    pub fn forget_seen(&mut self, snapshot: Snapshot) {
        self.floor = snapshot;
        self.ops.retain(|(xid, _)| !self.floor.sees(*xid));
        self.size = self.ops.iter().map(|(_, op)| op.size()).sum();
    }

    /// Makes `chunk` what it would be if it were read now, as far as the stream hasn't written that already. Its rows
    /// have the `indexes` of `layout`, and are `whole` if they are all the table's.
    ///
    /// If it `is_gathered`, a row may have been read before or after any of the operations. Only those that leave it its key
    /// can then be applied. With any other, the stream writes the row whole, or it is read again.
    pub fn bring_forward(
        &mut self,
        chunk: &mut Chunk,
        layout: &Layout,
        indexes: &[usize],
        whole: bool,
        is_gathered: bool,
        spool: Spool,
    ) -> io::Result<Overtaken> {
        self.forget_seen(chunk.snapshot.clone());
        let (_, effects) = net(layout, self.ops.iter().map(|(_, op)| op));
        if self.ops.is_empty() {
            return Ok(Default::default());
        }
        let present: HashSet<Row> =
            effects.iter().filter_map(|effect| Some(layout.key_of(effect.image.as_ref()?))).collect();
        let mut out = Rewrite { spool, block: BytesMut::new() };
        let mut refetch = Vec::new();
        let mut doubtful = Vec::new();
        match &mut chunk.body {
            Body::Absent { keys, lost, scanned } => {
                keys.retain(|key| !present.contains(key));
                lost.extend(
                    effects.iter().filter_map(|effect| effect.origin.clone()).filter(|key| !present.contains(key)),
                );
                // The target mustn't hear of any other key, which may be that of a row that is left out.
                if layout.filter.is_some() {
                    let scanned: HashSet<&Row> = scanned.iter().collect();
                    lost.retain(|key| scanned.contains(key));
                    let images = effects.iter().filter_map(|effect| effect.image.clone());
                    doubtful.extend(images.filter(|image| scanned.contains(&layout.key_of(image))));
                }
            }
            Body::Rows { rows, .. } if layout.key.is_empty() => {
                *rows = recount(rows, &effects, indexes.len(), whole, out)?
            }
            Body::Rows { rows, format } => {
                let narrow = layout.narrowed(indexes);
                let is_provisional = layout.derived.iter().any(|it| it.is_provisional);
                let key: Vec<_> =
                    narrow.key.iter().map(|&index| (index, narrow.columns[index].source_type.oid)).collect();
                let mut fates: HashMap<Row, Option<&Row>> =
                    effects.iter().filter_map(|effect| Some((effect.origin.clone()?, effect.image.as_ref()))).collect();
                for (_, op) in
                    self.ops.iter().filter(|(_, op)| is_gathered && !matches!(op, Op::Update { old: None, .. }))
                {
                    fates.extend(op.old_row().into_iter().chain(op.new_row()).map(|row| (layout.key_of(row), None)));
                }
                each_row(rows, *format, |row| {
                    let text = (*format == Format::Text).then(|| copy::parse_text(row, indexes.len()));
                    let origin = text.as_ref().map(|text| narrow.key_of(text)).or_else(|| copy::binary_key(row, &key));
                    let Some(fate) = origin.and_then(|origin| fates.get(&origin)) else {
                        return out.put(|block| block.extend_from_slice(row));
                    };
                    // The stream has written a row that is whole, and deleted one that is gone.
                    match (fate.map(|image| image.pick(indexes)).filter(|image| !image.is_whole()), text) {
                        (Some(image), _) if is_provisional && image.cells().any(|cell| cell == UNSTREAMED) => {
                            refetch.push(narrow.key_of(&image));
                        }
                        (Some(image), Some(text)) => return out.put(|block| copy::put_text(&image.over(&text), block)),
                        (Some(image), None) => refetch.push(narrow.key_of(&image)),
                        (None, _) => {}
                    }
                    Ok(())
                })?;
                *rows = out.finish()?;
            }
        }
        Ok(Overtaken { refetch, rewritten: present, doubtful })
    }
}

/// The rows of a keyless table, with as many of each as there are now.
fn recount(rows: &Rows, effects: &[Effect], width: usize, whole: bool, mut out: Rewrite) -> io::Result<Rows> {
    // How many more of each row there are, and whether it is among those that the job reads.
    let mut more: HashMap<&Row, (i64, bool)> = HashMap::default();
    for (row, count) in effects.iter().flat_map(|effect| [(&effect.origin, -1), (&effect.image, 1)]) {
        row.iter().for_each(|row| more.entry(row).or_insert((0, whole)).0 += count);
    }
    // A row that was read has the stored values of generated columns, which a streamed one may lack.
    let streamed = more.keys().next().copied();
    let as_streamed = |read: Row| match streamed {
        Some(like) => {
            read.cells().zip(like.cells()).map(|(cell, like)| if like == UNSTREAMED { like } else { cell }).collect()
        }
        None => read,
    };
    each_row(rows, Format::Text, |row| {
        if let Some((count, is_read)) = more.get_mut(&as_streamed(copy::parse_text(row, width))) {
            *is_read = true;
            if *count < 0 {
                *count += 1;
                return Ok(());
            }
        }
        out.put(|block| block.extend_from_slice(row))
    })?;
    for (row, (count, _)) in more.into_iter().filter(|(_, (_, is_read))| *is_read) {
        (0..count).try_for_each(|_| out.put(|block| copy::put_text(row, block)))?;
    }
    out.finish()
}

fn each_row(rows: &Rows, format: Format, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut blocks = rows.0.read();
    while let Some(block) = blocks.next()? {
        let mut rest = &block[..];
        while let Some(row) = format.split(&mut rest) {
            visit(row)?;
        }
    }
    Ok(())
}

struct Rewrite {
    spool: Spool,
    block: BytesMut,
}

impl Rewrite {
    fn put(&mut self, write: impl FnOnce(&mut BytesMut)) -> io::Result<()> {
        write(&mut self.block);
        if self.block.len() >= BLOCK { self.spool.push(std::mem::take(&mut self.block).freeze()) } else { Ok(()) }
    }

    fn finish(mut self) -> io::Result<Rows> {
        if !self.block.is_empty() {
            self.spool.push(self.block.freeze())?;
        }
        Ok(Rows(self.spool))
    }
}

#[cfg(test)]
mod tests {
    use datasync_schema::Cell;

    use super::*;

    fn chunk_of(body: Body) -> Chunk {
        Chunk {
            body,
            count: 0,
            ranges: 1,
            snapshot: Snapshot::parse("10:10:").unwrap(),
            stamp: datasync_schema::Stamp::read_at(Default::default()),
            after: None,
            cursor: Default::default(),
            last: false,
            fresh: false,
            named: None,
        }
    }

    #[test]
    fn a_gathered_row_takes_only_the_changes_that_leave_it_its_key() {
        let column = datasync_schema::LayoutColumn::plain(1, "c", datasync_schema::Type::text());
        let layout = Layout { key: vec![0], columns: vec![column; 3], ..Layout::default() };
        let row =
            |text: &str| text.split(' ').map(|it| if it == "?" { Cell::Keep } else { Cell::of(Some(it)) }).collect();
        let mut log = Log::new(Snapshot::parse("10:10:").unwrap(), usize::MAX);
        let ops = [
            Op::Update { old: None, new: row("1 new ?") },
            Op::Update { old: Some(row("2 ? ?")), new: row("8 new ?") },
            Op::Insert(row("9 came went")),
            Op::Delete(row("9 ? ?")),
        ];
        assert!(ops.iter().all(|op| log.add(10, op)));
        let spool = || Spool::new(std::env::temp_dir().into(), 1000);
        let mut rows = spool();
        rows.push("1\told\tbig\n2\told\tbig\n3\told\tbig\n8\tnew\tbig\n9\tcame\twent\n".into()).unwrap();
        let mut chunk = chunk_of(Body::Rows { rows: Rows(rows), format: Format::Text });
        log.bring_forward(&mut chunk, &layout, &[0, 1, 2], true, true, spool()).unwrap();
        let Body::Rows { rows, .. } = chunk.body else { panic!("it is another chunk") };
        assert_eq!(rows.0.read().next().unwrap().unwrap(), "1\tnew\tbig\n3\told\tbig\n");
    }

    #[test]
    fn a_prune_deletes_what_the_source_lacks_now_and_no_more() {
        let (row, layout) = (|key: &str| Row::from_texts(&[key]), Layout { key: vec![0], ..Layout::default() });
        let snapshot = || Snapshot::parse("10:10:").unwrap();
        let mut log = Log::new(snapshot(), usize::MAX);
        let ops = [Op::Delete(row("deleted")), Op::Update { old: Some(row("moved")), new: row("back") }];
        assert!(ops.iter().all(|op| log.add(10, op)));
        let mut chunk =
            chunk_of(Body::Absent { keys: vec![row("stale"), row("back")], lost: Vec::new(), scanned: Vec::new() });
        log.bring_forward(&mut chunk, &layout, &[0], true, false, Spool::new(std::env::temp_dir().into(), 0)).unwrap();
        let Body::Absent { keys, lost, .. } = chunk.body else { panic!("it is another chunk") };
        assert_eq!((keys, lost), (vec![row("stale")], vec![row("deleted"), row("moved")]));
    }
}
