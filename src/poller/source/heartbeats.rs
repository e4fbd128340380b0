//! Keeps held messages hidden from other consumers, and gives failed ones back on time.
//!
//! For each message we know until when SQS certainly hides it, and extend that time before it comes.
//! A message has at most one change in flight, so an extension can never land on top of a release.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::poller::in_flight::Key;
use crate::poller::protocol::Change;
use crate::queue::{EntryResult, MAX_BATCH, MAX_HIDDEN, Receipt};

const MAX_OPEN_CALLS: usize = 256;

/// The longest that a reply is assumed to travel, while SQS's clock is already running.
const REPLY_TRAVEL: Duration = Duration::from_millis(500);

/// Kept clear of SQS's 12 hours, since asking past them is an error.
const CEILING_MARGIN: Duration = Duration::from_secs(15);

/// An extension starts with half the time left, but no earlier than this before the end.
const LONGEST_LEAD: Duration = Duration::from_mins(1);

const SHORTEST_RETRY: Duration = Duration::from_millis(250);

/// When a message that is given back is to be visible again.
#[derive(Clone, Copy, Debug)]
pub enum Return {
    /// Sooner will do, which often saves a call.
    Within(Duration),
    After(Duration),
}

impl Return {
    pub fn delay(self) -> Duration {
        let (Self::Within(delay) | Self::After(delay)) = self;
        delay
    }

    fn is_met_by(self, hidden_for: Duration) -> bool {
        matches!(self, Self::Within(delay) if hidden_for <= delay)
    }
}

struct Heartbeat {
    receipt: Receipt,
    hidden_until: Instant,
    ceiling: Instant,
    next: Next,
    /// Set once the message is given back.
    release: Option<Return>,
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    ChangeAt(Instant),
    InFlight,
    Nothing,
}

#[derive(Default)]
pub struct Heartbeats {
    by_key: HashMap<Key, Heartbeat>,
    changes: BTreeSet<(Instant, Key)>,
    expiries: BTreeSet<(Instant, Key)>,
    open_calls: usize,
}

impl Heartbeats {
    /// Starts the heartbeat for a receive that ran from `asked` to `now`, replacing any earlier one.
    pub fn begin(&mut self, key: Key, receipt: Receipt, timeout: Duration, asked: Instant, now: Instant) {
        self.end(key);
        let hidden_until = (asked + timeout).max(now + timeout - REPLY_TRAVEL);
        let next = Next::ChangeAt(hidden_until - lead(timeout));
        self.put(
            key,
            Heartbeat { receipt, hidden_until, ceiling: asked + MAX_HIDDEN - CEILING_MARGIN, next, release: None },
        );
    }

    pub fn end(&mut self, key: Key) {
        self.take(key);
    }

    pub fn give_back(&mut self, key: Key, when: Return, now: Instant) {
        let Some(mut heartbeat) = self.take(key) else { return };
        heartbeat.release = Some(when);
        if heartbeat.next != Next::InFlight {
            if when.is_met_by(heartbeat.hidden_until - now) {
                return;
            }
            heartbeat.next = Next::ChangeAt(now);
        }
        self.put(key, heartbeat);
    }

    pub fn holds(&self, key: Key) -> bool {
        self.by_key.contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// A message whose visibility has run out: it may now be with another consumer.
    pub fn next_lapsed(&mut self, now: Instant) -> Option<Key> {
        let &(_, key) = self.expiries.first().filter(|(expiry, _)| *expiry <= now)?;
        self.end(key);
        Some(key)
    }

    /// The entries of the next call. Extensions hide for `timeout`, and those soon due fill the call.
    pub fn next_changes(&mut self, timeout: Duration, now: Instant) -> Option<Vec<Change>> {
        self.changes.first().filter(|(due, _)| *due <= now && self.open_calls < MAX_OPEN_CALLS)?;
        let mut changes = Vec::new();
        while changes.len() < MAX_BATCH
            && let Some(&(_, key)) = self.changes.first().filter(|(due, _)| *due <= now + lead(timeout) / 2)
        {
            let mut heartbeat = self.take(key)?;
            let room = Duration::from_secs((heartbeat.ceiling - now).as_secs());
            let timeout = heartbeat.release.map_or(timeout, Return::delay).min(room);
            let helps = heartbeat.release.is_some() || now + timeout > heartbeat.hidden_until;
            heartbeat.next = if helps { Next::InFlight } else { Next::Nothing };
            if helps {
                changes.push(Change {
                    key,
                    receipt: heartbeat.receipt.clone(),
                    timeout,
                    is_release: heartbeat.release.is_some(),
                });
            }
            self.put(key, heartbeat);
        }
        self.open_calls += usize::from(!changes.is_empty());
        Some(changes).filter(|changes| !changes.is_empty())
    }

    /// Takes in a call's results; entries with no result failed. Gives the keys whose handle is void.
    pub fn changed(&mut self, changes: &[Change], results: &[EntryResult], asked: Instant, now: Instant) -> Vec<Key> {
        self.open_calls -= 1;
        let mut void = Vec::new();
        for (position, &Change { key, ref receipt, timeout, is_release }) in changes.iter().enumerate() {
            let is_same_receive = self.by_key.get(&key).is_some_and(|heartbeat| heartbeat.receipt == *receipt);
            let Some(mut heartbeat) = is_same_receive.then(|| self.take(key)).flatten() else { continue };
            let result = results.get(position).copied().unwrap_or(EntryResult::Failed);
            if result == EntryResult::Gone {
                void.push(key);
                continue;
            }
            heartbeat.next = match heartbeat.release {
                // A release is tried once: if only its reply was lost, the message is another's by now.
                Some(when) if is_release || when.is_met_by(timeout) => continue,
                Some(_) => Next::ChangeAt(now),
                None if result == EntryResult::Done => {
                    heartbeat.hidden_until = asked + timeout;
                    Next::ChangeAt(heartbeat.hidden_until - lead(timeout))
                }
                None => Next::ChangeAt(now + ((heartbeat.hidden_until - now) / 3).max(SHORTEST_RETRY)),
            };
            self.put(key, heartbeat);
        }
        void
    }

    pub fn wakeups(&self) -> [Option<Instant>; 2] {
        [&self.changes, &self.expiries].map(|times| times.first().map(|(time, _)| *time))
    }

    fn put(&mut self, key: Key, heartbeat: Heartbeat) {
        if let Next::ChangeAt(due) = heartbeat.next {
            self.changes.insert((due, key));
        }
        self.expiries.insert((heartbeat.hidden_until, key));
        self.by_key.insert(key, heartbeat);
    }

    fn take(&mut self, key: Key) -> Option<Heartbeat> {
        let heartbeat = self.by_key.remove(&key)?;
        if let Next::ChangeAt(due) = heartbeat.next {
            self.changes.remove(&(due, key));
        }
        self.expiries.remove(&(heartbeat.hidden_until, key));
        Some(heartbeat)
    }
}

fn lead(timeout: Duration) -> Duration {
    (timeout / 2).min(LONGEST_LEAD)
}
