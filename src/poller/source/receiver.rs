//! Decides when to receive, and how many messages to ask for.
//!
//! As many receives are open as the dispatcher's demand needs, at the fill that receives are seen to
//! have. Three things bound them:
//!
//! - Every receive spends one of a message's tries, so all open receives together ask for no more
//!   than would start within about a second.
//! - Their replies, at the size of recent messages, must fit in memory.
//! - Every call is billed, so more are opened only while the queue shows a backlog. A short receive
//!   says nothing of that, because SQS often returns fewer messages than it has.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::gate::Gate;
use crate::poller::memory::Usage;
use crate::poller::meter::Mean;
use crate::poller::protocol::Demand;
use crate::queue::{MAX_BATCH, MAX_WAIT, Message, Operation, QueueError, ReceiveRequest, memory_for_reply};
use crate::report::Reason;

const MAX_OPEN_CALLS: usize = 1024;

/// Assumed until a receive has been timed.
const USUAL_ROUND_TRIP: Duration = Duration::from_millis(20);

/// A receive that took longer than this was waiting for messages, and says nothing of the network.
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(1);

/// A depth reading below this can be no more than the messages that were about to be received anyway.
const SMALLEST_BACKLOG: u64 = 100;

/// Used after an error and at the start, so that status soon shows that the queue answers.
const SHORT_WAIT: Duration = Duration::from_secs(1);

pub struct Receiver {
    gate: Gate,
    is_fifo: bool,
    batch_size: usize,
    /// How many receives the queue has shown that it can feed at once.
    useful_calls: usize,
    /// How many open receives ask for each number of messages.
    open_by_size: [usize; MAX_BATCH + 1],
    /// The messages in a receive that asks for ten.
    fill: Mean,
    /// The share of received messages that can go in a call at once. Filters and FIFO order lower it.
    usable_share: Mean,
    round_trip: Mean,
    /// The size of the largest recent message.
    message_bytes: usize,
    depth_shows_backlog: bool,
    /// How long the messages of the latest receive had been in the queue, at least.
    time_in_queue: Duration,
    has_answered: bool,
    /// A FIFO receive whose reply was lost. Repeating it brings the same messages.
    lost: Option<ReceiveRequest>,
    rng: Rng,
}

impl Receiver {
    pub fn new(is_fifo: bool, batch_size: usize, rng: &mut Rng) -> Self {
        Self {
            gate: Gate::new(Operation::Receive, rng),
            is_fifo,
            batch_size,
            useful_calls: 1,
            open_by_size: Default::default(),
            fill: Mean::default(),
            usable_share: Mean::default(),
            round_trip: Mean::default(),
            message_bytes: 0,
            depth_shows_backlog: false,
            time_in_queue: Duration::ZERO,
            has_answered: false,
            lost: None,
            rng: rng.fork(),
        }
    }

    pub fn reconfigure(&mut self, batch_size: usize, now: Instant) {
        self.batch_size = batch_size;
        self.gate.end_pause(now);
    }

    /// `free` is the memory that is left, and is absent if the poller holds nothing.
    pub fn next(
        &mut self,
        demand: Demand,
        free: Option<Usage>,
        visibility: Duration,
        now: Instant,
    ) -> Option<ReceiveRequest> {
        if self.gate.open_calls() >= self.useful_calls || !self.gate.allows(now) {
            return None;
        }
        // After an error one receive is made even with no demand, or status would show that error for ever.
        let max_messages = self.size_for(demand).max(self.gate.last_call_failed().into());
        if max_messages == 0 || free.is_some_and(|free| !self.has_memory_for(max_messages, free)) {
            return None;
        }
        let wait = if self.has_answered && !self.gate.last_call_failed() { MAX_WAIT } else { SHORT_WAIT };
        let request = match self.lost.take() {
            Some(lost) => ReceiveRequest { wait, ..lost },
            None => ReceiveRequest { max_messages, wait, visibility, attempt_id: self.new_attempt_id() },
        };
        self.gate.started(now);
        self.open_by_size[request.max_messages] += 1;
        Some(request)
    }

