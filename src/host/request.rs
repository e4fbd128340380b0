//! Reads what the headers of a call ask for.

use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use opentelemetry::trace::SpanContext;
use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use super::LONGEST_CALL;
use super::durable::{self, Wishes};
use super::invocation::{EXECUTION_NAME, Invocation};
use crate::target::host_protocol::{DEAD_LETTER_QUEUE, reports_failures};
use crate::trace_context;

pub fn wishes(headers: &HeaderMap) -> Result<Wishes, &'static str> {
    let name = headers
        .get(EXECUTION_NAME)
        .map(|name| name.to_str().ok().filter(|name| durable::is_name(name)).map(Into::into));
    let queue = headers.get(DEAD_LETTER_QUEUE).map(|queue| serde_json::from_slice(queue.as_bytes()));
    Ok(Wishes {
        name: name
            .map(|name| name.ok_or("an execution's name must have 1 to 64 letters, digits, - and _"))
            .transpose()?,
        dead_letter_queue: queue.transpose().map_err(|_| "the header with the dead-letter queue is malformed")?,
        reports_failures: reports_failures(headers),
    })
}

/// The invocation that a request asks for, unless its deadline has passed.
pub fn invocation(headers: &HeaderMap, payload: Bytes) -> Option<Invocation> {
    let text = |name| headers.get(name)?.to_str().ok();
    let time_left = match text("x-sqs-bridge-deadline-ms").and_then(|text| text.parse().ok()) {
        Some(deadline) => Duration::from_millis(deadline).checked_sub(UNIX_EPOCH.elapsed().unwrap_or_default())?,
        None => LONGEST_CALL,
    };
    let parent = text("traceparent").and_then(|parent| trace_context::from_w3c(parent, text("tracestate")));
    let converted = || trace_context::to_xray(parent.as_ref()?).try_into().ok();
    Some(Invocation {
        request_id: text("x-request-id").and_then(|id| id.parse().ok()).unwrap_or_else(Uuid::new_v4),
        payload: if payload.is_empty() { "{}".into() } else { payload },
        deadline: Instant::now() + time_left.min(LONGEST_CALL),
        trace: headers.get("x-amzn-trace-id").cloned().or_else(converted),
        client_context: client_context(text("x-amz-client-context"), parent.as_ref()),
    })
}

/// The Runtime API has no header for W3C's trace context. OpenTelemetry passes that in the client context's `custom`.
fn client_context(header: Option<&str>, parent: Option<&SpanContext>) -> Option<HeaderValue> {
    let decode = |text| serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(text).ok()?).ok();
    let mut context = header.and_then(decode).filter(Value::is_object);
    if let Some(parent) = parent {
        let custom = &mut context.get_or_insert(json!({}))["custom"];
        if !custom.is_object() {
            *custom = json!({});
        }
        custom["traceparent"] = trace_context::to_w3c(parent).into();
        let state = parent.trace_state().header();
        if !state.is_empty() {
            custom["tracestate"] = state.into();
        }
    }
    context?.to_string().try_into().ok()
}
