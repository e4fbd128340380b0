//! The Kubernetes objects that run one function as Lambda did: one call at a time in each pod, behind `host`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::function::{Function, LONGEST_CALL};

/// Where the init container puts our binary, which the function's container then runs.
const HOST_FOLDER: &str = "/mnt/sqs-bridge";

/// The entry point of AWS's base images. It takes the handler's name.
const AWS_ENTRY_POINT: &str = "/lambda-entrypoint.sh";

/// Outside Lambda, that entry point starts the runtime through the emulator at this path.
const AWS_EMULATOR: &str = "/usr/local/bin/aws-lambda-rie";

/// Lambda gives a function one CPU for this much memory, as a ceiling.
const MIB_FOR_ONE_CPU: u64 = 1769;

/// Most functions wait more than they compute, so a pod reserves this fraction of that ceiling, and may use more.
const CPU_REQUEST_DIVISOR: u64 = 4;

/// The host needs this long after its last call to end.
const SHUTDOWN_SECONDS: u64 = 10;

/// The chart has Prometheus scrape the pods with this label.
const HOST_LABEL: &str = "sqsbridge.io/host";

const USER: u32 = 65532;

pub struct Workload<'a> {
    pub name: &'a str,
    pub function: &'a Function,
    pub image: &'a str,
    pub bridge_image: &'a str,
}

/// How `host` gets in front of the function's runtime.
#[derive(PartialEq)]
pub enum Start {
    /// `host` is the container's command, and is followed by these words.
    Command { entry_point: Vec<String>, arguments: Vec<String> },
    /// Only the image knows its handler, and a container's command would discard that.
    /// So the image starts as it is, and finds `host` in the place of AWS's emulator.
    InPlaceOfEmulator,
}

impl Start {
    pub fn of(function: &Function) -> Result<Self> {
        if !function.is_image() {
            let handler = function.handler.clone().context("its function has no Handler; export it again")?;
            return Ok(match has_own_runtime(function) {
                true => Self::Command { entry_point: vec!["/var/task/bootstrap".into()], arguments: Vec::new() },
                false => Self::Command { entry_point: vec![AWS_ENTRY_POINT.into()], arguments: vec![handler] },
            });
        }
        let config = function.image_config();
        Ok(match (config.entry_point.is_empty(), config.command.is_empty()) {
            (true, true) => Self::InPlaceOfEmulator,
            (true, false) => Self::Command { entry_point: vec![AWS_ENTRY_POINT.into()], arguments: config.command },
            (false, _) => Self::Command { entry_point: config.entry_point, arguments: config.command },
        })
    }
}

fn has_own_runtime(function: &Function) -> bool {
    function.runtime.as_ref().is_some_and(|runtime| runtime.starts_with("provided"))
}

