//! A table of many partitions is read a few at a time, as the server's table of locks is the application's too.

use datasync_tests::{Load, Rig, Setup};

fn events(key: &str, sidecar_reads: &str) -> Rig {
    let rig = Setup::new(&format!(
        "CREATE TABLE event (id int {key}, n int) PARTITION BY RANGE (id); CREATE INDEX ON event (n);
         SELECT format('CREATE TABLE event_%s PARTITION OF event FOR VALUES FROM (%s) TO (%s)', n, n * 10, n * 10 + 10)
         FROM generate_series(0, 199) n \\gexec
         INSERT INTO event SELECT n, n FROM generate_series(0, 1999, 2) n;"
    ))
    .define();
    rig.source.run(&format!("REVOKE pg_read_all_data FROM sidecar; GRANT SELECT ON {sidecar_reads} TO sidecar"));
    rig
}

/// Runs every kind of job, while a session sees to it that no other holds the locks of more than one group.
fn is_read_in_groups(rig: &Rig) {
    let watcher = "
        DO $$ BEGIN
            WHILE NOT EXISTS (SELECT FROM datasync.job WHERE kind = 'verify' AND state = 'done') LOOP
                ASSERT NOT EXISTS (SELECT FROM pg_locks WHERE pid <> pg_backend_pid() AND mode <> 'RowExclusiveLock'
                                     AND relation::regclass::text LIKE 'event%' GROUP BY pid HAVING count(*) > 110);
                COMMIT;
                PERFORM pg_sleep(0.002);
            END LOOP;
        END $$";
    std::thread::scope(|scope| {
        let watch = scope.spawn(|| rig.source.run(&format!("SET statement_timeout = '100 s'; {watcher}")));
        let load = Load::start(&rig.source, |n| {
            let (from, to) = (n * 2 % 2000, (n * 74 + 1) % 2000);
            format!("DELETE FROM event WHERE id = {to}; UPDATE event SET id = {to} WHERE id = {from}")
        });
        rig.launch();
        rig.sync();
        load.finish();
        rig.sync();
        rig.tamper("INSERT INTO event VALUES (5000, 0); UPDATE event SET n = -1 WHERE id > 1900; DELETE FROM event WHERE id < 20");
        rig.run_job("resync", "'event', confirm => true");
        let job = rig.run_job("verify", "'event'");
        assert_eq!(rig.view("rows_differing", "jobs", &format!("AND id = {job}")), ["0"]);
        watch.join().unwrap();
    });
    rig.assert_equal();
}

#[test]
fn with_a_key() {
    is_read_in_groups(&events("PRIMARY KEY", "ALL TABLES IN SCHEMA public"));
}

#[test]
fn without_a_key() {
    is_read_in_groups(&events("", "ALL TABLES IN SCHEMA public"));
}

#[test]
fn by_a_role_that_may_read_only_the_root() {
    is_read_in_groups(&events("PRIMARY KEY", "event"));
}

#[test]
fn a_copy_goes_on_in_its_group_after_a_restart() {
    let rig = events("PRIMARY KEY", "event");
    rig.call("alter_sync", "copy_rate => 200");
    rig.launch();
    rig.until("jobs", "rows_read > 200");
    rig.sidecar.restart();
    rig.call("alter_sync", "copy_rate => 0");
    rig.converge();
    assert_eq!(rig.view("rows_read", "jobs", ""), ["1000"]);
}

#[test]
fn a_dry_run_and_a_keys_check_take_few_locks() {
    let rig = events("", "event");
    rig.source.run("CREATE ROLE keeper LOGIN IN ROLE datasync_admin; GRANT SELECT ON event TO keeper; UPDATE event SET n = 0 WHERE id = 1998");
    for role in ["postgres", "keeper"] {
        let mut session = rig.source.connect_as(role);
        session.error("SELECT datasync.alter_table('dw', 'event', key => '{n}')").assert_mentions("(0)");
        session.run("BEGIN");
        assert_eq!(session.value("SELECT count(DISTINCT r ->> 'id') FROM datasync.dry_run('dw', 'event', 50) r"), "50");
        session.run("SELECT datasync.alter_table('dw', 'event', key => '{id}')");
        let held = "SELECT count(*) < 110 FROM pg_locks WHERE pid = pg_backend_pid() AND relation::regclass::text LIKE 'event%'";
        assert_eq!(session.value(held), "t", "{role}");
    }
}
