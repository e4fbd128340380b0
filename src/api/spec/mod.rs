//! The `QueueBinding` spec as users write it. Field comments here are what `kubectl explain` prints.
//!
//! [`super::settings`] is the authority on what is valid. The CEL rules repeat as much of it as CEL
//! can say, and `tests/data/manifests.yaml` runs through both.

mod capacity;
mod failures;
mod queue;
mod target;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::capacity::{Limits, Pods, Scaling};
pub use self::failures::{Backoff, DeadLetter, Jitter, Retry};
pub use self::queue::{AssumeRole, Auth, QueueRef};
pub use self::target::{Format, Header, Invocation, Routing, Scale, Scheme, ServiceRef, Target};
use super::status::QueueBindingStatus;

const DURATION: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$";
const OBJECT_NAME: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
const BUCKET: &str = r"^[a-z0-9][-a-z0-9.]{1,61}[a-z0-9]$";
const KEY: &str = r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$";
const HTTP_URL: &str = r"^https?://[^/@?#\s]+([/?][^#\s]*)?$";

/// Which queue to read, which function to call with its messages, and how.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "sqsbridge.io",
    version = "v1alpha1",
    kind = "QueueBinding",
    doc = "QueueBinding delivers an SQS queue's messages to an HTTP function, as a Lambda event source mapping does.",
    namespaced,
    shortname = "qb",
    status = "QueueBindingStatus",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Pollers","type":"integer","jsonPath":".status.pollers"}"#,
    printcolumn = r#"{"name":"Backlog","type":"integer","jsonPath":".status.backlog"}"#,
    printcolumn = r#"{"name":"Rate","type":"integer","jsonPath":".status.eventsPerSecond"}"#,
    printcolumn = r#"{"name":"Limited By","type":"string","jsonPath":".status.limitedBy"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Function Pods","type":"integer","priority":1,"jsonPath":".status.function.replicas"}"#,
    printcolumn = r#"{"name":"Sized By","type":"string","priority":1,"jsonPath":".status.function.sizedBy"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.batchSize) || self.batchSize <= 10 || duration(self.batchingWindow) >= duration('1s')",
        "fieldPath": ".batchSize",
        "message": "a batch above 10 needs a batchingWindow of 1s or more",
    },
    {
        "rule": "!has(self.batchSize) || self.batchSize == 1 || self.target.format == 'Lambda'",
        "fieldPath": ".batchSize",
        "message": "target.format Message sends one message a call; remove batchSize",
    },
    {
        "rule": "self.pods.minReplicas == 1 || !has(self.limits) || !(has(self.limits.concurrency) || has(self.limits.concurrencyPerEndpoint) || has(self.limits.messagesPerSecond))",
        "fieldPath": ".pods.minReplicas",
        "message": "limits are exact because one pod enforces them; remove minReplicas or the limits",
    },
    {
        "rule": "!has(self.target.invocation) || self.target.invocation != 'Event' || !(has(self.queue.url) ? self.queue.url : self.queue.arn).matches('[.]fifo/?$')",
        "fieldPath": ".target.invocation",
        "message": "Event would run a FIFO group's messages side by side; use RequestResponse",
    },
    {
        "rule": "!has(self.s3Payloads) || !has(self.target.invocation) || self.target.invocation != 'Event'",
        "fieldPath": ".target.invocation",
        "message": "with Event, a failed execution could not put a large payload in the dead-letter queue; use RequestResponse, or remove s3Payloads",
    },
    {
        "rule": "self.pods.minReplicas == 1 || !has(self.pods.pool)",
        "fieldPath": ".pods.minReplicas",
        "message": "a pool has one pod; remove minReplicas or the pool",
    },
    {
        "rule": "self.pods.minReplicas <= self.scaling.maximumPollers",
        "fieldPath": ".pods.minReplicas",
        "message": "every pod has a poller; lower it, or raise scaling.maximumPollers",
    },
    {
        "rule": "!has(self.limits) || !has(self.limits.concurrencyPerEndpoint) || !has(self.target.service) || !has(self.target.routing) || self.target.routing == 'Pods'",
        "fieldPath": ".limits.concurrencyPerEndpoint",
        "message": "a ClusterIP hides its endpoints; set target.routing to Pods",
    },
    {
        "rule": "!has(self.target.scale) || has(self.target.scale.callsPerPod) || (has(self.limits) && has(self.limits.concurrencyPerEndpoint))",
        "fieldPath": ".target.scale.callsPerPod",
        "message": "say how many calls one pod works on at once, here or in limits.concurrencyPerEndpoint",
    },
    {
        "rule": "!has(self.deadLetter) || !has(self.deadLetter.queue) || (has(self.queue.url) ? self.queue.url : self.queue.arn) != (has(self.deadLetter.queue.url) ? self.deadLetter.queue.url : self.deadLetter.queue.arn)",
        "fieldPath": ".deadLetter.queue",
        "message": "is the source queue itself; name another",
    },
    {
        "rule": "!has(self.deadLetter) || !has(self.deadLetter.queue) || (has(self.queue.url) ? self.queue.url : self.queue.arn).matches('[.]fifo/?$') == (has(self.deadLetter.queue.url) ? self.deadLetter.queue.url : self.deadLetter.queue.arn).matches('[.]fifo/?$')",
        "fieldPath": ".deadLetter.queue",
        "message": "must be FIFO if the source is, and standard if not; name another",
    },
]))]
pub struct QueueBindingSpec {
    /// The queue to read.
    pub queue: QueueRef,
    /// The AWS identity of the pollers. By default, whatever IRSA or Pod Identity gives to the
    /// ServiceAccount named in status.serviceAccountName.
    pub auth: Option<Auth>,
    /// The function to call.
    pub target: Target,
    /// Stops receives and calls within seconds, also while the rest of the spec is invalid. Messages in
    /// hand stay hidden until it is false again, and one pod stays to report the backlog.
    #[serde(default)]
    pub suspend: bool,
    /// The most messages in one call, from 1 to 10000. Above 10 needs a batchingWindow.
    /// The default is 10, or 1 with target.format Message or target.invocation Event.
    #[schemars(range(min = 1, max = 10_000))]
    pub batch_size: Option<i32>,
    /// How long a batch may wait to fill, counted from its first message. Up to 5m.
    #[serde(default = "no_window")]
    #[schemars(regex(pattern = DURATION), length(max = 32), extend("x-kubernetes-validations" = [
        {"rule": "duration(self) <= duration('5m')", "message": "must be 5m or less"},
    ]))]
    pub batching_window: String,
    /// How a 2xx reply is read. Unset, it is a success unless its body shows or hints at a failure. True
    /// demands Lambda's partial batch response: empty, null, or a JSON object that lists any failures under
    /// batchItemFailures. With false, only listed failures and function errors count.
    pub report_batch_item_failures: Option<bool>,
    /// Up to 10 filters. When there are any, a message that matches none is DELETED, with no call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10))]
    pub filters: Vec<Filter>,
    /// Replaces an SNS envelope by the message and attributes inside it, before any filter.
    /// Other messages pass untouched.
    #[serde(default)]
    pub unwrap_sns: bool,
    /// Replaces the pointer that one of AWS's extended clients has sent by its payload from S3, before any filter.
    pub s3_payloads: Option<S3Payloads>,
    /// Capacity, in pollers. One poller is 10 concurrent calls.
    #[serde(default)]
    pub scaling: Scaling,
    /// Exact ceilings on the load that the function sees. A binding with any limit runs in one pod.
    pub limits: Option<Limits>,
    /// When a failed message comes back. Without it, after the queue's visibility timeout.
    pub retry: Option<Retry>,
    /// Where hopeless messages go, and which replies mark them.
    pub dead_letter: Option<DeadLetter>,
    /// How much the pollers log for this binding. At debug, each step of each message gets a line.
    /// A change takes effect in seconds. The default is the pod's level, which is info.
    pub log_level: Option<LogLevel>,
    /// Placement and resources of the poller pods.
    #[serde(default)]
    pub pods: Pods,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct S3Payloads {
    /// The names of the buckets that may be read, up to 20. A message that points to any other fails.
    #[schemars(length(min = 1, max = 20), inner(regex(pattern = BUCKET)))]
    pub buckets: Vec<String>,
    /// Deletes an object once its message is processed and deleted. Leave it false if anything else reads the
    /// same objects, such as a topic's other subscribers.
    #[serde(default)]
    pub delete: bool,
}

/// An event filter, as in Lambda's FilterCriteria.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Filter {
    /// An EventBridge pattern as JSON text, such as '{"body": {"kind": ["order"]}}'.
    #[schemars(length(max = 4096))]
    pub pattern: String,
}

fn no_window() -> String {
    "0s".into()
}
