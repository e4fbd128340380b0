//! Finds the entries in what the AWS CLI has printed.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// `key` names the list, if the command prints one.
pub fn entries<'a>(documents: &'a [Value], key: &str) -> Result<Vec<&'a Value>> {
    let last =
        documents.iter().rfind(|document| !document.is_null()).context("is empty; see whether the export failed")?;
    ensure!(
        last["NextToken"].is_null() && last["NextMarker"].is_null(),
        "is one page of several; export again without --max-items or --no-paginate"
    );
    Ok(flatten(documents, key))
}

/// The CLI prints one object, a list under `key`, or with `--query` or `yaml-stream` a list of either.
fn flatten<'a>(documents: &'a [Value], key: &str) -> Vec<&'a Value> {
    let inside = |document: &'a Value| match document.as_array().or_else(|| document[key].as_array()) {
        Some(list) => flatten(list, key),
        None => Vec::from_iter((!document.is_null()).then_some(document)),
    };
    documents.iter().flat_map(inside).collect()
}
