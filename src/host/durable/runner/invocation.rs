//! One invocation of the handler: its event, its checkpoints, and what its result means.

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{info, warn};
use uuid::Uuid;

use super::Runner;
use crate::host::LONGEST_CALL;
use crate::host::durable::chained::error_in;
use crate::host::durable::core::{
    Action, Change, Ending, Execution, MAX_PAGE, Status, TimeUnit, error_object, page_size,
};
use crate::host::durable::mail::{Checkpoint, Page, Rejection};
use crate::host::durable::schedule::now;
use crate::host::durable::{names, summary};
use crate::host::invocation::{Answer, Invocation, MAX_PAYLOAD_BYTES};
use crate::host::pool::WorkerPermit;
use crate::report::execution::Wait;

pub struct OpenInvocation {
    pub answer: BoxFuture<'static, Answer>,
    request_id: String,
    /// Good for one checkpoint. It is unguessable, as it is also the only credential.
    token: String,
    /// The last checkpoint's token, client token and reply, for when the SDK repeats it.
    last: Option<(String, String, Value)>,
}

#[derive(Deserialize)]
#[serde(tag = "Status", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "PascalCase")]
enum Output {
    Succeeded { result: Option<String> },
    Failed { error: Option<Value> },
    Pending,
}

pub fn lost_return() -> Change {
    Change::Return { error: Some(error_object("Host.StoreFailed", "the end of the invocation could not be stored")) }
}

/// Whether the log still has this invocation as the open one.
fn is_current(execution: &Execution, request_id: &str) -> bool {
    execution.invoked.is_some() && execution.request_id == request_id
}

impl Runner {
    /// Gives false if another host has written first. A `start` is stored in the same write.
    pub(super) async fn invoke(
        &mut self,
        permit: WorkerPermit,
        request_id: Uuid,
        start: Option<Change>,
    ) -> Result<bool, Rejection> {
        let (mut updated, mut cause) = (Vec::new(), None);
        if let Some(execution) = self.log.execution.as_mut().filter(|_| start.is_none()) {
            updated = execution.take_news().map(|operation| operation.id.clone()).collect();
            let is_replay = !execution.request_id.is_empty();
            cause = is_replay.then_some(if execution.last_error.is_some() { "crash" } else { "wait" });
        }
        if !self
            .append(start.into_iter().chain([Change::Invoke { request_id: request_id.to_string() }]).collect())
            .await?
        {
            return Ok(false);
        }
        cause.inspect(|cause| self.backend.host.metrics.replays.with_label_values(&[cause]).inc());
        let (execution, token) = (self.log.execution.as_ref().ok_or(Rejection::NotFound)?, new_token());
        let event = json!({
            "DurableExecutionArn": self.backend.arn(&self.mailbox.name, &execution.start.id),
            "CheckpointToken": token,
            "InitialExecutionState": execution.page(0, MAX_PAGE, TimeUnit::Milliseconds),
            "UpdatedOperationIds": updated,
        });
        let latest_deadline = self.callers.iter().map(|caller| caller.deadline).max().filter(|_| !execution.is_async());
        let header = |text: &Option<String>| text.as_ref()?.parse().ok();
        let answer = permit.invoke(Invocation {
            request_id,
            payload: event.to_string().into(),
            deadline: latest_deadline.unwrap_or(Instant::now() + LONGEST_CALL),
            trace: header(&execution.start.trace),
            client_context: header(&execution.start.client_context),
        });
        self.invocation =
            Some(OpenInvocation { answer: answer.boxed(), request_id: request_id.to_string(), token, last: None });
        Ok(true)
    }

    pub(super) async fn take_answer(&mut self, answer: Answer) -> Result<(), Rejection> {
        let Some(OpenInvocation { request_id, .. }) = self.invocation.take() else { return Ok(()) };
        self.turn = None;
        let host = self.backend.id.clone();
        self.commit(|execution| {
            if !is_current(execution, &request_id) {
                return Ok(Vec::new());
            }
            Ok(match interpret(execution, &answer) {
                Ok(Some(ending)) => vec![Change::Return { error: None }, Change::End { host: host.clone(), ending }],
                Ok(None) => vec![Change::Return { error: None }],
                Err(error) => vec![Change::Return { error: Some(error) }],
            })
        })
        .await?;
        let name = &self.mailbox.name;
        match self.log.execution.as_ref().filter(|execution| execution.ending.is_none() && self.owns(execution)) {
            Some(execution) if execution.last_error.is_some() => warn!(
                execution = name,
                request_id,
                "replaying a failed invocation; see the handler's log, and check that it uses a durable SDK"
            ),
            Some(execution) => {
                let wait = summary::wait_of(execution);
                let until = wait.as_ref().and_then(Wait::until_text);
                info!(
                    execution = name,
                    request_id,
                    waits_for = wait.map(|wait| wait.what),
                    until,
                    "the execution waits"
                );
            }
            None => {}
        }
        Ok(())
    }

