//! The last stage: a held message is deleted or given back, and stays hidden until then.

use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;

use super::Pipeline;
use crate::api::Reason;
use crate::poller::Key;
use crate::poller::health::Part;
use crate::poller::in_flight::Stage;
use crate::poller::protocol::{Action, Change, Deletion};
use crate::poller::source::heartbeats::Return;
use crate::queue::{EntryResult, Operation, QueueError};
use crate::telemetry::DeleteReason;

impl Pipeline {
    /// The only way to a delete.
    pub(super) fn mark_done(&mut self, key: Key, reason: DeleteReason, now: Instant) {
        self.ledger.set_stage(key, Stage::Done(reason));
        self.deletes.push(key, now);
    }

    /// Leaves the message to SQS, to be delivered again.
    pub(super) fn give_back(&mut self, key: Key, when: Return, now: Instant) {
        if let Some(sent) = self.ledger.remove(key).and_then(|held| held.sent) {
            self.ages.given_back(sent, now + when.delay(), now);
        }
        if self.upkeep.may_change_visibility() {
            self.leases.give_back(key, when, now);
        } else {
            self.leases.end(key);
        }
    }

    /// Releases a message that can no longer be sent, with all that waits in its FIFO group.
    /// One that is in a call sees the call out, and one that is done is still deleted.
    pub(super) fn abandon(&mut self, key: Key, now: Instant) {
        let Some(held) = self.ledger.get(key).filter(|held| !matches!(held.stage, Stage::Done(_))) else { return };
        debug!(message_id = &*held.record.message.message_id, "no longer held");
        let keys = match held.group.clone() {
            Some(group) => self.line.remove_group(&group),
            None => {
                self.line.remove(key);
                vec![key]
            }
        };
        for key in keys {
            if self.ledger.is_waiting(key) {
                self.give_back(key, Return::Within(Duration::ZERO), now);
            }
        }
    }

    pub(super) fn next_delete(&mut self, now: Instant) -> Option<Action> {
        // A FIFO group gives no more messages until its last ones are deleted.
        let none_will_follow = self.open_calls == 0 && self.line.ready() == 0 && self.intake.is_quiet();
        let hurry = self.settings.queue.is_fifo() || self.is_draining() || none_will_follow;
        let keys = self.deletes.next(now, hurry || self.intake.is_full(self.ledger.bytes()))?;
        let deletion = |key| Some(Deletion { key, receipt: self.ledger.get(key)?.receipt.clone() });
        Some(Action::Delete(keys.into_iter().filter_map(deletion).collect()))
    }

    pub(super) fn deleted(
        &mut self,
        deletions: &[Deletion],
        result: Result<Vec<EntryResult>, QueueError>,
        started: Instant,
        now: Instant,
    ) {
        self.deletes.call_ended();
        let results = match result {
            Ok(results) => results,
            Err(error) => {
                self.deletes.backoff.fail(started, now);
                deletions.iter().for_each(|deletion| self.deletes.push(deletion.key, now));
                return self.sqs_failed(Part::Delete, Operation::Delete, &error, self.deletes.backoff.steps());
            }
        };
        self.deletes.backoff.reset();
        self.ages.deleted();
        self.upkeep.note_traffic();
        self.health.clear(Part::Delete);
        for (&Deletion { key, ref receipt }, result) in deletions.iter().zip(results) {
            let Some(held) = self.ledger.get(key) else { continue };
            match (result, held.stage) {
                // SQS can confirm a delete by a superseded handle, and yet keep the message.
                _ if held.receipt != *receipt => {
                    self.deletes.push(key, now);
                    continue;
                }
                (EntryResult::Failed, _) if self.deletes.retry_entry(key, now) => continue,
                (EntryResult::Done, Stage::Done(reason)) => {
                    debug!(message_id = &*held.record.message.message_id, ?reason, "deleted");
                    self.metrics.deleted(reason).inc();
                    if let Some(sent) = held.sent.filter(|_| reason == DeleteReason::Processed) {
                        self.metrics.end_to_end_seconds.observe(self.ages.seconds_since(sent, now));
                    }
                }
                _ => debug!(message_id = &*held.record.message.message_id, "done, but SQS did not delete it"),
            }
            self.deletes.forget(key);
            self.leases.end(key);
            self.ledger.remove(key);
        }
    }

    pub(super) fn next_visibility_change(&mut self, now: Instant) -> Option<Action> {
        let timeout = self.upkeep.may_change_visibility().then(|| self.lease_length())?;
        self.leases.next_changes(timeout, now).map(Action::ChangeVisibility)
    }

    pub(super) fn visibility_changed(
        &mut self,
        changes: &[Change],
        result: Result<Vec<EntryResult>, QueueError>,
        started: Instant,
        now: Instant,
    ) {
        if let Some(denial) = result.as_ref().err().filter(|error| error.reason == Reason::AccessDenied) {
            self.permission_probed(Some(denial), now);
        }
        for key in self.leases.changed(changes, &result.unwrap_or_default(), started, now) {
            // A function may delete its own message during the call; the rest of the group goes on.
            if self.ledger.is_waiting(key) {
                self.abandon(key, now);
            }
        }
    }
}
