//! Drives one execution: invokes the handler, serves its checkpoints, and waits with no worker.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::warn;
use uuid::Uuid;

use super::Durable;
use super::api::{Checkpoint, Page, Rejection, Request};
use super::core::execution::{History, MAX_PAGE};
use super::core::operation::{Action, Operation, Status, Time, TimeUnit};
use super::directory::Listing;
use super::store::log::{Error, Event, Log};
use crate::host::invocation::{Answer, Invocation, MAX_PAYLOAD_BYTES};
use crate::host::pool::Seat;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const USUAL_PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(tag = "Status", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "PascalCase")]
enum Output {
    Succeeded { result: Option<String> },
    Failed { error: Option<Value> },
    Pending,
}

pub enum Ending {
    /// The log is then to be deleted.
    Concluded(Answer, Option<Log>),
    /// With the last invocation's error, if it had one.
    TimedOut(Option<Bytes>),
    /// Its caller has gone, or another has come.
    Abandoned,
    /// It is left for another pod to go on with.
    HandedOver,
}

pub struct Execution<'a> {
    durable: &'a Durable,
    listing: Listing,
    /// The call that spans it. Its payload has moved into the history.
    call: Invocation,
    log: Log,
    history: History,
    /// Good for one checkpoint. It is unguessable, as it is also the only credential.
    token: String,
    /// The last checkpoint's token, client token and reply, for when the SDK repeats it.
    last: Option<(String, String, Value)>,
    /// Whether a timer has fired that the handler may not have acted on.
    has_fired: bool,
    is_fenced: bool,
}

impl<'a> Execution<'a> {
    /// Starts it, or takes it over where it stopped.
    pub async fn open(durable: &'a Durable, listing: Listing, mut call: Invocation) -> Result<Self, Error> {
        let (mut log, mut history) = Log::read(durable.store.clone(), listing.name.clone()).await?;
        let input = std::mem::take(&mut call.payload);
        if history.execution().is_some() {
            log.append(Event::TakeOver, &[]).await?;
            durable.metrics.replays.with_label_values(&["redelivery"]).inc();
        } else {
            // The first event is kept: a replay must see the same records in the same order.
            let input = Some(String::from_utf8_lossy(&input).into());
            let start =
                vec![Operation { id: Uuid::new_v4().to_string(), started: now(), input, ..Operation::default() }];
            log.append(Event::Start, &start).await?;
            history.commit(start);
        }
        Ok(Self {
            durable,
            listing,
            call,
            log,
            history,
            token: String::new(),
            last: None,
            has_fired: false,
            is_fenced: false,
        })
    }

    /// An invocation is always seen out, so that the steps it finishes are stored.
    pub async fn run(mut self, mut seat: Seat, abandoned: &CancellationToken) -> Result<Ending, Error> {
        let mut pause = FIRST_PAUSE;
        loop {
            let (output, error) = match self.invoke(seat).await {
                _ if self.is_fenced => return Err(Error::Fenced),
                // Even if it has concluded: a redelivery will replay it, and collect the result.
                _ if abandoned.is_cancelled() => return Ok(self.abandoned()),
                Answer::Result(body) => (Some(serde_json::from_slice(&body).unwrap_or_else(|_| not_durable())), None),
                Answer::Error(error) => (None, Some(error)),
                Answer::Busy | Answer::Unavailable(_) => (None, None),
            };
            if let Some(answer) = self.conclusion(output.as_ref()) {
                return self.end(answer).await;
            }
            let timer = if self.has_fired { Some(0) } else { self.history.next_timer() };
            let (cause, wait) = match output.and(timer) {
                Some(due) => {
                    pause = FIRST_PAUSE;
                    ("wait", Duration::from_millis(due.saturating_add(1).saturating_sub(now())))
                }
                None => {
                    warn!(
                        execution = self.listing.name,
                        "replaying a failed invocation; see the handler's log, and check that it uses a durable SDK"
                    );
                    let longer = (pause * 2).min(LONGEST_PAUSE);
                    ("crash", std::mem::replace(&mut pause, longer))
                }
            };
            seat = tokio::select! {
                biased;
                () = sleep_until(self.call.deadline) => return Ok(Ending::TimedOut(error)),
                () = abandoned.cancelled() => return Ok(self.abandoned()),
                () = self.durable.stop.cancelled(), if self.durable.store.is_shared => return Ok(Ending::HandedOver),
                seat = async { sleep(wait).await; self.durable.pool.take().await } => seat,
            };
            self.durable.metrics.replays.with_label_values(&[cause]).inc();
        }
    }

    /// A caller hangs up at its deadline, which by our clock can be a moment early.
    fn abandoned(&self) -> Ending {
        if Instant::now() + Duration::from_secs(1) > self.call.deadline {
            Ending::TimedOut(None)
        } else {
            Ending::Abandoned
        }
    }

