//! Gathers done messages into delete calls of ten, and retries those that fail.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::gate::Gate;
use crate::backoff;
use crate::poller::in_flight::Key;
use crate::queue::{MAX_BATCH, Operation, QueueError};

const MAX_OPEN_CALLS: usize = 512;

/// How long a done message waits for nine more.
const LINGER: Duration = Duration::from_millis(250);

/// An entry that alone keeps failing is given up, and its message is delivered again.
const MAX_ENTRY_FAILURES: u32 = 10;

struct Queued {
    key: Key,
    since: Instant,
    /// Whether SQS gives out no more of its FIFO group until it is deleted.
    holds_up_group: bool,
}

/// How soon deletes are needed.
#[derive(Clone, Copy)]
pub enum Urgency {
    None,
    /// FIFO groups are in short supply, so a delete that frees one waits only this long.
    FreeGroups(Duration),
    Now,
}

pub struct Deletes {
    gate: Gate,
    queue: VecDeque<Queued>,
    sending: HashSet<Key>,
    /// Entries that SQS failed, by the time of their retry.
    paused: BTreeSet<(Instant, Key)>,
    entry_failures: HashMap<Key, u32>,
    /// When the queue goes although it is not a full call.
    flush_at: Option<Instant>,
    rng: Rng,
}

impl Deletes {
    pub fn new(rng: &mut Rng) -> Self {
        let (queue, sending, paused, entry_failures) = Default::default();
        let gate = Gate::new(Operation::Delete, rng);
        Self { gate, queue, sending, paused, entry_failures, flush_at: None, rng: rng.fork() }
    }

    pub fn push(&mut self, key: Key, holds_up_group: bool, now: Instant) {
        self.queue.push_back(Queued { key, since: now, holds_up_group });
    }

    /// The keys of the next call.
    pub fn next(&mut self, urgency: impl FnOnce() -> Urgency, now: Instant) -> Option<Vec<Key>> {
        while let Some(&(time, key)) = self.paused.first().filter(|(time, _)| *time <= now) {
            self.paused.remove(&(time, key));
            self.push(key, true, now);
        }
        if self.queue.is_empty() || self.gate.open_calls() >= MAX_OPEN_CALLS || !self.gate.allows(now) {
            return None;
        }
        if self.queue.len() < MAX_BATCH {
            let urgency = urgency();
            let send_by = |queued: &Queued| match urgency {
                Urgency::Now => now,
                Urgency::FreeGroups(linger) if queued.holds_up_group => queued.since + linger.min(LINGER),
                _ => queued.since + LINGER,
            };
            self.flush_at = self.queue.iter().map(send_by).min();
            if self.flush_at > Some(now) {
                return None;
            }
        }
        self.flush_at = None;
        self.gate.started(now);
        let keys: Vec<_> = self.queue.drain(..self.queue.len().min(MAX_BATCH)).map(|queued| queued.key).collect();
        self.sending.extend(&keys);
        Some(keys)
    }

    pub fn call_succeeded(&mut self) {
        self.gate.succeeded();
    }

    pub fn call_failed(&mut self, error: &QueueError, has_quota: bool, started: Instant, now: Instant) {
        self.gate.failed(error, has_quota, started, now);
    }

    /// Queues a message of an ended call again.
    pub fn send_again(&mut self, key: Key, now: Instant) {
        self.sending.remove(&key);
        self.push(key, true, now);
    }

    /// Pauses an entry that SQS failed. Gives false if it has failed too often.
    pub fn retry_entry(&mut self, key: Key, now: Instant) -> bool {
        let failures = self.entry_failures.entry(key).or_default();
        *failures += 1;
        if *failures >= MAX_ENTRY_FAILURES {
            return false;
        }
        self.sending.remove(&key);
        self.paused.insert((now + backoff::SQS.pause(*failures - 1, &mut self.rng), key));
        true
    }

    pub fn forget(&mut self, key: Key) {
        self.sending.remove(&key);
        self.entry_failures.remove(&key);
    }

    /// Whether more work would only pile up behind deletes that fail or lag.
    pub fn is_backed_up(&self) -> bool {
        self.gate.is_failing() || self.queue.len() > MAX_OPEN_CALLS * MAX_BATCH
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let paused = self.paused.iter().map(|(_, key)| *key);
        self.queue.iter().map(|queued| queued.key).chain(self.sending.iter().copied()).chain(paused)
    }

    pub fn end_pause(&mut self, now: Instant) {
        self.gate.end_pause(now);
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub fn wakeups(&self) -> impl Iterator<Item = Option<Instant>> {
        [self.flush_at, self.paused.first().map(|(time, _)| *time)].into_iter().chain(self.gate.wakeups())
    }
}
