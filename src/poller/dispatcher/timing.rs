//! How early messages are asked for, and how long a batch that is not full waits for more.

use std::time::Duration;

use tokio::time::Instant;

/// Messages are asked for this many round trips before they are needed, as some receives are slow or short.
const ROUND_TRIPS_AHEAD: u32 = 3;

/// And this much earlier again, for the poller's own delays.
const SCHEDULING_MARGIN: Duration = Duration::from_millis(10);

/// Nothing is received ahead if waiting for it would idle a slot for less than this part of its time.
const TOLERATED_IDLENESS: f64 = 0.02;

/// A batch lingers for up to this part of a call's time when slots are scarce, and this part when they are not.
const LINGER_WHEN_BUSY: f64 = 0.5;
const LINGER_WHEN_IDLE: f64 = 0.01;

/// It stops once nothing has come for a few round trips, and for this part of that time.
const SILENT_PART_OF_LINGER: f64 = 0.05;

/// Timers cannot keep a shorter wait.
const SHORTEST_LINGER: Duration = Duration::from_millis(1);

fn lead_time(round_trip: Duration) -> Duration {
    round_trip * ROUND_TRIPS_AHEAD + SCHEDULING_MARGIN
}

/// How many messages to have on their way or in hand, beyond those for free slots. They are whole batches.
pub fn messages_ahead(per_second: f64, batch_size: usize, round_trip: Duration) -> usize {
    let batches = per_second * lead_time(round_trip).as_secs_f64() / batch_size as f64;
    if batches < TOLERATED_IDLENESS { 0 } else { batches.ceil() as usize * batch_size }
}

/// A call takes a slot however few messages it has, and SQS often gives them out a few at a time.
/// So a batch that is not full waits while more keep coming.
pub struct Linger {
    pub call_time: Duration,
    pub round_trip: Duration,
    pub are_slots_scarce: bool,
    /// Under a rate limit it is calls that are scarce, however short they are.
    pub are_calls_scarce: bool,
    /// When a call last had to wait for a slot. Until then, more messages may not have been asked for.
    pub last_held_back: Option<Instant>,
}

impl Linger {
    /// When a batch goes whose first and latest messages arrived at these times.
    pub fn ends(&self, oldest: Instant, newest: Instant) -> Instant {
        let mut longest =
            self.call_time.mul_f64(if self.are_slots_scarce { LINGER_WHEN_BUSY } else { LINGER_WHEN_IDLE });
        if self.are_calls_scarce {
            longest = longest.max(self.round_trip * ROUND_TRIPS_AHEAD);
        }
        if longest < SHORTEST_LINGER {
            return oldest;
        }
        let had_slot = self.last_held_back.unwrap_or(oldest);
        let silence = lead_time(self.round_trip).max(longest.mul_f64(SILENT_PART_OF_LINGER));
        (newest.max(had_slot) + silence).min(oldest.max(had_slot) + longest)
    }
}
