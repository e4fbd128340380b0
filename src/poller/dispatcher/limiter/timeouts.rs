//! Tells timeouts that load may have caused from those that it cannot have.
//!
//! A queue slows every call, so it shows in the answers before any call times out. If other calls
//! are being answered in good time, the one that timed out just hung, and that costs no capacity.

use std::time::Duration;

use super::round::Point;

/// With no answer at all, this many timeouts, or more than there are slots, are no longer bad luck.
const TIMEOUTS_IN_SILENCE: usize = 8;

/// Timeouts are remembered for this many rounds.
const REMEMBERED_ROUNDS: u32 = 30;

/// Calls have timed out, and were not replaced.
#[derive(Clone, Copy, Debug)]
pub struct Setback {
    pub limit_before: usize,
    /// Whether answers came later and later first, as they do behind a growing queue.
    pub may_be_overload: bool,
    /// The baseline before it.
    pub usual: Point,
}

pub struct Timeouts {
    timeout: Duration,
    is_last_answer_late: bool,
    since_last_answer: usize,
    setback: Option<Setback>,
    rounds_to_remember: u32,
}

impl Timeouts {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, is_last_answer_late: false, since_last_answer: 0, setback: None, rounds_to_remember: 0 }
    }

    pub fn answered(&mut self, took: Duration) {
        (self.is_last_answer_late, self.since_last_answer) = (took > self.timeout / 2, 0);
    }

    /// Gives whether the load should fall.
    pub fn timed_out(&mut self, limit: usize, usual: Point) -> bool {
        self.since_last_answer += 1;
        if !self.is_last_answer_late && self.since_last_answer <= limit.min(TIMEOUTS_IN_SILENCE) {
            return false;
        }
        self.setback.get_or_insert(Setback { limit_before: limit, may_be_overload: self.is_last_answer_late, usual });
        self.rounds_to_remember = REMEMBERED_ROUNDS;
        true
    }

    /// The latest setback, until the limit has been won back or cannot be.
    pub fn setback(&self) -> Option<Setback> {
        self.setback
    }

    pub fn end_setback(&mut self) {
        self.setback = None;
    }

    /// A whole round of calls was answered with no such timeout.
    pub fn round_passed(&mut self) {
        self.rounds_to_remember = self.rounds_to_remember.saturating_sub(1);
        if self.rounds_to_remember == 0 {
            self.end_setback();
        }
    }

    pub fn are_recent(&self) -> bool {
        self.rounds_to_remember > 0
    }
}
