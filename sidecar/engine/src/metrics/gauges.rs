//! The page of metrics. Its gauges are made anew from `datasync.status` each time, so none can be stale.

use prometheus::{GaugeVec, Opts, Registry, Result, TextEncoder};

use crate::counters;
use crate::status::SyncStatus;

const STATES: [&str; 5] = ["stopped", "starting", "running", "pending_schema_approval", "failed"];
const HEALTHS: [&str; 3] = ["ok", "warn", "error"];

/// A name, its help, and its value. Where the view has NULL there is no series.
type Figure = (&'static str, &'static str, fn(&SyncStatus) -> Option<f64>);

const FIGURES: [Figure; 9] = [
    ("datasync_sync_lag_seconds", "How far the sink is behind the source.", |sync| sync.lag),
    ("datasync_sync_retained_wal_bytes", "WAL that the source keeps for the sync.", |sync| {
        Some(sync.retained_wal? as f64)
    }),
    ("datasync_sync_wal_headroom_bytes", "WAL that can be written before the sync loses its slot.", |sync| {
        Some(sync.wal_headroom? as f64)
    }),
    ("datasync_sync_pending_changes", "Schema changes that wait for a decision.", |sync| Some(sync.pending? as f64)),
    ("datasync_sync_copy_progress_ratio", "How far the copy has come, from 0 to 1.", |sync| {
        Some(sync.percent_copied? as f64 / 100.0)
    }),
    ("datasync_sync_copy_remaining_seconds", "How much longer the copy is expected to take.", |sync| sync.time_left),
    ("datasync_sync_held_tables", "Tables that are held while the rest of the sync flows.", |sync| {
        Some(sync.held as f64)
    }),
    ("datasync_sync_held_seconds", "How long the first of them has been held.", |sync| sync.held_for),
    ("datasync_sync_billed_today_bytes", "Bytes that BigQuery has billed the sync for since midnight UTC.", |sync| {
        Some(sync.billed_today? as f64)
    }),
];

/// `syncs` is `None` if the source didn't give them.
pub fn page(syncs: Option<&[SyncStatus]>) -> Result<String> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let build = gauge("datasync_build_info", "Always 1, with the sidecar's version.", &["version"])?;
    build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
    let up = gauge("datasync_source_up", "Whether the source gave its status for this scrape.", &[])?;
    up.with_label_values::<&str>(&[]).set(syncs.is_some().into());

    if let Some(syncs) = syncs {
        let states = gauge("datasync_sync_state", "1 for the sync's state, and 0 for the others.", &["sync", "state"])?;
        let healths =
            gauge("datasync_sync_health", "1 for the sync's health, and 0 for the others.", &["sync", "health"])?;
        for sync in syncs {
            for (gauge, choices, actual) in [(&states, &STATES[..], &sync.state), (&healths, &HEALTHS, &sync.health)] {
                for choice in choices {
                    gauge.with_label_values(&[sync.sync.as_str(), choice]).set((choice == actual).into());
                }
            }
        }
        for (name, help, figure) in FIGURES {
            let gauge = gauge(name, help, &["sync"])?;
            for (sync, value) in syncs.iter().filter_map(|sync| Some((&sync.sync, figure(sync)?))) {
                gauge.with_label_values(&[sync]).set(value);
            }
        }
        counters::keep_syncs(|name| syncs.iter().any(|sync| sync.sync == name));
    }
    counters::register(&registry)?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
