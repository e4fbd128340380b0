//! What is wrong with one part of the poller, for status. Its start and its end are each logged once.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use crate::report::Problem;

/// This many failures in a row are a blip, and are not reported.
pub const BLIP_FAILURES: u32 = 3;

#[derive(Default)]
pub struct CurrentProblem(Option<Problem>);

impl CurrentProblem {
    pub fn set(&mut self, problem: Problem) {
        if self.0.as_ref().is_some_and(|known| known.reason != problem.reason) {
            self.0 = None;
        }
        self.update(problem);
    }

    /// Like `set`, but a change of reason is not logged, for parts whose reason can change with every call.
    pub fn update(&mut self, problem: Problem) {
        if self.0.is_none() {
            warn!(reason = %problem.reason, "{problem}");
        }
        self.0 = Some(problem);
    }

    pub fn clear(&mut self) {
        if let Some(problem) = self.0.take() {
            info!(reason = %problem.reason, "recovered");
        }
    }

    pub fn set_or_clear(&mut self, problem: Option<Problem>) {
        match problem {
            Some(problem) => self.set(problem),
            None => self.clear(),
        }
    }

    pub fn get(&self) -> Option<&Problem> {
        self.0.as_ref()
    }
}

/// A problem with single messages, which other calls say nothing about. It is shown for a while after it was last seen.
#[derive(Default)]
pub struct RecentProblem {
    problem: CurrentProblem,
    until: Option<Instant>,
}

impl RecentProblem {
    const LASTS: Duration = Duration::from_mins(5);

    pub fn set(&mut self, problem: Problem, now: Instant) {
        self.until = Some(now + Self::LASTS);
        self.problem.set(problem);
    }

    pub fn clear(&mut self) {
        self.problem.clear();
    }

    pub fn get(&mut self, now: Instant) -> Option<&Problem> {
        if self.until.take_if(|until| now >= *until).is_some() {
            self.problem.clear();
        }
        self.problem.get()
    }
}
