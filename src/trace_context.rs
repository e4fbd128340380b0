//! The two text forms of a trace context: W3C's `traceparent` and X-Ray's header.

use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::propagation::TraceContextPropagator;

/// Longer values come from no real tracer, and could make a server refuse the call.
pub const MAX_BYTES: usize = 512;

const W3C_LENGTH: usize = 55;

pub fn from_w3c(parent: &str, state: Option<&str>) -> Option<SpanContext> {
    struct Fields<'a> {
        parent: &'a str,
        state: Option<&'a str>,
    }

    impl Extractor for Fields<'_> {
        fn get(&self, key: &str) -> Option<&str> {
            let value = if key == "traceparent" { Some(self.parent) } else { self.state };
            value.filter(|value| value.len() <= MAX_BYTES)
        }

        fn keys(&self) -> Vec<&str> {
            vec!["traceparent", "tracestate"]
        }
    }

    // The propagator would take a field that has lost some of its digits for another id.
    if parent.len() < W3C_LENGTH {
        return None;
    }
    let context = TraceContextPropagator::new().extract(&Fields { parent, state });
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

pub fn to_w3c(context: &SpanContext) -> String {
    format!("00-{}-{}-0{}", context.trace_id(), context.span_id(), u8::from(context.is_sampled()))
}

/// A header that leaves the sampling open counts as sampled.
pub fn from_xray(header: &str) -> Option<SpanContext> {
    let field = |name| header.split(';').find_map(|field| field.trim().strip_prefix(name));
    let (time, random) =
        field("Root=1-")?.split_once('-').filter(|(time, random)| (time.len(), random.len()) == (8, 24))?;
    let trace = u128::from_str_radix(&[time, random].concat(), 16).ok()?;
    // A service such as API Gateway starts a trace with no span. A context needs one, so the trace's id stands in.
    let span = field("Parent=").map_or(Some(SpanId::from(trace as u64)), |id| SpanId::from_hex(id).ok())?;
    let flags = TraceFlags::default().with_sampled(field("Sampled=") != Some("0"));
    Some(SpanContext::new(TraceId::from(trace), span, flags, true, TraceState::NONE)).filter(SpanContext::is_valid)
}

pub fn to_xray(context: &SpanContext) -> String {
    let trace = context.trace_id().to_string();
    let (time, random) = trace.split_at(8);
    format!("Root=1-{time}-{random};Parent={};Sampled={}", context.span_id(), u8::from(context.is_sampled()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const W3C: &str = "00-5759e988bd862e3fe1be46a994272793-03995c3f42cd8ad8-01";
    const XRAY: &str = "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=03995c3f42cd8ad8;Sampled=1";

    #[test]
    fn each_form_converts_to_the_other() {
        assert_eq!(to_xray(&from_w3c(W3C, None).unwrap()), XRAY);
        assert_eq!(to_w3c(&from_xray(&format!("Self=1-0-0; {XRAY};Lineage=a:1")).unwrap()), W3C);
        assert!(!from_xray(&XRAY.replace("Sampled=1", "Sampled=0")).unwrap().is_sampled());
        assert!(to_w3c(&from_xray(&XRAY[..40]).unwrap()).starts_with(&W3C[..36]));
    }

    #[test]
    fn damaged_text_is_no_context() {
        let zeros = format!("Root=1-{}-{}", "0".repeat(8), "0".repeat(24));
        for text in ["", "Root=1", "Root=1-é-é", &zeros, &XRAY.replace("03995", "xxxxx"), &W3C[1..]] {
            assert!(from_xray(text).is_none() && from_w3c(text, Some(text)).is_none(), "{text}");
        }
    }
}
