//! The catalogue of a binding's metrics. Names are CloudWatch's where it has one, in Prometheus form.

use prometheus::{Gauge, Histogram, IntCounter, IntCounterVec};

use super::metrics::{Metrics, Reading};
use crate::queue::Operation;
use crate::report::LimitedBy;
use crate::report::Reason;
use crate::settings::manifest::Binding;

/// Why a message that was sent to the function is not done. The first is for those that its reply lists.
const FAILURES: [&str; 6] =
    ["ItemFailed", "TargetFailing", "TargetTimeout", "BadReply", "TargetRefusing", "TargetUnreachable"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeleteReason {
    Processed,
    Filtered,
    DeadLettered,
}

#[derive(Clone)]
pub struct BindingMetrics {
    pub received: IntCounter,
    pub empty_receives: IntCounter,
    pub invoked: IntCounter,
    failed: IntCounterVec,
    pub filtered_out: IntCounter,
    /// The counters are in the order of [`DeleteReason`], so that counting costs no lookup.
    deleted: [IntCounter; 3],
    pub call_seconds: Histogram,
    pub end_to_end_seconds: Histogram,
    /// The counters are in the order of [`Operation`].
    sqs_calls: [IntCounter; 5],
    sqs_errors: IntCounterVec,
    payloads: IntCounterVec,
    pub payload_bytes: IntCounter,
    s3_errors: IntCounterVec,
    pub oldest_seconds: Gauge,
    pub retention_seconds: Reading,
    pub held_messages: Gauge,
    pub held_failures: Gauge,
    pub visible: Reading,
    pub not_visible: Reading,
    pub delayed: Reading,
    pub dead_letters: Reading,
    pub pollers: Gauge,
    pub minimum_pollers: Gauge,
    pub maximum_pollers: Gauge,
    pub eps_per_poller: Reading,
    pub open_calls: Gauge,
    pub slots: Gauge,
    pub wanted_calls: Gauge,
    pub backlog_calls: Gauge,
    /// The gauges are in the order of [`LimitedBy`].
    limited_by: [Gauge; LimitedBy::ALL.len()],
    /// The series go when the last clone of this does.
    _scope: Metrics,
}

impl BindingMetrics {
    #[rustfmt::skip]
    pub fn new(metrics: &Metrics, binding: &Binding) -> prometheus::Result<Self> {
        let Binding { namespace, name, settings } = binding;
        let new = metrics.labelled(&[("namespace", namespace), ("binding", name), ("queue", &settings.queue.name)]);
        let deleted = new.counters("number_of_messages_deleted_total", "Deletes that SQS confirmed.", &["reason"])?;
        let failed = new.counters("failed_invoke_events_total", "Messages that the function failed or refused.", &["reason"])?;
        let sqs_calls = new.counters("sqs_calls_total", "Calls to SQS, which are what it bills.", &["operation"])?;
        let sqs_errors = new.counters("sqs_errors_total", "Calls to SQS that failed.", &["operation", "reason"])?;
        let limited_by = new.gauges("limited_by", "1 for what holds throughput back.", &["cause"])?;
        // Prometheus misses the first rise of a series that does not start at zero.
        FAILURES.into_iter().for_each(|reason| drop(failed.with_label_values(&[reason])));
        Ok(Self {
            received: new.counter("number_of_messages_received_total", "Messages received, repeats included.")?,
            empty_receives: new.counter("number_of_empty_receives_total", "Receives that returned no message.")?,
            invoked: new.counter("invoked_events_total", "Messages sent to the function, retries included.")?,
            failed,
            sqs_calls: Operation::ALL.map(|operation| sqs_calls.with_label_values(&[operation.action()])),
            sqs_errors,
            filtered_out: new.counter("filtered_out_events_total", "Messages that matched no filter.")?,
            deleted: ["processed", "filtered", "dead_lettered"].map(|reason| deleted.with_label_values(&[reason])),
            call_seconds: new.durations("call_duration_seconds", "How long calls take, refusals aside.")?,
            end_to_end_seconds: new.durations("end_to_end_seconds", "From a processed message's send to its delete.")?,
            payloads: new.counters("payloads_total", "Payloads in S3 that were read, streamed, deleted, left or undeliverable.", &["result"])?,
            payload_bytes: new.counter("payload_bytes_total", "The size of the payloads that were read or streamed.")?,
            s3_errors: new.counters("s3_errors_total", "Calls to S3 that failed, and cost no try.", &["reason"])?,
            oldest_seconds: new.gauge("approximate_age_of_oldest_message_seconds", "The queue has a message at least this old.")?,
            retention_seconds: new.reading("message_retention_seconds", "The age at which SQS drops a message.")?,
            held_messages: new.gauge("held_messages", "Messages received, and not yet deleted or given back.")?,
            held_failures: new.gauge("held_failures", "Failed messages that are kept hidden, to save tries.")?,
            visible: new.reading("approximate_number_of_messages_visible", "Messages waiting in the queue.")?,
            not_visible: new.reading("approximate_number_of_messages_not_visible", "Messages in flight.")?,
            delayed: new.reading("approximate_number_of_messages_delayed", "Messages that their sender delayed.")?,
            dead_letters: new.reading("dead_letters_waiting", "Messages in the dead-letter queue.")?,
            pollers: new.gauge("provisioned_pollers", "Pollers in this pod.")?,
            minimum_pollers: new.gauge("minimum_pollers", "The fewest pollers over all pods.")?,
            maximum_pollers: new.gauge("maximum_pollers", "The most pollers over all pods.")?,
            eps_per_poller: new.reading("events_per_second_per_poller", "Lambda's formula, on measured values.")?,
            open_calls: new.gauge("concurrency", "Calls open.")?,
            slots: new.gauge("concurrency_limit", "Calls that may be open.")?,
            wanted_calls: new.gauge("wanted_concurrency", "Calls open, and calls that held messages wait for.")?,
            backlog_calls: new.gauge("backlog_concurrency", "Further calls that would drain the backlog in a minute.")?,
            limited_by: LimitedBy::ALL.map(|cause| limited_by.with_label_values(&[format!("{cause:?}")])),
            _scope: new,
        })
    }

    pub fn deleted(&self, reason: DeleteReason) -> &IntCounter {
        &self.deleted[reason as usize]
    }

    /// Counts failed messages. With no `reason`, they are those that the reply listed.
    pub fn count_failures(&self, reason: Option<Reason>, messages: usize) {
        if messages > 0 {
            let label = reason.map_or(FAILURES[0].into(), |reason| reason.to_string());
            self.failed.with_label_values(&[label]).inc_by(messages as u64);
        }
    }

    pub fn failures(&self) -> u64 {
        FAILURES.into_iter().map(|reason| self.failed.with_label_values(&[reason]).get()).sum()
    }

    pub fn count_sqs_call(&self, operation: Operation, error: Option<Reason>) {
        self.sqs_calls[operation as usize].inc();
        if let Some(reason) = error {
            self.sqs_errors.with_label_values(&[operation.action(), &reason.to_string()]).inc();
        }
    }

    pub fn count_payloads(&self, result: &str, count: usize) {
        self.payloads.with_label_values(&[result]).inc_by(count as u64);
    }

    pub fn count_s3_error(&self, reason: Reason) {
        self.s3_errors.with_label_values(&[reason.to_string()]).inc();
    }

    pub fn set_limited_by(&self, current: Option<LimitedBy>) {
        for cause in LimitedBy::ALL {
            self.limited_by[cause as usize].set(f64::from(current == Some(cause)));
        }
    }
}
