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
    pub step_retries: IntCounter,
    pub replays: IntCounterVec,
}

impl HostMetrics {
    #[rustfmt::skip]
    pub fn new(new: &Metrics) -> prometheus::Result<Self> {
        Ok(Self {
            calls: new.counters("host_calls_total", "Calls that were ok, failed or were refused.", &["result"])?,
            invocation_seconds: new.durations("host_invocation_duration_seconds", "How long the handler runs.")?,
            workers: new.gauge("host_workers", "Workers that have started.")?,
            busy_workers: new.gauge("host_busy_workers", "Workers in an invocation.")?,
            restarts: new.counters("host_worker_restarts_total", "Workers that were replaced.", &["cause"])?,
            open_executions: new.gauge("host_open_executions", "Durable executions that run or wait.")?,
            executions: new.counters("host_executions_total", "Those that succeeded, failed, timed out or moved.", &["result"])?,
            step_retries: new.counter("host_step_retries_total", "Steps that were scheduled to run again.")?,
            replays: new.counters("host_replays_total", "Invocations after a wait, a crash or a redelivery.", &["cause"])?,
        })
    }
}
