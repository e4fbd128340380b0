//! The other objects that can scale a Deployment.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};

use super::cache::Object;
use super::functions::Function;

/// As much of KEDA's resource as says what it scales. KEDA has no HPA for one that is paused.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, Serialize)]
#[kube(group = "keda.sh", version = "v1alpha1", kind = "ScaledObject", namespaced, schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct ScaledObjectSpec {
    scale_target_ref: ScaleTarget,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct ScaleTarget {
    kind: Option<String>,
    name: String,
}

impl Object for ScaledObject {
    const IS_OPTIONAL: bool = true;

    fn trim(&mut self) {
        self.metadata.annotations = None;
    }

    fn keys(&self) -> Vec<String> {
        self.function().iter().map(Function::key).collect()
    }
}

impl Object for HorizontalPodAutoscaler {
    fn trim(&mut self) {
        (self.metadata.annotations, self.status) = (None, None);
    }

    fn keys(&self) -> Vec<String> {
        self.function().iter().map(Function::key).collect()
    }
}

pub trait Rival {
    /// The Deployment that it scales.
    fn function(&self) -> Option<Function>;
}

impl Rival for ScaledObject {
    fn function(&self) -> Option<Function> {
        let target = &self.spec.scale_target_ref;
        let is_deployment = target.kind.as_deref().is_none_or(|kind| matches!(kind, "" | "Deployment"));
        is_deployment.then_some(Function { namespace: self.namespace()?, deployment: target.name.clone() })
    }
}

impl Rival for HorizontalPodAutoscaler {
    fn function(&self) -> Option<Function> {
        let target = &self.spec.as_ref()?.scale_target_ref;
        (target.kind == "Deployment")
            .then_some(Function { namespace: self.namespace()?, deployment: target.name.clone() })
    }
}
