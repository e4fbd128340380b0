//! The task of one execution. It exists while there is mail to answer, a caller to serve or a handler to run.
//!
//! Any host may write a callback or a stop into an execution's log. Only its *owner* invokes the handler, and a host
//! becomes that by writing so. An owner learns that it has been replaced when its next write loses the race.

mod ending;
mod invocation;
mod ownership;
mod requests;

use std::collections::HashSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use self::invocation::OpenInvocation;
pub use self::requests::refusal;
use super::backend::Backend;
use super::core::{Change, Ending, Execution, Kind, Operation, Status, Time};
use super::directory::Mailbox;
use super::mail::{Caller, Rejection};
use super::names;
use super::schedule::{now, time_until};
use super::store::{Listed, Log};
use crate::host::invocation::{Answer, Reply};
use crate::host::pool::WorkerPermit;

/// The pause after the store has failed, in milliseconds.
const AFTER_STORE_FAILURE: Time = 3000;

/// A chained invoke is made when the handler has suspended, or after this many milliseconds if it goes on working.
const CHAINED_DELAY: Time = 1000;

pub struct Runner {
    backend: Arc<Backend>,
    mailbox: Mailbox,
    log: Log,
    callers: Vec<Caller>,
    invocation: Option<OpenInvocation>,
    /// The wait for a worker.
    permit: Option<BoxFuture<'static, WorkerPermit>>,
    turn: Option<OwnedSemaphorePermit>,
    /// The calls of chained invokes, each with its operation's id.
    chained: FuturesUnordered<BoxFuture<'static, (String, Ending)>>,
    chained_ids: HashSet<String>,
    /// The execution's entry on this host's shelf, if it may have one.
    shelved: Option<Listed>,
    /// This host has changed an execution that another owns, or has just taken it from this one.
    host_to_wake: Option<String>,
    /// It has ended here, and the catalog does not say so yet.
    must_file: bool,
    /// A write has failed, and may yet have been stored.
    must_catch_up: bool,
    callback_waiter: Option<Arc<()>>,
}

/// What is left once all that can be done now is done.
enum Next {
    /// The task stays, and looks again at this time at the latest.
    Wait(Option<Time>),
    /// The task may end. With a time, the schedule starts another then.
    Rest(Option<Time>),
}

impl Runner {
    pub async fn run(backend: Arc<Backend>, mut mailbox: Mailbox) {
        let log = match backend.read_log(&mailbox.name).await {
            Ok(log) => log,
            Err(error) => {
                let rejection = Rejection::from(error);
                if backend.schedule.has(&mailbox.name) {
                    backend.schedule.set(&mailbox.name, Some(now() + AFTER_STORE_FAILURE));
                }
                return std::iter::from_fn(|| mailbox.next_or_close())
                    .for_each(|mail| requests::reject(mail, &rejection));
            }
        };
        let shelved = log.execution.as_ref().filter(|_| backend.schedule.has(&mailbox.name));
        let runner = Self {
            shelved: shelved.map(|execution| Listed::of(&mailbox.name, execution).before_its_end()),
            backend,
            mailbox,
            log,
            callers: Vec::new(),
            invocation: None,
            permit: None,
            turn: None,
            chained: FuturesUnordered::new(),
            chained_ids: HashSet::new(),
            host_to_wake: None,
            must_file: false,
            must_catch_up: false,
            callback_waiter: None,
        };
        runner.serve().await;
    }

    async fn serve(mut self) {
        if let Some(first) = self.mailbox.next().await {
            self.answer(first).await;
        }
        loop {
            let next = match self.advance().await {
                Ok(next) => next,
                Err(rejection) => self.after_failure(&rejection),
            };
            self.mailbox.set_bytes(self.log.execution.as_ref().map_or(0, Execution::bytes));
            match next {
                Next::Wait(until) => self.wait(until).await,
                Next::Rest(until) => {
                    self.let_go_of_work();
                    if until.is_some() {
                        self.backend.schedule.set(&self.mailbox.name, until);
                    }
                    let Some(mail) = self.mailbox.next_or_close() else { return };
                    self.must_catch_up = true;
                    self.answer(mail).await;
                }
            }
        }
    }

    fn after_failure(&mut self, rejection: &Rejection) -> Next {
        self.must_catch_up = true;
        let again = Some(now() + AFTER_STORE_FAILURE);
        if self.invocation.is_some() {
            return Next::Wait(again);
        }
        self.tell_callers(&requests::refusal(rejection), None);
        Next::Rest(again.filter(|_| self.backend.schedule.has(&self.mailbox.name)))
    }

    fn let_go_of_work(&mut self) {
        (self.invocation, self.permit, self.turn, self.callback_waiter) = (None, None, None, None);
        self.chained.clear();
        self.chained_ids.clear();
    }

