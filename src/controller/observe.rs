//! Gathers from the caches all that a plan for one workload depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{Resource, ResourceExt};

use super::caches::{self, Watched, Workload};
use super::functions::Verdict;
use super::plan::has_no_endpoints;
use super::pod_reader::Reading;
use super::reconcile::Context;
use crate::api::names;
use crate::assignment::{Assignments, Peer};
use crate::queue::QueueAddress;
use crate::report::Report;

pub struct Observed {
    pub workload: Workload,
    /// The bindings whose spec asks for this workload, oldest first.
    pub bindings: Vec<ObservedBinding>,
    /// The bindings that have run in this workload, and now ask for another.
    pub departing: Vec<Departing>,
    /// What was last written for the pods.
    pub stored: Option<Assignments>,
    pub deployment: Option<Arc<Deployment>>,
    pub has_role_binding: bool,
    pub has_budget: bool,
    /// The workload's pods, oldest first, including those that are draining.
    pub pods: Vec<ObservedPod>,
}

pub struct ObservedBinding {
    pub watched: Arc<Watched>,
    pub service: Option<Arc<Service>>,
    pub has_no_endpoints: bool,
    /// Another binding of the same queue, if this one has filters.
    pub other_reader: Option<String>,
    /// If it has limits, the pods of other workloads that may still be running it.
    pub leaving: Vec<Peer>,
    /// What has become of `target.scale`. It is absent while that has yet to be worked out.
    pub scaling: Option<Verdict>,
}

pub struct Departing {
    pub watched: Arc<Watched>,
    /// Whether a pod of its new workload has taken it on.
    pub has_arrived: bool,
}

pub struct ObservedPod {
    pub pod: Arc<Pod>,
    /// The pod's last report, once the pod runs and has been read.
    pub reading: Option<Reading>,
}

impl ObservedPod {
    pub fn is_draining(&self) -> bool {
        self.pod.metadata.deletion_timestamp.is_some()
    }

    pub fn peer(&self) -> Peer {
        let ip = self.pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
        Peer { name: self.pod.name_any(), ip }
    }

    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.reading.iter().flatten().flat_map(|reports| &reports.bindings)
    }

    /// That of the binding's current poller.
    pub fn report(&self, binding: &str) -> Option<&Report> {
        self.reports().find(|report| report.name == binding && !report.is_leaving)
    }
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded"))
}

impl Context {
    pub fn observe(&self, workload: &Workload) -> Observed {
        let (caches, Workload { namespace, name }) = (&self.caches, workload);
        let mut bindings = caches.bindings.find(&workload.key(), usize::MAX);
        bindings.retain(|binding| binding.meta().deletion_timestamp.is_none());
        bindings.sort_by_key(|binding| binding.creation_timestamp());
        let stored = caches.config_maps.get(namespace, name).and_then(|config_map| caches::assignments(&config_map));
        let deployment = caches.deployments.get(namespace, name);
        Observed {
            workload: workload.clone(),
            bindings: bindings.into_iter().map(|binding| self.observe_binding(binding, workload)).collect(),
            departing: self.departing(workload, stored.as_ref(), deployment.as_deref()),
            stored,
            deployment,
            has_role_binding: caches.role_bindings.get(namespace, name).is_some(),
            has_budget: caches.budgets.get(namespace, name).is_some(),
            pods: self.pods(&workload.key()),
        }
    }

    fn observe_binding(&self, watched: Arc<Watched>, workload: &Workload) -> ObservedBinding {
        let spec = watched.0.as_ref().ok().map(|binding| &binding.spec);
        let wanted = spec.and_then(|spec| spec.target.service.as_ref());
        let service = wanted.and_then(|wanted| self.caches.services.get(&workload.namespace, &wanted.name));
        let slices =
            |service: &Service| self.caches.slices.find(&caches::key(service, &service.name_any()), usize::MAX);
        let has_limits = spec.is_some_and(|spec| spec.limits.is_some());
        let leaving = if has_limits { self.pods_elsewhere(&watched, workload) } else { Vec::new() };
        ObservedBinding {
            has_no_endpoints: service.as_ref().is_some_and(|service| has_no_endpoints(service, &slices(service))),
            service,
            other_reader: self.other_reader(&watched),
            leaving: leaving.iter().map(ObservedPod::peer).collect(),
            scaling: self.scaling(&watched),
            watched,
        }
    }

