//! Decides where each message goes next: after its receive, after its call, and after its dead letter.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;
use tracing::{debug, info};

use super::Parts;
use crate::api::Settings;
use crate::api::failure::{self, Failure};
use crate::poller::dispatcher::Ended;
use crate::poller::failure::{Cause, FailurePolicy};
use crate::poller::in_flight::{Entry, Key, State};
use crate::poller::retry;
use crate::poller::source::{DeadLetter, Delivery, Return};
use crate::queue::{Message, QueueInfo, sns};
use crate::target::{self, ItemFailure, Outcome, Record};
use crate::telemetry::logs::LogRateLimiter;
use crate::telemetry::{BindingMetrics, DeleteReason};

pub struct Router {
    settings: Arc<Settings>,
    metrics: BindingMetrics,
    log_limiter: LogRateLimiter,
    rng: Rng,
}

impl Router {
    pub fn new(settings: Arc<Settings>, metrics: BindingMetrics, rng: &mut Rng, now: Instant) -> Self {
        Self { settings, metrics, log_limiter: LogRateLimiter::new(now), rng: rng.fork() }
    }

    pub fn tick(&mut self, now: Instant) {
        self.log_limiter.renew(now);
    }

    /// Puts received messages in the table. Those that pass the filters go to the dispatcher, and the rest are deleted.
    pub fn admit(&mut self, parts: &mut Parts, Delivery { messages, terms }: Delivery, now: Instant) {
        let origin = target::Source {
            arn: queue(parts).arn.clone(),
            region: self.settings.queue.region.clone(),
            windowed: !self.settings.batching_window.is_zero(),
        };
        let (received, ready_before) = (messages.len(), parts.dispatcher.ready());
        for message in messages {
            if let Some(key) = parts.table.receive_again(&message) {
                parts.source.hold(key, &parts.table, terms);
                continue;
            }
            let alone = policy(&self.settings, parts).goes_alone(&message);
            let entry = self.open(message, &origin);
            let record = &entry.record;
            let passes = self.settings.filters.pass(|| record.message.body.text(), || record.metadata());
            let key = parts.table.insert(entry);
            parts.source.hold(key, &parts.table, terms);
            if passes {
                parts.dispatcher.push(key, alone, &parts.table, now);
            } else {
                self.metrics.filtered_out.inc();
                delete(parts, key, DeleteReason::Filtered, now);
            }
        }
        parts.source.note_usable(parts.dispatcher.ready() - ready_before, received);
    }

    /// Takes the message out of any SNS envelope, and renders its record.
    fn open(&self, message: Message, origin: &target::Source) -> Entry {
        let group = self.settings.queue.is_fifo().then(|| message.group().unwrap_or_default().into());
        let (receipt, sent) = (message.receipt_handle.clone(), message.sent_at());
        let inside = if self.settings.unwrap_sns { sns::unwrap(&message) } else { None };
        let (message, envelope) = match inside {
            Some(inside) => (inside, Some(Box::new(message))),
            None => (message, None),
        };
        Entry { record: Arc::new(Record::new(message, origin)), envelope, receipt, group, sent }
    }

    /// Gives each message of an ended call its fate.
    pub fn settle(&mut self, parts: &mut Parts, ended: &Ended, outcome: Outcome, now: Instant) {
        let keys = &ended.batch.keys;
        let (is_answer, is_poison) =
            (matches!(outcome, Outcome::Answered { .. }), matches!(outcome, Outcome::Refused(_)));
        let for_all = |cause: Cause| keys.iter().map(|key| (*key, cause.clone())).collect();
        let (failed, problem): (HashMap<Key, Cause>, _) = match outcome {
            Outcome::Answered { failed } => {
                let keyed = |item: ItemFailure| Some((*keys.get(item.position)?, Cause::of_item(item)));
                (failed.into_iter().filter_map(keyed).collect(), None)
            }
            Outcome::Failed { problem, status, error_text } => {
                (for_all(Cause::of_call(&problem, status, error_text, &self.settings)), Some(problem))
            }
            Outcome::Refused(refusal) => {
                (for_all(Cause::of_call(&refusal.problem, None, String::new(), &self.settings)), None)
            }
        };

        let dead_letters = || failed.iter().filter(|(key, cause)| self.would_dead_letter(parts, **key, cause));
        // A function that names a message as hopeless is working.
        let is_working = failed.len() < keys.len() || dead_letters().any(|(_, cause)| cause.is_permanent);
        // Only a message that itself failed is dead-lettered, so such a batch is first tried singly.
        let must_split = keys.len() > 1 && (is_poison || (!is_answer && dead_letters().next().is_some()));
        if is_working {
            parts.dispatcher.note_success();
        } else if !is_poison {
            let had_new_messages = keys.iter().any(|key| parts.table[*key].record.message.receive_count() == 1);
            parts.dispatcher.note_failure(problem, had_new_messages, now);
        }

        let mut to_send_again = Vec::new();
        for &key in keys {
            // It has gone back with a failed message of its FIFO group.
            if parts.table.state(key).is_none() {
                continue;
            }
            // Whatever the reply said of it, it goes again once its group's head is in the dead-letter queue.
            let is_behind_letter =
                parts.table[key].group.as_ref().is_some_and(|group| parts.dispatcher.is_blocked(group));
            match failed.get(&key) {
                _ if must_split || is_behind_letter => to_send_again.push(key),
                Some(cause) => self.fail(parts, key, cause, ended, now),
                None => delete(parts, key, DeleteReason::Processed, now),
            }
        }
        for &key in &to_send_again {
            parts.table.transition(key, State::Waiting);
            let alone = must_split || policy(&self.settings, parts).goes_alone(&parts.table[key].record.message);
            parts.dispatcher.push(key, alone, &parts.table, now);
        }
        abandon_lapsed(parts, &to_send_again, now);
        parts.dispatcher.finish(&ended.batch);
    }

