//! A way to a database that can be slow, stalled or cut.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{Database, Pooler, stage};

/// How many reads may be on their way in one direction.
const WINDOW: usize = 512;

pub struct Link {
    database: Database,
    home: TempDir,
    state: Arc<State>,
    _pooler: Option<Pooler>,
}

#[derive(Default)]
struct State {
    stalled: AtomicBool,
    closed: AtomicBool,
    sockets: Mutex<Vec<UnixStream>>,
}

fn socket_in(directory: &Path, database: &Database) -> PathBuf {
    directory.join(format!(".s.PGSQL.{}", database.cluster().port()))
}

impl Link {
    /// It adds `delay` in each direction.
    pub fn to(database: &Database, delay: Duration) -> Self {
        Self::open(database, delay, None)
    }

    /// One that ends at a pooler in session mode.
    pub fn pooled(database: &Database) -> Self {
        let settings = "pool_mode = session\nserver_login_retry = 0.1";
        Self::open(database, Duration::ZERO, Some(Pooler::start(database, settings)))
    }

    fn open(database: &Database, delay: Duration, pooler: Option<Pooler>) -> Self {
        let server =
            pooler.as_ref().map_or_else(|| socket_in(database.cluster().socket_directory(), database), Pooler::socket);
        let link = Self { database: database.clone(), home: stage::scratch(), state: Arc::default(), _pooler: pooler };
        let listener = UnixListener::bind(socket_in(link.home.path(), database)).expect("listen");
        let state = link.state.clone();
        spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !state.closed.load(Relaxed)) {
                let Ok(far) = UnixStream::connect(&server) else { continue };
                let share = |socket: &UnixStream| socket.try_clone().expect("share a socket");
                state.sockets.lock().expect("no panic holds this lock").extend([share(&near), share(&far)]);
                carry(share(&near), share(&far), delay, state.clone());
                carry(far, near, delay, state.clone());
            }
        });
        link
    }

    pub fn conninfo_as(&self, user: &str) -> String {
        format!("{} host={}", self.database.conninfo_as(user), self.home.path().display())
    }

    /// Breaks the connections that there are. What is on its way is lost.
    pub fn cut(&self) {
        for socket in self.state.sockets.lock().expect("no panic holds this lock").drain(..) {
            socket.shutdown(Shutdown::Both).ok();
        }
    }

    /// Holds back all bytes, or lets them go again.
    pub fn stall(&self, stalled: bool) {
        self.state.stalled.store(stalled, Relaxed);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.state.closed.store(true, Relaxed);
        self.stall(false);
        self.cut();
        // Wakes the listener, so that it ends.
        UnixStream::connect(socket_in(self.home.path(), &self.database)).ok();
    }
}

fn carry(mut from: UnixStream, mut to: UnixStream, delay: Duration, state: Arc<State>) {
    let (sender, on_the_way) = sync_channel(WINDOW);
    spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(size @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..size].to_vec())).is_ok()
        {}
    });
    spawn(move || {
        for (due, bytes) in on_the_way {
            sleep(due.saturating_duration_since(Instant::now()));
            while state.stalled.load(Relaxed) {
                sleep(Duration::from_millis(5));
            }
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both).ok();
    });
}
