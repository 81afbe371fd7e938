//! Two more syncs, which gather their tables in one set at the target under a `source_id` each. They meet the run's
//! faults and jobs of their own, and have an oracle of their own.
//!
//! | Table | Has |
//! |---|---|
//! | `part` | a `where_clause` that keeps changing, and native types |
//! | `kept` | `soft_delete` |
//! | `log` | `append`, and a `where_clause` |

use std::collections::BTreeMap;

use datasync_tests::{Database, Rig, Session, Target, literal};
use fastrand::Rng;

use crate::Tally;
use crate::far::Far;

pub const SYNCS: [&str; 2] = ["east", "west"];
const TABLES: [&str; 3] = ["part", "kept", "log"];
const IDS: i64 = 12;
const TEAMS: u8 = 3;
/// A `body` of this size is stored out of line.
const BODY: usize = 3000;

#[derive(Clone, Copy, PartialEq)]
struct Values {
    team: u8,
    n: u32,
    /// The digit that `body` repeats.
    body: u8,
}

impl Values {
    fn line(self, id: i64) -> String {
        format!("{id}|{}|{}|{}", self.team, self.n, self.body)
    }

    fn is_logged(self) -> bool {
        self.team != 0
    }
}

/// One sync. Every statement goes to each of its tables, so they have the same rows.
#[derive(Default)]
struct Shard {
    rows: BTreeMap<i64, Values>,
    /// The team that `part` leaves out.
    hidden: u8,
    /// The last values of the rows that are gone. `None` if the row may not have arrived, as it had just moved.
    deleted: BTreeMap<i64, Option<Values>>,
    /// The rows that have moved since the sync last caught up, and so are read again.
    moved: Vec<i64>,
    versions: Vec<String>,
    added_columns: u8,
}

impl Shard {
    fn change(&mut self, old: Option<i64>, new: Option<(i64, Values)>) {
        let old = old.map(|id| (id, self.rows.remove(&id).expect("it has the row")));
        let stays = old.zip(new).is_some_and(|(old, new)| old.0 == new.0);
        if let Some((id, values)) = old.filter(|_| !stays) {
            self.deleted.insert(id, (!self.moved.contains(&id)).then_some(values));
            self.moved.extend(new.map(|(id, _)| id));
        }
        if let Some((id, values)) = new {
            self.rows.insert(id, values);
            self.deleted.remove(&id);
        }
        let [old, new] =
            [old, new].map(|row| row.filter(|(_, values)| values.is_logged()).map(|(id, values)| values.line(id)));
        match (old, new) {
            (Some(_), Some(new)) if stays => self.versions.push(format!("update|{new}")),
            (old, new) => self.versions.extend(
                old.map(|old| format!("delete|{old}")).into_iter().chain(new.map(|new| format!("insert|{new}"))),
            ),
        }
    }

    fn truncate(&mut self) {
        for (id, values) in std::mem::take(&mut self.rows) {
            self.deleted.insert(id, (!self.moved.contains(&id)).then_some(values));
        }
        self.versions.push("truncate|NULL|NULL|NULL|NULL".into());
    }

    /// Draws a change, and gives its statement with `@` for the table.
    fn write(&mut self, rng: &mut Rng) -> String {
        let (id, other) = (rng.i64(0..IDS), rng.i64(0..IDS));
        let fresh = Values { team: rng.u8(..TEAMS), n: rng.u32(..1_000_000), body: rng.u8(..10) };
        let Values { team, n, body } = fresh;
        match (self.rows.get(&id).copied(), rng.u8(..10)) {
            (None, _) => {
                self.change(None, Some((id, fresh)));
                format!(
                    "INSERT INTO @ (id, team, n, body, facts) VALUES ({id}, {team}, {n}, repeat('{body}', {BODY}), '{{{n}}}')"
                )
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
                format!("UPDATE @ SET team = {team}, n = {n} WHERE id = {id}")
            }
        }
    }
}

pub struct Shards {
    rng: Rng,
    shards: [Shard; 2],
    session: Session,
}

