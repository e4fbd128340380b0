//! Whether the function is healthy, refusing or failing.
//!
//! Every receive spends one of a message's tries. So while the function is not healthy, new messages
//! are only *probes*: one now and then, to see whether it has recovered or only the old ones offend.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::api::{Problem, Reason};
use crate::poller::backoff::{Backoff, Curve};
use crate::poller::problem::CurrentProblem;

/// Refusals and errors come back sooner than answers. So a run of them counts only when it is longer
/// than the calls that are open, by this many.
const REFUSALS_IN_A_RUN: usize = 3;
const FAILURES_IN_A_RUN: usize = 10;

/// Refused batches are retried too, so new messages can be rare.
const REFUSING_PROBES: Curve = Curve { first: Duration::from_millis(10), factor: 2, most: Duration::from_secs(30) };

/// Here only a new message can show that the function has recovered.
const FAILING_PROBES: Curve = Curve { first: Duration::from_millis(100), factor: 2, most: Duration::from_secs(3) };

/// A function that is merely busy takes a call within this time.
const OUTAGE_AFTER: Duration = Duration::from_secs(5);

/// A failed call is reported for this long once calls succeed again, so that status does not flap.
const CALM_AFTER_SUCCESS: Duration = Duration::from_secs(15);
/// And for this long if no call follows at all.
const CALM_WHEN_IDLE: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Healthy,
    Refusing,
    Failing,
}

/// The refusals since the function last finished a call.
struct Refusals {
    since: Instant,
    count: usize,
    latest: Problem,
    /// The calls that the function was working on at the latest one.
    other_calls: usize,
}

pub struct Health {
    refusals: Option<Refusals>,
    refusing_probes: Backoff,
    /// Calls that failed whole since any message succeeded.
    failures: usize,
    /// Active while the function is failing.
    failing_probes: Backoff,
    problem: CurrentProblem,
    last_problem: Option<Instant>,
    succeeded_since: bool,
}

impl Health {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            refusals: None,
            refusing_probes: Backoff::new(REFUSING_PROBES, rng),
            failures: 0,
            failing_probes: Backoff::new(FAILING_PROBES, rng),
            problem: CurrentProblem::default(),
            last_problem: None,
            succeeded_since: false,
        }
    }

    pub fn condition(&self) -> Condition {
        if self.refusals.as_ref().is_some_and(|run| run.count >= run.other_calls + REFUSALS_IN_A_RUN) {
            Condition::Refusing
        } else if self.failing_probes.is_active() {
            Condition::Failing
        } else {
            Condition::Healthy
        }
    }

    pub fn is_unreachable(&self) -> bool {
        self.refusals.as_ref().is_some_and(|run| run.latest.reason == Reason::TargetUnreachable)
    }

    /// Whether the function has for some time taken nothing, and is working on nothing of ours.
    pub fn is_down(&self, now: Instant) -> bool {
        self.refusals.as_ref().is_some_and(|run| run.other_calls == 0 && now >= run.since + OUTAGE_AFTER)
    }

    pub fn refused_with_no_call_open(&self) -> bool {
        self.refusals.as_ref().is_some_and(|run| run.other_calls == 0)
    }

    pub fn is_probe_due(&self, now: Instant) -> bool {
        match self.condition() {
            Condition::Healthy => false,
            Condition::Refusing => self.refusing_probes.allows(now),
            Condition::Failing => self.failing_probes.allows(now),
        }
    }

    /// Notes a call with messages that have not been refused.
    pub fn new_batch_started(&mut self, now: Instant) {
        match self.condition() {
            Condition::Healthy => {}
            Condition::Refusing => self.refusing_probes.step(now),
            Condition::Failing => self.failing_probes.step(now),
        }
    }

    pub fn refused(&mut self, problem: Problem, other_calls: usize, now: Instant) {
        let (since, count) = self.refusals.as_ref().map_or((now, 0), |run| (run.since, run.count));
        if problem.reason == Reason::TargetUnreachable {
            self.note_problem(problem.clone(), now);
        }
        self.refusals = Some(Refusals { since, count: count + 1, latest: problem, other_calls });
    }

    /// Some message of a call succeeded.
    pub fn succeeded(&mut self) {
        self.end_refusals();
        self.failures = 0;
        self.failing_probes.reset();
        self.succeeded_since = true;
    }

    /// A whole call failed. With no `problem`, its reply listed every message.
    pub fn failed(&mut self, problem: Option<Problem>, had_new_messages: bool, other_calls: usize, now: Instant) {
        self.end_refusals();
        // Messages that have failed before say nothing about the function.
        self.failures += usize::from(had_new_messages);
        if self.failures >= other_calls + FAILURES_IN_A_RUN && !self.failing_probes.is_active() {
            self.failing_probes.step(now);
        }
        if let Some(problem) = problem {
            self.note_problem(problem, now);
        } else if self.failing_probes.is_active() {
            let message = "the function lists every message as failed; see its logs";
            self.note_problem(Problem::new(Reason::TargetFailing, message), now);
        }
    }

    fn end_refusals(&mut self) {
        self.refusals = None;
        self.refusing_probes.reset();
    }

    fn note_problem(&mut self, problem: Problem, now: Instant) {
        (self.last_problem, self.succeeded_since) = (Some(now), false);
        self.problem.update(problem);
    }

    /// Lets time pass. `may_be_refused` says that a refused batch is still waiting, or may be the one open call.
    pub fn tick(&mut self, may_be_refused: bool, now: Instant) {
        if !may_be_refused {
            self.end_refusals();
        }
        if let Some(run) = self.refusals.as_ref().filter(|_| self.is_down(now)) {
            self.note_problem(run.latest.clone(), now);
        }
        let calm = if self.succeeded_since { CALM_AFTER_SUCCESS } else { CALM_WHEN_IDLE };
        if self.last_problem.take_if(|failed| now >= *failed + calm).is_some() {
            self.problem.clear();
        }
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problem.get()
    }

    pub fn wakeups(&self) -> [Option<Instant>; 2] {
        [self.refusing_probes.ends(), self.failing_probes.ends()]
    }
}
