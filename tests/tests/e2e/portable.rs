//! What must hold on every kind of sink, or on all but PostgreSQL.

mod bad_values;
mod derived;
mod dry_run;
mod keys;
mod leaving;
mod names;
mod rows;
mod selection;
mod values;
mod verify;
