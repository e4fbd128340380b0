//! The two calls of Lambda's API that the durable SDKs make. Each goes to the task of its execution.

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::oneshot;

use super::core::operation::Update;
use super::directory::Directory;
use crate::host::front::refuse;
use crate::host::invocation::MAX_PAYLOAD_BYTES;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Checkpoint {
    pub checkpoint_token: String,
    pub client_token: Option<String>,
    pub updates: Option<Vec<Update>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page {
    pub checkpoint_token: String,
    pub marker: Option<String>,
    pub max_items: Option<usize>,
}

pub enum Request {
    Checkpoint(Checkpoint),
    Page(Page),
}

/// The SDKs end the execution on `Invalid`, and only the invocation on the others.
pub enum Rejection {
    StaleToken,
    Invalid(String),
    StoreFailed,
}

pub type Letter = (Request, oneshot::Sender<Result<Value, Rejection>>);

pub fn router(directory: Directory) -> Router {
    let checkpoint = async |directory, arn, body: Bytes| match serde_json::from_slice(&body) {
        Ok(checkpoint) => deliver(directory, arn, Request::Checkpoint(checkpoint)).await,
        Err(error) => Err(Rejection::Invalid(format!("the checkpoint is malformed: {error}"))),
    };
    let page = async |directory, arn, Query(page)| deliver(directory, arn, Request::Page(page)).await;
    let unsupported = "sqs-bridge host serves only checkpoints; give other Lambda clients an endpoint of their own";
    Router::new()
        .route("/2025-12-01/durable-executions/{arn}/checkpoint", post(checkpoint))
        .route("/2025-12-01/durable-executions/{arn}/state", get(page))
        .fallback(async || Rejection::Invalid(unsupported.into()))
        // Escapes can make the largest result this much longer.
        .layer(DefaultBodyLimit::max(3 * MAX_PAYLOAD_BYTES))
        .with_state(directory)
}

async fn deliver(
    State(directory): State<Directory>,
    Path(arn): Path<String>,
    request: Request,
) -> Result<Json<Value>, Rejection> {
    let mailbox = arn.rsplit('/').nth(1).and_then(|name| directory.mailbox(name));
    let (reply, answer) = oneshot::channel();
    mailbox.ok_or(Rejection::StaleToken)?.send((request, reply)).await.map_err(|_| Rejection::StaleToken)?;
    answer.await.map_err(|_| Rejection::StaleToken)?.map(Json)
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let invalid = |message| refuse(StatusCode::BAD_REQUEST, "InvalidParameterValueException", message);
        match &self {
            // The SDKs match these very words.
            Self::StaleToken => invalid("Invalid checkpoint token"),
            Self::Invalid(message) => invalid(message),
            Self::StoreFailed => refuse(
                StatusCode::INTERNAL_SERVER_ERROR,
                "ServiceException",
                "the checkpoint was not stored; see the host's log",
            ),
        }
    }
}
