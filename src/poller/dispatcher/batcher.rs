//! Messages waiting for a call, and the cutting of batches from them.
//!
//! Messages leave in order of arrival. A FIFO group is in at most one batch at a time, and its
//! other messages stay behind until that batch is finished.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::poller::in_flight::{GroupId, Key};

pub struct Waiting {
    /// The bytes that the message adds to an event.
    pub size: usize,
    pub arrived: Instant,
    pub group: Option<GroupId>,
    /// Whether the message must have a call to itself.
    pub alone: bool,
    /// It keeps its place, but is not sent until it is resumed.
    pub is_paused: bool,
    /// It keeps its place until its payload has come from S3.
    pub lacks_payload: bool,
}

impl Waiting {
    fn must_wait(&self) -> bool {
        self.is_paused || self.lacks_payload
    }
}

#[derive(Default)]
pub struct Batch {
    pub keys: Vec<Key>,
    /// The FIFO groups that are closed until this batch is finished.
    groups: Vec<GroupId>,
    pub bytes: usize,
    pub is_alone: bool,
}

impl Batch {
    /// Whether the two could go in one call of at most `most` messages and `most_bytes`.
    pub fn fits_with(&self, other: &Self, most: usize, most_bytes: usize) -> bool {
        let is_small_enough = self.keys.len() + other.keys.len() <= most && self.bytes + other.bytes <= most_bytes;
        is_small_enough && !self.is_alone && !other.is_alone
    }

    pub fn append(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.groups.extend(other.groups);
        self.bytes += other.bytes;
    }
}

#[derive(Default)]
struct GroupQueue {
    /// The group's messages in the open batch, if there is one.
    sent: Vec<Key>,
    /// The group's messages in `Batcher::ready`: up to a batch of them, and none while a batch is open.
    ready: Vec<Key>,
    behind: BTreeMap<Key, Waiting>,
    /// While its head has failed, and is neither back in line nor gone.
    is_blocked: bool,
}

pub struct Batcher {
    batch_size: usize,
    /// The messages that could go in a call now.
    ready: BTreeMap<Key, Waiting>,
    ready_bytes: usize,
    /// The messages that must wait and have no group.
    paused: HashMap<Key, Waiting>,
    groups: HashMap<GroupId, GroupQueue>,
}

