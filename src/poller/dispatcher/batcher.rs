//! Messages waiting for a call, and the cutting of batches from them.
//!
//! Messages leave in order of arrival. A FIFO group is in at most one batch at a time, and its
//! other messages stay behind until that batch is finished.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::poller::Key;
use crate::poller::dispatcher::retries::History;
use crate::scaling::Ticket;
use crate::target::{EVENT_OVERHEAD, MAX_EVENT_BYTES};

const MAX_RECORD_BYTES: usize = MAX_EVENT_BYTES - EVENT_OVERHEAD;

pub type Group = Arc<str>;

pub struct Entry {
    /// The bytes that the message adds to an event.
    pub size: usize,
    pub arrived: Instant,
    pub group: Option<Group>,
    /// Whether the message must have a call to itself.
    pub alone: bool,
}

#[derive(Default)]
pub struct Batch {
    pub keys: Vec<Key>,
    /// The FIFO groups that are closed until this batch is finished.
    groups: Vec<Group>,
    /// Of its latest call.
    pub request_id: uuid::Uuid,
    pub history: History,
    pub ticket: Option<Ticket>,
}

#[derive(Default)]
struct GroupQueue {
    /// The group's messages in the open batch, if there is one.
    sent: Vec<Key>,
    /// Those in `Batcher::ready`: up to a batch of them, and none while a batch is open.
    ready: Vec<Key>,
    behind: BTreeMap<Key, Entry>,
    /// While its head is on its way to the dead-letter queue.
    is_blocked: bool,
}

pub struct Batcher {
    batch_size: usize,
    window: Duration,
    /// The messages that could go in a call now.
    ready: BTreeMap<Key, Entry>,
    ready_bytes: usize,
    lanes: HashMap<Group, GroupQueue>,
}

impl Batcher {
    pub fn new(batch_size: usize, window: Duration) -> Self {
        Self { batch_size, window, ready: BTreeMap::new(), ready_bytes: 0, lanes: HashMap::new() }
    }

    /// How many messages could go in a call now.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// When the oldest ready message has waited out the window.
    pub fn window_ends(&self) -> Option<Instant> {
        self.ready.first_key_value().map(|(_, entry)| entry.arrived + self.window)
    }

    pub fn push(&mut self, key: Key, entry: Entry) {
        match entry.group.clone() {
            None => self.make_ready(key, entry),
            Some(group) => {
                self.lanes.entry(group.clone()).or_default().behind.insert(key, entry);
                self.advance(&group);
            }
        }
    }

    /// Cuts the next batch, if it is full by count or size or its window has ended. With `hurry`,
    /// the window does not matter. It has at most `most` messages.
    pub fn take(&mut self, most: usize, now: Instant, hurry: bool) -> Option<Batch> {
        let (_, first) = self.ready.first_key_value()?;
        let full = first.alone || self.ready.len() >= self.batch_size || self.ready_bytes > MAX_RECORD_BYTES;
        if !(full || hurry || now >= first.arrived + self.window) {
            return None;
        }
        let mut batch = Batch::default();
        let mut bytes = 0;
        while let Some((&key, next)) = self.ready.first_key_value() {
            let fits =
                batch.keys.len() < self.batch_size.min(most) && bytes + next.size <= MAX_RECORD_BYTES && !next.alone;
            if !fits && !batch.keys.is_empty() {
                break;
            }
            let entry = self.unready(key)?;
            bytes += entry.size;
            batch.keys.push(key);
            if let Some(group) = entry.group {
                let lane = self.lanes.entry(group.clone()).or_default();
                if lane.sent.is_empty() {
                    batch.groups.push(group);
                }
                lane.sent.push(key);
            }
            if entry.alone {
                break;
            }
        }
        batch.groups.iter().for_each(|group| self.close(group));
        Some(batch)
    }

    /// Opens the batch's groups again.
    pub fn finish(&mut self, batch: &Batch) {
        for group in &batch.groups {
            self.lanes.entry(group.clone()).or_default().sent.clear();
            self.advance(group);
        }
    }

