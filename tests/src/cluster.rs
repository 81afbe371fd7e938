//! A throwaway PostgreSQL server.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, output, print_log_on_failure, read_log};
use crate::{Authority, Database, Identity, Session, identifier, literal, stage, until_ok};

/// Small and quick: a test's data needn't survive the machine.
const SETTINGS: &str = "
wal_level = logical
fsync = off
full_page_writes = off
shared_buffers = 16MB
max_wal_size = 1GB
max_connections = 50
max_prepared_transactions = 4
wal_init_zero = off
wal_writer_delay = 10ms
autovacuum = off
jit = off
log_checkpoints = off
log_line_prefix = '%m [%p] %q%a@%d '
";

/// Describes a [`Cluster`] that differs from the default.
#[derive(Default)]
#[must_use]
pub struct ClusterBuilder {
    settings: String,
    hba: String,
    files: Vec<(String, Vec<u8>)>,
    tcp: bool,
    initdb: Option<Vec<String>>,
    major: Option<u32>,
    is_installed: bool,
}

impl ClusterBuilder {
    /// Runs this version of PostgreSQL instead of the one under test. See [`OLDEST`](crate::OLDEST).
    pub fn version(mut self, major: u32) -> Self {
        self.major = Some(major);
        self
    }

    /// Adds a line to `postgresql.conf`.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name} = {}\n", literal(value));
        self
    }

    /// Adds lines to `pg_hba.conf`. They come after one that trusts `postgres` on the Unix socket, and before those
    /// that trust anyone there and ask for a SCRAM password over TCP.
    pub fn hba(mut self, lines: &str) -> Self {
        self.hba += &format!("{lines}\n");
        self
    }

    /// Puts a private file in the data directory.
    pub fn file(mut self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.files.push((name.to_owned(), contents.as_ref().to_owned()));
        self
    }

    /// Listens on a free port of 127.0.0.1 as well as on the Unix socket.
    pub fn tcp(mut self) -> Self {
        self.tcp = true;
        self
    }

    /// Offers TLS over TCP as `server`, and accepts the client certificates that `clients` issues.
    pub fn tls(self, server: &Identity, clients: &Authority) -> Self {
        self.tcp()
            .file("server.crt", &server.certificate)
            .file("server.key", &server.key)
            .file("clients.crt", clients.certificate())
            .setting("ssl", "on")
            .setting("ssl_ca_file", "clients.crt")
    }

    /// Runs `initdb` with these extra arguments. That is slower than cloning the template, but clones share one
    /// system identifier.
    pub fn initdb(mut self, arguments: &[&str]) -> Self {
        self.initdb = Some(arguments.iter().map(ToString::to_string).collect());
        self
    }

    /// Starts the server, and gives its database `source`, which has the extension already.
    #[track_caller]
    pub(crate) fn start_installed(mut self) -> Database {
        self.is_installed = true;
        self.start().existing("source")
    }

    #[track_caller]
    pub fn start(self) -> Cluster {
        let home = stage::scratch();
        stage::give_to_server(home.path());
        let major = self.major.unwrap_or_else(stage::major);
        self.make_data_directory(major, home.path());
        let mut server = Server { process: Mutex::new(None), major, port: 5432, home };
        // Another process can take a free port before the server binds it.
        for _ in 0..5 {
            if self.tcp {
                server.port = free_port();
            }
            if server.launch() {
                return Cluster(Arc::new(server));
            }
        }
        panic!("the server doesn't start");
    }

    fn make_data_directory(&self, major: u32, home: &Path) {
        let data = home.join("data");
        let template = if self.is_installed { stage::installed_template(major) } else { stage::template(major) };
        match &self.initdb {
            None => output(Command::new("cp").arg("-a").arg(template).arg(&data)),
            Some(arguments) => output(
                stage::server_program(major, "initdb")
                    .args(["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--wal-segsize=1"])
                    .args(arguments)
                    .arg(&data),
            ),
        };
        let listen = if self.tcp { "127.0.0.1" } else { "" };
        let sockets = literal(&home.to_string_lossy());
        let sockets = format!("listen_addresses = '{listen}'\nunix_socket_directories = {sockets}");
        configure(&data, &format!("{SETTINGS}{sockets}\n{}", self.settings));
        let hba = format!(
            "local all postgres trust\n{}local all all trust\nlocal replication all trust\n\
             host all all 127.0.0.1/32 scram-sha-256\n",
            self.hba
        );
        fs::write(data.join("pg_hba.conf"), hba).expect("write pg_hba.conf");
        for (name, contents) in &self.files {
            let path = data.join(name);
            let file = File::options().create(true).write(true).truncate(true).mode(0o600).open(&path);
            file.and_then(|mut file| file.write_all(contents)).expect("write a file for the server");
            stage::give_to_server(&path);
        }
    }
}

fn configure(data: &Path, lines: &str) {
    let conf = File::options().append(true).open(data.join("postgresql.conf"));
    conf.and_then(|mut conf| conf.write_all(lines.as_bytes())).expect("write the settings");
}

fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    listener.and_then(|listener| listener.local_addr()).expect("find a free port").port()
}

struct Server {
    // Declared before `home`, so that the server is gone before its files are.
    process: Mutex<Option<Process>>,
    major: u32,
    port: u16,
    home: TempDir,
}

impl Server {
    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log(&self) -> PathBuf {
        self.home.path().join("log")
    }

