//! The replication stream.

use datasync_conninfo::Conninfo;
use datasync_schema::{Cell, Row};
use datasync_source::pgoutput::Message;
use datasync_source::{Error, Event, Lsn, Stream, StreamOptions, Transaction};
use datasync_tests::{Authority, Cluster, ClusterBuilder, Database, until};
use tempfile::TempDir;
use tokio::net::{TcpListener, UnixStream};

use super::run;

const SLOT_IS_FREE: &str = "SELECT NOT active FROM pg_replication_slots";
const WALSENDER_IS_BLOCKED: &str = "SELECT true FROM pg_stat_activity WHERE wait_event = 'WalSenderWriteData'";

/// The tables `book` and `shape`, a publication with an awkward name, and a slot.
struct Source {
    database: Database,
    /// Added to the connection string.
    route: String,
    spool: TempDir,
}

impl Source {
    fn new(cluster: ClusterBuilder) -> Self {
        let database = cluster.hba("host all postgres 127.0.0.1/32 trust").start().database("source");
        database.run(
            r#"CREATE TABLE book (id int PRIMARY KEY, title text);
               CREATE TABLE shape (note text);
               CREATE TABLE unpublished (n int);
               CREATE PUBLICATION "It's, ""ours""\" FOR TABLE book, shape;
               SELECT pg_create_logical_replication_slot('slot', 'pgoutput');"#,
        );
        Self { database, route: String::new(), spool: tempfile::tempdir().unwrap() }
    }

    /// One on a Unix socket and one over TLS.
    fn of_each_kind() -> [Self; 2] {
        let authority = Authority::new("root");
        let over_tls = Self::new(Cluster::builder().tls(&authority.issue("db.test", &[]), &authority));
        let route = "host=127.0.0.1 sslmode=require sslrootcert=/nonexistent sslcert=/nonexistent".to_owned();
        [Self::new(Cluster::builder()), Self { route, ..over_tls }]
    }

    fn try_start(&self, slot: &str, from: Lsn) -> Result<Stream, Error> {
        let conninfo = Conninfo::parse(&format!("{} hostaddr='' {}", self.database.conninfo(), self.route)).unwrap();
        let options = StreamOptions {
            may_count_as_standby: false,
            raw_text: None,
            slot: slot.to_owned(),
            publication: r#"It's, "ours"\"#.to_owned(),
            from,
            noted_relation: self.oid("shape"),
            spool_dir: self.spool.path().into(),
            prelude: "",
        };
        run(Stream::start(&conninfo, options))
    }

    fn start(&self) -> Stream {
        self.try_start("slot", Lsn::ZERO).unwrap()
    }

    fn oid(&self, table: &str) -> u32 {
        self.database.value(&format!("SELECT '{table}'::regclass::oid")).parse().unwrap()
    }

    fn lsn(&self, sql: &str) -> Lsn {
        Lsn(self.database.value(sql).parse::<postgres::types::PgLsn>().unwrap().into())
    }

    fn confirmed(&self) -> Lsn {
        self.lsn("SELECT confirmed_flush_lsn FROM pg_replication_slots")
    }

    /// Commits `transactions` times `rows` books of `size` bytes, numbered from 1.
    fn load(&self, transactions: u32, rows: u32, size: u32) {
        self.database.run(&format!(
            "DO $$ BEGIN FOR t IN 0..{transactions} - 1 LOOP
                 INSERT INTO book SELECT t * {rows} + n, repeat('x', {size}) FROM generate_series(1, {rows}) n;
                 COMMIT;
             END LOOP; END $$"
        ));
    }
}

/// The next transaction with anything in it: PostgreSQL 14 sends empty ones too.
fn transaction(stream: &mut Stream) -> Transaction {
    loop {
        match run(stream.next()).unwrap() {
            Event::Transaction(transaction) if !transaction.is_empty() => return transaction,
            _ => {}
        }
    }
}

fn failure(stream: &mut Stream) -> Error {
    run(async {
        loop {
            if let Err(error) = stream.next().await {
                return error;
            }
        }
    })
}

fn inserted_ids(transaction: &Transaction) -> Vec<u32> {
    let id = |message| match message {
        Message::Insert { new, .. } => Some(text(&new).split('|').next().unwrap().parse().unwrap()),
        _ => None,
    };
    transaction.messages().map(Result::unwrap).filter_map(id).collect()
}

fn text(row: &Row) -> String {
    let cell = |cell| match cell {
        Cell::Null => "NULL",
        Cell::Keep => "KEEP",
        Cell::Text(text) => str::from_utf8(text).unwrap(),
    };
    row.cells().map(cell).collect::<Vec<_>>().join("|")
}

fn describe(message: &Message) -> String {
    match message {
        Message::Relation(relation) => format!("relation {}.{}", relation.schema, relation.name),
        Message::Insert { new, .. } => format!("insert {}", text(new)),
        Message::Update { old: None, new, .. } => format!("update {}", text(new)),
        Message::Update { old: Some(old), new, .. } => format!("update {} to {}", text(old), text(new)),
        Message::Delete { old, .. } => format!("delete {}", text(old)),
        other => format!("{other:?}"),
    }
}

