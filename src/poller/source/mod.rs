//! Everything that the poller does with one queue: receives, visibility heartbeats, deletes and dead letters.

mod ages;
mod dead_letters;
mod deletes;
mod gate;
mod heartbeats;
mod receiver;
mod refresh;
mod status;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tokio::time::Instant;
use tracing::debug;

use self::ages::Ages;
pub use self::dead_letters::DeadLetter;
use self::dead_letters::Outbox;
use self::deletes::Deletes;
pub use self::deletes::Urgency;
pub use self::heartbeats::{Findings, Heartbeats, Lapse, Return};
pub use self::receiver::Receiver;
use self::refresh::Refresh;
use super::in_flight::{InFlight, Key, State};
use super::memory::Usage;
use super::problem::RecentProblem;
use super::protocol::{BatchResult, Demand, Received, SqsAction, SqsCompletion};
use crate::queue::pointer::Pointer;
use crate::queue::{EntryResult, Message, Operation, QueueAddress, QueueError, QueueInfo, Receipt, ReceiveRequest};
use crate::report::Reason;
use crate::settings::Settings;
use crate::telemetry::{BindingMetrics, DeleteReason};

/// Extensions get longer with the number of failed messages that are held, so that they take about ten calls a second.
const HELD_FAILURES_PER_SECOND: u64 = 50;
const LONGEST_STRETCHED_VISIBILITY: Duration = Duration::from_mins(5);

/// What the rest of the poller must act on.
pub enum Event {
    Received(Delivery),
    VisibilityChanged(Findings),
    /// SQS has confirmed the deletes of the processed messages that had these pointers.
    PointersDeleted(Vec<Pointer>),
    /// Each letter, and whether its copy is now in the dead-letter queue.
    DeadLettersSettled(Vec<(DeadLetter, bool)>),
}

/// The messages of one receive.
pub struct Delivery {
    pub messages: Vec<Message>,
    pub terms: DeliveryTerms,
}

#[derive(Clone, Copy)]
pub struct DeliveryTerms {
    pub visibility: Duration,
    pub asked: Instant,
    pub arrived: Instant,
}

pub struct Source {
    metrics: BindingMetrics,
    refresh: Refresh,
    receiver: Receiver,
    heartbeats: Heartbeats,
    deletes: Deletes,
    outbox: Outbox,
    ages: Ages,
    unreadable_reply: RecentProblem,
}

impl Source {
    /// `clocks` is one moment on both clocks.
    pub fn new(settings: Arc<Settings>, metrics: BindingMetrics, rng: &mut Rng, clocks: (Instant, SystemTime)) -> Self {
        Self {
            metrics,
            receiver: Receiver::new(settings.queue.is_fifo(), settings.batch_size, rng),
            refresh: Refresh::new(settings, rng, clocks.0),
            heartbeats: Heartbeats::default(),
            deletes: Deletes::new(rng),
            outbox: Outbox::default(),
            ages: Ages::new(clocks),
            unreadable_reply: RecentProblem::default(),
        }
    }

    /// The queue must be the same one.
    pub fn reconfigure(&mut self, settings: Arc<Settings>, now: Instant) {
        self.receiver.reconfigure(settings.batch_size, now);
        self.deletes.end_pause(now);
        self.refresh.reconfigure(settings, now);
    }

    /// The next call that is not a receive.
    pub fn next_sqs_call(
        &mut self,
        table: &InFlight,
        urgency: impl FnOnce() -> Urgency,
        held_failures: usize,
        now: Instant,
    ) -> Option<SqsAction> {
        if let Some((destination, source)) = self.refresh.dead_letter_queue().zip(self.refresh.queue())
            && let Some((keys, copies)) = self.outbox.next(table, destination, source, now)
        {
            return Some(SqsAction::SendDeadLetters(destination.address.clone(), keys, copies));
        }
        if let Some(keys) = self.deletes.next(urgency, now) {
            return Some(SqsAction::Delete(keys.into_iter().map(|key| (key, table[key].receipt.clone())).collect()));
        }
        let stretched =
            Duration::from_secs(held_failures as u64 / HELD_FAILURES_PER_SECOND).min(LONGEST_STRETCHED_VISIBILITY);
        let timeout = self.refresh.visibility().max(stretched);
        let left_alone_until = |key| table.left_alone_until(key).filter(|_| self.refresh.leaves_calls_alone());
        if self.refresh.may_change_visibility()
            && let Some(changes) =
                self.heartbeats.next_changes(timeout, left_alone_until, self.receiver.round_trip(), now)
        {
            return Some(SqsAction::ChangeVisibility(changes));
        }
        self.refresh.next(now)
    }

    /// `free` is the memory that is left.
    pub fn next_receive(
        &mut self,
        demand: Demand,
        has_work_in_hand: bool,
        free: Usage,
        now: Instant,
    ) -> Option<SqsAction> {
        if !self.refresh.allows_receiving() || self.deletes.is_backed_up() {
            return None;
        }
        let uses_memory = has_work_in_hand || self.open_receives() > 0;
        self.receiver.next(demand, uses_memory.then_some(free), self.refresh.visibility(), now).map(SqsAction::Receive)
    }

