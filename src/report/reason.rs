//! The one closed set of reasons that conditions, Events, `/status`, metrics and logs share.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnError, serde_as};

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub enum Reason {
    // Nothing is wrong.
    Polling,
    Suspended,
    NoEndpoints,
    Starting,
    RollingOut,

    // The binding and its Kubernetes objects.
    InvalidSpec,
    PoolMismatch,
    NameConflict,
    ApplyRefused,
    PodsCannotStart,
    PodsUnreadable,
    ServiceNotFound,
    PortNotFound,
    EndpointsUnreadable,
    SecretUnusable,
    CaUnusable,
    SharedQueue,
    ScaleRefused,
    FunctionCannotStart,

    // SQS.
    NoCredentials,
    CredentialsExpired,
    CredentialsRejected,
    AccessDenied,
    QueueNotFound,
    KmsError,
    Throttled,
    QueueUnreachable,
    QueueError,
    UnreadableReply,
    CannotExtendVisibility,
    InFlightLimit,

    // Payloads in S3.
    S3Unavailable,
    S3AccessDenied,
    PayloadUndeliverable,
    PayloadDeleteFailed,

    // Dead letters.
    NoDeadLetterQueue,
    DeadLetterFailed,
    RedriveActsFirst,
    ShortDeadLetterRetention,

    // The function.
    TargetUnreachable,
    TargetRefusing,
    TargetFailing,
    TargetTimeout,
    BadReply,

    /// One that a pod of a later release has reported.
    #[default]
    Other,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason, with a sentence that names the cause and the remedy.
#[serde_as]
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    const MAX_CHARS: usize = 1000;

    /// Messages quote other systems, so they are cut to length and cleared of control characters.
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        let printable = message.as_ref().chars().map(|c| if c.is_control() { ' ' } else { c });
        Self { reason, message: printable.take(Self::MAX_CHARS).collect() }
    }

    pub fn pool_mismatch(field: &str) -> Self {
        let message = format!(
            "spec.{field}: differs from that of the pool's other members, which share one pod; make it the same on \
             all of them, or use another pool"
        );
        Self::new(Reason::PoolMismatch, message)
    }

    pub fn shared_queue(other_binding: &str) -> Self {
        let message = format!(
            "the binding {other_binding} reads this queue too, and this one's filters delete messages meant for it; \
             give each its own queue, as with SNS fan-out"
        );
        Self::new(Reason::SharedQueue, message)
    }
}

/// An error and its causes on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}
