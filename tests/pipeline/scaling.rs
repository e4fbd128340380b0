//! Pollers and pods follow demand, and limits are exact.

use std::time::Duration;

use serde_json::{Value, json};
use sqs_bridge::queue::Operation;
use sqs_bridge::report::LimitedBy;
use sqs_bridge::report::Reason;
use sqs_bridge::scaling::Replicas;
use tokio::time::{Instant, sleep};

use crate::function::{Workers, busy, done, refusal};
use crate::network::Fault;
use crate::world::{FIFO, Pod, QueueSettings, STANDARD, World, millis, seconds, within};

/// Sends 3 KB messages at a steady rate.
async fn load(world: &World, per_second: usize, duration: Duration) {
    let body = format!("m {}", "x".repeat(3000));
    for _ in 0..duration.as_millis() / 10 {
        world.send(std::iter::repeat_n(&body, per_second / 100));
        sleep(millis(10)).await;
    }
}

/// Stands in for the controller and the Deployment.
struct Deployment<'a> {
    world: &'a World,
    spec: Value,
    replicas: Replicas,
    pods: Vec<Pod>,
}

impl<'a> Deployment<'a> {
    fn new(world: &'a World, spec: Value) -> Self {
        Self { world, spec, replicas: Replicas::new(0, Instant::now()), pods: Vec::new() }
    }

    /// Gives the most pods and the most pollers that there were meanwhile.
    async fn run(&mut self, duration: Duration) -> (usize, u32) {
        let (shares, mut most) = (self.world.settings(self.spec.clone()).capacity.shares, (0, 0));
        for _ in 0..duration.as_secs() / 3 {
            let demands: Vec<_> = self.pods.iter().map(|pod| Some(pod.report().demand)).collect();
            let replicas = self.replicas.update(shares, &demands, Instant::now());
            self.pods.resize_with(replicas as usize, || self.world.start(self.spec.clone()));
            sleep(seconds(3)).await;
            most = (most.0.max(self.pods.len()), most.1.max(self.pods.iter().map(|pod| pod.report().pollers).sum()));
        }
        most
    }
}

#[tokio::test(start_paused = true)]
async fn capacity_holds_under_a_steady_load_with_no_backlog_and_goes_when_it_ends() {
    let world = World::new(&STANDARD);
    world.function.takes(millis(100));
    let pod = world.start(json!({}));
    load(&world, 1000, seconds(20)).await;
    for _ in 0..15 {
        load(&world, 1000, seconds(5)).await;
        assert!((10..=15).contains(&pod.report().pollers) && world.queue.counts()[0] < 250, "{:?}", pod.report());
    }
    sleep(seconds(50)).await;
    assert!(pod.report().pollers >= 10);
    within(seconds(30), "it scales in", || pod.report().pollers == 2).await;
}

#[tokio::test(start_paused = true)]
async fn one_fifo_group_adds_no_pollers() {
    let world = World::ideal(&FIFO);
    world.send((0..100_000).map(|n| format!("A{n}")));
    world.function.takes(millis(1));
    let mut deployment = Deployment::new(&world, json!({}));
    assert_eq!(deployment.run(seconds(120)).await, (1, 2));
    assert_eq!(deployment.pods[0].report().limited_by, Some(LimitedBy::FifoGroups));
}

