//! Where large payloads are kept, behind the [`Payloads`] trait.

use std::fmt;

use bytes::Bytes;
use futures::stream::BoxStream;

use crate::queue::pointer::Pointer;
use crate::report::{Problem, Reason};

/// The most keys in one delete.
pub const MAX_DELETES: usize = 1000;

/// Each method makes one attempt: deadlines and retries belong to the caller.
#[async_trait::async_trait]
pub trait Payloads: Send + Sync {
    async fn open(&self, pointer: &Pointer) -> Result<Object, PayloadError>;

    async fn delete(&self, bucket: &str, keys: &[String]) -> Result<(), Problem>;
}

pub struct Object {
    pub size: usize,
    pub chunks: BoxStream<'static, Result<Bytes, Problem>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PayloadError {
    /// Something is wrong with this one message.
    Undeliverable(Fault),
    /// Something is wrong with S3 or with the right to read it, which must cost the message no try.
    Unavailable(Problem),
}

impl PayloadError {
    pub fn problem(&self) -> Problem {
        match self {
            Self::Undeliverable(fault) => fault.problem(),
            Self::Unavailable(problem) => problem.clone(),
        }
    }
}

/// The name of each is its code in dead letters, logs and metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    PayloadBucketNotListed,
    PayloadKeyUnusable,
    PayloadMissing,
    PayloadDenied,
    PayloadTooLarge,
    PayloadNotText,
}

impl Fault {
    pub fn problem(self) -> Problem {
        let message = match self {
            Self::PayloadBucketNotListed => "is in a bucket that is not in s3Payloads.buckets; add it if you trust it",
            Self::PayloadKeyUnusable => {
                "has a key with an empty, . or .. segment or a control character; change the key"
            }
            Self::PayloadMissing => "is not in its bucket; check the bucket's lifecycle rules and its other readers",
            Self::PayloadDenied => "is denied while others in its bucket are not; check its KMS key and storage class",
            Self::PayloadTooLarge => "does not fit in a Lambda event of 6 MiB; use target.format Message",
            Self::PayloadNotText => "is not UTF-8, which a Lambda event needs; use target.format Message",
        };
        Problem::new(Reason::PayloadUndeliverable, format!("a message's payload {message}"))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub fn unavailable(bucket: &str, cause: &str) -> Problem {
    let message = format!("the bucket {bucket} is unavailable: {cause}; check its name and the network path to S3");
    Problem::new(Reason::S3Unavailable, message)
}
