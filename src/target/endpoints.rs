//! The ready pods behind a Service, from its EndpointSlices, for `routing: Pods`.
//!
//! Kubernetes gives a pod's address to another pod once it is gone, and that pod's 200 would delete our
//! messages. So a list that has not been confirmed lately is not used.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::balancer::Balancer;
use crate::assignment::Retiring;
use crate::report::{Problem, Reason};

/// A quiet watch cannot be told from a dead one, so it starts afresh this often.
const LIST_EVERY: Duration = Duration::from_secs(15);
const STALE_AFTER: Duration = Duration::from_secs(40);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
const FIRST_LIST_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Endpoints {
    balancer: Arc<Mutex<Balancer>>,
    health: watch::Receiver<WatchHealth>,
    _watch: Arc<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct WatchHealth {
    /// When the API server last told us the endpoints.
    confirmed: Option<Instant>,
    error: Option<String>,
}

impl WatchHealth {
    fn is_fresh(&self) -> bool {
        self.confirmed.is_some_and(|time| time.elapsed() < STALE_AFTER)
    }
}

struct Watch {
    api: Api<EndpointSlice>,
    config: watcher::Config,
    port_name: String,
    balancer: Arc<Mutex<Balancer>>,
    health: watch::Sender<WatchHealth>,
}

impl Watch {
    async fn run(self) {
        loop {
            if let Ok(Err(error)) = timeout(LIST_EVERY, self.list_and_follow()).await {
                self.health.send_modify(|health| health.error = Some(error.to_string()));
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    async fn list_and_follow(&self) -> watcher::Result<()> {
        let (slices, writer) = reflector::store();
        let mut events = pin!(watcher(self.api.clone(), self.config.clone()).reflect(writer));
        while let Some(event) = events.try_next().await? {
            if !matches!(event, watcher::Event::Init | watcher::Event::InitApply(_)) {
                self.balancer.lock().set_ready(&ready_addresses(&slices.state(), &self.port_name));
                self.health.send_replace(WatchHealth { confirmed: Some(Instant::now()), error: None });
            }
        }
        Ok(())
    }
}

impl Endpoints {
    /// The label of an EndpointSlice that names its Service.
    pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

    pub fn watch(client: Client, namespace: &str, service: &str, port_name: String, calls_each: Option<usize>) -> Self {
        let balancer = Arc::new(Mutex::new(Balancer::new(calls_each)));
        let (sender, health) = watch::channel(WatchHealth::default());
        let config = watcher::Config::default().labels(&format!("{}={service}", Self::SERVICE_LABEL));
        let api = Api::namespaced(client, namespace);
        let watch = Watch { api, config, port_name, balancer: balancer.clone(), health: sender };
        Self { balancer, health, _watch: AbortOnDropHandle::new(tokio::spawn(watch.run())).into() }
    }

    pub fn set_limit(&self, calls_each: Option<usize>) {
        self.balancer.lock().set_limit(calls_each);
    }

    pub fn set_retiring(&self, order: Option<Retiring>) {
        self.balancer.lock().set_retiring(order, Instant::now());
    }

    pub(super) fn balancer(&self) -> &Mutex<Balancer> {
        &self.balancer
    }

    /// An endpoint that does not say otherwise is ready. One that is terminating is not, even where
    /// its Service publishes it.
    pub fn is_ready(endpoint: &Endpoint) -> bool {
        let conditions = endpoint.conditions.as_ref();
        conditions.is_none_or(|conditions| conditions.ready != Some(false) && conditions.terminating != Some(true))
    }

    /// Fails unless the list is fresh. The first list is waited for.
    pub(super) async fn listed(&self) -> Result<(), Problem> {
        let has_been_tried = |health: &WatchHealth| health.confirmed.is_some() || health.error.is_some();
        drop(timeout(FIRST_LIST_DEADLINE, self.health.clone().wait_for(has_been_tried)).await);
        let health = self.health.borrow();
        if health.is_fresh() {
            return Ok(());
        }
        let message = format!(
            "routing: Pods cannot list EndpointSlices, so no calls are made; let the pod reach the API server, or use \
             routing: Service. Cause: {}",
            health.error.as_deref().unwrap_or("the API server does not answer")
        );
        Err(Problem::new(Reason::EndpointsUnreadable, message))
    }

    pub(super) fn usable(&self) -> usize {
        self.balancer.lock().usable(Instant::now())
    }

    pub(super) fn choose(&self) -> Option<Chosen<'_>> {
        if !self.health.borrow().is_fresh() {
            return None;
        }
        let address = self.balancer.lock().start_call(Instant::now())?;
        Some(Chosen { balancer: &self.balancer, address, succeeded: false })
    }
}

/// An endpoint's place for one call. A call that is dropped at its deadline counts as failed.
pub(super) struct Chosen<'a> {
    balancer: &'a Mutex<Balancer>,
    pub address: SocketAddr,
    pub succeeded: bool,
}

impl Drop for Chosen<'_> {
    fn drop(&mut self) {
        self.balancer.lock().end_call(self.address, self.succeeded, Instant::now());
    }
}

fn ready_addresses(slices: &[Arc<EndpointSlice>], port_name: &str) -> BTreeSet<SocketAddr> {
    let mut addresses = BTreeSet::new();
    for slice in slices {
        let port = slice.ports.iter().flatten().find(|port| port.name.as_deref().unwrap_or_default() == port_name);
        let Some(port) = port.and_then(|port| u16::try_from(port.port?).ok()) else { continue };
        let ready = slice.endpoints.iter().filter(|endpoint| Endpoints::is_ready(endpoint));
        let ips = ready.filter_map(|endpoint| endpoint.addresses.first()?.parse::<IpAddr>().ok());
        addresses.extend(ips.map(|ip| SocketAddr::new(ip, port)));
    }
    // A dual-stack Service lists each pod twice, which would double its limit.
    if addresses.iter().any(SocketAddr::is_ipv4) {
        addresses.retain(SocketAddr::is_ipv4);
    }
    addresses
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_list_that_is_no_longer_confirmed_is_not_used_until_it_is_again() {
        for is_silent in [false, true] {
            let is_working = Arc::new(Mutex::new(true));
            let shared = is_working.clone();
            let api_server = axum::Router::new().fallback(async move |uri: http::Uri| {
                let is_working = *shared.lock();
                if uri.to_string().contains("watch=true") || (is_silent && !is_working) {
                    std::future::pending::<()>().await;
                }
                let slice = json!({
                    "metadata": {"name": "a"}, "addressType": "IPv4",
                    "ports": [{"port": 80}], "endpoints": [{"addresses": ["10.0.0.1"]}],
                });
                let list = axum::Json(json!({"metadata": {"resourceVersion": "1"}, "items": [slice]}));
                if is_working { Ok(list) } else { Err(http::StatusCode::FORBIDDEN) }
            });
            let endpoints = Endpoints::watch(Client::new(api_server, "shop"), "shop", "orders", String::new(), None);
            let state =
                async || (endpoints.listed().await.err().map(|problem| problem.reason), endpoints.choose().is_some());
            sleep(STALE_AFTER * 10).await;
            assert_eq!(state().await, (None, true));
            *is_working.lock() = false;
            sleep(STALE_AFTER).await;
            assert_eq!(state().await, (Some(Reason::EndpointsUnreadable), false));
            *is_working.lock() = true;
            sleep(LIST_EVERY).await;
            assert_eq!(state().await, (None, true));
        }
    }

    #[test]
    fn ready_pods_are_gathered_from_every_slice_once() {
        let slice = |port: u16, endpoints: Value| {
            let ports = json!([{"name": "admin", "port": 1}, {"name": "web", "port": port}]);
            Arc::new(from_value(json!({"addressType": "IPv4", "ports": ports, "endpoints": endpoints})).unwrap())
        };
        let slices = [
            slice(80, json!([{"addresses": ["fd00::1"]}])),
            slice(
                80,
                json!([{"addresses": ["10.0.0.1"]}, {"addresses": ["10.0.0.2"], "conditions": {"ready": false}}]),
            ),
            slice(81, json!([{"addresses": ["10.0.0.3"], "conditions": {"ready": true}}])),
            slice(80, json!([{"addresses": ["10.0.0.4"], "conditions": {"ready": true, "terminating": true}}])),
        ];
        let found = |slices| ready_addresses(slices, "web").iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(found(&slices), ["10.0.0.1:80", "10.0.0.3:81"]);
        assert_eq!(found(&slices[..1]), ["[fd00::1]:80"]);
    }
}
