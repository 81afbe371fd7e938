//! Reads the source's tables for jobs, on connections of their own, and keeps out of the application's way.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use datasync_connect::Connection;
use datasync_schema::{Shape, TableId};
use datasync_source::chunk::Backend;
use tokio::time::sleep;
use tokio_postgres::error::SqlState;

use super::contention::{is_from_ddl, unless_contended};
use super::{PgCatalog, chunk};
use crate::catalog::ChangeCatalog;
use crate::copier::{Attempt, Query, TableSource, Wanted};
use crate::error::{Error, Result};

/// How often a read looks whether it is in a statement's way.
const WATCH: Duration = Duration::from_millis(100);

pub struct PgTables {
    catalog: Arc<PgCatalog>,
    /// The connections that are between chunks.
    idle: Mutex<Vec<Backend>>,
    /// For the tables whose indexes or `where_clause` have a function that fails without a search path.
    search_paths: Mutex<BTreeMap<TableId, String>>,
}

impl PgTables {
    pub fn new(catalog: Arc<PgCatalog>) -> Self {
        Self { catalog, idle: Mutex::default(), search_paths: Mutex::default() }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Backend>> {
        self.idle.lock().expect("no panic holds this lock")
    }

    fn search_paths(&self) -> MutexGuard<'_, BTreeMap<TableId, String>> {
        self.search_paths.lock().expect("no panic holds this lock")
    }

    /// An idle connection, or else a new one.
    async fn backend(&self) -> Result<Backend> {
        let idle = self.idle().pop();
        if let Some(idle) = idle.filter(|backend| !backend.connection.is_closed()) {
            return Ok(idle);
        }
        // It writes only to publish a table, and the first chunk waits for the disk. The sidecar that takes the sync over finds
        // it by this name.
        let own = [("synchronous_commit", "off"), ("application_name", &self.catalog.sync.slot_name)];
        Ok(Backend::connect(&self.catalog.conninfo, &own).await?)
    }

    async fn try_publish(&self, source: &Connection, shape: &Shape) -> std::result::Result<(), tokio_postgres::Error> {
        let sync = self.catalog.sync.id;
        let call =
            |function| format!("SELECT datasync.{function}({sync}, oid) FROM pg_class WHERE oid = {}", shape.oid);
        let mut has_more = shape.has_many_partitions();
        while has_more {
            has_more = source.query_typed_opt(&call("_prepare_identities"), &[]).await?.is_some_and(|row| row.get(0));
        }
        source.batch_execute(&call("_publish")).await
    }

    /// Ends once a statement is waiting for a table that the server process `pid` has locked.
    async fn until_in_the_way(&self, pid: i32) -> Result<()> {
        const SQL: &str = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND $2 = ANY (pg_blocking_pids(pid)))";
        loop {
            sleep(WATCH).await;
            if self.catalog.one(SQL, &[&pid]).await?.get(0) {
                return Ok(());
            }
        }
    }

    /// The search path that the functions of a table's indexes may rely on.
    async fn usual_path(&self, relation: u32) -> Result<String> {
        const SQL: &str = "SELECT datasync._usual_path((SELECT relowner FROM pg_class WHERE oid = $2), $2)";
        Ok(self.catalog.one(SQL, &[&relation]).await?.get(0))
    }
}

#[async_trait]
impl TableSource for PgTables {
    async fn publish(&self, shape: &Shape) -> Result<bool> {
        let backend = self.backend().await?;
        let published = self.try_publish(&backend.connection, shape).await;
        self.idle().push(backend);
        unless_contended(published)
    }

    async fn open_writers(&self, relations: &[u32], among: Option<&[String]>) -> Result<Vec<String>> {
        const SQL: &str = "
            WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
            SELECT ARRAY(
                SELECT x.transactionid::text FROM held x WHERE x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
                AND coalesce(x.transactionid::text = ANY ($3), x.virtualtransaction IN (
                    SELECT virtualtransaction FROM held WHERE relation = ANY ($2) AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))))";
        Ok(self.catalog.one(SQL, &[&relations, &among]).await?.get(0))
    }

    async fn read(&self, query: &Query<'_>, wanted: Wanted<'_>) -> Result<Attempt> {
        let backend = self.backend().await?;
        let search_path = self.search_paths().get(&query.table_id).cloned();
        let read = async {
            match wanted {
                Wanted::Rows(spool) => chunk::rows(query, &backend, search_path.as_deref(), spool).await,
                Wanted::Absent(keys) => chunk::absent(query, &backend, search_path.as_deref(), keys).await,
            }
        };
        let read = tokio::select! {
            read = read => read,
            in_the_way = self.until_in_the_way(backend.pid) => {
                backend.connection.canceller().cancel().await;
                return in_the_way.map(|()| Attempt::Later("giving way to a statement that needs the table"));
            }
        };
        match read {
            Ok(Some(read)) => {
                self.idle().push(backend);
                return Ok(Attempt::Read(read));
            }
            Ok(None) => self.idle().push(backend),
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                return Ok(Attempt::Later("waiting for a lock on the table"));
            }
            Err(error) if error.may_need_search_path() && search_path.is_none() => {
                let path = self.usual_path(query.shape.oid).await?;
                self.search_paths().insert(query.table_id, path);
                return Ok(Attempt::Later("trying again with the database's search path"));
            }
            Err(error) if error.may_need_search_path() || !is_from_ddl(error.code()) => {
                return Err(Error::reading(&query.layout.table.name, &error));
            }
            Err(_) => {}
        }
        // The table is no longer of its shape. If no trigger saw that, this sends the change down the stream.
        self.catalog.check_shapes(Some(query.table_id)).await?;
        Ok(Attempt::Later("waiting for the stream to reach a change to the table"))
    }

    fn close_idle(&self) {
        self.idle().clear();
    }
}
