//! A received message, in the shape that SQS's JSON protocol gives it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_with::{DefaultOnNull, serde_as, skip_serializing_none};

use super::{MAX_MESSAGE_BYTES, Receipt, json_string};

/// Servers that imitate SQS write `null` where SQS leaves a field out.
#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Message {
    pub message_id: Arc<str>,
    pub receipt_handle: Receipt,
    pub body: Body,
    #[serde_as(deserialize_as = "DefaultOnNull")]
    #[serde(default, rename = "MD5OfBody")]
    pub md5_of_body: String,
    /// SQS's own attributes, such as `SentTimestamp`.
    #[serde_as(deserialize_as = "DefaultOnNull")]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
    #[serde_as(deserialize_as = "DefaultOnNull")]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub message_attributes: BTreeMap<String, Attribute>,
    #[serde(rename = "MD5OfMessageAttributes")]
    pub md5_of_message_attributes: Option<String>,
}

impl Message {
    /// Standard queues can have groups too, for fairness: a group does not imply FIFO.
    pub fn group(&self) -> Option<&str> {
        self.attributes.get("MessageGroupId").map(String::as_str)
    }

    /// The bytes of the body and the sender's attributes, as they travel.
    pub fn approximate_size(&self) -> usize {
        let values = self.message_attributes.values().flat_map(|each| [&each.string_value, &each.binary_value]);
        self.body.as_json().len() + values.flatten().map(String::len).sum::<usize>()
    }

    pub fn sent_at(&self) -> Option<SystemTime> {
        self.timestamp("SentTimestamp")
    }

    /// How long it waited for its first receive, by SQS's own clock.
    pub fn time_in_queue(&self) -> Option<Duration> {
        Some(self.timestamp("ApproximateFirstReceiveTimestamp")?.duration_since(self.sent_at()?).unwrap_or_default())
    }

    fn timestamp(&self, attribute: &str) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_millis(self.attributes.get(attribute)?.parse().ok()?))
    }

    pub fn receive_count(&self) -> u32 {
        self.attributes.get("ApproximateReceiveCount").and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    pub fn with_receive_count(mut self, count: u32) -> Self {
        self.attributes.insert("ApproximateReceiveCount".into(), count.to_string());
        self
    }
}

/// A message attribute set by the sender.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Attribute {
    /// `String`, `Number` or `Binary`, perhaps with a suffix such as `.float`.
    pub data_type: String,
    pub string_value: Option<String>,
    /// The value of a binary attribute, in base64.
    pub binary_value: Option<String>,
}

impl Attribute {
    pub fn string(text: String) -> Self {
        Self { data_type: "String".into(), string_value: Some(text), binary_value: None }
    }

    /// The value as SQS measures and digests it.
    pub fn bytes(&self) -> Vec<u8> {
        match (&self.string_value, &self.binary_value) {
            (Some(text), _) => text.clone().into_bytes(),
            (None, encoded) => BASE64_STANDARD.decode(encoded.as_deref().unwrap_or_default()).unwrap_or_default(),
        }
    }
}

pub fn body_digest(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

/// The digest that SDKs verify: for each attribute by name, its length-prefixed parts.
pub fn attributes_digest(attributes: &BTreeMap<String, Attribute>) -> Option<String> {
    if attributes.is_empty() {
        return None;
    }
    let prefixed = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let mut digest = Md5::new();
    for (name, attribute) in attributes {
        digest.update(prefixed(name.as_bytes()));
        digest.update(prefixed(attribute.data_type.as_bytes()));
        digest.update([if attribute.string_value.is_some() { 1 } else { 2 }]);
        digest.update(prefixed(&attribute.bytes()));
    }
    Some(hex::encode(digest.finalize()))
}

/// A message body, kept as the JSON string that SQS sent, quotes and escapes included.
///
/// Lambda's event needs it in the same form, so a body that nobody inspects is never decoded.
#[derive(Clone)]
pub struct Body(Arc<str>);

impl Body {
    pub fn new(text: &str) -> Self {
        Self(serde_json::to_string(text).expect("every string has a JSON form").into())
    }

    /// The length that [`Self::as_json`] would have.
    pub fn json_length(text: &str) -> usize {
        let short = |byte: u8| matches!(byte, b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c);
        let added = |byte: &u8| if short(*byte) { 1 } else { 5 * u8::from(*byte < 0x20) };
        // A sum that fits in a byte is several times faster, since it is done many bytes at a time.
        let sums = text.as_bytes().chunks(32).map(|chunk| usize::from(chunk.iter().map(added).sum::<u8>()));
        text.len() + sums.sum::<usize>() + 2
    }

    /// Like [`Self::new`], but never holds more than two copies of a large text.
    pub fn of_large(text: String, json_length: usize) -> Self {
        let mut json = Vec::with_capacity(json_length);
        serde_json::to_writer(&mut json, &text).expect("every string has a JSON form");
        drop(text);
        Self(str::from_utf8(&json).expect("JSON is UTF-8").into())
    }

    /// `json` must start and end with a quote.
    pub(super) fn of_json(json: &str) -> Self {
        let body = Self(json.into());
        // Needless `\uXXXX` escapes could make one message outgrow an event; ours at most double it.
        if json.len() > 2 * MAX_MESSAGE_BYTES + 2 { Self::new(&body.text()) } else { body }
    }

    pub fn as_json(&self) -> &str {
        &self.0
    }

    pub fn text(&self) -> Cow<'_, str> {
        let json = self.as_json();
        let escaped = &json[1..json.len() - 1];
        if !escaped.contains('\\') {
            return escaped.into();
        }
        // Only half a surrogate pair fails to decode, and SQS accepts none.
        json_string::decode(json).map_or(escaped.into(), Cow::Owned)
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        if !json.get().starts_with('"') {
            return Err(D::Error::custom("a message body is not a string"));
        }
        Ok(Self::of_json(json.get()))
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

/// It shows only the length, so that no log line can leak a body.
impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Body({} bytes)", self.as_json().len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_length_of_every_character_is_foreseen() {
        for text in ('\0'..'\u{3000}').map(String::from) {
            assert_eq!(Body::json_length(&text), Body::new(&text).as_json().len(), "{text:?}");
        }
    }

    #[test]
    fn a_body_of_needless_escapes_is_shrunk_to_fit_an_event() {
        let json = format!("\"{}\"", r"\u003c".repeat(MAX_MESSAGE_BYTES));
        let body: Body = serde_json::from_str(&json).unwrap();
        assert_eq!(body.as_json().len(), MAX_MESSAGE_BYTES + 2);
        assert_eq!(body.text(), "<".repeat(MAX_MESSAGE_BYTES));
    }
}
