//! Payloads in S3: order, memory, outages, faults of single messages, and deletes.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};
use sqs_bridge::queue::failure::Failure;
use sqs_bridge::queue::pointer::Pointer;
use sqs_bridge::queue::{Operation, Outgoing};
use sqs_bridge::report::{LimitedBy, Reason};
use tokio::time::sleep;

use crate::bucket::{BUCKET, S3Fault, pointer};
use crate::network::Fault;
use crate::world::{FIFO, QueueSettings, STANDARD, World, millis, name_of, names, seconds, within};

const ONE_TRY: QueueSettings = QueueSettings { max_receives: Some(1), ..STANDARD };

fn world(settings: &QueueSettings) -> World {
    let mut world = World::new(settings);
    (world.offloaded, world.checks_invariants) = (1.0, true);
    world
}

fn with_payloads(mut spec: Value) -> Value {
    spec["s3Payloads"]["buckets"] = json!([BUCKET]);
    spec
}

fn body(name: impl std::fmt::Display, bytes: usize) -> String {
    format!("{name} {}", "-".repeat(bytes))
}

fn codes(world: &World) -> BTreeMap<String, String> {
    let letters = world.dead_letters.contents();
    assert!(letters.iter().all(|(letter, _)| Pointer::of(letter).is_some()));
    letters.iter().map(|(letter, _)| (name_of(letter), Failure::of(letter).unwrap().code)).collect()
}

