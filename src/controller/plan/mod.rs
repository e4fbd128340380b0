//! Works out, from what was observed of one workload, what to write. It does no I/O and reads no clock.

mod children;
mod members;
mod refresh;
mod service;
pub mod status;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::children::Children;
use self::members::{Admitted, Members};
pub use self::refresh::Refresh;
pub use self::service::has_no_endpoints;
use self::status::Rollout;
pub use self::template::PollerDefaults;
use self::template::Template;
use super::observe::{Observed, ObservedBinding, ObservedPod};
use crate::api::QueueBinding;
use crate::api::names::{self, PROVIDED_ANNOTATION, REVISION_ANNOTATION};
use crate::assignment::{Assignment, Assignments, Provision};
use crate::report::{Problem, Report};
use crate::scaling::Replicas;
use crate::settings::Settings;

/// While assignments are on their way to a pod, or a binding is moving between workloads.
const SOON: Duration = Duration::from_millis(400);

/// For changes that trigger nothing: in who else reads a filtered queue, and idle pods' time to go.
pub const RECHECK: Duration = Duration::from_secs(15);

/// How often a workload is reconciled with no trigger, in case a change was missed.
const RESYNC: Duration = Duration::from_mins(5);

/// One write. A plan has them in the order in which they must be made.
#[derive(Debug)]
pub enum Write {
    Apply(Kind, Value),
    Delete(Kind),
    /// Sets the annotation on the pod of that name.
    Refresh(String, Refresh),
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Kind {
    ConfigMap,
    ServiceAccount,
    RoleBinding,
    Deployment,
    Budget,
}

pub struct Plan {
    pub writes: Vec<Write>,
    /// A rollout for each observed binding, in their order. It is an error if the spec cannot be applied.
    pub rollouts: Vec<Result<Rollout, Problem>>,
    /// The time until the next pass. There is none when the workload has no binding left.
    pub again_after: Option<Duration>,
}

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub wall: Timestamp,
    pub steady: Instant,
}

/// `replicas` remembers recent demand, from one plan to the next.
pub fn plan(observed: &Observed, defaults: &PollerDefaults, replicas: &mut Option<Replicas>, now: Now) -> Plan {
    let Members { assignments, verdicts } = members::members(observed);
    let is_moving =
        !observed.departing.is_empty() || observed.bindings.iter().any(|binding| !binding.leaving.is_empty());
    if assignments.bindings.is_empty() {
        let again_after = if is_moving { Some(SOON) } else { observed.bindings.first().map(|_| RESYNC) };
        let rollouts = verdicts.into_iter().filter_map(Result::err).map(Err).collect();
        return Plan { writes: removals(observed), rollouts, again_after };
    }
    let template = template(observed, &assignments, defaults);
    let (count, may_shrink) = replica_count(observed, &assignments, replicas, now.steady);
    let pods_refused = observed.deployment.as_deref().and_then(status::why_no_pods);
    let make_room = count == 1
        && pods_refused.as_ref().is_some_and(|cause| cause.contains("exceeded quota"))
        && assignments.bindings.values().any(|each| each.spec.suspend || each.spec.limits.is_some());
    let children = Children { workload: &observed.workload, owners: owners(observed, &assignments) };
    let needs_account = assignments.pod_settings.service_account_name.is_none();

    let file = json!(file_for_pods(observed, assignments, &template)).to_string();
    let digest = names::digest(&file);
    let refreshes =
        observed.pods.iter().filter_map(|pod| Some((pod.pod.name_any(), Refresh::next(pod, &digest, now.wall)?)));
    let (due, later): (Vec<_>, Vec<_>) = refreshes.partition(|(_, refresh)| refresh.is_due(now.wall));
    let has_filters = verdicts.iter().flatten().any(|admitted| !admitted.settings.filters.is_empty());
    let again_after = if is_moving || due.len() + later.len() > 0 {
        SOON
    } else if may_shrink || has_filters {
        RECHECK
    } else {
        RESYNC
    };

    // The assignments go first, so that a suspend arrives whatever becomes of the other writes.
    let mut writes = vec![Write::Apply(Kind::ConfigMap, children.config_map(&file))];
    writes.extend(due.into_iter().map(|(pod, refresh)| Write::Refresh(pod, refresh)));
    if needs_account {
        writes.push(Write::Apply(Kind::ServiceAccount, children.service_account()));
    }
    if template.provided.contains(&Provision::Token) || observed.has_role_binding {
        let accounts = endpoint_readers(observed, &template);
        writes.push(Write::Apply(Kind::RoleBinding, children.role_binding(&defaults.endpoints_role, &accounts)));
    }
    writes.push(Write::Apply(Kind::Deployment, children.deployment(&template, count, make_room)));
    if count > 1 || observed.has_budget {
        writes.push(Write::Apply(Kind::Budget, children.budget()));
    }

    let rollout = |binding: &ObservedBinding, Admitted { settings, version, target_problem }| Rollout {
        revision: template.revision.clone(),
        version,
        replicas: count,
        is_suspended: settings.suspend,
        has_no_endpoints: binding.has_no_endpoints,
        service_account_name: template.service_account_name.clone(),
        target_problem,
        scaling: binding.scaling.clone().unwrap_or_default(),
        shared_queue: binding.other_reader.as_deref().map(Problem::shared_queue),
        pods_refused: pods_refused.clone(),
    };
    let rollouts = observed.bindings.iter().zip(verdicts).map(|(binding, verdict)| Ok(rollout(binding, verdict?)));
    Plan { writes, rollouts: rollouts.collect(), again_after: Some(again_after) }
}

