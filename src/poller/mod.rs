//! Moves one binding's messages from a [`Queue`] to a [`Target`], and deletes those that are done.
//!
//! ```text
//! Source (one queue)          InFlight                      Dispatcher (one function)
//! receives, heartbeats,  ──▶  each message's one state, ──▶ batches, the limiter,
//! deletes, dead letters  ◀──  with checked transitions  ◀── the function's health
//!                                        ▲▼
//!                             Hold: failed messages, until it is clear what is at fault
//! ```
//!
//! A message that points to S3 keeps its place in the dispatcher while `payloads` reads it.
//!
//! Each part keeps its state to itself, and `pipeline` passes messages between them. None of
//! them reads a clock or does I/O: `driver` performs their actions and brings back the results.

mod dispatcher;
mod driver;
mod failure;
mod fate;
mod hold;
mod in_flight;
mod memory;
mod meter;
mod payloads;
mod pipeline;
mod problem;
mod protocol;
mod retry;
mod source;
mod spans;

use std::sync::Arc;
use std::time::Duration;

use opentelemetry_sdk::trace::SdkTracer;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::memory::MemoryBudget;
pub(crate) use self::memory::Usage;
use self::pipeline::Pipeline;
pub(crate) use self::protocol::{Change, Demand};
pub(crate) use self::source::{DeliveryTerms, Heartbeats, Receiver};
use crate::queue::Queue;
use crate::report::{Claim, Report};
use crate::s3::payloads::Payloads;
use crate::scaling::Share;
use crate::settings::manifest::Binding;
use crate::target::{Outcome, Record, Target};
use crate::telemetry::BindingMetrics;

/// What an edit can change. Every setup of one poller is for the same queue.
pub struct Setup<Q, T> {
    pub queue: Q,
    pub target: T,
    pub payloads: Arc<dyn Payloads>,
    pub binding: Binding,
    /// The pollers that this process may have.
    pub share: Share,
    /// It is passed on in reports, to show which setup is running.
    pub version: String,
    pub on_call_end: Option<CallWatcher>,
}

/// It is told of each call's binding, records, duration and outcome, and must not block.
pub type CallWatcher = Arc<dyn Fn(&Binding, &[Arc<Record>], Duration, &Outcome) + Send + Sync>;

pub struct Poller<Q, T> {
    pub setup: watch::Receiver<Arc<Setup<Q, T>>>,
    /// What other pollers of the binding may be using of its limits.
    pub taken: watch::Receiver<Claim>,
    pub memory: MemoryBudget,
    pub metrics: BindingMetrics,
    pub reports: watch::Sender<Report>,
    /// The tracer, if tracing is on.
    pub tracer: Option<SdkTracer>,
    /// Seeds the jitter of every backoff.
    pub seed: u64,
}

impl<Q: Queue, T: Target> Poller<Q, T> {
    /// Runs until `stop` is cancelled and all that is held is settled, or the grace period ends.
    /// Dropping the future is a crash: nothing is lost, but held messages are delivered again.
    pub async fn run(&self, stop: CancellationToken) {
        driver::run(self, stop, |_| {}).await;
    }

    /// Like [`Self::run`], but checks after every step that all parts agree with the in-flight table.
    /// Each check visits every held message, so this is for simulations.
    pub async fn run_checked(&self, stop: CancellationToken) {
        driver::run(self, stop, Pipeline::check_invariants).await;
    }
}
