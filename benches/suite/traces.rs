//! What tracing costs when the processor is the limit.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use bytes::Bytes;
use serde_json::json;
use sqs_bridge::queue::Attribute;
use sqs_bridge::telemetry::admin::Server;

use crate::process::{Consumer, metric};
use crate::rig::{Rig, Work, json_body};
use crate::throughput::measure;

const TRACEPARENT: &str = "00-5759e988bd862e3fe1be46a994272793-53995c3f42cd8ad8-01";
const ADMIN: &str = "127.0.0.1:19093";

/// The cases take turns, so that a slow spell of the machine meets them all.
const ROUNDS: usize = 3;

pub async fn run() -> Result<()> {
    let routes = Router::new()
        .route("/working/v1/traces", post(async |_: Bytes| ()))
        .route("/hanging/v1/traces", post(std::future::pending::<()>));
    let collector = Server::start(([127, 0, 0, 1], 0).into(), routes.layer(DefaultBodyLimit::disable())).await?;
    for batch_size in [10, 1] {
        for path in [None, Some("working"), Some("hanging")].repeat(ROUNDS) {
            let mut work = Work::flat_out(json_body(1024));
            work.message.message_attributes.insert("traceparent".into(), Attribute::string(TRACEPARENT.into()));
            let rig = Rig::start(work).await?;
            let endpoint = path.map(|path| format!("http://{}/{path}", collector.address)).unwrap_or_default();
            let spec = json!({"batchSize": batch_size, "limits": {"concurrency": 10}});
            let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint)];
            let bridge = Consumer::bridge_with(&rig, spec, &["--admin-addr", ADMIN], &variables).await?;
            let figures = measure(&rig, &bridge, Duration::from_secs(2), Duration::from_secs(3)).await?;
            let dropped = metric(ADMIN, "sqs_bridge_spans_dropped_total").await?;
            println!(
                "batch {batch_size:>2}, {:<7} collector: {figures}, {dropped} spans dropped",
                path.unwrap_or("no")
            );
            bridge.kill().await?;
        }
    }
    Ok(())
}
