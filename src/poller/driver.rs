//! The async shell around the pipeline: one task for each action, and a deadline on every one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Poller;
use super::pipeline::Pipeline;
use super::protocol::{Action, Completion};
use crate::api::{Problem, Reason};
use crate::queue::{CALL_DEADLINE, Queue, within};
use crate::target::{Outcome, Target};

const REPORT_EVERY: Duration = Duration::from_millis(250);

pub async fn run<Q: Queue, T: Target>(poller: Poller<Q, T>, stop: CancellationToken) {
    let Poller { queue, target, binding, share, memory_limit, metrics, reports, seed } = poller;
    let remote = Arc::new(Remote { queue, target, call_timeout: binding.settings.target.timeout });
    let mut pipeline = Pipeline::new(binding, share, memory_limit, metrics, seed, (Instant::now(), SystemTime::now()));
    let mut tasks = JoinSet::new();
    let mut next_report = Instant::now();
    let timer = sleep_until(next_report);
    tokio::pin!(timer);

    loop {
        let now = Instant::now();
        if stop.is_cancelled() {
            pipeline.drain(now);
        }
        pipeline.set_endpoints(remote.target.endpoints());
        if now >= next_report {
            reports.send_replace(pipeline.report(now));
            next_report = now + REPORT_EVERY;
        }
        while let Some(action) = pipeline.next_action(now) {
            let remote = remote.clone();
            tasks.spawn(async move { (now, remote.perform(action).await) });
        }
        if pipeline.is_finished(now) {
            reports.send_replace(pipeline.report(now));
            return;
        }
        timer.as_mut().reset(pipeline.next_wakeup(now).map_or(next_report, |wakeup| wakeup.min(next_report)));

        let mut finished = tokio::select! {
            biased;
            Some(finished) = tasks.join_next() => Some(finished),
            () = stop.cancelled(), if !pipeline.is_draining() => None,
            () = &mut timer => None,
        };
        while let Some(result) = finished {
            // A task's panic leaves its messages in an unknown state. Dying gives them back to SQS.
            let (started, completion) = result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            pipeline.complete(completion, started, Instant::now());
            finished = tasks.try_join_next();
        }
    }
}

struct Remote<Q, T> {
    queue: Q,
    target: T,
    call_timeout: Duration,
}

impl<Q: Queue, T: Target> Remote<Q, T> {
    async fn perform(&self, action: Action) -> Completion {
        match action {
            Action::Describe => Completion::Described(within(CALL_DEADLINE, self.queue.describe()).await),
            Action::DescribeDeadLetters(address) => {
                let call = async { self.queue.sibling(&address)?.describe().await };
                Completion::DeadLettersDescribed(within(CALL_DEADLINE, call).await)
            }
            Action::SendDeadLetters(address, letters, copies) => {
                let call = async { self.queue.sibling(&address)?.send_batch(copies).await };
                Completion::DeadLettersSent(letters, within(CALL_DEADLINE, call).await)
            }
            Action::ProbePermission => {
                // SQS checks the permission first, and only then finds that the handle is void.
                let change = vec![("sqs-bridge-permission-probe".into(), Duration::ZERO)];
                Completion::PermissionProbed(within(CALL_DEADLINE, self.queue.change_visibility(change)).await)
            }
            Action::RefreshTarget => {
                let stuck = || Problem::new(Reason::SecretUnusable, "reading the mounted files hangs; check the node");
                let result = timeout(CALL_DEADLINE, self.target.refresh()).await;
                Completion::TargetRefreshed(result.unwrap_or_else(|_| Err(stuck())))
            }
            Action::Receive(request) => Completion::Received(
                request.clone(),
                within(request.wait + CALL_DEADLINE, self.queue.receive(request)).await,
            ),
            Action::Call(batch, records) => {
                let outcome = timeout(self.call_timeout, self.target.call(batch.request_id, &records)).await;
                Completion::Called(batch, outcome.unwrap_or_else(|_| self.timed_out()))
            }
            Action::Delete(deletions) => {
                let receipts = deletions.iter().map(|deletion| deletion.receipt.clone()).collect();
                Completion::Deleted(deletions, within(CALL_DEADLINE, self.queue.delete(receipts)).await)
            }
            Action::ChangeVisibility(changes) => {
                let entries = changes.iter().map(|change| (change.receipt.clone(), change.timeout)).collect();
                Completion::VisibilityChanged(
                    changes,
                    within(CALL_DEADLINE, self.queue.change_visibility(entries)).await,
                )
            }
        }
    }

    fn timed_out(&self) -> Outcome {
        let limit = humantime::format_duration(self.call_timeout);
        let message = format!("the function did not answer within {limit}; speed it up, or raise target.timeout");
        Outcome::failed(Reason::TargetTimeout, message)
    }
}