#[tokio::test(start_paused = true)]
async fn reads_run_side_by_side_and_keep_the_function_busy_however_far_s3_is() {
    for (batch_size, distance) in [(1, 0), (10, 0), (1, 500), (10, 500)] {
        let mut world = world(&STANDARD);
        world.checks_invariants = false;
        world.bucket.set_faults(move |_| Some(S3Fault::Slow(millis(distance))));
        world.function.takes(millis(400));
        world.send((0..1500 * batch_size).map(|number| body(number, 100)));
        let _pod = world.start(with_payloads(json!({"batchSize": batch_size, "limits": {"concurrency": 10}})));
        sleep(seconds(10)).await;
        let before = world.function.accepted().len();
        sleep(seconds(20)).await;
        let share = (world.function.accepted().len() - before) as f64 / (500 * batch_size) as f64;
        assert!(share > 0.9, "{share} at batch {batch_size}, {distance} ms further away");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_or_a_denial_spends_no_try_and_lets_plain_messages_pass() {
    for (fault, reason) in [
        (S3Fault::Error, Reason::S3Unavailable),
        (S3Fault::Silent, Reason::S3Unavailable),
        (S3Fault::CutShort, Reason::S3Unavailable),
        (S3Fault::Denied, Reason::S3AccessDenied),
    ] {
        let mut world = world(&ONE_TRY);
        world.checks_invariants = false;
        world.bucket.set_faults(move |_| Some(fault));
        world.send((0..50).map(|number| body(number, 10)));
        let pod = world.start(with_payloads(json!({})));
        sleep(seconds(1200)).await;
        world.send_message("", Outgoing::new("plain"));
        within(seconds(30), "the plain one passes", || world.function.seen() == ["plain"]).await;
        assert_eq!((pod.reason(), pod.report().limited_by), (Some(reason), Some(LimitedBy::S3)));
        assert!(world.bucket.reads() < 6000);
        world.bucket.set_faults(|_| None);
        world.empties_within(seconds(40)).await;
        assert_eq!((world.function.seen().len(), names(&world.dead_letters).len()), (51, 0), "{fault:?}");
        within(seconds(1), "status recovers", || pod.reason().is_none()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_takes_only_a_part_of_a_backlog() {
    let mut world = world(&STANDARD);
    world.checks_invariants = false;
    world.bucket.set_faults(|_| Some(S3Fault::Error));
    world.send((0..5000).map(|number| body(number, 10)));
    let _pod = world.start(with_payloads(json!({})));
    sleep(seconds(600)).await;
    assert!((500..700).contains(&world.tries_spent()), "{}", world.tries_spent());
}

#[tokio::test(start_paused = true)]
async fn each_fault_fails_one_message_with_its_code_and_its_group_goes_on_in_order() {
    for queue in [STANDARD, FIFO] {
        let world = world(&QueueSettings { max_receives: Some(2), ..queue });
        world.bucket.set_faults(|key| (key == "a6").then_some(S3Fault::Denied));
        world.send([body("a0", 10)]);
        world.send_message('a', pointer("elsewhere", "a1", 10));
        world.send_message('a', pointer(BUCKET, "a2", 10));
        world.send([body("a3", 6 << 20), format!("a4 {}", "\u{1}".repeat(1 << 20)), body("a5", 5 << 20)]);
        world.send([body("a6", 10), body("a7", 10)]);
        let pod = world.start(with_payloads(json!({"s3Payloads": {"delete": true}})));
        for number in 0..40 {
            sleep(seconds(60)).await;
            world.send([body(format!("b{number}"), 10)]);
        }
        world.empties_within(seconds(60)).await;
        pod.terminate().await;
        let expected = [
            ("a1", "PayloadBucketNotListed"),
            ("a2", "PayloadMissing"),
            ("a3", "PayloadTooLarge"),
            ("a4", "PayloadTooLarge"),
            ("a6", "PayloadDenied"),
        ];
        assert_eq!(codes(&world), expected.map(|(name, code)| (name.into(), code.into())).into());
        let mut seen: Vec<_> = world.function.seen().into_iter().filter(|name| name.starts_with('a')).collect();
        if !queue.fifo {
            seen.sort();
        }
        assert_eq!(seen, ["a0", "a5", "a7"]);
        assert_eq!(world.bucket.deleted(), HashSet::from_iter(world.function.seen()));
    }
}

#[tokio::test(start_paused = true)]
async fn large_payloads_stay_within_a_small_budget_whatever_their_markers_say() {
    for queue in [STANDARD, FIFO] {
        let mut world = world(&queue);
        world.memory_limit = 16 << 20;
        // The head of the group comes last, when its followers have taken all the room.
        let mut failures = 0..3;
        world.bucket.set_faults(move |key| (key == "a00" && failures.next().is_some()).then_some(S3Fault::Error));
        let names: Vec<_> = (0..24).map(|number| format!("a{number:02}")).collect();
        for (position, name) in names.iter().enumerate() {
            world.bucket.offload(&body(name, 700_000));
            world.send_message('a', pointer(BUCKET, name, [700_000, 0, 9 << 20][position % 3]));
        }
        world.function.takes(seconds(1));
        let pod = world.start(with_payloads(json!({})));
        within(seconds(60), "the queue empties", || {
            assert!(pod.report().held_bytes <= 8 << 20);
            world.depth() == 0
        })
        .await;
        assert!(world.function.seen().len() == 24 && (!queue.fifo || world.function.seen() == names));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_s3_breaks_spends_no_try() {
    for fault in [S3Fault::CutShort, S3Fault::Stalls, S3Fault::Error] {
        let world = world(&ONE_TRY);
        let mut reads = 0..6;
        world.bucket.set_faults(move |_| reads.next().filter(|read| read % 2 == 1).map(|_| fault));
        world.send([body("huge", 7 << 20)]);
        let _pod = world.start(with_payloads(json!({"target": {"format": "Message", "timeout": "5s"}})));
        world.empties_within(seconds(60)).await;
        assert_eq!((world.function.accepted(), world.function.counts_of("huge")), (vec!["huge".into()], vec![1]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_goes_only_after_its_message_and_a_denied_delete_shows_in_status() {
    let world = world(&STANDARD);
    world.network.set_faults(|operation| (operation == Operation::Delete).then_some(Fault::Error(Reason::Throttled)));
    world.send(["kept -", "done -"]);
    let filters = json!([{"pattern": r#"{"body": [{"prefix": "done"}]}"#}]);
    let pod = world.start(with_payloads(json!({"s3Payloads": {"delete": true}, "filters": filters})));
    sleep(seconds(20)).await;
    assert_eq!((world.function.seen(), world.bucket.deleted().len()), (vec!["done".into()], 0));
    world.network.set_faults(|_| None);
    world.empties_within(seconds(60)).await;
    within(seconds(1), "the object goes", || world.bucket.deleted() == ["done".into()].into()).await;

    world.bucket.set_faults(|key| key.is_empty().then_some(S3Fault::Denied));
    world.send(["done2 -"]);
    within(seconds(60), "status says so", || pod.reason() == Some(Reason::PayloadDeleteFailed)).await;
    assert_eq!(world.depth(), 0);
}

#[tokio::test(start_paused = true)]
async fn with_the_field_unset_only_other_fields_than_the_body_can_filter_a_pointer_out() {
    for (pattern, delivered) in [(r#"{"body": {"kind": ["order"]}}"#, 1), (r#"{"awsRegion": ["mars"]}"#, 0)] {
        let world = world(&STANDARD);
        world.send(["pointer -"]);
        world.send_message("", Outgoing::new("plain"));
        let _pod = world.start(json!({"filters": [{"pattern": pattern}]}));
        world.empties_within(seconds(30)).await;
        assert_eq!((world.function.seen().len(), world.bucket.reads()), (delivered, 0));
    }
}
