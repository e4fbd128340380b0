//! Moves one binding's messages from a [`Queue`] to a [`Target`], and deletes those that are done.
//!
//! ```text
//! receive ──▶ line ──▶ call ──▶ delete          (also what a filter rejects)
//!              ▲        ├─────▶ give back       (failed: it returns after its retry delay)
//!              │        ├─────▶ dead-letter queue ──▶ delete
//!              └────────┘ refused
//! ```
//!
//! All stages overlap. `pipeline` makes every decision, with the other modules' help. It reads no
//! clock and does no I/O: `driver` performs its actions and brings back the results.

mod backoff;
mod dispatcher;
mod driver;
mod health;
mod in_flight;
mod meter;
mod pipeline;
mod protocol;
mod retry;
mod source;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::api::manifest::Binding;
use crate::api::report::Report;
use crate::queue::Queue;
use crate::scaling::Share;
use crate::target::Target;
use crate::telemetry::BindingMetrics;

/// Identifies a held message. Keys grow in order of arrival.
type Key = u64;

pub struct Poller<Q, T> {
    pub queue: Q,
    pub target: T,
    pub binding: Binding,
    /// The pollers that this process may have.
    pub share: Share,
    /// The memory, in bytes, that the poller must stay within.
    pub memory_limit: usize,
    pub metrics: BindingMetrics,
    pub reports: watch::Sender<Report>,
    /// Seeds the jitter of every backoff.
    pub seed: u64,
}

impl<Q: Queue, T: Target> Poller<Q, T> {
    /// Runs until `stop` is cancelled and all that is held is settled, or the grace period ends.
    /// Dropping the future is a crash: nothing is lost, but held messages are delivered again.
    pub async fn run(self, stop: CancellationToken) {
        driver::run(self, stop).await;
    }
}
