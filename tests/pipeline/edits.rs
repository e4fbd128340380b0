//! A running poller takes on new settings at once, and hands its limits to a successor with no pause.

use serde_json::json;
use sqs_bridge::report::{Claim, Reason};
use tokio::time::{Instant, sleep};

use crate::function::{Call, Function, busy, done, error, refusal};
use crate::world::{FIFO, Pod, QueueSettings, STANDARD, World, millis, names, seconds, within};

const ONE_TRY: QueueSettings = QueueSettings { visibility: 5, max_receives: Some(1), ..STANDARD };

fn checked(settings: &QueueSettings) -> World {
    let mut world = World::new(settings);
    world.checks_invariants = true;
    world
}

#[tokio::test(start_paused = true)]
async fn edits_take_effect_at_once_beside_a_long_call_and_repeat_nothing() {
    let world = checked(&ONE_TRY);
    world.send(0..8000);
    world.function.script(|call| (if call.has("0") { seconds(150) } else { millis(100) }, done()));
    let pod = world.start(json!({"batchSize": 1, "limits": {"concurrency": 20}, "target": {"timeout": "5m"}}));
    sleep(seconds(3)).await;
    for (batch_size, concurrency) in [(3, 20), (1, 5), (7, 10), (2, 20)] {
        world.edit(
            &pod,
            json!({"batchSize": batch_size, "limits": {"concurrency": concurrency}, "target": {"timeout": "1s"}}),
        );
        sleep(seconds(2)).await;
        let known = world.function.calls().len();
        sleep(seconds(1)).await;
        let most = |of: fn(&Call) -> usize| world.function.calls()[known..].iter().map(of).max();
        assert_eq!((most(|call| call.names.len()), most(|call| call.open)), (Some(batch_size), Some(concurrency)));
    }
    within(seconds(30), "the rest are done", || world.depth() == 1).await;
    pod.terminate().await;
    assert_eq!((world.depth(), world.function.seen().len(), names(&world.dead_letters)), (0, 8000, vec![]));
}

#[tokio::test(start_paused = true)]
async fn what_a_wrong_target_refused_or_failed_goes_to_the_right_one_with_no_try_spent() {
    for fifo in [false, true] {
        for outcome in
            [refusal(Reason::TargetUnreachable, None), refusal(Reason::TargetRefusing, Some(seconds(60))), error()]
        {
            let (world, right) = (checked(&QueueSettings { fifo, ..ONE_TRY }), Function::new());
            (0..100).for_each(|number| world.send_in_group(number % 10, &format!("{number:03}")));
            world.function.script(move |_| (millis(2), outcome.clone()));
            let pod = world.start(json!({}));
            sleep(seconds(70)).await;
            world.edit_calling(&pod, right.clone(), json!({"batchSize": 3, "target": {"url": "http://right/"}}));
            world.empties_within(seconds(5)).await;
            assert_eq!((right.seen().len(), pod.metrics.received.get()), (100, 100));
            assert!(right.calls().iter().all(|call| call.names.len() <= 3));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_filter_and_window_apply_to_what_waits() {
    let world = checked(&FIFO);
    world.send(["A1", "A2", "B1"]);
    let pod = world.start(json!({"batchingWindow": "5m"}));
    sleep(seconds(10)).await;
    world.edit(&pod, json!({"filters": [{"pattern": r#"{"body": [{"anything-but": "A1"}]}"#}]}));
    world.empties_within(seconds(1)).await;
    assert_eq!(world.function.seen(), ["A2", "B1"]);
}

#[tokio::test(start_paused = true)]
async fn a_suspend_stops_calls_and_what_is_in_hand_spends_no_try() {
    for is_idle in [true, false] {
        let world = checked(&ONE_TRY);
        world.send(0..if is_idle { 0 } else { 100 });
        world.function.script(|_| (millis(20), busy()));
        let pod = world.start(json!({}));
        sleep(seconds(3)).await;
        world.edit(&pod, json!({"suspend": true}));
        let suspended = Instant::now();
        sleep(seconds(3)).await;
        world.send(100..110);
        world.function.takes(millis(20));
        sleep(seconds(3600)).await;
        assert!(world.function.calls().iter().all(|call| call.at < suspended + seconds(2)));
        assert!(pod.report().held_messages > 0 && pod.reason().is_none(), "{:?}", pod.report());

        world.edit(&pod, json!({}));
        world.empties_within(seconds(5)).await;
        assert_eq!(names(&world.dead_letters), [""; 0]);
    }
}

/// Tells the successor of the old pod's claim as late as pods do, until the old one has ended.
async fn hand_over(old: &Pod, new: &Pod) {
    while old.is_running() {
        let claim = Some(old.report().claim).filter(|claim| !claim.is_active).unwrap_or(Claim::ALL);
        sleep(millis(400)).await;
        new.taken.send_replace(claim);
    }
    new.taken.send_replace(Claim::NONE);
}

#[tokio::test(start_paused = true)]
async fn limits_hold_with_no_pause_while_a_pod_drains_a_long_call() {
    for limits in [json!({"concurrency": 20}), json!({"concurrencyPerEndpoint": 20}), json!({"messagesPerSecond": 20})]
    {
        let world = World::new(&ONE_TRY);
        world.send(0..20_000);
        let mut is_first = true;
        world.function.script(move |call| match call.has("0") && std::mem::take(&mut is_first) {
            true => (seconds(40), busy()),
            false => (millis(200), done()),
        });
        let spec = json!({"batchSize": 1, "limits": limits, "target": {"timeout": "5m"}});
        let old = world.start(spec.clone());
        sleep(seconds(5)).await;
        let new = world.start(spec);
        new.taken.send_replace(Claim::ALL);
        old.sigterm();
        hand_over(&old, &new).await;
        sleep(seconds(5)).await;

        let starts: Vec<_> = world.function.calls().iter().map(|call| call.at).collect();
        assert!(starts.windows(2).all(|pair| pair[1] - pair[0] < seconds(5)), "{limits}");
        assert!(world.function.most_open() <= 21 - usize::from(limits["messagesPerSecond"].is_null()), "{limits}");
        assert!(limits["messagesPerSecond"].is_null() || starts.windows(21).all(|run| run[20] - run[0] >= seconds(1)));
        assert!(world.function.accepted().contains(&"0".into()) && names(&world.dead_letters).is_empty(), "{limits}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspended_binding_beside_a_busy_consumer_does_not_see_its_messages_age() {
    let world = World::ideal(&STANDARD);
    let (suspended, _other) =
        (world.start(json!({"suspend": true})), world.start(json!({"limits": {"messagesPerSecond": 20}})));
    world.function.takes(seconds(1));
    world.send(0..100);
    for second in 0..1200 {
        world.send((0..19).map(|number| format!("{second}-{number}")));
        sleep(seconds(1)).await;
    }
    assert!(suspended.report().backlog > Some(0) && suspended.metrics.oldest_seconds.get() < 10.0);
}
