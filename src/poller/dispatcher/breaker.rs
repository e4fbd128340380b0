//! Slows receiving to a trickle while every call fails, so that an outage spends few tries.

use fastrand::Rng;
use tokio::time::Instant;

use crate::poller::backoff::{self, Backoff};

const FAILURES_TO_TRIP: u32 = 10;

pub struct Breaker {
    failures_in_a_row: u32,
    /// Active while tripped: one batch is received at each step.
    pub trickle: Backoff,
}

impl Breaker {
    pub fn new(rng: &mut Rng) -> Self {
        Self { failures_in_a_row: 0, trickle: Backoff::new(backoff::TRICKLE, rng) }
    }

    /// Some message of a call succeeded.
    pub fn succeeded(&mut self) {
        self.failures_in_a_row = 0;
        self.trickle.reset();
    }

    /// A whole call failed. Messages that have failed before say nothing about the function.
    pub fn failed(&mut self, had_fresh_messages: bool, now: Instant) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(had_fresh_messages.into());
        if self.failures_in_a_row >= FAILURES_TO_TRIP && !self.is_tripped() {
            self.trickle.step(now);
        }
    }

    pub fn is_tripped(&self) -> bool {
        self.trickle.is_active()
    }
}
