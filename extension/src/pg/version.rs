//! What differs between the server's major versions. No other module asks which one it is built for.

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag};

use super::{downcast, text};

/// Whether a publication can send stored generated columns.
pub const STREAMS_GENERATED: bool = cfg!(feature = "pg18");

/// The text of a `String` node.
///
/// # Safety
/// `node` must be null or a node.
pub unsafe fn string_value(node: *const pg_sys::Node) -> Option<String> {
    // SAFETY: the struct goes with the tag, which also says that the value is a string.
    unsafe {
        #[cfg(feature = "pg14")]
        let string = downcast::<pg_sys::Value>(node, NodeTag::T_String)?.val.str_;
        #[cfg(not(feature = "pg14"))]
        let string = downcast::<pg_sys::String>(node, NodeTag::T_String)?.sval;
        text::from_c(string)
    }
}

/// Whether a command is `SET EXPRESSION`, which 17 brought.
pub fn sets_expression(command: &pg_sys::AlterTableCmd) -> bool {
    #[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
    let known = None;
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    let known = Some(pg_sys::AlterTableType::AT_SetExpression);
    Some(command.subtype) == known
}

/// Has the stream work out afresh which tables are published, from this statement on.
///
/// On 14 it remembers that of each table until a publication changes, so a table that it has heard of stays silent once
/// it is attached, and goes on streaming once it is detached. An invalidation is in the WAL, in order, and locks nothing.
pub fn partitions_changed() {
    if cfg!(feature = "pg14") {
        // SAFETY: it only queues a message about a system catalog.
        unsafe { pg_sys::CacheInvalidateCatalog(super::PG_PUBLICATION_REL.into()) };
    }
}

/// The record of a setting that every server has.
pub fn setting(name: &CStr) -> *mut pg_sys::config_generic {
    // SAFETY: the server's array has that many settings, each with a name. `find_option` raises rather than give null.
    unsafe {
        #[cfg(any(feature = "pg14", feature = "pg15"))]
        return *std::slice::from_raw_parts(pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions() as usize)
            .iter()
            .find(|setting| CStr::from_ptr((***setting).name) == name)
            .expect("every server has it");
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        pg_sys::find_option(name.as_ptr(), false, false, pgrx::PgLogLevel::ERROR as _)
    }
}
