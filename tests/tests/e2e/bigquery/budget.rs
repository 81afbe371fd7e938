//! `daily_budget`, and what the sync does about its bill. The bytes are the emulator's model of them.

use datasync_tests::bigquery::{Fault, Request};
use datasync_tests::{BigQuery, Rig, Setup, Sidecar, Target, literal, until};

use super::{BOOK, EVENT, GB, LARGE, SCATTER, bill_for, billed, commits, start};

/// The sync knows what a scattered flush costs, and owes nothing for it.
fn start_knowing(settings: &str) -> Rig<BigQuery> {
    let rig = start(&format!("{BOOK} {EVENT}"), "flush_interval => '0', daily_budget => 'none'");
    rig.target.bill(LARGE);
    assert!(bill_for(&rig, || rig.source.run(SCATTER)) > 10 * GB);
    rig.call("alter_sync", settings);
    rig.sync();
    rig
}

#[test]
fn a_large_table_waits_for_the_budget_and_a_small_one_does_not() {
    let rig = start_knowing("daily_budget => '1 TB'");
    rig.source.run("DELETE FROM book WHERE id = 3");
    until("the small table's flush", || rig.delivered("book", "id").len() == 2);
    commits(&rig);

    rig.source.run(SCATTER);
    rig.until("status", "health = 'ok' AND detail LIKE 'Rows wait for daily_budget until 2%'");
    assert_eq!(commits(&rig), [""; 0]);
    rig.call("alter_sync", "daily_budget => 'none'");
    until("the large table's flush", || !commits(&rig).is_empty());
    rig.converge();
    assert_eq!(rig.status("health, detail"), "ok|NULL");
}

#[test]
fn overspending_is_named_and_the_bill_outlasts_the_sidecar() {
    let mut rig = start_knowing("daily_budget => '100 GB'");
    rig.source.run(&format!("BEGIN; {SCATTER}; DELETE FROM book; COMMIT"));
    rig.converge();
    let warning = "The sync overspends its daily_budget, as calls of wait force flushes. Most of it is for these target tables: event.";
    assert_eq!(rig.status("health, detail"), format!("warn|{warning}"));
    let (day, before) = (rig.source.value("SELECT billed_on FROM datasync.progress"), billed(&rig));

    rig.sidecar.kill();
    rig.sidecar = Sidecar::new(&rig.source.conninfo()).arg("--listen=127.0.0.1:0");
    rig.sidecar.start();
    rig.source.run("INSERT INTO book VALUES (4, 'Ada')");
    rig.until("status", &format!("detail LIKE '{warning} Rows wait for daily_budget until%'"));
    assert_eq!(
        rig.source.value(&format!("SELECT billed >= {before} OR billed_on > '{day}' FROM datasync.progress")),
        "t"
    );
    until("the metric", || {
        let metric = format!("datasync_sync_billed_today_bytes{{sync=\"dw\"}} {}\n", billed(&rig));
        rig.sidecar.get("/metrics").1.contains(&metric)
    });
    rig.take_next_step();
    assert_eq!(rig.view("daily_budget", "syncs", ""), ["200 GB"]);
    rig.call("alter_sync", "daily_budget => '1000 TB'");
    rig.until("status", "health = 'ok'");
    rig.converge();

    rig.source.run("UPDATE datasync.progress SET billed_on = billed_on - 1, billed = 1e15");
    assert!(billed(&rig) < GB);
}

#[test]
fn a_full_batch_does_not_wait() {
    let rig = start_knowing("daily_budget => '10 GB'");
    rig.source
        .run(&format!("{SCATTER}; INSERT INTO book SELECT n, repeat('x', 1000000) FROM generate_series(10, 60) n"));
    rig.until("status", "health = 'warn' AND detail LIKE '%full batches can''t wait%tables: event%'");
    rig.sync();
    assert_eq!(rig.target.lines("SELECT COUNT(*) FROM book"), ["54"]);
}

#[test]
fn the_budget_gives_way_before_the_slot_is_lost() {
    let rig = start_knowing("daily_budget => '10 GB', max_retained_wal => '100 MB'");
    rig.source.run(&format!("CREATE SCHEMA other; {SCATTER}"));
    rig.until("status", "detail LIKE '%Rows wait for daily_budget%'");
    rig.source.run("CREATE TABLE other.noise AS SELECT repeat('x', 1000) FROM generate_series(1, 27000)");
    rig.until("status", "state = 'running' AND detail LIKE '%the slot must not keep more WAL%'");
    rig.assert_equal();
}

