//! A message from the outbox, before any channel has worded it.

use serde::{Deserialize, Serialize};

/// It has no `Debug`, as its URL may be a secret.
#[derive(Deserialize)]
pub struct Message {
    /// The same in every attempt.
    pub id: String,
    pub claim: String,
    pub channel: Channel,
    /// If there is none, it is the first line of the secret.
    pub url: Option<String>,
    /// The name of a file.
    pub secret: Option<String>,
    /// The same in every message of one alert about one sync.
    pub incident: String,
    pub event: Event,
    pub queued_at: String,
    pub body: Body,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Slack,
    Pagerduty,
    Webhook,
}

impl Channel {
    pub const ALL: [Self; 3] = [Self::Slack, Self::Pagerduty, Self::Webhook];

    pub fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Pagerduty => "pagerduty",
            Self::Webhook => "webhook",
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Firing,
    Resolved,
    Test,
}

/// What happened. Webhooks and PagerDuty get it as it is, so its names are a promise.
#[derive(Deserialize, Serialize)]
pub struct Body {
    pub alert: String,
    pub kind: String,
    pub database: String,
    pub sync: Option<String>,
    pub summary: String,
    pub since: String,
    pub state: Option<String>,
    pub health: Option<String>,
    pub detail: Option<String>,
    pub next_step: Option<String>,
    pub lag_seconds: Option<f64>,
    pub retained_wal: Option<i64>,
    pub wal_headroom: Option<i64>,
    pub pending: Option<usize>,
    pub held: Option<usize>,
    pub held_seconds: Option<f64>,
    /// The first of those that are pending.
    pub changes: Vec<Change>,
}

#[derive(Deserialize, Serialize)]
pub struct Change {
    pub id: i64,
    pub table_name: String,
    pub column_name: Option<String>,
    pub kind: String,
    pub class: String,
    pub detail: Option<String>,
    pub changed_by: Option<String>,
    /// The statement that approves it.
    pub approve: String,
}
