//! Metrics, health checks, JSON logs and `datasync status`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use datasync_tests::{Cluster, Setup, Sidecar, literal, program, until, until_ok};
use serde_json::Value;

use crate::fixtures::BOOK;

const HOSTILE: &str = "a\"\\\n\u{1b}[2J\u{9b}";

#[track_caller]
fn until_metric(sidecar: &Sidecar, line: &str) -> String {
    until_ok(line, || {
        let (_, page) = sidecar.get("/metrics");
        if page.lines().any(|other| other == line) { Ok(page) } else { Err(page) }
    })
}

/// The exit code, and all that it printed.
fn status(source: &str, arguments: &[&str]) -> (i32, String) {
    let output = program("datasync").args(["status", "--source", source]).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn metrics_and_health_checks_follow_the_syncs_and_the_source() {
    let mut rig = Setup::new(BOOK).server_setting("max_slot_wal_keep_size", "1GB").define();
    rig.sidecar = Sidecar::new(&rig.source.conninfo()).arg("--listen=127.0.0.1:0").arg("--log-format=json");
    rig.launch();
    rig.sync();
    let sidecar = &rig.sidecar;
    assert_eq!(["/healthz", "/readyz", "/other"].map(|path| sidecar.get(path).0), [200, 200, 404]);

    rig.source.run(
        "INSERT INTO book (id, title) SELECT n, 'Kim' FROM generate_series(101, 107) n; ALTER TABLE book DROP pages;",
    );
    rig.park();
    rig.source.run(&format!(
        "SELECT datasync.create_sync({}, {}, '{{book}}')",
        literal(HOSTILE),
        literal(&rig.target.conninfo())
    ));
    let page = until_metric(sidecar, "datasync_sync_rows_total{sync=\"dw\"} 7");
    for start in [
        "datasync_source_up 1",
        "datasync_build_info{version=\"",
        "datasync_sync_state{state=\"pending_schema_approval\",sync=\"dw\"} 1",
        "datasync_sync_state{state=\"running\",sync=\"dw\"} 0",
        "datasync_sync_health{health=\"warn\",sync=\"dw\"} 1",
        "datasync_sync_pending_changes{sync=\"dw\"} 1",
        "datasync_sync_pending_changes{sync=\"a\\\"\\\\\\n\u{1b}[2J\u{9b}\"} 0",
        "datasync_sync_lag_seconds{sync=\"dw\"} ",
        "datasync_sync_retained_wal_bytes{sync=\"dw\"} ",
        "datasync_sync_wal_headroom_bytes{sync=\"dw\"} ",
        "datasync_sync_commits_total{sync=\"dw\"} ",
    ] {
        assert!(page.lines().any(|line| line.starts_with(start)), "no {start} in\n{page}");
    }
    rig.call("drop_sync", "");
    assert!(!sidecar.get("/metrics").1.contains("\"dw\""));

    rig.source.cluster().stop();
    assert!(!until_metric(sidecar, "datasync_source_up 0").contains("datasync_sync_"));
    assert_eq!(["/healthz", "/readyz"].map(|path| sidecar.get(path).0), [200, 503]);
    rig.source.cluster().restart();
    until("the sidecar to be ready", || sidecar.get("/readyz").0 == 200);

    assert!(sidecar.terminate().success());
    let lines: Vec<Value> = sidecar.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())));
    assert!(lines.iter().any(|line| line["sync"] == "dw" && line["message"].to_string().contains("pages")));
}

#[test]
fn the_metrics_show_a_held_table() {
    let mut rig = Setup::new(BOOK).define();
    rig.sidecar = Sidecar::new(&rig.source.conninfo()).arg("--listen=127.0.0.1:0");
    rig.launch();
    rig.sync();
    assert!(
        !until_metric(&rig.sidecar, "datasync_sync_held_tables{sync=\"dw\"} 0").contains("datasync_sync_held_seconds{")
    );
    rig.call("hold_table", "'book'");
    assert!(
        until_metric(&rig.sidecar, "datasync_sync_held_tables{sync=\"dw\"} 1").contains("datasync_sync_held_seconds{")
    );
}

