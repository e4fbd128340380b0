//! Chooses the least busy endpoint for each call.
//!
//! An endpoint that fails at once is always the least busy, so failures in a row make it rest.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use crate::assignment::Retiring;
use crate::backoff::Curve;
use crate::report::{Claim, PodUse};

/// One failure is more likely the message's fault.
const FAILURES_TO_REST: u32 = 2;
const RESTS: Curve = Curve { first: Duration::from_millis(100), factor: 2, most: Duration::from_secs(3) };

/// The controller acts on a promise not to call a pod within this time.
const SHORTEST_PROMISE: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Endpoint {
    is_ready: bool,
    open_calls: usize,
    /// The number of its latest call, so that equals take turns.
    last_call: u64,
    /// The number of the call that ended its last pause.
    busy_since_call: u64,
    failures: u32,
    rests_until: Option<Instant>,
}

impl Endpoint {
    /// Whether the pod is to get no call now. After a rest it gets one at a time, until one succeeds.
    fn is_resting(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| now < until || self.open_calls > 0)
    }
}

pub struct Balancer {
    /// The pods that are ready, and those that were and still have calls open.
    endpoints: BTreeMap<SocketAddr, Endpoint>,
    calls_per_endpoint: Option<usize>,
    calls: u64,
    /// What other pollers of the binding may be using.
    taken: Claim,
    /// Once the poller has left the rest to a successor, the most calls that it may have on each endpoint.
    kept: Option<BTreeMap<SocketAddr, usize>>,
    /// The controller's order, and when it runs out.
    retiring: Option<(Retiring, Instant)>,
}

impl Balancer {
    pub fn new(calls_per_endpoint: Option<usize>) -> Self {
        Self {
            endpoints: BTreeMap::new(),
            calls_per_endpoint,
            calls: 0,
            taken: Claim::NONE,
            kept: None,
            retiring: None,
        }
    }

    pub fn set_limit(&mut self, calls_per_endpoint: Option<usize>) {
        self.calls_per_endpoint = calls_per_endpoint;
    }

    pub fn set_taken(&mut self, taken: Claim) {
        self.taken = taken;
    }

    pub fn set_retiring(&mut self, order: Option<Retiring>, now: Instant) {
        if order.as_ref() != self.retiring.as_ref().map(|(known, _)| known) {
            self.retiring = order.map(|order| (order, now + Retiring::LASTS));
        }
    }

    fn retiring_at(&self, time: Instant) -> Option<&Retiring> {
        self.retiring.as_ref().filter(|(_, ends)| time < *ends).map(|(order, _)| order)
    }

    /// The endpoints that are ready and are not about to be removed.
    fn staying(&self, now: Instant) -> impl Iterator<Item = (&SocketAddr, &Endpoint)> {
        let order = self.retiring_at(now);
        let stays = move |address: &SocketAddr| order.is_none_or(|order| !order.pods.contains(&address.ip()));
        self.endpoints.iter().filter(move |(address, endpoint)| endpoint.is_ready && stays(address))
    }

    pub fn has_pods(&self, now: Instant) -> bool {
        self.staying(now).next().is_some()
    }

    pub fn pod_use(&self, now: Instant) -> PodUse {
        let mut busy: Vec<_> = self.endpoints.iter().filter(|(_, each)| each.open_calls > 0).collect();
        busy.sort_by_key(|(_, each)| each.busy_since_call);
        let busy: Vec<_> = busy.into_iter().map(|(address, _)| address.ip()).collect();
        let promised = self.retiring_at(now + SHORTEST_PROMISE).into_iter().flat_map(|order| &order.pods);
        PodUse { retired: promised.filter(|pod| !busy.contains(pod)).copied().collect(), busy }
    }

    /// Gives what it keeps. If it has `only_calls` open, it first gives up every place but theirs.
    pub fn keep_only(&mut self, only_calls: Option<usize>) -> Option<BTreeMap<SocketAddr, usize>> {
        let open = self.endpoints.iter().filter(|(_, each)| each.open_calls > 0);
        let open: BTreeMap<_, _> = open.map(|(address, each)| (*address, each.open_calls)).collect();
        if only_calls == Some(open.values().sum()) {
            self.kept = Some(open);
        }
        self.kept.clone()
    }

    pub fn set_ready(&mut self, ready: &BTreeSet<SocketAddr>) {
        self.endpoints.retain(|address, endpoint| {
            endpoint.is_ready = false;
            endpoint.open_calls > 0 || ready.contains(address)
        });
        ready.iter().for_each(|address| self.endpoints.entry(*address).or_default().is_ready = true);
    }

    /// How many endpoints are worth sending calls to.
    pub fn usable(&self, now: Instant) -> usize {
        self.staying(now).filter(|(_, endpoint)| !endpoint.is_resting(now)).count()
    }

