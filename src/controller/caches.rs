//! The objects that bindings depend on, and which workload or function each change concerns.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodSpec, PodTemplateSpec, Service, ServiceAccount};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::core::{DeserializeGuard, ObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};

use super::cache::{Cache, Object};
use super::functions::Function;
use super::rivals::{Rival, ScaledObject};
use crate::api::QueueBinding;
use crate::api::names::{self, POLLER_LABEL};
use crate::assignment::{self, Assignments};
use crate::queue::QueueAddress;
use crate::target::Endpoints;

/// A binding that may not parse. The guard keeps one such binding from breaking the watch for all.
pub type Watched = DeserializeGuard<QueueBinding>;
pub type Changes = BoxStream<'static, Concerned>;

/// What a change calls for another look at.
pub enum Concerned {
    Workload(Workload),
    Function(Function),
}

/// A Deployment of pollers, which need not exist. Its other children have the same name.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
}

impl Workload {
    /// The one that the binding's spec asks for.
    pub fn of_binding(binding: &Watched) -> Self {
        let pool = binding.0.as_ref().ok().and_then(|binding| binding.spec.pods.pool.as_deref());
        let name = pool.map_or_else(|| names::child_name(&binding.name_any()), names::pool_child_name);
        Self { namespace: binding.namespace().unwrap_or_default(), name }
    }

    pub fn of_child(child: &impl ResourceExt) -> Option<Self> {
        Some(Self { namespace: child.namespace()?, name: child.labels().get(POLLER_LABEL)?.clone() })
    }

    /// Finds its bindings and its pods.
    pub fn key(&self) -> String {
        format!("workload {}/{}", self.namespace, self.name)
    }
}

/// One namespace, or all of them.
pub struct Scope {
    pub client: Client,
    pub namespace: Option<String>,
}

impl Scope {
    pub fn api<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    fn watch_children<K: Object<Scope = NamespaceResourceScope>>(&self, changes: &mut Vec<Changes>) -> Cache<K> {
        let (cache, changed) = Cache::watch(self.api(), Config::default().labels(POLLER_LABEL));
        let workloads = changed.flat_map(|child: Arc<K>| stream::iter(Workload::of_child(&*child)));
        changes.push(workloads.map(Concerned::Workload).boxed());
        cache
    }

    /// `function` gives the Deployment that an object is about. Only those that some binding names are concerned.
    fn watch_for_functions<K: Object<Scope = NamespaceResourceScope>>(
        &self,
        config: Config,
        function: fn(&K) -> Option<Function>,
        bindings: Cache<Watched>,
        changes: &mut Vec<Changes>,
    ) -> Cache<K> {
        let (cache, changed) = Cache::watch(self.api(), config);
        let named = move |object: Arc<K>| function(&object).filter(|each| !bindings.find(&each.key(), 1).is_empty());
        changes.push(changed.map(named).flat_map(stream::iter).map(Concerned::Function).boxed());
        cache
    }
}

pub struct Caches {
    pub bindings: Cache<Watched>,
    pub deployments: Cache<Deployment>,
    pub service_accounts: Cache<ServiceAccount>,
    pub pods: Cache<Pod>,
    pub services: Cache<Service>,
    pub slices: Cache<EndpointSlice>,
    pub role_bindings: Cache<RoleBinding>,
    pub config_maps: Cache<ConfigMap>,
    pub budgets: Cache<PodDisruptionBudget>,
    /// The Deployments that are not ours.
    pub functions: Cache<Deployment>,
    pub autoscalers: Cache<HorizontalPodAutoscaler>,
    pub scaled_objects: Cache<ScaledObject>,
}

impl Caches {
    /// The caches are fed for as long as the stream is polled.
    pub fn watch(scope: &Scope) -> (Self, Changes) {
        let (bindings, changed_bindings) = Cache::<Watched>::watch(scope.api(), Config::default());
        let (services, changed_services) = Cache::<Service>::watch(scope.api(), Config::default());
        let (slices, changed_slices) = Cache::<EndpointSlice>::watch(scope.api(), Config::default());
        let callers = bindings.clone();
        let service_keys = stream::select(
            changed_services.map(|service| key(&*service, &service.name_any())),
            changed_slices.flat_map(|slice| stream::iter(slice.keys())),
        );
        let changed_callers = service_keys.flat_map(move |key| stream::iter(callers.find(&key, usize::MAX)));
        let concerned = stream::select(changed_bindings, changed_callers);
        let mut changes = vec![concerned.flat_map(|binding| stream::iter(concerned_by(&binding))).boxed()];
        let (all, not_ours) = (Config::default, Config::default().labels(&format!("!{POLLER_LABEL}")));
        let itself = |each: &Deployment| Some(Function { namespace: each.namespace()?, deployment: each.name_any() });
        let caches = Self {
            deployments: scope.watch_children(&mut changes),
            service_accounts: scope.watch_children(&mut changes),
            pods: scope.watch_children(&mut changes),
            role_bindings: scope.watch_children(&mut changes),
            config_maps: scope.watch_children(&mut changes),
            budgets: scope.watch_children(&mut changes),
            functions: scope.watch_for_functions(not_ours, itself, bindings.clone(), &mut changes),
            autoscalers: scope.watch_for_functions(all(), Rival::function, bindings.clone(), &mut changes),
            scaled_objects: scope.watch_for_functions(all(), Rival::function, bindings.clone(), &mut changes),
            bindings,
            services,
            slices,
        };
        (caches, stream::select_all(changes).boxed())
    }

