//! Lambda's event filtering: EventBridge patterns, applied to a message's record.
//!
//! A message that no filter matches is deleted, so whatever cannot be judged counts as a match.

mod matcher;
mod pattern;
mod wildcard;

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use self::pattern::Field;
pub use self::pattern::{Pattern, PatternError};

const RECORD_FIELDS: [&str; 10] = [
    "body",
    "messageAttributes",
    "attributes",
    "messageId",
    "receiptHandle",
    "md5OfBody",
    "md5OfMessageAttributes",
    "eventSource",
    "eventSourceARN",
    "awsRegion",
];

/// A pattern for an SQS record.
#[derive(Clone, Debug)]
pub struct Filter {
    pattern: Pattern,
    /// The fields of a record, and of its body, that the pattern looks at.
    record_fields: Vec<String>,
    body_fields: Vec<String>,
}

impl Filter {
    /// Lambda accepts a pattern on a field that no record has, and then deletes every message.
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let pattern = Pattern::parse(text)?;
        if let Some(name) = pattern.top_level_names().into_iter().find(|name| !RECORD_FIELDS.contains(name)) {
            let cause = r#"no record has this field, so every message would be deleted; put it inside {"body": {...}}"#;
            return Err(PatternError::at(name, cause));
        }
        let owned = |names: Vec<&str>| names.into_iter().map(String::from).collect();
        Ok(Self {
            record_fields: owned(pattern.top_level_names()),
            body_fields: owned(pattern.names_inside("body")),
            pattern,
        })
    }
}

/// Whether a message is to be delivered. `metadata` gives the JSON of its record without the body.
/// Each part is decoded only if a filter looks at it, and then once.
pub fn passes<'a>(filters: &[Filter], body: impl FnOnce() -> Cow<'a, str>, metadata: impl FnOnce() -> String) -> bool {
    let body = LazyCell::new(|| Body::of(&body(), |name| filters.iter().any(|each| has(&each.body_fields, name))));
    let metadata =
        LazyCell::new(|| excerpt(&metadata(), |name| filters.iter().any(|each| has(&each.record_fields, name))));
    let judge = |name: &str, field: &Field| match name {
        "body" => body.matches(field),
        _ => metadata.as_ref().is_none_or(|metadata| field.matches(metadata.get(name))),
    };
    filters.is_empty() || filters.iter().any(|filter| filter.pattern.holds(&judge))
}

/// The key `a.b` is part of the field `a`.
fn has(fields: &[String], key: &str) -> bool {
    fields.iter().any(|field| key.split('.').next() == Some(field))
}

/// The wanted keys of a JSON object. Passing over the others costs far less than building them.
fn excerpt(json: &str, is_wanted: impl Fn(&str) -> bool) -> Option<Value> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    fields
        .into_iter()
        .filter(|(key, _)| is_wanted(key))
        .map(|(key, raw)| Some((key, raw.get().parse::<Value>().ok()?)))
        .collect()
}

/// A pattern with fields applies to a JSON body only, and a list of values to a plain one only.
enum Body {
    Object(Value),
    Plain(Value),
    /// Lambda does not say which of the two a JSON array is, so either reading may match.
    Array {
        parsed: Value,
        text: Value,
    },
    /// JSON that is nested too deeply, or has a number too large, to be read.
    Unreadable,
}

impl Body {
    fn of(text: &str, is_wanted: impl Fn(&str) -> bool) -> Self {
        match excerpt(text, is_wanted).map_or_else(|| serde_json::from_str(text), Ok) {
            Ok(object @ Value::Object(_)) => Self::Object(object),
            Ok(parsed @ Value::Array(_)) => Self::Array { parsed, text: text.into() },
            Err(_) if serde_json::from_str::<IgnoredAny>(text).is_ok() => Self::Unreadable,
            _ => Self::Plain(text.into()),
        }
    }

    fn matches(&self, field: &Field) -> bool {
        match (self, field.has_values()) {
            (Self::Object(json) | Self::Array { parsed: json, .. }, false) => field.matches(Some(json)),
            (Self::Plain(text) | Self::Array { text, .. }, true) => field.matches(Some(text)),
            (Self::Unreadable, _) => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_and_json_bodies_need_patterns_of_their_own_kind() {
        let too_deep = format!(r#"{{"a": 1, "b": {}{}}}"#, "[".repeat(500), "]".repeat(500));
        for (pattern, body, expected) in [
            (r#"{"body": ["x"]}"#, "x", true),
            (r#"{"body": ["42"]}"#, "42", true),
            (r#"{"body": [{"prefix": "["}]}"#, "[1]", true),
            (r#"{"body": {"a": [1]}}"#, r#"[{"a": 1}]"#, true),
            (r#"{"body": [{"anything-but": "x"}]}"#, r#"{"a": 1}"#, false),
            (r#"{"body": {"a": [{"exists": false}]}}"#, "plain", false),
            (r#"{"body.a": [1]}"#, r#"{"a": 1}"#, true),
            (r#"{"$or": [{"body": ["x"]}, {"body": {"a": [1]}}]}"#, r#"{"a": 1}"#, true),
            (r#"{"messageAttributes": {"kind": {"stringValue": ["order"]}}}"#, "plain", true),
            (r#"{"messageAttributes": {"kind": {"stringValue": ["order"]}}, "body": ["x"]}"#, "y", false),
            (r#"{"body": {"a": [1]}}"#, &too_deep, true),
            (r#"{"body": {"b": [1]}}"#, &too_deep, true),
            (r#"{"body": {"a": {"b": [1]}}}"#, r#"{"a.b": 1, "c": 2}"#, true),
            (r#"{"body": {"$or": [{"a": [2]}, {"c": [2]}]}}"#, r#"{"a": 1, "c": 2}"#, true),
            (r#"{"body": {"a": [1]}}"#, r#"{"a": 1, "b": 1e999}"#, true),
            (r#"{"body": {"b": [1]}}"#, r#"{"a": 1, "b": 1e999}"#, true),
        ] {
            let metadata = || json!({"messageAttributes": {"kind": {"stringValue": "order"}}}).to_string();
            assert_eq!(
                passes(&[Filter::parse(pattern).unwrap()], || body.into(), metadata),
                expected,
                "{pattern} on {body}"
            );
        }
    }

    #[test]
    fn an_error_gives_the_place_and_the_cause() {
        for (pattern, expected) in [
            (r#"{"kind": ["order"]}"#, "at kind: no record has this field"),
            (r#"{"body": {"a": {"b": 1}}}"#, "at body.a.b: must be an object, or a list"),
            (r#"{"body": {"a": [1, {"prefx": "a"}]}}"#, r#"at body.a[1]: "prefx" is not an operator"#),
            (r#"{"body": {"$or": [{"a": [1]}, {"b": []}]}}"#, "at body.$or[1].b: an empty list"),
            (r#"{"body": ["#, "is not JSON: EOF while parsing a list at line 1 column 10"),
        ] {
            let error = Filter::parse(pattern).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
