//! `target.scale`, with the real poller and scaler. `--nocapture` shows the figures.

use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use sqs_bridge::report::SizedBy;
use tokio::time::{Instant, sleep};

use crate::bucket::{BUCKET, S3Fault};
use crate::fleet::{Cluster, steps};
use crate::function::{TokenBucket, busy, done, error};
use crate::world::{FIFO, QueueSettings, STANDARD, World, millis, seconds};

const MINUTE: Duration = Duration::from_mins(1);
const START_TIMES: [Duration; 2] = [seconds(2), seconds(120)];

fn four_calls_a_pod() -> Value {
    json!({"batchSize": 1, "limits": {"concurrencyPerEndpoint": 4}})
}

/// Each message takes a second on average, and from a half to one and a half.
fn world() -> World {
    let (world, mut rng) = (World::new(&STANDARD), Rng::with_seed(1));
    world.function.script(move |call| (seconds(call.names.len() as u64).mul_f64(0.5 + rng.f64()), done()));
    world
}

/// Runs the cluster while messages arrive at random, at the rate that `per_second` gives for each second.
async fn run_with_traffic(world: &World, cluster: &mut Cluster, time: Duration, per_second: impl Fn(f64) -> f64) {
    let (start, mut rng) = (Instant::now(), Rng::with_seed(2));
    let traffic = async {
        while start.elapsed() < time {
            sleep(millis(100)).await;
            let mut due = per_second(start.elapsed().as_secs_f64()) / 10.0 + (1.0 - rng.f64()).ln();
            while due > 0.0 {
                world.send(["m"]);
                due += (1.0 - rng.f64()).ln();
            }
        }
    };
    tokio::join!(traffic, cluster.run_for(time));
}

/// How often pods were added within two minutes of some being removed.
fn flaps(history: &[u32]) -> usize {
    let (mut last_removal, mut flaps) = (None, 0);
    for (step, pair) in history.windows(2).enumerate() {
        if pair[1] < pair[0] {
            last_removal = Some(step);
        } else if pair[1] > pair[0] && last_removal.take().is_some_and(|removal| step - removal < steps(MINUTE * 2)) {
            flaps += 1;
        }
    }
    flaps
}

fn mean(history: &[u32]) -> f64 {
    history.iter().map(|replicas| f64::from(*replicas)).sum::<f64>() / history.len() as f64
}

fn show(case: &str, cluster: &Cluster) {
    let samples: Vec<_> = cluster.history.iter().step_by(steps(seconds(30))).collect();
    println!(
        "{case}: {} flaps, a mean of {:.1} pods in the last 10 min; {samples:?}",
        flaps(&cluster.history),
        mean(cluster.last(MINUTE * 10))
    );
}