#[test]
fn transactions_come_whole_in_commit_order() {
    let source = Source::new(Cluster::builder());
    let mut stream = source.start();
    let mut slow = source.database.connect();
    slow.run("BEGIN; INSERT INTO book VALUES (1, 'é')");
    source.database.run("INSERT INTO book VALUES (2, NULL); BEGIN; INSERT INTO book VALUES (3); ROLLBACK");
    slow.run("UPDATE book SET title = '' WHERE id = 1; INSERT INTO shape VALUES ('new')");
    slow.run("UPDATE book SET id = 4 WHERE id = 1; DELETE FROM book WHERE id = 2");
    let xid = slow.value("SELECT pg_current_xact_id()");
    slow.run("COMMIT; TRUNCATE book");

    let [first, second, third] = [(); 3].map(|()| transaction(&mut stream));
    let lines = |transaction: &Transaction| transaction.messages().map(|m| describe(&m.unwrap())).collect::<Vec<_>>();
    assert_eq!(lines(&first), ["relation public.book", "insert 2|NULL"]);
    // The server may describe a table again at any time.
    let mut changes = lines(&second);
    changes.retain(|line| !line.starts_with("relation"));
    assert_eq!(changes, ["insert 1|é", "update 1|", "insert new", "update 1|NULL to 4|", "delete 2|NULL"]);
    let notes: Vec<_> = second.notes.iter().map(|(index, message)| (*index, describe(message))).collect();
    let noted = |(_, line): &(u64, String)| line.starts_with("relation") || line == "insert new";
    assert_eq!(notes, (0..).zip(lines(&second)).filter(noted).collect::<Vec<_>>());
    assert_eq!(second.xid.to_string(), xid);
    assert_eq!(third.notes.last().unwrap().1, Message::Truncate { relations: vec![source.oid("book")] });
    assert!([first.commit_lsn, first.end_lsn, second.commit_lsn, second.end_lsn, third.commit_lsn].is_sorted());
}

#[test]
fn a_large_transaction_spills_and_can_be_read_twice() {
    for source in Source::of_each_kind() {
        source.load(1, 10_000, 1000);
        source.database.run("INSERT INTO book VALUES (10001, repeat('y', 20000000)); INSERT INTO book VALUES (10002)");
        let mut stream = source.start();
        let [many, wide, small] = [(); 3].map(|()| transaction(&mut stream));
        assert_eq!([&many, &wide, &small].map(Transaction::is_spilled), [true, true, false]);
        assert!(many.size() > 10_000_000 && wide.size() > 20_000_000);
        for _ in 0..2 {
            assert!(inserted_ids(&many).into_iter().eq(1..=10_000));
        }
        assert_eq!([inserted_ids(&wide), inserted_ids(&small)], [[10_001], [10_002]]);
    }
}

#[test]
fn only_confirming_moves_the_slot() {
    let source = Source::new(Cluster::builder());
    let start = source.confirmed();
    source.load(3, 1, 1);
    let mut stream = source.start();
    let [first, second, third] = [(); 3].map(|()| transaction(&mut stream));
    source.database.until(&format!("SELECT write_lsn >= '{}' FROM pg_stat_replication", third.end_lsn));
    assert_eq!(source.confirmed(), start);

    stream.confirm(first.end_lsn);
    until("the slot to advance", || source.confirmed() == first.end_lsn);
    run(stream.close());
    assert_eq!(source.database.value(SLOT_IS_FREE), "t");

    let mut stream = source.try_start("slot", second.end_lsn).unwrap();
    assert_eq!(inserted_ids(&transaction(&mut stream)), [3]);
    drop(stream);
    source.database.until(SLOT_IS_FREE);

    // A confirmation goes neither back, nor past what has been handed out.
    let mut stream = source.start();
    assert_eq!(inserted_ids(&transaction(&mut stream)), [2]);
    stream.confirm(Lsn(u64::MAX));
    stream.confirm(start);
    run(stream.close());
    assert_eq!(source.confirmed(), second.end_lsn);
}

#[test]
fn a_position_follows_all_that_committed_before_it() {
    let source = Source::new(Cluster::builder());
    source.load(2000, 3, 10);
    source.database.run("INSERT INTO unpublished VALUES (1)");
    let end = source.lsn("SELECT pg_current_wal_flush_lsn()");
    let mut stream = source.start();
    let (mut position, mut ids) = (Lsn::ZERO, Vec::new());
    while position < end {
        stream.request_position();
        match run(stream.next()).unwrap() {
            Event::Position(next) => {
                assert!(next >= position);
                position = next;
            }
            Event::Transaction(transaction) => {
                assert!(transaction.commit_lsn >= position);
                position = transaction.end_lsn;
                ids.extend(inserted_ids(&transaction));
            }
        }
    }
    assert!(ids.into_iter().eq(1..=6000));

    // Each request is answered, though nothing moves.
    for _ in 0..20 {
        while stream.try_next().unwrap().is_some() {}
        stream.request_position();
        assert!(matches!(run(stream.next()), Ok(Event::Position(next)) if next >= end));
    }
}

