//! The signals that stop the process.

use tokio::signal::unix::{SignalKind, signal};

/// Catches SIGTERM and Ctrl-C from now on, and ends at the first.
pub fn stop_signal() -> Result<impl Future<Output = ()>, String> {
    let catch = |kind| signal(kind).map_err(|error| format!("cannot handle signals: {error}"));
    let mut terminate = catch(SignalKind::terminate())?;
    let mut interrupt = catch(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
