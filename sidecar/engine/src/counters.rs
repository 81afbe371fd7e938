//! What this process has done since it started.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{IntCounterVec, Opts, Registry, Result};

static ROWS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "datasync_sync_rows_total",
        "Row changes that this sidecar has committed at the sink, copies aside.",
        &["sync"],
    )
});
static COMMITS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("datasync_sync_commits_total", "Commits that this sidecar has made at the sink.", &["sync"])
});
static DELIVERED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("datasync_alerts_delivered_total", "Alert messages that this sidecar has delivered.", &["channel"])
});
static FAILED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("datasync_alerts_failed_total", "Failed attempts to deliver an alert message.", &["channel", "outcome"])
});

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    IntCounterVec::new(Opts::new(name, help), labels).expect("the names are valid")
}

pub fn count_commit(sync: &str, rows: usize) {
    ROWS.with_label_values(&[sync]).inc_by(rows as u64);
    COMMITS.with_label_values(&[sync]).inc();
}

pub fn count_delivered_alert(channel: &str) {
    DELIVERED.with_label_values(&[channel]).inc();
}

pub fn count_failed_alert(channel: &str, refused: bool) {
    FAILED.with_label_values(&[channel, if refused { "refused" } else { "retried" }]).inc();
}

/// Forgets the syncs that no longer exist.
pub fn keep_syncs(exists: impl Fn(&str) -> bool) {
    for counter in [&ROWS, &COMMITS] {
        for series in counter.collect().iter().flat_map(|family| family.get_metric()) {
            for sync in series.get_label().iter().map(|label| label.value()).filter(|sync| !exists(sync)) {
                counter.remove_label_values(&[sync]).ok();
            }
        }
    }
}

/// Starts a channel's series at zero, as one that began at one would hide its first increase.
pub fn add_alert_channel(channel: &str) {
    DELIVERED.with_label_values(&[channel]);
    for outcome in ["refused", "retried"] {
        FAILED.with_label_values(&[channel, outcome]);
    }
}

pub fn register(registry: &Registry) -> Result<()> {
    [&ROWS, &COMMITS, &DELIVERED, &FAILED]
        .into_iter()
        .try_for_each(|counter| registry.register(Box::new((*counter).clone())))
}
