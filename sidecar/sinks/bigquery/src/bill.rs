//! What a job has been billed for, and in which tables.

use datasync_schema::dialect::bigquery::OWN;
use datasync_sink::Charge;
use gcp_bigquery_client::model::job::Job;
use reqwest::Method;
use serde_json::Value;

use crate::api::{Api, persist};
use crate::error::{Failure, checked};

/// A script that is billed more than this is asked for the bills of its statements.
const ITEMIZED: u64 = 100 << 20;

fn charge(statistics: &Value) -> Charge {
    let query = &statistics["query"];
    let mut tables = query["referencedTables"].as_array().into_iter().flatten().filter_map(|it| it["tableId"].as_str());
    Charge {
        table: tables.find(|table| !table.starts_with(OWN)).map(str::to_owned),
        bytes: query["totalBytesBilled"].as_str().and_then(|bytes| bytes.parse().ok()).unwrap_or(0),
    }
}

impl Api {
    /// Puts a job that has ended on the meter, and gives its bytes.
    pub async fn note_bill(&self, id: &str, job: &Job) -> u64 {
        let statistics = serde_json::to_value(&job.statistics).unwrap_or_default();
        let mut whole = charge(&statistics);
        let has_failed = job.status.as_ref().is_some_and(|status| status.error_result.is_some());
        let mut items = Vec::new();
        if statistics["numChildJobs"].is_string() && (whole.bytes > ITEMIZED || has_failed) {
            whole.table = None;
            items = self.statements_of(id).await.unwrap_or_default();
        }
        whole.bytes = whole.bytes.saturating_sub(items.iter().map(|item| item.bytes).sum());
        items.push(whole);
        let bytes = items.iter().map(|item| item.bytes).sum();
        items.into_iter().for_each(|item| self.meter.add(item));
        bytes
    }

    /// A transaction has up to a hundred, so one page has them all.
    async fn statements_of(&self, id: &str) -> Result<Vec<Charge>, Failure> {
        let list = persist(|| async {
            let request = self.request(Method::GET, &["bigquery", "v2", "projects", self.payer(), "jobs"]).await?;
            let reply = request.query(&[("parentJobId", id), ("maxResults", "1000")]).send().await?;
            Ok::<Value, Failure>(checked(reply).await?.json().await?)
        });
        Ok(list.await?["jobs"].as_array().into_iter().flatten().map(|job| charge(&job["statistics"])).collect())
    }
}
