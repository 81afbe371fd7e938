//! Holds all of a sync's readers together to `copy_workers` connections.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Workers(Mutex<Pool>);

struct Pool {
    count: usize,
    free: Arc<Semaphore>,
}

impl Pool {
    fn of(count: usize) -> Self {
        Self { count, free: Arc::new(Semaphore::new(count)) }
    }
}

impl Default for Workers {
    fn default() -> Self {
        Self(Mutex::new(Pool::of(1)))
    }
}

impl Workers {
    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub fn count(&self) -> usize {
        self.pool().count
    }

    /// The reads that are under way don't count against the new number.
    pub fn set_count(&self, count: usize) {
        let mut pool = self.pool();
        if pool.count != count {
            *pool = Pool::of(count);
        }
    }

    /// Runs `work` once a worker is free. Those that wait take turns.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let free = self.pool().free.clone();
        let _worker: OwnedSemaphorePermit = free.acquire_owned().await.expect("it is never closed");
        work.await
    }
}
