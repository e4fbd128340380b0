//! Takes pods away from a function without cutting a call off.
//!
//! 1. The pods to go are chosen, and the pollers are told to give them no new call.
//! 2. Each one that every poller has finished with gets the lowest deletion cost.
//! 3. A pass later, when Kubernetes knows those costs, the Deployment shrinks by that many.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::observe::PollerUse;
use crate::api::names::DELETION_COST_ANNOTATION;
use crate::assignment::Retiring;

/// Deletion costs. A pod with none costs 0.
const RETIRED: i32 = -2;
const CHOSEN: i32 = -1;
const BUSY: i32 = 1;

pub struct Removal {
    /// The fewest replicas that can safely be asked for now.
    pub replicas: u32,
    pub costs: Vec<(String, i32)>,
    pub retiring: Option<Retiring>,
}

struct Candidate {
    name: String,
    ip: Option<IpAddr>,
    is_ready: bool,
    cost: i32,
    /// A busy pod's rank, from 0 for the one that has had no pause for longest. An idle pod has none.
    busy_rank: Option<usize>,
    is_retired: bool,
}

impl Candidate {
    fn new(pod: &Pod, uses: &[&PollerUse]) -> Self {
        let ip = address(pod);
        let position = |each: &&PollerUse| each.pods.busy.iter().position(|busy| Some(*busy) == ip);
        let busy_rank = uses.iter().filter_map(position).min();
        let is_promised = |ip| uses.iter().all(|each| each.is_draining || each.pods.retired.contains(&ip));
        Self {
            name: pod.name_any(),
            is_ready: is_ready(pod),
            cost: pod
                .annotations()
                .get(DELETION_COST_ANNOTATION)
                .and_then(|cost| cost.parse().ok())
                .unwrap_or_default(),
            is_retired: busy_rank.is_none() && ip.is_none_or(is_promised),
            busy_rank,
            ip,
        }
    }
}

pub fn plan(pods: &[Pod], uses: &[&PollerUse], wanted: u32, now: Timestamp) -> Removal {
    let mut alive: Vec<_> = pods.iter().filter(|pod| is_alive(pod)).map(|pod| Candidate::new(pod, uses)).collect();
    let surplus = alive.len().saturating_sub(wanted as usize);
    // A choice stands once it is made, unless a chosen pod turns out to have a call while all that stay are idle.
    let are_others_idle = alive.iter().all(|pod| pod.cost < 0 || pod.busy_rank.is_none());
    let is_spared = |pod: &Candidate| are_others_idle && pod.busy_rank.is_some();
    // Kubernetes removes pods that are not ready first, so those are chosen first.
    alive.sort_by_key(|pod| (pod.is_ready, is_spared(pod), pod.cost >= 0, pod.busy_rank.map(std::cmp::Reverse)));
    let (chosen, staying) = alive.split_at(surplus);

    let cost_of_chosen = chosen.iter().map(|pod| (pod, if pod.is_retired { RETIRED } else { CHOSEN }));
    let cost_of_staying = staying.iter().map(|pod| (pod, if pod.busy_rank.is_some() { BUSY } else { pod.cost.max(0) }));
    let changes: Vec<_> = cost_of_chosen.chain(cost_of_staying).filter(|(pod, cost)| pod.cost != *cost).collect();
    let is_marked = changes.iter().all(|(pod, cost)| pod.cost > RETIRED && *cost > RETIRED);
    let would_go_first = |pod: &Candidate| !pod.is_ready && !pod.is_retired;
    let is_safe = is_marked
        && !chosen.iter().any(would_go_first)
        && !staying.iter().any(|pod| !pod.is_ready && pod.busy_rank.is_some());
    let going = chosen.iter().filter(|pod| is_safe && pod.is_retired).count();
    let renewal = now.as_second() / Retiring::RENEWED_EVERY.as_secs() as i64;
    Removal {
        replicas: wanted.max((alive.len() - going) as u32),
        costs: changes.into_iter().filter(|_| surplus > 0).map(|(pod, cost)| (pod.name.clone(), cost)).collect(),
        retiring: (surplus > 0).then(|| Retiring { pods: chosen.iter().filter_map(|pod| pod.ip).collect(), renewal }),
    }
}

/// The address that pollers call, which is the IPv4 one if there are two.
fn address(pod: &Pod) -> Option<IpAddr> {
    let addresses = pod.status.as_ref()?.pod_ips.iter().flatten().filter_map(|each| each.ip.parse::<IpAddr>().ok());
    addresses.min_by_key(IpAddr::is_ipv6)
}

/// Whether it counts as one of the Deployment's replicas.
pub fn is_alive(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && !crate::controller::observe::has_ended(pod)
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
