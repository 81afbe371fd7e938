//! The state that the fakes share, and the delays and crashes of the calls that reach it.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use datasync_sink::Limits;
use tokio::sync::{Notify, watch};

use super::catalog::CatalogState;
use super::source::Source;
use super::target::Target;
use crate::bill::Account;
use crate::catalog::{Heartbeat, Identity};

/// How a simulation begins.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub seed: u64,
    /// The rows that the table has before the sync starts.
    pub rows: i32,
    pub limits: Limits,
    pub flush_interval: Duration,
    /// The longest that a call takes, in milliseconds.
    pub call_ms: u64,
    /// The longest that a transaction takes to come down the stream, in milliseconds.
    pub stream_ms: u64,
}

pub struct World {
    pub setup: Setup,
    pub identity: Identity,
    pub heartbeat: Mutex<Heartbeat>,
    pub account: Mutex<Account>,
    state: Mutex<State>,
    wake: watch::Sender<()>,
    crash: Notify,
}

pub struct State {
    pub rng: fastrand::Rng,
    pub source: Source,
    pub catalog: CatalogState,
    pub target: Target,
    /// How many calls the sessions have made.
    pub calls: usize,
    /// The crash that is to come.
    pub crash: Option<Crash>,
    pub crashes: usize,
}

/// The sidecar dies as it makes a call, which has no effect.
#[derive(Clone, Copy)]
pub struct Crash {
    pub at_call: usize,
    /// The target crashes at the same time, and loses what wasn't durable.
    pub with_target: bool,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let source = Source::new(setup.rows);
        let state = State {
            rng: fastrand::Rng::with_seed(setup.seed),
            catalog: CatalogState::new(&source.shape),
            target: Target::new(&source.shape),
            source,
            calls: 0,
            crash: None,
            crashes: 0,
        };
        Self {
            setup,
            identity: Identity { id: 1, name: "dw".into(), slot_name: "slot".into() },
            heartbeat: Mutex::default(),
            account: Mutex::default(),
            state: Mutex::new(state),
            wake: watch::Sender::new(()),
            crash: Notify::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("an invariant was broken in another task")
    }

    /// Begins a call of a session's: it takes a while, and never ends if the sidecar crashes here.
    pub async fn call(&self) {
        let delay = self.state().rng.u64(..=self.setup.call_ms);
        tokio::time::sleep(Duration::from_millis(delay)).await;
        if self.state().count_call() {
            self.crash.notify_one();
            std::future::pending::<()>().await;
        }
    }

    /// Ends when the sidecar has crashed.
    pub async fn crashed(&self) {
        self.crash.notified().await;
    }

    pub fn wakes(&self) -> watch::Receiver<()> {
        self.wake.subscribe()
    }

    pub fn wake(&self) {
        self.wake.send_replace(());
    }
}

impl State {
    /// Says whether the sidecar crashes at this call.
    fn count_call(&mut self) -> bool {
        self.calls += 1;
        let Some(crash) = self.crash.take_if(|crash| crash.at_call <= self.calls) else { return false };
        self.crashes += 1;
        if crash.with_target {
            self.target.crash();
        }
        true
    }
}
