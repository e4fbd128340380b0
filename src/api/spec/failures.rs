//! `spec.retry` and `spec.deadLetter`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{DURATION, QueueRef};

/// The delays between a message's tries. They are set through its visibility, and so survive a crash.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "duration(self.initialDelay) >= duration('1s')",
        "fieldPath": ".initialDelay",
        "message": "must be 1s or more",
    },
    {
        "rule": "duration(self.maximumDelay) >= duration(self.initialDelay) && duration(self.maximumDelay) <= duration('12h')",
        "fieldPath": ".maximumDelay",
        "message": "must be from initialDelay to 12h",
    },
    {
        "rule": "has(self.backoff) || (self.initialDelay == '5s' && self.maximumDelay == '15m' && self.jitter == 'Full')",
        "fieldPath": ".backoff",
        "message": "delays and jitter apply only with a backoff; set it to Exponential, Linear or Fixed",
    },
]))]
pub struct Retry {
    /// Exponential doubles the delay at each try, Linear adds initialDelay, and Fixed keeps it.
    /// Without it, the delay is the queue's visibility timeout.
    pub backoff: Option<Backoff>,
    /// The delay after the first try, from 1s.
    #[serde(default = "five_seconds")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub initial_delay: String,
    /// The longest delay, up to 12h.
    #[serde(default = "fifteen_minutes")]
    #[schemars(regex(pattern = DURATION), length(max = 32))]
    pub maximum_delay: String,
    /// Full picks a delay from 1s up to the computed one, Half from its upper half, and None takes it as it is.
    #[serde(default)]
    pub jitter: Jitter,
    /// A message that fails this many tries is dead-lettered. Without it, the queue's redrive policy decides.
    #[schemars(range(min = 1))]
    pub maximum_attempts: Option<i32>,
}

impl Retry {
    /// The API server fills in the defaults, so a field that has its default counts as not set.
    pub fn sets_delays(&self) -> bool {
        self.initial_delay != five_seconds()
            || self.maximum_delay != fifteen_minutes()
            || self.jitter != Jitter::default()
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Backoff {
    Exponential,
    Linear,
    Fixed,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Jitter {
    #[default]
    Full,
    Half,
    None,
}

/// The handling of messages that will never succeed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetter {
    /// A queue of the same type as the source. The default is the target of the source's redrive policy.
    pub queue: Option<QueueRef>,
    /// HTTP statuses that dead-letter a message at once. A batch that gets one is tried singly first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), extend("x-kubernetes-validations" = [
        {"rule": "self.all(s, s >= 400 && s <= 599 && s != 429 && s != 503)", "message": "must be from 400 to 599, and not the refusals 429 and 503"},
    ]))]
    pub on_status: Vec<i32>,
}

fn five_seconds() -> String {
    "5s".into()
}

fn fifteen_minutes() -> String {
    "15m".into()
}
