//! Validation: a spec goes in, and settings that need no further checks come out.

mod capacity;
mod failures;
pub mod manifest;
mod scale;
mod target;

use std::time::Duration;

pub use self::capacity::{Capacity, Limits, check_resources};
pub use self::failures::{Failures, RetryPolicy};
pub use self::scale::Scale;
pub use self::target::{Destination, HeaderText, TargetSettings};
use crate::api::field::{Invalid, duration, number, object_name};
use crate::api::names::LONGEST_POOL;
use crate::api::spec::{self, Format, Invocation, QueueBindingSpec};
use crate::assignment::{LONGEST_DRAIN, PodSettings};
use crate::filter::{Filter, Filters};
use crate::mounts::MountedKey;
use crate::queue::{self, QueueAddress};

#[derive(Clone, Debug)]
pub struct Settings {
    pub queue: QueueAddress,
    pub auth: spec::Auth,
    pub target: TargetSettings,
    pub suspend: bool,
    pub batch_size: usize,
    pub batching_window: Duration,
    pub filters: Filters,
    pub unwrap_sns: bool,
    pub s3_payloads: Option<spec::S3Payloads>,
    pub capacity: Capacity,
    pub failures: Failures,
    pub log_level: Option<spec::LogLevel>,
    pub pool: Option<String>,
    pub pod: PodSettings,
}

impl Settings {
    pub fn check(spec: &QueueBindingSpec) -> Result<Self, Invalid> {
        let batching_window = duration("batchingWindow", &spec.batching_window, Duration::from_mins(5))?;
        let is_single = spec.target.format == Format::Message;
        // An execution that fails dead-letters all its messages, so by default it has only one.
        let is_async = spec.target.invocation == Some(Invocation::Event);
        let usual_size = if is_single || is_async { 1 } else { 10 };
        let batch_size = number("batchSize", spec.batch_size.unwrap_or(usual_size), 1..=10_000)? as usize;
        if is_single && batch_size > 1 {
            return Err(Invalid::new("batchSize", "target.format Message sends one message a call; remove batchSize"));
        }
        if batch_size > 10 && batching_window < Duration::from_secs(1) {
            return Err(Invalid::new("batchSize", "a batch above 10 needs a batchingWindow of 1s or more"));
        }
        let capacity = capacity::check(spec)?;
        let queue = QueueAddress::parse(&spec.queue)?;
        if is_async && queue.is_fifo() {
            let problem = "Event would run a FIFO group's messages side by side; use RequestResponse";
            return Err(Invalid::new("target.invocation", problem));
        }
        Ok(Self {
            failures: failures::check(spec, &queue)?,
            queue,
            auth: auth(spec.auth.clone().unwrap_or_default())?,
            target: target::check(spec)?,
            suspend: spec.suspend,
            // A larger batch could never be sent.
            batch_size: batch_size.min(capacity.limits.messages_per_second.unwrap_or(usize::MAX)),
            batching_window,
            filters: filters(&spec.filters)?,
            unwrap_sns: spec.unwrap_sns,
            s3_payloads: spec.s3_payloads.as_ref().map(|payloads| s3_payloads(payloads, is_async)).transpose()?,
            capacity,
            log_level: spec.log_level,
            pool: spec.pods.pool.as_deref().map(pool_name).transpose()?,
            pod: PodSettings::of(spec),
        })
    }

    /// The longest that a received message takes to reach the end of its call, when the function
    /// accepts calls: it may wait for one open call, and on FIFO for the rest of its receive.
    pub fn longest_delivery(&self) -> Duration {
        let own_calls = if self.queue.is_fifo() { queue::MAX_BATCH.div_ceil(self.batch_size) } else { 1 };
        self.target.timeout * (1 + own_calls as u32)
    }

    /// How long a drain may take: an open long poll, the delivery of what it brings, then deletes.
    pub fn grace_period(&self) -> Duration {
        LONGEST_DRAIN.min(queue::RECEIVE_DEADLINE + self.longest_delivery() + Duration::from_secs(15))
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

pub fn pool_name(name: &str) -> Result<String, Invalid> {
    if object_name("", name).is_err() || name.contains('.') || name.len() > LONGEST_POOL {
        let problem =
            format!("{name:?} is not a pool's name; use up to {LONGEST_POOL} lower-case letters, digits and hyphens");
        return Err(Invalid::new("pods.pool", problem));
    }
    Ok(name.into())
}

fn filters(filters: &[spec::Filter]) -> Result<Filters, Invalid> {
    if filters.len() > 10 {
        return Err(Invalid::new("filters", "must have at most 10 entries; join some with $or"));
    }
    let parse = |(index, filter): (usize, &spec::Filter)| {
        Filter::parse(&filter.pattern)
            .map_err(|error| Invalid::new(format!("filters[{index}].pattern"), error.to_string()))
    };
    Ok(Filters::new(&filters.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?))
}

fn s3_payloads(payloads: &spec::S3Payloads, is_async: bool) -> Result<spec::S3Payloads, Invalid> {
    if is_async {
        let problem = "with Event, a failed execution could not put a large payload in the dead-letter queue; use \
                       RequestResponse, or remove s3Payloads";
        return Err(Invalid::new("target.invocation", problem));
    }
    if !(1..=20).contains(&payloads.buckets.len()) {
        return Err(Invalid::new("s3Payloads.buckets", "must list from 1 to 20 buckets"));
    }
    for (index, name) in payloads.buckets.iter().enumerate() {
        if object_name("", name).is_err() || !(3..=63).contains(&name.len()) {
            let problem = format!("{name:?} is not a bucket's name; give the name alone, such as orders-payloads");
            return Err(Invalid::new(format!("s3Payloads.buckets[{index}]"), problem));
        }
    }
    Ok(payloads.clone())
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
