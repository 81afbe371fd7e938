//! Two more syncs, which gather their tables in one set at the target under a `source_id` each. They meet the run's
//! faults and jobs of their own, and have an oracle of their own.
//!
//! | Table | Has |
//! |---|---|
//! | `part` | a `where_clause` and a column's `type` that keep changing |
//! | `kept` | `soft_delete` |
//! | `log` | `append`, and a `where_clause` |
//!
//! All have native types, a chosen one, and `partition_by` on BigQuery. One sync has `metadata`.

mod check;
mod model;

use std::time::UNIX_EPOCH;

use datasync_tests::{Database, Rig, Session, Target, literal};
use fastrand::Rng;

use self::model::{Shard, TEAMS};
use crate::Tally;
use crate::far::Far;

pub const SYNCS: [&str; 2] = ["east", "west"];
const TABLES: [&str; 3] = ["part", "kept", "log"];
/// Each table's `partition_by`.
const PARTITIONS: [&str; 3] = ["day", "day", "datasync_committed_at"];

fn has_metadata(sync: &str) -> bool {
    sync == "east"
}

/// In microseconds. The servers have the same clock.
fn now() -> i64 {
    UNIX_EPOCH.elapsed().expect("it is later").as_micros() as i64
}

/// The target column of `team` after so many `retypings`, and its type. The shards reach each at different times.
fn team_column(target: &Far, retypings: usize) -> (String, &'static str) {
    let types = match target {
        Far::Postgres(..) => ["text", "bigint", "numeric"],
        Far::BigQuery(_) | Far::Spanner(_) => ["STRING", "NUMERIC", "STRING"],
    };
    (if retypings == 0 { "team".into() } else { format!("team_{retypings}") }, types[retypings % types.len()])
}

pub struct Shards {
    rng: Rng,
    shards: [Shard; 2],
    session: Session,
}

impl Drop for Shards {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.shards
                .iter()
                .for_each(|shard| eprintln!("---- a shard's statements ----\n{}", shard.script.join("\n")));
        }
    }
}

impl Shards {
    /// Starts both syncs, with no rows.
    pub fn start(rig: &Rig<Far>, seed: u64) -> Self {
        let mut session = rig.source.connect();
        for sync in SYNCS {
            session.run(&format!("CREATE SCHEMA {sync}"));
            for table in TABLES {
                session.run(&format!(
                    "CREATE TABLE {sync}.{table} (id bigint PRIMARY KEY, team int, n numeric, body text, facts int[], day date);
                     ALTER TABLE {sync}.{table} ALTER body SET STORAGE EXTERNAL"
                ));
            }
            session.run(&format!(
                "SELECT datasync.create_sync('{sync}', {}, '{{{sync}.*}}', source_id => '{sync}', metadata => {}, types => 'native',
                     policy => 'widen', evolve_schema => true, auto_create_table => true, on_truncate => 'mirror', flush_interval => '200 ms');
                 SELECT datasync.alter_table('{sync}', '{sync}.part', 'shared_part', where_clause => 'team <> 0');
                 SELECT datasync.alter_table('{sync}', '{sync}.kept', 'shared_kept', mode => 'soft_delete');
                 SELECT datasync.alter_table('{sync}', '{sync}.log', 'shared_log', mode => 'append', where_clause => 'team <> 0')",
                literal(&rig.target.sink()),
                has_metadata(sync),
            ).replace("'shared_", if matches!(rig.target, Far::Postgres(..)) { "'public.shared_" } else { "'shared_" }));
            for (table, column) in TABLES.into_iter().zip(PARTITIONS) {
                let (table, (_, ty)) = (format!("'{sync}', '{sync}.{table}'"), team_column(&rig.target, 0));
                session.run(&format!("SELECT datasync.map_column({table}, 'team', type => '{ty}')"));
                if matches!(rig.target, Far::BigQuery(_)) {
                    session.run(&format!("SELECT datasync.alter_table({table}, partition_by => '{column}')"));
                }
            }
            session.run(&format!("SELECT datasync.start('{sync}')"));
        }
        Self { rng: Rng::with_seed(seed.rotate_left(32)), shards: Default::default(), session }
    }

    pub fn reconnect(&mut self, source: &Database) {
        self.session = source.connect();
    }

    /// Now and then commits a transaction in one of them.
    pub fn step(&mut self, target: &Far, tally: &mut Tally) {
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
            8 | 9 => {
                shard.retypings += 1;
                let (part, (column, ty)) = (format!("'{sync}', '{sync}.part'"), team_column(target, shard.retypings));
                script.push(format!("SELECT datasync.map_column({part}, 'team', '{column}', type => '{ty}')"));
                script.push(format!("SELECT datasync.backfill({part})"));
                "type"
            }
            _ => "writes",
        };
        let began = now();
        shard.script.extend(
            script
                .iter()
                .flat_map(|it| it.split("; "))
                .filter(|it| !it.contains(".log"))
                .map(|it| format!("{began} {it}")),
        );
        session.run(&format!("BEGIN; {}; COMMIT", script.join("; ")));
        shard.commits.push([began, now()]);
        tally.add("shards", what, 1);
    }

    /// Queues a `verify` of one table in each.
    pub fn verify(&mut self) {
        for sync in SYNCS {
            self.session
                .run(&format!("SELECT datasync.verify('{sync}', '{sync}.{}')", TABLES[self.rng.usize(..TABLES.len())]));
        }
    }
}
