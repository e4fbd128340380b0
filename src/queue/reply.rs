//! A receive's reply whose length is known, and whose body has not been read yet.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Message, QueueError};

/// What a held message takes beside its body and its sender's attributes: its handle and SQS's own
/// attributes, parsed and rendered, and its entries in the poller's tables.
const MESSAGE_OVERHEAD: usize = 4 << 10;

/// The memory that it takes to read a reply of this length: the reply itself, and the messages cut from it.
pub fn memory_for_reply(length: usize, messages: usize) -> usize {
    2 * length + messages * MESSAGE_OVERHEAD
}

pub struct Reply {
    memory_needed: usize,
    messages: BoxFuture<'static, Result<Vec<Message>, QueueError>>,
}

impl Reply {
    pub(super) fn new(
        length: usize,
        max_messages: usize,
        read: impl Future<Output = Result<Vec<Message>, QueueError>> + Send + 'static,
    ) -> Self {
        Self { memory_needed: memory_for_reply(length, max_messages), messages: read.boxed() }
    }

    pub fn memory_needed(&self) -> usize {
        self.memory_needed
    }

    pub async fn read(self) -> Result<Vec<Message>, QueueError> {
        self.messages.await
    }
}

impl From<Vec<Message>> for Reply {
    fn from(messages: Vec<Message>) -> Self {
        let length = messages.iter().map(Message::approximate_size).sum();
        Self::new(length, messages.len(), async { Ok(messages) })
    }
}
