//! "Up at once, down slowly": the highest value of the recent past.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Peak {
    memory: Duration,
    /// Falling values, each with when it was last seen.
    seen: VecDeque<(u32, Instant)>,
}

impl Peak {
    pub fn new(memory: Duration) -> Self {
        Self { memory, seen: VecDeque::new() }
    }

    pub fn set_memory(&mut self, memory: Duration) {
        self.memory = memory;
    }

    /// Notes a value, and gives the peak.
    pub fn observe(&mut self, value: u32, now: Instant) -> u32 {
        self.seen.retain(|&(earlier, at)| earlier > value && now < at + self.memory);
        self.seen.push_back((value, now));
        self.seen[0].0
    }
}
