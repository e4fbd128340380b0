//! The ways in which real SQS is less than ideal, as settings of an embedded queue.
//!
//! AWS documents that each of these happens, but not how often, so the shares here are our own choice.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::SqsError;
use crate::queue::{FIFO_CALLS_PER_SECOND, MAX_BATCH, MAX_IN_FLIGHT, Operation};

/// A slow call takes up to this many round trips longer.
const LONGEST_TAIL: f64 = 10.0;

/// How often the counts are noted, for readings that lag.
const COUNTS_NOTED_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Behaviour {
    /// Seeds every random choice.
    pub seed: u64,
    /// The most messages that a receive returns is drawn from this range, however many are waiting.
    pub fill: RangeInclusive<usize>,
    pub round_trip: Duration,
    /// The share of calls that take up to ten round trips longer.
    pub slow_share: f64,
    /// A standard queue gives out any of this many oldest messages.
    pub order_window: usize,
    /// How old the counts in `GetQueueAttributes` are.
    pub count_lag: Duration,
    /// With this many messages in flight, receives return nothing.
    pub in_flight_limit: usize,
    /// The calls a second that a FIFO queue allows for each action, unless it is in high-throughput mode.
    pub fifo_quota: Option<usize>,
}

impl Behaviour {
    /// Instant, in order and exact. A new queue starts like this.
    pub const IDEAL: Self = Self {
        seed: 0,
        fill: MAX_BATCH..=MAX_BATCH,
        round_trip: Duration::ZERO,
        slow_share: 0.0,
        order_window: 1,
        count_lag: Duration::ZERO,
        in_flight_limit: usize::MAX,
        fifo_quota: None,
    };

    pub const REALISTIC: Self = Self {
        seed: 0,
        fill: 1..=MAX_BATCH,
        round_trip: Duration::from_millis(20),
        slow_share: 0.02,
        order_window: 20,
        count_lag: Duration::from_secs(30),
        in_flight_limit: MAX_IN_FLIGHT,
        fifo_quota: Some(FIFO_CALLS_PER_SECOND),
    };

    pub fn mean_fill(&self) -> f64 {
        (self.fill.start() + self.fill.end()) as f64 / 2.0
    }

    pub fn mean_round_trip(&self) -> Duration {
        self.round_trip.mul_f64(1.0 + self.slow_share * LONGEST_TAIL / 2.0)
    }
}

/// A [`Behaviour`], and what a queue must remember to act it out.
pub(super) struct Imperfections {
    pub behaviour: Behaviour,
    pub rng: Rng,
    /// For each [`Operation`], when its calls of the last second were made.
    recent_calls: [VecDeque<Instant>; Operation::ALL.len()],
    past_counts: VecDeque<(Instant, [u64; 3])>,
}

impl Imperfections {
    pub fn new(behaviour: Behaviour) -> Self {
        let (recent_calls, past_counts) = Default::default();
        Self { rng: Rng::with_seed(behaviour.seed), behaviour, recent_calls, past_counts }
    }

    /// How long a request takes to arrive, and how long its reply.
    pub fn travel_times(&mut self) -> [Duration; 2] {
        let round_trip = self.behaviour.round_trip;
        // Timers count whole milliseconds, so halving 3 ms must not give two waits of 2 ms.
        let there = Duration::from_millis(round_trip.as_millis() as u64 / 2);
        let mut times = [there, round_trip - there];
        if self.rng.f64() < self.behaviour.slow_share {
            times[self.rng.usize(..2)] += round_trip.mul_f64(self.rng.f64() * LONGEST_TAIL);
        }
        times
    }

    pub fn spend_fifo_quota(&mut self, operation: Operation, now: Instant) -> Result<(), SqsError> {
        let Some(quota) = self.behaviour.fifo_quota else { return Ok(()) };
        let calls = &mut self.recent_calls[operation as usize];
        while calls.pop_front_if(|made| *made + Duration::from_secs(1) <= now).is_some() {}
        if calls.len() >= quota {
            return Err(SqsError::new("RequestThrottled", "Request is throttled."));
        }
        calls.push_back(now);
        Ok(())
    }

    /// Takes in the true counts, and gives those of `count_lag` ago.
    pub fn lagging_counts(&mut self, counts: [u64; 3], now: Instant) -> [u64; 3] {
        if self.past_counts.back().is_none_or(|(noted, _)| now >= *noted + COUNTS_NOTED_EVERY) {
            self.past_counts.push_back((now, counts));
        }
        while self.past_counts.pop_front_if(|(noted, _)| *noted + self.behaviour.count_lag <= now).is_some() {}
        self.past_counts.front().map_or(counts, |(_, past)| *past)
    }
}
