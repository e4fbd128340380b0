//! One emulated queue: its store behind a lock, with sending, deduplication and long polls.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::Serialize;
use serde_with::skip_serializing_none;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::attributes::Attributes;
use super::behaviour::{Behaviour, Imperfections};
use super::broker::Queues;
use super::recent::Recent;
use super::store::{Store, Stored, Take};
use super::{ACCOUNT, REGION, SqsError};
use crate::queue::{Body, Message, Operation, Outgoing, Receipt, ReceiveRequest, attributes_digest, body_digest};

const MAX_STORED_BYTES: usize = 4 << 30;

#[derive(Clone)]
pub struct MemoryQueue(Arc<Shared>);

struct Shared {
    name: String,
    siblings: Weak<Queues>,
    state: Mutex<State>,
    /// Wakes one long poll, which passes the turn on if it leaves messages behind.
    changed: Notify,
    closing: CancellationToken,
    /// Timestamps count from here, so that they follow paused time.
    created: (Instant, SystemTime),
}

struct State {
    attributes: Attributes,
    dead_letters: Option<MemoryQueue>,
    store: Store,
    imperfections: Imperfections,
    sent: u64,
    recent_sends: Recent<Sent>,
    recent_receives: Recent<Vec<Receipt>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Sent {
    pub message_id: Arc<str>,
    #[serde(rename = "MD5OfMessageBody")]
    body_digest: String,
    #[serde(rename = "MD5OfMessageAttributes")]
    attributes_digest: Option<String>,
    sequence_number: Option<String>,
}

impl MemoryQueue {
    pub(super) fn new(name: &str, attributes: Attributes, siblings: Weak<Queues>, closing: CancellationToken) -> Self {
        let state = Mutex::new(State {
            attributes,
            dead_letters: None,
            store: Store::default(),
            imperfections: Imperfections::new(Behaviour::IDEAL),
            sent: 0,
            recent_sends: Recent::new(),
            recent_receives: Recent::new(),
        });
        let created = (Instant::now(), SystemTime::now());
        Self(Arc::new(Shared { name: name.into(), siblings, state, changed: Notify::new(), closing, created }))
    }

    pub fn arn(&self) -> String {
        format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{}", self.0.name)
    }

    pub(super) fn attributes(&self) -> Attributes {
        self.0.state.lock().attributes.clone()
    }

    pub(super) fn configure(&self, attributes: Attributes, dead_letters: Option<Self>) {
        let mut state = self.0.state.lock();
        (state.attributes, state.dead_letters) = (attributes, dead_letters);
    }

    pub fn set_behaviour(&self, behaviour: Behaviour) {
        self.0.state.lock().imperfections = Imperfections::new(behaviour);
    }

    pub(super) fn find_sibling(&self, name: &str) -> Option<Self> {
        self.0.siblings.upgrade()?.lock().get(name).cloned()
    }

    /// Runs `action` as a client's call: after the way there, within the quota, and before the way back.
    pub(super) async fn call<T>(
        &self,
        operation: Operation,
        action: impl Future<Output = Result<T, SqsError>>,
    ) -> Result<T, SqsError> {
        let [there, back] = self.0.state.lock().imperfections.travel_times();
        pause(there).await;
        let admitted = self.0.state.lock().admit(operation, Instant::now());
        let result = match admitted {
            Ok(()) => action.await,
            Err(throttled) => Err(throttled),
        };
        pause(back).await;
        result
    }

    /// The counts as clients are told them, which may lag.
    pub(super) fn reported_counts(&self) -> [u64; 3] {
        self.0.state.lock().lagging_counts(Instant::now())
    }

    /// How many messages are visible, in flight and delayed.
    pub fn counts(&self) -> [u64; 3] {
        self.0.state.lock().store.counts(Instant::now())
    }

    /// Every message in the queue, hidden or not, with how often it has been received.
    pub fn contents(&self) -> Vec<(Message, u32)> {
        self.0.state.lock().store.messages().map(|stored| (stored.message.clone(), stored.receive_count)).collect()
    }

    pub(super) fn purge(&self) {
        self.0.state.lock().store.purge();
    }

