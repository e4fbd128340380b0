//! What a host tells `sqs-bridge executions` of a durable execution. Times are in milliseconds since 1970.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Where a durable host serves it, on its admin listener.
pub const PATH: &str = "/sqs-bridge/executions";
pub const ADMIN_PORT: u16 = 9091;

/// Whether an execution's name is a SHA-256 digest, as those are that the host chooses itself.
pub fn is_digest(name: &str) -> bool {
    name.len() == 64 && name.chars().all(|c| c.is_ascii_hexdigit())
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Search {
    pub status: Option<String>,
    /// Leaves out those whose messages come from a queue of another name.
    pub queue: Option<String>,
    /// An execution's name or the start of it, or the id of one of its messages.
    pub text: Option<String>,
    pub limit: usize,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    pub arn: String,
    pub status: String,
    pub started: u64,
    pub ended: Option<u64>,
    pub queue: Option<String>,
    pub message_ids: Vec<String>,
    /// The latest to start.
    pub step: Option<String>,
    pub wait: Option<Wait>,
    pub error: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub what: String,
    pub until: Option<u64>,
    pub callback_id: Option<String>,
}

impl Wait {
    pub fn until_text(&self) -> Option<String> {
        self.until.map(time_text)
    }
}

pub fn time_text(time: u64) -> String {
    Timestamp::from_millisecond(time as i64).map(|time| format!("{time:.0}")).unwrap_or_default()
}
