//! A dead letter, and what it tells of itself, whoever left it.

use serde::Serialize;

use crate::queue::failure::Failure;
use crate::queue::{Message, sns};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Origin {
    Bridge,
    Sqs,
    Lambda,
    Sns,
    /// The sender left no sign of itself, as SNS with raw delivery does not.
    Unknown,
}

pub struct Letter {
    pub message: Message,
    pub origin: Origin,
    /// Fields that the origin does not give are empty.
    pub failure: Failure,
}

impl Letter {
    pub fn read(message: Message) -> Self {
        let text = |name| message.message_attributes.get(name).and_then(|attribute| attribute.string_value.clone());
        let coded = |code: &str| Failure { code: code.into(), ..Failure::default() };
        let is_envelope = || sns::unwrap(&message).is_some();
        // SQS's word comes first: an attribute may be left from an earlier round, or set by any sender.
        let (origin, failure) = if let Some(arn) = message.attributes.get("DeadLetterQueueSourceArn") {
            (Origin::Sqs, Failure { source_arn: arn.clone(), ..coded("MaxReceiveCount") })
        } else if let Some(failure) = Failure::of(&message) {
            (Origin::Bridge, failure)
        } else if let (Some(code), Some(request_id)) = (text("ErrorCode"), text("RequestID")) {
            let failure = Failure { request_id, message: text("ErrorMessage").unwrap_or_default(), ..coded(&code) };
            (if is_envelope() { Origin::Sns } else { Origin::Lambda }, failure)
        } else if is_envelope() {
            (Origin::Sns, coded("Undeliverable"))
        } else {
            (Origin::Unknown, coded("Unknown"))
        };
        Self { message, origin, failure }
    }

    /// SQS keeps a message's id when it moves one. A letter that we sent has a new id, and names the old one.
    pub fn ids(&self) -> [&str; 2] {
        [&self.message.message_id, &self.failure.message_id]
    }

    pub fn source_arn(&self) -> Option<&str> {
        Some(&*self.failure.source_arn).filter(|arn| !arn.is_empty())
    }
}
