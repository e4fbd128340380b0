//! Parses a `ReceiveMessage` reply without looking closely at its bodies.
//!
//! A JSON parser stops at every escape, which for bodies that are JSON themselves is most of a
//! poller's work. So each body is cut out whole, and the parser gets what is left.

use memchr::{memchr_iter, memmem};
use serde::Deserialize;

use super::{Body, Message};

/// Inside a string these quotes would be escaped, so this is always a key or a whole value.
const KEY: &str = r#""Body""#;
const BLOCK: usize = 64;

#[derive(Deserialize)]
struct Reply {
    #[serde(rename = "Messages")]
    messages: Option<Vec<Message>>,
}

/// Gives nothing for what is not SQS's JSON.
pub fn parse(reply: &[u8]) -> Option<Vec<Message>> {
    let (mut rest, mut outline, mut bodies) = (str::from_utf8(reply).ok()?, String::with_capacity(8192), Vec::new());
    let keys = memmem::Finder::new(KEY);
    while let Some(start) = keys.find(rest.as_bytes()) {
        let (before, after) = rest.split_at(start + KEY.len());
        outline += before;
        rest = after;
        // A message attribute may have the same name, but its value is an object.
        let value = after.trim_ascii_start().strip_prefix(':').map(str::trim_ascii_start);
        if let Some(value) = value.filter(|value| value.starts_with('"')) {
            let body;
            (body, rest) = value.split_at(string_length(value.as_bytes())?);
            bodies.push(body);
            outline += r#":"""#;
        }
    }
    outline += rest;
    let mut messages = serde_json::from_str::<Reply>(&outline).ok()?.messages.unwrap_or_default();
    (messages.len() == bodies.len()).then(|| {
        messages.iter_mut().zip(bodies).for_each(|(message, body)| message.body = Body::of_json(body));
        messages
    })
}

/// Of the JSON string that `json` starts with, quotes included.
fn string_length(json: &[u8]) -> Option<usize> {
    let is_escaped = |quote: usize| json[..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    (1..json.len()).step_by(BLOCK).filter(|start| !is_plainly_inside(json, *start)).find_map(|start| {
        let block = &json[start..json.len().min(start + BLOCK)];
        memchr_iter(b'"', block).map(|offset| start + offset).find(|quote| !is_escaped(*quote)).map(|quote| quote + 1)
    })
}

/// Whether every quote in the block has exactly one backslash before it. It has no branch for each
/// byte, so that the compiler can check many at once.
fn is_plainly_inside(json: &[u8], start: usize) -> bool {
    let window = start.checked_sub(2).and_then(|from| json.get(from..)?.first_chunk::<{ BLOCK + 2 }>());
    window.is_some_and(|bytes| {
        let may_end = |at: usize| (bytes[at + 2] == b'"') & ((bytes[at + 1] != b'\\') | (bytes[at] == b'\\'));
        (0..BLOCK).fold(0u8, |any, at| any | u8::from(may_end(at))) == 0
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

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
