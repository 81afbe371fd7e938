//! An error names its table, and shows a row's values only to those who may read that.

use datasync_tests::{Rig, Setup, Target, portable};

use crate::fixtures::BOOK;

fn assert_discreet<T: Target>(rig: &Rig<T>, named: &[&str]) {
    let detail = rig.status("detail");
    assert!(named.iter().all(|name| detail.contains(name)), "{detail}");
    rig.source.run("SET client_min_messages = error; DROP ROLE IF EXISTS watcher; CREATE ROLE watcher LOGIN IN ROLE datasync_monitor");
    let mut watcher = rig.source.connect_as("watcher");
    let views = ["status", "jobs", "errors", "changes", "audit"]
        .map(|view| watcher.lines(&format!("TABLE datasync.{view}")).concat());
    let public = views.concat() + &rig.sidecar.log();
    assert!(!public.contains("kumquat"), "{public}");
    assert!(rig.view("message", "errors", "").concat().contains("kumquat"), "the error is lost: {detail}");
}

#[test]
fn what_a_postgres_target_refuses() {
    let raising = |how: &str| {
        format!(
            "CREATE FUNCTION object() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING '%', NEW; {how}; RETURN NEW; END $$;
             CREATE TRIGGER object BEFORE INSERT ON book FOR EACH ROW EXECUTE FUNCTION object(); ALTER TABLE book ENABLE ALWAYS TRIGGER object"
        )
    };
    for (obstacle, named) in [
        ("ALTER TABLE book ADD CONSTRAINT thin CHECK (pages > 9)".to_owned(), "thin"),
        ("CREATE UNIQUE INDEX once ON book (title); UPDATE book SET title = 'kumquat' WHERE id = 1".into(), "once"),
        (raising("PERFORM NEW.title::int"), "invalid input syntax for type integer"),
        (raising("RAISE '%', NEW USING ERRCODE = 'check_violation'"), "23514"),
        // These could be the doing of DDL, and are tried a few times first.
        (raising("RAISE '%', NEW USING ERRCODE = 'internal_error'"), "XX000"),
        (raising("PERFORM NEW.title::regclass"), "42P01"),
        (raising("EXECUTE NEW.title"), "42601"),
    ] {
        let rig = Setup::new(BOOK).start();
        rig.tamper(&obstacle);
        rig.source.run("INSERT INTO book VALUES (4, 'kumquat', 1)");
        assert_eq!(rig.wait(), "failed");
        assert_discreet(&rig, &["public.book", named]);
    }
}

#[test]
fn what_fails_a_job() {
    let rig = Setup::new(&format!("{BOOK} UPDATE book SET title = 'kumquat';")).start();
    let job = rig.call("backfill", "'book', where_clause => 'title::int > 0'");
    assert_eq!(rig.wait_job(&job), "failed");
    assert_discreet(&rig, &["public.book"]);
    rig.tamper("DELETE FROM book; ALTER TABLE book ADD CONSTRAINT thin CHECK (pages < 9)");
    assert_eq!(rig.wait_job(&rig.call("backfill", "'book'")), "failed");
    assert_discreet(&rig, &["public.book", "thin"]);
}

portable! {
    fn a_value_that_does_not_fit(sink) {
        let rig = Setup::new("CREATE TABLE tag (word text PRIMARY KEY)").settings("evolve_schema => true").start_on(sink);
        rig.call("derive_column", "'tag', 'number', 'word::int'");
        rig.sync();
        rig.source.run("INSERT INTO tag VALUES ('kumquat')");
        assert_eq!(rig.wait(), "failed");
        assert_discreet(&rig, &["public.tag", "number"]);
    }

    fn what_spanner_refuses(sink) on spanner {
        let rig = Setup::new(BOOK).start_on(sink);
        rig.tamper("CREATE UNIQUE INDEX once ON book (title)");
        rig.source.run("UPDATE book SET title = 'kumquat'");
        assert_eq!(rig.wait(), "failed");
        assert_discreet(&rig, &["once"]);
    }
}
