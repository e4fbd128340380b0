//! The async shell around the pipeline: one task for each action, and a deadline on every one.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::memory::{Account, Reservation};
use super::payloads::transfer;
use super::pipeline::Pipeline;
use super::protocol::{Action, Completion, Received, SqsAction, SqsCompletion};
use super::spans::CallSpans;
use super::{Poller, Setup};
use crate::queue::{CALL_DEADLINE, Queue, QueueError, ReceiveRequest, within};
use crate::report::{Problem, Reason, Report};
use crate::target::{Outcome, Target};

const REPORT_EVERY: Duration = Duration::from_millis(250);

/// The pollers of a process share one thread. One that is flooded starts only this many actions before the
/// others get their turn, or its thousands of tasks would stand in line before their few.
const ACTIONS_IN_A_TURN: usize = 8;

/// Calls `inspect` after every step of the pipeline.
pub async fn run<Q: Queue, T: Target>(poller: &Poller<Q, T>, stop: CancellationToken, inspect: impl Fn(&Pipeline)) {
    let (mut setups, mut taken, reports) = (poller.setup.clone(), poller.taken.clone(), &poller.reports);
    let memory = Arc::new(poller.memory.open_account());
    let mut remote = Arc::new(Remote { setup: setups.borrow_and_update().clone(), memory: memory.clone() });
    let (binding, clocks) = (remote.setup.binding.clone(), (Instant::now(), SystemTime::now()));
    let mut spans = poller.tracer.clone().map(|tracer| CallSpans::new(tracer, &binding));
    let mut pipeline = Pipeline::new(binding, remote.setup.share, poller.metrics.clone(), poller.seed, clocks);
    let mut tasks = JoinSet::new();
    // A message that is let go any sooner would come straight back to an open long poll, and lose a try.
    let receives_are_over = CancellationToken::new();
    let mut next_report = Instant::now();
    let timer = sleep_until(next_report);
    tokio::pin!(timer);

    loop {
        let now = Instant::now();
        if stop.is_cancelled() {
            pipeline.drain(now);
            if pipeline.open_receives() == 0 {
                receives_are_over.cancel();
            }
        }
        if now >= next_report {
            if setups.has_changed().unwrap_or_default() && !pipeline.is_draining() {
                remote = Arc::new(Remote { setup: setups.borrow_and_update().clone(), memory: memory.clone() });
                pipeline.reconfigure(remote.setup.binding.settings.clone(), remote.setup.share, now);
                inspect(&pipeline);
            }
            remote.setup.target.set_taken(&taken.borrow());
            pipeline.set_taken(taken.borrow_and_update().clone(), now);
        }
        let target = &remote.setup.target;
        pipeline.observe(
            target.endpoints(),
            target.has_pods(),
            memory.record(pipeline.memory_usage()),
            memory.last_resort(),
        );
        if now >= next_report {
            reports.send_replace(remote.report(&mut pipeline, now));
            next_report = now + REPORT_EVERY;
            spans.iter_mut().for_each(|spans| spans.tick(now));
        }
        let mut actions_left = if memory.is_shared() { ACTIONS_IN_A_TURN } else { usize::MAX };
        while actions_left > 0
            && let Some(mut action) = pipeline.next_action(now)
        {
            actions_left -= 1;
            inspect(&pipeline);
            if let Action::Call(id, call) = &mut action {
                call.trace = spans.as_mut().map(|spans| spans.start(*id, call.request_id, &call.records));
                call.draining = pipeline.may_let_go(call).then(|| receives_are_over.clone());
                call.dead_letter_queue = pipeline.dead_letter_queue_for_host().cloned().map(Box::new);
            }
            let remote = remote.clone();
            tasks.spawn(async move { (now, remote.perform(action).await, remote) });
        }
        pass_on_fates(&mut pipeline, spans.as_mut());
        memory.record(pipeline.memory_usage());
        if pipeline.is_finished(now) {
            reports.send_replace(remote.report(&mut pipeline, now));
            return;
        }
        timer.as_mut().reset(pipeline.next_wakeup(now).map_or(next_report, |wakeup| wakeup.min(next_report)));

        if actions_left == 0 {
            yield_now().await;
        }
        let mut finished = tokio::select! {
            biased;
            Some(finished) = tasks.join_next() => Some(finished),
            () = stop.cancelled(), if !pipeline.is_draining() => None,
            () = &mut timer => None,
            () = ready(()), if actions_left == 0 => None,
        };
        while let Some(result) = finished {
            // A task's panic leaves its messages in an unknown state. Dying gives them back to SQS.
            let (started, (completion, reservation), performer) =
                result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            if let (Some(spans), Completion::Called(id, outcome)) = (&mut spans, &completion) {
                spans.end(*id, outcome, Instant::now());
            }
            // What a target from before an edit has read says nothing of its successor.
            if Arc::ptr_eq(&performer, &remote) || !matches!(completion, Completion::TargetRefreshed(_)) {
                pipeline.complete(completion, started, Instant::now());
            }
            inspect(&pipeline);
            // The messages must count as held before their reservation is dropped.
            if reservation.is_some() {
                memory.record(pipeline.memory_usage());
            }
            finished = tasks.try_join_next();
        }
    }
}

fn pass_on_fates(pipeline: &mut Pipeline, spans: Option<&mut CallSpans>) {
    let fates = pipeline.take_fates();
    if let Some(spans) = spans {
        spans.take_in(fates);
    }
}

