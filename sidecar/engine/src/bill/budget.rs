//! `daily_budget` as a balance that grows at a steady rate. A flush is due once the balance covers it.
//!
//! What is left over is saved up to an hour's worth, and the rate is a day's budget in 25 hours. So flushes that wait
//! their turn stay within the budget, wherever a day is taken to begin, give or take one of them.

use std::time::Duration;

use tokio::time::Instant;

const SAVED: Duration = Duration::from_secs(3600);
/// No flush waits longer, however much it costs.
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
pub struct Budget {
    /// The bytes a day.
    pub limit: Option<u64>,
    /// The bytes that were left after the last payment, or owed if it is negative.
    pub balance: f64,
    pub paid_at: Instant,
}

/// Bytes a second.
fn rate(limit: u64) -> f64 {
    limit as f64 / (DAY + SAVED).as_secs_f64()
}

/// How long it takes for `limit` to cover so many bytes.
pub fn time_for(bytes: f64, limit: u64) -> Duration {
    Duration::from_secs_f64((bytes / rate(limit)).clamp(0.0, DAY.as_secs_f64()))
}

impl Budget {
    fn balance_at(&self, now: Instant) -> f64 {
        self.limit.map_or(0.0, |limit| self.balance + rate(limit) * (now - self.paid_at).as_secs_f64())
    }

    pub fn set_limit(&mut self, limit: Option<u64>, now: Instant) {
        if limit != self.limit {
            self.pay(0, now);
            self.limit = limit;
            self.pay(0, now);
        }
    }

    /// When a flush that costs so many bytes may be made.
    pub fn due(&self, cost: u64) -> Instant {
        self.paid_at + self.limit.map_or(Duration::ZERO, |limit| time_for(cost as f64 - self.balance, limit))
    }

    /// A debt of more than a day's budget is written off.
    pub fn pay(&mut self, bytes: u64, now: Instant) {
        let limit = self.limit.unwrap_or(0);
        self.balance = (self.balance_at(now) - bytes as f64).clamp(-(limit as f64), rate(limit) * SAVED.as_secs_f64());
        self.paid_at = now;
    }

    /// Whether it owes more than it could have saved.
    pub fn is_overdrawn(&self, now: Instant) -> bool {
        self.limit.is_some_and(|limit| self.balance_at(now) < -rate(limit) * SAVED.as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1 << 30;
    const MINUTE: Duration = Duration::from_secs(60);

    fn budget() -> Budget {
        Budget { limit: Some(1024 * GB), balance: 0.0, paid_at: Instant::now() }
    }

    #[test]
    fn no_24_hours_are_billed_more_than_the_budget() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut budget = budget();
            let mut flushes = vec![(budget.paid_at, 0)];
            for _ in 0..500 {
                let cost = if rng.bool() { GB / 50 } else { rng.u64(..30) * GB };
                let quiet = if rng.u8(..50) == 0 { rng.u32(..600) } else { 1 };
                let now = budget.due(cost).max(budget.paid_at + MINUTE * quiet);
                budget.pay(cost, now);
                flushes.push((now, cost));
                // The first of them may have been saved for before those hours.
                let billed: u64 = flushes.iter().filter(|(at, _)| *at + DAY > now).skip(1).map(|(_, cost)| cost).sum();
                assert!(billed <= 1024 * GB && !budget.is_overdrawn(now), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_cheap_flush_does_not_wait_for_a_costly_one_before_it() {
        let mut budget = budget();
        let costly = budget.due(20 * GB);
        assert!((29..31).contains(&((costly - budget.paid_at).as_secs() / 60)));
        budget.pay(20 * GB, costly);
        assert!(budget.due(GB / 50) < costly + MINUTE);
    }

    #[test]
    fn nothing_waits_for_more_than_a_day_and_a_higher_limit_ends_a_debt() {
        let mut budget = budget();
        let now = budget.paid_at;
        budget.pay(9000 * GB, now);
        assert!(budget.is_overdrawn(now) && budget.due(9000 * GB) == now + DAY);
        budget.set_limit(None, now);
        assert!(!budget.is_overdrawn(now) && budget.due(9000 * GB) == now);
    }
}
