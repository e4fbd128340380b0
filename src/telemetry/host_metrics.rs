//! The catalogue of the metrics of `sqs-bridge host`.

use prometheus::{Gauge, Histogram, IntCounter, IntCounterVec};

use super::Metrics;

#[derive(Clone)]
pub struct HostMetrics {
    pub calls: IntCounterVec,
    pub invocation_seconds: Histogram,
    pub workers: Gauge,
    pub busy_workers: Gauge,
    pub restarts: IntCounterVec,
    pub open_executions: Gauge,
    pub executions: IntCounterVec,
    pub dead_letters: IntCounterVec,
    pub step_retries: IntCounter,
    pub replays: IntCounterVec,
    /// The series go when the last clone of this does.
    _scope: Metrics,
}

impl HostMetrics {
    #[rustfmt::skip]
    pub fn new(metrics: &Metrics, function: &str) -> prometheus::Result<Self> {
        let new = metrics.labelled(&[("function", function)]);
        let counters = |name, help, label, values: &[&str]| {
            let counters = new.counters(name, help, &[label])?;
            // Prometheus misses the first rise of a series that does not start at zero.
            values.iter().for_each(|value| drop(counters.with_label_values(&[value])));
            prometheus::Result::Ok(counters)
        };
        Ok(Self {
            calls: counters("host_calls_total", "Calls that were ok, failed or were refused.", "result", &["ok", "failed", "refused"])?,
            invocation_seconds: new.durations("host_invocation_duration_seconds", "How long the handler runs.")?,
            workers: new.gauge("host_workers", "Workers that have started.")?,
            busy_workers: new.gauge("host_busy_workers", "Workers in an invocation.")?,
            restarts: counters("host_worker_restarts_total", "Workers that were replaced.", "cause", &["start", "timeout", "exit"])?,
            open_executions: new.gauge("host_open_executions", "Durable executions that run or wait.")?,
            executions: counters("host_executions_total", "Durable executions, by how they ended here.", "result", &["succeeded", "failed"])?,
            dead_letters: counters("host_dead_letters_total", "Messages of failed executions that were sent, or unsent at a try.", "result", &["sent", "unsent"])?,
            step_retries: new.counter("host_step_retries_total", "Steps that were scheduled to run again.")?,
            replays: new.counters("host_replays_total", "Invocations after a wait, a crash or a redelivery.", &["cause"])?,
            _scope: new,
        })
    }
}
