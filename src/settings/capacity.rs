//! Validation of `spec.scaling`, `spec.limits` and the number of pods.

use crate::api::field::{Invalid, number};
use crate::api::spec::{Pods, QueueBindingSpec, Scaling};
use crate::assignment::memory_limit;
use crate::scaling::{Share, Shares};

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The pollers of the whole binding.
    pub pollers: Share,
    pub shares: Shares,
    pub limits: Limits,
    /// Whether the user has raised the minimum, and so vouches for the function up to it.
    pub has_head_start: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub concurrency: Option<usize>,
    pub concurrency_per_endpoint: Option<usize>,
    pub messages_per_second: Option<usize>,
}

impl Limits {
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

pub fn check(spec: &QueueBindingSpec) -> Result<Capacity, Invalid> {
    let Scaling { minimum_pollers, maximum_pollers, pollers_per_pod } = spec.scaling;
    let pollers = Share {
        floor: number("scaling.minimumPollers", minimum_pollers, 1..=200)?,
        cap: number("scaling.maximumPollers", maximum_pollers, minimum_pollers..=10_000)?,
    };
    let per_pod = number("scaling.pollersPerPod", pollers_per_pod, 1..=10_000)?;
    let given = spec.limits.unwrap_or_default();
    let limit = |field, value: Option<i32>| value.map(|n| Ok(number(field, n, 1..=i32::MAX)? as usize)).transpose();
    let limits = Limits {
        concurrency: limit("limits.concurrency", given.concurrency)?,
        concurrency_per_endpoint: limit("limits.concurrencyPerEndpoint", given.concurrency_per_endpoint)?,
        messages_per_second: limit("limits.messagesPerSecond", given.messages_per_second)?,
    };
    let min_replicas = number("pods.minReplicas", spec.pods.min_replicas, 1..=100)?;
    if limits.any() && min_replicas > 1 {
        let problem = "limits are exact because one pod enforces them; remove minReplicas or the limits";
        return Err(Invalid::new("pods.minReplicas", problem));
    }
    if spec.pods.pool.is_some() && min_replicas > 1 {
        return Err(Invalid::new("pods.minReplicas", "a pool has one pod; remove minReplicas or the pool"));
    }
    let has_one_pod = limits.any() || spec.pods.pool.is_some();
    if min_replicas > pollers.cap {
        return Err(Invalid::new(
            "pods.minReplicas",
            "every pod has a poller; lower it, or raise scaling.maximumPollers",
        ));
    }
    check_resources(&spec.pods)?;
    Ok(Capacity {
        pollers,
        shares: Shares::new(pollers, if has_one_pod { pollers.cap } else { per_pod }, min_replicas),
        limits,
        has_head_start: minimum_pollers > Scaling::default().minimum_pollers,
    })
}

pub fn check_resources(pods: &Pods) -> Result<(), Invalid> {
    match pods.resources.as_ref().and_then(|resources| resources.limits.as_ref()?.get("memory")) {
        Some(quantity) => {
            memory_limit(&quantity.0).map(drop).map_err(|problem| Invalid::new("pods.resources.limits.memory", problem))
        }
        None => Ok(()),
    }
}
