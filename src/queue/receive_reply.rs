//! Parses a `ReceiveMessage` reply without looking closely at its bodies.
//!
//! Each body is cut out whole, and the parser gets what is left.
//!
//! A large reply is parsed a few messages at a time, so that it is never in memory twice.

use std::ops::Range;

use serde::Deserialize;

use super::json_string::{self, Outline};
use super::{Body, Message};

/// The whole messages of a reply are parsed each time that this much more of it has arrived.
const PIECE_BYTES: usize = 512 << 10;

#[derive(Deserialize)]
struct Reply {
    #[serde(rename = "Messages")]
    messages: Option<Vec<Message>>,
}

/// Takes in a reply as it arrives. Its methods give nothing once it is clear that the reply is not SQS's JSON.
#[derive(Default)]
pub struct Reader {
    /// The bytes received so far, less the messages that are already parsed. They are always the start of a reply.
    unparsed: Vec<u8>,
    new_bytes: usize,
    messages: Vec<Message>,
}

impl Reader {
    pub fn with_length(length: usize) -> Self {
        Self { unparsed: Vec::with_capacity(length.min(PIECE_BYTES)), ..Self::default() }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Option<()> {
        self.unparsed.extend_from_slice(chunk);
        self.new_bytes += chunk.len();
        if self.new_bytes < PIECE_BYTES {
            return Some(());
        }
        self.new_bytes = 0;
        let Some(whole) = whole_messages(&self.unparsed) else { return Some(()) };
        let rest = self.unparsed.split_off(whole.end);
        self.unparsed.truncate(self.unparsed.trim_ascii_end().strip_suffix(b",")?.len());
        self.unparsed.extend(b"]}");
        self.messages.extend(parse(&self.unparsed)?);
        self.unparsed.truncate(whole.start);
        self.unparsed.extend(rest);
        Some(())
    }

    pub fn finish(mut self) -> Option<Vec<Message>> {
        self.messages.extend(parse(&self.unparsed)?);
        Some(self.messages)
    }
}

/// From the start of a reply's first message to the start of its last, if it has begun more than one.
fn whole_messages(json: &[u8]) -> Option<Range<usize>> {
    let (mut at, mut depth, mut is_in_list, mut whole) = (0, 0, false, None::<Range<usize>>);
    while let Some(&byte) = json.get(at) {
        if byte == b'"' {
            at += json_string::length(&json[at..]).unwrap_or(json.len());
            continue;
        }
        if byte == b'{' && depth == 2 && is_in_list {
            whole.get_or_insert(at..at).end = at;
        }
        if depth == 1 {
            is_in_list = byte == b'[';
        }
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    whole.filter(|whole| !whole.is_empty())
}

/// Gives nothing for what is not SQS's JSON.
pub fn parse(reply: &[u8]) -> Option<Vec<Message>> {
    let Outline { json, strings: bodies } = json_string::cut(str::from_utf8(reply).ok()?, r#""Body""#)?;
    let mut messages = serde_json::from_str::<Reply>(&json).ok()?.messages.unwrap_or_default();
    if messages.len() != bodies.len() {
        return None;
    }
    for (message, body) in messages.iter_mut().zip(bodies) {
        message.body = Body::of_json(body);
    }
    Some(messages)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn null_stands_for_a_field_that_is_left_out() {
        let message = json!({
            "MessageId": "1", "ReceiptHandle": "r", "Body": "a", "MD5OfBody": null,
            "Attributes": null, "MessageAttributes": null, "MD5OfMessageAttributes": null,
        });
        assert_eq!(parse(json!({"Messages": [message]}).to_string().as_bytes()).unwrap()[0].body.text(), "a");
    }

    #[test]
    fn a_large_reply_gives_the_same_messages_however_it_is_cut_and_is_never_whole_in_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        let texts: Vec<_> = (0..10).map(|_| r#"},{"[\"#.repeat(rng.usize(..50_000))).collect();
        let wire = |text| {
            let attributes = json!({"a": {"DataType": "String", "StringValue": text}});
            json!({"MessageId": "1", "ReceiptHandle": "r", "MD5OfBody": "", "Body": text, "MessageAttributes": attributes})
        };
        let reply = json!({"Extra": {"a": {}, "b": {}}, "Messages": texts.iter().map(wire).collect::<Vec<_>>()});
        for (text, chunk_bytes) in [(format!("{reply}"), 16_384), (format!("{reply:#}"), 99_991)] {
            let mut reader = Reader::default();
            for chunk in text.as_bytes().chunks(chunk_bytes) {
                reader.push(chunk).unwrap();
                assert!(reader.unparsed.len() < text.len() / 3);
            }
            assert!(json!(reader.finish().unwrap()) == reply["Messages"]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_body_comes_back_and_no_cut_reply_passes(texts in prop::collection::vec(r#"("Body":"|"Body|\\|"|é|a{1,70}){0,30}"#, 0..4), cut: prop::sample::Index) {
            let wire = |text| json!({
                "MessageId": "Body", "ReceiptHandle": text, "MD5OfBody": "", "Body": text,
                "MessageAttributes": {"Body": {"DataType": "String", "StringValue": text}},
            });
            let reply = json!({"Messages": texts.iter().map(wire).collect::<Vec<_>>()});
            for text in [format!("{reply}"), format!("{reply:#}")] {
                let messages = parse(text.as_bytes()).unwrap();
                prop_assert_eq!(&messages.iter().map(|message| message.body.text()).collect::<Vec<_>>(), &texts);
                prop_assert_eq!(&json!(messages), &reply["Messages"]);
                prop_assert!(parse(&text.as_bytes()[..cut.index(text.len())]).is_none());
            }
        }
    }
}