    /// A result too large for the handler's reply comes as a checkpoint instead.
    fn conclusion(&self, output: Option<&Output>) -> Option<Answer> {
        let result = |json: &Option<String>| match json.as_deref().unwrap_or_default() {
            "" => Answer::Result("null".into()),
            json if json.len() > MAX_PAYLOAD_BYTES => Answer::too_large(),
            json => Answer::Result(json.to_owned().into()),
        };
        let failure = |error: &Option<Value>| {
            let field = |name| error.as_ref().and_then(|error| error[name].as_str());
            Answer::error(field("ErrorType").unwrap_or("ExecutionFailed"), field("ErrorMessage").unwrap_or_default())
        };
        let own = self.history.execution()?;
        match (own.status, output) {
            (Status::Succeeded, _) => Some(result(&own.result)),
            (Status::Failed, _) => Some(failure(&own.error)),
            (_, Some(Output::Succeeded { result: json })) => Some(result(json)),
            (_, Some(Output::Failed { error })) => Some(failure(error)),
            (_, Some(Output::Pending) | None) => None,
        }
    }

    async fn end(mut self, answer: Answer) -> Result<Ending, Error> {
        match self.log.append(Event::End, &[]).await {
            Ok(()) => Ok(Ending::Concluded(answer, Some(self.log))),
            Err(Error::Fenced) => Err(Error::Fenced),
            // The work is done, and what is left in the store is swept up in time.
            Err(error) => {
                warn!(execution = self.listing.name, "{error}");
                Ok(Ending::Concluded(answer, None))
            }
        }
    }

    async fn invoke(&mut self, seat: Seat) -> Answer {
        (self.token, self.last, self.has_fired) = (new_token(), None, false);
        self.history.fire_timers(now());
        let updated: Vec<_> = self.history.take_untold().map(|operation| operation.id.clone()).collect();
        let id = self.history.execution().map(|execution| execution.id.as_str()).unwrap_or_default();
        let arn = format!("{}:$LATEST/durable-execution/{}/{id}", self.durable.function_arn, self.listing.name);
        let event = json!({
            "DurableExecutionArn": arn,
            "CheckpointToken": self.token,
            "InitialExecutionState": self.history.page(0, MAX_PAGE, TimeUnit::Milliseconds),
            "UpdatedOperationIds": updated,
        });
        let mut requests = self.listing.open_mailbox();
        let payload = { event }.to_string().into();
        let mut answer =
            std::pin::pin!(seat.invoke(Invocation { request_id: Uuid::new_v4(), payload, ..self.call.clone() }));
        loop {
            self.listing.set_bytes(self.history.bytes());
            let (request, reply) = tokio::select! {
                answer = &mut answer => return answer,
                Some(letter) = requests.recv() => letter,
            };
            drop(reply.send(match request {
                Request::Checkpoint(checkpoint) => self.checkpoint(checkpoint).await,
                Request::Page(page) => self.page(&page),
            }));
        }
    }

    async fn checkpoint(
        &mut self,
        Checkpoint { checkpoint_token, client_token, updates }: Checkpoint,
    ) -> Result<Value, Rejection> {
        if let Some((token, client, reply)) = &self.last
            && (token, Some(client)) == (&checkpoint_token, client_token.as_ref())
        {
            return Ok(reply.clone());
        }
        if checkpoint_token != self.token || self.is_fenced {
            return Err(Rejection::StaleToken);
        }
        self.has_fired |= self.history.fire_timers(now());
        let updates = updates.unwrap_or_default();
        let retries = updates.iter().filter(|update| update.action == Action::Retry).count();
        let changed = self.history.prepare(updates, now()).map_err(Rejection::Invalid)?;
        if !changed.is_empty() {
            self.store(&changed).await?;
        }
        self.history.commit(changed);
        self.durable.metrics.step_retries.inc_by(retries as u64);

        self.token = new_token();
        let operations: Value =
            self.history.take_untold().map(|operation| operation.to_wire(TimeUnit::Seconds)).collect();
        let reply = json!({"CheckpointToken": self.token, "NewExecutionState": {"Operations": operations}});
        self.last = client_token.map(|client| (checkpoint_token, client, reply.clone()));
        Ok(reply)
    }

    async fn store(&mut self, changed: &[Operation]) -> Result<(), Rejection> {
        self.log.append(Event::Checkpoint, changed).await.map_err(|error| {
            warn!(execution = self.listing.name, "{error}");
            self.is_fenced = matches!(error, Error::Fenced);
            if self.is_fenced { Rejection::StaleToken } else { Rejection::StoreFailed }
        })
    }

    fn page(&self, page: &Page) -> Result<Value, Rejection> {
        if page.checkpoint_token != self.token {
            return Err(Rejection::StaleToken);
        }
        let start = page.marker.as_deref().filter(|marker| !marker.is_empty()).map_or(Ok(0), str::parse);
        let start = start.map_err(|_| Rejection::Invalid("the Marker is not one that was given out".into()))?;
        let most = page.max_items.filter(|most| *most > 0).unwrap_or(USUAL_PAGE).min(MAX_PAGE);
        Ok(self.history.page(start, most, TimeUnit::Seconds))
    }
}

fn not_durable() -> Output {
    let message = "the handler's result is not a durable SDK's; wrap the handler with one, or remove --durable";
    warn!("{message}");
    Output::Failed { error: Some(json!({"ErrorType": "NotDurable", "ErrorMessage": message})) }
}

fn new_token() -> String {
    Uuid::new_v4().simple().to_string()
}

fn now() -> Time {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
