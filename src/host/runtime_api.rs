//! Lambda's Runtime API. Each process has a server of its own, so a request needs no other identity.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::invocation::{Answer, Invocation, MAX_PAYLOAD_BYTES};

/// What a handler's process asks of its worker.
pub enum Request {
    Next(oneshot::Sender<Response>),
    Answer { request_id: String, answer: Answer },
}

type Requests = State<mpsc::Sender<Request>>;

pub fn router(requests: mpsc::Sender<Request>) -> Router {
    let routes = Router::new()
        .route("/invocation/next", get(next))
        .route("/invocation/{id}/response", post(async |state, id, body| answer(state, id, body, false).await))
        .route("/invocation/{id}/error", post(async |state, id, body| answer(state, id, body, true).await))
        // The process then logs the error and exits, which is what its worker acts on.
        .route("/init/error", post(async |_: Bytes| accepted()));
    Router::new().nest("/2018-06-01/runtime", routes).with_state(requests)
}

async fn next(State(requests): Requests) -> Response {
    let (reply, event) = oneshot::channel();
    drop(requests.send(Request::Next(reply)).await);
    event.await.unwrap_or_else(|_| StatusCode::FORBIDDEN.into_response())
}

async fn answer(State(requests): Requests, Path(request_id): Path<String>, body: Body, is_error: bool) -> Response {
    let answer = match Limited::new(body, MAX_PAYLOAD_BYTES).collect().await {
        // A streamed result tells of a late error in its trailers.
        Ok(body)
            if body.trailers().is_some_and(|trailers| trailers.contains_key("lambda-runtime-function-error-type")) =>
        {
            Answer::error("Function.StreamFailed", "the handler failed while it streamed its result")
        }
        Ok(body) if is_error => Answer::Error(body.to_bytes()),
        Ok(body) => Answer::Result(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Answer::too_large(),
        Err(_) => Answer::error("Runtime.TruncatedResponse", "the result was cut short"),
    };
    match requests.send(Request::Answer { request_id, answer }).await {
        Ok(()) => accepted(),
        Err(_) => StatusCode::FORBIDDEN.into_response(),
    }
}

/// Some runtime clients parse this body, and exit if there is none.
fn accepted() -> Response {
    (StatusCode::ACCEPTED, [(CONTENT_TYPE, "application/json")], r#"{"status":"OK"}"#).into_response()
}

/// The reply to `next`.
pub fn event(invocation: Invocation, function_arn: &str) -> Response {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let deadline = now + invocation.deadline.saturating_duration_since(Instant::now());
    let mut response = Response::builder()
        .header(CONTENT_TYPE, "application/json")
        .header("lambda-runtime-aws-request-id", invocation.request_id.to_string())
        .header("lambda-runtime-deadline-ms", deadline.as_millis() as u64)
        .header("lambda-runtime-invoked-function-arn", function_arn);
    response = match invocation.trace {
        Some(trace) => response.header("lambda-runtime-trace-id", trace),
        None => {
            let root = format!("1-{:08x}-{:024x}", now.as_secs(), fastrand::u128(..1 << 96));
            response
                .header("lambda-runtime-trace-id", format!("Root={root};Parent={:016x};Sampled=0", fastrand::u64(..)))
        }
    };
    if let Some(context) = invocation.client_context {
        response = response.header("lambda-runtime-client-context", context);
    }
    response.body(Body::from(invocation.payload)).unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
