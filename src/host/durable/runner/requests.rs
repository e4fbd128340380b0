//! Answers an execution's mail: starts, callbacks and stops.

use serde_json::{Value, json};
use tracing::info;
use uuid::Uuid;

use super::Runner;
use crate::host::durable::core::{Change, Ending, Execution, Kind, Operation, Start, Status, TimeUnit};
use crate::host::durable::event;
use crate::host::durable::mail::{Mail, Rejection, Request};
use crate::host::durable::schedule::now;
use crate::host::durable::store::{Listed, Shelf};
use crate::host::invocation::Answer;
use crate::host::pool::WorkerPermit;

/// What a caller of Invoke is told.
pub fn refusal(rejection: &Rejection) -> Answer {
    match rejection {
        Rejection::NameTaken => Answer::NameTaken,
        Rejection::Unreadable(message) => Answer::error("UnreadableCheckpoint", message),
        Rejection::StoreFailed => Answer::Unavailable("the checkpoint store fails; see the host's log".into()),
        _ => Answer::Busy,
    }
}

pub fn reject(mail: Mail, rejection: &Rejection) {
    match mail {
        Mail::Call { caller, .. } => drop(caller.reply.send(refusal(rejection).into())),
        Mail::Request(_, reply) => drop(reply.send(Err(rejection.clone()))),
        Mail::Wake(_) => {}
    }
}

/// The change that ends a callback or a chained invoke.
pub fn ended(operation: &Operation, ending: &Ending) -> Change {
    let Ending { status, result, error } = ending.clone();
    Change::Outside { operations: vec![Operation { status, result, error, ended: Some(now()), ..operation.clone() }] }
}

impl Runner {
    pub(super) async fn answer(&mut self, mail: Mail) {
        match mail {
            Mail::Wake(turn) => {
                // The scheduler knows nothing that the log does not.
                self.must_catch_up |= turn.is_none();
                self.turn = turn.or(self.turn.take());
            }
            Mail::Call { start, is_name_chosen, permit, request_id, caller } => {
                self.callers.push(caller);
                if let Err(rejection) = self.call(start, is_name_chosen, permit, request_id).await {
                    self.callers.pop().map(|caller| caller.reply.send(refusal(&rejection).into()));
                }
            }
            Mail::Request(request, reply) => drop(reply.send(self.grant(request).await)),
        }
    }

    async fn grant(&mut self, request: Request) -> Result<Value, Rejection> {
        self.catch_up_if_needed().await?;
        match request {
            Request::StartAsync { start, is_name_chosen } => self.start_async(start, is_name_chosen).await,
            Request::Checkpoint(checkpoint) => self.checkpoint(checkpoint).await,
            Request::Page(page) => self.page(&page),
            Request::Callback { id, ending: None } => self.heartbeat(&id).await.map(|()| json!({})),
            Request::Callback { id, ending: Some(ending) } => self.callback(&id, &ending).await.map(|()| json!({})),
            Request::Stop { id, error } => self.stop(&id, error).await,
            Request::AdoptFrom(host) => self.adopt_from(&host).await.map(|()| Value::Null),
        }
    }

    /// Whether a start begins a new execution, and does not join the one that has its name.
    fn starts_afresh(&self, start: &Start, is_name_chosen: bool) -> Result<bool, Rejection> {
        let Some(execution) = &self.log.execution else { return Ok(true) };
        if is_name_chosen {
            return if execution.input() == start.input { Ok(false) } else { Err(Rejection::NameTaken) };
        }
        // The messages that an asynchronous execution leaves undone are in the dead-letter queue.
        Ok(!execution.is_async() && !event::undone(execution, &event::records(execution.input())).is_empty())
    }

    fn listed(&self, start: &Start, at: u64) -> Listed {
        Listed { started: at, name: self.mailbox.name.clone(), id: start.id.clone(), ending: None }
    }

    fn start(&self, start: &Start, at: u64) -> Change {
        Change::Start { host: self.backend.id.clone(), start: Start { at, ..start.clone() } }
    }

    fn log_start(&self, start: &Start) {
        const SHOWN: usize = 10;
        let ids: Vec<_> =
            event::records(&start.input).into_iter().take(SHOWN).map(|record| record.message_id).collect();
        info!(execution = self.mailbox.name, message_ids = ids.join(" "), "the execution starts");
    }

    async fn call(
        &mut self,
        start: Start,
        is_name_chosen: bool,
        permit: WorkerPermit,
        request_id: Uuid,
    ) -> Result<(), Rejection> {
        self.catch_up_if_needed().await?;
        if self.starts_afresh(&start, is_name_chosen)? {
            let at = now();
            self.backend.catalog.add(Shelf::Calls, &self.listed(&start, at)).await?;
            if !self.invoke(permit, request_id, Some(self.start(&start, at))).await? {
                self.backend.catalog.remove(Shelf::Calls, &[self.listed(&start, at)]).await?;
                return Err(Rejection::Busy);
            }
            self.log_start(&start);
            return Ok(());
        }
        while self.log.execution.as_ref().is_some_and(|execution| execution.ending.is_none() && !self.owns(execution)) {
            if self.take_over(None).await? {
                self.backend.host.metrics.replays.with_label_values(&["redelivery"]).inc();
            }
        }
        Ok(())
    }

