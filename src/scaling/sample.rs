//! Measures the function's throughput at one concurrency, by Little's law.
//!
//! Counting completions would mix in calls that began under the previous limit. Instead each call
//! brings the number open at its start and its duration, and the ratio of their sums is the rate.

use std::time::Duration;

use tokio::time::Instant;

const FEWEST_CALLS: usize = 100;
const LONGEST_ADMISSION: Duration = Duration::from_secs(10);

/// The last tenth of the calls is waited for this many mean durations, or seconds if that is less.
const PATIENCE: (f64, f64) = (20.0, 10.0);

/// What a call carries from its start to its end.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    sample: u64,
    position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Answered,
    TimedOut,
    // The durations of these two say nothing of the function's capacity.
    Refused,
    Error,
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub concurrency: f64,
    pub seconds: f64,
    /// A few very long calls do not move it.
    median_seconds: f64,
    pub longest_seconds: f64,
    /// Whether more calls timed out than a stray poison message explains.
    pub is_timing_out: bool,
}

impl Point {
    /// How many times the throughput of a point of lower concurrency this one has. A queue slows
    /// every call, so it shows in both the mean and the median; chance rarely does.
    pub fn gain_over(self, lower: Self) -> f64 {
        let speed = (lower.seconds / self.seconds).max(lower.median_seconds / self.median_seconds);
        self.concurrency / lower.concurrency * speed
    }
}

struct Call {
    started: Instant,
    open_calls: usize,
    ended: Option<(Ending, Instant)>,
}

#[derive(Default)]
pub struct Sample {
    number: u64,
    calls: Vec<Call>,
    /// The calls started since the first was admitted.
    offered: usize,
    closed: Option<Instant>,
    ended: usize,
    ended_seconds: f64,
}

impl Sample {
    pub fn restart(&mut self) {
        *self = Self { number: self.number + 1, ..Self::default() };
    }

    /// Only calls that start near the limit tell what the limit does.
    pub fn admit(&mut self, open_calls: usize, limit: usize, now: Instant) -> Option<Ticket> {
        self.offered += usize::from(!self.calls.is_empty());
        if self.closed.is_some() || open_calls * 4 < limit * 3 {
            return None;
        }
        self.calls.push(Call { started: now, open_calls, ended: None });
        let is_large = self.offered >= FEWEST_CALLS.max(limit / 2) && self.calls.len() >= FEWEST_CALLS / 4;
        let is_old = now >= self.calls[0].started + LONGEST_ADMISSION && self.calls.len() >= (limit / 4).max(4);
        self.closed = (is_large || is_old).then_some(now);
        Some(Ticket { sample: self.number, position: self.calls.len() - 1 })
    }

    /// Notes the end of any call, and gives the result if the sample is now complete.
    pub fn end(&mut self, ticket: Option<Ticket>, ending: Ending, now: Instant) -> Option<Point> {
        let own = ticket.filter(|ticket| ticket.sample == self.number);
        if let Some(call) = own.and_then(|ticket| self.calls.get_mut(ticket.position)) {
            call.ended = Some((ending, now));
            self.ended += 1;
            self.ended_seconds += (now - call.started).as_secs_f64();
        }
        let patience = (PATIENCE.0 * self.ended_seconds / self.ended as f64).min(PATIENCE.1);
        let has_waited = (now - self.closed?).as_secs_f64() >= patience && self.ended * 10 >= self.calls.len() * 9;
        if self.ended < self.calls.len() && !has_waited {
            return None;
        }
        let point = self.point(now);
        self.restart();
        point
    }

    /// Calls that are still open count at their age.
    fn point(&self, now: Instant) -> Option<Point> {
        let calls =
            || self.calls.iter().filter(|call| !matches!(call.ended, Some((Ending::Refused | Ending::Error, _))));
        let count = calls().count();
        let mean = |value: &dyn Fn(&Call) -> f64| calls().map(value).sum::<f64>() / count as f64;
        let seconds = |call: &Call| (call.ended.map_or(now, |(_, at)| at) - call.started).as_secs_f64().max(1e-6);
        let timeouts = calls().filter(|call| matches!(call.ended, Some((Ending::TimedOut, _)))).count();
        let mut durations: Vec<_> = calls().map(seconds).collect();
        durations.sort_by(f64::total_cmp);
        Some(Point {
            concurrency: mean(&|call| call.open_calls as f64),
            seconds: mean(&seconds),
            median_seconds: *durations.get(count / 2)?,
            longest_seconds: *durations.last()?,
            is_timing_out: timeouts > 1 && timeouts * 10 > count,
        })
    }
}
