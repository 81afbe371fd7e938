//! Commit timing, recovery, the copy rule and parking. `SEEDS` makes the random tests run longer.

use std::time::Duration;

use datasync_schema::{JobKind, Lsn, Scope};
use datasync_sink::{Capacity, Limits, Weight};
use tokio::time::{Instant, sleep};

use super::target::{Commit, Contents};
use super::world::{Crash, Setup, World};
use super::{simulate, try_simulate};
use crate::catalog::{SyncState, WaitAnswer};
use crate::error::ErrorKind;
use crate::hold::Cause;

const SECOND: Duration = Duration::from_secs(1);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(40, |count| count.parse().expect("SEEDS is a number"))
}

/// A sink like PostgreSQL's, with chunks of four rows and batches of about ten.
fn like_postgres(seed: u64) -> Setup {
    let limits = Limits {
        batch_bytes: 1000,
        first_rows: 4,
        most_rows: 4,
        scan_rows: 5,
        durable_interval: SECOND,
        ..Limits::default()
    };
    Setup { seed, rows: 20, limits, flush_interval: Duration::ZERO, call_ms: 2, stream_ms: 30 }
}

/// A sink like Spanner, which spreads a load, whose every commit is durable, and takes at most five rows.
fn with_capacity(seed: u64) -> Setup {
    let rows = |cells| Weight { cells, bytes: usize::MAX };
    let capacity = Some(Capacity { usual: rows(3), most: rows(5) });
    let setup = like_postgres(seed);
    Setup { limits: Limits { capacity, durable_interval: Duration::ZERO, ..setup.limits }, ..setup }
}

/// The same, but like BigQuery it gets chunks in rounds, of about ten rows.
fn billing_scans(seed: u64) -> Setup {
    let setup = with_capacity(seed);
    Setup { limits: Limits { bills_scans: true, chunk_bytes: 60, ..setup.limits }, ..setup }
}

/// Calls take no time, so that only the engine's own waits show.
fn instant() -> Setup {
    Setup {
        call_ms: 0,
        stream_ms: 0,
        limits: Limits { batch_bytes: 1 << 20, ..like_postgres(0).limits },
        ..like_postgres(0)
    }
}

/// The commits that the target gets while `work` runs.
async fn commits_during(world: &World, work: impl Future<Output = ()>) -> Vec<Commit> {
    let before = world.state().target.commits.len();
    work.await;
    world.state().target.commits[before..].to_vec()
}

async fn keep_writing(world: &World, transactions: usize, rows: usize, pause: Duration) {
    for _ in 0..transactions {
        world.write(rows);
        sleep(pause).await;
    }
}

fn queue_job(world: &World, kind: JobKind) {
    let state = &mut *world.state();
    let scope = Scope { prune: kind == JobKind::Resync, ..Scope::default() };
    state.catalog.add_job(kind, scope, state.source.wal_end);
    world.wake();
}

#[test]
fn a_lone_row_is_committed_at_once_and_durable_within_a_second() {
    simulate(instant(), async |world| {
        world.settle().await;
        let written_at = Instant::now();
        let lsn = world.write(1);
        let commits = commits_during(world, sleep(SECOND * 2)).await;
        let [first, second] = commits[..] else { panic!("there are {} commits", commits.len()) };
        assert!(first.checkpoint.lsn > lsn && !first.is_durable && first.at < written_at + millis(10));
        assert!(second.is_durable && second.at < written_at + SECOND + millis(10));
        assert_eq!(world.state().source.confirmed, Some(second.checkpoint.lsn));
    });
}

#[test]
fn steady_rows_wait_for_the_disk_about_once_a_second() {
    simulate(instant(), async |world| {
        world.settle().await;
        let commits = commits_during(world, keep_writing(world, 250, 1, millis(20))).await;
        let durable = commits.iter().filter(|commit| commit.is_durable).count();
        assert!(commits.len() >= 240 && (4..=6).contains(&durable), "{durable} of {}", commits.len());
    });
}

#[test]
fn a_busy_stream_shares_commits() {
    simulate(instant(), async |world| {
        world.settle().await;
        let commits = commits_during(world, keep_writing(world, 200, 10, millis(1))).await;
        assert!((2..50).contains(&commits.len()), "{}", commits.len());
    });
}

#[test]
fn rows_wait_for_the_flush_interval_but_not_for_wait() {
    simulate(Setup { flush_interval: SECOND * 5, ..instant() }, async |world| {
        world.settle().await;
        let commits = commits_during(world, keep_writing(world, 120, 1, millis(100))).await;
        let [first, second] = commits[..] else { panic!("there are {} commits", commits.len()) };
        assert!(second.at - first.at >= SECOND * 5);
        let called_at = Instant::now();
        world.settle().await;
        assert!(called_at.elapsed() < SECOND);
    });
}

