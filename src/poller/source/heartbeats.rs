//! Keeps held messages hidden from other consumers, and gives failed ones back on time.
//!
//! For each message we know until when SQS certainly hides it, and extend that time before it comes.
//! A message has at most one change in flight, so an extension can never land on top of a release.
//!
//! A long poll does not say when SQS handed its messages out. They are certainly hidden for the
//! timeout counted from the request, and *likely* hidden for the timeout counted from the reply.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::DeliveryTerms;
use crate::poller::in_flight::Key;
use crate::poller::protocol::Change;
use crate::queue::{EntryResult, MAX_BATCH, MAX_HIDDEN, Receipt};

const MAX_OPEN_CALLS: usize = 256;

/// The longest that a reply is assumed to travel, while SQS's clock is already running.
const REPLY_TRAVEL: Duration = Duration::from_millis(500);

/// How far a heartbeat stays short of SQS's 12 hours, since asking past them is an error.
const CEILING_MARGIN: Duration = Duration::from_secs(15);

/// An extension starts with half the time left, but no earlier than this before the end.
const LONGEST_LEAD: Duration = Duration::from_mins(1);

const SHORTEST_RETRY: Duration = Duration::from_millis(250);

/// A message that is certainly hidden for less than this must be confirmed before it is sent.
const LEAST_CERTAIN_TIME: Duration = Duration::from_secs(2);

/// A message that is left alone is extended only this long before it would be visible, unless SQS is far away.
const LAST_MOMENT: Duration = Duration::from_millis(500);

/// How often such a message is looked at, to see whether its call has ended.
const RECHECK_EVERY: Duration = Duration::from_secs(1);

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

    /// What is left of it after some time, rounded up to SQS's whole seconds.
    pub fn after(self, elapsed: Duration) -> Self {
        let left = Duration::from_secs(self.delay().saturating_sub(elapsed).as_secs_f64().ceil() as u64);
        match self {
            Self::Within(_) => Self::Within(left),
            Self::After(_) => Self::After(left),
        }
    }

    fn is_met_by(self, hidden_for: Duration) -> bool {
        matches!(self, Self::Within(delay) if hidden_for <= delay)
    }
}

/// A message whose time has run out.
pub enum Lapse {
    /// It is likely still hidden, and its heartbeat goes on.
    Perhaps(Key),
    /// It may now be with another consumer.
    Certainly(Key),
}

/// What SQS has said of the messages of one call.
#[derive(Default)]
pub struct Findings {
    /// It no longer knows their handles.
    pub lost: Vec<Key>,
    pub confirmed: Vec<Key>,
}

struct Heartbeat {
    receipt: Receipt,
    /// The time for which it is certainly hidden, and once that has passed, `likely_until`.
    expires: Instant,
    likely_until: Instant,
    ceiling: Instant,
    next: Next,
    /// How the message is given back, once that is decided.
    release: Option<Return>,
    /// A change that is asked for from this time on confirms that the message is still in flight.
    confirm_from: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    ChangeAt(Instant),
    RecheckAt(Instant),
    InFlight,
    Nothing,
}

#[derive(Default)]
pub struct Heartbeats {
    by_key: HashMap<Key, Heartbeat>,
    changes: BTreeSet<(Instant, Key)>,
    rechecks: BTreeSet<(Instant, Key)>,
    expiries: BTreeSet<(Instant, Key)>,
    open_calls: usize,
}

impl Heartbeats {
    /// Starts the heartbeat for a receive that ran from `asked` to `arrived`, replacing any earlier one.
    /// Gives whether the message is certainly hidden. If it is not, it is being confirmed.
    pub fn begin(&mut self, key: Key, receipt: Receipt, terms: DeliveryTerms, now: Instant) -> bool {
        self.end(key);
        let DeliveryTerms { visibility, asked, arrived } = terms;
        let expires = asked + visibility;
        let heartbeat = Heartbeat {
            receipt,
            expires,
            likely_until: expires.max(arrived + visibility - REPLY_TRAVEL),
            ceiling: asked + MAX_HIDDEN - CEILING_MARGIN,
            next: Next::ChangeAt(expires - lead(visibility)),
            release: None,
            confirm_from: None,
        };
        self.put(key, heartbeat);
        let is_certain = expires >= now + LEAST_CERTAIN_TIME;
        if !is_certain {
            self.confirm(key, now);
        }
        is_certain
    }

    pub fn end(&mut self, key: Key) {
        self.take(key);
    }

    /// Asks SQS whether the message is still in flight, by extending it.
    pub fn confirm(&mut self, key: Key, now: Instant) {
        let Some(mut heartbeat) = self.take(key) else { return };
        (heartbeat.confirm_from, heartbeat.expires) = (Some(now), heartbeat.likely_until);
        if heartbeat.next != Next::InFlight {
            heartbeat.next = Next::ChangeAt(now);
        }
        self.put(key, heartbeat);
    }

