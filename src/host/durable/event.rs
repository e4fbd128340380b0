//! Reads the SQS messages in an execution's input. Any other input has none.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::core::{Execution, Status};
use super::names;
use crate::queue::{Attribute, Outgoing};
use crate::target::Outcome;
use crate::target::reply::judge_result;

/// A dead letter keeps its id, but is other work. Stored executions are named for this form, so it must not change.
#[derive(Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub message_id: String,
    #[serde(rename = "eventSourceARN")]
    pub queue: Option<String>,
    body: Option<String>,
}

impl Record {
    pub fn digest(&self) -> String {
        names::digest(&json!(self).to_string())
    }
}

pub fn records(input: &str) -> Vec<Record> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Event {
        records: Vec<Record>,
    }
    serde_json::from_str::<Event>(input).map(|event| event.records).unwrap_or_default()
}

/// The execution's name, which is the same for the same messages in any order.
pub fn name(function: &str, records: &[Record]) -> String {
    names::digest(&json!([function, records.iter().collect::<BTreeSet<_>>()]).to_string())
}

/// The event with only the records at whose position `keeps` is true.
pub fn only(input: &str, keeps: &[bool]) -> String {
    let (mut event, mut keeps) = (input.parse::<Value>().unwrap_or_default(), keeps.iter());
    if let Some(Value::Array(records)) = event.get_mut("Records") {
        records.retain(|_| keeps.next() == Some(&true));
    }
    event.to_string()
}

/// Why one message of an execution is not done.
pub struct Undone {
    pub position: usize,
    pub code: String,
    pub message: String,
}

/// The messages that an ended execution has left undone, as the poller would have judged its reply.
pub fn undone(execution: &Execution, records: &[Record]) -> Vec<Undone> {
    let Some((_, ending)) = &execution.ending else { return Vec::new() };
    let all = |code: &str, message: &str| {
        (0..records.len()).map(|position| Undone { position, code: code.into(), message: message.into() }).collect()
    };
    if ending.status != Status::Succeeded {
        return all(ending.code(), ending.error_type_and_message().1);
    }
    let (result, ids) =
        (ending.result.as_deref().unwrap_or_default(), records.iter().map(|record| &*record.message_id));
    match judge_result(result.as_bytes(), ids, execution.start.terms.reports_failures) {
        Outcome::Answered { failed } => failed
            .into_iter()
            .map(|item| Undone { position: item.position, code: item.code().into(), message: item.message })
            .collect(),
        Outcome::Failed { problem, .. } => all(&problem.reason.to_string(), &problem.message),
        Outcome::Refused(_) | Outcome::LetGo | Outcome::NoPayload(_) => Vec::new(),
    }
}

/// The message of a record, as its sender gave it.
pub fn outgoing(record: &Value) -> Outgoing {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let attribute = |(name, value): (&String, &Value)| {
        let (string_value, binary_value) = (text(&value["stringValue"]), text(&value["binaryValue"]));
        Some((name.clone(), Attribute { data_type: text(&value["dataType"])?, string_value, binary_value }))
    };
    let trace =
        text(&record["attributes"]["AWSTraceHeader"]).map(|trace| ("AWSTraceHeader".into(), Attribute::string(trace)));
    Outgoing {
        message_attributes: record["messageAttributes"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(attribute)
            .collect(),
        message_system_attributes: BTreeMap::from_iter(trace),
        message_group_id: text(&record["attributes"]["MessageGroupId"]),
        ..Outgoing::new(text(&record["body"]).unwrap_or_default())
    }
}
