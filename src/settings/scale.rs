//! Validation of `spec.target.scale`.

use std::time::Duration;

use crate::api::QueueBindingSpec;
use crate::api::field::{Invalid, duration, number, object_name};
use crate::scaling::function::Bounds;

#[derive(Clone, Debug)]
pub struct Scale {
    pub deployment: String,
    pub bounds: Bounds,
    pub calls_per_pod: usize,
}

impl Scale {
    pub fn check(spec: &QueueBindingSpec) -> Result<Option<Self>, Invalid> {
        let Some(scale) = &spec.target.scale else { return Ok(None) };
        if spec.target.service.is_none() {
            return Err(Invalid::new("target.scale", "needs target.service"));
        }
        object_name("target.scale.deployment", &scale.deployment)?;
        let bounds = Bounds {
            min_replicas: number("target.scale.minReplicas", scale.min_replicas, 0..=10_000)?,
            max_replicas: number("target.scale.maxReplicas", scale.max_replicas, scale.min_replicas.max(1)..=10_000)?,
            idle_after: duration("target.scale.idleAfter", &scale.idle_after, Duration::from_hours(24))?,
        };
        if bounds.idle_after < Duration::from_secs(1) {
            return Err(Invalid::new("target.scale.idleAfter", "must be from 1s to 24h"));
        }
        let per_endpoint = spec.limits.and_then(|limits| limits.concurrency_per_endpoint);
        // A pod never gets more calls than its limit, whatever it could work on.
        let Some(calls) = scale.calls_per_pod.into_iter().chain(per_endpoint).min() else {
            let problem = "say how many calls one pod works on at once, here or in limits.concurrencyPerEndpoint";
            return Err(Invalid::new("target.scale.callsPerPod", problem));
        };
        let calls_per_pod = number("target.scale.callsPerPod", calls, 1..=i32::MAX)? as usize;
        Ok(Some(Self { deployment: scale.deployment.clone(), bounds, calls_per_pod }))
    }
}
