//! BigQuery's limits that the emulator doesn't enforce.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::wire::Request;

const RESERVED: [&str; 6] = ["_TABLE_", "_FILE_", "_PARTITION", "_ROW_TIMESTAMP", "__ROOT__", "_CHANGE_"];
const WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Limits {
    /// When each table was made or altered.
    alterations: HashMap<String, Vec<Instant>>,
}

/// The quoted name after each of these keywords.
fn names_after<'a>(sql: &'a str, keywords: &[&str]) -> Vec<&'a str> {
    let ends = keywords.iter().flat_map(|keyword| sql.match_indices(keyword)).map(|(at, word)| at + word.len());
    ends.filter_map(|end| Some(sql[end..].strip_prefix(" `")?.split_once('`')?.0)).collect()
}

fn altered(sql: &str) -> Vec<&str> {
    names_after(sql, &["ALTER TABLE", "CREATE TABLE IF NOT EXISTS", "DROP TABLE IF EXISTS"])
}

fn has_illegal_key(sql: &str) -> bool {
    let has_any = |start: &str, types: &[&str]| {
        let Some((_, rest)) = sql.split_once(start) else { return false };
        let mut columns = rest.split([')', ';']).next().unwrap_or_default().split(", ");
        columns.any(|column| types.iter().any(|ty| sql.contains(&format!("{column} {ty}"))))
    };
    let never = ["FLOAT64", "TIME,", "TIME)", "JSON"];
    has_any("PRIMARY KEY (", &never) || has_any("CLUSTER BY ", &never) || has_any("CLUSTER BY ", &["BYTES"])
}

/// The rule that no request may ever break, and this one does.
pub(super) fn broken_rule(request: &Request, body: &[u8]) -> Option<&'static str> {
    if request.is_upload() {
        let is_row = |line: &[u8]| line.len() <= 100_000_000 && line.ends_with(b"}\n");
        return (!body.split_inclusive(|&byte| byte == b'\n').all(is_row)).then_some("a row is a line of up to 100 MB");
    }
    let (sql, job) = (request.sql(), &request.json["jobReference"]);
    let transaction = sql.split_once("BEGIN TRANSACTION").map_or("", |(_, rest)| rest);
    let changed: HashSet<_> =
        names_after(transaction, &["MERGE INTO", "INSERT INTO", "UPDATE", "DELETE FROM", "TRUNCATE TABLE"])
            .into_iter()
            .collect();
    let parameters = request.json["configuration"]["query"]["queryParameters"].as_array().map_or(0, Vec::len);
    let is_reserved = |name: &str| RESERVED.iter().any(|prefix| name.to_uppercase().starts_with(prefix));
    let reads_job = request.method == "GET" && (request.is_page() || request.path().contains("/jobs/"));
    let rules = [
        (body.len() > 10_000_000, "a request has up to 10 MB"),
        (request.header("transfer-encoding").is_some(), "a request states its length"),
        (sql.len() > 1_024_000, "a query has up to 1,024,000 characters"),
        (parameters > 10_000, "a query has up to 10,000 parameters"),
        (changed.len() > 100, "a transaction changes up to 100 tables"),
        (!altered(transaction).is_empty(), "a transaction has no DDL"),
        (!altered(sql).is_empty() && sql.split('`').skip(1).step_by(2).any(is_reserved), "some names are reserved"),
        (has_illegal_key(sql), "some types can't be in a primary key or clustered by"),
        (*job != Value::Null && !job["location"].is_string(), "a job is submitted with its location"),
        (reads_job && !request.target.contains("location="), "a job is read with its location"),
    ];
    rules.into_iter().find_map(|(is_broken, rule)| is_broken.then_some(rule))
}

impl Limits {
    /// Counts a request's alterations, unless that would make more than five of one table in ten seconds.
    pub(super) fn admits(&mut self, request: &Request) -> bool {
        altered(request.sql()).into_iter().all(|table| {
            let times = self.alterations.entry(table.to_owned()).or_default();
            times.retain(|time| time.elapsed() < WINDOW);
            let has_room = times.len() < 5;
            times.extend(has_room.then(Instant::now));
            has_room
        })
    }
}
