//! Works out, from what was observed of one function, what to write. It does no I/O and reads no clock.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::Verdict;
use super::observe::{ObservedFunction, ScalingBinding};
use super::removal::{self, Removal, is_alive, is_ready};
use crate::api::status::FunctionStatus;
use crate::controller::plan::Now;
use crate::controller::plan::status::{why_no_pods, why_not_started};
use crate::report::{Problem, Reason, SizedBy};
use crate::scaling::function::{Bounds, Decision, FunctionScaler, Pods};

/// A pod that has a node and is still not ready after this long is stuck, and holds up no other.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, Default)]
pub struct Plan {
    /// Deletion costs to set, by pod name.
    pub costs: Vec<(String, i32)>,
    /// The size to give the Deployment if it has another, and why.
    pub replicas: Option<(u32, &'static str)>,
    pub verdicts: BTreeMap<String, Verdict>,
    /// Whether any binding scales the function.
    pub is_scaled: bool,
}

/// Gives nothing if the plan depends on the function's pods, and `pods` is absent.
pub fn plan(
    observed: &ObservedFunction,
    pods: Option<&[Pod]>,
    scaler: &mut Option<FunctionScaler>,
    now: Now,
) -> Option<Plan> {
    let (mut plan, mut scaling) = (Plan::default(), Vec::new());
    for binding in &observed.bindings {
        let problem = binding.scale.as_ref().and_then(|_| refusal(observed, binding.service.as_deref()));
        scaling.extend(binding.scale.as_ref().filter(|_| problem.is_none()).map(|scale| (binding, scale.bounds)));
        plan.verdicts.insert(binding.watched.name_any(), Verdict { problem, ..Verdict::default() });
    }
    let Some(deployment) = observed.deployment.as_deref() else { return Some(plan) };
    let Some(bounds) = scaling.iter().map(|(_, bounds)| *bounds).reduce(Bounds::largest) else {
        let was_scaled = scaler.is_some() || observed.bindings.iter().any(|binding| binding.has_scaled(&observed.name));
        plan.replicas = (was_scaled && observed.replicas() == 0).then_some((1, "it is no longer scaled from zero"));
        return Some(plan);
    };
    let bindings: Vec<_> = scaling.into_iter().map(|(binding, _)| binding).collect();

    let (asked_for, ready) = (observed.replicas(), ready_replicas(deployment));
    let are_starting = ready < asked_for && are_starting(pods?, asked_for, now.wall);
    let readings: Vec<_> = bindings.iter().map(|binding| binding.reading.clone()).collect();
    let scaler = scaler.get_or_insert_with(|| FunctionScaler::new(now.steady));
    let mut decision = scaler.decide(bounds, Pods { asked_for, ready, are_starting }, &readings, now.steady);
    let mut retiring = None;
    let is_shrinking = deployment.status.as_ref().and_then(|status| status.replicas) > Some(asked_for as i32);
    if decision.replicas < asked_for || (decision.replicas == asked_for && is_shrinking && !is_rolling_out(deployment))
    {
        let removal = remove_pods(deployment, pods?, &bindings, decision, now.wall);
        if removal.replicas.min(asked_for) > decision.replicas {
            decision = Decision { replicas: removal.replicas.min(asked_for), sized_by: SizedBy::BusyPods };
        }
        (plan.costs, retiring) = (removal.costs, removal.retiring);
    }

    let Decision { replicas, sized_by } = decision;
    plan.replicas = (replicas != asked_for).then_some((replicas, sized_by.explanation()));
    let status = FunctionStatus {
        deployment: observed.name.clone(),
        replicas: replicas as i32,
        ready_replicas: ready as i32,
        sized_by,
        message: sized_by.explanation().into(),
    };
    let problem = cannot_start(deployment, pods.unwrap_or_default()).filter(|_| ready < asked_for);
    let verdict = Verdict { status: Some(status), problem, retiring };
    plan.verdicts.extend(bindings.iter().map(|binding| (binding.watched.name_any(), verdict.clone())));
    Some(Plan { is_scaled: true, ..plan })
}

impl ScalingBinding {
    fn has_scaled(&self, deployment: &str) -> bool {
        let status = self.watched.0.as_ref().ok().and_then(|binding| binding.status.as_ref()?.function.as_ref());
        status.is_some_and(|status| status.deployment == deployment)
    }
}

fn refusal(observed: &ObservedFunction, service: Option<&Service>) -> Option<Problem> {
    let name = &observed.name;
    let refuse = |message: String| Some(Problem::new(Reason::ScaleRefused, message));
    let Some(deployment) = &observed.deployment else {
        return refuse(format!(
            "Deployment {name} does not exist in this namespace; create it, or correct target.scale"
        ));
    };
    if let Some(rival) = &observed.rival {
        return refuse(format!("{rival} also scales Deployment {name}; delete it, or remove target.scale"));
    }
    // A Service that is missing has a reason of its own, and may only be being replaced.
    let service = service?;
    let labels = deployment.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref()?.labels.as_ref());
    let selector = service.spec.as_ref().and_then(|spec| spec.selector.clone()).unwrap_or_default();
    if selector.is_empty()
        || selector.iter().any(|(key, value)| labels.and_then(|labels| labels.get(key)) != Some(value))
    {
        let service = service.name_any();
        return refuse(format!(
            "Service {service} does not select the pods of Deployment {name}; correct its selector, or target.scale"
        ));
    }
    None
}

fn ready_replicas(deployment: &Deployment) -> u32 {
    deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default().unsigned_abs()
}

fn is_rolling_out(deployment: &Deployment) -> bool {
    deployment
        .status
        .as_ref()
        .is_some_and(|status| status.updated_replicas.unwrap_or_default() < status.replicas.unwrap_or_default())
}

fn are_starting(pods: &[Pod], asked_for: u32, now: Timestamp) -> bool {
    let is_stuck = |pod: &Pod| {
        let has_node = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
        has_node && pod.creation_timestamp().is_some_and(|created| now.duration_since(created.0) > LONGEST_START)
    };
    let alive = || pods.iter().filter(|pod| is_alive(pod));
    !alive().any(is_ready) || alive().filter(|pod| is_ready(pod) || is_stuck(pod)).count() < asked_for as usize
}

fn remove_pods(
    deployment: &Deployment,
    pods: &[Pod],
    bindings: &[&ScalingBinding],
    wanted: Decision,
    now: Timestamp,
) -> Removal {
    // In a rollout Kubernetes takes pods from each ReplicaSet, whatever they cost.
    let has_work = bindings.iter().flat_map(|binding| &binding.reading.loads).any(|load| load.has_work);
    if is_rolling_out(deployment) && has_work {
        return Removal { replicas: u32::MAX, costs: Vec::new(), retiring: None };
    }
    let uses: Vec<_> = bindings.iter().flat_map(|binding| &binding.pod_uses).collect();
    removal::plan(pods, &uses, wanted.replicas, now)
}

fn cannot_start(deployment: &Deployment, pods: &[Pod]) -> Option<Problem> {
    let of_pod = |pod: &Pod| {
        Some(format!(
            "pod {} cannot start; see `kubectl describe pod`. Cause: {}",
            pod.name_any(),
            why_not_started(pod)?
        ))
    };
    let of_all = why_no_pods(deployment).map(|cause| format!("pods cannot be created; remove the cause: {cause}"));
    let cause = of_all.or_else(|| pods.iter().filter(|pod| is_alive(pod)).find_map(of_pod))?;
    Some(Problem::new(Reason::FunctionCannotStart, format!("the function's {cause}")))
}
