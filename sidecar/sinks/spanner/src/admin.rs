//! Runs DDL through Spanner's admin API.
//!
//! These are two plain REST calls, as the library's admin client can't be kept from sending an emulator's requests to
//! the proxy that the environment names.

use std::time::Duration;

use datasync_schema::address::Database;
use datasync_sink::{Error, ErrorKind};
use google_cloud_auth::credentials::{CacheableResource, Credentials};
use google_cloud_gax::error::rpc::Code;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::client::{CALL_TIMEOUT, CONNECT_TIMEOUT, ENDPOINT};
use crate::error::{sorted, unanswered};

const DOING: &str = "could not alter the target";

/// A project may make 5 admin calls a second, so the sidecar's syncs take turns at half that rate.
const SPACING: Duration = Duration::from_millis(400);
static TURN: Mutex<()> = Mutex::const_new(());
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Admin {
    http: reqwest::Client,
    credentials: Credentials,
    url: String,
    is_rationed: bool,
}

/// Spanner's answer that it won't, as opposed to no answer.
pub struct DdlError {
    pub code: Code,
    pub message: String,
    /// The statement that failed, unless the batch was refused before any of it ran.
    pub index: Option<usize>,
}

impl DdlError {
    fn from_status(status: &Value, index: Option<usize>) -> Self {
        // In an HTTP error, Google's `code` is HTTP's and `status` names the real one.
        let named = status["status"].as_str().and_then(|name| Code::try_from(name).ok());
        let code = named.or_else(|| Some(Code::from(i32::try_from(status["code"].as_i64()?).ok()?)));
        let message = status["message"].as_str().unwrap_or("it gave no reason").to_owned();
        Self { code: code.unwrap_or(Code::Unknown), message, index }
    }
}

impl Admin {
    pub fn new(database: &Database, credentials: Credentials) -> Result<Self, Error> {
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let (http, endpoint) = match &database.emulator {
            Some((_, admin)) => (http.no_proxy().tls_built_in_root_certs(false), format!("http://{admin}")),
            None => (http, ENDPOINT.to_owned()),
        };
        let http = http.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).build();
        Ok(Self {
            http: http.map_err(|error| unanswered("could not connect to the target", &error))?,
            credentials,
            url: format!("{endpoint}/v1/{}", database.path),
            is_rationed: database.emulator.is_none(),
        })
    }

    /// Runs `statements` as the operation `id`, unless that has been started before, and waits for its end.
    pub async fn run(&self, id: &str, statements: &[String]) -> Result<Result<(), DdlError>, Error> {
        let poll = || self.call(self.http.get(format!("{}/operations/{id}", self.url)));
        let body = json!({"statements": statements, "operationId": id});
        // Asking first matters: Spanner may find fault with statements that have run before it notices the id.
        let mut answer = poll().await?;
        if answer.as_ref().is_err_and(|ddl_error| ddl_error.code == Code::NotFound) {
            if statements.is_empty() {
                return Ok(Ok(()));
            }
            answer = match self.call(self.http.patch(format!("{}/ddl", self.url)).json(&body)).await? {
                Err(ddl_error) if ddl_error.code == Code::AlreadyExists => poll().await?.map_err(|_| ddl_error),
                answer => answer,
            };
        } else if let Err(DdlError { code, message, .. }) = answer {
            return Err(Error { kind: ErrorKind::Unavailable, ..sorted(DOING, code, &message) });
        }
        let mut operation = match answer {
            Ok(operation) => operation,
            Err(ddl_error) => return Ok(Err(ddl_error)),
        };
        let mut pause = SPACING;
        while operation["done"] != true {
            sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
            // A poll that fails says nothing of the operation.
            let unknown = |ddl_error: DdlError| Error {
                kind: ErrorKind::Unavailable,
                ..sorted(DOING, ddl_error.code, &ddl_error.message)
            };
            operation = poll().await?.map_err(unknown)?;
        }
        let succeeded = operation["metadata"]["commitTimestamps"].as_array().map_or(0, Vec::len);
        Ok(operation.get("error").map_or(Ok(()), |status| Err(DdlError::from_status(status, Some(succeeded)))))
    }

    /// The statements that would make the database. There are none for a caller who may not see them.
    pub async fn ddl(&self) -> Result<Vec<String>, Error> {
        let answer = self.call(self.http.get(format!("{}/ddl", self.url))).await?.unwrap_or_default();
        Ok(answer["statements"].as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect())
    }

    async fn call(&self, mut request: RequestBuilder) -> Result<Result<Value, DdlError>, Error> {
        if self.is_rationed {
            let _turn = TURN.lock().await;
            sleep(SPACING).await;
        }
        let headers = timeout(CONNECT_TIMEOUT, self.credentials.headers(Default::default())).await;
        let headers = headers.map_err(|error| unanswered(DOING, &error))?.map_err(|error| unanswered(DOING, &error))?;
        if let CacheableResource::New { data, .. } = headers {
            request = request.headers(data);
        }
        let response = request.send().await.map_err(|error| unanswered(DOING, &error))?;
        let status = response.status();
        let body = response.json::<Value>().await;
        let body = body
            .map_err(|_| Error::new(ErrorKind::Unavailable, format!("{DOING}: it answered {status} without JSON")))?;
        Ok(if status.is_success() {
            Ok(body)
        } else {
            Err(DdlError::from_status(body.get("error").unwrap_or(&body), None))
        })
    }
}
