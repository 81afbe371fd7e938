//! Keeps the statements of small batches prepared, since planning one takes longer than running it.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use datasync_connect::{Parameter, Pipeline};
use foldhash::HashMap;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, Row, Statement};

const MOST: usize = 256;
/// A plan that suits an empty table mustn't outlast the table's growth.
const LIFETIME: Duration = Duration::from_secs(5);

type Key = (String, Vec<Type>);

fn key(sql: &str, parameters: &[Parameter]) -> Key {
    (sql.to_owned(), parameters.iter().map(|(_, ty)| ty.clone()).collect())
}

struct Cache<T> {
    statements: HashMap<Key, T>,
    since: Instant,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { statements: HashMap::default(), since: Instant::now() }
    }
}

impl<T> Cache<T> {
    fn expire(&mut self) {
        if self.since.elapsed() > LIFETIME {
            *self = Self::default();
        }
    }
}

/// The statements that go through the client.
#[derive(Default)]
pub struct Prepared(Mutex<Cache<Statement>>);

impl Prepared {
    fn cache(&self) -> MutexGuard<'_, Cache<Statement>> {
        let mut cache = self.0.lock().expect("no panic holds this lock");
        cache.expire();
        cache
    }

    /// Like `query_typed`, it sends the statement when it is first polled, so it keeps its place among others.
    pub async fn query(&self, client: &Client, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, Error> {
        let key = key(sql, parameters);
        let (known, count) = {
            let cache = self.cache();
            (cache.statements.get(&key).cloned(), cache.statements.len())
        };
        match known {
            Some(statement) => client.query(&statement, &parameters.iter().map(|it| it.0).collect::<Vec<_>>()).await,
            None if count >= MOST => client.query_typed(sql, parameters).await,
            None => {
                let (rows, statement) =
                    futures_util::join!(client.query_typed(sql, parameters), client.prepare_typed(sql, &key.1));
                let rows = rows?;
                self.cache().statements.insert(key, statement?);
                Ok(rows)
            }
        }
    }
}

/// The statements that go in pipelines. Their names are used again, so the server never has more than [`MOST`].
#[derive(Default)]
pub struct Named(Cache<String>);

impl Named {
    /// Adds a step that runs `sql`, which stays prepared if `keep` is set and there is room.
    pub fn add(
        &mut self,
        pipeline: &mut Pipeline,
        sql: &str,
        parameters: &[Parameter],
        keep: bool,
    ) -> Result<(), datasync_connect::Error> {
        self.0.expire();
        let (key, statements) = (key(sql, parameters), &mut self.0.statements);
        if let Some(name) = statements.get(&key) {
            return pipeline.execute(name, parameters);
        }
        let name = (keep && statements.len() < MOST).then(|| format!("write{}", statements.len()));
        pipeline.prepare(name.as_deref().unwrap_or_default(), sql, parameters)?;
        pipeline.execute(name.as_deref().unwrap_or_default(), parameters)?;
        statements.extend(name.map(|name| (key, name)));
        Ok(())
    }

    /// For after a pipeline that failed, and so may not have prepared what it was to.
    pub fn forget(&mut self) {
        self.0 = Cache::default();
    }
}
