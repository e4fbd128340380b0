//! The one closed set of reasons that conditions, Events, `/status`, metrics and logs share.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Reason {
    // Nothing is wrong.
    Polling,
    Suspended,
    NoEndpoints,
    Starting,
    RollingOut,

    // The binding and its Kubernetes objects.
    InvalidSpec,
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
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason, with a sentence that names the cause and the remedy.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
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
