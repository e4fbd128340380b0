//! Chooses the least busy endpoint for each call.
//!
//! An endpoint that fails at once is always the least busy, so failures in a row make it rest.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

/// One failure is more likely the message's fault.
const FAILURES_TO_REST: u32 = 2;
const FIRST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Endpoint {
    is_ready: bool,
    open_calls: usize,
    /// The number of its latest call, so that equals take turns.
    last_call: u64,
    failures: u32,
    rests_until: Option<Instant>,
}

impl Endpoint {
    /// After a rest it gets one call, until that succeeds.
    fn is_resting(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| now < until || self.open_calls > 0)
    }
}

pub struct Balancer {
    /// Those that are ready, and those that were and still have calls open.
    endpoints: BTreeMap<SocketAddr, Endpoint>,
    calls_per_endpoint: usize,
    calls: u64,
}

impl Balancer {
    pub fn new(calls_per_endpoint: Option<usize>) -> Self {
        Self { endpoints: BTreeMap::new(), calls_per_endpoint: calls_per_endpoint.unwrap_or(usize::MAX), calls: 0 }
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
        self.endpoints.values().filter(|endpoint| endpoint.is_ready && !endpoint.is_resting(now)).count()
    }

    /// A resting endpoint is chosen only when no other has room.
    pub fn start_call(&mut self, now: Instant) -> Option<SocketAddr> {
        let most = self.calls_per_endpoint;
        let with_room = self.endpoints.iter_mut().filter(|(_, each)| each.is_ready && each.open_calls < most);
        let (address, endpoint) =
            with_room.min_by_key(|(_, each)| (each.is_resting(now), each.open_calls, each.last_call))?;
        self.calls += 1;
        (endpoint.open_calls, endpoint.last_call) = (endpoint.open_calls + 1, self.calls);
        Some(*address)
    }

    pub fn end_call(&mut self, address: SocketAddr, succeeded: bool, now: Instant) {
        let Some(endpoint) = self.endpoints.get_mut(&address) else { return };
        endpoint.open_calls -= 1;
        endpoint.failures = if succeeded { 0 } else { endpoint.failures.saturating_add(1) };
        let rest = |earlier: u32| FIRST_REST.saturating_mul(2u32.saturating_pow(earlier)).min(LONGEST_REST);
        endpoint.rests_until = endpoint.failures.checked_sub(FAILURES_TO_REST).map(|earlier| now + rest(earlier));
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
