//! Retry delays, and the way to the dead-letter queue.

use serde_json::{Value, json};
use sqs_bridge::queue::failure::{self, Failure};
use sqs_bridge::queue::{Attribute, MAX_MESSAGE_BYTES, Operation, Outgoing};
use sqs_bridge::report::Reason;
use sqs_bridge::target::ItemFailure;
use sqs_bridge::telemetry::DeleteReason;
use tokio::time::sleep;

use crate::function::{done, error, permanent, status};
use crate::network::Fault;
use crate::world::{FIFO, QueueSettings, STANDARD, World, millis, names, seconds, within};

const THREE_TRIES: QueueSettings = QueueSettings { max_receives: Some(3), ..STANDARD };

fn to_dead_letters(world: &World, mut spec: Value) -> Value {
    spec["deadLetter"]["queue"] = json!({"arn": world.dead_letters.arn()});
    spec
}

fn failures(world: &World) -> Vec<Option<Failure>> {
    world.dead_letters.contents().iter().map(|(letter, _)| Failure::of(letter)).collect()
}

/// The whole seconds from the end of each call to the start of the next.
fn gaps(world: &World) -> Vec<u64> {
    world.function.calls().windows(2).map(|pair| (pair[1].at - pair[0].ended).as_secs()).collect()
}

