//! What a failed run prints.

use std::thread;

use super::Run;
use crate::history::{self, Step};

impl Run {
    /// Prints every step, and each write to the row whose `id` is in the variable `ROW`.
    fn print_row(&self) {
        let Some(row) = std::env::var("ROW").ok().and_then(|row| row.parse().ok()) else { return };
        eprintln!("{}", self.journal.join("\n"));
        for (number, steps) in (1..).zip(&self.history) {
            for step in steps {
                if let Step::Write(_, old, new) = step
                    && (*old == Some(row) || new.as_ref().is_some_and(|new| new.id == row))
                {
                    eprintln!("transaction {number}: {old:?} -> {:.12?}", new.as_ref().map(|new| (new.id, &new.cells)));
                }
            }
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.print_row();
        if thread::panicking() {
            let decisions = self.history.iter_mut().flat_map(|steps| history::changes(steps));
            let decisions: Vec<_> = decisions
                .map(|change| {
                    format!("{:?} {} of {}: {:?}", change.id, change.kind, change.table.name, change.decision)
                })
                .collect();
            for (title, lines) in [("steps", &self.journal), ("decisions", &decisions)] {
                eprintln!("---- the last {title} ----\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
            }
            eprintln!("the target was at transaction {} of {}", self.oracle.position, self.history.len());
        }
    }
}
