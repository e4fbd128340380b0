//! The commands, as a new user meets them.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::post;
use bytes::Bytes;
use serde_json::json;
use sqs_bridge::queue::Outgoing;
use sqs_bridge::report::LimitedBy;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::harness::{Bridge, Function, PATIENCE, Sqs, bodies, eventually, output, serve, terminate, write_file};
use crate::pods::{assignments, poller};

#[tokio::test]
async fn dev_settles_every_sample_order_and_exits() {
    let output = output(&["dev"], b"").await;
    assert!(output.status.success());
    let summary = String::from_utf8(output.stdout).unwrap();
    let figures: Vec<u64> = summary.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    assert_eq!(figures, [1992, 208, 8, 0]);
    assert!(!String::from_utf8(output.stderr).unwrap().contains("message_id"));
}

#[tokio::test]
async fn the_generated_crds_are_current() {
    let printed = String::from_utf8(output(&["crd"], b"").await.stdout).unwrap();
    for path in ["crds/queuebindings.yaml", "charts/sqs-bridge/files/crd.yaml"] {
        assert!(std::fs::read_to_string(path).unwrap() == printed, "{path} is out of date; run scripts/generate");
    }
}

#[tokio::test]
async fn a_missing_queue_is_named_and_found_once_it_exists() {
    let (sqs, function) = (Sqs::start().await, Function::start().await);
    let bridge = Bridge::run(&[sqs.binding("late", json!({"target": {"url": function.url}}))]).await;
    assert!(bridge.shows("late", "QueueNotFound").await.contains("create the queue"));
    let queue = sqs.queue("late", &["a"]);
    eventually("the message is done", async || bodies(&queue).is_empty()).await;
}

#[tokio::test]
async fn sigterm_lets_an_open_call_finish_and_deletes_its_messages() {
    let (sqs, gate) = (Sqs::start().await, Arc::new(Semaphore::new(0)));
    let waiting = gate.clone();
    let function = serve(Router::new().route("/", post(async move || drop(waiting.acquire().await)))).await;
    let queue = sqs.queue("drain", &["a", "b", "c"]);
    let target = json!({"url": format!("http://{}/", function.address), "timeout": "5m"});
    let mut bridge =
        Bridge::run(&[sqs.binding("drain", json!({"target": target, "batchSize": 2, "limits": {"concurrency": 1}}))])
            .await;
    eventually("a call is open", async || bridge.report("drain").await.open_calls == 1).await;

    bridge.terminate();
    eventually("it drains", async || bridge.log().contains("draining")).await;
    gate.add_permits(1);
    assert!(bridge.exit_status().await.success());
    assert_eq!((bodies(&queue), queue.counts()), (vec!["c".into()], [1, 0, 0]));
}

#[tokio::test]
async fn sigterm_during_start_up_is_not_lost() {
    let folder = tempfile::tempdir().unwrap();
    // Start-up reads this pipe, and so stands still until the test closes it.
    let pipe = folder.path().join("aws-config");
    assert!(Command::new("mkfifo").arg(&pipe).status().await.unwrap().success());
    let spec = json!({"queue": {"url": "http://127.0.0.1:1/0/q"}, "target": {"url": "http://127.0.0.1:1/"}});
    let file = folder.path().join("assignments.json");
    write_file(&file, &assignments(&[("q", spec)], &[]));
    let mut child = poller(&file, "pod", "127.0.0.1:0").env("AWS_CONFIG_FILE", &pipe).spawn().unwrap();

    let writer = timeout(PATIENCE, tokio::fs::File::create(&pipe)).await.unwrap().unwrap();
    terminate(&child);
    std::fs::remove_file(&pipe).unwrap();
    drop(writer);
    // With no handler the signal kills this process, and is ignored by the first process of a container.
    assert_eq!(timeout(PATIENCE, child.wait()).await.unwrap().unwrap().signal(), None);
}

