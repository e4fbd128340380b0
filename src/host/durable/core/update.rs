//! What a durable SDK may ask for in a checkpoint, and what that makes of an operation.

use serde::Deserialize;
use serde_json::Value;

use super::operation::{Kind, LONGEST_DELAY_SECONDS, Operation, Status, Time};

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
    #[serde(default)]
    callback_options: Value,
    #[serde(default)]
    chained_invoke_options: Value,
}

impl Update {
    /// What it makes of `before`, or why it is not allowed.
    pub fn apply(
        self,
        before: Option<&Operation>,
        new_callback_id: impl Fn() -> String,
        now: Time,
    ) -> Result<Operation, String> {
        let Self { id, r#type: kind, action, parent_id, name, sub_type, mut payload, .. } = self;
        let fresh = || Operation { id, kind, parent_id, name, sub_type, started: now, ..Operation::default() };
        let mut after = before.cloned().unwrap_or_else(fresh);
        let due = |delay: &Value| seconds(delay).map(|seconds| Some(now + seconds * 1000));
        let is_open = after.kind == kind && matches!(after.status, Status::Started | Status::Ready);
        (after.status, after.due) = match (kind, action) {
            (Kind::Callback, Action::Start) if before.is_none() => {
                let limit = |name: &str| self.callback_options.get(name).map_or(Ok(0), seconds);
                after.timeout_seconds = Some(limit("TimeoutSeconds")?).filter(|seconds| *seconds > 0);
                after.heartbeat_seconds = Some(limit("HeartbeatTimeoutSeconds")?).filter(|seconds| *seconds > 0);
                after.callback_id = Some(new_callback_id());
                (Status::Started, after.callback_due(now))
            }
            (Kind::ChainedInvoke, Action::Start) if before.is_none() => {
                let option = |name: &str| self.chained_invoke_options[name].as_str().map(str::to_owned);
                after.function = Some(option("FunctionName").ok_or("a chained invoke needs a FunctionName")?);
                (after.tenant_id, after.client_context) = (option("TenantId"), option("ClientContext"));
                (after.trace, after.input) = (option("XAmznTraceId"), payload.take());
                (Status::Started, None)
            }
            (Kind::Wait, Action::Start) if before.is_none() => {
                (Status::Started, due(&self.wait_options["WaitSeconds"])?)
            }
            (Kind::Wait, Action::Cancel) if is_open => (Status::Cancelled, after.due),
            (Kind::Step | Kind::Context, Action::Start) if is_open => (Status::Started, None),
            (Kind::Step, Action::Retry) if is_open => {
                (Status::Pending, due(&self.step_options["NextAttemptDelaySeconds"])?)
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
            after.result = payload.or(after.result.filter(|_| action == Action::Retry));
            after.error = self.error;
            after.attempts = after.attempts.saturating_add(1);
            after.ended = (action != Action::Retry).then_some(now);
            after.replay_children = self.context_options["ReplayChildren"].as_bool();
        }
        Ok(after)
    }
}

fn seconds(delay: &Value) -> Result<u64, String> {
    match delay.as_f64().map(f64::ceil) {
        Some(seconds) if (0.0..=LONGEST_DELAY_SECONDS as f64).contains(&seconds) => Ok(seconds as u64),
        _ => Err(format!("a delay must be given, and be at most {LONGEST_DELAY_SECONDS} seconds")),
    }
}
