//! The in-flight table: every message that the poller holds, from its receive until it is deleted
//! or given back.
//!
//! ```text
//!            ┌──────────── filtered out ─────────────┐
//!            │                                       ▼
//! insert ─▶ Waiting ◀─▶ Calling ─────────────────▶ Done ─▶ forget
//!            │  ▲         ▼                          ▲
//!            │  └─────── Failed ─▶ DeadLettering ────┘
//!            └────────────┴───────────┴─▶ release
//! ```
//!
//! Any other transition is a bug, and panics: a poller that dies loses nothing, while one that
//! carries on might delete a message that is not done.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use tokio::time::Instant;

use super::failure::Tries;
use crate::queue::{Message, Receipt};
use crate::target::Record;
use crate::telemetry::DeleteReason;

/// Identifies a held message. Keys grow in order of arrival.
pub type Key = u64;

/// A FIFO message group.
pub type GroupId = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// The message is in the batcher, or in a refused batch.
    Waiting,
    Calling,
    /// The message is in the hold.
    Failed,
    DeadLettering,
    Done(DeleteReason),
}

impl State {
    fn may_become(self, next: Self) -> bool {
        matches!(
            (self, next),
            (Self::Waiting, Self::Calling | Self::Done(DeleteReason::Filtered))
                | (Self::Calling, Self::Waiting | Self::Failed | Self::Done(DeleteReason::Processed))
                | (Self::Failed, Self::Waiting | Self::DeadLettering)
                | (Self::DeadLettering, Self::Done(DeleteReason::DeadLettered))
        )
    }
}

pub struct Entry {
    pub record: Arc<Record>,
    /// The message as received, if the record shows what was inside its envelope or behind its pointer.
    pub original: Option<Box<Message>>,
    /// The newest handle, which may be newer than the record's.
    pub receipt: Receipt,
    /// The message's group, on FIFO queues only.
    pub group: Option<GroupId>,
    pub sent: Option<SystemTime>,
    pub tries: Tries,
    /// Until this time, the function may be setting the message's visibility itself.
    pub left_alone_until: Option<Instant>,
}

impl Entry {
    pub fn as_received(&self) -> &Message {
        self.original.as_deref().unwrap_or(&self.record.message)
    }

    pub fn message_id(&self) -> &str {
        &self.record.message.message_id
    }

    pub fn footprint(&self) -> usize {
        self.record.footprint() + self.original.as_deref().map_or(0, Message::approximate_size)
    }
}

#[derive(Default)]
pub struct InFlight {
    entries: HashMap<Key, (Entry, State)>,
    by_message_id: HashMap<Arc<str>, Key>,
    last_key: Key,
    bytes: usize,
    waiting: usize,
}

impl InFlight {
    pub fn insert(&mut self, entry: Entry) -> Key {
        self.last_key += 1;
        self.waiting += 1;
        self.bytes += entry.footprint();
        self.by_message_id.insert(entry.record.message.message_id.clone(), self.last_key);
        self.entries.insert(self.last_key, (entry, State::Waiting));
        self.last_key
    }

    /// If the message is already held, adopts its newer handle and gives its key.
    pub fn receive_again(&mut self, message: &Message) -> Option<Key> {
        let key = *self.by_message_id.get(&message.message_id)?;
        self.entries.get_mut(&key)?.0.receipt = message.receipt_handle.clone();
        Some(key)
    }

    pub fn transition(&mut self, key: Key, next: State) {
        self.transition_leaving_alone(key, next, None);
    }

    /// Makes a transition and sets [`Entry::left_alone_until`], which any other transition clears.
    pub fn transition_leaving_alone(&mut self, key: Key, next: State, until: Option<Instant>) {
        let (entry, state) = self.entries.get_mut(&key).expect("only a held message changes its state");
        assert!(state.may_become(next), "a message cannot go from {state:?} to {next:?}");
        self.waiting = self.waiting + usize::from(next == State::Waiting) - usize::from(*state == State::Waiting);
        (*state, entry.left_alone_until) = (next, until);
    }

    /// Changes what a message's record shows, or its count of tries.
    pub fn update(&mut self, key: Key, change: impl FnOnce(&mut Entry)) {
        let (entry, _) = self.entries.get_mut(&key).expect("only a held message is changed");
        self.bytes -= entry.footprint();
        change(entry);
        self.bytes += entry.footprint();
    }

    pub fn left_alone_until(&self, key: Key) -> Option<Instant> {
        self.entries.get(&key)?.0.left_alone_until
    }

    /// Takes out a message that is not done, so that SQS can deliver it again.
    pub fn release(&mut self, key: Key) -> Entry {
        let (entry, state) = self.remove(key);
        assert!(!matches!(state, State::Done(_)), "a message that is done is never given back");
        entry
    }

    /// Takes out a message whose delete is over, and gives why it was deleted.
    pub fn forget(&mut self, key: Key) -> (Entry, DeleteReason) {
        match self.remove(key) {
            (entry, State::Done(reason)) => (entry, reason),
            (_, state) => panic!("a message was deleted while it was {state:?}"),
        }
    }

    fn remove(&mut self, key: Key) -> (Entry, State) {
        let (entry, state) = self.entries.remove(&key).expect("only a held message is removed");
        self.bytes -= entry.footprint();
        self.waiting -= usize::from(state == State::Waiting);
        self.by_message_id.remove(entry.message_id());
        (entry, state)
    }

    pub fn find(&self, message_id: &str) -> Option<&Entry> {
        self.by_message_id.get(message_id).map(|key| &self[*key])
    }

    /// The message's state, for as long as it is held.
    pub fn state(&self, key: Key) -> Option<State> {
        self.entries.get(&key).map(|(_, state)| *state)
    }

    pub fn is_waiting(&self, key: Key) -> bool {
        self.state(key) == Some(State::Waiting)
    }

    pub fn keys_where(&self, holds: impl Fn(State) -> bool) -> BTreeSet<Key> {
        self.entries.iter().filter(|(_, (_, state))| holds(*state)).map(|(key, _)| *key).collect()
    }

    pub fn oldest_sent(&self) -> Option<SystemTime> {
        self.entries.values().filter_map(|(entry, _)| entry.sent).min()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn check_invariants(&self) {
        assert_eq!(self.bytes, self.entries.values().map(|(entry, _)| entry.footprint()).sum::<usize>());
        assert_eq!(self.waiting, self.keys_where(|state| state == State::Waiting).len());
        assert_eq!(self.by_message_id.len(), self.entries.len(), "each message is held once");
    }

    /// Panics unless `keys` are exactly the messages in a state, each of them once.
    pub fn check_owner(&self, owner: &str, keys: impl Iterator<Item = Key>, owns: impl Fn(State) -> bool) {
        let mut keys: Vec<_> = keys.collect();
        keys.sort_unstable();
        assert_eq!(keys, Vec::from_iter(self.keys_where(owns)), "{owner} disagree with the in-flight table");
    }
}

impl Index<Key> for InFlight {
    type Output = Entry;

    fn index(&self, key: Key) -> &Entry {
        &self.entries[&key].0
    }
}
