//! Works out a binding's status from what was observed. Conditions follow kstatus.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::api::names::REVISION_ANNOTATION;
use crate::api::status::QueueBindingStatus;
use crate::controller::functions::Verdict;
use crate::controller::observe::ObservedPod;
use crate::report::{ADMIN_PORT, Problem, Reason, Report};

/// A poller pod that is not being deleted, as one binding sees it.
pub struct PodView<'a> {
    name: String,
    revision: Option<&'a str>,
    cannot_start: Option<String>,
    /// Absent until the pod runs and has been read. A pod that has yet to hear of the binding has no report for it.
    reading: Option<Result<Option<&'a Report>, &'a str>>,
}

impl<'a> PodView<'a> {
    pub fn all(pods: &'a [ObservedPod], binding: &str) -> Vec<Self> {
        let view = |observed: &'a ObservedPod| Self {
            name: observed.pod.name_any(),
            revision: observed.pod.annotations().get(REVISION_ANNOTATION).map(String::as_str),
            cannot_start: why_not_started(&observed.pod),
            reading: observed
                .reading
                .as_ref()
                .map(|reading| reading.as_ref().map(|_| observed.report(binding)).map_err(String::as_str)),
        };
        pods.iter().filter(|pod| !pod.is_draining()).map(view).collect()
    }

    fn report(&self) -> Option<&'a Report> {
        self.reading?.ok()?
    }

    /// Whether it is of an earlier template, or is known to run another assignment.
    fn is_outdated(&self, rollout: &Rollout) -> bool {
        let runs_another = |report: Option<&Report>| report.is_none_or(|report| report.version != rollout.version);
        self.revision != Some(&rollout.revision) || self.reading.is_some_and(|reading| reading.is_ok_and(runs_another))
    }
}

/// The children as applied for the current spec.
pub struct Rollout {
    pub revision: String,
    pub version: String,
    pub replicas: u32,
    pub is_suspended: bool,
    pub has_no_endpoints: bool,
    pub service_account_name: String,
    /// Why the target's Service cannot be called.
    pub target_problem: Option<Problem>,
    pub scaling: Verdict,
    pub shared_queue: Option<Problem>,
    /// Why the Deployment cannot create pods.
    pub pods_refused: Option<String>,
}

impl Rollout {
    fn scaling_problem(&self, reason: Reason) -> Option<Problem> {
        self.scaling.problem.clone().filter(|problem| problem.reason == reason)
    }
}

pub fn why_no_pods(deployment: &Deployment) -> Option<String> {
    let mut conditions = deployment.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True")?.message.clone()
}

pub fn why_not_started(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unschedulable =
        status.conditions.iter().flatten().find(|condition| condition.reason.as_deref() == Some("Unschedulable"));
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let waiting = containers.flatten().filter_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason =
            waiting.reason.as_deref().filter(|reason| !matches!(*reason, "ContainerCreating" | "PodInitializing"))?;
        Some(format!("{reason}: {}", waiting.message.as_deref().unwrap_or_default()))
    });
    unschedulable.and_then(|condition| condition.message.clone()).into_iter().chain(waiting).next()
}

