//! The `datasync` command, as an operator meets it.

use datasync_tests::{Cluster, Setup, Sidecar, program};

use crate::fixtures::BOOK;

/// Whether the command succeeded, and all that it printed.
pub fn datasync(arguments: &[&str]) -> (bool, String) {
    let output = program("datasync").args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[test]
fn help_shows_how_to_start() {
    for (arguments, word) in [(&["--help"][..], "run"), (&["run", "--help"], "--source")] {
        let (succeeded, text) = datasync(arguments);
        assert!(succeeded && text.contains(word), "{text}");
    }
}

#[test]
fn the_man_page_and_the_completions_know_every_option() {
    let (_, help) = datasync(&["run", "--help"]);
    assert!(help.contains("datasync_sidecar, REPLICATION and SELECT"), "{help}");
    let options: Vec<_> = help.split_whitespace().filter_map(|word| word.strip_prefix("--")).collect();
    assert!(options.contains(&"sync"), "{help}");
    for arguments in [&["man"][..], &["completions", "bash"], &["completions", "zsh"], &["completions", "fish"]] {
        let (succeeded, text) = datasync(arguments);
        let text = text.replace("\\-", "-");
        assert!(succeeded && options.iter().all(|option| text.contains(option)), "{text}");
    }
    assert_eq!(datasync(&["man"]).1.matches(".TH ").count(), 1);
}

#[test]
fn the_version_is_the_extensions() {
    let database = Cluster::start().database("source");
    let version = database.value("SELECT default_version FROM pg_available_extensions WHERE name = 'datasync'");
    assert_eq!(datasync(&["--version"]), (true, format!("datasync {version}\n")));
}

#[test]
fn an_unknown_option_is_refused() {
    let (succeeded, text) = datasync(&["run", "--sauce", "x"]);
    assert!(!succeeded && text.contains("--sauce"), "{text}");
}

#[test]
fn a_malformed_source_is_refused() {
    let sidecar = Sidecar::new("host=/nonexistent dbnmae=shop").started();
    assert!(!sidecar.wait_for_exit().success());
    assert!(sidecar.log().contains("dbnmae"));
}

#[test]
fn a_source_without_the_extension_is_named_with_the_fix() {
    let database = Cluster::start().database("source");
    Sidecar::new(&database.conninfo()).started().until_logged("CREATE EXTENSION");
}

#[test]
fn the_log_names_the_sync_and_the_change_that_parks_it() {
    let rig = Setup::new(BOOK).start();
    rig.source.run("ALTER TABLE book RENAME title TO heading");
    rig.park();
    rig.sidecar.until_logged("dw");
    rig.sidecar.until_logged("heading");
}
