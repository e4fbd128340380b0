//! The `dlq` commands, on letters that the binary and others have left.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use sqs_bridge::queue::{Attribute, Outgoing};
use sqs_bridge::telemetry::admin::Server;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::harness::{Bridge, Sqs, bodies, command, eventually, output, serve, write_file};

/// Whether it succeeded, and all that it printed.
async fn dlq(arguments: &str, manifest: &Value) -> (bool, String) {
    let arguments: Vec<_> = ["dlq"].into_iter().chain(arguments.split(' ')).collect();
    let input = if manifest.is_null() { String::new() } else { manifest.to_string() };
    let output = output(&arguments, input.as_bytes()).await;
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A function that calls every message hopeless, in words that would clear a terminal.
async fn hopeless() -> Server {
    let entry = |record: &Value| json!({"itemIdentifier": record["messageId"], "retryable": false, "errorMessage": "no\u{1b}[2J\u{9b}"});
    let handler = async move |Json(event): Json<Value>| {
        Json(json!({"batchItemFailures": event["Records"].as_array().unwrap().iter().map(entry).collect::<Value>()}))
    };
    serve(Router::new().route("/", post(handler))).await
}

fn binding(sqs: &Sqs, name: &str, function: &Server) -> Value {
    let target = json!({"url": format!("http://{}/", function.address)});
    sqs.binding(name, json!({"target": target, "deadLetter": {"queue": {"url": sqs.url("dead")}}}))
}

#[tokio::test]
async fn a_binding_gets_only_its_own_letters_back_and_a_redrive_of_what_fails_again_ends() {
    let (sqs, function) = (Sqs::start().await, hopeless().await);
    let (dead, _, _) = (sqs.queue("dead", &[]), sqs.queue("a", &["a1", "a2\u{9b}2J"]), sqs.queue("b", &["b1"]));
    let [a, b] = ["a", "b"].map(|name| binding(&sqs, name, &function));
    let bridge = Bridge::run(&[a.clone(), b]).await;
    eventually("all are dead letters", async || dead.counts() == [3, 0, 0]).await;

    for command in ["summary -f -", "peek -f -", "peek -f - -o json"] {
        let (_, text) = dlq(command, &a).await;
        assert!(text.contains("NotRetryable") && text.contains("1 came from other queues"), "{text}");
        assert!(!text.contains(['\u{1b}', '\u{9b}']), "{text:?}");
    }
    assert!(dlq("redrive -f - --dry-run", &a).await.1.starts_with("would move 2 to a\n"));
    assert!(dlq("redrive -f - --code Http400", &a).await.1.starts_with("moved 0\n"));
    assert_eq!(bridge.metric("invoked_events_total", "a").await, 2);

    let (succeeded, text) = dlq("redrive -f -", &a).await;
    assert!(succeeded && text.starts_with("moved 2 to a\n"), "{text}");
    eventually("they are back, and visible", async || dead.counts() == [3, 0, 0]).await;
    assert_eq!(
        (bridge.metric("invoked_events_total", "a").await, bridge.metric("invoked_events_total", "b").await),
        (4, 1)
    );
}

#[tokio::test]
async fn letters_of_sns_and_lambda_are_read_and_move_where_they_are_told() {
    let sqs = Sqs::start().await;
    let envelope = json!({"Type": "Notification", "MessageId": "1", "TopicArn": "arn:aws:sns:us-east-1:1:t", "Message": "m", "Timestamp": "2027-01-01T00:00:00Z", "UnsubscribeURL": "u"});
    let (dead, work) = (sqs.queue("dead", &[&envelope.to_string(), r#"{"raw": 1}"#]), sqs.queue("work", &[]));
    let attributes = [("RequestID", "r"), ("ErrorCode", "200"), ("ErrorMessage", "KeyError: sku")];
    let message_attributes = attributes.map(|(name, text)| (name.into(), Attribute::string(text.into()))).into();
    dead.send(Outgoing { message_attributes, ..Outgoing::new("event") }).unwrap();
    let run = async |verb: &str, options: &str| {
        dlq(format!("{verb} {} {options}", sqs.url("dead")).trim(), &Value::Null).await.1
    };

    let summary: Value = run("summary", "-o json").await.parse().unwrap();
    let groups: Vec<_> =
        summary.as_array().unwrap().iter().map(|group| [&group["origin"], &group["example"]]).collect();
    assert_eq!(json!(groups), json!([["Lambda", "KeyError: sku"], ["Sns", ""], ["Unknown", ""]]));

    assert!(run("redrive", "").await.contains("3 name no source that exists in this account; pass --to"));
    run("redrive", &format!(r#"--to {} --filter {{"body":{{"raw":[1]}}}}"#, sqs.url("work"))).await;
    assert_eq!((bodies(&work), dead.counts()), (vec![r#"{"raw": 1}"#.into()], [2, 0, 0]));
    run("redrive", &format!("--to {}", sqs.url("work"))).await;
    assert_eq!((work.counts(), dead.counts()), ([3, 0, 0], [0, 0, 0]));
}

#[tokio::test]
async fn a_letter_has_the_functions_words_and_one_whose_source_is_gone_holds_up_no_other() {
    let refuse = async || (http::StatusCode::BAD_REQUEST, r#"{"errorMessage": "unknown sku"}"#);
    let (sqs, function) = (Sqs::start().await, serve(Router::new().route("/", post(refuse))).await);
    let (dead, kept, spare) = (sqs.queue("dead", &[]), sqs.queue("kept", &["k"; 4]), sqs.queue("spare", &[]));
    let gone = sqs.queue("gone", &["g"]);
    let mut bindings = ["gone", "kept"].map(|name| binding(&sqs, name, &function));
    bindings.iter_mut().for_each(|binding| binding["spec"]["deadLetter"]["onStatus"] = json!([400]));
    let mut bridge = Bridge::run(&bindings).await;
    eventually("all are dead letters", async || {
        dead.counts()[0] == 5 && bodies(&kept).len() + bodies(&gone).len() == 0
    })
    .await;
    assert!(!bridge.log().contains("unknown sku"));
    bridge.terminate();
    bridge.exit_status().await;
    sqs.broker.delete("gone");

    let run = async |arguments: &str| dlq(&format!("{arguments} {}", sqs.url("dead")), &Value::Null).await.1;
    assert!(run("summary").await.contains("unknown sku"));
    assert!(run("redrive").await.contains("1 name no source that exists"));
    run(&format!("redrive --to {}", sqs.url("spare"))).await;
    assert_eq!((bodies(&kept).len(), bodies(&spare), dead.counts()), (4, vec!["g".into()], [0, 0, 0]));
}

#[tokio::test]
async fn the_start_is_by_sqss_clock_and_a_live_queue_is_not_read() {
    let long_ago = async |mut reply: axum::response::Response| {
        reply.headers_mut().insert("date", http::HeaderValue::from_static("Wed, 01 Jan 2020 00:00:00 GMT"));
        reply
    };
    let sqs = Sqs::behind(|router| router.layer(axum::middleware::map_response(long_ago))).await;
    let policy = json!({"deadLetterTargetArn": sqs.queue("dead", &["a"]).arn(), "maxReceiveCount": 1}).to_string();
    sqs.broker.create("live", &[("RedrivePolicy", &policy)]).unwrap();
    let summary = async |name| dlq(&format!("summary {}", sqs.url(name)), &Value::Null).await.1;
    assert!(summary("dead").await.contains("1 arrived after the start"));
    assert!(summary("live").await.contains("name its dead-letter queue"));
}

#[tokio::test]
async fn a_selection_that_could_break_fifo_order_is_refused() {
    let sqs = Sqs::start().await;
    sqs.broker.create("dead.fifo", &[("FifoQueue", "true")]).unwrap();
    let (succeeded, text) = dlq(&format!("redrive {} --code Http400", sqs.url("dead.fifo")), &Value::Null).await;
    assert!(!succeeded && text.contains("use --older-than or --limit"), "{text}");
}

#[tokio::test]
async fn a_binding_in_the_cluster_is_read_through_a_proxy() {
    let (sqs, function, folder) = (Sqs::start().await, hopeless().await, tempfile::tempdir().unwrap());
    sqs.queue("dead", &["letter"]);
    sqs.queue("a", &[]);
    let stored = binding(&sqs, "a", &function);
    let cluster = serve(Router::new().fallback(async move || Json(stored))).await.into();
    let (proxy, tunnels) = tunnel_to(cluster).await;
    // Nothing listens at this address, so only the proxy can lead to the binding.
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "users": [{"name": "u", "user": {}}],
        "current-context": "c",
    });
    write_file(&folder.path().join("config"), &config.to_string());
    let mut dlq = command();
    dlq.args(["dlq", "peek", "a"]).env("KUBECONFIG", folder.path().join("config"));
    let output = dlq.env("HTTPS_PROXY", format!("http://{proxy}")).output().await.unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("letter"), "{output:?}");
    tunnels.abort();
}

/// A proxy that leads every CONNECT to one server.
async fn tunnel_to(server: Arc<Server>) -> (SocketAddr, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let task = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap() > 0 {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            drop(copy_bidirectional(&mut client, &mut TcpStream::connect(server.address).await.unwrap()).await);
        }
    });
    (address, task)
}

#[tokio::test]
async fn one_letter_among_many_is_found_by_either_of_its_ids_and_moves_alone() {
    let (sqs, function) = (Sqs::start().await, hopeless().await);
    let (queue, dead) = (sqs.queue("q", &["wanted"]), sqs.queue("dead", &["other"; 500]));
    let (manifest, source_id) = (binding(&sqs, "q", &function), queue.contents()[0].0.message_id.clone());
    let bridge = Bridge::run(std::slice::from_ref(&manifest)).await;
    eventually("it is a dead letter", async || bodies(&queue).is_empty()).await;
    drop(bridge);
    let letter_id =
        dead.contents().into_iter().find(|(letter, _)| letter.body.text() == "wanted").unwrap().0.message_id;

    for id in [&source_id, &letter_id] {
        let (succeeded, text) = dlq(&format!("peek -f - --message-id {id}"), &manifest).await;
        assert!(succeeded && text.contains(&*source_id) && text.matches("body:").count() == 1, "{text}");
    }
    let (succeeded, text) =
        dlq(&format!("redrive -f - --message-id {source_id} --message-id unknown"), &manifest).await;
    assert!(!succeeded && text.contains("moved 1 to q") && text.contains("has the id unknown"), "{text}");
    assert_eq!((bodies(&queue), dead.counts()[0]), (vec!["wanted".to_owned()], 500));
}
