//! The `QueueBinding` spec as users write it. Field comments here are what `kubectl explain` prints.
//!
//! [`super::settings`] is the authority on what is valid. The CEL rules repeat as much of it as CEL
//! can say, and `tests/data/manifests.yaml` runs through both.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::status::QueueBindingStatus;

const DURATION: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$";
const OBJECT_NAME: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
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
        "rule": "self.pods.minReplicas <= self.scaling.maximumPollers",
        "fieldPath": ".pods.minReplicas",
        "message": "every pod has a poller; lower it, or raise scaling.maximumPollers",
    },
    {
        "rule": "!has(self.limits) || !has(self.limits.concurrencyPerEndpoint) || !has(self.target.service) || !has(self.target.routing) || self.target.routing == 'Pods'",
        "fieldPath": ".limits.concurrencyPerEndpoint",
        "message": "a ClusterIP hides its endpoints; set target.routing to Pods",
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
    /// Stops receiving. What is held is still delivered, and one pod stays to report the backlog.
    #[serde(default)]
    pub suspend: bool,
    /// The most messages in one call, from 1 to 10000. Above 10 needs a batchingWindow.
    /// The default is 10, or 1 with target.format Message.
    #[schemars(range(min = 1, max = 10_000))]
    pub batch_size: Option<i32>,
    /// How long a batch may wait to fill, counted from its first message. Up to 5m.
    #[serde(default = "no_window")]
    #[schemars(regex(pattern = DURATION), length(max = 32), extend("x-kubernetes-validations" = [
        {"rule": "duration(self) <= duration('5m')", "message": "must be 5m or less"},
    ]))]
    pub batching_window: String,
    /// Whether the function's reply must be Lambda's partial batch response: empty, null, or a JSON
    /// object that lists any failures under batchItemFailures. When false, any other body passes too.
    #[serde(default = "yes")]
    pub report_batch_item_failures: bool,
    /// Up to 10 filters. When there are any, a message that matches none is DELETED, with no call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10))]
    pub filters: Vec<Filter>,
    /// Replaces an SNS envelope by the message and attributes inside it, before any filter.
    /// Other messages pass untouched.
    #[serde(default)]
    pub unwrap_sns: bool,
    /// Capacity, in pollers. One poller is 10 concurrent calls.
    #[serde(default)]
    pub scaling: Scaling,
    /// Exact ceilings on the load that the function sees. A binding with any limit runs in one pod.
    pub limits: Option<Limits>,
    /// Placement and resources of the poller pods.
    #[serde(default)]
    pub pods: Pods,
}

/// An SQS queue.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.url) != has(self.arn)", "message": "set exactly one of url and arn"},
]))]
pub struct QueueRef {
    /// The queue's URL, such as https://sqs.eu-west-1.amazonaws.com/111122223333/orders. A URL on a
    /// VPC endpoint or an emulator is called at that host.
    #[schemars(regex(pattern = r"^https?://[^/@?#\s]+(/[^/?#\s]+)+/[-_a-zA-Z0-9]+(\.fifo)?/?$"), length(max = 1024))]
    pub url: Option<String>,
    /// The queue's ARN, such as arn:aws:sqs:eu-west-1:111122223333:orders.
    #[schemars(regex(pattern = r"^arn:aws[-a-z]*:sqs:[-a-z0-9]+:[0-9]+:[-_a-zA-Z0-9]+(\.fifo)?$"), length(max = 256))]
    pub arn: Option<String>,
    /// The AWS Region, for a url that does not show one. Such a url defaults to us-east-1.
    #[schemars(regex(pattern = r"^[-a-z0-9]+$"), length(max = 63))]
    pub region: Option<String>,
    /// Where to send SQS calls instead, such as http://localstack:4566. Never used for STS.
    #[schemars(regex(pattern = HTTP_URL), length(max = 1024))]
    pub endpoint: Option<String>,
}

/// An AWS identity.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// An existing ServiceAccount for the pods, in place of the one made for the binding.
    #[schemars(regex(pattern = OBJECT_NAME), length(max = 253))]
    pub service_account_name: Option<String>,
    /// A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, optionally, AWS_SESSION_TOKEN.
    /// Changed keys are used without a restart.
    pub secret_ref: Option<SecretRef>,
    /// A role to assume with the identity above, such as one in the queue's account.
    pub assume_role: Option<AssumeRole>,
}

/// A Secret in the binding's namespace.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(regex(pattern = OBJECT_NAME), length(max = 253))]
    pub name: String,
}

/// An IAM role.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AssumeRole {
    /// The role's ARN.
    #[schemars(regex(pattern = r"^arn:aws[-a-z]*:iam::[0-9]+:role/.+$"), length(max = 2048))]
    pub arn: String,
    /// The external id that the role's trust policy asks for.
    #[schemars(length(max = 1224))]
    pub external_id: Option<String>,
}

