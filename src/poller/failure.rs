//! Why a message failed, and what the binding's settings say should become of it.

use std::time::Duration;

use fastrand::Rng;

use super::retry;
use crate::api::{Problem, Settings};
use crate::queue::Message;
use crate::target::ItemFailure;

/// Why one message failed.
#[derive(Clone)]
pub struct Cause {
    pub code: String,
    pub message: String,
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

    /// Uses the function's error text when it sent any, and otherwise the problem's.
    pub fn of_call(problem: &Problem, status: Option<u16>, error_text: String, settings: &Settings) -> Self {
        Self {
            code: status.map_or_else(|| problem.reason.to_string(), |status| format!("Http{status}")),
            message: if error_text.is_empty() { problem.message.clone() } else { error_text },
            is_permanent: status.is_some_and(|status| settings.failures.permanent_statuses.contains(&status)),
            retry_after: None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct FailurePolicy<'a> {
    pub settings: &'a Settings,
    /// From the queue's own redrive policy.
    pub max_receives: Option<u32>,
}

impl FailurePolicy<'_> {
    /// A redelivered message on its last try is called alone, so that a poison message cannot fail it too.
    pub fn goes_alone(self, message: &Message) -> bool {
        let last_try = self.settings.failures.maximum_attempts.into_iter().chain(self.max_receives).min();
        last_try.is_some_and(|last| message.receive_count() >= last.max(2))
    }

    /// Whether the message should get no further try. On FIFO we act before the queue's own policy
    /// would, because that would move the later messages of the group too.
    pub fn gives_up(self, message: &Message, cause: &Cause) -> bool {
        let queues_last = self.max_receives.filter(|_| self.settings.queue.is_fifo());
        let last_try = self.settings.failures.maximum_attempts.into_iter().chain(queues_last).min();
        cause.is_permanent || last_try.is_some_and(|last| message.receive_count() >= last)
    }

    /// The delay that the function or the binding asks for, if either does.
    pub fn delay(self, message: &Message, cause: &Cause, rng: &mut Rng) -> Option<Duration> {
        let by_policy = |policy| retry::delay(policy, message.receive_count(), rng);
        cause.retry_after.map(retry::as_visibility).or_else(|| self.settings.failures.retry.map(by_policy))
    }
}
