//! What Google's sinks share: their credentials.

use datasync_sink::{Error, ErrorKind};
use google_cloud_auth::credentials::{AccessTokenCredentials, Builder, service_account};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// Credentials that refresh themselves: the service account of `key`, or else the application default ones, which
/// may ask the metadata server. A sink with an emulator must not call this.
pub fn credentials(key: Option<&str>) -> Result<AccessTokenCredentials, Error> {
    // Keys are rotated while the sidecar waits, so no failure is final. The errors of parsing could quote the key.
    let unusable = |problem: String| Error::new(ErrorKind::Unavailable, problem);
    let Some(key) = key else {
        return Builder::default().with_scopes([SCOPE]).build_access_token_credentials().map_err(|error| {
            unusable(format!(
                "the application default credentials are unusable: {error}; \
                 set GOOGLE_APPLICATION_CREDENTIALS for the sidecar, or give the sync a secret"
            ))
        });
    };
    let no_key = || unusable("the secret is not a service account's JSON key".into());
    let key: serde_json::Value = serde_json::from_str(key).map_err(|_| no_key())?;
    if key["type"] != "service_account" {
        return Err(no_key());
    }
    service_account::Builder::new(key)
        .with_access_specifier(service_account::AccessSpecifier::from_scopes([SCOPE]))
        .build_access_token_credentials()
        .map_err(|_| no_key())
}
