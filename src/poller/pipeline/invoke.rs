//! The middle stage: starts calls while there are slots, and acts on their outcomes.

use std::collections::HashMap;

use tokio::time::Instant;
use tracing::debug;

use super::Pipeline;
use super::fail::Cause;
use crate::api::report::LimitedBy;
use crate::api::{Problem, Reason};
use crate::poller::Key;
use crate::poller::dispatcher::batcher::{Batch, Entry};
use crate::poller::in_flight::Stage;
use crate::poller::protocol::Action;
use crate::scaling::Ending;
use crate::target::{ItemFailure, Outcome, Refusal};
use crate::telemetry::DeleteReason;

type Failed = HashMap<Key, Cause>;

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
        batch.request_id = uuid::Builder::from_random_bytes(self.rng.u128(..).to_ne_bytes()).into_uuid();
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
        let is_answer = matches!(outcome, Outcome::Answered { .. });
        let (failed, problem): (Failed, _) = match outcome {
            Outcome::Refused(refusal) => return self.refused(batch, &refusal, now),
            Outcome::Answered { failed } => {
                let keyed = |item: ItemFailure| Some((*batch.keys.get(item.position)?, Cause::of_item(item)));
                (failed.into_iter().filter_map(keyed).collect(), None)
            }
            Outcome::Failed { problem, status, words } => {
                let cause =
                    Cause::of_call(&problem, status, &self.settings.failures.permanent_statuses).in_words(words);
                (batch.keys.iter().map(|key| (*key, cause.clone())).collect(), Some(problem))
            }
        };
        self.refusals.call_taken(&batch.history, is_answer);
        self.metrics.call_seconds.observe((now - started).as_secs_f64());
        self.traffic.call_ended(batch.keys.len(), started, now);
        self.metrics.count_failures(problem.as_ref().map(|problem| problem.reason), failed.len());

        // A function that names a message as hopeless is working.
        let is_verdict = |(key, cause): (&Key, &Cause)| cause.is_permanent && self.would_dead_letter(*key, cause);
        if failed.len() < batch.keys.len() || failed.iter().any(is_verdict) {
            self.breaker.succeeded();
            self.health.call_succeeded();
        } else {
            self.failed_whole(&batch, problem, now);
        }
        // Only a message that itself failed is dead-lettered.
        if !is_answer && batch.keys.len() > 1 && failed.iter().any(|(key, cause)| self.would_dead_letter(*key, cause)) {
            return self.try_singly(&batch, now);
        }
        self.settle(&batch, &failed, now);
    }

    fn learn_capacity(&mut self, batch: &Batch, outcome: &Outcome, started: Instant, now: Instant) {
        let ending = match outcome {
            Outcome::Answered { .. } => Ending::Answered,
            Outcome::Failed { problem, .. } if problem.reason == Reason::TargetTimeout => Ending::TimedOut,
            Outcome::Failed { .. } => Ending::Error,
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

    fn settle(&mut self, batch: &Batch, failed: &Failed, now: Instant) {
        let mut followers = Vec::new();
        for &key in &batch.keys {
            let Some(held) = self.ledger.get(key) else { continue };
            match failed.get(&key) {
                // Whatever the reply said of them, they go again once their head is safely out of the way.
                _ if held.group.as_ref().is_some_and(|group| self.line.is_blocked(group)) => followers.push(key),
                None => self.mark_done(key, DeleteReason::Processed, now),
                Some(cause) => self.fail(key, cause, batch, now),
            }
        }
        self.put_back_in_line(&followers, false, now);
        self.line.finish(batch);
    }

    fn refused(&mut self, batch: Batch, refusal: &Refusal, now: Instant) {
        self.metrics.count_failures(Some(refusal.problem.reason), batch.keys.len());
        self.health.call_failed(refusal.problem.clone(), now);
        self.wait_again(&batch.keys, now);
        let Some(blamed) = self.refusals.call_refused(batch, refusal, self.open_calls, now) else { return };
        match blamed.keys[..] {
            [key] => self.settle(&blamed, &[(key, Cause::of_call(&refusal.problem, None, &[]))].into(), now),
            _ => self.try_singly(&blamed, now),
        }
    }

    /// So that only the guilty fail.
    fn try_singly(&mut self, batch: &Batch, now: Instant) {
        self.put_back_in_line(&batch.keys, true, now);
        self.line.finish(batch);
    }

    fn put_back_in_line(&mut self, keys: &[Key], alone: bool, now: Instant) {
        self.wait_again(keys, now);
        for &key in keys {
            let Some(held) = self.ledger.get(key) else { continue };
            let alone = alone || self.goes_alone(&held.record.message);
            self.line.push(key, Entry { size: held.record.size(), arrived: now, group: held.group.clone(), alone });
        }
    }

    /// A lease that ran out during the call was let be, and is acted on now.
    fn wait_again(&mut self, keys: &[Key], now: Instant) {
        keys.iter().for_each(|key| self.ledger.set_stage(*key, Stage::Waiting));
        for &key in keys {
            if !self.leases.holds(key) {
                self.abandon(key, now);
            }
        }
    }
}
