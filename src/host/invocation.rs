//! What a handler is given, and what comes of it.

use bytes::Bytes;
use http::HeaderValue;
use serde_json::json;
use tokio::time::Instant;

/// Lambda's limit on an event, and on a result.
pub const MAX_PAYLOAD_BYTES: usize = (6 << 20) + 100;

#[derive(Clone)]
pub struct Invocation {
    pub request_id: uuid::Uuid,
    pub payload: Bytes,
    pub deadline: Instant,
    pub trace: Option<HeaderValue>,
    /// As JSON.
    pub client_context: Option<HeaderValue>,
}

#[derive(Debug)]
pub enum Answer {
    Result(Bytes),
    /// An error object, as JSON.
    Error(Bytes),
    /// The handler did not get it, so it is safe to send again.
    Busy,
    /// The same, but not for want of a worker.
    Unavailable(&'static str),
}

impl Answer {
    pub fn too_large() -> Self {
        Self::error("Function.ResponseSizeTooLarge", "the result is over 6 MiB; return less")
    }

    pub fn error(kind: &str, message: &str) -> Self {
        Self::Error(json!({"errorType": kind, "errorMessage": message}).to_string().into())
    }
}
