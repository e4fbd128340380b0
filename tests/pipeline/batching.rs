//! How messages are gathered into calls, and how many are held.

use serde_json::json;
use sqs_bridge::queue::failure::Failure;
use sqs_bridge::target::MAX_EVENT_BYTES;
use sqs_bridge::telemetry::DeleteReason;
use tokio::time::{Instant, sleep};

use crate::function::{done, status};
use crate::network::Fault;
use crate::world::{FIFO, QueueSettings, STANDARD, World, millis, names, seconds, within};

fn batch_sizes(world: &World) -> Vec<usize> {
    world.function.calls().iter().map(|call| call.names.len()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_when_it_is_full_or_its_window_ends() {
    let world = World::new(&STANDARD);
    world.send(0..10_003);
    let _pod = world.start(json!({"batchSize": 10_000, "batchingWindow": "5m"}));
    within(seconds(60), "the full batch is done", || world.depth() == 3).await;
    world.empties_within(seconds(302)).await;
    assert_eq!(batch_sizes(&world), [10_000, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_queues_batch_does_not_wait_for_the_long_poll() {
    let world = World::new(&STANDARD);
    let _pod = world.start(json!({"batchSize": 100, "batchingWindow": "2s"}));
    sleep(seconds(5)).await;
    let sent = Instant::now();
    world.send(["a"]);
    world.empties_within(seconds(3)).await;
    assert!((seconds(2)..millis(2100)).contains(&(world.function.calls()[0].at - sent)));
}

#[tokio::test(start_paused = true)]
async fn large_and_escaped_bodies_make_events_of_at_most_six_mib_in_order() {
    for padding in ["x", "\""] {
        let world = World::ideal(&FIFO);
        world.send((0..10).map(|n| format!("A{n} {}", padding.repeat((1 << 20) - 3))));
        let _pod = world.start(json!({}));
        world.empties_within(seconds(5)).await;
        assert_eq!(world.function.seen(), (0..10).map(|n| format!("A{n}")).collect::<Vec<_>>());
        assert!(world.function.calls().iter().all(|call| call.event_bytes <= MAX_EVENT_BYTES));
        assert_eq!(batch_sizes(&world)[0], if padding == "x" { 5 } else { 2 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_memory_budget_closes_the_window() {
    let mut world = World::new(&STANDARD);
    world.memory_limit = 8 << 20;
    world.send((0..100).map(|n| format!("{n} {}", "x".repeat(50_000))));
    let pod = world.start(json!({"batchSize": 1000, "batchingWindow": "5m"}));
    within(seconds(10), "most are done", || {
        assert!(pod.report().held_bytes <= world.memory_limit / 4);
        world.depth() < 50
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_slow_message_does_not_hold_up_fast_ones() {
    let world = World::new(&STANDARD);
    world.send(0..1001);
    world.function.script(|call| (if call.has("0") { seconds(60) } else { millis(20) }, done()));
    let _pod = world.start(json!({"batchSize": 1, "limits": {"concurrency": 4}, "target": {"timeout": "2m"}}));
    within(seconds(10), "only the slow one is left", || world.depth() == 1).await;
    assert_eq!((names(&world.queue), world.function.most_open()), (vec!["0".into()], 4));
}

#[tokio::test(start_paused = true)]
async fn a_slow_function_with_one_slot_has_one_message_held() {
    let world = World::new(&STANDARD);
    world.send(0..10);
    world.function.takes(seconds(30));
    let _pod = world.start(json!({"batchSize": 1, "limits": {"concurrency": 1}, "target": {"timeout": "1m"}}));
    sleep(seconds(15)).await;
    for _ in 0..5 {
        assert_eq!(world.queue.counts()[1], 1);
        sleep(seconds(30)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_arrives_twice_in_a_window_is_delivered_once() {
    let world = World::ideal(&STANDARD);
    world.send(["a", "b"]);
    world.network.fail(sqs_bridge::queue::Operation::Receive, Fault::Duplicate, 1);
    let pod = world.start(json!({"batchingWindow": "5s"}));
    world.empties_within(seconds(6)).await;
    assert_eq!((world.function.seen(), pod.metrics.received.get()), (vec!["a".into(), "b".into()], 3));
}

#[tokio::test(start_paused = true)]
async fn filtered_messages_are_deleted_with_no_call() {
    let world = World::new(&FIFO);
    world.send(["A1", "Ax", "A2", "Bx"]);
    let pod = world.start(json!({"filters": [{"pattern": r#"{"body": [{"anything-but": {"suffix": "x"}}]}"#}]}));
    world.empties_within(seconds(1)).await;
    sleep(seconds(1)).await;
    assert_eq!(world.function.seen(), ["A1", "A2"]);
    assert_eq!(pod.metrics.deleted(DeleteReason::Filtered).get(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_binding_reports_the_backlog_and_receives_nothing() {
    let world = World::new(&STANDARD);
    world.send(0..7);
    let pod = world.start(json!({"suspend": true}));
    sleep(seconds(600)).await;
    assert_eq!((world.tries_spent(), pod.report().backlog, pod.reason()), (0, Some(7), None));
}

#[tokio::test(start_paused = true)]
async fn a_function_that_answers_413_gets_smaller_batches_and_no_try_is_spent() {
    for fifo in [false, true] {
        let world = World::new(&QueueSettings { fifo, max_receives: Some(1), ..STANDARD });
        let body = |number| format!("{number:04} {}", "x".repeat(if number == 700 { 150_000 } else { 12_000 }));
        (0..1000).for_each(|number| world.send_in_group(number % 5, &body(number)));
        world.function.script(|call| (millis(20), if call.event_bytes > 100 << 10 { status(413) } else { done() }));
        let pod = world.start(json!({"retry": {"backoff": "Fixed", "maximumAttempts": 1}}));
        world.empties_within(seconds(10)).await;
        assert_eq!((names(&world.dead_letters), pod.metrics.received.get()), (vec!["0700".into()], 1000));
        assert_eq!(Failure::of(&world.dead_letters.contents()[0].0).unwrap().code, "Http413");
        let refused = world.function.calls().iter().filter(|call| call.outcome == Some(status(413))).count();
        assert!(refused < 15 && world.function.calls().len() < 220, "{refused} of {}", world.function.calls().len());
    }
}
