//! The outbox, against receivers that fail and sidecars that do.

use std::time::Duration;

use datasync_tests::receiver::{Mishap, ROUTING_KEY, Receiver, SIGNING_KEY, Service, TOKEN};
use datasync_tests::{Setup, literal, statements_in, until};

use super::{assert_secrets_are_kept, define, each, sidecar, until_outbox_is_empty, webhook};
use crate::fixtures::{BOOK, hold};

/// A sync with a change that waits, and no sidecar yet.
fn drifted() -> datasync_tests::Rig {
    let rig = define(Setup::new(BOOK));
    rig.start();
    rig.source.run("ALTER TABLE book RENAME title TO heading");
    rig
}

#[test]
fn passing_failures_are_retried_in_order_and_refusals_are_shown() {
    let rig = drifted();
    let answer = |status, header: &str, body: &str| Mishap::Answer(status, header.to_owned(), body.to_owned());
    let (slack, pagerduty) = (Receiver::start(Service::Slack), Receiver::start(Service::PagerDuty));
    let busy = webhook(&rig.source, "busy", "'schema_drift'");
    let moved = webhook(&rig.source, "moved", "'schema_drift'");
    let wordy = webhook(&rig.source, "wordy", "'schema_drift'");
    rig.source.run(&format!(
        "SELECT datasync.create_alert('chat', 'schema_drift', 'slack', {});
         SELECT datasync.create_alert('page', 'schema_drift', 'pagerduty', {}, 'late');",
        literal(&slack.url()),
        literal(&pagerduty.url())
    ));
    busy.expect([answer(429, "Retry-After: 3", ""), answer(503, "", "")]);
    moved.expect([answer(307, &format!("Location: {}", wordy.url()), "")]);
    wordy.expect([answer(404, "", &format!("Cannot POST /hooks/{TOKEN} ").repeat(100_000))]);
    slack.expect([answer(410, "", "channel_is_archived")]);
    // A receiver that is moving to a new key accepts either signature.
    rig.sidecar.put_secret("signing", &format!("a newer key\n{SIGNING_KEY}\n"));
    rig.sidecar.start();

    let until_problem = |alert: &str, words: &str| {
        rig.source.until(&format!("SELECT problem LIKE '%{words}%' FROM datasync.alerts WHERE alert = '{alert}'"));
    };
    until_problem("moved", "307 Temporary Redirect, and redirects are not followed");
    until_problem("wordy", "404 Not Found.");
    until_problem("chat", "410 Gone (channel_is_archived)");
    until_problem("page", "could not read secret \"late\"");
    rig.sidecar.put_secret("late", &ROUTING_KEY[1..]);
    until_problem("page", "should be 32 characters");
    assert_eq!([&moved, &wordy, &slack, &pagerduty].map(|receiver| receiver.attempts().len()), [1; 4]);

    // Once a test gets through, so does the news that was refused. An open transaction holds up neither.
    let open = hold(&rig.source, "SELECT datasync.test_alert('wordy'), datasync.drop_alert('moved')");
    rig.source.run(statements_in(&rig.source.value("SELECT problem FROM datasync.alerts WHERE alert = 'chat'"))[0]);
    slack.message(2);
    assert_eq!(each(&slack, "/blocks/0/text/text"), ["datasync: test", "datasync: schema_drift is firing"]);
    drop(open);

    rig.approve("");
    rig.converge();
    busy.message(2);
    let attempts = busy.attempts();
    assert_eq!(each(&busy, "/type"), ["alert.firing", "alert.resolved"]);
    assert!(attempts[1].at - attempts[0].at >= Duration::from_secs(3));
    assert_eq!(
        attempts.iter().map(|attempt| attempt.id == attempts[0].id).collect::<Vec<_>>(),
        [true, true, true, false]
    );

    until_outbox_is_empty(&rig.source);
    let (_, metrics) = rig.sidecar.get("/metrics");
    for line in [
        "datasync_alerts_delivered_total{channel=\"slack\"} 3",
        "datasync_alerts_failed_total{channel=\"webhook\",outcome=\"refused\"} 2",
        "datasync_alerts_failed_total{channel=\"webhook\",outcome=\"retried\"} 2",
    ] {
        assert!(metrics.lines().any(|other| other == line), "no {line} in\n{metrics}");
    }
    assert_secrets_are_kept(&rig);
}

#[test]
fn a_frozen_sidecars_message_is_taken_over_and_a_silent_receiver_holds_up_nothing() {
    let rig = drifted();
    let hook = webhook(&rig.source, "hook", "'schema_drift'");
    hook.expect([Mishap::Silence]);
    rig.sidecar.start();
    until("the first attempt", || hook.attempts().len() == 1);
    rig.sidecar.freeze();

    let silent = webhook(&rig.source, "silent", "'schema_drift'");
    silent.expect([Mishap::Silence]);
    let other = sidecar(&rig.source).started();
    until("an attempt to hang", || silent.attempts().len() == 1);
    rig.approve("");
    hook.message(2);
    silent.message(2);
    assert!(rig.source.value("SELECT last_error FROM datasync.alerts WHERE alert = 'silent'").contains("no answer"));

    rig.sidecar.thaw();
    rig.sidecar.until_logged("no answer within");
    rig.converge();
    until_outbox_is_empty(&rig.source);
    assert!(rig.sidecar.terminate().success());
    assert_eq!(each(&hook, "/type"), ["alert.firing", "alert.resolved"]);
    assert_eq!(hook.attempts()[0].id, hook.attempts()[1].id);

    // A sidecar that is told to stop first hears the answer, so that no other repeats the message.
    hook.expect([Mishap::Silence]);
    rig.source.run("SELECT datasync.test_alert('hook')");
    until("the test", || hook.attempts().len() == 4);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            other.until_logged("before stopping");
            hook.break_silence();
        });
        assert!(other.terminate().success());
    });
    assert_eq!(rig.source.value("SELECT last_test, queued FROM datasync.alerts WHERE alert = 'hook'"), "delivered|0");
}

#[test]
fn the_outbox_is_bounded_and_keeps_the_latest_word() {
    let rig = define(Setup::new(BOOK));
    let _hook = webhook(&rig.source, "hook", "'failed', sustained => '0'");
    let mut session = rig.source.connect();
    // Started without a sidecar, the sync is in error.
    for step in ["start", "stop"].iter().cycle().take(23) {
        session.run(&format!("SELECT datasync.{step}('dw')"));
        session.run("SELECT datasync._look_at_alerts('{}')");
    }
    assert_eq!(session.value("SELECT queued, last_error LIKE '%discarded' FROM datasync.alerts"), "20|t");
    assert_eq!(session.value("SELECT event FROM datasync.alert_message ORDER BY outbox_id DESC LIMIT 1"), "firing");
    let quiet = "SELECT datasync._look_at_alerts('{}'), pg_current_xact_id_if_assigned() IS NULL";
    assert_eq!(session.value(quiet), "t|t");

    session.run("SELECT datasync.test_alert('hook') FROM generate_series(1, 20)");
    assert_eq!(session.error("SELECT datasync.test_alert('hook')").code, "54000");
    session.run("UPDATE datasync.alert_message SET queued_at = now() - interval '4 days'");
    session.run("SELECT datasync._look_at_alerts('{}')");
    assert_eq!(
        session.value("SELECT queued, last_test, last_error LIKE '%3 days' FROM datasync.alerts"),
        "0|refused|t"
    );
}
