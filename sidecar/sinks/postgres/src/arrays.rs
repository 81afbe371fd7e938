//! Rows as one array parameter for each column. A column with one value throughout goes as just that, which the server takes faster.

use bytes::{Buf, Bytes};
use datasync_connect::Value;
use datasync_schema::{Cell, Row};

use crate::binary::Encoding;

/// The dimensions, whether it may have NULLs, the elements' type, their number, and the lower bound.
type Header = [i32; 5];

/// A statement for this many rows takes longer to plan, or to wait for, than to run. Its text mustn't vary with their values.
pub const FEW: usize = 16;

/// An array in the binary format, so that values need no quoting and no check of their own.
struct Array<'a> {
    encoding: Encoding,
    length: usize,
    /// The first cell, for as long as all are like it. Then it is in `bytes` only once.
    only: Option<Cell<'a>>,
    /// Room for the header, and then the elements.
    bytes: Vec<u8>,
}

impl<'a> Array<'a> {
    fn new(encoding: Encoding) -> Self {
        Self { encoding, length: 0, only: None, bytes: vec![0; size_of::<Header>()] }
    }

    fn push(&mut self, cell: Cell<'a>) -> Option<()> {
        if self.only == Some(cell) {
            self.length += 1;
            return Some(());
        }
        self.spell_out();
        self.only = (self.length == 0).then_some(cell);
        self.length += 1;
        self.encoding.put(cell, &mut self.bytes)
    }

    fn spell_out(&mut self) {
        if self.only.take().is_some() {
            let first = size_of::<Header>()..self.bytes.len();
            (1..self.length).for_each(|_| self.bytes.extend_from_within(first.clone()));
        }
    }

    fn finish(mut self) -> Value {
        let (array, element) = self.encoding.types();
        if self.only.is_some() && !(2..=FEW).contains(&self.length) {
            let mut bytes = Bytes::from(self.bytes).slice(size_of::<Header>()..);
            return Value { ty: element, bytes: (bytes.get_i32() >= 0).then_some(bytes) };
        }
        self.spell_out();
        let header: Header = [1, 1, element.oid().cast_signed(), self.length as i32, 1];
        self.bytes[..size_of::<Header>()].copy_from_slice(header.map(i32::to_be_bytes).as_flattened());
        Value { ty: array, bytes: Some(self.bytes.into()) }
    }
}

/// An array for each column of `rows`: in its encoding if all its values take that, and otherwise of text.
pub fn columns<'a>(rows: impl Iterator<Item = &'a Row> + Clone, mut encodings: Vec<Encoding>) -> Vec<Value> {
    loop {
        let mut arrays: Vec<Array> = encodings.iter().copied().map(Array::new).collect();
        let mut is_done = true;
        for row in rows.clone() {
            for ((cell, array), encoding) in row.cells().zip(&mut arrays).zip(&mut encodings) {
                if array.push(cell).is_none() && *encoding != Encoding::Text {
                    *encoding = Encoding::Text;
                    is_done = false;
                }
            }
        }
        if is_done {
            return arrays.into_iter().map(Array::finish).collect();
        }
    }
}

/// For each row, a string with `k` for each cell that is kept.
pub fn masks<'a>(rows: impl Iterator<Item = &'a Row>) -> Value {
    let mask = |row: &Row| row.cells().map(|cell| if cell == Cell::Keep { b'k' } else { b'-' }).collect();
    let masks: Vec<Vec<u8>> = rows.map(mask).collect();
    let mut array = Array::new(Encoding::Text);
    for mask in &masks {
        array.push(Cell::Text(mask));
    }
    array.finish()
}
