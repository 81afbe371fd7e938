//! Keeps the text of errors whole in a database that isn't in UTF-8.
//!
//! pgrx catches each error that the server raises under us, reads it as UTF-8, unwinds, and raises what it read. The
//! server calls its context callbacks both times, so ours notes the texts the first time and puts them back the second.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};

use pgrx::pg_sys;

unsafe extern "C-unwind" {
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
}

thread_local! {
    /// The message, detail and hint of the last error.
    static NOTED: Cell<[Option<CString>; 3]> = const { Cell::new([None, None, None]) };
}

/// Runs the body of a function that the server calls, and that may raise an error with a name or a value in it.
pub fn preserve_error_encoding<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the entry is in the caller's memory context, which outlasts the call. If `work` unwinds, it stays on the
    // stack for pgrx's raise, and whoever catches that resets the stack.
    unsafe {
        if pg_sys::GetDatabaseEncoding() == super::text::UTF8 {
            return work();
        }
        let previous = pg_sys::error_context_stack;
        let entry = pg_sys::palloc(size_of::<pg_sys::ErrorContextCallback>()).cast::<pg_sys::ErrorContextCallback>();
        entry.write(pg_sys::ErrorContextCallback {
            previous,
            callback: Some(restore_texts),
            arg: std::ptr::null_mut(),
        });
        pg_sys::error_context_stack = entry;
        let result = work();
        pg_sys::error_context_stack = previous;
        result
    }
}

unsafe extern "C-unwind" fn restore_texts(_: *mut c_void) {
    // SAFETY: the server calls this while it has an error to copy, which it won't do into the error's own context.
    let mut texts = unsafe {
        let context = pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
        let data = pg_sys::CopyErrorData();
        let own = |text: *mut c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_owned());
        let read = [(*data).message, (*data).detail, (*data).hint].map(own);
        pg_sys::FreeErrorData(data);
        pg_sys::MemoryContextSwitchTo(context);
        read
    };
    let noted = NOTED.take();
    let setters = [errmsg_internal, errdetail_internal, errhint];
    for ((was, now), set) in noted.into_iter().zip(&mut texts).zip(setters) {
        let is_misread = |was: &CString| {
            was.to_str().is_err()
                && now.as_ref().is_some_and(|now| now.as_bytes().starts_with(was.to_string_lossy().as_bytes()))
        };
        if let Some(was) = was.filter(is_misread) {
            // SAFETY: a context callback may set the error's texts, and the format takes one string.
            unsafe { set(c"%s".as_ptr(), was.as_ptr()) };
            *now = Some(was);
        }
    }
    NOTED.set(texts);
}
