//! The delay before a failed message's next try.

use std::time::Duration;

use fastrand::Rng;

use crate::api::spec::{Backoff, Jitter};
use crate::backoff::Curve;
use crate::queue::MAX_HIDDEN;
use crate::settings::RetryPolicy;

/// Even where the queue's visibility timeout is 0, so that a failing message cannot spin.
pub const SHORTEST_DELAY: Duration = Duration::from_secs(1);

/// `attempt` counts from 1.
pub fn delay(policy: RetryPolicy, attempt: u32, rng: &mut Rng) -> Duration {
    let (first, most) = (policy.initial_delay, policy.maximum_delay);
    let whole = match policy.backoff {
        Backoff::Exponential => Curve { first, factor: 2, most }.exact_pause(attempt.saturating_sub(1)),
        Backoff::Linear => first.saturating_mul(attempt).min(most),
        Backoff::Fixed => first.min(most),
    };
    let part = match policy.jitter {
        Jitter::Full => rng.f64(),
        Jitter::Half => (1.0 + rng.f64()) / 2.0,
        Jitter::None => 1.0,
    };
    as_visibility(whole.mul_f64(part))
}

/// SQS counts in whole seconds.
pub fn as_visibility(delay: Duration) -> Duration {
    Duration::from_secs_f64(delay.clamp(SHORTEST_DELAY, MAX_HIDDEN).as_secs_f64().ceil())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_spreads_over_its_range_and_no_attempt_overflows() {
        let (initial_delay, maximum_delay) = (Duration::from_secs(5), Duration::from_secs(100));
        for (jitter, range) in [(Jitter::Full, (1, 100)), (Jitter::Half, (51, 100)), (Jitter::None, (100, 100))] {
            let policy = RetryPolicy { backoff: Backoff::Exponential, initial_delay, maximum_delay, jitter };
            let mut rng = Rng::with_seed(1);
            let mut delays: Vec<_> = (0..2000).map(|n| delay(policy, u32::MAX - n, &mut rng).as_secs()).collect();
            delays.sort_unstable();
            assert_eq!((delays[0], delays[1999]), range);
        }
    }
}
