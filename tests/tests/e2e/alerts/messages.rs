//! When alerts fire, and what they say.

use datasync_tests::receiver::{Receiver, Service};
use datasync_tests::{Setup, identifier, literal, statements_in};

use super::{assert_secrets_are_kept, define, each, sidecar, text, until_outbox_is_empty, webhook};
use crate::fixtures::BOOK;

#[test]
fn a_change_reaches_each_channel_once_as_text_and_its_call_resolves_it() {
    let rig = define(Setup::new(BOOK).settings("evolve_schema => true"));
    let (slack, pagerduty) = (Receiver::start(Service::Slack), Receiver::start(Service::PagerDuty));
    let other = sidecar(&rig.source);
    for sidecar in [&rig.sidecar, &other] {
        sidecar.put_secret("slack", &slack.url());
    }
    rig.launch();
    other.start();
    rig.sync();
    let hook = webhook(&rig.source, "hook", "'schema_drift'");
    rig.source.run(&format!(
        "SELECT datasync.create_alert('chat', 'schema_drift', 'slack', secret => 'slack');
         SELECT datasync.create_alert('page', 'schema_drift', 'pagerduty', {}, 'routing', sync => 'dw');",
        literal(&pagerduty.url())
    ));

    let name = "<!channel> ``` <http://x.invalid|y> & \u{1b}[2J@here";
    rig.source.run(&format!("ALTER TABLE book RENAME title TO {}", identifier(name)));
    rig.park();
    let approve = format!("SELECT datasync.approve({});", rig.oldest_pending());
    let (chat, page, posted) = (slack.message(1), pagerduty.message(1), hook.message(1));
    let section = text(&chat, "/blocks/2/text/text");
    assert!(section.contains("&lt;!channel&gt;") && section.contains(&approve), "{section}");
    assert_eq!((section.matches("```").count(), &chat["blocks"][2]["text"]["verbatim"]), (2, &true.into()));
    assert!(!chat.to_string().contains(['<', '>']) && !section.contains('\u{1b}'), "{chat}");
    assert!(text(&page, "/payload/summary").contains(&approve));
    assert!(text(&posted, "/data/changes/0/detail").contains(name));
    until_outbox_is_empty(&rig.source);
    assert_eq!(
        rig.source.lines("SELECT DISTINCT firing, firing_for, problem IS NULL FROM datasync.alerts"),
        ["t|{dw}|t"]
    );

    // More changes than a message lists, with names that grow fivefold when they are escaped.
    rig.sidecar.restart();
    let columns: Vec<_> = (10..35).map(|n| format!("ADD \"{n}{}\" int", "&".repeat(61))).collect();
    rig.source.run(&format!("ALTER TABLE book {}", columns.join(", ")));
    let (chat, posted) = (slack.message(2), hook.message(2));
    assert!(chat.to_string().contains("And 16 more"), "{chat:#}");
    assert_eq!((&posted["data"]["pending"], posted["data"]["changes"].as_array().unwrap().len()), (&26.into(), 20));
    pagerduty.message(2);

    rig.source.run(&format!("BEGIN; {} SELECT datasync.approve_all('dw'); COMMIT;", statements_in(section)[0]));
    rig.sync();
    rig.source.until("SELECT NOT bool_or(firing) FROM datasync.alerts");
    until_outbox_is_empty(&rig.source);
    assert_eq!(each(&hook, "/type"), ["alert.firing", "alert.firing", "alert.resolved"]);
    assert_eq!(each(&pagerduty, "/event_action"), ["trigger", "trigger", "resolve"]);
    assert_eq!(each(&pagerduty, "/dedup_key"), [text(&page, "/dedup_key"); 3]);
    assert_eq!(each(&slack, "/blocks/0/text/text")[2..], ["datasync: schema_drift is resolved"]);

    rig.source.run("SELECT datasync.test_alert(alert) FROM datasync.alerts");
    rig.source.until("SELECT bool_and(last_test = 'delivered') FROM datasync.alerts");
    assert_eq!(each(&pagerduty, "/event_action")[3..], ["trigger", "resolve"]);
    assert_ne!(pagerduty.message(4)["dedup_key"], page["dedup_key"]);
    assert_eq!([&slack, &pagerduty, &hook].map(|receiver| receiver.attempts().len()), [4, 5, 4]);
    assert_secrets_are_kept(&rig);
}

