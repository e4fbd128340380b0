//! `spec.scaling`, `spec.limits` and `spec.pods`

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Bounds on the number of pollers.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.maximumPollers >= self.minimumPollers",
        "fieldPath": ".maximumPollers",
        "message": "must not be less than minimumPollers",
    },
]))]
pub struct Scaling {
    /// Pollers held ready, from 1 to 200. Above 2, calls also ramp up to them without waiting for replies.
    #[schemars(range(min = 1, max = 200))]
    pub minimum_pollers: i32,
    /// The most pollers over all pods, up to 10000.
    #[schemars(range(min = 1, max = 10_000))]
    pub maximum_pollers: i32,
    /// The most pollers in one pod, up to 10000. More demand adds pods.
    #[schemars(range(min = 1, max = 10_000))]
    pub pollers_per_pod: i32,
}

impl Default for Scaling {
    fn default() -> Self {
        Self { minimum_pollers: 2, maximum_pollers: 200, pollers_per_pod: 50 }
    }
}

/// Ceilings on the function's load.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// The most calls open at once. Lambda calls this maximum concurrency.
    #[schemars(range(min = 1))]
    pub concurrency: Option<i32>,
    /// The most calls open at once on each pod of the target. A target.url is one endpoint.
    #[schemars(range(min = 1))]
    pub concurrency_per_endpoint: Option<i32>,
    /// The most messages sent in any one second, retries included.
    #[schemars(range(min = 1))]
    pub messages_per_second: Option<i32>,
}

/// Settings of the poller pods.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pods {
    /// Bindings with the same pool name run together in the one pod of the Deployment NAME-sqs-pool.
    /// They must agree on auth.serviceAccountName and on the other fields of pods.
    #[schemars(regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"), length(max = 54))]
    pub pool: Option<String>,
    /// The fewest pods to run, from 1 to 100.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 100))]
    pub min_replicas: i32,
    /// Replaces the default requests (5m and 24Mi, or 64Mi for a pool) and memory limit (512Mi), and those
    /// of the chart. A pod holds messages in up to a quarter of its memory limit, which is 64Mi or more.
    pub resources: Option<ResourceRequirements>,
    /// Labels to add to the pods.
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations to add to the pods.
    pub annotations: Option<BTreeMap<String, String>>,
    /// As in a pod's spec.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod's spec.
    pub tolerations: Option<Vec<Toleration>>,
    /// As in a pod's spec.
    pub affinity: Option<Affinity>,
    /// As in a pod's spec.
    pub priority_class_name: Option<String>,
}

impl Default for Pods {
    fn default() -> Self {
        Self {
            pool: None,
            min_replicas: one(),
            resources: None,
            labels: None,
            annotations: None,
            node_selector: None,
            tolerations: None,
            affinity: None,
            priority_class_name: None,
        }
    }
}

fn one() -> i32 {
    1
}
