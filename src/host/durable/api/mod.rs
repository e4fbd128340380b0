//! Lambda's API for durable executions. Each listener serves the parts that its callers may use.

pub mod callbacks;
pub mod checkpoints;
pub mod executions;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::Value;

use super::mail::Rejection;
use crate::host::invocation::refuse;

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let invalid = |message| refuse(StatusCode::BAD_REQUEST, "InvalidParameterValueException", message);
        let failed = |message| refuse(StatusCode::INTERNAL_SERVER_ERROR, "ServiceException", message);
        match &self {
            // The SDKs match these very words.
            Self::StaleToken => invalid("Invalid checkpoint token"),
            Self::Invalid(message) => invalid(message),
            Self::NameTaken => invalid("an execution of this name has another input"),
            Self::NotFound => refuse(
                StatusCode::NOT_FOUND,
                "ResourceNotFoundException",
                "this function has no such execution or callback; check the id, and that its retention is not over",
            ),
            Self::CallbackClosed => refuse(
                StatusCode::BAD_REQUEST,
                "CallbackTimeoutException",
                "the callback has timed out, or has been answered",
            ),
            Self::Busy => {
                refuse(StatusCode::TOO_MANY_REQUESTS, "TooManyRequestsException", "the host is busy; try again")
            }
            Self::StoreFailed => failed("the checkpoint store fails; see the host's log"),
            Self::Unreadable(message) => failed(message),
        }
    }
}

/// An error object that may be left out.
fn error_in(body: &[u8]) -> Result<Option<Value>, Rejection> {
    if body.is_empty() {
        return Ok(None);
    }
    let invalid = || Rejection::Invalid("the body must be a JSON object with ErrorType and ErrorMessage".into());
    let error = serde_json::from_slice::<Value>(body).ok().filter(Value::is_object).ok_or_else(invalid)?;
    let is_text = |name: &str| error.get(name).is_none_or(Value::is_string);
    if ["ErrorType", "ErrorMessage", "ErrorData"].into_iter().all(is_text) { Ok(Some(error)) } else { Err(invalid()) }
}
