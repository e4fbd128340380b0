//! The registry, and a short way to declare a metric in it. The catalogues are its neighbours.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, Result, TextEncoder,
};

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    labels: HashMap<String, String>,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        Ok(Self { registry, labels: HashMap::new() })
    }

    /// Prometheus's text format.
    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    /// The same registry, with these labels on all that is declared through it.
    pub(super) fn labelled(&self, labels: &[(&str, &str)]) -> Self {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { registry: self.registry.clone(), labels }
    }

    pub(super) fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.register(IntCounter::with_opts(self.options(name, help))?)
    }

    pub(super) fn gauge(&self, name: &str, help: &str) -> Result<Gauge> {
        self.register(Gauge::with_opts(self.options(name, help))?)
    }

    pub(super) fn counters(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.register(IntCounterVec::new(self.options(name, help), labels)?)
    }

    pub(super) fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.register(GaugeVec::new(self.options(name, help), labels)?)
    }

    /// A gauge that can be unknown.
    pub(super) fn reading(&self, name: &str, help: &str) -> Result<Reading> {
        self.gauges(name, help, &[]).map(Reading)
    }

    pub(super) fn histogram(&self, name: &str, help: &str, buckets: &[f64]) -> Result<Histogram> {
        self.register(Histogram::with_opts(HistogramOpts::from(self.options(name, help)).buckets(buckets.into()))?)
    }

    fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).namespace("sqs_bridge").const_labels(self.labels.clone())
    }

    fn register<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        self.registry.register(Box::new(metric.clone())).map(|()| metric)
    }
}

/// While it is unknown it has no series, so that a failed reading is never taken for zero.
#[derive(Clone)]
pub struct Reading(GaugeVec);

impl Reading {
    pub fn set(&self, value: Option<f64>) {
        match value {
            Some(value) => self.0.with_label_values::<&str>(&[]).set(value),
            None => self.0.reset(),
        }
    }
}