    async fn start_async(&mut self, start: Start, is_name_chosen: bool) -> Result<Value, Rejection> {
        loop {
            if self.starts_afresh(&start, is_name_chosen)? {
                let at = now();
                self.shelve_as(self.listed(&start, at)).await?;
                if self.append(vec![self.start(&start, at)]).await? {
                    self.log_start(&start);
                }
                continue;
            }
            let execution = self.log.execution.as_ref().ok_or(Rejection::NotFound)?;
            let (listed, is_async) = (Listed::of(&self.mailbox.name, execution), execution.is_async());
            // The caller will delete its messages, so some host must be answerable for the execution first.
            if listed.ending.is_none() && !is_async {
                if self.take_over(Some(start.terms.clone())).await? {
                    self.backend.catalog.remove(Shelf::Calls, &[listed]).await?;
                }
                continue;
            }
            if is_async && self.owns(execution) && self.shelved.as_ref() != Some(&listed) && listed.ending.is_none() {
                self.shelve().await?;
            }
            self.adopt_if_orphaned(None).await?;
            return Ok(self.backend.arn(&listed.name, &listed.id).into());
        }
    }

    /// Readies for a change that the owner must act on. If that is another host, it will be woken, and until then this
    /// one is answerable too.
    async fn prepare_to_meddle(&mut self) -> Result<(), Rejection> {
        let execution = self.log.execution.as_ref().ok_or(Rejection::NotFound)?;
        if !self.owns(execution) {
            self.host_to_wake = Some(execution.owner.clone());
            if execution.is_async() {
                self.shelve().await?;
            }
        }
        Ok(())
    }

    async fn heartbeat(&mut self, id: &str) -> Result<(), Rejection> {
        self.catch_up_unless_known(id).await?;
        self.commit(|execution| {
            let callback = open_callback(execution, id)?;
            let renewed = Operation { due: callback.callback_due(now()), ..callback.clone() };
            Ok(Vec::from_iter((renewed.due != callback.due).then(|| Change::Outside { operations: vec![renewed] })))
        })
        .await
    }

    async fn callback(&mut self, id: &str, ending: &Ending) -> Result<(), Rejection> {
        self.catch_up_unless_known(id).await?;
        open_callback(self.log.execution.as_ref().ok_or(Rejection::NotFound)?, id)?;
        self.prepare_to_meddle().await?;
        self.commit(|execution| Ok(vec![ended(open_callback(execution, id)?, ending)])).await?;
        // An owner that is doing nothing for the execution may be dead, and would in any case be slower to hear of this.
        let is_idle = |execution: &&Execution| {
            execution.invoked.is_none() && execution.open(Kind::ChainedInvoke).next().is_none()
        };
        let is_free =
            self.log.execution.as_ref().filter(is_idle).is_some_and(|each| each.is_async() && !self.owns(each));
        if is_free && !self.backend.host.stop.is_cancelled() {
            // The callback is stored whatever comes of this.
            drop(self.take_over(None).await);
        }
        Ok(())
    }

    /// A task that has lingered may not have seen the callback's start, or its latest heartbeat.
    async fn catch_up_unless_known(&mut self, id: &str) -> Result<(), Rejection> {
        self.must_catch_up |= self.log.execution.as_ref().is_none_or(|execution| open_callback(execution, id).is_err());
        self.catch_up_if_needed().await
    }

    async fn stop(&mut self, id: &str, error: Option<Value>) -> Result<Value, Rejection> {
        let execution =
            self.log.execution.as_ref().filter(|execution| execution.start.id == id).ok_or(Rejection::NotFound)?;
        if execution.ending.is_none() {
            self.prepare_to_meddle().await?;
            let end = self.end(Ending::unsuccessful(Status::Stopped, error));
            self.commit(|execution| Ok(Vec::from_iter(execution.ending.is_none().then(|| end.clone())))).await?;
        }
        match self.log.execution.as_ref().and_then(|execution| execution.ending.as_ref()) {
            Some((at, Ending { status: Status::Stopped, .. })) => {
                Ok(json!({"StopTimestamp": TimeUnit::Seconds.show(*at)}))
            }
            _ => Err(Rejection::Invalid("the execution has already ended".into())),
        }
    }

    async fn adopt_from(&mut self, host: &str) -> Result<(), Rejection> {
        self.log.catch_up().await?;
        self.adopt_if_orphaned(Some(host)).await?;
        // The host may have died between storing a callback and waking the owner.
        if let Some(execution) = self.log.execution.as_ref().filter(|each| !self.owns(each) && each.is_due(now())) {
            self.host_to_wake = Some(execution.owner.clone());
        }
        self.wake_other_host().await
    }
}

fn open_callback<'a>(execution: &'a Execution, id: &str) -> Result<&'a Operation, Rejection> {
    let callback = execution.operations().iter().find(|operation| operation.callback_id.as_deref() == Some(id));
    let is_open = |callback: &&Operation| {
        callback.is_open() && callback.due.is_none_or(|due| now() < due) && execution.ending.is_none()
    };
    Some(callback.ok_or(Rejection::NotFound)?).filter(is_open).ok_or(Rejection::CallbackClosed)
}
