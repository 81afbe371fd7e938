//! Adjusts the sidecar's own walsender: it is no synchronous standby, and it writes many messages at once.
//!
//! Left alone, a walsender makes a system call for each row. Gathering its output clears a backlog of bulk inserts 1.6
//! times as fast: see `docs/performance.md`.
//!
//! Rows stay in the server's own send buffer, in order. All that changes is that the flush after each is put off, until
//! there are many, or some time has passed, or a keepalive follows. None is left behind: a walsender that runs out of WAL
//! sends a keepalive unless its client has acknowledged everything, which a client that lacks rows has not.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use pgrx::pg_sys;

const MOST_BYTES: usize = 64 << 10;
const LONGEST: Duration = Duration::from_millis(2);
/// The server asks for a flush after each WAL record, and reading the clock for each would take 4% of its time.
const FLUSHES_A_CLOCK: u32 = 16;

/// `PQcommMethods` of `libpq/libpq.h`, which is the same in every supported version.
#[derive(Clone, Copy)]
#[repr(C)]
struct Methods {
    comm_reset: unsafe extern "C" fn(),
    flush: unsafe extern "C" fn() -> c_int,
    flush_if_writable: unsafe extern "C" fn() -> c_int,
    is_send_pending: unsafe extern "C" fn() -> bool,
    putmessage: unsafe extern "C" fn(c_char, *const u8, usize) -> c_int,
    putmessage_noblock: unsafe extern "C" fn(c_char, *const u8, usize),
}

unsafe extern "C" {
    static mut PqCommMethods: *const Methods;
    static am_walsender: bool;
}

/// The server's methods, and ours around them.
static METHODS: OnceLock<[Methods; 2]> = OnceLock::new();

/// Output whose flush has been put off.
#[derive(Clone, Copy)]
struct Held {
    since: Instant,
    bytes: usize,
    /// How many the server has asked for.
    flushes: u32,
}

impl Held {
    fn new() -> Self {
        Self { since: Instant::now(), bytes: 0, flushes: 0 }
    }

    fn is_due(&self) -> bool {
        self.bytes >= MOST_BYTES || (self.flushes.is_multiple_of(FLUSHES_A_CLOCK) && self.since.elapsed() >= LONGEST)
    }
}

thread_local! {
    static HELD: Cell<Option<Held>> = const { Cell::new(None) };
}

/// Keeps this walsender out of synchronous replication, in which `*` would match it. It works its priority out from its
/// own copy of the list of standbys, and one without a priority neither counts as a standby nor releases a commit. The
/// value outranks the configuration file, so a reload leaves it, and no other process sees it.
pub fn stand_aside() {
    let context = pg_sys::GucContext::PGC_SIGHUP;
    let source = pg_sys::GucSource::PGC_S_OVERRIDE;
    // SAFETY: it sets a setting that every server has, for this process alone.
    unsafe {
        if am_walsender {
            pg_sys::SetConfigOption(c"synchronous_standby_names".as_ptr(), c"".as_ptr(), context, source);
        }
    }
}

/// It lasts for the session, and does nothing in one that isn't a walsender.
pub fn gather_output() {
    // SAFETY: only the backend's thread uses these globals. The table that is installed is static, and the library is
    // never unloaded.
    unsafe {
        if am_walsender {
            let server = *PqCommMethods;
            let wrap = || [server, Methods { flush_if_writable, is_send_pending, putmessage_noblock, ..server }];
            PqCommMethods = &METHODS.get_or_init(wrap)[1];
        }
    }
}

fn server() -> &'static Methods {
    &METHODS.get().expect("they are set before they are installed")[0]
}

// A server error may jump over these three, so they own nothing that needs dropping.

unsafe extern "C" fn putmessage_noblock(kind: c_char, body: *const u8, size: usize) {
    // SAFETY: the server passes `size` bytes, and its own methods get what it passed.
    unsafe {
        let is_data = kind as u8 == b'd' && size > 0 && *body == b'w';
        // While the socket is full, the server must go on waiting for it.
        let held = HELD.get().or_else(|| (!(server().is_send_pending)()).then(Held::new));
        HELD.set(held.filter(|_| is_data).map(|held| Held { bytes: held.bytes + size, ..held }));
        (server().putmessage_noblock)(kind, body, size);
    }
}

unsafe extern "C" fn flush_if_writable() -> c_int {
    HELD.set(HELD.get().map(|held| Held { flushes: held.flushes + 1, ..held }).filter(|held| !held.is_due()));
    if HELD.get().is_some() {
        return 0;
    }
    // SAFETY: it is called just where the server would have called it.
    unsafe { (server().flush_if_writable)() }
}

unsafe extern "C" fn is_send_pending() -> bool {
    // SAFETY: it is called just where the server would have called it.
    HELD.get().is_none() && unsafe { (server().is_send_pending)() }
}