impl Batcher {
    pub fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            ready: BTreeMap::new(),
            ready_bytes: 0,
            paused: HashMap::default(),
            groups: HashMap::default(),
        }
    }

    /// All messages keep their places.
    pub fn set_batch_size(&mut self, batch_size: usize) {
        self.batch_size = batch_size;
        for group in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.close(&group);
            self.advance(&group);
        }
    }

    /// How many messages could go in a call now.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// When the oldest ready message arrived, and when the newest did.
    pub fn arrivals(&self) -> Option<(Instant, Instant)> {
        Some((self.ready.first_key_value()?.1.arrived, self.ready.last_key_value()?.1.arrived))
    }

    /// Whether waiting could not make the next batch any larger.
    pub fn has_full_batch(&self, most_bytes: usize) -> bool {
        let goes_alone = self.ready.first_key_value().is_some_and(|(_, first)| first.alone);
        goes_alone || self.ready.len() >= self.batch_size || self.ready_bytes > most_bytes
    }

    /// Whether any message of the group waits here.
    pub fn has_waiting(&self, group: &GroupId) -> bool {
        self.groups.get(group).is_some_and(|queue| !queue.ready.is_empty() || !queue.behind.is_empty())
    }

    /// Whether any message of the group is here or in a batch.
    pub fn knows(&self, group: &GroupId) -> bool {
        self.groups.contains_key(group)
    }

    /// How many groups have messages here or in a batch.
    pub fn groups(&self) -> usize {
        self.groups.len()
    }

    /// The messages of a blocked group, and whether each is paused.
    pub fn behind(&self, group: &GroupId) -> impl Iterator<Item = (Key, bool)> {
        self.groups.get(group).into_iter().flat_map(|queue| &queue.behind).map(|(key, entry)| (*key, entry.is_paused))
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.ready
            .keys()
            .chain(self.paused.keys())
            .chain(self.groups.values().flat_map(|queue| queue.behind.keys()))
            .copied()
    }

    pub fn push(&mut self, key: Key, entry: Waiting) {
        match entry.group.clone() {
            None if entry.must_wait() => drop(self.paused.insert(key, entry)),
            None => self.make_ready(key, entry),
            Some(group) => {
                self.groups.entry(group.clone()).or_default().behind.insert(key, entry);
                self.advance(&group);
            }
        }
    }

    /// Does nothing to a message that is not paused.
    pub fn resume(&mut self, key: Key, group: Option<&GroupId>) {
        if let Some(entry) = self.paused.remove(&key) {
            self.push(key, Waiting { is_paused: false, ..entry });
        } else if let Some(group) = group
            && let Some(entry) = self.groups.get_mut(group).and_then(|queue| queue.behind.get_mut(&key))
        {
            entry.is_paused = false;
            self.advance(group);
        }
    }

    /// Changes a message, which keeps its place.
    pub fn change(&mut self, key: Key, group: Option<&GroupId>, change: impl FnOnce(&mut Waiting)) {
        if let Some(group) = group {
            self.close(group);
            self.groups.get_mut(group).and_then(|queue| queue.behind.get_mut(&key)).map(change);
            self.advance(group);
        } else if let Some(mut entry) = self.paused.remove(&key).or_else(|| self.unready(key)) {
            change(&mut entry);
            self.push(key, entry);
        }
    }

    /// Whether nothing of its group has to go before this message.
    pub fn is_first(&self, key: Key, group: &GroupId) -> bool {
        self.groups.get(group).is_some_and(|queue| {
            let is_open = !queue.is_blocked && queue.sent.is_empty() && queue.ready.is_empty();
            is_open && queue.behind.keys().next() == Some(&key)
        })
    }

    /// Cuts a batch of at most `most` messages and `most_bytes`, or else one message. With `keeps_groups_whole`, it leaves out a
    /// FIFO group that it has room for only a part of, since the rest would have to wait for this call.
    pub fn take(&mut self, most: usize, most_bytes: usize, keeps_groups_whole: bool) -> Option<Batch> {
        if self.ready.is_empty() {
            return None;
        }
        let mut batch = Batch::default();
        while let Some((&key, next)) = self.ready.first_key_value() {
            let joining = next.group.as_ref().filter(|_| keeps_groups_whole).map(|group| &self.groups[group]);
            let needed = joining.filter(|queue| queue.sent.is_empty()).map_or(1, |queue| queue.ready.len());
            let has_room = batch.keys.len() + needed <= self.batch_size.min(most);
            let fits = has_room && batch.bytes + next.size <= most_bytes && !next.alone;
            if !fits && !batch.keys.is_empty() {
                break;
            }
            let entry = self.unready(key)?;
            batch.bytes += entry.size;
            batch.keys.push(key);
            if let Some(group) = entry.group {
                let queue = self.groups.entry(group.clone()).or_default();
                if queue.sent.is_empty() {
                    batch.groups.push(group);
                }
                queue.sent.push(key);
            }
            if entry.alone {
                batch.is_alone = true;
                break;
            }
        }
        batch.groups.iter().for_each(|group| self.close(group));
        Some(batch)
    }

    /// Opens the batch's groups again.
    pub fn finish(&mut self, batch: &Batch) {
        for group in &batch.groups {
            self.groups.entry(group.clone()).or_default().sent.clear();
            self.advance(group);
        }
    }

    /// Keeps a group that is in a batch closed past the end of that batch.
    pub fn block(&mut self, group: &GroupId) {
        self.groups.entry(group.clone()).or_default().is_blocked = true;
    }

    pub fn is_blocked(&self, group: &GroupId) -> bool {
        self.groups.get(group).is_some_and(|queue| queue.is_blocked)
    }

    pub fn unblock(&mut self, group: &GroupId) {
        self.groups.entry(group.clone()).or_default().is_blocked = false;
        self.advance(group);
    }

    /// Takes out one message, and leaves the rest of its group.
    pub fn remove(&mut self, key: Key, group: Option<&GroupId>) {
        if let Some(group) = group {
            self.close(group);
            self.groups.entry(group.clone()).or_default().behind.remove(&key);
            self.advance(group);
        }
        self.paused.remove(&key);
        self.unready(key);
    }

    /// Takes a group out of the batcher, and gives all its keys, those in its open batch too.
    pub fn remove_group(&mut self, group: &GroupId) -> Vec<Key> {
        self.close(group);
        let queue = self.groups.entry(group.clone()).or_default();
        let keys = queue.sent.iter().copied().chain(std::mem::take(&mut queue.behind).into_keys()).collect();
        self.advance(group);
        keys
    }

    /// Makes the front of an open group ready, and forgets a group that has nothing left.
    fn advance(&mut self, group: &GroupId) {
        while let Some(queue) = self.groups.get_mut(group).filter(|queue| queue.sent.is_empty() && !queue.is_blocked) {
            if queue.ready.len() >= self.batch_size
                || queue.behind.first_key_value().is_some_and(|(_, next)| next.must_wait())
            {
                return;
            }
            let Some((key, entry)) = queue.behind.pop_first() else {
                if queue.ready.is_empty() {
                    self.groups.remove(group);
                }
                return;
            };
            queue.ready.push(key);
            self.make_ready(key, entry);
        }
    }

    fn close(&mut self, group: &GroupId) {
        let keys = self.groups.get_mut(group).map(|queue| std::mem::take(&mut queue.ready)).unwrap_or_default();
        let entries: Vec<_> = keys.into_iter().filter_map(|key| Some((key, self.unready(key)?))).collect();
        self.groups.entry(group.clone()).or_default().behind.extend(entries);
    }

    fn make_ready(&mut self, key: Key, entry: Waiting) {
        self.ready_bytes += entry.size;
        self.ready.insert(key, entry);
    }

    fn unready(&mut self, key: Key) -> Option<Waiting> {
        self.ready.remove(&key).inspect(|entry| self.ready_bytes -= entry.size)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MAX_RECORD_BYTES: usize = 6_000_000;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_message_leaves_once_in_group_order_and_within_the_limits(
            messages in prop::collection::vec((0..4u8, 1..2_000_000usize, prop::bool::weighted(0.1)), 1..60),
            batch_size in 1..12usize,
            slots in 1..5usize,
            keeps_groups_whole: bool,
        ) {
            let now = Instant::now();
            let mut batcher = Batcher::new(batch_size);
            for (key, &(group, size, alone)) in (0..).zip(&messages) {
                batcher.push(key, Waiting { size, arrived: now, group: Some(group.to_string().into()), alone, is_paused: false, lacks_payload: false });
            }
            let (mut open, mut sent) = (Vec::<Batch>::new(), Vec::new());
            loop {
                while open.len() < slots && let Some(batch) = batcher.take(usize::MAX, MAX_RECORD_BYTES, keeps_groups_whole) {
                    let members = || batch.keys.iter().map(|key| messages[*key as usize]);
                    prop_assert!(batch.keys.len() <= batch_size);
                    prop_assert!(members().map(|(_, size, _)| size).sum::<usize>() <= MAX_RECORD_BYTES);
                    prop_assert!(batch.keys.len() == 1 || members().all(|(.., alone)| !alone));
                    prop_assert!(open.iter().flat_map(|other| &other.groups).all(|group| !batch.groups.contains(group)));
                    sent.extend(batch.keys.clone());
                    open.push(batch);
                }
                let Some(batch) = open.pop() else { break };
                batcher.finish(&batch);
            }
            let mut expected: Vec<Key> = (0..messages.len() as Key).collect();
            expected.sort_by_key(|key| messages[*key as usize].0);
            sent.sort_by_key(|key| messages[*key as usize].0);
            prop_assert_eq!(sent, expected);
            prop_assert!(batcher.groups.is_empty());
        }
    }
}
