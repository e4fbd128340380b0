//! `dlq redrive` on a small and a large queue.

use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use crate::process::Consumer;
use crate::rig::{Rig, Work, json_body};

pub async fn run() -> anyhow::Result<()> {
    for count in [10_000, 100_000] {
        let rig = Rig::start(Work::default()).await?;
        let dead = rig.broker.create("dead", &[])?;
        dead.set_behaviour(Work::default().queue);
        let letter = sqs_bridge::queue::Outgoing::new(json_body(1024));
        (0..count).try_for_each(|_| dead.send(letter.clone()).map(drop))?;

        let (start, mut peak_mib) = (Instant::now(), 0.0);
        let dead_url = format!("{}/000000000000/dead", rig.endpoint());
        let redrive = Consumer::command(&rig, &["dlq", "redrive", &dead_url, "--to", &rig.queue_url()])?;
        while let Ok(mib) = redrive.peak_mib() {
            peak_mib = mib;
            sleep(Duration::from_millis(20)).await;
        }
        ensure!((rig.queue.counts(), dead.counts()) == ([count, 0, 0], [0, 0, 0]), "not every letter moved once");
        let seconds = start.elapsed().as_secs_f64();
        println!(
            "redrive: {count} letters in {seconds:.1} s, {:.0} a second, {peak_mib:.1} MiB",
            count as f64 / seconds
        );
    }
    Ok(())
}
