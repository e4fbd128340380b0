//! Tells an execution's changes as the events of Lambda's GetDurableExecutionHistory.

use serde_json::{Value, json};

use super::change::Change;
use super::execution::Execution;
use super::operation::{Kind, Operation, Status, Time, TimeUnit, error_object, without_nulls};

/// Gives the ARN of the execution that a chained invoke starts.
type CalleeArn<'a> = &'a (dyn Fn(&Execution, &Operation) -> String + Sync);

pub struct History<'a> {
    /// The id of the execution that is wanted. Others of the same name may come before and after it.
    id: &'a str,
    shows_data: bool,
    callee_arn: CalleeArn<'a>,
    execution: Option<Execution>,
    events: Vec<Value>,
}

impl<'a> History<'a> {
    pub fn new(id: &'a str, shows_data: bool, callee_arn: CalleeArn<'a>) -> Self {
        Self { id, shows_data, callee_arn, execution: None, events: Vec::new() }
    }

    /// It is empty if there is no such execution.
    pub fn into_events(self) -> Vec<Value> {
        self.events
    }

    pub fn take_in(&mut self, at: Time, change: Change) {
        match change {
            Change::Start { ref start, .. } if start.id != self.id => self.execution = None,
            Change::Start { ref start, .. } => {
                let details =
                    json!({"Input": self.data(Some(&start.input)), "ExecutionTimeout": start.timeout_seconds});
                self.push("ExecutionStarted", &Operation { id: start.id.clone(), ..Operation::default() }, at, details);
                Execution::apply(&mut self.execution, at, change);
            }
            // One checkpoint can change an operation twice, and each event depends on the state before it.
            Change::Checkpoint { operations } | Change::Outside { operations } => {
                for operation in operations {
                    if let Some((kind, details)) = self.event_of(&operation, at) {
                        self.push(&kind, &operation, at, details);
                    }
                    Execution::apply(&mut self.execution, at, Change::Checkpoint { operations: vec![operation] });
                }
            }
            change => {
                self.add_events_of_execution(at, &change);
                Execution::apply(&mut self.execution, at, change);
            }
        }
    }

    fn add_events_of_execution(&mut self, at: Time, change: &Change) {
        let Some(execution) = &self.execution else { return };
        let completed = |started: Time, error: Option<&Value>| {
            let [start, end] = [started, at].map(|time| TimeUnit::Seconds.show(time));
            let error = error.map(|error| self.data(Some(error)));
            json!({"StartTimestamp": start, "EndTimestamp": end, "RequestId": execution.request_id, "Error": error})
        };
        let cut_off = error_object("Host.Replaced", "another host took the execution over during the invocation");
        let (kind, id, details) = match (change, execution.invoked) {
            (Change::Return { error }, Some(started)) => {
                ("InvocationCompleted".into(), "", completed(started, error.as_ref()))
            }
            (Change::TakeOver { .. }, Some(started)) => {
                ("InvocationCompleted".into(), "", completed(started, Some(&cut_off)))
            }
            (Change::End { ending, .. }, _) => {
                let details = self.outcome(ending.status, ending.result.as_ref(), ending.error.as_ref());
                (format!("Execution{:?}", ending.status), self.id, details)
            }
            _ => return,
        };
        self.push(&kind, &Operation { id: id.into(), ..Operation::default() }, at, details);
    }

    /// The event's type and details.
    fn event_of(&self, after: &Operation, at: Time) -> Option<(String, Value)> {
        let execution = self.execution.as_ref()?;
        if after.kind == Kind::Execution || execution.get(&after.id).is_some_and(|before| before.status == after.status)
        {
            return None;
        }
        let seconds_from = |time: Time| after.due.map(|due| due.saturating_sub(time).div_ceil(1000));
        let outcome = |status| self.outcome(status, after.result.as_ref(), after.error.as_ref());
        let (status, details) = match (after.kind, after.status) {
            (_, Status::Ready) => return None,
            (Kind::Wait, Status::Started) => {
                let end = after.due.map(|due| TimeUnit::Seconds.show(due));
                (Status::Started, json!({"Duration": seconds_from(after.started), "ScheduledEndTimestamp": end}))
            }
            (Kind::Wait, Status::Succeeded) => (Status::Succeeded, json!({"Duration": seconds_from(after.started)})),
            (Kind::Callback, Status::Started) => (
                Status::Started,
                json!({"CallbackId": after.callback_id, "Timeout": after.timeout_seconds, "HeartbeatTimeout": after.heartbeat_seconds}),
            ),
            (Kind::ChainedInvoke, Status::Started) => (
                Status::Started,
                json!({
                    "FunctionName": after.function, "TenantId": after.tenant_id, "Input": self.data(after.input.as_ref()),
                    "ExecutedVersion": "$LATEST", "DurableExecutionArn": (self.callee_arn)(execution, after),
                }),
            ),
            (_, Status::Started) => (Status::Started, json!({})),
            (Kind::Step, status) => {
                // A wait for a condition asks for its next attempt with no error.
                let has_failed = status == Status::Failed || after.error.is_some();
                let attempt = if has_failed { Status::Failed } else { Status::Succeeded };
                let mut details = outcome(attempt);
                details["RetryDetails"] = without_nulls(
                    json!({"CurrentAttempt": after.attempts, "NextAttemptDelaySeconds": seconds_from(at)}),
                );
                (attempt, details)
            }
            (_, status) => (status, outcome(status)),
        };
        Some((format!("{:?}{status:?}", after.kind), details))
    }

    fn outcome(&self, status: Status, result: Option<&String>, error: Option<&Value>) -> Value {
        if status == Status::Succeeded {
            json!({"Result": self.data(result)})
        } else {
            json!({"Error": self.data(error)})
        }
    }

    fn data(&self, payload: Option<&impl serde::Serialize>) -> Value {
        let is_truncated = payload.is_some() && !self.shows_data;
        without_nulls(json!({"Payload": payload.filter(|_| self.shows_data), "Truncated": is_truncated}))
    }

    fn push(&mut self, kind: &str, subject: &Operation, at: Time, details: Value) {
        self.events.push(without_nulls(json!({
            "EventId": self.events.len() + 1, "EventType": kind, "EventTimestamp": TimeUnit::Seconds.show(at),
            "Id": Some(&subject.id).filter(|id| !id.is_empty()), "Name": subject.name, "SubType": subject.sub_type,
            "ParentId": subject.parent_id, format!("{kind}Details"): without_nulls(details),
        })));
    }
}
