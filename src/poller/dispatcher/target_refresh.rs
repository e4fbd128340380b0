//! Has the target read its files before the first call, and every few seconds after that.

use std::time::Duration;

use tokio::time::Instant;

use crate::poller::problem::CurrentProblem;
use crate::report::Problem;

const EVERY: Duration = Duration::from_secs(5);

pub struct TargetRefresh {
    /// When the next refresh is due. It is absent while one is under way.
    next: Option<Instant>,
    is_ready: bool,
    has_been_ready: bool,
    problem: CurrentProblem,
}

impl TargetRefresh {
    pub fn new(now: Instant) -> Self {
        Self { next: Some(now), is_ready: false, has_been_ready: false, problem: CurrentProblem::default() }
    }

    pub fn take_if_due(&mut self, now: Instant) -> bool {
        self.next.take_if(|next| *next <= now).is_some()
    }

    pub fn done(&mut self, result: Result<(), Problem>, now: Instant) {
        (self.next, self.is_ready) = (Some(now + EVERY), result.is_ok());
        self.has_been_ready |= self.is_ready;
        self.problem.set_or_clear(result.err());
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Calls go on with what was last read, even while a refresh fails.
    pub fn has_been_ready(&self) -> bool {
        self.has_been_ready
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problem.get()
    }

    pub fn wakeup(&self) -> Option<Instant> {
        self.next
    }
}
