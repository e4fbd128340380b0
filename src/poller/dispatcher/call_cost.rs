//! Learns how a call's time grows with its messages.
//!
//! Where slots are plentiful, batches leave half empty. If a call takes the same time whatever its size, the
//! same work would then fit in fewer pods. If each message adds its own time, it would not.

use std::time::Duration;

/// The fit follows about this many calls.
const MEMORY: f64 = 200.0;
const FEWEST_CALLS: f64 = 20.0;

/// Nothing is concluded about calls that are more than this many times the usual size.
const FURTHEST_GUESS: f64 = 10.0;

/// A straight line through recent calls, by least squares. Each field but `count` is a weighted mean.
#[derive(Default)]
pub struct CallCost {
    count: f64,
    size: f64,
    seconds: f64,
    size_variance: f64,
    seconds_variance: f64,
    covariance: f64,
}

impl CallCost {
    pub fn add(&mut self, messages: usize, took: Duration) {
        self.count = MEMORY.min(self.count + 1.0);
        let (size_gap, seconds_gap) = (messages as f64 - self.size, took.as_secs_f64() - self.seconds);
        let weight = 1.0 / self.count;
        self.size += weight * size_gap;
        self.seconds += weight * seconds_gap;
        self.size_variance = (1.0 - weight) * (self.size_variance + weight * size_gap * size_gap);
        self.seconds_variance = (1.0 - weight) * (self.seconds_variance + weight * seconds_gap * seconds_gap);
        self.covariance = (1.0 - weight) * (self.covariance + weight * size_gap * seconds_gap);
    }

    /// The share of today's call time that the same messages would take in full batches. It errs towards 1.
    pub fn share_in_full_batches(&self, batch_size: usize) -> f64 {
        let full = (batch_size as f64).min(self.size * FURTHEST_GUESS);
        if self.count < FEWEST_CALLS || self.size_variance < 1e-3 || self.size >= full || self.seconds <= 0.0 {
            return 1.0;
        }
        let slope = self.covariance / self.size_variance;
        let unexplained = (self.seconds_variance - slope * self.covariance).max(0.0);
        let standard_error = (unexplained / self.size_variance / self.count).sqrt();
        let full_seconds = self.seconds + (slope + 2.0 * standard_error).max(0.0) * (full - self.size);
        (full_seconds / full / (self.seconds / self.size)).min(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_that_is_spent_once_for_each_call_is_saved_by_full_batches() {
        for (each_call, each_message, expected) in [(1.0, 0.0, 0.2..0.3), (0.0, 0.5, 0.97..1.01), (1.0, 0.5, 0.6..0.75)]
        {
            let (mut cost, mut rng) = (CallCost::default(), fastrand::Rng::with_seed(1));
            for _ in 0..500 {
                let size = rng.usize(1..=3);
                let noise = 0.8 + 0.4 * rng.f64();
                cost.add(size, Duration::from_secs_f64((each_call + each_message * size as f64) * noise));
            }
            let share = cost.share_in_full_batches(10);
            assert!(expected.contains(&share), "{share} for {each_call} s a call and {each_message} s a message");
        }
    }
}