/// For a workload with nothing to run. If its bindings were deleted, Kubernetes removes its objects.
/// Its ServiceAccount stays in any case, with whatever annotations users have given it.
fn removals(observed: &Observed) -> Vec<Write> {
    if !observed.departing.is_empty() && observed.departing.iter().all(|binding| binding.has_arrived) {
        [Kind::Budget, Kind::ConfigMap, Kind::Deployment].map(Write::Delete).into()
    } else if observed.has_role_binding && observed.deployment.is_none() && observed.pods.is_empty() {
        vec![Write::Delete(Kind::RoleBinding)]
    } else {
        Vec::new()
    }
}

fn annotation<'a>(observed: &'a Observed, name: &str) -> Option<&'a String> {
    observed.deployment.as_ref()?.annotations().get(name)
}

fn template(observed: &Observed, assignments: &Assignments, defaults: &PollerDefaults) -> Template {
    let render = |provided| Template::new(&observed.workload, &assignments.pod_settings, provided, defaults);
    let needed: BTreeSet<_> = assignments.bindings.values().flat_map(|each| &each.needs).cloned().collect();
    // A pool's pod is not replaced just to take away what a member no longer needs.
    let provided = annotation(observed, PROVIDED_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
    let current =
        provided.filter(|provided| names::is_pool(&observed.workload.name) && needed.is_subset(provided)).map(render);
    current
        .filter(|current| Some(&current.revision) == annotation(observed, REVISION_ANNOTATION))
        .unwrap_or_else(|| render(needed))
}

/// An edit that needs new pods reaches the file only once the Deployment has taken it, so that one which
/// the API server refuses changes nothing.
fn file_for_pods(observed: &Observed, mut assignments: Assignments, template: &Template) -> Assignments {
    let is_pending = annotation(observed, REVISION_ANNOTATION).is_some_and(|revision| *revision != template.revision);
    if let Some(stored) = observed.stored.as_ref().filter(|_| is_pending) {
        assignments.pod_settings = stored.pod_settings.clone();
        assignments.bindings = members::last_assignments(observed);
    }
    for binding in &observed.bindings {
        if let Some(assignment) = assignments.bindings.get_mut(&binding.watched.name_any()) {
            assignment.leaving = binding.leaving.clone();
            assignment.retiring = binding.scaling.as_ref().and_then(|verdict| verdict.retiring.clone());
        }
    }
    if assignments.bindings.values().any(|each| each.spec.limits.is_some()) {
        assignments.pods = observed.pods.iter().map(ObservedPod::peer).collect();
    }
    assignments
}

/// A pool's objects belong to all its members, and so go with the last.
fn owners(observed: &Observed, assignments: &Assignments) -> Vec<OwnerReference> {
    let owner = |(name, assignment): (&String, &Assignment)| OwnerReference {
        api_version: QueueBinding::api_version(&()).into(),
        kind: QueueBinding::kind(&()).into(),
        name: name.clone(),
        uid: assignment.uid.clone(),
        controller: (!names::is_pool(&observed.workload.name)).then_some(true),
        block_owner_deletion: None,
    };
    assignments.bindings.iter().map(owner).collect()
}

/// The ServiceAccounts that may read EndpointSlices. Pods of an earlier template keep the grant for as long as they run.
fn endpoint_readers(observed: &Observed, template: &Template) -> BTreeSet<String> {
    let specs = observed.pods.iter().filter_map(|pod| pod.pod.spec.as_ref());
    let running = specs.filter(|spec| spec.automount_service_account_token == Some(true));
    let wanted = template.provided.contains(&Provision::Token).then(|| template.service_account_name.clone());
    running.filter_map(|spec| spec.service_account_name.clone()).chain(wanted).collect()
}

/// How many pods to have, and whether time alone may lower that.
fn replica_count(
    observed: &Observed,
    assignments: &Assignments,
    memory: &mut Option<Replicas>,
    now: Instant,
) -> (u32, bool) {
    let Some((name, assignment)) = assignments.bindings.first_key_value() else { return (1, false) };
    let current = observed
        .deployment
        .as_ref()
        .and_then(|deployment| deployment.spec.as_ref()?.replicas)
        .unwrap_or(0)
        .unsigned_abs();
    let Ok(settings) = Settings::check(&assignment.spec) else { return (current.max(1), false) };
    let shares = settings.capacity.shares;
    let read = observed.pods.iter().filter(|pod| !pod.is_draining() && pod.reading.is_some());
    let reports: Vec<_> = read.map(|pod| pod.report(name)).collect();
    if settings.suspend {
        // A pod that stops gives back what it holds, which would spend a try.
        let is_idle =
            |report: &Report| report.version == assignment.version && report.held_messages + report.open_receives == 0;
        let count = if reports.iter().all(|report| report.is_some_and(is_idle)) {
            1
        } else {
            current.clamp(1, shares.most_pods)
        };
        return (count, false);
    }
    let demands: Vec<_> = reports.iter().map(|report| report.map(|report| report.demand)).collect();
    // After a restart of the controller, the pods that there are count as just needed.
    let count = memory.get_or_insert_with(|| Replicas::new(current, now)).update(shares, &demands, now);
    (count, count > shares.fewest_pods)
}
