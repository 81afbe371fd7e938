//! What BigQuery would bill, by the emulator's model of that.

use std::thread::sleep;
use std::time::{Duration, Instant};

use datasync_tests::{BigQuery, Rig, Setup};

use crate::patient;

const GB: f64 = (1_u64 << 30) as f64;
const DOLLARS_A_GB: f64 = 6.25 / 1024.0;

/// Each of its rows stands for a thousand, so it has 10 GiB.
const EVENT: &str = "
    CREATE TABLE event (id bigserial PRIMARY KEY, n int, body text);
    INSERT INTO event (n, body) SELECT 0, repeat('x', 1006) FROM generate_series(1, 10486);";
const SCALE: u64 = 1000;

/// Each with a minute's writes.
const WORKLOADS: [(&str, &str); 3] = [
    ("appends", "INSERT INTO event (n, body) VALUES (0, repeat('x', 1006))"),
    ("recent updates", "UPDATE event SET n = n + 1 WHERE id > (SELECT max(id) - 100 FROM event) AND random() < 0.5"),
    ("scattered updates", "UPDATE event SET n = n + 1 WHERE random() < 0.02"),
];
const MINUTES: u32 = 1440;
/// A day with the budget is played in a minute, under a budget that is as many times higher.
const HASTE: u32 = 1440;

const KEYS: [(&str, &str); 3] = [("bigint", "n"), ("text", "md5(n::text)"), ("bytea", "sha256(int8send(n))")];
const COPIED: u32 = 50_000;

/// The gigabytes so far. A run that crosses midnight UTC starts again from none.
fn billed(rig: &Rig<BigQuery>) -> f64 {
    rig.status("billed_today").parse::<f64>().expect("a number of bytes") / GB
}

fn deliver(rig: &Rig<BigQuery>) {
    assert_eq!(patient(&rig.source).value("CALL datasync.wait('dw', timeout => '20 min')"), "running");
}

fn start(schema: &str, scale: u64) -> Rig<BigQuery> {
    let rig =
        Setup::new(schema).settings("daily_budget => 'none'").target_script("").define_with(|_| BigQuery::start());
    rig.target.bill(scale);
    rig.launch();
    deliver(&rig);
    rig
}

pub fn report() {
    println!("A modelled day on a table of 10 GiB that changes every minute, with the default budget of 1,024 GiB");
    println!(
        "{:20} {:>12} {:>16} {:>9} {:>10} {:>10}",
        "", "GiB a flush", "GiB unbudgeted", "flushes", "GiB billed", "$ a month"
    );
    for (name, writes) in WORKLOADS {
        report_day(name, writes);
    }
    println!("\nA modelled first copy of rows of 1 kB, in GiB");
    println!("{:20} {:>12} {:>12} {:>8}", "key", COPIED, COPIED * 10, "ratio");
    for (ty, key) in KEYS {
        let [small, large] = [COPIED, COPIED * 10].map(|rows| {
            let table = format!("CREATE TABLE item (id {ty} PRIMARY KEY, body text)");
            billed(&start(&format!("{table}; INSERT INTO item SELECT {key}, repeat('x', 1000) FROM generate_series(1::bigint, {rows}) n"), 1))
        });
        println!("{ty:20} {small:12.2} {large:12.2} {:8.1}", large / small);
    }
    println!();
}

/// A workload whose every minute fits the budget is never held back, so its day is computed from a few flushes.
fn report_day(name: &str, writes: &str) {
    const SAMPLES: u32 = 5;
    let rig = start(EVENT, SCALE);
    let before = billed(&rig);
    for _ in 0..SAMPLES {
        rig.source.run(writes);
        deliver(&rig);
    }
    let a_flush = (billed(&rig) - before) / f64::from(SAMPLES);
    let unbudgeted = a_flush * f64::from(MINUTES);
    let (flushes, day) = if unbudgeted <= 1024.0 { (MINUTES as usize, unbudgeted) } else { play_day(&rig, writes) };
    deliver(&rig);
    rig.assert_equal();
    println!("{name:20} {a_flush:12.2} {unbudgeted:16.0} {flushes:9} {day:10.0} {:10.2}", day * 30.0 * DOLLARS_A_GB);
}

/// Gives the flushes and the gigabytes of a day in which the sidecar paces itself.
fn play_day(rig: &Rig<BigQuery>, writes: &str) -> (usize, f64) {
    let minute = Duration::from_secs(60) / HASTE;
    let before = billed(rig);
    rig.target.proxy.take_requests();
    let began = Instant::now();
    rig.call("alter_sync", &format!("daily_budget => '{HASTE} TB', flush_interval => '{} ms'", minute.as_millis()));
    let mut source = rig.source.connect();
    for minutes in 1..=MINUTES {
        source.run(writes);
        sleep((began + minute * minutes).saturating_duration_since(Instant::now()));
    }
    let day = billed(rig) - before;
    (rig.target.proxy.take_requests().iter().filter(|request| request.is_commit()).count(), day)
}
