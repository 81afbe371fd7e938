//! The level of capture that the tests run at, which `CAPTURE` chooses.

use crate::process::output;
use crate::{Database, program};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    Library,
    Triggers,
    Polling,
}

/// The level that a [`Setup`](crate::Setup) installs.
pub fn capture() -> Capture {
    match std::env::var("CAPTURE").as_deref() {
        Ok("library" | "") | Err(_) => Capture::Library,
        Ok("triggers") => Capture::Triggers,
        Ok("polling") => Capture::Polling,
        Ok(other) => panic!("CAPTURE is {other}, not library, triggers or polling"),
    }
}

impl Capture {
    /// Installs at this level, as `scripts/stage` does in its template. Without the library, the catalog belongs to
    /// `master`, who is no superuser and has the rights of the tables' owner.
    #[track_caller]
    pub fn install(self, database: &Database) {
        if self == Self::Library {
            return database.run("CREATE EXTENSION datasync");
        }
        if database.count("pg_roles WHERE rolname = 'master'") == 0 {
            database
                .run("CREATE ROLE master LOGIN CREATEROLE REPLICATION IN ROLE postgres, pg_signal_backend, pg_monitor");
        }
        output(program("datasync").args(["install", "--source", &database.conninfo_as("master")]));
        if self == Self::Triggers {
            database.run("SELECT datasync.attach_triggers()");
        }
    }
}