#[tokio::test(start_paused = true)]
async fn gaps_follow_the_policy_and_the_last_attempt_ends_in_the_dead_letter_queue() {
    for (backoff, expected) in [("Exponential", [4, 8, 16, 25]), ("Linear", [4, 8, 12, 16]), ("Fixed", [4; 4])] {
        let world = World::new(&QueueSettings { visibility: 10, ..STANDARD });
        world.send(["a"]);
        let id = world.queue.contents()[0].0.message_id.to_string();
        // Each call ends while an extension is in flight.
        world.function.script(|_| (millis(4510), error()));
        let retry = json!({"backoff": backoff, "initialDelay": "4s", "maximumDelay": "25s", "jitter": "None", "maximumAttempts": 5});
        let pod = world.start(to_dead_letters(&world, json!({"retry": retry})));
        within(seconds(90), "it is gone", || pod.metrics.deleted(DeleteReason::DeadLettered).get() == 1).await;
        assert_eq!(gaps(&world), expected);
        let failure = failures(&world).remove(0).unwrap();
        assert_eq!((&*failure.code, failure.message_id, failure.source_arn), ("Http500", id, world.queue.arn()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_function_names_the_delay_and_a_fifo_group_shares_it() {
    let world = World::ideal(&FIFO);
    world.send(["A1", "A2", "A3"]);
    let mut delays = vec![7, 100];
    world.function.script(move |call| {
        let item = ItemFailure { retry_after: delays.pop().map(seconds), ..ItemFailure::default() };
        (millis(20), call.failing_as(&item, |name| name == "A1" && item.retry_after.is_some()))
    });
    let _pod = world.start(json!({"retry": {"backoff": "Exponential"}}));
    world.empties_within(seconds(110)).await;
    assert_eq!((gaps(&world), world.function.seen().len()), (vec![100, 7], 9));
}

#[tokio::test(start_paused = true)]
async fn one_poison_message_among_a_thousand_is_the_only_dead_letter() {
    for fifo in [false, true] {
        let world = World::new(&QueueSettings { fifo, ..THREE_TRIES });
        world.send((0..1000).map(|n| format!("A{n}")));
        world.function.script(|call| (millis(20), if call.has("A0") { error() } else { done() }));
        let _pod = world.start(json!({}));
        world.empties_within(seconds(120)).await;
        assert_eq!((names(&world.dead_letters), world.function.accepted().len()), (vec!["A0".into()], 999));
    }
}

#[tokio::test(start_paused = true)]
async fn a_permanent_status_sends_only_the_guilty_and_spends_no_second_try() {
    for fifo in [false, true] {
        let world = World::new(&QueueSettings { fifo, ..THREE_TRIES });
        world.send((10..40).map(|n| format!("A{n}")));
        world
            .function
            .script(|call| (millis(20), if call.has("A13") || call.has("A14") { status(422) } else { done() }));
        let pod = world.start(json!({"deadLetter": {"onStatus": [422]}}));
        world.empties_within(seconds(3)).await;
        assert_eq!(names(&world.dead_letters), ["A13", "A14"]);
        tokio::time::sleep(seconds(1)).await;
        assert_eq!((pod.metrics.received.get(), pod.reason()), (30, None));
        assert!(!fifo || world.function.accepted().is_sorted());
    }
}

#[tokio::test(start_paused = true)]
async fn followers_wait_until_their_head_is_safely_dead_lettered() {
    let world = World::new(&QueueSettings { fifo: true, max_receives: Some(50), ..STANDARD });
    world.send(["A1", "A2", "A3"]);
    world.function.script(|call| (millis(20), call.failing_as(&permanent(""), |name| name == "A1")));
    world.network.fail(Operation::Send, Fault::Error(Reason::AccessDenied), 3);
    let pod = world.start(json!({"batchSize": 1}));
    within(seconds(1), "status says why", || pod.reason() == Some(Reason::DeadLetterFailed)).await;
    assert!(pod.report().degraded.unwrap().message.contains("allow sqs:SendMessage"));
    world.empties_within(seconds(100)).await;
    assert_eq!(world.function.seen(), ["A1", "A1", "A1", "A1", "A2", "A3"]);
    within(seconds(1), "status clears", || pod.reason().is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_letter_that_is_not_confirmed_leaves_its_message() {
    let world = World::ideal(&THREE_TRIES);
    world.send(["a", "b", "c"]);
    world.function.script(|call| (millis(20), call.failing_as(&permanent(""), |_| true)));
    world.network.fail(Operation::Send, Fault::FailEntries(1), usize::MAX);
    let pod = world.start(json!({}));
    sleep(seconds(10)).await;
    assert_eq!((names(&world.queue), names(&world.dead_letters).len()), (vec!["a".into()], 2));
    assert_eq!(pod.reason(), Some(Reason::DeadLetterFailed));
}

#[tokio::test(start_paused = true)]
async fn awkward_messages_and_error_texts_arrive_whole() {
    let attributes = |count| (0..count).map(|n| (format!("a{n}"), Attribute::string(n.to_string()))).collect();
    let controls = "\0\u{1b}[2J\u{ffff}";
    for (body_bytes, attribute_count, text, kept_text) in [
        (1, 10, "lost", None),
        (MAX_MESSAGE_BYTES, 0, "lost", None),
        (MAX_MESSAGE_BYTES - 500, 0, &*"x".repeat(1000), Some("")),
        (1, 9, controls, Some("\0\u{1b}[2J\u{fffd}")),
        (1, 0, "", Some("")),
    ] {
        let world = World::new(&THREE_TRIES);
        let message =
            Outgoing { message_attributes: attributes(attribute_count), ..Outgoing::new("x".repeat(body_bytes)) };
        (0..2).for_each(|_| drop(world.queue.send(message.clone()).unwrap()));
        let item = permanent(text);
        world.function.script(move |call| (millis(20), call.failing_as(&item, |_| true)));
        let _pod = world.start(json!({}));
        world.empties_within(seconds(2)).await;
        assert_eq!(failures(&world)[1].as_ref().map(|failure| &*failure.message), kept_text);
        let (mut letter, _) = world.dead_letters.contents().remove(0);
        letter.message_attributes.remove(failure::ATTRIBUTE);
        assert!(letter.body.text() == message.message_body && letter.message_attributes == message.message_attributes);
    }
}

#[tokio::test(start_paused = true)]
async fn status_names_each_flaw_of_the_setup() {
    let attempts = json!({"retry": {"backoff": "Fixed", "maximumAttempts": 4}});
    let queue = |name: &str| json!({"deadLetter": {"queue": {"arn": format!("arn:aws:sqs:us-east-1:0:{name}")}}});
    for (settings, spec, reason, remedy) in [
        (STANDARD, json!({}), Reason::NoDeadLetterQueue, "set deadLetter.queue"),
        (STANDARD, queue("missing"), Reason::DeadLetterFailed, "create the queue"),
        (STANDARD, queue("brief"), Reason::ShortDeadLetterRetention, "14 days"),
        (THREE_TRIES, attempts, Reason::RedriveActsFirst, "raise maxReceiveCount"),
    ] {
        let world = World::new(&settings);
        let brief = world.broker.create("brief", &[("MessageRetentionPeriod", "3600")]).unwrap();
        world.send(["a"]);
        world.function.script(|call| (millis(20), call.failing_as(&permanent(""), |_| true)));
        let pod = world.start(spec);
        sleep(seconds(2)).await;
        let problem = pod.report().degraded.unwrap();
        assert!(problem.reason == reason && problem.message.contains(remedy), "{problem:?}");
        assert_eq!([names(&world.queue), names(&world.dead_letters), names(&brief)].concat(), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_redrive_policy_that_is_removed_is_forgotten() {
    let world = World::new(&THREE_TRIES);
    world.function.script(|call| (millis(20), call.failing_as(&permanent(""), |_| true)));
    let pod = world.start(json!({}));
    sleep(seconds(5)).await;
    world.broker.configure(&world.queue, &[("RedrivePolicy".into(), String::new())].into()).unwrap();
    sleep(seconds(60)).await;
    world.send(["a"]);
    sleep(seconds(5)).await;
    assert_eq!((names(&world.dead_letters), pod.reason()), (vec![], Some(Reason::NoDeadLetterQueue)));
}
