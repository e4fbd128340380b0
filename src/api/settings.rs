//! Validation: a spec goes in, and settings that need no further checks come out.

use std::ops::RangeInclusive;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::mounts::{Kind, MountedKey};
use super::spec::{self, Format, QueueBindingSpec, Scheme, ServiceRef};
use crate::filter::Filter;
use crate::queue::{self, QueueAddress};

const FRAMING_HEADERS: [&str; 7] =
    ["connection", "content-length", "expect", "te", "trailer", "transfer-encoding", "upgrade"];

/// A field of the spec, what is wrong with it, and what to write instead.
#[derive(Debug, thiserror::Error)]
#[error("spec.{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub queue: QueueAddress,
    pub auth: spec::Auth,
    pub target: TargetSettings,
    pub suspend: bool,
    pub batch_size: usize,
    pub batching_window: Duration,
    pub filters: Vec<Filter>,
    pub unwrap_sns: bool,
    pub minimum_pollers: u32,
    pub concurrency_limit: Option<usize>,
    pub min_replicas: u32,
}

#[derive(Clone, Debug)]
pub struct TargetSettings {
    pub destination: Destination,
    pub ca: Option<MountedKey>,
    pub format: Format,
    pub timeout: Duration,
    pub headers: Vec<(HeaderName, HeaderText)>,
    pub report_batch_item_failures: bool,
}

#[derive(Clone, Debug)]
pub enum Destination {
    Url(Uri),
    Service(ServiceRef),
}

#[derive(Clone, Debug)]
pub enum HeaderText {
    Literal(HeaderValue),
    Secret(MountedKey),
}

impl Settings {
    pub fn check(spec: &QueueBindingSpec) -> Result<Self, Invalid> {
        let batching_window = duration("batchingWindow", &spec.batching_window, Duration::from_mins(5))?;
        let is_single = spec.target.format == Format::Message;
        let batch_size =
            number("batchSize", spec.batch_size.unwrap_or(if is_single { 1 } else { 10 }), 1..=10_000)? as usize;
        if is_single && batch_size > 1 {
            return Err(Invalid::new("batchSize", "target.format Message sends one message a call; remove batchSize"));
        }
        if batch_size > 10 && batching_window < Duration::from_secs(1) {
            return Err(Invalid::new("batchSize", "a batch above 10 needs a batchingWindow of 1s or more"));
        }
        let limits = spec.limits.unwrap_or_default();
        let limit = |field, value: Option<i32>| value.map(|n| number(field, n, 1..=i32::MAX).map(|n| n as usize));
        let settings = Self {
            queue: QueueAddress::parse(&spec.queue)?,
            auth: auth(spec.auth.clone().unwrap_or_default())?,
            target: target(spec)?,
            suspend: spec.suspend,
            batch_size,
            batching_window,
            filters: filters(&spec.filters)?,
            unwrap_sns: spec.unwrap_sns,
            minimum_pollers: number("scaling.minimumPollers", spec.scaling.minimum_pollers, 1..=200)?,
            concurrency_limit: limit("limits.concurrency", limits.concurrency).transpose()?,
            min_replicas: number("pods.minReplicas", spec.pods.min_replicas, 1..=100)?,
        };
        if settings.has_limits() && settings.min_replicas > 1 {
            let problem = "limits are exact because one pod enforces them; remove minReplicas or the limits";
            return Err(Invalid::new("pods.minReplicas", problem));
        }
        Ok(settings)
    }

    pub fn has_limits(&self) -> bool {
        self.concurrency_limit.is_some()
    }

    /// The longest that a received message takes to reach the end of its call, when the function
    /// accepts calls: it may wait for one open call, and on FIFO for the rest of its receive.
    pub fn longest_delivery(&self) -> Duration {
        let own_calls = if self.queue.is_fifo() { queue::MAX_BATCH.div_ceil(self.batch_size) } else { 1 };
        self.target.timeout * (1 + own_calls as u32)
    }

    /// How long a drain may take: an open long poll, the delivery of what it brings, then deletes.
    pub fn grace_period(&self) -> Duration {
        queue::RECEIVE_DEADLINE + self.longest_delivery() + Duration::from_secs(15)
    }

