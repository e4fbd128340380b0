//! Lays out the kustomize folder of `import --out-dir`. Each function's own folder can also be applied alone.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::function::{Function, Functions, Reserved};
use super::summary::{Summary, Task};
use super::workload::Workload;
use super::{Imported, Options, Verdict, dockerfile, yaml};
use crate::settings::manifest;

pub const SUMMARY_FILE: &str = "SUMMARY.md";
const SECRET_FILE: &str = "environment.secret.yaml";

const DEFAULT_MAX_REPLICAS: u64 = 100;
const MOST_REPLICAS: u64 = 10_000;

/// A durable execution that waits needs no worker, so one pod has room for several.
const DURABLE_CALLS_PER_POD: u64 = 20;

pub struct Images<'a> {
    /// For a function whose image the export does not name. `{function}` stands for its name in Kubernetes.
    pub template: Option<&'a str>,
    pub bridge: &'a str,
}

pub struct File {
    /// The file's path from the top of the folder, with `/` between its parts.
    pub path: String,
    pub text: String,
    pub is_secret: bool,
}

impl File {
    fn new(path: impl Into<String>, text: String) -> Self {
        Self { path: path.into(), text, is_secret: false }
    }
}

pub struct Folder {
    /// The file that hides the secrets from git comes before them.
    pub files: Vec<File>,
    pub summary: Summary,
}

/// A mapping whose function cannot be written becomes a refusal.
pub fn lay_out(
    verdicts: &mut [(String, Verdict)],
    functions: &Functions,
    images: &Images<'_>,
    options: &Options<'_>,
) -> Result<Folder> {
    let mut by_function = BTreeMap::<_, Vec<_>>::new();
    for (position, (_, verdict)) in verdicts.iter().enumerate() {
        if let Verdict::Imported(imported) = verdict {
            by_function.entry(imported.service.clone()).or_default().push((position, imported.clone()));
        }
    }
    let mut writer = Writer { functions, images, options, summary: Summary::default() };
    let (mut files, mut folders) = (vec![File::new(".gitignore", format!("{SECRET_FILE}\n"))], Vec::new());
    for (name, mappings) in by_function {
        let (positions, mappings): (Vec<_>, Vec<_>) = mappings.into_iter().unzip();
        match writer.function_files(&name, mappings) {
            Ok(own) => {
                files.extend(
                    own.into_iter().map(|file| File { path: format!("functions/{name}/{}", file.path), ..file }),
                );
                folders.push(format!("functions/{name}"));
            }
            Err(error) => {
                positions.into_iter().for_each(|at| verdicts[at].1 = Verdict::Refused(error.root_cause().to_string()));
            }
        }
    }
    let mut summary = writer.summary;
    for (name, verdict) in verdicts {
        match verdict {
            Verdict::Imported(imported) => {
                imported.notes.iter().for_each(|note| summary.add(Task::MappingNotes, name, note));
                summary.add(
                    Task::CutOver,
                    name,
                    imported.uuid.as_ref().map(|id| format!("mapping {id}")).unwrap_or_default(),
                );
            }
            Verdict::OtherSource => summary.add(Task::Refused, name, "its source is not SQS"),
            Verdict::Refused(why) => summary.add(Task::Refused, name, &*why),
        }
    }
    files.extend([kustomization(&folders)?, File::new(SUMMARY_FILE, summary.to_markdown())]);
    Ok(Folder { files, summary })
}

fn kustomization(resources: &[String]) -> Result<File> {
    let object =
        json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": resources});
    Ok(File::new("kustomization.yaml", yaml::document(&object)?))
}

struct Writer<'a> {
    functions: &'a Functions,
    images: &'a Images<'a>,
    options: &'a Options<'a>,
    summary: Summary,
}

