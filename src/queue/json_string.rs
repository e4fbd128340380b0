//! Finds and decodes the long JSON strings that hold message bodies.
//!
//! An ordinary JSON parser stops at every escape. For a body that is JSON itself, that would be most of a poller's work.

use std::fmt::Write;

use jiter::Jiter;
use memchr::{memchr_iter, memmem};

/// This many bytes are searched for the end of a string at once.
const BLOCK: usize = 64;

/// The text of a JSON string, which comes with its quotes. Gives nothing if the string is not valid.
pub fn decode(json: &str) -> Option<String> {
    // Where escapes are many, jiter takes a fifth to a half less time than serde_json.
    let mut parser = Jiter::new(json.as_bytes());
    let text = parser.next_str().ok()?.to_owned();
    parser.finish().ok()?;
    Some(text)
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

/// Whether every quote in the block follows exactly one or three backslashes, and so is escaped. Three are usual for JSON inside
/// an SNS envelope. There is no branch for each byte, so that the compiler can check many at once.
fn is_plainly_inside(json: &[u8], start: usize) -> bool {
    const LOOK_BACK: usize = 4;
    let window = start.checked_sub(LOOK_BACK).and_then(|from| json.get(from..)?.first_chunk::<{ BLOCK + LOOK_BACK }>());
    window.is_some_and(|bytes| {
        let may_end = |at: usize| {
            let is_backslash = |back: usize| bytes[at + LOOK_BACK - back] == b'\\';
            let is_escaped = is_backslash(1) & (!is_backslash(2) | (is_backslash(3) & !is_backslash(4)));
            (bytes[at + LOOK_BACK] == b'"') & !is_escaped
        };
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
        fn a_string_ends_at_its_first_unescaped_quote(text in r#"(\\{1,3}|"|a{1,70}){0,12}"#, after in r#"(\\|"|a){0,80}"#) {
            let json = serde_json::to_string(&text).unwrap();
            prop_assert_eq!(length(format!("{json}{after}").as_bytes()), Some(json.len()));
        }

        #[test]
        fn decoding_agrees_with_serde_json_on_good_and_bad_strings(start in PIECES, fault in FAULTS, end in PIECES) {
            let json = format!("\"{start}{fault}{end}\"");
            prop_assert_eq!(decode(&json), serde_json::from_str(&json).ok());
        }
    }
}
