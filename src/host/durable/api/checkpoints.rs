//! The two calls that the durable SDKs make during an invocation.

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::Value;

use crate::host::durable::mail::{Rejection, Request};
use crate::host::durable::names;
use crate::host::durable::service::Durable;
use crate::host::invocation::MAX_PAYLOAD_BYTES;

pub fn router(durable: Durable) -> Router {
    let checkpoint = async |durable, arn, body: Bytes| match serde_json::from_slice(&body) {
        Ok(checkpoint) => deliver(durable, arn, Request::Checkpoint(checkpoint)).await,
        Err(error) => Err(Rejection::Invalid(format!("the checkpoint is malformed: {error}"))),
    };
    let page = async |durable, arn, Query(page)| deliver(durable, arn, Request::Page(page)).await;
    let unsupported =
        "this endpoint serves only checkpoints and callbacks; give other Lambda clients an endpoint of their own";
    Router::new()
        .route("/2025-12-01/durable-executions/{arn}/checkpoint", post(checkpoint))
        .route("/2025-12-01/durable-executions/{arn}/state", get(page))
        .fallback(async || Rejection::Invalid(unsupported.into()))
        // Escapes can make the largest result this much longer.
        .layer(DefaultBodyLimit::max(3 * MAX_PAYLOAD_BYTES))
        .with_state(durable)
}

async fn deliver(
    State(durable): State<Durable>,
    Path(arn): Path<String>,
    request: Request,
) -> Result<Json<Value>, Rejection> {
    let (name, _) =
        names::parse_arn(&arn).filter(|(name, _)| durable.0.directory.has(name)).ok_or(Rejection::StaleToken)?;
    durable.ask(name, request).await.map(Json)
}