#[test]
fn lag_wal_and_failure_fire_once_they_have_lasted_and_resolve_when_they_end() {
    let rig = define(Setup::new(BOOK));
    rig.launch();
    rig.sync();
    let failed = webhook(&rig.source, "failed", "'failed', sustained => '0', sync => 'dw'");
    let patient = webhook(&rig.source, "patient", "'failed', sustained => '1 hour'");

    rig.target.run("ALTER TABLE book ADD CONSTRAINT thin CHECK (pages < 5000) NOT VALID");
    rig.source.run("UPDATE book SET pages = 9000");
    assert_eq!(rig.wait(), "failed");
    let lag = webhook(&rig.source, "lag", "'lag', threshold => '1 s', sustained => '1 s'");
    let wal = webhook(&rig.source, "wal", "'wal_retention', threshold => '1 MB', sustained => '0'");
    let roomy = webhook(&rig.source, "roomy", "'wal_retention', sustained => '0'");
    rig.source.run("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 2000000))");
    assert!(text(&failed.message(1), "/data/detail").contains("thin"));
    assert!(wal.message(1)["data"]["retained_wal"].as_i64() > Some(1 << 20));
    let late = lag.message(1);
    let waited =
        format!("SELECT '{}'::timestamptz - '{}' >= '1 s'", text(&late, "/timestamp"), text(&late, "/data/since"));
    assert_eq!(rig.source.value(&waited), "t");

    rig.target.run("ALTER TABLE book DROP CONSTRAINT thin");
    rig.source.run("SELECT datasync.drop_alert('wal')");
    assert_eq!(text(&wal.message(2), "/data/summary"), "Alert \"wal\" was dropped");
    rig.start();
    rig.converge();
    assert_eq!([&failed, &lag].map(|receiver| receiver.message(2)["type"].clone()), ["alert.resolved"; 2]);

    // A stopped sync falls behind too, and dropping it resolves its own alerts before they go.
    let own = webhook(&rig.source, "own", "'lag', threshold => '1 s', sustained => '0', sync => 'dw'");
    rig.stop();
    assert_eq!(text(&own.message(1), "/data/state"), "stopped");
    rig.call("drop_sync", "");
    assert_eq!(text(&own.message(2), "/data/summary"), "Sync \"dw\" was dropped");
    rig.source.until_value("SELECT string_agg(name, ' ' ORDER BY name) FROM datasync.alert", "lag patient roomy");
    assert_eq!([&patient, &roomy].map(|receiver| receiver.attempts().len()), [0, 0]);
}

#[test]
fn an_alert_goes_on_firing_while_its_table_is_held() {
    let rig = define(Setup::new(BOOK).settings("hold_after => '0'"));
    rig.launch();
    rig.sync();
    let failed = webhook(&rig.source, "failed", "'failed', sustained => '0'");
    rig.target.run("ALTER TABLE book ADD CONSTRAINT thin CHECK (pages < 5000) NOT VALID");
    rig.source.run("UPDATE book SET pages = 9000");
    assert_eq!(text(&failed.message(1), "/data/summary"), "Sync \"dw\" holds a table that has failed");
    assert_eq!(failed.message(1)["data"]["held"], 1);
    rig.target.run("ALTER TABLE book DROP CONSTRAINT thin");
    rig.take_next_step();
    assert_eq!(failed.message(2)["type"], "alert.resolved");

    rig.source.run("ALTER TABLE book ALTER pages TYPE bigint");
    rig.approve("");
    rig.sync_the_rest();
    let drift = webhook(&rig.source, "drift", "'schema_drift', sustained => '0'");
    assert_eq!(text(&drift.message(1), "/data/summary"), "Sync \"dw\" holds a table at a schema change");
    rig.fit_target();
    rig.converge();
    assert_eq!(drift.message(2)["type"], "alert.resolved");
}

#[test]
fn a_limited_sidecar_speaks_only_for_its_syncs_whatever_their_sinks_do() {
    let rig = define(Setup::new(BOOK));
    let nowhere = literal(&format!("{}_missing", rig.target.conninfo()));
    rig.source.run(&format!(
        "SELECT datasync.create_sync('other', {nowhere}, '{{book}}');
         SELECT datasync.start(sync) FROM datasync.syncs;
         ALTER TABLE book DROP pages;"
    ));
    let hook = webhook(&rig.source, "drift", "'schema_drift'");
    rig.source.run("SELECT datasync._look_at_alerts('{dw}')");
    let limited = sidecar(&rig.source).arg("--sync=other").arg("--listen=127.0.0.1:0").started();
    hook.message(1);
    rig.source.until_value("SELECT queued FROM datasync.alerts", "1");
    assert_eq!(each(&hook, "/data/sync"), ["other"]);
    let (_, metrics) = limited.get("/metrics");
    assert!(metrics.contains("sync=\"other\"") && !metrics.contains("sync=\"dw\""), "{metrics}");

    rig.sidecar.start();
    assert_eq!(text(&hook.message(2), "/data/sync"), "dw");
}
