//! How soon concurrency rises, how far one process goes, how well a small function is used, and what idling costs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::json;
use sqs_bridge::emulator::Behaviour;
use tokio::time::{Instant, sleep};

use crate::process::Consumer;
use crate::rig::{Rig, Work};
use crate::throughput::measure;

const FUNCTION: Duration = Duration::from_millis(200);
const MINUTE: Duration = Duration::from_mins(1);

pub async fn run() -> anyhow::Result<()> {
    ramp().await?;
    distant_queue().await?;
    many_calls().await?;
    // These barely use the processor, so they can share it.
    tokio::try_join!(four_workers(false), four_workers(true), idle()).map(drop)
}

async fn ramp() -> anyhow::Result<()> {
    let rig = Rig::start(Work { function: FUNCTION, ..Work::default() }).await?;
    let _bridge = Consumer::bridge(&rig, json!({"batchSize": 1})).await?;
    sleep(Duration::from_secs(3)).await;
    let start = Instant::now();
    rig.open_tap();
    while rig.counts.most_open_calls.load(Relaxed) < 1000 && start.elapsed() < MINUTE {
        sleep(Duration::from_millis(10)).await;
    }
    println!("from idle: {} calls open after {:.1?}", rig.counts.most_open_calls.load(Relaxed), start.elapsed());
    Ok(())
}

async fn distant_queue() -> anyhow::Result<()> {
    let queue = Behaviour { round_trip: Duration::from_millis(50), ..Behaviour::IDEAL };
    let rig = Rig::start(Work { queue, ..Work::default() }).await?;
    let bridge = Consumer::bridge(&rig, json!({})).await?;
    println!("SQS 50 ms away, every default: {}", measure(&rig, &bridge, MINUTE / 12, MINUTE / 12).await?);
    Ok(())
}

async fn many_calls() -> anyhow::Result<()> {
    let rig = Rig::start(Work { function: Duration::from_secs(10), ..Work::default() }).await?;
    let spec =
        json!({"batchSize": 1, "scaling": {"maximumPollers": 1000}, "limits": {"concurrencyPerEndpoint": 10_000}});
    let bridge = Consumer::bridge_within(&rig, spec, "1Gi").await?;
    let figures = measure(&rig, &bridge, MINUTE / 4, MINUTE / 3).await?;
    println!("10 s calls within 1 GiB: {} open at most, {figures}", rig.counts.most_open_calls.load(Relaxed));
    Ok(())
}

async fn four_workers(varies: bool) -> anyhow::Result<()> {
    let rig = Rig::start(Work { function: FUNCTION, workers: 4, varies, ..Work::default() }).await?;
    rig.open_tap();
    let _bridge = Consumer::bridge(&rig, json!({})).await?;
    sleep(2 * MINUTE).await;
    println!(
        "four workers, {} durations: {:.1}% busy, at most {} calls waiting, longest call {} ms",
        if varies { "varied" } else { "equal" },
        rig.counts.busy_microseconds.load(Relaxed) as f64 * 100.0 / (4 * 2 * MINUTE).as_micros() as f64,
        rig.counts.most_open_calls.load(Relaxed) - 4,
        rig.counts.longest_call_milliseconds.load(Relaxed),
    );
    Ok(())
}

async fn idle() -> anyhow::Result<()> {
    let rig = Rig::start(Work::default()).await?;
    let bridge = Consumer::bridge(&rig, json!({})).await?;
    sleep(Duration::from_secs(5)).await;
    let before = rig.sample();
    sleep(2 * MINUTE).await;
    let calls = (rig.sample().sqs_calls - before.sqs_calls) as f64 / 2.0;
    println!("idle: {calls} SQS calls a minute, {:.1} MiB", bridge.peak_mib()?);
    Ok(())
}
