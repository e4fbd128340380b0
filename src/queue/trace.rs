//! Finds the trace context that a message's producer left in it.

use std::collections::BTreeMap;

use opentelemetry::trace::SpanContext;

use super::{Attribute, Message, sns};
use crate::trace_context::{from_w3c, from_xray};

/// Where OpenTelemetry's X-Ray propagator writes.
const XRAY_ATTRIBUTE: &str = "X-Amzn-Trace-Id";

/// AWS's services set `AWSTraceHeader` unasked, often as not sampled, so what the producer wrote itself comes first.
pub fn context_of(message: &Message) -> Option<SpanContext> {
    in_attributes(&message.message_attributes)
        .or_else(|| in_envelope(message))
        .or_else(|| from_xray(message.attributes.get("AWSTraceHeader")?))
}

fn in_attributes(attributes: &BTreeMap<String, Attribute>) -> Option<SpanContext> {
    let text = |name| attributes.get(name)?.string_value.as_deref();
    let w3c = text("traceparent").and_then(|parent| from_w3c(parent, text("tracestate")));
    w3c.or_else(|| from_xray(text(XRAY_ATTRIBUTE)?))
}

fn in_envelope(message: &Message) -> Option<SpanContext> {
    // Searching is much cheaper than parsing, and most bodies are no envelope with attributes.
    memchr::memmem::find(message.body.as_json().as_bytes(), b"MessageAttributes")?;
    in_attributes(&sns::attributes(message)?)
}
