//! Reads a YAML or JSON file of one or more documents.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

const MAX_BYTES: u64 = 16 << 20;

/// Reads a file, or standard input for `-`.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    let input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "is larger than {} MiB; split it", MAX_BYTES >> 20);
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!damaged, "is not UTF-8 text; save it as UTF-8");
    parse(&text)
}

pub fn parse(text: &str) -> Result<Vec<Value>> {
    // The AWS CLI writes one JSON value for each page, which together are not YAML. YAML may start with a brace too.
    match serde_json::Deserializer::from_str(text).into_iter().collect() {
        Ok(documents) => Ok(documents),
        Err(not_json) => parse_yaml(text).map_err(|not_yaml| {
            if text.trim_start().starts_with(['{', '[']) { anyhow!("is not JSON: {not_json}") } else { not_yaml }
        }),
    }
}

fn parse_yaml(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        // Snippets would copy the lines of a neighbouring Secret into the error.
        with_snippet: false,
        budget: serde_saphyr::budget! { max_documents: 50_000, max_nodes: 2_000_000, max_events: 4_000_000 },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| anyhow!("is not YAML: {error}"))
}
