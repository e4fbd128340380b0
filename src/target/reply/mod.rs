//! Decides what a function's reply means. When in doubt, the messages are kept.
//!
//! Problems end up in logs and status, so they never quote the reply.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use http::header::{CONTENT_LENGTH, RETRY_AFTER, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ItemFailure, Outcome, Refusal};
use crate::api::{Problem, Reason};

const FAILURES: &str = "batchItemFailures";
const ERROR_KEYS: [&str; 2] = ["errorType", "errorMessage"];

const MAX_ERROR_BYTES: usize = 1024;

/// A map, because a derived struct would also accept an array.
type Entry<'a> = HashMap<String, &'a RawValue>;

/// The outcome, if the status and headers alone show that the function did not succeed.
pub fn judge_head(head: &Parts, now: SystemTime) -> Option<Outcome> {
    let status = head.status;
    // How AWS's runtime emulator says 429.
    let unavailable = head.headers.get("error-type").is_some_and(|kind| kind == "Runtime.Unavailable");
    if unavailable || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        let message =
            format!("the function answers {status}, so its messages are held and retried; give it more capacity");
        let problem = Problem::new(Reason::TargetRefusing, message);
        return Some(Outcome::Refused(Refusal { problem, retry_after: retry_after(&head.headers, now) }));
    }
    if status.is_redirection() {
        return Some(failing(&format!(
            "answered {status}, and redirects are not followed; give spec.target the final address"
        )));
    }
    if !status.is_success() {
        let remedy =
            if matches!(status.as_u16(), 404 | 405) { "check the path in spec.target" } else { "see its logs" };
        let message = format!("the function answered {status}; {remedy}");
        return Some(Outcome::Failed {
            problem: Problem::new(Reason::TargetFailing, message),
            status: Some(status.as_u16()),
            error_text: String::new(),
        });
    }
    let marker = ["x-amz-function-error", "error-type"].into_iter().find(|name| head.headers.contains_key(*name))?;
    Some(failing(&format!("reported an error in the {marker} header; see its logs")))
}

/// The outcome of a 2xx reply to the records with these `ids`.
///
/// When `strict`, the body must be a partial batch response. Otherwise a body passes unless it
/// shows an error or lists failures.
pub fn judge_body<'a>(head: &Parts, body: &[u8], ids: impl Iterator<Item = &'a str>, strict: bool) -> Outcome {
    let text = encoding_rs::UTF_8.decode(body).0;
    let text = text.trim();
    let fields = match serde_json::from_str::<Option<HashMap<String, &RawValue>>>(text) {
        Ok(fields) => fields.unwrap_or_default(),
        Err(error) => return judge_other_text(text, error.is_eof() && !has_known_end(head), strict),
    };
    if ERROR_KEYS.iter().any(|key| fields.get(*key).is_some_and(|value| value.get() != "null")) {
        return failing("replied with errorType or errorMessage; see its logs");
    }
    let misspelt = |key: &String| key != FAILURES && key.replace(['_', '-'], "").eq_ignore_ascii_case(FAILURES);
    if fields.keys().any(misspelt) {
        return bad_reply("misspells batchItemFailures; write the key in exactly that case");
    }
    fields.get(FAILURES).map_or(Outcome::Answered { failed: Vec::new() }, |list| judge_list(list, ids))
}

/// A body that is neither a JSON object nor `null`.
fn judge_other_text(text: &str, perhaps_cut_short: bool, strict: bool) -> Outcome {
    if perhaps_cut_short {
        return bad_reply("has no Content-Length and may have been cut short; send the header, or answer 204");
    }
    if text.contains("Task timed out after") {
        return Outcome::failed(Reason::TargetTimeout, "the function's runtime timed out; raise its timeout");
    }
    let hints_at_failure = || ERROR_KEYS.iter().chain([&FAILURES]).any(|key| text.contains(key));
    match (text, strict) {
        ("", _) => Outcome::Answered { failed: Vec::new() },
        (_, true) => bad_reply(
            "is not a JSON object; reply with {} or a batchItemFailures list, or set reportBatchItemFailures: false",
        ),
        (_, false) if hints_at_failure() => bad_reply("speaks of failures but is not a JSON object; make it one"),
        (_, false) => Outcome::Answered { failed: Vec::new() },
    }
}

