//! What `copy_workers` gains for one table, where each connection is the limit and not this machine's cores.

use crate::payments::pair;
use crate::replicator::{Datasync, Replicator};
use crate::{medians, time};

const ROWS: u32 = 300_000;

/// Each of the target's connections takes no more than 10,000 rows a second.
const SLOW_TARGET: &str = "
    CREATE FUNCTION rest() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.02); RETURN NULL; END';
    CREATE TRIGGER rest AFTER INSERT ON payment FOR EACH ROW WHEN (NEW.id % 200 = 0) EXECUTE FUNCTION rest();
    ALTER TABLE payment ENABLE ALWAYS TRIGGER rest;";

pub fn report(rounds: u16) {
    let [one, four] = medians(rounds, |contender| {
        let (source, target) = pair(ROWS);
        target.run(SLOW_TARGET);
        let sync = Datasync::new(&source, &target);
        source.run(&format!("SELECT datasync.alter_sync('bench', copy_workers => {})", [1, 4][contender]));
        let elapsed = time(|| sync.copy());
        assert_eq!(target.count("payment"), u64::from(ROWS));
        elapsed
    })
    .map(|time| time.as_secs_f64());
    println!("Seconds for a first copy into a target that sleeps for its rows, median of {rounds}");
    println!("{:>10} {:>10} {:>7}\n{one:10.2} {four:10.2} {:7.2}\n", "1 worker", "4 workers", "ratio", four / one);
}
