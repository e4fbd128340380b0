//! The `QueueBinding` status. Field comments here are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::report::{LimitedBy, SizedBy};

/// What the controller and the pollers last saw.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueBindingStatus {
    /// The latest generation of the spec that the pods run, or that is Stalled.
    pub observed_generation: Option<i64>,
    /// Ready: the queue answered and the target resolves. Reconciling: a change is being rolled out.
    /// Stalled: a person must act. Degraded: messages flow, but something is failing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The ServiceAccount that the pods run as. IAM trust policies name it.
    pub service_account_name: Option<String>,
    /// Pollers over all pods.
    pub pollers: Option<i64>,
    /// Poller pods asked for.
    pub replicas: Option<i32>,
    /// Messages waiting in the queue, by SQS's last estimate.
    pub backlog: Option<i64>,
    /// Messages sent to the function each second.
    pub events_per_second: Option<i64>,
    /// What holds throughput back now, if anything: Pollers, Target, Limits, FifoGroups, Memory, Sqs or S3.
    pub limited_by: Option<LimitedBy>,
    /// The Deployment that target.scale scales.
    pub function: Option<FunctionStatus>,
}

/// The size of a function, and why.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionStatus {
    /// The Deployment's name.
    pub deployment: String,
    /// Pods asked for.
    pub replicas: i32,
    /// Pods that are ready.
    pub ready_replicas: i32,
    /// Why there are that many, in one word.
    pub sized_by: SizedBy,
    /// The same in a sentence.
    pub message: String,
}

impl QueueBindingStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}
