//! The objects that bindings depend on, and which binding each change concerns.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, PodSpec, Service, ServiceAccount};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};

use super::cache::{Cache, Object};
use crate::api::QueueBinding;
use crate::api::names::{BINDING_ANNOTATION, POLLER_LABEL};
use crate::queue::QueueAddress;
use crate::target::Endpoints;

/// Guarded, so that one binding that does not parse cannot break the watch for all.
pub type Watched = DeserializeGuard<QueueBinding>;
pub type BindingRef = ObjectRef<Watched>;
pub type Changes = BoxStream<'static, BindingRef>;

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
        changes.push(changed.flat_map(|child: Arc<K>| stream::iter(binding_of(&*child))).boxed());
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
        let mut changes = vec![concerned.map(|binding| ObjectRef::from_obj(&*binding)).boxed()];
        let caches = Self {
            deployments: scope.watch_children(&mut changes),
            service_accounts: scope.watch_children(&mut changes),
            pods: scope.watch_children(&mut changes),
            role_bindings: scope.watch_children(&mut changes),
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
        Ok(self.services.store.wait_until_ready().await?)
    }
}

pub fn binding_of(child: &impl ResourceExt) -> Option<BindingRef> {
    Some(ObjectRef::new(child.annotations().get(BINDING_ANNOTATION)?).within(&child.namespace()?))
}

/// The key for `name` in the namespace of `neighbour`.
pub fn key(neighbour: &impl Resource, name: &str) -> String {
    format!("{}/{name}", neighbour.meta().namespace.as_deref().unwrap_or_default())
}

impl Object for Watched {
    fn trim(&mut self) {
        self.meta_mut().annotations = None;
    }

    /// The Service that it calls, and the ARN of the queue that it reads.
    fn keys(&self) -> Vec<String> {
        let Ok(QueueBinding { spec, .. }) = &self.0 else { return Vec::new() };
        let queue = QueueAddress::parse(&spec.queue).ok().filter(|_| !spec.suspend).map(|queue| queue.arn());
        spec.target.service.iter().map(|service| key(self, &service.name)).chain(queue).collect()
    }
}

impl Object for Deployment {
    fn trim(&mut self) {
        self.spec = None;
    }
}

impl Object for Pod {
    /// Of its spec, all that matters is who it is to the API server.
    fn trim(&mut self) {
        self.spec = self.spec.take().map(|spec| PodSpec {
            service_account_name: spec.service_account_name,
            automount_service_account_token: spec.automount_service_account_token,
            ..PodSpec::default()
        });
    }

    /// Its Deployment.
    fn keys(&self) -> Vec<String> {
        Vec::from_iter(self.labels().get(POLLER_LABEL).map(|name| key(self, name)))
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

    /// Its Service.
    fn keys(&self) -> Vec<String> {
        Vec::from_iter(self.labels().get(Endpoints::SERVICE_LABEL).map(|name| key(self, name)))
    }
}

impl Object for ServiceAccount {}

impl Object for RoleBinding {}
