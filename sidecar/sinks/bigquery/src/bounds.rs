//! The few ranges that hold all the keys of a step. As constant conditions, they let BigQuery skip the rest of the table.
//!
//! Each key starts as a range of its own. Neighbours are joined wherever the gap between them is not among the widest.

use std::cmp::Ordering;

use datasync_schema::dialect::bigquery::quote;
use datasync_schema::list;
use datasync_schema::native::Native;
use serde::{Deserialize, Serialize};

use crate::value::{cast, literal, order};

const MOST_RANGES: usize = 32;
/// The ranges that may gather before they are joined, and how many are left then.
const GATHERED: usize = 4096;
const KEPT: usize = 256;
const LONGEST_BOUND: usize = 256;
/// The most bytes of SQL. A transaction has the conditions of up to a hundred tables.
const LONGEST_SQL: usize = 6_000;

/// The least and the greatest value of each column.
type Range = Vec<(String, String)>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bounds {
    columns: Vec<Column>,
    ranges: Vec<Range>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Column {
    /// Its index in the key.
    index: usize,
    name: String,
    native: Native,
}

impl Column {
    fn compare(&self, one: &str, other: &str) -> Ordering {
        order(&self.native).map_or(Ordering::Equal, |order| order(one, other))
    }

    /// A number that grows with the distance. That of texts is set by the first byte in which they differ.
    fn distance(&self, from: &str, to: &str) -> f64 {
        if matches!(self.native, Native::Int64 | Native::Decimal { .. }) {
            return to.parse().unwrap_or(0.0) - from.parse().unwrap_or(0.0);
        }
        let shared = from.bytes().zip(to.bytes()).take_while(|(one, other)| one == other).count();
        let byte = |text: &str| f64::from(text.as_bytes().get(shared).copied().unwrap_or(0));
        byte(to) - byte(from) - 256.0 * shared as f64
    }

    fn sql(&self, (least, greatest): &(String, String)) -> Option<String> {
        let bound = |text| cast(&self.native, &literal(text));
        (least.len().max(greatest.len()) <= LONGEST_BOUND)
            .then(|| format!("t.{} BETWEEN {} AND {}", quote(&self.name), bound(least), bound(greatest)))
    }
}

impl Bounds {
    /// For the columns of a `key` that are among those by which its table is `laid_out`, in the table's order.
    pub fn new(key: &[(&str, &Native)], laid_out: &[String]) -> Self {
        let mut columns: Vec<Column> = Vec::new();
        for name in laid_out {
            let index =
                key.iter().position(|(ours, native)| ours.eq_ignore_ascii_case(name) && order(native).is_some());
            if let Some(index) = index.filter(|&index| columns.iter().all(|column| column.index != index)) {
                columns.push(Column { index, name: name.clone(), native: key[index].1.clone() });
            }
        }
        Self { columns, ranges: Vec::new() }
    }

    /// Takes in a key, as the [texts](crate::value::text) of its values. One with a NULL matches no row anyway.
    pub fn add(&mut self, key: &[Option<impl AsRef<str>>]) {
        let point =
            |column: &Column| key[column.index].as_ref().map(|text| (text.as_ref().into(), text.as_ref().into()));
        let range = self.columns.iter().map(point).collect::<Option<Range>>();
        self.ranges.extend(range.filter(|range| !range.is_empty()));
        if self.ranges.len() >= GATHERED {
            self.join(KEPT);
        }
    }

    /// Leaves as many ranges as a statement may have.
    pub fn finish(&mut self) {
        self.join(MOST_RANGES);
        while self.ranges.len() > 1 && self.sql().len() > LONGEST_SQL {
            self.join(self.ranges.len() / 2);
        }
    }

    /// The condition on `t`, unless there is none.
    pub fn condition(&self) -> Option<String> {
        (!self.ranges.is_empty()).then(|| self.sql())
    }

    fn sql(&self) -> String {
        let range = |range: &Range| {
            let all = list(self.columns.iter().zip(range).filter_map(|(column, ends)| column.sql(ends)), " AND ");
            if all.is_empty() { "true".into() } else { all }
        };
        let mut whole = self.ranges[0].clone();
        self.ranges.iter().for_each(|range| self.widen(&mut whole, range));
        // Partitions are pruned most surely by one plain range.
        match self.ranges.len() {
            1 => range(&whole),
            _ => format!("{} AND ({})", range(&whole), list(self.ranges.iter().map(range), " OR ")),
        }
    }

    fn widen(&self, range: &mut Range, other: &Range) {
        for ((column, (least, greatest)), (lower, higher)) in self.columns.iter().zip(range).zip(other) {
            if column.compare(lower, least).is_lt() {
                least.clone_from(lower);
            }
            if column.compare(higher, greatest).is_gt() {
                greatest.clone_from(higher);
            }
        }
    }

    /// The width of the gap between two neighbours, if there is one. A gap in an earlier column is wider than any in a later.
    fn gap(&self, one: &Range, next: &Range) -> Option<(isize, f64)> {
        let ends = self.columns.iter().zip(one.iter().zip(next));
        let (rank, (column, ((_, from), (to, _)))) =
            (0..).zip(ends).find(|(_, (_, (one, next)))| one.0 != one.1 || one != next)?;
        column.compare(from, to).is_lt().then(|| (-rank, column.distance(from, to)))
    }

    fn join(&mut self, most: usize) {
        let mut ranges = std::mem::take(&mut self.ranges);
        ranges.sort_by(|one, other| {
            let ends = self.columns.iter().zip(one.iter().zip(other));
            ends.fold(Ordering::Equal, |so_far, (column, (one, other))| {
                so_far.then_with(|| column.compare(&one.0, &other.0))
            })
        });
        // Ranges that overlap go together first, so that only true gaps are left.
        ranges.dedup_by(|next, one| {
            let overlaps = self.gap(one, next).is_none();
            if overlaps {
                self.widen(one, next);
            }
            overlaps
        });
        let mut gaps: Vec<_> =
            (1..ranges.len()).filter_map(|at| Some((self.gap(&ranges[at - 1], &ranges[at])?, at))).collect();
        gaps.sort_by(|(one, _), (other, _)| other.0.cmp(&one.0).then(other.1.total_cmp(&one.1)));
        let mut starts: Vec<usize> = gaps.into_iter().take(most - 1).map(|(_, at)| at).collect();
        starts.sort_unstable();
        let mut joined: Vec<Range> = Vec::new();
        for (at, range) in ranges.into_iter().enumerate() {
            match joined.last_mut().filter(|_| starts.binary_search(&at).is_err()) {
                Some(last) => self.widen(last, &range),
                None => joined.push(range),
            }
        }
        self.ranges = joined;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds_of(keys: &[[String; 2]]) -> Bounds {
        let names = ["tenant", "id"].map(String::from);
        let mut bounds = Bounds::new(&[("tenant", &Native::String(None)), ("id", &Native::Int64)], &names);
        keys.iter().for_each(|key| bounds.add(&key.each_ref().map(Some)));
        bounds.finish();
        bounds
    }

    fn holds(bounds: &Bounds, key: &[String; 2]) -> bool {
        bounds.ranges.iter().any(|range| {
            (0..2).all(|at| {
                let (column, (least, greatest)) = (&bounds.columns[at], &range[at]);
                column.compare(least, &key[at]).is_le() && column.compare(&key[at], greatest).is_le()
            })
        })
    }

    #[test]
    fn every_key_is_in_some_range() {
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (tenants, spread) = (rng.u32(1..100), 10_i64.pow(rng.u32(1..12)));
            let count = if seed % 10 == 0 { 9000 } else { rng.usize(1..200) };
            let key = |_| {
                ["é'".repeat(rng.usize(..3)) + &rng.u32(..tenants).to_string(), rng.i64(-spread..spread).to_string()]
            };
            let keys: Vec<_> = (0..count).map(key).collect();
            let bounds = bounds_of(&keys);
            assert!(keys.iter().all(|key| holds(&bounds, key)), "seed {seed}");
            assert!(bounds.ranges.len() <= MOST_RANGES && bounds.sql().len() <= LONGEST_SQL, "seed {seed}");
        }
    }

    #[test]
    fn what_lies_between_a_few_busy_places_is_left_out() {
        let key = |tenant: &str, id: i64| [tenant.to_owned(), id.to_string()];
        let places = |n: i64| [key("a", 5 + n), key("a", 9_000_000 + n), key("b", 400_000 + n)];
        let bounds = bounds_of(&(0..5000).flat_map(places).collect::<Vec<_>>());
        assert!(
            [key("a", 400_000), key("a", 8_999_999), key("b", 5), key("b", 9_000_000)]
                .iter()
                .all(|key| !holds(&bounds, key))
        );
    }
}