    pub fn send(&self, outgoing: Outgoing) -> Result<Sent, SqsError> {
        let now = Instant::now();
        let state = &mut *self.0.state.lock();
        outgoing.check(&state.attributes)?;
        if state.store.bytes > MAX_STORED_BYTES {
            return Err(SqsError::new("OverLimit", "This in-memory queue holds 4 GiB. Delete or purge messages."));
        }
        state.lagging_counts(now);
        state.sent += 1;
        let is_fifo = state.attributes.is_fifo;
        let mut sent = Sent {
            message_id: uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).as_uuid().to_string().into(),
            body_digest: body_digest(&outgoing.message_body),
            attributes_digest: attributes_digest(&outgoing.message_attributes),
            sequence_number: is_fifo.then(|| format!("1{:019}", state.sent)),
        };
        let content_id = || hex::encode(Sha256::digest(&outgoing.message_body));
        let deduplication_id = is_fifo.then(|| outgoing.message_deduplication_id.clone().unwrap_or_else(content_id));
        if let Some(id) = &deduplication_id
            && let Some(first) = state.first_send(id, outgoing.message_group_id.as_deref(), &sent, now)
        {
            (sent.message_id, sent.sequence_number) = (first.message_id, first.sequence_number);
            return Ok(sent);
        }
        let trace =
            outgoing.message_system_attributes.get("AWSTraceHeader").and_then(|trace| trace.string_value.clone());
        let attributes = [
            ("SenderId", Some(ACCOUNT.into())),
            ("SentTimestamp", Some(self.timestamp(now))),
            ("MessageGroupId", outgoing.message_group_id.clone()),
            ("MessageDeduplicationId", deduplication_id),
            ("SequenceNumber", sent.sequence_number.clone()),
            ("AWSTraceHeader", trace),
        ];
        let message = Message {
            message_id: sent.message_id.clone(),
            receipt_handle: Receipt::default(),
            body: Body::new(&outgoing.message_body),
            md5_of_body: sent.body_digest.clone(),
            attributes: attributes.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
            message_attributes: outgoing.message_attributes,
            md5_of_message_attributes: sent.attributes_digest.clone(),
        };
        let own_delay =
            outgoing.delay_seconds.filter(|_| !is_fifo).map(|delay| Duration::from_secs(delay.unsigned_abs()));
        let delay = own_delay.unwrap_or_else(|| state.attributes.seconds("DelaySeconds"));
        state.store.insert(Stored {
            message,
            group: outgoing.message_group_id.filter(|_| is_fifo),
            expires: now + state.attributes.seconds("MessageRetentionPeriod"),
            receive_count: 0,
            received_at: None,
            is_visibility_changed: false,
            hidden_until: (!delay.is_zero()).then_some(now + delay),
        });
        self.0.changed.notify_one();
        Ok(sent)
    }

    pub async fn poll(&self, request: ReceiveRequest) -> Result<Vec<Message>, SqsError> {
        let deadline = Instant::now() + request.wait;
        {
            let mut state = self.0.state.lock();
            // Only a short poll of a standard queue is told of the limit. The others just come back empty.
            if request.wait.is_zero() && !state.attributes.is_fifo && state.room_in_flight(Instant::now()) == 0 {
                return Err(SqsError::new("OverLimit", "The maximum number of in flight messages is reached."));
            }
            if let Some(messages) = state.repeat_receive(&request, Instant::now()) {
                return Ok(messages);
            }
        }
        loop {
            let (messages, next_change) = self.take(&request);
            if !messages.is_empty() || Instant::now() >= deadline || self.0.closing.is_cancelled() {
                // Another poll must take over what is left, and the watch on hidden messages.
                self.0.changed.notify_one();
                return Ok(messages);
            }
            tokio::select! {
                biased;
                () = self.0.changed.notified() => {}
                () = sleep_until(next_change.map_or(deadline, |change| change.min(deadline))) => {}
                () = self.0.closing.cancelled() => {}
            }
        }
    }

