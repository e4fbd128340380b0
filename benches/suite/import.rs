//! `import` and `check` on a large estate, and on one ten times as large.

use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::process::BINARY;

pub fn run() -> anyhow::Result<()> {
    let mapping = |n| {
        let filters = json!({"Filters": [{"Pattern": r#"{"body": {"kind": ["order"]}}"#}]});
        json!({"EventSourceArn": format!("arn:aws:sqs:eu-west-1:1:q{n}"), "FunctionArn": format!("f{n}"), "FilterCriteria": filters})
    };
    let file = tempfile::NamedTempFile::new()?;
    for count in [200, 2000] {
        let mut input = (0..count).map(mapping).collect::<Value>().to_string().into_bytes();
        for arguments in [&["import"][..], &["check", "-f"]] {
            std::fs::write(&file, input)?;
            let start = Instant::now();
            let output = Command::new(BINARY).args(arguments).arg(file.path()).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            println!("{} of {count}: {:.0?}", arguments[0], start.elapsed());
            input = output.stdout;
        }
    }
    Ok(())
}
