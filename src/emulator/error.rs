//! SQS's errors, under both of their names.

use std::fmt::Display;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct SqsError {
    /// The name in the JSON protocol.
    pub kind: &'static str,
    pub message: String,
}

impl SqsError {
    pub fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn invalid(parameter: &str, value: impl Display, reason: &str) -> Self {
        let message = format!("Value {value} for parameter {parameter} is invalid. Reason: {reason}.");
        Self::new("InvalidParameterValueException", message)
    }

    pub fn missing(parameter: &str) -> Self {
        Self::new("MissingRequiredParameterException", format!("The request must contain the parameter {parameter}."))
    }

    /// The name from the older query protocol, which the SDKs still report as the error's code.
    pub fn code(&self) -> String {
        match self.kind {
            "InvalidParameterValueException" => "InvalidParameterValue".into(),
            "MissingRequiredParameterException" => "MissingParameter".into(),
            "QueueDoesNotExist" => "AWS.SimpleQueueService.NonExistentQueue".into(),
            "QueueNameExists" => "QueueAlreadyExists".into(),
            kind if kind.contains("Batch") || kind == "UnsupportedOperation" => {
                format!("AWS.SimpleQueueService.{kind}")
            }
            kind => kind.into(),
        }
    }
}

/// The value, if it is from `least` to `most`.
pub fn in_range(parameter: &str, value: i64, least: u64, most: u64) -> Result<u64, SqsError> {
    let checked = u64::try_from(value).ok().filter(|value| (least..=most).contains(value));
    checked
        .ok_or_else(|| SqsError::invalid(parameter, value, &format!("Must be between {least} and {most}, if provided")))
}
