//! The way in to executions: it names them, starts their tasks, and passes mail to those.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::{oneshot, watch};
use uuid::Uuid;

use super::backend::Backend;
use super::core::{Start, Terms};
use super::directory::Full;
use super::mail::{Caller, Mail, Rejection, Request};
use super::runner::{Runner, refusal};
use super::{event, names};
use crate::api::spec::QueueRef;
use crate::host::invocation::{Answer, Invocation, Reply};
use crate::host::pool::WorkerPermit;
use crate::telemetry::GaugeGuard;

/// Asynchronous starts are refused while earlier ones have waited this long for a worker.
const MOST_LATENESS: Duration = Duration::from_secs(30);
const CALLS_AT_ONCE: usize = 16;

/// What the headers of an Invoke say of its execution.
#[derive(Default)]
pub struct Wishes {
    pub name: Option<String>,
    pub dead_letter_queue: Option<QueueRef>,
    pub reports_failures: Option<bool>,
}

#[derive(Clone)]
pub struct Durable(pub(super) Arc<Backend>);

impl Durable {
    pub(super) fn post(&self, name: &str, mail: Mail) -> Result<(), Full> {
        if let Some(mailbox) = self.0.directory.post(name, mail)? {
            self.0.host.tasks.spawn(Runner::run(self.0.clone(), mailbox));
        }
        Ok(())
    }

    pub(super) async fn ask(&self, name: &str, request: Request) -> Result<Value, Rejection> {
        let (reply, answer) = oneshot::channel();
        self.post(name, Mail::Request(request, reply)).map_err(|Full| Rejection::Busy)?;
        answer.await.map_err(|_| Rejection::Busy)?
    }

    /// Why no execution can start, if that is so.
    pub fn problem(&self) -> Option<String> {
        self.0.options.store.problem()
    }

    pub fn is_shared(&self) -> bool {
        self.0.options.store.is_shared
    }

    /// Whether an execution that is stored will outlast the container.
    pub fn can_start_async(&self) -> bool {
        self.0.options.store.is_chosen
    }

    /// Runs an execution to its end. If the caller goes away or its deadline passes, it stays for a redelivery.
    pub async fn call(
        self,
        call: Invocation,
        wishes: Wishes,
        permit: WorkerPermit,
        is_waiting: watch::Sender<bool>,
    ) -> Reply {
        let (input, is_name_chosen) = (String::from_utf8_lossy(&call.payload).into_owned(), wishes.name.is_some());
        let (name, start) = self.prepare(input, &call, wishes, false);
        let (reply, answer) = oneshot::channel();
        let caller = Caller {
            reply,
            deadline: call.deadline,
            is_waiting,
            _open: GaugeGuard::new(&self.0.host.metrics.open_executions),
        };
        drop(self.post(&name, Mail::Call { start, is_name_chosen, permit, request_id: call.request_id, caller }));
        drop(call);
        answer.await.unwrap_or(Answer::Busy.into())
    }

    /// Answers once the start is stored.
    pub async fn start_async(&self, call: Invocation, wishes: Wishes) -> Reply {
        match self.store_start(&call, wishes).await {
            Ok(arn) => Reply { execution_arn: Some(arn), ..Answer::Accepted.into() },
            Err(rejection) => refusal(&rejection).into(),
        }
    }

    /// A message may come again in another batch, so each is noted by itself, and left out of any later start.
    async fn store_start(&self, call: &Invocation, wishes: Wishes) -> Result<String, Rejection> {
        if self.0.schedule.lateness() > MOST_LATENESS {
            return Err(Rejection::Busy);
        }
        let (mut input, is_name_chosen) = (String::from_utf8_lossy(&call.payload).into_owned(), wishes.name.is_some());
        let records = if is_name_chosen { Vec::new() } else { event::records(&input) };
        let digests: Vec<_> = records.iter().map(event::Record::digest).collect();
        let catalog = &self.0.catalog;
        let look_up = |digest: String| async move { catalog.execution_of_message(&digest).await };
        let earlier: Vec<_> = stream::iter(digests.clone()).map(look_up).buffered(CALLS_AT_ONCE).try_collect().await?;
        let is_new: Vec<_> = earlier.iter().map(Option::is_none).collect();
        if let Some(arn) = earlier.into_iter().flatten().next() {
            if !is_new.contains(&true) {
                return Ok(arn);
            }
            input = event::only(&input, &is_new);
        }
        let (name, start) = self.prepare(input, call, wishes, true);
        let arn = self
            .ask(&name, Request::StartAsync { start, is_name_chosen })
            .await?
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let new: Vec<_> =
            digests.into_iter().zip(is_new).filter_map(|(digest, is_new)| is_new.then_some(Ok(digest))).collect();
        let note = async |digest: String| catalog.note_message(&digest, &arn).await;
        stream::iter(new).try_for_each_concurrent(CALLS_AT_ONCE, note).await?;
        Ok(arn)
    }

    /// An execution is named for its messages, so that their redelivery finds it.
    fn prepare(&self, input: String, call: &Invocation, wishes: Wishes, is_async: bool) -> (String, Start) {
        let Wishes { name, dead_letter_queue, reports_failures } = wishes;
        let id = name.as_deref().map_or_else(|| Uuid::new_v4().to_string(), names::id_for_chosen);
        let name = name.unwrap_or_else(|| match &event::records(&input)[..] {
            [] => Uuid::new_v4().to_string(),
            records => event::name(&self.0.function_name, records),
        });
        let text =
            |header: &Option<http::HeaderValue>| Some(String::from_utf8_lossy(header.as_ref()?.as_bytes()).into());
        let start = Start {
            id,
            at: 0,
            input,
            timeout_seconds: self.0.options.execution_timeout.as_secs(),
            terms: Terms { is_async, dead_letter_queue, reports_failures },
            trace: text(&call.trace),
            client_context: text(&call.client_context),
        };
        (name, start)
    }
}
