//! Scales the Deployments that bindings name in `target.scale`. The unit of work is one such *function*.
//!
//! A pass observes, plans and applies, as for a workload. What it concludes goes to the workloads of the
//! function's bindings, which write it into status and tell the pollers which pods are about to go.

mod observe;
mod plan;
mod removal;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, timeout};
use tracing::warn;

use self::observe::ObservedFunction;
use self::plan::Plan;
use super::API_DEADLINE;
use super::apply::Error;
use super::caches::Workload;
use super::plan::{Now, RECHECK};
use super::reconcile::Context;
use crate::api::names::{DELETION_COST_ANNOTATION, MANAGER};
use crate::api::status::FunctionStatus;
use crate::assignment::Retiring;
use crate::report::{Problem, Reason};
use crate::scaling::function::FunctionScaler;

/// Time alone can call for fewer pods.
const WHILE_RUNNING: Duration = Duration::from_secs(2);

/// How long to wait for the cache to show our own write.
const ECHO_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Function {
    pub namespace: String,
    pub deployment: String,
}

impl Function {
    /// Finds its bindings, and whatever else scales it.
    pub fn key(&self) -> String {
        format!("function {}/{}", self.namespace, self.deployment)
    }
}

/// What has become of one binding's `scale`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// The function's status. It is absent if the binding does not scale the function, or no longer does.
    pub status: Option<FunctionStatus>,
    pub problem: Option<Problem>,
    pub retiring: Option<Retiring>,
}

#[derive(Default)]
pub struct Functions {
    memos: Mutex<HashMap<Function, Memo>>,
    /// The verdicts for each function, by binding name.
    verdicts: Mutex<HashMap<Function, BTreeMap<String, Verdict>>>,
}

impl Functions {
    /// The verdict on a binding, once a pass over the function has included it.
    pub fn verdict(&self, function: &Function, binding: &str) -> Option<Verdict> {
        self.verdicts.lock().get(function)?.get(binding).cloned()
    }
}

#[derive(Default)]
struct Memo {
    /// The scaler, for as long as the controller scales the function.
    scaler: Option<FunctionScaler>,
    /// The version of the Deployment that we have last overwritten, and when.
    overwritten: Option<(Option<String>, Instant)>,
}

impl Context {
    /// Gives the time after which the function needs another pass, unless no binding names it.
    pub async fn scale(&self, function: &Function) -> Option<Duration> {
        let mut memo = self.functions.memos.lock().remove(function).unwrap_or_default();
        let observed = self.observe_function(function);
        let again_after = match self.scale_once(function, &observed, &mut memo).await {
            Ok(()) if observed.bindings.is_empty() && memo.scaler.is_none() => {
                self.functions.verdicts.lock().remove(function);
                return None;
            }
            Ok(()) if observed.replicas() == 0 => RECHECK,
            Ok(()) => WHILE_RUNNING,
            Err(error) => {
                let Function { namespace, deployment } = function;
                warn!(namespace, deployment, %error, "cannot scale; will retry");
                let problem = Problem::new(Reason::ScaleRefused, format!("cannot scale {deployment}: {error}"));
                let mut verdicts = self.functions.verdicts.lock().get(function).cloned().unwrap_or_default();
                for binding in observed.bindings.iter().filter(|binding| binding.scale.is_some()) {
                    verdicts.entry(binding.watched.name_any()).or_default().problem = Some(problem.clone());
                }
                self.pass_on(function, &observed, verdicts);
                WHILE_RUNNING
            }
        };
        self.functions.memos.lock().insert(function.clone(), memo);
        Some(again_after)
    }

    async fn scale_once(&self, function: &Function, observed: &ObservedFunction, memo: &mut Memo) -> Result<(), Error> {
        let version = observed.deployment.as_ref().and_then(|deployment| deployment.resource_version());
        if memo.overwritten.as_ref().is_some_and(|(old, at)| *old == version && at.elapsed() < ECHO_DEADLINE) {
            return Ok(());
        }
        let now = Now { wall: Timestamp::now(), steady: Instant::now() };
        let plan = match plan::plan(observed, None, &mut memo.scaler, now) {
            Some(plan) => plan,
            None => {
                let pods = self.list_pods(observed).await?;
                plan::plan(observed, Some(&pods), &mut memo.scaler, now).unwrap_or_default()
            }
        };
        let Plan { costs, replicas, verdicts, is_scaled } = plan;
        for (pod, cost) in &costs {
            self.set_deletion_cost(function, pod, *cost).await?;
        }
        if let Some((replicas, _)) = replicas {
            self.set_replicas(function, replicas).await?;
            memo.overwritten = Some((version, Instant::now()));
            memo.scaler.iter_mut().for_each(|scaler| scaler.scaled_to(replicas, Instant::now()));
        }
        memo.scaler.take_if(|_| !is_scaled);
        self.pass_on(function, observed, verdicts);
        if let Some((replicas, why)) = replicas {
            let message = format!("scaled {} from {} to {replicas}: {why}", function.deployment, observed.replicas());
            for binding in &observed.bindings {
                self.announce(&binding.watched, "FunctionScaled", &message, false).await;
            }
        }
        Ok(())
    }

    fn pass_on(&self, function: &Function, observed: &ObservedFunction, verdicts: BTreeMap<String, Verdict>) {
        if self.functions.verdicts.lock().insert(function.clone(), verdicts.clone()) != Some(verdicts) {
            observed.bindings.iter().for_each(|binding| self.workloads.request(Workload::of_binding(&binding.watched)));
        }
    }

    async fn set_replicas(&self, function: &Function, replicas: u32) -> Result<(), Error> {
        let api = Api::<Deployment>::namespaced(self.client.clone(), &function.namespace);
        let parameters = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        self.metrics.writes.with_label_values(&["Scale"]).inc();
        timeout(API_DEADLINE, api.patch_scale(&function.deployment, &parameters, &patch)).await??;
        Ok(())
    }

    async fn set_deletion_cost(&self, function: &Function, pod: &str, cost: i32) -> Result<(), Error> {
        let api = Api::<Pod>::namespaced(self.client.clone(), &function.namespace);
        let patch = Patch::Merge(json!({"metadata": {"annotations": {DELETION_COST_ANNOTATION: cost.to_string()}}}));
        self.metrics.writes.with_label_values(&["Pod"]).inc();
        match timeout(API_DEADLINE, api.patch_metadata(pod, &PatchParams::default(), &patch)).await? {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            patched => Ok(patched.map(drop)?),
        }
    }
}
