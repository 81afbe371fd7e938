//! The settings of the whole process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datasync_conninfo::Conninfo;

/// What every part of the sidecar is given.
pub struct Options {
    pub source: Conninfo,
    pub spool_dir: Arc<Path>,
    pub secrets_dir: Option<PathBuf>,
    /// The names of the syncs to serve. If there are none, all are served.
    pub only: Vec<String>,
}

impl Options {
    pub fn serves(&self, sync: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == sync)
    }
}
