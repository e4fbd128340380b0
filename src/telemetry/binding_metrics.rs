//! The catalogue of a binding's metrics. Names are CloudWatch's where it has one, in Prometheus form.

use prometheus::{Gauge, GaugeVec, Histogram, IntCounter};

use super::metrics::{Metrics, Reading};
use crate::api::manifest::Binding;
use crate::api::report::LimitedBy;

#[rustfmt::skip]
const SECONDS: &[f64] = &[
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21600.0, 86400.0,
];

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
    pub failed: IntCounter,
    pub filtered_out: IntCounter,
    /// In the order of [`DeleteReason`], so that counting costs no lookup.
    deleted: [IntCounter; 3],
    pub call_seconds: Histogram,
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
    limited_by: GaugeVec,
}

impl BindingMetrics {
    #[rustfmt::skip]
    pub fn new(metrics: &Metrics, binding: &Binding) -> prometheus::Result<Self> {
        let Binding { namespace, name, settings } = binding;
        let new = metrics.labelled(&[("namespace", namespace), ("binding", name), ("queue", &settings.queue.name)]);
        let deleted = new.counters("number_of_messages_deleted_total", "Deletes that SQS confirmed.", &["reason"])?;
        Ok(Self {
            received: new.counter("number_of_messages_received_total", "Messages received, repeats included.")?,
            empty_receives: new.counter("number_of_empty_receives_total", "Receives that returned no message.")?,
            invoked: new.counter("invoked_events_total", "Messages sent to the function, retries included.")?,
            failed: new.counter("failed_invoke_events_total", "Messages that the function failed or refused.")?,
            filtered_out: new.counter("filtered_out_events_total", "Messages that matched no filter.")?,
            deleted: ["processed", "filtered", "dead_lettered"].map(|reason| deleted.with_label_values(&[reason])),
            call_seconds: new.histogram("call_duration_seconds", "How long calls take, refusals aside.", SECONDS)?,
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
            limited_by: new.gauges("limited_by", "1 for what holds throughput back.", &["cause"])?,
        })
    }

    pub fn deleted(&self, reason: DeleteReason) -> &IntCounter {
        &self.deleted[reason as usize]
    }

    pub fn set_limited_by(&self, current: Option<LimitedBy>) {
        for cause in LimitedBy::ALL {
            self.limited_by.with_label_values(&[format!("{cause:?}")]).set(f64::from(current == Some(cause)));
        }
    }
}
