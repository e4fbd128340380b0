//! Turns a received message into its record: opens its SNS envelope, awaits its payload from S3, and applies the filters.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::debug;

use super::route::Router;
use super::{Parts, moves};
use crate::api::spec::Format;
use crate::poller::fate::Fate;
use crate::poller::in_flight::Key;
use crate::poller::payloads::{FetchId, Fetched};
use crate::queue::pointer::{self, Pointer};
use crate::queue::{Message, sns};
use crate::report::Problem;
use crate::s3::payloads::{Fault, PayloadError};
use crate::settings::Settings;
use crate::target::{self, EVENT_OVERHEAD, MAX_EVENT_BYTES, Payload, PayloadState, Record, STREAM_BYTES};

/// A record grows when its receive count gains a digit.
const LARGEST_RECORD: usize = MAX_EVENT_BYTES - EVENT_OVERHEAD - 8;

/// Gives the message's record, and the message itself if the record shows something else.
pub fn render(message: Message, settings: &Settings, origin: &target::Source) -> (Arc<Record>, Option<Box<Message>>) {
    let inside = if settings.unwrap_sns { sns::unwrap(&message) } else { None };
    if let Some(payloads) = &settings.s3_payloads
        && let Some(pointer) = Pointer::of(inside.as_ref().unwrap_or(&message))
    {
        let state = match payloads.buckets.contains(&pointer.bucket) {
            true => PayloadState::Awaited,
            false => PayloadState::Undeliverable(Fault::PayloadBucketNotListed),
        };
        let record = Record::new(pointer::without_marker(inside.unwrap_or_else(|| message.clone())), origin);
        return (record.with_payload(pointer, state).into(), Some(message.into()));
    }
    match inside {
        Some(inside) => (Record::new(inside, origin).into(), Some(message.into())),
        None => (Record::new(message, origin).into(), None),
    }
}

/// Renders a waiting message as if it had just been received.
pub fn render_again(parts: &mut Parts, key: Key) {
    let entry = &parts.table[key];
    let message = entry.as_received().clone().with_receive_count(entry.tries.shown);
    let rendered = render(message, &parts.settings, &parts.origin());
    parts.table.update(key, |entry| (entry.record, entry.original) = rendered);
    ask_for_payload(parts, key);
}

pub fn ask_for_payload(parts: &mut Parts, key: Key) {
    if let Some(Payload { pointer, state: PayloadState::Awaited }) = parts.table[key].record.payload.as_deref() {
        parts.fetches.want(key, pointer);
    }
}

/// A filter never rules a message out for a body that it could not see.
pub fn passes_filters(record: &Record, Settings { filters, .. }: &Settings) -> bool {
    let (message, metadata) = (&record.message, || record.metadata());
    let wraps_pointer = || {
        filters.look_at(&["body", "Message"]) && sns::unwrap(message).is_some_and(|inside| pointer::may_be_one(&inside))
    };
    match record.payload_state() {
        Some(PayloadState::Awaited) => true,
        Some(PayloadState::Streamed | PayloadState::Undeliverable(_)) => filters.pass_without_body(metadata),
        Some(PayloadState::InBody) | None => {
            filters.pass(|| message.body.text(), metadata)
                || ((pointer::may_be_one(message) || wraps_pointer()) && filters.pass_without_body(metadata))
        }
    }
}

impl Router {
    /// Takes in the result of a read that began at `started`.
    pub fn take_payload(
        &self,
        parts: &mut Parts,
        id: FetchId,
        result: Result<Fetched, PayloadError>,
        started: Instant,
        now: Instant,
    ) {
        let Some((key, room)) = parts.fetches.end(id, &parts.table) else { return };
        if result.is_ok() {
            parts.fetches.found(key, started, now);
        }
        let (fault, size) = match result {
            Err(PayloadError::Unavailable(problem)) => return self.stall(parts, key, problem, now),
            Err(PayloadError::Undeliverable(fault)) => return self.supply_fault(parts, key, fault, now),
            Ok(Fetched::NeedsRoom(room)) => return parts.fetches.needs_room(key, room),
            Ok(Fetched::Unfit { fault, size }) => (fault, size),
            Ok(Fetched::Text { body, digest, size }) => {
                let message = Message { body, md5_of_body: digest, ..parts.table[key].record.message.clone() };
                let record = Record::new(open_envelope(message, parts, key), &parts.origin());
                if record.size() <= LARGEST_RECORD {
                    return self.supply(parts, key, record, PayloadState::InBody, size, now);
                }
                (Fault::PayloadTooLarge, size)
            }
        };
        if parts.settings.target.format != Format::Message {
            self.supply_fault(parts, key, fault, now);
        } else if room < STREAM_BYTES {
            parts.fetches.needs_room(key, STREAM_BYTES);
        } else {
            let record = Record::new(parts.table[key].record.message.clone(), &parts.origin());
            self.supply(parts, key, record, PayloadState::Streamed, size, now);
        }
    }

    /// Has a waiting message, whose stream S3 has failed, wait for S3 again.
    pub fn lose_payload(&self, parts: &mut Parts, key: Key, problem: Problem, now: Instant) {
        moves::note_fate(parts, key, Fate::Resent);
        render_again(parts, key);
        parts.dispatcher.record_changed(key, &parts.table, now);
        if parts.table[key].record.payload_state() == Some(PayloadState::Awaited) {
            self.stall(parts, key, problem, now);
        }
    }

    fn stall(&self, parts: &mut Parts, key: Key, problem: Problem, now: Instant) {
        debug!(message_id = parts.table[key].message_id(), reason = %problem.reason, "waits for S3");
        self.metrics.count_s3_error(problem.reason);
        if let Some(fault) = parts.fetches.failed(key, problem, now) {
            self.supply_fault(parts, key, fault, now);
        }
    }

    /// The message fails only when its turn comes, so that a FIFO group stays in order.
    fn supply_fault(&self, parts: &mut Parts, key: Key, fault: Fault, now: Instant) {
        let record = Record::new(parts.table[key].record.message.clone(), &parts.origin());
        self.supply(parts, key, record, PayloadState::Undeliverable(fault), 0, now);
    }

    fn supply(&self, parts: &mut Parts, key: Key, record: Record, state: PayloadState, size: usize, now: Instant) {
        let Some(awaited) = parts.table[key].record.payload.clone() else { return };
        if let PayloadState::InBody | PayloadState::Streamed = state {
            debug!(message_id = parts.table[key].message_id(), bytes = size, "has its payload");
            self.metrics.count_payloads(if state == PayloadState::InBody { "Read" } else { "Streamed" }, 1);
            self.metrics.payload_bytes.inc_by(size as u64);
        }
        let record = record.with_payload(Pointer { size, ..awaited.pointer }, state);
        parts.table.update(key, |entry| entry.record = record.into());
        if passes_filters(&parts.table[key].record, &parts.settings) {
            parts.dispatcher.record_changed(key, &parts.table, now);
        } else {
            parts.dispatcher.withdraw_alone(key, &parts.table);
            self.filter_out(parts, key, now);
        }
    }
}

/// A payload can itself be an envelope. Only one is ever opened, as for a message that was sent directly.
fn open_envelope(message: Message, parts: &Parts, key: Key) -> Message {
    let has_opened_one = Pointer::of(parts.table[key].as_received()).is_none();
    if parts.settings.unwrap_sns && !has_opened_one { sns::unwrap(&message).unwrap_or(message) } else { message }
}
