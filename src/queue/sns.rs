//! Opens the envelope that SNS puts around a message when raw delivery is off.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Attribute, Body, Message, attributes_digest, body_digest};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    r#type: String,
    topic_arn: String,
    message: String,
    #[serde(default)]
    message_attributes: BTreeMap<String, SnsAttribute>,
    // These only have to be there. FIFO topics send no signature.
    #[serde(rename = "MessageId")]
    _message_id: IgnoredAny,
    #[serde(rename = "Timestamp")]
    _timestamp: IgnoredAny,
    #[serde(rename = "UnsubscribeURL")]
    _unsubscribe_url: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SnsAttribute {
    r#type: String,
    value: String,
}

/// The message as raw delivery would have brought it, if it is a real envelope.
pub fn unwrap(message: &Message) -> Option<Message> {
    let text = message.body.text();
    let envelope: Envelope = serde_json::from_str(&text).ok().filter(|_| text.trim_start().starts_with('{'))?;
    let is_topic = matches!(envelope.topic_arn.split(':').collect::<Vec<_>>()[..], ["arn", _, "sns", _, _, _]);
    if envelope.r#type != "Notification" || !is_topic {
        return None;
    }
    let mut message_attributes = message.message_attributes.clone();
    for (name, SnsAttribute { r#type, value }) in envelope.message_attributes {
        let (string_value, binary_value) =
            if r#type.starts_with("Binary") { (None, Some(value)) } else { (Some(value), None) };
        message_attributes.insert(name, Attribute { data_type: r#type, string_value, binary_value });
    }
    Some(Message {
        body: Body::new(&envelope.message),
        md5_of_body: body_digest(&envelope.message),
        md5_of_message_attributes: attributes_digest(&message_attributes),
        message_attributes,
        ..message.clone()
    })
}
