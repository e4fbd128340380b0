//! A receive's reply whose body has not been read yet.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{MAX_MESSAGE_BYTES, Message, QueueError};

/// What a held message takes beside its body and its sender's attributes: its handle and SQS's own
/// attributes, parsed and rendered, and its entries in the poller's tables.
const MESSAGE_OVERHEAD: usize = 4 << 10;

/// The most of a reply that waits to be parsed, beside the messages that are already cut from it.
const UNPARSED_BYTES: usize = 4 << 20;

/// The memory that it takes to read a reply of this length.
pub fn memory_for_reply(length: usize, messages: usize) -> usize {
    // Needless escapes are dropped as each message is parsed, and the rest at most double it.
    length.min(messages * 2 * MAX_MESSAGE_BYTES) + length.min(UNPARSED_BYTES) + messages * MESSAGE_OVERHEAD
}

pub struct Reply {
    length: Option<usize>,
    max_messages: usize,
    messages: BoxFuture<'static, Result<Vec<Message>, QueueError>>,
}

impl Reply {
    pub(super) fn new(
        length: Option<usize>,
        max_messages: usize,
        read: impl Future<Output = Result<Vec<Message>, QueueError>> + Send + 'static,
    ) -> Self {
        Self { length, max_messages, messages: read.boxed() }
    }

    /// A reply that does not state its length is taken to be of the largest messages, up to `largest_guess`.
    pub fn memory_needed(&self, largest_guess: usize) -> usize {
        match self.length {
            Some(length) => memory_for_reply(length, self.max_messages),
            None => memory_for_reply(self.max_messages * MAX_MESSAGE_BYTES, self.max_messages).min(largest_guess),
        }
    }

    pub async fn read(self) -> Result<Vec<Message>, QueueError> {
        self.messages.await
    }
}

impl From<Vec<Message>> for Reply {
    fn from(messages: Vec<Message>) -> Self {
        let length = messages.iter().map(Message::approximate_size).sum();
        Self::new(Some(length), messages.len(), async { Ok(messages) })
    }
}