impl Workload<'_> {
    /// All but the Secret.
    pub fn objects(&self) -> Result<Vec<Value>> {
        let start = Start::of(self.function)?;
        let mut objects = vec![self.service_account()];
        if start == Start::InPlaceOfEmulator {
            let script = format!("#!/bin/sh\nexec {} \"$@\"\n", self.host_command().join(" "));
            objects.push(object("v1", "ConfigMap", &self.script_name(), "data", json!({"start": script})));
        }
        let ports = json!([{"name": "http", "port": 80, "targetPort": "http"}]);
        objects.push(object("apps/v1", "Deployment", self.name, "spec", self.deployment_spec(&start)?));
        objects.push(object("v1", "Service", self.name, "spec", json!({"selector": self.labels(), "ports": ports})));
        Ok(objects)
    }

    /// The Secret with the function's own variables, if it has any.
    pub fn secret(&self) -> Result<Option<Value>> {
        let variables = self.function.variables()?;
        let mut secret = object("v1", "Secret", &self.secret_name(), "type", "Opaque".into());
        for (name, value) in &variables {
            // Kustomize reads some control characters as line breaks, however they are escaped.
            if value.contains(|c: char| c.is_control() && c != '\n') {
                secret["data"][name] = BASE64_STANDARD.encode(value).into();
            } else {
                secret["stringData"][name] = (*value).into();
            }
        }
        Ok((!variables.is_empty()).then_some(secret))
    }

    fn secret_name(&self) -> String {
        format!("{}-environment", self.name)
    }

    fn script_name(&self) -> String {
        format!("{}-start", self.name)
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.name, "app.kubernetes.io/component": "function"})
    }

    fn service_account(&self) -> Value {
        let mut account = object("v1", "ServiceAccount", self.name, "automountServiceAccountToken", false.into());
        if let Some(role) = &self.function.role {
            account["metadata"]["annotations"] = json!({"eks.amazonaws.com/role-arn": role});
        }
        account
    }

    /// It has no `replicas`, which the controller owns.
    fn deployment_spec(&self, start: &Start) -> Result<Value> {
        let temporary_storage = format!("{}Mi", self.function.temporary_storage_mib());
        let mut volumes = vec![
            json!({"name": "sqs-bridge", "emptyDir": {}}),
            json!({"name": "tmp", "emptyDir": {"sizeLimit": temporary_storage}}),
        ];
        let mut mounts = vec![
            json!({"name": "sqs-bridge", "mountPath": HOST_FOLDER, "readOnly": true}),
            json!({"name": "tmp", "mountPath": "/tmp"}),
        ];
        if self.function.is_durable() {
            volumes.push(json!({"name": "checkpoints", "emptyDir": {}}));
            mounts.push(json!({"name": "checkpoints", "mountPath": "/var/tmp"}));
        }
        if *start == Start::InPlaceOfEmulator {
            volumes.push(json!({"name": "start", "configMap": {"name": self.script_name(), "defaultMode": 0o555}}));
            mounts.push(json!({"name": "start", "mountPath": AWS_EMULATOR, "subPath": "start"}));
        }
        let pod = json!({
            "serviceAccountName": self.name,
            // A Service named "db" would otherwise set DB_PORT, which the function may read as its own.
            "enableServiceLinks": false,
            "nodeSelector": {"kubernetes.io/arch": self.function.architecture()},
            "terminationGracePeriodSeconds": self.function.longest_run().min(LONGEST_CALL) + SHUTDOWN_SECONDS,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "initContainers": [self.init_container()],
            "containers": [self.container(start, &mounts)?],
            "volumes": volumes,
        });
        let mut labels = self.labels();
        labels[HOST_LABEL] = "true".into();
        Ok(json!({
            "selector": {"matchLabels": self.labels()},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }))
    }

    fn init_container(&self) -> Value {
        json!({
            "name": "copy-host",
            "image": self.bridge_image,
            "args": ["copy-to", HOST_FOLDER],
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "128Mi"}},
            "securityContext": restricted(),
            "volumeMounts": [{"name": "sqs-bridge", "mountPath": HOST_FOLDER}],
        })
    }

    fn container(&self, start: &Start, mounts: &[Value]) -> Result<Value> {
        let function = self.function;
        let memory = format!("{}Mi", function.memory_mib());
        let millicores = u64::from(function.memory_mib()) * 1000 / MIB_FOR_ONE_CPU / CPU_REQUEST_DIVISOR;
        let requests = json!({
            "cpu": format!("{millicores}m"),
            "memory": memory,
            "ephemeral-storage": format!("{}Mi", function.temporary_storage_mib()),
        });
        let variable = |(name, value): (&str, &str)| json!({"name": name, "value": literal(value)});
        let mut container = json!({
            "name": "function",
            "image": self.image,
            "env": self.lambda_variables().into_iter().map(variable).collect::<Value>(),
            "ports": [{"name": "http", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}, "periodSeconds": 1, "timeoutSeconds": 5},
            "resources": {"requests": requests, "limits": {"memory": memory}},
            "securityContext": restricted(),
            "volumeMounts": mounts,
        });
        if let Start::Command { entry_point, arguments } = start {
            container["command"] = json!(self.host_command());
            container["args"] = entry_point.iter().chain(arguments).map(|word| literal(word)).collect();
        }
        let working_directory = function.image_config().working_directory;
        if !working_directory.is_empty() {
            container["workingDir"] = working_directory.into();
        }
        if !function.variables()?.is_empty() {
            container["envFrom"] = json!([{"secretRef": {"name": self.secret_name()}}]);
        }
        Ok(container)
    }

    fn host_command(&self) -> Vec<String> {
        let mut command = vec![format!("{HOST_FOLDER}/sqs-bridge"), "host".into()];
        command.push(format!("--timeout={}s", self.function.timeout));
        if let Some(config) = &self.function.durable_config {
            command.push("--durable".into());
            command.extend(config.execution_timeout.map(|seconds| format!("--execution-timeout={seconds}s")));
            command.extend(config.retention_period_in_days.map(|days| format!("--retention={days}d")));
        }
        command.push("--".into());
        command
    }

    /// The variables that Lambda sets, and that `host` cannot work out by itself.
    fn lambda_variables(&self) -> BTreeMap<&str, &str> {
        let function = self.function;
        let json_logs = function.logging_config.as_ref().filter(|config| config.log_format.as_deref() == Some("JSON"));
        let variables = [
            ("AWS_LAMBDA_FUNCTION_NAME", Some(function.name())),
            ("AWS_REGION", function.region()),
            ("AWS_ACCOUNT_ID", function.account()),
            ("AWS_LAMBDA_LOG_FORMAT", json_logs.map(|_| "JSON")),
            ("AWS_LAMBDA_LOG_LEVEL", json_logs.and_then(|config| config.application_log_level.as_deref())),
            ("_HANDLER", function.handler.as_deref().filter(|_| has_own_runtime(function))),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn object(api_version: &str, kind: &str, name: &str, field: &str, value: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    object[field] = value;
    object
}

fn restricted() -> Value {
    json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}})
}

/// Kubernetes expands `$(NAME)` in arguments and variables, and reads `$$` as one dollar sign.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