    pub async fn ready(&self) -> anyhow::Result<()> {
        self.bindings.store.wait_until_ready().await?;
        self.deployments.store.wait_until_ready().await?;
        self.service_accounts.store.wait_until_ready().await?;
        self.pods.store.wait_until_ready().await?;
        self.slices.store.wait_until_ready().await?;
        self.role_bindings.store.wait_until_ready().await?;
        self.config_maps.store.wait_until_ready().await?;
        self.budgets.store.wait_until_ready().await?;
        self.functions.store.wait_until_ready().await?;
        self.autoscalers.store.wait_until_ready().await?;
        self.scaled_objects.store.wait_until_ready().await?;
        Ok(self.services.store.wait_until_ready().await?)
    }

    /// All that bindings ask for, and the workloads that they may have left.
    pub fn everything(&self) -> Vec<Concerned> {
        let (bindings, deployments) = (self.bindings.store.state(), self.deployments.store.state());
        let existing = deployments.iter().filter_map(|deployment| Workload::of_child(&**deployment));
        bindings.iter().flat_map(|binding| concerned_by(binding)).chain(existing.map(Concerned::Workload)).collect()
    }
}

fn concerned_by(binding: &Watched) -> Vec<Concerned> {
    let functions = functions(binding).into_iter().flatten().map(Concerned::Function);
    functions.chain([Concerned::Workload(Workload::of_binding(binding))]).collect()
}

/// The function that a binding's spec asks to have scaled, and the one that its status says is.
pub fn functions(watched: &Watched) -> [Option<Function>; 2] {
    let Ok(binding) = &watched.0 else { return [None, None] };
    let asked = binding.spec.target.scale.as_ref().map(|scale| &scale.deployment);
    let shown = binding.status.as_ref().and_then(|status| Some(&status.function.as_ref()?.deployment));
    [asked, shown].map(|name| Some(Function { namespace: binding.namespace()?, deployment: name?.clone() }))
}

pub fn assignments(config_map: &ConfigMap) -> Option<Assignments> {
    serde_json::from_str(config_map.data.as_ref()?.get(assignment::FILE)?).ok()
}

/// Finds the pods of all pools in a namespace.
pub fn pools_key(namespace: &str) -> String {
    format!("pools {namespace}")
}

/// The key for `name` in the namespace of `neighbour`.
pub fn key(neighbour: &impl Resource, name: &str) -> String {
    format!("{}/{name}", neighbour.meta().namespace.as_deref().unwrap_or_default())
}

impl Object for Watched {
    fn trim(&mut self) {
        self.meta_mut().annotations = None;
    }

    /// The Service that it calls, the ARN of the queue that it reads, its workload, and its functions.
    fn keys(&self) -> Vec<String> {
        let workload = Workload::of_binding(self).key();
        let Ok(QueueBinding { spec, .. }) = &self.0 else { return vec![workload] };
        let queue = QueueAddress::parse(&spec.queue).ok().filter(|_| !spec.suspend).map(|queue| queue.arn());
        let service = spec.target.service.iter().map(|service| key(self, &service.name));
        service.chain(queue).chain([workload]).chain(functions(self).iter().flatten().map(Function::key)).collect()
    }
}

impl Object for Deployment {
    fn trim(&mut self) {
        let is_ours = self.labels().contains_key(POLLER_LABEL);
        let Some(DeploymentSpec { replicas, selector, template, .. }) = self.spec.take() else { return };
        let mut spec = DeploymentSpec { replicas, ..DeploymentSpec::default() };
        if !is_ours {
            let metadata = template.metadata.map(|all| ObjectMeta { labels: all.labels, ..ObjectMeta::default() });
            (spec.selector, spec.template) = (selector, PodTemplateSpec { metadata, spec: None });
            (self.metadata.annotations, self.metadata.labels) = (None, None);
        }
        self.spec = Some(spec);
    }
}

impl Object for Pod {
    /// Keeps only the part of the pod's spec that says who the pod is to the API server.
    fn trim(&mut self) {
        self.spec = self.spec.take().map(|spec| PodSpec {
            service_account_name: spec.service_account_name,
            automount_service_account_token: spec.automount_service_account_token,
            ..PodSpec::default()
        });
    }

    /// A pod is found by its workload, and a pool's pod also by [`pools_key`].
    fn keys(&self) -> Vec<String> {
        let Some(workload) = Workload::of_child(self) else { return Vec::new() };
        let pools = names::is_pool(&workload.name).then(|| pools_key(&workload.namespace));
        pools.into_iter().chain([workload.key()]).collect()
    }
}

impl Object for Service {
    fn trim(&mut self) {
        (self.metadata.annotations, self.metadata.labels, self.status) = (None, None, None);
    }
}

impl Object for EndpointSlice {
    /// All that matters is its Service, and whether any of its endpoints is ready.
    fn trim(&mut self) {
        self.endpoints = Vec::from_iter(self.endpoints.iter().any(Endpoints::is_ready).then(Endpoint::default));
        self.labels_mut().retain(|label, _| label == Endpoints::SERVICE_LABEL);
        (self.metadata.annotations, self.metadata.owner_references, self.ports) = (None, None, None);
    }

    /// An EndpointSlice is found by its Service.
    fn keys(&self) -> Vec<String> {
        Vec::from_iter(self.labels().get(Endpoints::SERVICE_LABEL).map(|name| key(self, name)))
    }
}

impl Object for ConfigMap {
    /// The bindings that it assigns.
    fn keys(&self) -> Vec<String> {
        assignments(self).iter().flat_map(|stored| stored.bindings.keys()).map(|name| key(self, name)).collect()
    }
}

impl Object for PodDisruptionBudget {}

impl Object for ServiceAccount {}

impl Object for RoleBinding {}
