//! What each parameter of an SQS mapping becomes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::function::{Functions, LONGEST_CALL};

/// Lambda's on-demand mode goes to 1,250 calls at once.
const ON_DEMAND_POLLERS: (i64, i64) = (1, 125);
const PROVISIONED_POLLERS: (i64, i64) = (2, 200);

/// What Lambda says of a mapping, as opposed to what a user set.
const READ_ONLY: [&str; 4] = ["EventSourceMappingArn", "LastModified", "LastProcessingResult", "StateTransitionReason"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Mapping {
    #[serde(rename = "UUID")]
    pub uuid: Option<String>,
    pub event_source_arn: String,
    #[serde(alias = "FunctionName")]
    pub function_arn: String,
    state: Option<String>,
    enabled: Option<bool>,
    batch_size: Option<i64>,
    maximum_batching_window_in_seconds: Option<i64>,
    function_response_types: Option<Vec<String>>,
    scaling_config: Option<BTreeMap<String, i64>>,
    provisioned_poller_config: Option<BTreeMap<String, i64>>,
    filter_criteria: Option<BTreeMap<String, Vec<Filter>>>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Filter {
    pattern: String,
}

impl Mapping {
    /// The spec, and a note for each thing that it leaves out.
    pub fn to_spec(&self, service: &str, functions: Option<&Functions>) -> Result<(Value, Vec<String>)> {
        let filters = self.filter_criteria.iter().flat_map(BTreeMap::values).flatten();
        let filters: Vec<_> = filters.map(|filter| json!({"pattern": filter.pattern})).collect();
        ensure!(
            !filters.is_empty()
                || !["KMSKeyArn", "FilterCriteriaError"].iter().any(|key| self.rest.get(*key).is_some_and(is_set)),
            "its filters are encrypted, and not in this file; export it with `aws lambda get-event-source-mapping` \
             and kms:Decrypt, or remove KMSKeyArn if it has none"
        );
        let (minimum, maximum) = match self.provisioned_poller_config.as_ref().filter(|config| !config.is_empty()) {
            Some(config) => (
                config.get("MinimumPollers").copied().unwrap_or(PROVISIONED_POLLERS.0),
                config.get("MaximumPollers").copied().unwrap_or(PROVISIONED_POLLERS.1),
            ),
            None => ON_DEMAND_POLLERS,
        };
        let mut spec = json!({
            "queue": {"arn": self.event_source_arn},
            "target": {"service": {"name": service}},
            "suspend": true,
            "batchSize": self.batch_size.unwrap_or(10),
            "batchingWindow": format!("{}s", self.maximum_batching_window_in_seconds.unwrap_or_default()),
            "reportBatchItemFailures": self.function_response_types.iter().flatten().any(|kind| kind == "ReportBatchItemFailures"),
            "scaling": {"minimumPollers": minimum, "maximumPollers": maximum},
        });
        if !filters.is_empty() {
            spec["filters"] = json!(filters);
        }
        if let Some(calls) = self.scaling_config.as_ref().and_then(|config| config.get("MaximumConcurrency")) {
            spec["limits"] = json!({"concurrency": calls});
        }
        let mut notes = self.notes();
        match functions.map(|functions| functions.find(&self.function_arn)) {
            Some(Some(function)) => {
                spec["target"]["timeout"] = json!(format!("{}s", function.longest_run().min(LONGEST_CALL)));
            }
            Some(None) => {
                notes.push("its function is not among those given, so target.timeout is the default, 30s".into());
            }
            None => {}
        }
        Ok((spec, notes))
    }

    fn notes(&self) -> Vec<String> {
        let left_out = self.rest.iter().filter(|(key, value)| is_set(value) && !READ_ONLY.contains(&key.as_str()));
        let note = |(key, _): (&String, _)| {
            let why = match key.as_str() {
                "KMSKeyArn" => "filters are plain text in a binding",
                "MetricsConfig" => "metrics are always on",
                "Tags" => "add labels, or spec.pods.labels, instead",
                _ => "it has no counterpart for SQS",
            };
            format!("{key} is left out: {why}")
        };
        let is_off = self.enabled == Some(false)
            || self
                .state
                .as_ref()
                .is_some_and(|state| !matches!(state.as_str(), "Enabled" | "Enabling" | "Creating" | "Updating"));
        is_off
            .then(|| "the mapping is not enabled, so you may want to leave this suspended".into())
            .into_iter()
            .chain(left_out.map(note))
            .collect()
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter().any(is_set),
        Value::Object(fields) => fields.values().any(is_set),
        Value::Bool(_) | Value::Number(_) => true,
    }
}
