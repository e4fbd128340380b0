//! Reads SQS's clock off a reply.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use aws_sdk_sqs::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::BoxError;

#[derive(Clone, Debug, Default)]
pub struct DateHeader(Arc<OnceLock<SystemTime>>);

impl DateHeader {
    /// The header has whole seconds, so within that second the local clock is the better guess.
    pub fn correct(&self, local: SystemTime) -> SystemTime {
        self.0.get().map_or(local, |date| local.clamp(*date, *date + Duration::from_secs(1)))
    }
}

impl Intercept for DateHeader {
    fn name(&self) -> &'static str {
        "DateHeader"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let date = context.response().headers().get("date").and_then(|date| httpdate::parse_http_date(date).ok());
        date.map(|date| self.0.set(date));
        Ok(())
    }
}
