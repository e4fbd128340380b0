//! Smoothed measurements.

use tokio::time::Instant;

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

/// The share of recent events of which something was true, over roughly the last `memory` of them.
pub struct Proportion {
    value: f64,
    memory: f64,
}

impl Proportion {
    pub fn new(at_first: f64, memory: f64) -> Self {
        Self { value: at_first, memory }
    }

    pub fn add(&mut self, is_true: bool) {
        self.value += (f64::from(is_true) - self.value) / self.memory;
    }

    pub fn get(&self) -> f64 {
        self.value
    }
}

/// Events a second, over roughly the last `memory_seconds`.
pub struct Rate {
    per_second: f64,
    measured: Instant,
}

impl Rate {
    pub fn new(now: Instant) -> Self {
        Self { per_second: 0.0, measured: now }
    }

    pub fn add(&mut self, events: usize, memory_seconds: f64, now: Instant) {
        self.per_second = self.get(memory_seconds, now) + events as f64 / memory_seconds;
        self.measured = now;
    }

    pub fn raise_to(&mut self, per_second: f64, memory_seconds: f64, now: Instant) {
        (self.per_second, self.measured) = (per_second.max(self.get(memory_seconds, now)), now);
    }

    pub fn get(&self, memory_seconds: f64, now: Instant) -> f64 {
        self.per_second * (-(now - self.measured).as_secs_f64() / memory_seconds).exp()
    }
}
