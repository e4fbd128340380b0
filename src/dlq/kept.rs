//! The letters that a sweep has seen and leaves. They stay hidden, so that it meets each only once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::poller::{Change, DeliveryTerms, Heartbeats};
use crate::queue::{EntryResult, Message, Receipt};

/// How long a letter is first hidden. It is short, so that a killed sweep soon gives its letters back.
pub const FIRST_HIDDEN: Duration = Duration::from_secs(30);
const LONGEST_HIDDEN: Duration = Duration::from_mins(15);

pub struct Kept {
    began: Instant,
    /// For each message id, the key of its heartbeat and its newest handle.
    letters: HashMap<Arc<str>, (u64, Receipt)>,
    heartbeats: Heartbeats,
}

impl Kept {
    pub fn new(now: Instant) -> Self {
        Self { began: now, letters: HashMap::new(), heartbeats: Heartbeats::default() }
    }

    /// The letter was hidden for [`FIRST_HIDDEN`] by a receive that began at `asked`.
    pub fn add(&mut self, message: &Message, asked: Instant, now: Instant) {
        let key = self.letters.get(&message.message_id).map_or(self.letters.len() as u64, |(key, _)| *key);
        self.letters.insert(message.message_id.clone(), (key, message.receipt_handle.clone()));
        let terms = DeliveryTerms { visibility: FIRST_HIDDEN, asked, arrived: asked };
        self.heartbeats.begin(key, message.receipt_handle.clone(), terms, now);
    }

    pub fn has(&self, message: &Message) -> bool {
        self.letters.contains_key(&message.message_id)
    }

    pub fn len(&self) -> usize {
        self.letters.len()
    }

    pub fn wakeups(&self) -> impl Iterator<Item = Instant> {
        self.heartbeats.wakeups().into_iter().flatten()
    }

    /// The longer a sweep has run, the longer it hides, so that extensions never crowd out its work.
    pub fn next_extensions(&mut self, now: Instant) -> Option<Vec<Change>> {
        let timeout = Duration::from_secs((now - self.began).as_secs() * 4).clamp(FIRST_HIDDEN, LONGEST_HIDDEN);
        self.heartbeats.next_changes(timeout, |_| None, Duration::ZERO, now)
    }

    pub fn extended(&mut self, changes: &[Change], results: &[EntryResult], asked: Instant, now: Instant) {
        self.heartbeats.changed(changes, results, asked, now);
    }

    pub fn into_receipts(self) -> Vec<Receipt> {
        self.letters.into_values().map(|(_, receipt)| receipt).collect()
    }
}
