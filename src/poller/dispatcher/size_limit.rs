//! Learns how large an event the function takes, from its 413 replies.

use std::time::Duration;

use tokio::time::Instant;

use crate::target::{EVENT_OVERHEAD, MAX_EVENT_BYTES};

/// What was learnt is dropped after this long, as the function may have been given a higher limit.
const LASTS: Duration = Duration::from_mins(5);

/// The search ends when the size that is taken is this close to the size that is not.
const CLOSE_ENOUGH: f64 = 0.9;

/// Sizes are those of a batch's records together.
#[derive(Default)]
pub struct SizeLimit {
    /// The smallest size that was refused, and when that stops counting.
    refused: Option<(usize, Instant)>,
    largest_taken: usize,
}

impl SizeLimit {
    pub fn refused(&mut self, bytes: usize, now: Instant) {
        let smallest = self.refused.map_or(bytes, |(known, _)| known.min(bytes));
        self.refused = Some((smallest, now + LASTS));
        if self.largest_taken >= smallest {
            self.largest_taken = 0;
        }
    }

    pub fn taken(&mut self, bytes: usize, now: Instant) {
        self.largest_taken = self.largest_taken.max(bytes);
        self.refused.take_if(|(smallest, until)| bytes >= *smallest || now >= *until);
    }

    /// Always less than any size that is known to be refused, so a batch that is cut again gets smaller.
    pub fn most_bytes(&self) -> usize {
        match self.refused {
            None => MAX_EVENT_BYTES - EVENT_OVERHEAD,
            Some((refused, _)) if self.largest_taken as f64 >= refused as f64 * CLOSE_ENOUGH => self.largest_taken,
            Some((refused, _)) => self.largest_taken.midpoint(refused),
        }
    }
}
