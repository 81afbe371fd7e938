//! Which transactions a read at the source saw.

use std::collections::BTreeSet;

/// A parsed `pg_snapshot`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    xmax: u64,
    /// Ascending.
    running: Vec<u64>,
}

impl Snapshot {
    pub fn parse(text: &str) -> Option<Self> {
        let [_, xmax, running] = text.split(':').collect::<Vec<_>>()[..] else { return None };
        let running = running.split_terminator(',').map(|xid| xid.parse().ok()).collect::<Option<_>>()?;
        Some(Self { xmax: xmax.parse().ok()?, running })
    }

    /// One that sees what both do.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        let xmax = self.xmax.min(other.xmax);
        let running: BTreeSet<u64> = self.running.iter().chain(&other.running).copied().collect();
        Self { xmax, running: running.range(..xmax).copied().collect() }
    }

    /// The 64-bit form of an id from the stream, which is within two billion transactions of the snapshot.
    pub fn widen(&self, xid: u32) -> u64 {
        self.xmax.saturating_add_signed(xid.wrapping_sub(self.xmax as u32).cast_signed().into())
    }

    /// Whether a transaction that has committed by now had done so for this snapshot.
    pub fn sees(&self, xid: u32) -> bool {
        self.sees_wide(self.widen(xid))
    }

    /// The same for a 64-bit id.
    pub fn sees_wide(&self, xid: u64) -> bool {
        xid < self.xmax && self.running.binary_search(&xid).is_err()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_intersection_sees_what_both_do() {
        let [early, late] = ["3:7:3,5", "4:9:4,8"].map(|text| Snapshot::parse(text).unwrap());
        for xid in 1..11 {
            assert_eq!(late.intersection(&early).sees(xid), early.sees(xid) && late.sees(xid), "{xid}");
        }
    }

    #[test]
    fn sees_across_a_wraparound() {
        let base = 1_u64 << 32;
        let snapshot = Snapshot::parse(&format!("{}:{}:{},{}", base - 3, base + 9, base - 3, base + 5)).unwrap();
        let seen = [u32::MAX - 3, u32::MAX - 2, u32::MAX, 5, 8, 9, 70].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, false, true, false, false]);
        assert_eq!(Snapshot::parse("7:7:").map(|snapshot| snapshot.sees(6)), Some(true));
        assert_eq!(Snapshot::parse("7:x:"), None);
    }
}
