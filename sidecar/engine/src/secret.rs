//! The files in `--secrets-dir`.

use std::path::{Component, Path};

use tokio::io::AsyncReadExt;

use crate::error::{Error, ErrorKind, Result};

/// The most bytes of a secret.
const SECRET_SIZE: u64 = 64 << 10;

/// Secrets are mounted and rotated while the sidecar waits, so no failure is final.
pub async fn read_secret(directory: Option<&Path>, name: &str) -> Result<String> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Environment, format!("could not read secret \"{name}\": {cause}"))
    };
    let directory = directory.ok_or_else(|| unreadable(&"the sidecar was started without --secrets-dir"))?;
    if !Path::new(name).components().eq([Component::Normal(name.as_ref())]) {
        return Err(unreadable(&"it is not the name of a file"));
    }
    let mut secret = String::new();
    let file = tokio::fs::File::open(directory.join(name)).await.map_err(|error| unreadable(&error))?;
    match file.take(SECRET_SIZE + 1).read_to_string(&mut secret).await {
        Ok(size) if size as u64 > SECRET_SIZE => Err(unreadable(&"it is larger than 64 KiB")),
        Ok(_) => Ok(secret),
        Err(error) => Err(unreadable(&error)),
    }
}
