//! Gathers all that a plan for one function depends on.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::ListParams;
use kube::core::Selector;
use kube::{Api, Resource, ResourceExt};
use tokio::time::timeout;

use super::Function;
use crate::controller::API_DEADLINE;
use crate::controller::apply::Error;
use crate::controller::caches::{Watched, Workload};
use crate::controller::observe::ObservedPod;
use crate::controller::reconcile::Context;
use crate::report::{PodUse, Problem, Reason};
use crate::scaling::function::Reading;
use crate::settings::Scale;

pub struct ObservedFunction {
    pub name: String,
    pub deployment: Option<Arc<Deployment>>,
    /// The kind and name of another object that scales it.
    pub rival: Option<String>,
    /// The bindings that name the function in their spec, or whose status says that they did.
    pub bindings: Vec<ScalingBinding>,
}

pub struct ScalingBinding {
    pub watched: Arc<Watched>,
    /// The binding's `target.scale`. It is absent if the spec no longer asks for this function to be scaled.
    pub scale: Option<Scale>,
    pub service: Option<Arc<Service>>,
    pub reading: Reading,
    /// How the function's pods are used, from each poller that can tell them apart.
    pub pod_uses: Vec<PollerUse>,
}

pub struct PollerUse {
    pub pods: PodUse,
    /// A poller that drains is not told which pods are about to go.
    pub is_draining: bool,
}

impl ObservedFunction {
    pub fn replicas(&self) -> u32 {
        let replicas = self.deployment.as_ref().and_then(|deployment| deployment.spec.as_ref()?.replicas);
        replicas.unwrap_or_default().unsigned_abs()
    }
}

impl Context {
    pub(super) fn observe_function(&self, function: &Function) -> ObservedFunction {
        let (caches, key) = (&self.caches, function.key());
        let by_keda =
            caches.scaled_objects.find(&key, 1).pop().map(|rival| format!("ScaledObject {}", rival.name_any()));
        let by_hpa =
            caches.autoscalers.find(&key, 1).pop().map(|rival| format!("HorizontalPodAutoscaler {}", rival.name_any()));
        let mut bindings = caches.bindings.find(&key, usize::MAX);
        bindings.retain(|binding| binding.meta().deletion_timestamp.is_none());
        ObservedFunction {
            name: function.deployment.clone(),
            deployment: caches.functions.get(&function.namespace, &function.deployment),
            rival: by_keda.or(by_hpa),
            bindings: bindings.into_iter().map(|binding| self.observe_scaling(binding, function)).collect(),
        }
    }

    fn observe_scaling(&self, watched: Arc<Watched>, function: &Function) -> ScalingBinding {
        let spec = watched.0.as_ref().ok().map(|binding| &binding.spec);
        let scale =
            spec.and_then(|spec| Scale::check(spec).ok()?).filter(|scale| scale.deployment == function.deployment);
        let service =
            spec.and_then(|spec| self.caches.services.get(&function.namespace, &spec.target.service.as_ref()?.name));
        let mut pollers = self.pods(&Workload::of_binding(&watched).key());
        // Until a binding that has moved has left its old pod, calls may be open there.
        let left = self.pods_elsewhere(&watched, &Workload::of_binding(&watched));
        let is_incomplete = pollers.iter().all(ObservedPod::is_draining);
        pollers.extend(left.into_iter().filter(|pod| pod.reports().any(|report| report.name == watched.name_any())));
        let mut binding = ScalingBinding {
            watched,
            scale,
            service,
            reading: Reading { is_incomplete, ..Reading::default() },
            pod_uses: Vec::new(),
        };
        pollers.iter().for_each(|poller| binding.take_in(poller, function));
        binding
    }

    /// They are not watched, as that would mean watching every pod of the cluster.
    pub(super) async fn list_pods(&self, observed: &ObservedFunction) -> Result<Vec<Pod>, Error> {
        let Some((deployment, spec)) = observed.deployment.as_ref().and_then(|each| Some((each, each.spec.as_ref()?)))
        else {
            return Ok(Vec::new());
        };
        let unusable =
            |error| Error::Stalled(Problem::new(Reason::ScaleRefused, format!("its selector is unusable: {error}")));
        let parameters =
            ListParams::default().labels_from(&Selector::try_from(spec.selector.clone()).map_err(unusable)?);
        let api = Api::<Pod>::namespaced(self.client.clone(), &deployment.namespace().unwrap_or_default());
        Ok(timeout(API_DEADLINE, api.list(&parameters)).await??.items)
    }
}

impl ScalingBinding {
    fn take_in(&mut self, poller: &ObservedPod, function: &Function) {
        let (name, mut has_reported) = (self.watched.name_any(), false);
        for report in poller.reports().filter(|report| report.name == name) {
            let Some(load) = report.load.as_ref().filter(|load| load.deployment == function.deployment) else {
                continue;
            };
            has_reported |= !report.is_leaving;
            self.reading.loads.push(load.clone());
            self.reading.events_per_second += report.events_per_second;
            let is_draining = report.is_leaving || poller.is_draining();
            self.pod_uses.extend(load.pods.clone().map(|pods| PollerUse { pods, is_draining }));
        }
        let is_unreadable = matches!(poller.reading, Some(Err(_)));
        self.reading.has_failed |= is_unreadable && !poller.is_draining();
        self.reading.is_incomplete |= is_unreadable || (!has_reported && !poller.is_draining());
    }
}
