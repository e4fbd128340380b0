//! One pass over one binding: observe, apply its children, write its status.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::Action;
use kube::{Client, Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::apply::{Applied, Error};
use super::cache::Cache;
use super::caches::{self, Caches, Watched};
use super::children::{Children, PollerDefaults};
use super::pod_reader::Readings;
use super::service;
use super::status::{self, PodView, Rollout};
use crate::api::QueueBinding;
use crate::api::names::{self, PORT_ANNOTATION};
use crate::api::status::QueueBindingStatus;
use crate::report::{Problem, Reason};
use crate::scaling::Replicas;
use crate::settings::Destination;
use crate::settings::Settings;
use crate::telemetry::ControllerMetrics;

/// The least time between two status writes that change only figures.
const FIGURES_EVERY: Duration = Duration::from_secs(10);

/// For changes that trigger nothing: in an unwatched object that stalls a binding, in who else reads
/// a filtered queue, and idle pods' time to go.
const RECHECK: Duration = Duration::from_secs(15);

/// In case a change was missed.
const RESYNC: Duration = Duration::from_mins(5);

pub struct Context {
    pub client: Client,
    pub caches: Caches,
    /// Those of the other watched namespaces too.
    pub all_bindings: Vec<Cache<Watched>>,
    pub readings: Readings,
    pub defaults: PollerDefaults,
    pub metrics: ControllerMetrics,
    /// By binding uid. Losing it costs only one needless write.
    pub memos: Mutex<HashMap<String, Memo>>,
}

#[derive(Clone, Default)]
pub struct Memo {
    service_account: Option<Applied>,
    role_binding: Option<Applied>,
    deployment: Option<Applied>,
    replicas: Option<Replicas>,
    /// Newer than the cached binding's status, just after a write.
    status: Option<(QueueBindingStatus, Instant)>,
    failures: u32,
}

pub async fn reconcile(watched: Arc<Watched>, context: Arc<Context>) -> Result<Action, Error> {
    let (Some(uid), None) = (watched.uid(), &watched.meta().deletion_timestamp) else {
        return Ok(Action::await_change());
    };
    let mut memo = context.memos.lock().get(&uid).cloned().unwrap_or_default();
    let started = Instant::now();
    let result = context.reconcile(&watched, &mut memo).await;
    context.metrics.reconcile_seconds.observe(started.elapsed().as_secs_f64());
    context.metrics.reconciles.with_label_values(&[if result.is_ok() { "ok" } else { "error" }]).inc();
    memo.failures = if result.is_ok() { 0 } else { memo.failures.saturating_add(1) };
    context.memos.lock().insert(uid, memo);
    result
}

#[expect(clippy::needless_pass_by_value, reason = "kube sets the signature")]
pub fn retry(watched: Arc<Watched>, error: &Error, context: Arc<Context>) -> Action {
    warn!(namespace = watched.namespace(), binding = watched.name_any(), %error, "cannot reconcile; will retry");
    let failures = watched.uid().and_then(|uid| Some(context.memos.lock().get(&uid)?.failures)).unwrap_or_default();
    Action::requeue(Duration::from_millis(500 << failures.min(6)))
}

impl Context {
    /// Runs for ever. With no finalizer, no reconcile tells of a deletion.
    pub async fn forget_deleted(&self) {
        loop {
            sleep(RESYNC).await;
            let present: HashSet<_> =
                self.caches.bindings.store.state().iter().filter_map(|binding| binding.uid()).collect();
            self.memos.lock().retain(|uid, _| present.contains(uid));
        }
    }

    async fn reconcile(&self, watched: &Watched, memo: &mut Memo) -> Result<Action, Error> {
        let pods = self.pods_of(watched);
        let rollout = match self.roll_out(watched, &pods, memo).await {
            Ok(rollout) => Ok(rollout),
            Err(Error::Stalled(problem)) => Err(problem),
            Err(error) => return Err(error),
        };
        let written = memo.status.as_ref().filter(|(_, at)| watched.0.is_err() || at.elapsed() < FIGURES_EVERY);
        let stored = || watched.0.as_ref().ok()?.status.clone();
        let previous = written.map(|(status, _)| status.clone()).or_else(stored).unwrap_or_default();
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        let status = status::status(watched.meta().generation, rollout.as_ref(), &pods, &previous, now);

        let is_news = status::is_news(&previous, &status);
        let next_write = written.map(|(_, at)| FIGURES_EVERY.saturating_sub(at.elapsed())).unwrap_or_default();
        if status != previous && !is_news && !next_write.is_zero() {
            return Ok(Action::requeue(next_write));
        }
        if status != previous {
            self.write_status(watched, &status).await?;
            for (condition, is_warning) in status::announcements(&previous, &status) {
                self.announce(watched, condition, is_warning).await;
            }
            memo.status = Some((status, Instant::now()));
        }
        let is_at_rest = rollout.is_ok_and(|rollout| !rollout.needs_recheck);
        Ok(Action::requeue(if is_at_rest { RESYNC } else { RECHECK }))
    }

    /// An invalid spec stalls before anything is written, so what runs keeps running.
    async fn roll_out(&self, watched: &Watched, pods: &[PodView], memo: &mut Memo) -> Result<Rollout, Error> {
        let invalid =
            |error: &dyn std::error::Error| Error::Stalled(Problem::new(Reason::InvalidSpec, error.to_string()));
        let binding = watched.0.as_ref().map_err(|error| invalid(error))?;
        let settings = Settings::check(&binding.spec).map_err(|error| invalid(&error))?;
        let namespace = binding.namespace().unwrap_or_default();
        let child_name = names::child_name(&binding.name_any());
        let deployment = self.caches.deployments.get(&namespace, &child_name);

        let (port, has_no_endpoints) = match &settings.target.destination {
            Destination::Url(_) => (Ok(None), false),
            Destination::Service(wanted) => {
                let service = self.caches.services.get(&namespace, &wanted.name);
                let port = service::port(wanted, settings.target.routing, service.as_deref()).map(Some);
                let slices = self.caches.slices.find(&caches::key(watched, &wanted.name), usize::MAX);
                (port, service.is_some_and(|service| service::has_no_endpoints(&service, &slices)))
            }
        };
        // A Service that is being replaced is no reason to replace the pollers too.
        let last_port = || serde_json::from_str(deployment.as_ref()?.annotations().get(PORT_ANNOTATION)?).ok();
        let service_port = port.clone().unwrap_or_else(|_| last_port());

        let children = Children { binding, settings: &settings, service_port, defaults: &self.defaults };
        if let Some(account) = children.service_account() {
            self.apply(&self.caches.service_accounts, &account, &mut memo.service_account).await?;
        }
        let role_bindings = &self.caches.role_bindings;
        if children.reads_endpoints() || role_bindings.get(&namespace, &child_name).is_some() {
            let all_pods = self.caches.pods.find(&caches::key(watched, &child_name), usize::MAX);
            self.apply(role_bindings, &children.role_binding(&all_pods), &mut memo.role_binding).await?;
        }
        let replicas = replicas(binding, &settings, pods, memo);
        let (desired, revision) = children.deployment(replicas);
        self.apply(&self.caches.deployments, &desired, &mut memo.deployment).await?;
        Ok(Rollout {
            revision,
            replicas,
            needs_recheck: replicas > settings.capacity.shares.fewest_pods || !settings.filters.is_empty(),
            shared_queue: self.shared_queue(watched, &settings),
            is_suspended: settings.suspend,
            has_no_endpoints,
            service_account_name: children.service_account_name(),
            target_problem: port.err(),
            pods_refused: deployment.as_deref().and_then(status::why_no_pods),
        })
    }

    fn pods_of(&self, watched: &Watched) -> Vec<PodView> {
        let key = caches::key(watched, &names::child_name(&watched.name_any()));
        let readings = self.readings.lock();
        let mut pods = self.caches.pods.find(&key, usize::MAX);
        pods.retain(|pod| {
            let has_ended = pod
                .status
                .as_ref()
                .is_some_and(|status| matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")));
            !has_ended && pod.metadata.deletion_timestamp.is_none()
        });
        pods.iter().map(|pod| PodView::new(pod, pod.uid().and_then(|uid| readings.get(&uid).cloned()))).collect()
    }

    /// Only a binding with filters deletes what it does not want, so that is the one to be warned.
    fn shared_queue(&self, watched: &Watched, settings: &Settings) -> Option<Problem> {
        if settings.filters.is_empty() || settings.suspend {
            return None;
        }
        let mut readers = self.all_bindings.iter().flat_map(|cache| cache.find(&settings.queue.arn(), 2));
        let other = readers.find(|other| other.meta().uid != watched.meta().uid)?;
        // Another namespace's names are not for this one's users to see.
        let is_neighbour = other.meta().namespace == watched.meta().namespace;
        Some(Problem::shared_queue(&if is_neighbour { other.name_any() } else { "of another namespace".into() }))
    }
}

fn replicas(binding: &QueueBinding, settings: &Settings, pods: &[PodView], memo: &mut Memo) -> u32 {
    if settings.suspend {
        return 1;
    }
    // After a restart, the count that status shows is held as if it had just been needed.
    let (now, known) = (Instant::now(), binding.status.as_ref().and_then(|status| status.replicas));
    let replicas = memo.replicas.get_or_insert_with(|| Replicas::new(known.unwrap_or(0).unsigned_abs(), now));
    let read = pods.iter().filter(|pod| pod.reading.is_some());
    let demands: Vec<_> = read.map(|pod| pod.report().map(|report| report.demand)).collect();
    replicas.update(settings.capacity.shares, &demands, now)
}
