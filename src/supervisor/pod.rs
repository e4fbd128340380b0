//! Keeps a pod's pollers as its file of assignments says.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::peers::Peers;
use super::{Job, Supervisor};
use crate::api::names;
use crate::api::spec::{Routing, Scheme};
use crate::assignment::{Assignment, Assignments, Peer, Provision};
use crate::queue::{Identity, QueueAddress};
use crate::report::Claim;
use crate::settings::manifest::Binding;
use crate::settings::{Destination, Settings};
use crate::target::{Endpoints, Route};

const TEND_EVERY: Duration = Duration::from_millis(200);

pub struct Options {
    pub file: PathBuf,
    pub mounts: PathBuf,
    pub name: String,
    /// What the pod was started with.
    pub provided: BTreeSet<Provision>,
    pub memory_limit: usize,
    /// The other pods use the same port.
    pub admin_address: SocketAddr,
}

/// What one binding runs with here.
struct Running {
    assignment: Assignment,
    /// The function's pods. They are kept over edits, since they count the calls that are open on each pod.
    endpoints: Option<Endpoints>,
}

struct Pod {
    options: Options,
    supervisor: Supervisor,
    running: HashMap<String, Running>,
    /// The file's time and length when it was last read.
    stamp: Option<(SystemTime, u64)>,
    pods: Vec<Peer>,
    /// For each binding, the pods that it is moving away from. A poller that drains must still mind them.
    leaving: HashMap<String, Vec<Peer>>,
    peers: Peers,
    kubernetes: Option<kube::Client>,
}

/// Runs until `stop` is cancelled and every poller has drained.
pub async fn run(options: Options, stop: &CancellationToken) -> anyhow::Result<()> {
    let supervisor = Supervisor::new(options.memory_limit)?;
    supervisor.board.set_pod(&options.name);
    let (running, stamp, pods, leaving, peers, kubernetes) = Default::default();
    let mut pod = Pod { options, supervisor, running, stamp, pods, leaving, peers, kubernetes };
    pod.read_if_changed().await?;
    let admin = pod.supervisor.serve(pod.options.admin_address).await?;
    loop {
        pod.tend(admin.address.port(), stop, Instant::now());
        if stop.is_cancelled() && pod.supervisor.members.is_empty() {
            pod.supervisor.traces.flush().await;
            return Ok(());
        }
        sleep(TEND_EVERY).await;
        if let Err(error) = pod.read_if_changed().await {
            warn!("the pollers keep their settings: {error:#}");
        }
        if stop.is_cancelled() {
            // What has not started yet never will.
            pod.supervisor.members.retain(super::Member::has_started);
        }
    }
}

impl Pod {
    async fn read_if_changed(&mut self) -> anyhow::Result<()> {
        let file = self.options.file.clone();
        let stamp = tokio::fs::metadata(&file).await.and_then(|metadata| Ok((metadata.modified()?, metadata.len())));
        let stamp = Some(stamp.unwrap_or((SystemTime::UNIX_EPOCH, 0)));
        if std::mem::replace(&mut self.stamp, stamp) == stamp {
            return Ok(());
        }
        let remedy =
            || format!("{} is not the controller's file of assignments; use `run` for a manifest", file.display());
        let text = tokio::fs::read_to_string(&file).await.with_context(remedy)?;
        let Assignments { namespace, bindings, pods, .. } = serde_json::from_str(&text).with_context(remedy)?;
        for (name, _) in self.running.extract_if(|name, _| !bindings.contains_key(name)) {
            self.supervisor.remove(&namespace, &name);
        }
        for (name, assignment) in bindings {
            if assignment.leaving.is_empty() {
                self.leaving.remove(&name);
            } else {
                self.leaving.insert(name.clone(), assignment.leaving.clone());
            }
            let retiring = assignment.retiring.clone();
            if let Err(error) = self.take_on(&namespace, &name, assignment).await {
                warn!(namespace, binding = name, "cannot take on its settings: {error:#}");
            }
            if let Some(Running { endpoints: Some(endpoints), .. }) = self.running.get(&name) {
                endpoints.set_retiring(retiring);
            }
        }
        self.pods = pods;
        self.supervisor.board.set_assignments(names::digest(&text));
        Ok(())
    }

