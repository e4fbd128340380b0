//! Finds signs of failure in a 2xx reply that is not a partial batch response.
//!
//! They count when the binding does not set `reportBatchItemFailures`. Each is something that a
//! function would hardly say of work that it has done.

use std::collections::BTreeSet;

use foldhash::HashSet;
use serde_json::value::RawValue;

use super::json;
use crate::queue::failure::MAX_TEXT_BYTES;

const FAILURE_WORDS: [&str; 9] =
    ["error", "exception", "fail", "failed", "failure", "false", "fatal", "rejected", "traceback"];

const PAGE_TAGS: [&str; 5] = ["<!doctype", "<html", "<head", "<body", "<title"];

/// Shorter markup, such as the `<p>Hello, World!</p>` of Flask's tutorial, is a greeting and not a page.
const SHORTEST_UNTAGGED_PAGE: usize = 200;

/// What the reply does that hints at a failure. `parsed` is present if the text is JSON.
pub fn find<'a>(text: &str, parsed: Option<&RawValue>, ids: impl Iterator<Item = &'a str>) -> Option<&'static str> {
    if names_a_message(text, ids) || text.contains("itemIdentifier") {
        return Some("names a message outside batchItemFailures");
    }
    let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    let says_failure = match parsed {
        Some(value) => value_says_failure(value),
        None if is_broken_json(start) => return Some("is broken JSON"),
        None if is_page(&start.to_lowercase()) => return Some("is an HTML page, perhaps from another server"),
        None => starts_with_failure_word(start) || super::ERROR_KEYS.iter().any(|key| text.contains(key)),
    };
    says_failure.then_some("says that something failed")
}

fn names_a_message<'a>(text: &str, ids: impl Iterator<Item = &'a str>) -> bool {
    let ids: HashSet<_> = ids.map(str::as_bytes).collect();
    let lengths: BTreeSet<_> = ids.iter().map(|id| id.len().max(1)).collect();
    let mut is_in_an_id = [false; 256];
    ids.iter().copied().flatten().for_each(|byte| is_in_an_id[usize::from(*byte)] = true);
    let has_id = |run: &[u8]| lengths.iter().any(|length| run.windows(*length).any(|part| ids.contains(part)));
    text.as_bytes().split(|byte| !is_in_an_id[usize::from(*byte)]).any(|run| !run.is_empty() && has_id(run))
}

/// Text such as `[OK] stored` only happens to start with a bracket.
fn is_broken_json(text: &str) -> bool {
    let is_word_in_brackets = text.strip_prefix('[').is_some_and(|rest| rest.starts_with(char::is_uppercase));
    text.starts_with(['{', '[', '"']) && !is_word_in_brackets
}

fn is_page(lowercase: &str) -> bool {
    let is_long_markup = lowercase.starts_with('<') && lowercase.len() >= SHORTEST_UNTAGGED_PAGE;
    is_long_markup || PAGE_TAGS.iter().any(|tag| lowercase.contains(tag))
}

fn starts_with_failure_word(text: &str) -> bool {
    let first = text.split(|character: char| !character.is_alphanumeric()).find(|word| !word.is_empty());
    first.is_some_and(|first| FAILURE_WORDS.iter().any(|word| first.eq_ignore_ascii_case(word)))
}

/// An array is taken for one result for each record. Anything deeper is the function's data.
fn value_says_failure(value: &RawValue) -> bool {
    let mut found = result_says_failure(value);
    json::each_element(value, |element| found = found || result_says_failure(element)).is_err() || found
}

fn result_says_failure(value: &RawValue) -> bool {
    match json::text_start(value) {
        // A handler that calls `json.dumps` on its result sends a string of JSON.
        Some(text) => match serde_json::from_str(&text) {
            Ok(inner) if json::is_object(inner) => fields_say_failure(inner),
            _ => !text.starts_with(['{', '[']) && starts_with_failure_word(&text),
        },
        None => value.get() == "false" || fields_say_failure(value),
    }
}

fn fields_say_failure(object: &RawValue) -> bool {
    let mut found = false;
    json::each_field(object, |name, value| found = found || field_says_failure(name, value)).is_err() || found
}

fn field_says_failure(name: &str, value: &RawValue) -> bool {
    match name.replace(['_', '-'], "").to_lowercase().as_str() {
        "ok" | "success" => value.get() == "false",
        "error" | "errors" | "errormessage" | "errortype" | "failed" | "failures" => !json::is_blank(value),
        "status" | "statuscode" | "result" => {
            let is_error_status = name != "result" && matches!(value.get().trim_matches('"').parse(), Ok(400..=599));
            is_error_status || json::text_start(value).is_some_and(|text| starts_with_failure_word(&text))
        }
        _ => false,
    }
}