#[tokio::test(start_paused = true)]
async fn a_steady_load_gets_at_most_three_tenths_more_pods_than_it_needs() {
    for start_time in START_TIMES {
        for (spec, batch) in [(four_calls_a_pod(), 1), (json!({"target": {"scale": {"callsPerPod": 4}}}), 10)] {
            let world = world();
            let mut cluster = Cluster::new(&world, spec, 4, start_time);
            run_with_traffic(&world, &mut cluster, MINUTE * 25, |_| 32.0).await;
            show(&format!("8 pods' work in batches of {batch}, {start_time:?} to start"), &cluster);
            assert!(mean(cluster.last(MINUTE * 10)) <= 8.0 * 1.3 && world.depth() < 1000, "{}", world.depth());
            assert_eq!(flaps(cluster.last(MINUTE * 10)), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_cost_the_same_whatever_their_size_are_filled_rather_than_given_more_pods() {
    let world = world();
    world.function.takes(seconds(4));
    let mut cluster = Cluster::new(&world, json!({"limits": {"concurrencyPerEndpoint": 4}}), 4, seconds(2));
    run_with_traffic(&world, &mut cluster, MINUTE * 20, |_| 36.0).await;
    show("3.6 pods' work in full batches", &cluster);
    assert!(mean(cluster.last(MINUTE * 10)) <= 4.0 * 1.3 && world.depth() < 1000);
}

#[tokio::test(start_paused = true)]
async fn waves_and_spikes_are_followed_without_flapping() {
    let wave: fn(f64) -> f64 = |second| 20.0 - 16.0 * (second * TAU / 900.0).cos();
    let spikes: fn(f64) -> f64 = |second| if second % 150.0 < 10.0 { 100.0 } else { 2.0 };
    for start_time in START_TIMES {
        for (name, per_second) in [("waves", wave), ("spikes", spikes)] {
            let world = world();
            let mut cluster = Cluster::new(&world, four_calls_a_pod(), 4, start_time);
            run_with_traffic(&world, &mut cluster, MINUTE * 30, per_second).await;
            show(&format!("{name}, {start_time:?} to start"), &cluster);
            // The first is how the scaler learns that the load comes back.
            assert!(flaps(&cluster.history) <= 1 && world.depth() < 100, "{}", world.depth());
            cluster.run_for(MINUTE * 6).await;
            assert_eq!((cluster.last(seconds(1)), cluster.sized_by), (&[0, 0][..], SizedBy::Idle));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_goes_to_the_maximum_and_back_and_spends_no_try() {
    let world = World::new(&QueueSettings { max_receives: Some(1), ..STANDARD });
    world.function.takes(seconds(1));
    let mut spec = four_calls_a_pod();
    spec["target"]["scale"] = json!({"maxReplicas": 20, "idleAfter": "10s"});
    let mut cluster = Cluster::new(&world, spec, 4, seconds(2));
    cluster.run_for(MINUTE).await;
    world.send(0..2000);
    cluster.run_for(seconds(90)).await;
    assert_eq!(
        (cluster.most_replicas(), cluster.last(seconds(1))),
        (20, &[0, 0][..]),
        "{:?}",
        cluster.last(seconds(90))
    );
    assert_eq!((world.function.seen().len(), world.depth()), (2000, 0));
}

#[tokio::test(start_paused = true)]
async fn each_slow_message_gets_a_pod_before_the_first_has_ended() {
    let world = World::new(&STANDARD);
    world.function.takes(MINUTE * 3);
    let spec = json!({"batchSize": 1, "limits": {"concurrencyPerEndpoint": 1}, "target": {"timeout": "10m"}});
    let mut cluster = Cluster::new(&world, spec, 1, seconds(2));
    world.send(0..8);
    cluster.run_for(MINUTE).await;
    assert_eq!((world.function.open(), cluster.most_replicas()), (8, 8));
}

#[tokio::test(start_paused = true)]
async fn no_pod_is_added_that_cannot_help() {
    let limited = |limit: &str| json!({"batchSize": 1, "limits": {"concurrencyPerEndpoint": 4, limit: 12}});
    for (queue, spec, start_time, fails, most, why) in [
        (FIFO, four_calls_a_pod(), seconds(2), false, 3, SizedBy::FifoGroups),
        (STANDARD, limited("concurrency"), seconds(2), false, 3, SizedBy::Limits),
        (STANDARD, limited("messagesPerSecond"), seconds(2), false, 3, SizedBy::Limits),
        (STANDARD, four_calls_a_pod(), seconds(2), true, 1, SizedBy::Failures),
        (STANDARD, four_calls_a_pod(), MINUTE * 60, false, 1, SizedBy::StartingPods),
    ] {
        let world = World::new(&queue);
        world.function.script(move |_| (seconds(1), if fails { error() } else { done() }));
        (0..5000).for_each(|number| world.send_in_group(number % 12, "m"));
        let mut cluster = Cluster::new(&world, spec, 4, start_time);
        cluster.run_for(MINUTE * 3).await;
        assert_eq!((cluster.most_replicas(), cluster.last(seconds(1))[0], cluster.sized_by), (most, most, why));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_s3_adds_no_pod_and_is_named_as_the_cause() {
    let mut world = world();
    world.offloaded = 0.1;
    world.bucket.set_faults(|_| Some(S3Fault::Error));
    world.send(0..5000);
    let mut spec = four_calls_a_pod();
    spec["s3Payloads"] = json!({"buckets": [BUCKET]});
    let mut cluster = Cluster::new(&world, spec, 4, seconds(2));
    cluster.run_for(MINUTE).await;
    assert_eq!((cluster.most_replicas(), cluster.sized_by), (1, SizedBy::S3));
}

#[tokio::test(start_paused = true)]
async fn pods_that_are_smaller_than_stated_are_still_added_while_that_helps() {
    for (rate_limit, pods) in [(1000.0, 8.0..16.0), (3.0, 3.0..5.0)] {
        let (world, mut bucket) = (World::new(&STANDARD), TokenBucket::new(rate_limit, 3.0));
        world.function.script(move |_| if bucket.take() { (seconds(1), done()) } else { (millis(1), busy()) });
        let spec = json!({"batchSize": 1, "target": {"scale": {"callsPerPod": 10}}});
        let mut cluster = Cluster::new(&world, spec, 1, seconds(2));
        run_with_traffic(&world, &mut cluster, MINUTE * 15, |_| 8.0).await;
        show(&format!("one worker in place of ten, behind a limit of {rate_limit} a second"), &cluster);
        assert!(pods.contains(&mean(cluster.last(MINUTE * 10))));
    }
}
