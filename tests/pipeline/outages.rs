//! A function that refuses or fails must not cost its messages their tries.

use serde_json::json;
use sqs_bridge::report::Reason;
use tokio::time::sleep;

use crate::function::{busy, done, error, refusal};
use crate::world::{QueueSettings, STANDARD, World, millis, names, seconds, within};

const THREE_TRIES: QueueSettings = QueueSettings { max_receives: Some(3), ..STANDARD };

#[tokio::test(start_paused = true)]
async fn ten_minutes_of_refusals_dead_letter_none_of_ten_thousand() {
    for (outcome, recovery) in [
        (busy(), 10),
        (refusal(Reason::TargetUnreachable, None), 10),
        (refusal(Reason::TargetRefusing, Some(seconds(7))), 15),
        (refusal(Reason::TargetRefusing, Some(seconds(1 << 40))), 65),
    ] {
        let world = World::new(&THREE_TRIES);
        world.send(0..10_000);
        let case = format!("{outcome:?}");
        world.function.script(move |_| (millis(2), outcome.clone()));
        let pod = world.start(json!({}));
        sleep(seconds(600)).await;
        assert!(world.tries_spent() < 100, "{case}: {} received", world.tries_spent());
        assert!(world.queue.contents().iter().all(|(_, receives)| *receives <= 1), "{case}");
        assert!(pod.report().degraded.is_some() && pod.report().not_ready.is_none());

        world.function.takes(millis(20));
        within(seconds(recovery), &case, || world.depth() < 1000).await;
        world.empties_within(seconds(65)).await;
        assert_eq!((names(&world.dead_letters).len(), pod.metrics.received.get()), (0, 10_000), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured() {
    let world = World::new(&STANDARD);
    world.send(["a"]);
    world.function.script(|_| (millis(2), refusal(Reason::TargetRefusing, Some(seconds(7)))));
    let _pod = world.start(json!({}));
    sleep(seconds(30)).await;
    let gaps: Vec<_> = world.function.calls().windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs()).collect();
    assert!(gaps.len() >= 3 && gaps.iter().all(|gap| (7..=8).contains(gap)), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn one_message_that_is_always_refused_stops_no_other() {
    for (concurrency, batch_size) in [(10, 10), (1, 10), (1, 1)] {
        let world = World::new(&THREE_TRIES);
        world.send(0..300);
        world.function.script(|call| (millis(20), if call.has("0") { busy() } else { done() }));
        let _pod = world.start(json!({"batchSize": batch_size, "limits": {"concurrency": concurrency}}));
        within(seconds(10), "the rest of the backlog is done", || world.depth() <= batch_size).await;
        for n in 300..900 {
            world.send([n]);
            sleep(millis(500)).await;
        }
        world.empties_within(seconds(1)).await;
        assert_eq!(names(&world.dead_letters), ["0"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_with_four_workers_has_no_message_blamed() {
    let world = World::new(&QueueSettings { max_receives: Some(1), ..STANDARD });
    world.send(0..3000);
    world.function.script(|call| if call.open > 4 { (millis(0), busy()) } else { (millis(200), done()) });
    let _pod = world.start(json!({"batchSize": 1}));
    // 150 s at the function's capacity.
    world.empties_within(seconds(170)).await;
    assert!(names(&world.dead_letters).is_empty());
}

#[tokio::test(start_paused = true)]
async fn ten_minutes_of_errors_spend_no_more_than_first_tries() {
    for lists_all in [false, true] {
        let world = World::new(&STANDARD);
        world.send(0..20_000);
        world.function.script(move |call| (millis(20), if lists_all { call.failing(|_| true) } else { error() }));
        let pod = world.start(json!({}));
        sleep(seconds(600)).await;
        assert!(world.tries_spent() < 13_000, "{} tries", world.tries_spent());
        assert!(world.queue.contents().iter().all(|(_, receives)| *receives <= 1));
        assert_eq!(pod.reason(), Some(Reason::TargetFailing));
        world.function.takes(millis(20));
        world.empties_within(seconds(65)).await;
        within(seconds(20), "status clears", || pod.reason().is_none()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn partial_failures_and_scattered_poison_do_not_lower_throughput() {
    let mut sent_in_three_seconds = Vec::new();
    for case in ["healthy", "half listed", "poison"] {
        let world = World::new(&STANDARD);
        world.send(0..20_000);
        let mut rng = fastrand::Rng::with_seed(1);
        world.function.script(move |call| match case {
            "half listed" => (millis(20), call.failing(|_| rng.bool())),
            "poison" if call.names.iter().any(|_| rng.f64() < 0.07) => (millis(20), error()),
            _ => (millis(20), done()),
        });
        let _pod = world.start(json!({"limits": {"concurrency": 10}}));
        sleep(seconds(3)).await;
        sent_in_three_seconds.push(world.function.seen().len());
    }
    let healthy = sent_in_three_seconds[0];
    assert!(sent_in_three_seconds.iter().all(|sent| *sent > healthy * 9 / 10), "{sent_in_three_seconds:?}");
}

#[tokio::test(start_paused = true)]
async fn the_oldest_age_rises_for_a_failing_message_and_a_standing_backlog_and_then_falls() {
    for suspend in [false, true] {
        let world = World::ideal(&QueueSettings { max_receives: None, ..THREE_TRIES });
        world.send(["A"]);
        world.function.script(|_| (millis(20), error()));
        let pod = world.start(json!({"suspend": suspend}));
        sleep(seconds(605)).await;
        assert!((600.0..=606.0).contains(&pod.metrics.oldest_seconds.get()), "{}", pod.metrics.oldest_seconds.get());

        world.function.script(|_| (millis(20), done()));
        let _other = world.start(json!({}));
        sleep(seconds(120)).await;
        assert_eq!((world.depth(), pod.metrics.oldest_seconds.get()), (0, 0.0));
    }
}