/// An HTTP function.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.service) != has(self.url)", "message": "set exactly one of service and url"},
    {
        "rule": "has(self.service) || !has(self.routing) || self.routing == 'Service'",
        "fieldPath": ".routing",
        "message": "Pods needs target.service",
    },
    {
        "rule": "!has(self.caRef) || (has(self.service) ? self.service.scheme == 'HTTPS' : has(self.url) && self.url.startsWith('https:'))",
        "fieldPath": ".caRef",
        "message": "applies only to an HTTPS target",
    },
]))]
pub struct Target {
    /// A Service in the binding's namespace.
    pub service: Option<ServiceRef>,
    /// Any http or https URL.
    #[schemars(regex(pattern = HTTP_URL), length(max = 2048))]
    pub url: Option<String>,
    /// PEM certificates to trust for HTTPS, in place of the public roots.
    pub ca_ref: Option<CaRef>,
    /// Service calls the Service's own address. Pods calls the least busy of its ready endpoints.
    /// The default is Service, or Pods with limits.concurrencyPerEndpoint.
    pub routing: Option<Routing>,
    /// Lambda sends Lambda's SQS event. Message sends one raw body a call, with the X-Aws-Sqsd-*
    /// headers of an Elastic Beanstalk worker, and the reply's status alone decides.
    #[serde(default)]
    pub format: Format,
    /// How long one call may take, up to 11h. Messages stay hidden meanwhile.
    #[serde(default = "thirty_seconds")]
    #[schemars(regex(pattern = DURATION), length(max = 32), extend("x-kubernetes-validations" = [
        {"rule": "duration(self) > duration('0s') && duration(self) <= duration('11h')", "message": "must be above 0s and at most 11h"},
    ]))]
    pub timeout: String,
    /// Headers to add to every call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub headers: Vec<Header>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Format {
    #[default]
    Lambda,
    Message,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Routing {
    Service,
    Pods,
}

/// A port and path of a Service.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct ServiceRef {
    /// The Service's name.
    #[schemars(regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"), length(max = 63))]
    pub name: String,
    /// The name or number of one of the Service's ports. Optional when it has only one.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "type(self) == string || (self >= 1 && self <= 65535)", "message": "must be a port name, or a number from 1 to 65535"},
    ]))]
    pub port: Option<IntOrString>,
    /// The path to POST to, with any query.
    #[serde(default = "root")]
    #[schemars(regex(pattern = r"^/[^#\s]*$"), length(max = 1024))]
    pub path: String,
    /// HTTP or HTTPS. The certificate must be valid for NAME.NAMESPACE.svc.
    #[serde(default)]
    pub scheme: Scheme,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

/// One key of a ConfigMap in the binding's namespace.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CaRef {
    /// The ConfigMap's name.
    #[schemars(regex(pattern = OBJECT_NAME), length(max = 253))]
    pub config_map_name: String,
    /// The key that holds the certificates.
    #[serde(default = "ca_crt")]
    #[schemars(regex(pattern = KEY), length(max = 253))]
    pub key: String,
}

/// An HTTP header.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.value) != has(self.valueFrom)", "message": "set exactly one of value and valueFrom"},
    {
        "rule": "!(self.name.lowerAscii() in ['connection', 'content-length', 'expect', 'te', 'trailer', 'transfer-encoding', 'upgrade'])",
        "fieldPath": ".name",
        "message": "this header frames the request and cannot be set",
    },
]))]
pub struct Header {
    /// The header's name.
    #[schemars(regex(pattern = r"^[-!#$%&'*+.^_`|~0-9a-zA-Z]+$"), length(max = 256))]
    pub name: String,
    /// The header's value.
    #[schemars(regex(pattern = r"^[^\x00-\x08\x0a-\x1f\x7f]*$"), length(max = 1024))]
    pub value: Option<String>,
    /// Where to read the value. A changed value is used without a restart.
    pub value_from: Option<HeaderSource>,
}

/// The source of a header's value.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HeaderSource {
    /// One key of a Secret in the binding's namespace.
    pub secret_key_ref: SecretKeyRef,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(regex(pattern = OBJECT_NAME), length(max = 253))]
    pub name: String,
    /// The key that holds the value.
    #[schemars(regex(pattern = KEY), length(max = 253))]
    pub key: String,
}

/// An event filter, as in Lambda's FilterCriteria.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Filter {
    /// An EventBridge pattern as JSON text, such as '{"body": {"kind": ["order"]}}'.
    #[schemars(length(max = 4096))]
    pub pattern: String,
}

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
    /// The fewest pods to run, from 1 to 100.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 100))]
    pub min_replicas: i32,
    /// Replaces the default requests (50m, 32Mi) and memory limit (512Mi). A poller holds messages
    /// in up to a quarter of its memory limit.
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

fn yes() -> bool {
    true
}

fn one() -> i32 {
    1
}

fn no_window() -> String {
    "0s".into()
}

fn thirty_seconds() -> String {
    "30s".into()
}

fn root() -> String {
    "/".into()
}

fn ca_crt() -> String {
    "ca.crt".into()
}
