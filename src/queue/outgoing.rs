//! A message as its sender gives it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Attribute, MAX_BATCH, MAX_MESSAGE_BYTES, Message};

const TRACE: &str = "AWSTraceHeader";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Outgoing {
    pub message_body: String,
    pub delay_seconds: Option<i64>,
    pub message_attributes: BTreeMap<String, Attribute>,
    pub message_system_attributes: BTreeMap<String, Attribute>,
    pub message_group_id: Option<String>,
    pub message_deduplication_id: Option<String>,
}

impl Outgoing {
    pub fn new(body: impl Into<String>) -> Self {
        Self { message_body: body.into(), ..Self::default() }
    }

    /// The bytes that count against SQS's limits.
    pub fn size(&self) -> usize {
        let size =
            |(name, attribute): (&String, &Attribute)| name.len() + attribute.data_type.len() + attribute.bytes().len();
        self.message_body.len() + self.message_attributes.iter().map(size).sum::<usize>()
    }

    /// A message with the same body, attributes, group and trace. A FIFO queue needs a `deduplication_id`.
    pub fn copy_of(message: &Message, deduplication_id: Option<String>) -> Self {
        let trace = message.attributes.get(TRACE).map(|trace| (TRACE.into(), Attribute::string(trace.clone())));
        Self {
            message_body: message.body.text().into(),
            delay_seconds: None,
            message_attributes: message.message_attributes.clone(),
            message_system_attributes: trace.into_iter().collect(),
            message_group_id: message.group().map(Into::into),
            message_deduplication_id: deduplication_id,
        }
    }

    /// Whether one send can take `self` after the messages of `batch`.
    pub fn fits_after(&self, batch: &[Self]) -> bool {
        let bytes = batch.iter().chain([self]).map(Self::size).sum::<usize>();
        batch.is_empty() || (batch.len() < MAX_BATCH && bytes <= MAX_MESSAGE_BYTES)
    }
}
