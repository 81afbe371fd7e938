//! Spanner's data API. Left alone, the client library would try a dead server for ever, so every call has bounds.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datasync_schema::address::Database;
use datasync_sink::{Error, ErrorKind};
use google_cloud_auth::credentials::Credentials;
use google_cloud_gax::exponential_backoff::{ExponentialBackoff, ExponentialBackoffBuilder};
use google_cloud_gax::options::RequestOptions;
use google_cloud_gax::retry_policy::{RetryPolicy, RetryPolicyExt};
use google_cloud_spanner::channel_pool::StaticChannelPoolConfig;
use google_cloud_spanner::client::{DatabaseClient, Spanner, SpannerBuilderExt};
use google_cloud_spanner::key::{Key, KeySet};
use google_cloud_spanner::read::{ConfiguredReadRequestBuilder, ReadRequest};
use google_cloud_spanner::result::ResultSet;
use google_cloud_spanner::retry_policy::SpannerRetryPolicy;
use google_cloud_spanner::statement::Statement;
use google_cloud_spanner::transaction::{BasicTransactionRetryPolicy, ReadWriteTransaction};
use google_cloud_spanner::value::Value;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::error::{Trouble, unanswered};

/// Naming it keeps the library from heeding `SPANNER_EMULATOR_HOST`.
pub const ENDPOINT: &str = "https://spanner.googleapis.com";
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// How many rows of a long answer are fetched at a time.
const VISITED: usize = 100;

pub struct Client(DatabaseClient);

type Call<T> = Pin<Box<dyn Future<Output = Result<T, Trouble>> + Send>>;

/// The body of a transaction, which runs again whenever Spanner aborts it. It buffers its mutations last, so that
/// after an error of ours there is nothing to commit.
#[async_trait]
pub trait Body: Send + Sync + 'static {
    type Output: Send;
    /// How often it may run, if there is a limit.
    const TRIES: Option<u32> = None;

    async fn run(&self, transaction: &ReadWriteTransaction) -> Result<Self::Output, Trouble>;
}

/// A few quick tries ride out a blip. Anything longer is for the engine, which shows the cause in the status.
fn retries() -> impl RetryPolicy + 'static {
    SpannerRetryPolicy::new().with_attempt_limit(4)
}

fn pauses() -> ExponentialBackoff {
    ExponentialBackoffBuilder::new().with_initial_delay(Duration::from_millis(50)).clamp()
}

/// Runs `call` as a task, which ends with the caller. The library's futures need most of a stack in a debug build.
async fn within<T: Send + 'static>(limit: Duration, doing: &str, call: Call<T>) -> Result<T, Error> {
    let mut task = JoinSet::new();
    task.spawn(call);
    match timeout(limit, task.join_next()).await {
        Ok(Some(Ok(result))) => result.map_err(|trouble| trouble.during(doing)),
        Ok(Some(Err(error))) => Err(unanswered(doing, &error)),
        Ok(None) | Err(_) => {
            Err(Error::new(ErrorKind::Unavailable, format!("{doing}: no answer in {} s", limit.as_secs())))
        }
    }
}

pub fn key_set(keys: impl IntoIterator<Item = Vec<Value>>) -> KeySet {
    keys.into_iter().fold(KeySet::builder(), |set, key| set.add_key(Key::new(key))).build()
}

pub fn reading<'a>(
    table: &str,
    columns: impl IntoIterator<Item = &'a str>,
    keys: impl Into<KeySet>,
) -> ConfiguredReadRequestBuilder {
    ReadRequest::builder(table, columns).with_keys(keys).with_retry_policy(retries()).with_backoff_policy(pauses())
}

pub async fn next_row(rows: &mut ResultSet) -> Result<Option<Vec<Value>>, Trouble> {
    Ok(rows.next().await.transpose()?.map(|row| row.into_values()))
}

