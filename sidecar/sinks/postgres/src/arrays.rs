//! Rows as one array parameter for each column. A lone row goes as plain values, which the server takes faster.

use bytes::{Buf, Bytes};
use datasync_connect::Value;
use datasync_schema::{Cell, Row};

use crate::binary::Encoding;

/// The dimensions, whether it may have NULLs, the elements' type, their number, and the lower bound.
type Header = [i32; 5];

/// Whether so many rows go as plain values.
pub fn is_lone(rows: usize) -> bool {
    rows == 1
}

/// An array in the binary format, so that values need no quoting and no check of their own.
struct Array {
    encoding: Encoding,
    length: usize,
    /// Room for the header, and then the elements.
    bytes: Vec<u8>,
}

impl Array {
    fn new(encoding: Encoding) -> Self {
        Self { encoding, length: 0, bytes: vec![0; size_of::<Header>()] }
    }

    fn push(&mut self, cell: Cell) -> Option<()> {
        self.length += 1;
        self.encoding.put(cell, &mut self.bytes)
    }

    fn finish(mut self) -> Value {
        let (array, element) = self.encoding.types();
        if is_lone(self.length) {
            let mut bytes = Bytes::from(self.bytes).slice(size_of::<Header>()..);
            return Value { ty: element, bytes: (bytes.get_i32() >= 0).then_some(bytes) };
        }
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
    let mut array = Array::new(Encoding::Text);
    for row in rows {
        let mask: Vec<u8> = row.cells().map(|cell| if cell == Cell::Keep { b'k' } else { b'-' }).collect();
        array.push(Cell::Text(&mask));
    }
    array.finish()
}
