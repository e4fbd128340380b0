//! The function of a [`Case`], which notes the work that it does.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use sqs_bridge::report::{Problem, Reason};
use sqs_bridge::target::{Outcome, Target};
use tokio::time::{Instant, sleep_until};

use super::case::{Capacity, Case, Change, Noise, REFUSAL_TAKES};
use crate::function::{TokenBucket, busy, done, error, refusal};
use crate::world::millis;

/// A call that was taken.
pub struct Taken {
    pub arrived: Instant,
    /// When a worker was on it.
    pub served: Range<Instant>,
    pub messages: usize,
    pub succeeds: bool,
    /// Whether it took past the timeout although it does not hang.
    pub is_late: bool,
}

struct State {
    case: Case,
    rng: Rng,
    /// When the case's change begins and ends.
    spell: Range<Instant>,
    /// When each call that a worker has, or will have, ends.
    busy_until: Vec<Instant>,
    bucket: Option<TokenBucket>,
    taken: Vec<Taken>,
    recovers_at: Instant,
}

#[derive(Clone)]
pub struct Model(Arc<Mutex<State>>);

impl Model {
    pub fn new(case: &Case, spell: Range<Instant>) -> Self {
        let bucket = match case.capacity {
            Capacity::RateLimit { calls_per_second, burst, .. } => Some(TokenBucket::new(calls_per_second, burst)),
            _ => None,
        };
        let (rng, busy_until, taken) = (Rng::with_seed(!case.seed), Vec::new(), Vec::new());
        Self(Arc::new(Mutex::new(State {
            case: case.clone(),
            rng,
            recovers_at: spell.end,
            spell,
            busy_until,
            bucket,
            taken,
        })))
    }

    /// When the spell is over, and the calls that timed out in it have been worked off.
    pub fn recovers_at(&self) -> Instant {
        self.0.lock().recovers_at
    }

    pub fn take_calls(&self) -> Vec<Taken> {
        std::mem::take(&mut self.0.lock().taken)
    }
}

impl State {
    /// Gives when the reply is sent, and what it is.
    fn call(&mut self, messages: usize, now: Instant) -> (Instant, Outcome) {
        let (change, chance) = (self.case.change, self.rng.f64());
        let in_spell = self.spell.contains(&now);
        if matches!(self.case.noise, Noise::Refusals(share) if chance < share) || in_spell && change == Change::Refuses
        {
            return (now + REFUSAL_TAKES, busy());
        }
        let start = match self.find_worker(now) {
            Ok(start) => start,
            Err(retry_after) => return (now + REFUSAL_TAKES, refusal(Reason::TargetRefusing, retry_after)),
        };
        let hangs = matches!(self.case.noise, Noise::Hangs(share) if chance < share);
        let fails =
            matches!(self.case.noise, Noise::Errors(share) if chance < share) || in_spell && change == Change::Fails;
        let work = self.case.call_time.mul_f64(self.case.spread.draw(&mut self.rng));
        let end = if hangs { start + self.case.timeout } else { self.finish(start, work) };
        if matches!(self.case.capacity, Capacity::Queueing(_) | Capacity::Refusing(_)) {
            self.busy_until.insert(self.busy_until.partition_point(|other| *other > end), end);
        }
        let is_late = !hangs && end > now + self.case.timeout;
        if is_late && now < self.spell.end && !self.spell.is_empty() {
            self.recovers_at = self.recovers_at.max(end);
        }
        let succeeds = !(hangs || fails || is_late);
        self.taken.push(Taken { arrived: now, served: start..end, messages, succeeds, is_late });
        (if hangs { end + self.case.timeout } else { end }, if fails { error() } else { done() })
    }

    /// Gives when the work starts, or else the refusal's `Retry-After`.
    fn find_worker(&mut self, now: Instant) -> Result<Instant, Option<Duration>> {
        // The latest end comes first.
        while self.busy_until.pop_if(|end| *end <= now).is_some() {}
        match if now >= self.spell.start { self.case.final_capacity() } else { self.case.capacity } {
            Capacity::Queueing(workers) => Ok(self.busy_until.get(workers - 1).copied().unwrap_or(now)),
            Capacity::Refusing(workers) if self.busy_until.len() >= workers => Err(None),
            Capacity::RateLimit { retry_after, .. } if !self.bucket.as_mut().unwrap().take() => Err(retry_after),
            _ => Ok(now),
        }
    }

    /// When work that starts at `start` is done. A spell slows only the part that falls inside it.
    fn finish(&self, start: Instant, work: Duration) -> Instant {
        let speed = match self.case.change {
            Change::Slow(factor) => 1.0 / factor,
            Change::Stalls => 1e-6,
            _ => 1.0,
        };
        let before = work.min(self.spell.start - start);
        let during = (work - before).min((self.spell.end - start.max(self.spell.start)).mul_f64(speed));
        let takes = work - during + during.div_f64(speed);
        // Timers count whole milliseconds, and would always round up.
        start + millis((takes.as_secs_f64() * 1000.0).round() as u64)
    }
}

impl Target for Model {
    async fn refresh(&self) -> Result<(), Problem> {
        Ok(())
    }

    async fn call(&self, call: &sqs_bridge::target::Call) -> Outcome {
        let records = &call.records;
        let (reply_at, outcome) = self.0.lock().call(records.len(), Instant::now());
        sleep_until(reply_at).await;
        outcome
    }
}
