//! Runs real sessions against a source, a catalog and a target in memory, on a clock that only the test moves.
//!
//! Every call that a session makes takes a random while, from a seed, and is a point at which it can be made to crash.
//! The fakes check the invariants as they are called, so each test holds the engine to all of them:
//!
//! - at each commit, the target is the source as it was at the checkpoint, apart from rows that are yet to be copied;
//! - no streamed row is written twice;
//! - the slot is confirmed, and `wait` is answered, only as far as the target would be after a crash of its own.

mod catalog;
mod holds;
mod source;
mod target;
mod tests;
mod world;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datasync_schema::Lsn;
use datasync_sink::Sink;
use tokio::time::{sleep, timeout};

use self::source::FakeStream;
use self::target::FakeSink;
use self::world::{Setup, World};
use crate::catalog::{Catalog, Config, StatusCatalog, SyncState, WaitAnswer};
use crate::copier::TableSource;
use crate::environment::{Environment, TransactionStream};
use crate::error::{Next, Result};
use crate::session::{self, Retries};

/// A test fails if its script takes longer than this on the simulated clock.
const PATIENCE: Duration = Duration::from_secs(600);

struct Fakes(Arc<World>);

#[async_trait]
impl Environment for Fakes {
    fn catalog(&self) -> Arc<dyn Catalog> {
        self.0.clone()
    }

    fn spool_dir(&self) -> Arc<Path> {
        std::env::temp_dir().into()
    }

    async fn open_sink(&self, _: &mut Config) -> Result<Box<dyn Sink>> {
        Ok(Box::new(FakeSink::connect(self.0.clone()).await))
    }

    async fn open_stream(&self, from: Lsn, _: u32) -> Result<Box<dyn TransactionStream>> {
        Ok(Box::new(FakeStream::open(self.0.clone(), from).await))
    }

    fn open_tables(&self) -> Arc<dyn TableSource> {
        self.0.clone()
    }
}

/// Runs `script` beside a sidecar. It ends with the script, or with an error that would fail the sync.
fn try_simulate<T>(setup: Setup, script: impl AsyncFnOnce(&World) -> T) -> Result<T> {
    // Shown if the test fails, so that the run can be repeated.
    println!("{setup:?}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let world = Arc::new(World::new(setup));
        tokio::select! {
            biased;
            result = timeout(PATIENCE, script(&world)) => Ok(result.expect("the script should end")),
            failed = run_sessions(&world) => failed.map(|never| match never {}),
        }
    })
}

fn simulate<T>(setup: Setup, script: impl AsyncFnOnce(&World) -> T) -> T {
    try_simulate(setup, script).expect("the sync should not fail")
}

/// Starts a session whenever one has ended or crashed, as a worker and a service manager would.
async fn run_sessions(world: &Arc<World>) -> Result<std::convert::Infallible> {
    let fakes = Fakes(world.clone());
    let mut wakes = world.wakes();
    loop {
        let mut retries = Retries::default();
        tokio::select! {
            biased;
            () = world.crashed() => {}
            ended = session::run(&fakes, &mut wakes, &mut retries) => match ended {
                Ok(_) => world.state().catalog.state = SyncState::Starting,
                Err(error) if error.kind.next() == Next::Retry => {}
                Err(error) => return Err(error),
            },
        }
    }
}

/// What a person does in psql.
impl World {
    /// `CALL datasync.wait`.
    async fn wait(&self) -> WaitAnswer {
        let ticket = self.state().take_ticket();
        self.wake();
        loop {
            sleep(Duration::from_millis(5)).await;
            let state = self.state();
            if let Some(answer) = state.catalog.answer_to(ticket) {
                return answer;
            }
        }
    }

    /// Approves every pending change with its first action.
    fn approve_all(&self) {
        self.state().catalog.approve_all();
        self.wake();
    }

    /// Approves changes until all is delivered, and checks that the target would then equal the source after a crash.
    async fn settle(&self) {
        while self.wait().await == WaitAnswer::Parked {
            self.approve_all();
        }
        let state = self.state();
        assert_eq!(state.target.durable.rows, state.source.rows);
        assert_eq!(self.heartbeat().checkpoint, Some(state.target.durable.checkpoint.lsn));
    }
}
