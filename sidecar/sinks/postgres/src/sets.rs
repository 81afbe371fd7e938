//! Turns one table's changes into statements, without touching the target.
//!
//! They are cut down to their net effect on each row, and written as sets: deletes, changes of key, updates, inserts.

use bytes::Bytes;
use datasync_connect::Value;
use datasync_schema::Row;
use datasync_schema::copy::{self, BINARY_HEADER, BINARY_TRAILER, Format};
use datasync_sink::{Changes, Effect, Layout, Op, net_by};

use crate::arrays::{self, FEW};
use crate::binary::{self, Encoding};
use crate::sql::{Input, Table};

/// Inserts repay the start of a `COPY` from this many rows or bytes on.
const COPY_FROM: usize = 200;
const COPY_FROM_BYTES: usize = 1 << 20;
pub const COPY_BLOCK: usize = 128 * 1024;

/// The changes of several tables, with the statements for each.
pub struct Batch {
    pub changes: Vec<Changes>,
    pub sets: Vec<Sets>,
}

impl Batch {
    pub fn of(changes: Vec<Changes>) -> Self {
        Self { sets: changes.iter().map(|changes| Sets::of(&changes.layout, &changes.ops, false)).collect(), changes }
    }

    pub fn may_miss(&self) -> bool {
        self.sets.iter().any(|sets| sets.may_miss)
    }

    /// Whether all its statements can be sent at once, with none left to follow from what the target says.
    pub fn needs_no_answer(&self) -> bool {
        self.sets.iter().flat_map(|sets| &sets.statements).all(|statement| statement.images.is_empty())
    }
}

pub struct Sets {
    pub statements: Vec<Statement>,
    /// They come last.
    pub inserts: Vec<Insert>,
    /// Whether an update that finds no row would have too few values to make one.
    pub may_miss: bool,
}

pub struct Statement {
    pub sql: String,
    pub values: Vec<Value>,
    pub rows: usize,
    /// The new rows of an update that doesn't insert those that it misses.
    pub images: Vec<Row>,
    /// It only counts the rows that it finds, which takes about 7% less time. Otherwise it answers as a [`lookup`] does.
    pub only_counts: bool,
}

impl Statement {
    fn new(sql: String, values: Vec<Value>, rows: usize) -> Self {
        Self { sql, values, rows, images: Vec::new(), only_counts: false }
    }

    /// The images of the rows that weren't found, from a [`lookup`]'s answer.
    pub fn unmatched(&self, found: Option<Vec<i32>>) -> Vec<&Row> {
        let Some(found) = found else { return Vec::new() };
        let mut unmatched: Vec<_> = self.images.iter().map(Some).collect();
        found.into_iter().for_each(|index| unmatched[index as usize - 1] = None);
        unmatched.into_iter().flatten().collect()
    }
}

pub enum Insert {
    Copy(String, Vec<Bytes>),
    Plain(Statement),
}

impl Sets {
    /// If `careful`, they look for a row that already has a new key, instead of leaving that to a unique index.
    pub fn of(layout: &Layout, ops: &[Op], careful: bool) -> Self {
        let table = Table::new(layout);
        let careful = !layout.key.is_empty() && !layout.appends() && (careful || !table.refuses_duplicates());
        let inserted = ops.iter().map(|op| if let Op::Insert(row) = op { Some(row) } else { None });
        if let Some(rows) = inserted.collect::<Option<Vec<_>>>().filter(|_| !careful) {
            return Self { statements: Vec::new(), inserts: inserts(&table, &rows), may_miss: false };
        }

        let (cleared, effects) = net_by(layout, Some(&table.matched()), ops);
        let mut deletes = Vec::new();
        let mut moves = Vec::new();
        let mut updates = Vec::new();
        let mut new = Vec::new();
        for effect in &effects {
            match (&effect.origin, &effect.image) {
                (_, None) => deletes.push(effect),
                (None, Some(image)) if !careful => new.push(image),
                (Some(_), _) if effect.moved && !layout.key.is_empty() => moves.push(effect),
                _ => updates.push(effect),
            }
        }
        if !careful {
            // Rows that are near in the key's index are mostly near in the table too.
            deletes.sort_unstable_by(|a, b| a.origin.cmp(&b.origin));
            updates.sort_unstable_by(|a, b| a.origin.cmp(&b.origin));
        }
        let statements = [
            cleared.then(|| {
                statement(&table, &[], Input::default(), |_| {
                    format!("DELETE FROM {} t WHERE {}", table.only, table.own())
                })
            }),
            (!deletes.is_empty()).then(|| delete(&table, &deletes)),
            (careful && !moves.is_empty()).then(|| vacate(&table, &moves)),
            (!moves.is_empty()).then(|| update(&table, &moves, true)),
            (!updates.is_empty()).then(|| update(&table, &updates, false)),
        ];
        let statements: Vec<_> = statements.into_iter().flatten().collect();
        let may_miss = !statements.iter().flat_map(|statement| &statement.images).all(Row::is_whole);
        Self { statements, inserts: inserts(&table, &new), may_miss }
    }
}

fn images<'e>(effects: &[&'e Effect]) -> impl Iterator<Item = &'e Row> + Clone {
    effects.iter().filter_map(|effect| effect.image.as_ref())
}

