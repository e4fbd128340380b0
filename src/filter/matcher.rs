//! One entry in a pattern's list of values: a literal, or an operator.

use std::net::IpAddr;
use std::ops::{Bound, RangeBounds};

use ipnet::IpNet;
use serde_json::Value;

use super::wildcard::Wildcard;

pub const OPERATORS: [&str; 8] =
    ["anything-but", "cidr", "equals-ignore-case", "exists", "numeric", "prefix", "suffix", "wildcard"];

#[derive(Clone, Debug)]
pub enum Matcher {
    Exists(bool),
    /// A string, a boolean or null.
    Equals(Value),
    /// Numbers compare as doubles, so 300 equals 300.0.
    Numeric(Bound<f64>, Bound<f64>),
    Text(Wildcard),
    /// Holds its pattern in lower case.
    TextIgnoringCase(Wildcard),
    Cidr(IpNet),
    AnythingBut(Vec<Matcher>),
}

impl Matcher {
    /// The error is the cause; the caller knows the place.
    pub fn parse(entry: &Value) -> Result<Self, String> {
        match entry {
            Value::Object(fields) => match fields.iter().collect::<Vec<_>>()[..] {
                [(operator, operand)] => Self::operator(operator, operand),
                _ => Err("must hold exactly one operator".into()),
            },
            Value::Array(_) => Err("a list cannot hold another list".into()),
            literal => Ok(literal.as_f64().map_or_else(|| Self::Equals(literal.clone()), Self::exactly)),
        }
    }

    fn exactly(number: f64) -> Self {
        Self::Numeric(Bound::Included(number), Bound::Included(number))
    }

    fn operator(operator: &str, operand: &Value) -> Result<Self, String> {
        let text = || operand.as_str().ok_or_else(|| format!("{operator} takes a string"));
        let affix = |text: &str| if operator == "prefix" { Wildcard::prefix(text) } else { Wildcard::suffix(text) };
        match operator {
            "exists" => operand.as_bool().map(Self::Exists).ok_or_else(|| "exists takes true or false".into()),
            "prefix" | "suffix" => match single_field(operand) {
                Some(("equals-ignore-case", Value::String(text))) => Ok(Self::TextIgnoringCase(affix(&lower_case(text)))),
                _ => Ok(Self::Text(affix(text()?))),
            },
            "equals-ignore-case" => Ok(Self::TextIgnoringCase(Wildcard::exact(&lower_case(text()?)))),
            "wildcard" => Wildcard::parse(text()?).map(Self::Text),
            "cidr" => text()?.parse().map(Self::Cidr).map_err(|_| "cidr takes a network such as 10.0.0.0/24".into()),
            "numeric" => numeric(operand).ok_or_else(|| {
                r#"numeric takes ["=", 1], one bound such as [">", 0], or a lower and then a higher one: [">", 0, "<=", 5]"#.into()
            }),
            "anything-but" => Self::exclusions(operand).map(Self::AnythingBut),
            _ => Err(format!("{operator:?} is not an operator; use one of {}", OPERATORS.join(", "))),
        }
    }

    fn exclusions(operand: &Value) -> Result<Vec<Self>, String> {
        let (operator, values) =
            single_field(operand).map_or((None, operand), |(operator, values)| (Some(operator), values));
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        let all = |test: fn(&Value) -> bool| !values.is_empty() && values.iter().all(test);
        match operator {
            None if all(Value::is_string) || all(Value::is_number) => values.iter().map(Self::parse).collect(),
            Some("prefix" | "suffix") if values.iter().any(|value| value == "") => {
                Err("anything-but cannot take an empty prefix or suffix".into())
            }
            Some(operator @ ("prefix" | "suffix" | "wildcard" | "equals-ignore-case")) if all(Value::is_string) => {
                values.iter().map(|value| Self::operator(operator, value)).collect()
            }
            _ => Err(
                "anything-but takes strings or numbers, or prefix, suffix, wildcard or equals-ignore-case with strings"
                    .into(),
            ),
        }
    }

    /// Only leaves count, and any element of an array may be the one.
    pub fn matches(&self, value: Option<&Value>) -> bool {
        let found = value.is_some_and(|value| self.matches_any_leaf(value));
        found != matches!(self, Self::Exists(false))
    }

