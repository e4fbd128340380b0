//! Growing, jittered pauses.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Curve {
    pub first: Duration,
    pub factor: u32,
    pub most: Duration,
}

impl Curve {
    /// The pause after `earlier` other pauses. Jitter takes off up to a fifth, so pods fall out of step.
    pub fn pause(self, earlier: u32, rng: &mut Rng) -> Duration {
        self.exact_pause(earlier).mul_f64(1.0 - rng.f64() / 5.0)
    }

    /// The same pause as [`Self::pause`], with no jitter.
    pub fn exact_pause(self, earlier: u32) -> Duration {
        self.first.saturating_mul(self.factor.saturating_pow(earlier)).min(self.most)
    }
}

/// When the next attempt at something that keeps failing may start.
pub struct Backoff {
    curve: Curve,
    rng: Rng,
    steps: u32,
    /// When the current pause began and when it ends.
    pause: Option<(Instant, Instant)>,
}

impl Backoff {
    pub fn new(curve: Curve, rng: &mut Rng) -> Self {
        Self { curve, rng: rng.fork(), steps: 0, pause: None }
    }

    /// Starts the next, longer pause.
    pub fn step(&mut self, now: Instant) {
        self.pause = Some((now, now + self.curve.pause(self.steps, &mut self.rng)));
        self.steps = self.steps.saturating_add(1);
    }

    /// Notes a failed attempt. Attempts that were open together count as one.
    pub fn fail(&mut self, started: Instant, now: Instant) {
        if self.pause.is_none_or(|(began, _)| started >= began) {
            self.step(now);
        }
    }

    /// Allows the next attempt now. If that fails too, the pauses go on growing.
    pub fn end_pause(&mut self, now: Instant) {
        self.pause = self.pause.map(|(began, _)| (began, now));
    }

    pub fn reset(&mut self) {
        (self.steps, self.pause) = (0, None);
    }

    pub fn steps(&self) -> u32 {
        self.steps
    }

    pub fn is_active(&self) -> bool {
        self.pause.is_some()
    }

    pub fn ends(&self) -> Option<Instant> {
        self.pause.map(|(_, ends)| ends)
    }

    pub fn allows(&self, now: Instant) -> bool {
        self.ends().is_none_or(|ends| now >= ends)
    }
}

/// The pauses for SQS. A stray error costs next to nothing, and one that lasts gets two calls a minute.
pub const SQS: Curve = Curve { first: Duration::from_millis(25), factor: 5, most: Duration::from_secs(30) };
