//! Lets the sync go on, and holds the target to the oracle meanwhile and at rest.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use datasync_tests::{Capture, Row, Target, capture};

use super::Run;
use crate::far::{Far, Snapshot};
use crate::{dba, history, shards};

/// A sync has hung if it takes longer than this to catch up, which on an emulator is slow work.
const HANG: Duration = Duration::from_secs(600);
/// Or if it stays parked this long with nothing to decide.
const STUCK: Duration = Duration::from_secs(45);

impl Run {
    fn decide(&mut self, most: usize) -> usize {
        dba::run_awaited_ddl(&mut self.dba, &self.rig.target, &mut self.last_awaited);
        dba::decide_oldest(&mut self.dba, &self.rig.target, &mut self.history[self.oracle.unplayed()..], most)
    }

    /// Decides a change, and gives the sync some time, so that faults find it at work on what has just happened.
    pub(super) fn follow(&mut self, patience: Duration) {
        let began = Instant::now();
        self.look();
        self.decide(2);
        while began.elapsed() < patience && self.oracle.position < self.history.len() {
            sleep(Duration::from_millis(20));
            self.look();
        }
    }

    /// Checks the target as it is now: that it is past no gate, and on PostgreSQL every value.
    pub(super) fn look(&mut self) {
        self.faults.tend(&self.rig.target, &mut self.tally);
        let Far::Postgres(target, _) = &self.rig.target else {
            self.oracle.advance(&self.history, tick(&self.rig.target.read("tick", &["n"])));
            return self.check_frozen();
        };
        let reader = self.reader.take().and_then(|mut reader| reader.try_rows("").is_ok().then_some(reader));
        let mut snapshot = Snapshot::take(self.reader.insert(reader.unwrap_or_else(|| target.connect())));
        let [count, last, ballast] = <[_; 3]>::try_from(
            snapshot.rows("SELECT count(*), coalesce(max(n), 0), (SELECT count(*) FROM ballast) FROM tick").concat(),
        )
        .expect("there are three")
        .map(|number| history::id(&vec![number]) as usize);
        assert!(count == last && ballast == 0, "the target has part of a transaction, or lacks one");
        // A crash takes the target back to its last commit that waited for the disk.
        if last < self.oracle.position {
            return drop(snapshot.read(std::iter::empty()));
        }
        self.oracle.advance(&self.history, last);
        let mut shadows: Vec<_> = self.oracle.steady(&self.history).collect();
        // When polling, a new partition streams only once its job has published it.
        let is_unpublished =
            |name: &str| self.tables.iter().any(|it| it.partitioned && !it.calm && *it.target.borrow() == name);
        shadows.retain(|shadow| capture() != Capture::Polling || !is_unpublished(&shadow.name));
        if let Some(found) = snapshot.read(shadows.iter().map(|shadow| shadow.name.clone())) {
            shadows.iter_mut().for_each(|shadow| shadow.check(&found[&shadow.name], false));
            self.tally.add("comparisons", "while running", 1);
        }
        self.check_frozen();
    }

    fn check_frozen(&mut self) {
        for shadow in self.oracle.frozen(&self.history) {
            let found = match &mut self.reader {
                Some(reader) => Snapshot::take(reader)
                    .read(std::iter::once(shadow.name.clone()))
                    .and_then(|mut found| found.remove(&shadow.name)),
                None => Some(self.rig.target.find(&shadow.name)),
            };
            found.iter().for_each(|found| shadow.check(found, false));
            self.tally.add("comparisons", "of a held table", found.is_some().into());
        }
    }

    /// Decides everything, waits until the sync says that nothing is left to do, and holds it to that.
    pub(super) fn catch_up(&mut self) {
        (0..self.writers.len()).for_each(|writer| self.commit(writer));
        while !self.held.is_empty() {
            self.release_one();
        }
        let (began, mut parked_at) = (Instant::now(), None);
        loop {
            if self.decide(usize::MAX) > 0 {
                parked_at = None;
            }
            let asked_at = Instant::now();
            let state = self.wait("dw", HANG.saturating_sub(began.elapsed()));
            // One that is parked says so at once. Otherwise it has been at work, and may have come to another change.
            parked_at.take_if(|_| asked_at.elapsed() > STUCK / 3);
            let is_stuck = state == "failed"
                || (state != "running" && parked_at.get_or_insert_with(Instant::now).elapsed() > STUCK);
            assert!(!is_stuck && began.elapsed() < HANG, "the sync is {state}: {}", self.rig.status("detail"));
            if state == "running" && !dba::close_seams(&mut self.dba) {
                break;
            }
        }
        let last = tick(&self.rig.target.read("tick", &["n"]));
        assert_eq!(last, self.history.len(), "the sync says that it has caught up, and the target lacks transactions");
        dba::identify(&mut self.dba, &mut self.history);
        self.oracle.advance(&self.history, last);
        self.oracle.play_backlogs(&self.history);
        for table in &mut self.tables {
            self.oracle.shadow(table.id).catch_up(&history::contents(&mut self.dba, table));
            (table.known, table.calm) = (true, true);
        }
        self.oracle.check_at_rest(|table| self.rig.target.find(table), false);
        self.tally.add("comparisons", "at rest", 1);
        self.check_shards();
        self.note("caught up");
    }

    fn check_shards(&mut self) {
        let Some(mut shards) = self.shards.take() else { return };
        for is_verified in [false, true] {
            for sync in shards::SYNCS {
                let began = Instant::now();
                while let state @ ("failed" | "incomplete" | "hung" | "pending_schema_approval") =
                    &*self.wait(sync, HANG)
                {
                    let detail = self.dba.lines(&format!("SELECT detail FROM datasync.status WHERE sync = '{sync}'"));
                    assert!(state != "failed" && began.elapsed() < STUCK, "sync {sync} is {state}: {detail:?}");
                }
            }
            if !is_verified {
                shards.verify();
            }
        }
        shards.check(&self.rig.target);
        self.tally.add("comparisons", "of the shards", 1);
        self.shards = Some(shards);
    }

    /// `datasync.wait`, with an eye on the sidecars and the target meanwhile.
    fn wait(&mut self, sync: &str, patience: Duration) -> String {
        let mut session = self.rig.source.connect();
        session.run("SET statement_timeout = 0");
        let call = format!("CALL datasync.wait('{sync}', timeout => '{} ms')", patience.as_millis() + 1);
        let waiter = thread::spawn(move || session.try_rows(&call).ok()?.concat().pop()?);
        for turn in (1..).take_while(|_| !waiter.is_finished()) {
            sleep(Duration::from_millis(10));
            self.faults.tend(&self.rig.target, &mut self.tally);
            if turn % 8 == 0 && self.is_postgres() {
                self.look();
            }
        }
        waiter.join().expect("it doesn't panic").unwrap_or_else(|| "hung".into())
    }
}

/// The number of the last transaction among the rows of `tick`.
fn tick(rows: &[Row]) -> usize {
    let last = rows.iter().map(history::id).max().unwrap_or(0) as usize;
    assert_eq!(rows.len(), last, "the target lacks a transaction, or has one twice");
    last
}
