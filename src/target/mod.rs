//! The only code that talks to functions, behind the [`Target`] trait.

mod balancer;
mod body;
mod endpoints;
mod event;
mod headers;
pub mod host_protocol;
mod http;
mod progress;
pub mod reply;
mod tls;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::trace::SpanContext;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::body::ReplyMemory;
pub use self::endpoints::Endpoints;
pub use self::http::{HttpTarget, Route};
use crate::queue::QueueAddress;
use crate::report::{Claim, PodUse, Problem, Reason};
use crate::s3::payloads::{Object, PayloadError};
pub use event::{EVENT_OVERHEAD, MAX_EVENT_BYTES, Payload, PayloadState, Record, STREAM_BYTES, Source, event};

pub struct Call {
    pub request_id: Uuid,
    pub records: Vec<Arc<Record>>,
    /// That of the call's own span, if tracing is on.
    pub trace: Option<SpanContext>,
    /// Once this is cancelled, a call that only waits may be let go. It is absent if the call never may.
    pub draining: Option<CancellationToken>,
    /// The binding's dead-letter queue, for a host that takes the messages over.
    pub dead_letter_queue: Option<Box<QueueAddress>>,
    /// The payload of its one record, if that is streamed. The target takes it from here.
    pub stream: Mutex<Option<Object>>,
}

/// What came of one call.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The function ran. Every record is done, except these.
    Answered { failed: Vec<ItemFailure> },
    /// The function did not take the call, so the same call can be made again.
    Refused(Refusal),
    /// A durable execution was only waiting when the poller began to drain. A redelivery resumes it.
    LetGo,
    /// The function never had the whole payload of the call's one record.
    NoPayload(PayloadError),
    /// The function may have run, but nothing is known to be done.
    Failed {
        problem: Problem,
        /// The reply's status, if that was the failure.
        status: Option<u16>,
        /// What the function said, which goes into the dead letter and nowhere else.
        error_text: String,
    },
}

/// An entry of `batchItemFailures`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ItemFailure {
    /// The position of the message's record in the call.
    pub position: usize,
    pub is_permanent: bool,
    pub retry_after: Option<Duration>,
    /// The function's own words, which go into the dead letter and nowhere else.
    pub message: String,
}

impl ItemFailure {
    /// The code that goes into the message's dead letter.
    pub fn code(&self) -> &'static str {
        if self.is_permanent { "NotRetryable" } else { "ItemFailed" }
    }
}

impl Outcome {
    pub fn done() -> Self {
        Self::Answered { failed: Vec::new() }
    }

    pub fn failed(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::Failed { problem: Problem::new(reason, message), status: None, error_text: String::new() }
    }

    fn quoting(mut self, reply: &[u8]) -> Self {
        if let Self::Failed { error_text, .. } = &mut self {
            *error_text = reply::error_text(reply);
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub problem: Problem,
    pub retry_after: Option<Duration>,
}

/// A function. Deadlines belong to the caller.
pub trait Target: Send + Sync + 'static {
    /// Makes ready for calls. It runs before the first call, and every few seconds after that.
    fn refresh(&self) -> impl Future<Output = Result<(), Problem>> + Send;

    /// How many separate servers can take calls now.
    fn endpoints(&self) -> usize {
        1
    }

    /// False if it is known that no server is there to be called.
    fn has_pods(&self) -> bool {
        true
    }

    /// How the function's pods are used, if they can be told apart.
    fn pod_use(&self) -> Option<PodUse> {
        None
    }

    /// Leaves room on each of those servers for what other pollers of the binding may be using.
    fn set_taken(&self, _taken: &Claim) {}

    /// The most calls that it may have on each of them, if that is known. `only_calls` is the number
    /// of open calls when no other is coming, and gives up the room for any more.
    fn keep_only(&self, _only_calls: Option<usize>) -> Option<BTreeMap<SocketAddr, usize>> {
        None
    }

    fn call(&self, call: &Call) -> impl Future<Output = Outcome> + Send;
}
