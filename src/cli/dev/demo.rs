//! `sqs-bridge dev` with no option: sample orders through the real poller to a sample function.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::time::{Instant, interval, sleep};
use tokio_util::sync::CancellationToken;

use super::{ANY_PORT, Sandbox, default_binding, redirect};
use crate::cli::{print, signals};
use crate::emulator::Broker;
use crate::emulator::MemoryQueue;
use crate::queue::Outgoing;
use crate::telemetry::admin::Server;
use crate::telemetry::{BindingMetrics, DeleteReason};

const ORDERS: u64 = 2000;
const ORDERS_PER_TICK: u64 = 10;
const TICK: Duration = Duration::from_millis(20);
const TICKS_PER_LINE: u64 = 25;
const LONGEST_RUN: Duration = Duration::from_mins(1);

pub async fn run(listen: Option<SocketAddr>) -> anyhow::Result<()> {
    let function = Server::start(ANY_PORT.into(), Router::new().route("/", post(sample_function))).await?;
    let mut sandbox = Sandbox::start(listen.unwrap_or(ANY_PORT.into()), Broker::default()).await?;
    let mut binding = default_binding()?;
    redirect(&mut binding, &format!("http://{}/", function.address).parse()?, false)?;
    binding.settings.failures.maximum_attempts = Some(2);
    let [queue, dead_letters] = sandbox.embed_queues(&mut binding.settings)?;
    let metrics = sandbox.add(binding, Path::new(""), None).await?;

    eprintln!(
        "Sending {ORDERS} orders through an in-memory SQS queue, the real poller and a sample function.\n\
         The function fails every 10th order once, and every 250th for ever.\n"
    );
    signals::supervise(async |stop| {
        let traffic = async {
            let result = send_and_watch(&queue, &dead_letters, &metrics, &stop).await;
            stop.cancel();
            result
        };
        tokio::try_join!(sandbox.run(None, &stop), traffic)
    })
    .await?;

    print(&format!(
        "\n{:>6} orders succeeded and were deleted\n\
         {:>6} deliveries failed, and their orders stayed in the queue\n\
         {:>6} orders failed twice, and went to the dead-letter queue\n\
         {:>6} orders are left in the queue\n\n\
         Next:\n  \
         sqs-bridge dev -- COMMAND                        your Lambda handler, on the embedded queue\n  \
         sqs-bridge dev --target http://localhost:8080/   your server, on the embedded queue\n  \
         sqs-bridge run -f binding.yaml                   your function, on a real queue\n  \
         README.md, \"On a cluster\"                        the controller, with Helm\n",
        metrics.deleted(DeleteReason::Processed).get(),
        metrics.failures(),
        depth(&dead_letters),
        depth(&queue),
    ))
}

async fn send_and_watch(
    queue: &MemoryQueue,
    dead_letters: &MemoryQueue,
    metrics: &BindingMetrics,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let mut ticks = interval(TICK);
    let mut sent = 0;
    for tick in 0.. {
        ticks.tick().await;
        for _ in 0..ORDERS_PER_TICK.min(ORDERS - sent) {
            sent += 1;
            queue.send(Outgoing::new(json!({"order": sent}).to_string()))?;
        }
        let is_over = stop.is_cancelled() || (sent == ORDERS && depth(queue) == 0);
        if tick == 1 {
            eprintln!("  time    sent  received  deleted  failed  in queue  dead letters");
        } else if (tick > 0 && tick % TICKS_PER_LINE == 0) || is_over {
            eprintln!(
                "{:>5.1}s {sent:>7} {:>9} {:>8} {:>7} {:>9} {:>13}",
                started.elapsed().as_secs_f64(),
                metrics.received.get(),
                metrics.deleted(DeleteReason::Processed).get(),
                metrics.failures(),
                depth(queue),
                depth(dead_letters),
            );
        }
        if is_over {
            break;
        }
        ensure!(started.elapsed() < LONGEST_RUN, "the sample orders were not settled in a minute; see the log above");
    }
    Ok(())
}

fn depth(queue: &MemoryQueue) -> u64 {
    queue.counts().iter().sum()
}

/// A Lambda-style handler: an SQS event in, a partial batch response out.
async fn sample_function(Json(event): Json<Value>) -> Json<Value> {
    sleep(Duration::from_millis(20)).await;
    let fails = |record: &&Value| {
        let body: Value = serde_json::from_str(record["body"].as_str().unwrap_or_default()).unwrap_or_default();
        let is_first_try = record["attributes"]["ApproximateReceiveCount"] == "1";
        body["order"].as_u64().is_some_and(|order| order % 250 == 0 || (order % 10 == 0 && is_first_try))
    };
    let failures = event["Records"].as_array().into_iter().flatten().filter(fails);
    Json(
        json!({"batchItemFailures": failures.map(|record| json!({"itemIdentifier": record["messageId"]})).collect::<Vec<_>>()}),
    )
}
