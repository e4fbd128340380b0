//! One operation of an execution: what time makes of it, and how the SDKs read it.
//!
//! Operations are stored as they are serialised here, so add fields, and change none.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

/// Milliseconds since 1970.
pub type Time = u64;

/// A year, which is also the longest execution.
pub const LONGEST_DELAY_SECONDS: u64 = 31_622_400;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Kind {
    #[default]
    Execution,
    Context,
    Step,
    Wait,
    Callback,
    ChainedInvoke,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    #[default]
    Started,
    /// A step waits for its next attempt.
    Pending,
    Ready,
    Succeeded,
    Failed,
    Cancelled,
    TimedOut,
    Stopped,
}

impl Status {
    /// The status as Lambda names it for an execution. All that has not ended is running.
    pub fn of_execution(self) -> &'static str {
        match self {
            Self::Started | Self::Pending | Self::Ready => "RUNNING",
            Self::Succeeded => "SUCCEEDED",
            Self::Failed => "FAILED",
            Self::TimedOut => "TIMED_OUT",
            Self::Cancelled | Self::Stopped => "STOPPED",
        }
    }

    pub fn parse_of_execution(name: &str) -> Option<Self> {
        let all = [Self::Started, Self::Succeeded, Self::Failed, Self::TimedOut, Self::Stopped];
        all.into_iter().find(|status| status.of_execution() == name)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Operation {
    pub id: String,
    pub kind: Kind,
    pub status: Status,
    pub started: Time,
    pub ended: Option<Time>,
    pub parent_id: Option<String>,
    pub name: Option<String>,
    pub sub_type: Option<String>,
    /// A step's attempts that have ended.
    pub attempts: u32,
    /// When a wait ends, a step may run again, or a callback times out.
    pub due: Option<Time>,
    /// The input of the execution itself, or of a chained invoke.
    pub input: Option<String>,
    pub result: Option<String>,
    pub error: Option<Value>,
    pub replay_children: Option<bool>,
    pub callback_id: Option<String>,
    pub timeout_seconds: Option<u64>,
    pub heartbeat_seconds: Option<u64>,
    /// The function that a chained invoke calls. The next three are passed to it.
    pub function: Option<String>,
    pub tenant_id: Option<String>,
    pub client_context: Option<String>,
    pub trace: Option<String>,
}

impl Operation {
    /// When time alone will change it.
    pub fn timer(&self) -> Option<Time> {
        self.due.filter(|_| self.is_open())
    }

    pub fn is_open(&self) -> bool {
        matches!(self.status, Status::Started | Status::Pending)
    }

    /// The operation as it is once its timer has fired.
    pub fn fired(&self) -> Self {
        match self.kind {
            Kind::Wait => Self { status: Status::Succeeded, ended: self.due, ..self.clone() },
            Kind::Callback => {
                let error = match self.due == self.callback_deadline() {
                    true => error_object("Callback.Timeout", "the callback was not answered in time"),
                    false => error_object("Callback.Heartbeat", "the callback's heartbeat did not come in time"),
                };
                Self { status: Status::TimedOut, ended: self.due, error: Some(error), ..self.clone() }
            }
            _ => Self { status: Status::Ready, ..self.clone() },
        }
    }

    /// When a callback times out if its last sign of life is at `heartbeat`.
    pub fn callback_due(&self, heartbeat: Time) -> Option<Time> {
        self.heartbeat_seconds
            .map(|seconds| heartbeat + seconds * 1000)
            .into_iter()
            .chain(self.callback_deadline())
            .min()
    }

    fn callback_deadline(&self) -> Option<Time> {
        self.timeout_seconds.map(|seconds| self.started + seconds * 1000)
    }

    /// The operation's approximate size as JSON.
    pub fn bytes(&self) -> usize {
        let names = [&self.name, &self.parent_id, &self.sub_type, &self.function, &self.tenant_id, &self.trace];
        let texts = names.into_iter().chain([&self.input, &self.result, &self.client_context]).flatten();
        200 + texts.map(String::len).sum::<usize>() + self.error.as_ref().map_or(0, |error| error.to_string().len())
    }

    pub fn to_wire(&self, unit: TimeUnit) -> Value {
        let time = |time: Option<Time>| time.map(|time| unit.show(time));
        let (details_key, details) = match self.kind {
            Kind::Step => (
                "StepDetails",
                json!({"Attempt": self.attempts, "NextAttemptTimestamp": time(self.due), "Result": self.result, "Error": self.error}),
            ),
            Kind::Wait => ("WaitDetails", json!({"ScheduledEndTimestamp": time(self.due)})),
            Kind::Context => (
                "ContextDetails",
                json!({"ReplayChildren": self.replay_children, "Result": self.result, "Error": self.error}),
            ),
            Kind::Callback => {
                ("CallbackDetails", json!({"CallbackId": self.callback_id, "Result": self.result, "Error": self.error}))
            }
            Kind::ChainedInvoke => ("ChainedInvokeDetails", json!({"Result": self.result, "Error": self.error})),
            Kind::Execution => ("ExecutionDetails", json!({"InputPayload": self.input})),
        };
        without_nulls(json!({
            "Id": self.id, "ParentId": self.parent_id, "Name": self.name, "Type": self.kind, "SubType": self.sub_type,
            "Status": self.status, "StartTimestamp": time(Some(self.started)), "EndTimestamp": time(self.ended),
            details_key: without_nulls(details),
        }))
    }
}

/// The SDKs expect milliseconds in an invocation's event, and seconds from the API.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeUnit {
    Milliseconds,
    Seconds,
}

impl TimeUnit {
    pub fn show(self, time: Time) -> Value {
        if self == Self::Seconds { json!(time as f64 / 1000.0) } else { json!(time) }
    }
}

/// An error in the form that the durable API has.
pub fn error_object(kind: &str, message: &str) -> Value {
    json!({"ErrorType": kind, "ErrorMessage": message})
}

pub fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}
