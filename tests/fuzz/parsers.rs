//! Fuzzes the parsers that we wrote, each against a plainer reading of the same input. `scripts/fuzz` runs it.
#![no_main]
#![allow(clippy::unwrap_used)]

use std::sync::LazyLock;

use serde_json::{Value, json};
use sqs_bridge::api::spec::QueueRef;
use sqs_bridge::filter::{Filter, Filters, Pattern};
use sqs_bridge::queue::{Message, QueueAddress, is_queue_name, receive_reply, sns};
use sqs_bridge::target::{Outcome, reply};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = &String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "patterns" => drop(patterns(text)),
        "receives" => drop(receives(bytes)),
        "replies" => replies(bytes),
        "addresses" => drop(addresses(text)),
        "envelopes" => drop(envelopes(text)),
        other => panic!("there is no parser {other}"),
    }
});

/// A pattern and a body, a line each. A JSON body gets the verdict that it would get as part of a record.
fn patterns(text: &str) -> Option<()> {
    let (pattern, body) = text.split_once('\n')?;
    let pattern = format!(r#"{{"body": {pattern}}}"#);
    let passes = Filters::new(&[Filter::parse(&pattern).ok()?]).pass(|| body.into(), || "{}".into());
    let fields =
        pattern.parse::<Value>().ok()?.as_object().filter(|all| all.len() == 1 && all["body"].is_object()).cloned();
    fields.and(body.parse().ok().filter(Value::is_object))?;
    assert_eq!(passes, Pattern::parse(&pattern).unwrap().matches(&format!(r#"{{"body": {body}}}"#)));
    Some(())
}

/// Cutting the bodies out must give what a JSON parser gives.
fn receives(reply: &[u8]) -> Option<()> {
    let (messages, plain) = (receive_reply::parse(reply)?, serde_json::from_slice::<Value>(reply).ok()?);
    for (position, message) in messages.iter().enumerate() {
        assert_eq!(plain["Messages"][position]["Body"], *message.body.text());
    }
    Some(())
}

/// No message that a reply lists, and none of a reply with an error, may count as done.
fn replies(body: &[u8]) {
    const IDS: [&str; 3] = ["a", "b", "c"];
    let head = http::Response::builder().header("content-length", body.len()).body(()).unwrap().into_parts().0;
    let plain: Value = serde_json::from_slice(body).unwrap_or_default();
    assert!(reply::error_text(body).len() <= 1024);
    for strict in [Some(true), Some(false), None] {
        let Outcome::Answered { failed } = reply::judge_body(&head, body, IDS.into_iter(), strict) else { continue };
        assert!(["errorType", "errorMessage"].iter().all(|key| plain[key].as_str().is_none_or(str::is_empty)));
        for entry in plain["batchItemFailures"].as_array().into_iter().flatten() {
            assert!(failed.iter().any(|item| entry["itemIdentifier"] == IDS[item.position]));
        }
    }
}

/// An address's own URL names the same queue, and its ARN has its six parts.
fn addresses(text: &str) -> Option<()> {
    let address = QueueAddress::parse(&QueueRef::of(text)).ok()?;
    assert!(is_queue_name(&address.name));
    assert!(QueueAddress::parse(&QueueRef::of(&address.url)).unwrap().is_same_queue(&address));
    assert_eq!(address.arn().split(':').count(), 6);
    assert!(!address.arn().contains(['*', '?']), "an IAM policy would take it for a wildcard");
    Some(())
}

fn envelopes(text: &str) -> Option<()> {
    let wire = json!({"MessageId": "1", "ReceiptHandle": "r", "MD5OfBody": "", "Body": text});
    let inside = sns::unwrap(&serde_json::from_str::<Message>(&wire.to_string()).unwrap())?;
    let plain: Value = text.parse().ok()?;
    assert_eq!((&plain["Type"], &plain["Message"]), (&json!("Notification"), &json!(inside.body.text())));
    Some(())
}
