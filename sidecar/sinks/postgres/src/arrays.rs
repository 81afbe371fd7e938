//! Rows as one array parameter for each column. A lone row goes as plain values, which the server takes faster.

use std::error::Error;

use bytes::{BufMut, BytesMut};
use datasync_connect::Parameter;
use datasync_schema::{Cell, Row};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::binary::Encoding;

/// An array in the binary format, so that values need no quoting and no check of their own.
#[derive(Debug)]
pub struct Array {
    encoding: Encoding,
    length: i32,
    elements: Vec<u8>,
}

impl Array {
    fn new(encoding: Encoding) -> Self {
        Self { encoding, length: 0, elements: Vec::new() }
    }

    fn push(&mut self, cell: Cell) -> Option<()> {
        self.length += 1;
        self.encoding.put(cell, &mut self.elements)
    }

    pub fn size(&self) -> usize {
        self.elements.len()
    }

    pub fn parameter(&self) -> Parameter<'_> {
        let (array, element) = self.encoding.types();
        (self, if self.length == 1 { element } else { array })
    }
}

impl ToSql for Array {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        if let Some((size, value)) = self.elements.split_first_chunk().filter(|_| self.length == 1) {
            out.put_slice(value);
            return Ok(if i32::from_be_bytes(*size) < 0 { IsNull::Yes } else { IsNull::No });
        }
        let (dimensions, may_have_nulls, lower_bound) = (1, 1, 1);
        for field in [dimensions, may_have_nulls, self.encoding.types().1.oid().cast_signed(), self.length, lower_bound]
        {
            out.put_i32(field);
        }
        out.put_slice(&self.elements);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// An array for each column of `rows`: in its encoding if all its values take that, and otherwise of text.
pub fn columns<'a>(rows: impl Iterator<Item = &'a Row> + Clone, mut encodings: Vec<Encoding>) -> Vec<Array> {
    loop {
        let mut arrays: Vec<Array> = encodings.iter().copied().map(Array::new).collect();
        let mut is_done = true;
        for row in rows.clone() {
            for ((cell, array), encoding) in row.cells().zip(&mut arrays).zip(&mut encodings) {
                if array.push(cell).is_none() && *encoding != Encoding::Text {
                    (*encoding, is_done) = (Encoding::Text, false);
                }
            }
        }
        if is_done {
            return arrays;
        }
    }
}

/// For each row, a string with `k` for each cell that is kept.
pub fn masks<'a>(rows: impl Iterator<Item = &'a Row>) -> Array {
    let mut array = Array::new(Encoding::Text);
    for row in rows {
        let mask: Vec<u8> = row.cells().map(|cell| if cell == Cell::Keep { b'k' } else { b'-' }).collect();
        array.push(Cell::Text(&mask));
    }
    array
}
