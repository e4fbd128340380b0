//! What the pipeline asks the driver to do, and what the driver brings back.

use std::time::Duration;

use tokio::time::Instant;

use super::in_flight::Key;
use super::payloads::{Delete, Fetch, FetchId, Fetched};
use crate::queue::{
    EntryResult, Message, Operation, Outgoing, QueueAddress, QueueError, QueueInfo, Receipt, ReceiveRequest,
};
use crate::report::Problem;
use crate::s3::payloads::PayloadError;
use crate::target::{Call, Outcome};

/// Numbers the calls to a function, in the order in which they start.
pub type CallId = u64;

pub type BatchResult = Result<Vec<EntryResult>, QueueError>;

pub enum Action {
    Sqs(SqsAction),
    RefreshTarget,
    Call(CallId, Call),
    FetchPayload(Fetch),
    DeletePayloads(Delete),
}

pub enum Completion {
    Sqs(SqsCompletion),
    TargetRefreshed(Result<(), Problem>),
    Called(CallId, Outcome),
    PayloadFetched(FetchId, Result<Fetched, PayloadError>),
    PayloadsDeleted(Result<(), Problem>),
}

pub enum SqsAction {
    Describe,
    DescribeDeadLetters(QueueAddress),
    /// Finds out whether visibility may be changed, before a message depends on it.
    ProbePermission,
    Receive(ReceiveRequest),
    Delete(Vec<(Key, Receipt)>),
    SendDeadLetters(QueueAddress, Vec<Key>, Vec<Outgoing>),
    ChangeVisibility(Vec<Change>),
}

pub enum SqsCompletion {
    Described(Result<QueueInfo, QueueError>),
    DeadLettersDescribed(Result<QueueInfo, QueueError>),
    PermissionProbed(BatchResult),
    Received(ReceiveRequest, Result<Received, QueueError>),
    Deleted(Vec<(Key, Receipt)>, BatchResult),
    DeadLettersSent(Vec<Key>, BatchResult),
    VisibilityChanged(Vec<Change>, BatchResult),
}

impl SqsCompletion {
    pub fn operation_and_error(&self) -> (Operation, Option<&QueueError>) {
        match self {
            Self::Described(result) | Self::DeadLettersDescribed(result) => {
                (Operation::Describe, result.as_ref().err())
            }
            Self::PermissionProbed(result) | Self::VisibilityChanged(_, result) => {
                (Operation::ChangeVisibility, result.as_ref().err())
            }
            Self::Received(_, result) => (Operation::Receive, result.as_ref().err()),
            Self::DeadLettersSent(_, result) => (Operation::Send, result.as_ref().err()),
            Self::Deleted(_, result) => (Operation::Delete, result.as_ref().err()),
        }
    }
}

pub struct Received {
    pub messages: Vec<Message>,
    /// When the reply began to arrive. It may then have waited for memory.
    pub arrived: Instant,
}

pub struct Change {
    pub key: Key,
    pub receipt: Receipt,
    pub timeout: Duration,
    pub is_release: bool,
}

/// How many more messages the dispatcher can use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// The number that keeps every slot from waiting.
    pub wanted: usize,
    /// The most that would all still start within about a second.
    pub most: usize,
}
