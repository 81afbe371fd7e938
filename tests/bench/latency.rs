//! How long a row, a pause and a decision take to arrive.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use datasync_tests::Session;

use crate::payments::{cross_finish_line, pair};
use crate::replicator::copied;
use crate::{median, patient, time, until};

/// A thousand a second, from enough writers that none waits for its last commit.
const WRITERS: usize = 4;
/// The contenders take turns of this many transactions, so that a spell in which the machine is slow falls on both.
const TURN: usize = 1000;
const TURNS: usize = 8;
const LOOK_EVERY: Duration = Duration::from_micros(200);

pub fn report(rounds: u16) {
    let rounds: Vec<_> = (0..rounds).map(|_| round()).collect();
    println!("Milliseconds from commit to visible at 1,000 transactions a second, median of {}", rounds.len());
    println!("{:20} {:>10} {:>10} {:>7}  in each round", "", "datasync", "built-in", "ratio");
    for (name, percent) in [("median", 50), ("99th percentile", 99)] {
        let times: Vec<_> =
            rounds.iter().map(|round| round.each_ref().map(|delays| delays[delays.len() * percent / 100])).collect();
        let [ours, theirs] = [0, 1].map(|who| median(times.iter().map(|both| both[who]).collect()).as_secs_f64() * 1e3);
        let each: Vec<_> =
            times.iter().map(|[ours, theirs]| format!("{:.2}", ours.div_duration_f64(*theirs))).collect();
        println!("{name:20} {ours:10.2} {theirs:10.2} {:6.2}x  {}", ours / theirs, each.join(" "));
    }
    println!();
}

/// Each contender's delays, sorted.
fn round() -> [Vec<Duration>; 2] {
    let pairs = [pair(0), pair(0)];
    let _replicators = [0, 1].map(|contender| copied(contender, &pairs[contender].0, &pairs[contender].1));
    let mut sessions = pairs.each_ref().map(|(source, target)| {
        cross_finish_line(source, 1);
        until(target, "SELECT count(*) = 1 FROM finish_line");
        let mut reader = target.connect();
        reader.run("SET enable_seqscan = off; PREPARE look (bigint) AS SELECT id FROM payment WHERE id >= $1");
        ([(); WRITERS].map(|()| source.connect()), reader)
    });
    let mut delays = [Vec::new(), Vec::new()];
    for turn in 0..TURNS {
        for ((writers, reader), delays) in sessions.iter_mut().zip(&mut delays) {
            delays.extend(take_turn(writers, reader, turn * TURN));
        }
    }
    delays.iter_mut().for_each(|delays| delays.sort());
    delays
}

/// For each transaction, the time from its commit's return until a reader at the target has it. Ids count from `first`.
fn take_turn(writers: &mut [Session], reader: &mut Session, first: usize) -> Vec<Duration> {
    let began = Instant::now() + Duration::from_millis(10);
    let write = |writer: usize, session: &mut Session| {
        let commit = |n: usize| {
            sleep((began + Duration::from_millis(n as u64)).saturating_duration_since(Instant::now()));
            session.run(&format!("CALL add_payments({id}, {id})", id = first + n));
            (n, Instant::now())
        };
        (writer..TURN).step_by(WRITERS).map(commit).collect::<Vec<_>>()
    };
    scope(|scope| {
        let writers: Vec<_> = (0..).zip(writers).map(|(n, session)| scope.spawn(move || write(n, session))).collect();
        let (mut seen, mut next) = (vec![None; TURN], 0);
        while next < TURN {
            sleep(LOOK_EVERY);
            for id in reader.lines(&format!("EXECUTE look ({})", first + next)) {
                seen[id.parse::<usize>().expect("an id is a number") - first].get_or_insert_with(Instant::now);
            }
            next += seen[next..].iter().take_while(|at| at.is_some()).count();
        }
        let commits = writers.into_iter().flat_map(|writer| writer.join().expect("a writer failed"));
        commits.map(|(n, at)| seen[n].expect("all were seen").saturating_duration_since(at)).collect()
    })
}

pub fn report_decisions() {
    const CHANGES: u32 = 15;
    let (source, target) = pair(10_000);
    let _sync = copied(0, &source, &target);
    let (mut author, mut parking, mut resuming) = (patient(&source), Vec::new(), Vec::new());
    let names = (0..=CHANGES).map(|n| if n == 0 { "memo".to_owned() } else { format!("memo_{n}") });
    for (n, (old, new)) in (1..).zip(names.clone().zip(names.skip(1))) {
        author.run(&format!("ALTER TABLE payment RENAME {old} TO {new}"));
        parking.push(time(|| until(&source, "SELECT state = 'pending_schema_approval' FROM datasync.status")));
        cross_finish_line(&source, n);
        author.run("SELECT datasync.approve_all('bench')");
        resuming.push(time(|| until(&target, &format!("SELECT count(*) = {n} FROM finish_line"))));
    }
    println!("Milliseconds over {CHANGES} schema changes\n{:32} {:>7} {:>7}", "", "median", "most");
    for (name, times) in [("from the DDL to parked", parking), ("from approve to the next row", resuming)] {
        let most = times.iter().max().copied().unwrap_or_default();
        println!("{name:32} {:7} {:7}", median(times).as_millis(), most.as_millis());
    }
    println!();
}