    /// Every Secret and ConfigMap key that the poller reads.
    pub fn mounted_keys(&self) -> Vec<MountedKey> {
        let credentials = self.auth.secret_ref.iter().flat_map(|secret| MountedKey::credentials(&secret.name));
        let headers = self.target.headers.iter().filter_map(|(_, text)| match text {
            HeaderText::Secret(key) => Some(key.clone()),
            HeaderText::Literal(_) => None,
        });
        credentials.chain(headers).chain(self.target.ca.clone()).collect()
    }
}

fn filters(filters: &[spec::Filter]) -> Result<Vec<Filter>, Invalid> {
    if filters.len() > 10 {
        return Err(Invalid::new("filters", "must have at most 10 entries; join some with $or"));
    }
    let parse = |(index, filter): (usize, &spec::Filter)| {
        Filter::parse(&filter.pattern)
            .map_err(|error| Invalid::new(format!("filters[{index}].pattern"), error.to_string()))
    };
    filters.iter().enumerate().map(parse).collect()
}

fn auth(auth: spec::Auth) -> Result<spec::Auth, Invalid> {
    if let Some(name) = &auth.service_account_name {
        object_name("auth.serviceAccountName", name)?;
    }
    if let Some(secret) = &auth.secret_ref {
        object_name("auth.secretRef.name", &secret.name)?;
    }
    if auth.assume_role.as_ref().is_some_and(|role| !role.arn.starts_with("arn:aws") || !role.arn.contains(":role/")) {
        return Err(Invalid::new("auth.assumeRole.arn", "must look like arn:aws:iam::111122223333:role/NAME"));
    }
    Ok(auth)
}

fn target(spec: &QueueBindingSpec) -> Result<TargetSettings, Invalid> {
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
    let ca = target.ca_ref.as_ref().map(|ca| mounted("target.caRef", Kind::ConfigMap, &ca.config_map_name, &ca.key));
    Ok(TargetSettings {
        destination,
        ca: ca.transpose()?,
        format: target.format,
        timeout,
        headers: target
            .headers
            .iter()
            .enumerate()
            .map(|(index, each)| header(index, each))
            .collect::<Result<_, _>>()?,
        report_batch_item_failures: spec.report_batch_item_failures,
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

fn object_name(field: &str, name: &str) -> Result<(), Invalid> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let legal = name.chars().all(|c| plain(c) || c == '-' || c == '.');
    if legal && name.starts_with(plain) && name.ends_with(plain) && name.len() <= 253 {
        return Ok(());
    }
    Err(Invalid::new(field, format!("{name:?} is not a Kubernetes name; use lower-case letters, digits and hyphens")))
}

/// The text is never quoted back, in case it holds a password.
pub(crate) fn http_url(field: &str, text: &str) -> Result<url::Url, Invalid> {
    let well_formed = (text.starts_with("http://") || text.starts_with("https://"))
        && !text.contains(|c: char| c == '#' || c.is_whitespace());
    if !well_formed {
        return Err(Invalid::new(field, "must start with http:// or https:// and have no space or #"));
    }
    let url = url::Url::parse(text).map_err(|error| Invalid::new(field, format!("is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Invalid::new(field, "must not hold a user name or password; keep credentials in a Secret"));
    }
    Ok(url)
}

fn number(field: &str, value: i32, range: RangeInclusive<i32>) -> Result<u32, Invalid> {
    if range.contains(&value) {
        return Ok(value.unsigned_abs());
    }
    let allowed = match range.into_inner() {
        (least, i32::MAX) => format!("{least} or more"),
        (least, most) => format!("from {least} to {most}"),
    };
    Err(Invalid::new(field, format!("is {value}, but must be {allowed}")))
}

fn duration(field: &str, text: &str, most: Duration) -> Result<Duration, Invalid> {
    match text.parse::<kube::core::Duration>() {
        Ok(parsed) if !parsed.is_negative() && Duration::from(parsed) <= most => Ok(parsed.into()),
        Ok(_) => {
            Err(Invalid::new(field, format!("is {text}, but must be from 0s to {}", humantime::format_duration(most))))
        }
        Err(_) => Err(Invalid::new(field, format!("{text:?} is not a duration; write one like 500ms, 30s or 1m30s"))),
    }
}
