//! A Lambda handler on AWS's runtime client for Rust. Each message's body says what to do with it.
//!
//! `cargo build --example rust-handler && cargo run -- host -- target/debug/examples/rust-handler`

use std::time::Duration;

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::{Value, json};

async fn handle(event: LambdaEvent<Value>) -> Result<Value, Error> {
    let mut failures = Vec::new();
    for record in event.payload["Records"].as_array().into_iter().flatten() {
        match record["body"].as_str() {
            Some("fail") => failures.push(json!({"itemIdentifier": record["messageId"]})),
            Some("raise") => return Err("the message asked for an error".into()),
            Some("hang") => tokio::time::sleep(Duration::MAX).await,
            Some("crash") => std::process::exit(3),
            _ => {}
        }
    }
    Ok(json!({"batchItemFailures": failures}))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    if std::env::var_os("FAIL_TO_START").is_some() {
        return Err("FAIL_TO_START is set".into());
    }
    lambda_runtime::run(service_fn(handle)).await
}
