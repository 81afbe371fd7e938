//! The access tokens that requests carry.
//!
//! For a service account's key, `google-cloud-auth` gives only a token that it signs itself, which BigQuery has been seen
//! to refuse. So that is exchanged here for an access token, through our own HTTP client, which heeds a proxy.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use datasync_sink::{Error, ErrorKind};
use datasync_sink_google::SCOPE;
use gcp_bigquery_client::auth::Authenticator;
use gcp_bigquery_client::error::BQError;
use google_cloud_auth::credentials::{AccessTokenCredentials, CacheableResource, Credentials, service_account};
use google_cloud_auth::signer::Signer;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::error::with_causes;

const TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
const QUOTA_PROJECT: &str = "x-goog-user-project";
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub enum Tokens {
    /// For an emulator.
    None,
    Key(Arc<Exchange>),
    /// A person's login, a machine's account or a federated one, all of which give access tokens.
    Other(AccessTokenCredentials),
}

pub struct Exchange {
    signer: Signer,
    account: Value,
    token_uri: String,
    http: reqwest::Client,
    /// The latest token, and when to get the next.
    latest: Mutex<Option<(String, Instant)>>,
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    expires_in: u64,
}

fn unusable(error: &dyn std::error::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("could not get an access token: {}", with_causes(error)))
}

impl Tokens {
    /// Those of the service account of `secret`, or else of the application default credentials.
    pub fn new(secret: Option<&str>) -> Result<Self, Error> {
        let Some(key) = datasync_sink_google::key(secret)? else {
            return datasync_sink_google::credentials(None).map(Self::Other);
        };
        let signer = service_account::Builder::new(key.clone()).build_signer();
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build();
        Ok(Self::Key(Arc::new(Exchange {
            signer: signer.map_err(|_| datasync_sink_google::no_key())?,
            account: key["client_email"].clone(),
            token_uri: key["token_uri"].as_str().unwrap_or(TOKEN_URI).into(),
            http: http.map_err(|error| unusable(&error))?,
            latest: Mutex::default(),
        })))
    }

    /// The header that names the credentials' quota project, if they have one.
    pub async fn headers(&self) -> Result<HeaderMap, Error> {
        let Self::Other(credentials) = self else { return Ok(HeaderMap::new()) };
        let credentials = Credentials::from(credentials.clone());
        let all = timeout(PATIENCE, credentials.headers(Default::default())).await.map_err(|error| unusable(&error))?;
        let mut headers = HeaderMap::new();
        if let CacheableResource::New { data, .. } = all.map_err(|error| unusable(&error))?
            && let Some(project) = data.get(QUOTA_PROJECT)
        {
            headers.insert(QUOTA_PROJECT, project.clone());
        }
        Ok(headers)
    }
}

impl Exchange {
    async fn token(&self) -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
        let mut latest = self.latest.lock().await;
        if let Some((token, _)) = latest.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let now = UNIX_EPOCH.elapsed()?.as_secs();
        let claims =
            json!({ "iss": self.account, "scope": SCOPE, "aud": self.token_uri, "iat": now, "exp": now + 3600 });
        let parts = [json!({ "alg": "RS256", "typ": "JWT" }), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let assertion = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(self.signer.sign(&signed).await?));
        let form = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
        let reply = self.http.post(&self.token_uri).form(&form).send().await?;
        let status = reply.status();
        if !status.is_success() {
            let body: Value = reply.json().await.unwrap_or_default();
            let cause = body["error_description"].as_str().unwrap_or("it gave no reason");
            return Err(format!("the service account's key was answered with {status}: {cause}").into());
        }
        let Granted { access_token, expires_in } = reply.json().await?;
        *latest = Some((access_token.clone(), Instant::now() + Duration::from_secs(expires_in.min(3600) / 2)));
        Ok(access_token)
    }
}

#[async_trait]
impl Authenticator for Tokens {
    async fn access_token(&self) -> Result<String, BQError> {
        let token = match self {
            // The client always sends a token.
            Self::None => Ok("none".into()),
            Self::Key(exchange) => exchange.token().await,
            Self::Other(credentials) => credentials.access_token().await.map(|token| token.token).map_err(Into::into),
        };
        token.map_err(|error| BQError::InvalidServiceAccountAuthenticator(std::io::Error::other(with_causes(&*error))))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;
    use std::thread::JoinHandle;

    use google_cloud_auth::credentials::user_account;
    use openssl::hash::MessageDigest;
    use openssl::pkey::PKey;
    use openssl::rsa::Rsa;
    use openssl::sign::Verifier;

    use super::*;

    /// Stands for Google's token service on loopback. It answers once, and gives the body that it was sent.
    fn grant_one_token() -> (String, JoinHandle<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/token", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let mut connection = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<_> = (&mut connection).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            connection.read_exact(&mut body).unwrap();
            let token = r#"{"access_token": "granted", "expires_in": 3600, "token_type": "Bearer"}"#;
            write!(connection.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{token}", token.len()).unwrap();
            String::from_utf8(body).unwrap()
        });
        (url, server)
    }

    #[tokio::test]
    async fn a_key_is_exchanged_once_for_an_access_token() {
        let pair = PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap();
        let (url, server) = grant_one_token();
        let key = json!({
            "type": "service_account",
            "project_id": "p",
            "client_email": "sidecar@p.invalid",
            "private_key_id": "1",
            "private_key": String::from_utf8(pair.private_key_to_pem_pkcs8().unwrap()).unwrap(),
            "token_uri": url,
        });
        let tokens = Tokens::new(Some(&key.to_string())).unwrap();
        assert_eq!([tokens.access_token().await.unwrap(), tokens.access_token().await.unwrap()], ["granted"; 2]);

        let body = server.join().unwrap();
        let (signed, signature) = body.split_once("assertion=").unwrap().1.rsplit_once('.').unwrap();
        let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let mut verifier = Verifier::new(MessageDigest::sha256(), &pair).unwrap();
        assert!(verifier.verify_oneshot(&decode(signature), signed.as_bytes()).unwrap());
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        assert_eq!([&claims["iss"], &claims["aud"]], ["sidecar@p.invalid", &url]);
    }

    #[tokio::test]
    async fn a_logins_quota_project_is_passed_on() {
        let login = json!({ "type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r" });
        let login =
            user_account::Builder::new(login).with_token_uri(grant_one_token().0).with_quota_project_id("payer");
        let headers = Tokens::Other(login.build_access_token_credentials().unwrap()).headers().await.unwrap();
        assert!(headers.len() == 1 && headers[QUOTA_PROJECT] == "payer");
    }

    #[test]
    fn a_secret_that_is_no_key_is_not_quoted() {
        let Err(error) = Tokens::new(Some("hush")) else { panic!("it was accepted") };
        assert!(error.message.contains("JSON key") && !error.message.contains("hush"));
    }
}
