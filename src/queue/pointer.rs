//! The pointer that AWS's extended clients send in place of a body that they have put in S3.

use serde::Deserialize;

use super::{Attribute, Body, Message, attributes_digest};

/// Either class can come with either marker.
const CLASSES: [&str; 2] =
    ["software.amazon.payloadoffloading.PayloadS3Pointer", "com.amazon.sqs.javamessaging.MessageS3Pointer"];
const MARKERS: [&str; 2] = ["ExtendedPayloadSize", "SQSLargePayloadSize"];

/// S3's longest key fits, even with every character escaped twice.
const LONGEST_BODY: usize = 8 << 10;

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Pointer {
    #[serde(rename = "s3BucketName")]
    pub bucket: String,
    #[serde(rename = "s3Key")]
    pub key: String,
    /// The payload's size in bytes. Until the object has been opened, this is only what the sender says.
    #[serde(skip)]
    pub size: usize,
}

impl Pointer {
    /// As for AWS's own readers, a message is a pointer only if it has the marker attribute.
    pub fn of(message: &Message) -> Option<Self> {
        let size = marker(message)?.string_value.as_ref().and_then(|size| size.parse().ok());
        Some(Self { size: size.unwrap_or_default(), ..Self::in_body(&message.body)? })
    }

    fn in_body(body: &Body) -> Option<Self> {
        if body.as_json().len() > LONGEST_BODY || !body.as_json().contains("S3Pointer") {
            return None;
        }
        let (class, pointer): (String, Self) = serde_json::from_str(&body.text()).ok()?;
        CLASSES.contains(&class.as_str()).then_some(pointer)
    }
}

/// Whether the real body may be elsewhere. Other clients set the same marker on pointers of their own form.
pub fn may_be_one(message: &Message) -> bool {
    marker(message).is_some() || Pointer::in_body(&message.body).is_some()
}

/// The message with the attributes that it would have had if its payload had been sent directly.
pub fn without_marker(mut message: Message) -> Message {
    message.message_attributes.retain(|name, _| !MARKERS.contains(&name.as_str()));
    message.md5_of_message_attributes = attributes_digest(&message.message_attributes);
    message
}

fn marker(message: &Message) -> Option<&Attribute> {
    MARKERS.iter().find_map(|name| message.message_attributes.get(*name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn message(body: &str, marker: &str) -> Message {
        let attributes = json!({marker: {"DataType": "Number", "StringValue": "300000"}});
        let wire = json!({"MessageId": "id", "ReceiptHandle": "r", "Body": body, "MessageAttributes": attributes});
        serde_json::from_str(&wire.to_string()).unwrap()
    }

    #[test]
    fn a_pointer_needs_a_known_class_and_a_marker_but_either_hides_the_body() {
        for (class, marker) in CLASSES.into_iter().flat_map(|class| MARKERS.map(|marker| (class, marker))) {
            let body = format!(r#" ["{class}", {{"s3BucketName": "b", "s3Key": "a/\u00e9"}}]"#);
            let expected = Pointer { bucket: "b".into(), key: "a/é".into(), size: 300_000 };
            assert_eq!(Pointer::of(&message(&body, marker)), Some(expected));
            for half in [message(&body, "other"), message(r#"{"S3BucketName": "b", "S3Key": "k"}"#, marker)] {
                assert!(Pointer::of(&half).is_none() && may_be_one(&half));
            }
        }
        assert!(!may_be_one(&message(r#"["my.S3Pointer", {"s3BucketName": "b", "s3Key": "k"}]"#, "other")));
    }
}