#[tokio::test]
async fn sigkill_during_a_call_loses_nothing() {
    let sqs = Sqs::start().await;
    let function = serve(Router::new().route("/", post(std::future::pending::<()>))).await;
    let queue = sqs.broker.create("kill", &[("VisibilityTimeout", "5")]).unwrap();
    queue.send(Outgoing::new("a")).unwrap();
    // With its one slot taken, it has no long poll open that could take the message once more.
    let spec = json!({"target": {"url": format!("http://{}/", function.address)}, "limits": {"concurrency": 1}});
    let mut bridge = Bridge::run(&[sqs.binding("kill", spec)]).await;
    eventually("a call is open", async || bridge.report("kill").await.open_calls == 1).await;
    bridge.child.kill().await.unwrap();
    eventually("the message is back", async || queue.counts() == [1, 0, 0]).await;
}

#[tokio::test]
async fn run_keeps_all_its_bindings_within_the_memory_limit_and_refuses_one_too_small() {
    let (sqs, gate) = (Sqs::start().await, Arc::new(Semaphore::new(0)));
    let waiting = gate.clone();
    let hold = post(async move |_: Bytes| drop(waiting.acquire().await));
    let function = serve(Router::new().route("/", hold)).await;
    let (names, body) = (["one", "two"], "x".repeat(100_000));
    let queues = names.map(|name| sqs.queue(name, &[body.as_str(); 200]));
    let target = json!({"url": format!("http://{}/", function.address), "timeout": "5m"});
    let spec = json!({"target": target, "limits": {"concurrencyPerEndpoint": 100}});
    let bindings = names.map(|name| sqs.binding(name, spec.clone()));
    let bridge = Bridge::run_with(&bindings, |command| command.args(["--memory-limit", "64Mi"])).await;
    eventually("memory is the limit", async || bridge.report("one").await.limited_by == Some(LimitedBy::Memory)).await;
    let held = bridge.report("one").await.held_bytes + bridge.report("two").await.held_bytes;
    assert!((8 << 20..=18 << 20).contains(&held), "{held}");
    gate.add_permits(1);
    eventually("all are done", async || queues.iter().all(|queue| queue.counts() == [0; 3])).await;

    for (limit, cause) in [("63Mi", "must be 64Mi or more"), ("lots", "such as 256Mi")] {
        let output = output(&["run", "-f", "-", "--memory-limit", limit], b"").await;
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}

#[tokio::test]
async fn replies_of_unknown_length_do_not_make_a_small_process_work_one_batch_at_a_time() {
    // As a proxy may do, this passes each reply on in chunks.
    let in_chunks = async |reply: Response| reply.map(|body| Body::from_stream(body.into_data_stream()));
    let sqs = Sqs::behind(|router| router.layer(map_response(in_chunks))).await;
    let function = serve(Router::new().route("/", post(std::future::pending::<()>))).await;
    sqs.queue("chunked", &["a"; 50]);
    let target = json!({"url": format!("http://{}/", function.address), "timeout": "5m"});
    let binding = sqs.binding("chunked", json!({"target": target, "limits": {"concurrencyPerEndpoint": 5}}));
    let bridge = Bridge::run_with(&[binding], |command| command.args(["--memory-limit", "64Mi"])).await;
    eventually("every slot is in use", async || bridge.report("chunked").await.open_calls == 5).await;
}

#[tokio::test]
async fn plan_gives_lambdas_figures_and_a_valid_block() {
    let plan = async |rest: &str| {
        let arguments = format!("plan --peak-eps 1000 --event-size-kb 3 {rest}");
        String::from_utf8(output(&arguments.split(' ').collect::<Vec<_>>(), b"").await.stdout).unwrap()
    };
    let json: serde_json::Value = plan("--duration 100ms -o json").await.parse().unwrap();
    assert_eq!((&json["epsPerPoller"], &json["requiredPollers"]), (&json!(100), &json!(10)));

    let text = plan("--duration 60s").await;
    assert!(text.lines().any(|line| line.contains("duration") && line.ends_with("10  <- binds")), "{text}");
    assert!(text.contains("= 100\n") && text.contains("600 pollers"), "{text}");
    let block = &text[text.find("scaling:").unwrap()..];
    let spec = format!("queue: {{url: 'http://sqs/1/q'}}\ntarget: {{url: 'http://f/'}}\n{block}");
    assert!(sqs_bridge::settings::Settings::check(&serde_saphyr::from_str(&spec).unwrap()).is_ok());
}
