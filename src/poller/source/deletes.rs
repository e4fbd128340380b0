//! Gathers done messages into delete calls of ten, and retries those that fail.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::poller::Key;
use crate::poller::backoff::{self, Backoff};
use crate::queue::MAX_BATCH;

const MAX_OPEN_CALLS: usize = 64;

/// How long a done message waits for nine more.
const LINGER: Duration = Duration::from_millis(250);

/// An entry that alone keeps failing is given up, and its message is delivered again.
const MAX_ENTRY_FAILURES: u32 = 8;

pub struct Deletes {
    /// Each key, by the time from which it may be sent.
    queue: BTreeSet<(Instant, Key)>,
    entry_failures: HashMap<Key, u32>,
    open_calls: usize,
    pub backoff: Backoff,
    rng: Rng,
}

impl Deletes {
    pub fn new(rng: &mut Rng) -> Self {
        let backoff = Backoff::new(backoff::SQS, rng);
        Self { queue: BTreeSet::new(), entry_failures: HashMap::new(), open_calls: 0, backoff, rng: rng.fork() }
    }

    pub fn push(&mut self, key: Key, now: Instant) {
        self.queue.insert((now, key));
    }

    /// The keys of the next call. With `hurry`, it does not wait to fill.
    pub fn next(&mut self, now: Instant, hurry: bool) -> Option<Vec<Key>> {
        let max_open = if self.backoff.is_active() { 1 } else { MAX_OPEN_CALLS };
        if self.open_calls >= max_open || !self.backoff.allows(now) {
            return None;
        }
        let &(oldest, _) = self.queue.first().filter(|(from, _)| *from <= now)?;
        let due = self.queue.iter().take(MAX_BATCH).take_while(|(from, _)| *from <= now).count();
        if due < MAX_BATCH && !hurry && now < oldest + LINGER {
            return None;
        }
        self.open_calls += 1;
        Some((0..due).filter_map(|_| self.queue.pop_first()).map(|(_, key)| key).collect())
    }

    pub fn call_ended(&mut self) {
        self.open_calls -= 1;
    }

    /// Queues an entry that SQS failed, unless it has failed too often.
    pub fn retry_entry(&mut self, key: Key, now: Instant) -> bool {
        let failures = self.entry_failures.entry(key).or_default();
        *failures += 1;
        let retry = *failures < MAX_ENTRY_FAILURES;
        if retry {
            self.queue.insert((now + backoff::SQS.pause(*failures - 1, &mut self.rng), key));
        }
        retry
    }

    pub fn forget(&mut self, key: Key) {
        self.entry_failures.remove(&key);
    }

    /// Whether more work would only pile up behind deletes that fail or lag.
    pub fn is_backed_up(&self, batch_size: usize) -> bool {
        self.backoff.is_active() || self.queue.len() > batch_size + MAX_OPEN_CALLS * MAX_BATCH
    }

    pub fn wakeups(&self) -> [Option<Instant>; 3] {
        let oldest = self.queue.first().map(|(from, _)| *from);
        [oldest, oldest.map(|from| from + LINGER), self.backoff.ends()]
    }
}