    /// Starts the server, and gives whether it came up.
    #[track_caller]
    fn launch(&self) -> bool {
        let mut command = stage::server_program(self.major, "postgres");
        command.arg("-D").arg(self.home.path().join("data")).args(["-p", &self.port.to_string()]);
        command.envs(Some(self.home.path().join("locales")).filter(|path| path.exists()).map(|path| ("LOCPATH", path)));
        let mut process = Process::spawn(command, &self.log(), Signal::QUIT);
        let up = until_ok("the server to accept connections", || match process.exit_status() {
            Some(_) => Ok(false),
            None => Session::open(self.home.path(), self.port, "postgres", "postgres").map(|_| true),
        });
        *self.process() = up.then_some(process);
        up
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        print_log_on_failure("server log", &self.log());
    }
}

/// A running server with the superuser `postgres`. It lives as long as any handle to it or to one of its databases.
#[derive(Clone)]
pub struct Cluster(Arc<Server>);

impl Cluster {
    /// Starts a server with `wal_level = logical`, on a Unix socket only.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// Creates a database.
    #[track_caller]
    pub fn database(&self, name: &str) -> Database {
        self.create(name, "")
    }

    /// Creates a database in an encoding, with the C locale unless that is UTF8.
    #[track_caller]
    pub fn database_in(&self, name: &str, encoding: &str) -> Database {
        match encoding {
            "UTF8" => self.database(name),
            _ => self.create(name, &format!("TEMPLATE template0 ENCODING {} LOCALE 'C'", literal(encoding))),
        }
    }

    #[track_caller]
    fn create(&self, name: &str, options: &str) -> Database {
        // Copying files spares writing the whole template to the WAL. Before 15 there is no other way.
        let strategy = if self.major() >= 15 { "STRATEGY FILE_COPY" } else { "" };
        self.existing("postgres").connect().run(&format!("CREATE DATABASE {} {options} {strategy}", identifier(name)));
        self.existing(name)
    }

    /// Makes `./datasync.so` this build's library, or takes it away, and ends the sessions that may have loaded another.
    #[track_caller]
    pub fn set_own_library(&self, is_there: bool) {
        let path = self.socket_directory().join("data/datasync.so");
        fs::remove_file(&path).ok();
        if is_there {
            std::os::unix::fs::symlink(stage::library(), path).expect("link the library");
        }
        let others =
            "pg_stat_activity WHERE backend_type IN ('client backend', 'walsender') AND pid <> pg_backend_pid()";
        self.existing("postgres").run(&format!("SELECT pg_terminate_backend(pid, 5000) FROM {others}"));
    }

    /// Compiles a locale such as `ja_JP` for this server alone, as `ja_JP.UTF-8`, and restarts it.
    pub fn add_locale(&self, name: &str) {
        let locales = self.0.home.path().join("locales");
        fs::create_dir_all(&locales).expect("make a directory for locales");
        output(Command::new("localedef").args(["-f", "UTF-8", "-i", name]).arg(locales.join(format!("{name}.UTF-8"))));
        output(Command::new("chmod").args(["-R", "a+rX"]).arg(locales));
        self.stop();
        self.restart();
    }

    /// A handle to a database that is made some other way.
    pub fn existing(&self, name: &str) -> Database {
        Database::new(self.clone(), name)
    }

    /// Starts a streaming replica that holds the physical slot `standby`, with these lines in its settings.
    #[track_caller]
    pub fn standby(&self, settings: &str) -> Self {
        let home = stage::scratch();
        stage::give_to_server(home.path());
        let data = home.path().join("data");
        output(
            stage::server_program(self.major(), "pg_basebackup")
                .args(["--write-recovery-conf", "--create-slot", "--slot=standby", "--checkpoint=fast", "--no-sync"])
                .args(["--dbname", &self.existing("postgres").conninfo(), "--pgdata"])
                .arg(&data),
        );
        let sockets = literal(&home.path().to_string_lossy());
        configure(&data, &format!("unix_socket_directories = {sockets}\n{settings}\n"));
        let server = Server { process: Mutex::new(None), major: self.major(), port: self.port(), home };
        assert!(server.launch(), "the standby doesn't start");
        Self(Arc::new(server))
    }

    /// The server's major version.
    pub fn major(&self) -> u32 {
        self.0.major
    }

    /// As [`program`](crate::program), of this server's version.
    pub fn program(&self, name: &str) -> Command {
        stage::program_of(self.major(), name)
    }

    pub fn socket_directory(&self) -> &Path {
        self.0.home.path()
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    pub fn log(&self) -> String {
        read_log(&self.0.log())
    }

    /// Shuts down as `pg_ctl stop` does.
    #[track_caller]
    pub fn stop(&self) {
        self.halt(Signal::INT);
    }

    /// Stops at once, without a checkpoint, so that the next start is a crash recovery.
    #[track_caller]
    pub fn crash(&self) {
        self.halt(Signal::QUIT);
    }

    /// Starts the server again, stopping it first if it is running.
    #[track_caller]
    pub fn restart(&self) {
        self.stop();
        assert!(self.0.launch(), "the server doesn't start again");
    }

    #[track_caller]
    fn halt(&self, signal: Signal) {
        let process = self.0.process().take();
        if let Some(mut process) = process {
            process.signal(signal);
            process.wait();
        }
    }
}
