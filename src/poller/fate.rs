//! What became of a message after a call, for the call's span and the debug log.

use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug)]
pub enum Fate {
    Done,
    /// The function did not take the call.
    Refused,
    /// It goes into another call with no try spent, as when a failed batch is tried singly.
    Resent,
    Retried {
        code: String,
        delay: Duration,
    },
    DeadLettered {
        code: String,
    },
    /// It stays hidden until it is clear whether it or the function is at fault.
    Held {
        code: String,
    },
}

impl Fate {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Refused => "refused",
            Self::Resent => "resent",
            Self::Retried { .. } => "retried",
            Self::DeadLettered { .. } => "dead_lettered",
            Self::Held { .. } => "held",
        }
    }

    /// Why it failed.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Retried { code, .. } | Self::DeadLettered { code } | Self::Held { code } => Some(code),
            Self::Done | Self::Refused | Self::Resent => None,
        }
    }

    pub fn delay_seconds(&self) -> Option<u64> {
        match self {
            Self::Retried { delay, .. } => Some(delay.as_secs_f64().round() as u64),
            _ => None,
        }
    }
}

/// By message id. A call in which every message is done adds none, as that is what its outcome says.
pub type Fates = Vec<(Arc<str>, Fate)>;
