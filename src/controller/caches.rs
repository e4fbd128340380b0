//! Watches the objects that bindings depend on, and says which binding each change concerns.

use std::fmt::Debug;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service, ServiceAccount};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::names::{BINDING_ANNOTATION, POLLER_LABEL};
use crate::api::QueueBinding;
use crate::target::Endpoints;

/// Guarded, so that one binding that does not parse cannot break the watch for all.
pub type Watched = DeserializeGuard<QueueBinding>;
pub type BindingRef = ObjectRef<Watched>;

pub struct Caches {
    pub deployments: Store<Deployment>,
    pub service_accounts: Store<ServiceAccount>,
    pub pods: Store<Pod>,
    pub services: Store<Service>,
    pub slices: Store<EndpointSlice>,
    pub role_bindings: Store<RoleBinding>,
}

impl Caches {
    /// The caches are fed for as long as the stream is polled.
    pub fn watch(client: &Client, bindings: Store<Watched>) -> (Self, BoxStream<'static, BindingRef>) {
        let ours = watcher::Config::default().labels(POLLER_LABEL);
        let (deployments, changed_deployments) =
            cache(client, &ours, |deployment: &mut Deployment| deployment.spec = None);
        let (service_accounts, changed_accounts) = cache(client, &ours, |_: &mut ServiceAccount| ());
        let (pods, changed_pods) = cache(client, &ours, |pod: &mut Pod| pod.spec = None);
        let (services, changed_services) = cache(client, &watcher::Config::default(), |service: &mut Service| {
            (service.metadata.annotations, service.metadata.labels, service.status) = (None, None, None);
        });
        let (role_bindings, changed_role_bindings) = cache(client, &ours, |_: &mut RoleBinding| ());
        let (slices, changed_slices) = cache(client, &watcher::Config::default(), trim_slice);
        let callers = move |namespace: Option<String>, service: Option<&String>| {
            stream::iter(callers_of(&namespace, service, &bindings))
        };
        let callers_of_slice = callers.clone();
        let changes = stream::select_all([
            changed_deployments.flat_map(|child| stream::iter(binding_of(&child))).boxed(),
            changed_accounts.flat_map(|child| stream::iter(binding_of(&child))).boxed(),
            changed_pods.flat_map(|pod| stream::iter(binding_of(&pod))).boxed(),
            changed_role_bindings.flat_map(|child| stream::iter(binding_of(&child))).boxed(),
            changed_services
                .flat_map(move |service| callers(service.namespace(), service.metadata.name.as_ref()))
                .boxed(),
            changed_slices
                .flat_map(move |slice| {
                    callers_of_slice(slice.namespace(), slice.labels().get(Endpoints::SERVICE_LABEL))
                })
                .boxed(),
        ]);
        (Self { deployments, service_accounts, pods, services, slices, role_bindings }, changes.boxed())
    }

    pub async fn ready(&self) -> anyhow::Result<()> {
        self.deployments.wait_until_ready().await?;
        self.service_accounts.wait_until_ready().await?;
        self.pods.wait_until_ready().await?;
        self.slices.wait_until_ready().await?;
        self.role_bindings.wait_until_ready().await?;
        Ok(self.services.wait_until_ready().await?)
    }
}

pub fn watch_bindings(
    client: &Client,
    writer: Writer<Watched>,
) -> impl Stream<Item = watcher::Result<Watched>> + use<> {
    watch(client, &watcher::Config::default(), writer, |binding| binding.meta_mut().annotations = None)
}

pub fn binding_of(child: &impl ResourceExt) -> Option<BindingRef> {
    Some(ObjectRef::new(child.annotations().get(BINDING_ANNOTATION)?).within(&child.namespace()?))
}

/// All that matters of a slice is its Service, and whether any of its endpoints is ready.
fn trim_slice(slice: &mut EndpointSlice) {
    slice.endpoints = slice.endpoints.iter().any(Endpoints::is_ready).then(Endpoint::default).into_iter().collect();
    slice.labels_mut().retain(|label, _| label == Endpoints::SERVICE_LABEL);
    (slice.metadata.annotations, slice.metadata.owner_references, slice.ports) = (None, None, None);
}

fn callers_of(namespace: &Option<String>, service: Option<&String>, bindings: &Store<Watched>) -> Vec<BindingRef> {
    let calls_it = |binding: &QueueBinding| {
        let name = binding.spec.target.service.as_ref().map(|service| &service.name);
        binding.metadata.namespace == *namespace && name.is_some() && name == service
    };
    let callers = bindings.state().into_iter().filter(|binding| binding.0.as_ref().is_ok_and(calls_it));
    callers.map(|binding| ObjectRef::from_obj(&*binding)).collect()
}

pub trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Object for K {}

fn cache<K: Object>(client: &Client, config: &watcher::Config, trim: fn(&mut K)) -> (Store<K>, BoxStream<'static, K>) {
    let (store, writer) = reflector::store();
    (store, watch(client, config, writer, trim).flat_map(stream::iter).boxed())
}

/// `trim` drops what no reconcile reads, which is most of an object's memory.
fn watch<K: Object>(
    client: &Client,
    config: &watcher::Config,
    writer: Writer<K>,
    trim: fn(&mut K),
) -> impl Stream<Item = watcher::Result<K>> + use<K> {
    watcher(Api::all(client.clone()), config.clone())
        .default_backoff()
        .inspect_err(|error| warn!(kind = &*K::kind(&()), %error, "a watch failed and will be retried"))
        .modify(move |object: &mut K| {
            object.meta_mut().managed_fields = None;
            trim(object);
        })
        .reflect(writer)
        .touched_objects()
}