impl Shards {
    /// Starts both syncs, with no rows.
    pub fn start(rig: &Rig<Far>, seed: u64) -> Self {
        let mut session = rig.source.connect();
        for sync in SYNCS {
            session.run(&format!("CREATE SCHEMA {sync}"));
            for table in TABLES {
                session.run(&format!(
                    "CREATE TABLE {sync}.{table} (id bigint PRIMARY KEY, team int, n numeric, body text, facts int[]);
                     ALTER TABLE {sync}.{table} ALTER body SET STORAGE EXTERNAL"
                ));
            }
            session.run(&format!(
                "SELECT datasync.create_sync('{sync}', {}, '{{{sync}.*}}', source_id => '{sync}', metadata => {}, types => 'native',
                     policy => 'widen', evolve_schema => true, auto_create_table => true, on_truncate => 'mirror', flush_interval => '200 ms');
                 SELECT datasync.alter_table('{sync}', '{sync}.part', 'shared_part', where_clause => 'team <> 0');
                 SELECT datasync.alter_table('{sync}', '{sync}.kept', 'shared_kept', mode => 'soft_delete');
                 SELECT datasync.alter_table('{sync}', '{sync}.log', 'shared_log', mode => 'append', where_clause => 'team <> 0');
                 SELECT datasync.start('{sync}')",
                literal(&rig.target.sink()),
                sync == "east",
            ).replace("'shared_", if matches!(rig.target, Far::Postgres(..)) { "'public.shared_" } else { "'shared_" }));
        }
        Self { rng: Rng::with_seed(seed.rotate_left(32)), shards: Default::default(), session }
    }

    pub fn reconnect(&mut self, source: &Database) {
        self.session = source.connect();
    }

    /// Now and then commits a transaction in one of them.
    pub fn step(&mut self, tally: &mut Tally) {
        let Self { rng, shards, session } = self;
        if rng.u8(..8) > 0 {
            return;
        }
        let index = rng.usize(..SYNCS.len());
        let (sync, shard) = (SYNCS[index], &mut shards[index]);
        let in_each =
            |statement: String| TABLES.map(|table| statement.replace('@', &format!("{sync}.{table}"))).join("; ");
        let mut script: Vec<String> = (0..rng.u8(1..5)).map(|_| in_each(shard.write(rng))).collect();
        let what = match rng.u8(..40) {
            0 => {
                shard.truncate();
                script.push(in_each("TRUNCATE @".into()));
                "truncate"
            }
            1 | 2 => {
                shard.added_columns += 1;
                script.push(in_each(format!("ALTER TABLE @ ADD c{} jsonb", shard.added_columns)));
                script.push(in_each(shard.write(rng)));
                "add_column"
            }
            3..6 => {
                shard.hidden = rng.u8(..TEAMS);
                let clause = format!("where_clause => 'team <> {}', confirm => true", shard.hidden);
                script.push(format!("COMMIT; BEGIN; SELECT datasync.alter_table('{sync}', '{sync}.part', {clause})"));
                "where_clause"
            }
            6 | 7 => {
                script.push(format!(
                    "SELECT datasync.resync('{sync}', '{sync}.{}', confirm => true)",
                    TABLES[rng.usize(..2)]
                ));
                "resync"
            }
            _ => "writes",
        };
        session.run(&format!("BEGIN; {}; COMMIT", script.join("; ")));
        tally.add("shards", what, 1);
    }

    /// Queues a `verify` of one table in each.
    pub fn verify(&mut self) {
        for sync in SYNCS {
            self.session
                .run(&format!("SELECT datasync.verify('{sync}', '{sync}.{}')", TABLES[self.rng.usize(..TABLES.len())]));
        }
    }

    /// Checks a target that has caught up with both.
    pub fn check(&mut self, target: &Far) {
        const UNWELL: &str = "SELECT sync, detail FROM datasync.jobs WHERE sync <> 'dw' AND (state = 'failed' OR kind = 'verify' AND rows_differing > 0)";
        assert_eq!(self.session.lines(UNWELL), [""; 0]);
        let part = read(target, "shared_part", &[]);
        let kept = read(target, "shared_kept", &["datasync_deleted"]);
        let log = read(target, "shared_log", &["datasync_position", "datasync_op"]);
        for (sync, shard) in SYNCS.into_iter().zip(&mut self.shards) {
            let own = |lines: &[String]| -> Vec<String> {
                lines.iter().filter_map(|line| Some(line.strip_prefix(sync)?[1..].to_owned())).collect()
            };
            let sorted = |mut lines: Vec<String>| {
                lines.sort();
                lines
            };
            let shown = shard.rows.iter().filter(|(_, values)| values.team != shard.hidden);
            assert_eq!(own(&part), sorted(shown.map(|(id, values)| values.line(*id)).collect()), "{sync}.part");

            let live = shard.rows.iter().map(|(id, values)| format!("f|{}", values.line(*id)));
            let marked = shard.deleted.iter().filter_map(|(id, values)| Some(format!("t|{}", (*values)?.line(*id))));
            let is_unsure = |line: &String| {
                shard.deleted.iter().any(|(id, values)| values.is_none() && line.starts_with(&format!("t|{id}|")))
            };
            let found: Vec<_> = own(&kept).into_iter().filter(|line| !is_unsure(line)).collect();
            assert_eq!(found, sorted(live.chain(marked).collect()), "{sync}.kept");
            shard.moved.clear();

            let versions: Vec<_> =
                own(&log).iter().filter_map(|line| Some(line.split_once('|')?.1.to_owned())).collect();
            assert_eq!(versions, shard.versions, "{sync}.log");
        }
    }
}

/// A table's rows as sorted lines: the source, the `own` columns, and then as [`Values::line`] has them.
fn read(target: &Far, table: &str, own: &[&str]) -> Vec<String> {
    let brief = |value: Option<String>| match value.as_deref() {
        None => "NULL".to_owned(),
        Some(text @ ("true" | "false")) => text[..1].to_owned(),
        Some(text) if text.len() == BODY && text.trim_start_matches(&text[..1]).is_empty() => text[..1].to_owned(),
        Some(text) => text.to_owned(),
    };
    let rows = target.read(table, &[&["datasync_source"], own, &["id", "team", "n", "body"]].concat());
    let mut lines: Vec<_> =
        rows.into_iter().map(|row| row.into_iter().map(brief).collect::<Vec<_>>().join("|")).collect();
    lines.sort();
    lines
}
