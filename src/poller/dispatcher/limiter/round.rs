//! Measures how long calls take at one concurrency.
//!
//! A round follows a set of calls from start to end. Counting completions instead would mix in
//! calls that began under the previous limit.

use std::time::Duration;

use tokio::time::Instant;

/// A full round has this many calls. Once it has lasted `LONG_ROUND`, the smaller number is enough.
const FULL_ROUND_CALLS: usize = 100;
const FEWEST_ROUND_CALLS: usize = 16;
const LONG_ROUND: Duration = Duration::from_secs(5);

/// A probe may cost throughput, so it settles for the smaller number sooner.
const LONG_PROBE_ROUND: Duration = Duration::from_millis(250);

/// Calls of under a millisecond would fill a round within one hiccup of the machine.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);

/// A call still open after this many mean durations is left out, so that one that hangs holds up no decision.
const PATIENCE: f64 = 3.0;

/// Below this many calls, their spread is taken to be as large as their mean.
const CALLS_TO_TRUST_SPREAD: usize = 10;

/// What a call carries from its start to its end.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The round that the call counts in, if any.
    round: Option<u64>,
    /// The calls open at its start, itself included.
    pub open_calls: usize,
    messages: usize,
}

/// The result of a round. Only answered calls count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub calls: usize,
    /// The mean and the most calls that were open.
    pub concurrency: f64,
    pub most_open: usize,
    /// The mean number of messages in a call.
    pub fill: f64,
    /// The mean, the least and the most that a call took.
    pub seconds: f64,
    pub shortest_seconds: f64,
    pub longest_seconds: f64,
    /// What the last call to end took.
    pub last_seconds: f64,
    /// The true mean is very likely below this.
    pub seconds_at_most: f64,
}

impl Point {
    /// Calls a second, by Little's law. Calls that start in a burst each see few others open, and
    /// then the last of them gives the better estimate.
    pub fn throughput(self) -> f64 {
        (self.concurrency / self.seconds).max(self.most_open as f64 / self.longest_seconds.max(self.seconds))
    }

    pub fn is_reliable(self) -> bool {
        self.calls >= CALLS_TO_TRUST_SPREAD
    }
}

#[derive(Clone, Copy, Default)]
pub enum Length {
    /// A round for growing the limit, for which it is enough to have seen most of the slots used.
    #[default]
    Quick,
    Probe,
    Full,
}

#[derive(Default)]
pub struct Round {
    number: u64,
    length: Length,
    opened: Option<Instant>,
    closed: Option<Instant>,
    admitted: usize,
    ended: usize,
    /// Sums over the answered calls, and their extremes.
    sums: Point,
    squared_seconds: f64,
}

impl Round {
    pub fn restart(&mut self, length: Length) {
        *self = Self { number: self.number + 1, length, ..Self::default() };
    }

    /// `open_calls` includes this one.
    pub fn admit(&mut self, messages: usize, open_calls: usize, limit: usize, now: Instant) -> Ticket {
        if self.closed.is_some() {
            return Ticket { round: None, open_calls, messages };
        }
        self.opened.get_or_insert(now);
        self.admitted += 1;
        self.close_if_enough(limit, now);
        Ticket { round: Some(self.number), open_calls, messages }
    }

    fn close_if_enough(&mut self, limit: usize, now: Instant) {
        let Some(age) = self.opened.map(|opened| now - opened) else { return };
        let has_spanned_the_slots = self.admitted * 4 >= limit * 3 || self.ended * 2 >= self.admitted;
        let is_full = self.admitted >= FULL_ROUND_CALLS && age >= SHORTEST_ROUND;
        let has_enough_calls = match self.length {
            Length::Quick => self.admitted >= 2,
            Length::Probe => is_full || (self.admitted >= FEWEST_ROUND_CALLS && age >= LONG_PROBE_ROUND),
            Length::Full => is_full || (self.admitted >= FEWEST_ROUND_CALLS && age >= LONG_ROUND),
        };
        if has_spanned_the_slots && has_enough_calls {
            self.closed.get_or_insert(now);
        }
    }

    /// Notes the end of a call. `answered_in` is absent if it was refused, failed or timed out.
    pub fn end(&mut self, ticket: Ticket, answered_in: Option<Duration>, limit: usize, now: Instant) {
        if ticket.round != Some(self.number) {
            return;
        }
        self.ended += 1;
        self.close_if_enough(limit, now);
        let Some(seconds) = answered_in.map(|duration| duration.as_secs_f64().max(1e-6)) else { return };
        let sums = &mut self.sums;
        sums.shortest_seconds = if sums.calls == 0 { seconds } else { sums.shortest_seconds.min(seconds) };
        sums.longest_seconds = sums.longest_seconds.max(seconds);
        sums.most_open = sums.most_open.max(ticket.open_calls);
        sums.last_seconds = seconds;
        sums.calls += 1;
        sums.fill += ticket.messages as f64;
        sums.concurrency += ticket.open_calls as f64;
        sums.seconds += seconds;
        self.squared_seconds += seconds * seconds;
    }

    /// The result, once the round is complete. A round with no answer just starts again.
    pub fn result(&mut self, now: Instant) -> Option<Point> {
        let closed = self.closed?;
        let count = self.sums.calls as f64;
        // The short calls end first, so the time of those that are still open must count too.
        let waited = (now - closed).as_secs_f64();
        let counted = waited.min(PATIENCE * self.sums.longest_seconds);
        let seconds = (self.sums.seconds + (self.admitted - self.ended) as f64 * counted) / count;
        let has_waited = self.sums.calls * 2 >= self.admitted && waited >= PATIENCE * seconds;
        if self.ended < self.admitted && !has_waited {
            return None;
        }
        if self.sums.calls == 0 {
            self.restart(self.length);
            return None;
        }
        let measured_spread = (self.squared_seconds / count - (self.sums.seconds / count).powi(2)).max(0.0).sqrt();
        let spread = if self.sums.calls >= CALLS_TO_TRUST_SPREAD { measured_spread } else { seconds };
        let seconds_at_most = seconds + 2.0 * spread / count.sqrt();
        let (concurrency, fill) = (self.sums.concurrency / count, self.sums.fill / count);
        Some(Point { concurrency, fill, seconds, seconds_at_most, ..self.sums })
    }
}
