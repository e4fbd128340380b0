//! Takes a successful `ReceiveMessage` reply from the SDK unparsed.
//!
//! The SDK would unescape every body, only for us to escape it again into the event. It still
//! signs the call, picks the endpoint and parses errors.

use aws_sdk_sqs::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::BoxError;
use aws_sdk_sqs::operation::receive_message::ReceiveMessageOutput;
use aws_sdk_sqs::types;
use aws_smithy_runtime_api::client::interceptors::context::{Error, Output};
use aws_smithy_runtime_api::client::orchestrator::{HttpResponse, Metadata, OrchestratorError};
use aws_smithy_runtime_api::client::ser_de::{DeserializeResponse, SharedResponseDeserializer};
use serde::Deserialize;

use super::{Message, QueueError};
use crate::api::Reason;

#[derive(Debug)]
pub struct RawReply;

impl RawReply {
    pub fn messages(output: &ReceiveMessageOutput) -> Result<Vec<Message>, QueueError> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(rename = "Messages")]
            messages: Option<Vec<Message>>,
        }
        let json = output.messages().first().and_then(types::Message::body).unwrap_or_default();
        // The parser's own message could quote a body.
        let reply: Reply = serde_json::from_str(json).map_err(|error| {
            QueueError::new(Reason::QueueError, format!("the reply is not SQS's JSON, at byte {}", error.column()))
        })?;
        Ok(reply.messages.unwrap_or_default())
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
    /// The output must have the SDK's type, so the whole reply travels as the body of one message.
    fn deserialize_nonstreaming_with_config(
        &self,
        response: &HttpResponse,
        _: &ConfigBag,
    ) -> Result<Output, OrchestratorError<Error>> {
        let json = str::from_utf8(response.body().bytes().unwrap_or_default()).map_err(OrchestratorError::other)?;
        let carrier = types::Message::builder().body(json).build();
        Ok(Output::erase(ReceiveMessageOutput::builder().messages(carrier).build()))
    }
}
