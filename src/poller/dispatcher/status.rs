//! What the dispatcher shows of itself, to the pipeline, in status and in gauges. Nothing here changes what it does.

use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatcher, FailureRun};
use crate::poller::protocol::CallId;
use crate::report::LimitedBy;
use crate::report::Problem;
use crate::scaling::{BACKLOG_SECONDS, Terms};

impl Dispatcher {
    pub fn open_calls(&self) -> usize {
        self.calls.len()
    }

    /// How many messages could go in a call now.
    pub fn ready(&self) -> usize {
        self.batcher.ready()
    }

    /// Whether the messages that are ready would keep the slots busy for this long.
    pub fn has_work_for(&self, time: Duration, now: Instant) -> bool {
        self.ready() as f64 > self.traffic.drain_rate(now) * time.as_secs_f64()
    }

    /// How long a call takes. It is not known until one has ended.
    pub fn call_time(&self) -> Option<Duration> {
        self.traffic.call_time()
    }

    pub fn successes_per_second(&self, now: Instant) -> f64 {
        self.traffic.successes_per_second(now)
    }

    pub fn events_per_second(&self, now: Instant) -> f64 {
        self.traffic.events_per_second(now)
    }

    pub fn terms(&self) -> Option<Terms> {
        self.traffic.terms(self.settings.batch_size)
    }

    /// How many calls the function is believed to take.
    pub fn concurrency_limit(&self) -> usize {
        self.limiter.concurrency_limit()
    }

    /// Whether every slot is in use, and more pollers would give more.
    pub fn is_short_of_pollers(&self) -> bool {
        let (slots, bound) = self.limiter.slots();
        bound == LimitedBy::Pollers && self.open_calls() >= slots
    }

    /// Whether the function refuses or fails everything, so that a low rate says nothing of demand.
    pub fn is_held_back(&self) -> bool {
        self.health.is_refusing() || self.failures.pace().is_some()
    }

    /// Whether a call with several messages has ever failed without saying which.
    pub fn fails_whole_batches(&self) -> bool {
        self.fails_whole_batches
    }

    pub fn failures(&self) -> &FailureRun {
        &self.failures
    }

    /// Whether a call that started after this one is open, or is about to start.
    pub fn has_work_after(&self, call: CallId) -> bool {
        self.ready() > 0 || self.retries.len() > 0 || self.calls.keys().any(|open| *open > call)
    }

    pub fn limited_by(&self, now: Instant) -> Option<LimitedBy> {
        let (slots, bound) = self.limiter.slots();
        if self.is_held_back() {
            Some(LimitedBy::Target)
        } else if self.open_calls() >= slots {
            Some(bound)
        } else {
            // Pollers that have just been added are no longer the limit.
            self.limiter.pressure(Duration::ZERO, now).filter(|cause| *cause != LimitedBy::Pollers || bound == *cause)
        }
    }

    /// Why the target cannot be set up.
    pub fn setup_problem(&self) -> Option<&Problem> {
        self.target.problem()
    }

    /// When the last of the open calls times out.
    pub fn latest_deadline(&self) -> Option<Instant> {
        self.calls.values().map(|call| call.deadline).max()
    }

    pub fn has_slots(&self) -> bool {
        self.limiter.slots().0 > 0
    }

    pub fn is_set_up(&self) -> bool {
        self.target.has_been_ready()
    }

    pub fn call_problem(&self) -> Option<&Problem> {
        self.health.problem()
    }

    pub fn set_gauges(&self, backlog: u64) {
        let (metrics, batch_size) = (&self.metrics, self.settings.batch_size);
        metrics.eps_per_poller.set(self.terms().map(Terms::eps_per_poller));
        metrics.open_calls.set(self.open_calls() as f64);
        metrics.slots.set(self.limiter.slots().0 as f64);
        let waiting_calls = self.retries.len() + self.ready().div_ceil(batch_size);
        metrics.wanted_calls.set((self.open_calls() + waiting_calls) as f64);
        let call_seconds = self.call_time().map_or(1.0, |time| time.as_secs_f64());
        metrics.backlog_calls.set(backlog as f64 / batch_size as f64 * (call_seconds / BACKLOG_SECONDS).min(1.0));
    }
}
