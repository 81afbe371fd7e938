//! Index scans of the `datasync` catalog that see the latest committed rows and take no predicate locks.
//!
//! SQL would read under the application's snapshot, which may be old, and under SERIALIZABLE its predicate locks would
//! make unrelated migrations fail. The server takes none for a scan under `SnapshotAny`, so that is used, and each row
//! is then tested against a fresh snapshot.

use std::ffi::{CStr, c_int};
use std::ops::ControlFlow;

use pgrx::{IntoDatum, pg_sys};
use serde::de::DeserializeOwned;

use super::text;

/// A value for an index's leading columns.
#[derive(Clone, Copy)]
pub enum Key<'a> {
    Int(i32),
    Big(i64),
    Oid(u32),
    Text(&'a str),
}

/// A view of the database as it is now, with this transaction's own work. [`super::spi::read`] shares it.
pub struct Latest {
    schema: pg_sys::Oid,
    snapshot: pg_sys::Snapshot,
}

/// A row, for as long as the scan stays on it.
pub struct Tuple {
    tuple: pg_sys::HeapTuple,
    table: pg_sys::Relation,
}

impl Latest {
    pub fn with<T>(work: impl FnOnce(&Self) -> T) -> T {
        super::with_snapshot(|| {
            // SAFETY: there is an active snapshot, which outlives `work`; a missing schema is an error.
            let (schema, snapshot) =
                unsafe { (pg_sys::get_namespace_oid(c"datasync".as_ptr(), false), pg_sys::GetActiveSnapshot()) };
            work(&Self { schema, snapshot })
        })
    }

    /// Visits the rows that match `keys`, from the index's end backwards, until `visit` breaks.
    pub fn scan<T>(&self, index: &CStr, keys: &[Key], mut visit: impl FnMut(&Tuple) -> ControlFlow<T>) -> Option<T> {
        self.scan_all(
            index,
            keys,
            |tuple, is_visible| if is_visible { visit(tuple) } else { ControlFlow::Continue(()) },
        )
    }

    /// Whether the last row that matches `keys` is from a transaction that had yet to end when this view was taken.
    pub fn is_last_unsettled(&self, index: &CStr, keys: &[Key]) -> bool {
        let is_unsettled = |row: &Tuple, is_visible: bool| {
            // SAFETY: the scan holds the tuple, whose header is that of a heap's, and the snapshot is a live MVCC one.
            let is_open =
                unsafe { pg_sys::XidInMVCCSnapshot((*(*row.tuple).t_data).t_choice.t_heap.t_xmin, self.snapshot) };
            ControlFlow::Break(!is_visible && is_open)
        };
        self.scan_all(index, keys, is_unsettled) == Some(true)
    }

    /// Like `scan`, but `visit` gets all rows, and is told whether each is visible. Only those may be read.
    fn scan_all<T>(
        &self,
        index: &CStr,
        keys: &[Key],
        mut visit: impl FnMut(&Tuple, bool) -> ControlFlow<T>,
    ) -> Option<T> {
        let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        // SAFETY: the table and its index stay open and locked for the scan, there are no more keys than index columns
        // (which the slice checks), and a tuple is only lent to `visit` while the scan holds its buffer.
        unsafe {
            let index_oid = pg_sys::get_relname_relid(index.as_ptr(), self.schema);
            assert!(index_oid != pg_sys::InvalidOid, "index {index:?} of the datasync catalog is missing");
            let table = pg_sys::table_open(pg_sys::IndexGetRelation(index_oid, false), lock);
            let index = pg_sys::index_open(index_oid, lock);
            let definition = &*(*index).rd_index;
            let columns = &definition.indkey.values.as_slice(definition.indnatts as usize)[..keys.len()];
            let mut keys: Vec<_> = keys.iter().zip(columns).map(|(key, &column)| key.on(column)).collect();
            let any = &raw mut pg_sys::SnapshotAnyData;
            let scan = pg_sys::systable_beginscan_ordered(table, index, any, keys.len() as c_int, keys.as_mut_ptr());
            let satisfies = (*(*table).rd_tableam).tuple_satisfies_snapshot.expect("a table can test visibility");
            let found = loop {
                let tuple = pg_sys::systable_getnext_ordered(scan, pg_sys::ScanDirection::BackwardScanDirection);
                if tuple.is_null() {
                    break None;
                }
                let visible = pg_sys::ffi::pg_guard_ffi_boundary(|| satisfies(table, (*scan).slot, self.snapshot));
                if let ControlFlow::Break(found) = visit(&Tuple { tuple, table }, visible) {
                    break Some(found);
                }
            };
            pg_sys::systable_endscan_ordered(scan);
            pg_sys::index_close(index, lock);
            pg_sys::table_close(table, lock);
            found
        }
    }

