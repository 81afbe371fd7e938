//! Webhooks, in the form and with the symmetric signature of Standard Webhooks 1.0.

use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use reqwest::RequestBuilder;
use serde_json::json;

use super::message::{Event, Message};

/// More than one key is for the time in which a receiver moves to a new one.
const MOST_KEYS: usize = 4;

/// Adds the body, and a signature for each key. An error completes "the secret …".
pub fn signed(request: RequestBuilder, message: &Message, keys: &[&str]) -> Result<RequestBuilder, &'static str> {
    if keys.len() > MOST_KEYS {
        return Err("holds more than 4 signing keys");
    }
    let event = match message.event {
        Event::Firing => "alert.firing",
        Event::Resolved => "alert.resolved",
        Event::Test => "alert.test",
    };
    let mut body = json!({"type": event, "timestamp": message.queued_at, "data": message.body});
    body["data"]["incident"] = message.incident.as_str().into();
    let id = format!("msg_{}", message.id.replace('-', ""));
    let body = body.to_string();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let content = format!("{id}.{now}.{body}");
    let signatures = keys.iter().map(|key| signature(key, &content)).collect::<Result<Vec<_>, _>>()?;
    let request = request.header("webhook-id", id).header("webhook-timestamp", now).body(body);
    Ok(if keys.is_empty() { request } else { request.header("webhook-signature", signatures.join(" ")) })
}

/// A key is `whsec_` and base64, or else its own bytes.
fn signature(key: &str, content: &str) -> Result<String, &'static str> {
    let key = match key.strip_prefix("whsec_") {
        Some(coded) => BASE64_STANDARD.decode(coded).ok().filter(|key| !key.is_empty()),
        None => Some(key.into()),
    };
    let key = key.ok_or("has a key that begins with whsec_ but does not go on in base64")?;
    let mac = PKey::hmac(&key)
        .and_then(|key| Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(content.as_bytes()));
    Ok(format!("v1,{}", BASE64_STANDARD.encode(mac.map_err(|_| "has a key that OpenSSL refuses")?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standards_published_example_gets_its_signature() {
        let content = r#"msg_p5jXN8AQM9LWM0D4loKWxJek.1614265330.{"test": 2432232314}"#;
        let signed = signature(concat!("whsec_", "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"), content);
        assert_eq!(signed.as_deref(), Ok("v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="));
        assert!(signature("whsec_", content).is_err() && signature("whsec_!", content).is_err());
    }
}
