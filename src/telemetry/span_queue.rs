//! Bounds the memory of the spans that wait for the collector.
//!
//! The SDK's queue counts spans, but ours differ a thousandfold in size. So they are weighed by their messages.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, Span, SpanData, SpanExporter, SpanProcessor};
use prometheus::IntCounter;
use tracing::{info, warn};

/// One unit is a message's link and event, or about half a kilobyte.
const MOST_WEIGHT: usize = 16_384;
const WEIGHT_OF_SPAN: usize = 3;

/// Small and frequent, so that a healthy collector keeps the queue far from full.
const SPANS_IN_EXPORT: usize = 128;
const EXPORT_EVERY: Duration = Duration::from_secs(1);

pub(super) static DROPPED_SPANS: LazyLock<IntCounter> = LazyLock::new(|| {
    IntCounter::new("sqs_bridge_spans_dropped_total", "Spans that the collector did not take in time.")
        .expect("the name is valid")
});

fn weight(span: &SpanData) -> usize {
    let trace_states: usize = span.links.iter().map(|link| link.span_context.trace_state().into_iter().count()).sum();
    WEIGHT_OF_SPAN + span.events.len() + trace_states
}

#[derive(Debug)]
pub struct SpanQueue {
    batches: BatchSpanProcessor,
    waiting: Arc<AtomicUsize>,
}

impl SpanQueue {
    pub fn new(exporter: impl SpanExporter + 'static) -> Self {
        let waiting = Arc::new(AtomicUsize::new(0));
        // The SDK's queue must never be the first to fill, as it would drop a span whose weight is still counted.
        let config = BatchConfigBuilder::default()
            .with_max_queue_size(MOST_WEIGHT / WEIGHT_OF_SPAN)
            .with_max_export_batch_size(SPANS_IN_EXPORT)
            .with_scheduled_delay(EXPORT_EVERY);
        let exporter = Exporter { exporter, waiting: waiting.clone(), is_failing: AtomicBool::new(false) };
        Self { batches: BatchSpanProcessor::builder(exporter).with_batch_config(config.build()).build(), waiting }
    }
}

impl SpanProcessor for SpanQueue {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        let weight = weight(&span);
        match self
            .waiting
            .try_update(Relaxed, Relaxed, |waiting| Some(waiting + weight).filter(|sum| *sum <= MOST_WEIGHT))
        {
            Ok(_) => self.batches.on_end(span),
            Err(_) => DROPPED_SPANS.inc(),
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.batches.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.batches.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.batches.set_resource(resource);
    }
}

#[derive(Debug)]
struct Exporter<E> {
    exporter: E,
    waiting: Arc<AtomicUsize>,
    is_failing: AtomicBool,
}

impl<E: SpanExporter> SpanExporter for Exporter<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (spans, weight) = (batch.len() as u64, batch.iter().map(weight).sum());
        let result = self.exporter.export(batch).await;
        self.waiting.fetch_sub(weight, Relaxed);
        DROPPED_SPANS.inc_by(if result.is_err() { spans } else { 0 });
        match (&result, self.is_failing.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                warn!("spans are being dropped; check the collector and its address. Cause: {error}");
            }
            (Ok(()), true) => info!("the collector takes spans again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use opentelemetry::trace::{Span as _, Tracer, TracerProvider};
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use parking_lot::Mutex;

    use super::*;

    /// It takes no span until the gate's sender is dropped, and then counts them.
    #[derive(Debug)]
    struct Stuck(Mutex<mpsc::Receiver<()>>, Arc<AtomicUsize>);

    impl SpanExporter for Stuck {
        async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
            self.0.lock().recv().ok();
            self.1.fetch_add(batch.len(), Relaxed);
            Ok(())
        }
    }

    #[test]
    fn spans_past_the_weight_are_dropped_and_there_is_room_again_after_an_export() {
        let ((gate, closed), exported) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
        let queue = SpanQueue::new(Stuck(closed.into(), exported.clone()));
        let provider = SdkTracerProvider::builder().with_span_processor(queue).build();
        let end_spans = |count| {
            for mut span in (0..count).map(|_| provider.tracer("test").start("call")) {
                (0..128 - WEIGHT_OF_SPAN).for_each(|_| span.add_event("message", Vec::new()));
            }
        };
        end_spans(500);
        drop(gate);
        provider.force_flush().unwrap();
        assert_eq!(exported.load(Relaxed), MOST_WEIGHT / 128);
        end_spans(1);
        provider.force_flush().unwrap();
        assert_eq!(exported.load(Relaxed), MOST_WEIGHT / 128 + 1);
    }
}
