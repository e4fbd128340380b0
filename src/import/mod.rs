//! Turns Lambda's event source mappings and functions, as the AWS CLI prints them, into manifests.

mod dockerfile;
mod export;
pub mod folder;
mod function;
mod mapping;
mod names;
mod summary;
mod workload;
mod yaml;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kube::Resource;
use serde_json::{Value, json};

pub use self::function::Functions;
use self::mapping::Mapping;
use self::names::Names;
use crate::api::QueueBinding;
use crate::settings::manifest;

pub struct Options<'a> {
    pub namespace: Option<&'a str>,
    pub pool: Option<&'a str>,
}

impl Options<'_> {
    /// Puts an object in the namespace, if one is given.
    fn place(&self, mut object: Value) -> Value {
        if let Some(namespace) = self.namespace {
            object["metadata"]["namespace"] = namespace.into();
        }
        object
    }
}

pub enum Verdict {
    Imported(Imported),
    OtherSource,
    Refused(String),
}

#[derive(Clone)]
pub struct Imported {
    binding: Value,
    /// What did not carry over.
    pub notes: Vec<String>,
    /// The mapping's own.
    uuid: Option<String>,
    function_arn: String,
    /// The function's name in Kubernetes.
    service: String,
}

impl Imported {
    /// A batch that is delivered again may be another batch, which would not resume its execution.
    fn deliver_singly(&mut self) {
        let spec = &mut self.binding["spec"];
        if spec["batchSize"] != 1 {
            (spec["batchSize"], spec["batchingWindow"]) = (json!(1), json!("0s"));
            self.notes.push("batchSize is 1, so that a message that comes again resumes its execution".into());
        }
    }

    pub fn to_yaml(&self) -> Result<String> {
        yaml::commented(&self.binding, &self.notes)
    }
}

/// A verdict for each mapping, with a name to call it by. The order of the input does not matter.
pub fn convert(
    documents: &[Value],
    functions: Option<&Functions>,
    options: &Options<'_>,
) -> Result<Vec<(String, Verdict)>> {
    let (mut verdicts, mut mappings) = (Vec::new(), BTreeMap::new());
    for entry in export::entries(documents, "EventSourceMappings")? {
        let [source, function] = ["EventSourceArn", "FunctionArn"].map(|key| entry[key].as_str().unwrap_or_default());
        ensure!(
            !source.is_empty() || !function.is_empty(),
            "is not the output of `aws lambda list-event-source-mappings` or `get-event-source-mapping`"
        );
        let subject =
            format!("the mapping {} of {}", entry["UUID"].as_str().unwrap_or(source), names::function(function));
        match serde_path_to_error::deserialize::<_, Mapping>(entry) {
            _ if source.split(':').nth(2) != Some("sqs") => verdicts.push((subject, Verdict::OtherSource)),
            // Lambda allows one mapping for a queue and a function, so a second is the same one again.
            Ok(mapping) => {
                drop(mappings.insert((mapping.event_source_arn.clone(), mapping.function_arn.clone()), mapping));
            }
            Err(error) => verdicts.push((subject, Verdict::Refused(format!("{error}; export it again")))),
        }
    }
    verdicts.sort_by(|a, b| a.0.cmp(&b.0));

    let names = Names::of(mappings.keys());
    for ((queue, function), mapping) in &mappings {
        let name = names.binding(queue, function);
        let convert = || {
            let service = names.service(function);
            let (mut spec, notes) = mapping.to_spec(service, functions)?;
            if let Some(pool) = options.pool {
                spec["pods"]["pool"] = pool.into();
            }
            let binding = options.place(json!({
                "apiVersion": QueueBinding::api_version(&()),
                "kind": QueueBinding::kind(&()),
                "metadata": {"name": name},
                "spec": spec,
            }));
            manifest::bindings(std::slice::from_ref(&binding))?;
            let (uuid, function_arn) = (mapping.uuid.clone(), function.clone());
            anyhow::Ok(Verdict::Imported(Imported { binding, notes, uuid, function_arn, service: service.into() }))
        };
        verdicts
            .push((name.into(), convert().unwrap_or_else(|error| Verdict::Refused(error.root_cause().to_string()))));
    }
    Ok(verdicts)
}
