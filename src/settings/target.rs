//! Validation of `spec.target`.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::Scale;
use crate::api::field::{Invalid, duration, http_url, number, object_name};
use crate::api::spec::{self, Format, Invocation, QueueBindingSpec, Routing, Scheme, ServiceRef};
use crate::mounts::{Kind, MountedKey};

const FRAMING_HEADERS: [&str; 7] =
    ["connection", "content-length", "expect", "te", "trailer", "transfer-encoding", "upgrade"];

#[derive(Clone, Debug)]
pub struct TargetSettings {
    pub destination: Destination,
    pub routing: Routing,
    pub ca: Option<MountedKey>,
    pub format: Format,
    /// Whether the binding has `invocation: Event`.
    pub is_async: bool,
    pub timeout: Duration,
    pub headers: Vec<(HeaderName, HeaderText)>,
    pub report_batch_item_failures: Option<bool>,
    pub scale: Option<Scale>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Url(Uri),
    Service(ServiceRef),
}

#[derive(Clone, Debug)]
pub enum HeaderText {
    Literal(HeaderValue),
    Secret(MountedKey),
}

pub fn check(spec: &QueueBindingSpec) -> Result<TargetSettings, Invalid> {
    let target = &spec.target;
    let (destination, https) = match (&target.service, &target.url) {
        (Some(service), None) => (Destination::Service(service_ref(service)?), service.scheme == Scheme::Https),
        (None, Some(url)) => {
            let url = http_url("target.url", url)?;
            let uri = url.as_str().parse().map_err(|error| Invalid::new("target.url", format!("{error}")))?;
            (Destination::Url(uri), url.scheme() == "https")
        }
        _ => return Err(Invalid::new("target", "set exactly one of service and url")),
    };
    let is_per_endpoint =
        target.service.is_some() && spec.limits.is_some_and(|limits| limits.concurrency_per_endpoint.is_some());
    let scale = Scale::check(spec)?;
    let routing =
        target.routing.unwrap_or(if is_per_endpoint || scale.is_some() { Routing::Pods } else { Routing::Service });
    if routing == Routing::Pods && target.service.is_none() {
        return Err(Invalid::new("target.routing", "Pods needs target.service"));
    }
    if routing == Routing::Service && is_per_endpoint {
        let problem = "a ClusterIP hides its endpoints; set target.routing to Pods";
        return Err(Invalid::new("limits.concurrencyPerEndpoint", problem));
    }
    if target.ca_ref.is_some() && !https {
        return Err(Invalid::new("target.caRef", "applies only to an HTTPS target"));
    }
    let timeout = duration("target.timeout", &target.timeout, Duration::from_hours(11))?;
    if timeout.is_zero() {
        return Err(Invalid::new("target.timeout", "must be above 0s"));
    }
    if target.headers.len() > 20 {
        return Err(Invalid::new("target.headers", "must have at most 20 entries"));
    }
    let is_async = target.invocation == Some(Invocation::Event);
    if is_async && target.format != Format::Lambda {
        return Err(Invalid::new("target.invocation", "Event needs format Lambda"));
    }
    if is_async && scale.as_ref().is_some_and(|scale| scale.bounds.min_replicas == 0) {
        let problem = "with Event, some pod must be there to resume executions; set scale.minReplicas to 1 or more";
        return Err(Invalid::new("target.invocation", problem));
    }
    let ca = target.ca_ref.as_ref().map(|ca| mounted("target.caRef", Kind::ConfigMap, &ca.config_map_name, &ca.key));
    Ok(TargetSettings {
        destination,
        routing,
        ca: ca.transpose()?,
        format: target.format,
        is_async,
        timeout,
        headers: target
            .headers
            .iter()
            .enumerate()
            .map(|(index, each)| header(index, each))
            .collect::<Result<_, _>>()?,
        report_batch_item_failures: spec.report_batch_item_failures,
        scale,
    })
}

fn service_ref(service: &ServiceRef) -> Result<ServiceRef, Invalid> {
    object_name("target.service.name", &service.name)?;
    if service.name.contains('.') || service.name.len() > 63 {
        let problem = "must be the bare name of a Service in the binding's namespace";
        return Err(Invalid::new("target.service.name", problem));
    }
    if let Some(IntOrString::Int(port)) = service.port {
        number("target.service.port", port, 1..=65_535)?;
    }
    if !service.path.starts_with('/') || service.path.contains('#') || service.path.parse::<Uri>().is_err() {
        return Err(Invalid::new("target.service.path", "must start with / and be percent-encoded"));
    }
    Ok(service.clone())
}

fn header(index: usize, header: &spec::Header) -> Result<(HeaderName, HeaderText), Invalid> {
    let field = |part: &str| format!("target.headers[{index}]{part}");
    let name = HeaderName::try_from(&header.name)
        .map_err(|_| Invalid::new(field(".name"), "is not a header name; use letters, digits and hyphens"))?;
    if FRAMING_HEADERS.contains(&name.as_str()) {
        return Err(Invalid::new(field(".name"), "this header frames the request and cannot be set"));
    }
    let text = match (&header.value, &header.value_from) {
        (Some(value), None) => match HeaderValue::from_bytes(value.as_bytes()) {
            Ok(literal) if value.chars().count() <= 1024 => HeaderText::Literal(literal),
            _ => return Err(Invalid::new(field(".value"), "must be one line of at most 1024 characters")),
        },
        (None, Some(source)) => {
            let secret = &source.secret_key_ref;
            HeaderText::Secret(mounted(&field(".valueFrom.secretKeyRef"), Kind::Secret, &secret.name, &secret.key)?)
        }
        _ => return Err(Invalid::new(field(""), "set exactly one of value and valueFrom")),
    };
    Ok((name, text))
}

fn mounted(field: &str, kind: Kind, name: &str, key: &str) -> Result<MountedKey, Invalid> {
    object_name(field, name)?;
    let legal = key.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if !legal || matches!(key, "" | ".") || key.starts_with("..") {
        return Err(Invalid::new(format!("{field}.key"), "must be made of letters, digits, '-', '_' and '.'"));
    }
    Ok(MountedKey { kind, name: name.into(), key: key.into() })
}
