//! A process goes on delivering, and says what is wrong, when its surroundings are unkind.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::to_bytes;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use rustix::process::{Resource, getrlimit};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::{Bridge, Function, Sqs, command, eventually, get, isolated};

/// An SQS whose replies to receives pass through `edit`.
async fn editing_receives(edit: impl Fn(String) -> Response + Clone + Send + Sync + 'static) -> Sqs {
    let layer = from_fn(move |request: Request, next: Next| {
        let edit = edit.clone();
        async move {
            let is_receive = request.headers()["x-amz-target"] == "AmazonSQS.ReceiveMessage";
            let reply = next.run(request).await;
            if !is_receive {
                return reply;
            }
            edit(String::from_utf8(to_bytes(reply.into_body(), usize::MAX).await.unwrap().into()).unwrap())
        }
    });
    Sqs::behind(|router| router.layer(layer)).await
}

#[tokio::test]
async fn null_attributes_are_accepted_and_a_reply_that_cannot_be_read_shows_in_status() {
    let is_garbled = Arc::new(AtomicBool::new(false));
    let garbles = is_garbled.clone();
    let sqs = editing_receives(move |reply| {
        let mut reply: serde_json::Value = reply.parse().unwrap();
        if let Some(message) = reply.pointer_mut("/Messages/0") {
            message["MessageAttributes"] = if garbles.load(Ordering::SeqCst) { json!(7) } else { json!(null) };
        }
        reply.to_string().into_response()
    })
    .await;
    let (queue, function) = (sqs.queue("q", &["a"]), Function::start().await);
    let bridge = Bridge::run(&[sqs.binding("q", json!({"target": {"url": function.url}}))]).await;
    eventually("the message is done", async || queue.counts() == [0; 3]).await;
    is_garbled.store(true, Ordering::SeqCst);
    queue.send(sqs_bridge::queue::Outgoing::new("b")).unwrap();
    assert!(bridge.shows("q", "UnreadableReply").await.contains("not SQS's JSON"));
}

#[tokio::test]
async fn throttling_by_kms_is_throttling() {
    let error = r#"{"__type": "KMS.ThrottlingException", "message": "Rate exceeded"}"#;
    let sqs = editing_receives(move |_| (StatusCode::BAD_REQUEST, error).into_response()).await;
    sqs.queue("q", &["a"; 100]);
    let bridge = Bridge::run(&[sqs.binding("q", json!({"target": {"url": "http://127.0.0.1:1/"}}))]).await;
    assert!(bridge.shows("q", "Throttled").await.contains("KmsDataKeyReusePeriodSeconds"));
}

#[tokio::test]
async fn lines_that_nobody_reads_are_dropped_and_counted() {
    let (sqs, function) = (Sqs::start().await, Function::start().await);
    let queue = sqs.queue("q", &["a"; 8000]);
    let arguments = ["run", "-f", "-", "--admin-addr", "127.0.0.1:0", "--log-level", "info,sqs_bridge=debug"];
    let mut child = command().args(arguments).spawn().unwrap();
    let manifest = sqs.binding("q", json!({"target": {"url": function.url}})).to_string();
    child.stdin.take().unwrap().write_all(manifest.as_bytes()).await.unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let first_line = log.next_line().await.unwrap().unwrap();
    let admin = first_line.split_once("status at ").unwrap().1;

    eventually("all are done", async || queue.counts() == [0; 3]).await;
    let (_, metrics) = get(&format!("{admin}/metrics")).await;
    let dropped = metrics.lines().find_map(|line| line.strip_prefix("sqs_bridge_log_lines_dropped_total "));
    assert!(dropped.unwrap().parse::<u64>().unwrap() > 1000);
    child.kill().await.unwrap();
}

#[tokio::test]
async fn more_bindings_than_the_soft_limit_on_files_all_deliver() {
    // The servers in this process need as many.
    let limit = getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, rustix::process::Rlimit { current: limit.maximum, ..limit }).unwrap();
    let (sqs, function) = (Sqs::start().await, Function::start().await);
    let names: Vec<_> = (0..1100).map(|number| format!("q{number}")).collect();
    let queues: Vec<_> = names.iter().map(|name| sqs.queue(name, &["a"])).collect();
    let bindings: Vec<_> =
        names.iter().map(|name| sqs.binding(name, json!({"target": {"url": function.url}}))).collect();
    let mut shell = isolated("/bin/sh");
    shell.args([
        "-c",
        r#"ulimit -Sn 1024 && exec "$0" run -f - --admin-addr 127.0.0.1:0"#,
        env!("CARGO_BIN_EXE_sqs-bridge"),
    ]);
    let mut child = shell.stderr(Stdio::null()).spawn().unwrap();
    let manifest = json!({"kind": "List", "items": bindings}).to_string();
    child.stdin.take().unwrap().write_all(manifest.as_bytes()).await.unwrap();
    eventually("all are done", async || queues.iter().all(|queue| queue.counts() == [0; 3])).await;
    assert_eq!(function.records().len(), 1100);
}
