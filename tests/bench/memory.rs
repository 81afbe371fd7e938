//! What the sidecar takes when it is idle, and at most under loads that are far larger than its memory.

use std::thread::sleep;
use std::time::Duration;

use crate::patient;
use crate::payments::database;
use crate::replicator::{Datasync, Replicator};

/// The values compress well, so the servers need little disk. The stream carries them in full.
const TABLE: &str = "CREATE TABLE scan (id bigint PRIMARY KEY, body text COMPRESSION lz4)";

/// A name, and the number of transactions, of rows in each and of bytes in each row.
const LOADS: [(&str, u32, u32, u32); 3] = [
    ("a transaction of 2 GB", 1, 200_000, 10_000),
    ("a backlog of 5 GB", 250_000, 2, 10_000),
    ("values of 100 MB", 3, 2, 100_000_000),
];

pub fn report() {
    const IDLE: Duration = Duration::from_secs(20);
    let (source, target) = (database(), database());
    source.run(TABLE);
    target.run(TABLE);
    let sync = Datasync::new(&source, &target);
    sync.copy();
    let before = sync.sidecar.processor_time();
    sleep(IDLE);
    let share = sync.sidecar.processor_time().saturating_sub(before).div_duration_f64(IDLE) * 100.0;
    println!("The sidecar's peak memory in MiB");
    println!("{:24} {:5}, and {share:.2}% of a core", "idle", sync.sidecar.peak_memory() >> 20);

    let mut writer = patient(&source);
    writer.run("SET synchronous_commit = off");
    let inserts = (0..).step_by(1_000_000).zip(LOADS).map(|(first, (name, transactions, rows, bytes))| {
        let statement = format!(
            "DO $$ DECLARE body text := repeat(md5('scan'), {bytes} / 32); BEGIN FOR t IN 0 .. {transactions} - 1 LOOP
                 INSERT INTO scan SELECT {first} + t * {rows} + n, body FROM generate_series(1, {rows}) n; COMMIT;
             END LOOP; END $$"
        );
        (name, statement)
    });
    let update = ("updates of those", "UPDATE scan SET body = body || '!' WHERE id > 2000000".to_owned());
    for (name, statement) in inserts.chain([update]) {
        sync.pause();
        sync.sidecar.restart();
        writer.run(&statement);
        writer.run("CHECKPOINT");
        sync.copy();
        println!("{name:24} {:5}", sync.sidecar.peak_memory() >> 20);
        let size = "SELECT count(*), sum(octet_length(body)) FROM scan";
        assert_eq!(patient(&target).value(size), writer.value(size), "{name}: the target differs");
    }
    println!();
}
