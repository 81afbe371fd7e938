//! Queries and loads.
//!
//! We choose each job's id, so a submission whose reply is lost can be repeated: BigQuery refuses the duplicate, and the
//! first job is awaited. A job that itself fails for a passing cause is run again under a new id, though it may have
//! had its effect. Every caller's job is safe to run twice. A failed job is billed too, so a costly one is left to the
//! engine, which waits longer.

use std::fs::File;
use std::io::Seek;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gcp_bigquery_client::model::get_query_results_parameters::GetQueryResultsParameters;
use gcp_bigquery_client::model::job::Job;
use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, LOCATION};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::{Api, pauses, persist, persist_sending};
use crate::error::{Cause, Failure, checked};

const SHORTEST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(2);
const PAGE_ROWS: i32 = 20_000;
/// A job that takes longer is cancelled. BigQuery is told so too, for a sidecar that is gone by then.
const LONGEST_JOB: Duration = Duration::from_secs(3600);
/// The bytes that failed tries may be billed for, past which there is no other at once.
const CHEAP: u64 = 100 << 20;

/// A row of a result, with each value as BigQuery prints it.
pub type Record = Vec<Option<String>>;

/// A query's result, as far as it has been read.
pub struct Pages {
    job: String,
    token: Option<String>,
    rows_read: usize,
    pub is_done: bool,
}

impl Pages {
    pub fn of(job: String) -> Self {
        Self { job, token: None, rows_read: 0, is_done: false }
    }
}

fn unreadable(what: &str) -> Failure {
    Failure::new(Cause::Passing, format!("the reply has no {what}"))
}

impl Api {
    /// Runs a statement or a script, and gives its job's id.
    pub async fn execute(&self, sql: &str, parameters: &[Value]) -> Result<String, Failure> {
        let mut query = json!({ "query": sql, "useLegacySql": false, "useQueryCache": false });
        if !parameters.is_empty() {
            (query["parameterMode"], query["queryParameters"]) = ("NAMED".into(), parameters.into());
        }
        self.run(json!({ "query": query }), None).await
    }

    /// Gives the rows of the last statement.
    pub async fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Record>, Failure> {
        self.rows_of(self.execute(sql, parameters).await?).await
    }

    /// The same for a query that is repeated often, and costs nothing for as long as its tables are unchanged.
    pub async fn query_cached(&self, sql: &str) -> Result<Vec<Record>, Failure> {
        let query = json!({ "query": sql, "useLegacySql": false, "useQueryCache": true });
        self.rows_of(self.run(json!({ "query": query }), None).await?).await
    }

    async fn rows_of(&self, job: String) -> Result<Vec<Record>, Failure> {
        let mut pages = Pages::of(job);
        let mut records = Vec::new();
        while !pages.is_done {
            records.extend(self.next_page(&mut pages).await?);
        }
        Ok(records)
    }

    /// Reading a result costs nothing.
    pub async fn next_page(&self, pages: &mut Pages) -> Result<Vec<Record>, Failure> {
        let page = persist(|| async {
            let asked = GetQueryResultsParameters {
                location: self.location.clone(),
                page_token: pages.token.clone(),
                max_results: Some(PAGE_ROWS),
                ..Default::default()
            };
            let page = self.client.job().get_query_results(self.payer(), &pages.job, asked).await?;
            let total = page.total_rows.as_deref().and_then(|total| total.parse::<usize>().ok());
            let count = pages.rows_read + page.rows.as_ref().map_or(0, Vec::len);
            // A page may be empty, but the last must make the rows add up.
            let is_sound = page.job_complete == Some(true) && (page.page_token.is_some() || total == Some(count));
            if is_sound { Ok(page) } else { Err(unreadable("complete result")) }
        })
        .await?;
        let mut records = Vec::new();
        for row in page.rows.into_iter().flatten() {
            let cells = row.columns.into_iter().flatten();
            records.push(cells.map(|cell| Some(cell.value?.as_str()?.to_owned())).collect());
        }
        pages.rows_read += records.len();
        pages.is_done = page.page_token.is_none();
        pages.token = page.page_token;
        Ok(records)
    }

