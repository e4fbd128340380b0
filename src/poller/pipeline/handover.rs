//! Keeps a binding's `limits` exact while one poller drains and its successor starts.
//!
//! Each poller uses only what the others' claims leave. A draining poller claims what it needs to finish:
//! its open calls, and calls for the messages that it holds or has asked for.

use std::time::Duration;

use tokio::time::Instant;

use crate::report::Claim;
use crate::scaling::RateLimit;
use crate::settings::Limits;

/// A poller that takes `messagesPerSecond` back waits this long, for its successor to hear of that and stop.
const NOTICE: Duration = Duration::from_secs(3);

/// What a draining poller has left to do.
#[derive(Clone, Copy)]
pub struct Remaining {
    pub open_calls: usize,
    pub coming_calls: usize,
}

#[derive(Default)]
pub struct Handover {
    /// What other pollers may be using.
    taken: Claim,
    /// The calls that this poller keeps for itself while it drains. The number never rises.
    kept_calls: Option<usize>,
    rate: Rate,
    /// Until then, the calls that another poller last started still count against `messagesPerSecond`.
    rate_is_spent_until: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Rate {
    #[default]
    Ours,
    GivenUp,
    OursFrom(Instant),
}

impl Handover {
    pub fn set_taken(&mut self, taken: Claim, now: Instant) {
        if self.taken.is_sending {
            self.rate_is_spent_until = Some(now + RateLimit::WINDOW);
        }
        self.taken = taken;
    }

    /// Gives up what a draining poller no longer needs.
    pub fn wind_down(&mut self, remaining: Remaining, now: Instant) {
        let needed = remaining.open_calls + remaining.coming_calls;
        self.kept_calls = Some(self.kept_calls.map_or(needed, |kept| kept.min(needed)));
        if remaining.coming_calls == 0 {
            self.rate = Rate::GivenUp;
        } else if self.rate == Rate::GivenUp {
            // A call that was refused, or a batch that is split, must be sent again after all.
            self.rate = Rate::OursFrom(now + NOTICE);
        }
    }

    /// How many calls the limits leave this poller, beside any other.
    pub fn share(&self, limits: Limits, endpoints: usize, now: Instant) -> Option<usize> {
        if !limits.any() {
            return None;
        }
        let must_wait = self.taken.is_sending
            || Some(now) < self.rate_is_spent_until
            || matches!(self.rate, Rate::OursFrom(from) if now < from);
        let by_rate = limits.messages_per_second.filter(|_| must_wait).map(|_| 0);
        let by_concurrency = limits.concurrency.map(|most| most.saturating_sub(self.taken.calls));
        let by_endpoints = limits.concurrency_per_endpoint.map(|each| match &self.taken.endpoints {
            Some(calls) => {
                calls.values().fold(each.saturating_mul(endpoints.max(1)), |left, calls| left.saturating_sub(*calls))
            }
            None => each.saturating_sub(self.taken.calls).saturating_mul(endpoints.max(1)),
        });
        [by_rate, by_concurrency, by_endpoints, self.kept_calls].into_iter().flatten().min()
    }

    /// This poller's claim, apart from where on the function's pods its calls are.
    pub fn claim(&self, open_calls: usize) -> Claim {
        let (is_active, calls, is_sending) = match self.kept_calls {
            Some(kept) => (false, kept, self.rate != Rate::GivenUp),
            None if self.taken.calls == Claim::ALL.calls => (true, open_calls, false),
            None => return Claim::ALL,
        };
        Claim { is_active, calls, is_sending, endpoints: Claim::NONE.endpoints.filter(|_| calls == 0) }
    }
}
