//! Decides where each message goes next, after its receive and after its call.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use tokio::time::Instant;
use tracing::debug;

use super::opening::{self, passes_filters};
use super::{Parts, moves};
use crate::poller::dispatcher::{Ended, Placement};
use crate::poller::failure::{Cause, Tries};
use crate::poller::fate::Fate;
use crate::poller::hold::DOUBT_TIME;
use crate::poller::in_flight::{Entry, GroupId, Key, State};
use crate::poller::source::Delivery;
use crate::queue::Message;
use crate::report::Problem;
use crate::s3::payloads::PayloadError;
use crate::scaling::Share;
use crate::settings::Settings;
use crate::target::{self, ItemFailure, Outcome};
use crate::telemetry::logs::LogRateLimiter;
use crate::telemetry::{BindingMetrics, DeleteReason};

pub struct Router {
    settings: Arc<Settings>,
    pub(super) metrics: BindingMetrics,
    pub(super) log_limiter: LogRateLimiter,
    pub(super) rng: Rng,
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
        let origin = parts.origin();
        let (received, ready_before, mut is_paused) = (messages.len(), parts.dispatcher.ready(), false);
        for message in messages {
            debug!(message_id = &*message.message_id, receives = message.receive_count(), "received");
            if let Some(key) = parts.table.receive_again(&message) {
                if parts.source.keep_hidden(key, &parts.table, terms, now) {
                    parts.dispatcher.resume(key, &parts.table);
                }
                continue;
            }
            let entry = self.open(message, &origin, parts);
            let (passes, alone) = (passes_filters(&entry.record, &self.settings), parts.goes_alone(entry.tries, now));
            let key = parts.table.insert(entry);
            is_paused = !parts.source.keep_hidden(key, &parts.table, terms, now);
            if passes {
                parts.dispatcher.push(key, Placement { alone, is_paused }, &parts.table, now);
                opening::ask_for_payload(parts, key);
            } else {
                self.filter_out(parts, key, now);
            }
        }
        if !is_paused && parts.fetches.coming() == 0 {
            parts.source.note_usable((parts.dispatcher.ready() - ready_before).min(received), received);
        }
    }

    fn open(&self, message: Message, origin: &target::Source, parts: &Parts) -> Entry {
        let group: Option<GroupId> = self.settings.queue.is_fifo().then(|| message.group().unwrap_or_default().into());
        // With no limit on tries a group is given back whole, and its count is what sets poison apart.
        let is_follower = group
            .as_ref()
            .is_some_and(|group| parts.dispatcher.knows(group) && parts.policy().last_attempt().is_some());
        let tries = Tries::on_receive(message.receive_count(), is_follower && parts.source.may_change_visibility());
        let (receipt, sent) = (message.receipt_handle.clone(), message.sent_at());
        let (record, original) = opening::render(message, &self.settings, origin);
        Entry { record, original, receipt, group, sent, tries, left_alone_until: None }
    }

    pub(super) fn filter_out(&self, parts: &mut Parts, key: Key, now: Instant) {
        debug!(message_id = parts.table[key].message_id(), "filtered out");
        self.metrics.filtered_out.inc();
        moves::delete(parts, key, DeleteReason::Filtered, now);
    }

    /// Treats the messages that wait as if they had been received under the new settings.
    pub fn reconfigure(&mut self, parts: &mut Parts, share: Share, now: Instant) {
        self.settings = parts.settings.clone();
        let waiting = parts.table.keys_where(|state| state == State::Waiting);
        parts.fetches.start_over();
        waiting.iter().for_each(|key| opening::render_again(parts, *key));
        parts.dispatcher.reconfigure(self.settings.clone(), share, &parts.table, now);
        for key in waiting {
            parts.dispatcher.record_changed(key, &parts.table, now);
            if !passes_filters(&parts.table[key].record, &self.settings) {
                parts.dispatcher.withdraw_alone(key, &parts.table);
                self.filter_out(parts, key, now);
            }
        }
    }

    /// Gives each message of an ended call its fate.
    pub fn settle(&mut self, parts: &mut Parts, ended: &Ended, outcome: Outcome, now: Instant) {
        let keys = &ended.batch.keys;
        let (is_answer, is_poison) = (
            matches!(outcome, Outcome::Answered { .. }),
            matches!(outcome, Outcome::Refused(_) | Outcome::NoPayload(_)),
        );
        if let Outcome::NoPayload(PayloadError::Undeliverable(fault)) = outcome {
            self.metrics.count_payloads(&fault.to_string(), 1);
            parts.fetches.note_fault(fault, now);
        }
        let (mut causes, problem) = self.causes(keys, outcome);
        let (has_success, has_failure) = (causes.len() < keys.len(), !causes.is_empty());
        let is_permanent = causes.values().all(|cause| cause.is_permanent);
        if has_success {
            parts.dispatcher.note_success(ended.call, now);
        }
        // Only a message that itself failed is dead-lettered, so such a batch is first tried singly.
        let is_blame_shared = keys.len() > 1 && !is_answer;
        let must_split =
            is_blame_shared && (is_poison || causes.iter().any(|(key, cause)| self.is_final(parts, *key, cause)));
        // Followers do not count their head's failures, so they go alone when it does.
        let alone = must_split
            || (is_blame_shared && keys.iter().any(|key| parts.goes_alone(parts.table[*key].tries.next(), now)));

        let (mut failed, left_alone_until) = (Vec::new(), Some(now + DOUBT_TIME));
        for &key in keys {
            let group = parts.table[key].group.clone();
            // Whatever the reply said of a message behind a failed one, it goes again after that one.
            if must_split || group.as_ref().is_some_and(|group| parts.dispatcher.is_blocked(group)) {
                moves::note_fate(parts, key, Fate::Resent);
                parts.table.transition_leaving_alone(key, State::Waiting, left_alone_until);
                parts.dispatcher.push(key, Placement { alone, is_paused: true }, &parts.table, now);
            } else if let Some(cause) = causes.remove(&key) {
                parts.table.transition_leaving_alone(key, State::Failed, left_alone_until);
                group.inspect(|group| parts.dispatcher.set_blocked(group, true));
                failed.push((key, cause));
            } else {
                if has_failure {
                    moves::note_fate(parts, key, Fate::Done);
                } else {
                    debug!(message_id = parts.table[key].message_id(), "done");
                }
                moves::delete(parts, key, DeleteReason::Processed, now);
            }
        }
        parts.dispatcher.finish(&ended.batch);
        if failed.is_empty() && !must_split {
            return;
        }

        if !is_poison {
            let blamed = failed.iter().filter(|(_, cause)| !cause.is_given_up);
            let ids: Vec<_> = blamed.map(|(key, _)| parts.table[*key].message_id()).collect();
            parts.dispatcher.note_failed_messages(ended.call, &ids, is_answer, now);
        }
        if !is_poison && !has_success {
            parts.dispatcher.note_failed_call(problem, is_permanent, now);
        }
        for (key, cause) in failed {
            self.fail(parts, key, cause, ended, has_success || is_poison, now);
        }
        if must_split {
            keys.iter().for_each(|key| moves::confirm(parts, *key, now));
        }
        moves::drop_lapsed(parts, keys, now);
    }

    /// Why each message of a call failed, and the problem if the call did as a whole.
    fn causes(&self, keys: &[Key], outcome: Outcome) -> (HashMap<Key, Cause>, Option<Problem>) {
        let for_all = |cause: Cause| keys.iter().map(|key| (*key, cause.clone())).collect();
        match outcome {
            Outcome::Answered { failed } => {
                let keyed = |item: ItemFailure| Some((*keys.get(item.position)?, Cause::of_item(item)));
                (failed.into_iter().filter_map(keyed).collect(), None)
            }
            Outcome::Failed { problem, status, error_text } => {
                (for_all(Cause::of_call(&problem, status, error_text, &self.settings)), Some(problem))
            }
            Outcome::NoPayload(PayloadError::Undeliverable(fault)) => (for_all(Cause::of_payload(fault)), None),
            Outcome::LetGo | Outcome::NoPayload(PayloadError::Unavailable(_)) => {
                unreachable!("the dispatcher takes such a call back")
            }
            Outcome::Refused(refusal) => {
                (for_all(Cause::of_call(&refusal.problem, None, String::new(), &self.settings)), None)
            }
        }
    }
}
