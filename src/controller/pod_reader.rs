//! Reads every poller pod's `/status` into a cache, so that a reconcile never waits for a pod.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::{Stream, stream};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::caches::{BindingRef, binding_of};
use crate::report::Reason;
use crate::report::{ADMIN_PORT, Report, Reports};

const SCAN_EVERY: Duration = Duration::from_millis(250);
const READ_EVERY: Duration = Duration::from_secs(3);
const READ_DEADLINE: Duration = Duration::from_secs(2);
const MAX_OPEN_READS: usize = 256;
const MAX_REPLY_BYTES: usize = 16 << 10;

/// A pod is unreadable only after this many failures in a row.
const FAILURES_TO_REPORT: u32 = 3;

/// A pod's last report, or why there is none.
pub type Reading = Result<Report, String>;

/// By pod uid.
pub type Readings = Arc<Mutex<HashMap<String, Reading>>>;

struct Schedule {
    /// Absent while a read is open.
    next: Option<Instant>,
    failures: u32,
}

pub struct PodReader {
    pods: Store<Pod>,
    client: Client<HttpConnector, Empty<Bytes>>,
    readings: Readings,
    schedules: HashMap<String, Schedule>,
    reads: JoinSet<(Arc<Pod>, Reading)>,
    next_scan: Instant,
}

impl PodReader {
    pub fn new(pods: Store<Pod>, readings: Readings) -> Self {
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        Self { pods, client, readings, schedules: HashMap::new(), reads: JoinSet::new(), next_scan: Instant::now() }
    }

    /// Reads the present pods once, so that a restart does not blank every status. The stream then
    /// keeps reading, and names each binding whose reading has changed.
    pub async fn start(mut self) -> impl Stream<Item = BindingRef> {
        let deadline = Instant::now() + READ_DEADLINE;
        self.scan(Instant::now());
        while !self.reads.is_empty() && Instant::now() < deadline {
            self.step().await;
        }
        stream::unfold(self, async |mut reader| {
            loop {
                if let Some(binding) = reader.step().await {
                    return Some((binding, reader));
                }
            }
        })
    }

    async fn step(&mut self) -> Option<BindingRef> {
        tokio::select! {
            Some(Ok((pod, reading))) = self.reads.join_next() => self.record(&pod, reading, Instant::now()),
            () = sleep_until(self.next_scan) => {
                self.scan(Instant::now());
                None
            }
        }
    }

    fn scan(&mut self, now: Instant) {
        self.next_scan = now + SCAN_EVERY;
        let mut present = HashSet::new();
        for pod in self.pods.state() {
            let (Some(uid), Some(ip)) = (pod.uid(), running_ip(&pod)) else { continue };
            let schedule = self.schedules.entry(uid.clone()).or_insert(Schedule { next: Some(now), failures: 0 });
            present.insert(uid);
            if self.reads.len() < MAX_OPEN_READS && schedule.next.take_if(|next| *next <= now).is_some() {
                let client = self.client.clone();
                self.reads.spawn(async move { (pod, read(&client, ip).await.map_err(|error| format!("{error:#}"))) });
            }
        }
        self.schedules.retain(|uid, _| present.contains(uid));
        self.readings.lock().retain(|uid, _| present.contains(uid));
    }

    fn record(&mut self, pod: &Pod, reading: Reading, now: Instant) -> Option<BindingRef> {
        let uid = pod.uid()?;
        let schedule = self.schedules.get_mut(&uid)?;
        schedule.failures = if reading.is_ok() { 0 } else { schedule.failures.saturating_add(1) };
        let is_doubtful = (1..FAILURES_TO_REPORT).contains(&schedule.failures);
        let reason = reading.as_ref().ok().and_then(|report| report.not_ready.as_ref()).map(|problem| problem.reason);
        schedule.next = Some(now + if reason == Some(Reason::Starting) { SCAN_EVERY } else { READ_EVERY });
        if is_doubtful {
            return None;
        }
        let previous = self.readings.lock().insert(uid, reading.clone());
        binding_of(pod).filter(|_| previous != Some(reading))
    }
}

fn running_ip(pod: &Pod) -> Option<IpAddr> {
    let status = pod.status.as_ref()?;
    let poller = status.container_statuses.iter().flatten().find(|container| container.name == "poller")?;
    status.pod_ip.as_ref().filter(|_| poller.started == Some(true))?.parse().ok()
}

async fn read(client: &Client<HttpConnector, Empty<Bytes>>, ip: IpAddr) -> anyhow::Result<Report> {
    let fetch = async {
        let response = client.get(format!("http://{}/status", SocketAddr::new(ip, ADMIN_PORT)).parse()?).await?;
        let body =
            Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
        serde_json::from_slice::<Reports>(&body.to_bytes())?.bindings.pop().context("it reports no binding")
    };
    timeout(READ_DEADLINE, fetch).await?
}
