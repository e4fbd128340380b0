//! Smoothed measurements of the traffic, in the terms of Lambda's formula.

use tokio::time::Instant;

use crate::scaling::{Terms, Workload};

const SHORTEST_MEMORY_SECONDS: f64 = 5.0;

/// A mean that follows roughly the last ten samples.
#[derive(Default)]
pub struct Mean(Option<f64>);

impl Mean {
    pub fn add(&mut self, sample: f64) {
        self.0 = Some(self.0.map_or(sample, |mean| mean + (sample - mean) / 10.0));
    }

    pub fn get(&self) -> Option<f64> {
        self.0
    }
}

pub struct Traffic {
    pub call_seconds: Mean,
    /// Messages in a call.
    pub fill: Mean,
    pub message_bytes: Mean,
    events_per_second: f64,
    measured: Instant,
}

impl Traffic {
    pub fn new(now: Instant) -> Self {
        let (call_seconds, fill, message_bytes) = Default::default();
        Self { call_seconds, fill, message_bytes, events_per_second: 0.0, measured: now }
    }

    pub fn call_ended(&mut self, messages: usize, started: Instant, now: Instant) {
        self.call_seconds.add((now - started).as_secs_f64());
        self.fill.add(messages as f64);
        self.events_per_second = self.events_per_second(now) + messages as f64 / self.memory_seconds();
        self.measured = now;
    }

    pub fn events_per_second(&self, now: Instant) -> f64 {
        self.events_per_second * (-(now - self.measured).as_secs_f64() / self.memory_seconds()).exp()
    }

    pub fn terms(&self, batch_size: usize) -> Option<Terms> {
        let (event_kb, call_seconds) = (self.message_bytes.get()? / 1024.0, self.call_seconds.get()?);
        Some(Workload { event_kb, call_seconds, batch_size }.unrounded(self.fill.get()?))
    }

    /// A slow function's calls end in bursts, which must not read as a high rate.
    fn memory_seconds(&self) -> f64 {
        SHORTEST_MEMORY_SECONDS.max(3.0 * self.call_seconds.get().unwrap_or_default())
    }
}
