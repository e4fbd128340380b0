//! Named cases in which throughput is easily lost: an unkind queue, an imperfect function, and SQS's quotas.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use sqs_bridge::emulator::Behaviour;
use sqs_bridge::queue::Operation;
use sqs_bridge::report::LimitedBy;
use sqs_bridge::report::Reason;
use tokio::time::{Instant, sleep};

use crate::function::{Call, TokenBucket, Workers, busy, done, refusal};
use crate::network::Fault;
use crate::world::{FIFO, QueueSettings, STANDARD, World, millis, names, seconds, within};

/// Waits out the ramp and the measurement, and gives the calls that started during the latter.
async fn calls_during(world: &World, span: Range<u64>) -> Vec<Call> {
    let start = Instant::now();
    sleep(seconds(span.end)).await;
    let measured = start + seconds(span.start)..start + seconds(span.end);
    world.function.calls().iter().filter(|call| measured.contains(&call.at)).cloned().collect()
}

fn done_per_second(calls: &[Call], seconds: usize) -> usize {
    calls.iter().map(|call| call.accepted().len()).sum::<usize>() / seconds
}

#[tokio::test(start_paused = true)]
async fn short_receives_still_fill_every_slot_with_a_full_batch() {
    let world = World::new(&STANDARD).behaving(Behaviour { fill: 1..=4, ..Behaviour::REALISTIC });
    world.send(0..45_000);
    world.function.takes(millis(100));
    let pod = world.start(json!({"limits": {"concurrency": 50}}));
    let calls = calls_during(&world, 3..8).await;
    assert!(done_per_second(&calls, 5) >= 4500, "{}", done_per_second(&calls, 5));
    assert!(calls.iter().filter(|call| call.names.len() == 10).count() * 100 >= calls.len() * 99);
    assert_eq!(pod.report().limited_by, Some(LimitedBy::Limits));
}

#[tokio::test(start_paused = true)]
async fn a_distant_queue_is_no_limit() {
    let world = World::new(&STANDARD).behaving(Behaviour { round_trip: millis(100), ..Behaviour::REALISTIC });
    world.send(0..70_000);
    world.function.takes(millis(20));
    let _pod = world.start(json!({"limits": {"concurrency": 30}}));
    assert!(done_per_second(&calls_during(&world, 3..5).await, 2) >= 13_500);
}

