//! The objects that a workload should have, as server-side apply patches.
//!
//! Nothing is copied from a binding's own labels or annotations: GitOps tools would take a child
//! that carried their markers for one of their own.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::template::Template;
use crate::api::names::{MANAGER, POLLER_LABEL, PROVIDED_ANNOTATION, REVISION_ANNOTATION};
use crate::assignment;
use crate::controller::caches::Workload;

pub struct Children<'a> {
    pub workload: &'a Workload,
    pub owners: Vec<OwnerReference>,
}

impl Children<'_> {
    pub fn config_map(&self, assignments: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata(), "data": {assignment::FILE: assignments}})
    }

    pub fn service_account(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": self.metadata(),
            "automountServiceAccountToken": false,
        })
    }

    pub fn role_binding(&self, role: &str, accounts: &BTreeSet<String>) -> Value {
        let subject = |name| json!({"kind": "ServiceAccount", "name": name, "namespace": self.workload.namespace});
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": self.metadata(),
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": Vec::from_iter(accounts.iter().map(subject)),
        })
    }

    /// A new pod is ready before an old one stops, unless the old one must `make_room` for it.
    pub fn deployment(&self, template: &Template, replicas: u32, make_room: bool) -> Value {
        let mut metadata = self.metadata();
        metadata["annotations"] =
            json!({REVISION_ANNOTATION: template.revision, PROVIDED_ANNOTATION: json!(template.provided).to_string()});
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {
                "replicas": replicas,
                "revisionHistoryLimit": 1,
                "selector": selector(self.workload),
                "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": u8::from(make_room)}},
                "template": template.pod,
            },
        })
    }

    /// One pod may always go, and so may any that is not ready, so that it never blocks a node's drain.
    pub fn budget(&self) -> Value {
        json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": self.metadata(),
            "spec": {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector(self.workload)},
        })
    }

    fn metadata(&self) -> Value {
        let Workload { namespace, name } = self.workload;
        json!({"name": name, "namespace": namespace, "labels": labels(self.workload), "ownerReferences": self.owners})
    }
}

pub fn labels(workload: &Workload) -> BTreeMap<String, String> {
    let labels = [
        ("app.kubernetes.io/name", "sqs-bridge"),
        ("app.kubernetes.io/component", "poller"),
        ("app.kubernetes.io/managed-by", MANAGER),
        (POLLER_LABEL, &workload.name),
    ];
    labels.map(|(key, value)| (key.into(), value.into())).into()
}

pub fn selector(workload: &Workload) -> Value {
    json!({"matchLabels": {POLLER_LABEL: workload.name}})
}
