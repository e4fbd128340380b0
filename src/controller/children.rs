//! The objects that a binding should have, as server-side apply patches.
//!
//! Nothing is copied from the binding's own labels or annotations: GitOps tools would take a child
//! that carried their markers for one of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{EnvVar, Pod};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::api::names::{self, BINDING_ANNOTATION, MANAGER, POLLER_LABEL, PORT_ANNOTATION, REVISION_ANNOTATION};
use crate::api::spec::{Pods, Routing};
use crate::api::{QueueBinding, QueueBindingSpec};
use crate::assignment::{self, Assignment, DEFAULT_MEMORY_LIMIT, ServicePort};
use crate::mounts::{self, Kind};
use crate::report::ADMIN_PORT;
use crate::settings::Settings;

/// What the cluster's administrator decides for all poller pods.
#[derive(Clone, Debug, Default)]
pub struct PollerDefaults {
    pub image: String,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<String>,
    /// Whether a pod with no identity of its own may take the node's IAM role.
    pub allow_node_role: bool,
    pub env: Vec<EnvVar>,
    /// The ClusterRole that may read EndpointSlices.
    pub endpoints_role: String,
}

pub struct Children<'a> {
    pub binding: &'a QueueBinding,
    pub settings: &'a Settings,
    pub service_port: Option<ServicePort>,
    pub defaults: &'a PollerDefaults,
}

