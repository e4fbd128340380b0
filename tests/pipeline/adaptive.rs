//! The function is used to the full, and not swamped, though it never refuses.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use sqs_bridge::report::LimitedBy;
use tokio::time::sleep;

use crate::function::{Workers, done};
use crate::world::{STANDARD, World, millis, seconds, within};

/// Durations with a mean of 200 ms, spread evenly over two orders of magnitude.
fn varied(rng: &mut Rng) -> Duration {
    millis(200).mul_f64(100f64.powf(rng.f64()) / 21.5)
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_are_open_within_six_seconds() {
    let world = World::new(&STANDARD);
    world.function.takes(millis(200));
    let _pod = world.start(json!({"batchSize": 1, "scaling": {"pollersPerPod": 200}}));
    sleep(seconds(100)).await;
    world.send(0..30_000);
    within(seconds(6), "1,000 calls are open", || world.function.open() >= 1000).await;
}

#[tokio::test(start_paused = true)]
async fn a_raised_minimum_ramps_no_slower_than_lambda() {
    for duration in [5, 20, 60] {
        let world = World::new(&STANDARD);
        world.send(0..20_000);
        world.function.takes(seconds(duration));
        let scaling = json!({"minimumPollers": 100, "pollersPerPod": 200});
        let _pod = world.start(json!({"batchSize": 1, "scaling": scaling, "target": {"timeout": "2m"}}));
        for second in 1..=60 {
            sleep(seconds(1)).await;
            assert!(world.function.most_open() >= second * 1000 / 60, "{duration} s calls, after {second} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn four_workers_are_kept_busy_with_a_short_queue() {
    for (seed, least) in (0..20).map(|seed| (seed, if seed == 0 { 0.9 } else { 0.8 })) {
        let world = World::new(&STANDARD);
        world.send(0..7000);
        let (mut workers, mut rng) = (Workers::new(4), Rng::with_seed(seed));
        world.function.script(move |_| workers.serve(if seed == 0 { millis(200) } else { varied(&mut rng) }));
        let pod = world.start(json!({"batchSize": 1}));
        for elapsed in [60.0, 120.0, 180.0, 240.0, 300.0] {
            sleep(seconds(60)).await;
            let used = world.function.accepted().len() as f64 / (elapsed * 20.0);
            assert!(used >= least, "seed {seed}: {used} of its capacity after {elapsed} s");
        }
        assert!(world.function.most_open() <= 64, "seed {seed}: {} calls open", world.function.most_open());
        let report = pod.report();
        assert_eq!((pod.metrics.failures(), report.limited_by), (0, Some(LimitedBy::Target)));
        assert!(report.pollers <= 7, "seed {seed}: {} pollers", report.pollers);
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_slow_workers_see_no_timeout() {
    for (count, work) in [(1, 5), (1, 2), (2, 5), (3, 8)] {
        let world = World::new(&STANDARD);
        world.send(0..20_000);
        let mut workers = Workers::new(count);
        world.function.script(move |_| workers.serve(seconds(work)));
        let pod = world.start(json!({}));
        sleep(seconds(3600)).await;
        assert_eq!(pod.metrics.failures(), 0, "{count} workers, {work} s");
        assert!(world.function.calls().len() as u64 * work > 3200 * count as u64, "{count} workers, {work} s");
    }
}

#[tokio::test(start_paused = true)]
async fn varied_or_long_durations_do_not_hold_a_large_function_back() {
    for seed in 0..6 {
        let world = World::new(&STANDARD);
        world.send(0..25_000);
        let mut rng = Rng::with_seed(seed);
        world.function.script(move |_| match seed {
            0 => (seconds(25), done()),
            1 | 2 => (millis(if rng.u8(..10) == 0 { 5000 } else { 50 }), done()),
            _ => (varied(&mut rng), done()),
        });
        let _pod = world.start(json!({"batchSize": 1}));
        let limit = seconds(if seed == 0 { 600 } else { 30 });
        within(limit, &format!("seed {seed} has 400 calls open"), || world.function.open() >= 400).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_follows_a_function_that_grows_and_shrinks() {
    let world = World::new(&STANDARD);
    world.send(0..60_000);
    let _pod = world.start(json!({"batchSize": 1}));
    for count in [4, 80, 8] {
        let mut workers = Workers::new(count);
        world.function.script(move |_| workers.serve(millis(200)));
        sleep(seconds(60)).await;
        world.function.calls().iter_mut().for_each(|call| (call.open, call.outcome) = (0, None));
        sleep(seconds(40)).await;
        assert!(world.function.accepted().len() > count * 5 * 36, "{count} workers are idle");
        assert!(world.function.most_open() <= count * 4 + 20, "{count} workers have {}", world.function.most_open());
    }
}