#[test]
fn a_stalled_consumer_holds_the_server_back_without_timing_out() {
    let source = Source::new(Cluster::builder().setting("wal_sender_timeout", "2s"));
    source.load(60, 10, 100_000);
    let mut stream = source.start();
    source.database.until(WALSENDER_IS_BLOCKED);
    let blocked_at = source.database.value("SELECT now()");
    source.database.until(&format!("SELECT reply_time > timestamptz '{blocked_at}' + '5s' FROM pg_stat_replication"));
    let received = source.lsn("SELECT write_lsn FROM pg_stat_replication");

    let transactions: Vec<_> = (0..60).map(|_| transaction(&mut stream)).collect();
    assert!(transactions.iter().flat_map(inserted_ids).eq(1..=600));
    let queued: usize = transactions.iter().filter(|t| t.end_lsn <= received).map(Transaction::size).sum();
    assert!(queued < 26 << 20, "{queued} bytes were queued");
}

#[test]
fn closing_in_a_backlog_confirms_and_releases_the_slot() {
    for source in Source::of_each_kind() {
        source.load(1, 1, 1);
        source.database.run("INSERT INTO book SELECT n, repeat('x', 100000) FROM generate_series(2, 3000) n");
        let mut stream = source.start();
        let first = transaction(&mut stream);
        stream.confirm(first.end_lsn);
        run(stream.close());
        assert_eq!(source.database.value(SLOT_IS_FREE), "t");
        assert_eq!(source.confirmed(), first.end_lsn);
    }
}

#[test]
fn an_idle_stream_lets_the_server_shut_down() {
    let source = Source::new(Cluster::builder().setting("wal_sender_timeout", "0"));
    source.load(2, 1, 1);
    let mut stream = source.start();
    let first = transaction(&mut stream);
    stream.confirm(first.end_lsn);
    until("the slot to advance", || source.confirmed() == first.end_lsn);
    source.database.cluster().restart();

    assert_eq!(inserted_ids(&transaction(&mut stream)), [2]);
    assert!(failure(&mut stream).to_string().contains("shutting down"));
    // What wasn't confirmed is still to be had.
    assert_eq!(inserted_ids(&transaction(&mut source.try_start("slot", first.end_lsn).unwrap())), [2]);
}

#[test]
fn failures_carry_their_cause() {
    let mut source = Source::new(Cluster::builder());
    let code = |error: Error| error.code().unwrap_or_else(|| panic!("no code: {error}")).code().to_owned();
    assert_eq!(code(source.try_start("absent", Lsn::ZERO).unwrap_err()), "42704");
    let mut stream = source.start();
    assert_eq!(code(source.try_start("slot", Lsn::ZERO).unwrap_err()), "55006");

    source.database.run("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots");
    assert_eq!(code(failure(&mut stream)), "57P01");
    assert_eq!(code(stream.try_next().unwrap_err()), "57P01");
    source.database.until(SLOT_IS_FREE);

    source.load(1, 1, 10_000_000);
    source.spool.disable_cleanup(true);
    std::fs::remove_dir(source.spool.path()).unwrap();
    assert!(failure(&mut source.start()).to_string().contains("could not write a spool file"));
}

#[test]
fn a_connection_that_goes_silent_is_noticed() {
    let mut source = Source::new(Cluster::builder().setting("wal_sender_timeout", "2s"));
    let cluster = source.database.cluster();
    let socket = cluster.socket_directory().join(format!(".s.PGSQL.{}", cluster.port()));
    let listener = run(TcpListener::bind("127.0.0.1:0")).unwrap();
    source.route = format!("host=127.0.0.1 port={} sslmode=disable", listener.local_addr().unwrap().port());
    let (cut, was_cut) = tokio::sync::watch::channel(());
    let proxy = async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (mut server, mut was_cut) = (UnixStream::connect(&socket).await.unwrap(), was_cut.clone());
            was_cut.mark_unchanged();
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    _ = was_cut.changed() => std::future::pending().await,
                }
            });
        }
    };
    run(async { drop(tokio::spawn(proxy)) });

    let mut stream = source.start();
    cut.send(()).unwrap();
    let error = failure(&mut stream);
    assert!(matches!(error, Error::Silent { .. }), "{error}");
}

#[test]
fn a_walsender_that_is_silent_but_at_work_is_waited_for() {
    let source = Source::new(Cluster::builder().setting("wal_sender_timeout", "2s").setting("log_connections", "on"));
    let mut stream = source.start();
    source.load(1, 1, 1);
    transaction(&mut stream);
    // Describing a table that it hasn't sent yet, the walsender needs this catalog. The probe doesn't.
    let mut writer = source.database.connect();
    writer.run("BEGIN; INSERT INTO shape VALUES ('late')");
    let mut locker = source.database.connect();
    locker.run("BEGIN; LOCK pg_publication_rel");
    writer.run("COMMIT");
    let log = || source.database.cluster().log();
    until("two probes after the stream's own login", || log().matches("application_name=datasync").count() >= 3);
    locker.run("COMMIT");
    assert_eq!(describe(&transaction(&mut stream).notes[1].1), "insert late");
}