    pub fn give_back(&mut self, key: Key, when: Return, now: Instant) {
        let Some(mut heartbeat) = self.take(key) else { return };
        (heartbeat.release, heartbeat.expires) = (Some(when), heartbeat.likely_until);
        if heartbeat.next != Next::InFlight {
            if when.is_met_by(heartbeat.likely_until - now) {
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

    pub fn next_lapsed(&mut self, now: Instant) -> Option<Lapse> {
        let &(_, key) = self.expiries.first().filter(|(expiry, _)| *expiry <= now)?;
        let heartbeat = self.take(key)?;
        if heartbeat.likely_until <= now {
            return Some(Lapse::Certainly(key));
        }
        self.put(key, Heartbeat { expires: heartbeat.likely_until, ..heartbeat });
        Some(Lapse::Perhaps(key))
    }

    /// The entries of the next call. Extensions hide for `timeout`, and those soon due fill the call.
    /// `left_alone_until` gives the end of the call during which a message's visibility is the function's own.
    pub fn next_changes(
        &mut self,
        timeout: Duration,
        left_alone_until: impl Fn(Key) -> Option<Instant>,
        round_trip: Duration,
        now: Instant,
    ) -> Option<Vec<Change>> {
        while let Some(&(_, key)) = self.rechecks.first().filter(|(due, _)| *due <= now) {
            let heartbeat = self.take(key)?;
            self.put(key, Heartbeat { next: Next::ChangeAt(now), ..heartbeat });
        }
        self.changes.first().filter(|(due, _)| *due <= now && self.open_calls < MAX_OPEN_CALLS)?;
        let mut changes = Vec::new();
        while changes.len() < MAX_BATCH
            && let Some(&(_, key)) = self.changes.first().filter(|(due, _)| *due <= now + lead(timeout) / 2)
        {
            let mut heartbeat = self.take(key)?;
            let is_asked_for = heartbeat.release.is_some() || heartbeat.confirm_from.is_some();
            let call_ends = left_alone_until(key).filter(|ends| now < *ends && !is_asked_for);
            let last_moment = call_ends.map(|ends| heartbeat.last_moment(ends, round_trip)).filter(|time| now < *time);
            let room = Duration::from_secs((heartbeat.ceiling - now).as_secs());
            let timeout = heartbeat.release.map_or(timeout, Return::delay).min(room);
            let confirms = heartbeat.confirm_from.is_some() && timeout >= LEAST_CERTAIN_TIME;
            heartbeat.next = if let Some(last_moment) = last_moment {
                Next::RecheckAt(last_moment.min(now + RECHECK_EVERY))
            } else if heartbeat.release.is_some() || confirms || now + timeout > heartbeat.expires {
                let (receipt, is_release) = (heartbeat.receipt.clone(), heartbeat.release.is_some());
                changes.push(Change { key, receipt, timeout, is_release });
                // The change may shorten the time, even if its reply is lost.
                heartbeat.expires = heartbeat.expires.min(now + timeout.max(LEAST_CERTAIN_TIME));
                heartbeat.likely_until = heartbeat.likely_until.min(now + timeout.max(LEAST_CERTAIN_TIME));
                Next::InFlight
            } else if timeout < room {
                Next::RecheckAt(heartbeat.expires - lead(timeout))
            } else {
                Next::Nothing
            };
            self.put(key, heartbeat);
        }
        self.open_calls += usize::from(!changes.is_empty());
        Some(changes).filter(|changes| !changes.is_empty())
    }

    /// Takes in a call's results; entries with no result failed.
    pub fn changed(&mut self, changes: &[Change], results: &[EntryResult], asked: Instant, now: Instant) -> Findings {
        self.open_calls -= 1;
        let mut findings = Findings::default();
        for (position, &Change { key, ref receipt, timeout, is_release }) in changes.iter().enumerate() {
            let is_same_receive = self.by_key.get(&key).is_some_and(|heartbeat| heartbeat.receipt == *receipt);
            let Some(mut heartbeat) = is_same_receive.then(|| self.take(key)).flatten() else { continue };
            let result = results.get(position).copied().unwrap_or(EntryResult::Failed);
            if result == EntryResult::Gone {
                findings.lost.push(key);
                continue;
            }
            let due = match heartbeat.release {
                // A release is tried once: if only its reply was lost, the message is another's by now.
                Some(when) if is_release || when.is_met_by(timeout) => continue,
                Some(_) => now,
                None if result == EntryResult::Done => {
                    (heartbeat.expires, heartbeat.likely_until) = (asked + timeout, asked + timeout);
                    findings.confirmed.extend(heartbeat.confirm_from.take_if(|from| *from <= asked).map(|_| key));
                    if heartbeat.confirm_from.is_some() { now } else { heartbeat.expires - lead(timeout) }
                }
                None if heartbeat.confirm_from.is_some() => now + SHORTEST_RETRY,
                None => now + ((heartbeat.expires - now) / 3).max(SHORTEST_RETRY),
            };
            heartbeat.next = Next::ChangeAt(due);
            self.put(key, heartbeat);
        }
        findings
    }

    pub fn wakeups(&self) -> [Option<Instant>; 3] {
        [&self.changes, &self.rechecks, &self.expiries].map(|times| times.first().map(|(time, _)| *time))
    }

    fn put(&mut self, key: Key, heartbeat: Heartbeat) {
        match heartbeat.next {
            Next::ChangeAt(due) => drop(self.changes.insert((due, key))),
            Next::RecheckAt(due) => drop(self.rechecks.insert((due, key))),
            Next::InFlight | Next::Nothing => {}
        }
        self.expiries.insert((heartbeat.expires, key));
        self.by_key.insert(key, heartbeat);
    }

    fn take(&mut self, key: Key) -> Option<Heartbeat> {
        let heartbeat = self.by_key.remove(&key)?;
        match heartbeat.next {
            Next::ChangeAt(due) => drop(self.changes.remove(&(due, key))),
            Next::RecheckAt(due) => drop(self.rechecks.remove(&(due, key))),
            Next::InFlight | Next::Nothing => {}
        }
        self.expiries.remove(&(heartbeat.expires, key));
        Some(heartbeat)
    }
}

impl Heartbeat {
    /// The further a call may outlast the message's visibility, the less can be risked on a late extension.
    fn last_moment(&self, call_ends: Instant, round_trip: Duration) -> Instant {
        self.likely_until - lead(call_ends - self.likely_until).max(LAST_MOMENT).max(round_trip * 3)
    }
}

fn lead(timeout: Duration) -> Duration {
    (timeout / 2).min(LONGEST_LEAD)
}
