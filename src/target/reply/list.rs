//! Reads `batchItemFailures`, the list of Lambda's partial batch response.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{bad_reply, duration, json};
use crate::target::{ItemFailure, Outcome};

/// The outcome of a call with the records of these `ids`.
pub fn judge<'a>(list: &RawValue, ids: impl Iterator<Item = &'a str>) -> Outcome {
    let is_list = json::is_array(list) || list.get() == "null";
    if is_list && json::is_blank(list) {
        return Outcome::done();
    }
    let positions: HashMap<&str, usize> = ids.zip(0..).collect();
    let mut failed = BTreeMap::new();
    let (mut is_malformed, mut has_stranger) = (!is_list, false);
    let read = json::each_element(list, |entry| {
        let Some((id, item)) = read_entry(entry) else { return is_malformed = true };
        let Some(&position) = positions.get(id.as_str()) else { return has_stranger = true };
        // Of two entries for one message, the one that keeps it wins.
        if failed.get(&position).is_none_or(|known: &ItemFailure| known.is_permanent) {
            failed.insert(position, ItemFailure { position, ..item });
        }
    });
    if is_malformed || read.is_err() {
        bad_reply(r#"has a malformed batchItemFailures; list entries like {"itemIdentifier": "MESSAGE ID"}"#)
    } else if has_stranger {
        bad_reply("lists an itemIdentifier that is not in the batch; use the record's messageId")
    } else {
        Outcome::Answered { failed: failed.into_values().collect() }
    }
}

/// An optional field of the wrong type is passed over, which leaves an ordinary failure.
fn read_entry(entry: &RawValue) -> Option<(String, ItemFailure)> {
    let (mut id, mut item) = (None, ItemFailure::default());
    let read = json::each_field(entry, |name, value| match name {
        "itemIdentifier" => id = json::text_start(value),
        "retryable" => item.is_permanent = value.get() == "false",
        "retryAfterSeconds" if !value.get().starts_with('"') => {
            item.retry_after = f64::deserialize(value).ok().and_then(duration);
        }
        "errorMessage" => item.message = json::text_start(value).unwrap_or_default(),
        _ => {}
    });
    Some((read.ok().and(id)?, item))
}
