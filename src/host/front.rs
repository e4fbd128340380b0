//! The outward server, which answers as Lambda's Invoke does.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, stream};
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::durable::Durable;
use super::invocation::{Answer, EXECUTION_STATUS, MAX_PAYLOAD_BYTES, Reply, refuse};
use super::pool::{Pool, WorkerPermit};
use super::request;
use crate::target::host_protocol::{HANDLER_RETURNED, INVOCATION_TYPE, PROGRESS, Sign};
use crate::telemetry::{HostMetrics, Metrics, admin};

const READ_DEADLINE: Duration = Duration::from_secs(10);

pub struct Front {
    pub pool: Arc<Pool>,
    pub durable: Option<Durable>,
    /// The open calls, and the executions that outlive theirs.
    pub tasks: TaskTracker,
    pub metrics: HostMetrics,
    pub stop: CancellationToken,
}

impl Front {
    pub fn router(self, registry: Metrics) -> Router {
        let readiness = async |State(front): State<Arc<Self>>| match front.why_not_ready() {
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
            None => (StatusCode::OK, "ok".into()),
        };
        Router::new()
            .route("/", post(invoke))
            .route("/2015-03-31/functions/{name}/invocations", post(invoke))
            .route("/readyz", get(readiness))
            .with_state(Arc::new(self))
            .merge(admin::process_router(registry))
    }

    fn why_not_ready(&self) -> Option<String> {
        if self.stop.is_cancelled() {
            Some("the host is shutting down".into())
        } else if self.metrics.workers.get() == 0.0 {
            Some("no worker has started; see the handler's log".into())
        } else {
            self.durable.as_ref()?.problem()
        }
    }

    /// An asynchronous start needs no worker.
    fn admit(&self, is_async: bool) -> Result<Option<WorkerPermit>, Answer> {
        match self.why_not_ready() {
            Some(why) => Err(Answer::Unavailable(why)),
            None if is_async => Ok(None),
            None => self.pool.try_take().map(Some).ok_or(Answer::Busy),
        }
    }

