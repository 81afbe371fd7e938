//! Safe wrappers around the parts of the server that pgrx doesn't cover.
//!
//! Every function here must be called on the backend's thread, inside a transaction, which is how PostgreSQL calls
//! the extension. A server error unwinds as a panic, and the abort that follows releases whatever was held.

mod error_encoding;
pub mod lookup;
pub mod report;
pub mod scan;

pub mod spi;
pub mod text;
pub mod trigger;
pub mod version;

use std::ffi::CStr;

use pgrx::pg_sys;

pub use self::error_encoding::preserve_error_encoding;

const PG_PUBLICATION_REL: u32 = 6106;

/// Runs `work` with the settings under which the server prints SQL that means the same in any session.
pub fn with_plain_output<T>(work: impl FnOnce() -> T) -> T {
    const SETTINGS: [(&CStr, &CStr); 7] = [
        (c"search_path", c"pg_catalog, pg_temp"),
        (c"quote_all_identifiers", c"off"),
        (c"standard_conforming_strings", c"on"),
        (c"DateStyle", c"ISO"),
        (c"IntervalStyle", c"postgres"),
        (c"extra_float_digits", c"3"),
        (c"jit", c"off"),
    ];
    with_settings(&SETTINGS, work)
}

/// The same, with values printed and read as in the sidecar's sessions.
pub fn with_stream_output<T>(work: impl FnOnce() -> T) -> T {
    const SETTINGS: [(&CStr, &CStr); 5] = [
        (c"TimeZone", c"UTC"),
        (c"bytea_output", c"hex"),
        (c"lc_monetary", c"C"),
        (c"xmloption", c"content"),
        (c"array_nulls", c"on"),
    ];
    with_plain_output(|| with_settings(&SETTINGS, work))
}

/// Whatever `work` sets is undone too.
pub fn with_settings<T>(settings: &[(&CStr, &CStr)], work: impl FnOnce() -> T) -> T {
    // SAFETY: this is what a function's SET clause does; an abort pops the nest level if `work` fails.
    let level = unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            let context = pg_sys::GucContext::PGC_USERSET;
            let source = pg_sys::GucSource::PGC_S_SESSION;
            let action = pg_sys::GucAction::GUC_ACTION_SAVE;
            pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false);
        }
        level
    };
    let result = work();
    // SAFETY: `level` is the innermost nest level again, as `work` returned normally.
    unsafe { pg_sys::AtEOXact_GUC(false, level) };
    result
}

/// Runs `work` with the table locked for reading, unless that would mean waiting.
pub fn if_unlocked<T>(relid: u32, work: impl FnOnce() -> T) -> Option<T> {
    // SAFETY: any OID may be locked.
    let locked = unsafe { pg_sys::ConditionalLockRelationOid(relid.into(), pg_sys::AccessShareLock as _) };
    locked.then(|| {
        let result = work();
        unlock(relid);
        result
    })
}

/// Gives up one hold of a read lock.
pub fn unlock(relid: u32) {
    // SAFETY: releasing a lock that isn't held only logs a warning.
    unsafe { pg_sys::UnlockRelationOid(relid.into(), pg_sys::AccessShareLock as _) };
}

/// Takes a table out of a publication, by the OID of its row in `pg_publication_rel`. `ALTER PUBLICATION` would lock the
/// whole publication until the commit, which can deadlock two applications' migrations.
pub fn unpublish(membership: u32) {
    let row = pg_sys::ObjectAddress { classId: PG_PUBLICATION_REL.into(), objectId: membership.into(), objectSubId: 0 };
    // SAFETY: this is what dropping the table does to that row, and one that is gone is an error.
    unsafe {
        pg_sys::performDeletion(&row, pg_sys::DropBehavior::DROP_RESTRICT, pg_sys::PERFORM_DELETION_INTERNAL as _);
        pg_sys::CommandCounterIncrement();
    }
}

/// The 64-bit id of the transaction, if it has written anything.
pub fn current_xid() -> Option<u64> {
    // SAFETY: it only reads the backend's own state.
    Some(unsafe { pg_sys::GetTopFullTransactionIdIfAny() }.value).filter(|&xid| xid != 0)
}

/// The pointers in a server `List`.
///
/// # Safety
/// `list` must be null or a list of pointers to `T`.
pub unsafe fn pointers<T>(list: *mut pg_sys::List) -> Vec<*mut T> {
    // SAFETY: a list that isn't null has `length` cells, which the caller says hold pointers.
    unsafe {
        let Some(list) = list.as_ref() else { return Vec::new() };
        std::slice::from_raw_parts(list.elements, list.length as usize)
            .iter()
            .map(|cell| cell.ptr_value.cast())
            .collect()
    }
}

/// `node` as a `T`, if it has the tag.
///
/// # Safety
/// `node` must be null or a node that outlives `'a`, and `T` must be the struct that goes with `tag`.
pub unsafe fn downcast<'a, T>(node: *const pg_sys::Node, tag: pg_sys::NodeTag) -> Option<&'a T> {
    // SAFETY: every node starts with its tag, which says what it is.
    unsafe { node.as_ref().filter(|node| node.type_ == tag).map(|_| &*node.cast()) }
}

/// Runs `work` with a fresh snapshot, which sees this transaction's own work, as the active one.
pub fn with_snapshot<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the server copies the snapshot, and the copy lives until it is popped below, or by an abort.
    unsafe {
        pg_sys::CommandCounterIncrement();
        pg_sys::PushActiveSnapshot(pg_sys::GetLatestSnapshot());
    }
    let result = work();
    // SAFETY: `work` returned normally, so ours is the top snapshot again.
    unsafe { pg_sys::PopActiveSnapshot() };
    result
}
