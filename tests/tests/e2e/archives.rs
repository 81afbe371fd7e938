//! Rows that a person chose to retain are no difference, and no next step destroys them.

use datasync_tests::{Rig, Setup, Target, portable};

const EVENT: &str = "
    CREATE TABLE event (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
    CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM (0) TO (10); CREATE TABLE event_2 PARTITION OF event FOR VALUES FROM (10) TO (20);
    INSERT INTO event VALUES (1, 0), (2, 0), (11, 0), (12, 0);";
const ALL: [&str; 4] = ["11|0", "12|0", "1|0", "2|0"];

fn verify<T: Target>(rig: &Rig<T>, table: &str) -> String {
    let job = rig.run_job("verify", &format!("'{table}'"));
    rig.view("rows_differing, rows_retained, rows_quarantined", "jobs", &format!("AND id = {job}")).concat()
}

portable! {
    fn retained_rows_are_counted_apart_and_outlast_the_repair(sink) {
        let rig = Setup::new(EVENT).settings("on_truncate => 'ignore'").start_on(sink);
        rig.source.run("DROP TABLE event_1");
        rig.sync();
        assert_eq!((verify(&rig, "event"), rig.status("health, next_step")), ("0|2|0".into(), "ok|NULL".into()));
        rig.tamper("UPDATE event SET n = 5 WHERE id = 11");
        assert_eq!(verify(&rig, "event"), "1|2|0");
        rig.take_next_step();
        assert_eq!((rig.delivered("event", "id, n"), rig.status("health")), (ALL.map(Into::into).into(), "ok".into()));
    }

    fn a_resync_spares_rows_that_are_retained_after_its_call(sink) {
        let rig = Setup::new(EVENT).settings("on_truncate => 'ignore'").start_on(sink);
        rig.tamper("UPDATE event SET n = 5 WHERE id = 11");
        rig.call("hold_table", "'event'");
        let job = rig.call("resync", "'event', confirm => true");
        rig.source.run("DROP TABLE event_1");
        rig.sync_the_rest();
        rig.call("release_table", "'event'");
        rig.sync();
        assert_eq!((rig.delivered("event", "id, n"), rig.status("health")), (ALL.map(Into::into).into(), "ok".into()));
        let ended = rig.view("state, detail", "jobs", &format!("AND id = {job}"));
        assert_eq!(ended, ["done|it has stopped deleting, as rows were retained after it was queued"]);
        rig.run_job("resync", "'event', confirm => true");
        rig.converge();
    }
}

#[test]
fn quarantined_values_are_counted_apart() {
    let rig = Setup::new("CREATE TABLE tag (word text PRIMARY KEY, note text); INSERT INTO tag VALUES ('a', '€'), ('€', 'b'), ('c', 'c')")
        .encodings("UTF8", "LATIN1")
        .settings("on_bad_value => 'quarantine'")
        .launch();
    rig.sync();
    assert_eq!((verify(&rig, "tag"), rig.status("next_step")), ("0|0|2".into(), "TABLE datasync.quarantine;".into()));
}

#[test]
fn no_next_step_or_hint_destroys_them() {
    let retain = "DROP TABLE event_1; CALL datasync.wait('dw')";
    let verify_extra = "SELECT datasync.verify('dw', 'event') AS job \\gset\nCALL datasync.wait_job(:job)";
    for (at_target, history) in [
        (
            "",
            format!("{retain}; SELECT datasync.remove_table('dw', 'event'); SELECT datasync.add_table('dw', 'event')"),
        ),
        ("", format!("{retain}; SELECT datasync.stop('dw', release_slot => true)")),
        ("INSERT INTO event VALUES (15, 0)", format!("{verify_extra}; {retain}")),
    ] {
        let rig = Setup::new(EVENT).settings("on_truncate => 'ignore'").start();
        rig.tamper(at_target);
        rig.source.run(&history);
        rig.wait();
        rig.source.run(rig.source.error("SELECT datasync.resync('dw', 'event')").hinted_statement());
        rig.wait();
        if rig.status("health") != "ok" {
            rig.take_next_step();
        }
        assert_eq!((rig.target.count("event WHERE id < 10"), rig.status("health")), (2, "ok".into()), "{history}");
    }
}

#[test]
fn rows_that_were_found_and_then_retained_are_retained() {
    let rig = Setup::new(EVENT).settings("on_truncate => 'ignore'").define();
    rig.tamper("INSERT INTO event VALUES (15, 0)");
    rig.launch();
    rig.sync();
    rig.source.run("DROP TABLE event_1");
    rig.sync();
    assert_eq!(rig.status("health, next_step"), "ok|NULL");
}

#[test]
fn rows_retained_behind_a_running_resync_outlast_the_next_reading() {
    let many = "CREATE TABLE event_3 PARTITION OF event DEFAULT; INSERT INTO event SELECT generate_series(20, 20000), 0;
                CREATE TABLE event_0 PARTITION OF event FOR VALUES FROM (MINVALUE) TO (0); INSERT INTO event VALUES (-1, 0);";
    for earlier in ["", "DROP TABLE event_0"] {
        let rig = Setup::new(&format!("{EVENT} {many}")).settings("on_truncate => 'ignore'").start();
        rig.source.run(earlier);
        rig.sync();
        rig.tamper("INSERT INTO event VALUES (10, 0)");
        rig.call("alter_sync", "copy_rate => 100");
        rig.call("resync", "'event', confirm => true");
        // It goes by key, so it has passed the rows of event_1 by then.
        rig.target.until_value("SELECT count(*) FROM event WHERE id = 10", "0");
        rig.source.run("DROP TABLE event_1");
        rig.source.run("INSERT INTO event VALUES (13, 0)");
        rig.target.until_value("SELECT count(*) FROM event WHERE id = 13", "1");
        rig.call("alter_sync", "copy_rate => 0");
        rig.sync();
        assert_eq!(verify(&rig, "event"), "0|2|0", "{earlier}");
        rig.call("recover", "confirm => true");
        rig.sync();
        assert_eq!(rig.target.count("event WHERE id IN (1, 2)"), 2, "{earlier}");
    }
}

#[test]
fn a_resync_deletes_what_the_source_had_removed_by_its_call() {
    const RESYNC: &str = "SELECT datasync.resync('dw', 'event', confirm => true)";
    let keyless = EVENT.replace(" PRIMARY KEY", "");
    for schema in [EVENT, &keyless] {
        for (history, left) in [
            (format!("DROP TABLE event_1; {RESYNC}"), 0),
            (format!("TRUNCATE event_1; {RESYNC}"), 0),
            (format!("BEGIN; DROP TABLE event_1; {RESYNC}; COMMIT"), 0),
            (format!("{RESYNC}; DROP TABLE event_1"), 2),
            (format!("{RESYNC}; TRUNCATE event_1"), 2),
            (format!("DROP TABLE event_2; {RESYNC}; DROP TABLE event_1"), 2),
        ] {
            let rig = Setup::new(schema).settings("on_truncate => 'ignore'").start();
            // The hold keeps the job from starting before the stream has all of that.
            rig.call("hold_table", "'event'");
            rig.sync_the_rest();
            rig.source.run(&history);
            rig.sync_the_rest();
            rig.call("release_table", "'event'");
            rig.sync();
            assert_eq!(rig.target.count("event WHERE id < 10"), left, "{history}");
        }
    }
}

#[test]
fn a_running_resync_stops_short_of_rows_that_are_retained_ahead_of_it() {
    let many =
        "CREATE TABLE event_0 PARTITION OF event DEFAULT; INSERT INTO event SELECT generate_series(-20000, -1), 0;";
    let rig = Setup::new(&format!("{EVENT} {many}")).settings("on_truncate => 'ignore'").start();
    rig.tamper("INSERT INTO event VALUES (-20001, 0)");
    rig.call("alter_sync", "copy_rate => 100");
    rig.call("resync", "'event', confirm => true");
    rig.target.until_value("SELECT count(*) FROM event WHERE id = -20001", "0");
    rig.source.run("DROP TABLE event_1");
    rig.call("alter_sync", "copy_rate => 0");
    rig.sync();
    assert_eq!(verify(&rig, "event"), "0|2|0");
}

#[test]
fn mirror_removes_any_partition() {
    let hashed = |key: &str| {
        format!(
            "CREATE TABLE event (id int {key}, day int) PARTITION BY HASH (id);
             CREATE TABLE gone PARTITION OF event FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE stays PARTITION OF event FOR VALUES WITH (MODULUS 2, REMAINDER 1);"
        )
    };
    let by_day = "CREATE TABLE event (id int NOT NULL, day int) PARTITION BY LIST (day);
                  CREATE TABLE gone PARTITION OF event FOR VALUES IN (0); CREATE TABLE stays PARTITION OF event DEFAULT;";
    for (schema, mapping) in [
        (hashed(""), "key => '{}'"),
        (hashed("PRIMARY KEY"), "key => '{}'"),
        (by_day.into(), "key => '{id}'"),
        (by_day.into(), "exclude => '{day}'"),
    ] {
        let setup = Setup::new(&format!("{schema} INSERT INTO event SELECT n, n % 2 FROM generate_series(1, 20) n"));
        let rig = setup.settings("on_truncate => 'mirror'").target_script("").define();
        rig.call("alter_table", &format!("'event', {mapping}"));
        rig.fit_target();
        rig.launch();
        rig.sync();
        rig.source.run("DROP TABLE gone");
        rig.sync();
        rig.assert_carried_equal("public.event");
        assert_eq!(rig.status("health"), "ok", "{schema} {mapping}");
    }
}
