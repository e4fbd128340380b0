//! Decides what a function's reply means. When in doubt, the messages are kept.
//!
//! Problems end up in logs and status, so they quote nothing of the reply but the name of an error's type.

mod hints;
mod json;
mod list;

use std::time::{Duration, SystemTime};

use http::header::{CONTENT_LENGTH, RETRY_AFTER, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use serde_json::value::RawValue;

use super::host_protocol::HANDLER_RETURNED;
use super::{Outcome, Refusal};
use crate::queue::failure::MAX_TEXT_BYTES;
use crate::report::{Problem, Reason};

const FAILURES: &str = "batchItemFailures";
const ERROR_KEYS: [&str; 2] = ["errorType", "errorMessage"];

/// What Linkerd's `l5d-proxy-error` says when the call never reached the function.
const LINKERD_REFUSALS: [&str; 6] =
    ["fail-fast", "failfast", "service unavailable", "connection refused", "connect timed out", "trying to connect"];

/// What Envoy's 503 says when the call did reach the function, which then hung up.
const ENVOY_RESETS: [&str; 3] =
    ["reset reason: connection termination", "reset reason: remote reset", "reset reason: protocol error"];

/// Text that is not UTF-8 takes up to three times its size to mend.
const LARGEST_MENDED_BYTES: usize = 1 << 20;

/// Whether the status and headers alone show that the function did not succeed.
pub fn is_unsuccessful(head: &Parts) -> bool {
    !head.status.is_success() || error_header(head).is_some()
}

fn error_header(head: &Parts) -> Option<&'static str> {
    ["x-amz-function-error", "error-type"].into_iter().find(|name| head.headers.contains_key(*name))
}

/// The outcome of a reply that [`is_unsuccessful`]. The start of its body will do.
pub fn judge_unsuccessful(head: &Parts, body: &[u8], now: SystemTime) -> Outcome {
    let status = head.status;
    let linkerd_error = head.headers.get("l5d-proxy-error").and_then(|value| value.to_str().ok());
    if linkerd_error.is_some_and(|text| LINKERD_REFUSALS.iter().any(|cause| text.to_lowercase().contains(cause))) {
        return unreachable("Linkerd has no endpoint that takes the call");
    }
    if status == StatusCode::SERVICE_UNAVAILABLE
        && ENVOY_RESETS.iter().any(|reset| memchr::memmem::find(body, reset.as_bytes()).is_some())
    {
        return failing("hung up during the call, as Envoy reports; see its logs");
    }
    // How AWS's runtime emulator says 429.
    let unavailable = head.headers.get("error-type").is_some_and(|kind| kind == "Runtime.Unavailable");
    if unavailable || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        let message =
            format!("the function answers {status}, so its messages are held and retried; give it more capacity");
        let problem = Problem::new(Reason::TargetRefusing, message);
        return Outcome::Refused(Refusal { problem, retry_after: retry_after(&head.headers, now) });
    }
    if status.is_redirection() {
        return failing(&format!(
            "answered {status}, and redirects are not followed; give spec.target the final address"
        ));
    }
    if let Some(marker) = error_header(head).filter(|_| status.is_success()) {
        let raised = error_type(body).map(|kind| format!("raised {kind}"));
        return failing(&format!(
            "{}; see its logs",
            raised.unwrap_or(format!("reported an error in the {marker} header"))
        ));
    }
    let remedy = match status {
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => "check the path in spec.target",
        StatusCode::PAYLOAD_TOO_LARGE => {
            "a message is too large for it even alone, so raise its limit on request bodies"
        }
        _ => "see its logs",
    };
    let kind = error_type(body).map(|kind| format!(" with {kind}")).unwrap_or_default();
    let problem = Problem::new(Reason::TargetFailing, format!("the function answered {status}{kind}; {remedy}"));
    Outcome::Failed { problem, status: Some(status.as_u16()), error_text: String::new() }
}

