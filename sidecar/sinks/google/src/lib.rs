//! What Google's sinks share: their credentials. A sink with an emulator must not ask for any.
//!
//! Keys are rotated while the sidecar waits, so no failure is final. The errors of parsing could quote the key.

use datasync_sink::{Error, ErrorKind};
use google_cloud_auth::credentials::{AccessTokenCredentials, Builder, service_account};
use serde_json::Value;

pub const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub fn no_key() -> Error {
    Error::new(ErrorKind::Unavailable, "the secret is not a service account's JSON key")
}

/// The service account's key in `secret`, or else the one that `GOOGLE_APPLICATION_CREDENTIALS` names, if it does.
pub fn key(secret: Option<&str>) -> Result<Option<Value>, Error> {
    let parse = |text: &str| serde_json::from_str::<Value>(text).ok().filter(|key| key["type"] == "service_account");
    let named = || std::fs::read_to_string(std::env::var_os("GOOGLE_APPLICATION_CREDENTIALS")?).ok();
    match secret {
        Some(secret) => parse(secret).map(Some).ok_or_else(no_key),
        None => Ok(named().as_deref().and_then(parse)),
    }
}

/// Credentials that refresh themselves: the service account of `secret`, or else the application default ones, which
/// may ask the metadata server.
pub fn credentials(secret: Option<&str>) -> Result<AccessTokenCredentials, Error> {
    let Some(key) = key(secret)?.filter(|_| secret.is_some()) else {
        return Builder::default().with_scopes([SCOPE]).build_access_token_credentials().map_err(|error| {
            let message = format!(
                "the application default credentials are unusable: {error}; \
                 set GOOGLE_APPLICATION_CREDENTIALS for the sidecar, or give the sync a secret"
            );
            Error::new(ErrorKind::Unavailable, message)
        });
    };
    service_account::Builder::new(key)
        .with_access_specifier(service_account::AccessSpecifier::from_scopes([SCOPE]))
        .build_access_token_credentials()
        .map_err(|_| no_key())
}
