//! The catalogue of the controller's metrics.

use prometheus::{Gauge, GaugeVec, Histogram, IntCounterVec};

use super::Metrics;

#[derive(Clone)]
pub struct ControllerMetrics {
    pub is_leader: Gauge,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: Histogram,
    pub writes: IntCounterVec,
    pub ready: GaugeVec,
    pub degraded: GaugeVec,
    pub function_replicas: GaugeVec,
    pub function_ready_replicas: GaugeVec,
}

impl ControllerMetrics {
    #[rustfmt::skip]
    pub fn new(new: &Metrics) -> prometheus::Result<Self> {
        let by_binding = &["namespace", "binding", "reason"];
        let by_function = &["namespace", "binding", "deployment", "sized_by"];
        Ok(Self {
            is_leader: new.gauge("controller_leader", "1 in the replica that holds the lease.")?,
            reconciles: new.counters("controller_reconciles_total", "Passes over a binding.", &["result"])?,
            reconcile_seconds: new.durations("controller_reconcile_duration_seconds", "How long a pass takes.")?,
            writes: new.counters("controller_writes_total", "Writes to the API server, the lease aside.", &["kind"])?,
            ready: new.gauges("binding_ready", "1 if the binding is Ready, else 0.", by_binding)?,
            degraded: new.gauges("binding_degraded", "1 if the binding is Degraded, else 0.", by_binding)?,
            function_replicas: new.gauges("function_replicas", "The pods that target.scale asks for, and why.", by_function)?,
            function_ready_replicas: new.gauges("function_ready_replicas", "The function's pods that are ready.", &by_function[..3])?,
        })
    }

    pub fn forget_bindings(&self) {
        self.ready.reset();
        self.degraded.reset();
        self.function_replicas.reset();
        self.function_ready_replicas.reset();
    }
}
