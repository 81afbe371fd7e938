//! Holds all of a sync's readers together to `copy_rate`.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// The longest sleep, so that a new rate takes effect soon.
const NAP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Throttle {
    /// Rows a second, or zero for no limit.
    rate: AtomicU64,
    /// The rows that have been read and not yet waited for, as of a time.
    debt: Mutex<Option<(f64, Instant)>>,
}

impl Throttle {
    pub fn set_rate(&self, rate: u64) {
        self.rate.store(rate, Ordering::Relaxed);
    }

    pub fn is_limited(&self) -> bool {
        self.rate.load(Ordering::Relaxed) > 0
    }

    /// The most rows that a chunk should have, which is a quarter of a second's.
    pub fn chunk_rows(&self) -> u64 {
        match self.rate.load(Ordering::Relaxed) {
            0 => u64::MAX,
            rate => rate.div_ceil(4),
        }
    }

    /// Adds `rows` to the debt, and gives how long it will take to pay off.
    fn charge(&self, rows: u64) -> Duration {
        let rate = self.rate.load(Ordering::Relaxed) as f64;
        let now = Instant::now();
        let mut debt = self.debt.lock().expect("no panic holds this lock");
        let owed = debt.map_or(0.0, |(owed, at)| (owed - rate * (now - at).as_secs_f64()).max(0.0)) + rows as f64;
        *debt = (rate > 0.0).then_some((owed, now));
        debt.map_or(Duration::ZERO, |_| Duration::from_secs_f64(owed / rate))
    }

    /// Waits until `rows` that have just been read are within the rate.
    pub async fn pay(&self, rows: u64) {
        let mut wait = self.charge(rows);
        while !wait.is_zero() {
            tokio::time::sleep(wait.min(NAP)).await;
            wait = self.charge(0).min(wait.saturating_sub(NAP));
        }
    }
}
