//! A pattern's list of values, each a literal or an operator.

use std::cell::OnceCell;
use std::net::IpAddr;
use std::ops::{Bound, RangeBounds};

use foldhash::HashSet;
use ipnet::IpNet;
use serde_json::Value;

use super::wildcard::Wildcard;

pub const OPERATORS: [&str; 8] =
    ["anything-but", "cidr", "equals-ignore-case", "exists", "numeric", "prefix", "suffix", "wildcard"];

/// Comparing this many bytes of text counts as one step of a scan.
const BYTES_IN_A_STEP: usize = 16;

/// A value that is neither an object nor an array.
pub enum Leaf<'a> {
    Null,
    Bool(bool),
    /// Numbers compare as doubles, so 300 equals 300.0.
    Number(f64),
    Text {
        text: &'a str,
        in_lower_case: OnceCell<String>,
    },
}

impl<'a> Leaf<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::Text { text, in_lower_case: OnceCell::new() }
    }

    pub fn of(value: &'a Value) -> Option<Self> {
        match value {
            Value::Null => Some(Self::Null),
            Value::Bool(value) => Some(Self::Bool(*value)),
            Value::Number(number) => number.as_f64().map(Self::Number),
            Value::String(text) => Some(Self::text(text)),
            Value::Array(_) | Value::Object(_) => None,
        }
    }
}

/// A list, of which one entry must match. Literals are looked up, so a long list of them costs no more than one.
#[derive(Clone, Debug, Default)]
pub struct AnyOf {
    texts: HashSet<String>,
    numbers: HashSet<u64>,
    others: Vec<Matcher>,
    accepts_absence: bool,
    /// How many comparisons one leaf can take.
    comparisons: usize,
}

impl AnyOf {
    /// The error is the cause; the caller knows the place.
    pub fn add(&mut self, entry: &Value) -> Result<(), String> {
        match Leaf::of(entry) {
            Some(Leaf::Null) => self.add_matcher(Matcher::Null),
            Some(Leaf::Bool(value)) => self.add_matcher(Matcher::Bool(value)),
            Some(Leaf::Number(number)) => drop(self.numbers.insert(bits(number))),
            Some(Leaf::Text { text, .. }) => drop(self.texts.insert(text.into())),
            None if entry.is_array() => return Err("a list cannot hold another list".into()),
            None => {
                let (operator, operand) = single_field(entry).ok_or("must hold exactly one operator")?;
                self.add_matcher(Matcher::operator(operator, operand)?);
            }
        }
        Ok(())
    }

    fn add_matcher(&mut self, matcher: Matcher) {
        self.accepts_absence |= matches!(matcher, Matcher::Exists(false));
        self.comparisons += if let Matcher::AnythingBut(excluded) = &matcher { 1 + excluded.comparisons } else { 1 };
        self.others.push(matcher);
    }

    /// Whether a field with no leaf matches.
    pub fn accepts_absence(&self) -> bool {
        self.accepts_absence
    }

    pub fn matches(&self, leaf: &Leaf<'_>) -> bool {
        let is_listed = match leaf {
            Leaf::Number(number) => self.numbers.contains(&bits(*number)),
            Leaf::Text { text, .. } => self.texts.contains(*text),
            Leaf::Null | Leaf::Bool(_) => false,
        };
        is_listed || self.others.iter().any(|matcher| matcher.matches(leaf))
    }

    /// The most steps that `matches` takes.
    pub fn cost(&self, leaf: &Leaf<'_>) -> usize {
        let length = if let Leaf::Text { text, .. } = leaf { text.len() } else { 0 };
        (1 + self.comparisons) * (1 + length / BYTES_IN_A_STEP)
    }
}

/// Adding zero turns -0 into 0, which has other bits but is equal.
fn bits(number: f64) -> u64 {
    (number + 0.0).to_bits()
}

#[derive(Clone, Debug)]
enum Matcher {
    Exists(bool),
    Null,
    Bool(bool),
    Numeric(Bound<f64>, Bound<f64>),
    Text(Wildcard),
    /// Holds its pattern in lower case.
    TextIgnoringCase(Wildcard),
    Cidr(IpNet),
    AnythingBut(AnyOf),
}

impl Matcher {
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

    fn exclusions(operand: &Value) -> Result<AnyOf, String> {
        let (operator, values) =
            single_field(operand).map_or((None, operand), |(operator, values)| (Some(operator), values));
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        let all = |test: fn(&Value) -> bool| !values.is_empty() && values.iter().all(test);
        let mut excluded = AnyOf::default();
        match operator {
            None if all(Value::is_string) || all(Value::is_number) => {
                values.iter().try_for_each(|value| excluded.add(value))?;
            }
            Some("prefix" | "suffix") if values.iter().any(|value| value == "") => {
                return Err("anything-but cannot take an empty prefix or suffix".into());
            }
            Some(operator @ ("prefix" | "suffix" | "wildcard" | "equals-ignore-case")) if all(Value::is_string) => {
                for value in values {
                    excluded.add_matcher(Self::operator(operator, value)?);
                }
            }
            _ => {
                let accepted = "strings or numbers, or prefix, suffix, wildcard or equals-ignore-case with strings";
                return Err(format!("anything-but takes {accepted}"));
            }
        }
        Ok(excluded)
    }

    fn matches(&self, leaf: &Leaf<'_>) -> bool {
        match (self, leaf) {
            (Self::Exists(is_wanted), _) => *is_wanted,
            (Self::Null, Leaf::Null) => true,
            (Self::Bool(wanted), Leaf::Bool(value)) => wanted == value,
            (Self::Numeric(low, high), Leaf::Number(number)) => (*low, *high).contains(number),
            (Self::AnythingBut(excluded), _) => !excluded.matches(leaf),
            (Self::Text(pattern), Leaf::Text { text, .. }) => pattern.matches(text),
            (Self::TextIgnoringCase(pattern), Leaf::Text { text, in_lower_case }) => {
                pattern.matches(in_lower_case.get_or_init(|| lower_case(text)))
            }
            (Self::Cidr(network), Leaf::Text { text, .. }) => {
                text.parse::<IpAddr>().is_ok_and(|ip| network.contains(&ip))
            }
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
        [("=", number)] => Some(Matcher::Numeric(Bound::Included(number), Bound::Included(number))),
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
    use crate::filter::Pattern;

    #[test]
    fn each_operator_matches_one_value_and_not_another() {
        for (entry, yes, no) in [
            (json!(300), json!(300.0), json!("300")),
            (json!(0), json!(-0.0), json!(false)),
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
            let pattern = Pattern::parse(&json!({"a": [entry]}).to_string()).unwrap();
            let matches = |value| pattern.matches(&json!({"a": value}).to_string());
            assert_eq!((matches(yes), matches(no)), (true, false), "{entry}");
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
            assert!(AnyOf::default().add(&entry).is_err(), "{entry}");
        }
    }
}
