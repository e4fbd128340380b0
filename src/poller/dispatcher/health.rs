//! Whether the function is refusing calls, and the problem that status shows for it.
//!
//! Every receive spends one of a message's tries. So while the function refuses, new messages
//! are only *probes*: one now and then, to see whether it has recovered or only the old ones offend.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::backoff::{Backoff, Curve};
use crate::poller::problem::CurrentProblem;
use crate::report::{Problem, Reason};

/// Refusals come back sooner than answers. So a run of them counts only when it is longer
/// than the calls that are open, by this many.
const REFUSALS_IN_A_RUN: usize = 3;

/// Refused batches are retried too, so new messages can be rare.
const REFUSING_PROBES: Curve = Curve { first: Duration::from_millis(10), factor: 2, most: Duration::from_secs(30) };

/// A function that is merely busy takes a call within this time.
const OUTAGE_AFTER: Duration = Duration::from_secs(5);

/// A failed call is reported for this long once calls succeed again, so that status does not flap.
const CALM_AFTER_SUCCESS: Duration = Duration::from_secs(15);
/// And for this long if no call follows at all.
const CALM_WHEN_IDLE: Duration = Duration::from_mins(5);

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
    problem: CurrentProblem,
    last_problem: Option<Instant>,
    succeeded_since: bool,
}

impl Health {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            refusals: None,
            refusing_probes: Backoff::new(REFUSING_PROBES, rng),
            problem: CurrentProblem::default(),
            last_problem: None,
            succeeded_since: false,
        }
    }

    pub fn is_refusing(&self) -> bool {
        self.refusals.as_ref().is_some_and(|run| run.count >= run.other_calls + REFUSALS_IN_A_RUN)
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
        self.is_refusing() && self.refusing_probes.allows(now)
    }

    /// Notes a call with messages that have not been refused.
    pub fn new_batch_started(&mut self, now: Instant) {
        if self.is_refusing() {
            self.refusing_probes.step(now);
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
        self.succeeded_since = true;
    }

    /// No message of a call succeeded. `problem` is what status is to show for that, if anything.
    pub fn failed(&mut self, problem: Option<Problem>, now: Instant) {
        self.end_refusals();
        if let Some(problem) = problem {
            self.note_problem(problem, now);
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

    pub fn wakeup(&self) -> Option<Instant> {
        self.refusing_probes.ends()
    }
}
