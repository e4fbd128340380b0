//! Filters and SNS envelopes.

use serde_json::{Value, json};
use sqs_bridge::filter::{Filter, Filters, Pattern};

use crate::harness::{Bridge, Function, Sqs, bodies, eventually};

/// Judges every case of a file. `judge` gives a match, or nothing for an invalid pattern.
fn check_recorded(file: &str, judge: impl Fn(&str, &Value) -> Option<bool>) {
    let path = std::path::Path::new(&std::env::var("AWS_RECORDINGS").unwrap()).join(file);
    let cases: Vec<Value> = std::fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    let is_wrong = |case: &&Value| {
        let pattern = case["pattern_text"].as_str().map_or_else(|| case["pattern"].to_string(), String::from);
        judge(&pattern, &case["event"]) != case["expected"].as_bool()
    };
    assert!(!cases.is_empty());
    assert_eq!(cases.iter().filter(is_wrong).map(|case| &case["name"]).collect::<Vec<_>>(), [&Value::Null; 0]);
}

#[test]
#[ignore = "needs AWS_RECORDINGS"]
fn patterns_match_as_eventbridge_was_recorded_to() {
    check_recorded("event-patterns.jsonl", |pattern, event| {
        Some(Pattern::parse(pattern).ok()?.matches(&event.to_string()))
    });
}

#[test]
#[ignore = "needs AWS_RECORDINGS"]
fn filters_match_as_lambda_was_recorded_to() {
    check_recorded("esm-filter-cases.jsonl", |pattern, event| {
        Some(
            Filters::new(&[Filter::parse(pattern).ok()?])
                .pass(|| event["body"].as_str().unwrap().into(), || event.to_string()),
        )
    });
}

fn envelope(message: &str, kind: &str) -> Value {
    json!({
        "Type": "Notification",
        "MessageId": "1",
        "TopicArn": "arn:aws:sns:eu-west-1:111122223333:orders",
        "Message": message,
        "Timestamp": "2027-01-02T12:00:00.000Z",
        "UnsubscribeURL": "http://sns.invalid/",
        "MessageAttributes": {"kind": {"Type": "String", "Value": kind}, "blob": {"Type": "Binary", "Value": "AP8="}},
    })
}

#[tokio::test]
async fn only_real_envelopes_are_opened_and_only_on_request() {
    let with = |field: &str, value: Value| {
        let mut envelope = envelope("inner", "order");
        envelope[field] = value;
        envelope.to_string()
    };
    let real = envelope("inner", "order").to_string();
    let others = [
        "raw".into(),
        json!({"Type": "Notification", "Message": "inner"}).to_string(),
        with("Type", json!("SubscriptionConfirmation")),
        with("TopicArn", json!("orders")),
        with("Message", json!({"a": 1})),
    ];
    let sqs = Sqs::start().await;
    for (unwrap, first) in [(true, "inner"), (false, &real)] {
        let (name, function) = (format!("sns-{unwrap}"), Function::start().await);
        let queue = sqs.queue(&name, &[&real].into_iter().chain(&others).map(String::as_str).collect::<Vec<_>>());
        let _bridge =
            Bridge::run(&[sqs.binding(&name, json!({"target": {"url": function.url}, "unwrapSns": unwrap}))]).await;
        eventually("all is done", async || bodies(&queue).is_empty()).await;
        let records = function.records();
        assert_eq!(records[0]["body"], first);
        assert_eq!(records[1..].iter().map(|record| record["body"].as_str().unwrap()).collect::<Vec<_>>(), others);
        if unwrap {
            assert_eq!(records[0]["md5OfBody"], "ea97586b4aa0c141e4456912f3325f7f");
            assert_eq!(records[0]["messageAttributes"]["blob"]["binaryValue"], "AP8=");
        }
    }
}

#[tokio::test]
async fn filters_see_inside_an_envelope_and_delete_the_rest_with_no_call() {
    let (sqs, function) = (Sqs::start().await, Function::start().await);
    let sent =
        [envelope("a", "order"), envelope("b", "other"), envelope(r#"{"total": 101}"#, "other"), json!({"total": 100})];
    let queue = sqs.queue("q", &sent.map(|body| body.to_string()).each_ref().map(String::as_str));
    let filters = json!([
        {"pattern": r#"{"messageAttributes": {"kind": {"stringValue": ["order"]}}}"#},
        {"pattern": r#"{"body": {"total": [{"numeric": [">", 100]}]}}"#},
    ]);
    let bridge = Bridge::run(&[
        sqs.binding("q", json!({"target": {"url": function.url}, "unwrapSns": true, "filters": filters}))
    ])
    .await;
    eventually("all is settled", async || bridge.metric("number_of_messages_deleted_total", "q").await == 4).await;
    assert_eq!(function.records().iter().map(|record| &record["body"]).collect::<Vec<_>>(), ["a", r#"{"total": 101}"#]);
    assert_eq!((bridge.metric("filtered_out_events_total", "q").await, queue.counts()), (2, [0; 3]));
}
