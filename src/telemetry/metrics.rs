//! The registry, and a short way to declare a metric in it. The catalogues are its neighbours.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, Result, TextEncoder,
};

#[rustfmt::skip]
const SECONDS: &[f64] = &[
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21600.0, 86400.0,
];

/// A metric's name, its own labels and its help text.
pub type Declaration = (String, Vec<String>, String);

#[derive(Clone)]
pub struct Metrics {
    declared: Arc<Mutex<BTreeSet<Declaration>>>,
    registry: Registry,
    labels: HashMap<String, String>,
    scope: Option<Arc<Scope>>,
}

/// Metrics that leave the registry when this is dropped.
struct Scope {
    registry: Registry,
    collectors: Mutex<Vec<Box<dyn Collector>>>,
}

impl Drop for Scope {
    fn drop(&mut self) {
        for collector in self.collectors.get_mut().drain(..) {
            self.registry.unregister(collector).ok();
        }
    }
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let metrics = Self { registry, labels: HashMap::new(), declared: Arc::default(), scope: None };
        metrics.register(super::logs::DROPPED_LINES.clone())?;
        metrics.register(super::span_queue::DROPPED_SPANS.clone())?;
        Ok(metrics)
    }

    /// Prometheus's text format.
    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    /// Every metric that was declared, including those that have no series at the moment.
    pub fn declared(&self) -> BTreeSet<Declaration> {
        self.declared.lock().clone()
    }

    /// The same registry, with these labels on all that is declared through it. Those metrics last as long as its clones.
    pub(super) fn labelled(&self, labels: &[(&str, &str)]) -> Self {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let scope = Scope { registry: self.registry.clone(), collectors: Mutex::default() };
        Self { labels, scope: Some(scope.into()), ..self.clone() }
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

    pub(super) fn durations(&self, name: &str, help: &str) -> Result<Histogram> {
        self.register(Histogram::with_opts(HistogramOpts::from(self.options(name, help)).buckets(SECONDS.into()))?)
    }

    fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).namespace("sqs_bridge").const_labels(self.labels.clone())
    }

    fn register<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        let declare = |desc: &Desc| (desc.fq_name.clone(), desc.variable_labels.clone(), desc.help.clone());
        self.declared.lock().extend(metric.desc().into_iter().map(declare));
        self.registry.register(Box::new(metric.clone()))?;
        if let Some(scope) = &self.scope {
            scope.collectors.lock().push(Box::new(metric.clone()));
        }
        Ok(metric)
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

/// Adds one to a gauge for as long as it lives.
pub struct GaugeGuard(Gauge);

impl GaugeGuard {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