struct Remote<Q, T> {
    setup: Arc<Setup<Q, T>>,
    memory: Arc<Account>,
}

impl<Q: Queue, T: Target> Remote<Q, T> {
    fn report(&self, pipeline: &mut Pipeline, now: Instant) -> Report {
        let mut report = Report { version: self.setup.version.clone(), ..pipeline.report(now) };
        if let Some(load) = &mut report.load {
            load.pods = self.setup.target.pod_use();
        }
        if !report.claim.is_active && report.claim.calls > 0 {
            report.claim.endpoints = self.setup.target.keep_only(pipeline.last_calls());
        }
        report
    }

    fn call_timeout(&self) -> Duration {
        self.setup.binding.settings.target.timeout
    }

    async fn perform(&self, action: Action) -> (Completion, Option<Reservation>) {
        let (payloads, mut reservation) = (&*self.setup.payloads, None);
        let completion = match action {
            // These futures are large. Unboxed, they would add their size to the task of every call to the function.
            Action::Sqs(action) => Completion::Sqs(Box::pin(self.call_sqs(action, &mut reservation)).await),
            Action::RefreshTarget => {
                let stuck = || Problem::new(Reason::SecretUnusable, "reading the mounted files hangs; check the node");
                let result = timeout(CALL_DEADLINE, Box::pin(self.setup.target.refresh())).await;
                Completion::TargetRefreshed(result.unwrap_or_else(|_| Err(stuck())))
            }
            Action::FetchPayload(fetch) => {
                Completion::PayloadFetched(fetch.id, Box::pin(transfer::fetch(payloads, &self.memory, &fetch)).await)
            }
            Action::DeletePayloads(delete) => Completion::PayloadsDeleted(transfer::delete(payloads, &delete).await),
            Action::Call(id, call) => {
                let started = Instant::now();
                let post = async {
                    let outcome = timeout(self.call_timeout(), self.setup.target.call(&call)).await;
                    outcome.unwrap_or_else(|_| self.timed_out())
                };
                let outcome = if call.records.iter().any(|record| record.payload.is_some()) {
                    Box::pin(transfer::call(payloads, &call, &self.setup.binding.settings.target, post)).await
                } else {
                    post.await
                };
                if let Some(watcher) = &self.setup.on_call_end {
                    watcher(&self.setup.binding, &call.records, started.elapsed(), &outcome);
                }
                Completion::Called(id, outcome)
            }
        };
        (completion, reservation)
    }

    async fn call_sqs(&self, action: SqsAction, reservation: &mut Option<Reservation>) -> SqsCompletion {
        match action {
            SqsAction::Describe => SqsCompletion::Described(within(CALL_DEADLINE, self.setup.queue.describe()).await),
            SqsAction::DescribeDeadLetters(address) => {
                let call = async { self.setup.queue.sibling(&address)?.describe().await };
                SqsCompletion::DeadLettersDescribed(within(CALL_DEADLINE, call).await)
            }
            SqsAction::ProbePermission => {
                // SQS checks the permission first, and only then finds that the handle is void.
                let change = vec![("sqs-bridge-permission-probe".into(), Duration::ZERO)];
                SqsCompletion::PermissionProbed(within(CALL_DEADLINE, self.setup.queue.change_visibility(change)).await)
            }
            SqsAction::Receive(request) => {
                let result = self.receive(request.clone(), reservation).await;
                SqsCompletion::Received(request, result)
            }
            SqsAction::Delete(entries) => {
                let receipts = entries.iter().map(|(_, receipt)| receipt.clone()).collect();
                SqsCompletion::Deleted(entries, within(CALL_DEADLINE, self.setup.queue.delete(receipts)).await)
            }
            SqsAction::SendDeadLetters(address, keys, copies) => {
                let call = async { self.setup.queue.sibling(&address)?.send_batch(copies).await };
                SqsCompletion::DeadLettersSent(keys, within(CALL_DEADLINE, call).await)
            }
            SqsAction::ChangeVisibility(changes) => {
                let entries = changes.iter().map(|change| (change.receipt.clone(), change.timeout)).collect();
                let result = within(CALL_DEADLINE, self.setup.queue.change_visibility(entries)).await;
                SqsCompletion::VisibilityChanged(changes, result)
            }
        }
    }

    async fn receive(
        &self,
        request: ReceiveRequest,
        reservation: &mut Option<Reservation>,
    ) -> Result<Received, QueueError> {
        let visibility = request.visibility;
        let reply = within(request.wait + CALL_DEADLINE, self.setup.queue.receive(request)).await?;
        let arrived = Instant::now();
        // Past their visibility timeout the messages are no longer ours, and not worth reading.
        let room = timeout(visibility, self.memory.reserve(reply.memory_needed(self.memory.largest_guess()))).await;
        let no_room =
            "there was no memory for its reply before the messages became visible again; raise the memory limit";
        *reservation = Some(room.map_err(|_| QueueError::new(Reason::QueueError, no_room))?);
        Ok(Received { messages: within(CALL_DEADLINE, reply.read()).await?, arrived })
    }

    fn timed_out(&self) -> Outcome {
        let limit = humantime::format_duration(self.call_timeout());
        let message = format!("the function did not answer within {limit}; speed it up, or raise target.timeout");
        Outcome::failed(Reason::TargetTimeout, message)
    }
}
