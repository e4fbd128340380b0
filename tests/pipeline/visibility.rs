//! A held message stays hidden, and a failed one comes back on time.

use serde_json::json;
use sqs_bridge::queue::{EntryResult, Operation};
use sqs_bridge::report::Reason;
use tokio::time::{Instant, sleep};

use crate::function::{busy, done, error};
use crate::network::Fault;
use crate::world::{QueueSettings, STANDARD, World, millis, names, seconds, within};

#[tokio::test(start_paused = true)]
async fn a_short_visibility_timeout_causes_no_duplicate_between_two_pods() {
    for visibility in [0, 1, 5] {
        let world = World::new(&QueueSettings { visibility, ..STANDARD });
        world.send(0..250);
        world.function.takes(seconds(30));
        let spec = json!({"batchSize": 100, "batchingWindow": "20s", "target": {"timeout": "1m"}});
        let (start, _pods) = (Instant::now(), [world.start(spec.clone()), world.start(spec)]);
        world.empties_within(seconds(60)).await;
        assert_eq!(world.function.seen().len(), 250);
        let calls = world.network.calls_since(start).into_iter().filter(|call| *call == Operation::ChangeVisibility);
        assert!(calls.count() * 8 < world.network.changes().len(), "extensions do not go ten at a time");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_message_does_not_spin_when_the_visibility_timeout_is_zero() {
    let world = World::new(&QueueSettings { visibility: 0, ..STANDARD });
    world.send(["a"]);
    world.function.script(|_| (millis(1), error()));
    let _pod = world.start(json!({}));
    sleep(seconds(60)).await;
    assert!((30..=60).contains(&world.function.seen().len()));
}

#[tokio::test(start_paused = true)]
async fn a_function_may_delete_its_own_message() {
    let (world, start) = (World::new(&STANDARD), Instant::now());
    world.send(["a"]);
    let queue = world.queue.clone();
    world.function.script(move |call| {
        queue.delete_one(&call.receipts[0]).unwrap();
        (seconds(200), done())
    });
    let pod = world.start(json!({"target": {"timeout": "5m"}}));
    for _ in 0..300 {
        sleep(seconds(1)).await;
        assert_eq!(pod.reason(), None);
    }
    let deletes = world.network.calls_since(start).into_iter().filter(|call| *call == Operation::Delete);
    assert_eq!((world.network.changes().len(), deletes.count(), pod.report().held_messages), (1, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_extension_in_flight_does_not_override_a_release() {
    let world = World::new(&QueueSettings { visibility: 0, ..STANDARD });
    world.send(["a"]);
    // The extension leaves at 2.5 s and lands at 4.5 s. The call fails at 3 s, and its retry is due a second later.
    world.function.script(|_| (seconds(3), error()));
    let _pod = world.start(json!({}));
    sleep(seconds(1)).await;
    world.network.fail(Operation::ChangeVisibility, Fault::Slow(seconds(2)), 1);
    within(seconds(4), "it is delivered again", || world.function.seen().len() == 2).await;
    assert_eq!(world.network.changes(), [(seconds(5), EntryResult::Done), (seconds(0), EntryResult::Done)]);
}

#[tokio::test(start_paused = true)]
async fn no_extension_asks_for_more_than_is_left_of_twelve_hours() {
    let world = World::new(&QueueSettings { visibility: 5 * 3600, ..STANDARD });
    world.send(["a"]);
    world.function.script(|_| (millis(1), busy()));
    let pod = world.start(json!({}));
    sleep(seconds(12 * 3600 - 60)).await;
    assert_eq!(pod.metrics.received.get(), 1);
    sleep(seconds(120)).await;
    assert_eq!(pod.metrics.received.get(), 2);
    assert_eq!(world.network.changes().iter().map(|(_, result)| *result).collect::<Vec<_>>(), [EntryResult::Done; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_role_that_cannot_change_visibility_still_delivers_once() {
    let world = World::new(&QueueSettings { visibility: 5, ..STANDARD });
    world.send(0..300);
    world.function.takes(seconds(25));
    world.network.fail(Operation::ChangeVisibility, Fault::Error(Reason::AccessDenied), usize::MAX);
    let pods = [world.start(json!({})), world.start(json!({}))];
    world.empties_within(seconds(120)).await;
    assert_eq!(world.function.seen().len(), 300);
    assert!(pods[0].report().degraded.unwrap().message.contains("sqs:ChangeMessageVisibility"));
    world.network.set_faults(|_| None);
    within(seconds(65), "status clears", || pods[0].reason().is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_visibility_that_the_function_sets_is_left_alone() {
    // The last two are a queue's and a binding's defaults, with a long poll that has been open for some time.
    for (fifo, visibility, timeout, takes, idle) in
        [(false, 10, 8, 7, 0), (true, 6, 6, 5, 0), (false, 30, 30, 29, 0), (false, 30, 30, 25, 18)]
    {
        let world = World::new(&QueueSettings { fifo, visibility, max_receives: Some(5) });
        let queue = world.queue.clone();
        world.function.script(move |call| {
            queue.change_one(&call.receipts[0], seconds(900)).unwrap();
            (seconds(takes), call.failing(|_| true))
        });
        let _pod = world.start(json!({"target": {"timeout": format!("{timeout}s")}}));
        sleep(seconds(idle)).await;
        world.send(["a"]);
        sleep(seconds(890)).await;
        assert_eq!((world.function.seen().len(), world.network.changes()), (1, vec![]), "{visibility} {takes}");
        within(seconds(15), "it is back", || world.function.seen().len() == 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_starts_late_is_still_kept_hidden() {
    let world = World::ideal(&STANDARD);
    world.send(0..3);
    world.function.takes(seconds(28));
    let spec = json!({"batchSize": 20, "batchingWindow": "12s"});
    let _pods = [world.start(spec.clone()), world.start(spec)];
    world.empties_within(seconds(45)).await;
    assert_eq!(world.function.seen().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn records_that_the_function_deleted_before_it_raised_are_not_sent_again() {
    for (fifo, spec) in
        [(false, json!({})), (true, json!({})), (false, json!({"retry": {"backoff": "Fixed", "maximumAttempts": 1}}))]
    {
        let world = World::ideal(&QueueSettings { fifo, max_receives: Some(1), ..STANDARD });
        world.send((0..10).map(|number| format!("A{number}")));
        let queue = world.queue.clone();
        world.function.script(move |call| {
            let good = call.receipts.iter().zip(&call.names).filter(|(_, name)| *name != "A9");
            good.for_each(|(receipt, _)| queue.delete_one(receipt).unwrap());
            (millis(20), error())
        });
        let _pod = world.start(spec);
        world.empties_within(seconds(40)).await;
        assert_eq!(world.function.seen()[10..], ["A9"]);
        assert_eq!(names(&world.dead_letters), ["A9"]);
    }
}
