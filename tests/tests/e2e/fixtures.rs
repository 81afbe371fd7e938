//! Tables and small tools that several topics share.

use datasync_tests::{Cluster, Database, Rig, Session, Sidecar, literal};

pub const BOOK: &str = "
    CREATE TABLE book (id int PRIMARY KEY, title text, pages int);
    INSERT INTO book VALUES (1, 'Emma', 474), (2, 'Ulysses', 730), (3, 'Candide', 129);";

/// Makes the collation `spoken`, which sorts as a dictionary does. A server without ICU may have none that does so.
pub const SPOKEN: &str = r#"
    DO $$ BEGIN CREATE COLLATION spoken FROM "und-x-icu";
    EXCEPTION WHEN undefined_object THEN CREATE COLLATION spoken (locale = 'C.UTF-8'); END $$;"#;

/// Any `body` of a few kilobytes is stored out of line, so an update that leaves it alone doesn't stream it.
pub const LETTER: &str = "
    CREATE TABLE letter (id int PRIMARY KEY, body text, reads int NOT NULL DEFAULT 0);
    ALTER TABLE letter ALTER body SET STORAGE EXTERNAL;";

/// `journal` has no key, so a row that is delivered twice shows as two rows.
pub const JOURNAL: &str = "
    CREATE TABLE journal (n bigint);
    CREATE TABLE counter (id int PRIMARY KEY, total bigint);
    INSERT INTO counter VALUES (1, 0);";

/// One transaction of an application that writes to [`JOURNAL`].
pub fn journal_entry(n: u64) -> String {
    format!("INSERT INTO journal VALUES ({n}); UPDATE counter SET total = total + 1")
}

/// Settings under which compatible changes flow, and the target is altered to fit.
pub const EVOLVING: &str = "policy => 'widen', evolve_schema => true";

/// A source with [`BOOK`] and the extension, and an empty target. The sync `dw` isn't defined yet.
pub fn without_sync(cluster: &Cluster) -> Rig {
    let (source, target) = (cluster.database("source"), cluster.database("target"));
    source.run(&format!("{BOOK} CREATE EXTENSION datasync;"));
    Rig { sidecar: Sidecar::new(&source.conninfo()), source, target, name: "dw".to_owned() }
}

/// A table's columns, as `name type, name type`.
#[track_caller]
pub fn columns_of(database: &Database, table: &str) -> String {
    database.value(&format!(
        "SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped",
        literal(table)
    ))
}

/// The name under which a target column has been set aside. By polling, a change may be found twice, so its id isn't known.
#[track_caller]
pub fn aside(rig: &Rig, column: &str) -> String {
    rig.target.value(&format!("SELECT attname FROM pg_attribute WHERE attname ~ '^{column}_before_[0-9]+$'"))
}

/// Opens a transaction that runs `sql`, and keeps it open with its locks.
#[track_caller]
pub fn hold(database: &Database, sql: &str) -> Session {
    let mut session = database.connect();
    session.run(&format!("BEGIN; {sql}"));
    session
}

/// Waits until some connection to `database` is waiting for a lock.
#[track_caller]
pub fn until_blocked(database: &Database) {
    database.until(
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
    );
}

/// Makes whoever inserts a row of `table` that meets `condition` wait there, until the result is dropped.
#[track_caller]
pub fn stall_insert(database: &Database, table: &str, condition: &str) -> Session {
    database.run(&format!(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(4242); RETURN NEW; END';
         CREATE TRIGGER stall BEFORE INSERT ON {table} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION stall();
         ALTER TABLE {table} ENABLE ALWAYS TRIGGER stall;"
    ));
    let mut session = database.connect();
    session.run("SELECT pg_advisory_lock(4242)");
    session
}

/// Whether `datasync probe` passes, and all that it prints.
pub fn probe(address: &str) -> (bool, String) {
    let output = datasync_tests::program("datasync").args(["probe", "--sink", address]).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Cancels a concurrent detach between its two transactions.
pub fn interrupt_detach(database: &Database, table: &str, partition: &str) {
    let _reader = hold(database, &format!("SELECT count(*) FROM {table}"));
    let statement = format!("ALTER TABLE {table} DETACH PARTITION {partition} CONCURRENTLY");
    std::thread::scope(|scope| {
        let detach = scope.spawn(|| database.error(&statement));
        database.until("SELECT bool_or(inhdetachpending) FROM pg_inherits");
        database.run(&format!("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = '{statement}'"));
        assert_eq!(detach.join().expect("the detach is cancelled").code, "57014");
    });
}
