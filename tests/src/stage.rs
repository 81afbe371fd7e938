//! The private PostgreSQL installations that `make stage` prepares, with datasync installed in them.

use std::env;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::process::output;

/// The oldest and the newest supported version, which are staged for the tests in `versions` and `failover`.
pub const OLDEST: u32 = 14;
pub const NEWEST: u32 = 18;

/// The last released version, which is staged for the tests in `upgrade`.
pub const RELEASED: &str = "0.1.0";

fn path(entry: &str) -> PathBuf {
    let stage = env::var_os("STAGE").expect("STAGE isn't set: run the tests with `make test` or `scripts/cargo`");
    let path = Path::new(&stage).join(entry);
    assert!(path.exists(), "{} is missing: run `make stage`, or run the tests with `make test`", path.display());
    path
}

/// The version of PostgreSQL that is under test.
pub fn major() -> u32 {
    let major = env::var("POSTGRES").ok().and_then(|major| major.parse().ok());
    major.expect("POSTGRES isn't a version: run the tests with `make test` or `scripts/cargo`")
}

/// A part of one version's installation. One that the last `make stage` left out may hold an older datasync.
fn path_of(major: u32, entry: &str) -> PathBuf {
    let staged = fs::read_to_string(path("versions")).expect("read the staged versions");
    let is_staged = staged.lines().any(|line| line == major.to_string());
    assert!(is_staged, "PostgreSQL {major} isn't staged: add ALSO={major} to `make test` or `make stage`");
    path(&format!("{major}/{entry}"))
}

/// The data directory that clusters are cloned from. Its owner is the account that runs the servers.
pub(crate) fn template(major: u32) -> PathBuf {
    path_of(major, "template")
}

/// As [`template`], with a database `source` that has this build of the extension.
pub(crate) fn installed_template(major: u32) -> PathBuf {
    path_of(major, "installed")
}

fn server_account() -> (u32, u32) {
    let template = fs::metadata(template(major())).expect("read the template's owner");
    (template.uid(), template.gid())
}

/// A staged program (`datasync`, `psql`, `pg_dump`, …) that sees none of the caller's connection settings or files.
pub fn program(name: &str) -> Command {
    program_of(major(), name)
}

pub(crate) fn program_of(major: u32, name: &str) -> Command {
    let entry = format!("bin/{name}");
    isolated(if name == "datasync" { path(&entry) } else { path_of(major, &entry) })
}

pub(crate) fn released_sidecar() -> Command {
    isolated(path(&format!("releases/{RELEASED}/datasync")))
}

pub(crate) fn released_library() -> PathBuf {
    path(&format!("releases/{RELEASED}/datasync-{}.so", major()))
}

/// This build's.
pub(crate) fn library() -> PathBuf {
    Path::new(output(program("pg_config").arg("--pkglibdir")).trim()).join("datasync.so")
}

pub(crate) fn isolated(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    for (variable, _) in env::vars_os() {
        if ["PG", "DATASYNC_"].iter().any(|prefix| variable.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(variable);
        }
    }
    command.env("HOME", "/nonexistent").env("LC_ALL", "C.UTF-8").current_dir("/");
    command
}

/// Makes an extension available to every cluster of the version under test. The stage is shared, so no two tests may use one name.
pub fn install_extension(name: &str, script: &str) {
    let directory = Path::new(output(program("pg_config").arg("--sharedir")).trim()).join("extension");
    for (file, contents) in [(".control", "default_version = '1'"), ("--1.sql", script)] {
        let path = directory.join(format!("{name}{file}"));
        fs::write(&path, contents).expect("write an extension's file");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).expect("let the server read it");
    }
}

/// A staged program that runs as the servers' account.
pub(crate) fn server_program(major: u32, name: &str) -> Command {
    as_server(program_of(major, name))
}

pub(crate) fn as_server(mut command: Command) -> Command {
    if geteuid().is_root() {
        let (uid, gid) = server_account();
        command.uid(uid).gid(gid);
    }
    command
}

/// A private directory that is removed on drop.
pub(crate) fn scratch() -> TempDir {
    let private = fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("").permissions(private).tempdir_in(path("run")).expect("make a directory")
}

/// Hands a file or directory to the servers' account.
pub(crate) fn give_to_server(path: &Path) {
    if geteuid().is_root() {
        let (uid, gid) = server_account();
        chown(path, Some(uid), Some(gid)).expect("hand a file to the server");
    }
}
