//! Why a message failed, and what the binding's settings say should become of it.

use std::time::Duration;

use fastrand::Rng;

use super::retry;
use crate::backoff::Curve;
use crate::report::Problem;
use crate::s3::payloads::Fault;
use crate::settings::Settings;
use crate::target::ItemFailure;

/// With no limit on its tries, a message could share a batch with poison for ever. So it is called
/// alone from this try on, and from the earlier one while there are slots to spare.
const ALONE_FROM_TRY: u32 = 6;
const ALONE_FROM_TRY_WHEN_IDLE: u32 = 3;

/// Bad messages that come back for ever could take every slot. From this try on they make way for others, with a
/// delay that doubles between these bounds. Those with few tries are soon gone anyway.
const MAKES_WAY_FROM_TRY: u32 = 4;
const DELAYS_TO_MAKE_WAY: Curve = Curve { first: Duration::from_secs(30), factor: 2, most: Duration::from_mins(15) };
const FEW_TRIES: u32 = 10;

/// How often a message has been tried, the current try included.
#[derive(Clone, Copy, Debug)]
pub struct Tries {
    /// SQS's count, by which the queue's redrive policy goes.
    pub receives: u32,
    /// The tries that count against the message.
    pub attempt: u32,
    /// The receive count that the function sees, which includes calls that needed no receive.
    pub shown: u32,
    /// How often a last try was repeated because it fell in an outage.
    pub pardons: u8,
}

impl Tries {
    /// A message behind another of its FIFO group has been received with that one, but never tried for itself.
    pub fn on_receive(receives: u32, is_follower: bool) -> Self {
        Self { receives, attempt: if is_follower { 1 } else { receives }, shown: receives, pardons: 0 }
    }

    /// The tries after another call that does not count against the message.
    pub fn repeated(self) -> Self {
        Self { shown: self.shown.saturating_add(1), ..self }
    }

    pub fn next(self) -> Self {
        Self { attempt: self.attempt.saturating_add(1), ..self.repeated() }
    }

    pub fn pardoned(self) -> Self {
        Self { pardons: self.pardons + 1, ..self.repeated() }
    }
}

/// Why one message failed.
#[derive(Clone)]
pub struct Cause {
    pub code: String,
    pub message: String,
    pub is_permanent: bool,
    /// The function has itself named this message as hopeless, which no outage explains.
    pub is_given_up: bool,
    /// The function never saw the message, so only a dead letter of ours can tell why it failed.
    is_unseen: bool,
    retry_after: Option<Duration>,
}

impl Cause {
    pub fn of_item(item: ItemFailure) -> Self {
        let code = item.code().into();
        let ItemFailure { is_permanent, retry_after, message, .. } = item;
        Self { code, message, is_permanent, is_given_up: is_permanent, is_unseen: false, retry_after }
    }

    /// Uses the function's error text when it sent any, and otherwise the problem's.
    pub fn of_call(problem: &Problem, status: Option<u16>, error_text: String, settings: &Settings) -> Self {
        Self {
            code: status.map_or_else(|| problem.reason.to_string(), |status| format!("Http{status}")),
            message: if error_text.is_empty() { problem.message.clone() } else { error_text },
            is_permanent: status.is_some_and(|status| settings.failures.permanent_statuses.contains(&status)),
            is_given_up: false,
            is_unseen: false,
            retry_after: None,
        }
    }

    pub fn of_payload(fault: Fault) -> Self {
        let (code, message) = (fault.to_string(), fault.problem().message);
        Self { code, message, is_permanent: false, is_given_up: false, is_unseen: true, retry_after: None }
    }
}

#[derive(Clone, Copy)]
pub struct FailurePolicy<'a> {
    pub settings: &'a Settings,
    /// The most receives that the queue's own redrive policy allows.
    pub max_receives: Option<u32>,
}

impl FailurePolicy<'_> {
    pub fn last_attempt(self) -> Option<u32> {
        self.settings.failures.maximum_attempts.into_iter().chain(self.max_receives).min()
    }

    /// Whether a message that has failed before is called alone, so that a poison message cannot fail it again.
    /// A function that has always listed its failures needs no such help before the last try.
    pub fn goes_alone(self, tries: Tries, fails_whole_batches: bool, are_slots_scarce: bool) -> bool {
        let from_try = if are_slots_scarce { ALONE_FROM_TRY } else { ALONE_FROM_TRY_WHEN_IDLE };
        (fails_whole_batches && tries.attempt >= from_try)
            || self.last_attempt().is_some_and(|last| tries.attempt >= last.max(2))
    }

    /// Whether the queue would dead-letter the message instead of delivering it again.
    pub fn is_last_receive(self, tries: Tries) -> bool {
        self.max_receives.is_some_and(|last| tries.receives >= last)
    }

    /// Whether the failure leaves the message no further try.
    pub fn is_final(self, tries: Tries, cause: &Cause) -> bool {
        cause.is_permanent || self.last_attempt().is_some_and(|last| tries.attempt >= last)
    }

    /// Whether we dead-letter the message ourselves. On FIFO we act before the queue's own policy
    /// would, because that would move the later messages of the group too.
    pub fn gives_up(self, tries: Tries, cause: &Cause) -> bool {
        let max_receives = self.max_receives.filter(|_| self.settings.queue.is_fifo() || cause.is_unseen);
        Self { max_receives, ..self }.is_final(tries, cause)
    }

    /// The least delay for a message whose failures are keeping a backlog waiting.
    pub fn delay_to_make_way(self, tries: Tries) -> Option<Duration> {
        let doublings = tries.attempt.checked_sub(MAKES_WAY_FROM_TRY)?;
        let has_many_tries = self.last_attempt().is_none_or(|last| last > FEW_TRIES);
        has_many_tries.then(|| DELAYS_TO_MAKE_WAY.exact_pause(doublings))
    }

    /// The delay that the function or the binding asks for, if either does.
    pub fn delay(self, tries: Tries, cause: &Cause, rng: &mut Rng) -> Option<Duration> {
        let by_policy = |policy| retry::delay(policy, tries.attempt, rng);
        cause.retry_after.map(retry::as_visibility).or_else(|| self.settings.failures.retry.map(by_policy))
    }
}
