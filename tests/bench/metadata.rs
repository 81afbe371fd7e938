//! What `metadata` costs.
//!
//! That is less than two runs of the same work differ by. So two syncs of one source take turns at the same rows, and a
//! figure is the ratio of their times over all rounds.

use std::time::Duration;

use datasync_tests::{Database, Sidecar, literal};

use crate::payments::{self, cross_finish_line, tidy};
use crate::{patient, time, until};

const SYNCS: [&str; 2] = ["with", "without"];
const ROWS: u32 = 1_000_000;

/// For transaction `t` of a round. The rows after `last` are new, and each workload changes 300,000.
const BACKLOGS: [(&str, u32, &str); 2] = [
    ("bulk insert", 150, "CALL add_payments(last + t * 2000 + 1, last + t * 2000 + 2000);"),
    (
        "small transactions",
        100_000,
        "CALL add_payments(last + t + 1, last + t + 1);
         UPDATE payment SET amount = amount - 1 WHERE id = t * 7919 % 250000 + 1;
         DELETE FROM payment WHERE id = last - t * 6007 % 100000;",
    ),
];

struct Servers {
    _sidecar: Sidecar,
    source: Database,
    targets: [Database; 2],
}

pub fn report(rounds: u16) {
    let (source, target) = payments::pair(ROWS);
    source.run("CREATE EXTENSION datasync");
    let _sidecar = Sidecar::new(&source.conninfo()).started();
    let servers = Servers { _sidecar, source, targets: [target, payments::empty()] };
    println!("Rows a second with and without metadata, over {rounds} rounds");
    println!("{:20} {:>10} {:>10} {:>7}  in each round", "", "with", "without", "ratio");
    print("first copy", ROWS, (0..rounds).map(|round| servers.copy(round)).collect());
    for (name, transactions, body) in BACKLOGS {
        print(name, 300_000, (0..rounds).map(|round| servers.clear_backlog(round, transactions, body)).collect());
    }
    println!();
}

fn print(name: &str, rows: u32, rounds: Vec<[Duration; 2]>) {
    let rate = |who: usize| {
        f64::from(rows) * rounds.len() as f64 / rounds.iter().map(|times| times[who]).sum::<Duration>().as_secs_f64()
    };
    let each: Vec<_> = rounds.iter().map(|[with, without]| format!("{:.2}", without.div_duration_f64(*with))).collect();
    println!("{name:20} {:10.0} {:10.0} {:6.2}x  {}", rate(0), rate(1), rate(0) / rate(1), each.join(" "));
}

impl Servers {
    /// Starts each sync in turn, and times it until `is_done` returns. It is stopped again before the other starts.
    fn take_turns(&self, round: u16, is_done: impl Fn(&str, &Database)) -> [Duration; 2] {
        let first = usize::from(round % 2);
        let mut times = [Duration::ZERO; 2];
        for who in [first, 1 - first] {
            let (sync, target) = (SYNCS[who], &self.targets[who]);
            tidy(&self.source, target);
            times[who] = time(|| {
                self.source.run(&format!("SELECT datasync.start('{sync}')"));
                is_done(sync, target);
            });
            self.advance_slot(sync);
            self.source.run(&format!("SELECT datasync.stop('{sync}')"));
        }
        times
    }

    /// Otherwise its next turn would begin by reading this one's WAL again.
    fn advance_slot(&self, sync: &str) {
        let is_behind =
            "SELECT bool_or(pg_current_wal_lsn() - restart_lsn > 1e6) FROM pg_replication_slots WHERE active";
        while self.source.value(is_behind) == "t" {
            patient(&self.source).run("CHECKPOINT");
            self.wait(sync);
        }
    }

    fn wait(&self, sync: &str) {
        let state = patient(&self.source).value(&format!("CALL datasync.wait('{sync}', timeout => '30 min')"));
        assert_eq!(state, "running");
    }

    fn copy(&self, round: u16) -> [Duration; 2] {
        self.source.run("SELECT datasync.drop_sync(sync) FROM datasync.status");
        for (sync, target) in SYNCS.iter().zip(&self.targets) {
            target.run("TRUNCATE payment; DROP SCHEMA IF EXISTS datasync CASCADE");
            self.source.run(&format!(
                "SELECT datasync.create_sync('{sync}', {}, '{{public.*}}', metadata => {}, evolve_schema => true)",
                literal(&target.conninfo()),
                *sync == "with"
            ));
        }
        self.take_turns(round, |sync, _| self.wait(sync))
    }

    fn clear_backlog(&self, round: u16, transactions: u32, body: &str) -> [Duration; 2] {
        let mut writer = patient(&self.source);
        writer.run("SET synchronous_commit = off");
        writer.run(&format!(
            "DO $$ DECLARE last bigint := max(id) FROM payment; BEGIN
             FOR t IN 0 .. {transactions} - 1 LOOP {body} COMMIT; END LOOP; END $$"
        ));
        let lines = self.source.count("finish_line") + 1;
        cross_finish_line(&self.source, lines);
        self.take_turns(round, |_, target| until(target, &format!("SELECT count(*) = {lines} FROM finish_line")))
    }
}
