//! What is particular to the BigQuery sink. The cases that every sink must pass are in `kinds` and `portable`.

mod altering;
mod budget;
mod copying;
mod crashes;
mod errors;
mod existing;
mod faults;
mod real;
mod scanning;
mod writing;
mod zetasql;

use datasync_tests::{BigQuery, Rig, Setup};

const BOOK: &str = "
    CREATE TABLE book (id int PRIMARY KEY, title text);
    INSERT INTO book VALUES (1, 'Emma'), (2, 'Kim'), (3, 'Ulysses');";

/// A `body` is stored out of line, so it isn't streamed when its row moves.
const LETTER: &str = "
    CREATE TABLE letter (id int PRIMARY KEY, body text);
    ALTER TABLE letter ALTER body SET STORAGE EXTERNAL;
    INSERT INTO letter SELECT n, repeat(n::text, 3000) FROM generate_series(1, 3) n;";

/// Passes the keys of [`LETTER`] round. The bodies end up under the wrong ones if this is lost or applied twice.
const ROTATE: &str = "
    UPDATE letter SET id = -id WHERE id <= 3; UPDATE letter SET id = -id % 3 + 1 WHERE id < 0;";

/// The same in one transaction, with so many new rows that it needs a staging table.
const ROTATE_STAGED: &str = "
    BEGIN;
    UPDATE letter SET id = -id WHERE id <= 3; UPDATE letter SET id = -id % 3 + 1 WHERE id < 0;
    INSERT INTO letter SELECT (SELECT max(id) FROM letter) + n, repeat('x', 100000) FROM generate_series(1, 3) n;
    COMMIT;";

/// The sync is defined, and the target has what `script` makes.
fn define(schema: &str, settings: &str, script: &str) -> Rig<BigQuery> {
    Setup::new(schema).settings(settings).target_script(script).define_with(|_| BigQuery::start())
}

/// The sync has made its own tables, and has copied them.
fn start(schema: &str, settings: &str) -> Rig<BigQuery> {
    let rig = define(schema, settings, "");
    rig.launch();
    rig.converge();
    rig
}

const MB: u64 = 1 << 20;
const GB: u64 = 1 << 30;

/// At [`LARGE`], `event` has 10 GiB, and `book` next to nothing.
const EVENT: &str = "
    CREATE TABLE event (id int PRIMARY KEY, body text);
    INSERT INTO event SELECT n, repeat('x', 1014) FROM generate_series(1, 2048) n;";
const LARGE: u64 = 5120;
/// Its keys are all over [`EVENT`].
const SCATTER: &str = "UPDATE event SET body = md5(body) || left(body, 982) WHERE id % 10 = 0";

fn billed(rig: &Rig<BigQuery>) -> u64 {
    rig.status("billed_today").parse().unwrap()
}

/// What `work` and its delivery are billed for. It is done again if a day has ended meanwhile.
#[track_caller]
fn bill_for(rig: &Rig<BigQuery>, work: impl Fn()) -> u64 {
    let today = || rig.source.value("SELECT (now() AT TIME ZONE 'UTC')::date");
    loop {
        let (day, before) = (today(), billed(rig));
        work();
        rig.sync();
        let after = billed(rig);
        if day == today() {
            return after - before;
        }
    }
}

/// The statements that have written rows since the proxy was last asked.
fn commits(rig: &Rig<BigQuery>) -> Vec<String> {
    let requests = rig.target.proxy.take_requests();
    requests.iter().filter(|request| request.is_commit()).map(|request| request.sql().to_owned()).collect()
}

fn staging_tables(rig: &Rig<BigQuery>) -> Vec<String> {
    rig.target.tables().into_iter().filter(|name| name.starts_with("_datasync_stage_")).collect()
}

/// How many times the sync has been claimed.
fn epoch(rig: &Rig<BigQuery>) -> u32 {
    rig.target.lines(&format!("SELECT epoch FROM {}", checkpoint_table(rig)))[0].parse().unwrap()
}

fn checkpoint_table(rig: &Rig<BigQuery>) -> String {
    rig.slot().replace("datasync_", "_datasync_checkpoint_")
}
