//! What the task of an execution can be asked, and how it answers.

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::time::Instant;
use uuid::Uuid;

use super::core::{Ending, Start, Update};
use super::store::Error;
use crate::host::invocation::Reply;
use crate::host::pool::WorkerPermit;
use crate::telemetry::GaugeGuard;

pub enum Mail {
    /// Starts the execution or resumes it, for a caller who waits for its end.
    Call {
        start: Start,
        is_name_chosen: bool,
        permit: WorkerPermit,
        request_id: Uuid,
        caller: Caller,
    },
    /// From the scheduler, with the right to wait for a worker; or from another host that has changed something.
    Wake(Option<OwnedSemaphorePermit>),
    Request(Request, oneshot::Sender<Result<Value, Rejection>>),
}

pub struct Caller {
    pub reply: oneshot::Sender<Reply>,
    pub deadline: Instant,
    /// Whether the execution is only waiting.
    pub is_waiting: watch::Sender<bool>,
    pub _open: GaugeGuard,
}

pub enum Request {
    /// The answer is the execution's ARN.
    StartAsync {
        start: Start,
        is_name_chosen: bool,
    },
    Checkpoint(Checkpoint),
    Page(Page),
    /// A callback's result. One with no ending is a heartbeat.
    Callback {
        id: String,
        ending: Option<Ending>,
    },
    Stop {
        id: String,
        error: Option<Value>,
    },
    /// This host is gone. Once the answer has come, its entry for the execution may be removed.
    AdoptFrom(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Checkpoint {
    pub checkpoint_token: String,
    pub client_token: Option<String>,
    pub updates: Option<Vec<Update>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page {
    pub checkpoint_token: String,
    pub marker: Option<String>,
    pub max_items: Option<usize>,
}

/// The SDKs end the execution on `Invalid`, and only the invocation on the others.
#[derive(Clone, Debug)]
pub enum Rejection {
    StaleToken,
    Invalid(String),
    NotFound,
    CallbackClosed,
    NameTaken,
    Busy,
    StoreFailed,
    Unreadable(String),
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        tracing::warn!("{error}");
        match error {
            Error::Store(_) => Self::StoreFailed,
            Error::Unreadable(_) => Self::Unreadable(error.to_string()),
        }
    }
}
