//! Makes a plan's writes, and never touches an object that the workload's bindings do not own.

use std::collections::HashMap;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::warn;

use super::API_DEADLINE;
use super::cache::{Cache, Object};
use super::caches::Workload;
use super::plan::{Kind, Refresh, Write};
use super::reconcile::Context;
use crate::api::QueueBinding;
use crate::api::names::{self, MANAGER, REFRESH_ANNOTATION};
use crate::report::{Problem, Reason};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Trying again will not help until a person acts.
    #[error(transparent)]
    Stalled(Problem),
    #[error("the API server failed: {0}")]
    Api(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

/// What a child looked like after our last write. While it looks the same, writing is needless.
#[derive(Clone, Debug, PartialEq)]
pub struct Applied {
    desired: String,
    uid: Option<String>,
    version: Option<String>,
}

impl Applied {
    fn new(desired: &Value, actual: &impl Resource) -> Self {
        let meta = actual.meta();
        // A Deployment's resource version moves with its status too, and its generation misses labels.
        let by_generation = |generation| format!("{generation} {:?} {:?}", meta.labels, meta.owner_references);
        let version = meta.generation.map(by_generation).or_else(|| meta.resource_version.clone());
        Self {
            desired: names::digest(&desired.to_string()),
            uid: meta.uid.clone(),
            version: version.as_deref().map(names::digest),
        }
    }
}

impl Context {
    /// Stops at the first write that fails.
    pub async fn apply(
        &self,
        workload: &Workload,
        writes: &[Write],
        applied: &mut HashMap<Kind, Option<Applied>>,
    ) -> Result<(), Error> {
        for write in writes {
            let (kind, desired) = match write {
                Write::Apply(kind, desired) => (*kind, Some(desired)),
                Write::Delete(kind) => (*kind, None),
                Write::Refresh(pod, refresh) => {
                    self.refresh(workload, pod, refresh).await;
                    continue;
                }
            };
            let (caches, last) = (&self.caches, applied.entry(kind).or_default());
            match kind {
                Kind::ConfigMap => self.write(&caches.config_maps, workload, desired, last).await?,
                Kind::ServiceAccount => self.write(&caches.service_accounts, workload, desired, last).await?,
                Kind::RoleBinding => self.write(&caches.role_bindings, workload, desired, last).await?,
                Kind::Deployment => self.write(&caches.deployments, workload, desired, last).await?,
                Kind::Budget => self.write(&caches.budgets, workload, desired, last).await?,
            }
        }
        Ok(())
    }

    /// Writes the `desired` object, or deletes the existing one if none is desired.
    async fn write<K>(
        &self,
        cache: &Cache<K>,
        workload: &Workload,
        desired: Option<&Value>,
        last: &mut Option<Applied>,
    ) -> Result<(), Error>
    where
        K: Object<Scope = NamespaceResourceScope>,
    {
        let Workload { namespace, name } = workload;
        let (api, cached) = (Api::<K>::namespaced(self.client.clone(), namespace), cache.get(namespace, name));
        let Some(desired) = desired else { return self.delete(&api, cached.as_deref()).await };
        let existing = match cached {
            Some(cached) if *last == Some(Applied::new(desired, &*cached)) => return Ok(()),
            Some(cached) => Some(K::clone(&cached)),
            // The cache holds only objects with our label.
            None => timeout(API_DEADLINE, api.get_opt(name)).await??,
        };
        let (mut patch, mut parameters, kind) = (desired.clone(), PatchParams::apply(MANAGER), K::kind(&()));
        if let Some(existing) = existing {
            // A pool's owners change, and any binding of its namespace may join it.
            let owner = desired["metadata"]["ownerReferences"][0]["uid"].as_str().filter(|_| !names::is_pool(name));
            if !is_owned(&existing, owner) {
                let message = format!(
                    "{kind} {name} exists and is not this binding's; delete it, or rename the binding or its pool"
                );
                return Err(Error::Stalled(Problem::new(Reason::NameConflict, message)));
            }
            // The uid makes sure that what is overwritten is the object just checked.
            patch["metadata"]["uid"] = json!(existing.uid());
            parameters = parameters.force();
            if let Some(owners) = patch["metadata"]["ownerReferences"].as_array_mut().filter(|_| names::is_pool(name)) {
                let deleted =
                    self.deleted_owners(&existing).filter(|owner| owners.iter().all(|kept| kept["uid"] != owner.uid));
                owners.extend(deleted.map(|owner| json!(owner)).collect::<Vec<_>>());
            }
        }
        self.metrics.writes.with_label_values(&[&*kind]).inc();
        match timeout(API_DEADLINE, api.patch(name, &parameters, &Patch::Apply(patch))).await? {
            Ok(written) => *last = Some(Applied::new(desired, &written)),
            Err(kube::Error::Api(status))
                if matches!(status.code, 400 | 403 | 422) || status.message.contains("webhook") =>
            {
                let message = format!(
                    "{kind} {name} was refused; correct spec.pods, or the cluster's quota, policy or webhook. Cause: {}",
                    status.message
                );
                return Err(Error::Stalled(Problem::new(Reason::ApplyRefused, message)));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// These are left for the garbage collector to remove. If we removed some while it removes the rest, the
    /// object could end up with no owner, and would then stay for ever.
    fn deleted_owners<'a>(&'a self, object: &'a impl ResourceExt) -> impl Iterator<Item = &'a OwnerReference> {
        let namespace = object.namespace().unwrap_or_default();
        object.owner_references().iter().filter(move |owner| {
            let binding = self.caches.bindings.get(&namespace, &owner.name);
            owner.kind == QueueBinding::kind(&())
                && binding.is_none_or(|binding| binding.uid().as_ref() != Some(&owner.uid))
        })
    }

    async fn delete<K: Object>(&self, api: &Api<K>, existing: Option<&K>) -> Result<(), Error> {
        let Some(existing) = existing.filter(|existing| is_owned(*existing, None)) else { return Ok(()) };
        let parameters =
            DeleteParams::background().preconditions(Preconditions { uid: existing.uid(), resource_version: None });
        self.metrics.writes.with_label_values(&[K::kind(&())]).inc();
        match timeout(API_DEADLINE, api.delete(&existing.name_any(), &parameters)).await? {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => Ok(deleted.map(drop)?),
        }
    }

    /// If this fails, the pod still gets its assignments, about a minute later.
    async fn refresh(&self, workload: &Workload, pod: &str, refresh: &Refresh) {
        let api = Api::<Pod>::namespaced(self.client.clone(), &workload.namespace);
        let patch = Patch::Merge(json!({"metadata": {"annotations": {REFRESH_ANNOTATION: refresh.to_string()}}}));
        self.metrics.writes.with_label_values(&[Pod::kind(&())]).inc();
        if let Ok(Err(error)) = timeout(API_DEADLINE, api.patch_metadata(pod, &PatchParams::default(), &patch)).await {
            warn!(namespace = workload.namespace, pod, %error, "cannot annotate the pod, so edits reach it late");
        }
    }
}

/// Whether a binding owns the object: the one with this uid, or with none any.
fn is_owned(object: &impl ResourceExt, uid: Option<&str>) -> bool {
    let mut owners = object.owner_references().iter().filter(|owner| owner.kind == QueueBinding::kind(&()));
    owners.any(|owner| uid.is_none_or(|uid| owner.uid == uid))
}
