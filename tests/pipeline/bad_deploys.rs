//! A broken function is told from a run of bad messages, and neither harms a good message.

use serde_json::{Value, json};
use sqs_bridge::queue::Operation;
use sqs_bridge::report::Reason;
use tokio::time::{Instant, sleep};

use crate::function::{Call, done, error, status};
use crate::network::Fault;
use crate::world::{QueueSettings, STANDARD, World, millis, names, seconds, within};

const THREE_TRIES: QueueSettings = QueueSettings { visibility: 10, max_receives: Some(3), ..STANDARD };

fn has_poison(call: &Call) -> bool {
    call.names.iter().any(|name| name.starts_with("bad"))
}

/// Each in a FIFO group of its own.
fn send_named(world: &World, prefix: &str, count: usize) {
    (0..count).for_each(|number| world.send_in_group(format!("{prefix}{number}"), &format!("{prefix}{number}")));
}

fn on_status_400() -> Value {
    json!({"deadLetter": {"onStatus": [400]}})
}

#[tokio::test(start_paused = true)]
async fn good_messages_behind_three_hundred_bad_ones_are_done_within_half_a_minute() {
    for (fifo, call_time, spec) in
        [(false, 20, json!({})), (true, 20, json!({})), (false, 500, json!({})), (false, 20, on_status_400())]
    {
        let world = World::new(&QueueSettings { fifo, ..THREE_TRIES });
        send_named(&world, "bad", 300);
        send_named(&world, "good", 100);
        world.function.script(move |call| (millis(call_time), if has_poison(call) { status(400) } else { done() }));
        let mut spec = spec;
        spec["batchSize"] = json!(1);
        let _pod = world.start(spec);
        within(seconds(30), "the good are done", || world.function.accepted().len() == 100).await;
        world.empties_within(seconds(90)).await;
        assert_eq!(names(&world.dead_letters).len(), 300);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_deploy_dead_letters_nothing() {
    for fifo in [false, true] {
        for (max_receives, spec) in [(3, json!({})), (3, json!({"batchSize": 1})), (1, json!({})), (3, on_status_400())]
        {
            let (world, case) = (
                World::new(&QueueSettings { fifo, max_receives: Some(max_receives), ..THREE_TRIES }),
                format!("{fifo} {max_receives} {spec}"),
            );
            (0..300).for_each(|number| world.send_in_group(number % 30, &number.to_string()));
            world.function.script(|_| (millis(20), status(400)));
            let pod = world.start(spec);
            sleep(seconds(210)).await;
            let problem = pod.report().degraded.unwrap();
            assert!(problem.reason == Reason::TargetFailing && problem.message.contains("are held"), "{case}");
            world.function.takes(millis(20));
            world.empties_within(seconds(20)).await;
            assert_eq!((names(&world.dead_letters), world.function.accepted().len()), (vec![], 300), "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_deploy_under_a_trickle_dead_letters_nothing() {
    let world = World::new(&THREE_TRIES);
    let _pod = world.start(on_status_400());
    for number in 0..200 {
        match number {
            20 => world.function.script(|_| (millis(20), status(400))),
            180 => world.function.takes(millis(20)),
            _ => {}
        }
        world.send([number]);
        sleep(millis(1500)).await;
    }
    assert_eq!((names(&world.dead_letters), world.depth()), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn a_function_that_hangs_on_every_call_dead_letters_nothing() {
    let world = World::new(&QueueSettings { max_receives: Some(2), ..THREE_TRIES });
    world.send(0..300);
    world.function.takes(seconds(3600));
    let _pod = world.start(json!({"batchSize": 1, "target": {"timeout": "5s"}}));
    sleep(seconds(600)).await;
    world.function.takes(millis(20));
    world.empties_within(seconds(30)).await;
    assert_eq!(names(&world.dead_letters), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_of_nothing_but_poison_empties_after_an_hour() {
    for spec in [json!({}), on_status_400()] {
        let world = World::new(&THREE_TRIES);
        world.send(0..300);
        world.function.script(|_| (millis(20), status(400)));
        let _pod = world.start(spec);
        sleep(seconds(3590)).await;
        assert_eq!(world.depth(), 300);
        world.empties_within(seconds(900)).await;
        assert_eq!(names(&world.dead_letters).len(), 300);
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_failures_on_a_quiet_queue_are_retried_and_dead_lettered_promptly() {
    for (spec, tries, limit) in [(json!({}), 3, 33), (on_status_400(), 1, 2)] {
        let world = World::new(&THREE_TRIES);
        world.send(["a", "b", "c"]);
        world.function.script(|_| (millis(20), status(400)));
        let mut spec = spec;
        spec["batchSize"] = json!(1);
        let _pod = world.start(spec);
        world.empties_within(seconds(limit)).await;
        assert_eq!(world.function.seen().len(), 3 * tries);
    }
}

#[tokio::test(start_paused = true)]
async fn messages_that_all_need_three_tries_get_them_in_good_time() {
    let world = World::new(&QueueSettings { max_receives: Some(5), ..THREE_TRIES });
    world.send(0..200);
    world
        .function
        .script(|call| (millis(20), if call.counts.iter().all(|count| *count >= 3) { done() } else { error() }));
    let _pod = world.start(json!({"batchSize": 1}));
    world.empties_within(seconds(60)).await;
    assert_eq!(world.function.accepted().len(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_hold_stays_within_memory_and_its_heartbeats_stay_few() {
    let mut world = World::new(&THREE_TRIES);
    world.memory_limit = 64 << 20;
    world.send((0..3000).map(|number| format!("{number} {}", "x".repeat(50_000))));
    world.function.script(|_| (millis(20), error()));
    let pod = world.start(json!({}));
    sleep(seconds(300)).await;
    let start = Instant::now();
    sleep(seconds(300)).await;
    assert!(pod.report().held_bytes < 6 << 20 && pod.metrics.held_failures.get() >= 2999.0, "{:?}", pod.report());
    assert!(world.network.calls_since(start).len() < 15 * 300);
    world.function.takes(millis(20));
    world.empties_within(seconds(60)).await;
    assert_eq!((world.function.accepted().len(), pod.metrics.received.get() <= 6000), (3000, true));
}

#[tokio::test(start_paused = true)]
async fn a_drain_gives_held_failures_back_and_dead_letters_none() {
    let world = World::new(&QueueSettings { visibility: 900, ..THREE_TRIES });
    world.send(0..50);
    world.function.script(|_| (millis(20), status(400)));
    let pod = world.start(on_status_400());
    sleep(seconds(1000)).await;
    assert!(pod.terminate().await < seconds(25));
    assert_eq!(world.depth(), 50);
}

#[tokio::test(start_paused = true)]
async fn with_no_way_to_hold_them_errors_spend_a_trickle_of_tries() {
    let world = World::new(&STANDARD);
    world.send(0..10_000);
    world.network.fail(Operation::ChangeVisibility, Fault::Error(Reason::AccessDenied), usize::MAX);
    world.function.script(|_| (millis(20), error()));
    let _pod = world.start(json!({}));
    sleep(seconds(600)).await;
    assert!(world.tries_spent() < 900, "{} tries", world.tries_spent());
}

#[tokio::test(start_paused = true)]
async fn with_no_limit_on_tries_poison_does_not_keep_its_neighbours() {
    for fifo in [false, true] {
        let world = World::ideal(&QueueSettings { fifo, max_receives: None, ..THREE_TRIES });
        send_named(&world, "bad", 1);
        send_named(&world, "good", 9);
        world.function.script(|call| (millis(20), if has_poison(call) { error() } else { done() }));
        let _pod = world.start(json!({}));
        within(seconds(65), "the good are done", || world.depth() == 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn good_messages_flow_when_every_batch_has_poison() {
    let world = World::new(&THREE_TRIES);
    world.send(
        (0..6000)
            .map(|number| format!("{}{number}", if fastrand::Rng::with_seed(number).bool() { "bad" } else { "good" })),
    );
    world.function.script(|call| (millis(20), if has_poison(call) { error() } else { done() }));
    let _pod = world.start(json!({}));
    world.empties_within(seconds(90)).await;
    assert!(names(&world.dead_letters).iter().all(|name| name.starts_with("bad")));
}
