//! Spaces calls out while the function refuses most of them.
//!
//! A score rises with each refusal and falls with each call that is taken. Above zero it sets a gap
//! between calls, which settles where about three calls in five are refused. A function with a rate
//! limit or with busy workers is then offered a little more than it takes, and so is never idle.
//! Refusals that are scattered over fewer calls than that keep the score below zero, and cost nothing.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::poller::meter::Rate;

/// What a call that is taken subtracts from the score. A refusal adds 1.
const CREDIT: f64 = 1.4;

/// A call that did not wait subtracts less, or busy workers would be sent more refusals than calls.
const UNPACED_CREDIT: f64 = 0.25;

/// What a refusal adds when refused batches pile up, so that the gap settles where few are refused.
const COSTLY_REFUSAL: f64 = 4.0;

/// Calls that were open together say much the same, so their refusals raise the score by this much at most.
const LARGEST_RISE: f64 = 4.0;

/// How far below zero the score can go, beside the credit for the calls that are open.
const SAVED_CREDIT: f64 = 8.0;

/// The gap at a score of zero, what each point multiplies it by, and its limit.
const SHORTEST_GAP_SECONDS: f64 = 0.0001;
const GAP_FACTOR: f64 = 1.2;
const LONGEST_GAP_SECONDS: f64 = 1.0;

/// After a refusal the function may be nearly ready, so the next call waits only this part of the gap.
const RETRY_PART_OF_GAP: f64 = 0.125;

/// While every call is refused, each waits half as long as that has lasted, up to this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

const REMEMBERED_REFUSALS: usize = 8;

/// Refusals that last as long as this many calls usually take are a break, such as the rest of a rate
/// limit's window. They stop raising the score, as a wide gap would waste the start of the next window.
const CALLS_MISSED_IN_A_BREAK: f64 = 4.0;
const TAKEN_MEMORY_SECONDS: f64 = 3.0;

/// Just after a refusal, calls start at no more than this many a second above twice the recent rate.
const FASTEST_VOLLEY: f64 = 2000.0;

const TIMER_LATENESS: Duration = Duration::from_millis(1);

/// What a call carries from its start to its refusal.
#[derive(Clone, Copy)]
pub struct Start {
    other_calls: usize,
    credit: f64,
    score: f64,
    at: Instant,
}

fn score_for(gap_seconds: f64) -> f64 {
    (gap_seconds / SHORTEST_GAP_SECONDS).log(GAP_FACTOR)
}