    /// Waits for one thing to happen, and takes it in.
    async fn wait(&mut self, until: Option<Time>) {
        let (stop, first_deadline) =
            (self.backend.host.stop.clone(), self.callers.iter().map(|caller| caller.deadline).min());
        let callers = &mut self.callers;
        let one_has_gone = poll_fn(|context| {
            let has_gone = callers.iter_mut().any(|caller| caller.reply.poll_closed(context).is_ready());
            if has_gone { Poll::Ready(()) } else { Poll::Pending }
        });
        let result = tokio::select! {
            Some(mail) = self.mailbox.next() => return self.answer(mail).await,
            Some(answer) = OptionFuture::from(self.invocation.as_mut().map(|open| &mut open.answer)) => {
                self.take_answer(answer).await
            }
            Some(permit) = OptionFuture::from(self.permit.as_mut()) => {
                self.permit = None;
                self.invoke(permit, Uuid::new_v4(), None).await.map(drop)
            }
            Some((id, ending)) = self.chained.next() => self.take_chained_result(&id, &ending).await,
            Some(()) = OptionFuture::from(until.map(|time| sleep(time_until(time)))) => return,
            Some(()) = OptionFuture::from(first_deadline.map(sleep_until)) => return,
            () = one_has_gone => return,
            () = stop.cancelled(), if !stop.is_cancelled() => return,
        };
        if let Err(rejection) = result {
            self.must_catch_up = true;
            self.tell_callers(&requests::refusal(&rejection), None);
            sleep(Duration::from_millis(AFTER_STORE_FAILURE)).await;
        }
    }

    /// Does all that the execution's state calls for.
    async fn advance(&mut self) -> Result<Next, Rejection> {
        self.catch_up_if_needed().await?;
        self.dismiss_callers();
        loop {
            self.wake_other_host().await?;
            let Some(execution) = &self.log.execution else { return self.unshelve().await.map(|()| Next::Rest(None)) };
            if execution.ending.is_some() {
                return self.conclude().await;
            }
            if !self.owns(execution) {
                self.let_go_of_work();
                self.dismiss_all(
                    "moved",
                    &Answer::error("ExecutionMoved", "another call has taken the execution over"),
                );
                if self.adopt_if_orphaned(None).await? {
                    continue;
                }
                return self.unshelve().await.map(|()| Next::Rest(None));
            }
            if execution.is_async() && self.shelved.is_none() {
                self.shelve().await?;
                continue;
            }
            match self.changes_by_time(execution) {
                changes if changes.is_empty() => return Ok(self.go_on()),
                changes => drop(self.append(changes).await?),
            }
        }
    }

    fn changes_by_time(&self, execution: &Execution) -> Vec<Change> {
        if let Some(ending) = execution.forced_ending(now()) {
            return vec![self.end(ending)];
        }
        if self.invocation.is_some() {
            return Vec::new();
        }
        // The end of the last invocation could not be stored.
        let lost = execution.invoked.map(|_| invocation::lost_return());
        lost.into_iter().chain(execution.fire_timers(now())).collect()
    }

    /// Decides the next step of an execution that this host owns, and whose log is up to date.
    fn go_on(&mut self) -> Next {
        let is_stopping = self.backend.host.stop.is_cancelled();
        if is_stopping && self.backend.options.store.is_shared && self.invocation.is_none() {
            self.dismiss_all(
                "moved",
                &Answer::Unavailable("the host is shutting down; another can resume the execution".into()),
            );
        }
        let next_chained = self.call_other_functions();
        let Some(execution) = &self.log.execution else { return Next::Rest(None) };
        let is_waiting = self.invocation.is_none() && !execution.is_due(now());
        for caller in &self.callers {
            caller.is_waiting.send_if_modified(|shown| std::mem::replace(shown, is_waiting) != is_waiting);
        }
        let waits_for_callback = !self.callers.is_empty() && execution.open(Kind::Callback).next().is_some();
        self.callback_waiter = waits_for_callback.then(|| self.backend.callback_waiters.clone());
        if self.invocation.is_some() {
            return Next::Wait(next_chained.into_iter().chain([execution.deadline()]).min());
        }
        let wakeup = Some(execution.next_wakeup());
        let must_stay = !self.callers.is_empty() || !self.chained.is_empty();
        if self.callers.is_empty() && (is_stopping || !execution.is_async()) {
            return Next::Rest(wakeup.filter(|_| execution.is_async()));
        }
        if is_waiting {
            self.turn = None;
            return if must_stay || self.backend.directory.has_room_to_linger() {
                Next::Wait(wakeup)
            } else {
                Next::Rest(wakeup)
            };
        }
        if !must_stay && self.turn.is_none() {
            self.turn = self.backend.turns.clone().try_acquire_owned().ok();
            if self.turn.is_none() {
                return Next::Rest(wakeup);
            }
        }
        let pool = self.backend.host.pool.clone();
        self.permit.get_or_insert_with(|| async move { pool.take().await }.boxed());
        Next::Wait(Some(execution.deadline()))
    }

