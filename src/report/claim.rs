//! The part of a binding's `limits` that one poller may be using, so that another can use the rest.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// What a pod serves at `/claims`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Claims {
    /// Tells this pod from a later one that has been given its address.
    pub pod: String,
    pub bindings: BTreeMap<String, Claim>,
}

/// Once a poller drains, its calls only ever fall, so an old reading of them is still safe to go by.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// It is not draining, and so may want everything at any moment.
    pub is_active: bool,
    /// The most calls that it may have open.
    pub calls: usize,
    /// The most calls on each of the function's pods. If it is absent, the calls may be on any of them.
    pub endpoints: Option<BTreeMap<SocketAddr, usize>>,
    /// Whether it has calls to start. `messagesPerSecond` is then all its own.
    pub is_sending: bool,
}

impl Claim {
    pub const NONE: Self = Self { is_active: false, calls: 0, endpoints: Some(BTreeMap::new()), is_sending: false };
    pub const ALL: Self = Self { is_active: true, calls: usize::MAX, endpoints: None, is_sending: true };

    pub fn plus(self, other: Self) -> Self {
        let endpoints = self.endpoints.zip(other.endpoints).map(|(mut sums, more)| {
            for (address, calls) in more {
                let sum = sums.entry(address).or_default();
                *sum = sum.saturating_add(calls);
            }
            sums
        });
        Self {
            is_active: self.is_active || other.is_active,
            calls: self.calls.saturating_add(other.calls),
            endpoints,
            is_sending: self.is_sending || other.is_sending,
        }
    }

    /// The most calls that it may have open on one of the function's pods.
    pub fn calls_on(&self, address: SocketAddr) -> usize {
        self.endpoints.as_ref().map_or(self.calls, |calls| calls.get(&address).copied().unwrap_or_default())
    }
}

impl Default for Claim {
    fn default() -> Self {
        Self::NONE
    }
}
