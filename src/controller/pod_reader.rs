//! Reads every poller pod's `/status` into a cache, so that a reconcile never waits for a pod.
//!
//! A pod whose function we scale is read by long polls, which it ends as soon as a message needs a pod.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::caches::{Concerned, Workload};
use super::functions::Function;
use super::plan::Refresh;
use crate::report::{ADMIN_PORT, Load, Reason, Report, Reports};
use crate::telemetry::admin_client::AdminClient;

const SCAN_EVERY: Duration = Duration::from_millis(250);
const READ_EVERY: Duration = Duration::from_secs(3);
const READ_DEADLINE: Duration = Duration::from_secs(2);
const READ_WORKING_EVERY: Duration = Duration::from_secs(1);

/// Long polls are not counted, as each pod has at most one.
const MAX_OPEN_READS: usize = 256;

/// A pod is unreadable only after this many failures in a row.
const FAILURES_TO_REPORT: u32 = 3;

/// A pod's last reports, or why there are none.
pub type Reading = Result<Arc<Reports>, String>;

/// The latest reading of each pod, by the pod's uid.
pub type Readings = Arc<Mutex<HashMap<String, Reading>>>;

struct Schedule {
    /// When the pod is read next. It is absent while a read is open.
    next: Option<Instant>,
    /// The digest of the assignments that it last reported.
    assignments: Option<String>,
    failures: u32,
    long_poll: Option<LongPoll>,
}

/// A read that the pod answers when it has news, or after `wait`.
#[derive(Clone, Default)]
struct LongPoll {
    query: String,
    wait: Duration,
}

impl LongPoll {
    fn after(reports: &Reports) -> Option<Self> {
        reports.loads().next()?;
        let wait = if reports.loads().any(|load| load.has_work) { READ_WORKING_EVERY } else { READ_EVERY };
        let (assignments, wakes) = (reports.assignments.as_ref()?, reports.wakes());
        Some(Self { query: format!("?assignments={assignments}&wakes={wakes}&wait_ms={}", wait.as_millis()), wait })
    }
}

pub struct PodReader {
    pods: Store<Pod>,
    client: AdminClient,
    readings: Readings,
    schedules: HashMap<String, Schedule>,
    reads: JoinSet<(Arc<Pod>, Reading)>,
    next_scan: Instant,
}

impl PodReader {
    pub fn new(pods: Store<Pod>, readings: Readings) -> Self {
        let client = AdminClient::default();
        Self { pods, client, readings, schedules: HashMap::new(), reads: JoinSet::new(), next_scan: Instant::now() }
    }

    /// Reads the present pods once, so that a restart does not blank every status. The stream then
    /// keeps reading, and names each workload and function whose reading has changed.
    pub async fn start(mut self) -> impl Stream<Item = Concerned> {
        let deadline = Instant::now() + READ_DEADLINE;
        self.scan(Instant::now());
        while !self.reads.is_empty() && Instant::now() < deadline {
            self.step().await;
        }
        stream::unfold(self, async |mut reader| Some((reader.step().await, reader))).flat_map(stream::iter)
    }

    async fn step(&mut self) -> Vec<Concerned> {
        tokio::select! {
            Some(Ok((pod, reading))) = self.reads.join_next() => self.record(&pod, reading, Instant::now()).unwrap_or_default(),
            () = sleep_until(self.next_scan) => {
                self.scan(Instant::now());
                Vec::new()
            }
        }
    }

    fn scan(&mut self, now: Instant) {
        self.next_scan = now + SCAN_EVERY;
        let mut present = HashSet::new();
        let is_open = |schedule: &&Schedule| schedule.next.is_none() && schedule.long_poll.is_none();
        let mut open_reads = self.schedules.values().filter(is_open).count();
        for pod in self.pods.state() {
            let (Some(uid), Some(ip)) = (pod.uid(), running_ip(&pod)) else { continue };
            let schedule = self.schedules.entry(uid.clone()).or_insert(Schedule {
                next: Some(now),
                assignments: None,
                failures: 0,
                long_poll: None,
            });
            present.insert(uid);
            // An edit that is on its way to the pod should show in status as soon as it is there.
            let awaits_edit = Refresh::of(&pod)
                .zip(schedule.assignments.as_ref())
                .is_some_and(|(refresh, read)| refresh.is_on_its_way(read));
            let has_room = open_reads < MAX_OPEN_READS || schedule.long_poll.is_some();
            if has_room && schedule.next.take_if(|next| *next <= now || awaits_edit).is_some() {
                open_reads += usize::from(schedule.long_poll.is_none());
                let (client, long_poll) = (self.client.clone(), schedule.long_poll.clone().unwrap_or_default());
                self.reads.spawn(async move { (pod, read(&client, ip, long_poll).await) });
            }
        }
        self.schedules.retain(|uid, _| present.contains(uid));
        self.readings.lock().retain(|uid, _| present.contains(uid));
    }

    fn record(&mut self, pod: &Pod, reading: Reading, now: Instant) -> Option<Vec<Concerned>> {
        let uid = pod.uid()?;
        let schedule = self.schedules.get_mut(&uid)?;
        schedule.failures = if reading.is_ok() { 0 } else { schedule.failures.saturating_add(1) };
        let is_doubtful = (1..FAILURES_TO_REPORT).contains(&schedule.failures);
        let reports = reading.as_ref().ok();
        let is_starting =
            |report: &Report| report.not_ready.as_ref().is_some_and(|problem| problem.reason == Reason::Starting);
        let is_any_starting = reports.is_some_and(|reports| reports.bindings.iter().any(is_starting));
        schedule.long_poll = reports.filter(|_| !is_any_starting).and_then(|reports| LongPoll::after(reports));
        let pause = match schedule.long_poll {
            Some(_) => Duration::ZERO,
            None if is_any_starting => SCAN_EVERY,
            None => READ_EVERY,
        };
        schedule.next = Some(now + pause);
        schedule.assignments = reports.and_then(|reports| reports.assignments.clone());
        if is_doubtful {
            return None;
        }
        let previous = self.readings.lock().insert(uid, reading.clone());
        let workload = Workload::of_child(pod).filter(|_| previous.as_ref() != Some(&reading))?;
        let loads = [previous, Some(reading)].map(|each| each.and_then(Result::ok).unwrap_or_default());
        let [before, after] = loads.each_ref().map(|reports| reports.loads().collect::<Vec<_>>());
        let changed =
            after.iter().filter(|load| !before.contains(load)).chain(before.iter().filter(|_| after.is_empty()));
        let function =
            |load: &&Load| Function { namespace: workload.namespace.clone(), deployment: load.deployment.clone() };
        Some(changed.map(function).map(Concerned::Function).chain([Concerned::Workload(workload.clone())]).collect())
    }
}

fn running_ip(pod: &Pod) -> Option<IpAddr> {
    let status = pod.status.as_ref()?;
    let poller = status.container_statuses.iter().flatten().find(|container| container.name == "poller")?;
    status.pod_ip.as_ref().filter(|_| poller.started == Some(true))?.parse().ok()
}

async fn read(client: &AdminClient, ip: IpAddr, LongPoll { query, wait }: LongPoll) -> Reading {
    let reports = client.get(SocketAddr::new(ip, ADMIN_PORT), &format!("/status{query}"), wait + READ_DEADLINE).await;
    reports.map(Arc::new).map_err(|error| format!("{error:#}"))
}
