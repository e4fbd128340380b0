//! Takes in how each call ended, and passes that on to the limiter, the retries and the function's health.

use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::failure_run::MODEST_PACE;
use super::limiter::Ending;
use super::{Batch, Dispatcher, OpenCall};
use crate::poller::in_flight::{InFlight, Key, State};
use crate::poller::protocol::CallId;
use crate::report::{Problem, Reason};
use crate::s3::payloads::PayloadError;
use crate::target::{Outcome, Refusal};

/// A larger `Retry-After` is more likely a mistake than a plan.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

/// A batch whose messages now need a fate. Its FIFO groups stay closed until it is finished.
pub struct Ended {
    pub call: CallId,
    pub batch: Batch,
    pub request_id: Uuid,
}

pub enum CallResult {
    /// The function took the call, or these very messages are refused or undeliverable, and no others.
    Ended(Ended, Outcome),
    /// These messages wait to be sent again.
    Refused(Vec<Key>),
    /// These wait, and are to be given back.
    LetGo(Vec<Key>),
    /// These wait, because S3 failed while their payload was being streamed.
    PayloadLost(Vec<Key>, Problem),
}

impl Dispatcher {
    /// Takes in the outcome of a call that began at `started`.
    pub fn call_ended(
        &mut self,
        id: CallId,
        outcome: Outcome,
        table: &mut InFlight,
        started: Instant,
        now: Instant,
    ) -> CallResult {
        let call = self.calls.remove(&id).expect("a call ends once");
        let size = call.batch.keys.len();
        let (ending, reason, failed) = match &outcome {
            Outcome::Refused(refusal) => return self.refused(id, call, refusal.clone(), table, now),
            Outcome::LetGo => return CallResult::LetGo(self.take_back(call, table, now)),
            Outcome::NoPayload(PayloadError::Unavailable(problem)) => {
                return CallResult::PayloadLost(self.take_back(call, table, now), problem.clone());
            }
            Outcome::NoPayload(PayloadError::Undeliverable(_)) => {
                self.limiter.end(call.permit, Ending::RefusedForContent, now);
                return CallResult::Ended(Ended { call: id, batch: call.batch, request_id: call.request_id }, outcome);
            }
            Outcome::Failed { status: Some(413), .. } if size > 1 => return self.too_large(call, table, now),
            Outcome::Answered { failed } => (Ending::Answered, None, failed.len()),
            Outcome::Failed { problem, .. } if problem.reason == Reason::TargetTimeout => {
                (Ending::TimedOut, Some(problem.reason), size)
            }
            Outcome::Failed { problem, .. } => (Ending::Failed, Some(problem.reason), size),
        };
        self.fails_whole_batches |= ending != Ending::Answered && size > 1;
        if ending == Ending::Failed && self.failures.is_failing() {
            self.limiter.make_room_for(MODEST_PACE, now - started);
        } else if ending == Ending::Answered {
            self.size_limit.taken(call.batch.bytes, now);
        }
        self.limiter.end(call.permit, ending, now);
        if self.health.is_down(now) {
            self.limiter.outage_ended(now);
        }
        self.retries.call_taken(id, call.history, ending == Ending::Answered);
        self.traffic.call_ended(size, failed, now - started, now);
        self.load.call_ended(size, now - started, failed < size);
        self.metrics.call_seconds.observe((now - started).as_secs_f64());
        self.metrics.count_failures(reason, failed);
        CallResult::Ended(Ended { call: id, batch: call.batch, request_id: call.request_id }, outcome)
    }

    /// The batch goes back in line, to be cut smaller.
    fn too_large(&mut self, call: OpenCall, table: &mut InFlight, now: Instant) -> CallResult {
        self.metrics.count_failures(Some(Reason::TargetRefusing), call.batch.keys.len());
        self.size_limit.refused(call.batch.bytes, now);
        CallResult::Refused(self.take_back(call, table, now))
    }

    /// Ends a call that says nothing of the function's capacity, and puts its messages back in line.
    fn take_back(&mut self, OpenCall { batch, permit, .. }: OpenCall, table: &mut InFlight, now: Instant) -> Vec<Key> {
        self.limiter.end(permit, Ending::RefusedForContent, now);
        batch.keys.iter().for_each(|key| table.transition(*key, State::Waiting));
        self.put_back(&batch, table, now);
        batch.keys
    }

    fn refused(
        &mut self,
        id: CallId,
        call: OpenCall,
        refusal: Refusal,
        table: &mut InFlight,
        now: Instant,
    ) -> CallResult {
        let OpenCall { batch, mut history, request_id, permit, .. } = call;
        self.metrics.count_failures(Some(refusal.problem.reason), batch.keys.len());
        let has_connected = refusal.problem.reason != Reason::TargetUnreachable;
        self.retries.call_refused(&mut history, has_connected, self.latest_call);
        let pause = refusal.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        if history.is_suspect() {
            self.limiter.end(permit, Ending::RefusedForContent, now);
        } else {
            let is_costly = self.retries.len() > self.many_refused_batches(now);
            self.limiter.end(permit, Ending::Refused { is_costly }, now);
            self.health.refused(refusal.problem.clone(), self.calls.len(), now);
            // Retry-After is about one batch, until the function has refused everything for a while.
            if self.health.is_down(now) {
                self.limiter.hold_until(now + pause);
            }
        }
        if history.is_poison() {
            return CallResult::Ended(Ended { call: id, batch, request_id }, Outcome::Refused(refusal));
        }
        let keys = batch.keys.clone();
        keys.iter().for_each(|key| table.transition(*key, State::Waiting));
        // An edit may have lowered the batch size during the call.
        if keys.len() > self.settings.batch_size {
            self.put_back(&batch, table, now);
        } else {
            self.retries.keep(batch, history, pause, now);
        }
        CallResult::Refused(keys)
    }

    /// Notes that the function did some of a call's work.
    pub fn note_success(&mut self, call: CallId, now: Instant) {
        self.health.succeeded();
        self.failures.succeeded(call, now);
    }

    /// Notes the messages that failed in a call, after any success of it.
    pub fn note_failed_messages(&mut self, call: CallId, ids: &[&str], are_listed: bool, now: Instant) {
        self.failures.failed(call, ids, are_listed, self.calls.len(), now);
    }

    /// Notes that a call had no success. With no `problem`, its reply listed every message. That, and a status
    /// that `is_expected` of bad messages, is no problem of the function's until call after call ends so.
    pub fn note_failed_call(&mut self, problem: Option<Problem>, is_expected: bool, now: Instant) {
        let lists_all =
            || Problem::new(Reason::TargetFailing, "the function lists every message as failed; see its logs");
        let is_shown = self.failures.is_failing() || (problem.is_some() && !is_expected);
        self.health.failed(is_shown.then(|| problem.unwrap_or_else(lists_all)), now);
    }
}
