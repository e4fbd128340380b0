//! The metric catalogue. Names are CloudWatch's, in Prometheus form.

use prometheus::{IntCounter, IntCounterVec, Opts, Registry, TextEncoder};

use crate::api::manifest::Binding;

const BINDING_LABELS: [&str; 3] = ["namespace", "binding", "queue"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeleteReason {
    Processed,
    Filtered,
}

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    received: IntCounterVec,
    empty_receives: IntCounterVec,
    deleted: IntCounterVec,
    invoked: IntCounterVec,
    failed: IntCounterVec,
    filtered_out: IntCounterVec,
}

/// One binding's series, looked up once so that counting costs no hashing.
#[derive(Clone)]
pub struct BindingMetrics {
    pub received: IntCounter,
    pub empty_receives: IntCounter,
    pub invoked: IntCounter,
    pub failed: IntCounter,
    pub filtered_out: IntCounter,
    processed: IntCounter,
    filtered: IntCounter,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let counter = |name: &str, help: &str, more_labels: &[&str]| {
            let labels = [&BINDING_LABELS, more_labels].concat();
            let counter = IntCounterVec::new(Opts::new(name, help).namespace("sqs_bridge"), &labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        Ok(Self {
            received: counter("number_of_messages_received_total", "Messages received, repeats included.", &[])?,
            empty_receives: counter("number_of_empty_receives_total", "Receives that returned no message.", &[])?,
            deleted: counter("number_of_messages_deleted_total", "Deletes that SQS confirmed.", &["reason"])?,
            invoked: counter("invoked_events_total", "Messages sent to the function, retries included.", &[])?,
            failed: counter("failed_invoke_events_total", "Messages that the function failed or refused.", &[])?,
            filtered_out: counter("filtered_out_events_total", "Messages that matched no filter.", &[])?,
            registry,
        })
    }

    pub fn of(&self, binding: &Binding) -> BindingMetrics {
        let labels = [binding.namespace.as_str(), &binding.name, &binding.settings.queue.name];
        let deleted = |reason| self.deleted.with_label_values(&[&labels[..], &[reason]].concat());
        BindingMetrics {
            received: self.received.with_label_values(&labels),
            empty_receives: self.empty_receives.with_label_values(&labels),
            invoked: self.invoked.with_label_values(&labels),
            failed: self.failed.with_label_values(&labels),
            filtered_out: self.filtered_out.with_label_values(&labels),
            processed: deleted("processed"),
            filtered: deleted("filtered"),
        }
    }

    /// Prometheus's text format.
    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

impl BindingMetrics {
    pub fn deleted(&self, reason: DeleteReason) -> &IntCounter {
        match reason {
            DeleteReason::Processed => &self.processed,
            DeleteReason::Filtered => &self.filtered,
        }
    }
}
