//! The event of the trigger that is calling.
//!
//! Our event triggers are in PL/pgSQL, which has the parse tree and no way to pass it on. It does put its state on the
//! server's stack of error contexts, where PL/pgSQL's debuggers find it too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};

use pgrx::pg_sys;

pub struct Trigger<'a> {
    pub event: &'a pg_sys::EventTriggerData,
    /// The innermost error context of the statement that fired it. Null for a client's own statement.
    pub context: *mut pg_sys::ErrorContextCallback,
}

/// The start of `PLpgSQL_execstate`, which is the same in every supported version.
#[repr(C)]
struct State {
    function: *const c_void,
    row_trigger: *const c_void,
    event_trigger: *const pg_sys::EventTriggerData,
}

/// `Dl_info` of `dlfcn.h`.
#[repr(C)]
struct Symbol {
    file: *const c_char,
    rest: [*const c_void; 3],
}

unsafe extern "C" {
    fn dladdr(address: *const c_void, symbol: *mut Symbol) -> c_int;
}

thread_local! {
    /// Whether each callback that has been met is PL/pgSQL's. Finding out reads all the symbols of its library.
    static KNOWN: RefCell<BTreeMap<*const c_void, bool>> = const { RefCell::new(BTreeMap::new()) };
}

fn is_of_plpgsql(entry: &pg_sys::ErrorContextCallback) -> bool {
    let Some(address) = entry.callback.map(|callback| callback as *const c_void) else { return false };
    let look_up = || {
        let mut symbol = Symbol { file: std::ptr::null(), rest: [std::ptr::null(); 3] };
        // SAFETY: it takes any address, and if it finds that in a library it gives the library's name.
        unsafe {
            dladdr(address, &raw mut symbol) != 0 && CStr::from_ptr(symbol.file).to_bytes().ends_with(b"/plpgsql.so")
        }
    };
    KNOWN.with_borrow_mut(|known| *known.entry(address).or_insert_with(look_up))
}

impl Trigger<'_> {
    /// That of the PL/pgSQL function that is calling, which must be an event trigger.
    pub fn calling() -> Self {
        // SAFETY: an entry is valid while it is on the stack. PL/pgSQL's others are there only while it compiles, which
        // runs no volatile function, so the innermost of its entries has the state of the function that is running.
        unsafe {
            let mut stack =
                std::iter::successors(pg_sys::error_context_stack.as_ref(), |entry| entry.previous.as_ref());
            let found = stack.find(|entry| is_of_plpgsql(entry)).and_then(|entry| {
                Some(Self {
                    event: entry.arg.cast::<State>().as_ref()?.event_trigger.as_ref()?,
                    context: entry.previous,
                })
            });
            found.expect("only an event trigger calls this")
        }
    }

    /// That of a function of the library that is an event trigger itself, as in the catalog of 0.1.0.
    pub fn of(call: pg_sys::FunctionCallInfo) -> Self {
        // SAFETY: the server passes a valid call, whose context is a node or null, and both outlive the trigger.
        unsafe {
            let event = super::downcast((*call).context, pg_sys::NodeTag::T_EventTriggerData);
            Self { event: event.expect("only an event trigger calls this"), context: pg_sys::error_context_stack }
        }
    }
}
