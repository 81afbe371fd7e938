//! The role and the search path of whoever calls the API, whose functions have their own of both.

use std::ffi::CStr;

use pgrx::pg_sys;

use crate::pg::{self, spi, text};

/// The `search_path` of every function of the API.
const OURS: &CStr = c"pg_catalog, pg_temp";

/// The session's role. The API has asked `datasync._caller` by now, which refuses a call that isn't that role's.
pub fn role() -> u32 {
    // SAFETY: it only reads the backend's own state.
    unsafe { pg_sys::GetOuterUserId() }.into()
}

/// Runs `work` as `role`, which can neither become another nor leave anything in the session.
pub fn as_role<T>(role: u32, work: impl FnOnce() -> T) -> T {
    let mut user = pg_sys::InvalidOid;
    let mut context = 0;
    // SAFETY: this is how the server runs an index's expressions as the table's owner. If `work` fails, the abort of
    // the transaction or subtransaction restores the user.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&raw mut user, &raw mut context);
        let restricted = pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION;
        pg_sys::SetUserIdAndSecContext(role.into(), context | restricted.cast_signed());
    }
    let result = work();
    // SAFETY: they are what the backend had before.
    unsafe { pg_sys::SetUserIdAndSecContext(user, context) };
    result
}

/// Runs a query with one parameter as `role`.
pub fn evaluate(role: u32, query: &str, parameter: &str, search_path: &str) -> Option<String> {
    let run = || pg::with_settings(&[(c"search_path", &text::to_c(search_path))], || spi::read(query, &[parameter]));
    as_role(role, || pg::with_stream_output(run))
}

/// Runs `work` with the caller's search path.
pub fn with_search_path<T>(work: impl FnOnce() -> T) -> T {
    pg::with_settings(&[(c"search_path", &search_path())], work)
}

/// The schemas on the caller's search path, as an array's text.
pub fn schemas() -> String {
    as_role(role(), || with_search_path(|| spi::read("SELECT pg_catalog.current_schemas(true)", &[])))
        .unwrap_or_default()
}

/// The innermost `search_path` that one of our functions has set aside.
fn search_path() -> std::ffi::CString {
    // SAFETY: the setting is a string, so each entry of its stack holds the earlier string, or null, until it is popped.
    unsafe {
        let mut entry = (*pg::version::setting(c"search_path")).stack;
        while let Some(saved) = entry.as_ref() {
            let prior = saved.prior.val.stringval;
            if !prior.is_null() && CStr::from_ptr(prior) != OURS {
                return CStr::from_ptr(prior).to_owned();
            }
            entry = saved.prev;
        }
    }
    OURS.to_owned()
}
