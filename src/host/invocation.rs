//! What a handler is given, and what comes of it.

use axum::Json;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use serde_json::json;
use tokio::time::Instant;

/// Lambda's limit on an event, and on a result.
pub const MAX_PAYLOAD_BYTES: usize = (6 << 20) + 100;

pub const EXECUTION_NAME: &str = "x-amz-durable-execution-name";

/// Tells an error of the call, after which the execution goes on, from the execution's own.
pub const EXECUTION_STATUS: &str = "x-sqs-bridge-execution-status";

#[derive(Clone)]
pub struct Invocation {
    pub request_id: uuid::Uuid,
    pub payload: Bytes,
    pub deadline: Instant,
    pub trace: Option<HeaderValue>,
    /// The caller's context, as JSON.
    pub client_context: Option<HeaderValue>,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Result(Bytes),
    /// An error object, as JSON.
    Error(Bytes),
    /// The handler did not get it, so it is safe to send again.
    Busy,
    /// The handler did not get it either, for a reason other than busy workers.
    Unavailable(String),
    /// An asynchronous start is stored.
    Accepted,
    /// An execution of the chosen name has another input.
    NameTaken,
}

pub struct Reply {
    pub answer: Answer,
    pub execution_arn: Option<String>,
    pub execution_status: Option<&'static str>,
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        Self { answer, execution_arn: None, execution_status: None }
    }
}

/// An error in the form that AWS's SDKs read.
pub fn refuse(status: StatusCode, kind: &'static str, message: &str) -> Response {
    (status, [("x-amzn-errortype", kind)], Json(json!({"errorType": kind, "message": message}))).into_response()
}

impl Answer {
    pub fn too_large() -> Self {
        Self::error("Function.ResponseSizeTooLarge", "the result is over 6 MiB; return less")
    }

    pub fn error(kind: &str, message: &str) -> Self {
        Self::Error(json!({"errorType": kind, "errorMessage": message}).to_string().into())
    }
}
