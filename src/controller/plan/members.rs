//! Decides which bindings a workload's pods run, and with which spec.
//!
//! A binding whose spec cannot be applied keeps its last assignment, and only its `suspend` is followed.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use serde_json::json;

use super::service;
use crate::api::QueueBinding;
use crate::api::spec::Routing;
use crate::assignment::{Assignment, Assignments, PodSettings, Provision, ServicePort};
use crate::controller::caches::Watched;
use crate::controller::observe::{Observed, ObservedBinding};
use crate::report::{Problem, Reason};
use crate::settings::{Destination, Settings};

/// A ConfigMap holds 1 MiB, and the rest is for the lists of pods.
const MAX_POOL_BYTES: usize = 800 << 10;

/// A binding whose current spec is assigned.
pub struct Admitted {
    pub settings: Settings,
    pub version: String,
    /// Why the target's Service cannot be called.
    pub target_problem: Option<Problem>,
}

pub struct Members {
    pub assignments: Assignments,
    /// A verdict for each observed binding, in their order.
    pub verdicts: Vec<Result<Admitted, Problem>>,
}

pub fn members(observed: &Observed) -> Members {
    let checked: Vec<_> = observed.bindings.iter().map(|binding| check(&binding.watched)).collect();
    let wishes: Vec<_> = checked.iter().flatten().map(|(_, settings)| &settings.pod).collect();
    let pod_settings = agree(&wishes, observed.stored.as_ref().map(|stored| &stored.pod_settings));
    let account = pod_settings.account_in(&observed.workload.name);

    let mut bindings = last_assignments(observed);
    let size = |assignment: &Assignment| json!(assignment).to_string().len();
    let mut bytes: usize = bindings.values().map(size).sum();
    let mut admit = |observed: &ObservedBinding, binding: &QueueBinding, settings: Settings| {
        if let Some(field) = settings.pod.difference(&pod_settings) {
            return Err(Problem::pool_mismatch(field));
        }
        let last = bindings.get(&binding.name_any());
        let (port, target_problem) = find_port(observed, &settings, last);
        let assignment =
            Assignment::new(binding.uid().unwrap_or_default(), &binding.spec, port, needs(&settings, &account));
        let new_bytes = bytes + size(&assignment) - last.map_or(0, size);
        if new_bytes > MAX_POOL_BYTES && settings.pool.is_some() {
            let message = "spec.pods.pool: the pool is full, with 800 KiB of specs; start another pool";
            return Err(Problem::new(Reason::PoolMismatch, message));
        }
        let version = assignment.version.clone();
        bytes = new_bytes;
        bindings.insert(binding.name_any(), assignment);
        Ok(Admitted { settings, version, target_problem })
    };
    let verdicts = observed
        .bindings
        .iter()
        .zip(checked)
        .map(|(observed, checked)| checked.and_then(|(binding, settings)| admit(observed, binding, settings)));
    let verdicts = verdicts.collect();
    let assignments =
        Assignments { namespace: observed.workload.namespace.clone(), pod_settings, bindings, pods: Vec::new() };
    Members { assignments, verdicts }
}

fn check(watched: &Watched) -> Result<(&QueueBinding, Settings), Problem> {
    let invalid = |error: &dyn std::error::Error| Problem::new(Reason::InvalidSpec, error.to_string());
    let binding = watched.0.as_ref().map_err(|error| invalid(error))?;
    Ok((binding, Settings::check(&binding.spec).map_err(|error| invalid(&error))?))
}

/// The settings in force stay so while any member agrees with them, so that no newcomer can disturb a pool.
/// Otherwise the most common win, and of those the oldest member's.
fn agree(wishes: &[&PodSettings], in_force: Option<&PodSettings>) -> PodSettings {
    let votes = |settings: &PodSettings| wishes.iter().filter(|wish| wish.difference(settings).is_none()).count();
    let in_force = in_force.filter(|settings| wishes.is_empty() || votes(settings) > 0);
    in_force.or_else(|| wishes.iter().copied().rev().max_by_key(|wish| votes(wish))).cloned().unwrap_or_default()
}

/// What was last assigned to the bindings that are still here, with `suspend` as they have it now.
/// One that is moving stays until it has arrived.
pub fn last_assignments(observed: &Observed) -> BTreeMap<String, Assignment> {
    let departing = observed.departing.iter().filter(|binding| !binding.has_arrived).map(|binding| &binding.watched);
    let last = |watched: &Watched| {
        let stored = observed.stored.as_ref()?.bindings.get(&watched.name_any());
        let stored = stored.filter(|stored| watched.meta().uid.as_ref() == Some(&stored.uid))?;
        let suspend = watched.0.as_ref().map_or(stored.spec.suspend, |binding| binding.spec.suspend);
        Some((watched.name_any(), stored.with_suspend(suspend)))
    };
    observed
        .bindings
        .iter()
        .map(|binding| &binding.watched)
        .chain(departing)
        .filter_map(|watched| last(watched))
        .collect()
}

fn find_port(
    observed: &ObservedBinding,
    settings: &Settings,
    last: Option<&Assignment>,
) -> (Option<ServicePort>, Option<Problem>) {
    let Destination::Service(wanted) = &settings.target.destination else { return (None, None) };
    match service::port(wanted, settings.target.routing, observed.service.as_deref()) {
        Ok(port) => (Some(port), None),
        // A Service that is being replaced is no reason to change what the pollers call.
        Err(problem) => {
            let last = last.filter(|last| last.spec.target.service.as_ref() == Some(wanted));
            (last.and_then(|last| last.service_port.clone()), Some(problem))
        }
    }
}

fn needs(settings: &Settings, account: &str) -> BTreeSet<Provision> {
    let token = (settings.target.routing == Routing::Pods).then_some(Provision::Token);
    let keys = settings.mounted_keys().into_iter().map(Provision::Key);
    keys.chain(token).chain([Provision::ServiceAccount(account.into())]).collect()
}