    fn matches_any_leaf(&self, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Array(items)) => items.iter().any(|item| self.matches_any_leaf(item)),
            (_, Value::Object(_)) => false,
            (Self::Exists(_), _) => true,
            (Self::Equals(literal), _) => literal == value,
            (Self::Numeric(low, high), _) => value.as_f64().is_some_and(|number| (*low, *high).contains(&number)),
            (Self::AnythingBut(excluded), _) => !excluded.iter().any(|matcher| matcher.matches_any_leaf(value)),
            (Self::Text(pattern), Value::String(text)) => pattern.matches(text),
            (Self::TextIgnoringCase(pattern), Value::String(text)) => pattern.matches(&lower_case(text)),
            (Self::Cidr(network), Value::String(text)) => text.parse::<IpAddr>().is_ok_and(|ip| network.contains(&ip)),
            _ => false,
        }
    }
}

/// Letter by letter: a whole string's lower case depends on where its words end.
fn lower_case(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

fn single_field(value: &Value) -> Option<(&str, &Value)> {
    value.as_object().filter(|fields| fields.len() == 1)?.iter().next().map(|(key, value)| (key.as_str(), value))
}

fn numeric(operand: &Value) -> Option<Matcher> {
    let bound = |operator: &str, number| {
        if operator.ends_with('=') { Bound::Included(number) } else { Bound::Excluded(number) }
    };
    let terms = operand.as_array()?.chunks(2).map(|term| Some((term[0].as_str()?, term.get(1)?.as_f64()?)));
    match terms.collect::<Option<Vec<_>>>()?[..] {
        [("=", number)] => Some(Matcher::exactly(number)),
        [(above @ (">" | ">="), low)] => Some(Matcher::Numeric(bound(above, low), Bound::Unbounded)),
        [(below @ ("<" | "<="), high)] => Some(Matcher::Numeric(Bound::Unbounded, bound(below, high))),
        [(above @ (">" | ">="), low), (below @ ("<" | "<="), high)] if low < high => {
            Some(Matcher::Numeric(bound(above, low), bound(below, high)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_matches_one_value_and_not_another() {
        for (entry, yes, no) in [
            (json!(300), json!(300.0), json!("300")),
            (json!(null), json!(null), json!("null")),
            (json!({"exists": true}), json!(null), json!({"a": 1})),
            (json!({"exists": false}), json!([]), json!(false)),
            (json!({"prefix": "a*"}), json!("a*b"), json!("ab")),
            (json!({"suffix": {"equals-ignore-case": ".PNG"}}), json!("a.Png"), json!("png")),
            (json!({"equals-ignore-case": "ÉA"}), json!("éa"), json!("éab")),
            (json!({"wildcard": r"a\**c"}), json!("a*bc"), json!("abc")),
            (json!({"numeric": [">", 0, "<=", 5]}), json!(5), json!(0)),
            (json!({"cidr": "2001:db8::/32"}), json!("2001:db8::1"), json!("10.0.0.1")),
            (json!({"anything-but": [1, 2]}), json!([1, 3]), json!(2.0)),
            (json!({"anything-but": {"prefix": ["a", "b"]}}), json!(12), json!("bc")),
        ] {
            let matcher = Matcher::parse(&entry).unwrap();
            assert_eq!((matcher.matches(Some(&yes)), matcher.matches(Some(&no))), (true, false), "{entry}");
        }
    }

    #[test]
    fn malformed_operators_are_refused() {
        for entry in [
            json!({}),
            json!({"prefix": "a", "suffix": "b"}),
            json!({"exists": "true"}),
            json!({"numeric": []}),
            json!({"numeric": [">", 5, "<", 5]}),
            json!({"cidr": "10.0.0.1"}),
            json!({"wildcard": r"a\b"}),
            json!({"anything-but": []}),
            json!({"anything-but": [1, "a"]}),
            json!({"anything-but": {"numeric": [">", 1]}}),
        ] {
            assert!(Matcher::parse(&entry).is_err(), "{entry}");
        }
    }
}
