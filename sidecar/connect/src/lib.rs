//! Connections to PostgreSQL that behave as psql's do, with every setting pinned that could change a value's text.
//!
//! SQL and replication connections take the same path: `options` applies the defaults, `attempt` goes through the
//! hosts, `socket` and `tls` open a stream, `auth` logs in and `session` pins the settings. Only then does a SQL
//! connection pass to `tokio-postgres`, in `handover`. A `pipeline` gets the socket back from it for a while, as a `loan`.

mod attempt;
mod auth;
mod cancel;
mod connection;
mod encoding;
mod environment;
mod error;
mod handover;
mod inbox;
mod loan;
mod options;
mod outbox;
mod passfile;
mod pipeline;
mod pooler;
mod replication;
mod service;
mod session;
mod socket;
mod tls;
mod value;
mod wire;

pub use cancel::Canceller;
pub use connection::{Connection, connect, connect_in};
pub use encoding::Storable;
pub use environment::Environment;
pub use error::{Error, may_pass};
pub use pipeline::{Answers, Failure, Pipeline};
pub use replication::{CopyReader, CopyWriter, Replication};
pub use value::Value;
