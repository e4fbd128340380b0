//! `sqs-bridge poller`, with a file of assignments that the test changes as the kubelet would.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use sqs_bridge::assignment::{Assignment, Assignments, Peer};
use sqs_bridge::queue::Outgoing;
use sqs_bridge::report::Reports;
use sqs_bridge::telemetry::admin::Server;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use crate::harness::{Function, Sqs, command, eventually, get, serve, terminate, write_file};

/// `pods` has each one's name and address, oldest first.
pub fn assignments(specs: &[(&str, Value)], pods: &[(&str, &str)]) -> String {
    let assignment = |(name, spec): &(&str, Value)| {
        let spec = serde_json::from_value(spec.clone()).unwrap();
        (name.to_string(), Assignment::new("uid".into(), &spec, None, Default::default()))
    };
    let pods = pods.iter().map(|(name, ip)| Peer { name: name.to_string(), ip: ip.parse().ok() }).collect();
    let bindings = specs.iter().map(assignment).collect();
    json!(Assignments { namespace: "shop".into(), bindings, pods, ..Assignments::default() }).to_string()
}

pub fn poller(file: &Path, name: &str, address: &str) -> Command {
    let mut poller = command();
    poller.args(["poller", "--pod-name", name, "--admin-addr", address, "--assignments"]).arg(file);
    poller
}

struct Pod {
    child: Child,
    admin: String,
}