impl Children<'_> {
    fn name(&self) -> String {
        names::child_name(&self.binding.name_any())
    }

    pub fn service_account_name(&self) -> String {
        self.settings.auth.service_account_name.clone().unwrap_or_else(|| self.name())
    }

    pub fn service_account(&self) -> Option<Value> {
        let account = json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": self.metadata(),
            "automountServiceAccountToken": false,
        });
        self.settings.auth.service_account_name.is_none().then_some(account)
    }

    pub fn reads_endpoints(&self) -> bool {
        self.settings.target.routing == Routing::Pods
    }

    /// Pods of an earlier spec keep the grant for as long as they run. The controller may delete nothing,
    /// so a grant that is no longer needed is emptied instead.
    pub fn role_binding(&self, pods: &[Arc<Pod>]) -> Value {
        let specs = pods.iter().filter_map(|pod| pod.spec.as_ref());
        let readers = specs.filter(|spec| spec.automount_service_account_token == Some(true));
        let mut names: BTreeSet<_> = readers.filter_map(|spec| spec.service_account_name.clone()).collect();
        if self.reads_endpoints() {
            names.insert(self.service_account_name());
        }
        let subject = |name| json!({"kind": "ServiceAccount", "name": name, "namespace": self.binding.namespace()});
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": self.metadata(),
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": self.defaults.endpoints_role},
            "subjects": Vec::from_iter(names.iter().map(subject)),
        })
    }

    /// The Deployment, and the revision that its pods will carry.
    pub fn deployment(&self, replicas: u32) -> (Value, String) {
        let mut template = self.pod_template();
        let revision = names::digest(&template.to_string());
        template["metadata"]["annotations"][REVISION_ANNOTATION] = json!(revision);
        let mut metadata = self.metadata();
        if let Some(port) = &self.service_port {
            metadata["annotations"][PORT_ANNOTATION] = json!(json!(port).to_string());
        }
        // Two pods side by side would double the limits, and suspending must not wait for a new pod.
        let strategy = if self.settings.capacity.limits.any() || self.settings.suspend {
            json!({"type": "Recreate"})
        } else {
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}})
        };
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {
                "replicas": replicas,
                "revisionHistoryLimit": 1,
                "selector": {"matchLabels": {POLLER_LABEL: self.name()}},
                "strategy": strategy,
                "template": template,
            },
        });
        (without_nulls(deployment), revision)
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let labels = [
            ("app.kubernetes.io/name", "sqs-bridge"),
            ("app.kubernetes.io/component", "poller"),
            ("app.kubernetes.io/managed-by", MANAGER),
            (POLLER_LABEL, &self.name()),
        ];
        labels.map(|(key, value)| (key.into(), value.into())).into()
    }

    fn metadata(&self) -> Value {
        json!({
            "name": self.name(),
            "namespace": self.binding.namespace(),
            "labels": self.labels(),
            "annotations": {BINDING_ANNOTATION: self.binding.name_any()},
            "ownerReferences": [self.binding.controller_owner_ref(&())],
        })
    }

    fn pod_template(&self) -> Value {
        let pods = &self.binding.spec.pods;
        let mut labels = pods.labels.clone().unwrap_or_default();
        labels.extend(self.labels());
        let mut annotations = pods.annotations.clone().unwrap_or_default();
        annotations.insert(BINDING_ANNOTATION.into(), self.binding.name_any());
        let (volumes, mounts) = self.volumes();
        let pull_secrets: Vec<_> = self.defaults.image_pull_secrets.iter().map(|name| json!({"name": name})).collect();
        let default_resources = json!({
            "requests": {"cpu": "50m", "memory": "32Mi"},
            "limits": {"memory": format!("{}Mi", DEFAULT_MEMORY_LIMIT >> 20)},
        });
        let resources = pods.resources.as_ref().map_or(default_resources, |resources| json!(resources));
        // Pods are ready as soon as they run, so that an edit takes effect even while SQS is down.
        let probe = |period, failures| {
            let get = json!({"path": "/healthz", "port": "admin"});
            json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "serviceAccountName": self.service_account_name(),
                "automountServiceAccountToken": self.reads_endpoints(),
                "enableServiceLinks": false,
                "imagePullSecrets": (!pull_secrets.is_empty()).then_some(pull_secrets),
                "terminationGracePeriodSeconds": self.settings.grace_period().as_secs() + 1,
                "securityContext": {
                    "runAsNonRoot": true,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "nodeSelector": pods.node_selector,
                "tolerations": pods.tolerations,
                "affinity": pods.affinity,
                "priorityClassName": pods.priority_class_name,
                "volumes": volumes,
                "containers": [{
                    "name": "poller",
                    "image": self.defaults.image,
                    "imagePullPolicy": self.defaults.image_pull_policy,
                    "args": ["poller", "--log-format=json"],
                    "env": self.env(resources["limits"].get("memory").is_some()),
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
                }],
            },
        })
    }

    fn env(&self, has_memory_limit: bool) -> Vec<Value> {
        let pods = Pods { min_replicas: self.binding.spec.pods.min_replicas, ..Pods::default() };
        let assignment = Assignment {
            namespace: self.binding.namespace().unwrap_or_default(),
            name: self.binding.name_any(),
            spec: QueueBindingSpec { pods, ..self.binding.spec.clone() },
            service_port: self.service_port.clone(),
        };
        let mut env = vec![json!({"name": assignment::VARIABLE, "value": assignment.to_variable()})];
        // With no limit, Kubernetes would report all of the node's memory.
        if has_memory_limit {
            let limit = json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1"}});
            env.push(json!({"name": assignment::MEMORY_LIMIT_VARIABLE, "valueFrom": limit}));
        }
        if !self.defaults.allow_node_role {
            env.push(json!({"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}));
        }
        env.extend(self.defaults.env.iter().map(|variable| json!(variable)));
        env
    }

    /// Only the named keys are mounted. They are optional, so that a pod starts and can say what is missing.
    fn volumes(&self) -> (Vec<Value>, Vec<Value>) {
        let mut objects = BTreeMap::<_, BTreeSet<_>>::new();
        for key in self.settings.mounted_keys() {
            objects.entry((key.folder(Path::new(mounts::POD_ROOT)), key.kind, key.name)).or_default().insert(key.key);
        }
        let volume = |(index, ((folder, kind, name), keys)): (usize, (_, BTreeSet<String>))| {
            let volume = format!("keys-{index}");
            let items: Vec<_> = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
            let source = match kind {
                Kind::Secret => {
                    json!({"name": volume, "secret": {"secretName": name, "items": items, "optional": true}})
                }
                Kind::ConfigMap => {
                    json!({"name": volume, "configMap": {"name": name, "items": items, "optional": true}})
                }
            };
            (source, json!({"name": volume, "mountPath": folder, "readOnly": true}))
        };
        objects.into_iter().enumerate().map(volume).unzip()
    }
}

/// In an apply patch, a null claims the field, and would fight an admission controller that sets it.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(spec: &Value, defaults: &PollerDefaults, child: impl FnOnce(Children<'_>) -> Value) -> Value {
        let mut binding = json!({
            "metadata": {"name": "orders", "namespace": "shop", "uid": "1", "labels": {"app.kubernetes.io/instance": "argo"}},
            "spec": {"queue": {"url": "http://sqs/1/orders"}, "target": {"url": "http://function/"}},
        });
        binding["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let binding: QueueBinding = serde_json::from_value(binding).unwrap();
        let settings = Settings::check(&binding.spec).unwrap();
        child(Children { binding: &binding, settings: &settings, service_port: None, defaults })
    }

    fn pod(spec: &Value, defaults: &PollerDefaults) -> Value {
        let deployment = render(spec, defaults, |children| children.deployment(1).0);
        assert!(!deployment.to_string().contains("argo"));
        deployment["spec"]["template"].clone()
    }

    #[test]
    fn the_node_role_is_out_of_reach_unless_the_chart_allows_it() {
        let is_disabled = |allow_node_role| {
            let defaults = PollerDefaults { allow_node_role, ..PollerDefaults::default() };
            pod(&json!({}), &defaults).to_string().contains("AWS_EC2_METADATA_DISABLED")
        };
        assert_eq!((is_disabled(false), is_disabled(true)), (true, false));
    }

    #[test]
    fn the_grant_to_read_endpoints_outlives_the_pods_that_need_it() {
        let defaults = PollerDefaults::default();
        let before =
            json!({"target": {"service": {"name": "f"}, "routing": "Pods"}, "auth": {"serviceAccountName": "old"}});
        let old_pod = Arc::new(serde_json::from_value::<Pod>(pod(&before, &defaults)).unwrap());
        let subjects = |pods: &[Arc<Pod>]| {
            render(&json!({}), &defaults, |children| children.role_binding(pods))["subjects"].take()
        };
        assert_eq!(subjects(&[old_pod])[0]["name"], "old");
        assert_eq!(subjects(&[]), json!([]));
    }

    #[test]
    fn pod_labels_cannot_capture_another_bindings_selector() {
        let labels = json!({"pods": {"labels": {POLLER_LABEL: "other", "team": "a"}}});
        let labels = &pod(&labels, &PollerDefaults::default())["metadata"]["labels"];
        assert_eq!((&labels[POLLER_LABEL], &labels["team"]), (&json!("orders-sqs-poller"), &json!("a")));
    }

    #[test]
    fn kubernetes_finds_nothing_to_expand_in_the_assignment() {
        let target = json!({"target": {"url": "http://f/", "headers": [{"name": "a", "value": "$(AWS_ROLE_ARN) $$"}]}});
        let pod = pod(&target, &PollerDefaults::default());
        let variable = pod["spec"]["containers"][0]["env"][0]["value"].as_str().unwrap();
        assert!(!variable.contains('$'));
        let assignment: Assignment = serde_json::from_str(variable).unwrap();
        assert_eq!(assignment.spec.target.headers[0].value.as_deref(), Some("$(AWS_ROLE_ARN) $$"));
    }
}