    /// Starts the chained invokes that are ready, and gives the time of the next.
    fn call_other_functions(&mut self) -> Option<Time> {
        let execution = self.log.execution.as_ref()?;
        let start_of = |invoke: &Operation| if self.invocation.is_some() { invoke.started + CHAINED_DELAY } else { 0 };
        let uncalled = execution.open(Kind::ChainedInvoke).filter(|invoke| !self.chained_ids.contains(&invoke.id));
        let (ready, later): (Vec<_>, Vec<_>) = uncalled.partition(|invoke| start_of(invoke) <= now());
        let next = later.into_iter().map(start_of).min();
        for invoke in ready {
            let (id, name) = (invoke.id.clone(), names::of_callee(&self.backend.function_arn, execution, invoke));
            self.chained_ids.insert(id.clone());
            self.chained
                .push(self.backend.callees.clone().call(invoke.clone(), name).map(|ending| (id, ending)).boxed());
        }
        next
    }

    async fn take_chained_result(&mut self, id: &str, ending: &Ending) -> Result<(), Rejection> {
        self.chained_ids.remove(id);
        self.commit(|execution| {
            let open = execution.get(id).filter(|invoke| invoke.is_open() && execution.ending.is_none());
            Ok(Vec::from_iter(open.map(|invoke| requests::ended(invoke, ending))))
        })
        .await
    }

    /// Stores the changes that `decide` gives. It is asked again if another host has written first.
    async fn commit(&mut self, decide: impl Fn(&Execution) -> Result<Vec<Change>, Rejection>) -> Result<(), Rejection> {
        loop {
            let changes = decide(self.log.execution.as_ref().ok_or(Rejection::NotFound)?)?;
            if changes.is_empty() || self.append(changes).await? {
                return Ok(());
            }
        }
    }

    /// Gives false if another host has written first, so that the decision must be made again.
    async fn append(&mut self, changes: Vec<Change>) -> Result<bool, Rejection> {
        let ends = changes.iter().any(|change| matches!(change, Change::End { .. }));
        let is_stored = self.log.append(now(), changes).await.inspect_err(|_| self.must_catch_up = true)?;
        if is_stored && ends {
            self.note_end();
        }
        Ok(is_stored)
    }

    async fn catch_up_if_needed(&mut self) -> Result<(), Rejection> {
        if self.must_catch_up {
            self.log.catch_up().await?;
            self.must_catch_up = false;
        }
        Ok(())
    }

    fn owns(&self, execution: &Execution) -> bool {
        execution.owner == self.backend.id
    }

    fn end(&self, ending: Ending) -> Change {
        Change::End { host: self.backend.id.clone(), ending }
    }

    /// A caller hangs up at its deadline, which by our clock can be a moment early.
    fn dismiss_callers(&mut self) {
        let now = Instant::now();
        let gone: Vec<_> =
            self.callers.extract_if(.., |caller| caller.reply.is_closed() || now >= caller.deadline).collect();
        for caller in gone {
            self.count(if now + Duration::from_secs(1) > caller.deadline { "timed_out" } else { "moved" });
            let last_error = self.log.execution.as_ref().and_then(|execution| execution.last_error.as_ref());
            let last = last_error.map(|error| format!("; its last error was {error}")).unwrap_or_default();
            let answer =
                Answer::error("Sandbox.Timedout", &format!("the execution outlasted the call's deadline{last}"));
            drop(caller.reply.send(self.reply(answer, Some(Status::Started))));
        }
    }

    /// Answers all callers of an execution that goes on without them.
    fn dismiss_all(&mut self, result: &str, answer: &Answer) {
        self.callers.iter().for_each(|_| self.count(result));
        self.tell_callers(answer, Some(Status::Started));
    }

    fn tell_callers(&mut self, answer: &Answer, status: Option<Status>) {
        for Caller { reply, .. } in std::mem::take(&mut self.callers) {
            drop(reply.send(self.reply(answer.clone(), status)));
        }
    }

    fn reply(&self, answer: Answer, status: Option<Status>) -> Reply {
        let arn =
            self.log.execution.as_ref().map(|execution| self.backend.arn(&self.mailbox.name, &execution.start.id));
        Reply { answer, execution_arn: arn, execution_status: status.map(Status::of_execution) }
    }

    fn count(&self, result: &str) {
        self.backend.host.metrics.executions.with_label_values(&[result]).inc();
    }
}
