//! Remembers what is going wrong, for status, and logs each change once.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use crate::api::Problem;

/// A failed call is reported for this long once calls succeed again, so that status does not flap.
const CALM_AFTER_SUCCESS: Duration = Duration::from_secs(15);
/// And for this long if no call follows at all.
const CALM_WHEN_IDLE: Duration = Duration::from_mins(5);

/// The parts that can fail, the most fundamental first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Part {
    Describe,
    TargetSetup,
    Receive,
    Delete,
    DeadLetters,
    Calls,
    Visibility,
    DeadLetterSetup,
}

#[derive(Default)]
pub struct Health {
    problems: BTreeMap<Part, Problem>,
    last_failed_call: Option<Instant>,
    succeeded_since: bool,
    last_failed_letter: Option<Instant>,
}

impl Health {
    pub fn set(&mut self, part: Part, problem: Problem) {
        // Calls can fail in two ways by turns, thousands of times a second.
        let is_news =
            self.problems.get(&part).is_none_or(|known| known.reason != problem.reason && part != Part::Calls);
        if is_news {
            warn!(reason = %problem.reason, "{problem}");
        }
        self.problems.insert(part, problem);
    }

    pub fn clear(&mut self, part: Part) {
        if let Some(problem) = self.problems.remove(&part) {
            info!(reason = %problem.reason, "recovered");
        }
    }

    /// The problem of the first of `parts` that has one.
    pub fn first(&self, parts: &[Part]) -> Option<Problem> {
        parts.iter().find_map(|part| self.problems.get(part)).cloned()
    }

    pub fn call_failed(&mut self, problem: Problem, now: Instant) {
        (self.last_failed_call, self.succeeded_since) = (Some(now), false);
        self.set(Part::Calls, problem);
    }

    pub fn dead_letter_failed(&mut self, problem: Problem, now: Instant) {
        self.last_failed_letter = Some(now);
        self.set(Part::DeadLetters, problem);
    }

    pub fn set_or_clear(&mut self, part: Part, problem: Option<Problem>) {
        match problem {
            Some(problem) => self.set(part, problem),
            None => self.clear(part),
        }
    }

    pub fn call_succeeded(&mut self) {
        self.succeeded_since = true;
    }

    pub fn forget_old_failures(&mut self, now: Instant) {
        if self.last_failed_letter.take_if(|failed| now >= *failed + CALM_WHEN_IDLE).is_some() {
            self.clear(Part::DeadLetters);
        }
        let calm = if self.succeeded_since { CALM_AFTER_SUCCESS } else { CALM_WHEN_IDLE };
        if self.last_failed_call.take_if(|failed| now >= *failed + calm).is_some() {
            self.clear(Part::Calls);
        }
    }
}
