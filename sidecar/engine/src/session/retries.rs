//! What earlier sessions of a sync have run into. It lasts until one has got past that.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::catalog::StatusCatalog;
use crate::error::Result;

/// A session that has lasted this long has got past whatever ended the ones before.
pub const STEADY: Duration = Duration::from_secs(15);

/// By then any sink's commits are of single rows.
const MOST_HALVINGS: u32 = 20;

#[derive(Default)]
pub struct Retries {
    halvings: u32,
    is_troubled: bool,
    has_refusal: bool,
    suspected_changes: BTreeSet<i64>,
}

impl Retries {
    /// How often the sink's capacity is halved, after commits that were too large.
    pub fn halvings(&self) -> u32 {
        self.halvings
    }

    /// Halves it once more. Gives false if that can't help any more.
    pub fn halve(&mut self) -> bool {
        self.halvings += 1;
        self.halvings <= MOST_HALVINGS
    }

    /// Goes back to the sink's whole capacity, and says whether it was less.
    pub fn forget_halvings(&mut self) -> bool {
        std::mem::take(&mut self.halvings) > 0
    }

    /// Notes that the target has refused a row which may be put off or quarantined.
    pub fn note_refusal(&mut self) {
        self.has_refusal = true;
    }

    pub fn take_refusal(&mut self) -> bool {
        std::mem::take(&mut self.has_refusal)
    }

    /// Notes that the changes of these ids may explain a failure. Gives false if all have been tried already.
    pub fn suspect_changes(&mut self, ids: impl Iterator<Item = i64>) -> bool {
        let tried = self.suspected_changes.len();
        self.suspected_changes.extend(ids);
        self.suspected_changes.len() > tried
    }

    pub fn suspects_change(&self, id: i64) -> bool {
        self.suspected_changes.contains(&id)
    }

    /// Whether the status shows an error that is being tried again.
    pub fn is_troubled(&self) -> bool {
        self.is_troubled
    }

    pub fn note_trouble(&mut self) {
        self.is_troubled = true;
    }

    /// Takes that error out of the status, if it is there.
    pub async fn end_trouble(&mut self, status: &dyn StatusCatalog) -> Result<()> {
        if std::mem::take(&mut self.is_troubled) { status.set_trouble(None).await } else { Ok(()) }
    }
}
