//! The bridge and its peers, one after the other, on the same work.

use std::time::Duration;

use clap::Parser;

use crate::process::Consumer;
use crate::rig::{Rig, Work};

#[derive(Parser)]
pub struct Args {
    /// The time that SQS adds to each call
    #[arg(long, default_value = "20ms", value_parser = humantime::parse_duration)]
    round_trip: Duration,
    /// The time that the function takes
    #[arg(long, default_value = "20ms", value_parser = humantime::parse_duration)]
    function: Duration,
    #[arg(long, default_value_t = 10)]
    concurrency: usize,
    /// One row for each
    #[arg(long, default_values_t = [10, 1], value_delimiter = ',')]
    batch_sizes: Vec<usize>,
    #[arg(long, default_value_t = 1024)]
    body_bytes: usize,
    /// How long each measurement takes, after a second's warm-up
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    println!("consumer    batch  messages/s   limit  messages/CPU-s  SQS calls/message  peak MiB");
    for &batch_size in &args.batch_sizes {
        for name in ["sqs-bridge", "plain loop"] {
            let Args { round_trip, function, concurrency, body_bytes, .. } = *args;
            let rig = Rig::start(Work { round_trip, function, body_bytes, ..Work::default() }).await?;
            rig.open_tap();
            let consumer = match name {
                "sqs-bridge" => {
                    let window = if batch_size > 10 { "1s" } else { "0s" };
                    let spec = serde_json::json!({"batchSize": batch_size, "batchingWindow": window, "limits": {"concurrency": concurrency}});
                    Consumer::bridge(&rig, spec).await?
                }
                _ if batch_size > 10 => continue,
                _ => Consumer::plain_loop(&rig, batch_size, concurrency)?,
            };
            tokio::time::sleep(Duration::from_secs(1)).await;
            let (before, cpu_before) = (rig.sample(), consumer.cpu_seconds()?);
            tokio::time::sleep(args.duration).await;
            let (after, cpu_after) = (rig.sample(), consumer.cpu_seconds()?);

            let deleted = (after.deleted - before.deleted) as f64;
            println!(
                "{name:<11} {batch_size:>5} {:>11.0} {:>7.0} {:>15.0} {:>18.2} {:>9.1}",
                deleted / (after.at - before.at).as_secs_f64(),
                (concurrency * batch_size) as f64 / function.as_secs_f64(),
                deleted / (cpu_after - cpu_before),
                (after.sqs_calls - before.sqs_calls) as f64 / deleted,
                consumer.peak_mib()?,
            );
        }
    }
    Ok(())
}
