//! All that can happen to an execution.
//!
//! Changes are stored as they are serialised here, so add fields, and change none.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::operation::{Operation, Status, Time, error_object};
use crate::api::spec::QueueRef;

/// A `host` is the id of the process that owns the execution from then on.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "change", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Change {
    Start {
        host: String,
        start: Start,
    },
    /// It ends any invocation that is open. With `terms`, the execution also becomes asynchronous.
    TakeOver {
        host: String,
        terms: Option<Terms>,
    },
    Invoke {
        request_id: String,
    },
    /// The states that the handler has given to operations, in order.
    Checkpoint {
        operations: Vec<Operation>,
    },
    /// The states that timers, callbacks and other functions have given to them.
    Outside {
        operations: Vec<Operation>,
    },
    /// The invocation is over. With an error, it is to be repeated.
    Return {
        error: Option<Value>,
    },
    End {
        host: String,
        ending: Ending,
    },
    /// The execution's dead letters have been sent.
    Settle,
    /// What came before is no longer an execution.
    Forget,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Start {
    pub id: String,
    /// When it starts, which is also in its entry in the catalog.
    pub at: Time,
    pub input: String,
    pub timeout_seconds: u64,
    pub terms: Terms,
    pub trace: Option<String>,
    pub client_context: Option<String>,
}

/// What the caller has asked for.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    /// No caller waits for it, so the hosts must see it through.
    pub is_async: bool,
    pub dead_letter_queue: Option<QueueRef>,
    /// The binding's `reportBatchItemFailures`.
    pub reports_failures: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Ending {
    pub status: Status,
    pub result: Option<String>,
    pub error: Option<Value>,
}

impl Ending {
    pub fn succeeded(result: Option<String>) -> Self {
        Self { status: Status::Succeeded, result: result.filter(|result| !result.is_empty()), error: None }
    }

    pub fn failed(kind: &str, message: &str) -> Self {
        Self::unsuccessful(Status::Failed, Some(error_object(kind, message)))
    }

    pub fn unsuccessful(status: Status, error: Option<Value>) -> Self {
        Self { status, result: None, error }
    }

    /// The error's type and message.
    pub fn error_type_and_message(&self) -> (&str, &str) {
        let field = |name: &str| self.error.as_ref().and_then(|error| error[name].as_str());
        (field("ErrorType").unwrap_or(self.code()), field("ErrorMessage").unwrap_or_default())
    }

    /// The code that goes into a dead letter.
    pub fn code(&self) -> &'static str {
        match self.status {
            Status::TimedOut => "ExecutionTimedOut",
            Status::Stopped => "ExecutionStopped",
            _ => "ExecutionFailed",
        }
    }
}
