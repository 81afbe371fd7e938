//! What the status says when BigQuery won't go along, and how the sink gets there in the first place.

use datasync_tests::bigquery::Fault;
use datasync_tests::{BigQuery, Setup, Sidecar, Target, literal};
use serde_json::{Value, json};

use super::{BOOK, checkpoint_table, start};
use crate::fixtures::probe;

#[test]
fn a_denial_says_what_to_grant_and_passes_once_that_is_done() {
    let rig = start(BOOK, "flush_interval => '0'");
    for (fault, advice) in [
        (Fault::Refuse(403, "accessDenied"), "roles/bigquery.jobUser on project local%dataEditor on dataset target"),
        (Fault::FailJob("quotaExceeded", "Quota exceeded"), "flush_interval"),
        (Fault::Refuse(401, "authError"), "secret"),
    ] {
        rig.target.proxy.inject(move |request| (request.method == "POST").then_some(fault));
        rig.source.run("UPDATE book SET title = title || '!'");
        rig.until("status", &format!("health <> 'ok' AND detail LIKE '%{advice}%'"));
    }
    rig.target.proxy.heal();
    rig.converge();
}

#[test]
fn a_missing_dataset_is_made_in_its_location_or_asked_for() {
    let rig = Setup::new(BOOK).target_script("").define_with(|_| BigQuery::without_dataset());
    let move_to = |location| {
        rig.call("alter_sync", &format!("sink => {}", literal(&format!("{}&location={location}", rig.target.sink()))))
    };
    move_to("EU");
    rig.target
        .proxy
        .inject(|request| request.path().ends_with("/datasets").then_some(Fault::Refuse(403, "accessDenied")));
    rig.launch();
    rig.until("status", "detail LIKE '%dataset target doesn''t exist%Create it%roles/bigquery.user%'");
    rig.target.proxy.heal();
    rig.converge();
    assert_eq!(rig.target.call("GET", "datasets/target", &Value::Null)["location"], "EU");
    let jobs = rig.target.proxy.take_requests().into_iter().filter(|request| !request.sql().is_empty());
    let locations: Vec<_> = jobs.map(|job| job.json["jobReference"]["location"].clone()).collect();
    assert!(!locations.is_empty() && locations.iter().all(|location| location == "EU"));

    rig.stop();
    move_to("US");
    rig.start();
    rig.until("status", "state = 'failed' AND detail LIKE '%is in EU%location=US%'");
}

#[test]
fn a_lost_checkpoint_is_noticed_and_a_default_expiry_is_lifted_from_it() {
    let rig = Setup::new(BOOK).target_script("").define_with(|_| BigQuery::start());
    rig.target.call("PATCH", "datasets/target", &json!({ "defaultTableExpirationMs": "86400000" }));
    rig.launch();
    rig.converge();
    assert!(rig.target.table("book").unwrap()["expirationTime"].is_string());
    assert!(rig.target.table(&checkpoint_table(&rig)).unwrap()["expirationTime"].is_null());

    rig.target.run(&format!("DROP TABLE {}", checkpoint_table(&rig)));
    rig.source.run("DELETE FROM book");
    assert_eq!(rig.wait(), "failed");
    assert!(rig.status("detail").contains("checkpoint"));
    assert_eq!(rig.delivered("book", "id"), ["1", "2", "3"]);
}

#[test]
fn an_emulator_is_reached_directly_and_without_credentials() {
    let rig = Setup::new(BOOK).target_script("").define_with(|_| BigQuery::start());
    let detour = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", detour.local_addr().unwrap());
    let sidecar = Sidecar::new(&rig.source.conninfo()).env("GOOGLE_APPLICATION_CREDENTIALS", "/nonexistent/key.json");
    let _sidecar =
        sidecar.env("http_proxy", &url).env("ALL_PROXY", &url).env("no_proxy", "").env("NO_PROXY", "").started();
    rig.start();
    rig.converge();
    assert!(
        rig.target.proxy.take_requests().iter().all(|request| request.header("authorization") == Some("Bearer none"))
    );
    detour.set_nonblocking(true).unwrap();
    assert!(detour.accept().is_err());
}

#[test]
fn a_probe_names_the_step_that_fails_and_cleans_up() {
    let target = BigQuery::start();
    let refusal = Fault::Refuse(403, "accessDenied");
    target.proxy.inject(move |request| request.is_upload().then_some(refusal));
    let (has_passed, report) = probe(&target.sink());
    let last: Vec<_> = report.lines().rev().take(2).collect();
    assert!(
        !has_passed && last[1].starts_with("FAILED  upload") && last[1].contains("roles/bigquery.jobUser"),
        "{report}"
    );
    assert_eq!((last[0], target.tables()), ("ok      clean up", Vec::new()));

    let (has_passed, report) = probe("bigquery://hush");
    assert!(!has_passed && report.contains("invalid --sink") && !report.contains("hush"), "{report}");
}
