//! The headers that differ from call to call: identity, deadline, trace, and `format: Message`'s.
//!
//! Their text comes from whoever can send to the queue. It is escaped or left out, never refused:
//! no attribute may forge a header, or make its message undeliverable.

use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::trace::SpanContext;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::queue::Message;
use crate::trace_context;

/// Many servers refuse a request with more than 8 KiB of headers, or more than 100 of them.
const ATTRIBUTE_BYTES: usize = 4096;
const MAX_ATTRIBUTES: usize = 32;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

pub fn add_call(headers: &mut HeaderMap, id: uuid::Uuid, deadline: SystemTime) {
    set(headers, "x-request-id", id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
    let milliseconds = deadline.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    headers.insert("x-sqs-bridge-deadline-ms", milliseconds.into());
}

/// Makes the call's own span the function's parent.
pub fn add_span(headers: &mut HeaderMap, span: &SpanContext) {
    set(headers, "traceparent", &trace_context::to_w3c(span));
    set(headers, "x-amzn-trace-id", &trace_context::to_xray(span));
    let state = span.trace_state().header();
    if !state.is_empty() {
        set(headers, "tracestate", &state);
    }
}

/// With tracing off, a call with this one message passes its producer's context on.
pub fn add_trace(headers: &mut HeaderMap, message: &Message) {
    let is_usable = |text: &&String| text.len() <= trace_context::MAX_BYTES && is_plain(text);
    let attribute = |name| message.message_attributes.get(name)?.string_value.as_ref().filter(is_usable);
    if let Some(trace) = message.attributes.get("AWSTraceHeader").filter(is_usable) {
        set(headers, "x-amzn-trace-id", trace);
    }
    if let Some(parent) = attribute("traceparent") {
        set(headers, "traceparent", parent);
        attribute("tracestate").inspect(|state| set(headers, "tracestate", state));
    }
}

/// The headers of Elastic Beanstalk's worker daemon.
pub fn add_sqsd(headers: &mut HeaderMap, message: &Message, queue_name: &str) {
    set(headers, "x-aws-sqsd-msgid", &message.message_id);
    set(headers, "x-aws-sqsd-queue", queue_name);
    headers.insert("x-aws-sqsd-receive-count", message.receive_count().into());
    message.attributes.get("SenderId").inspect(|sender| set(headers, "x-aws-sqsd-sender-id", sender));
    let first = message.attributes.get("ApproximateFirstReceiveTimestamp").and_then(|text| text.parse().ok());
    if let Some(time) = first.and_then(|milliseconds| k8s_openapi::jiff::Timestamp::from_millisecond(milliseconds).ok())
    {
        set(headers, "x-aws-sqsd-first-received-at", &format!("{time:.0}"));
    }

    let (mut room, mut added) = (ATTRIBUTE_BYTES, 0);
    for (name, attribute) in &message.message_attributes {
        let text = attribute.string_value.as_deref().or(attribute.binary_value.as_deref()).unwrap_or_default();
        if let Ok(name) = HeaderName::try_from(format!("x-aws-sqsd-attr-{name}"))
            && let Some(value) = (text.len() <= room && added < MAX_ATTRIBUTES).then(|| value(text)).flatten()
            && let Some(left) = room.checked_sub(name.as_str().len() + value.len())
        {
            headers.append(name, value);
            (room, added) = (left, added + 1);
        }
    }
    if added < message.message_attributes.len() {
        headers.insert("x-sqs-bridge-omitted-attributes", (message.message_attributes.len() - added).into());
    }
}

fn set(headers: &mut HeaderMap, name: &'static str, text: &str) {
    headers.extend(value(text).map(|value| (HeaderName::from_static(name), value)));
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|c| (b' '..=b'~').contains(&c)) && text.trim() == text
}

/// Printable ASCII passes as it is; any other text is percent-encoded as a whole.
fn value(text: &str) -> Option<HeaderValue> {
    if is_plain(text) { text.try_into().ok() } else { utf8_percent_encode(text, ESCAPED).to_string().try_into().ok() }
}