fn judge_list<'a>(list: &RawValue, ids: impl Iterator<Item = &'a str>) -> Outcome {
    let malformed =
        || bad_reply(r#"has a malformed batchItemFailures; list entries like {"itemIdentifier": "MESSAGE ID"}"#);
    let Ok(entries) = Option::<Vec<Entry<'_>>>::deserialize(list) else { return malformed() };
    let Some(entries) = entries.filter(|entries| !entries.is_empty()) else {
        return Outcome::Answered { failed: Vec::new() };
    };
    let positions: HashMap<&str, usize> = ids.zip(0..).collect();
    let mut failed = Vec::with_capacity(entries.len());
    for entry in entries {
        let Some(id) = entry.get("itemIdentifier").and_then(|id| String::deserialize(*id).ok()) else {
            return malformed();
        };
        match positions.get(id.as_str()) {
            Some(&position) => failed.push(item_failure(position, &entry)),
            None => return bad_reply("lists an itemIdentifier that is not in the batch; use the record's messageId"),
        }
    }
    // Of two entries for one message, the one that keeps it wins.
    failed.sort_by_key(|item| (item.position, item.is_permanent));
    failed.dedup_by_key(|item| item.position);
    Outcome::Answered { failed }
}

/// A field of the wrong type is passed over, which leaves an ordinary failure.
fn item_failure(position: usize, entry: &Entry<'_>) -> ItemFailure {
    let seconds = entry.get("retryAfterSeconds").and_then(|value| f64::deserialize(*value).ok());
    let message = entry.get("errorMessage").and_then(|value| String::deserialize(*value).ok()).unwrap_or_default();
    ItemFailure {
        position,
        is_permanent: entry.get("retryable").is_some_and(|value| value.get() == "false"),
        retry_after: seconds.and_then(duration),
        message: message[..message.floor_char_boundary(MAX_ERROR_BYTES)].into(),
    }
}

/// The `errorMessage` of a failed call's reply, or else its start.
pub fn error_text(reply: &[u8]) -> String {
    let fields = serde_json::from_slice::<Entry<'_>>(reply).unwrap_or_default();
    let message = fields.get("errorMessage").and_then(|value| String::deserialize(*value).ok());
    let message = message.unwrap_or_else(|| String::from_utf8_lossy(&reply[..reply.len().min(MAX_ERROR_BYTES)]).into());
    message[..message.floor_char_boundary(MAX_ERROR_BYTES)].trim().into()
}

fn duration(seconds: f64) -> Option<Duration> {
    (seconds >= 0.0).then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// Otherwise the body ends where the connection does, and a crash looks like a complete reply.
fn has_known_end(head: &Parts) -> bool {
    head.status == StatusCode::NO_CONTENT
        || head.headers.contains_key(CONTENT_LENGTH)
        || head.headers.contains_key(TRANSFER_ENCODING)
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse::<f64>() {
        Ok(seconds) => duration(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).ok(),
    }
}

pub fn failing(what: &str) -> Outcome {
    Outcome::failed(Reason::TargetFailing, format!("the function {what}"))
}

pub fn bad_reply(what: &str) -> Outcome {
    Outcome::failed(Reason::BadReply, format!("the function's reply {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Sat, 02 Jan 2027 12:00:00 GMT").unwrap();
        for (text, expected) in [
            ("7", Some(Duration::from_secs(7))),
            ("0.5", Some(Duration::from_millis(500))),
            ("Sat, 02 Jan 2027 12:00:09 GMT", Some(Duration::from_secs(9))),
            ("Sat, 02 Jan 2027 11:00:00 GMT", None),
            ("-5", None),
            ("NaN", None),
            ("soon", None),
            ("999999999999999999999999999", Some(Duration::MAX)),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), expected, "{text}");
        }
    }
}
