//! A queue that never runs dry, and a function that takes a set time. Both are as imperfect as they are told to be.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::middleware::{Next, from_fn};
use axum::routing::post;
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use sqs_bridge::emulator::{Behaviour, Broker, MemoryQueue};
use sqs_bridge::queue::Outgoing;
use sqs_bridge::telemetry::admin::Server;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep};

use crate::tls::TlsFront;

/// Once the tap is open, the backlog is topped up before each call: to this, and to this much more for
/// each millisecond of the round trip, so that all the receives that are on their way find it.
const BACKLOG: u64 = 200;
const BACKLOG_PER_MILLISECOND: u64 = 50;

/// What happens to a share of all calls.
#[derive(Clone, Copy)]
pub enum Noise {
    None,
    Refusals(f64),
    Errors(f64),
    Hangs(f64),
}

#[derive(Clone)]
pub struct Work {
    pub queue: Behaviour,
    pub function: Duration,
    pub message: Outgoing,
    /// With any, the queue is FIFO.
    pub groups: u64,
    /// Calls past this many wait their turn, or get a 429.
    pub workers: usize,
    pub refuses_when_busy: bool,
    pub noise: Noise,
    /// Whether durations spread a hundredfold around their mean.
    pub varies: bool,
    pub fails_half: bool,
    pub https: bool,
}

impl Default for Work {
    fn default() -> Self {
        let (usual, message) = (Duration::from_millis(20), Outgoing::new(json_body(1024)));
        let workers = Semaphore::MAX_PERMITS;
        Self {
            queue: Behaviour { round_trip: usual, ..Behaviour::IDEAL },
            function: usual,
            message,
            groups: 0,
            workers,
            refuses_when_busy: false,
            noise: Noise::None,
            varies: false,
            fails_half: false,
            https: false,
        }
    }
}

impl Work {
    pub fn with_body(body: String) -> Self {
        Self { message: Outgoing::new(body), ..Self::default() }
    }

    /// With no waiting, the processor is the limit.
    pub fn flat_out(body: String) -> Self {
        Self { queue: Behaviour::IDEAL, function: Duration::ZERO, ..Self::with_body(body) }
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
    pub open_calls: AtomicU64,
    calls: AtomicU64,
    pub arrival: Notify,
    pub most_open_calls: AtomicU64,
    pub busy_microseconds: AtomicU64,
    pub longest_call_milliseconds: AtomicU64,
}

pub struct Rig {
    pub broker: Broker,
    pub queue: MemoryQueue,
    pub counts: Arc<Counts>,
    pub tls: Option<TlsFront>,
    work: Arc<Work>,
    sqs: Server,
    function: Server,
}

impl Rig {
    pub async fn start(work: Work) -> anyhow::Result<Self> {
        let (broker, counts, work) = (Broker::default(), Arc::new(Counts::default()), Arc::new(work));
        let queue = broker.create(if work.groups > 0 { "bench.fifo" } else { "bench" }, &[])?;
        queue.set_behaviour(work.queue.clone());
        let shared = (queue.clone(), counts.clone(), work.clone());
        let network = from_fn(move |request: Request, next: Next| {
            let (queue, counts, work) = &shared;
            counts.sqs_calls.fetch_add(1, Relaxed);
            (queue.counts()[0]..counts.backlog.load(Relaxed)).for_each(|_| send(queue, counts, work));
            next.run(request)
        });
        let shared = (counts.clone(), Arc::new(Semaphore::new(work.workers)), work.clone());
        let handler = post(async move |event: Bytes| handle(&event, &shared.0, &shared.1, &shared.2).await);
        let any_port = ([127, 0, 0, 1], 0).into();
        let function =
            Server::start(any_port, Router::new().route("/", handler).layer(DefaultBodyLimit::disable())).await?;
        let tls = if work.https { Some(TlsFront::start(function.address).await?) } else { None };
        let sqs = Server::start(any_port, broker.router().layer(network)).await?;
        Ok(Self { broker, queue, counts, tls, work, sqs, function })
    }

