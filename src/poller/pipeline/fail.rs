//! What becomes of a failed message: it comes back after a delay, or is dead-lettered.
//!
//! A dead letter is sent first, and its message deleted only once SQS confirms that very entry.

use std::time::Duration;

use tokio::time::Instant;
use tracing::info;

use super::Pipeline;
use crate::api::failure::{self, Failure};
use crate::api::{Problem, Reason};
use crate::poller::dispatcher::batcher::Batch;
use crate::poller::health::Part;
use crate::poller::in_flight::Stage;
use crate::poller::protocol::Action;
use crate::poller::source::dead_letters::{self, Letter};
use crate::poller::source::heartbeats::Return;
use crate::poller::{Key, retry};
use crate::queue::{EntryResult, Message, Operation, Outgoing, QueueError};
use crate::target::ItemFailure;
use crate::telemetry::DeleteReason;

/// Why one message failed.
#[derive(Clone)]
pub struct Cause {
    code: String,
    message: String,
    pub is_permanent: bool,
    retry_after: Option<Duration>,
}

impl Cause {
    pub fn of_item(item: ItemFailure) -> Self {
        let ItemFailure { is_permanent, retry_after, message, .. } = item;
        Self {
            code: if is_permanent { "NotRetryable" } else { "ItemFailed" }.into(),
            message,
            is_permanent,
            retry_after,
        }
    }

    pub fn of_call(problem: &Problem, status: Option<u16>, permanent_statuses: &[u16]) -> Self {
        Self {
            code: status.map_or_else(|| problem.reason.to_string(), |status| format!("Http{status}")),
            message: problem.message.clone(),
            is_permanent: status.is_some_and(|status| permanent_statuses.contains(&status)),
            retry_after: None,
        }
    }

    /// The function's own, if it had any, say more than ours.
    pub fn in_words(self, words: String) -> Self {
        if words.is_empty() { self } else { Self { message: words, ..self } }
    }
}

impl Pipeline {
    /// A redelivered message on its last try goes alone, so that no poison takes it along.
    pub(super) fn goes_alone(&self, message: &Message) -> bool {
        let last_try = self.settings.failures.maximum_attempts.into_iter().chain(self.upkeep.max_receives()).min();
        last_try.is_some_and(|last| message.receive_count() >= last.max(2))
    }

    /// On FIFO we act before the queue's own policy would, since that takes the followers too.
    fn is_hopeless(&self, key: Key, cause: &Cause) -> bool {
        let queues_last = self.upkeep.max_receives().filter(|_| self.settings.queue.is_fifo());
        let last_try = self.settings.failures.maximum_attempts.into_iter().chain(queues_last).min();
        let tries = self.ledger.get(key).map(|held| held.record.message.receive_count());
        cause.is_permanent || tries.zip(last_try).is_some_and(|(tries, last)| tries >= last)
    }

    pub(super) fn would_dead_letter(&self, key: Key, cause: &Cause) -> bool {
        self.upkeep.dead_letter_queue.is_some() && self.is_hopeless(key, cause)
    }

    pub(super) fn fail(&mut self, key: Key, cause: &Cause, batch: &Batch, now: Instant) {
        let (Some(held), Some(queue)) = (self.ledger.get(key), &self.upkeep.queue) else { return };
        let message = &held.record.message;
        let by_policy = |policy| retry::delay(policy, message.receive_count(), &mut self.rng);
        let delay = cause.retry_after.map(retry::as_visibility).or_else(|| self.settings.failures.retry.map(by_policy));
        let otherwise =
            delay.map_or(Return::Within(queue.info.visibility_timeout.max(retry::SHORTEST_DELAY)), Return::After);
        if self.log_ration.allows(now) {
            let (message_id, tries) = (&*message.message_id, message.receive_count());
            info!(message_id, request_id = %batch.request_id, code = cause.code, tries, "failed");
        }

        if !self.would_dead_letter(key, cause) {
            if self.is_hopeless(key, cause) {
                self.health.dead_letter_failed(dead_letters::no_queue(), now);
            }
            return self.retry_later(key, otherwise, now);
        }
        let failure = Failure {
            version: failure::VERSION,
            code: cause.code.clone(),
            message: cause.message.clone(),
            request_id: batch.request_id.to_string(),
            source_arn: queue.info.arn.clone(),
            message_id: message.message_id.to_string(),
        };
        held.group.iter().for_each(|group| self.line.block(group));
        self.ledger.set_stage(key, Stage::DeadLettering);
        self.outbox.push(Letter { key, failure, otherwise, tries: 0 }, now);
    }

    /// The rest of a FIFO group goes back too, with the same delay, whatever the reply said of it.
    fn retry_later(&mut self, key: Key, when: Return, now: Instant) {
        let group = self.ledger.get(key).and_then(|held| held.group.clone());
        let followers = group.map(|group| self.line.remove_group(&group)).unwrap_or_default();
        for kept in followers.into_iter().filter(|follower| *follower > key).chain([key]) {
            self.give_back(kept, when, now);
        }
    }

    pub(super) fn next_dead_letters(&mut self, now: Instant) -> Option<Action> {
        let destination = self.upkeep.dead_letter_queue.as_ref()?;
        let max_bytes = destination.info.as_ref().unwrap_or(&self.upkeep.queue.as_ref()?.info).max_message_bytes;
        let write = |letter: &Letter| {
            let original = self.ledger.get(letter.key)?.as_received();
            // Ids are never reused, so the deduplication window can swallow only a repeat of this send.
            let deduplication_id = destination.address.is_fifo().then(|| original.message_id.to_string());
            let mut copy = Outgoing::copy_of(original, deduplication_id);
            letter.failure.attach(&mut copy, max_bytes);
            Some(copy)
        };
        let (letters, copies) = self.outbox.next(write, now)?;
        Some(Action::SendDeadLetters(destination.address.clone(), letters, copies))
    }

    pub(super) fn dead_letters_sent(
        &mut self,
        letters: Vec<Letter>,
        result: &Result<Vec<EntryResult>, QueueError>,
        now: Instant,
    ) {
        self.outbox.call_ended();
        for (position, letter) in letters.into_iter().enumerate() {
            let (key, entry) = (letter.key, result.as_ref().map(|results| results.get(position).copied()));
            let group = self.ledger.get(key).and_then(|held| held.group.clone());
            let may_pass = entry.map_or_else(QueueError::is_transient, |entry| entry != Some(EntryResult::Gone));
            if matches!(entry, Ok(Some(EntryResult::Done))) {
                if self.log_ration.allows(now) {
                    info!(message_id = letter.failure.message_id, code = letter.failure.code, "dead-lettered");
                }
                self.health.clear(Part::DeadLetters);
                self.mark_done(key, DeleteReason::DeadLettered, now);
            } else {
                let Some(letter) = (if may_pass { self.outbox.retry(letter, now) } else { Some(letter) }) else {
                    continue;
                };
                self.health.dead_letter_failed(not_sent(entry.err()), now);
                self.retry_later(key, letter.otherwise, now);
            }
            group.iter().for_each(|group| self.line.unblock(group));
        }
    }
}

fn not_sent(error: Option<&QueueError>) -> Problem {
    let refused = "it refused a letter; check its maximum message size and its KMS key";
    let cause = error.map_or(refused.into(), |error| error.problem(Operation::Send).message);
    Problem::new(
        Reason::DeadLetterFailed,
        format!("messages stay in the queue, as the dead-letter queue does not take them: {cause}"),
    )
}
