//! Screens rows on their way to the sink, and keeps `datasync.quarantine` equal to what the target lacks.
//!
//! The quarantine is written before the rows commit. If they never do, they come again, and so does their ledger.

use datasync_schema::copy::{self, Format};
use datasync_schema::{Bounds, JobKind, Problem};
use datasync_sink::{Layout, Op, rows_of};
use datasync_source::Spool;

use super::Session;
use super::derive::compute;
use crate::copier::{Body, Ready};
use crate::fault::Result;
use crate::screen::Screen;

impl Session<'_> {
    pub(super) async fn screen(&mut self, table_id: i32, layout: &Layout, ops: &mut Vec<Op>) -> Result<()> {
        let Some(plan) = self.tables.plan(table_id) else { return Ok(()) };
        let screen = Screen::new(&self.config.settings, &plan.shape, layout);
        if let Some(ledger) = screen.run(ops, self.quarantined.contains(&table_id))? {
            match self.catalog.quarantine(table_id, &ledger).await? {
                true => self.quarantined.insert(table_id),
                false => self.quarantined.remove(&table_id),
            };
        }
        Ok(())
    }

    /// Takes a chunk to the layout that the sink gets, with only what fits if it is to be written. Gives the
    /// number of keyless rows that are to be compared without a value that doesn't fit.
    pub(super) async fn prepare_chunk(&mut self, Ready { job, layout, chunk, .. }: &mut Ready) -> Result<u64> {
        let (Body::Rows { rows, format: Format::Text }, Some(plan)) = (&mut chunk.body, self.tables.plan(job.table_id))
        else {
            return Ok(0);
        };
        let is_clean = || {
            let screen = Screen::new(&self.config.settings, &plan.shape, layout);
            rows_of(rows, layout).all(|block| block.is_ok_and(|rows| rows.iter().all(|row| screen.passes(row))))
        };
        let (is_plain, is_written) = (layout.derived.is_empty(), job.kind != JobKind::Verify);
        // Keyless rows go to the target whole to be compared, so its encoding must hold them.
        let stays_here = !is_written
            && (!layout.key.is_empty() || (layout.table.charset.is_none() && !layout.locale.has_stray_bytes));
        if !layout.needs_screening()
            || (is_plain && (stays_here || (!self.quarantined.contains(&job.table_id) && is_clean())))
        {
            return Ok(0);
        }
        let mut blanked = 0;
        let (output, mut spool) = (layout.output(), Spool::new(self.options.spool_dir.clone(), 4 << 20));
        for block in rows_of(rows, layout) {
            let block = compute(self.catalog, layout, &block?.iter().collect::<Vec<_>>()).await?;
            let (mut ops, mut text) = (block.into_iter().map(Op::Insert).collect(), Vec::new());
            if is_written {
                self.screen(job.table_id, &output, &mut ops).await?;
            }
            for op in &ops {
                if let Op::Insert(row) = op {
                    // A keyless row goes to the target to be compared, so it can't hold why its expression raised.
                    let problems = if output.key.is_empty() { output.problems(row, &Bounds::NONE) } else { Vec::new() };
                    blanked += u64::from(!problems.is_empty());
                    copy::put_text(&Problem::blank(&problems, row), &mut text);
                }
            }
            if !text.is_empty() {
                spool.push(text.into())?;
            }
        }
        (rows.0, *layout) = (spool, output.into());
        Ok(blanked)
    }
}