pub struct Pacer {
    score: f64,
    next_start: Option<Instant>,
    /// How many other calls were open when each recently refused call started. Calls that were
    /// refused together have one entry, the fewest.
    refused_at: VecDeque<usize>,
    /// The time since which every call has been refused.
    refusing_since: Option<Instant>,
    taken: Rate,
    last_refusal: Option<Instant>,
    starts_since_refusal: u32,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        let (next_start, refused_at, refusing_since, last_refusal) = Default::default();
        Self {
            score: 0.0,
            next_start,
            refused_at,
            refusing_since,
            taken: Rate::new(now),
            last_refusal,
            starts_since_refusal: 0,
        }
    }

    fn is_pacing(&self) -> bool {
        self.score > 0.0
    }

    /// The function has lately refused nothing while fewer calls than this were open, so those need not wait.
    fn unpaced_calls(&self) -> usize {
        self.refused_at.iter().copied().min().unwrap_or_default()
    }

    pub fn has_refused_lately(&self, now: Instant) -> bool {
        self.last_refusal.is_some_and(|last| now < last + LONGEST_PAUSE)
    }

    /// How many more calls are worth having messages for. Soon after a refusal, that is about twice those open.
    pub fn likely_starts(&self, open_calls: usize, now: Instant) -> usize {
        let unpaced = self.unpaced_calls().saturating_sub(open_calls);
        if self.is_pacing() {
            unpaced.max(1)
        } else if self.has_refused_lately(now) {
            unpaced.max(2 * open_calls + 2)
        } else {
            usize::MAX
        }
    }

    pub fn allows(&self, open_calls: usize, now: Instant) -> bool {
        self.next_start.is_none_or(|next| now >= next) || open_calls < self.unpaced_calls()
    }

    /// A call counts as taken from its start, since a refusal comes soon and an answer may take hours.
    pub fn call_started(&mut self, other_calls: usize, now: Instant) -> Start {
        self.starts_since_refusal = self.starts_since_refusal.saturating_add(1);
        let score = self.score;
        if self.is_pacing() && other_calls < self.unpaced_calls() {
            self.score -= UNPACED_CREDIT;
            return Start { other_calls, credit: UNPACED_CREDIT, score, at: now };
        }
        self.score = (self.score - CREDIT).max(-SAVED_CREDIT - CREDIT * (other_calls + 1) as f64);
        // A timer that fires a little late must not widen the gaps.
        let slot = self.next_start.map_or(now, |due| due.max(now - TIMER_LATENESS).min(now));
        let mut gap = if self.is_pacing() { self.gap_seconds() } else { 0.0 };
        // Each start narrows the gap, so with no floor hundreds could start before any refusal is back.
        if self.has_refused_lately(now) {
            gap = gap.max(1.0 / (2.0 * self.taken.get(TAKEN_MEMORY_SECONDS, now) + FASTEST_VOLLEY));
        }
        self.next_start = Some(slot + Duration::from_secs_f64(gap));
        Start { other_calls, credit: CREDIT, score, at: now }
    }

    /// Notes the end of a call that was not refused.
    pub fn call_finished(&mut self, now: Instant) {
        self.taken.add(1, TAKEN_MEMORY_SECONDS, now);
    }

    /// `is_costly` says that many refused batches are already waiting for their `Retry-After`.
    pub fn call_refused(&mut self, start: Start, is_costly: bool, now: Instant) {
        let starts = std::mem::take(&mut self.starts_since_refusal);
        let previous_refusal = self.last_refusal.replace(now);
        self.note_load(start.other_calls, previous_refusal.is_none_or(|previous| start.at >= previous && starts > 0));

        // Of two or more calls since the last refusal, another may have been taken.
        if starts > 1 {
            self.refusing_since = None;
        }
        let lasted = now - *self.refusing_since.get_or_insert(now);
        let missed_calls = lasted.as_secs_f64() * self.taken.get(TAKEN_MEMORY_SECONDS, now);
        let penalty = if missed_calls > CALLS_MISSED_IN_A_BREAK {
            0.0
        } else if is_costly && self.is_pacing() && lasted.is_zero() {
            COSTLY_REFUSAL
        } else {
            1.0
        };

        // With a gap shorter than a timer can keep, calls still start together. So the score may always rise past that gap.
        let most = start.score.max(score_for(TIMER_LATENESS.as_secs_f64())) + LARGEST_RISE;
        let most = most.min(score_for(LONGEST_GAP_SECONDS) + CREDIT);
        self.score = (self.score + start.credit + penalty).min(most).max(self.score);
        if self.is_pacing() {
            let retry = Duration::from_secs_f64(self.gap_seconds() * RETRY_PART_OF_GAP);
            self.next_start = Some(now + retry.max((lasted / 2).min(LONGEST_PAUSE)));
        }
    }

    fn note_load(&mut self, other_calls: usize, is_new_volley: bool) {
        match self.refused_at.back_mut() {
            Some(fewest) if !is_new_volley => *fewest = other_calls.min(*fewest),
            _ => self.refused_at.push_back(other_calls),
        }
        if self.refused_at.len() > REMEMBERED_REFUSALS {
            self.refused_at.pop_front();
        }
    }

    /// Takes back the start of a call whose refusal was about its messages, and not about the function.
    pub fn call_disregarded(&mut self, start: Start) {
        self.score += start.credit;
        self.next_start = None;
    }

    pub fn hold_until(&mut self, time: Instant) {
        self.next_start = self.next_start.max(Some(time));
    }

    fn gap_seconds(&self) -> f64 {
        SHORTEST_GAP_SECONDS * GAP_FACTOR.powf(self.score)
    }

    pub fn wakeup(&self) -> Option<Instant> {
        self.next_start
    }
}
