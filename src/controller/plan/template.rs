//! The template of poller pods. It holds only what Kubernetes cannot change in a running pod.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use k8s_openapi::api::core::v1::EnvVar;
use serde_json::{Value, json};

use super::children::{labels, selector};
use crate::api::names::{self, REVISION_ANNOTATION};
use crate::api::spec::Pods;
use crate::assignment::{self, DEFAULT_MEMORY_LIMIT, LONGEST_DRAIN, PodSettings, Provision};
use crate::controller::caches::Workload;
use crate::mounts::{self, Kind};
use crate::report::ADMIN_PORT;

/// Istio's sidecar would otherwise end 5 s after SIGTERM, and cut the drain off. With this it ends when the poller does.
const ISTIO_WAITS: (&str, &str) = (
    "proxy.istio.io/config",
    r#"{"terminationDrainDuration": "120s", "proxyMetadata": {"EXIT_ON_ZERO_ACTIVE_CONNECTIONS": "true"}}"#,
);

/// What the cluster's administrator decides for all poller pods.
#[derive(Clone, Debug, Default)]
pub struct PollerDefaults {
    pub image: String,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<String>,
    /// Whether a pod with no identity of its own may take the node's IAM role.
    pub allow_node_role: bool,
    pub env: Vec<EnvVar>,
    /// A binding's labels and annotations are added to these, and its other fields replace them.
    pub pods: Pods,
    /// The ClusterRole that may read EndpointSlices.
    pub endpoints_role: String,
}

pub struct Template {
    pub pod: Value,
    pub revision: String,
    pub provided: BTreeSet<Provision>,
    pub service_account_name: String,
}

impl Template {
    pub fn new(
        workload: &Workload,
        settings: &PodSettings,
        provided: BTreeSet<Provision>,
        defaults: &PollerDefaults,
    ) -> Self {
        let service_account_name = settings.account_in(&workload.name);
        let (own, usual) = (&settings.pods, &defaults.pods);
        let labels = merge([usual.labels.clone(), own.labels.clone(), Some(labels(workload))]);
        let istio = Some([(ISTIO_WAITS.0.into(), ISTIO_WAITS.1.into())].into());
        let annotations = merge([istio, usual.annotations.clone(), own.annotations.clone()]);
        let resources = own
            .resources
            .as_ref()
            .or(usual.resources.as_ref())
            .map_or_else(|| idle_resources(workload), |given| json!(given));
        let (volumes, mounts) = volumes(workload, &provided);
        let pull_secrets: Vec<_> = defaults.image_pull_secrets.iter().map(|name| json!({"name": name})).collect();
        let spec = json!({
            "serviceAccountName": service_account_name,
            "automountServiceAccountToken": provided.contains(&Provision::Token),
            "enableServiceLinks": false,
            "imagePullSecrets": (!pull_secrets.is_empty()).then_some(pull_secrets),
            "terminationGracePeriodSeconds": LONGEST_DRAIN.as_secs(),
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "nodeSelector": own.node_selector.as_ref().or(usual.node_selector.as_ref()),
            "tolerations": own.tolerations.as_ref().or(usual.tolerations.as_ref()),
            "affinity": own.affinity.as_ref().or(usual.affinity.as_ref()),
            "priorityClassName": own.priority_class_name.as_ref().or(usual.priority_class_name.as_ref()),
            "topologySpreadConstraints": [{
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": selector(workload),
            }],
            "volumes": volumes,
            "containers": [container(&resources, &mounts, &provided, defaults)],
        });
        let mut pod = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": without_nulls(spec)});
        let revision = names::digest(&pod.to_string());
        pod["metadata"]["annotations"][REVISION_ANNOTATION] = json!(revision);
        Self { pod, revision, provided, service_account_name }
    }
}

fn merge<const N: usize>(maps: [Option<BTreeMap<String, String>>; N]) -> BTreeMap<String, String> {
    maps.into_iter().flatten().flatten().collect()
}

/// A pool's request does not follow its size, or each new member would replace the pod.
fn idle_resources(workload: &Workload) -> Value {
    json!({
        "requests": {"cpu": "5m", "memory": if names::is_pool(&workload.name) { "64Mi" } else { "24Mi" }},
        "limits": {"memory": format!("{}Mi", DEFAULT_MEMORY_LIMIT >> 20)},
    })
}

fn container(resources: &Value, mounts: &[Value], provided: &BTreeSet<Provision>, defaults: &PollerDefaults) -> Value {
    // Pods are ready as soon as they run, so that a rollout finishes even while SQS is down.
    let probe = |period, failures| {
        let get = json!({"path": "/healthz", "port": "admin"});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
    };
    json!({
        "name": "poller",
        "image": defaults.image,
        "imagePullPolicy": defaults.image_pull_policy,
        "args": ["poller", "--log-format=json"],
        "env": env(resources["limits"].get("memory").is_some(), provided, defaults),
        "ports": [{"name": "admin", "containerPort": ADMIN_PORT, "protocol": "TCP"}],
        "startupProbe": probe(1, 60),
        "livenessProbe": probe(10, 6),
        "resources": resources,
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

fn env(has_memory_limit: bool, provided: &BTreeSet<Provision>, defaults: &PollerDefaults) -> Vec<Value> {
    let mut env = vec![
        json!({"name": assignment::POD_NAME_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        json!({"name": assignment::PROVIDED_VARIABLE, "value": json!(provided).to_string()}),
    ];
    // With no limit, Kubernetes would report all of the node's memory.
    if has_memory_limit {
        let limit = json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1"}});
        env.push(json!({"name": assignment::MEMORY_LIMIT_VARIABLE, "valueFrom": limit}));
    }
    if !defaults.allow_node_role {
        env.push(json!({"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}));
    }
    // Server-side apply refuses a name that stands twice.
    for variable in &defaults.env {
        env.retain(|earlier| earlier["name"] != variable.name);
        env.push(json!(variable));
    }
    env
}

/// Only the named keys are mounted. They are optional, so that a pod starts and can say what is missing.
fn volumes(workload: &Workload, provided: &BTreeSet<Provision>) -> (Vec<Value>, Vec<Value>) {
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    for provision in provided {
        if let Provision::Key(key) = provision {
            let items = objects.entry((key.folder(Path::new(mounts::POD_ROOT)), key.kind, &key.name)).or_default();
            items.push(json!({"key": key.key, "path": key.key}));
        }
    }
    let mut volumes = vec![json!({"name": "assignments", "configMap": {"name": workload.name}})];
    let mut mounts = vec![json!({"name": "assignments", "mountPath": assignment::FOLDER, "readOnly": true})];
    for (index, ((folder, kind, name), items)) in objects.into_iter().enumerate() {
        let volume = format!("keys-{index}");
        volumes.push(match kind {
            Kind::Secret => json!({"name": volume, "secret": {"secretName": name, "items": items, "optional": true}}),
            Kind::ConfigMap => json!({"name": volume, "configMap": {"name": name, "items": items, "optional": true}}),
        });
        mounts.push(json!({"name": volume, "mountPath": folder, "readOnly": true}));
    }
    (volumes, mounts)
}

/// In an apply patch, a null claims the field, and would fight an admission controller that sets it.
fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
