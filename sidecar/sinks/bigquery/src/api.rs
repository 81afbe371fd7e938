//! The connection: its endpoint, its credentials, and how a request is repeated.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use datasync_schema::address::Dataset;
use datasync_schema::dialect::bigquery::BigQuery as Dialect;
use datasync_sink::{Error, ErrorKind, Meter};
use gcp_bigquery_client::Client;
use gcp_bigquery_client::auth::Authenticator;
use gcp_bigquery_client::client_builder::ClientBuilder;
use reqwest::{Method, RequestBuilder};
use tokio::time::{sleep, timeout};

use crate::error::{Cause, Failure, with_causes};
use crate::tokens::Tokens;

/// How long a request may take at first. Each timeout doubles it, up to `LONGEST_TIMEOUT` times as long.
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: u32 = 4;
/// The requests that are in flight at once.
pub const AT_ONCE: usize = 4;

pub struct Api {
    pub client: Client,
    pub dialect: Dialect,
    /// The dataset's location, once the sync is claimed.
    pub location: Option<String>,
    pub meter: Meter,
    /// For what `client` lacks: uploads, a script's statements, and the parameters of columns' types.
    http: reqwest::Client,
    root: String,
    tokens: Tokens,
}

/// The pauses between tries. Together they outlast the ten seconds over which BigQuery counts its rates.
pub fn pauses() -> impl Iterator<Item = Duration> + Send {
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(7).with_jitter().build()
}

/// Repeats a request, which must be safe to repeat, while it fails for a passing cause.
pub async fn persist<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
    request: impl FnMut() -> F,
) -> Result<T, Failure> {
    persist_sending(0, request).await
}

/// The same, with more time for a request of so many bytes.
pub async fn persist_sending<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
    bytes: u64,
    mut request: impl FnMut() -> F,
) -> Result<T, Failure> {
    let first = TIMEOUT + Duration::from_secs(bytes >> 18);
    let mut pauses = pauses().enumerate();
    let mut limit = first;
    loop {
        let failure: Failure = match timeout(limit, request()).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error.into(),
            Err(_) => {
                let cause = if limit < first * LONGEST_TIMEOUT { Cause::Passing } else { Cause::Lasting };
                let failure = Failure::new(cause, format!("no reply came in {} s", limit.as_secs()));
                limit *= 2;
                failure
            }
        };
        let Some((_, pause)) = pauses.next().filter(|(repeats, _)| failure.may_repeat(*repeats)) else {
            return Err(failure);
        };
        tracing::debug!("repeating a request to BigQuery: {}", failure.message);
        sleep(pause).await;
    }
}

impl Api {
    pub async fn new(dataset: Dataset, key: Option<&str>, meter: Meter) -> Result<Self, Error> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("datasync/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none());
        let (root, http, tokens) = match &dataset.emulator {
            Some(address) => (format!("http://{address}"), http.no_proxy(), Tokens::None),
            None => ("https://bigquery.googleapis.com".into(), http, Tokens::new(key)?),
        };
        let unusable = |error: &dyn std::error::Error| {
            Error::new(ErrorKind::Refused, format!("could not make a BigQuery client: {}", with_causes(error)))
        };
        let http = http.default_headers(tokens.headers().await?).build().map_err(|error| unusable(&error))?;
        let mut builder = ClientBuilder::new();
        builder.with_v2_base_url(format!("{root}/bigquery/v2")).with_client(http.clone());
        let client = builder.build_from_authenticator(Arc::new(tokens.clone())).await.map_err(|e| unusable(&e))?;
        Ok(Self { client, dialect: Dialect(dataset), location: None, meter, http, root, tokens })
    }

    pub fn project(&self) -> &str {
        &self.dialect.0.project
    }

    /// The project that runs the jobs.
    pub fn payer(&self) -> &str {
        self.dialect.0.payer()
    }

    pub fn dataset(&self) -> &str {
        &self.dialect.0.dataset
    }

    /// A request for the path of these segments.
    pub async fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Failure> {
        let no_url = || Failure::new(Cause::Invalid, "the emulator's address makes no URL");
        let mut url = reqwest::Url::parse(&self.root).map_err(|_| no_url())?;
        url.path_segments_mut().map_err(|()| no_url())?.extend(path);
        Ok(self.http.request(method, url).bearer_auth(self.tokens.access_token().await?))
    }

    /// For `map_err`. `doing` completes "could not".
    pub fn could_not(&self, doing: impl Display) -> impl FnOnce(Failure) -> Error {
        move |failure| failure.explained(doing, &self.dialect.0)
    }
}
