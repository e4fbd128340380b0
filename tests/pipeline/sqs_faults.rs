//! SQS fails, and the poller backs off, says why, and recovers by itself.

use serde_json::json;
use sqs_bridge::queue::Operation;
use sqs_bridge::report::Reason;
use sqs_bridge::telemetry::DeleteReason;
use tokio::time::{Instant, sleep};

use crate::network::Fault;
use crate::world::{STANDARD, World, seconds, within};

#[tokio::test(start_paused = true)]
async fn entries_that_a_delete_fails_are_retried() {
    let world = World::new(&STANDARD);
    world.send(0..100);
    world.network.fail(Operation::Delete, Fault::FailEntries(3), 8);
    let pod = world.start(json!({}));
    sleep(seconds(10)).await;
    let deleted = pod.metrics.deleted(DeleteReason::Processed).get();
    assert_eq!((world.depth(), deleted, world.function.seen().len()), (0, 100, 100));
}

#[tokio::test(start_paused = true)]
async fn delivery_resumes_within_a_minute_of_a_silent_connection() {
    for operation in [Operation::Describe, Operation::Receive, Operation::Delete, Operation::ChangeVisibility] {
        let world = World::new(&STANDARD);
        world.send(0..20);
        world.function.takes(seconds(20));
        // The first change of visibility is the probe at the start; the second is an extension.
        world.network.fail(operation, Fault::Silent, if operation == Operation::ChangeVisibility { 2 } else { 1 });
        let _pod = world.start(json!({}));
        world.empties_within(seconds(60)).await;
        assert_eq!(world.function.seen().len(), 20, "{operation:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_lasting_error_has_its_reason_few_calls_and_an_end() {
    let world = World::new(&STANDARD);
    let pod = world.start(json!({}));
    for reason in [
        Reason::AccessDenied,
        Reason::QueueNotFound,
        Reason::KmsError,
        Reason::Throttled,
        Reason::QueueUnreachable,
        Reason::CredentialsExpired,
    ] {
        let start = Instant::now();
        world.network.set_faults(move |_| Some(Fault::Error(reason)));
        within(seconds(25), "the reason shows", || pod.reason() == Some(reason)).await;
        sleep(seconds(120) - start.elapsed()).await;
        assert!(world.network.calls_since(start).len() < 16, "{reason}: {:?}", world.network.calls_since(start));

        world.network.set_faults(|_| None);
        world.send(["a"]);
        within(seconds(35), "it recovers", || world.depth() == 0 && pod.reason().is_none()).await;
    }
}