#[tokio::test(start_paused = true)]
async fn a_saturated_function_adds_no_pods() {
    for per_pod in [2, 50] {
        let world = World::new(&STANDARD);
        world.send(0..50_000);
        let mut workers = Workers::new(4);
        world.function.script(move |_| workers.serve(millis(200)));
        let mut deployment = Deployment::new(&world, json!({"scaling": {"pollersPerPod": per_pod}}));
        assert_eq!(deployment.run(seconds(200)).await.0, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn depth_readings_that_jump_and_then_fail_cause_no_flapping() {
    let world = World::new(&STANDARD);
    world.function.takes(millis(100));
    let pod = world.start(json!({}));
    let mut readings = 0;
    world.network.set_faults(move |operation| {
        readings += u64::from(operation == Operation::Describe);
        let fault = if readings < 30 { Fault::Depth(readings % 2 * 500) } else { Fault::Error(Reason::Throttled) };
        (operation == Operation::Describe).then_some(fault)
    });
    let mut pollers = Vec::new();
    for _ in 0..300 {
        load(&world, 300, seconds(2)).await;
        pollers.push(pod.report().pollers);
    }
    pollers.dedup();
    let turns = pollers.windows(3).filter(|three| !three.is_sorted() && !three.iter().rev().is_sorted());
    assert!(turns.count() <= 2 && pollers.last() > Some(&2), "{pollers:?}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_function_gets_pollers_for_its_true_rate() {
    let world = World::new(&STANDARD);
    world.function.takes(seconds(60));
    world.send(0..3000);
    let pod = world.start(json!({"target": {"timeout": "5m"}}));
    for _ in 0..2400 {
        world.send(0..20);
        sleep(seconds(1)).await;
    }
    // 20 a second are 120 calls. The rounded formula would give 2 pollers.
    assert!((12..=18).contains(&pod.report().pollers) && world.queue.counts()[0] < 100, "{:?}", pod.report());
}

#[tokio::test(start_paused = true)]
async fn pods_are_added_up_to_the_maximum_and_removed_again() {
    let world = World::new(&STANDARD);
    world.send(0..60_000);
    world.function.takes(seconds(1));
    let spec = json!({"batchSize": 1, "scaling": {"maximumPollers": 120, "pollersPerPod": 50}});
    let mut deployment = Deployment::new(&world, spec);
    assert_eq!(deployment.run(seconds(90)).await, (3, 120));
    assert!((1100..=1200).contains(&world.function.most_open()));
    deployment.run(seconds(150)).await;
    assert_eq!((world.depth(), deployment.run(seconds(3)).await), (0, (1, 2)));
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_pollers_settle_at_their_maximum_and_never_pass_it() {
    let mut world = World::new(&QueueSettings { visibility: 900, ..STANDARD });
    world.memory_limit = 4 << 30;
    world.function.takes(seconds(15));
    let scaling = json!({"minimumPollers": 200, "maximumPollers": 10_000, "pollersPerPod": 2500});
    let mut deployment = Deployment::new(
        &world,
        json!({"batchSize": 1, "scaling": scaling, "pods": {"minReplicas": 4}, "target": {"timeout": "5m"}}),
    );
    let mut checks_at_the_top = 0;
    for _ in 0..100 {
        world.send(world.queue.counts()[0]..60_000);
        let (pods, pollers) = deployment.run(seconds(3)).await;
        assert!(pods <= 4 && pollers <= 10_000 && world.function.most_open() <= 100_000);
        if checks_at_the_top > 0 || world.function.open() >= 99_000 {
            assert!((pods, pollers) == (4, 10_000) && world.function.open() >= 90_000, "it did not settle");
            checks_at_the_top += 1;
        }
        if checks_at_the_top == 10 {
            return;
        }
    }
    panic!("only {} calls are open after five minutes", world.function.open());
}

#[tokio::test(start_paused = true)]
async fn an_outage_neither_adds_nor_removes_pollers() {
    for is_sqs in [true, false] {
        let world = World::new(&STANDARD);
        let pod = world.start(json!({}));
        load(&world, 1000, seconds(20)).await;
        let before = pod.report().pollers;
        match is_sqs {
            true => world.network.set_faults(|_| Some(Fault::Error(Reason::Throttled))),
            false => world.function.script(|_| (millis(1), busy())),
        }
        world.send(0..5000);
        sleep(seconds(600)).await;
        let cause = if is_sqs { LimitedBy::Sqs } else { LimitedBy::Target };
        assert_eq!((pod.report().pollers, pod.report().limited_by), (before, Some(cause)));
    }
}

#[tokio::test(start_paused = true)]
async fn limits_hold_through_retries_and_a_rollout() {
    for limits in [json!({"concurrency": 1}), json!({"concurrencyPerEndpoint": 1}), json!({"messagesPerSecond": 14})] {
        let world = World::new(&STANDARD);
        world.send(0..5000);
        let mut rng = fastrand::Rng::with_seed(1);
        world.function.script(move |_| (millis(100), if rng.u8(..20) == 0 { busy() } else { done() }));
        for _ in 0..2 {
            let pod = world.start(json!({"limits": limits}));
            sleep(seconds(20)).await;
            assert_eq!(pod.report().limited_by, Some(LimitedBy::Limits), "{limits}");
            pod.terminate().await;
        }
        let calls = world.function.calls().clone();
        let in_second = |start| calls.iter().filter(move |call| (start..=start + seconds(1)).contains(&call.at));
        let sent = calls.iter().map(|first| in_second(first.at).map(|call| call.names.len()).sum::<usize>());
        match limits.get("messagesPerSecond") {
            Some(_) => assert!(sent.max() == Some(14) && world.function.seen().len() > 12 * 40),
            None => assert_eq!(world.function.most_open(), 1),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_at_zero_replicas_is_shown_demand_and_gets_the_message_once() {
    let world = World::new(&STANDARD);
    world.function.script(|_| (millis(1), refusal(Reason::TargetUnreachable, None)));
    let pod = world.start(json!({}));
    sleep(seconds(5)).await;
    assert_eq!(pod.metrics.wanted_calls.get(), 0.0);
    world.send(["a"]);
    for _ in 0..120 {
        sleep(seconds(1)).await;
        assert_eq!((pod.metrics.wanted_calls.get(), pod.report().not_ready), (1.0, None));
    }
    world.function.takes(millis(20));
    world.empties_within(seconds(6)).await;
    assert_eq!(pod.metrics.received.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_pod_makes_at_most_five_calls_a_minute() {
    let world = World::new(&STANDARD);
    world.send(0..5000);
    let _pod = world.start(json!({"scaling": {"minimumPollers": 50}}));
    sleep(seconds(60)).await;
    let start = Instant::now();
    sleep(seconds(600)).await;
    assert!((30..=50).contains(&world.network.calls_since(start).len()));
}
