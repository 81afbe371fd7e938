//! PgBouncer in front of a cluster.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, output, print_log_on_failure};
use crate::{Database, program, stage, until};

pub struct Pooler {
    _process: Process,
    home: TempDir,
}

impl Pooler {
    /// `settings` are lines for its section of the configuration, such as `pool_mode = transaction`.
    #[track_caller]
    pub fn start(database: &Database, settings: &str) -> Self {
        let (home, cluster) = (stage::scratch(), database.cluster());
        let (own, theirs, port) = (home.path().display(), cluster.socket_directory().display(), cluster.port());
        let configuration = format!(
            "[databases]\n* = host={theirs} port={port}\n\
             [pgbouncer]\nlisten_port = 5432\nunix_socket_dir = {own}\nauth_type = trust\nauth_file = {own}/users\n{settings}\n"
        );
        for (name, contents) in [("pool.ini", configuration.as_str()), ("users", "\"postgres\" \"\"\n")] {
            fs::write(home.path().join(name), contents).expect("write the pooler's file");
            stage::give_to_server(&home.path().join(name));
        }
        stage::give_to_server(home.path());
        let mut command = stage::as_server(stage::isolated("pgbouncer".into()));
        command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin").arg(home.path().join("pool.ini"));
        let process = Process::spawn(command, &home.path().join("log"), Signal::KILL);
        let pooler = Self { _process: process, home };
        until("the pooler to listen", || pooler.socket().exists());
        pooler
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.home.path().join(".s.PGSQL.5432")
    }

    pub fn conninfo(&self, database: &Database) -> String {
        format!("host={} port=5432 user=postgres dbname={}", self.home.path().display(), database.name())
    }

    /// What one of its other clients gets for a query.
    #[track_caller]
    pub fn value(&self, database: &Database, sql: &str) -> String {
        output(program("psql").args(["-XAt", &self.conninfo(database), "-c", sql])).trim().to_owned()
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        print_log_on_failure("pooler log", &self.home.path().join("log"));
    }
}