#[test]
fn a_busy_port_is_an_error_only_if_it_was_asked_for() {
    let database = Cluster::start().database("source");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [&taken.local_addr().unwrap().to_string(), "9847"] {
        let sidecar = Sidecar::new(&database.conninfo()).arg("--listen").arg(address).started();
        assert!(!sidecar.wait_for_exit().success());
        assert!(sidecar.log().contains(address) && sidecar.log().contains("--listen"));
    }
    // At most one of these gets the default port.
    let sidecars = [(); 2].map(|()| Sidecar::new(&database.conninfo()).without_env("DATASYNC_LISTEN").started());
    sidecars.iter().for_each(|sidecar| sidecar.until_logged("CREATE EXTENSION"));
    assert!(sidecars.iter().any(|sidecar| sidecar.log().contains("cannot listen on 127.0.0.1:9847")));

    let unready = Sidecar::new(&database.conninfo()).arg("--listen=127.0.0.1:0").started();
    let (code, reason) = unready.get("/readyz");
    assert!(code == 503 && reason.contains("CREATE EXTENSION"), "{reason}");
}

#[test]
fn status_shows_a_monitor_the_view_and_exits_with_the_worst_health() {
    let rig = Setup::new(BOOK).start();
    rig.source.run(&format!(
        "CREATE ROLE watcher LOGIN IN ROLE datasync_monitor; CREATE ROLE stranger LOGIN;
         SELECT datasync.create_sync({}, {}, '{{book}}');",
        literal(HOSTILE),
        literal(&rig.target.conninfo())
    ));
    let source = rig.source.conninfo_as("watcher");
    let columns =
        rig.source.lines("SELECT attname FROM pg_attribute WHERE attrelid = 'datasync.status'::regclass ORDER BY 1");
    assert_eq!(status(&source, &["--sync", "dw"]).0, 0);

    rig.source.run(&format!("ALTER TABLE book RENAME title TO \"{}\"", HOSTILE.replace('"', "")));
    rig.park();
    let ((code, table), (_, json)) = (status(&source, &[]), status(&source, &["--json"]));
    assert!(code == 1 && table.contains("pending_schema_approval") && table.contains(r"\u{1b}[2J"), "{table}");
    assert!(columns.iter().all(|column| table.contains(column)), "{table}");
    assert!(![&table, &json].iter().any(|text| text.contains(|c: char| c.is_control() && c != '\n')));
    let syncs: Value = serde_json::from_str(&json).unwrap();
    assert!(syncs[0]["sync"] == HOSTILE && syncs[1]["pending"] == 1 && syncs[1]["lag"].is_number(), "{json}");
    assert!(syncs[1].as_object().unwrap().keys().eq(&columns), "{json}");

    rig.sidecar.kill();
    until("a dead sidecar to be an error", || status(&source, &[]).0 == 2);
    for (source, arguments, word) in [
        (source.clone(), &["--sync", "none"][..], "does not exist"),
        (source.clone(), &["--watch", "0"], "seconds"),
        (rig.source.conninfo_as("stranger"), &[], "datasync_monitor"),
        (rig.target.conninfo(), &[], "CREATE EXTENSION"),
        (format!("{source}_missing"), &[], "could not connect"),
    ] {
        let (code, text) = status(&source, arguments);
        assert!(code == 3 && text.contains(word), "{code}: {text}");
    }
}

#[test]
fn a_copy_shows_its_progress() {
    let schema = "CREATE TABLE big AS SELECT generate_series(1, 50000) AS id; ALTER TABLE big ADD PRIMARY KEY (id); ANALYZE big;";
    let mut rig = Setup::new(schema).settings("copy_rate => 2000").define();
    rig.sidecar = Sidecar::new(&rig.source.conninfo()).arg("--listen=127.0.0.1:0");
    rig.launch();
    rig.until("status", "percent_copied >= 6 AND time_left IS NOT NULL");
    let (_, page) = rig.sidecar.get("/metrics");
    assert!(
        page.contains("datasync_sync_copy_progress_ratio{sync=\"dw\"} 0.") && page.contains("copy_remaining_seconds{"),
        "{page}"
    );

    let mut watch = program("datasync");
    watch.args(["status", "--source", &rig.source.conninfo(), "--watch", "0.1"]).env("TERM", "xterm");
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let lines: Vec<_> = BufReader::new(watch.stdout.take().unwrap()).lines().take(12).map(Result::unwrap).collect();
    let is_bar = |line: &&String| line.contains("public.big  [#") && line.ends_with(" left");
    assert!(lines.iter().filter(is_bar).count() >= 2 && !lines.concat().contains('\u{1b}'), "{lines:#?}");
    // It ends when its reader has gone.
    assert_eq!(watch.wait().unwrap().code(), Some(0));
}
