//! Without the library, on an imitation of a provider's server: `admin` is no superuser, and `app` owns the tables.
//!
//! These choose their own level of capture. `CAPTURE` runs the other modules without the library.

mod capture;
mod daily;
mod installing;

use datasync_tests::{Capture, Cluster, Database, Rig, Session, Sidecar, literal};

use crate::cli::datasync;

/// The database `source` of a new cluster, where `app` has run `schema`.
fn provider(schema: &str) -> Database {
    let source = Cluster::builder().initdb(&[]).start().database("source");
    source.run(&format!(
        "CREATE ROLE app LOGIN;
         CREATE ROLE admin LOGIN CREATEROLE REPLICATION IN ROLE app, pg_signal_backend, pg_monitor;
         GRANT CREATE ON DATABASE source TO app;
         GRANT CREATE ON SCHEMA public TO app;
         SET ROLE app; {schema}"
    ));
    source
}

/// Runs a command of `datasync` as `admin`.
fn command(source: &Database, arguments: &[&str]) -> (bool, String) {
    datasync(&[arguments, &["--source", &source.conninfo_as("admin")]].concat())
}

/// Runs a command that must succeed, and gives what it printed.
#[track_caller]
fn succeeds(source: &Database, arguments: &[&str]) -> String {
    let (succeeded, text) = command(source, arguments);
    assert!(succeeded, "{text}");
    text
}

/// Stock PostgreSQL lets only a superuser create an event trigger, so the admin is one for that call.
fn as_providers_allow(source: &Database, call: &str) {
    source.run(&format!(
        "ALTER ROLE admin SUPERUSER; SET ROLE admin; SELECT datasync.{call}(); RESET ROLE; ALTER ROLE admin NOSUPERUSER"
    ));
}

/// A sync of `public.*` to a database whose owner has no other right. Neither it nor its sidecar is started.
fn define(level: Capture, schema: &str, settings: &str) -> Rig {
    let source = provider(schema);
    succeeds(&source, &["install"]);
    if level == Capture::Triggers {
        as_providers_allow(&source, "attach_triggers");
    }
    let target = source.cluster().database("target");
    target.run("CREATE ROLE loader LOGIN; ALTER DATABASE target OWNER TO loader");
    let sink = literal(&target.conninfo_as("loader"));
    source.connect_as("admin").run(&format!("SELECT datasync.create_sync('dw', {sink}, '{{public.*}}', {settings})"));
    Rig { sidecar: Sidecar::new(&source.conninfo_as("admin")).with_secrets(), source, target, name: "dw".into() }
}

/// The same, once it has been copied.
fn start(level: Capture, schema: &str, settings: &str) -> Rig {
    let rig = define(level, schema, settings);
    rig.sidecar.start();
    fit_target(&rig);
    admin(&rig).run("SELECT datasync.start('dw')");
    rig.converge();
    rig
}

fn fit_target(rig: &Rig) {
    rig.target.connect_as("loader").run(&admin(rig).lines("SELECT datasync.target_ddl('dw')").concat());
}

fn admin(rig: &Rig) -> Session {
    rig.source.connect_as("admin")
}

fn app(rig: &Rig) -> Session {
    rig.source.connect_as("app")
}

/// Makes a test of each level out of a function that takes one.
macro_rules! at_both_levels {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn triggers() {
                super::$name(datasync_tests::Capture::Triggers);
            }

            #[test]
            fn polling() {
                super::$name(datasync_tests::Capture::Polling);
            }
        }
    )*};
}
use at_both_levels;
