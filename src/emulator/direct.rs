//! A [`MemoryQueue`] as a [`Queue`], with no socket, so that it runs on paused time.

use std::time::Duration;

use super::{MemoryQueue, SqsError};
use crate::queue::{
    EntryResult, Operation, Outgoing, Queue, QueueAddress, QueueError, QueueInfo, Receipt, ReceiveRequest, Reply,
};

impl Queue for MemoryQueue {
    fn sibling(&self, address: &QueueAddress) -> Result<Self, QueueError> {
        self.find_sibling(&address.name).ok_or_else(|| QueueError::of_code("QueueDoesNotExist", &address.name))
    }

    async fn send_batch(&self, messages: Vec<Outgoing>) -> Result<Vec<EntryResult>, QueueError> {
        let send = async { Ok(messages.into_iter().map(|message| entry_result(self.send(message))).collect()) };
        Ok(self.call(Operation::Send, send).await?)
    }

    async fn describe(&self) -> Result<QueueInfo, QueueError> {
        let describe = async {
            let [visible, not_visible, delayed] = self.reported_counts();
            let attributes = self.attributes();
            Ok(QueueInfo {
                arn: self.arn(),
                visibility_timeout: attributes.seconds("VisibilityTimeout"),
                visible,
                not_visible,
                delayed,
                retention: attributes.seconds("MessageRetentionPeriod"),
                max_message_bytes: attributes.number("MaximumMessageSize") as usize,
                is_high_throughput: attributes.is_high_throughput(),
                redrive: attributes.redrive,
            })
        };
        Ok(self.call(Operation::Describe, describe).await?)
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Reply, QueueError> {
        Ok(self.call(Operation::Receive, self.poll(request)).await?.into())
    }

    async fn delete(&self, receipts: Vec<Receipt>) -> Result<Vec<EntryResult>, QueueError> {
        let delete = async { Ok(receipts.iter().map(|receipt| entry_result(self.delete_one(receipt))).collect()) };
        Ok(self.call(Operation::Delete, delete).await?)
    }

    async fn change_visibility(&self, changes: Vec<(Receipt, Duration)>) -> Result<Vec<EntryResult>, QueueError> {
        let change = |(receipt, timeout): &(Receipt, Duration)| entry_result(self.change_one(receipt, *timeout));
        Ok(self.call(Operation::ChangeVisibility, async { Ok(changes.iter().map(change).collect()) }).await?)
    }
}

impl From<SqsError> for QueueError {
    fn from(error: SqsError) -> Self {
        Self::of_code(&error.code(), &error.message)
    }
}

fn entry_result<T>(result: Result<T, SqsError>) -> EntryResult {
    result.map_or_else(|error| EntryResult::of_error_code(&error.code()), |_| EntryResult::Done)
}
