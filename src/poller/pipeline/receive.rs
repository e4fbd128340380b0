//! The first stage: asks for messages, and puts those that come in line.

use std::sync::Arc;

use tokio::time::Instant;

use super::Pipeline;
use crate::api::report::LimitedBy;
use crate::filter;
use crate::poller::Key;
use crate::poller::dispatcher::batcher::Entry;
use crate::poller::health::Part;
use crate::poller::in_flight::{Held, Stage};
use crate::poller::protocol::Action;
use crate::poller::source::receiver::Appetite;
use crate::queue::{MAX_BATCH, Message, Operation, QueueError, ReceiveRequest, sns};
use crate::target::Record;
use crate::telemetry::DeleteReason;

impl Pipeline {
    pub(super) fn next_receive(&mut self, now: Instant) -> Option<Action> {
        let batch_size = self.settings.batch_size;
        let is_stopped = self.settings.suspend || self.is_draining();
        if is_stopped || !self.upkeep.allows_receiving() || self.deletes.is_backed_up(batch_size) {
            return None;
        }
        let (slots, _) = self.slots(now);
        let free_slots = slots.saturating_sub(self.open_calls);
        let may_probe = free_slots > 0 && self.line.ready() == 0;
        let appetite = if self.refusals.is_outage() {
            (may_probe && self.refusals.admits_new(now)).then_some(Appetite::Probe(1))?
        } else if self.breaker.is_tripped() {
            (may_probe && self.breaker.trickle.allows(now)).then_some(Appetite::Probe(batch_size.min(MAX_BATCH)))?
        } else {
            let pace = |seconds: f64| (slots * batch_size) as f64 / seconds.max(1e-4);
            let most_per_second = self.settings.capacity.limits.messages_per_second.unwrap_or(usize::MAX);
            let free_places = most_per_second.min(free_slots * batch_size);
            Appetite::Normal {
                free_places,
                supply: self.line.ready() + self.refusals.supply(now),
                pace: self.traffic.call_seconds.get().map_or(0.0, pace).min((most_per_second - free_places) as f64),
            }
        };
        if self.intake.is_full(self.ledger.bytes()) && free_slots > 0 {
            self.capacity.press(LimitedBy::Memory, now);
        }
        self.intake.next(&appetite, self.ledger.bytes(), self.lease_length(), now).map(Action::Receive)
    }

    pub(super) fn received(
        &mut self,
        request: ReceiveRequest,
        result: Result<Vec<Message>, QueueError>,
        started: Instant,
        now: Instant,
    ) {
        let messages = match result {
            Ok(messages) => messages,
            Err(error) => {
                self.intake.failed(request, started, now);
                return self.sqs_failed(Part::Receive, Operation::Receive, &error, self.intake.backoff.steps());
            }
        };
        self.intake.received(request.clone(), &messages, now - started);
        self.health.clear(Part::Receive);
        self.metrics.received.inc_by(messages.len() as u64);
        if messages.is_empty() {
            return self.metrics.empty_receives.inc();
        }
        self.upkeep.note_traffic();
        let ready_before = self.line.ready();
        for message in messages {
            let receipt = message.receipt_handle.clone();
            let key = self.ledger.receive_again(&message.message_id, &receipt).or_else(|| self.admit(message, now));
            if let Some(key) = key {
                self.leases.begin(key, receipt, request.visibility, started, now);
            }
        }
        if self.breaker.is_tripped() && self.line.ready() > ready_before {
            self.breaker.trickle.step(now);
        }
    }

    fn admit(&mut self, message: Message, now: Instant) -> Option<Key> {
        self.traffic.message_bytes.add(message.approximate_size() as f64);
        let group = self.settings.queue.is_fifo().then(|| message.group().unwrap_or_default().into());
        let receipt = message.receipt_handle.clone();
        let (alone, sent) = (self.goes_alone(&message), message.sent_at());
        let (message, envelope) = match self.settings.unwrap_sns.then(|| sns::unwrap(&message)).flatten() {
            Some(inside) => (inside, Some(Box::new(message))),
            None => (message, None),
        };
        let record = Arc::new(Record::new(message, &self.upkeep.queue.as_ref()?.source));
        let passes = filter::passes(&self.settings.filters, || record.message.body.text(), || record.metadata());
        let entry = Entry { size: record.size(), arrived: now, group: group.clone(), alone };
        let key = self.ledger.insert(Held { record, envelope, receipt, group, sent, stage: Stage::Waiting });
        if passes {
            self.line.push(key, entry);
        } else {
            self.metrics.filtered_out.inc();
            self.mark_done(key, DeleteReason::Filtered, now);
        }
        Some(key)
    }
}