    /// Status goes on naming a function until that has been let go, so that a new leader still knows to wake it.
    fn scaling(&self, watched: &Watched) -> Option<Verdict> {
        let verdict = |function| self.functions.verdict(function, &watched.name_any());
        let [asked, shown] = &caches::functions(watched);
        if let Some(former) = shown.as_ref().filter(|_| shown != asked)
            && verdict(former)?.status.is_some()
        {
            return None;
        }
        asked.as_ref().map_or(Some(Verdict::default()), verdict)
    }

    pub fn pods(&self, key: &str) -> Vec<ObservedPod> {
        let mut pods = self.caches.pods.find(key, usize::MAX);
        pods.retain(|pod| !has_ended(pod));
        // Times are in whole seconds, and of two pods of the same second, one that is draining came first.
        pods.sort_by_key(|pod| (pod.creation_timestamp(), pod.metadata.deletion_timestamp.is_none()));
        let readings = self.readings.lock();
        pods.into_iter()
            .map(|pod| ObservedPod { reading: pod.uid().and_then(|uid| readings.get(&uid).cloned()), pod })
            .collect()
    }

    /// The names of the workloads whose pods have been told to run a binding.
    fn assigned_to(&self, binding: &Watched) -> BTreeSet<String> {
        let config_maps = self.caches.config_maps.find(&caches::key(binding, &binding.name_any()), usize::MAX);
        config_maps.iter().map(|config_map| config_map.name_any()).collect()
    }

    /// The pods of other workloads that may still be running a binding.
    pub fn pods_elsewhere(&self, binding: &Watched, workload: &Workload) -> Vec<ObservedPod> {
        let (name, assigned_to) = (binding.name_any(), self.assigned_to(binding));
        let own = Workload { name: names::child_name(&name), ..workload.clone() };
        let mut pods = self.pods(&caches::pools_key(&workload.namespace));
        pods.retain(|pod| {
            let is_assigned = Workload::of_child(&*pod.pod).is_some_and(|pool| assigned_to.contains(&pool.name));
            is_assigned || pod.reports().any(|report| report.name == name)
        });
        pods.extend(self.pods(&own.key()));
        pods.retain(|pod| Workload::of_child(&*pod.pod).as_ref() != Some(workload));
        pods
    }

    fn departing(
        &self,
        workload: &Workload,
        stored: Option<&Assignments>,
        deployment: Option<&Deployment>,
    ) -> Vec<Departing> {
        let assigned = stored.into_iter().flat_map(|stored| &stored.bindings).map(|(name, each)| (name, &each.uid));
        let owners =
            deployment.into_iter().flat_map(ResourceExt::owner_references).map(|owner| (&owner.name, &owner.uid));
        let uids: BTreeMap<_, _> = assigned.chain(owners).collect();
        let bindings = uids.into_iter().filter_map(|(name, uid)| {
            self.caches
                .bindings
                .get(&workload.namespace, name)
                .filter(|binding| binding.meta().uid.as_ref() == Some(uid))
        });
        let moved = bindings.filter(|binding| Workload::of_binding(binding) != *workload);
        moved.map(|watched| Departing { has_arrived: self.has_arrived(&watched), watched }).collect()
    }

    fn has_arrived(&self, binding: &Watched) -> bool {
        let (workload, name) = (Workload::of_binding(binding), binding.name_any());
        // A pod that cannot be read is given the benefit of the doubt, or the binding would run twice for ever.
        let runs_it = |pod: &ObservedPod| pod.report(&name).is_some() || matches!(pod.reading, Some(Err(_)));
        self.assigned_to(binding).contains(&workload.name)
            && self.pods(&workload.key()).iter().any(|pod| !pod.is_draining() && runs_it(pod))
    }

    /// Only a binding with filters deletes what it does not want, so that is the one to be warned.
    fn other_reader(&self, watched: &Watched) -> Option<String> {
        let spec = watched
            .0
            .as_ref()
            .ok()
            .map(|binding| &binding.spec)
            .filter(|spec| !spec.filters.is_empty() && !spec.suspend)?;
        let arn = QueueAddress::parse(&spec.queue).ok()?.arn();
        let mut readers = self.all_bindings.iter().flat_map(|cache| cache.find(&arn, 2));
        let other = readers.find(|other| other.meta().uid != watched.meta().uid)?;
        // Another namespace's names are not for this one's users to see.
        let is_neighbour = other.meta().namespace == watched.meta().namespace;
        Some(if is_neighbour { other.name_any() } else { "of another namespace".into() })
    }
}