    /// How many messages another receive should ask for, or 0 if the open ones will meet the demand.
    fn size_for(&self, demand: Demand) -> usize {
        let fill = self.fill.get().unwrap_or(MAX_BATCH as f64);
        let usable = self.usable_share.get().unwrap_or(1.0).max(1.0 / MAX_BATCH as f64);
        let open = self.open_by_size.iter().enumerate();
        let expected: f64 = open.map(|(size, count)| *count as f64 * fill.min(size as f64)).sum();
        if expected * usable >= demand.wanted as f64 {
            return 0;
        }
        let room = ((demand.most as f64 / usable).round() as usize).saturating_sub(self.asked_for());
        // A FIFO group gives nothing more until this part of it is done, so a smaller part would be a smaller call.
        let is_probe = demand.most == 1;
        let least = if self.is_fifo && room > 0 && !is_probe { self.batch_size } else { 0 };
        room.max(least).min(MAX_BATCH)
    }

    /// The most messages that the open receives can bring.
    pub fn asked_for(&self) -> usize {
        self.open_by_size.iter().enumerate().map(|(size, count)| size * count).sum()
    }

    fn has_memory_for(&self, more_messages: usize, free: Usage) -> bool {
        let has_room_for_call = free.calls > 0 || self.gate.open_calls() == 0;
        has_room_for_call && self.memory_for(self.asked_for() + more_messages) <= free.message_bytes
    }

    /// Whether memory is too short for one more full receive.
    pub fn is_short_of_memory(&self, free: Usage) -> bool {
        self.memory_for(MAX_BATCH) > free.message_bytes
    }

    fn memory_for(&self, messages: usize) -> usize {
        memory_for_reply(messages * self.message_bytes, messages)
    }

    fn new_attempt_id(&mut self) -> Option<Arc<str>> {
        self.is_fifo.then(|| format!("{:032x}", self.rng.u128(..)).into())
    }

    pub fn received(&mut self, request: &ReceiveRequest, messages: &[Message], took: Duration) {
        self.gate.succeeded();
        self.open_by_size[request.max_messages] -= 1;
        self.has_answered = true;
        self.time_in_queue = messages.iter().filter_map(Message::time_in_queue).min().unwrap_or_default();
        let Some(largest) = messages.iter().map(Message::approximate_size).max() else {
            self.useful_calls = self.useful_calls.div_ceil(2);
            self.depth_shows_backlog = false;
            return;
        };
        self.message_bytes = largest.max(self.message_bytes - self.message_bytes / 4);
        let is_full = messages.len() >= request.max_messages;
        // A full receive that asked for few shows only that the fill is at least that.
        if !is_full || self.fill.get().is_none_or(|fill| messages.len() as f64 > fill) {
            self.fill.add(messages.len() as f64);
        }

        let has_queued = |message: &Message| message.time_in_queue().is_none_or(|time| time > self.round_trip());
        let shows_backlog = is_full || self.depth_shows_backlog || messages.iter().any(has_queued);
        if shows_backlog && took <= LONGEST_ROUND_TRIP {
            self.round_trip.add(took.as_secs_f64());
        }
        if shows_backlog && self.gate.open_calls() + 1 >= self.useful_calls / 2 {
            self.useful_calls = (self.useful_calls + 1).min(MAX_OPEN_CALLS);
        } else if !shows_backlog && messages.len() * 2 < request.max_messages {
            // The messages had only just been sent, so fewer receives would have been fuller.
            self.useful_calls = (self.useful_calls - 1).max(1);
        }
    }

    /// Notes how many of a receive's messages could go in a call at once.
    pub fn note_usable(&mut self, usable: usize, received: usize) {
        self.usable_share.add(usable as f64 / received as f64);
    }

    pub fn note_depth(&mut self, visible: u64) {
        self.depth_shows_backlog = visible >= SMALLEST_BACKLOG;
    }

    pub fn failed(
        &mut self,
        request: ReceiveRequest,
        error: &QueueError,
        has_quota: bool,
        started: Instant,
        now: Instant,
    ) {
        self.gate.failed(error, has_quota, started, now);
        self.open_by_size[request.max_messages] -= 1;
        if self.is_fifo && error.reason == Reason::QueueUnreachable {
            self.lost = Some(request);
        }
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip.get().map_or(USUAL_ROUND_TRIP, Duration::from_secs_f64)
    }

    pub fn time_in_queue(&self) -> Duration {
        self.time_in_queue
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }
}
