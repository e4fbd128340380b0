//! Smoothed measurements.

use std::time::Duration;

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

/// Events a second, over roughly the last five seconds.
pub struct Rate {
    weight: f64,
    at: Instant,
}

impl Rate {
    const MEMORY: Duration = Duration::from_secs(5);

    pub fn new(now: Instant) -> Self {
        Self { weight: 0.0, at: now }
    }

    pub fn add(&mut self, events: usize, now: Instant) {
        *self = Self { weight: self.decayed(now) + events as f64, at: now };
    }

    pub fn per_second(&self, now: Instant) -> f64 {
        self.decayed(now) / Self::MEMORY.as_secs_f64()
    }

    fn decayed(&self, now: Instant) -> f64 {
        self.weight * (-(now - self.at).div_duration_f64(Self::MEMORY)).exp()
    }
}
