//! Lambda's event filtering: EventBridge patterns, applied to a message's record.
//!
//! A message that no filter matches is deleted, so whatever cannot be judged counts as a match.

mod example;
mod matcher;
mod pattern;
mod scan;
mod wildcard;

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::IgnoredAny;

use self::matcher::Leaf;
pub use self::pattern::{Pattern, PatternError};
use self::scan::{Index, PlaceId, ROOT, Scan};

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
    text: Arc<str>,
}

impl Filter {
    /// Lambda accepts a pattern on a field that no record has, and then deletes every message.
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let pattern = Pattern::parse(text)?;
        if let Some(name) = pattern.top_level_names().into_iter().find(|name| !RECORD_FIELDS.contains(name)) {
            let cause = r#"no record has this field, so every message would be deleted; put it inside {"body": {...}}"#;
            return Err(PatternError::at(name, cause));
        }
        Ok(Self { pattern, text: text.into() })
    }
}

/// Filters that are applied together, in one pass over a message.
#[derive(Clone, Debug)]
pub struct Filters {
    index: Index,
    texts: Vec<Arc<str>>,
}

impl Filters {
    pub fn new(filters: &[Filter]) -> Self {
        let texts = filters.iter().map(|filter| filter.text.clone()).collect();
        Self { index: Index::new(filters.iter().map(|filter| &filter.pattern)), texts }
    }

    /// For each filter, the fields of a record that is likely to match it.
    pub fn examples(&self) -> impl Iterator<Item = serde_json::Value> {
        self.texts.iter().filter_map(|text| example::of(&serde_json::from_str(text).ok()?))
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// Whether any filter looks at the field with this path.
    pub fn look_at(&self, path: &[&str]) -> bool {
        self.index.has_place(path)
    }

    /// Whether a message is to be delivered. `metadata` gives the JSON of its record without the body.
    /// Each part is decoded only if a filter looks at it.
    pub fn pass<'a>(&self, body: impl FnOnce() -> Cow<'a, str>, metadata: impl FnOnce() -> String) -> bool {
        self.judge(|| Some(body()), metadata)
    }

    /// The same for a message whose body is out of reach, so that only its other fields can rule it out.
    pub fn pass_without_body(&self, metadata: impl FnOnce() -> String) -> bool {
        self.judge(|| None, metadata)
    }

    fn judge<'a>(&self, body: impl FnOnce() -> Option<Cow<'a, str>>, metadata: impl FnOnce() -> String) -> bool {
        let index = &self.index;
        if index.is_empty() {
            return true;
        }
        let mut record = Scan::new(index);
        if index.top_level().keys().any(|name| name != "body") && record.read_json(ROOT, &metadata()).is_err() {
            return true;
        }
        let Some(&place) = index.top_level().get("body") else {
            return index.any_matches(&|field| record.matches(field));
        };
        let body = body().and_then(|text| Body::read(index, place, &text));
        index.any_matches(&|field| {
            if !index.fields_at(place).contains(&field) {
                return record.matches(field);
            }
            let Some(Body { as_json, as_text }) = &body else { return true };
            let scan = if index.has_values(field) { as_text } else { as_json };
            scan.as_ref().is_some_and(|scan| scan.matches(field))
        })
    }
}

/// A pattern with fields applies to a JSON body only, and a list of values to a plain one only.
/// Lambda does not say which of the two a JSON array is, so it is read as both.
struct Body<'a> {
    as_json: Option<Scan<'a>>,
    as_text: Option<Scan<'a>>,
}

impl<'a> Body<'a> {
    /// Gives nothing for a body that is nested too deeply, has a number too large, or is too costly to judge.
    fn read(index: &'a Index, place: PlaceId, text: &str) -> Option<Self> {
        let (start, mut as_json) = (text.trim_start(), None);
        if start.starts_with(['{', '[']) {
            let mut scan = Scan::new(index);
            if scan.read_json(place, text).is_ok() {
                as_json = Some(scan);
            } else if serde_json::from_str::<IgnoredAny>(text).is_ok() {
                return None;
            }
        }
        if as_json.is_some() && start.starts_with('{') {
            return Some(Self { as_json, as_text: None });
        }
        let mut as_text = Scan::new(index);
        as_text.read_leaf::<serde_json::Error>(place, &Leaf::text(text)).ok()?;
        Some(Self { as_json, as_text: Some(as_text) })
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
                Filters::new(&[Filter::parse(pattern).unwrap()]).pass(|| body.into(), metadata),
                expected,
                "{pattern} on {body}"
            );
        }
    }

    #[test]
    fn long_lists_of_literals_are_judged_on_the_largest_body_and_endless_comparisons_are_not() {
        let body = json!({"a": vec![0; 500_000]}).to_string();
        let passes = |values: serde_json::Value| {
            let filter = Filter::parse(&json!({"body": {"a": values}}).to_string()).unwrap();
            Filters::new(&vec![filter; 10]).pass(|| body.as_str().into(), String::new)
        };
        assert!(!passes((1..1000).collect()));
        assert!(passes((1..150).map(|n| json!({"numeric": [">", n]})).collect()));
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
