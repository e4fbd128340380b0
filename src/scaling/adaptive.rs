//! Finds how many calls at once the function can use, even if it never refuses and only queues.
//!
//! The limit doubles while throughput grows with it. When it stops growing, the limit halves while
//! less does as well, and settles a little above the knee. From there it tries more now and then,
//! and tries less when calls have become slower.

use std::time::Duration;

use tokio::time::Instant;

use super::CALLS_PER_POLLER;
use super::sample::{Ending, Point, Sample, Ticket};

const FIRST_LIMIT: usize = 5;
/// Taken on trust after the first reply, if that many calls could queue without a timeout.
const TRUSTED_LIMIT: usize = 20;
/// The part of the timeout that a call may need, should a step add only to the function's queue.
const SAFE_PART_OF_TIMEOUT: f64 = 0.8;
const SMALL_GAIN: f64 = 1.15;
const ABOVE_KNEE: f64 = 1.25;
/// Calls that take this much longer than with no queue are reason to try less.
const QUEUEING: f64 = 1.7;
const TRY_MORE_AFTER: Duration = Duration::from_secs(10);
/// A limit that goes unused for this long is halved: the function may have shrunk since.
const FADES_AFTER: Duration = Duration::from_mins(1);
/// Calls a second, a fifth above the ramp of Lambda's provisioned mode.
const HEAD_START_RAMP: f64 = 20.0;

/// The most calls that a pod will ever open.
#[derive(Clone, Copy, Debug)]
pub struct Ceiling {
    pub calls: usize,
    /// Whether reaching it asks for more pods, which takes proof that the function keeps up.
    pub needs_proof: bool,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    AwaitingFirstReply,
    /// Nothing has been measured.
    Trusting,
    Raising {
        from: Point,
        limit: usize,
    },
    Lowering {
        from: Point,
        limit: usize,
    },
    Settled {
        since: Instant,
        slow_samples: u32,
        keeps_up: bool,
    },
}

pub struct AdaptiveLimit {
    limit: usize,
    ceiling: Ceiling,
    timeout_seconds: f64,
    phase: Phase,
    /// What a call is believed to take when it does not queue. It only ever prompts a test.
    unqueued_seconds: f64,
    sample: Sample,
    /// The calls that `minimumPollers` holds ready.
    ready_calls: usize,
    /// How far the ramp to `ready_calls` has come. It ends at the first sign of strain.
    head_start: Option<f64>,
    ticked: Instant,
    used: Instant,
}

