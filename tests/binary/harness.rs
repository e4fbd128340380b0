//! Starts the binary, an embedded queue for it to read, and functions for it to call.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{ExitStatus, Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sqs_bridge::emulator::{Broker, MemoryQueue};
use sqs_bridge::queue::Outgoing;
use sqs_bridge::report::{Report, Reports};
use sqs_bridge::telemetry::admin::Server;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn command() -> Command {
    isolated(env!("CARGO_BIN_EXE_sqs-bridge"))
}

/// A program with dummy keys and no way to find real ones.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", "FROM-ENVIRONMENT"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
    ]);
    command
}

pub async fn output(arguments: &[&str], input: &[u8]) -> Output {
    let mut child = command().args(arguments).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    timeout(PATIENCE, child.wait_with_output()).await.unwrap().unwrap()
}

pub fn terminate(child: &Child) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

pub async fn get(url: &str) -> (u16, String) {
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let (head, body) = client.get(url.parse().unwrap()).await.unwrap().into_parts();
    (head.status.as_u16(), String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

/// The sum of a binding's series in a page of metrics.
pub fn metric_in(page: &str, name: &str, binding: &str) -> u64 {
    let start = format!("sqs_bridge_{name}{{binding=\"{binding}\"");
    let series = page.lines().filter(|line| line.starts_with(&start));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).reduce(|a, b| a + b).unwrap()
}

pub async fn serve(router: Router) -> Server {
    Server::start(([127, 0, 0, 1], 0).into(), router).await.unwrap()
}

pub fn write_file(path: &Path, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Renamed into place, as Kubernetes does, so that no reader finds it half written.
    std::fs::write(path.with_extension("new"), text).unwrap();
    std::fs::rename(path.with_extension("new"), path).unwrap();
}

pub fn binding(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "sqsbridge.io/v1alpha1", "kind": "QueueBinding", "metadata": {"name": name}, "spec": spec})
}

pub struct Sqs {
    pub broker: Broker,
    pub server: Server,
}

impl Sqs {
    pub async fn start() -> Self {
        Self::behind(|router| router).await
    }

    pub async fn behind(layer: impl FnOnce(Router) -> Router) -> Self {
        let broker = Broker::default();
        Self { server: serve(layer(broker.router())).await, broker }
    }

    /// A queue that holds these bodies.
    pub fn queue(&self, name: &str, bodies: &[&str]) -> MemoryQueue {
        let queue = self.broker.create(name, &[("VisibilityTimeout", "900")]).unwrap();
        bodies.iter().for_each(|body| drop(queue.send(Outgoing::new(*body)).unwrap()));
        queue
    }

    /// A binding of the same name as its queue.
    pub fn binding(&self, name: &str, mut spec: Value) -> Value {
        spec["queue"] = json!({"url": self.url(name)});
        binding(name, &spec)
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{}/000000000000/{name}", self.server.address)
    }
}

pub fn bodies(queue: &MemoryQueue) -> Vec<String> {
    queue.contents().iter().map(|(message, _)| message.body.text().into()).collect()
}

/// A function that accepts everything, and remembers it.
pub struct Function {
    pub url: String,
    pub calls: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
    pub server: Server,
}

impl Function {
    pub async fn start() -> Self {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let seen = calls.clone();
        let server =
            serve(Router::new().route("/", post(async move |headers, body| seen.lock().push((headers, body))))).await;
        Self { url: format!("http://{}/", server.address), calls, server }
    }

    pub fn records(&self) -> Vec<Value> {
        let records = |(_, body): &(HeaderMap, Bytes)| {
            serde_json::from_slice::<Value>(body).unwrap()["Records"].as_array().unwrap().clone()
        };
        self.calls.lock().iter().flat_map(records).collect()
    }

    pub fn last_header(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(self.calls.lock().last()?.0.get(name)?.as_bytes()).into())
    }
}

/// `sqs-bridge run`
pub struct Bridge {
    pub child: Child,
    admin: SocketAddr,
    log: Arc<Mutex<String>>,
}

impl Bridge {
    pub async fn run(bindings: &[Value]) -> Self {
        Self::run_with(bindings, |command| command).await
    }

    pub async fn run_with(bindings: &[Value], adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut child = adjust(command().args(["run", "-f", "-", "--admin-addr", "127.0.0.1:0"])).spawn().unwrap();
        let manifest = json!({"kind": "List", "items": bindings}).to_string();
        child.stdin.take().unwrap().write_all(manifest.as_bytes()).await.unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = Arc::new(Mutex::new(String::new()));
        let shared = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                eprintln!("{line}");
                *shared.lock() += &(line + "\n");
            }
        });
        let admin = || log.lock().split_once("status at http://")?.1.split(['\n', '"']).next()?.parse().ok();
        eventually("the admin server is up", async || admin().is_some() || log.lock().contains("error:")).await;
        Self { child, admin: admin().unwrap(), log }
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        get(&format!("http://{}{path}", self.admin)).await
    }

    pub async fn report(&self, name: &str) -> Report {
        let reports: Reports = serde_json::from_str(&self.get("/status").await.1).unwrap();
        reports.bindings.into_iter().find(|report| report.name == name).unwrap()
    }

    /// Waits for a reason, as not ready or as degraded, and gives its message.
    pub async fn shows(&self, name: &str, reason: &str) -> String {
        let mut message = None;
        eventually(&format!("{name} shows {reason}"), async || {
            let report = self.report(name).await;
            message = report
                .not_ready
                .into_iter()
                .chain(report.degraded)
                .find(|problem| problem.reason.to_string() == reason);
            message.is_some()
        })
        .await;
        message.unwrap().message
    }

    pub async fn metric(&self, name: &str, binding: &str) -> u64 {
        metric_in(&self.get("/metrics").await.1, name, binding)
    }

    pub fn terminate(&self) {
        terminate(&self.child);
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap()
    }
}
