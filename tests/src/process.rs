//! Child processes that can't outlive their test.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::until_ok;

/// A long-running child. It gets its fatal signal on drop, or from the kernel if the test is killed first.
pub(crate) struct Process {
    child: Child,
    fatal: Signal,
}

impl Process {
    /// Starts `command`, appending all that it prints to `log`.
    pub(crate) fn spawn(mut command: Command, log: &Path, fatal: Signal) -> Self {
        let log = File::options().create(true).append(true).open(log).expect("open the log");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("share the log")).stderr(log);
        // SAFETY: the closure makes one system call, and neither allocates nor locks, so it may run after a fork.
        unsafe { command.pre_exec(move || Ok(set_parent_process_death_signal(Some(fatal))?)) };
        let child = command.spawn().unwrap_or_else(|error| panic!("can't start {command:?}: {error}"));
        Self { child, fatal }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll a child")
    }

    /// Signals the child, unless it has exited: its id might then be another process's.
    pub(crate) fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
        }
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        until_ok("the process to exit", || self.exit_status().ok_or("it is still running"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.fatal);
        let _ = self.child.wait();
    }
}

/// Runs a command to its end and gives what it printed.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("can't start {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub(crate) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

/// Prints the end of a log if the test is failing.
pub(crate) fn print_log_on_failure(title: &str, log: &Path) {
    const LINES: usize = 60;
    if std::thread::panicking() {
        let text = read_log(log);
        eprintln!("---- {title} ----");
        for line in text.lines().skip(text.lines().count().saturating_sub(LINES)) {
            eprintln!("{line:.500}");
        }
    }
}

/// The processor time that the threads of process `id` have taken; zero once it has ended.
pub fn processor_time(id: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(stats.filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok()).sum())
}
