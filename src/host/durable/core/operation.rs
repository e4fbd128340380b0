//! One operation of an execution: how updates change it, and how the SDKs read it.
//!
//! Operations are stored as they are serialised here, so add fields, and change none.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

/// Milliseconds since 1970.
pub type Time = u64;

const LONGEST_DELAY_SECONDS: u64 = 31_622_400;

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
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Action {
    Start,
    Succeed,
    Fail,
    Retry,
    Cancel,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Update {
    pub id: String,
    pub r#type: Kind,
    pub action: Action,
    parent_id: Option<String>,
    name: Option<String>,
    sub_type: Option<String>,
    pub payload: Option<String>,
    error: Option<Value>,
    #[serde(default)]
    context_options: Value,
    #[serde(default)]
    step_options: Value,
    #[serde(default)]
    wait_options: Value,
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
    /// When a wait ends, or a step may run again.
    pub due: Option<Time>,
    /// Of the execution itself.
    pub input: Option<String>,
    pub result: Option<String>,
    pub error: Option<Value>,
    pub replay_children: Option<bool>,
}

impl Operation {
    /// What `update` makes of `before`, or why it is not allowed.
    pub fn updated(before: Option<&Self>, update: Update, now: Time) -> Result<Self, String> {
        let Update { id, r#type: kind, action, parent_id, name, sub_type, .. } = update;
        let fresh = || Self { id, kind, parent_id, name, sub_type, started: now, ..Self::default() };
        let mut after = before.cloned().unwrap_or_else(fresh);
        let due = |seconds: &Value| match seconds.as_f64().map(f64::ceil) {
            Some(seconds) if (0.0..=LONGEST_DELAY_SECONDS as f64).contains(&seconds) => Ok(now + seconds as u64 * 1000),
            _ => Err(format!("a delay must be given, and be at most {LONGEST_DELAY_SECONDS} seconds")),
        };
        let is_open = after.kind == kind && matches!(after.status, Status::Started | Status::Ready);
        (after.status, after.due) = match (kind, action) {
            (Kind::Callback, _) => {
                return Err("sqs-bridge host does not support callbacks; poll with a wait for a condition".into());
            }
            (Kind::ChainedInvoke, _) => {
                return Err(
                    "sqs-bridge host does not support chained invokes; call the other function in a step".into()
                );
            }
            (Kind::Wait, Action::Start) if before.is_none() => {
                (Status::Started, Some(due(&update.wait_options["WaitSeconds"])?))
            }
            (Kind::Wait, Action::Cancel) if is_open => (Status::Cancelled, after.due),
            (Kind::Step | Kind::Context, Action::Start) if is_open => (Status::Started, None),
            (Kind::Step, Action::Retry) if is_open => {
                (Status::Pending, Some(due(&update.step_options["NextAttemptDelaySeconds"])?))
            }
            (Kind::Step | Kind::Context | Kind::Execution, Action::Succeed) if is_open => (Status::Succeeded, None),
            (Kind::Step | Kind::Context | Kind::Execution, Action::Fail) if is_open => (Status::Failed, None),
            _ => {
                return Err(format!(
                    "{action:?} is not allowed for a {kind:?} that is {:?}; is the handler deterministic?",
                    after.status
                ));
            }
        };
        if action != Action::Start {
            // A wait for a condition keeps its state in the result, from one attempt to the next.
            after.result = update.payload.or(after.result.filter(|_| action == Action::Retry));
            after.error = update.error;
            after.attempts = after.attempts.saturating_add(1);
            after.ended = (action != Action::Retry).then_some(now);
            after.replay_children = update.context_options["ReplayChildren"].as_bool();
        }
        Ok(after)
    }

    /// When time alone will change it.
    pub fn timer(&self) -> Option<Time> {
        self.due.filter(|_| matches!(self.status, Status::Started | Status::Pending))
    }

    pub fn fire(&mut self) {
        (self.status, self.ended) =
            if self.kind == Kind::Wait { (Status::Succeeded, self.due) } else { (Status::Ready, None) };
    }

    /// About its size as JSON.
    pub fn bytes(&self) -> usize {
        let texts = [&self.input, &self.result, &self.name, &self.parent_id, &self.sub_type].into_iter().flatten();
        200 + texts.map(String::len).sum::<usize>() + self.error.as_ref().map_or(0, |error| error.to_string().len())
    }

    pub fn to_wire(&self, unit: TimeUnit) -> Value {
        let time = |time: Option<Time>| {
            time.map(|time| if unit == TimeUnit::Seconds { json!(time as f64 / 1000.0) } else { json!(time) })
        };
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
            _ => ("ExecutionDetails", json!({"InputPayload": self.input})),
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

pub fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}