#[test]
fn a_costly_failure_is_not_repeated_until_someone_asks() {
    let rig = start(BOOK, "flush_interval => '0', daily_budget => 'none'");
    for (reason, message) in [("invalidQuery", "Transaction is aborted due to concurrent update"), ("invalid", "Odd")] {
        commits(&rig);
        rig.target.proxy.inject_next(Request::is_commit, &[Fault::FailBilled(reason, message, 10 * GB)]);
        rig.source.run("UPDATE book SET title = title || '!'");
        rig.until("status", &format!("state = 'starting' AND detail LIKE '%{message}%'"));
        // A heartbeat comes after any pause that a free failure would get.
        rig.until("status", &format!("sidecar_seen_at > '{}'", rig.source.value("SELECT now() + '1 s'")));
        assert_eq!(commits(&rig).len(), 1);
        rig.converge();
    }
}

#[test]
fn an_unknown_error_is_tried_again_before_it_is_believed() {
    let rig = start(BOOK, "flush_interval => '0'");
    rig.target
        .proxy
        .inject_next(Request::is_commit, &[Fault::Refuse(400, "invalid"), Fault::FailJob("invalidQuery", "Odd")]);
    rig.source.run("DELETE FROM book WHERE id = 1");
    rig.converge();
    rig.target.proxy.inject(|request| request.is_commit().then_some(Fault::FailJob("invalidQuery", "Odd")));
    rig.source.run("DELETE FROM book");
    assert_eq!(rig.wait(), "failed");
}

#[test]
fn a_job_that_never_ends_is_cancelled_and_reported() {
    let rig = start(BOOK, "flush_interval => '0'");
    let is_cancel = |request: &Request| request.path().ends_with("/cancel");
    rig.target.proxy.inject(move |request| {
        request.is_commit().then_some(Fault::Hang).or(is_cancel(request).then_some(Fault::Swallow))
    });
    rig.target.proxy.take_requests();
    rig.source.run("DELETE FROM book WHERE id = 1");
    rig.until("status", "health = 'warn' AND detail LIKE '%job datasync_% did not end in an hour, and was cancelled%'");
    let requests = rig.target.proxy.take_requests();
    let job = &requests.iter().find(|request| request.is_commit()).unwrap().json;
    assert_eq!(job["configuration"]["jobTimeoutMs"], "3600000");
    assert!(
        requests.iter().any(|it| is_cancel(it) && it.path().contains(job["jobReference"]["jobId"].as_str().unwrap()))
    );
    rig.target.proxy.heal();
    rig.converge();
}

#[test]
fn a_billing_project_runs_the_jobs() {
    let rig = Setup::new(EVENT).target_script("").define_with(|_| BigQuery::start());
    rig.call("alter_sync", &format!("sink => {}", literal(&format!("{}&billing_project=payer", rig.target.sink()))));
    rig.launch();
    rig.converge();
    for request in rig.target.proxy.take_requests() {
        let is_of_a_job = request.path().contains("/jobs") || request.is_page();
        assert_eq!(request.path().contains("/projects/payer/"), is_of_a_job, "{}", request.target);
    }
}

#[test]
fn the_setting_is_a_size_and_only_for_bigquery() {
    let rig = Setup::new(BOOK).target_script("").define_with(|_| BigQuery::start());
    assert_eq!(rig.view("daily_budget", "syncs", ""), ["1 TB"]);
    for (given, shown) in [("1.5tb", "1536 GB"), ("none", "none"), ("12345", "12345 bytes")] {
        rig.call("alter_sync", &format!("daily_budget => '{given}'"));
        assert_eq!(rig.view("daily_budget", "syncs", ""), [shown]);
    }
    for given in ["0", "-1 GB", "$5"] {
        let error = rig.source.error(&format!("SELECT datasync.alter_sync('dw', daily_budget => '{given}')"));
        assert!(error.message.contains("invalid value for daily_budget"), "{given}");
    }
    let other =
        "SELECT datasync.create_sync('pg', 'postgresql://nowhere.invalid/dw', '{book}', daily_budget => '1 GB')";
    assert!(rig.source.error(other).message.contains("only for BigQuery"));
}
