//! One queue's messages, and who may receive which of them when. It takes the time as input.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::SqsError;
use crate::queue::{MAX_HIDDEN, Message, Receipt};

type Sequence = u64;

pub struct Stored {
    /// The message as receivers get it, apart from the handle and the receive count.
    pub message: Message,
    /// The message's group, on FIFO queues only.
    pub group: Option<String>,
    pub expires: Instant,
    pub receive_count: u32,
    /// When it was last received from this queue.
    pub received_at: Option<Instant>,
    /// Whether its visibility has been changed since its last receive.
    pub is_visibility_changed: bool,
    pub hidden_until: Option<Instant>,
}

impl Stored {
    fn as_received(&self, sequence: Sequence) -> Message {
        let mut message = self.message.clone();
        message.attributes.insert("ApproximateReceiveCount".into(), self.receive_count.to_string());
        message.receipt_handle = format!("{}+{sequence}+{}", message.message_id, self.receive_count).into();
        message
    }
}

/// The terms of one receive.
pub struct Take {
    pub most: usize,
    /// Each message is picked at random from this many of the oldest.
    pub order_window: usize,
    pub visibility: Duration,
    pub max_receives: Option<u32>,
    pub timestamp: String,
}

#[derive(Default)]
pub struct Taken {
    pub messages: Vec<Message>,
    /// Messages that were received too often, for the dead-letter queue.
    pub dead: Vec<Stored>,
}

#[derive(Default)]
pub struct Store {
    messages: BTreeMap<Sequence, Stored>,
    /// Visible messages that a receive can start from: on FIFO, only the heads of groups.
    available: BTreeSet<Sequence>,
    hidden: BTreeSet<(Instant, Sequence)>,
    groups: HashMap<String, BTreeSet<Sequence>>,
    last_sequence: Sequence,
    delayed: usize,
    pub bytes: usize,
}

impl Store {
    pub fn insert(&mut self, mut stored: Stored) {
        self.last_sequence += 1;
        let sequence = self.last_sequence;
        let delayed_until = stored.hidden_until.take();
        self.bytes += footprint(&stored);
        if let Some(group) = &stored.group {
            self.groups.entry(group.clone()).or_default().insert(sequence);
        }
        self.messages.insert(sequence, stored);
        self.hide(sequence, delayed_until);
    }

    /// Receives up to `most` messages: on FIFO, as many as possible from one group before the next.
    pub fn take(&mut self, take: &Take, rng: &mut Rng, now: Instant) -> Taken {
        self.advance(now);
        let mut taken = Taken::default();
        let mut follower = None;
        while taken.messages.len() < take.most
            && let Some(sequence) = follower.or_else(|| self.any_of_oldest(take.order_window, rng))
        {
            follower = self.next_in_group(sequence).filter(|next| self.messages[next].hidden_until.is_none());
            if take.max_receives.is_some_and(|max| self.messages[&sequence].receive_count >= max) {
                taken.dead.extend(self.remove(sequence));
                continue;
            }
            self.hide(sequence, None);
            let Some(stored) = self.messages.get_mut(&sequence) else { break };
            stored.receive_count += 1;
            stored.received_at = Some(now);
            stored.is_visibility_changed = false;
            let first_received = stored.message.attributes.entry("ApproximateFirstReceiveTimestamp".into());
            first_received.or_insert_with(|| take.timestamp.clone());
            taken.messages.push(stored.as_received(sequence));
            self.hide(sequence, Some(now + take.visibility));
        }
        taken
    }

    /// Repeats a receive and restarts its visibility, unless a message of it was deleted, changed or received since.
    pub fn take_again(&mut self, receipts: &[Receipt], visibility: Duration, now: Instant) -> Option<Vec<Message>> {
        self.advance(now);
        let untouched = |receipt: &Receipt| match self.find(receipt) {
            Ok(Some((sequence, stored, true))) if !stored.is_visibility_changed => {
                Some((sequence, stored.as_received(sequence)))
            }
            _ => None,
        };
        let (sequences, messages): (Vec<_>, Vec<_>) = receipts.iter().map(untouched).collect::<Option<_>>()?;
        sequences.into_iter().for_each(|sequence| self.hide(sequence, Some(now + visibility)));
        Some(messages)
    }

    pub fn delete(&mut self, receipt: &str, now: Instant) -> Result<(), SqsError> {
        self.advance(now);
        match self.find(receipt)? {
            Some((sequence, stored, is_newest)) if stored.group.is_some() => {
                if !is_newest || stored.hidden_until.is_none() {
                    return Err(void(receipt, "The receipt handle has expired"));
                }
                self.remove(sequence);
            }
            Some((sequence, _, true)) => drop(self.remove(sequence)),
            _ => {}
        }
        Ok(())
    }

