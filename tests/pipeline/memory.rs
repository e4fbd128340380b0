//! Memory is bounded by what really arrives, and for all the bindings of a process together.

use serde_json::json;
use sqs_bridge::poller::MemoryBudget;
use sqs_bridge::report::LimitedBy;
use tokio::time::sleep;

use crate::function::busy;
use crate::world::{Pod, STANDARD, World, millis, seconds, within};

const LIMIT: usize = 64 << 20;

fn large_bodies(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("{number} {}", "x".repeat(200_000)))
}

#[tokio::test(start_paused = true)]
async fn many_open_receives_that_all_bring_large_messages_stay_within_the_budget() {
    let mut world = World::new(&STANDARD);
    world.memory_limit = LIMIT;
    world.function.takes(millis(300));
    // Small messages leave many receives open, which expect small ones again.
    world.send(0..10_000);
    let pod = world.start(json!({}));
    world.empties_within(seconds(15)).await;
    world.send(large_bodies(1000));
    within(seconds(60), "the large ones are done", || {
        assert!(pod.report().held_bytes <= LIMIT / 4, "{} bytes are held", pod.report().held_bytes);
        world.depth() == 0
    })
    .await;
    assert_eq!(pod.metrics.received.get(), 11_000);
}

#[tokio::test(start_paused = true)]
async fn open_calls_count_against_the_limit() {
    let mut world = World::new(&STANDARD);
    world.memory_limit = LIMIT;
    world.function.takes(seconds(5));
    world.send(0..20_000);
    let pod = world.start(json!({"batchSize": 1, "limits": {"concurrencyPerEndpoint": 2000}}));
    sleep(seconds(12)).await;
    assert!((200..=256).contains(&world.function.most_open()), "{}", world.function.most_open());
    assert_eq!(pod.report().limited_by, Some(LimitedBy::Memory));
}

#[tokio::test(start_paused = true)]
async fn bindings_share_one_budget_and_one_that_is_stuck_starves_no_other() {
    let budget = MemoryBudget::new(LIMIT);
    let worlds = [(); 4].map(|()| {
        let mut world = World::new(&STANDARD);
        world.shared_memory = Some(budget.clone());
        world.send(large_bodies(100));
        world.function.script(|_| (seconds(20), busy()));
        world
    });
    let spec = json!({"limits": {"concurrencyPerEndpoint": 50}});
    let mut pods: Vec<Pod> = worlds[1..].iter().map(|world| world.start(spec.clone())).collect();
    sleep(seconds(10)).await;
    let held: usize = pods.iter().map(|pod| pod.report().held_bytes).sum();
    assert!((LIMIT / 8..=LIMIT / 4).contains(&held), "{held}");

    worlds[0].function.takes(millis(20));
    pods.push(worlds[0].start(spec));
    worlds[0].empties_within(seconds(8)).await;
}
