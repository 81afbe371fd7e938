//! An emulator of a test's own. `tests/emulator/bigquery.py` forks one for each connection to its socket.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::process::{print_log_on_failure, read_log};
use crate::{stage, until_ok};

/// It ends when this is dropped, or the test is killed.
pub(super) struct Emulator {
    pub(super) port: u16,
    _lease: UnixStream,
    home: TempDir,
}

fn lease(socket: &Path, home: &Path) -> Option<(UnixStream, u16)> {
    let mut lease = UnixStream::connect(socket).ok()?;
    writeln!(lease, "{}", home.display()).ok()?;
    let mut port = String::new();
    BufReader::new(&lease).read_line(&mut port).ok()?;
    Some((lease, port.trim().parse().ok()?))
}

/// The launcher outlives this test, and ends by itself with the test's runner.
fn launch(socket: &Path, log: &Path) -> Child {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut command = Command::new(root.join("scripts/python-env"));
    command.args(["--check", "bigquery", "python", "-EsB"]).arg(root.join("tests/emulator/bigquery.py"));
    command.arg(socket).arg(parent_id().to_string()).current_dir("/");
    // It forks, so its libraries mustn't start threads.
    command.env("OPENBLAS_NUM_THREADS", "1").env("JE_ARROW_MALLOC_CONF", "background_thread:false");
    let log = File::create(log).expect("make the launcher's log");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0);
    command.spawn().expect("start the emulator's launcher")
}

impl Emulator {
    #[track_caller]
    pub(super) fn start() -> Self {
        let home = stage::scratch();
        let run = home.path().parent().expect("it is in the stage");
        let (socket, log) = (run.join(format!("bigquery-{}", parent_id())), home.path().join("launcher"));
        let (lease, port) = lease(&socket, home.path()).unwrap_or_else(|| {
            let turn = File::create(run.join("bigquery.lock")).expect("make the launcher's lock");
            turn.lock().expect("wait for another test's launch");
            let mut launcher: Option<Child> = None;
            until_ok("the emulator to start", || {
                lease(&socket, home.path()).ok_or_else(|| {
                    let ended = launcher.get_or_insert_with(|| launch(&socket, &log)).try_wait().expect("poll a child");
                    assert!(ended.is_none(), "the emulator's launcher has ended:\n{}", read_log(&log));
                    read_log(&home.path().join("log"))
                })
            })
        });
        Self { port, _lease: lease, home }
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        print_log_on_failure("emulator log", &self.home.path().join("log"));
    }
}
