//! The first SIGTERM or Ctrl-C asks for a clean stop; the second ends the process at once.

use anyhow::bail;
use tokio_util::sync::CancellationToken;

/// Runs `work` with a token that the first signal cancels.
///
/// A container's first process ignores any signal that it has no handler for, and the kubelet sends
/// SIGTERM only once. A command that runs in a pod must therefore do all its start-up inside `work`.
pub async fn supervise<T>(work: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let mut signals = Signals::listen()?;
    let stop = CancellationToken::new();
    let work = work(stop.clone());
    tokio::pin!(work);
    tokio::select! {
        result = &mut work => return result,
        () = signals.next() => stop.cancel(),
    }
    tokio::select! {
        result = work => result,
        () = signals.next() => bail!("stopped by a second signal; held messages return after their visibility timeout"),
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
