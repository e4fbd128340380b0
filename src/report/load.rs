//! What a poller tells the controller of the work for a function that is scaled.

use std::collections::BTreeSet;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Calls are counted in pods here: with `callsPerPod: 4`, two calls are 0.5.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Load {
    pub deployment: String,
    /// The calls that are open now.
    pub open: f64,
    /// The calls that recent traffic keeps open.
    pub busy: f64,
    /// The calls that the messages in hand would make.
    pub waiting: f64,
    /// The calls that the messages in the queue would make. It is zero unless the function is what holds them up.
    pub backlog: f64,
    /// How long a full call takes.
    pub call_seconds: f64,
    /// The most calls that there can be, however many pods there are.
    pub ceiling: Option<Ceiling>,
    /// Whether the function queues or refuses calls that the binding's limits would allow.
    pub is_saturated: bool,
    /// Whether any message is in hand that the function has yet to finish.
    pub has_work: bool,
    /// The queue or the function's pods cannot be read, so a low figure says nothing.
    pub is_doubtful: bool,
    /// How many calls have started, which shows work that came and went between two readings.
    pub calls: u64,
    /// How often work has arrived with no pod to take it.
    pub wakes: u64,
    /// How the function's pods are used. It is not known with `routing: Service`.
    pub pods: Option<PodUse>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Ceiling {
    pub calls: f64,
    pub cause: SizedBy,
}

/// What one poller is doing with the function's pods.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct PodUse {
    /// The pods with calls open, first the one that has had no pause for longest.
    pub busy: Vec<IpAddr>,
    /// The pods with no call open, which will get none for the next few seconds.
    pub retired: BTreeSet<IpAddr>,
}

// Why a function has the pods that it has. Doc comments here would become part of the CRD's schema.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum SizedBy {
    Idle,
    Demand,
    RecentDemand,
    BusyPods,
    MinReplicas,
    MaxReplicas,
    StartingPods,
    Failures,
    Limits,
    FifoGroups,
    Sqs,
    S3,
    NoGain,
    NoReading,
}

impl SizedBy {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Idle => "there has been no work for idleAfter",
            Self::Demand => "that is what the work needs",
            Self::RecentDemand => "fewer would do now, but these were needed a moment ago",
            Self::BusyPods => "fewer would do, once the pods that are to go have finished their calls",
            Self::MinReplicas => "fewer would do, but that is minReplicas",
            Self::MaxReplicas => "the work could use more, but that is maxReplicas",
            Self::StartingPods => "no more are added until these are ready",
            Self::Failures => "more would not help, as the function is failing",
            Self::Limits => "more would not help, as spec.limits or maximumPollers allow no more calls",
            Self::FifoGroups => "more would not help, as each FIFO group has one call at a time",
            Self::Sqs => "more would not help, as SQS gives out no more messages",
            Self::S3 => "more would not help, as payloads cannot be read from S3",
            Self::NoGain => "more were tried, and the function got no more done",
            Self::NoReading => "the demand cannot be read, so no pod is removed",
        }
    }
}
