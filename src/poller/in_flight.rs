//! Every message that the poller holds, from its receive until it is deleted or given back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;

use crate::poller::Key;
use crate::poller::dispatcher::batcher::Group;
use crate::queue::{Message, Receipt};
use crate::target::Record;
use crate::telemetry::DeleteReason;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// In line, or in a refused batch.
    Waiting,
    Calling,
    DeadLettering,
    Done(DeleteReason),
}

pub struct Held {
    pub record: Arc<Record>,
    /// The SNS envelope that the record was taken out of.
    pub envelope: Option<Box<Message>>,
    /// The newest handle, which may be newer than the record's.
    pub receipt: Receipt,
    /// Set on FIFO queues only.
    pub group: Option<Group>,
    pub sent: Option<SystemTime>,
    pub stage: Stage,
}

impl Held {
    pub fn as_received(&self) -> &Message {
        self.envelope.as_deref().unwrap_or(&self.record.message)
    }

    fn footprint(&self) -> usize {
        self.record.footprint() + self.envelope.as_deref().map_or(0, Message::approximate_size)
    }
}

#[derive(Default)]
pub struct InFlight {
    held: HashMap<Key, Held>,
    by_message_id: HashMap<Arc<str>, Key>,
    next_key: Key,
    bytes: usize,
}

impl InFlight {
    pub fn insert(&mut self, held: Held) -> Key {
        self.next_key += 1;
        self.bytes += held.footprint();
        self.by_message_id.insert(held.record.message.message_id.clone(), self.next_key);
        self.held.insert(self.next_key, held);
        self.next_key
    }

    pub fn remove(&mut self, key: Key) -> Option<Held> {
        let held = self.held.remove(&key)?;
        self.bytes -= held.footprint();
        self.by_message_id.remove(&held.record.message.message_id);
        Some(held)
    }

    /// If the message is already held, adopts its newer handle and gives its key.
    pub fn receive_again(&mut self, message_id: &str, receipt: &Receipt) -> Option<Key> {
        let key = *self.by_message_id.get(message_id)?;
        self.held.get_mut(&key)?.receipt = receipt.clone();
        Some(key)
    }

    pub fn get(&self, key: Key) -> Option<&Held> {
        self.held.get(&key)
    }

    pub fn set_stage(&mut self, key: Key, stage: Stage) {
        if let Some(held) = self.held.get_mut(&key) {
            held.stage = stage;
        }
    }

    pub fn is_waiting(&self, key: Key) -> bool {
        self.get(key).is_some_and(|held| held.stage == Stage::Waiting)
    }

    pub fn waiting(&self) -> BTreeSet<Key> {
        self.held.iter().filter(|(_, held)| held.stage == Stage::Waiting).map(|(key, _)| *key).collect()
    }

    pub fn oldest_sent(&self) -> Option<SystemTime> {
        self.held.values().filter_map(|held| held.sent).min()
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
