//! What one shard has written, and so what the target must have of it.

use std::collections::BTreeMap;

use fastrand::Rng;

const IDS: i64 = 12;
pub const TEAMS: u8 = 3;
/// A `body` of this size is stored out of line.
pub const BODY: usize = 3000;

#[derive(Clone, Copy, PartialEq)]
pub struct Values {
    pub team: u8,
    n: u32,
    /// The digit that `body` repeats.
    body: u8,
}

impl Values {
    /// It moves among BigQuery's partitions with `n`, that of NULL too.
    fn day(self) -> Option<String> {
        (!self.n.is_multiple_of(7)).then(|| format!("2030-0{}-15", self.n % 7))
    }

    /// `id`, `team`, `n`, `body`, `facts` and `day`.
    pub fn line(self, id: i64) -> String {
        let Self { team, n, body } = self;
        format!("{id}|{team}|{n}|{body}|[{n}]|{}", self.day().as_deref().unwrap_or("NULL"))
    }

    /// `team`, `n`, `facts` and `day`, in SQL.
    fn sql(self) -> String {
        let Self { team, n, .. } = self;
        format!("{team}, {n}, '{{{n}}}', {}", self.day().map_or("NULL".into(), |day| format!("'{day}'")))
    }

    fn is_logged(self) -> bool {
        self.team != 0
    }
}

/// A row's last change, or its deletion.
#[derive(Clone, Copy)]
pub struct Changed {
    /// Its transaction, in [`Shard::commits`].
    pub commit: usize,
    /// Whether a job may have read the row since, and stamped it with the time of that.
    pub may_be_read: bool,
}

/// One sync. Every statement goes to each of its tables, so they have the same rows.
#[derive(Default)]
pub struct Shard {
    pub rows: BTreeMap<i64, Values>,
    /// The team that `part` leaves out.
    pub hidden: u8,
    /// The last values of the rows that are gone. `None` if the row may not have arrived, as it had just moved.
    pub deleted: BTreeMap<i64, Option<Values>>,
    /// The rows that have moved since the sync last caught up, and so are read again.
    pub moved: Vec<i64>,
    pub changed: BTreeMap<i64, Changed>,
    /// Each with its transaction.
    pub versions: Vec<(String, usize)>,
    /// The microseconds between which each transaction committed.
    pub commits: Vec<[i64; 2]>,
    /// For the report of a failure.
    pub script: Vec<String>,
    pub added_columns: u8,
    /// How often `part`'s `team` has gone to a new column of another type.
    pub retypings: usize,
}

impl Shard {
    fn remove(&mut self, id: i64, values: Values, may_be_read: bool) {
        self.deleted.insert(id, (!self.moved.contains(&id)).then_some(values));
        self.changed.insert(id, Changed { commit: self.commits.len(), may_be_read });
    }

    fn change(&mut self, old: Option<i64>, new: Option<(i64, Values)>) {
        let commit = self.commits.len();
        let old = old.map(|id| (id, self.rows.remove(&id).expect("it has the row")));
        let stays = old.zip(new).is_some_and(|(old, new)| old.0 == new.0);
        if let Some((id, values)) = old.filter(|_| !stays) {
            self.remove(id, values, false);
            self.moved.extend(new.map(|(id, _)| id));
        }
        if let Some((id, values)) = new {
            self.rows.insert(id, values);
            self.deleted.remove(&id);
            self.changed.insert(id, Changed { commit, may_be_read: self.moved.contains(&id) });
        }
        let [old, new] =
            [old, new].map(|row| row.filter(|(_, values)| values.is_logged()).map(|(id, values)| values.line(id)));
        let versions = match (old, new) {
            (Some(_), Some(new)) if stays => [None, Some(format!("update|{new}"))],
            (old, new) => [old.map(|old| format!("delete|{old}")), new.map(|new| format!("insert|{new}"))],
        };
        self.versions.extend(versions.into_iter().flatten().map(|version| (version, commit)));
    }

    pub fn truncate(&mut self) {
        for (id, values) in std::mem::take(&mut self.rows) {
            // A job marks them.
            self.remove(id, values, true);
        }
        self.versions.push((format!("truncate{}", "|NULL".repeat(6)), self.commits.len()));
    }

    /// Draws a change, and gives its statement with `@` for the table.
    pub fn write(&mut self, rng: &mut Rng) -> String {
        let (id, other) = (rng.i64(0..IDS), rng.i64(0..IDS));
        let fresh = Values { team: rng.u8(..TEAMS), n: rng.u32(..1_000_000), body: rng.u8(..10) };
        match (self.rows.get(&id).copied(), rng.u8(..10)) {
            (None, _) => {
                self.change(None, Some((id, fresh)));
                let body = format!("repeat('{}', {BODY})", fresh.body);
                format!("INSERT INTO @ (id, body, team, n, facts, day) VALUES ({id}, {body}, {})", fresh.sql())
            }
            (Some(_), 0..2) => {
                self.change(Some(id), None);
                format!("DELETE FROM @ WHERE id = {id}")
            }
            (Some(values), 2..4) if !self.rows.contains_key(&other) => {
                self.change(Some(id), Some((other, values)));
                format!("UPDATE @ SET id = {other} WHERE id = {id}")
            }
            (Some(values), _) => {
                self.change(Some(id), Some((id, Values { body: values.body, ..fresh })));
                format!("UPDATE @ SET (team, n, facts, day) = ({}) WHERE id = {id}", fresh.sql())
            }
        }
    }
}