#[tokio::test(start_paused = true)]
async fn scattered_refusals_cost_no_capacity() {
    for (share, retry_after) in [(0.1, None), (0.1, Some(seconds(5))), (0.5, None)] {
        let world = World::new(&QueueSettings { max_receives: Some(1), ..STANDARD });
        world.send(0..12_000);
        let mut rng = Rng::with_seed(1);
        world.function.script(move |_| match rng.f64() < share {
            true => (millis(1), refusal(Reason::TargetRefusing, retry_after)),
            false => (millis(200), done()),
        });
        let pod = world.start(json!({"batchSize": 1, "limits": {"concurrency": 100}}));
        assert!(done_per_second(&calls_during(&world, 5..15).await, 10) >= 450, "{share} {retry_after:?}");
        assert_eq!((pod.reason(), names(&world.dead_letters).len()), (None, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn scattered_hangs_cost_only_their_own_slots() {
    let world = World::new(&STANDARD);
    world.send(0..12_000);
    let mut rng = Rng::with_seed(1);
    world.function.script(move |_| (if rng.u8(..20) == 0 { seconds(60) } else { millis(200) }, done()));
    let _pod = world.start(json!({"batchSize": 1, "limits": {"concurrency": 50}, "target": {"timeout": "2s"}}));
    assert!(done_per_second(&calls_during(&world, 5..65).await, 60) >= 147);
}

#[tokio::test(start_paused = true)]
async fn stray_sqs_errors_cost_no_capacity() {
    let world = World::new(&STANDARD);
    world.send(0..30_000);
    let mut rng = Rng::with_seed(1);
    world.network.set_faults(move |_| (rng.u8(..20) == 0).then_some(Fault::Error(Reason::QueueError)));
    world.function.takes(millis(100));
    let pod = world.start(json!({"limits": {"concurrency": 20}}));
    assert!(done_per_second(&calls_during(&world, 3..13).await, 10) >= 1800);
    assert_eq!(pod.report().not_ready, None);
}

type Admits = Box<dyn FnMut() -> bool + Send>;

/// Three kinds of limiter that each take `rate` calls a second.
fn rate_limits(rate: u32) -> [(&'static str, Admits); 3] {
    let (mut bucket, mut strict) = (TokenBucket::new(rate.into(), rate.into()), TokenBucket::new(rate.into(), 1.0));
    let (start, mut window) = (Instant::now(), (0, 0));
    let fixed_window = move || {
        let second = start.elapsed().as_secs();
        window = (second, if window.0 == second { window.1 + 1 } else { 1 });
        window.1 <= rate
    };
    [
        ("bucket", Box::new(move || bucket.take())),
        ("no burst", Box::new(move || strict.take())),
        ("window", Box::new(fixed_window)),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_found_and_used() {
    let mut misses = Vec::new();
    for (rate, retry_after) in [(5, None), (5, Some(seconds(1))), (50, None), (50, Some(seconds(1)))] {
        for (kind, mut admits) in rate_limits(rate) {
            let world = World::ideal(&QueueSettings { max_receives: Some(1), ..STANDARD });
            world.send(0..rate * 130);
            world.function.script(move |_| match admits() {
                true => (millis(10), done()),
                false => (millis(1), refusal(Reason::TargetRefusing, retry_after)),
            });
            let pod = world.start(json!({"batchSize": 1}));
            let mut most_held = 0;
            for _ in 0..480 {
                sleep(millis(250)).await;
                most_held = most_held.max(pod.report().held_messages);
            }
            let taken: Vec<usize> = world.function.accepted().iter().map(|name| name.parse().unwrap()).collect();
            let used = taken.len() as f64 / f64::from(rate * 120);
            let refusals_per_call = (world.function.calls().len() - taken.len()) as f64 / taken.len() as f64;
            let most_overtaken = taken.iter().enumerate().map(|(place, number)| place.saturating_sub(*number)).max();
            // A batch that is told to wait is overtaken meanwhile.
            let is_in_order = retry_after.is_some() || most_overtaken < Some(10 + rate as usize);
            // With no burst to make up for it, the time that a refused batch is told to wait is partly lost.
            let least_used = if kind == "no burst" && retry_after.is_some() { 0.85 } else { 0.9 };
            let most_refusals = if rate == 5 { 2.0 } else { 2.5 };
            if used < least_used
                || refusals_per_call >= most_refusals
                || most_held >= 20 * rate as usize
                || !is_in_order
            {
                misses.push(format!(
                    "{kind} {rate} {retry_after:?}: {used:.2} {refusals_per_call:.2} {most_held} {most_overtaken:?}"
                ));
            }
            assert_eq!((pod.reason(), names(&world.dead_letters).len()), (None, 0), "{kind} {rate} {retry_after:?}");
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[tokio::test(start_paused = true)]
async fn restarts_under_a_rate_limit_dead_letter_nothing() {
    let world = World::new(&QueueSettings { max_receives: Some(3), ..STANDARD });
    world.send(0..1000);
    let mut bucket = TokenBucket::new(5.0, 5.0);
    world.function.script(move |_| if bucket.take() { (millis(10), done()) } else { (millis(1), busy()) });
    for _ in 0..3 {
        let pod = world.start(json!({"batchSize": 1}));
        sleep(seconds(40)).await;
        pod.terminate().await;
    }
    let _pod = world.start(json!({"batchSize": 1}));
    world.empties_within(seconds(100)).await;
    assert_eq!((world.function.accepted().len(), names(&world.dead_letters).len()), (1000, 0));
}

#[tokio::test(start_paused = true)]
async fn one_slow_worker_sees_no_timeout_even_in_the_opening_calls() {
    for work in [5, 8, 12, 14] {
        let world = World::new(&STANDARD);
        world.send(0..150);
        let mut worker = Workers::new(1);
        world.function.script(move |_| worker.serve(seconds(work)));
        let pod = world.start(json!({"batchSize": 1}));
        world.empties_within(seconds(work * 152)).await;
        assert_eq!((pod.metrics.failures(), world.function.seen().len()), (0, 150), "{work} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_capacity_is_used_without_waiting_for_replies() {
    for (mut spec, full_after) in [
        (json!({"limits": {"concurrencyPerEndpoint": 200}}), 1),
        (json!({"limits": {"concurrency": 200}}), 11),
        (json!({"scaling": {"minimumPollers": 20}}), 11),
    ] {
        let world = World::new(&STANDARD);
        world.send(0..5000);
        world.function.takes(seconds(60));
        spec["target"] = json!({"timeout": "2m"});
        let _pod = world.start(spec.clone());
        within(seconds(full_after), &spec.to_string(), || world.function.open() == 200).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_durable_host_that_is_briefly_busy_runs_as_fast_as_a_plain_function() {
    let mut times = Vec::new();
    for is_durable in [false, true] {
        let world = World::new(&STANDARD);
        world.send(0..300);
        // An execution has a worker for 30 ms at its start and at its end, and the host refuses while all are busy.
        let mut uses: Vec<Instant> = Vec::new();
        world.function.script(move |call| {
            let busy_workers = uses.iter().filter(|start| (**start..**start + millis(30)).contains(&call.at)).count();
            if is_durable && busy_workers >= 4 {
                return (millis(1), busy());
            }
            uses.extend([call.at, call.at + seconds(20)]);
            (millis(20_030), done())
        });
        let _pod = world.start(json!({"batchSize": 1, "scaling": {"minimumPollers": 30}}));
        times.push(world.empties_within(seconds(60)).await);
    }
    assert!(times[1] < times[0].mul_f64(1.05), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn a_function_that_is_merely_busy_is_the_limit_and_is_not_degraded() {
    for (workers, work) in [(4, millis(200)), (1, millis(20)), (1, seconds(20))] {
        let world = World::new(&STANDARD);
        world.send(0..5000);
        world.function.script(move |call| if call.open > workers { (Duration::ZERO, busy()) } else { (work, done()) });
        let pod = world.start(json!({"batchSize": 1}));
        sleep(seconds(5)).await;
        for _ in 0..60 {
            sleep(seconds(1)).await;
            assert_eq!((pod.report().limited_by, pod.reason()), (Some(LimitedBy::Target), None), "{workers} {work:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn fifo_deletes_go_together_and_stay_within_the_quota() {
    // With no quota to hold them back, the poller's own choice shows.
    for fifo_quota in [None, Some(300)] {
        let world = World::new(&FIFO).behaving(Behaviour { fifo_quota, ..Behaviour::REALISTIC });
        (0..20_000).for_each(|number| world.send_in_group(number % 200, "m"));
        world.function.takes(millis(100));
        let _pod = world.start(json!({"batchSize": 1, "limits": {"concurrency": 100}}));
        sleep(seconds(5)).await;
        let start = Instant::now();
        assert!(done_per_second(&calls_during(&world, 0..10).await, 10) >= 900);
        let deletes = world.network.calls_since(start).into_iter().filter(|call| *call == Operation::Delete).count();
        assert!(deletes < 10 * 200, "{deletes}");
    }
}

#[tokio::test(start_paused = true)]
async fn status_names_the_in_flight_limit() {
    for settings in [STANDARD, FIFO] {
        let world = World::new(&settings).behaving(Behaviour { in_flight_limit: 120_000, ..Behaviour::IDEAL });
        (0..120_500).for_each(|number| world.send_in_group(number, "m"));
        let request = sqs_bridge::queue::ReceiveRequest {
            max_messages: 10,
            wait: seconds(1),
            visibility: seconds(3600),
            attempt_id: None,
        };
        while !world.queue.poll(request.clone()).await.unwrap().is_empty() {}
        let pod = world.start(json!({}));
        sleep(seconds(30)).await;
        assert_eq!((pod.report().limited_by, pod.reason()), (Some(LimitedBy::Sqs), Some(Reason::InFlightLimit)));
        assert!(pod.report().degraded.unwrap().message.contains("120,000"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_receive_while_the_function_is_unreachable_leaves_status_current() {
    for (reason, failures) in [(Reason::QueueUnreachable, 1), (Reason::QueueError, 5), (Reason::AccessDenied, 1)] {
        let world = World::new(&STANDARD);
        world.function.script(|_| (millis(1), refusal(Reason::TargetUnreachable, None)));
        let pod = world.start(json!({}));
        sleep(seconds(5)).await;
        world.network.fail(Operation::Receive, Fault::Error(reason), failures);
        world.send(0..500);
        sleep(seconds(60)).await;
        world.send(0..500);
        sleep(seconds(120)).await;
        let report = pod.report();
        assert_eq!(report.backlog, Some(world.queue.counts()[0]));
        assert_eq!((report.limited_by, report.not_ready), (Some(LimitedBy::Target), None), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fifo_receive_whose_reply_was_lost_is_repeated() {
    let world = World::ideal(&QueueSettings { visibility: 900, ..FIFO });
    world.send(["A1", "A2"]);
    world.network.fail(Operation::Receive, Fault::LostReply, 1);
    let _pod = world.start(json!({}));
    world.empties_within(seconds(15)).await;
}
