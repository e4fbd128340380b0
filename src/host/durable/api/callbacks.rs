//! The three calls that answer a callback. Its id is their only credential.

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::Value;

use super::error_in;
use crate::host::durable::core::{Ending, MAX_OPERATION_BYTES, Status};
use crate::host::durable::mail::{Rejection, Request};
use crate::host::durable::names;
use crate::host::durable::service::Durable;

pub fn router(durable: Durable) -> Router {
    let succeed = async |durable, id, body: Bytes| {
        let result =
            String::from_utf8(body.into()).map_err(|_| Rejection::Invalid("the result must be UTF-8 text".into()))?;
        deliver(durable, id, Some(Ending::succeeded(Some(result)))).await
    };
    let fail = async |durable, id, body: Bytes| {
        deliver(durable, id, Some(Ending::unsuccessful(Status::Failed, error_in(&body)?))).await
    };
    let routes = Router::new()
        .route("/succeed", post(succeed))
        .route("/fail", post(fail))
        .route("/heartbeat", post(async |durable, id| deliver(durable, id, None).await))
        .layer(DefaultBodyLimit::max(MAX_OPERATION_BYTES));
    Router::new().nest("/2025-12-01/durable-execution-callbacks/{id}", routes).with_state(durable)
}

async fn deliver(
    State(durable): State<Durable>,
    Path(id): Path<String>,
    ending: Option<Ending>,
) -> Result<Json<Value>, Rejection> {
    let name = names::name_in_callback_id(&id).ok_or(Rejection::NotFound)?;
    durable.ask(&name, Request::Callback { id, ending }).await.map(Json)
}
