//! What the controller tells a poller pod to do, through its environment.

use serde::{Deserialize, Serialize};

use crate::api::QueueBindingSpec;

pub const VARIABLE: &str = "SQS_BRIDGE_ASSIGNMENT";
pub const MEMORY_LIMIT_VARIABLE: &str = "SQS_BRIDGE_MEMORY_LIMIT";

/// The memory limit of a pod by default, and what a poller assumes when it is told of none.
pub const DEFAULT_MEMORY_LIMIT: usize = 512 << 20;

/// What the program needs beside one receive of the largest messages and a function's largest reply.
const LEAST_MEMORY_LIMIT: usize = 64 << 20;

/// Reads a memory limit, and refuses one that is too small to be safe.
pub fn memory_limit(text: &str) -> Result<usize, String> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| usize::try_from(bytes).ok());
    let bytes = bytes.ok_or("must be a number of bytes, or a size such as 256Mi or 1G")?;
    if bytes < LEAST_MEMORY_LIMIT {
        let least = LEAST_MEMORY_LIMIT >> 20;
        return Err(format!("must be {least}Mi or more, as one receive of large messages could exceed a lower limit"));
    }
    Ok(bytes)
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub namespace: String,
    pub name: String,
    pub spec: QueueBindingSpec,
    /// The port behind `spec.target.service`; absent until the controller has found it.
    pub service_port: Option<ServicePort>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ServicePort {
    pub number: u16,
    /// How EndpointSlices know the port. It is empty if the port has no name.
    pub name: String,
}

impl Assignment {
    /// JSON with no dollar sign, since Kubernetes expands `$(NAME)` in environment values.
    pub fn to_variable(&self) -> String {
        serde_json::json!(self).to_string().replace('$', r"\u0024")
    }
}