    fn take(&self, request: &ReceiveRequest) -> (Vec<Message>, Option<Instant>) {
        let now = Instant::now();
        let mut state = self.0.state.lock();
        let room = state.room_in_flight(now);
        let State { attributes, store, recent_receives, imperfections: Imperfections { behaviour, rng, .. }, .. } =
            &mut *state;
        let take = Take {
            most: request.max_messages.min(rng.usize(behaviour.fill.clone())).min(room),
            order_window: if attributes.is_fifo { 1 } else { behaviour.order_window },
            visibility: request.visibility,
            max_receives: attributes.redrive.as_ref().map(|redrive| redrive.max_receives),
            timestamp: self.timestamp(now),
        };
        let taken = store.take(&take, rng, now);
        if let Some(id) = request.attempt_id.clone().filter(|_| attributes.is_fifo && !taken.messages.is_empty()) {
            let receipts = taken.messages.iter().map(|message| message.receipt_handle.clone()).collect();
            recent_receives.remember(id, receipts, now);
        }
        let (next_change, dead_letters) = (state.store.next_change(), state.dead_letters.clone());
        // Two queues may name each other, so their locks are never held together.
        drop(state);
        for (mut stored, queue) in taken.dead.into_iter().zip(dead_letters.iter().cycle()) {
            stored.message.attributes.insert("DeadLetterQueueSourceArn".into(), self.arn());
            queue.0.state.lock().store.insert(Stored { received_at: None, ..stored });
            queue.0.changed.notify_one();
        }
        (taken.messages, next_change)
    }

    pub fn delete_one(&self, receipt: &str) -> Result<(), SqsError> {
        let store = &mut self.0.state.lock().store;
        store.delete(receipt, Instant::now())?;
        if store.has_available() {
            self.0.changed.notify_one();
        }
        Ok(())
    }

    pub fn change_one(&self, receipt: &str, timeout: Duration) -> Result<(), SqsError> {
        self.0.state.lock().store.change_visibility(receipt, timeout, Instant::now())?;
        self.0.changed.notify_one();
        Ok(())
    }

    /// Everything that `GetQueueAttributes` can show.
    pub(super) fn all_attributes(&self) -> BTreeMap<String, String> {
        let [visible, not_visible, delayed] = self.reported_counts().map(|count| count.to_string());
        let created = self.0.created.1.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().to_string();
        let computed = [
            ("QueueArn", self.arn()),
            ("CreatedTimestamp", created.clone()),
            ("LastModifiedTimestamp", created),
            ("ApproximateNumberOfMessages", visible),
            ("ApproximateNumberOfMessagesNotVisible", not_visible),
            ("ApproximateNumberOfMessagesDelayed", delayed),
        ];
        self.attributes().values.into_iter().chain(computed.map(|(name, value)| (name.into(), value))).collect()
    }

    fn timestamp(&self, now: Instant) -> String {
        let (instant, time) = self.0.created;
        (time + (now - instant)).duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().to_string()
    }
}

/// Even a sleep of zero would wait for the timer's next millisecond.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}

impl State {
    fn admit(&mut self, operation: Operation, now: Instant) -> Result<(), SqsError> {
        self.lagging_counts(now);
        if self.attributes.is_fifo && !self.attributes.is_high_throughput() {
            self.imperfections.spend_fifo_quota(operation, now)?;
        }
        Ok(())
    }

    /// Gives the counts as they were a while ago. It is also called before they change, so that it can remember them.
    fn lagging_counts(&mut self, now: Instant) -> [u64; 3] {
        self.imperfections.lagging_counts(self.store.counts(now), now)
    }

    fn room_in_flight(&mut self, now: Instant) -> usize {
        let [_, in_flight, _] = self.store.counts(now);
        self.imperfections.behaviour.in_flight_limit.saturating_sub(in_flight as usize)
    }

    /// What an earlier FIFO receive with the same attempt id returned, if it can be returned again.
    fn repeat_receive(&mut self, request: &ReceiveRequest, now: Instant) -> Option<Vec<Message>> {
        let receipts = self.recent_receives.recall(request.attempt_id.as_ref()?, now)?;
        self.store.take_again(receipts, request.visibility, now)
    }

    /// The earlier send that this one repeats, if any. Otherwise this one is remembered.
    fn first_send(&mut self, id: &str, group: Option<&str>, sent: &Sent, now: Instant) -> Option<Sent> {
        let scope = group.filter(|_| self.attributes.is("DeduplicationScope", "messageGroup")).unwrap_or_default();
        let id = format!("{scope} {id}");
        let first = self.recent_sends.recall(&id, now).cloned();
        if first.is_none() {
            self.recent_sends.remember(id.into(), sent.clone(), now);
        }
        first
    }
}
