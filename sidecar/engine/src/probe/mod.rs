//! `datasync probe`: takes a sink through all that a sync asks of it, in a scratch table, and says which step fails.

mod scratch;

use std::time::UNIX_EPOCH;

use datasync_schema::SinkKind;
use datasync_schema::address::Address;
use datasync_sink::{Access, Meter};

use self::scratch::Scratch;
use crate::cli::Probe;
use crate::command::{Failure, Outcome};
use crate::error::Result;
use crate::{cleanup, sinks};

/// The steps so far, a line each.
#[derive(Default)]
struct Report(Vec<String>);

impl Report {
    /// Gives `None` if the step has failed.
    fn note<T>(&mut self, step: &str, outcome: Result<T>) -> Option<T> {
        self.0.push(match &outcome {
            Ok(_) => format!("ok      {step}"),
            // Its rows are made up, so an error may quote them.
            Err(error) => format!("FAILED  {step}: {}", error.full_text()),
        });
        outcome.ok()
    }
}

pub async fn run(Probe { sink: address, secret }: &Probe) -> std::result::Result<Outcome, Failure> {
    let kind = match Address::parse(address)
        .transpose()
        .map_err(|error| format!("invalid --sink: {error}; use {}", error.example))?
    {
        Some(Address::BigQuery(_)) => SinkKind::Bigquery,
        Some(Address::Spanner(_)) => SinkKind::Spanner,
        None => SinkKind::Postgres,
    };
    let secret = secret
        .as_ref()
        .map(std::fs::read_to_string)
        .transpose()
        .map_err(|error| format!("invalid --secret: {error}"))?;
    let meter = Meter::default();
    let spool_dir = std::env::temp_dir();
    let access = Access { address, secret: secret.as_deref(), spool_dir: &spool_dir, meter: meter.clone() };
    let mut report = Report::default();
    let Some(sink) = report.note("connect", sinks::connect(kind, access.clone()).await) else {
        return Ok(Outcome { lines: report.0, is_success: false });
    };
    let name = format!("datasync_probe{:x}", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
    let has_passed = try_all(&mut Scratch::new(sink, &name), &mut report).await.is_some();

    // On a connection of its own, as a failure can leave the other in the middle of a transaction.
    let cleaned = async {
        let mut scratch = Scratch::new(sinks::connect(kind, access).await?, &name);
        scratch.drop_tables().await?;
        cleanup::forget(&mut *scratch.sink, std::slice::from_ref(&name)).await
    };
    let is_clean = report.note("clean up", cleaned.await).is_some();
    let billed: u64 = meter.take().iter().map(|charge| charge.bytes).sum();
    report.0.extend((billed > 0).then(|| format!("It was billed for {} MB.", billed >> 20)));
    Ok(Outcome { lines: report.0, is_success: has_passed && is_clean })
}

/// Stops at the first step that fails.
async fn try_all(scratch: &mut Scratch, report: &mut Report) -> Option<()> {
    report.note("authenticate, and claim a checkpoint", scratch.claim().await)?;
    report.note("update the record of writers", scratch.rewrite_record().await)?;
    report.note("create a table", scratch.create().await)?;
    report.note("upload a first copy, with a value of each type", scratch.copy().await)?;
    report.note("insert rows", scratch.insert().await)?;
    report.note("update, move and delete rows", scratch.change().await)?;
    report.note("find a difference, and mend it", scratch.mend().await)?;
    report.note("alter columns", scratch.alter_columns().await)?;
    report.note("truncate", scratch.truncate().await)?;
    if scratch.sink.dialect().capabilities().can_rename {
        report.note("rename the table", scratch.rename().await)?;
    }
    Some(())
}
