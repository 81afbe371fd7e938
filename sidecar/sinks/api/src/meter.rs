//! What a sink has been billed for.

use std::sync::{Arc, Mutex, MutexGuard};

/// A sink adds each job's bill, whether or not the job has succeeded, and the engine takes them. It outlasts sessions.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Vec<Charge>>>);

pub struct Charge {
    /// The target table that the bytes were scanned in, if that is known.
    pub table: Option<String>,
    pub bytes: u64,
}

impl Meter {
    pub fn add(&self, charge: Charge) {
        if charge.bytes > 0 {
            self.charges().push(charge);
        }
    }

    pub fn take(&self) -> Vec<Charge> {
        std::mem::take(&mut self.charges())
    }

    fn charges(&self) -> MutexGuard<'_, Vec<Charge>> {
        self.0.lock().expect("no panic holds this lock")
    }
}
