//! The harness's own way to the emulator, which shares no code with the sink.

use chrono::DateTime;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

use crate::Row;

pub(super) const PROJECT: &str = "local";

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    port: u16,
}

#[derive(Clone, Debug)]
pub(super) struct Reply {
    pub status: u16,
    pub location: Option<String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub(super) fn of(status: u16, body: &Value) -> Self {
        Self { status, location: None, body: body.to_string().into_bytes() }
    }

    /// An error in Google's form.
    pub(super) fn error(status: u16, reason: &str, message: &str) -> Self {
        let errors = json!([{ "domain": "global", "reason": reason, "message": message }]);
        Self::of(status, &json!({ "error": { "code": status, "message": message, "errors": errors } }))
    }

    pub(super) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

impl Client {
    pub(super) fn new(port: u16) -> Self {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
        Self { agent: config.build().into(), port }
    }

    pub(super) fn send(&self, method: &str, target: &str, body: &[u8]) -> Result<Reply, ureq::Error> {
        let request = Request::builder().method(method).uri(format!("http://127.0.0.1:{}{target}", self.port));
        let mut reply = self.agent.run(request.header("content-type", "application/json").body(body)?)?;
        let location = reply.headers().get("location").and_then(|url| url.to_str().ok()).map(str::to_owned);
        Ok(Reply { status: reply.status().as_u16(), location, body: reply.body_mut().with_config().read_to_vec()? })
    }

    /// `path` follows the project's. The error is BigQuery's message.
    pub(super) fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = self.send(method, &format!("/bigquery/v2/projects/{PROJECT}/{path}"), body.as_bytes());
        let reply = reply.map_err(|error| error.to_string())?;
        let json = reply.json();
        if reply.status < 300 { Ok(json) } else { Err(json["error"]["message"].as_str().unwrap_or_default().into()) }
    }

    /// The schema's fields, and the rows as the API has them.
    pub(super) fn query(&self, dataset: &str, sql: &str) -> Result<(Vec<Value>, Vec<Value>), String> {
        let request = json!({
            "query": sql,
            "useLegacySql": false,
            "defaultDataset": { "projectId": PROJECT, "datasetId": dataset },
            "timeoutMs": 200_000,
            "maxResults": 10_000_000,
            "formatOptions": { "useInt64Timestamp": true },
        });
        let mut reply = self.call("POST", "queries", &request)?;
        assert!(reply["jobComplete"] == true && reply["pageToken"].is_null(), "the result of {sql} is incomplete");
        let list = |value: &mut Value| value.as_array_mut().map(std::mem::take).unwrap_or_default();
        Ok((list(&mut reply["schema"]["fields"]), list(&mut reply["rows"])))
    }
}

/// A row of a result, as text that PostgreSQL reads.
pub(super) fn as_postgres(fields: &[Value], row: &Value) -> Row {
    let cell = |(index, field): (usize, &Value)| {
        let (ty, value) = (field["type"].as_str().unwrap_or_default(), &row["f"][index]["v"]);
        let Some(elements) = value.as_array() else { return value.as_str().map(|text| scalar(ty, text)) };
        let quoted = |element: &Value| {
            let text = scalar(ty, element["v"].as_str().expect("an element is a scalar"));
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        };
        Some(format!("{{{}}}", elements.iter().map(quoted).collect::<Vec<_>>().join(",")))
    };
    fields.iter().enumerate().map(cell).collect()
}

fn scalar(ty: &str, text: &str) -> String {
    match ty {
        "BOOLEAN" => text[..1].to_owned(),
        "FLOAT" => text.strip_suffix(".0").unwrap_or(text).to_owned(),
        "BYTES" if text.is_empty() => "\\x".to_owned(),
        "BYTES" => {
            let bytes = openssl::base64::decode_block(text).expect("bytes come in base64");
            format!("\\x{}", hex::encode(bytes))
        }
        "TIME" | "DATETIME" => without_zeros(&text.replace('T', " ")),
        "TIMESTAMP" => without_zeros(&timestamp(text.parse().expect("a timestamp comes in microseconds"))) + "+00",
        _ => text.to_owned(),
    }
}

fn without_zeros(time: &str) -> String {
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }.to_owned()
}

fn timestamp(micros: i64) -> String {
    let instant = DateTime::from_timestamp_micros(micros).expect("a timestamp is within BigQuery's range");
    instant.format("%Y-%m-%d %H:%M:%S%.6f").to_string()
}