    async fn answer(self: &Arc<Self>, headers: &HeaderMap, body: Body) -> Result<Response, Response> {
        let (mut body, kind) = (Limited::new(body, MAX_PAYLOAD_BYTES), headers.get(INVOCATION_TYPE));
        let is_async = kind.is_some_and(|kind| kind == "Event");
        let permit = match self.admit(is_async) {
            Ok(permit) => permit,
            Err(refusal) => {
                // A caller that is cut off while it sends cannot tell a refusal from a crash.
                drop(timeout(READ_DEADLINE, async { while let Some(Ok(_)) = body.frame().await {} }).await);
                return Ok(self.respond(refusal.into()));
            }
        };
        let invalid = |message| refuse(StatusCode::BAD_REQUEST, "InvalidRequestContentException", message);
        let payload = match timeout(READ_DEADLINE, body.collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Err(refuse(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "RequestTooLargeException",
                    "the event is over 6 MiB",
                ));
            }
            _ => return Err(invalid("the event did not arrive whole within 10 s")),
        };
        if !is_async && kind.is_some_and(|kind| kind != "RequestResponse") {
            return Err(invalid("the invocation type must be RequestResponse or Event"));
        }
        let Some(invocation) = request::invocation(headers, payload) else {
            let late = Answer::Unavailable("the call's deadline has already passed; check the nodes' clocks".into());
            return Ok(self.respond(late.into()));
        };
        let wishes = || request::wishes(headers).map_err(invalid);
        match (&self.durable, permit) {
            (None, Some(permit)) => Ok(self.respond(permit.invoke(invocation).await.into())),
            (Some(durable), Some(permit)) => {
                let (progress, mut is_waiting) = watch::channel(false);
                let mut reply = durable.clone().call(invocation, wishes()?, permit, progress).boxed();
                tokio::select! {
                    biased;
                    reply = &mut reply => return Ok(self.respond(reply)),
                    Ok(()) = is_waiting.changed(), if headers.contains_key(PROGRESS) => {}
                }
                Ok(self.clone().respond_with_progress(reply, is_waiting))
            }
            (Some(durable), None) if durable.can_start_async() => {
                Ok(self.respond(durable.start_async(invocation, wishes()?).await))
            }
            (_, None) => Err(refuse(
                StatusCode::BAD_REQUEST,
                "EventNeedsDurableState",
                "an asynchronous call could be lost here; start the host with --durable and --state",
            )),
        }
    }

    fn count(&self, answer: &Answer) {
        let result = match answer {
            Answer::Result(_) | Answer::Accepted => "ok",
            Answer::Error(_) | Answer::NameTaken => "failed",
            Answer::Busy | Answer::Unavailable(_) => "refused",
        };
        self.metrics.calls.with_label_values(&[result]).inc();
    }

    fn respond(&self, Reply { answer, execution_arn, execution_status }: Reply) -> Response {
        self.count(&answer);
        let json = (CONTENT_TYPE.as_str(), "application/json");
        let mut response = match answer {
            Answer::Result(body) => ([json, HANDLER_RETURNED], body).into_response(),
            Answer::Error(body) => ([json, ("x-amz-function-error", "Unhandled")], body).into_response(),
            Answer::Accepted => StatusCode::ACCEPTED.into_response(),
            Answer::NameTaken => refuse(
                StatusCode::CONFLICT,
                "DurableExecutionAlreadyStartedException",
                "an execution of this name has another input; choose a new name",
            ),
            Answer::Busy => refuse(
                StatusCode::TOO_MANY_REQUESTS,
                "TooManyRequestsException",
                "all workers are busy, or there is no room for the execution",
            ),
            Answer::Unavailable(why) => refuse(StatusCode::SERVICE_UNAVAILABLE, "ServiceException", &why),
        };
        for (name, text) in
            [("x-amz-durable-execution-arn", execution_arn.as_deref()), (EXECUTION_STATUS, execution_status)]
        {
            text.and_then(|text| text.parse().ok()).map(|value| response.headers_mut().insert(name, value));
        }
        response
    }

    /// Begins the response at once, so that the poller can be told whenever the execution is only waiting.
    fn respond_with_progress(
        self: Arc<Self>,
        reply: BoxFuture<'static, Reply>,
        mut is_waiting: watch::Receiver<bool>,
    ) -> Response {
        let waiting =
            if self.durable.as_ref().is_some_and(Durable::is_shared) { Sign::Waiting } else { Sign::WaitingHere };
        is_waiting.mark_changed();
        let frames = stream::unfold(Some((self, reply, is_waiting)), move |open| async move {
            let (front, mut reply, mut is_waiting) = open?;
            let answer = tokio::select! {
                biased;
                reply = &mut reply => reply.answer,
                Ok(()) = is_waiting.changed() => {
                    let sign = if *is_waiting.borrow_and_update() { waiting } else { Sign::Running };
                    return Some((Ok::<_, Infallible>(Bytes::from(vec![sign as u8])), Some((front, reply, is_waiting))));
                }
            };
            front.count(&answer);
            let (sign, body) = match answer {
                Answer::Result(body) => (Sign::Returned, body),
                Answer::Error(body) => (Sign::Raised, body),
                _ => (Sign::Refused, Bytes::new()),
            };
            Some((Ok([&[sign as u8], &*body].concat().into()), None))
        });
        ([(PROGRESS, "1")], Body::from_stream(frames)).into_response()
    }
}

async fn invoke(State(front): State<Arc<Front>>, headers: HeaderMap, body: Body) -> Response {
    let mut response = front.tasks.track_future(front.answer(&headers, body)).await.unwrap_or_else(|refusal| {
        front.metrics.calls.with_label_values(&["failed"]).inc();
        refusal
    });
    if front.stop.is_cancelled() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
