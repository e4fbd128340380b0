//! What calls take when they do not queue, and the concurrency limit that follows from it.

use std::time::Duration;

use super::round::Point;

/// Calls may take this many times the baseline, and this much more.
const TOLERATED_SLOWDOWN: f64 = 2.5;
const TOLERATED_JITTER_SECONDS: f64 = 0.01;

/// Call times within this factor of each other count as the same.
pub const SAME_TIME: f64 = 1.25;

/// Calls that take this many times the baseline may be queueing.
pub const QUEUEING: f64 = 1.75;

/// This many calls harm no function, unless they come near their timeout.
pub const HARMLESS_CALLS: f64 = 16.0;

/// The most that one step multiplies the limit by.
pub const LARGEST_STEP: f64 = 4.0;

/// The part of the timeout that the slowest call may take, should a step add only to the function's queue.
const SAFE_PART_OF_TIMEOUT: f64 = 0.7;

/// Load that is unlikely to add any throughput gets only this part of that.
const CAUTION: f64 = 0.7;

/// Even near the timeout the limit is this far above the workers, so that they stay busy and can be seen to grow.
const LEAST_HEADROOM: f64 = 1.25;

/// How many times the load could grow before a call that now takes this long might time out.
pub fn safe_step(seconds: f64, timeout: Duration) -> f64 {
    SAFE_PART_OF_TIMEOUT * timeout.as_secs_f64() / seconds
}

/// A round in which calls are believed not to have queued.
#[derive(Clone, Copy, Debug)]
pub struct Baseline(pub Point);

impl Baseline {
    /// Whether a round's calls took over `factor` times as long.
    pub fn is_exceeded(self, seconds: f64, factor: f64) -> bool {
        seconds > factor * self.0.seconds_at_most + TOLERATED_JITTER_SECONDS / 2.0
    }

    /// Learns from a round. Gives whether that round is the new baseline.
    pub fn improve(&mut self, point: Point) -> bool {
        let is_slow = self.is_exceeded(point.seconds, QUEUEING);
        let Self(baseline) = self;
        // Of many small rounds, some are fast by luck.
        if !point.is_reliable() && point.calls <= baseline.calls {
            return false;
        }
        // Smaller batches may be faster for their size alone. Were they the baseline, full ones would seem to queue.
        let shrinkage = baseline.fill / point.fill;
        if shrinkage > SAME_TIME && point.seconds * shrinkage * SAME_TIME > baseline.seconds {
            return false;
        }
        if point.seconds_at_most < baseline.seconds_at_most {
            // Queueing only ever adds time, so a round that is faster is nearer the truth.
            baseline.seconds_at_most = point.seconds_at_most;
            if point.seconds < baseline.seconds {
                *baseline = point;
                return true;
            }
        } else if !is_slow && point.most_open <= baseline.most_open {
            // A slower round under no more load counts too, or the luckiest round of all would stand for ever.
            let raised = baseline.seconds_at_most.midpoint(point.seconds_at_most).min(baseline.seconds * QUEUEING);
            baseline.seconds_at_most = baseline.seconds_at_most.max(raised);
        }
        false
    }

    /// The limit that a round calls for: what its throughput needs at the tolerated call time, as far as is safe.
    pub fn limit_for(self, point: Point, timeout: Duration, has_timed_out: bool) -> f64 {
        let Self(baseline) = self;
        let tolerated_seconds = TOLERATED_SLOWDOWN * baseline.seconds_at_most + TOLERATED_JITTER_SECONDS;
        let wanted = (point.throughput() * tolerated_seconds).min(point.most_open as f64 * LARGEST_STEP);

        // The fewer the calls, the likelier that a longer one is still to come.
        let longest_seconds = point.longest_seconds * (1.0 + 4.0 / point.calls as f64);
        let mut safe = point.most_open as f64 * safe_step(longest_seconds, timeout);
        let harmless = HARMLESS_CALLS.min(safe * CAUTION);
        if point.seconds > baseline.seconds * QUEUEING {
            safe *= CAUTION;
        }
        wanted.max(harmless).min(safe.max(self.least_limit(point, timeout, has_timed_out)))
    }

    /// Calls that are near their timeout leave no safe step, and yet the limit must be able to grow.
    fn least_limit(self, point: Point, timeout: Duration, has_timed_out: bool) -> f64 {
        let Self(baseline) = self;
        let workers = point.throughput() * baseline.seconds.min(point.seconds);
        // A call that takes over half the timeout cannot wait for even one other.
        if has_timed_out && point.longest_seconds > timeout.as_secs_f64() / 2.0 {
            return (workers * LEAST_HEADROOM).floor();
        }
        let none_queued = point.longest_seconds < SAME_TIME * point.shortest_seconds.min(baseline.seconds);
        if none_queued {
            return 2.0 * point.most_open as f64;
        }
        // Twice as many calls as workers make each wait for about one other, whatever the slowest takes.
        let spare_seconds = SAFE_PART_OF_TIMEOUT * timeout.as_secs_f64() - point.longest_seconds;
        (workers * (1.0 + spare_seconds / (2.0 * point.seconds_at_most)).clamp(LEAST_HEADROOM, 2.0)).ceil()
    }
}