    /// A resting endpoint is chosen only when no other has room.
    pub fn start_call(&mut self, now: Instant) -> Option<SocketAddr> {
        let (limit, taken, kept) = (self.calls_per_endpoint, &self.taken, &self.kept);
        let most = |address: &SocketAddr| {
            let Some(limit) = limit else { return usize::MAX };
            let kept = kept.as_ref().map_or(limit, |kept| kept.get(address).copied().unwrap_or_default());
            kept.min(limit.saturating_sub(taken.calls_on(*address)))
        };
        let with_room = self.staying(now).filter(|(address, each)| each.open_calls < most(address));
        let (&address, _) =
            with_room.min_by_key(|(_, each)| (each.is_resting(now), each.open_calls, each.last_call))?;
        let endpoint = self.endpoints.get_mut(&address)?;
        self.calls += 1;
        if endpoint.open_calls == 0 {
            endpoint.busy_since_call = self.calls;
        }
        (endpoint.open_calls, endpoint.last_call) = (endpoint.open_calls + 1, self.calls);
        Some(address)
    }

    pub fn end_call(&mut self, address: SocketAddr, succeeded: bool, now: Instant) {
        let Some(endpoint) = self.endpoints.get_mut(&address) else { return };
        endpoint.open_calls -= 1;
        endpoint.failures = if succeeded { 0 } else { endpoint.failures.saturating_add(1) };
        endpoint.rests_until =
            endpoint.failures.checked_sub(FAILURES_TO_REST).map(|earlier| now + RESTS.exact_pause(earlier));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods(ports: impl IntoIterator<Item = u16>) -> BTreeSet<SocketAddr> {
        ports.into_iter().map(|port| ([127, 0, 0, 1], port).into()).collect()
    }

    #[test]
    fn new_pods_get_the_next_calls_and_a_limit_outlasts_a_spell_of_not_being_ready() {
        let (mut balancer, now) = (Balancer::new(Some(2)), Instant::now());
        let mut ports_with = |ready: &[u16]| {
            balancer.set_ready(&pods(ready.iter().copied()));
            std::iter::from_fn(|| balancer.start_call(now)).map(|address| address.port()).collect::<Vec<_>>()
        };
        assert_eq!(ports_with(&[1]), [1, 1]);
        assert_eq!(ports_with(&[2, 3]), [2, 3, 2, 3]);
        assert_eq!(ports_with(&[1, 2, 3]), [0; 0]);
    }

    #[test]
    fn a_successor_gets_exactly_the_places_that_a_draining_poller_gives_up() {
        let ([mut old, mut new], now) = ([(); 2].map(|()| Balancer::new(Some(2))), Instant::now());
        old.set_ready(&pods([1, 2]));
        new.set_ready(&pods([1, 2]));
        let busy = old.start_call(now).unwrap();
        assert_eq!(old.keep_only(Some(2)), None, "a call has yet to choose its endpoint");
        new.set_taken(Claim { calls: 1, endpoints: old.keep_only(Some(1)), ..Claim::NONE });
        assert_eq!(
            std::iter::from_fn(|| new.start_call(now)).map(|address| address.port()).collect::<Vec<_>>(),
            [1, 2, 2]
        );
        old.end_call(busy, false, now);
        assert_eq!((old.start_call(now), old.start_call(now)), (Some(busy), None));
    }

    #[test]
    fn a_retiring_pod_gets_no_call_until_an_order_that_is_not_renewed_runs_out() {
        let (mut balancer, start) = (Balancer::new(None), Instant::now());
        let pod = SocketAddr::from(([10, 0, 0, 1], 80));
        balancer.set_ready(&[pod].into());
        balancer.start_call(start);
        let order = Some(Retiring { pods: [pod.ip()].into(), renewal: 0 });
        balancer.set_retiring(order.clone(), start);
        assert_eq!(balancer.pod_use(start), PodUse { busy: vec![pod.ip()], retired: [].into() });
        balancer.end_call(pod, true, start);
        for (second, is_promised, is_called) in [(29, true, false), (30, false, false), (45, false, true)] {
            let now = start + Duration::from_secs(second);
            balancer.set_retiring(order.clone(), now);
            assert_eq!(balancer.pod_use(now).retired.contains(&pod.ip()), is_promised, "{second}");
            assert_eq!(balancer.start_call(now).is_some(), is_called, "{second}");
        }
    }

    #[test]
    fn a_pod_that_fails_at_once_gets_a_small_share() {
        for (per_endpoint, concurrency) in [(None, 20), (Some(1), usize::MAX)] {
            let (mut balancer, start) = (Balancer::new(per_endpoint), Instant::now());
            balancer.set_ready(&pods(0..5));
            let (mut open, mut calls) = (Vec::<(SocketAddr, u64)>::new(), [0; 5]);
            for millisecond in 0..30_000 {
                let now = start + Duration::from_millis(millisecond);
                for (address, _) in open.extract_if(.., |(_, ends)| *ends <= millisecond) {
                    balancer.end_call(address, address.port() > 0, now);
                }
                while open.len() < per_endpoint.map_or(concurrency, |each| each * balancer.usable(now)) {
                    let address = balancer.start_call(now).unwrap();
                    calls[usize::from(address.port())] += 1;
                    open.push((address, millisecond + if address.port() == 0 { 1 } else { 100 }));
                }
            }
            assert!(calls[1..].iter().all(|healthy| calls[0] * 10 < *healthy), "{calls:?}");
        }
    }
}
