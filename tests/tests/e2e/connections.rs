//! Connections and the replication stream, used as libraries. psql is the judge of what a connection string means.

mod login;
mod pipeline;
mod session;
mod stream;
mod tls;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use datasync_connect::{Environment, Replication, connect_in};
use datasync_conninfo::Conninfo;
use datasync_tests::{PATIENCE, major, program};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const HOME_FILES: [(&str, &str); 5] = [
    ("PGPASSFILE", ".pgpass"),
    ("PGSERVICEFILE", ".pg_service.conf"),
    ("PGSSLROOTCERT", ".postgresql/root.crt"),
    ("PGSSLCERT", ".postgresql/postgresql.crt"),
    ("PGSSLKEY", ".postgresql/postgresql.key"),
];

/// Runs a future from a test's thread. Tasks that it spawns go on running afterwards.
#[track_caller]
fn run<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await }).expect("gave up waiting")
}

/// Someone with a home directory and an environment, who connects by psql, by SQL and for replication.
struct Client {
    home: TempDir,
    variables: Vec<(String, String)>,
    /// Gives the one value that tells connections apart.
    query: &'static str,
}

impl Client {
    fn asking(query: &'static str) -> Self {
        let mut client = Self { home: tempfile::tempdir().unwrap(), variables: Vec::new(), query };
        client.set("HOME", &client.path(""));
        client.set("PGSYSCONFDIR", &client.path("etc"));
        client
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    fn environment(&self) -> Environment {
        self.variables.iter().cloned().collect()
    }

    fn path(&self, name: &str) -> String {
        self.home.path().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a private file under the home directory, and gives its path.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::create_dir_all(self.home.path().join(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self.chmod(name, 0o600);
        self.path(name)
    }

    fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn by_psql(&self, text: &str) -> Result<String, String> {
        let mut psql = program("psql");
        // Before 15, psql takes its home directory from the user database, so it is told where each file is.
        if major() < 15 {
            psql.envs(HOME_FILES.map(|(variable, name)| (variable, self.path(name))));
        }
        let done = psql.args(["-XwAt", "-d", text, "-c", self.query]).envs(self.variables.clone()).output().unwrap();
        let printed = |bytes| String::from_utf8(bytes).unwrap().trim_end().to_owned();
        if done.status.success() { Ok(printed(done.stdout)) } else { Err(printed(done.stderr)) }
    }

    /// The answer on a SQL connection, which a replication connection must share.
    #[track_caller]
    fn by_datasync(&self, text: &str) -> Result<String, String> {
        let conninfo = Conninfo::parse_or_dbname(text).map_err(|error| error.to_string())?;
        let environment = self.environment();
        let sql = run(async {
            let connection = connect_in(&environment, &conninfo, &[]).await?;
            Ok(connection.query_one(self.query, &[]).await?.get::<_, String>(0))
        });
        let replication = run(async {
            let mut connection = Replication::connect_in(&environment, &conninfo, &[]).await?;
            connection.query("IDENTIFY_SYSTEM").await?;
            Ok(connection.query(self.query).await?[0][0].clone().unwrap())
        });
        let [sql, replication] =
            [sql, replication].map(|outcome: Result<_, datasync_connect::Error>| outcome.map_err(|e| e.to_string()));
        assert_eq!(sql, replication, "{text}");
        sql
    }

    #[track_caller]
    fn gets(&self, text: &str, answer: &str) {
        assert_eq!(self.by_psql(text).as_deref(), Ok(answer), "psql: {text}");
        assert_eq!(self.by_datasync(text).as_deref(), Ok(answer), "{text}");
    }

    /// psql fails too, and our error holds `cause` and no password.
    #[track_caller]
    fn fails(&self, text: &str, cause: &str) {
        self.by_psql(text).expect_err(&format!("psql: {text}"));
        let error = self.by_datasync(text).expect_err(text);
        assert!(error.contains(cause) && !error.contains("hunter") && !error.contains('\n'), "{text}: {error}");
    }
}
