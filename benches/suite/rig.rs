//! A queue that never runs dry, behind a set round trip, and a function that takes a set time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::middleware::{Next, from_fn};
use axum::routing::post;
use bytes::Bytes;
use sqs_bridge::emulator::{Broker, MemoryQueue};
use sqs_bridge::queue::Outgoing;
use sqs_bridge::telemetry::admin::Server;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

/// Once the tap is open, the backlog is topped up to this before each call.
const BACKLOG: u64 = 200;

pub struct Work {
    pub round_trip: Duration,
    pub function: Duration,
    pub body_bytes: usize,
    /// Calls past this many wait their turn.
    pub workers: usize,
    /// Whether durations spread a hundredfold around their mean.
    pub varies: bool,
}

impl Default for Work {
    fn default() -> Self {
        let usual = Duration::from_millis(20);
        Self { round_trip: usual, function: usual, body_bytes: 1024, workers: Semaphore::MAX_PERMITS, varies: false }
    }
}

pub struct Sample {
    pub at: Instant,
    /// By the queue's own count.
    pub deleted: u64,
    pub sqs_calls: u64,
}

#[derive(Default)]
pub struct Counts {
    backlog: AtomicU64,
    sent: AtomicU64,
    sqs_calls: AtomicU64,
    open_calls: AtomicU64,
    pub most_open_calls: AtomicU64,
    pub busy_microseconds: AtomicU64,
    pub longest_call_milliseconds: AtomicU64,
}

pub struct Rig {
    pub broker: Broker,
    pub queue: MemoryQueue,
    pub counts: Arc<Counts>,
    sqs: Server,
    function: Server,
}

impl Rig {
    pub async fn start(work: Work) -> anyhow::Result<Self> {
        let (broker, counts) = (Broker::default(), Arc::new(Counts::default()));
        let queue = broker.create("bench", &[])?;
        let body = json_body(work.body_bytes);
        let shared = (queue.clone(), counts.clone());
        let network = from_fn(move |request: Request, next: Next| {
            let (queue, counts) = &shared;
            counts.sqs_calls.fetch_add(1, Relaxed);
            for _ in queue.counts()[0]..counts.backlog.load(Relaxed) {
                counts.sent.fetch_add(queue.send(Outgoing::new(&body)).is_ok().into(), Relaxed);
            }
            async move {
                pause(work.round_trip).await;
                next.run(request).await
            }
        });
        let (seen, workers) = (counts.clone(), Arc::new(Semaphore::new(work.workers)));
        let handler = post(async move |_: Bytes| {
            let arrived = Instant::now();
            seen.most_open_calls.fetch_max(seen.open_calls.fetch_add(1, Relaxed) + 1, Relaxed);
            let _worker = workers.acquire().await;
            let duration = work.function.mul_f64(if work.varies { 100f64.powf(fastrand::f64()) / 21.5 } else { 1.0 });
            pause(duration).await;
            seen.busy_microseconds.fetch_add(duration.as_micros() as u64, Relaxed);
            seen.longest_call_milliseconds.fetch_max(arrived.elapsed().as_millis() as u64, Relaxed);
            seen.open_calls.fetch_sub(1, Relaxed);
            "{}"
        });
        let any_port = ([127, 0, 0, 1], 0).into();
        let function =
            Server::start(any_port, Router::new().route("/", handler).layer(DefaultBodyLimit::disable())).await?;
        Ok(Self {
            queue,
            counts,
            sqs: Server::start(any_port, broker.router().layer(network)).await?,
            function,
            broker,
        })
    }

    pub fn open_tap(&self) {
        self.counts.backlog.store(BACKLOG, Relaxed);
        // This one ends a long poll that is already open.
        self.counts.sent.fetch_add(self.queue.send(Outgoing::new("{}")).is_ok().into(), Relaxed);
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.sqs.address)
    }

    pub fn queue_url(&self) -> String {
        format!("{}/000000000000/bench", self.endpoint())
    }

    pub fn function_url(&self) -> String {
        format!("http://{}/", self.function.address)
    }

    pub fn sample(&self) -> Sample {
        let deleted = self.counts.sent.load(Relaxed) - self.queue.counts().iter().sum::<u64>();
        Sample { at: Instant::now(), deleted, sqs_calls: self.counts.sqs_calls.load(Relaxed) }
    }
}

/// Even a sleep of zero would wait for the timer's next millisecond.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}

/// JSON with about as many quotes to escape as an ordinary order has.
pub fn json_body(bytes: usize) -> String {
    let item = r#"{"sku":"A-20417","description":"Blue cotton shirt, size M","quantity":2}"#;
    format!(r#"{{"items":[{}]}}"#, vec![item; (bytes.saturating_sub(11) / (item.len() + 1)).max(1)].join(","))
}
