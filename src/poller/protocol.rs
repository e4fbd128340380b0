//! What the pipeline asks the driver to do, and what the driver brings back.

use std::sync::Arc;
use std::time::Duration;

use crate::api::Problem;
use crate::poller::Key;
use crate::poller::dispatcher::batcher::Batch;
use crate::poller::source::dead_letters::Letter;
use crate::queue::{
    EntryResult, Message, Operation, Outgoing, QueueAddress, QueueError, QueueInfo, Receipt, ReceiveRequest,
};
use crate::target::{Outcome, Record};

pub enum Action {
    Describe,
    DescribeDeadLetters(QueueAddress),
    /// Finds out whether visibility may be changed, before a message depends on it.
    ProbePermission,
    RefreshTarget,
    Receive(ReceiveRequest),
    Call(Batch, Vec<Arc<Record>>),
    Delete(Vec<Deletion>),
    SendDeadLetters(QueueAddress, Vec<Letter>, Vec<Outgoing>),
    ChangeVisibility(Vec<Change>),
}

pub enum Completion {
    Described(Result<QueueInfo, QueueError>),
    DeadLettersDescribed(Result<QueueInfo, QueueError>),
    PermissionProbed(Result<Vec<EntryResult>, QueueError>),
    TargetRefreshed(Result<(), Problem>),
    Received(ReceiveRequest, Result<Vec<Message>, QueueError>),
    Called(Batch, Outcome),
    DeadLettersSent(Vec<Letter>, Result<Vec<EntryResult>, QueueError>),
    Deleted(Vec<Deletion>, Result<Vec<EntryResult>, QueueError>),
    VisibilityChanged(Vec<Change>, Result<Vec<EntryResult>, QueueError>),
}

impl Completion {
    pub fn sqs_call(&self) -> Option<(Operation, Option<&QueueError>)> {
        Some(match self {
            Self::Described(result) | Self::DeadLettersDescribed(result) => {
                (Operation::Describe, result.as_ref().err())
            }
            Self::PermissionProbed(result) | Self::VisibilityChanged(_, result) => {
                (Operation::ChangeVisibility, result.as_ref().err())
            }
            Self::Received(_, result) => (Operation::Receive, result.as_ref().err()),
            Self::DeadLettersSent(_, result) => (Operation::Send, result.as_ref().err()),
            Self::Deleted(_, result) => (Operation::Delete, result.as_ref().err()),
            Self::TargetRefreshed(_) | Self::Called(..) => return None,
        })
    }
}

pub struct Deletion {
    pub key: Key,
    pub receipt: Receipt,
}

pub struct Change {
    pub key: Key,
    pub receipt: Receipt,
    pub timeout: Duration,
    pub is_release: bool,
}
