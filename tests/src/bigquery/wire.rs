//! Just enough HTTP for the proxy, which has to be able to hang up in the middle of an exchange.

use std::io::{self, BufRead, Write};

use serde_json::Value;

use super::client::Reply;

/// What the sink has asked for.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub headers: Vec<(String, String)>,
    /// `Null` for the rows of an upload.
    pub json: Value,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The text of the query that it submits, if any.
    pub fn sql(&self) -> &str {
        self.json["configuration"]["query"]["query"].as_str().unwrap_or_default()
    }

    /// Whether it submits a transaction that writes rows.
    pub fn is_commit(&self) -> bool {
        ["MERGE INTO", "INSERT INTO", "TRUNCATE TABLE"].iter().any(|statement| self.sql().contains(statement))
    }

    /// Whether it carries the rows of a load job.
    pub fn is_upload(&self) -> bool {
        self.method == "PUT"
    }

    /// Whether it asks for a page of a query's result.
    pub fn is_page(&self) -> bool {
        self.path().contains("/queries/")
    }
}

/// The next request and its body, or `None` when the client has gone.
pub(super) fn read(connection: &mut impl BufRead) -> Option<(Request, Vec<u8>)> {
    let head: Vec<String> = connection.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (first, headers) = head.split_first()?;
    let mut words = first.split(' ').map(str::to_owned);
    let headers = headers.iter().filter_map(|line| line.split_once(": ")).map(|(k, v)| (k.into(), v.into())).collect();
    let mut request = Request { method: words.next()?, target: words.next()?, headers, json: Value::Null };
    let mut body = vec![0; request.header("content-length").map_or(Some(0), |length| length.parse().ok())?];
    connection.read_exact(&mut body).ok()?;
    if !request.is_upload() {
        request.json = serde_json::from_slice(&body).unwrap_or_default();
    }
    Some((request, body))
}

pub(super) fn write(mut connection: impl Write, Reply { status, location, body }: &Reply) -> io::Result<()> {
    let location = location.as_ref().map_or(String::new(), |url| format!("Location: {url}\r\n"));
    let head = format!(
        "HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {}\r\n{location}\r\n",
        body.len()
    );
    connection.write_all(&[head.as_bytes(), body].concat())
}
