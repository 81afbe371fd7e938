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