/// `sql` makes its text of the query that gives the rows.
fn statement(table: &Table, effects: &[&Effect], input: Input, sql: impl FnOnce(&str) -> String) -> Statement {
    let layout = table.layout;
    let all = || table.encodings(layout.indexes());
    let mut arrays = if input.values { arrays::columns(images(effects), all()) } else { Vec::new() };
    if input.origins {
        let encodings = if layout.key.is_empty() { all() } else { table.encodings(layout.key.iter().copied()) };
        arrays.extend(arrays::columns(effects.iter().filter_map(|effect| effect.origin.as_ref()), encodings));
    }
    arrays.extend(input.masks.then(|| arrays::masks(images(effects))));
    let sql = sql(&table.unnest(input, effects.len(), &arrays));
    Statement::new(sql, arrays, effects.len())
}

fn delete(table: &Table, effects: &[&Effect]) -> Statement {
    let input = Input { origins: true, ..Input::default() };
    statement(table, effects, input, |rows| table.delete(&table.pairing(rows, input)))
}

/// Deletes the rows that have the new keys of `moves` and aren't moving themselves.
fn vacate(table: &Table, moves: &[&Effect]) -> Statement {
    let input = Input { values: true, origins: true, masks: false };
    statement(table, moves, input, |rows| {
        let mut pairing = table.pairing(rows, Input::default());
        pairing.on += &format!(" AND NOT EXISTS (SELECT FROM u other WHERE {})", table.same_key("other", true));
        table.delete(&pairing)
    })
}

fn update(table: &Table, effects: &[&Effect], moving: bool) -> Statement {
    let layout = table.layout;
    let count = effects.len();
    let masks = !images(effects).all(Row::is_whole);
    let input = Input { values: true, origins: moving || layout.key.is_empty(), masks };
    let mut indexes: Vec<usize> = layout.indexes().filter(|index| moving || !layout.key.contains(index)).collect();
    // A new row may meet an older one of its key.
    indexes.extend(table.respellable().filter(|_| !moving && effects.iter().any(|effect| effect.origin.is_none())));
    if count <= FEW && !masks && !layout.key.is_empty() {
        return statement(table, effects, input, |rows| {
            let pairing = table.pairing(rows, input);
            // It sees the table as it was before the update, which a trigger may have kept from a row that is there.
            let missing =
                table.insert(&format!("u WHERE NOT EXISTS (SELECT FROM {} t WHERE {})", table.only, pairing.on));
            format!("{} {missing}", table.update(&pairing, &indexes, moving))
        });
    }
    let mut only_counts = false;
    let statement = statement(table, effects, input, |rows| {
        let pairing = table.pairing(rows, input);
        let in_place = table.update_in_place(&pairing, &indexes).filter(|_| !input.origins);
        only_counts = in_place.is_some();
        match in_place {
            Some(update) => format!("WITH {} {update}", pairing.with),
            None => format!("{} {}", table.update(&pairing, &indexes, moving), found(count)),
        }
    });
    Statement { images: images(effects).cloned().collect(), only_counts, ..statement }
}

/// Gives the indexes of those of `rows` whose keys the target has, unless it has them all.
pub fn lookup(table: &Table, rows: &[Row]) -> Statement {
    let input = Input { origins: true, ..Input::default() };
    let keys: Vec<Row> = rows.iter().map(|row| table.layout.key_of(row)).collect();
    let values = arrays::columns(keys.iter(), table.encodings(table.layout.key.iter().copied()));
    let pairing = table.pairing(&table.unnest(input, rows.len(), &values), input);
    Statement::new(format!("{} {}", table.update(&pairing, &[], false), found(rows.len())), values, rows.len())
}

fn found(count: usize) -> String {
    format!("SELECT ARRAY(SELECT ordinal FROM done) WHERE (SELECT count(*) FROM done) <> {count}")
}

/// In binary as far as the rows allow, and the rest as text.
pub fn inserts(table: &Table, rows: &[&Row]) -> Vec<Insert> {
    let is_many =
        |rows: &[&Row]| rows.len() >= COPY_FROM || rows.iter().map(|row| row.size()).sum::<usize>() >= COPY_FROM_BYTES;
    let copy = |format, rows: &[&Row]| is_many(rows).then(|| table.copy(format)).flatten();
    let layout = table.layout;
    let encodings: Option<Vec<_>> = layout.indexes().map(|index| Encoding::of(layout, index)).collect();
    let mut inserts = Vec::new();
    let mut others = Vec::new();
    let rows = match encodings.zip(copy(Format::Binary, rows)) {
        Some((encodings, sql)) => {
            let blocks =
                blocks(rows, |row, block| others.extend((!binary::put_row(&encodings, row, block)).then_some(row)));
            let [header, trailer] = [BINARY_HEADER, BINARY_TRAILER].map(|frame| [Bytes::from_static(frame)]);
            inserts.push(Insert::Copy(sql, header.into_iter().chain(blocks).chain(trailer).collect()));
            &others
        }
        None => rows,
    };
    if let Some(sql) = copy(Format::Text, rows) {
        inserts.push(Insert::Copy(sql, blocks(rows, copy::put_text).collect()));
    } else if !rows.is_empty() {
        let values = arrays::columns(rows.iter().copied(), table.encodings(layout.indexes()));
        let from = format!("({}) u", table.unnest(Input { values: true, ..Input::default() }, rows.len(), &values));
        inserts.push(Insert::Plain(Statement::new(table.insert(&from), values, rows.len())));
    }
    inserts
}

fn blocks<'r>(rows: &[&'r Row], mut put: impl FnMut(&'r Row, &mut Vec<u8>)) -> impl Iterator<Item = Bytes> {
    let mut rows = rows.iter().peekable();
    std::iter::from_fn(move || {
        let mut block = rows.peek().map(|_| Vec::with_capacity(COPY_BLOCK + COPY_BLOCK / 8))?;
        while let Some(row) = rows.next_if(|_| block.len() < COPY_BLOCK) {
            put(row, &mut block);
        }
        Some(block.into())
    })
}
