//! One pass over one workload: observe, plan, apply, and whatever came of that, write each binding's status.

use std::collections::HashMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::apply::{Applied, Error};
use super::cache::Cache;
use super::caches::{Caches, Watched, Workload};
use super::functions::Functions;
use super::observe::{Observed, ObservedBinding};
use super::plan::status::{self, PodView};
use super::plan::{self, Kind, Now, Plan, PollerDefaults, RECHECK};
use super::pod_reader::Readings;
use super::work_queue::WorkQueue;
use crate::api::status::QueueBindingStatus;
use crate::backoff::Curve;
use crate::report::{Problem, Reason};
use crate::scaling::Replicas;
use crate::telemetry::ControllerMetrics;

/// The least time between two status writes that change only figures.
const FIGURES_EVERY: Duration = Duration::from_secs(10);

/// A large pool's statuses are written over several passes, so that they hold up no edit.
const STATUS_WRITES_IN_A_PASS: usize = 48;
const STATUS_WRITES_AT_ONCE: usize = 8;

const RETRIES: Curve = Curve { first: Duration::from_millis(500), factor: 2, most: RECHECK };

/// One failed write is part of normal life, and shows in no status.
const FAILURES_TO_REPORT: u32 = 2;

pub struct Context {
    pub client: Client,
    pub caches: Caches,
    /// The bindings of every watched namespace, not only of this scope.
    pub all_bindings: Vec<Cache<Watched>>,
    pub readings: Readings,
    pub defaults: PollerDefaults,
    pub metrics: ControllerMetrics,
    /// Losing one costs only some needless writes.
    pub memos: Mutex<HashMap<Workload, Memo>>,
    pub workloads: WorkQueue<Workload>,
    pub functions: Functions,
}

#[derive(Default)]
pub struct Memo {
    applied: HashMap<Kind, Option<Applied>>,
    replicas: Option<Replicas>,
    /// The last status written, by binding uid. Just after a write, it is newer than the cached binding's.
    statuses: HashMap<String, (QueueBindingStatus, Instant)>,
    failures: u32,
}

struct StatusChange<'a> {
    binding: &'a Watched,
    previous: QueueBindingStatus,
    status: QueueBindingStatus,
    /// How long it must wait before it is written.
    wait: Duration,
}

impl Context {
    /// Gives the time after which the workload needs another pass, unless nothing is left of it.
    pub async fn reconcile(&self, workload: &Workload) -> Option<Duration> {
        let mut memo = self.memos.lock().remove(workload).unwrap_or_default();
        let now = Now { wall: Timestamp::now(), steady: Instant::now() };
        let observed = self.observe(workload);
        let plan = plan::plan(&observed, &self.defaults, &mut memo.replicas, now);
        let applied = self.apply(workload, &plan.writes, &mut memo.applied).await;

        let failure = match &applied {
            Err(Error::Stalled(problem)) => Some(problem.clone()),
            Err(error) if memo.failures + 1 >= FAILURES_TO_REPORT => Some(Problem::new(
                Reason::ApplyRefused,
                format!("cannot write the objects of {}: {error}", workload.name),
            )),
            _ => None,
        };
        let changes = status_changes(&observed, &plan, failure.as_ref(), &memo, now);
        let published = self.publish(changes, &mut memo).await;

        let stall = failure.map(|_| RECHECK);
        let result = applied
            .or_else(|error| if matches!(error, Error::Stalled(_)) { Ok(()) } else { Err(error) })
            .and(published);
        self.metrics.reconcile_seconds.observe(now.steady.elapsed().as_secs_f64());
        self.metrics.reconciles.with_label_values(&[if result.is_ok() { "ok" } else { "error" }]).inc();
        memo.failures = if result.is_ok() { 0 } else { memo.failures.saturating_add(1) };
        let again_after = match result {
            Ok(next_write) => [plan.again_after, stall, next_write].into_iter().flatten().min(),
            Err(error) => {
                warn!(namespace = workload.namespace, workload = workload.name, %error, "cannot reconcile; will retry");
                Some(RETRIES.pause(memo.failures - 1, &mut fastrand::Rng::new()))
            }
        };
        if again_after.is_some() {
            memo.statuses.retain(|uid, _| {
                observed.bindings.iter().any(|binding| binding.watched.meta().uid.as_ref() == Some(uid))
            });
            self.memos.lock().insert(workload.clone(), memo);
        }
        again_after
    }

    /// Writes the changes that are due. Gives the time until the next is.
    async fn publish(&self, mut changes: Vec<StatusChange<'_>>, memo: &mut Memo) -> Result<Option<Duration>, Error> {
        changes.sort_by_key(|change| (change.wait, !status::is_news(&change.previous, &change.status)));
        let due = changes.iter().take_while(|change| change.wait.is_zero()).count().min(STATUS_WRITES_IN_A_PASS);
        let mut result = Ok(changes.get(due).map(|change| change.wait));
        let mut writes = stream::iter(changes.into_iter().take(due))
            .map(|change| self.publish_one(change))
            .buffer_unordered(STATUS_WRITES_AT_ONCE);
        while let Some(written) = writes.next().await {
            match written {
                Ok(change) => drop(
                    memo.statuses.insert(change.binding.uid().unwrap_or_default(), (change.status, Instant::now())),
                ),
                Err(error) => result = Err(error),
            }
        }
        result
    }

    async fn publish_one<'a>(&self, change: StatusChange<'a>) -> Result<StatusChange<'a>, Error> {
        self.write_status(change.binding, &change.status).await?;
        for (condition, is_warning) in status::announcements(&change.previous, &change.status) {
            self.announce(change.binding, &condition.reason, &condition.message, is_warning).await;
        }
        Ok(change)
    }
}

/// `failure` is why the plan could not be applied.
fn status_changes<'a>(
    observed: &'a Observed,
    plan: &Plan,
    failure: Option<&Problem>,
    memo: &Memo,
    now: Now,
) -> Vec<StatusChange<'a>> {
    let whole_second = Timestamp::from_second(now.wall.as_second()).unwrap_or_default();
    let mut changes = Vec::new();
    for (ObservedBinding { watched: binding, scaling, .. }, rollout) in observed.bindings.iter().zip(&plan.rollouts) {
        let written = binding.uid().and_then(|uid| memo.statuses.get(&uid));
        let written = written.filter(|(_, at)| binding.0.is_err() || now.steady < *at + FIGURES_EVERY);
        let stored = || binding.0.as_ref().ok()?.status.clone();
        let previous = written.map(|(status, _)| status.clone()).or_else(stored).unwrap_or_default();
        let rollout = rollout.as_ref().and_then(|rollout| failure.map_or(Ok(rollout), Err));
        let pods = PodView::all(&observed.pods, &binding.name_any());
        let mut status = status::status(binding.meta().generation, rollout, &pods, &previous, whole_second);
        status.function = scaling.as_ref().map_or_else(|| previous.function.clone(), |verdict| verdict.status.clone());
        let throttled = written.filter(|_| !status::is_news(&previous, &status));
        let wait = throttled.map(|(_, at)| *at + FIGURES_EVERY - now.steady).unwrap_or_default();
        if status != previous {
            changes.push(StatusChange { binding, previous, status, wait });
        }
    }
    changes
}
