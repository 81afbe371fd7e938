//! The datasync extension: captures DDL in its own transaction, and answers for the SQL API where that needs the
//! planner. The SQL objects are declared by hand in `sql/`; `functions` holds what they call.

mod caller;
mod capture;
mod catalog;
mod commit;
mod dry_run;
mod functions;
mod home;
mod identity;
mod journal;
mod live;
mod pg;
mod seal;
mod walsender;

pgrx::pg_module_magic!();

/// pgrx unwinds for each error that the server raises under us, and its hook would add a backtrace to that as to a panic.
#[pgrx::pg_guard]
extern "C-unwind" fn _PG_init() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.payload().is::<pgrx::pg_sys::panic::CaughtError>() {
            usual(panic);
        }
    }));
}