    pub fn change_visibility(&mut self, receipt: &str, timeout: Duration, now: Instant) -> Result<(), SqsError> {
        self.advance(now);
        let Some((sequence, stored, true)) = self.find(receipt)? else {
            return Err(void(receipt, "Message does not exist or is not available for visibility timeout change"));
        };
        if stored.group.is_some() && stored.hidden_until.is_none() {
            return Err(void(receipt, "The receipt handle has expired"));
        }
        if stored.received_at.is_some_and(|received| now + timeout > received + MAX_HIDDEN) {
            let reason = "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]";
            return Err(SqsError::invalid("VisibilityTimeout", timeout.as_secs(), reason));
        }
        self.messages.entry(sequence).and_modify(|stored| stored.is_visibility_changed = true);
        self.hide(sequence, Some(now + timeout));
        Ok(())
    }

    /// How many messages are visible, in flight and delayed.
    pub fn counts(&mut self, now: Instant) -> [u64; 3] {
        self.advance(now);
        [self.messages.len() - self.hidden.len(), self.hidden.len() - self.delayed, self.delayed]
            .map(|count| count as u64)
    }

    pub fn messages(&self) -> impl Iterator<Item = &Stored> {
        self.messages.values()
    }

    pub fn purge(&mut self) {
        *self = Self { last_sequence: self.last_sequence, ..Self::default() };
    }

    /// When a hidden message next becomes visible.
    pub fn next_change(&self) -> Option<Instant> {
        self.hidden.first().map(|(until, _)| *until)
    }

    pub fn has_available(&self) -> bool {
        !self.available.is_empty()
    }

    fn advance(&mut self, now: Instant) {
        while let Some(&(_, sequence)) = self.hidden.first().filter(|(until, _)| *until <= now) {
            self.hide(sequence, None);
        }
        while let Some((&sequence, _)) = self.messages.first_key_value().filter(|(_, oldest)| oldest.expires <= now) {
            self.remove(sequence);
        }
    }

    /// The message of a handle if it still exists, and whether the handle is its newest.
    fn find(&self, receipt: &str) -> Result<Option<(Sequence, &Stored, bool)>, SqsError> {
        let parse = || match receipt.split('+').collect::<Vec<_>>()[..] {
            [id, sequence, count] => Some((id, sequence.parse().ok()?, count.parse::<u32>().ok()?)),
            _ => None,
        };
        let message = || format!("The input receipt handle \"{receipt}\" is not a valid receipt handle.");
        let (id, sequence, count) = parse().ok_or_else(|| SqsError::new("ReceiptHandleIsInvalid", message()))?;
        let stored = self.messages.get(&sequence).filter(|stored| *stored.message.message_id == *id);
        Ok(stored.map(|stored| (sequence, stored, stored.receive_count == count)))
    }

    /// Hides a message until a time, or shows it.
    fn hide(&mut self, sequence: Sequence, until: Option<Instant>) {
        let Some(stored) = self.messages.get_mut(&sequence) else { return };
        let is_unreceived = usize::from(stored.received_at.is_none());
        if let Some(before) = std::mem::replace(&mut stored.hidden_until, until) {
            self.hidden.remove(&(before, sequence));
            self.delayed -= is_unreceived;
        }
        if let Some(until) = until {
            self.hidden.insert((until, sequence));
            self.delayed += is_unreceived;
            self.available.remove(&sequence);
        } else if stored.group.as_ref().is_none_or(|group| self.groups[group].first() == Some(&sequence)) {
            self.available.insert(sequence);
        }
    }

    fn any_of_oldest(&self, count: usize, rng: &mut Rng) -> Option<Sequence> {
        let position = rng.usize(..count.min(self.available.len()).max(1));
        self.available.iter().nth(position).copied()
    }

    fn next_in_group(&self, sequence: Sequence) -> Option<Sequence> {
        self.groups.get(self.messages.get(&sequence)?.group.as_ref()?)?.range(sequence + 1..).next().copied()
    }

    fn remove(&mut self, sequence: Sequence) -> Option<Stored> {
        self.hide(sequence, None);
        self.available.remove(&sequence);
        let stored = self.messages.remove(&sequence)?;
        self.bytes -= footprint(&stored);
        if let Some(group) = &stored.group
            && let Some(members) = self.groups.get_mut(group)
        {
            members.remove(&sequence);
            match members.first() {
                Some(head) if self.messages[head].hidden_until.is_none() => drop(self.available.insert(*head)),
                Some(_) => {}
                None => drop(self.groups.remove(group)),
            }
        }
        Some(stored)
    }
}

fn footprint(stored: &Stored) -> usize {
    stored.message.approximate_size() + 1024
}

fn void(receipt: &str, reason: &str) -> SqsError {
    SqsError::invalid("ReceiptHandle", receipt, reason)
}
