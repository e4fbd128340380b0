//! Measurements of the calls to a function.

use std::time::Duration;

use tokio::time::Instant;

use crate::poller::meter::{Mean, Proportion, Rate};
use crate::scaling::{Terms, Workload};

/// The reported rate is steady, while the rate that steers receives must follow a burst at once.
const REPORTED_MEMORY_SECONDS: f64 = 5.0;
const STEERING_MEMORY_SECONDS: f64 = 0.3;
const PEAK_MEMORY_SECONDS: f64 = 3.0;

const MESSAGES_IN_SHARE: f64 = 50.0;

pub struct Traffic {
    call_seconds: Mean,
    /// Messages in a call.
    fill: Mean,
    message_bytes: Mean,
    /// The share of messages that need not wait for others of their FIFO group.
    ready_share: Proportion,
    started: Rate,
    peak_started: Rate,
    ended: Rate,
    succeeded: Rate,
}

impl Traffic {
    pub fn new(now: Instant) -> Self {
        let (call_seconds, fill, message_bytes) = Default::default();
        Self {
            call_seconds,
            fill,
            message_bytes,
            ready_share: Proportion::new(1.0, MESSAGES_IN_SHARE),
            started: Rate::new(now),
            peak_started: Rate::new(now),
            ended: Rate::new(now),
            succeeded: Rate::new(now),
        }
    }

    pub fn message_arrived(&mut self, bytes: usize, is_ready: bool) {
        self.ready_share.add(is_ready);
        self.message_bytes.add(bytes as f64);
    }

    pub fn new_batch_started(&mut self, messages: usize, now: Instant) {
        if let Some(memory) = self.steering_memory() {
            self.started.add(messages, memory, now);
            self.peak_started.raise_to(self.started.get(memory, now), memory.max(PEAK_MEMORY_SECONDS), now);
        }
    }

    pub fn call_ended(&mut self, messages: usize, failed: usize, took: Duration, now: Instant) {
        self.call_seconds.add(took.as_secs_f64());
        self.fill.add(messages as f64);
        self.ended.add(messages, self.reported_memory(), now);
        self.succeeded.add(messages.saturating_sub(failed), self.reported_memory(), now);
    }

    /// How long a call takes. It is not known until one has ended.
    pub fn call_time(&self) -> Option<Duration> {
        self.call_seconds.get().map(Duration::from_secs_f64)
    }

    /// The messages in a call. It is absent until one has ended.
    pub fn fill(&self) -> Option<f64> {
        self.fill.get()
    }

    /// Messages a second that leave the batcher.
    pub fn drain_rate(&self, now: Instant) -> f64 {
        self.steering_memory().map_or(0.0, |memory| self.started.get(memory, now))
    }

    /// Ready messages a second that receives must bring. It follows the highest recent drain rate, so
    /// that it outlasts a pause, such as one call that hangs.
    pub fn needed_rate(&self, now: Instant) -> f64 {
        let peak =
            self.steering_memory().map_or(0.0, |memory| self.peak_started.get(memory.max(PEAK_MEMORY_SECONDS), now));
        peak * self.ready_share.get()
    }

    pub fn events_per_second(&self, now: Instant) -> f64 {
        self.ended.get(self.reported_memory(), now)
    }

    pub fn successes_per_second(&self, now: Instant) -> f64 {
        self.succeeded.get(self.reported_memory(), now)
    }

    /// The terms of Lambda's formula.
    pub fn terms(&self, batch_size: usize) -> Option<Terms> {
        let (event_kb, call_seconds) = (self.message_bytes.get()? / 1024.0, self.call_seconds.get()?);
        Some(Workload { event_kb, call_seconds, batch_size }.unrounded(self.fill.get()?))
    }

    // A slow function's calls start and end in bursts, which must not read as a high rate.

    fn steering_memory(&self) -> Option<f64> {
        self.call_seconds.get().map(|seconds| seconds.max(STEERING_MEMORY_SECONDS))
    }

    fn reported_memory(&self) -> f64 {
        REPORTED_MEMORY_SECONDS.max(3.0 * self.call_seconds.get().unwrap_or_default())
    }
}