#[test]
fn an_idle_sync_advances_the_slot() {
    simulate(instant(), async |world| {
        world.settle().await;
        let end = world.state().source.write_other_wal();
        sleep(SECOND * 2).await;
        assert_eq!(world.state().source.confirmed, Some(end));
    });
}

#[test]
fn a_transaction_larger_than_a_batch_is_one_commit() {
    simulate(like_postgres(0), async |world| {
        world.settle().await;
        let lsn = world.write(100);
        let commits = commits_during(world, world.settle()).await;
        assert!(
            commits.iter().all(|commit| commit.checkpoint.ordinal == 0)
                && commits.iter().any(|it| it.checkpoint.lsn > lsn)
        );
    });
}

#[test]
fn only_a_transaction_past_the_capacity_is_committed_in_parts() {
    simulate(Setup { stream_ms: 0, ..with_capacity(0) }, async |world| {
        world.settle().await;
        let large = [2, 4, 12, 5].map(|rows| world.write(rows))[2];
        let commits = commits_during(world, world.settle()).await;
        let parts = commits.iter().map(|commit| commit.checkpoint).filter(|checkpoint| checkpoint.ordinal > 0);
        assert_eq!(parts.map(|part| (part.lsn, part.ordinal)).collect::<Vec<_>>(), [(large, 5), (large, 10)]);
    });
}

#[test]
fn chunks_put_the_target_neither_ahead_of_the_stream_nor_behind_it() {
    for setup in seeds().flat_map(|seed| [like_postgres(seed), with_capacity(seed), billing_scans(seed)]) {
        simulate(Setup { rows: 40, stream_ms: 100, ..setup }, async |world| {
            while !world.state().catalog.is_copied() {
                keep_writing(world, 1, 3, millis(5)).await;
            }
            assert!(world.state().target.loads >= 2, "the copy should take several chunks");
            world.settle().await;
        });
    }
}

#[test]
fn verify_finds_a_row_that_differs_and_none_that_the_stream_is_changing() {
    for setup in seeds().flat_map(|seed| [like_postgres(seed), billing_scans(seed)]) {
        simulate(setup, async |world| {
            let verify = async |rows| {
                queue_job(world, JobKind::Verify);
                while !world.state().catalog.jobs.iter().all(|job| job.is_done) {
                    keep_writing(world, 1, rows, millis(5)).await;
                }
                world.state().catalog.jobs.last().map(|job| job.rows_differing)
            };
            world.settle().await;
            assert_eq!(verify(2).await, Some(0));
            world.settle().await;
            // A change that the stream doesn't have.
            world.state().source.rows.insert(1000, [("id".into(), "1000".into())].into());
            queue_job(world, JobKind::Verify);
            sleep(SECOND * 5).await;
            assert_eq!(world.state().catalog.jobs.last().map(|job| (job.is_done, job.rows_differing)), Some((true, 1)));
        });
    }
}

#[test]
fn parking_is_exact_and_resuming_copies_nothing() {
    for setup in seeds().take(10).flat_map(|seed| [like_postgres(seed), with_capacity(seed)]) {
        simulate(setup, async |world| {
            world.settle().await;
            let loads = world.state().target.loads;
            world.write(3);
            let change = world.add_column(2);
            world.write(3);
            assert_eq!(world.wait().await, WaitAnswer::Parked);
            sleep(SECOND * 30).await;
            {
                let state = world.state();
                assert_eq!(state.catalog.state, SyncState::Parked);
                assert_eq!(&state.target.durable.rows, state.source.rows_at(change));
                assert!(state.source.confirmed <= Some(change) && !state.target.has_column("extra3"));
            }
            world.settle().await;
            let state = world.state();
            assert!(state.target.has_column("extra3") && state.catalog.changes.is_empty());
            assert_eq!(state.target.loads, loads);
        });
    }
}

#[test]
fn a_crash_at_any_call_loses_and_repeats_nothing() {
    let script = async |world: &World| {
        keep_writing(world, 8, 2, millis(20)).await;
        world.settle().await;
        world.write(12);
        world.add_column(4);
        world.write(2);
        world.settle().await;
    };
    for setup in [like_postgres(1), with_capacity(1)] {
        let setup = Setup { rows: 10, ..setup };
        let calls = simulate(setup, async |world| {
            script(world).await;
            world.state().calls
        });
        for (at_call, with_target) in (1..=calls).flat_map(|call| [(call, false), (call, true)]) {
            println!("crash at call {at_call}, with the target: {with_target}");
            simulate(setup, async |world| {
                world.state().crash = Some(Crash { at_call, with_target });
                script(world).await;
                assert_eq!(world.state().crashes, 1, "the run should be the same up to the crash");
            });
        }
    }
}