pub async fn all_rows(mut rows: ResultSet) -> Result<Vec<Vec<Value>>, Trouble> {
    let mut all = Vec::new();
    while let Some(row) = next_row(&mut rows).await? {
        all.push(row);
    }
    Ok(all)
}

impl Client {
    pub async fn connect(database: &Database, credentials: Credentials) -> Result<Self, Error> {
        const DOING: &str = "could not connect to the target";
        let endpoint = database.emulator.as_ref().map_or(ENDPOINT.to_owned(), |(data, _)| format!("http://{data}"));
        let mut options = RequestOptions::default();
        options.set_retry_policy(retries());
        options.set_backoff_policy(pauses());
        let path = database.path.clone();
        let call = async move {
            let spanner = Spanner::builder().with_endpoint(endpoint).with_credentials(credentials);
            let spanner = spanner.with_channel_pool(StaticChannelPoolConfig::new(1)).build().await;
            let spanner = spanner.map_err(|error| unanswered(DOING, &error))?;
            Ok(Self(spanner.database_client(path).with_request_options(options).build().await?))
        };
        within(CONNECT_TIMEOUT, DOING, Box::pin(call)).await
    }

    pub async fn query(&self, doing: &str, sql: &str) -> Result<Vec<Vec<Value>>, Error> {
        let statement = Statement::builder(sql).with_retry_policy(retries()).with_backoff_policy(pauses()).build();
        let snapshot = self.0.single_use().build();
        within(CALL_TIMEOUT, doing, Box::pin(async move { all_rows(snapshot.execute_query(statement).await?).await }))
            .await
    }

    /// Shows `visit` each row of a query, however many it has.
    pub async fn visit(&self, doing: &str, sql: &str, mut visit: impl FnMut(Vec<Value>)) -> Result<(), Error> {
        let statement = Statement::builder(sql).with_retry_policy(retries()).with_backoff_policy(pauses()).build();
        let snapshot = self.0.single_use().build();
        let mut rows =
            within(CALL_TIMEOUT, doing, Box::pin(async move { Ok(snapshot.execute_query(statement).await?) })).await?;
        loop {
            let next_rows = async move {
                let mut some = Vec::new();
                while some.len() < VISITED
                    && let Some(row) = next_row(&mut rows).await?
                {
                    some.push(row);
                }
                Ok((rows, some))
            };
            let (rest, some) = within(CALL_TIMEOUT, doing, Box::pin(next_rows)).await?;
            let is_last = some.len() < VISITED;
            some.into_iter().for_each(&mut visit);
            if is_last {
                return Ok(());
            }
            rows = rest;
        }
    }

    pub async fn read(&self, doing: &str, read: ConfiguredReadRequestBuilder) -> Result<Vec<Vec<Value>>, Error> {
        let snapshot = self.0.single_use().build();
        let read = read.build();
        within(CALL_TIMEOUT, doing, Box::pin(async move { all_rows(snapshot.execute_read(read).await?).await })).await
    }

    pub async fn transact<B: Body>(&self, doing: &str, body: B) -> Result<B::Output, Error> {
        let body = Arc::new(body);
        let runner = self.0.read_write_transaction().set_transaction_tag("datasync");
        let runner =
            runner.with_retry_policy(BasicTransactionRetryPolicy::new().with_max_attempts(B::TRIES.unwrap_or(0)));
        let runner = runner.with_begin_retry_policy(retries()).with_begin_backoff_policy(pauses());
        let runner = runner.with_commit_retry_policy(retries()).with_commit_backoff_policy(pauses());
        let runner = runner.with_rollback_retry_policy(retries()).with_rollback_backoff_policy(pauses());
        let run = Box::pin(runner.build().run(async move |transaction| match body.run(&transaction).await {
            Ok(output) => Ok(Ok(output)),
            Err(Trouble::Ours(error)) => Ok(Err(error)),
            Err(Trouble::Spanner(error)) => Err(error),
        }));
        within(CALL_TIMEOUT, doing, Box::pin(async move { Ok(run.await?.result?) })).await
    }
}
