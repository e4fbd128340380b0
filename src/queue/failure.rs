//! The attribute that tells why the bridge dead-lettered a message.
//!
//! Letters outlive releases, so every later release must read this form: add fields, and change none.

use serde::{Deserialize, Serialize};

use super::{Attribute, MAX_ATTRIBUTES, Message, Outgoing};

pub const ATTRIBUTE: &str = "sqs-bridge.failure";
pub const VERSION: u32 = 1;

/// The most of a function's error text that goes into a letter.
pub const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    pub version: u32,
    pub code: String,
    pub message: String,
    /// The id of the call that failed.
    pub request_id: String,
    pub source_arn: String,
    /// The message's id in the source queue. The letter gets a new one.
    pub message_id: String,
}

impl Failure {
    pub fn of(letter: &Message) -> Option<Self> {
        serde_json::from_str(letter.message_attributes.get(ATTRIBUTE)?.string_value.as_ref()?).ok()
    }

    /// Adds as much of itself as SQS's limits leave room for. The letter comes first.
    pub fn attach(&self, letter: &mut Outgoing, max_bytes: usize) {
        for failure in [self, &Self { message: String::new(), ..self.clone() }] {
            // JSON escapes all the other characters that SQS refuses.
            let json = serde_json::json!(failure).to_string().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
            letter.message_attributes.insert(ATTRIBUTE.into(), Attribute::string(json));
            if letter.message_attributes.len() <= MAX_ATTRIBUTES && letter.size() <= max_bytes {
                return;
            }
        }
        letter.message_attributes.remove(ATTRIBUTE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable() {
        let stored = r#"{"code":"Http400","message":"no","messageId":"m","requestId":"r","sourceArn":"a","version":1}"#;
        let failure: Failure = serde_json::from_str(stored).unwrap();
        let [code, message, request_id, source_arn, message_id] = ["Http400", "no", "r", "a", "m"].map(String::from);
        assert_eq!(failure, Failure { version: 1, code, message, request_id, source_arn, message_id });
    }
}
