//! Writes a binding's children, and never an object that the binding does not own.

use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::API_DEADLINE;
use super::cache::{Cache, Object};
use super::reconcile::Context;
use crate::api::names::{self, MANAGER};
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
    pub async fn apply<K>(&self, cache: &Cache<K>, desired: &Value, last: &mut Option<Applied>) -> Result<(), Error>
    where
        K: Object<Scope = NamespaceResourceScope>,
    {
        let text = |pointer| desired.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (name, namespace, owner) =
            (text("/metadata/name"), text("/metadata/namespace"), text("/metadata/ownerReferences/0/uid"));
        let api = Api::<K>::namespaced(self.client.clone(), namespace);
        let existing = match cache.get(namespace, name) {
            Some(cached) if *last == Some(Applied::new(desired, &*cached)) => return Ok(()),
            Some(cached) => Some(K::clone(&cached)),
            // The cache holds only objects with our label.
            None => timeout(API_DEADLINE, api.get_opt(name)).await??,
        };
        let (mut patch, mut parameters) = (desired.clone(), PatchParams::apply(MANAGER));
        if let Some(existing) = existing {
            if !existing.owner_references().iter().any(|reference| reference.uid == owner) {
                let message = format!(
                    "{} {name} exists and is not this binding's; delete it, or rename the binding",
                    K::kind(&())
                );
                return Err(Error::Stalled(Problem::new(Reason::NameConflict, message)));
            }
            // The uid makes sure that what is overwritten is the object just checked.
            patch["metadata"]["uid"] = json!(existing.uid());
            parameters = parameters.force();
        }
        self.metrics.writes.with_label_values(&[K::kind(&())]).inc();
        match timeout(API_DEADLINE, api.patch(name, &parameters, &Patch::Apply(patch))).await? {
            Ok(written) => *last = Some(Applied::new(desired, &written)),
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
                let message = format!(
                    "{} {name} was refused; correct spec.pods, or the namespace's quota or policy. Cause: {}",
                    K::kind(&()),
                    status.message
                );
                return Err(Error::Stalled(Problem::new(Reason::ApplyRefused, message)));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