/// The outcome of a 2xx reply to the records with these `ids`. `reports_failures` is the binding's
/// `reportBatchItemFailures`.
pub fn judge_body<'a>(
    head: &Parts,
    body: &[u8],
    ids: impl Iterator<Item = &'a str>,
    reports_failures: Option<bool>,
) -> Outcome {
    if body.len() > LARGEST_MENDED_BYTES && str::from_utf8(body).is_err() {
        return bad_reply("is over 1 MiB and is not UTF-8; reply with batchItemFailures alone");
    }
    let text = encoding_rs::UTF_8.decode(body).0;
    let text = text.trim();
    let parsed = match serde_json::from_str::<&RawValue>(text) {
        Err(error) if error.is_eof() && !has_known_end(head) => {
            return bad_reply("has no Content-Length and may have been cut short; send the header, or answer 204");
        }
        _ if text.is_empty() => return Outcome::done(),
        parsed => parsed.ok(),
    };
    let Ok(fields) = parsed.map_or(Ok(Fields::default()), Fields::of) else {
        return bad_reply("has a key that is not valid text; correct its escapes");
    };

    // The host knows whether the handler raised, so nothing needs to be guessed from the result.
    let has_returned = head.headers.get(HANDLER_RETURNED.0).is_some_and(|value| value == HANDLER_RETURNED.1);
    if has_returned && reports_failures == Some(false) {
        return fields.list.map_or_else(Outcome::done, |list| list::judge(list, ids));
    }
    if fields.has_error {
        let kind = error_type(body).unwrap_or("errorType or errorMessage".into());
        return failing(&format!("replied with {kind}; see its logs"));
    }
    if fields.has_misspelt_list {
        return bad_reply("misspells batchItemFailures; write the key in exactly that case");
    }
    if let Some(list) = fields.list {
        return list::judge(list, ids);
    }
    let is_batch_response = parsed.is_some_and(|value| json::is_object(value) || value.get() == "null");
    if !is_batch_response && text.contains("Task timed out after") {
        return Outcome::failed(Reason::TargetTimeout, "the function's runtime timed out; raise its timeout");
    }
    match reports_failures {
        None => hints::find(text, parsed, ids).map_or_else(Outcome::done, |hint| {
            bad_reply(&format!("{hint}; reply with {{}} on success, or set reportBatchItemFailures: false"))
        }),
        Some(_) if is_batch_response => Outcome::done(),
        Some(true) => bad_reply(
            "is not a JSON object; reply with {} or a batchItemFailures list, or remove reportBatchItemFailures: true",
        ),
        Some(false) if ERROR_KEYS.iter().chain([&FAILURES]).any(|key| text.contains(key)) => {
            bad_reply("speaks of failures but is not a JSON object; make it one")
        }
        Some(false) => Outcome::done(),
    }
}

/// The outcome that a handler's result would have, had `sqs-bridge host` sent it as a reply.
pub fn judge_result<'a>(result: &[u8], ids: impl Iterator<Item = &'a str>, reports_failures: Option<bool>) -> Outcome {
    let (mut head, ()) = http::Response::new(()).into_parts();
    head.headers.insert(HANDLER_RETURNED.0, http::HeaderValue::from_static(HANDLER_RETURNED.1));
    head.headers.insert(CONTENT_LENGTH, result.len().into());
    judge_body(&head, result, ids, reports_failures)
}

/// The fields that Lambda gives a meaning.
#[derive(Default)]
struct Fields<'a> {
    list: Option<&'a RawValue>,
    has_misspelt_list: bool,
    has_error: bool,
    error_message: Option<&'a RawValue>,
}

impl<'a> Fields<'a> {
    fn of(reply: &'a RawValue) -> serde_json::Result<Self> {
        let mut fields = Self::default();
        json::each_field(reply, |name, value| {
            if name == FAILURES {
                fields.list = Some(value);
            } else if ERROR_KEYS.contains(&name) {
                fields.has_error |= !json::is_blank(value);
            } else {
                let letters = name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase());
                fields.has_misspelt_list |= letters.eq(FAILURES.bytes().map(|byte| byte.to_ascii_lowercase()));
            }
            if name == "errorMessage" {
                fields.error_message = Some(value);
            }
        })?;
        Ok(fields)
    }
}

/// The reply's `errorType`, if that is the name of a type and so cannot be carrying data.
fn error_type(reply: &[u8]) -> Option<String> {
    const LONGEST_NAME: usize = 100;
    // The reply may have been cut off in a long stack trace, so it is not parsed as a whole.
    let key = br#""errorType""#;
    let after_key = &reply[memchr::memmem::find(reply, key)? + key.len()..];
    let value = after_key.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start().strip_prefix(b"\"")?;
    let name = str::from_utf8(&value[..memchr::memchr(b'"', value)?]).ok()?;
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._:$".contains(c));
    (is_name && name.len() <= LONGEST_NAME).then(|| name.into())
}

/// The `errorMessage` of a failed call's reply, or else its start.
pub fn error_text(reply: &[u8]) -> String {
    let fields = serde_json::from_slice(reply).and_then(Fields::of).unwrap_or_default();
    let start = || String::from_utf8_lossy(&reply[..reply.len().min(MAX_TEXT_BYTES)]).into();
    let message = fields.error_message.and_then(json::text_start).unwrap_or_else(start);
    message[..message.floor_char_boundary(MAX_TEXT_BYTES)].trim().into()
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

pub fn unreachable(cause: &str) -> Outcome {
    let remedy = if cause.contains("Too many open files") {
        "this process may open no more files, so raise its hard limit (ulimit -Hn)"
    } else {
        "check that it runs at the address in spec.target"
    };
    let message =
        format!("cannot connect to the function, so its messages are held and retried; {remedy}. Cause: {cause}");
    Outcome::Refused(Refusal { problem: Problem::new(Reason::TargetUnreachable, message), retry_after: None })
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
    fn only_the_name_of_a_type_is_quoted_from_an_error() {
        for (reply, expected) in [
            (r#"{"errorMessage": "card 4111", "errorType": "KeyError", "stackTrace": ["cut o"#, Some("KeyError")),
            (r#"{"errorType":"Runtime.ImportModuleError"}"#, Some("Runtime.ImportModuleError")),
            (r#"{"errorType": "no card 4111"}"#, None),
            (r#"{"errorType": "4111"}"#, None),
            (r#"{"errorType": {"a": "b"}}"#, None),
            (r#"{"errorMessage": "\"errorType\": \"Secret\""}"#, None),
        ] {
            assert_eq!(error_type(reply.as_bytes()).as_deref(), expected, "{reply}");
        }
    }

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
