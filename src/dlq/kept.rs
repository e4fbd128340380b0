//! The letters that a sweep has seen and leaves. They stay hidden, so that it meets each only once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::queue::{MAX_BATCH, Message, Receipt};

/// Short, so that a killed sweep soon gives its letters back.
pub const FIRST_HIDDEN: Duration = Duration::from_secs(30);
const LONGEST_HIDDEN: Duration = Duration::from_mins(15);

pub struct Kept {
    began: Instant,
    /// By message id.
    receipts: HashMap<Arc<str>, Receipt>,
    extensions: BTreeSet<(Instant, Arc<str>)>,
}

impl Kept {
    pub fn new(now: Instant) -> Self {
        Self { began: now, receipts: HashMap::new(), extensions: BTreeSet::new() }
    }

    pub fn add(&mut self, message: &Message, now: Instant) {
        if self.receipts.insert(message.message_id.clone(), message.receipt_handle.clone()).is_none() {
            self.extensions.insert((now + FIRST_HIDDEN / 2, message.message_id.clone()));
        }
    }

    pub fn has(&self, message: &Message) -> bool {
        self.receipts.contains_key(&message.message_id)
    }

    pub fn len(&self) -> usize {
        self.receipts.len()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.extensions.first().map(|(due, _)| *due)
    }

    /// The longer a sweep has run, the longer it hides, so that extensions never crowd out its work.
    pub fn next_extensions(&mut self, now: Instant) -> Option<Vec<(Receipt, Duration)>> {
        self.next_due().filter(|due| *due <= now)?;
        let timeout = Duration::from_secs((now - self.began).as_secs() * 4).min(LONGEST_HIDDEN);
        let ids: Vec<_> =
            std::iter::from_fn(|| self.extensions.pop_first()).take(MAX_BATCH).map(|(_, id)| id).collect();
        let changes = ids.iter().map(|id| (self.receipts[id].clone(), timeout)).collect();
        self.extensions.extend(ids.into_iter().map(|id| (now + timeout / 2, id)));
        Some(changes)
    }

    pub fn into_receipts(self) -> Vec<Receipt> {
        self.receipts.into_values().collect()
    }
}
