//! Decides when to receive, and how many messages to ask for.
//!
//! Every receive spends one of a message's tries, so the poller asks only for what fills its free
//! slots or will start within a second. That is still enough that a fast function never waits.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::poller::backoff::{self, Backoff};
use crate::poller::meter::Mean;
use crate::queue::{MAX_BATCH, MAX_MESSAGE_BYTES, MAX_WAIT, Message, ReceiveRequest};

/// What the rest of the pipeline can take.
pub enum Appetite {
    Normal {
        /// Messages that the free slots could start now.
        free_places: usize,
        /// Messages in hand that could start.
        supply: usize,
        /// Messages a second that the slots get through.
        pace: f64,
    },
    /// This many, to see whether the function has recovered.
    Probe(usize),
}

pub struct Receiver {
    batch_size: usize,
    /// The most bytes of messages to hold.
    budget: usize,
    max_open_calls: usize,
    open_calls: usize,
    asked_for: usize,
    /// How many receives the queue has shown that it can fill at once.
    useful_calls: usize,
    round_trip: Mean,
    /// The size of the largest recent message.
    message_bytes: usize,
    was_filled: bool,
    has_answered: bool,
    pub backoff: Backoff,
}

impl Receiver {
    pub fn new(batch_size: usize, memory_limit: usize, rng: &mut Rng) -> Self {
        Self {
            batch_size,
            budget: memory_limit / 4,
            // Open receives are budgeted at the size of recent messages. Should all come back with
            // the largest instead, they take another quarter of the limit, or half if escapes double them.
            max_open_calls: (memory_limit / 4).div_ceil(MAX_BATCH * MAX_MESSAGE_BYTES).max(1),
            open_calls: 0,
            asked_for: 0,
            useful_calls: 1,
            round_trip: Mean::default(),
            message_bytes: MAX_MESSAGE_BYTES,
            was_filled: false,
            has_answered: false,
            backoff: Backoff::new(backoff::SQS, rng),
        }
    }

    pub fn next(
        &mut self,
        appetite: &Appetite,
        held_bytes: usize,
        visibility: Duration,
        now: Instant,
    ) -> Option<ReceiveRequest> {
        if self.open_calls >= self.useful_calls || !self.backoff.allows(now) || self.is_over_budget(held_bytes) {
            return None;
        }
        let max_messages = match *appetite {
            Appetite::Normal { free_places, supply, pace } => self.shortfall(free_places, supply, pace)?,
            Appetite::Probe(count) => (self.open_calls == 0).then_some(count)?,
        };
        self.open_calls += 1;
        self.asked_for += max_messages;
        // A short poll lets status show at once that the queue answers.
        let wait = if self.has_answered && !self.backoff.is_active() { MAX_WAIT } else { Duration::from_secs(1) };
        Some(ReceiveRequest { max_messages, wait, visibility, attempt_id: None })
    }

    fn shortfall(&self, free_places: usize, supply: usize, pace: f64) -> Option<usize> {
        let round_trip = self.round_trip.get().unwrap_or_default();
        let ahead = pace.min(pace * round_trip * 3.0 + (2 * MAX_BATCH) as f64) as usize;
        // Less than a batch in hand would go out as a small call.
        let ahead = ahead - ahead % self.batch_size.min(MAX_BATCH);
        let coming = supply + self.asked_for;
        let room = (free_places + ahead).saturating_sub(coming);
        // A part of a receive is worth a call only when a slot would otherwise stand idle.
        (room >= MAX_BATCH || coming < free_places).then_some(room.min(MAX_BATCH))
    }

    /// Whether another receive could take the held bytes past the budget.
    fn is_over_budget(&self, held_bytes: usize) -> bool {
        let holds_anything = held_bytes > 0 || self.open_calls > 0;
        holds_anything && held_bytes + (self.asked_for + MAX_BATCH) * self.message_bytes > self.budget
    }

    /// Whether the budget, and nothing else, keeps more messages from coming.
    pub fn is_full(&self, held_bytes: usize) -> bool {
        self.open_calls == 0 && self.is_over_budget(held_bytes)
    }

    /// Whether the last receive got all that it asked for, so that more are likely waiting.
    pub fn was_filled(&self) -> bool {
        self.was_filled
    }

    /// Whether the queue has shown no sign of a backlog.
    pub fn is_quiet(&self) -> bool {
        self.useful_calls == 1
    }

    pub fn received(&mut self, request: ReceiveRequest, messages: &[Message], took: Duration) {
        self.close(&request);
        self.backoff.reset();
        self.has_answered = true;
        self.was_filled = messages.len() >= request.max_messages;
        if let Some(largest) = messages.iter().map(Message::approximate_size).max() {
            self.message_bytes = largest.max(self.message_bytes - self.message_bytes / 4);
        }
        if self.was_filled {
            self.useful_calls = (self.useful_calls + 1).min(self.max_open_calls);
            // A long poll that waited for its messages says nothing of the network.
            self.round_trip.add(took.as_secs_f64().min(0.3));
        } else if messages.is_empty() {
            self.useful_calls = 1;
        } else if messages.len() * 2 < request.max_messages {
            self.useful_calls = (self.useful_calls - 1).max(1);
        }
    }

    pub fn failed(&mut self, request: ReceiveRequest, asked: Instant, now: Instant) {
        self.close(&request);
        self.useful_calls = 1;
        self.backoff.fail(asked, now);
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered
    }

    pub fn open_calls(&self) -> usize {
        self.open_calls
    }

    fn close(&mut self, request: &ReceiveRequest) {
        self.open_calls -= 1;
        self.asked_for -= request.max_messages;
    }
}
