//! The headers of a call, and `format: Message`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::routing::post;
use serde_json::{Value, json};
use sqs_bridge::queue::Outgoing;

use crate::harness::{Bridge, Function, Sqs, bodies, eventually, serve};

const TRACEPARENT: &str = "00-774062d6c37081a5a0b9b5b88e30627c-2d2482211f6489da-01";
const AWS_TRACE: &str = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1";

fn message(body: &str, attributes: &[(&str, &str)]) -> Outgoing {
    let string = |text: &str| json!({"DataType": "String", "StringValue": text});
    let attributes: Value = attributes.iter().map(|(name, text)| (*name, string(text))).collect();
    let system = json!({"AWSTraceHeader": string(AWS_TRACE)});
    serde_json::from_value(
        json!({"MessageBody": body, "MessageAttributes": attributes, "MessageSystemAttributes": system}),
    )
    .unwrap()
}

#[tokio::test]
async fn a_call_has_an_id_and_a_deadline_and_continues_the_trace_of_a_lone_message() {
    let (sqs, function) = (Sqs::start().await, Function::start().await);
    let queue = sqs.queue("q", &[]);
    (0..3).for_each(|_| drop(queue.send(message("a", &[("traceparent", TRACEPARENT)])).unwrap()));
    let spec = json!({"target": {"url": function.url, "timeout": "1h"}, "batchSize": 2, "limits": {"concurrency": 1}});
    let before = SystemTime::now();
    let _bridge = Bridge::run(&[sqs.binding("q", spec)]).await;
    eventually("all is done", async || bodies(&queue).is_empty()).await;

    let [(pair, _), (lone, _)] = &function.calls.lock().clone()[..] else { panic!("not two calls") };
    assert_ne!(pair["x-request-id"], lone["x-request-id"]);
    let deadline = Duration::from_millis(lone["x-sqs-bridge-deadline-ms"].to_str().unwrap().parse().unwrap());
    assert!((before..=SystemTime::now()).contains(&(UNIX_EPOCH + deadline - Duration::from_hours(1))));
    assert_eq!([&lone["traceparent"], &lone["x-amzn-trace-id"]], [TRACEPARENT, AWS_TRACE]);
    assert!(!pair.contains_key("traceparent") && !pair.contains_key("x-amzn-trace-id"));
}

#[tokio::test]
async fn format_message_sends_the_raw_body_and_no_attribute_can_forge_a_header() {
    let (sqs, function) = (Sqs::start().await, Function::start().await);
    let (queue, huge) = (sqs.queue("work", &[]), "x".repeat(500_000));
    let attributes =
        [("plain", "50% off"), ("evil", "a\r\nX-Admin: yes"), ("name", "é%"), ("huge", &huge), ("traceparent", "a\nb")];
    let sent = queue.send(message("raw \"é\"\n", &attributes)).unwrap();
    let _bridge =
        Bridge::run(&[sqs.binding("work", json!({"target": {"url": function.url, "format": "Message"}}))]).await;
    eventually("it is done", async || bodies(&queue).is_empty()).await;

    assert_eq!(function.calls.lock()[0].1, "raw \"é\"\n");
    for (name, expected) in [
        ("x-aws-sqsd-msgid", Some(&*sent.message_id)),
        ("x-aws-sqsd-queue", Some("work")),
        ("x-aws-sqsd-receive-count", Some("1")),
        ("x-aws-sqsd-sender-id", Some("000000000000")),
        ("x-aws-sqsd-attr-plain", Some("50% off")),
        ("x-aws-sqsd-attr-evil", Some("a%0D%0AX-Admin:%20yes")),
        ("x-aws-sqsd-attr-name", Some("%C3%A9%25")),
        ("x-aws-sqsd-attr-huge", None),
        ("x-sqs-bridge-omitted-attributes", Some("1")),
        ("x-admin", None),
        ("traceparent", None),
    ] {
        assert_eq!(function.last_header(name).as_deref(), expected, "{name}");
    }
    humantime::parse_rfc3339(&function.last_header("x-aws-sqsd-first-received-at").unwrap()).unwrap();
}

#[tokio::test]
async fn with_format_message_the_status_alone_decides() {
    let sqs = Sqs::start().await;
    let handler =
        async |body: String| (http::StatusCode::from_bytes(body.as_bytes()).unwrap(), r#"{"errorType": "x"}"#);
    let function = serve(Router::new().route("/", post(handler))).await;
    let queue = sqs.queue("q", &["200", "500", "202"]);
    let target = json!({"url": format!("http://{}/", function.address), "format": "Message"});
    let bridge = Bridge::run(&[sqs.binding("q", json!({"target": target}))]).await;
    bridge.shows("q", "TargetFailing").await;
    eventually("two are done", async || bodies(&queue) == ["500"]).await;
}
