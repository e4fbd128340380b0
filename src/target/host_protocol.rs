//! What the poller and `sqs-bridge host` tell each other, beyond Lambda's Invoke. Other servers ignore all of it.

use http::{HeaderMap, HeaderValue};

/// In a reply: the handler returned, and did not raise.
pub const HANDLER_RETURNED: (&str, &str) = ("x-sqs-bridge-handler", "returned");

pub const INVOCATION_TYPE: &str = "x-amz-invocation-type";

/// In an asynchronous call: the binding's dead-letter queue, as JSON in the form of `spec.queue`.
pub const DEAD_LETTER_QUEUE: &str = "x-sqs-bridge-dead-letter-queue";

/// In a call: the binding's `reportBatchItemFailures`, by which a durable host knows a result that leaves messages undone.
const REPORTS_FAILURES: &str = "x-sqs-bridge-reports-failures";

/// In a call: the poller can read a reply that is a row of [`Sign`]s. In a reply: it is one.
pub const PROGRESS: &str = "x-sqs-bridge-progress";

/// One byte of such a reply. One of the last three ends the row, and the usual body follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Sign {
    Running = b'r',
    /// The execution only waits, and any pod can resume it.
    Waiting = b'w',
    /// It only waits, but its state is in this pod.
    WaitingHere = b'h',
    Returned = b'=',
    Raised = b'!',
    Refused = b'?',
}

impl Sign {
    pub fn of(byte: u8) -> Option<Self> {
        let all = [Self::Running, Self::Waiting, Self::WaitingHere, Self::Returned, Self::Raised, Self::Refused];
        all.into_iter().find(|sign| *sign as u8 == byte)
    }
}

pub fn add_reports_failures(headers: &mut HeaderMap, setting: Option<bool>) {
    match setting {
        Some(false) => None,
        Some(true) => headers.insert(REPORTS_FAILURES, HeaderValue::from_static("true")),
        None => headers.insert(REPORTS_FAILURES, HeaderValue::from_static("unset")),
    };
}

pub fn reports_failures(headers: &HeaderMap) -> Option<bool> {
    match headers.get(REPORTS_FAILURES) {
        Some(value) if value == "unset" => None,
        value => Some(value.is_some_and(|value| value == "true")),
    }
}
