//! Writes YAML that Kubernetes reads back as it was meant.

use anyhow::Result;
use serde_json::Value;

/// One document, with the line that starts it.
pub fn document(object: &Value) -> Result<String> {
    commented(object, &[])
}

pub fn commented(object: &Value, comments: &[String]) -> Result<String> {
    let is_line_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let comments: String = comments.iter().map(|text| format!("# {}\n", text.replace(is_line_break, " "))).collect();
    Ok(format!("---\n{comments}{}", serde_saphyr::to_string(object)?))
}
