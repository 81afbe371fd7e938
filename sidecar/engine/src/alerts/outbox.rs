//! The three calls that the catalog offers for alerts.

use std::time::Duration;

use datasync_connect::{Connection, connect};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Notification, Row};

use super::delivery::Outcome;
use super::message::Message;
use crate::error::Result;
use crate::options::Options;

pub struct Outbox {
    source: Connection,
    only: Vec<String>,
}

impl Outbox {
    /// The receiver hears when an alert is created, dropped or tested.
    pub async fn open(options: &Options) -> Result<(Self, UnboundedReceiver<Notification>)> {
        // A synchronous standby that is down mustn't silence the alerts.
        let settings = [("synchronous_commit", "local"), ("statement_timeout", "30s")];
        let mut source = connect(&options.source, &settings).await?;
        let notifications = source.take_notifications().expect("a new connection has its notifications");
        source.batch_execute("LISTEN datasync_alerts").await?;
        Ok((Self { source, only: options.only.clone() }, notifications))
    }

    /// One round trip, so that no lock outlasts it. Without the extension there are no rows.
    async fn call(&self, sql: &str, parameters: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>> {
        match self.source.query_typed(sql, parameters).await {
            Err(error) if error.code() == Some(&SqlState::INVALID_SCHEMA_NAME) => Ok(Vec::new()),
            rows => Ok(rows?),
        }
    }

    /// Has the catalog queue what is due, and says whether there is any alert.
    pub async fn look(&self) -> Result<bool> {
        let rows = self.call("SELECT datasync._look_at_alerts($1)", &[(&self.only, Type::TEXT_ARRAY)]).await?;
        Ok(rows.first().is_some_and(|row| row.get(0)))
    }

    pub async fn claim(&self, lease: Duration, most: usize) -> Result<Vec<Message>> {
        const SQL: &str = "SELECT datasync._claim_alerts($1, $2, $3)";
        let lease = lease.as_secs() as i32;
        let most = most as i32;
        let rows = self.call(SQL, &[(&self.only, Type::TEXT_ARRAY), (&lease, Type::INT4), (&most, Type::INT4)]).await?;
        rows.iter().map(|row| Ok(serde_json::from_str(row.get(0))?)).collect()
    }

    pub async fn settle(&self, message: &Message, outcome: &Outcome) -> Result<()> {
        const SQL: &str = "SELECT datasync._settle_alert($1::uuid, $2::uuid, $3, $4, $5)";
        let (outcome, error, after) = match outcome {
            Outcome::Delivered => ("delivered", None, None),
            Outcome::Retry { error, after } => ("retry", Some(error), after.map(|after| after.as_secs_f64())),
            Outcome::Refused { error } => ("refused", Some(error), None),
        };
        // The database's encoding may lack any other character.
        let error = error.map(|error| error.replace(|c: char| !c.is_ascii() || c.is_control(), "?"));
        let parameters: [(&(dyn ToSql + Sync), _); _] = [
            (&message.id, Type::TEXT),
            (&message.claim, Type::TEXT),
            (&outcome, Type::TEXT),
            (&error, Type::TEXT),
            (&after, Type::FLOAT8),
        ];
        self.call(SQL, &parameters).await.map(drop)
    }
}
