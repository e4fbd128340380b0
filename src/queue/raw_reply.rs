//! Takes a successful `ReceiveMessage` reply from the SDK before it reads the body.
//!
//! That lets the caller find memory for the body first. And the SDK would unescape every message,
//! only for us to escape it again into the event. It still signs the call, picks the endpoint and
//! parses errors.

use std::cell::Cell;

use aws_sdk_sqs::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::BoxError;
use aws_sdk_sqs::operation::receive_message::ReceiveMessageOutput;
use aws_smithy_runtime_api::client::interceptors::context::{Error, Output};
use aws_smithy_runtime_api::client::orchestrator::{HttpResponse, Metadata, OrchestratorError};
use aws_smithy_runtime_api::client::ser_de::{DeserializeResponse, SharedResponseDeserializer};
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, Limited};

use super::{MAX_BATCH, MAX_MESSAGE_BYTES, Message, QueueError, Reply, receive_reply};
use crate::report::Reason;
use crate::report::with_causes;

/// Ten of the largest messages with every character as a `\uXXXX` escape, and their metadata.
const MAX_REPLY_BYTES: usize = 7 * MAX_BATCH * MAX_MESSAGE_BYTES;

tokio::task_local! {
    /// The SDK's output type cannot carry a body, so the body and its length go round it.
    static UNREAD: Cell<Option<(SdkBody, Option<usize>)>>;
}

#[derive(Debug)]
pub struct RawReply;

impl RawReply {
    pub async fn take<E>(
        receive: impl Future<Output = Result<ReceiveMessageOutput, E>>,
        max_messages: usize,
    ) -> Result<Reply, QueueError>
    where
        QueueError: From<E>,
    {
        let call = async {
            receive.await?;
            let (body, length) = UNREAD.with(Cell::take).ok_or_else(not_sqs)?;
            let length = length.map(|length| length.min(MAX_REPLY_BYTES));
            Ok(Reply::new(length, max_messages, read(body, length)))
        };
        UNREAD.scope(Cell::new(None), call).await
    }
}

async fn read(body: SdkBody, length: Option<usize>) -> Result<Vec<Message>, QueueError> {
    let mut body = Limited::new(body, MAX_REPLY_BYTES);
    let mut reader = receive_reply::Reader::with_length(length.unwrap_or_default());
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| QueueError::new(Reason::QueueUnreachable, with_causes(&*error)))?;
        if let Some(chunk) = frame.data_ref() {
            reader.push(chunk).ok_or_else(not_sqs)?;
        }
    }
    reader.finish().ok_or_else(not_sqs)
}

fn not_sqs() -> QueueError {
    QueueError::new(Reason::UnreadableReply, "the reply is not SQS's JSON")
}

impl Intercept for RawReply {
    fn name(&self) -> &'static str {
        "RawReply"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let is_receive = config.load::<Metadata>().is_some_and(|operation| operation.name() == "ReceiveMessage");
        if is_receive && context.response().status().is_success() {
            config.interceptor_state().store_put(SharedResponseDeserializer::new(Self));
        }
        Ok(())
    }
}

impl DeserializeResponse for RawReply {
    fn deserialize_streaming_with_config(
        &self,
        response: &mut HttpResponse,
        _: &ConfigBag,
    ) -> Option<Result<Output, OrchestratorError<Error>>> {
        let length = response.headers().get("content-length").and_then(|length| length.parse().ok());
        let body = response.take_body();
        let stored = UNREAD.try_with(|unread| unread.set(Some((body, length)))).map_err(OrchestratorError::other);
        Some(stored.map(|()| Output::erase(ReceiveMessageOutput::builder().build())))
    }
}