    /// Takes in the result of a call that began at `started`.
    pub fn complete(
        &mut self,
        completion: SqsCompletion,
        table: &mut InFlight,
        started: Instant,
        now: Instant,
    ) -> Option<Event> {
        let (operation, error) = completion.operation_and_error();
        self.metrics.count_sqs_call(operation, error.map(|error| error.reason));
        match completion {
            SqsCompletion::Described(result) => {
                if let Ok(info) = &result {
                    self.ages.backlog_read(info.visible, info.not_visible > table.len() as u64, now);
                    self.receiver.note_depth(info.visible);
                }
                self.refresh.described(result, started, now);
                return Some(self.dead_letters_settled(Vec::new(), now));
            }
            SqsCompletion::DeadLettersDescribed(result) => self.refresh.dead_letters_described(result, now),
            SqsCompletion::PermissionProbed(result) => self.refresh.permission_probed(result.err().as_ref(), now),
            SqsCompletion::Received(request, result) => return self.received(request, result, started, now),
            SqsCompletion::Deleted(entries, result) => {
                return Some(Event::PointersDeleted(self.deleted(&entries, result, table, started, now)));
            }
            SqsCompletion::DeadLettersSent(keys, result) => {
                let settled = self.outbox.sent(&keys, &result, now);
                return Some(self.dead_letters_settled(settled, now));
            }
            SqsCompletion::VisibilityChanged(changes, result) => {
                if let Some(denial) = result.as_ref().err().filter(|error| error.reason == Reason::AccessDenied) {
                    self.refresh.permission_probed(Some(denial), now);
                }
                return Some(Event::VisibilityChanged(self.heartbeats.changed(
                    &changes,
                    &result.unwrap_or_default(),
                    started,
                    now,
                )));
            }
        }
        None
    }

    fn dead_letters_settled(&mut self, mut letters: Vec<(DeadLetter, bool)>, now: Instant) -> Event {
        if !self.has_dead_letter_queue() {
            letters.extend(self.outbox.cancel(now));
        }
        Event::DeadLettersSettled(letters)
    }

    fn received(
        &mut self,
        request: ReceiveRequest,
        result: Result<Received, QueueError>,
        asked: Instant,
        now: Instant,
    ) -> Option<Event> {
        let Received { messages, arrived } = match result {
            Ok(received) => received,
            Err(error) => {
                if error.reason == Reason::UnreadableReply {
                    self.unreadable_reply.set(error.problem(Operation::Receive), now);
                }
                self.receiver.failed(request, &error, self.refresh.has_call_quota(), asked, now);
                return None;
            }
        };
        self.receiver.received(&request, &messages, arrived - asked);
        if messages.is_empty() {
            self.metrics.empty_receives.inc();
            return None;
        }
        self.metrics.received.inc_by(messages.len() as u64);
        self.refresh.note_traffic();
        Some(Event::Received(Delivery {
            messages,
            terms: DeliveryTerms { visibility: request.visibility, asked, arrived },
        }))
    }

    fn deleted(
        &mut self,
        entries: &[(Key, Receipt)],
        result: BatchResult,
        table: &mut InFlight,
        started: Instant,
        now: Instant,
    ) -> Vec<Pointer> {
        let mut pointers = Vec::new();
        let results = match result {
            Ok(results) => results,
            Err(error) => {
                self.deletes.call_failed(&error, self.refresh.has_call_quota(), started, now);
                entries.iter().for_each(|(key, _)| self.deletes.send_again(*key, now));
                return pointers;
            }
        };
        self.deletes.call_succeeded();
        self.ages.deleted();
        self.refresh.note_traffic();
        for (&(key, ref receipt), result) in entries.iter().zip(results) {
            // SQS can confirm a delete by a superseded handle, and yet keep the message.
            if table[key].receipt != *receipt {
                self.deletes.send_again(key, now);
                continue;
            }
            if result == EntryResult::Failed && self.deletes.retry_entry(key, now) {
                continue;
            }
            self.deletes.forget(key);
            self.heartbeats.end(key);
            let (entry, reason) = table.forget(key);
            if result != EntryResult::Done {
                debug!(message_id = entry.message_id(), "done, but SQS did not delete it");
                continue;
            }
            debug!(message_id = entry.message_id(), ?reason, "deleted");
            self.metrics.deleted(reason).inc();
            if reason == DeleteReason::Processed {
                entry.sent.inspect(|sent| self.metrics.end_to_end_seconds.observe(self.ages.seconds_since(*sent, now)));
                pointers.extend(entry.record.payload.as_ref().map(|payload| payload.pointer.clone()));
            }
        }
        pointers
    }

