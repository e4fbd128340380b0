//! One pass over one binding: observe, apply its children, write its status.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::apply::{self, Applied, Error};
use super::caches::{Caches, Watched};
use super::children::{Children, PollerDefaults};
use super::names::{self, MANAGER, POLLER_LABEL, PORT_ANNOTATION};
use super::pod_reader::Readings;
use super::status::{self, PodView, Rollout};
use super::{API_DEADLINE, service};
use crate::api::settings::Destination;
use crate::api::status::QueueBindingStatus;
use crate::api::{Problem, QueueBinding, Reason, Settings};
use crate::scaling::Replicas;

/// The least time between two status writes that change only figures.
const FIGURES_EVERY: Duration = Duration::from_secs(10);

/// What stalls a binding is often in an object that we do not watch, and idle pods report
/// nothing new when it is time for them to go.
const RECHECK: Duration = Duration::from_secs(15);

/// A watch that restarts does not tell of what was deleted meanwhile.
const RESYNC: Duration = Duration::from_mins(5);

pub struct Context {
    client: Client,
    caches: Caches,
    readings: Readings,
    defaults: PollerDefaults,
    /// By binding uid. Losing it costs only one needless write.
    memos: Mutex<HashMap<String, Memo>>,
}

#[derive(Clone, Default)]
struct Memo {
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
    let result = context.reconcile(&watched, &mut memo).await;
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
    pub fn new(client: Client, caches: Caches, readings: Readings, defaults: PollerDefaults) -> Self {
        Self { client, caches, readings, defaults, memos: Mutex::default() }
    }

    /// Runs for ever. With no finalizer, no reconcile tells of a deletion.
    pub async fn forget_deleted(&self, bindings: &Store<Watched>) {
        loop {
            sleep(RESYNC).await;
            let present: std::collections::HashSet<_> =
                bindings.state().iter().filter_map(|binding| binding.uid()).collect();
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
            if let Some(ready) = status.conditions.first().filter(|_| is_news) {
                info!(
                    namespace = watched.namespace(),
                    binding = watched.name_any(),
                    ready = ready.status,
                    reason = ready.reason
                );
            }
            memo.status = Some((status, Instant::now()));
        }
        let is_at_rest = rollout.is_ok_and(|rollout| !rollout.may_shrink);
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
        let deployment = self.caches.deployments.get(&ObjectRef::new(&child_name).within(&namespace));

        let (port, has_no_endpoints) = match &settings.target.destination {
            Destination::Url(_) => (Ok(None), false),
            Destination::Service(wanted) => {
                let service = self.caches.services.get(&ObjectRef::new(&wanted.name).within(&namespace));
                let port = service::port(wanted, settings.target.routing, service.as_deref()).map(Some);
                (port, service.is_some_and(|service| service::has_no_endpoints(&service, &self.caches.slices.state())))
            }
        };
        // A Service that is being replaced is no reason to replace the pollers too.
        let last_port = || serde_json::from_str(deployment.as_ref()?.annotations().get(PORT_ANNOTATION)?).ok();
        let service_port = port.clone().unwrap_or_else(|_| last_port());

        let children = Children { binding, settings: &settings, service_port, defaults: &self.defaults };
        if let Some(account) = children.service_account() {
            apply::child(&self.client, &self.caches.service_accounts, &account, &mut memo.service_account).await?;
        }
        let role_bindings = &self.caches.role_bindings;
        if children.reads_endpoints() || role_bindings.get(&ObjectRef::new(&child_name).within(&namespace)).is_some() {
            apply::child(&self.client, role_bindings, &children.role_binding(), &mut memo.role_binding).await?;
        }
        let replicas = replicas(binding, &settings, pods, memo);
        let (desired, revision) = children.deployment(replicas);
        apply::child(&self.client, &self.caches.deployments, &desired, &mut memo.deployment).await?;
        Ok(Rollout {
            revision,
            replicas,
            may_shrink: replicas > settings.capacity.shares.fewest_pods,
            is_suspended: settings.suspend,
            has_no_endpoints,
            service_account_name: children.service_account_name(),
            target_problem: port.err(),
            pods_refused: deployment.as_deref().and_then(status::why_no_pods),
        })
    }

    fn pods_of(&self, watched: &Watched) -> Vec<PodView> {
        let name = names::child_name(&watched.name_any());
        let readings = self.readings.lock();
        let mut pods = self.caches.pods.state();
        pods.retain(|pod| {
            let has_ended = pod
                .status
                .as_ref()
                .is_some_and(|status| matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")));
            let is_ours =
                pod.metadata.namespace == watched.meta().namespace && pod.labels().get(POLLER_LABEL) == Some(&name);
            is_ours && !has_ended && pod.metadata.deletion_timestamp.is_none()
        });
        pods.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        pods.iter().map(|pod| PodView::new(pod, pod.uid().and_then(|uid| readings.get(&uid).cloned()))).collect()
    }

    async fn write_status(&self, watched: &Watched, status: &QueueBindingStatus) -> Result<(), Error> {
        let api = Api::<Watched>::namespaced(self.client.clone(), &watched.namespace().unwrap_or_default());
        let patch = json!({
            "apiVersion": QueueBinding::api_version(&()),
            "kind": QueueBinding::kind(&()),
            "metadata": {"uid": watched.uid()},
            "status": status,
        });
        let (name, parameters) = (watched.name_any(), PatchParams::apply(MANAGER).force());
        match timeout(API_DEADLINE, api.patch_status(&name, &parameters, &Patch::Apply(patch))).await? {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            written => Ok(written.map(drop)?),
        }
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
