//! `spec.target`

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{DURATION, HTTP_URL, KEY, OBJECT_NAME};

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
    {
        "rule": "!has(self.invocation) || self.invocation != 'Event' || self.format == 'Lambda'",
        "fieldPath": ".invocation",
        "message": "Event needs format Lambda",
    },
    {
        "rule": "!has(self.invocation) || self.invocation != 'Event' || !has(self.scale) || self.scale.minReplicas > 0",
        "fieldPath": ".invocation",
        "message": "with Event, some pod must be there to resume executions; set scale.minReplicas to 1 or more",
    },
    {"rule": "has(self.service) || !has(self.scale)", "fieldPath": ".scale", "message": "needs target.service"},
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
    /// The default is Service, or Pods with scale or limits.concurrencyPerEndpoint.
    pub routing: Option<Routing>,
    /// Lambda sends Lambda's SQS event. Message sends one raw body a call, with the X-Aws-Sqsd-*
    /// headers of an Elastic Beanstalk worker, and the reply's status alone decides.
    #[serde(default)]
    pub format: Format,
    /// With RequestResponse, the default, a message is deleted when its call has succeeded. With Event, a durable
    /// host takes it over: it is deleted once its execution is stored, and the host dead-letters it if that fails.
    pub invocation: Option<Invocation>,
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
    /// Lets the controller scale the function's Deployment by the work there is, from zero.
    pub scale: Option<Scale>,
}

/// A Deployment to scale, and its bounds.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.maxReplicas >= self.minReplicas",
        "fieldPath": ".maxReplicas",
        "message": "must not be less than minReplicas",
    },
]))]
pub struct Scale {
    /// A Deployment whose pods the Service selects. Nothing else may scale it, so leave replicas out of its manifest.
    #[schemars(regex(pattern = OBJECT_NAME), length(max = 253))]
    pub deployment: String,
    /// The fewest pods.
    #[serde(default)]
    #[schemars(range(min = 0, max = 10_000))]
    pub min_replicas: i32,
    /// The most pods, up to 10000.
    #[schemars(range(min = 1, max = 10_000))]
    pub max_replicas: i32,
    /// How many calls one pod works on at once. It is required unless limits.concurrencyPerEndpoint is set.
    #[schemars(range(min = 1))]
    pub calls_per_pod: Option<i32>,
    /// After this long with no work, the Deployment goes to minReplicas. From 1s to 24h.
    #[serde(default = "five_minutes")]
    #[schemars(regex(pattern = DURATION), length(max = 32), extend("x-kubernetes-validations" = [
        {"rule": "duration(self) >= duration('1s') && duration(self) <= duration('24h')", "message": "must be from 1s to 24h"},
    ]))]
    pub idle_after: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Format {
    #[default]
    Lambda,
    Message,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Invocation {
    RequestResponse,
    Event,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Routing {
    Service,
    Pods,
}

/// A port and path of a Service.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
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

fn thirty_seconds() -> String {
    "30s".into()
}

fn five_minutes() -> String {
    "5m".into()
}

fn root() -> String {
    "/".into()
}

fn ca_crt() -> String {
    "ca.crt".into()
}
