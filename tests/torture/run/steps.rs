//! The random steps of a run: writes, migrations, the DBA's doings and faults.

use std::rc::Rc;
use std::time::Duration;

use datasync_tests::{Capture, capture};

use super::Run;
use crate::dba;
use crate::ddl::{Author, Class, Migration};
use crate::far::Far;
use crate::history::{self, Change, Step, Subject};
use crate::schema::TableId;
use crate::writer::{WRITERS, Writer};

impl Run {
    pub(super) fn step(&mut self) {
        self.shards.iter_mut().for_each(|shards| shards.step(&self.rig.target, &mut self.tally));
        let (who, index) = (self.rng.usize(..self.writers.len()), self.rng.usize(..self.tables.len()));
        let (roll, megabytes) = (self.rng.u32(..1000), if self.is_postgres() { 10 } else { 1 });
        let (writer, table) = (&mut self.writers[who], &mut self.tables[index]);
        match roll {
            0..560 => writer.write(&mut self.rng, table),
            560..780 => writer.commit(&mut self.history, roll % 10 == 0),
            780..795 => writer.roll_back(),
            795..797 => writer.flood(&mut self.rng, table, megabytes),
            797..842 => self.migrate(who, index),
            842..857 if table.calm && table.derived.len() < 2 => {
                let edit = dba::edit_mapping(&mut self.dba, &mut self.rng, &self.serial, table, &mut self.oracle);
                self.tally.add("mapping edits", edit, 1);
                self.note(&format!("{edit} on {}", self.tables[index].name));
            }
            857..867 if table.known => {
                let job = dba::queue_job(writer, &mut self.rng, table);
                self.tally.add("jobs", job, 1);
                self.note(&format!("{job} of {}", self.tables[index].name));
                self.commit(who);
            }
            867..889 => self.faults.strike(&self.rig.target, &mut self.tally),
            889..891 => self.crash_source(),
            891..893 => ["stop", "start"].into_iter().for_each(|call| drop(self.rig.call(call, ""))),
            893..953 => self.follow(Duration::from_millis(u64::from(roll - 893) * 4)),
            953..957 if table.known && table.key.is_some() => self.hold(who, index),
            957..962 => self.release_one(),
            _ => self.look(),
        }
    }

    /// Holds a table by hand, in a writer's transaction.
    fn hold(&mut self, who: usize, index: usize) {
        let (writer, table) = (&mut self.writers[who], &mut self.tables[index]);
        table.calm = false;
        writer
            .steps()
            .push(Step::Hold(table.id, self.held.entry(table.id).or_insert_with(|| Rc::new(true.into())).clone()));
        writer.session.run(&format!("SELECT datasync.hold_table('dw', '{}')", table.name));
        self.tally.add("holds", "by hand", 1);
        self.note(&format!("hold of {}", self.tables[index].name));
        self.commit(who);
    }

    pub(super) fn release_one(&mut self) {
        self.held.keys().next().copied().into_iter().for_each(|table| self.release(table));
    }

    fn release(&mut self, id: TableId) {
        let Some(is_held) = self.held.remove(&id) else { return };
        is_held.set(false);
        // It may have been renamed or dropped, which without the library the catalog may not know yet.
        let known = "SELECT name FROM datasync._sync_table JOIN datasync.hold ON table_id = id";
        let release =
            format!("SELECT datasync.release_table('dw', name) FROM ({known}) held WHERE name ~ '^public.t{id}(_|$)'");
        // Only a sidecar can tell what has taken its name, and a fault may have left none.
        while let Err(error) = self.dba.try_rows(&release) {
            assert!(error.message.starts_with("no sidecar has judged"), "{error}");
            self.faults.tend(&self.rig.target, &mut self.tally);
        }
        self.note(&format!("release of t{id}"));
    }

    fn crash_source(&mut self) {
        let source = &self.rig.source;
        source.cluster().crash();
        source.cluster().restart();
        self.writers = (0..WRITERS).map(|number| Writer::connect(source, number)).collect();
        self.dba = source.connect();
        self.shards.iter_mut().for_each(|shards| shards.reconnect(source));
        self.tally.add("faults", "source crash", 1);
        self.note("source crash");
    }