impl Writer<'_> {
    fn function_files(&mut self, name: &str, mut mappings: Vec<Imported>) -> Result<Vec<File>> {
        let arn = mappings.first().map(|mapping| mapping.function_arn.clone()).unwrap_or_default();
        let function = self.functions.find(&arn).context("its function is not in --functions; export that too")?;
        let exported_image = function.details.as_ref().and_then(|details| details.image.clone());
        let image = exported_image.clone().or_else(|| Some(self.images.template?.replace("{function}", name)));
        let image = image.context("the export names no image for its function; pass --image TEMPLATE")?;
        ensure!(!image.contains(char::is_whitespace), "its function's ImageUri is damaged; export it again");

        let reserved = self.functions.reserved_concurrency(function);
        let most_calls = most_calls(reserved, &mappings);
        for mapping in &mut mappings {
            self.attach(&mut mapping.binding["spec"], name, function, reserved, most_calls);
            if function.is_durable() {
                mapping.deliver_singly();
            }
            manifest::bindings(std::slice::from_ref(&mapping.binding))?;
        }

        let workload = Workload { name, function, image: &image, bridge_image: self.images.bridge };
        let objects = workload.objects()?.into_iter().map(|object| yaml::document(&self.options.place(object)));
        let mut files = vec![
            File::new("function.yaml", objects.collect::<Result<_>>()?),
            File::new("bindings.yaml", mappings.iter().map(Imported::to_yaml).collect::<Result<_>>()?),
        ];
        let secret = workload.secret()?.map(|secret| yaml::document(&self.options.place(secret))).transpose()?;
        let has_secret = secret.is_some();
        files.extend(secret.map(|text| File { is_secret: true, ..File::new(SECRET_FILE, text) }));
        files.push(kustomization(&files.iter().map(|file| file.path.clone()).collect::<Vec<_>>())?);
        if !function.is_image() {
            files.push(File::new("Dockerfile", dockerfile::write(function, &image)?));
        }

        self.summary.add_function(name, function, reserved);
        for (task, applies, detail) in [
            (Task::BuildImage, !function.is_image(), image.as_str()),
            (Task::NameImage, function.is_image() && exported_image.is_none(), &image),
            (Task::Qualified, self.functions.find_exactly(&arn).is_none(), &arn),
            (Task::PoolRoles, self.options.pool.is_some(), function.role.as_deref().unwrap_or_default()),
            (Task::Secrets, has_secret, ""),
            (Task::DefaultMaximum, most_calls.is_none(), ""),
        ] {
            if applies {
                self.summary.add(task, name, detail);
            }
        }
        Ok(files)
    }

    /// Ties a binding's spec to its function's Deployment and identity.
    fn attach(&self, spec: &mut Value, name: &str, function: &Function, reserved: Reserved, most_calls: Option<u64>) {
        let max_replicas = most_calls.unwrap_or(DEFAULT_MAX_REPLICAS).clamp(1, MOST_REPLICAS);
        spec["target"]["scale"] = json!({"deployment": name, "maxReplicas": max_replicas});
        if function.is_durable() {
            spec["target"]["scale"]["callsPerPod"] = DURABLE_CALLS_PER_POD.into();
        } else {
            spec["limits"]["concurrencyPerEndpoint"] = 1.into();
            // In a rollout there are more pods than `maxReplicas`.
            if let Reserved::Calls(calls @ 1..) = reserved {
                spec["limits"]["concurrency"] =
                    spec["limits"]["concurrency"].as_u64().unwrap_or(calls).min(calls).into();
            }
        }
        // Lambda reads the queue with the function's role, so that role already has access.
        match (self.options.pool, &function.role) {
            (None, _) => spec["auth"] = json!({"serviceAccountName": name}),
            (Some(_), Some(role)) => spec["auth"] = json!({"assumeRole": {"arn": role}}),
            (Some(_), None) => {}
        }
    }
}

/// The most calls that Lambda would have run at once, if anything limited them.
fn most_calls(reserved: Reserved, mappings: &[Imported]) -> Option<u64> {
    let by_mappings = mappings.iter().map(|mapping| mapping.binding["spec"]["limits"]["concurrency"].as_u64()).sum();
    match reserved {
        Reserved::Calls(calls) => Some(calls.min(Option::unwrap_or(by_mappings, calls))),
        Reserved::Unknown | Reserved::None => by_mappings,
    }
}
