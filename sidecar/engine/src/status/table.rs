//! The status as text, for a terminal.

use unicode_width::UnicodeWidthStr;

use super::reader::{Job, SyncStatus};
use crate::text::printable;

const HEADINGS: [&str; 15] = [
    "sync",
    "state",
    "health",
    "since",
    "lag",
    "retained_wal",
    "wal_headroom",
    "pending",
    "held",
    "held_for",
    "billed_today",
    "percent_copied",
    "time_left",
    "sidecar",
    "sidecar_seen_at",
];
const BAR: usize = 25;

/// A line for each sync, and under it the two columns that are sentences.
pub fn syncs(syncs: &[SyncStatus]) -> String {
    if syncs.is_empty() {
        return "There are no syncs.\n".to_owned();
    }
    let cells = syncs.iter().map(|sync| {
        let cells = [
            Some(sync.sync.clone()),
            Some(sync.state.clone()),
            Some(sync.health.clone()),
            sync.since.as_deref().map(moment),
            sync.lag.map(clock),
            sync.retained_wal.map(size),
            sync.wal_headroom.map(size),
            sync.pending.map(|count| count.to_string()),
            Some(sync.held.to_string()),
            sync.held_for.map(clock),
            sync.billed_today.map(size),
            sync.percent_copied.map(|percent| percent.to_string()),
            sync.time_left.map(clock),
            sync.sidecar.clone(),
            sync.sidecar_seen_at.as_deref().map(moment),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
    });
    let mut lines = aligned(std::iter::once(HEADINGS.map(String::from)).chain(cells)).into_iter();
    let mut page = lines.next().unwrap_or_default();
    for (line, sync) in lines.zip(syncs) {
        page += &line;
        for (heading, sentence) in [("detail", &sync.detail), ("next_step", &sync.next_step)] {
            page.extend(sentence.as_deref().map(|sentence| format!("  {heading}: {}\n", printable(sentence))));
        }
    }
    page
}

pub fn bars(jobs: &[Job]) -> String {
    let lines = aligned(jobs.iter().map(|job| {
        let done = "#".repeat(BAR * job.percent_done.min(100) / 100);
        let forecast = job.time_left.map_or(job.state.clone(), |seconds| format!("{} left", clock(seconds)));
        let bar = format!("[{done:-<BAR$}] {:>3}%", job.percent_done);
        let rows = format!("{} rows", job.rows_read);
        [job.sync.clone(), job.kind.clone(), job.table_name.clone(), bar, rows, forecast]
    }));
    if lines.is_empty() { String::new() } else { format!("\n{}", lines.concat()) }
}

fn aligned<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [_; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// To the second. The connection's time zone is UTC.
fn moment(timestamp: &str) -> String {
    format!("{}Z", timestamp.get(..19).unwrap_or(timestamp))
}

fn clock(seconds: f64) -> String {
    let seconds = seconds as u64;
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// In the units of `pg_size_pretty`.
fn size(bytes: i64) -> String {
    let mut amount = bytes as f64;
    let mut unit = "bytes";
    for larger in ["kB", "MB", "GB", "TB"] {
        if amount.abs() >= 10_240.0 {
            amount /= 1024.0;
            unit = larger;
        }
    }
    format!("{amount:.0} {unit}")
}
