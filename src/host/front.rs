//! The outward server, which answers as Lambda's Invoke does.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use opentelemetry::trace::SpanContext;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::LONGEST_CALL;
use super::durable::Durable;
use super::invocation::{Answer, Invocation, MAX_PAYLOAD_BYTES};
use super::pool::{Pool, Seat};
use crate::target::reply::HANDLER_RETURNED;
use crate::telemetry::{HostMetrics, Metrics, admin};
use crate::trace_context;

const READ_DEADLINE: Duration = Duration::from_secs(10);

pub struct Front {
    pub pool: Arc<Pool>,
    pub durable: Option<Arc<Durable>>,
    /// The open calls, and the executions that outlive theirs.
    pub tasks: TaskTracker,
    pub metrics: HostMetrics,
    pub stop: CancellationToken,
}

impl Front {
    pub fn router(self, registry: Metrics) -> Router {
        let readiness = async |State(front): State<Arc<Self>>| match front.why_not_ready() {
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
            None => (StatusCode::OK, "ok"),
        };
        Router::new()
            .route("/", post(invoke))
            .route("/2015-03-31/functions/{name}/invocations", post(invoke))
            .route("/readyz", get(readiness))
            .with_state(Arc::new(self))
            .merge(admin::process_router(registry))
    }

    fn why_not_ready(&self) -> Option<&'static str> {
        match () {
            () if self.stop.is_cancelled() => Some("the host is shutting down"),
            () if self.metrics.workers.get() == 0.0 => Some("no worker has started; see the handler's log"),
            () => None,
        }
    }

    fn admit(&self) -> Result<Seat, Answer> {
        match self.why_not_ready() {
            Some(why) => Err(Answer::Unavailable(why)),
            None => self.pool.try_take().ok_or(Answer::Busy),
        }
    }

    async fn answer(&self, headers: &HeaderMap, body: Body) -> Result<Answer, Response> {
        let mut body = Limited::new(body, MAX_PAYLOAD_BYTES);
        let seat = match self.admit() {
            Ok(seat) => seat,
            Err(refusal) => {
                // A caller that is cut off while it sends cannot tell a refusal from a crash.
                drop(timeout(READ_DEADLINE, async { while let Some(Ok(_)) = body.frame().await {} }).await);
                return Ok(refusal);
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
        if headers.get("x-amz-invocation-type").is_some_and(|kind| kind != "RequestResponse") {
            return Err(invalid("only the invocation type RequestResponse is supported"));
        }
        Ok(match (invocation(headers, payload), &self.durable) {
            (None, _) => Answer::Unavailable("the call's deadline has already passed; check the nodes' clocks"),
            (Some(invocation), Some(durable)) => durable.execute(invocation, seat, &self.tasks).await,
            (Some(invocation), None) => seat.invoke(invocation).await,
        })
    }
}

async fn invoke(State(front): State<Arc<Front>>, headers: HeaderMap, body: Body) -> Response {
    let json = (CONTENT_TYPE.as_str(), "application/json");
    let (result, mut response) = match front.tasks.track_future(front.answer(&headers, body)).await {
        Ok(Answer::Result(body)) => ("ok", ([json, HANDLER_RETURNED], body).into_response()),
        Ok(Answer::Error(body)) => ("failed", ([json, ("x-amz-function-error", "Unhandled")], body).into_response()),
        Ok(Answer::Busy) => (
            "refused",
            refuse(
                StatusCode::TOO_MANY_REQUESTS,
                "TooManyRequestsException",
                "all workers are busy, or there is no room for the execution",
            ),
        ),
        Ok(Answer::Unavailable(why)) => ("refused", refuse(StatusCode::SERVICE_UNAVAILABLE, "ServiceException", why)),
        Err(response) => ("failed", response),
    };
    front.metrics.calls.with_label_values(&[result]).inc();
    if front.stop.is_cancelled() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// An error in the form that AWS's SDKs read.
pub fn refuse(status: StatusCode, kind: &'static str, message: &str) -> Response {
    (status, [("x-amzn-errortype", kind)], Json(json!({"message": message}))).into_response()
}

/// Absent if its deadline has passed.
fn invocation(headers: &HeaderMap, payload: Bytes) -> Option<Invocation> {
    let text = |name| headers.get(name)?.to_str().ok();
    let time_left = match text("x-sqs-bridge-deadline-ms").and_then(|text| text.parse().ok()) {
        Some(deadline) => Duration::from_millis(deadline).checked_sub(UNIX_EPOCH.elapsed().unwrap_or_default())?,
        None => LONGEST_CALL,
    };
    let parent = text("traceparent").and_then(|parent| trace_context::from_w3c(parent, text("tracestate")));
    let converted = || trace_context::to_xray(parent.as_ref()?).try_into().ok();
    Some(Invocation {
        request_id: text("x-request-id").and_then(|id| id.parse().ok()).unwrap_or_else(Uuid::new_v4),
        payload: if payload.is_empty() { "{}".into() } else { payload },
        deadline: Instant::now() + time_left.min(LONGEST_CALL),
        trace: headers.get("x-amzn-trace-id").cloned().or_else(converted),
        client_context: client_context(text("x-amz-client-context"), parent.as_ref()),
    })
}

/// The Runtime API has no header for W3C's trace context. OpenTelemetry passes that in the client context's `custom`.
fn client_context(header: Option<&str>, parent: Option<&SpanContext>) -> Option<HeaderValue> {
    let decode = |text| serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(text).ok()?).ok();
    let mut context = header.and_then(decode).filter(Value::is_object);
    if let Some(parent) = parent {
        let custom = &mut context.get_or_insert(json!({}))["custom"];
        if !custom.is_object() {
            *custom = json!({});
        }
        custom["traceparent"] = trace_context::to_w3c(parent).into();
        let state = parent.trace_state().header();
        if !state.is_empty() {
            custom["tracestate"] = state.into();
        }
    }
    context?.to_string().try_into().ok()
}
