//! `spec.queue` and `spec.auth`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{HTTP_URL, OBJECT_NAME};

/// An SQS queue.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.url) != has(self.arn)", "message": "set exactly one of url and arn"},
]))]
pub struct QueueRef {
    /// The queue's URL, such as https://sqs.eu-west-1.amazonaws.com/111122223333/orders. A URL on a
    /// VPC endpoint or an emulator is called at that host.
    #[schemars(regex(pattern = r"^https?://[^/@?#\s]+(/[^/?#\s]+)+/[-_a-zA-Z0-9]+(\.fifo)?/?$"), length(max = 1024))]
    pub url: Option<String>,
    /// The queue's ARN, such as arn:aws:sqs:eu-west-1:111122223333:orders.
    #[schemars(regex(pattern = r"^arn:aws[-a-z]*:sqs:[-a-z0-9]+:[0-9]+:[-_a-zA-Z0-9]+(\.fifo)?$"), length(max = 256))]
    pub arn: Option<String>,
    /// The AWS Region, for a url that does not show one. Such a url defaults to us-east-1.
    #[schemars(regex(pattern = r"^[-a-z0-9]+$"), length(max = 63))]
    pub region: Option<String>,
    /// Where to send SQS calls instead, such as http://localstack:4566. Never used for STS.
    #[schemars(regex(pattern = HTTP_URL), length(max = 1024))]
    pub endpoint: Option<String>,
}

/// An AWS identity.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// An existing ServiceAccount for the pods, in place of the one made for the binding.
    #[schemars(regex(pattern = OBJECT_NAME), length(max = 253))]
    pub service_account_name: Option<String>,
    /// A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, optionally, AWS_SESSION_TOKEN.
    /// Changed keys are used without a restart.
    pub secret_ref: Option<SecretRef>,
    /// A role to assume with the identity above, such as one in the queue's account.
    pub assume_role: Option<AssumeRole>,
}

/// A Secret in the binding's namespace.
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(regex(pattern = OBJECT_NAME), length(max = 253))]
    pub name: String,
}

/// An IAM role.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AssumeRole {
    /// The role's ARN.
    #[schemars(regex(pattern = r"^arn:aws[-a-z]*:iam::[0-9]+:role/.+$"), length(max = 2048))]
    pub arn: String,
    /// The external id that the role's trust policy asks for.
    #[schemars(length(max = 1224))]
    pub external_id: Option<String>,
}

impl QueueRef {
    /// A URL or an ARN, as given on the command line.
    pub fn of(address: &str) -> Self {
        let (text, is_arn) = (Some(address.to_owned()), address.starts_with("arn:"));
        if is_arn { Self { arn: text, ..Self::default() } } else { Self { url: text, ..Self::default() } }
    }
}
