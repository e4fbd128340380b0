//! SIGTERM costs no duplicate, and SIGKILL no message.

use serde_json::json;
use tokio::time::sleep;

use crate::function::busy;
use crate::world::{QueueSettings, STANDARD, World, millis, seconds};

const LONG_VISIBILITY: QueueSettings = QueueSettings { visibility: 900, ..STANDARD };

#[tokio::test(start_paused = true)]
async fn a_killed_pods_messages_return_after_one_visibility_timeout() {
    let world = World::new(&STANDARD);
    world.send(0..5);
    world.function.takes(seconds(3000));
    let pod = world.start(json!({"target": {"timeout": "1h"}}));
    sleep(seconds(100)).await;
    assert_eq!(world.queue.counts(), [0, 5, 0]);
    drop(pod);
    sleep(seconds(30)).await;
    assert_eq!(world.queue.counts(), [5, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_meets_the_last_long_poll_is_handled() {
    let world = World::new(&LONG_VISIBILITY);
    let pod = world.start(json!({}));
    sleep(seconds(5)).await;
    pod.sigterm();
    sleep(seconds(2)).await;
    world.send(["late"]);
    assert!(pod.terminate().await < seconds(1));
    assert_eq!((world.depth(), world.function.seen()), (0, vec!["late".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_half_filled_window_goes_at_once() {
    let world = World::new(&STANDARD);
    world.send(0..50);
    let pod = world.start(json!({"batchSize": 100, "batchingWindow": "5m"}));
    sleep(seconds(5)).await;
    assert_eq!(world.queue.counts(), [0, 50, 0]);
    pod.sigterm();
    world.empties_within(seconds(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_long_call_finishes_inside_the_grace_period() {
    let (world, spec) = (World::new(&STANDARD), json!({"target": {"timeout": "100s"}}));
    world.send(["a"]);
    world.function.takes(seconds(90));
    let pod = world.start(spec.clone());
    sleep(seconds(1)).await;
    assert!(pod.terminate().await < world.settings(spec).grace_period());
    assert_eq!((world.depth(), world.function.seen().len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_delivered_in_time_is_released() {
    let world = World::new(&LONG_VISIBILITY);
    world.send(0..5);
    world.function.script(|_| (millis(2), busy()));
    let pod = world.start(json!({}));
    sleep(seconds(5)).await;
    assert!(pod.terminate().await < world.settings(json!({})).grace_period());
    assert_eq!(world.queue.counts(), [5, 0, 0]);
}