    pub(super) async fn checkpoint(&mut self, checkpoint: Checkpoint) -> Result<Value, Rejection> {
        let Checkpoint { checkpoint_token, client_token, updates } = checkpoint;
        let open = self.invocation.as_ref().ok_or(Rejection::StaleToken)?;
        if let Some((token, client, reply)) = &open.last
            && (token, Some(client)) == (&checkpoint_token, client_token.as_ref())
        {
            return Ok(reply.clone());
        }
        if checkpoint_token != open.token {
            return Err(Rejection::StaleToken);
        }
        let (updates, request_id, name) =
            (updates.unwrap_or_default(), open.request_id.clone(), self.mailbox.name.clone());
        self.commit(|execution| Ok(Vec::from_iter(execution.fire_timers(now())))).await?;
        self.commit(|execution| {
            if !is_current(execution, &request_id) {
                return Err(Rejection::StaleToken);
            }
            let operations = execution.prepare(updates.clone(), || names::new_callback_id(&name), now());
            let operations = operations.map_err(Rejection::Invalid)?;
            Ok(Vec::from_iter((!operations.is_empty()).then_some(Change::Checkpoint { operations })))
        })
        .await?;
        let retries = updates.iter().filter(|update| update.action == Action::Retry).count();
        self.backend.host.metrics.step_retries.inc_by(retries as u64);

        let (Some(execution), Some(open)) = (&mut self.log.execution, &mut self.invocation) else {
            return Err(Rejection::StaleToken);
        };
        let mut ids: Vec<_> = execution.take_news().map(|operation| operation.id.clone()).collect();
        ids.extend(updates.into_iter().map(|update| update.id));
        let mut seen = std::collections::HashSet::new();
        let changed = ids.iter().filter(|id| seen.insert(*id)).filter_map(|id| execution.get(id));
        let operations: Value = changed.map(|operation| operation.to_wire(TimeUnit::Seconds)).collect();
        open.token = new_token();
        let reply = json!({"CheckpointToken": open.token, "NewExecutionState": {"Operations": operations}});
        open.last = client_token.map(|client| (checkpoint_token, client, reply.clone()));
        Ok(reply)
    }

    pub(super) fn page(&self, page: &Page) -> Result<Value, Rejection> {
        let is_open = self.invocation.as_ref().is_some_and(|open| open.token == page.checkpoint_token);
        let execution = self.log.execution.as_ref().filter(|_| is_open).ok_or(Rejection::StaleToken)?;
        let start = page.marker.as_deref().filter(|marker| !marker.is_empty()).map_or(Ok(0), str::parse);
        let start = start.map_err(|_| Rejection::Invalid("the Marker is not one that was given out".into()))?;
        Ok(execution.page(start, page_size(page.max_items), TimeUnit::Seconds))
    }
}

/// The execution's ending, nothing if it is suspended, or the error for which the invocation is to be repeated.
fn interpret(execution: &Execution, answer: &Answer) -> Result<Option<Ending>, Value> {
    let succeeded = |result: Option<String>| match result {
        Some(result) if result.len() > MAX_PAYLOAD_BYTES => {
            Ending::failed("Function.ResponseSizeTooLarge", "the result is over 6 MiB; return less")
        }
        result => Ending::succeeded(result),
    };
    // A result too large for the handler's reply comes as a checkpoint instead.
    let own = execution.own();
    let ending = match (own.status, answer) {
        (Status::Succeeded, _) => succeeded(own.result.clone()),
        (Status::Failed, _) => Ending::unsuccessful(Status::Failed, own.error.clone()),
        (_, Answer::Result(body)) => match serde_json::from_slice(body) {
            Ok(Output::Succeeded { result }) => succeeded(result),
            Ok(Output::Failed { error }) => Ending::unsuccessful(Status::Failed, error),
            Ok(Output::Pending) if execution.can_resume() => return Ok(None),
            Ok(Output::Pending) => {
                return Err(error_object("Execution.Stuck", "the handler suspended with nothing to wait for"));
            }
            Err(_) => {
                let message =
                    "the handler's result is not a durable SDK's; wrap the handler with one, or remove --durable";
                warn!("{message}");
                Ending::failed("NotDurable", message)
            }
        },
        (_, Answer::Error(error)) => return Err(error_in(error, "the handler failed")),
        _ => return Err(error_object("Runtime.ExitError", "the worker ended before it had the event")),
    };
    Ok(Some(ending))
}

fn new_token() -> String {
    Uuid::new_v4().simple().to_string()
}
