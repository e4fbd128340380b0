//! Payloads from an S3 that is 30 ms away: how busy they keep the function, and what streaming one takes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use sqs_bridge::queue::Attribute;
use tokio::time::{Instant, sleep};

use crate::process::Consumer;
use crate::rig::{Rig, Work, json_body};
use crate::s3::Bucket;
use crate::throughput::measure;

const MIB: usize = 1 << 20;
const CONCURRENCY: u32 = 10;

pub async fn run() -> Result<()> {
    let bucket = Arc::new(Bucket::default());
    let s3 = bucket.serve(Duration::from_millis(30)).await?;
    let endpoint = format!("http://{}", s3.address);
    let start = async |size, function, mut spec: serde_json::Value, memory_limit| {
        bucket.put("order", json_body(size).into());
        let rig = Rig::start(Work { function, ..pointing_to("order", size) }).await?;
        (spec["s3Payloads"], spec["limits"]) = (json!({"buckets": ["bench"]}), json!({"concurrency": CONCURRENCY}));
        let options = ["--admin-addr", "127.0.0.1:0", "--memory-limit", memory_limit];
        anyhow::Ok((Consumer::bridge_with(&rig, spec, &options, &[("AWS_ENDPOINT_URL_S3", &endpoint)]).await?, rig))
    };

    for (size, batch_size, milliseconds, memory_limit) in [
        (MIB, 1, 100, "512Mi"),
        (MIB, 10, 500, "512Mi"),
        (300 << 10, 10, 500, "512Mi"),
        (4 * MIB, 1, 500, "512Mi"),
        (MIB, 1, 100, "64Mi"),
        (MIB, 1, 0, "512Mi"),
    ] {
        let function = Duration::from_millis(milliseconds);
        let (bridge, rig) = start(size, function, json!({"batchSize": batch_size}), memory_limit).await?;
        rig.open_tap();
        sleep(Duration::from_secs(4)).await;
        let (started, before) = (Instant::now(), rig.counts.busy_microseconds.load(Relaxed));
        let figures = measure(&rig, &bridge, Duration::ZERO, Duration::from_secs(10)).await?;
        let busy = Duration::from_micros(rig.counts.busy_microseconds.load(Relaxed) - before);
        let percent = 100.0 * busy.div_duration_f64(started.elapsed() * CONCURRENCY);
        let case = format!("{} KiB, batch {batch_size}, {function:?} a call, within {memory_limit}", size >> 10);
        println!("{case}: {figures}, the function is {percent:.0}% busy");
        bridge.kill().await?;
    }

    for size in [50 * MIB, 500 * MIB] {
        let (bridge, rig) = start(size, Duration::ZERO, json!({"target": {"format": "Message"}}), "64Mi").await?;
        let started = Instant::now();
        rig.send_one();
        while rig.sample().deleted == 0 {
            ensure!(started.elapsed() < Duration::from_mins(1), "the payload was not delivered");
            sleep(Duration::from_millis(10)).await;
        }
        println!(
            "{} MiB streamed in {:.1?}, at a peak of {:.0} MiB",
            size / MIB,
            started.elapsed(),
            bridge.peak_mib()?
        );
        bridge.kill().await?;
    }
    Ok(())
}

fn pointing_to(key: &str, size: usize) -> Work {
    let body = json!(["software.amazon.payloadoffloading.PayloadS3Pointer", {"s3BucketName": "bench", "s3Key": key}]);
    let mut work = Work::with_body(body.to_string());
    let marker = Attribute { data_type: "Number".into(), ..Attribute::string(size.to_string()) };
    work.message.message_attributes.insert("ExtendedPayloadSize".into(), marker);
    work
}
