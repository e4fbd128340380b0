//! What a poller process serves at `/status`, and the controller reads.

mod claim;
pub mod execution;
mod load;
mod reason;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnError, serde_as};

pub use self::claim::{Claim, Claims};
pub use self::load::{Ceiling, Load, PodUse, SizedBy};
pub use self::reason::{Problem, Reason, with_causes};

/// The port of a poller pod's admin server.
pub const ADMIN_PORT: u16 = 9090;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Reports {
    pub bindings: Vec<Report>,
    /// The digest of the assignments that the process last read, if it runs in a pod.
    pub assignments: Option<String>,
}

impl Reports {
    /// A number that changes when the controller should look again at once.
    pub fn wakes(&self) -> u64 {
        self.loads().map(|load| load.wakes).sum()
    }

    pub fn loads(&self) -> impl Iterator<Item = &Load> {
        self.bindings.iter().filter_map(|report| report.load.as_ref())
    }
}

/// One binding, as one process sees it. Fields default, as pods and controller upgrade apart.
#[serde_as]
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub namespace: String,
    pub name: String,
    /// That of the assignment that it runs.
    pub version: String,
    /// The binding has left this process or its queue, and this poller is draining.
    pub is_leaving: bool,
    /// Why messages cannot flow.
    pub not_ready: Option<Problem>,
    /// What is failing although messages may flow.
    pub degraded: Option<Problem>,
    pub pollers: u32,
    pub demand: Demand,
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub limited_by: Option<LimitedBy>,
    /// The messages that wait in the queue, unless the last reading failed.
    pub backlog: Option<u64>,
    pub events_per_second: f64,
    pub open_calls: usize,
    pub open_receives: usize,
    pub held_messages: usize,
    pub held_bytes: usize,
    /// The load on the function, if the binding has `target.scale`.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    #[serde(skip)]
    pub claim: Claim,
}

/// The pollers that a pod could use.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Demand {
    /// The pollers for the pod's own part of the traffic.
    pub own: f64,
    /// The pollers for the queue's backlog, which every pod sees.
    pub backlog: f64,
}

// What holds throughput back. Doc comments here would become part of the CRD's schema.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub enum LimitedBy {
    Sqs,
    S3,
    Target,
    Limits,
    FifoGroups,
    Memory,
    Pollers,
}

impl LimitedBy {
    pub const ALL: [Self; 7] =
        [Self::Sqs, Self::S3, Self::Target, Self::Limits, Self::FifoGroups, Self::Memory, Self::Pollers];
}
