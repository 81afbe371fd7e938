//! Keeps the statements of small batches prepared, since planning one takes longer than running it.

use std::time::{Duration, Instant};

use datasync_connect::{Pipeline, Value};
use foldhash::HashMap;

/// Names are used again, so the server never has more than this.
const MOST: usize = 256;
/// A plan that suits an empty table mustn't outlast the table's growth.
const LIFETIME: Duration = Duration::from_secs(5);

pub struct Prepared {
    /// By their text and the types of their parameters.
    names: HashMap<(String, Vec<u32>), String>,
    since: Instant,
}

impl Default for Prepared {
    fn default() -> Self {
        Self { names: HashMap::default(), since: Instant::now() }
    }
}

impl Prepared {
    /// Adds a step that runs `sql`, which stays prepared if there is room.
    pub fn execute(&mut self, pipeline: &mut Pipeline, sql: &str, values: &[Value]) {
        if self.since.elapsed() > LIFETIME {
            self.forget();
        }
        let key = (sql.to_owned(), values.iter().map(|value| value.ty.oid()).collect());
        match self.names.get(&key) {
            Some(name) => pipeline.execute(name, values),
            None if self.names.len() >= MOST => pipeline.execute_once(sql, values),
            None => {
                let name = format!("write{}", self.names.len());
                pipeline.prepare(&name, sql, values);
                pipeline.execute(&name, values);
                self.names.insert(key, name);
            }
        }
    }

    /// For after a pipeline that failed, and so may not have prepared what it was to.
    pub fn forget(&mut self) {
        *self = Self::default();
    }
}
