//! Runs the sidecars, and does them harm. Each fault mends itself after a while, as the application goes on.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use datasync_tests::{Database, Link, Session, Sidecar};
use fastrand::Rng;
use rustix::process::Signal;

use crate::Tally;
use crate::far::Far;

/// The names in `sidecar/engine/src/crash.rs`, each with how many times it may be passed before the crash.
const CRASH_POINTS: [(&str, u8); 9] = [
    ("before-plan", 3),
    ("plan-stored", 3),
    ("target-altered", 2),
    ("rows-written", 12),
    ("rows-committed", 12),
    ("plan-committed", 3),
    ("plan-finished", 3),
    ("slot-confirmed", 12),
    ("chunk-committed", 3),
];
const CRASH_STATUS: i32 = 70;
/// Longer than a lease lasts.
const LONG_FREEZE: Duration = Duration::from_secs(9);

pub struct Faults {
    /// Not the run's own, as what is drawn here depends on timing.
    rng: Rng,
    link: Arc<Link>,
    sidecars: [Arc<Sidecar>; 2],
    /// For each sidecar that has been started and not killed, the crash point that it was given.
    running: [Option<&'static str>; 2],
    /// Ends a freeze or a stall, even while the run itself waits for a lock.
    timer: Option<JoinHandle<()>>,
    lock: Option<Session>,
    mend_at: Instant,
}

impl Faults {
    pub fn new(source: &Database, seed: u64) -> Self {
        let link = Arc::new(Link::to(source, Duration::ZERO));
        let sidecars = [(); 2].map(|()| Arc::new(Sidecar::new(&link.conninfo_as("sidecar"))));
        let rng = Rng::with_seed(!seed);
        Self { rng, link, sidecars, running: [None; 2], timer: None, lock: None, mend_at: Instant::now() }
    }

    fn start(&mut self, which: usize) {
        let (point, passes) = CRASH_POINTS[self.rng.usize(..CRASH_POINTS.len())];
        let mut failures = vec!["spool-write=2*return".to_owned()];
        failures.extend(self.rng.bool().then(|| "split-small-tables=return".to_owned()));
        failures.extend(self.rng.bool().then(|| format!("{point}={}*off->return", self.rng.u8(..passes))));
        self.sidecars[which].start_with(&[("FAILPOINTS", &failures.join(";"))]);
        self.running[which] = Some(point);
    }

    fn kill(&mut self, which: usize, tally: &mut Tally) {
        self.end_timer();
        if self.running[which].take().is_some() {
            self.sidecars[which].kill_if_running();
            tally.add("faults", "kill -9", 1);
        }
    }

    fn end_timer(&mut self) {
        if let Some(timer) = self.timer.take() {
            timer.join().expect("a fault is mended");
        }
    }

    fn after(&mut self, pause: Duration, mend: impl FnOnce() + Send + 'static) {
        self.timer = Some(thread::spawn(move || {
            thread::sleep(pause);
            mend();
        }));
    }

    /// Notices crashes, and mends what is due.
    pub fn tend(&mut self, far: &Far, tally: &mut Tally) {
        for (sidecar, running) in self.sidecars.iter().zip(&mut self.running) {
            if let Some(point) = running.take_if(|_| !sidecar.is_running()) {
                assert_eq!(sidecar.wait_for_exit().code(), Some(CRASH_STATUS), "a sidecar has died unasked");
                tally.add("faults", &format!("crash at {point}"), 1);
            }
        }
        if self.mend_at <= Instant::now() {
            self.lock = None;
            far.release();
            if self.running == [None; 2] {
                self.start(0);
            }
        }
    }

    pub fn strike(&mut self, far: &Far, tally: &mut Tally) {
        self.tend(far, tally);
        let pause = Duration::from_millis(self.rng.u64(20..400));
        let running = (0..2).filter(|&which| self.running[which].is_some()).collect::<Vec<_>>();
        let (Some(&which), true) = (self.rng.choice(&running), self.timer.as_ref().is_none_or(JoinHandle::is_finished))
        else {
            return;
        };
        self.end_timer();
        self.mend_at = Instant::now() + pause;
        let link = match far {
            Far::Postgres(_, link) if self.rng.bool() => link.clone(),
            _ => self.link.clone(),
        };
        let name = match (self.rng.u8(..16), far) {
            (0..4, _) => return self.kill(which, tally),
            (4..6, _) if running.len() == 1 => {
                self.start(1 - which);
                "second sidecar"
            }
            (4..8, _) => {
                let (sidecar, is_long) = (self.sidecars[which].clone(), running.len() == 2 && self.rng.u8(..8) == 0);
                sidecar.signal_if_running(Signal::STOP);
                self.after(if is_long { LONG_FREEZE } else { pause }, move || sidecar.signal_if_running(Signal::CONT));
                if is_long { "SIGSTOP past the lease" } else { "SIGSTOP" }
            }
            (8..10, _) => {
                link.cut();
                "cut connections"
            }
            (10..12, _) => {
                link.stall(true);
                self.after(pause, move || link.stall(false));
                "stalled connections"
            }
            (12..14, Far::Postgres(target, _)) => {
                self.lock = None;
                target.cluster().crash();
                target.cluster().restart();
                "target crash"
            }
            (_, Far::Postgres(target, _)) => {
                // Sometimes for longer than the sidecar waits.
                self.mend_at += Duration::from_secs(if self.rng.u8(..8) == 0 { 3 } else { 0 });
                let mut session = target.connect();
                let table = "(SELECT relname FROM pg_stat_user_tables WHERE schemaname = 'public' ORDER BY n_tup_upd DESC LIMIT 1)";
                let lock =
                    format!("BEGIN; DO $$ BEGIN EXECUTE 'LOCK tick, ' || {table} || ' IN SHARE MODE NOWAIT'; END $$");
                let Ok(_) = session.try_rows(&lock) else { return };
                self.lock = Some(session);
                "locked target"
            }
            (roll, _) => return far.spoil_a_call(&mut self.rng, roll == 15),
        };
        tally.add("faults", name, 1);
    }

    /// Counts the faults that only the sidecars and the proxies have seen.
    pub fn finish(&mut self, far: &Far, tally: &mut Tally) {
        self.end_timer();
        let log = self.sidecars.each_ref().map(|sidecar| sidecar.log()).concat();
        assert!(
            !log.contains("panicked"),
            "a sidecar has panicked: {}",
            log.split("panicked").nth(1).unwrap_or_default()
        );
        tally.add("faults", "full spool disk", log.matches("could not write a spool file").count() as u64);
        match far {
            Far::Postgres(..) => {}
            Far::BigQuery(dataset) => tally.add("faults", "spoilt calls", dataset.proxy.take_faults() as u64),
            Far::Spanner(database) => tally.add("faults", "spoilt calls", database.proxy().faults() as u64),
        }
    }
}

impl Drop for Faults {
    fn drop(&mut self) {
        self.timer.take().map(JoinHandle::join);
    }
}
