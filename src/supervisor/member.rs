//! One poller's task, and the channels to and from it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use opentelemetry_sdk::trace::SdkTracer;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span, error, error_span, info};

use crate::backoff::Curve;
use crate::poller::{MemoryBudget, Poller, Setup};
use crate::queue::{QueueAddress, SqsQueue};
use crate::report::{Claim, Problem, Reason, Report};
use crate::settings::manifest::Binding;
use crate::target::HttpTarget;
use crate::telemetry::{BindingLevel, BindingMetrics};

/// A poller that panics on a message would spend that message's tries as fast as it is restarted.
const RESTARTS: Curve = Curve { first: Duration::from_secs(1), factor: 2, most: Duration::from_mins(1) };

type RealSetup = Setup<SqsQueue, HttpTarget>;

pub struct Member {
    poller: Arc<Poller<SqsQueue, HttpTarget>>,
    setup: watch::Sender<Arc<RealSetup>>,
    taken: watch::Sender<Claim>,
    is_leaving: bool,
    span: Span,
    log_level: BindingLevel,
    /// The poller's task, once it is started.
    task: Option<(CancellationToken, AbortOnDropHandle<()>)>,
}

impl Member {
    pub fn new(setup: RealSetup, memory: MemoryBudget, metrics: BindingMetrics, tracer: Option<SdkTracer>) -> Self {
        let Binding { namespace, name, settings } = &setup.binding;
        // At the highest level, so that every line names its binding.
        let span = error_span!("poller", namespace, binding = name);
        let log_level = BindingLevel::default();
        log_level.set(settings.log_level);
        let reports = watch::Sender::new(starting(&setup, "the poller is starting"));
        let (setup, taken) = (watch::Sender::new(Arc::new(setup)), watch::Sender::new(Claim::NONE));
        let seed = fastrand::u64(..);
        let poller =
            Poller { setup: setup.subscribe(), taken: taken.subscribe(), memory, metrics, reports, tracer, seed };
        Self { poller: poller.into(), setup, taken, is_leaving: false, span, log_level, task: None }
    }

    /// Does nothing if it has started already. It drains when `stop` is cancelled, or when it leaves.
    pub fn start(&mut self, stop: &CancellationToken) {
        if self.task.is_some() {
            return;
        }
        let (poller, stop) = (self.poller.clone(), stop.child_token());
        let own_stop = stop.clone();
        let run = async move {
            info!(queue = poller.setup.borrow().binding.settings.queue.url, "starting");
            let on_panic = || {
                let report = starting(&poller.setup.borrow(), "the poller is restarting after a bug; see its log");
                poller.reports.send_replace(report);
            };
            keep_running(|| poller.run(stop.clone()), on_panic, &stop).await;
        };
        let run = self.log_level.clone().apply_to(run).instrument(self.span.clone());
        self.task = Some((own_stop, AbortOnDropHandle::new(tokio::spawn(run))));
    }

    pub fn edit(&self, setup: RealSetup) {
        self.span.in_scope(|| info!("taking on new settings"));
        self.log_level.set(setup.binding.settings.log_level);
        // The controller reads a pod often while it shows this, and so soon sees the edit take effect.
        let problem = Problem::new(Reason::Starting, "the poller is taking on new settings");
        self.poller.reports.send_modify(|report| report.not_ready = Some(problem));
        self.setup.send_replace(setup.into());
    }

    pub fn leave(&mut self) {
        self.is_leaving = true;
        self.task.iter().for_each(|(stop, _)| stop.cancel());
    }

    pub fn set_taken(&self, taken: Claim) {
        self.taken.send_replace(taken);
    }

    pub async fn ended(&mut self) {
        if let Some((_, task)) = &mut self.task {
            drop(task.await);
        }
    }

    pub fn has_started(&self) -> bool {
        self.task.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.task.as_ref().map_or(self.is_leaving, |(_, task)| task.is_finished())
    }

    /// The claim that a successor must respect. Until this poller has begun to drain, it may be using everything.
    pub fn claim_as_predecessor(&self) -> Claim {
        Some(self.poller.reports.borrow().claim.clone()).filter(|claim| !claim.is_active).unwrap_or(Claim::ALL)
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn is_named(&self, namespace: &str, name: &str) -> bool {
        let binding = &self.setup.borrow().binding;
        binding.name == name && binding.namespace == namespace
    }

    pub fn reads(&self, queue: &QueueAddress) -> bool {
        self.setup.borrow().binding.settings.queue == *queue
    }

    pub fn queue_name(&self) -> String {
        self.setup.borrow().binding.settings.queue.name.clone()
    }

    pub fn setup(&self) -> Arc<RealSetup> {
        self.setup.borrow().clone()
    }

    pub fn metrics(&self) -> BindingMetrics {
        self.poller.metrics.clone()
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.poller.reports.subscribe()
    }
}

fn starting(Setup { binding, version, .. }: &RealSetup, why: &str) -> Report {
    Report {
        namespace: binding.namespace.clone(),
        name: binding.name.clone(),
        version: version.clone(),
        not_ready: Some(Problem::new(Reason::Starting, why)),
        claim: Claim { is_active: true, ..Claim::NONE },
        ..Report::default()
    }
}

/// A panic ends one poller and no other. Its messages return to the queue, as after a kill.
async fn keep_running<F: Future<Output = ()>>(run: impl Fn() -> F, on_panic: impl Fn(), stop: &CancellationToken) {
    let mut panics = 0;
    while AssertUnwindSafe(run()).catch_unwind().await.is_err() {
        error!("the poller has panicked, and will be restarted; please report this bug");
        on_panic();
        let pause = RESTARTS.pause(panics, &mut fastrand::Rng::new());
        if stop.run_until_cancelled(sleep(pause)).await.is_none() {
            return;
        }
        panics += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_poller_that_panics_is_restarted_after_growing_pauses() {
        let (panics, start) = (Cell::new(0), Instant::now());
        let run = || async { assert!(panics.get() == 3, "a bug") };
        keep_running(run, || panics.set(panics.get() + 1), &CancellationToken::new()).await;
        assert_eq!(panics.get(), 3);
        assert!((5..=7).contains(&start.elapsed().as_secs()));
    }
}
