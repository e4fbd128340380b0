//! [`Queue`] on the AWS SDK.
//!
//! The SDK's futures are boxed, as each is tens of kilobytes that would be copied at every move.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::Region;
use aws_sdk_sqs::error::BuildError;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageAttributeValue, MessageSystemAttributeName, MessageSystemAttributeValue, QueueAttributeName,
    SendMessageBatchRequestEntry,
};

use super::clock::DateHeader;
use super::credentials::{Identity, sdk_config};
use super::raw_reply::RawReply;
use super::{
    EntryResult, MAX_MESSAGE_BYTES, Outgoing, Queue, QueueAddress, QueueError, QueueInfo, Receipt, ReceiveRequest,
    RedrivePolicy, Reply,
};
use crate::report::Reason;

/// Lets queues with the same identity and endpoint share one client, with its credentials and connections.
#[derive(Default)]
pub struct SqsClients(HashMap<(Identity, String, Option<String>), Weak<Client>>);

impl SqsClients {
    /// Makes no call yet.
    pub async fn queue(&mut self, address: &QueueAddress, identity: &Identity) -> SqsQueue {
        let key = (identity.clone(), address.region.clone(), address.endpoint.clone());
        if let Some(client) = self.0.get(&key).and_then(Weak::upgrade) {
            return SqsQueue { client, address: address.clone() };
        }
        let queue = SqsQueue::new(address, identity).await;
        self.0.retain(|_, client| client.strong_count() > 0);
        self.0.insert(key, Arc::downgrade(&queue.client));
        queue
    }
}

pub struct SqsQueue {
    client: Arc<Client>,
    address: QueueAddress,
}

impl SqsQueue {
    /// Makes no call yet.
    pub async fn new(address: &QueueAddress, identity: &Identity) -> Self {
        let shared = sdk_config(identity, &address.region).await;
        let mut config = aws_sdk_sqs::config::Builder::from(&shared).interceptor(RawReply);
        // On this client alone, so that STS calls can never be sent to the queue's endpoint.
        if let Some(endpoint) = &address.endpoint {
            config = config.endpoint_url(endpoint);
        }
        Self { client: Client::from_conf(config.build()).into(), address: address.clone() }
    }

    /// The time by SQS's clock, which is the one that stamps messages.
    pub async fn now(&self) -> Result<SystemTime, QueueError> {
        let (date, call) = (DateHeader::default(), self.client.get_queue_attributes().queue_url(&self.address.url));
        call.attribute_names(QueueAttributeName::QueueArn).customize().interceptor(date.clone()).send().await?;
        Ok(date.correct(SystemTime::now()))
    }
}

impl Queue for SqsQueue {
    fn sibling(&self, address: &QueueAddress) -> Result<Self, QueueError> {
        let mut client = self.client.clone();
        if (&address.region, &address.endpoint) != (&self.address.region, &self.address.endpoint) {
            let mut config = client.config().to_builder().region(Region::new(address.region.clone()));
            config.set_endpoint_url(address.endpoint.clone());
            client = Client::from_conf(config.build()).into();
        }
        Ok(Self { client, address: address.clone() })
    }

    async fn send_batch(&self, messages: Vec<Outgoing>) -> Result<Vec<EntryResult>, QueueError> {
        let call = self
            .client
            .send_message_batch()
            .queue_url(&self.address.url)
            .set_entries(Some(by_position(&messages, send_entry)?));
        let reply = Box::pin(call.send()).await?;
        entry_results(messages.len(), reply.successful().iter().map(|entry| entry.id.as_str()), reply.failed())
    }

    async fn describe(&self) -> Result<QueueInfo, QueueError> {
        let request =
            self.client.get_queue_attributes().queue_url(&self.address.url).attribute_names(QueueAttributeName::All);
        let attributes = Box::pin(request.send()).await?.attributes.unwrap_or_default();
        let missing = |name| QueueError::new(Reason::QueueError, format!("the reply has no usable {name}"));
        let number = |name| attributes.get(&name).and_then(|text| text.parse().ok()).ok_or_else(|| missing(name));
        let arn = attributes.get(&QueueAttributeName::QueueArn).ok_or_else(|| missing(QueueAttributeName::QueueArn))?;
        Ok(QueueInfo {
            arn: arn.clone(),
            visibility_timeout: Duration::from_secs(number(QueueAttributeName::VisibilityTimeout)?),
            visible: number(QueueAttributeName::ApproximateNumberOfMessages)?,
            not_visible: number(QueueAttributeName::ApproximateNumberOfMessagesNotVisible)?,
            delayed: number(QueueAttributeName::ApproximateNumberOfMessagesDelayed)?,
            retention: Duration::from_secs(number(QueueAttributeName::MessageRetentionPeriod).unwrap_or_default()),
            max_message_bytes: number(QueueAttributeName::MaximumMessageSize)
                .map_or(MAX_MESSAGE_BYTES, |bytes| bytes as usize),
            redrive: attributes.get(&QueueAttributeName::RedrivePolicy).and_then(|json| RedrivePolicy::parse(json)),
            is_high_throughput: attributes
                .get(&QueueAttributeName::FifoThroughputLimit)
                .is_some_and(|limit| limit == "perMessageGroupId"),
        })
    }

