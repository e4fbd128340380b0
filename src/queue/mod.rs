//! The only code that talks to SQS, behind the [`Queue`] trait.

mod address;
mod clock;
mod credentials;
mod error;
pub mod failure;
mod json_string;
mod message;
mod outgoing;
pub mod pointer;
mod raw_reply;
pub mod receive_reply;
mod reply;
pub mod sns;
mod sqs;
pub mod trace;

use std::sync::Arc;
use std::time::Duration;

pub use address::{DEFAULT_REGION, QueueAddress, dns_suffix_of, is_host_label, is_queue_name, partition_of};
pub use credentials::{Identity, sdk_config};
pub use error::{Operation, QueueError};
pub use message::{Attribute, Body, Message, attributes_digest, body_digest};
pub use outgoing::Outgoing;
pub use reply::{Reply, memory_for_reply};
pub use sqs::{SqsClients, SqsQueue};

use crate::report::Reason;

/// The most messages in one receive, delete or change of visibility.
pub const MAX_BATCH: usize = 10;
/// The largest message, attributes included.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The most attributes that a sender may give a message.
pub const MAX_ATTRIBUTES: usize = 10;
/// The longest long poll.
pub const MAX_WAIT: Duration = Duration::from_secs(20);
/// The longest that a message stays hidden after one receive, extensions included.
pub const MAX_HIDDEN: Duration = Duration::from_hours(12);
/// About how many messages a queue lets be in flight. Past that, long polls come back empty.
pub const MAX_IN_FLIGHT: usize = 120_000;
/// The calls a second that a FIFO queue allows for each action, unless it is in high-throughput mode.
pub const FIFO_CALLS_PER_SECOND: usize = 300;

/// How long a call may take, beyond any time that it asks SQS to wait.
pub const CALL_DEADLINE: Duration = Duration::from_secs(10);
pub const RECEIVE_DEADLINE: Duration = MAX_WAIT.saturating_add(CALL_DEADLINE);

/// Gives a call its deadline.
pub async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T, QueueError>>) -> Result<T, QueueError> {
    let silent = |_| QueueError::new(Reason::QueueUnreachable, format!("no reply within {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, call).await.map_err(silent)?
}

/// A receipt handle: the right to delete or hide a message, until it is received again.
pub type Receipt = Arc<str>;

#[derive(Clone, Debug)]
pub struct QueueInfo {
    pub arn: String,
    pub visibility_timeout: Duration,
    pub visible: u64,
    pub not_visible: u64,
    pub delayed: u64,
    pub retention: Duration,
    pub max_message_bytes: usize,
    pub redrive: Option<RedrivePolicy>,
    /// Whether a FIFO queue is exempt from [`FIFO_CALLS_PER_SECOND`].
    pub is_high_throughput: bool,
}

/// A queue's own rule for moving messages that were received too often.
#[derive(Clone, Debug, PartialEq)]
pub struct RedrivePolicy {
    pub dead_letter_arn: String,
    pub max_receives: u32,
}

impl RedrivePolicy {
    /// The count may be a number or a string.
    pub fn parse(json: &str) -> Option<Self> {
        let policy: serde_json::Value = json.parse().ok()?;
        Some(Self {
            dead_letter_arn: policy["deadLetterTargetArn"].as_str()?.into(),
            max_receives: policy["maxReceiveCount"].to_string().trim_matches('"').parse().ok()?,
        })
    }
}

#[derive(Clone, Debug)]
pub struct ReceiveRequest {
    pub max_messages: usize,
    pub wait: Duration,
    pub visibility: Duration,
    /// On FIFO, a receive that is repeated with the same id returns the same messages.
    pub attempt_id: Option<Arc<str>>,
}

/// What became of one entry of a batch call, which SQS reports inside a successful reply.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum EntryResult {
    Done,
    /// The handle is void: the message was deleted, or its visibility lapsed. Retrying cannot help.
    Gone,
    Failed,
}

impl EntryResult {
    pub fn of_error_code(code: &str) -> Self {
        let void = ["ReceiptHandleIsInvalid", "InvalidParameterValue", "MessageNotInflight"];
        if void.iter().any(|name| code.contains(name)) { Self::Gone } else { Self::Failed }
    }
}

/// One queue. Each method makes one attempt: deadlines and retries belong to the caller.
/// Batch methods take up to [`MAX_BATCH`] entries and answer for each, in order.
pub trait Queue: Send + Sync + Sized + 'static {
    /// Another queue, with the same identity. It makes no call.
    fn sibling(&self, address: &QueueAddress) -> Result<Self, QueueError>;

    fn send_batch(&self, messages: Vec<Outgoing>) -> impl Future<Output = Result<Vec<EntryResult>, QueueError>> + Send;

    fn describe(&self) -> impl Future<Output = Result<QueueInfo, QueueError>> + Send;

    fn receive(&self, request: ReceiveRequest) -> impl Future<Output = Result<Reply, QueueError>> + Send;

    fn delete(&self, receipts: Vec<Receipt>) -> impl Future<Output = Result<Vec<EntryResult>, QueueError>> + Send;

    fn change_visibility(
        &self,
        changes: Vec<(Receipt, Duration)>,
    ) -> impl Future<Output = Result<Vec<EntryResult>, QueueError>> + Send;
}
