//! Makes up a value that a pattern is likely to match. Conditions can contradict each other, so check the result.

use serde_json::{Map, Value, json};

use super::pattern::branches;

/// A value that matches the pattern. It is absent if the pattern wants no value there.
pub fn of(pattern: &Value) -> Option<Value> {
    match pattern {
        Value::Object(fields) => {
            let mut example = Value::Object(Map::new());
            add_fields(&mut example, fields);
            Some(example)
        }
        Value::Array(choices) => of_choice(choices.first()?),
        _ => None,
    }
}

fn add_fields(example: &mut Value, fields: &Map<String, Value>) {
    for (key, pattern) in fields {
        if let Some(branches) = branches(key, pattern) {
            branches.into_iter().take(1).for_each(|first| add_fields(example, first));
        } else if let Some(inside) = pattern.as_object() {
            add_fields(key.split('.').fold(&mut *example, field), inside);
        } else if let Some(value) = of(pattern) {
            *key.split('.').fold(&mut *example, field) = value;
        }
    }
}

fn field<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

fn of_choice(choice: &Value) -> Option<Value> {
    let Some((operator, operand)) = choice.as_object().and_then(|fields| fields.iter().next()) else {
        return Some(choice.clone());
    };
    match operator.as_str() {
        "exists" if operand == false => None,
        "exists" | "anything-but" => Some("example".into()),
        "numeric" => number(operand.as_array()?),
        "cidr" => Some(operand.as_str()?.split('/').next()?.into()),
        "wildcard" => Some(operand.as_str()?.replace('*', "").into()),
        _ => of_choice(operand),
    }
}

/// `comparisons` is a sign and a bound, once or twice.
fn number(comparisons: &[Value]) -> Option<Value> {
    let number = match comparisons {
        [_, low, _, high] => low.as_f64()?.midpoint(high.as_f64()?),
        [sign, bound] if sign == ">" => bound.as_f64()? + 1.0,
        [sign, bound] if sign == "<" => bound.as_f64()? - 1.0,
        _ => comparisons.last()?.as_f64()?,
    };
    Some(if number == number as i64 as f64 { json!(number as i64) } else { json!(number) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::Pattern;

    #[test]
    fn the_example_of_each_kind_of_condition_matches() {
        for pattern in [
            json!({"a": ["x", "y"], "b": {"c": [null], "d.e": [true]}, "b.f": [1.5]}),
            json!({"a": [{"prefix": "x"}], "b": [{"suffix": {"equals-ignore-case": "Y"}}], "c": [{"wildcard": "a*b"}]}),
            json!({"a": [{"numeric": [">", 5]}], "b": [{"numeric": [">", 0, "<", 1]}], "c": [{"numeric": ["<=", 2]}]}),
            json!({"a": [{"exists": true}], "b": [{"exists": false}], "c": [{"anything-but": ["x"]}]}),
            json!({"$or": [{"a": [{"cidr": "10.0.0.0/24"}]}, {"b": [1]}], "c": [2]}),
        ] {
            let example = of(&pattern).unwrap().to_string();
            assert!(Pattern::parse(&pattern.to_string()).unwrap().matches(&example), "{example} for {pattern}");
        }
    }
}
