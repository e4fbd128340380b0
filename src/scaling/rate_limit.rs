//! An exact limit on the messages sent in any one second. A token bucket would allow twice as many.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A little over a second, since one call can take longer to arrive than the next.
const WINDOW: Duration = Duration::from_millis(1050);

pub struct RateLimit {
    per_second: usize,
    /// When each recent call stops counting, and its messages.
    recent: VecDeque<(Instant, usize)>,
    counted: usize,
}

impl RateLimit {
    /// How long a call counts against the limit.
    pub const WINDOW: Duration = WINDOW;

    /// It starts spent, as the pod that this one replaces may just have used the second up.
    pub fn new(per_second: usize, now: Instant) -> Self {
        Self { per_second, recent: [(now + WINDOW, per_second)].into(), counted: per_second }
    }

    pub fn set_rate(&mut self, per_second: usize) {
        self.per_second = per_second;
    }

    /// How many messages may be sent now.
    pub fn allowance(&mut self, now: Instant) -> usize {
        while let Some((_, messages)) = self.recent.pop_front_if(|(until, _)| *until <= now) {
            self.counted -= messages;
        }
        self.per_second.saturating_sub(self.counted)
    }

    pub fn spend(&mut self, messages: usize, now: Instant) {
        self.recent.push_back((now + WINDOW, messages));
        self.counted += messages;
    }

    pub fn grows_at(&self) -> Option<Instant> {
        self.recent.front().map(|(until, _)| *until)
    }
}
