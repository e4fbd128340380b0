//! Metrics and logs: that the manual lists them, and that no traffic can make them flood.

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use sqs_bridge::queue::Outgoing;
use sqs_bridge::settings::manifest;
use sqs_bridge::telemetry::{BindingMetrics, ControllerMetrics, HostMetrics, Metrics};

use crate::harness::{Bridge, Function, Sqs, bodies, eventually, serve};

#[test]
fn the_manual_lists_exactly_the_declared_metrics() {
    let metrics = Metrics::new().unwrap();
    let _binding =
        BindingMetrics::new(&metrics, &manifest::read("examples/sandbox.yaml".as_ref()).unwrap()[0]).unwrap();
    ControllerMetrics::new(&metrics).unwrap();
    let _host = HostMetrics::new(&metrics, "f").unwrap();
    let row = |(name, labels, help): (String, Vec<String>, String)| {
        format!("| `{name}` | {} | {help} |\n", labels.join(", "))
    };
    let declared: String = metrics.declared().into_iter().map(row).collect();
    let page = std::fs::read_to_string("docs/monitoring.md").unwrap();
    let listed: String = page.split_inclusive('\n').filter(|line| line.starts_with("| `sqs_bridge_")).collect();
    assert!(listed == declared, "the table of docs/monitoring.md should be:\n{declared}");
}

#[test]
fn the_manual_explains_every_reason() {
    let page = std::fs::read_to_string("docs/troubleshooting.md").unwrap();
    // The parser's complaint lists the whole set.
    let complaint = serde_json::from_value::<sqs_bridge::report::Reason>(json!("Polling?")).unwrap_err().to_string();
    let reasons: Vec<_> = complaint.split_once("one of ").unwrap().1.split(", ").collect();
    assert!(reasons.len() > 20);
    assert_eq!(reasons.into_iter().filter(|reason| !page.contains(reason)).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn ten_thousand_groups_and_error_texts_add_no_series_and_few_log_lines() {
    let entry = |record: &Value| json!({"itemIdentifier": record["messageId"], "errorMessage": record["body"], "retryable": false});
    let handler = async move |Json(event): Json<Value>| {
        Json(json!({"batchItemFailures": event["Records"].as_array().unwrap().iter().map(entry).collect::<Value>()}))
    };
    let (sqs, function) = (Sqs::start().await, serve(Router::new().route("/", post(handler))).await);
    let (queue, dead) = (sqs.queue("q", &["first"]), sqs.queue("dead", &[]));
    let first_id = queue.contents()[0].0.message_id.clone();
    let spec = json!({"target": {"url": format!("http://{}/", function.address)}, "deadLetter": {"queue": {"url": sqs.url("dead")}}});
    let bridge = Bridge::run(&[sqs.binding("q", spec)]).await;
    let series = async || bridge.get("/metrics").await.1.lines().filter(|line| line.starts_with("sqs_bridge_")).count();
    eventually("every gauge is known", async || bridge.get("/metrics").await.1.contains("per_poller{")).await;
    let before = series().await;

    for n in 0..10_000 {
        queue.send(Outgoing { message_group_id: Some(n.to_string()), ..Outgoing::new(n.to_string()) }).unwrap();
    }
    eventually("all are dead letters", async || dead.counts()[0] == 10_001).await;
    assert_eq!(series().await, before);
    let log = bridge.log();
    assert!(log.contains(&*first_id) && log.lines().count() < 250, "{log}");
}

#[tokio::test]
async fn a_binding_at_debug_logs_each_step_as_flat_json_and_its_neighbour_does_not() {
    let (sqs, function) = (Sqs::start().await, Function::start().await);
    let queues = ["loud", "usual"].map(|name| sqs.queue(name, &["a secret body"]));
    let ids = queues.each_ref().map(|queue| queue.contents()[0].0.message_id.to_string());
    let loud = sqs.binding("loud", json!({"target": {"url": function.url}, "logLevel": "debug"}));
    let bindings = [loud, sqs.binding("usual", json!({"target": {"url": function.url}}))];
    let bridge = Bridge::run_with(&bindings, |command| command.arg("--log-format=json")).await;
    eventually("both are done", async || queues.iter().all(|queue| bodies(queue).is_empty())).await;
    eventually("the delete is logged", async || bridge.log().contains("deleted")).await;

    let log = bridge.log();
    let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    // A repeated key would be lost in parsing, and make the line shorter.
    assert!(log.lines().zip(&lines).all(|(text, line)| text.len() == line.to_string().len()), "{log}");
    assert!(lines.iter().flat_map(|line| line.as_object().unwrap().values()).all(|value| !value.is_object()));
    let steps = lines.iter().filter(|line| line["message_id"] == ids[0] && line["binding"] == "loud");
    assert_eq!(steps.map(|line| &line["message"]).collect::<Vec<_>>(), ["received", "calling", "done", "deleted"]);
    assert!(!log.contains(&ids[1]) && !log.contains("secret"), "{log}");
}
