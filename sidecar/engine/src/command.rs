//! What the commands share that do one thing, and say how that went.

use datasync_connect::{Connection, connect};
use datasync_conninfo::Conninfo;

use crate::error::Error;
use crate::pg::{self, PgCatalog};

/// What a command prints, and whether it exits with 0.
pub struct Outcome {
    pub lines: Vec<String>,
    pub is_success: bool,
}

impl Outcome {
    pub fn success(lines: Vec<String>) -> Self {
        Self { lines, is_success: true }
    }
}

/// Why a command has failed, for a person.
pub struct Failure(pub String);

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self(message)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let hint = error.as_db_error().and_then(|db| db.hint()).map(|hint| format!("\n  {hint}")).unwrap_or_default();
        Self(format!("at the source: {}{hint}", datasync_connect::Error::from(error)))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.message)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Error::from(error).into()
    }
}

/// Runs `work` on a connection to `source`, which is the text of `--source`.
pub fn run(
    source: &str,
    work: impl AsyncFnOnce(&Connection, &Conninfo) -> Result<Outcome, Failure>,
) -> Result<Outcome, Failure> {
    let conninfo = Conninfo::parse_or_dbname(source).map_err(|error| format!("invalid --source: {error}"))?;
    block_on(async {
        let source =
            connect(&conninfo, &[]).await.map_err(|error| format!("could not connect to the source: {error}"))?;
        work(&source, &conninfo).await
    })
}

pub fn block_on(work: impl Future<Output = Result<Outcome, Failure>>) -> Result<Outcome, Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.map_err(|error| format!("cannot start: {error}"))?.block_on(work)
}

/// The catalogs of the syncs in `only`, or of all. Those that no sidecar serves are recorded and judged first.
pub async fn catch_up(source: &Connection, conninfo: &Conninfo, only: &[String]) -> Result<Vec<PgCatalog>, Failure> {
    let mut syncs = pg::syncs(source).await?.ok_or_else(|| pg::NOT_INSTALLED.to_owned())?;
    if let Some(unknown) = only.iter().find(|name| syncs.iter().all(|sync| sync.name != **name)) {
        return Err(format!("sync \"{unknown}\" does not exist, or was made in another database").into());
    }
    syncs.retain(|sync| only.is_empty() || only.contains(&sync.name));
    let mut catalogs = Vec::new();
    for sync in syncs {
        let catalog = PgCatalog::new(pg::listen(conninfo).await?.0, conninfo.clone(), sync);
        if catalog.poll().await?.is_some() {
            record(&catalog).await?;
        }
        catalogs.push(catalog);
    }
    Ok(catalogs)
}

/// Does the planning that the library or a sidecar would, if there is neither.
pub async fn record(catalog: &PgCatalog) -> Result<(), Failure> {
    if !catalog.has_library() && catalog.lease().await? {
        while !catalog.update_forecast().await? {}
    }
    Ok(())
}
