//! The `datasync` process.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, print_log_on_failure, processor_time, read_log};
use crate::{Authority, program, stage, until};

/// One certificate that stands for the system's. Every HTTP client parses them all, and no test has a use for them.
const ROOTS: &str = "roots.pem";

/// A sidecar that can be started and stopped any number of times. All its runs share one log.
pub struct Sidecar {
    process: Mutex<Option<Process>>,
    arguments: Vec<OsString>,
    environment: Vec<(String, OsString)>,
    is_released: AtomicBool,
    home: TempDir,
}

impl Sidecar {
    /// Describes `datasync run --source <conninfo>`, without starting it. It listens on no port, unless it is given
    /// `--listen`.
    pub fn new(conninfo: &str) -> Self {
        let arguments = ["run", "--source", conninfo].map(OsString::from).into();
        let environment = vec![("DATASYNC_LISTEN".to_owned(), "off".into())];
        let home = stage::scratch();
        fs::write(home.path().join(ROOTS), Authority::new("unrelated").certificate()).expect("write a certificate");
        Self { process: Mutex::new(None), arguments, environment, is_released: false.into(), home }
    }

    #[must_use]
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    #[must_use]
    pub fn without_env(mut self, name: &str) -> Self {
        self.environment.retain(|(other, _)| other != name);
        self
    }

    /// Gives it a `--secrets-dir` of its own, which [`put_secret`](Self::put_secret) fills.
    #[must_use]
    pub fn with_secrets(self) -> Self {
        let directory = self.home.path().join("secrets");
        fs::create_dir(&directory).expect("make the directory");
        self.arg("--secrets-dir").arg(directory)
    }

    /// Writes or replaces a secret in one step.
    pub fn put_secret(&self, name: &str, contents: &str) {
        let draft = self.home.path().join("draft");
        fs::write(&draft, contents).expect("write a secret");
        fs::rename(draft, self.home.path().join("secrets").join(name)).expect("the sidecar has a secrets directory");
    }

    #[must_use = "a sidecar is killed when it is dropped"]
    pub fn started(self) -> Self {
        self.start();
        self
    }

    #[track_caller]
    pub fn start(&self) {
        self.start_with(&[]);
    }

    /// With more variables, for this one process.
    #[track_caller]
    pub fn start_with(&self, environment: &[(&str, &str)]) {
        assert!(!self.is_running(), "the sidecar is already running");
        let is_released = self.is_released.load(Ordering::Relaxed);
        let mut command = if is_released { stage::released_sidecar() } else { program("datasync") };
        command.env("TMPDIR", self.home.path()).env("NO_COLOR", "1").env("RUST_BACKTRACE", "1");
        command.env("SSL_CERT_FILE", self.home.path().join(ROOTS)).env("SSL_CERT_DIR", self.home.path().join("none"));
        command.args(&self.arguments).envs(self.environment.iter().cloned()).envs(environment.iter().copied());
        *self.process() = Some(Process::spawn(command, &self.log_path(), Signal::KILL));
    }

    /// Has its next start run the [released](crate::RELEASED) program, or else this build's.
    pub fn use_released(&self, is_released: bool) {
        self.is_released.store(is_released, Ordering::Relaxed);
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    /// As [`kill`](Self::kill), for a process that may end by itself at any moment.
    pub fn kill_if_running(&self) {
        self.process().take();
    }

    /// Signals a process that may end by itself at any moment.
    pub fn signal_if_running(&self, signal: Signal) {
        self.process().iter_mut().for_each(|process| process.signal(signal));
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// `kill -9`, then a new process.
    #[track_caller]
    pub fn restart(&self) {
        self.kill();
        self.start();
    }

    /// Suspends the process with its connections open, as a stalled machine would.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        until("the sidecar to be suspended", || self.proc_status("State").starts_with('T'));
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        self.process().take().expect("the sidecar was started").wait()
    }

    pub fn is_running(&self) -> bool {
        self.process().as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    /// The most memory that the running process has held, in bytes.
    #[track_caller]
    pub fn peak_memory(&self) -> u64 {
        self.proc_status("VmHWM").trim_end_matches(" kB").parse::<u64>().expect("VmHWM is a number") * 1024
    }

    /// The processor time that the running process has taken.
    #[track_caller]
    pub fn processor_time(&self) -> Duration {
        processor_time(self.process().as_ref().expect("the sidecar was started").id())
    }

    /// The status and the body of its answer to a GET. It must have been given `--listen 127.0.0.1:0`.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        const LINE: &str = "health checks are at http://127.0.0.1:";
        self.until_logged(LINE);
        let log = self.log();
        let port = log.rsplit(LINE).next().and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let url = format!("http://127.0.0.1:{}{path}", port.expect("the line has a port"));
        let mut response = agent.get(url).call().expect("the sidecar answers");
        (response.status().as_u16(), response.body_mut().read_to_string().expect("the answer is text"))
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        read_log(&self.log_path())
    }

    #[track_caller]
    pub fn until_logged(&self, text: &str) {
        until(&format!("the sidecar to log {text:?}"), || self.log().contains(text));
    }

    #[track_caller]
    fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "the sidecar isn't running");
        self.process().as_mut().expect("it is running").signal(signal);
    }

    #[track_caller]
    fn proc_status(&self, field: &str) -> String {
        let id = self.process().as_ref().expect("the sidecar was started").id();
        let status = fs::read_to_string(format!("/proc/{id}/status")).expect("read the process's status");
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.expect("the sidecar is running").trim().to_owned()
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log_path(&self) -> PathBuf {
        self.home.path().join("log")
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        let exited = self.process().take().and_then(|mut process| process.exit_status());
        let title = exited.map_or("sidecar log".to_owned(), |status| format!("sidecar log (it ended with {status})"));
        print_log_on_failure(&title, &self.log_path());
    }
}
