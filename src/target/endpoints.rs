//! The ready pods behind a Service, from its EndpointSlices, for `routing: Pods`.
//!
//! While the API server is away, the last known pods stay in use.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::balancer::Balancer;
use crate::api::{Problem, Reason};

pub struct Endpoints {
    balancer: Arc<Mutex<Balancer>>,
    /// Absent until the first list has been tried.
    listed: watch::Receiver<Option<Result<(), Problem>>>,
    _watch: AbortOnDropHandle<()>,
}

impl Endpoints {
    /// On every EndpointSlice: the name of its Service.
    pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

    pub fn watch(client: Client, namespace: &str, service: &str, port_name: String, calls_each: Option<usize>) -> Self {
        let balancer = Arc::new(Mutex::new(Balancer::new(calls_each)));
        let (sender, listed) = watch::channel(None);
        let (slices, writer) = reflector::store();
        let config = watcher::Config::default().labels(&format!("{}={service}", Self::SERVICE_LABEL));
        let events =
            watcher(Api::<EndpointSlice>::namespaced(client, namespace), config).default_backoff().reflect(writer);
        let shared = balancer.clone();
        let watch = events.for_each(move |event| {
            match event {
                Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
                Ok(_) => {
                    shared.lock().set_ready(&ready_addresses(&slices.state(), &port_name));
                    sender.send_replace(Some(Ok(())));
                }
                Err(_) if *sender.borrow() == Some(Ok(())) => {}
                Err(error) => {
                    let message = format!(
                        "routing: Pods cannot list EndpointSlices; let the pod reach the API server, or use \
                         routing: Service. Cause: {error}"
                    );
                    sender.send_replace(Some(Err(Problem::new(Reason::EndpointsUnreadable, message))));
                }
            }
            std::future::ready(())
        });
        Self { balancer, listed, _watch: AbortOnDropHandle::new(tokio::spawn(watch)) }
    }

    /// An endpoint that does not say otherwise is ready. One that is terminating is not, even where
    /// its Service publishes it.
    pub fn is_ready(endpoint: &Endpoint) -> bool {
        let conditions = endpoint.conditions.as_ref();
        conditions.is_none_or(|conditions| conditions.ready != Some(false) && conditions.terminating != Some(true))
    }

    pub(super) async fn listed(&self) -> Result<(), Problem> {
        let mut listed = self.listed.clone();
        let waited = tokio::time::timeout(std::time::Duration::from_secs(5), listed.wait_for(Option::is_some)).await;
        let silent = "the API server does not answer; let the pod reach it, or use routing: Service";
        let result = waited.ok().and_then(|result| result.ok()?.clone());
        result.unwrap_or_else(|| Err(Problem::new(Reason::EndpointsUnreadable, silent)))
    }

    pub(super) fn usable(&self) -> usize {
        self.balancer.lock().usable(Instant::now())
    }

    pub(super) fn choose(&self) -> Option<Chosen<'_>> {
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
