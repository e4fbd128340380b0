//! Says in a few words where an execution stands, for the log and for `sqs-bridge executions`.

use super::core::{Execution, Kind, Operation, Status};
use super::event;
use crate::report::execution::{Summary, Wait};

/// `arn` is its own.
pub fn of(name: &str, arn: String, execution: &Execution) -> Summary {
    let records = event::records(execution.input());
    let latest_step = execution.operations().iter().rfind(|operation| operation.kind == Kind::Step);
    let error = match &execution.ending {
        Some((_, ending)) => ending.error.as_ref(),
        None => execution.last_error.as_ref(),
    };
    let field = |name: &str| error.and_then(|error| error[name].as_str());
    Summary {
        name: name.into(),
        arn,
        status: execution.status().of_execution().into(),
        started: execution.own().started,
        ended: execution.ending.as_ref().map(|(at, _)| *at),
        queue: records.first().and_then(|record| record.queue.clone()),
        message_ids: records.into_iter().map(|record| record.message_id).collect(),
        step: latest_step.map(|step| step.name.clone().unwrap_or("(unnamed)".into())),
        wait: wait_of(execution),
        error: error
            .map(|_| [field("ErrorType"), field("ErrorMessage")].into_iter().flatten().collect::<Vec<_>>().join(": ")),
    }
}

/// Of several waits, the one that ends first. It is absent while the handler runs, and after the end.
pub fn wait_of(execution: &Execution) -> Option<Wait> {
    if execution.ending.is_some() || execution.invoked.is_some() {
        return None;
    }
    let is_wait = |operation: &&Operation| match operation.kind {
        Kind::Wait | Kind::Callback | Kind::ChainedInvoke => operation.is_open(),
        _ => operation.status == Status::Pending,
    };
    let first = execution.operations().iter().filter(is_wait).min_by_key(|operation| operation.due.unwrap_or(u64::MAX));
    let Some(operation) = first.filter(|_| execution.last_error.is_none()) else {
        let what = if execution.last_error.is_some() { "replay after an error" } else { "worker" };
        return Some(Wait { what: what.into(), until: Some(execution.next_wakeup()), callback_id: None });
    };
    let kind = match operation.kind {
        Kind::Wait => "timer",
        Kind::Callback => "callback",
        Kind::ChainedInvoke => "function",
        _ => "retry of",
    };
    let name = operation.function.as_ref().or(operation.name.as_ref());
    let what = name.map_or(kind.into(), |name| format!("{kind} {name}"));
    Some(Wait { what, until: operation.due, callback_id: operation.callback_id.clone() })
}