    /// Keeps a message of a delivery hidden from now on. Gives false if an event must first confirm that it is.
    pub fn keep_hidden(&mut self, key: Key, table: &InFlight, terms: DeliveryTerms, now: Instant) -> bool {
        self.heartbeats.begin(key, table[key].receipt.clone(), terms, now)
    }

    /// Asks whether the message is still in flight. An event brings the answer.
    pub fn confirm(&mut self, key: Key, now: Instant) {
        self.heartbeats.confirm(key, now);
    }

    /// Notes how many of a delivery's messages could go in a call at once.
    pub fn note_usable(&mut self, usable: usize, received: usize) {
        self.receiver.note_usable(usable, received);
    }

    /// Has the depth read again soon, as the function's size depends on it.
    pub fn follow_backlog(&mut self) {
        self.refresh.follow_backlog();
    }

    /// The only way to a delete. `holds_up_group` says that no other message of its FIFO group is waiting here.
    pub fn delete(&mut self, key: Key, reason: DeleteReason, holds_up_group: bool, table: &mut InFlight, now: Instant) {
        table.transition(key, State::Done(reason));
        self.deletes.push(key, holds_up_group, now);
    }

    /// Sends a copy to the dead-letter queue. The message stays until an event says how that went.
    pub fn dead_letter(&mut self, letter: DeadLetter, table: &mut InFlight, now: Instant) {
        table.transition(letter.key, State::DeadLettering);
        self.outbox.push(letter, now);
    }

    /// Notes that a message should have been dead-lettered, and that there is nowhere to send it.
    pub fn lacks_dead_letter_queue(&mut self, now: Instant) {
        self.outbox.note_problem(dead_letters::no_queue(), now);
    }

    /// Leaves the message to SQS, to be delivered again.
    pub fn give_back(&mut self, key: Key, when: Return, table: &mut InFlight, now: Instant) {
        debug!(message_id = table[key].message_id(), "given back to the queue");
        self.unhide(key, table.release(key).sent, when, now);
    }

    /// Gives back a message that has already left the table, and was sent at `sent`.
    pub fn unhide(&mut self, key: Key, sent: Option<SystemTime>, when: Return, now: Instant) {
        if let Some(sent) = sent {
            self.ages.given_back(sent, now + when.delay(), now);
        }
        if self.refresh.may_change_visibility() {
            self.heartbeats.give_back(key, when, now);
        } else {
            self.heartbeats.end(key);
        }
    }

    pub fn next_lapsed(&mut self, now: Instant) -> Option<Lapse> {
        self.heartbeats.next_lapsed(now)
    }

    pub fn may_change_visibility(&self) -> bool {
        self.refresh.may_change_visibility()
    }

    /// When a failed message comes back if nobody asks for a delay.
    pub fn usual_delay(&self) -> Duration {
        self.refresh.usual_delay()
    }

    pub fn is_hidden(&self, key: Key) -> bool {
        self.heartbeats.holds(key)
    }

    /// The queue's attributes, from the last reading that succeeded.
    pub fn queue(&self) -> Option<&QueueInfo> {
        self.refresh.queue()
    }

    pub fn dead_letter_queue(&self) -> Option<&QueueAddress> {
        self.refresh.dead_letter_queue().map(|queue| &queue.address)
    }

    pub fn has_dead_letter_queue(&self) -> bool {
        self.refresh.dead_letter_queue().is_some()
    }

    pub fn round_trip(&self) -> Duration {
        self.receiver.round_trip()
    }

    pub fn open_receives(&self) -> usize {
        self.receiver.gate().open_calls()
    }

    /// The most messages that the open receives can bring.
    pub fn asked_for(&self) -> usize {
        self.receiver.asked_for()
    }

    /// The receives and deletes that are open. Other calls are few.
    pub fn open_calls(&self) -> usize {
        self.open_receives() + self.deletes.gate().open_calls()
    }

    pub fn is_short_of_memory(&self, free: Usage) -> bool {
        self.receiver.is_short_of_memory(free)
    }

    /// Whether no receive is open, and every release has been sent.
    pub fn is_at_rest(&self) -> bool {
        self.open_receives() == 0 && self.heartbeats.is_empty()
    }

    pub fn wakeups(&self) -> impl Iterator<Item = Option<Instant>> {
        let own = self.heartbeats.wakeups().into_iter().chain(self.receiver.gate().wakeups());
        own.chain([self.outbox.wakeup()]).chain(self.deletes.wakeups()).chain(self.refresh.wakeups())
    }

    pub fn check_invariants(&self, table: &InFlight) {
        table.check_owner("the deletes", self.deletes.keys(), |state| matches!(state, State::Done(_)));
        table.check_owner("the dead letters", self.outbox.keys(), |state| state == State::DeadLettering);
        let waiting = table.keys_where(|state| state == State::Waiting);
        assert!(waiting.iter().all(|key| self.is_hidden(*key)), "a waiting message is not kept hidden");
    }
}