    pub fn open_tap(&self) {
        // So deep that every FIFO group has its next ten.
        let on_their_way = BACKLOG_PER_MILLISECOND * self.work.queue.round_trip.as_millis() as u64;
        self.counts.backlog.store(BACKLOG + on_their_way + 20 * self.work.groups, Relaxed);
        // This one ends a long poll that is already open.
        self.send_one();
    }

    pub fn send_one(&self) {
        send(&self.queue, &self.counts, &self.work);
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.sqs.address)
    }

    pub fn queue_url(&self) -> String {
        format!("{}/000000000000/{}", self.endpoint(), self.queue.arn().rsplit(':').next().unwrap_or_default())
    }

    pub fn function_url(&self) -> String {
        self.tls.as_ref().map_or_else(|| format!("http://{}/", self.function.address), |tls| tls.url.clone())
    }

    pub fn sample(&self) -> Sample {
        let deleted = self.counts.sent.load(Relaxed) - self.queue.counts().iter().sum::<u64>();
        Sample { at: Instant::now(), deleted, sqs_calls: self.counts.sqs_calls.load(Relaxed) }
    }
}

fn send(queue: &MemoryQueue, counts: &Counts, work: &Work) {
    let (number, mut message) = (counts.sent.load(Relaxed), work.message.clone());
    if let Some(group) = number.checked_rem(work.groups) {
        (message.message_group_id, message.message_deduplication_id) =
            (Some(group.to_string()), Some(number.to_string()));
    }
    counts.sent.fetch_add(queue.send(message).is_ok().into(), Relaxed);
}

async fn handle(event: &[u8], counts: &Counts, workers: &Semaphore, work: &Work) -> Result<String, StatusCode> {
    let arrived = Instant::now();
    counts.arrival.notify_one();
    // Every consumer meets the same sequence of luck.
    let mut rng = fastrand::Rng::with_seed(counts.calls.fetch_add(1, Relaxed));
    let chance = rng.f64();
    match work.noise {
        Noise::Refusals(share) if chance < share => return Err(StatusCode::SERVICE_UNAVAILABLE),
        Noise::Hangs(share) if chance < share => std::future::pending().await,
        _ if work.refuses_when_busy && workers.available_permits() == 0 => return Err(StatusCode::TOO_MANY_REQUESTS),
        _ => {}
    }
    counts.most_open_calls.fetch_max(counts.open_calls.fetch_add(1, Relaxed) + 1, Relaxed);
    let _worker = workers.acquire().await;
    let duration = work.function.mul_f64(if work.varies { 100f64.powf(rng.f64()) / 21.5 } else { 1.0 });
    pause(duration).await;
    counts.busy_microseconds.fetch_add(duration.as_micros() as u64, Relaxed);
    counts.longest_call_milliseconds.fetch_max(arrived.elapsed().as_millis() as u64, Relaxed);
    counts.open_calls.fetch_sub(1, Relaxed);
    if matches!(work.noise, Noise::Errors(share) if chance < share) {
        return Err(StatusCode::INTERNAL_SERVER_ERROR);
    }
    Ok(if work.fails_half { every_other_record(event).unwrap_or_default() } else { "{}".into() })
}

fn every_other_record(event: &[u8]) -> serde_json::Result<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Record {
        message_id: String,
    }
    let event: std::collections::HashMap<String, Vec<Record>> = serde_json::from_slice(event)?;
    let failures = event.values().flatten().step_by(2).map(|record| json!({"itemIdentifier": record.message_id}));
    Ok(json!({"batchItemFailures": failures.collect::<Value>()}).to_string())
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
    let items = vec![item; (bytes.saturating_sub(50) / (item.len() + 1)).max(1)].join(",");
    format!(r#"{{"kind":"order","total":42.5,"items":[{items}]}}"#)
}
