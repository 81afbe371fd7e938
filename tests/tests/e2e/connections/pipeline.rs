//! Statements that share one transaction and one round trip, on a socket that is borrowed from the client.

use std::time::Duration;

use datasync_connect::{Connection, Environment, Pipeline, Value, connect_in};
use datasync_conninfo::Conninfo;
use datasync_tests::{Cluster, Database};
use postgres::types::Type;
use tokio::time::timeout;

use super::run;

const ADD: &str = "INSERT INTO public.note VALUES ($1, $2)";

fn notes() -> (Database, Connection) {
    let database = Cluster::start().database("db");
    database.run("CREATE TABLE note (id int PRIMARY KEY, body text UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    let conninfo = Conninfo::parse(&database.conninfo()).unwrap();
    let settings = [("client_connection_check_interval", "10ms")];
    let connection = run(connect_in(&Environment::default(), &conninfo, &settings)).unwrap();
    (database, connection)
}

fn adding(rows: &[(i32, Option<&str>)]) -> Pipeline {
    let mut pipeline = Pipeline::default();
    for (id, body) in rows {
        let body = Value { ty: Type::TEXT, bytes: body.map(|body| body.to_owned().into()) };
        let values = [Value::new(Type::INT4, id.to_be_bytes()), body];
        pipeline.prepare("add", ADD, &values);
        pipeline.execute("add", &values);
    }
    pipeline
}

#[test]
fn all_of_it_commits_or_none_and_a_failure_says_where() {
    let (database, mut connection) = notes();
    run(connection.run(adding(&[(1, Some("it's")), (2, None)]))).unwrap();
    for (rows, step) in [([(3, None), (1, None), (4, None)], 1), ([(3, Some("it's")), (4, None), (5, None)], 3)] {
        let failure = run(connection.run(adding(&rows))).unwrap_err();
        assert_eq!((failure.step, failure.error.code().unwrap().code()), (step, "23505"), "{failure:?}");
    }
    run(connection.run(adding(&[(6, Some(""))]))).unwrap();
    assert_eq!(database.lines("SELECT * FROM note ORDER BY id"), ["1|it's", "2|NULL", "6|"]);
    assert_eq!(database.value("SELECT count(DISTINCT xmin::text) FROM note"), "2");
}

#[test]
fn it_takes_turns_with_the_client_whatever_that_has_left_under_way() {
    let (_database, mut connection) = notes();
    for id in 0..200 {
        let count = run(connection.prepare("SELECT count(*)::int FROM public.note")).unwrap();
        assert_eq!(run(connection.query_one(&count, &[])).unwrap().get::<_, i32>(0), 2 * id);
        run(async {
            if id % 10 == 0 {
                timeout(Duration::ZERO, connection.batch_execute("SELECT pg_sleep(0.02)")).await.ok();
            }
            connection.run(adding(&[(2 * id, None)])).await.unwrap();
            // The client closes it in the background.
            drop(count);
            connection.run(adding(&[(2 * id + 1, None)])).await.unwrap();
        });
    }
}

#[test]
fn a_server_that_talks_while_there_is_more_to_send_is_heard() {
    let (database, mut connection) = notes();
    let mut pipeline = Pipeline::default();
    pipeline
        .execute_once("DO $$ BEGIN FOR n IN 1..2000 LOOP RAISE NOTICE '%', repeat('x', 2000); END LOOP; END $$", &[]);
    pipeline
        .execute_once("INSERT INTO public.note VALUES (length($1))", &[Value::new(Type::TEXT, "x".repeat(4_000_000))]);
    run(connection.run(pipeline)).unwrap();
    assert_eq!(database.value("SELECT id FROM note"), "4000000");
}

#[test]
fn a_server_that_has_hung_up_has_its_last_words_passed_on() {
    let (database, mut connection) = notes();
    let mut pipeline = adding(&[(1, None)]);
    pipeline.execute_once("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(600)", &[]);
    let failure = run(connection.run(pipeline)).unwrap_err();
    assert_eq!(failure.error.code().unwrap().code(), "57P01", "{failure:?}");
    assert!(run(connection.run(adding(&[(2, None)]))).is_err() && run(connection.batch_execute("SELECT")).is_err());
    assert_eq!(database.count("note"), 0);
}

#[test]
fn giving_up_on_one_closes_the_connection() {
    let (database, mut connection) = notes();
    run(connection.run(adding(&[(1, None)]))).unwrap();
    let mut pipeline = adding(&[(2, None)]);
    pipeline.execute_once("SELECT pg_sleep(600)", &[]);
    run(async { timeout(Duration::from_millis(50), connection.run(pipeline)).await }).unwrap_err();
    database.until("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'datasync'");
    assert!(run(connection.batch_execute("SELECT")).is_err());
    assert_eq!(database.count("note"), 1);
}

#[test]
fn one_may_be_part_of_the_clients_transaction_but_never_by_mistake() {
    let (database, mut connection) = notes();
    run(connection.batch_execute("BEGIN")).unwrap();
    let mut pipeline = Pipeline::staying_open();
    for sql in ["INSERT INTO public.note VALUES (7) RETURNING id", "SELECT 1 WHERE false", "SELECT 9"] {
        pipeline.execute_once(sql, &[]);
    }
    let answers = run(connection.run(pipeline)).unwrap();
    assert_eq!([0, 1, 2].map(|step| answers.value(step, &Type::INT4).unwrap()), [Some(7), None, Some(9)]);
    let failure = run(connection.run(adding(&[(8, None)]))).unwrap_err();
    assert!(failure.error.to_string().contains("another transaction"), "{failure:?}");
    assert_eq!(database.count("note"), 0);
}

#[test]
fn a_copy_is_a_step_like_any_other_wherever_it_fails() {
    let (database, mut connection) = notes();
    let many: String = (10..100_000).map(|id| format!("{id}\t{id}\n")).collect();
    let copying = |first: i32, table: &str, head: &'static str, tail: &'static str| {
        let mut pipeline = adding(&[(1, None), (first, None)]);
        pipeline.copy_in(&format!("COPY public.{table} FROM STDIN"), &[head.into(), many.clone().into(), tail.into()]);
        pipeline.execute_once("DELETE FROM public.note WHERE id = 10", &[]);
        pipeline
    };
    for (pipeline, step, code) in [
        (copying(1, "note", "", ""), 1, "23505"),
        (copying(2, "absent", "", ""), 2, "42P01"),
        (copying(2, "note", "x\ty\n", ""), 2, "22P02"),
        (copying(2, "note", "", "1\ty\n"), 2, "23505"),
    ] {
        let failure = run(connection.run(pipeline)).unwrap_err();
        assert_eq!((failure.step, failure.error.code().unwrap().code()), (step, code), "{failure:?}");
    }
    run(connection.run(copying(2, "note", "3\ta\n", "4\tb\n"))).unwrap();
    assert_eq!(database.lines("SELECT count(*), min(id) FILTER (WHERE id > 4) FROM note"), ["99993|11"]);
}

#[test]
fn a_step_that_the_protocol_cannot_carry_keeps_all_from_being_sent() {
    let (database, mut connection) = notes();
    let mut pipeline = adding(&[(1, None)]);
    pipeline.execute_once("SELECT", &vec![Value::new(Type::TEXT, ""); 70_000]);
    assert_eq!(run(connection.run(pipeline)).unwrap_err().step, 1);
    run(connection.run(adding(&[(2, None)]))).unwrap();
    assert_eq!(database.lines("SELECT id FROM note"), ["2"]);
}