#[test]
fn random_writes_changes_jobs_and_crashes_end_equal() {
    let mut crashes = 0;
    for setup in seeds().flat_map(|seed| [like_postgres(seed), with_capacity(seed), billing_scans(seed)]) {
        let mut rng = fastrand::Rng::with_seed(setup.seed);
        let setup = Setup { flush_interval: millis(rng.u64(..2) * 300), ..setup };
        crashes += simulate(setup, async |world| {
            for _ in 0..80 {
                match rng.u8(..40) {
                    0 => drop(world.add_column(rng.usize(..4))),
                    1..4 => world.approve_all(),
                    4 if world.state().catalog.is_copied() => queue_job(world, JobKind::Resync),
                    5..9 => {
                        let mut state = world.state();
                        state.crash = Some(Crash { at_call: state.calls + rng.usize(1..20), with_target: rng.bool() });
                    }
                    _ => drop(world.write(rng.usize(1..14))),
                }
                sleep(millis(rng.u64(..60))).await;
            }
            world.settle().await;
            world.state().crashes
        });
    }
    assert!(crashes as u64 > seeds().end, "there were only {crashes} crashes");
}

#[test]
fn a_hold_with_a_crash_at_any_call_is_exact_and_catches_up() {
    let script = async |world: &World| {
        world.state().catalog.holding.is_at_once = true;
        world.settle().await;
        world.write(4);
        let change = world.add_column(4);
        world.write(9);
        let last = world.add_column(2);
        assert_eq!(world.wait().await, WaitAnswer::Delivered);
        {
            let state = world.state();
            assert_eq!(&state.target.durable.rows, state.source.rows_at(change));
            assert!(state.target.durable.checkpoint.lsn > last && !state.target.has_column("extra3"));
        }
        world.approve_all();
        keep_writing(world, 3, 2, millis(10)).await;
        world.settle().await;
        assert!(world.state().catalog.holding.hold.is_none());
    };
    for setup in [like_postgres(1), with_capacity(1)] {
        let setup = Setup { rows: 10, ..setup };
        let calls = simulate(setup, async |world| {
            script(world).await;
            world.state().calls
        });
        for (at_call, with_target) in (1..=calls).flat_map(|call| [(call, false), (call, true)]) {
            println!("crash at call {at_call}, with the target: {with_target}");
            simulate(setup, async |world| {
                world.state().crash = Some(Crash { at_call, with_target });
                script(world).await;
            });
        }
    }
}

#[test]
fn random_holds_by_hand_end_equal() {
    let release = |world: &World| {
        world.state().catalog.holding.hold.iter_mut().for_each(|hold| hold.cause = Cause::Change);
        world.wake();
    };
    for setup in seeds().flat_map(|seed| [like_postgres(seed), with_capacity(seed)]) {
        let mut rng = fastrand::Rng::with_seed(setup.seed);
        simulate(setup, async |world| {
            for _ in 0..80 {
                match rng.u8(..40) {
                    0 => drop(world.add_column(rng.usize(..4))),
                    1..4 => world.approve_all(),
                    4..7 => {
                        let now = world.state().source.wal_end;
                        world.state().catalog.holding.begin(Cause::Person, now);
                        world.wake();
                    }
                    7..10 => release(world),
                    10..13 => {
                        let mut state = world.state();
                        state.crash = Some(Crash { at_call: state.calls + rng.usize(1..20), with_target: rng.bool() });
                    }
                    _ => drop(world.write(rng.usize(1..14))),
                }
                sleep(millis(rng.u64(..60))).await;
            }
            world.wait().await;
            world.approve_all();
            release(world);
            world.settle().await;
        });
    }
}

#[test]
fn a_restored_target_needs_recover() {
    let ended = try_simulate(like_postgres(0), async |world| {
        world.settle().await;
        let backup: Contents = world.state().target.durable.clone();
        assert!(backup.checkpoint.lsn > Lsn::ZERO);
        world.write(1);
        world.settle().await;
        {
            let mut state = world.state();
            state.target.durable = backup;
            state.crash = Some(Crash { at_call: 0, with_target: true });
        }
        world.settle().await;
    });
    assert_eq!(ended.map_err(|error| error.kind), Err(ErrorKind::ChangesLost));
}