    /// Keeps a group that is in a batch closed past the end of that batch.
    pub fn block(&mut self, group: &Group) {
        self.lanes.entry(group.clone()).or_default().is_blocked = true;
    }

    pub fn is_blocked(&self, group: &Group) -> bool {
        self.lanes.get(group).is_some_and(|lane| lane.is_blocked)
    }

    pub fn unblock(&mut self, group: &Group) {
        self.lanes.entry(group.clone()).or_default().is_blocked = false;
        self.advance(group);
    }

    /// Takes out a message that has no group.
    pub fn remove(&mut self, key: Key) {
        self.unready(key);
    }

    /// Takes a group out of the line, and gives all its keys, those in its open batch too.
    pub fn remove_group(&mut self, group: &Group) -> Vec<Key> {
        self.close(group);
        let lane = self.lanes.entry(group.clone()).or_default();
        let keys = lane.sent.iter().copied().chain(std::mem::take(&mut lane.behind).into_keys()).collect();
        self.advance(group);
        keys
    }

    /// Makes the front of an open group ready, and forgets a group that has nothing left.
    fn advance(&mut self, group: &Group) {
        while let Some(lane) = self.lanes.get_mut(group).filter(|lane| lane.sent.is_empty() && !lane.is_blocked) {
            if lane.ready.len() >= self.batch_size {
                return;
            }
            let Some((key, entry)) = lane.behind.pop_first() else {
                if lane.ready.is_empty() {
                    self.lanes.remove(group);
                }
                return;
            };
            lane.ready.push(key);
            self.make_ready(key, entry);
        }
    }

    fn close(&mut self, group: &Group) {
        let keys = self.lanes.get_mut(group).map(|lane| std::mem::take(&mut lane.ready)).unwrap_or_default();
        let entries: Vec<_> = keys.into_iter().filter_map(|key| Some((key, self.unready(key)?))).collect();
        self.lanes.entry(group.clone()).or_default().behind.extend(entries);
    }

    fn make_ready(&mut self, key: Key, entry: Entry) {
        self.ready_bytes += entry.size;
        self.ready.insert(key, entry);
    }

    fn unready(&mut self, key: Key) -> Option<Entry> {
        self.ready.remove(&key).inspect(|entry| self.ready_bytes -= entry.size)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_message_leaves_once_in_group_order_and_within_the_limits(
            messages in prop::collection::vec((0..4u8, 1..2_000_000usize, prop::bool::weighted(0.1)), 1..60),
            batch_size in 1..12usize,
            slots in 1..5usize,
        ) {
            let now = Instant::now();
            let mut line = Batcher::new(batch_size, Duration::ZERO);
            for (key, &(group, size, alone)) in (0..).zip(&messages) {
                line.push(key, Entry { size, arrived: now, group: Some(group.to_string().into()), alone });
            }
            let (mut open, mut sent) = (Vec::<Batch>::new(), Vec::new());
            loop {
                while open.len() < slots && let Some(batch) = line.take(usize::MAX, now, false) {
                    let members = || batch.keys.iter().map(|key| messages[*key as usize]);
                    prop_assert!(batch.keys.len() <= batch_size);
                    prop_assert!(members().map(|(_, size, _)| size).sum::<usize>() <= MAX_RECORD_BYTES);
                    prop_assert!(batch.keys.len() == 1 || members().all(|(.., alone)| !alone));
                    prop_assert!(open.iter().flat_map(|other| &other.groups).all(|group| !batch.groups.contains(group)));
                    sent.extend(batch.keys.clone());
                    open.push(batch);
                }
                let Some(batch) = open.pop() else { break };
                line.finish(&batch);
            }
            let mut expected: Vec<Key> = (0..messages.len() as Key).collect();
            expected.sort_by_key(|key| messages[*key as usize].0);
            sent.sort_by_key(|key| messages[*key as usize].0);
            prop_assert_eq!(sent, expected);
            prop_assert!(line.lanes.is_empty());
        }
    }
}
