//! Opens the envelope that SNS puts around a message when raw delivery is off.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Attribute, Body, Message, attributes_digest, body_digest, json_string};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    r#type: String,
    topic_arn: String,
    /// The position of the message among the strings that were cut from the envelope.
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
    let (inside, own_attributes) = open(&text)?;
    let mut message_attributes = message.message_attributes.clone();
    message_attributes.extend(own_attributes);
    Some(Message {
        // The digest comes first, as decoding is also what checks the string.
        md5_of_body: body_digest(&json_string::decode(inside)?),
        body: Body::of_json(inside),
        md5_of_message_attributes: attributes_digest(&message_attributes),
        message_attributes,
        ..message.clone()
    })
}

/// The message attributes inside a real envelope. It costs less than [`unwrap`].
pub fn attributes(message: &Message) -> Option<BTreeMap<String, Attribute>> {
    open(&message.body.text()).map(|(_, attributes)| attributes)
}

/// Gives the message as a JSON string that has not been checked, and its attributes.
fn open(text: &str) -> Option<(&str, BTreeMap<String, Attribute>)> {
    // serde would also take an array for a struct.
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let outline = json_string::cut(text, r#""Message""#)?;
    let envelope: Envelope = serde_json::from_str(&outline.json).ok()?;
    let is_topic = matches!(envelope.topic_arn.split(':').collect::<Vec<_>>()[..], ["arn", _, "sns", _, _, _]);
    if envelope.r#type != "Notification" || !is_topic {
        return None;
    }
    let inside = outline.strings.get(envelope.message.parse::<usize>().ok()?)?;
    Some((inside, envelope.message_attributes.into_iter().map(|(name, each)| (name, each.into())).collect()))
}

impl From<SnsAttribute> for Attribute {
    fn from(SnsAttribute { r#type, value }: SnsAttribute) -> Self {
        let (string_value, binary_value) =
            if r#type.starts_with("Binary") { (None, Some(value)) } else { (Some(value), None) };
        Self { data_type: r#type, string_value, binary_value }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn envelope(text: &str) -> Value {
        json!({
            "Extra": {"Message": "another"}, "Type": "Notification", "TopicArn": "arn:aws:sns:eu-west-1:1:t",
            "MessageId": "1", "Timestamp": "t", "UnsubscribeURL": "u", "Subject": text, "Message": text,
            "MessageAttributes": {"Message": {"Type": "String", "Value": text}},
        })
    }

    fn unwrap_body(body: &str) -> Option<Message> {
        unwrap(
            &serde_json::from_str(&json!({"MessageId": "1", "ReceiptHandle": "r", "Body": body}).to_string()).unwrap(),
        )
    }

    #[test]
    fn a_message_that_is_no_valid_json_string_leaves_the_envelope_closed() {
        let with = |raw: &str| {
            unwrap_body(&envelope("x").to_string().replace(r#""Message":"x""#, &format!(r#""Message":{raw}"#)))
        };
        assert_eq!(with(r#""\u00e9\/""#).unwrap().body.text(), "é/");
        for raw in [r#""\x""#, r#""\ud83d""#, "\"a\nb\"", "0", "null", r#"{"Message": "x"}"#] {
            assert!(with(raw).is_none(), "{raw}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_comes_out_as_it_went_in(text in r#"("Message":"|"Message|\\|"|\n|0|😀|a{1,70}){0,30}"#) {
            let envelope = envelope(&text);
            for body in [format!("{envelope}"), format!("{envelope:#}")] {
                let inside = unwrap_body(&body).unwrap();
                prop_assert_eq!((&*inside.body.text(), inside.md5_of_body), (&*text, body_digest(&text)));
                prop_assert_eq!(&inside.message_attributes["Message"], &Attribute::string(text.clone()));
            }
        }
    }
}
