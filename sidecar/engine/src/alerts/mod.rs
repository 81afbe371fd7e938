//! Looks at the alerts, and sends what is in their outbox.
//!
//! The catalog decides what is sent and by whom; `sql/76_alert_episodes.sql` and `sql/77_alert_outbox.sql` say why that
//! is once and in order. This side owes it two things: an attempt ends before its claim does, and its outcome is kept
//! until the catalog has it. Nothing here is shared with a sync, so neither can hold up the other.

mod delivery;
mod message;
mod outbox;
mod pagerduty;
mod slack;
mod webhook;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::delivery::Outcome;
use self::message::{Channel, Message};
use self::outbox::Outbox;
use crate::error::{self, Error, ErrorKind, Result};
use crate::options::Options;
use crate::{counters, text};

/// How often alerts are looked at. A look that takes long is followed by a longer pause, to spare the source.
const LOOK: Duration = Duration::from_secs(1);
const SLOWEST_LOOK: Duration = Duration::from_secs(10);
/// The same while there is no alert. Creating one wakes the sidecar.
const IDLE_LOOK: Duration = Duration::from_secs(60);
/// How long an attempt may take, counted from before its claim, and how long that claim lasts.
const ATTEMPT: Duration = Duration::from_secs(10);
const CLAIM: Duration = Duration::from_secs(12);
const MOST_AT_ONCE: usize = 16;
/// How long a sidecar that is told to stop waits for the attempts under way.
const FAREWELL: Duration = Duration::from_secs(3);

pub struct Alerts {
    options: Arc<Options>,
    outbox: Option<Arc<Outbox>>,
    sending: JoinSet<(Message, Outcome)>,
    unsettled: Vec<(Message, Outcome)>,
    /// What was last logged, so that it isn't repeated.
    trouble: String,
}

impl Alerts {
    pub fn new(options: Arc<Options>) -> Self {
        Channel::ALL.map(Channel::name).into_iter().for_each(counters::add_alert_channel);
        Self { options, outbox: None, sending: JoinSet::new(), unsettled: Vec::new(), trouble: String::new() }
    }

    pub async fn run(&mut self) -> Infallible {
        let mut backoff = error::backoff();
        loop {
            let began = Instant::now();
            let Err(error) = self.serve().await;
            // The supervisor says so when the source can't be reached.
            if self.outbox.take().is_some() {
                self.complain(&error);
            }
            if began.elapsed() > SLOWEST_LOOK {
                backoff = error::backoff();
            }
            sleep(backoff.next().unwrap_or_default()).await;
        }
    }

    /// Lets the attempts under way end, so that a restart doesn't repeat them.
    pub async fn finish(mut self) {
        let Some(outbox) = self.outbox.take() else { return };
        if !self.sending.is_empty() {
            tracing::info!("waiting for the answers to alerts before stopping");
        }
        let settle_all = async {
            while self.settle(&outbox).await.is_ok() {
                let Some(ended) = self.sending.join_next().await else { break };
                self.unsettled.extend(ended);
            }
        };
        timeout(FAREWELL, settle_all).await.ok();
    }

    async fn serve(&mut self) -> Result<Infallible> {
        let (outbox, mut notifications) = Outbox::open(&self.options).await?;
        let outbox = self.outbox.insert(Arc::new(outbox)).clone();
        // Workers connect at the same moment, and until they have, their syncs seem to have no sidecar.
        let earliest = Instant::now() + LOOK;
        let mut look_at = earliest;
        loop {
            self.settle(&outbox).await?;
            if look_at <= Instant::now() {
                look_at = self.look(&outbox).await;
            }
            let deadline = Instant::now() + ATTEMPT;
            for message in outbox.claim(CLAIM, MOST_AT_ONCE - self.sending.len()).await? {
                self.sending.spawn(attempt(self.options.clone(), message, deadline));
            }
            tokio::select! {
                () = sleep_until(look_at) => {}
                Some(ended) = self.sending.join_next() => self.unsettled.extend(ended),
                heard = notifications.recv() => {
                    heard.ok_or_else(|| Error::new(ErrorKind::SourceUnavailable, "the connection to the source was lost"))?;
                    while notifications.try_recv().is_ok() {}
                    look_at = earliest;
                }
            }
        }
    }

    /// Gives the time of the next look. What is in the outbox is sent even if looking fails.
    async fn look(&mut self, outbox: &Outbox) -> Instant {
        let began = Instant::now();
        let pause = match outbox.look().await {
            Ok(any) => {
                self.trouble.clear();
                if any { (began.elapsed() * 10).clamp(LOOK, SLOWEST_LOOK) } else { IDLE_LOOK }
            }
            Err(error) => {
                self.complain(&error);
                SLOWEST_LOOK
            }
        };
        Instant::now() + pause
    }

    async fn settle(&mut self, outbox: &Outbox) -> Result<()> {
        while let Some((message, outcome)) = self.unsettled.last() {
            outbox.settle(message, outcome).await?;
            self.unsettled.pop();
        }
        Ok(())
    }

    fn complain(&mut self, error: &Error) {
        if error.to_string() != self.trouble {
            self.trouble = error.to_string();
            tracing::warn!("alerts are held up: {error}; trying again");
        }
    }
}

async fn attempt(options: Arc<Options>, message: Message, deadline: Instant) -> (Message, Outcome) {
    let outcome = tokio::select! {
        // The deadline comes first, so that a sidecar that wakes from a freeze doesn't go on.
        biased;
        () = sleep_until(deadline) => Outcome::retry(format!("there was no answer within {} seconds", ATTEMPT.as_secs())),
        outcome = delivery::deliver(options.secrets_dir.as_deref(), &message) => outcome.err().unwrap_or(Outcome::Delivered),
    };
    let alert = message.body.alert.as_str();
    let summary = text::printable(&message.body.summary);
    match &outcome {
        Outcome::Delivered => tracing::info!(alert, "sent: {summary}"),
        Outcome::Retry { error, .. } => tracing::warn!(alert, "not sent, as {error}; trying again"),
        Outcome::Refused { error } => tracing::error!(alert, "not sent, as {error}: {summary}"),
    }
    match &outcome {
        Outcome::Delivered => counters::count_delivered_alert(message.channel.name()),
        failure => counters::count_failed_alert(message.channel.name(), matches!(failure, Outcome::Refused { .. })),
    }
    (message, outcome)
}