    async fn receive(&self, request: ReceiveRequest) -> Result<Reply, QueueError> {
        let call = self
            .client
            .receive_message()
            .queue_url(&self.address.url)
            .max_number_of_messages(request.max_messages as i32)
            .wait_time_seconds(seconds(request.wait))
            .visibility_timeout(seconds(request.visibility))
            .set_receive_request_attempt_id(request.attempt_id.as_deref().map(Into::into))
            .message_system_attribute_names(MessageSystemAttributeName::All)
            .message_attribute_names("All");
        RawReply::take(Box::pin(call.send()), request.max_messages).await
    }

    async fn delete(&self, receipts: Vec<Receipt>) -> Result<Vec<EntryResult>, QueueError> {
        let entries = by_position(&receipts, |id, receipt| {
            DeleteMessageBatchRequestEntry::builder().id(id).receipt_handle(&**receipt).build()
        })?;
        let call = self.client.delete_message_batch().queue_url(&self.address.url).set_entries(Some(entries));
        let reply = Box::pin(call.send()).await?;
        entry_results(receipts.len(), reply.successful().iter().map(|entry| entry.id.as_str()), reply.failed())
    }

    async fn change_visibility(&self, changes: Vec<(Receipt, Duration)>) -> Result<Vec<EntryResult>, QueueError> {
        let entries = by_position(&changes, |id, (receipt, timeout)| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id).receipt_handle(&**receipt);
            entry.visibility_timeout(seconds(*timeout)).build()
        })?;
        let call =
            self.client.change_message_visibility_batch().queue_url(&self.address.url).set_entries(Some(entries));
        let reply = Box::pin(call.send()).await?;
        entry_results(changes.len(), reply.successful().iter().map(|entry| entry.id.as_str()), reply.failed())
    }
}

fn send_entry(id: String, message: &Outgoing) -> Result<SendMessageBatchRequestEntry, BuildError> {
    let mut entry = SendMessageBatchRequestEntry::builder()
        .id(id)
        .message_body(&message.message_body)
        .set_message_group_id(message.message_group_id.clone())
        .set_message_deduplication_id(message.message_deduplication_id.clone());
    for (name, attribute) in &message.message_attributes {
        let value = MessageAttributeValue::builder()
            .data_type(&attribute.data_type)
            .set_string_value(attribute.string_value.clone())
            .set_binary_value(attribute.binary_value.is_some().then(|| attribute.bytes().into()));
        entry = entry.message_attributes(name, value.build()?);
    }
    for (name, attribute) in &message.message_system_attributes {
        let value = MessageSystemAttributeValue::builder()
            .data_type(&attribute.data_type)
            .set_string_value(attribute.string_value.clone());
        entry = entry.message_system_attributes(name.as_str().into(), value.build()?);
    }
    entry.build()
}

fn seconds(duration: Duration) -> i32 {
    duration.as_secs().try_into().unwrap_or(i32::MAX)
}

/// Entries are named by position: one receive can hold a message id twice, and SQS refuses a batch
/// with a repeated name.
fn by_position<T, E>(items: &[T], entry: impl Fn(String, &T) -> Result<E, BuildError>) -> Result<Vec<E>, QueueError> {
    let entries = items.iter().enumerate().map(|(position, item)| entry(position.to_string(), item));
    entries.collect::<Result<_, _>>().map_err(|error| QueueError::new(Reason::QueueError, error.to_string()))
}

/// An entry that the reply does not mention counts as failed.
fn entry_results<'a>(
    count: usize,
    successful: impl Iterator<Item = &'a str>,
    failed: &'a [BatchResultErrorEntry],
) -> Result<Vec<EntryResult>, QueueError> {
    if let Some(denied) = failed.iter().find(|entry| entry.code().contains("AccessDenied")) {
        return Err(QueueError::of_code(denied.code(), denied.message().unwrap_or_default()));
    }
    let mut results = vec![EntryResult::Failed; count];
    let failed = failed.iter().map(|entry| (entry.id(), EntryResult::of_error_code(entry.code())));
    for (id, result) in successful.map(|id| (id, EntryResult::Done)).chain(failed) {
        if let Some(slot) = id.parse().ok().and_then(|position: usize| results.get_mut(position)) {
            *slot = result;
        }
    }
    Ok(results)
}
