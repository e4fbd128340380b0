//! Turns Lambda's event source mappings, as the AWS CLI prints them, into QueueBindings.

mod export;
mod mapping;
mod names;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use kube::Resource;
use serde_json::{Value, json};

use self::mapping::Mapping;
use self::names::Names;
use crate::api::QueueBinding;
use crate::settings::manifest;

pub enum Verdict {
    /// The notes tell of what did not carry over.
    Imported {
        binding: Value,
        notes: Vec<String>,
    },
    OtherSource,
    Refused(String),
}

/// Functions' timeouts in seconds.
pub struct Functions {
    by_arn: HashMap<String, u64>,
    /// The longest, where several are listed under one name.
    by_name: HashMap<String, u64>,
}

impl Functions {
    pub fn of(documents: &[Value]) -> Result<Self> {
        let timeout = |function: &Value| {
            // A mapping waits for a durable function's whole execution.
            let seconds = function["DurableConfig"]["ExecutionTimeout"].as_u64().or(function["Timeout"].as_u64())?;
            Some((function["FunctionArn"].as_str()?.to_owned(), seconds))
        };
        let by_arn: Option<HashMap<_, _>> = export::entries(documents, "Functions")?.into_iter().map(timeout).collect();
        let by_arn = by_arn.context("is not the output of `aws lambda list-functions`")?;
        let mut by_name = HashMap::new();
        for (arn, &seconds) in &by_arn {
            let longest = by_name.entry(names::function(arn).to_owned()).or_insert(seconds);
            *longest = seconds.max(*longest);
        }
        Ok(Self { by_arn, by_name })
    }

    /// An alias or version that is not listed has the timeout of its function.
    fn timeout(&self, arn: &str) -> Option<u64> {
        let find = |function: &str| self.by_arn.get(function).or_else(|| self.by_name.get(function));
        find(arn).or_else(|| find(arn.rsplit_once(':')?.0)).copied()
    }
}

/// A verdict for each mapping, with a name to call it by. The order of the input does not matter.
pub fn convert(
    documents: &[Value],
    functions: Option<&Functions>,
    namespace: Option<&str>,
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
            let (spec, notes) = mapping.to_spec(names.service(function), functions)?;
            let mut binding = json!({
                "apiVersion": QueueBinding::api_version(&()),
                "kind": QueueBinding::kind(&()),
                "metadata": {"name": name},
                "spec": spec,
            });
            if let Some(namespace) = namespace {
                binding["metadata"]["namespace"] = json!(namespace);
            }
            manifest::bindings(std::slice::from_ref(&binding))?;
            anyhow::Ok(Verdict::Imported { binding, notes })
        };
        verdicts
            .push((name.into(), convert().unwrap_or_else(|error| Verdict::Refused(error.root_cause().to_string()))));
    }
    Ok(verdicts)
}
