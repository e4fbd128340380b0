//! Finds and decodes the long JSON strings that hold message bodies.
//!
//! An ordinary JSON parser stops at every escape. For a body that is JSON itself, that would be most of a poller's work.

use std::fmt::Write;

use memchr::{memchr_iter, memmem};

/// This many bytes are searched for the end of a string at once.
const BLOCK: usize = 64;

/// The text of a JSON string, which comes with its quotes. Gives nothing if the string is not valid.
pub fn decode(json: &str) -> Option<String> {
    let mut bytes = json.as_bytes().to_vec();
    match simd_json::to_tape(&mut bytes).ok()?.0[..] {
        [simd_json::Node::String(text)] => Some(text.into()),
        _ => None,
    }
}

/// A JSON text from which some strings have been cut, so that a parser need not read them.
pub struct Outline<'a> {
    /// Each string that was cut has its position in `strings` in its place, such as `"0"`.
    pub json: String,
    /// The strings that were cut, with their quotes. They have not been checked.
    pub strings: Vec<&'a str>,
}

/// Cuts out each string that is the value of a key, at any depth. Gives nothing if one has no end.
///
/// The key comes with its quotes. Inside a string those would be escaped, so no text can be taken for the key.
pub fn cut<'a>(json: &'a str, quoted_key: &str) -> Option<Outline<'a>> {
    let mut outline = Outline { json: String::with_capacity(json.len().min(8192)), strings: Vec::new() };
    let (keys, mut rest) = (memmem::Finder::new(quoted_key), json);
    while let Some(start) = keys.find(rest.as_bytes()) {
        let (before, after) = rest.split_at(start + quoted_key.len());
        outline.json += before;
        rest = after;
        // A message attribute may have the same name, but its value is an object.
        let value = after.trim_ascii_start().strip_prefix(':').map(str::trim_ascii_start);
        if let Some(value) = value.filter(|value| value.starts_with('"')) {
            let string;
            (string, rest) = value.split_at(length(value.as_bytes())?);
            write!(outline.json, r#":"{}""#, outline.strings.len()).ok()?;
            outline.strings.push(string);
        }
    }
    outline.json += rest;
    Some(outline)
}

/// The length of the JSON string that `json` starts with, quotes included.
pub fn length(json: &[u8]) -> Option<usize> {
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
    use proptest::test_runner::RngSeed;

    use super::*;

    const PIECES: &str = r#"(\\[nrtbf/"\\]|\\u(00e9|0000|d83d\\ude00)|é|😀|a{1,70}){0,12}"#;
    const FAULTS: &str = r#"(\\|\\x|\\u12|\\ud83d|\\ude00|"|\n|\x01)?"#;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn decoding_agrees_with_serde_json_on_good_and_bad_strings(start in PIECES, fault in FAULTS, end in PIECES) {
            let json = format!("\"{start}{fault}{end}\"");
            prop_assert_eq!(decode(&json), serde_json::from_str(&json).ok());
        }
    }
}
