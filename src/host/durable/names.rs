//! The names of executions, and what is derived from them: folders, ARNs and callback ids.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::core::{Execution, Operation};
use crate::report::execution::is_digest;

const LONGEST_NAME: usize = 64;

pub fn is_name(text: &str) -> bool {
    (1..=LONGEST_NAME).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

pub fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// A name that is a digest already covers its function's name.
pub fn folder(function: &str, name: &str) -> String {
    if is_digest(name) { name.into() } else { format!("{function}.{name}") }
}

/// A name that the caller chose never starts twice. Its id follows from it, so a caller knows the ARN beforehand.
pub fn id_for_chosen(name: &str) -> String {
    digest(name)[..32].into()
}

pub fn arn(function_arn: &str, name: &str, id: &str) -> String {
    format!("{function_arn}:$LATEST/durable-execution/{name}/{id}")
}

/// The execution's name and id.
pub fn parse_arn(arn: &str) -> Option<(&str, &str)> {
    arn.split_once("/durable-execution/")?.1.split_once('/').filter(|(name, id)| is_name(name) && is_name(id))
}

/// A secret, and then the execution's name, by which any host finds it. Hex is base64 too, and is safe in a URL.
pub fn new_callback_id(name: &str) -> String {
    format!("{}{}", Uuid::new_v4().simple(), hex::encode(name))
}

pub fn name_in_callback_id(id: &str) -> Option<String> {
    String::from_utf8(hex::decode(id.get(uuid::fmt::Simple::LENGTH..)?).ok()?).ok().filter(|name| is_name(name))
}

/// The name of the execution that a chained invoke starts. It is the same at each attempt.
pub fn of_callee(function_arn: &str, execution: &Execution, invoke: &Operation) -> String {
    digest(&format!("{function_arn} {} {} {}", execution.start.id, execution.own().started, invoke.id))
}

/// The bare name in any form that Lambda's Invoke takes, such as an ARN with an alias.
pub fn of_function(reference: &str) -> &str {
    let qualified = reference.split_once("function:").map_or(reference, |(_, rest)| rest);
    qualified.split(':').next().unwrap_or_default()
}