    /// Runs a load job on the lines of JSON in `file`.
    pub async fn upload(&self, load: Value, file: &File) -> Result<(), Failure> {
        self.run(json!({ "load": load }), Some(file)).await.map(drop)
    }

    async fn run(&self, mut configuration: Value, file: Option<&File>) -> Result<String, Failure> {
        configuration["labels"] = json!({ "application": "datasync" });
        configuration["jobTimeoutMs"] = LONGEST_JOB.as_millis().to_string().into();
        let mut job = json!({ "jobReference": { "projectId": self.payer(), "location": self.location } });
        job["configuration"] = configuration;
        let mut pauses = pauses().enumerate();
        let mut billed = 0;
        loop {
            let id = format!("datasync_{:032x}", fastrand::u128(..));
            job["jobReference"]["jobId"] = id.as_str().into();
            let submitted = match file {
                Some(file) => persist_sending(file.metadata()?.len(), || self.send_file(&job, file)).await,
                None => persist(|| self.submit(&job)).await,
            };
            let known = match submitted {
                Err(Failure { cause: Cause::Duplicate, .. }) => None,
                submitted => Some(submitted?),
            };
            let ended = self.until_ended(&id, known).await?;
            billed += self.note_bill(&id, &ended).await;
            let Some(failure) = ended.status.and_then(|status| status.error_result).map(Failure::from) else {
                return Ok(id);
            };
            let Some((_, pause)) = pauses.next().filter(|(repeats, _)| failure.may_repeat(*repeats)) else {
                return Err(failure);
            };
            if billed > CHEAP {
                let cause = if failure.cause == Cause::Invalid { Cause::Doubtful } else { Cause::Lasting };
                return Err(Failure { cause, ..failure });
            }
            tracing::debug!("repeating job {id}: {}", failure.message);
            sleep(pause).await;
        }
    }

    async fn submit(&self, job: &Value) -> Result<Job, Failure> {
        let job = serde::Deserialize::deserialize(job).map_err(|e| Failure::new(Cause::Invalid, e.to_string()))?;
        Ok(self.client.job().insert(self.payer(), job).await?)
    }

    async fn send_file(&self, job: &Value, mut file: &File) -> Result<Job, Failure> {
        let path = ["upload", "bigquery", "v2", "projects", self.payer(), "jobs"];
        let start = self.request(Method::POST, &path).await?.query(&[("uploadType", "resumable")]).json(job);
        let started = checked(start.send().await?).await?;
        // Only the session is taken from the reply, so that rows and token go nowhere but to our endpoint.
        let location = started.headers().get(LOCATION).and_then(|url| reqwest::Url::parse(url.to_str().ok()?).ok());
        let location = location.ok_or_else(|| unreadable("address to upload to"))?;
        let session: Vec<_> = location.query_pairs().into_owned().collect();
        file.rewind()?;
        let send = self.request(Method::PUT, &path).await?.query(&session);
        let send =
            send.header(CONTENT_LENGTH, file.metadata()?.len()).body(tokio::fs::File::from_std(file.try_clone()?));
        Ok(checked(send.send().await?).await?.json().await?)
    }

    async fn until_ended(&self, id: &str, mut known: Option<Job>) -> Result<Job, Failure> {
        let location = self.location.as_deref();
        let mut created = SystemTime::now();
        let mut pause = SHORTEST_POLL;
        loop {
            if let Some(job) = known {
                if job.status.as_ref().is_some_and(|status| status.state.as_deref() == Some("DONE")) {
                    return Ok(job);
                }
                let millis = job.statistics.and_then(|statistics| statistics.creation_time?.parse().ok());
                created = millis.map_or(created, |millis| created.min(UNIX_EPOCH + Duration::from_millis(millis)));
            }
            if created.elapsed().is_ok_and(|age| age > LONGEST_JOB) {
                persist(|| self.client.job().cancel_job(self.payer(), id, location)).await?;
                return Err(Failure::new(
                    Cause::Lasting,
                    format!("job {id} did not end in an hour, and was cancelled"),
                ));
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_POLL);
            known = Some(persist(|| self.client.job().get_job(self.payer(), id, location)).await?);
        }
    }
}