/// `rollout` is an error when the spec could not be applied; what ran before then runs on.
pub fn status(
    generation: Option<i64>,
    rollout: Result<&Rollout, &Problem>,
    pods: &[PodView],
    previous: &QueueBindingStatus,
    now: Timestamp,
) -> QueueBindingStatus {
    let reports = || pods.iter().filter_map(PodView::report);
    let condition = |kind: &str, status: &str, problem: &Problem| {
        let unchanged = previous.conditions.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: problem.reason.to_string(),
            message: problem.message.clone(),
            observed_generation: generation,
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    let (ready, cause) = rollout.map_or_else(|stall| ("False", stall.clone()), |rollout| readiness(rollout, pods));
    let degraded = (rollout.ok().and_then(|rollout| rollout.shared_queue.clone()))
        .or_else(|| rollout.ok()?.scaling_problem(Reason::FunctionCannotStart))
        .or_else(|| reports().find_map(|report| report.degraded.clone()))
        .or_else(|| cannot_start(pods.iter()).filter(|_| ready == "True"));
    // Ready's reason is the one that `kubectl get` shows, so it names whatever is wrong.
    let cause = degraded.clone().filter(|_| cause.reason == Reason::Polling).unwrap_or(cause);
    let mut conditions = vec![condition("Ready", ready, &cause)];
    if rollout.is_err() {
        conditions.push(condition("Stalled", "True", &cause));
    } else if ready != "True" {
        // To kstatus, a resource with neither condition has arrived, whatever Ready says.
        conditions.push(condition("Reconciling", "True", &cause));
    }
    conditions.push(match degraded {
        Some(problem) => condition("Degraded", "True", &problem),
        None => condition("Degraded", "False", &Problem::new(Reason::Polling, "no calls are failing")),
    });

    let any_read = reports().next().is_some();
    // Tools that follow kstatus look at Stalled only for a generation that is observed.
    let is_observed = rollout.ok().is_none_or(|rollout| any_read && !pods.iter().any(|pod| pod.is_outdated(rollout)));
    QueueBindingStatus {
        observed_generation: if is_observed { generation } else { previous.observed_generation },
        conditions,
        service_account_name: rollout
            .map_or(previous.service_account_name.clone(), |new| Some(new.service_account_name.clone())),
        replicas: rollout.map_or(previous.replicas, |new| new.replicas.try_into().ok()),
        pollers: any_read.then(|| reports().map(|report| i64::from(report.pollers)).sum()),
        // Every pod sees the same queue, so its depth is not summed.
        backlog: reports().filter_map(|report| report.backlog?.try_into().ok()).min(),
        limited_by: reports().filter_map(|report| report.limited_by).min(),
        events_per_second: any_read
            .then(|| reports().map(|report| report.events_per_second).sum::<f64>().round() as i64),
        function: None,
    }
}

fn readiness(rollout: &Rollout, pods: &[PodView]) -> (&'static str, Problem) {
    let current = || pods.iter().filter(|pod| !pod.is_outdated(rollout));
    let reports = || current().filter_map(PodView::report);
    let failure =
        reports().filter_map(|report| report.not_ready.clone()).find(|problem| problem.reason != Reason::Starting);
    if let Some(problem) =
        rollout.target_problem.clone().or(failure).or_else(|| rollout.scaling_problem(Reason::ScaleRefused))
    {
        return ("False", problem);
    }
    if let Some((name, cause)) = current().find_map(|pod| Some((&pod.name, pod.reading?.err()?))) {
        let message = format!(
            "the controller cannot read pod {name}, though messages may be flowing; let it reach port {ADMIN_PORT} \
             of the pod. Cause: {cause}"
        );
        return ("Unknown", Problem::new(Reason::PodsUnreadable, message));
    }
    let is_polling = reports().any(|report| report.not_ready.is_none());
    let is_replacing = current().count() < pods.len();
    if is_polling && !is_replacing && rollout.is_suspended {
        return ("True", Problem::new(Reason::Suspended, "nothing is received until spec.suspend is false"));
    }
    // Waking and sleeping are part of normal life for a function that we scale.
    if is_polling && !is_replacing && rollout.has_no_endpoints && rollout.scaling.status.is_none() {
        let message = "the Service has no ready pod; messages wait until it is scaled up or its pods are ready";
        return ("True", Problem::new(Reason::NoEndpoints, message));
    }
    if is_polling && !is_replacing {
        return ("True", Problem::new(Reason::Polling, "the queue answers and the target resolves"));
    }
    let refused = rollout.pods_refused.as_ref().map(|cause| {
        Problem::new(Reason::PodsCannotStart, format!("pods cannot be created; remove the cause: {cause}"))
    });
    match refused.or_else(|| cannot_start(current())) {
        Some(problem) => ("False", problem),
        None if is_replacing => {
            ("Unknown", Problem::new(Reason::RollingOut, "the new settings are on their way to the pods"))
        }
        None => ("Unknown", Problem::new(Reason::Starting, "waiting for a pod's first answer from the queue")),
    }
}

fn cannot_start<'a>(mut pods: impl Iterator<Item = &'a PodView<'a>>) -> Option<Problem> {
    let (name, cause) = pods.find_map(|pod| Some((&pod.name, pod.cannot_start.as_ref()?)))?;
    Some(Problem::new(
        Reason::PodsCannotStart,
        format!("pod {name} cannot start; see `kubectl describe pod`. Cause: {cause}"),
    ))
}

/// Whether the two differ in more than figures and wording, which can wait.
pub fn is_news(old: &QueueBindingStatus, new: &QueueBindingStatus) -> bool {
    let gist = |status: &QueueBindingStatus| {
        let conditions = status
            .conditions
            .iter()
            .map(|each| (each.type_.clone(), each.status.clone(), each.reason.clone(), each.observed_generation));
        let function = status.function.as_ref().map(|function| (function.deployment.clone(), function.replicas));
        (status.observed_generation, function, conditions.collect::<std::collections::BTreeSet<_>>())
    };
    gist(old) != gist(new)
}