impl Pod {
    async fn start(file: &Path, name: &str, address: &str) -> Self {
        let mut child = poller(file, name, address).stdout(Stdio::null()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let first_line = log.next_line().await.unwrap().unwrap();
        tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
        Self { child, admin: first_line.split_once("status at ").unwrap().1.into() }
    }

    async fn reports(&self) -> Reports {
        serde_json::from_str(&get(&format!("{}/status", self.admin)).await.1).unwrap()
    }

    async fn metrics(&self) -> String {
        get(&format!("{}/metrics", self.admin)).await.1
    }
}

fn file_in(folder: &tempfile::TempDir) -> PathBuf {
    folder.path().join("assignments.json")
}

/// Counts its open calls. One with the message `long` lasts until it is let go.
struct Counting {
    url: String,
    most_open: Arc<AtomicUsize>,
    seen: Arc<AtomicUsize>,
    let_go: Arc<Semaphore>,
    _server: Server,
}

impl Counting {
    async fn start() -> Self {
        let ([open, most_open, seen], let_go) =
            ([(); 3].map(|()| Arc::new(AtomicUsize::new(0))), Arc::new(Semaphore::new(0)));
        let shared = (most_open.clone(), seen.clone(), let_go.clone());
        let handler = async move |Json(event): Json<Value>| {
            let (most_open, seen, let_go) = shared;
            most_open.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
            seen.fetch_add(1, SeqCst);
            if event["Records"][0]["body"] == "long" {
                drop(let_go.acquire().await);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            open.fetch_sub(1, SeqCst);
        };
        let server = serve(Router::new().route("/", post(handler))).await;
        Self { url: format!("http://{}/", server.address), most_open, seen, let_go, _server: server }
    }

    fn spec(&self, sqs: &Sqs, queue: &str) -> Value {
        json!({"queue": {"url": sqs.url(queue)}, "target": {"url": self.url, "timeout": "5m"}, "batchSize": 1, "limits": {"concurrency": 4}})
    }
}

#[tokio::test]
async fn members_join_change_and_leave_and_their_series_go_with_them() {
    let (sqs, folder) = (Sqs::start().await, tempfile::tempdir().unwrap());
    let (first, second) = (Function::start().await, Function::start().await);
    let [a, b] = ["a", "b"].map(|name| sqs.queue(name, &["1"]));
    let spec = |queue, function: &Function| json!({"queue": {"url": sqs.url(queue)}, "target": {"url": function.url}});
    write_file(&file_in(&folder), &assignments(&[("a", spec("a", &first))], &[]));
    let pod = Pod::start(&file_in(&folder), "pod", "127.0.0.1:0").await;
    eventually("the first member delivers", async || a.counts() == [0; 3]).await;

    write_file(&file_in(&folder), "not JSON");
    let before = pod.reports().await.bindings.remove(0).version;
    write_file(&file_in(&folder), &assignments(&[("a", spec("a", &second)), ("b", spec("b", &first))], &[]));
    eventually("the edit is taken on", async || pod.reports().await.bindings[0].version != before).await;
    // The long poll that brings this message was opened before the edit.
    a.send(Outgoing::new("2")).unwrap();
    eventually("both deliver", async || a.counts() == [0; 3] && b.counts() == [0; 3]).await;
    assert_eq!((first.records().len(), second.records().len()), (2, 1));

    assert!(pod.metrics().await.contains(r#"binding="b""#));
    write_file(&file_in(&folder), &assignments(&[("a", spec("a", &second))], &[]));
    eventually("its series are gone", async || !pod.metrics().await.contains(r#"binding="b""#)).await;
    assert!(pod.metrics().await.contains(r#"binding="a""#));
}

#[tokio::test]
async fn a_binding_that_changes_its_queue_keeps_its_limit() {
    let (sqs, function, folder) = (Sqs::start().await, Counting::start().await, tempfile::tempdir().unwrap());
    let (old, new) = (sqs.queue("old", &["long"; 3]), sqs.queue("new", &["short"; 100]));
    write_file(&file_in(&folder), &assignments(&[("b", function.spec(&sqs, "old"))], &[]));
    let _pod = Pod::start(&file_in(&folder), "pod", "127.0.0.1:0").await;
    eventually("the long calls are open", async || function.seen.load(SeqCst) == 3).await;
    write_file(&file_in(&folder), &assignments(&[("b", function.spec(&sqs, "new"))], &[]));
    eventually("the new queue is drained", async || new.counts() == [0; 3]).await;
    function.let_go.add_permits(1);
    eventually("the long calls end", async || old.counts() == [0; 3]).await;
    assert_eq!((function.most_open.load(SeqCst), function.seen.load(SeqCst)), (4, 103));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_new_pod_uses_exactly_what_the_old_one_frees() {
    let (sqs, function, folder) = (Sqs::start().await, Counting::start().await, tempfile::tempdir().unwrap());
    let (queue, file) = (sqs.queue("q", &["long"]), file_in(&folder));
    write_file(&file, &assignments(&[("b", function.spec(&sqs, "q"))], &[("old", "127.0.0.2"), ("new", "127.0.0.3")]));
    let mut old = Pod::start(&file, "old", "127.0.0.2:0").await;
    let new = Pod::start(&file, "new", &format!("127.0.0.3:{}", old.admin.rsplit(':').next().unwrap())).await;
    (0..600).for_each(|_| drop(queue.send(Outgoing::new("short")).unwrap()));
    eventually("the old pod is at work", async || function.seen.load(SeqCst) > 200).await;
    assert_eq!(new.reports().await.bindings[0].held_messages, 0);

    terminate(&old.child);
    eventually("all but the long call are done", async || queue.counts() == [0, 1, 0]).await;
    assert!(old.child.try_wait().unwrap().is_none());
    function.let_go.add_permits(1);
    assert!(old.child.wait().await.unwrap().success());
    assert_eq!((function.most_open.load(SeqCst), function.seen.load(SeqCst), queue.counts()), (4, 601, [0; 3]));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_newer_pod_that_is_stopped_when_limits_are_added_still_delivers_what_it_holds() {
    let (sqs, function, folder) = (Sqs::start().await, Counting::start().await, tempfile::tempdir().unwrap());
    let (queue, file, pods) = (sqs.queue("q", &[]), file_in(&folder), [("old", "127.0.0.2"), ("new", "127.0.0.3")]);
    let mut spec = function.spec(&sqs, "q");
    (spec["batchSize"], spec["batchingWindow"]) = (json!(1000), json!("5m"));
    let limits = spec["limits"].take();
    write_file(&file, &assignments(&[("b", spec.clone())], &[]));
    let old = Pod::start(&file, "old", "127.0.0.2:0").await;
    let mut new = Pod::start(&file, "new", &format!("127.0.0.3:{}", old.admin.rsplit(':').next().unwrap())).await;
    let send = || drop(queue.send(Outgoing::new("short")).unwrap());
    eventually("the newer pod holds messages", async || {
        send();
        new.reports().await.bindings[0].held_messages > 0
    })
    .await;

    spec["limits"] = limits;
    let before = new.reports().await.bindings.remove(0).version;
    write_file(&file, &assignments(&[("b", spec)], &pods));
    eventually("the edit is taken on", async || new.reports().await.bindings[0].version != before).await;
    terminate(&new.child);
    eventually("it has drained", async || {
        send();
        new.child.try_wait().unwrap().is_some()
    })
    .await;
    assert!(function.seen.load(SeqCst) > 0 && queue.contents().iter().all(|(_, receives)| *receives <= 1));
}
