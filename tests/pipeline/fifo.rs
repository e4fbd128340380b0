//! Order within a group, and freedom between groups.

use serde_json::json;
use sqs_bridge::queue::Operation;
use sqs_bridge::queue::Outgoing;
use sqs_bridge::report::Reason;
use tokio::time::sleep;

use crate::function::error;
use crate::network::Fault;
use crate::world::{FIFO, QueueSettings, STANDARD, World, millis, names, seconds, within};

const A: [&str; 5] = ["A1", "A2", "A3", "A4", "A5"];

fn fail_once(world: &World, name: &'static str) {
    let mut is_first = true;
    world.function.script(move |call| (millis(20), call.failing(|each| each == name && std::mem::take(&mut is_first))));
}

#[tokio::test(start_paused = true)]
async fn nothing_overtakes_a_failed_message() {
    let world = World::new(&FIFO);
    world.send(A);
    fail_once(&world, "A2");
    let _pod = world.start(json!({"batchSize": 1}));
    world.empties_within(seconds(35)).await;
    assert_eq!(world.function.seen(), ["A1", "A2", "A2", "A3", "A4", "A5"]);
}

#[tokio::test(start_paused = true)]
async fn the_followers_of_a_listed_message_are_kept() {
    let world = World::new(&FIFO);
    world.send(A);
    fail_once(&world, "A2");
    let _pod = world.start(json!({"batchSize": 5}));
    sleep(seconds(5)).await;
    assert_eq!(names(&world.queue), A[1..]);
    world.empties_within(seconds(30)).await;
}

#[tokio::test(start_paused = true)]
async fn a_failing_group_does_not_harm_another() {
    let world = World::new(&QueueSettings { max_receives: Some(3), ..FIFO });
    world.send((0..30).flat_map(|n| [format!("A{n}"), format!("B{n}")]));
    world.function.script(|call| (millis(20), call.failing(|name| name.starts_with('A'))));
    let _pod = world.start(json!({}));
    within(seconds(2), "B is done", || names(&world.queue).iter().all(|name| name.starts_with('A'))).await;
    // With nothing else to call, so many failures in a row are held for an hour, as a broken function's would be.
    world.empties_within(seconds(3600 + 30 * 65)).await;
    assert!(names(&world.dead_letters).iter().all(|name| name.starts_with('A')));
}

#[tokio::test(start_paused = true)]
async fn groups_run_side_by_side_and_in_order_across_pods_at_any_batch_size() {
    for (batch_size, window) in [(1, "0s"), (3, "0s"), (10, "0s"), (50, "1s")] {
        let world = World::new(&FIFO);
        world.send((100..140).flat_map(|n| ('A'..='Z').map(move |group| format!("{group}{n}"))));
        world.function.takes(millis(100));
        let _pods = [(); 2].map(|()| world.start(json!({"batchSize": batch_size, "batchingWindow": window})));
        world.empties_within(seconds(20)).await;
        let mut seen = world.function.seen();
        seen.sort_by_key(|name| name.as_bytes()[0]);
        assert!(seen.len() == 26 * 40 && seen.is_sorted(), "batch size {batch_size}");
        assert!(world.function.most_open() > if batch_size == 50 { 1 } else { 3 }, "batch size {batch_size}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_visibility_lapsed_is_not_sent() {
    let world = World::new(&FIFO);
    world.send(A);
    world.function.takes(seconds(25));
    let _pod = world.start(json!({"batchSize": 1}));
    sleep(seconds(1)).await;
    let cut = Fault::Error(Reason::QueueUnreachable);
    world.network.set_faults(move |operation| (operation != Operation::Delete).then_some(cut));
    sleep(seconds(120)).await;
    assert_eq!(world.function.seen(), ["A1", "A2"]);
}

#[tokio::test(start_paused = true)]
async fn a_fair_queue_is_not_fifo() {
    let world = World::ideal(&STANDARD);
    for body in A {
        world.queue.send(Outgoing { message_group_id: Some("A".into()), ..Outgoing::new(body) }).unwrap();
    }
    fail_once(&world, "A2");
    let _pod = world.start(json!({"batchSize": 1, "limits": {"concurrencyPerEndpoint": 5}}));
    sleep(seconds(5)).await;
    assert_eq!((names(&world.queue), world.function.most_open()), (vec!["A2".into()], 5));
}

#[tokio::test(start_paused = true)]
async fn a_poison_head_spends_no_try_of_its_followers() {
    for (batch_size, is_listed) in [(1, false), (10, false), (10, true)] {
        let world = World::new(&QueueSettings { max_receives: Some(3), ..FIFO });
        world.send(A);
        let mut stumbles = 2;
        world.function.script(move |call| {
            let culprit = if call.has("A1") { "A1" } else { "A3" };
            let fails = call.has("A1") || (call.has("A3") && stumbles > 0);
            stumbles -= i32::from(fails && culprit == "A3");
            // As Powertools does, the list has every record from the first failure on.
            (millis(20), if fails && !is_listed { error() } else { call.failing(|name| fails && name >= culprit) })
        });
        let _pod = world.start(json!({"batchSize": batch_size}));
        world.empties_within(seconds(130)).await;
        assert_eq!((names(&world.dead_letters), world.function.counts_of("A1")), (vec!["A1".into()], vec![1, 2, 3]));
        assert_eq!(world.function.accepted(), A[1..]);
    }
}

#[tokio::test(start_paused = true)]
async fn followers_that_came_back_with_their_head_still_get_all_their_attempts() {
    let world = World::new(&QueueSettings { max_receives: Some(3), ..FIFO });
    world.send(A);
    world.function.takes(seconds(25));
    for _ in 0..2 {
        let pod = world.start(json!({}));
        within(seconds(40), "a call is open", || world.function.open() == 1).await;
        drop(pod);
        sleep(seconds(1)).await;
    }
    fail_once(&world, "A2");
    let _pod = world.start(json!({}));
    world.empties_within(seconds(70)).await;
    assert_eq!(names(&world.dead_letters), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_comes_after_its_visibility_has_run_out_is_not_sent() {
    for max_receives in [None, Some(5)] {
        let world = World::ideal(&QueueSettings { visibility: 5, max_receives, ..FIFO });
        let _paused = world.start(json!({}));
        sleep(millis(500)).await;
        world.network.fail(Operation::Receive, Fault::LateReply(seconds(12)), 1);
        sleep(seconds(2)).await;
        world.send(A);
        let _other = world.start(json!({}));
        sleep(seconds(60)).await;
        assert_eq!(world.function.seen(), A);
    }
}