/// The conditions with a reason that is new and worth an Event, and whether each is a warning.
pub fn announcements<'a>(old: &QueueBindingStatus, new: &'a QueueBindingStatus) -> Vec<(&'a Condition, bool)> {
    let shown = |status: &'_ QueueBindingStatus, condition: &Condition| match &*condition.type_ {
        "Ready" => condition.status != "Unknown" || condition.reason == Reason::PodsUnreadable.to_string(),
        "Degraded" => {
            condition.status == "True"
                && status.condition("Ready").is_some_and(|ready| ready.reason != condition.reason)
        }
        _ => false,
    };
    let is_known = |new: &Condition| old.conditions.iter().any(|each| shown(old, each) && each.reason == new.reason);
    let is_calm = |condition: &Condition| {
        [Reason::Polling, Reason::Suspended, Reason::NoEndpoints]
            .iter()
            .any(|calm| calm.to_string() == condition.reason)
    };
    let news = new.conditions.iter().filter(|each| shown(new, each) && !is_known(each));
    news.map(|condition| (condition, !is_calm(condition))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Reading = Result<Option<&'static Report>, &'static str>;

    fn pod(revision: &'static str, reading: Option<Reading>) -> PodView<'static> {
        PodView { name: "pod".into(), revision: Some(revision), cannot_start: None, reading }
    }

    fn running(version: &str, not_ready: Option<Reason>) -> Option<Reading> {
        let not_ready = not_ready.map(|reason| Problem::new(reason, "text"));
        let report = Report { version: version.into(), not_ready, pollers: 2, backlog: Some(7), ..Report::default() };
        Some(Ok(Some(Box::leak(report.into()))))
    }

    fn reporting(not_ready: Option<Reason>) -> Option<Reading> {
        running("new", not_ready)
    }

    fn status_of(pods: &[PodView], previous: &QueueBindingStatus, second: i64) -> QueueBindingStatus {
        let rollout = Rollout {
            revision: "new".into(),
            version: "new".into(),
            replicas: 1,
            scaling: Verdict::default(),
            shared_queue: None,
            is_suspended: false,
            has_no_endpoints: false,
            service_account_name: "account".into(),
            target_problem: None,
            pods_refused: None,
        };
        status(Some(3), Ok(&rollout), pods, previous, Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn a_generation_is_observed_only_once_every_pod_that_can_be_read_runs_it() {
        let previous = QueueBindingStatus { observed_generation: Some(2), ..QueueBindingStatus::default() };
        for (pods, expected) in [
            (vec![], 2),
            (vec![pod("new", reporting(None)), pod("new", running("old", None))], 2),
            (vec![pod("new", reporting(None)), pod("new", Some(Ok(None)))], 2),
            (vec![pod("new", reporting(None)), pod("old", reporting(None))], 2),
            (vec![pod("new", reporting(Some(Reason::AccessDenied))), pod("new", None)], 3),
        ] {
            assert_eq!(status_of(&pods, &previous, 0).observed_generation, Some(expected));
        }
    }

    #[test]
    fn a_reason_or_a_limit_of_a_later_release_leaves_the_rest_of_a_report() {
        let text = r#"{"version": "new", "pollers": 2, "limitedBy": "Novel", "degraded": {"reason": "Novel", "message": "why"}}"#;
        let report: &Report = Box::leak(serde_json::from_str(text).unwrap());
        let status = status_of(&[pod("new", Some(Ok(Some(report))))], &QueueBindingStatus::default(), 0);
        let Condition { status: ready, reason, message, .. } = &status.conditions[0];
        assert_eq!((status.pollers, format!("{ready} {reason} {message}")), (Some(2), "True Other why".into()));
    }

    #[test]
    fn only_a_current_pod_that_the_queue_has_answered_makes_a_binding_ready() {
        let stuck = PodView { cannot_start: Some("ImagePullBackOff".into()), ..pod("new", None) };
        for (pods, expected) in [
            (vec![], "Unknown Starting"),
            (vec![pod("new", reporting(Some(Reason::Starting)))], "Unknown Starting"),
            (vec![pod("new", reporting(None)), pod("new", None)], "True Polling"),
            (vec![pod("old", reporting(None)), pod("new", None)], "Unknown RollingOut"),
            (vec![pod("old", reporting(None)), stuck], "False PodsCannotStart"),
            (
                vec![pod("new", reporting(None)), pod("new", reporting(Some(Reason::AccessDenied)))],
                "False AccessDenied",
            ),
            (vec![pod("new", reporting(None)), pod("new", Some(Err("timeout")))], "Unknown PodsUnreadable"),
        ] {
            let ready = &status_of(&pods, &QueueBindingStatus::default(), 0).conditions[0];
            assert_eq!(format!("{} {}", ready.status, ready.reason), expected);
        }
    }

    #[test]
    fn pollers_are_summed_the_backlog_is_not_and_time_alone_changes_nothing() {
        let pods = [pod("new", reporting(None)), pod("new", reporting(None))];
        let first = status_of(&pods, &QueueBindingStatus::default(), 0);
        assert_eq!((first.pollers, first.backlog), (Some(4), Some(7)));
        assert_eq!(status_of(&pods, &first, 60), first);
    }
}