    async fn take_on(&mut self, namespace: &str, name: &str, wanted: Assignment) -> anyhow::Result<()> {
        let running = self.running.get(name);
        let assignment = if wanted.needs.is_subset(&self.options.provided) {
            wanted
        } else if let Some(running) = &running {
            // It is meant for the pod that replaces this one. Only a suspend cannot wait for that.
            running.assignment.with_suspend(wanted.spec.suspend)
        } else {
            return Ok(());
        };
        if running.is_some_and(|running| running.assignment.version == assignment.version) {
            return Ok(());
        }
        let settings = Settings::check(&assignment.spec)?;
        let route = self.route(namespace, name, &assignment, &settings)?;
        let (mounts, endpoints) =
            (self.options.mounts.clone(), route.as_ref().and_then(|route| route.endpoints.clone()));
        let job = Job {
            identity: Identity::Binding { auth: settings.auth.clone(), mounts: mounts.clone() },
            share: settings.capacity.shares.each,
            binding: Binding { namespace: namespace.into(), name: name.into(), settings },
            route,
            mounts,
            version: assignment.version.clone(),
        };
        self.supervisor.assign(job).await?;
        self.running.insert(name.into(), Running { assignment, endpoints });
        Ok(())
    }

    fn route(
        &mut self,
        namespace: &str,
        name: &str,
        assignment: &Assignment,
        settings: &Settings,
    ) -> anyhow::Result<Option<Route>> {
        let (service, port) = match (&settings.target.destination, &assignment.service_port) {
            (Destination::Url(url), _) => return Ok(Some(url.clone().into())),
            (Destination::Service(_), None) => return Ok(None),
            (Destination::Service(service), Some(port)) => (service, port),
        };
        let scheme = if service.scheme == Scheme::Https { "https" } else { "http" };
        let url = format!("{scheme}://{}.{namespace}.svc:{}{}", service.name, port.number, service.path).parse()?;
        if settings.target.routing == Routing::Service {
            return Ok(Some(Route { url, endpoints: None }));
        }
        let calls_each = settings.capacity.limits.concurrency_per_endpoint;
        let endpoints = match self.running.get(name).filter(|running| has_same_pods(&running.assignment, assignment)) {
            Some(Running { endpoints: Some(endpoints), .. }) => endpoints.clone(),
            _ => Endpoints::watch(self.kubernetes()?, namespace, &service.name, port.name.clone(), calls_each),
        };
        endpoints.set_limit(calls_each);
        Ok(Some(Route { url, endpoints: Some(endpoints) }))
    }

    fn kubernetes(&mut self) -> anyhow::Result<kube::Client> {
        if let Some(client) = &self.kubernetes {
            return Ok(client.clone());
        }
        let config = kube::Config::incluster().context("routing: Pods needs the pod's ServiceAccount token")?;
        Ok(self.kubernetes.insert(config.try_into()?).clone())
    }

    fn tend(&mut self, admin_port: u16, stop: &CancellationToken, now: Instant) {
        // A pod that is not listed yet is the newest.
        let mut sides = self.pods.split(|peer| peer.name == self.options.name);
        let (older, newer) = (sides.next().unwrap_or_default(), sides.next().unwrap_or_default());
        self.leaving.retain(|name, _| self.supervisor.has(name));
        self.peers.ask(
            &older.iter().chain(newer).chain(self.leaving.values().flatten()).collect::<Vec<_>>(),
            admin_port,
            now,
        );

        self.supervisor.tend(stop, |asker| {
            let older = older.iter().chain(self.leaving.get(asker.binding).into_iter().flatten());
            let of_older = older.map(|peer| self.peers.use_of_older(peer, asker, now));
            let of_newer = newer.iter().map(|peer| self.peers.use_of_newer(peer, asker));
            of_older.chain(of_newer).fold(Claim::NONE, Claim::plus)
        });
    }
}

/// Whether one poller runs both assignments, and calls the same pods for both.
fn has_same_pods(one: &Assignment, other: &Assignment) -> bool {
    let service = |assignment: &Assignment| assignment.spec.target.service.as_ref().map(|service| service.name.clone());
    let queue = |assignment: &Assignment| QueueAddress::parse(&assignment.spec.queue).ok();
    service(one) == service(other) && one.service_port == other.service_port && queue(one) == queue(other)
}