    /// Commits a transaction with DDL on one table or two, and perhaps writes to them on both sides of it.
    fn migrate(&mut self, who: usize, index: usize) {
        let other = (self.rng.u8(..6) == 0).then(|| (index + 1) % self.tables.len());
        let ids: Vec<_> = [index].into_iter().chain(other).map(|index| self.tables[index].id).collect();
        for writer in 0..self.writers.len() {
            if writer != who && ids.iter().any(|&id| self.writers[writer].has_locked(id)) {
                self.commit(writer);
            }
        }
        for id in ids {
            let mut index = self.tables.iter().position(|table| table.id == id).expect("it has yet to be dropped");
            let (writer, may_lack_key) = (&mut self.writers[who], matches!(self.rig.target, Far::Postgres(..)));
            (0..self.rng.u8(..3)).for_each(|_| writer.write(&mut self.rng, &self.tables[index]));
            let (roll, count, policy_is_approve) = (self.rng.u8(..24), self.tables.len(), self.policy_is_approve);
            let mut author = Author { rng: &mut self.rng, serial: &self.serial, may_lack_key, policy_is_approve };
            let migration = match roll {
                0 | 1 if count < 5 => {
                    let (table, migration) = author.create();
                    self.rig.target.create(&table.name, &table);
                    self.tables.push(table);
                    index = count;
                    migration
                }
                2 if count > 2 => Author::drop(&self.tables[index]),
                3 => {
                    let Migration { sql, .. } = author.alter(&mut self.tables[index].clone());
                    writer.steps();
                    writer.session.run(&format!("SAVEPOINT undone; {sql}; ROLLBACK TO undone"));
                    continue;
                }
                _ => author.alter(&mut self.tables[index]),
            };
            self.record(who, index, &migration);
            match migration.kind {
                "drop_table" => drop(self.tables.remove(index)),
                // A label can't be used until it is committed.
                "add_enum_value" => {}
                _ => (0..self.rng.u8(..3)).for_each(|_| self.writers[who].write(&mut self.rng, &self.tables[index])),
            }
        }
        self.commit(who);
    }

    /// Runs a migration, sees that it is recorded as what it is, and sometimes decides it before the commit.
    fn record(&mut self, who: usize, index: usize, Migration { sql, kind, subject, class }: &Migration) {
        self.note(&format!("{kind}: {sql}"));
        let (writer, table) = (&mut self.writers[who], self.tables[index].clone());
        writer.steps();
        writer.session.run(sql);
        let is_captured = !kind.is_empty() && !sql.starts_with("TRUNCATE");
        let mut recorded = Vec::new();
        match capture() {
            Capture::Library => {
                let since = format!(
                    "SELECT id, kind FROM datasync.changes WHERE sync = 'dw' AND id > {} AND statement IS NOT NULL",
                    self.last_change
                );
                recorded = writer.session.rows(&since);
                let kinds: Vec<_> = recorded.iter().filter_map(|row| row[1].as_deref()).collect();
                assert_eq!(kinds, Vec::from_iter(is_captured.then_some(*kind)), "the changes of: {sql}");
            }
            Capture::Triggers => {}
            // The oracle holds the sync to each change's exact position.
            Capture::Polling => writer.session.run("SELECT datasync.note_changes()"),
        }
        if kind.is_empty() {
            if let Subject::Range(range) = subject {
                writer.steps().push(Step::Partition(table.id, *range));
                self.tally.add("new partitions", "empty", 1);
            }
            return;
        }
        let mut change = Change {
            kind,
            subject: *subject,
            gated: *class == Class::Breaking || (*class == Class::Compatible && self.policy_is_approve),
            follows: self.follows,
            rows: if *kind == "drop_table" { Vec::new() } else { history::contents(&mut writer.session, &table) },
            table,
            id: recorded.first().map(history::id),
            observed_in: (is_captured && recorded.is_empty())
                .then(|| writer.session.value("SELECT pg_current_xact_id()")),
            taste: self.rng.u64(..),
            decision: None,
        };
        self.last_change = change.id.unwrap_or(self.last_change);
        let mut earlier = self.history[self.oracle.unplayed()..].iter_mut().flat_map(|steps| history::changes(steps));
        if self.rng.u8(..3) == 0 && change.id.is_some() && earlier.all(|earlier| earlier.table.id != change.table.id) {
            dba::decide(&mut writer.session, &self.rig.target, &mut change);
        }
        self.tally.add("schema changes", kind, 1);
        writer.steps().push(Step::Change(Box::new(change)));
    }
}
