//! Sorts SQS's errors into reasons, and says what to do about each.

use std::error::Error;

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};

use super::credentials;
use crate::report::with_causes;
use crate::report::{Problem, Reason};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Operation {
    Describe,
    Receive,
    Delete,
    ChangeVisibility,
    Send,
}

impl Operation {
    pub const ALL: [Self; 5] = [Self::Describe, Self::Receive, Self::Delete, Self::ChangeVisibility, Self::Send];

    /// The IAM action, which covers the batch form too.
    pub fn action(self) -> &'static str {
        match self {
            Self::Describe => "GetQueueAttributes",
            Self::Receive => "ReceiveMessage",
            Self::Delete => "DeleteMessage",
            Self::Send => "SendMessage",
            Self::ChangeVisibility => "ChangeMessageVisibility",
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct QueueError {
    pub reason: Reason,
    pub detail: String,
}

impl QueueError {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    /// SQS has two names for most errors, such as `KmsDisabled` and `KMS.DisabledException`.
    pub fn of_code(code: &str, message: &str) -> Self {
        let has = |names: &[&str]| names.iter().any(|name| code.contains(name));
        let reason = match () {
            () if has(&["Throttl", "OverLimit"]) => Reason::Throttled,
            () if has(&["Kms", "KMS"]) => Reason::KmsError,
            () if has(&["AccessDenied"]) => Reason::AccessDenied,
            () if has(&["QueueDoesNotExist", "NonExistentQueue"]) => Reason::QueueNotFound,
            () if has(&["ExpiredToken"]) => Reason::CredentialsExpired,
            () if has(&["InvalidClientTokenId", "UnrecognizedClient", "Signature", "InvalidSecurity"]) => {
                // These messages can quote the signed request, session token included.
                return Self::new(Reason::CredentialsRejected, code);
            }
            () => Reason::QueueError,
        };
        Self::new(reason, format!("{code}: {message}"))
    }

    /// Whether a single occurrence is part of normal life.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.reason,
            Reason::Throttled | Reason::QueueUnreachable | Reason::QueueError | Reason::UnreadableReply
        )
    }

    pub fn problem(&self, operation: Operation) -> Problem {
        let action = operation.action();
        let remedy = match self.reason {
            Reason::AccessDenied => &format!("allow sqs:{action} on the queue"),
            Reason::NoCredentials if let Some(sentence) = credentials::explanation(&self.detail) => {
                return Problem::new(self.reason, sentence);
            }
            Reason::NoCredentials => {
                "give the ServiceAccount an IAM role or set auth.secretRef, and check auth.assumeRole"
            }
            Reason::CredentialsExpired => "renew the AWS credentials",
            Reason::CredentialsRejected => "check the AWS keys, the queue's Region and the node's clock",
            Reason::QueueNotFound => "create the queue, or correct its address",
            Reason::KmsError => {
                "check that the queue's KMS key is enabled, and allow kms:Decrypt (to send, also kms:GenerateDataKey) on it"
            }
            Reason::Throttled if self.detail.to_lowercase().starts_with("kms") => {
                "KMS is throttling SQS; raise the queue's KmsDataKeyReusePeriodSeconds, or the KMS quota"
            }
            Reason::Throttled => "lower the load on the queue, or raise its quota",
            Reason::UnreadableReply => "its messages come back later; check that the queue's address points at SQS",
            Reason::QueueUnreachable => "check the network path and the queue's address",
            _ => "if it lasts, check that the queue's address points at SQS",
        };
        // The remedy comes first: the detail may be long enough to be cut.
        Problem::new(self.reason, format!("{action} failed; {remedy}. Cause: {}", self.detail))
    }
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E>> for QueueError {
    fn from(error: SdkError<E>) -> Self {
        if let Some(code) = error.code() {
            return Self::of_code(code, error.message().unwrap_or_default());
        }
        match &error {
            SdkError::ServiceError(reply) => {
                Self::new(Reason::QueueError, format!("HTTP status {} with no SQS reply", reply.raw().status()))
            }
            SdkError::DispatchFailure(_) if is_about_credentials(&error) => {
                Self::new(Reason::NoCredentials, with_causes(&error))
            }
            _ => Self::new(Reason::QueueUnreachable, with_causes(&error)),
        }
    }
}

/// The SDK's identity cache passes failures on as text, so there is no type to look for.
fn is_about_credentials(error: &(dyn Error + 'static)) -> bool {
    let text = with_causes(error);
    credentials::explanation(&text).is_some() || text.contains("credential") || text.contains("identity")
}
