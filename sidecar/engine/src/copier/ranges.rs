//! Takes a job's cursor through several ranges of keys. Each chunk has the next rows of them all, read side by side.

use crate::catalog::{Cursor, KeyRange};

impl Cursor {
    /// Cuts all that follows the chunk which has just been read at `bounds`, which are in order and after it.
    pub(super) fn split(&mut self, bounds: Vec<Vec<String>>) {
        self.until = bounds.first().cloned();
        let ends = bounds.iter().skip(1).cloned().map(Some).chain([None]);
        self.ranges = bounds.iter().cloned().zip(ends).map(|(after, until)| KeyRange { after, until }).collect();
    }

    /// A cursor for each range that is left, in the order in which [`next_range`](Self::next_range) comes to them.
    pub(super) fn each_range(&self) -> Vec<Self> {
        let first = Self { ranges: Default::default(), ..self.clone() };
        let in_range =
            |range: &KeyRange| Self { after: Some(range.after.clone()), until: range.until.clone(), ..first.clone() };
        std::iter::once(first.clone()).chain(self.ranges.iter().map(in_range)).collect()
    }

    /// Goes to the next range, after a read of this one that went `through` a key or to its end. Gives the key after
    /// which to read, unless all ranges are done.
    pub(super) fn next_range(&mut self, through: Option<Vec<String>>) -> Option<Vec<String>> {
        let until = self.until.take();
        self.ranges.extend(through.map(|after| KeyRange { after, until }));
        let KeyRange { after, until } = self.ranges.pop_front()?;
        self.until = until;
        Some(after)
    }
}
