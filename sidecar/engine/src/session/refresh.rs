//! When a session next looks at the settings, the target and the live catalog without being woken.

use std::time::Duration;

use tokio::time::Instant;

use crate::describe;

/// How often the target is described, in the sink's shortest pauses: when something is missing there, and otherwise.
const WHILE_MISSING: u32 = 2;
const USUALLY: u32 = 20;
/// How often shapes are compared with the live catalog, besides at each `wait`.
const CHECK: Duration = Duration::from_secs(30);

pub struct RefreshSchedule {
    describe_interval: Duration,
    due: Instant,
    checked_at: Instant,
}

impl RefreshSchedule {
    /// The first refresh is due at once.
    pub fn new(describe_interval: Duration) -> Self {
        Self { describe_interval, due: Instant::now(), checked_at: Instant::now() }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// Sets the next refresh, after one that `began` then. It is sooner unless that one found `nothing_left` to do.
    pub fn note_refresh(&mut self, began: Instant, nothing_left: bool) {
        let usual = self.describe_interval * if nothing_left { USUALLY } else { WHILE_MISSING };
        self.due = Instant::now() + describe::pause(usual, began);
    }

    /// Brings the next refresh forward, as something is missing at the target.
    pub fn hurry(&mut self) {
        self.due = self.due.min(Instant::now() + self.describe_interval * WHILE_MISSING);
    }

    pub fn is_check_due(&self) -> bool {
        self.checked_at.elapsed() > CHECK
    }

    /// Notes that the shapes have just been compared with the live catalog.
    pub fn note_check(&mut self) {
        self.checked_at = Instant::now();
    }
}
