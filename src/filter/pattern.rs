//! The structure of a pattern: fields that must all match, and `$or`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::matcher::{AnyOf, OPERATORS};
use super::scan::{Index, ROOT, Scan};

/// Lambda's limit.
const MAX_CHARS: usize = 4096;
const MAX_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PatternError(String);

impl PatternError {
    pub(super) fn at(place: &str, cause: &str) -> Self {
        Self(format!("at {}: {cause}", place.trim_start_matches('.')))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pattern {
    pub(super) fields: BTreeMap<String, Field>,
    /// One pattern of each list must match.
    pub(super) alternatives: Vec<Vec<Pattern>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Field {
    pub values: Option<AnyOf>,
    pub inside: Pattern,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        if text.chars().count() > MAX_CHARS {
            return Err(PatternError(format!("is longer than {MAX_CHARS} characters; split it into several filters")));
        }
        let mut pattern = Self::default();
        match serde_json::from_str(text).map_err(|error| PatternError(format!("is not JSON: {error}")))? {
            Value::Object(fields) if !fields.is_empty() => pattern.add(&fields, "", 0)?,
            _ => {
                return Err(PatternError(
                    r#"must be a JSON object with fields, such as {"body": {"kind": ["order"]}}"#.into(),
                ));
            }
        }
        Ok(pattern)
    }

    fn add(&mut self, fields: &Map<String, Value>, place: &str, depth: usize) -> Result<(), PatternError> {
        if fields.is_empty() {
            return Err(PatternError::at(place, "an empty object says nothing; add a field, or remove it"));
        }
        for (key, value) in fields {
            let place = &format!("{place}.{key}");
            let depth = depth + key.split('.').count();
            if depth > MAX_DEPTH {
                return Err(PatternError::at(place, &format!("fields are nested more than {MAX_DEPTH} deep")));
            }
            match branches(key, value) {
                Some(branches) => self.add_alternatives(&branches, place, depth)?,
                None => self.field(key).set(value, place, depth)?,
            }
        }
        Ok(())
    }

    fn add_alternatives(
        &mut self,
        branches: &[&Map<String, Value>],
        place: &str,
        depth: usize,
    ) -> Result<(), PatternError> {
        if branches.len() < 2 {
            return Err(PatternError::at(place, "needs at least two patterns"));
        }
        let mut alternatives = vec![Self::default(); branches.len()];
        for (index, (pattern, fields)) in alternatives.iter_mut().zip(branches).enumerate() {
            pattern.add(fields, &format!("{place}[{index}]"), depth)?;
        }
        self.alternatives.push(alternatives);
        Ok(())
    }

    /// `"a.b"` and `{"a": {"b": ...}}` are the same field.
    fn field(&mut self, key: &str) -> &mut Field {
        match key.split_once('.') {
            Some((first, rest)) => self.fields.entry(first.into()).or_default().inside.field(rest),
            None => self.fields.entry(key.into()).or_default(),
        }
    }

    /// Whether a JSON object matches, or cannot be judged.
    pub fn matches(&self, json: &str) -> bool {
        let index = Index::new([self]);
        let mut scan = Scan::new(&index);
        scan.read_json(ROOT, json).is_err() || index.any_matches(&|field| scan.matches(field))
    }

    pub(super) fn top_level_names(&self) -> Vec<&str> {
        let in_branches = self.alternatives.iter().flatten().flat_map(Self::top_level_names);
        self.fields.keys().map(String::as_str).chain(in_branches).collect()
    }
}

impl Field {
    fn set(&mut self, value: &Value, place: &str, depth: usize) -> Result<(), PatternError> {
        match value {
            Value::Object(fields) => self.inside.add(fields, place, depth),
            Value::Array(items) if items.is_empty() => {
                Err(PatternError::at(place, "an empty list matches nothing; list a value"))
            }
            Value::Array(items) => {
                let values = self.values.insert(AnyOf::default());
                for (index, item) in items.iter().enumerate() {
                    values.add(item).map_err(|cause| PatternError::at(&format!("{place}[{index}]"), &cause))?;
                }
                Ok(())
            }
            _ => Err(PatternError::at(place, &format!("must be an object, or a list such as [{value}]"))),
        }
    }
}

/// `$or` is an ordinary field when it lists values or operators rather than patterns.
pub(super) fn branches<'a>(key: &str, value: &'a Value) -> Option<Vec<&'a Map<String, Value>>> {
    let is_pattern = |fields: &&Map<String, Value>| !fields.keys().any(|key| OPERATORS.contains(&key.as_str()));
    value.as_array().filter(|_| key == "$or")?.iter().map(|item| item.as_object().filter(is_pattern)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_followed_through_arrays_dots_and_alternatives() {
        for (pattern, event, expected) in [
            (r#"{"a": {"b": [1], "c": [2]}}"#, r#"{"a": [{"b": 1}, {"b": 1, "c": 2}]}"#, true),
            (r#"{"a.b": [1], "a.c": [2]}"#, r#"{"a": [{"b": 1}, {"c": 2}]}"#, false),
            (r#"{"a": {"b": [1], "c": [2]}}"#, r#"{"a.b": 1, "a": {"c": 2}}"#, true),
            (r#"{"a": {"b": [1], "c": [2]}}"#, r#"{"a.b": 1, "a": [{"c": 3}], "a.c": 2}"#, true),
            (r#"{"a": [3]}"#, r#"{"a": [[1], [2, [3.0]]]}"#, true),
            (r#"{"a": [1], "a": [2]}"#, r#"{"a": 2}"#, true),
            (r#"{"a": [1], "$or": [{"b": [1]}, {"$or": [{"c": [1]}, {"d": [1]}]}]}"#, r#"{"a": 1, "d": 1}"#, true),
            (r#"{"a": [1], "$or": [{"b": [1]}, {"c": [1]}]}"#, r#"{"b": 1}"#, false),
            (r#"{"$or": [{"prefix": "x"}, "y"]}"#, r#"{"$or": "y"}"#, true),
            (r#"{"a": {"b": [{"exists": false}]}}"#, r#"{"a": []}"#, true),
        ] {
            let matches = Pattern::parse(pattern).unwrap().matches(event);
            assert_eq!(matches, expected, "{pattern} on {event}");
        }
    }

    #[test]
    fn patterns_past_the_limits_are_refused() {
        let error = |text: String| Pattern::parse(&text).unwrap_err().to_string();
        assert!(error(format!(r#"{{"{}a": [1]}}"#, "a.".repeat(32))).contains("more than 32 deep"));
        assert!(error(format!(r#"{{"a": ["{}"]}}"#, "a".repeat(4096))).contains("longer than 4096"));
    }
}