    /// The last matching row.
    pub fn last<T: DeserializeOwned>(&self, index: &CStr, keys: &[Key]) -> Option<T> {
        self.scan(index, keys, |tuple| ControlFlow::Break(tuple.parse()))
    }

    /// What `read` makes of each matching row, in the index's order.
    pub fn map<T>(&self, index: &CStr, keys: &[Key], mut read: impl FnMut(&Tuple) -> T) -> Vec<T> {
        let mut all = Vec::new();
        self.scan::<()>(index, keys, |tuple| {
            all.push(read(tuple));
            ControlFlow::Continue(())
        });
        all.reverse();
        all
    }
}

impl Key<'_> {
    /// A scan key that holds the table's `column` equal to this.
    pub(super) fn on(self, column: i16) -> pg_sys::ScanKeyData {
        let (equal, value) = match self {
            Self::Int(value) => (pg_sys::F_INT4EQ, value.into_datum()),
            Self::Big(value) => (pg_sys::F_INT8EQ, value.into_datum()),
            Self::Oid(value) => (pg_sys::F_OIDEQ, Some(value.into())),
            Self::Text(value) => (pg_sys::F_TEXTEQ, text::to_server(value).into_datum()),
        };
        let mut key = pg_sys::ScanKeyData::default();
        let value = value.expect("a key isn't null");
        // SAFETY: it fills in the struct, with a function that takes the value's type.
        unsafe { pg_sys::ScanKeyInit(&mut key, column, pg_sys::BTEqualStrategyNumber as _, equal.into(), value) };
        key
    }
}

impl Tuple {
    /// The row, read through JSON.
    pub fn parse<T: DeserializeOwned>(&self) -> T {
        // SAFETY: the tuple is of the open table, and `row_to_json` takes any row and gives `json`.
        let json = unsafe {
            let row = pg_sys::heap_copy_tuple_as_datum(self.tuple, (*self.table).rd_att);
            text::from_datum(pg_sys::OidFunctionCall1Coll(pg_sys::F_ROW_TO_JSON_RECORD.into(), pg_sys::InvalidOid, row))
        };
        text::from_json(&json)
    }

    /// An `integer` or `oid` column, without the cost of reading the rest. It is zero if it is null.
    pub fn int(&self, column: &CStr) -> i32 {
        // SAFETY: the tuple is of the open table; a wrong name gives a null, and the datum isn't followed.
        unsafe {
            let description = (*self.table).rd_att;
            let mut is_null = false;
            let number = pg_sys::SPI_fnumber(description, column.as_ptr());
            pg_sys::SPI_getbinval(self.tuple, description, number, &mut is_null).value() as i32
        }
    }

    /// Deletes the row, which nobody else may be updating.
    pub fn delete(&self) {
        // SAFETY: the tuple is of the open table, and its pointer is copied before the call.
        unsafe {
            let mut tid = (*self.tuple).t_self;
            pg_sys::simple_heap_delete(self.table, &mut tid);
        }
    }
}
