//! How a consumer is measured, what the bridge's other paths cost, and how long a lone message takes.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use sqs_bridge::queue::Attribute;
use tokio::time::{Instant, sleep};

use crate::process::{Consumer, Peer, Settings};
use crate::rig::{Rig, Work, json_body};

const CONCURRENCY: usize = 10;
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(4);

#[derive(clap::Args, Default)]
pub struct Args {
    /// Only the rows whose name has this text
    #[arg(default_value = "")]
    only: String,
}

impl Args {
    pub fn selects(&self, name: &str) -> bool {
        name.contains(&self.only)
    }
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub per_second: f64,
    per_cpu_second: f64,
    /// For each message.
    pub sqs_calls: f64,
    peak_mib: f64,
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { per_second, per_cpu_second, sqs_calls, peak_mib } = self;
        write!(f, "{per_second:>6.0}/s {per_cpu_second:>6.0}/CPU-s {sqs_calls:.2} SQS calls each {peak_mib:>5.1} MiB")
    }
}

pub async fn other_paths(args: &Args) -> Result<()> {
    let fifo = Work { groups: 1000, ..Work::default() };
    let slow_fifo = Work { function: Duration::from_millis(400), ..fifo.clone() };
    let mut rows = vec![
        ("FIFO, 20 ms".into(), fifo, json!({})),
        ("FIFO, 400 ms, batch 1, no cap".into(), slow_fifo, json!({"batchSize": 1, "limits": null})),
        ("five filters, 20 ms".into(), Work::default(), five_filters()),
    ];
    for kb in [1, 10] {
        rows.extend(paths(kb << 10).map(|(name, work, spec)| (format!("{name}, {kb} KB"), work, spec)));
    }
    for (name, work, mut spec) in rows.into_iter().filter(|(name, ..)| args.selects(name)) {
        let warm_up = WARM_UP.max(work.function * 40);
        spec["limits"] = spec.get("limits").cloned().unwrap_or(json!({"concurrency": CONCURRENCY}));
        let rig = Rig::start(work).await?;
        println!("{name:<30} {}", measure(&rig, &Consumer::bridge(&rig, spec).await?, warm_up, MEASURED).await?);
    }
    Ok(())
}

fn paths(bytes: usize) -> [(&'static str, Work, Value); 10] {
    let plain = || Work::flat_out(json_body(bytes));
    let repeated = |text: &str| Work::flat_out(text.repeat(bytes / text.len()));
    let mut with_attributes = plain();
    with_attributes.message.message_attributes =
        (0..10).map(|n| (format!("name{n}"), Attribute::string("value".repeat(6)))).collect();
    let envelope = json!({"Type": "Notification", "MessageId": "1", "TopicArn": "arn:aws:sns:us-east-1:1:t", "Message": json_body(bytes), "Timestamp": "t", "UnsubscribeURL": "u"});
    [
        ("plain", plain(), json!({})),
        ("non-ASCII", repeated("注文 café 🚀 "), json!({})),
        ("all escapes", repeated("\"\\\n\t"), json!({})),
        ("ten attributes", with_attributes, json!({})),
        ("five filters", plain(), five_filters()),
        ("window of 10,000", plain(), json!({"batchSize": 10_000, "batchingWindow": "1s"})),
        ("SNS", Work::flat_out(envelope.to_string()), json!({"unwrapSns": true})),
        ("Message format", plain(), json!({"target": {"format": "Message"}})),
        ("HTTPS", Work { https: true, ..plain() }, json!({})),
        ("half failing", Work { fails_half: true, ..plain() }, json!({})),
    ]
}

/// Only the last one matches, so all are tried and every message is delivered.
fn five_filters() -> Value {
    let patterns = [
        json!({"body": {"kind": ["refund"]}}),
        json!({"body": {"total": [{"numeric": [">", 1000]}]}}),
        json!({"body": {"customer": {"tier": [{"exists": true}]}}}),
        json!({"messageAttributes": {"priority": {"stringValue": ["high"]}}}),
        json!({"body": {"kind": [{"prefix": "ord"}]}}),
    ];
    json!({"filters": patterns.map(|pattern| json!({"pattern": pattern.to_string()}))})
}

pub async fn measure(rig: &Rig, consumer: &Consumer, warm_up: Duration, measured: Duration) -> Result<Figures> {
    rig.open_tap();
    sleep(warm_up).await;
    let (before, cpu_before) = (rig.sample(), consumer.cpu_seconds()?);
    sleep(measured).await;
    let (after, cpu_after) = (rig.sample(), consumer.cpu_seconds()?);
    let deleted = (after.deleted - before.deleted) as f64;
    Ok(Figures {
        per_second: deleted / (after.at - before.at).as_secs_f64(),
        per_cpu_second: deleted / (cpu_after - cpu_before),
        sqs_calls: (after.sqs_calls - before.sqs_calls) as f64 / deleted,
        peak_mib: consumer.peak_mib()?,
    })
}

pub async fn lone_message() -> Result<()> {
    const SAMPLES: usize = 1000;
    for peer in [Peer::Bridge, Peer::PlainLoop, Peer::SqsConsumer] {
        let rig = Rig::start(Work::flat_out(json_body(1024))).await?;
        let _consumer = peer
            .start(&rig, Settings { batch_size: 10, concurrency: CONCURRENCY, receivers: 0, timeout: None })
            .await?;
        sleep(WARM_UP).await;
        let mut times = Vec::new();
        for _ in 0..SAMPLES {
            let sent = Instant::now();
            rig.send_one();
            rig.counts.arrival.notified().await;
            times.push(sent.elapsed());
            sleep(Duration::from_millis(10)).await;
        }
        times.sort();
        println!(
            "a lone message, {}: median {:.2?}, p99 {:.2?}",
            peer.name(),
            times[SAMPLES / 2],
            times[SAMPLES * 99 / 100]
        );
    }
    Ok(())
}