    fn would_dead_letter(&self, parts: &Parts, key: Key, cause: &Cause) -> bool {
        parts.source.has_dead_letter_queue()
            && policy(&self.settings, parts).gives_up(&parts.table[key].record.message, cause)
    }

    fn fail(&mut self, parts: &mut Parts, key: Key, cause: &Cause, ended: &Ended, now: Instant) {
        let (policy, entry) = (policy(&self.settings, parts), &parts.table[key]);
        let (message, message_id) = (&entry.record.message, entry.message_id());
        let when = match policy.delay(message, cause, &mut self.rng) {
            Some(delay) => Return::After(delay),
            None => Return::Within(queue(parts).visibility_timeout.max(retry::SHORTEST_DELAY)),
        };
        if self.log_limiter.allows(now) {
            info!(message_id, request_id = %ended.request_id, code = cause.code, tries = message.receive_count(), "failed");
        }
        if !policy.gives_up(message, cause) {
            return retry_later(parts, key, when, now);
        }
        if !parts.source.has_dead_letter_queue() {
            parts.source.lacks_dead_letter_queue(now);
            return retry_later(parts, key, when, now);
        }
        let failure = Failure {
            version: failure::VERSION,
            code: cause.code.clone(),
            message: cause.message.clone(),
            request_id: ended.request_id.to_string(),
            source_arn: queue(parts).arn.clone(),
            message_id: message_id.into(),
        };
        if let Some(group) = &entry.group {
            parts.dispatcher.set_blocked(group, true);
        }
        parts.source.dead_letter(DeadLetter { key, failure, otherwise: when }, &mut parts.table, now);
    }

    pub fn settle_dead_letters(&mut self, parts: &mut Parts, letters: Vec<(DeadLetter, bool)>, now: Instant) {
        for (DeadLetter { key, failure, otherwise }, has_arrived) in letters {
            let group = parts.table[key].group.clone();
            if has_arrived {
                if self.log_limiter.allows(now) {
                    info!(message_id = failure.message_id, code = failure.code, "dead-lettered");
                }
                delete(parts, key, DeleteReason::DeadLettered, now);
            } else {
                retry_later(parts, key, otherwise, now);
            }
            if let Some(group) = &group {
                parts.dispatcher.set_blocked(group, false);
            }
        }
    }
}

fn queue(parts: &Parts) -> &QueueInfo {
    parts.source.queue().expect("the queue is described before anything is received")
}

fn policy<'a>(settings: &'a Settings, parts: &Parts) -> FailurePolicy<'a> {
    FailurePolicy { settings, max_receives: queue(parts).redrive.as_ref().map(|redrive| redrive.max_receives) }
}

fn delete(parts: &mut Parts, key: Key, reason: DeleteReason, now: Instant) {
    let holds_up_group = parts.table[key].group.as_ref().is_some_and(|group| !parts.dispatcher.has_waiting(group));
    parts.source.delete(key, reason, holds_up_group, &mut parts.table, now);
}

/// The later messages of its FIFO group go back too, with the same delay, whatever the reply said of them.
fn retry_later(parts: &mut Parts, key: Key, when: Return, now: Instant) {
    for other in parts.dispatcher.withdraw(key, &parts.table) {
        let is_follower = other > key && parts.table.state(other) == Some(State::Calling);
        if is_follower || parts.table.is_waiting(other) {
            parts.source.give_back(other, when, &mut parts.table, now);
        }
    }
    parts.source.give_back(key, when, &mut parts.table, now);
}

/// Releases a message that can no longer be sent, with all that waits in its FIFO group.
/// One that is in a call sees the call out, and one that is done is still deleted.
pub fn abandon(parts: &mut Parts, key: Key, now: Instant) {
    if matches!(parts.table.state(key), None | Some(State::Done(_))) {
        return;
    }
    debug!(message_id = parts.table[key].message_id(), "no longer held");
    for key in parts.dispatcher.withdraw(key, &parts.table) {
        if parts.table.is_waiting(key) {
            parts.source.give_back(key, Return::Within(Duration::ZERO), &mut parts.table, now);
        }
    }
}

/// Abandons those of these messages that wait for a call and are no longer known to be hidden.
/// A function may delete its own message during a call, and then the rest of its group goes on.
pub fn abandon_lapsed(parts: &mut Parts, keys: &[Key], now: Instant) {
    for &key in keys {
        if parts.table.is_waiting(key) && !parts.source.is_hidden(key) {
            abandon(parts, key, now);
        }
    }
}
