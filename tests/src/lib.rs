//! The end-to-end harness: throwaway PostgreSQL clusters, a sidecar process, and a sync between two databases.
//!
//! Most tests need only [`Setup`] and the [`Rig`] that it makes:
//!
//! ```no_run
//! let rig = datasync_tests::Setup::new("CREATE TABLE book (id int PRIMARY KEY, title text)").start();
//! rig.source.run("INSERT INTO book VALUES (1, 'Emma')");
//! rig.converge();
//! ```
//!
//! Everything panics on failure, at the caller's line, and prints the logs on the way out. Servers and sidecars
//! are tied to the *thread* that starts them and die with it, so start them from the test's own thread.

pub mod bigquery;
mod capture;
mod case;
mod certificate;
mod cluster;
mod compare;
mod database;
mod link;
mod load;
pub mod manual;
mod message;
mod pooler;
mod process;
pub mod receiver;
mod rig;
mod session;
mod setup;
mod sidecar;
mod sink;
pub mod spanner;
mod stage;
mod target;
mod wait;

pub use bigquery::BigQuery;
pub use capture::{Capture, capture};
pub use case::Case;
pub use certificate::{Authority, Identity};
pub use cluster::{Cluster, ClusterBuilder};
pub use database::Database;
pub use link::Link;
pub use load::Load;
pub use message::{Message, statements_in};
pub use pooler::Pooler;
pub use process::processor_time;
pub use rig::Rig;
pub use session::{Row, Session, identifier, literal};
pub use setup::Setup;
pub use sidecar::Sidecar;
pub use sink::{AnyTarget, Sink};
pub use spanner::Spanner;
pub use stage::{NEWEST, OLDEST, RELEASED, install_extension, major, program};
pub use target::Target;
pub use wait::{PATIENCE, until, until_ok};
