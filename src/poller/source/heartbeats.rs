//! Keeps held messages hidden from other consumers, and gives failed ones back on time.
//!
//! A lease is what we know of one receive: until when SQS certainly hides the message. It has at
//! most one change in flight, so an extension can never land on top of a release.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::poller::Key;
use crate::poller::protocol::Change;
use crate::queue::{EntryResult, MAX_BATCH, MAX_HIDDEN, Receipt};

const MAX_OPEN_CALLS: usize = 32;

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

struct Lease {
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
    leases: HashMap<Key, Lease>,
    changes: BTreeSet<(Instant, Key)>,
    expiries: BTreeSet<(Instant, Key)>,
    open_calls: usize,
}

impl Heartbeats {
    /// Starts a lease for a receive that ran from `asked` to `now`, replacing any earlier one.
    pub fn begin(&mut self, key: Key, receipt: Receipt, timeout: Duration, asked: Instant, now: Instant) {
        self.end(key);
        let hidden_until = (asked + timeout).max(now + timeout - REPLY_TRAVEL);
        let next = Next::ChangeAt(hidden_until - lead(timeout));
        self.put(
            key,
            Lease { receipt, hidden_until, ceiling: asked + MAX_HIDDEN - CEILING_MARGIN, next, release: None },
        );
    }

    pub fn end(&mut self, key: Key) {
        self.take(key);
    }

    pub fn give_back(&mut self, key: Key, when: Return, now: Instant) {
        let Some(mut lease) = self.take(key) else { return };
        lease.release = Some(when);
        if lease.next != Next::InFlight {
            if when.is_met_by(lease.hidden_until - now) {
                return;
            }
            lease.next = Next::ChangeAt(now);
        }
        self.put(key, lease);
    }

    pub fn holds(&self, key: Key) -> bool {
        self.leases.contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.leases.is_empty()
    }

    /// A lease that has run out: its message may now be with another consumer.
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
            let mut lease = self.take(key)?;
            let room = Duration::from_secs((lease.ceiling - now).as_secs());
            let timeout = lease.release.map_or(timeout, Return::delay).min(room);
            let helps = lease.release.is_some() || now + timeout > lease.hidden_until;
            lease.next = if helps { Next::InFlight } else { Next::Nothing };
            if helps {
                changes.push(Change {
                    key,
                    receipt: lease.receipt.clone(),
                    timeout,
                    is_release: lease.release.is_some(),
                });
            }
            self.put(key, lease);
        }
        self.open_calls += usize::from(!changes.is_empty());
        Some(changes).filter(|changes| !changes.is_empty())
    }

    /// Takes in a call's results; entries with no result failed. Gives the keys whose handle is void.
    pub fn changed(&mut self, changes: &[Change], results: &[EntryResult], asked: Instant, now: Instant) -> Vec<Key> {
        self.open_calls -= 1;
        let mut void = Vec::new();
        for (position, &Change { key, ref receipt, timeout, is_release }) in changes.iter().enumerate() {
            let is_same_receive = self.leases.get(&key).is_some_and(|lease| lease.receipt == *receipt);
            let Some(mut lease) = is_same_receive.then(|| self.take(key)).flatten() else { continue };
            let result = results.get(position).copied().unwrap_or(EntryResult::Failed);
            if result == EntryResult::Gone {
                void.push(key);
                continue;
            }
            lease.next = match lease.release {
                // A release is tried once: if only its reply was lost, the message is another's by now.
                Some(when) if is_release || when.is_met_by(timeout) => continue,
                Some(_) => Next::ChangeAt(now),
                None if result == EntryResult::Done => {
                    lease.hidden_until = asked + timeout;
                    Next::ChangeAt(lease.hidden_until - lead(timeout))
                }
                None => Next::ChangeAt(now + ((lease.hidden_until - now) / 3).max(SHORTEST_RETRY)),
            };
            self.put(key, lease);
        }
        void
    }

    pub fn wakeups(&self) -> [Option<Instant>; 2] {
        [&self.changes, &self.expiries].map(|times| times.first().map(|(time, _)| *time))
    }

    fn put(&mut self, key: Key, lease: Lease) {
        if let Next::ChangeAt(due) = lease.next {
            self.changes.insert((due, key));
        }
        self.expiries.insert((lease.hidden_until, key));
        self.leases.insert(key, lease);
    }

    fn take(&mut self, key: Key) -> Option<Lease> {
        let lease = self.leases.remove(&key)?;
        if let Next::ChangeAt(due) = lease.next {
            self.changes.remove(&(due, key));
        }
        self.expiries.remove(&(lease.hidden_until, key));
        Some(lease)
    }
}

fn lead(timeout: Duration) -> Duration {
    (timeout / 2).min(LONGEST_LEAD)
}
