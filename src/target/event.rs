//! Lambda's SQS event.
//!
//! A record is rendered once, on arrival, so its exact size is known when batches are cut. An event
//! is then a chain of shared buffers: no body is copied to send it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use bytes_utils::SegmentedBuf;
use serde::{Serialize, Serializer};
use serde_with::skip_serializing_none;

use crate::queue::pointer::Pointer;
use crate::queue::{Attribute, Body, Message};
use crate::s3::payloads::Fault;

/// Lambda's limit on a serialised event.
pub const MAX_EVENT_BYTES: usize = 6 << 20;

/// What the buffers of one streamed payload take at most.
pub const STREAM_BYTES: usize = 1 << 20;

const OPEN: &str = r#"{"Records":["#;
const BETWEEN_RECORDS: &str = "},";
const CLOSE: &str = "}]}";

/// The bytes of an event beyond the sizes of its records.
pub const EVENT_OVERHEAD: usize = OPEN.len() + CLOSE.len() - BETWEEN_RECORDS.len();

/// What all the records of one binding share.
#[derive(Clone, Debug)]
pub struct Source {
    pub arn: String,
    pub region: String,
    /// With a batching window, Lambda writes an absent attribute digest as `null`.
    pub windowed: bool,
}

/// A message, ready to go into an event.
#[derive(Debug)]
pub struct Record {
    pub message: Message,
    /// The record's JSON up to its body, which comes last.
    head: Bytes,
    /// The payload, if the message pointed to S3 and the binding follows such pointers.
    pub payload: Option<Box<Payload>>,
}

#[derive(Clone, Debug)]
pub struct Payload {
    pub pointer: Pointer,
    pub state: PayloadState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PayloadState {
    /// The message cannot be sent yet.
    Awaited,
    InBody,
    /// It stays in S3, and each call streams it from there.
    Streamed,
    Undeliverable(Fault),
}

impl Record {
    pub fn new(message: Message, source: &Source) -> Self {
        let mut head = Vec::with_capacity(512 + message.receipt_handle.len());
        serde_json::to_writer(&mut head, &Metadata::new(&message, source)).expect("strings and maps have a JSON form");
        head.pop();
        head.extend(br#","body":"#);
        Self { message, head: head.into(), payload: None }
    }

    pub fn with_payload(self, pointer: Pointer, state: PayloadState) -> Self {
        Self { payload: Some(Payload { pointer, state }.into()), ..self }
    }

    pub fn with_receive_count(&self, count: u32, source: &Source) -> Self {
        Self { payload: self.payload.clone(), ..Self::new(self.message.clone().with_receive_count(count), source) }
    }

    pub fn payload_state(&self) -> Option<PayloadState> {
        self.payload.as_ref().map(|payload| payload.state)
    }

    /// The bytes that this record adds to an event.
    pub fn size(&self) -> usize {
        self.head.len() + self.message.body.as_json().len() + BETWEEN_RECORDS.len()
    }

    /// The record's JSON, with `null` for its body.
    pub fn metadata(&self) -> String {
        [str::from_utf8(&self.head).unwrap_or_default(), "null}"].concat()
    }

    /// Roughly the memory that holding this record takes: its metadata is there rendered and parsed.
    pub fn footprint(&self) -> usize {
        let buffers = if self.payload_state() == Some(PayloadState::Streamed) { STREAM_BYTES } else { 0 };
        self.size() + self.head.len() + 1536 + buffers
    }
}

/// The event for one or more records.
pub fn event(records: &[Arc<Record>]) -> SegmentedBuf<Bytes> {
    let mut event = SegmentedBuf::new();
    for (position, record) in records.iter().enumerate() {
        event.push(Bytes::from(if position == 0 { OPEN } else { BETWEEN_RECORDS }));
        event.push(record.head.clone());
        event.push(Bytes::from_owner(BodyJson(record.message.body.clone())));
    }
    event.push(Bytes::from(CLOSE));
    event
}

struct BodyJson(Body);

impl AsRef<[u8]> for BodyJson {
    fn as_ref(&self) -> &[u8] {
        self.0.as_json().as_bytes()
    }
}

/// Every field of a record but its body.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    message_id: &'a str,
    receipt_handle: &'a str,
    attributes: &'a BTreeMap<String, String>,
    #[serde(serialize_with = "lambda_attributes")]
    message_attributes: &'a BTreeMap<String, Attribute>,
    md5_of_message_attributes: Option<Option<&'a str>>,
    md5_of_body: &'a str,
    event_source: &'static str,
    #[serde(rename = "eventSourceARN")]
    event_source_arn: &'a str,
    aws_region: &'a str,
}

impl<'a> Metadata<'a> {
    fn new(message: &'a Message, source: &'a Source) -> Self {
        let digest = message.md5_of_message_attributes.as_deref().filter(|_| !message.message_attributes.is_empty());
        Self {
            message_id: &message.message_id,
            receipt_handle: &message.receipt_handle,
            attributes: &message.attributes,
            message_attributes: &message.message_attributes,
            md5_of_message_attributes: (digest.is_some() || source.windowed).then_some(digest),
            md5_of_body: &message.md5_of_body,
            event_source: "aws:sqs",
            event_source_arn: &source.arn,
            aws_region: &source.region,
        }
    }
}

fn lambda_attributes<S: Serializer>(
    attributes: &BTreeMap<String, Attribute>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[skip_serializing_none]
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct LambdaAttribute<'a> {
        string_value: Option<&'a str>,
        binary_value: Option<&'a str>,
        string_list_values: [(); 0],
        binary_list_values: [(); 0],
        data_type: &'a str,
    }
    serializer.collect_map(attributes.iter().map(|(name, attribute)| {
        let attribute = LambdaAttribute {
            string_value: attribute.string_value.as_deref(),
            binary_value: attribute.binary_value.as_deref(),
            string_list_values: [],
            binary_list_values: [],
            data_type: &attribute.data_type,
        };
        (name, attribute)
    }))
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_event_has_its_predicted_size_and_gives_back_every_text(texts in prop::collection::vec("(?s).{0,40}", 1..5)) {
            let source = Source { arn: "arn".into(), region: "region".into(), windowed: false };
            let record = |text: &String| {
                let wire = json!({
                    "MessageId": "id", "ReceiptHandle": "handle", "MD5OfBody": "md5", "Body": text,
                    "MessageAttributes": {"note": {"DataType": "String", "StringValue": text}},
                });
                Arc::new(Record::new(serde_json::from_str(&wire.to_string()).unwrap(), &source))
            };
            let records: Vec<_> = texts.iter().map(record).collect();
            let event = event(&records);
            prop_assert_eq!(event.remaining(), EVENT_OVERHEAD + records.iter().map(|record| record.size()).sum::<usize>());
            let parsed: Value = serde_json::from_reader(event.reader()).unwrap();
            for (position, text) in texts.iter().enumerate() {
                prop_assert_eq!(&parsed["Records"][position]["body"], text);
                prop_assert_eq!(&parsed["Records"][position]["messageAttributes"]["note"]["stringValue"], text);
            }
        }
    }
}
