//! Decides when one kind of SQS call may be made: it backs off after errors, and keeps to FIFO's quota.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::backoff::{self, Backoff};
use crate::poller::problem::{BLIP_FAILURES, CurrentProblem};
use crate::queue::{FIFO_CALLS_PER_SECOND, Operation, QueueError};
use crate::report::{Problem, Reason};

/// Calls are spaced 3% wider than the quota asks, as some take longer to arrive than others.
const QUOTA_GAP: Duration = Duration::from_micros(1_030_000 / FIFO_CALLS_PER_SECOND as u64);

pub struct Gate {
    operation: Operation,
    open_calls: usize,
    backoff: Backoff,
    /// When the quota allows the next call. Set once SQS has shown that it enforces the quota.
    next_within_quota: Option<Instant>,
    problem: CurrentProblem,
}

impl Gate {
    pub fn new(operation: Operation, rng: &mut Rng) -> Self {
        let (backoff, problem) = (Backoff::new(backoff::SQS, rng), CurrentProblem::default());
        Self { operation, open_calls: 0, backoff, next_within_quota: None, problem }
    }

    /// After an error only one call is open at a time, until any call succeeds.
    pub fn allows(&self, now: Instant) -> bool {
        let is_backing_off = self.backoff.is_active() && (self.open_calls > 0 || !self.backoff.allows(now));
        !is_backing_off && self.next_within_quota.is_none_or(|next| now >= next)
    }

    pub fn started(&mut self, now: Instant) {
        self.open_calls += 1;
        if let Some(next) = &mut self.next_within_quota {
            // A timer that fires a little late must not widen the gaps.
            *next = (*next + QUOTA_GAP).max(now);
        }
    }

    pub fn succeeded(&mut self) {
        self.open_calls -= 1;
        self.backoff.reset();
        self.problem.clear();
    }

    pub fn failed(&mut self, error: &QueueError, has_quota: bool, started: Instant, now: Instant) {
        self.open_calls -= 1;
        self.backoff.fail(started, now);
        if has_quota && error.reason == Reason::Throttled {
            self.next_within_quota.get_or_insert(now);
        }
        if !error.is_transient() || self.backoff.steps() > BLIP_FAILURES {
            self.problem.set(error.problem(self.operation));
        }
    }

    pub fn end_pause(&mut self, now: Instant) {
        self.backoff.end_pause(now);
    }

    pub fn open_calls(&self) -> usize {
        self.open_calls
    }

    pub fn last_call_failed(&self) -> bool {
        self.backoff.is_active()
    }

    /// Whether a retry has failed too. One stray error is part of normal life.
    pub fn is_failing(&self) -> bool {
        self.backoff.steps() > 1
    }

    pub fn is_at_quota(&self, now: Instant) -> bool {
        self.next_within_quota.is_some_and(|next| now < next + QUOTA_GAP)
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problem.get()
    }

    pub fn wakeups(&self) -> [Option<Instant>; 2] {
        [self.backoff.ends(), self.next_within_quota]
    }
}