impl AdaptiveLimit {
    /// `ready_pollers` is a minimum that the user has raised, or else 0.
    pub fn new(ceiling: Ceiling, ready_pollers: u32, timeout: Duration, now: Instant) -> Self {
        Self {
            limit: FIRST_LIMIT.min(ceiling.calls),
            ceiling,
            timeout_seconds: timeout.as_secs_f64(),
            phase: Phase::AwaitingFirstReply,
            unqueued_seconds: 0.0,
            sample: Sample::default(),
            ready_calls: (ready_pollers as usize * CALLS_PER_POLLER).min(ceiling.calls),
            head_start: Some(FIRST_LIMIT as f64),
            ticked: now,
            used: now,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The limit, unless the function is known to keep up with all that this pod can send.
    pub fn bound(&self) -> Option<usize> {
        let keeps_up = !self.ceiling.needs_proof || matches!(self.phase, Phase::Settled { keeps_up: true, .. });
        (self.limit < self.ceiling.calls || !keeps_up).then_some(self.limit)
    }

    /// Lets time pass. `is_pressed` says that messages are waiting for a slot.
    pub fn tick(&mut self, open_calls: usize, is_pressed: bool, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.ticked, now);
        if let Some(reached) = self.head_start.as_mut().filter(|_| is_pressed) {
            *reached = (*reached + HEAD_START_RAMP * elapsed.as_secs_f64()).min(self.ready_calls as f64);
            self.limit = self.limit.max(*reached as usize);
        }
        if open_calls * 2 > self.limit {
            self.used = now;
        } else if now >= self.used + FADES_AFTER {
            self.used = now;
            self.fade();
        }
    }

    fn fade(&mut self) {
        self.limit = (self.limit / 2).max(self.limit.min(TRUSTED_LIMIT.max(self.ready_calls)));
        self.head_start = Some(self.limit as f64);
        self.sample.restart();
        if !matches!(self.phase, Phase::AwaitingFirstReply) {
            self.phase = Phase::Trusting;
        }
    }

    /// `open_calls` includes this one.
    pub fn call_started(&mut self, open_calls: usize, now: Instant) -> Option<Ticket> {
        if open_calls * 2 > self.limit {
            self.used = now;
        }
        self.sample.admit(open_calls, self.limit, now)
    }

    pub fn call_ended(&mut self, ticket: Option<Ticket>, ending: Ending, started: Instant, now: Instant) {
        match (ending, self.phase) {
            (Ending::Answered, Phase::AwaitingFirstReply) => {
                let first_seconds = (now - started).as_secs_f64();
                let safe = (SAFE_PART_OF_TIMEOUT * self.timeout_seconds / first_seconds) as usize;
                (self.phase, self.unqueued_seconds) = (Phase::Trusting, first_seconds);
                self.set_limit(safe.min(TRUSTED_LIMIT).max(self.limit));
            }
            (Ending::TimedOut, _) => (self.limit, self.head_start) = ((self.limit - 1).max(1), None),
            (Ending::Refused, _) => self.head_start = None,
            _ => {}
        }
        if let Some(point) = self.sample.end(ticket, ending, now) {
            self.learn(point, now);
        }
    }

    fn learn(&mut self, point: Point, now: Instant) {
        match self.phase {
            _ if point.is_timing_out => self.lower(point, now),
            Phase::AwaitingFirstReply => {}
            Phase::Trusting if self.limit < self.ceiling.calls => {
                // If calls take little longer than the very first one, none was queued.
                self.raise(point, if point.seconds < self.unqueued_seconds * 1.5 { 2.0 } else { 1.0 }, now);
            }
            Phase::Trusting if self.ceiling.needs_proof => self.lower(point, now),
            Phase::Trusting => self.settle(point.seconds, true, now),
            Phase::Raising { from, limit } => self.raised(from, limit, point, now),
            Phase::Lowering { from, limit } => self.lowered(from, limit, point, now),
            Phase::Settled { since, slow_samples, keeps_up } => {
                let slow_samples = if self.may_be_queueing(point) { slow_samples + 1 } else { 0 };
                self.phase = Phase::Settled { since, slow_samples, keeps_up };
                if slow_samples >= 2 {
                    self.lower(point, now);
                } else if slow_samples == 0
                    && now >= since + TRY_MORE_AFTER
                    && !(keeps_up && self.limit == self.ceiling.calls)
                {
                    self.raise(point, 1.0, now);
                }
            }
        }
    }

    fn may_be_queueing(&self, point: Point) -> bool {
        self.is_slow(point) && self.is_worth_lowering(point)
    }

    fn is_slow(&self, point: Point) -> bool {
        point.seconds > self.unqueued_seconds * QUEUEING
    }

    /// A few calls waiting do no harm, unless they come near their timeout. Too few would idle workers.
    fn is_worth_lowering(&self, point: Point) -> bool {
        self.limit > CALLS_PER_POLLER || (self.limit > 1 && point.seconds > self.timeout_seconds / 4.0)
    }

    /// Grows by up to double: as far as is safe, or by the `proven` factor if that is more.
    fn raise(&mut self, from: Point, proven: f64, now: Instant) {
        let safe = SAFE_PART_OF_TIMEOUT * self.timeout_seconds / from.longest_seconds;
        let limit = self.limit;
        self.set_limit(((limit as f64 * safe.max(proven).min(2.0)).round() as usize).max(2));
        if self.limit > limit {
            self.phase = Phase::Raising { from, limit };
        } else {
            // There is no safe step up. Less will show whether these calls queue.
            self.lower(from, now);
        }
    }

    fn raised(&mut self, from: Point, old_limit: usize, point: Point, now: Instant) {
        let (step, gain) = (point.concurrency / from.concurrency, point.gain_over(from));
        if gain - 1.0 >= (step - 1.0) / 2.0 {
            return match self.limit < self.ceiling.calls {
                true => self.raise(point, step * step, now),
                false => self.settle(point.seconds.min(from.seconds * ABOVE_KNEE), true, now),
            };
        }
        // A gain that is small, or made behind a queue, is more likely chance, and would add up over many tries.
        let limit =
            if gain > SMALL_GAIN && !self.is_slow(from) { (old_limit as f64 * gain) as usize } else { old_limit };
        self.head_start = None;
        self.set_limit(limit.min(self.limit));
        match self.may_be_queueing(from) {
            true => self.lower(from, now),
            false => self.settle(self.unqueued_seconds, false, now),
        }
    }

    fn lower(&mut self, from: Point, now: Instant) {
        let limit = self.limit;
        self.set_limit(limit.div_ceil(2));
        match self.limit < limit {
            true => self.phase = Phase::Lowering { from, limit },
            false => self.settle(from.seconds, false, now),
        }
    }

    fn lowered(&mut self, from: Point, old_limit: usize, point: Point, now: Instant) {
        if from.is_timing_out {
            return self.settle(point.seconds, false, now);
        }
        let gain = from.gain_over(point);
        if gain < SMALL_GAIN {
            self.head_start = None;
            return match self.is_worth_lowering(point) {
                true => self.lower(point, now),
                // Calls queue even here.
                false => self.settle(point.seconds / 2.0, false, now),
            };
        }
        // Here calls do not queue, so this is how many it takes to get the higher rate.
        let knee = point.concurrency * gain;
        let keeps_up = knee >= from.concurrency * 0.8;
        self.set_limit(if keeps_up { old_limit } else { ((knee * ABOVE_KNEE).ceil() as usize).min(old_limit) });
        match keeps_up && self.limit < self.ceiling.calls {
            true => self.raise(from, 1.5, now),
            false => self.settle(point.seconds, keeps_up, now),
        }
    }

    fn settle(&mut self, unqueued_seconds: f64, keeps_up: bool, now: Instant) {
        self.unqueued_seconds = unqueued_seconds;
        self.phase = Phase::Settled { since: now, slow_samples: 0, keeps_up };
    }

    fn set_limit(&mut self, limit: usize) {
        self.limit = limit.clamp(1, self.ceiling.calls);
        self.sample.restart();
    }
}
