//! Exports spans over OTLP, if OpenTelemetry's own variables ask for that.

use std::time::Duration;

use opentelemetry::trace::{Link, SpanKind, TraceContextExt, TraceId, TraceState, TracerProvider};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Config, SamplingResult, SdkTracer, SdkTracerProvider, ShouldSample};
use tracing::{info, warn};

use super::span_queue::SpanQueue;

/// A span of a larger batch has links and events for this many of its messages.
pub const MOST_MESSAGES_IN_SPAN: usize = 1000;

/// How long the last spans may delay the end of the process.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

const NAME: &str = env!("CARGO_PKG_NAME");

/// It has no provider while tracing is off.
pub struct Traces(Option<SdkTracerProvider>);

impl Traces {
    /// A setting that is wrong switches tracing off, and leaves delivery alone.
    pub fn from_env() -> Self {
        if !is_switched_on(|name| std::env::var(name).ok().filter(|value| !value.is_empty())) {
            return Self(None);
        }
        let exporter = match opentelemetry_otlp::SpanExporter::builder().build() {
            Ok(exporter) => exporter,
            Err(error) => {
                warn!("tracing is off; correct the OTEL_EXPORTER_OTLP variables. Cause: {error}");
                return Self(None);
            }
        };
        info!("exporting traces");
        let provider = SdkTracerProvider::builder()
            .with_span_processor(SpanQueue::new(exporter))
            .with_sampler(FollowLinks(Config::default().sampler))
            .with_max_links_per_span(MOST_MESSAGES_IN_SPAN as u32)
            .with_max_events_per_span(MOST_MESSAGES_IN_SPAN as u32)
            .with_resource(resource());
        Self(Some(provider.build()))
    }

    pub fn tracer(&self) -> Option<SdkTracer> {
        let scope = InstrumentationScope::builder(NAME).with_version(env!("CARGO_PKG_VERSION")).build();
        Some(self.0.as_ref()?.tracer_with_scope(scope))
    }

    /// Sends the spans that still wait, and ends the export.
    pub async fn flush(self) {
        if let Some(provider) = self.0 {
            // An export over gRPC needs this thread's runtime to go on.
            drop(tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_DEADLINE)).await);
        }
    }
}

fn is_switched_on(variable: impl Fn(&str) -> Option<String>) -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp")),
        None => variable("OTEL_EXPORTER_OTLP_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")).is_some(),
    }
}

fn resource() -> Resource {
    let from_env = Resource::builder().build();
    match from_env.get(&"service.name".into()) {
        Some(name) if !name.as_str().starts_with("unknown_service") => from_env,
        _ => Resource::builder().with_service_name(NAME).build(),
    }
}

/// A batch has no parent, so the configured sampler is shown one of its producers as that, a sampled one if there is any.
#[derive(Clone, Debug)]
struct FollowLinks(Box<dyn ShouldSample>);

impl ShouldSample for FollowLinks {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace_id: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let has_parent = parent.is_some_and(Context::has_active_span);
        match links.iter().find(|link| link.span_context.is_sampled()).or(links.first()) {
            Some(link) if !has_parent => {
                let producer = Context::new().with_remote_span_context(link.span_context.clone());
                let result = self.0.should_sample(Some(&producer), trace_id, name, kind, attributes, links);
                SamplingResult { trace_state: TraceState::NONE, ..result }
            }
            _ => self.0.should_sample(parent, trace_id, name, kind, attributes, links),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_or_the_exporter_switches_it_on_and_either_switch_turns_it_off() {
        let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector:4318");
        for (variables, expected) in [
            (&[][..], false),
            (&[endpoint], true),
            (&[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://collector:4318/v1/traces")], true),
            (&[("OTEL_TRACES_EXPORTER", "console, otlp")], true),
            (&[endpoint, ("OTEL_TRACES_EXPORTER", "none")], false),
            (&[endpoint, ("OTEL_SDK_DISABLED", "TRUE")], false),
        ] {
            let variable = |name: &str| variables.iter().find(|each| each.0 == name).map(|each| each.1.to_owned());
            assert_eq!(is_switched_on(variable), expected, "{variables:?}");
        }
    }
}
