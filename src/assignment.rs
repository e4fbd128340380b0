//! What the controller tells poller pods to do. It is a file from a ConfigMap, which changes while they run.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::spec::Pods;
use crate::api::{QueueBindingSpec, names};
use crate::mounts::MountedKey;

pub const FOLDER: &str = "/etc/sqs-bridge-assignments";
pub const FILE: &str = "assignments.json";

pub const POD_NAME_VARIABLE: &str = "SQS_BRIDGE_POD_NAME";
pub const PROVIDED_VARIABLE: &str = "SQS_BRIDGE_PROVIDED";
pub const MEMORY_LIMIT_VARIABLE: &str = "SQS_BRIDGE_MEMORY_LIMIT";

/// SQS hides no message for longer. Every pod gets this grace period, so that an edit of the timeout needs no new pod.
pub const LONGEST_DRAIN: Duration = Duration::from_hours(12);

/// The memory limit of a pod by default, and what a poller assumes when it is told of none.
pub const DEFAULT_MEMORY_LIMIT: usize = 512 << 20;

/// What the program needs beside one receive of the largest messages and a function's largest reply.
const LEAST_MEMORY_LIMIT: usize = 64 << 20;

/// Reads a memory limit, and refuses one that is too small to be safe.
pub fn memory_limit(text: &str) -> Result<usize, String> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| usize::try_from(bytes).ok());
    let bytes = bytes.ok_or("must be a number of bytes, or a size such as 256Mi or 1G")?;
    if bytes < LEAST_MEMORY_LIMIT {
        let least = LEAST_MEMORY_LIMIT >> 20;
        return Err(format!("must be {least}Mi or more, as one receive of large messages could exceed a lower limit"));
    }
    Ok(bytes)
}

/// The file. It is also the controller's memory of each binding's last valid spec.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignments {
    pub namespace: String,
    pub pod_settings: PodSettings,
    pub bindings: BTreeMap<String, Assignment>,
    /// The pods that read this file, oldest first. They are listed only if some binding has limits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<Peer>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub uid: String,
    /// A digest of the uid, the spec and the port. A pod reports it once it runs them.
    pub version: String,
    /// The binding's spec, without the fields that are in [`PodSettings`].
    pub spec: QueueBindingSpec,
    /// The port behind `spec.target.service`; absent until the controller has found it.
    pub service_port: Option<ServicePort>,
    /// A pod that was not started with all of these goes on with what it ran before.
    pub needs: BTreeSet<Provision>,
    /// The pods of the Deployment that the binding is moving away from. Only a binding with limits needs them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaving: Vec<Peer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retiring: Option<Retiring>,
}

/// Pods of the function that are about to be removed, and so must get no new call.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Retiring {
    pub pods: BTreeSet<IpAddr>,
    /// It changes each time the controller renews the order.
    pub renewal: i64,
}

impl Retiring {
    /// A poller goes back to the pods after this long, so that a controller that has died stops no messages.
    pub const LASTS: Duration = Duration::from_secs(45);
    pub const RENEWED_EVERY: Duration = Duration::from_secs(20);
}

impl Assignment {
    pub fn new(
        uid: String,
        spec: &QueueBindingSpec,
        service_port: Option<ServicePort>,
        needs: BTreeSet<Provision>,
    ) -> Self {
        let pods = Pods { pool: spec.pods.pool.clone(), min_replicas: spec.pods.min_replicas, ..Pods::default() };
        let spec = QueueBindingSpec { pods, ..spec.clone() };
        let version = names::digest(&json!([uid, spec, service_port]).to_string());
        Self { uid, version, spec, service_port, needs, leaving: Vec::new(), retiring: None }
    }

    pub fn with_suspend(&self, suspend: bool) -> Self {
        let spec = QueueBindingSpec { suspend, ..self.spec.clone() };
        let assignment = Self::new(self.uid.clone(), &spec, self.service_port.clone(), self.needs.clone());
        Self { leaving: self.leaving.clone(), ..assignment }
    }
}

/// Something that Kubernetes can give a pod only when it starts.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Provision {
    ServiceAccount(String),
    /// A token for the API server, with which the pod reads EndpointSlices.
    Token,
    Key(MountedKey),
}

/// What the bindings of one pod must agree on.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    pub service_account_name: Option<String>,
    pub pods: Pods,
}

impl PodSettings {
    pub fn of(spec: &QueueBindingSpec) -> Self {
        let service_account_name = spec.auth.as_ref().and_then(|auth| auth.service_account_name.clone());
        Self { service_account_name, pods: Pods { pool: None, min_replicas: 1, ..spec.pods.clone() } }
    }

    /// By default, pods run as a ServiceAccount that is named like their Deployment.
    pub fn account_in(&self, deployment: &str) -> String {
        self.service_account_name.clone().unwrap_or_else(|| deployment.into())
    }

    /// The first field of the spec in which the two differ.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.pods, &other.pods);
        let fields = [
            ("auth.serviceAccountName", self.service_account_name == other.service_account_name),
            ("pods.resources", ours.resources == theirs.resources),
            ("pods.labels", ours.labels == theirs.labels),
            ("pods.annotations", ours.annotations == theirs.annotations),
            ("pods.nodeSelector", ours.node_selector == theirs.node_selector),
            ("pods.tolerations", ours.tolerations == theirs.tolerations),
            ("pods.affinity", ours.affinity == theirs.affinity),
            ("pods.priorityClassName", ours.priority_class_name == theirs.priority_class_name),
        ];
        fields.into_iter().find(|(_, is_same)| !is_same).map(|(field, _)| field)
    }
}

/// A pod that may be using some of a binding's limits.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Peer {
    pub name: String,
    /// The pod's address, once Kubernetes has reported one.
    pub ip: Option<IpAddr>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ServicePort {
    pub number: u16,
    /// How EndpointSlices know the port. It is empty if the port has no name.
    pub name: String,
}
