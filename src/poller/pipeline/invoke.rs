//! The middle stage: starts calls while there are slots, and acts on their outcomes.

use std::collections::HashSet;

use tokio::time::Instant;
use tracing::debug;

use super::Pipeline;
use crate::api::report::LimitedBy;
use crate::api::{Problem, Reason};
use crate::poller::Key;
use crate::poller::ledger::Stage;
use crate::poller::line::{Batch, Entry};
use crate::poller::protocol::Action;
use crate::scaling::Ending;
use crate::target::{Outcome, Refusal};
use crate::telemetry::DeleteReason;

impl Pipeline {
    pub(super) fn next_call(&mut self, now: Instant) -> Option<Action> {
        if self.drain.is_some_and(|drain| now >= drain.last_call) {
            self.ledger.waiting().into_iter().for_each(|key| self.abandon(key, now));
            return None;
        }
        let (slots, bound) = self.slots(now);
        let allowance = self.capacity.rate_limit.as_mut().map_or(usize::MAX, |limit| limit.allowance(now));
        if self.open_calls >= slots || allowance < self.refusals.due_size(now).unwrap_or(1) {
            let cause = if self.open_calls >= slots { bound } else { LimitedBy::Limits };
            let has_more = self.line.ready() > 0 || self.intake.was_filled();
            if has_more && self.capacity.press(cause, now) && cause == LimitedBy::Pollers {
                self.rescale(now);
                return self.next_call(now);
            }
            return None;
        }
        let mut batch = self.next_refused_batch(now).or_else(|| self.next_new_batch(allowance, now))?;
        self.refusals.call_started(&mut batch.history, now);
        self.open_calls += 1;
        batch.ticket = self.capacity.adaptive.call_started(self.open_calls, now);
        if let Some(limit) = &mut self.capacity.rate_limit {
            limit.spend(batch.keys.len(), now);
        }
        batch.keys.iter().for_each(|key| self.ledger.set_stage(*key, Stage::Calling));
        let records = batch.keys.iter().filter_map(|key| Some(self.ledger.get(*key)?.record.clone())).collect();
        self.metrics.invoked.inc_by(batch.keys.len() as u64);
        Some(Action::Call(batch, records))
    }

    fn next_refused_batch(&mut self, now: Instant) -> Option<Batch> {
        let mut batch = self.refusals.next_retry(now)?;
        batch.keys.retain(|key| self.ledger.is_waiting(*key));
        if batch.keys.is_empty() {
            self.line.finish(&batch);
            return None;
        }
        Some(batch)
    }

    fn next_new_batch(&mut self, most: usize, now: Instant) -> Option<Batch> {
        // A window is worth waiting out only while more messages can come.
        let hurry = self.is_draining()
            || self.refusals.is_outage()
            || self.breaker.is_tripped()
            || self.intake.is_full(self.ledger.bytes());
        self.refusals.admits_new(now).then(|| self.line.take(most, now, hurry))?
    }

    pub(super) fn called(&mut self, batch: Batch, outcome: Outcome, started: Instant, now: Instant) {
        self.open_calls -= 1;
        self.learn_capacity(&batch, &outcome, started, now);
        let (failed, problem) = match outcome {
            Outcome::Refused(refusal) => return self.refused(batch, &refusal, now),
            Outcome::Answered { failed } => (failed, None),
            Outcome::Failed(problem) => ((0..batch.keys.len()).collect(), Some(problem)),
        };
        self.refusals.call_taken(&batch.history, problem.is_none());
        self.metrics.call_seconds.observe((now - started).as_secs_f64());
        self.traffic.call_ended(batch.keys.len(), started, now);
        self.metrics.failed.inc_by(failed.len() as u64);
        if failed.len() < batch.keys.len() {
            self.breaker.succeeded();
            self.health.call_succeeded();
        } else {
            self.failed_whole(&batch, problem, now);
        }
        self.settle(&batch, &failed.iter().filter_map(|position| batch.keys.get(*position).copied()).collect(), now);
    }

    fn learn_capacity(&mut self, batch: &Batch, outcome: &Outcome, started: Instant, now: Instant) {
        let ending = match outcome {
            Outcome::Answered { .. } => Ending::Answered,
            Outcome::Failed(problem) if problem.reason == Reason::TargetTimeout => Ending::TimedOut,
            Outcome::Failed(_) => Ending::Error,
            Outcome::Refused(_) => Ending::Refused,
        };
        let before = self.capacity.adaptive.limit();
        self.capacity.adaptive.call_ended(batch.ticket, ending, started, now);
        if self.capacity.adaptive.limit() != before {
            debug!(limit = self.capacity.adaptive.limit(), "the concurrency limit moved");
        }
    }

    fn failed_whole(&mut self, batch: &Batch, problem: Option<Problem>, now: Instant) {
        let is_fresh = |key: &Key| self.ledger.get(*key).is_some_and(|held| held.record.message.receive_count() == 1);
        self.breaker.failed(batch.keys.iter().any(is_fresh), now);
        let lists_all =
            || Problem::new(Reason::TargetFailing, "the function lists every message as failed; see its logs");
        if let Some(problem) = problem.or_else(|| self.breaker.is_tripped().then(lists_all)) {
            self.health.call_failed(problem, now);
        }
    }

    /// Deletes what is done. After a failure, the rest of its FIFO group is kept, whatever the reply.
    fn settle(&mut self, batch: &Batch, failed: &HashSet<Key>, now: Instant) {
        for &key in &batch.keys {
            let Some(held) = self.ledger.get(key) else { continue };
            if !failed.contains(&key) {
                self.mark_done(key, DeleteReason::Processed, now);
                continue;
            }
            debug!(message_id = &*held.record.message.message_id, "failed; it returns after its visibility timeout");
            let followers = held.group.clone().map(|group| self.line.remove_group(&group)).unwrap_or_default();
            for kept in followers.into_iter().filter(|follower| *follower > key).chain([key]) {
                self.give_back(kept, self.retry_delay(), now);
            }
        }
        self.line.finish(batch);
    }

    fn refused(&mut self, batch: Batch, refusal: &Refusal, now: Instant) {
        self.metrics.failed.inc_by(batch.keys.len() as u64);
        self.health.call_failed(refusal.problem.clone(), now);
        batch.keys.iter().for_each(|key| self.ledger.set_stage(*key, Stage::Waiting));
        for &key in &batch.keys {
            if !self.leases.holds(key) {
                self.abandon(key, now);
            }
        }
        if let Some(blamed) = self.refusals.call_refused(batch, refusal, self.open_calls, now) {
            self.blame(&blamed, now);
        }
    }

    /// A lone message fails. Those of a larger batch are tried singly, so that only the guilty do.
    fn blame(&mut self, batch: &Batch, now: Instant) {
        if let [key] = batch.keys[..] {
            return self.settle(batch, &HashSet::from([key]), now);
        }
        for &key in &batch.keys {
            if let Some(held) = self.ledger.get(key) {
                self.line.push(
                    key,
                    Entry { size: held.record.size(), arrived: now, group: held.group.clone(), alone: true },
                );
            }
        }
        self.line.finish(batch);
    }
}
