//! Takes a successful `ReceiveMessage` reply from the SDK before it parses it.
//!
//! The SDK would unescape every body, only for us to escape it again into the event. It still
//! signs the call, picks the endpoint and parses errors.

use std::cell::Cell;

use aws_sdk_sqs::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::BoxError;
use aws_sdk_sqs::operation::receive_message::ReceiveMessageOutput;
use aws_smithy_runtime_api::client::interceptors::context::{Error, Output};
use aws_smithy_runtime_api::client::orchestrator::{HttpResponse, Metadata, OrchestratorError};
use aws_smithy_runtime_api::client::ser_de::{DeserializeResponse, SharedResponseDeserializer};

use super::{Message, QueueError, receive_reply};
use crate::api::Reason;

tokio::task_local! {
    /// The SDK's output type cannot carry our messages, so they go round it.
    static PARSED: Cell<Option<Vec<Message>>>;
}

#[derive(Debug)]
pub struct RawReply;

impl RawReply {
    pub async fn messages<E>(
        receive: impl Future<Output = Result<ReceiveMessageOutput, E>>,
    ) -> Result<Vec<Message>, QueueError>
    where
        QueueError: From<E>,
    {
        let call = async {
            receive.await?;
            PARSED.with(Cell::take).ok_or_else(|| QueueError::new(Reason::QueueError, "the reply is not SQS's JSON"))
        };
        PARSED.scope(Cell::new(None), call).await
    }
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
    fn deserialize_nonstreaming_with_config(
        &self,
        response: &HttpResponse,
        _: &ConfigBag,
    ) -> Result<Output, OrchestratorError<Error>> {
        let messages = receive_reply::parse(response.body().bytes().unwrap_or_default());
        PARSED.try_with(|parsed| parsed.set(messages)).map_err(OrchestratorError::other)?;
        Ok(Output::erase(ReceiveMessageOutput::builder().build()))
    }
}
