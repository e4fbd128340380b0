//! The embedded queue is as imperfect as it is told to be.

use std::collections::BTreeSet;
use std::time::Duration;

use sqs_bridge::emulator::Behaviour;
use sqs_bridge::queue::{Message, Queue, ReceiveRequest};
use sqs_bridge::report::Reason;
use tokio::time::{Instant, sleep};

use crate::world::{FIFO, STANDARD, World, millis, seconds};

const TEN: ReceiveRequest =
    ReceiveRequest { max_messages: 10, wait: seconds(1), visibility: seconds(30), attempt_id: None };

async fn receive(world: &World, request: ReceiveRequest) -> Vec<Message> {
    world.queue.receive(request).await.unwrap().read().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn receives_are_short_out_of_order_and_sometimes_slow_in_the_same_way_for_a_seed() {
    let mut runs = Vec::new();
    for seed in [1, 1, 2] {
        let world = World::new(&STANDARD).behaving(Behaviour { seed, fill: 1..=4, ..Behaviour::REALISTIC });
        world.send(0..2000);
        let (mut sizes, mut times, mut numbers) = (BTreeSet::new(), Vec::new(), Vec::new());
        for _ in 0..400 {
            let start = Instant::now();
            let messages = receive(&world, TEN).await;
            times.push(start.elapsed());
            sizes.insert(messages.len());
            numbers.extend(messages.iter().map(|message| message.body.text().parse::<u32>().unwrap()));
        }
        times.sort();
        assert_eq!((sizes, times[200], numbers.is_sorted()), ([1, 2, 3, 4].into(), millis(20), false));
        assert!((millis(100)..=millis(221)).contains(&times[399]));
        runs.push(numbers);
    }
    assert!(runs[0] == runs[1] && runs[1] != runs[2]);
}

#[tokio::test(start_paused = true)]
async fn counts_lag() {
    let world = World::new(&STANDARD);
    world.send(0..7);
    sleep(seconds(25)).await;
    assert_eq!(world.queue.describe().await.unwrap().visible, 0);
    sleep(seconds(6)).await;
    assert_eq!(world.queue.describe().await.unwrap().visible, 7);
}

#[tokio::test(start_paused = true)]
async fn at_the_in_flight_limit_only_a_short_poll_is_told_why() {
    let world = World::new(&STANDARD).behaving(Behaviour { in_flight_limit: 4, ..Behaviour::IDEAL });
    world.send(0..20);
    let held = receive(&world, TEN).await;
    assert_eq!((held.len(), receive(&world, TEN).await.len()), (4, 0));
    let error = world.queue.receive(ReceiveRequest { wait: Duration::ZERO, ..TEN }).await.err().unwrap();
    assert!(error.detail.contains("OverLimit"));
    world.queue.delete_one(&held[0].receipt_handle).unwrap();
    assert_eq!(receive(&world, TEN).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fifo_queue_allows_300_calls_a_second_for_each_action() {
    let world = World::new(&FIFO).behaving(Behaviour { fifo_quota: Some(300), ..Behaviour::IDEAL });
    for _ in 0..2 {
        for _ in 0..300 {
            world.queue.delete(Vec::new()).await.unwrap();
        }
        assert_eq!(world.queue.delete(Vec::new()).await.unwrap_err().reason, Reason::Throttled);
        world.queue.change_visibility(Vec::new()).await.unwrap();
        sleep(seconds(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_fifo_receive_returns_the_same_messages_until_one_is_touched() {
    let world = World::ideal(&FIFO);
    world.send(["A1", "A2"]);
    let receipts = async |id: &str| -> Vec<_> {
        let messages = receive(&world, ReceiveRequest { attempt_id: Some(id.into()), ..TEN }).await;
        messages.into_iter().map(|message| message.receipt_handle).collect()
    };
    let first = receipts("one").await;
    sleep(seconds(20)).await;
    assert_eq!((first.len(), receipts("one").await), (2, first.clone()));
    // The repeat started the 30 s again.
    sleep(seconds(20)).await;
    assert!(receipts("two").await.is_empty());
    world.queue.change_one(&first[0], seconds(60)).unwrap();
    assert!(receipts("one").await.is_empty());
}
