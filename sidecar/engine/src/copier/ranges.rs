//! Takes a job's cursor through several ranges of keys in turn, a chunk of each at a time.

use crate::catalog::{Cursor, KeyRange};

impl Cursor {
    /// Cuts all that follows the chunk which has just been read at `bounds`, which are in order and after it.
    pub(super) fn split(&mut self, bounds: Vec<Vec<String>>) {
        self.until = bounds.first().cloned();
        let ends = bounds.iter().skip(1).cloned().map(Some).chain([None]);
        self.ranges = bounds.iter().cloned().zip(ends).map(|(after, until)| KeyRange { after, until }).collect();
    }

    /// Goes to the next range, after a chunk of this one that went `through` a key or to its end. Gives the key after
    /// which to read, unless all ranges are done.
    pub(super) fn next_range(&mut self, through: Option<Vec<String>>) -> Option<Vec<String>> {
        let until = self.until.take();
        self.ranges.extend(through.map(|after| KeyRange { after, until }));
        let KeyRange { after, until } = self.ranges.pop_front()?;
        self.until = until;
        Some(after)
    }
}
