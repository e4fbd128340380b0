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
        import_folder(count)?;
    }
    Ok(())
}

/// Zip functions with 20 variables each, into an empty folder and then into the same one again.
fn import_folder(count: usize) -> anyhow::Result<()> {
    let arn = |n| format!("arn:aws:lambda:eu-west-1:111122223333:function:f{n}");
    let mapping = |n| json!({"EventSourceArn": format!("arn:aws:sqs:eu-west-1:1:q{n}"), "FunctionArn": arn(n)});
    let function = |n| {
        let variables: Value = (0..20).map(|key| (format!("SETTING_{key}"), format!("value {key} of {n}"))).collect();
        json!({
            "FunctionArn": arn(n), "Role": "arn:aws:iam::111122223333:role/r", "Runtime": "python3.13",
            "Handler": "app.handler", "Timeout": 30, "Environment": {"Variables": variables},
        })
    };
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("mappings"), (0..count).map(mapping).collect::<Value>().to_string())?;
    std::fs::write(folder.path().join("functions"), (0..count).map(function).collect::<Value>().to_string())?;
    for run in ["first", "second"] {
        let arguments = ["import", "mappings", "--functions=functions", "--out-dir=out", "--image=r/{function}"];
        let start = Instant::now();
        let output = Command::new(BINARY).args(arguments).current_dir(&folder).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        println!("import --out-dir of {count}, {run} run: {:.0?}", start.elapsed());
    }
    Ok(())
}
