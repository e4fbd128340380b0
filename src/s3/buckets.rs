//! [`Payloads`] in S3, read with a binding's identity.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{ClientOptions, Error, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::payloads::{Fault, Object, PayloadError, Payloads, unavailable};
use super::{Credentials, Place, open_bucket};
use crate::queue::pointer::Pointer;
use crate::queue::{Identity, QueueAddress};
use crate::report::{Problem, Reason};

/// A bucket that fails is opened again after this long, since it may have been made anew in another Region.
const REOPEN_AFTER: Duration = Duration::from_mins(1);

/// Setting up a client is costly, so the reads of one second share a failure to do so.
const RETRY_OPENING_AFTER: Duration = Duration::from_secs(1);

/// Each idle connection keeps its read buffer, so few are kept. S3 closes them after a few seconds.
const MOST_IDLE_CONNECTIONS: usize = 64;
const IDLE_CONNECTION: Duration = Duration::from_secs(4);

pub struct Buckets {
    identity: Identity,
    place: Place,
    /// The buckets by name. Each is opened at its first use.
    openings: HashMap<String, Mutex<Option<Opening>>>,
}

struct Opening {
    at: Instant,
    result: Result<Arc<AmazonS3>, Problem>,
}

impl Buckets {
    pub fn new(names: &[String], queue: &QueueAddress, identity: Identity) -> Self {
        let openings = names.iter().map(|name| (name.clone(), Mutex::default())).collect();
        Self { identity, place: Place { region: queue.region.clone(), emulator: queue.emulator() }, openings }
    }

    async fn client(&self, bucket: &str) -> Result<Arc<AmazonS3>, Problem> {
        let unlisted = || Fault::PayloadBucketNotListed.problem();
        let mut opening = self.openings.get(bucket).ok_or_else(unlisted)?.lock().await;
        match &*opening {
            Some(Opening { at, result }) if result.is_ok() || at.elapsed() < RETRY_OPENING_AFTER => result.clone(),
            _ => opening.insert(Opening { result: self.open_bucket(bucket).await, at: Instant::now() }).result.clone(),
        }
    }

    async fn open_bucket(&self, bucket: &str) -> Result<Arc<AmazonS3>, Problem> {
        let credentials = Credentials::new(&self.identity, &self.place.region).await;
        let options = ClientOptions::new()
            .with_timeout_disabled()
            .with_pool_max_idle_per_host(MOST_IDLE_CONNECTIONS)
            .with_pool_idle_timeout(IDLE_CONNECTION);
        let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let open = open_bucket(bucket, &self.place, credentials, options, no_retries).await;
        open.map(Arc::new).map_err(|error| unavailable(bucket, &error.root_cause().to_string()))
    }

    async fn close_if_old(&self, bucket: &str) {
        if let Some(opening) = self.openings.get(bucket) {
            opening.lock().await.take_if(|opening| opening.at.elapsed() > REOPEN_AFTER);
        }
    }
}

#[async_trait::async_trait]
impl Payloads for Buckets {
    async fn open(&self, Pointer { bucket, key, .. }: &Pointer) -> Result<Object, PayloadError> {
        let path = path_of(key).ok_or(PayloadError::Undeliverable(Fault::PayloadKeyUnusable))?;
        let error = match self.client(bucket).await.map_err(PayloadError::Unavailable)?.get(&path).await {
            Ok(found) => {
                let (size, bucket) = (found.meta.size as usize, bucket.clone());
                let chunks = found.into_stream().map_err(move |error| unavailable(&bucket, &cause(&error)));
                return Ok(Object { size, chunks: chunks.boxed() });
            }
            Err(error) => error,
        };
        let cause = cause(&error);
        // A missing bucket is a 404 too, but is no fault of the message's.
        let problem = match (error, cause.as_str()) {
            (_, "NoSuchKey") => return Err(PayloadError::Undeliverable(Fault::PayloadMissing)),
            (Error::PermissionDenied { .. } | Error::Unauthenticated { .. }, _) => {
                let remedy = "allow s3:GetObject and s3:ListBucket as `sqs-bridge iam-policy` prints them, and kms:Decrypt \
                              if it has a key of your own";
                Problem::new(Reason::S3AccessDenied, format!("the bucket {bucket} denies a read ({cause}); {remedy}"))
            }
            _ => {
                self.close_if_old(bucket).await;
                unavailable(bucket, &cause)
            }
        };
        Err(PayloadError::Unavailable(problem))
    }

    async fn delete(&self, bucket: &str, keys: &[String]) -> Result<(), Problem> {
        let paths: Vec<_> = keys.iter().filter_map(|key| path_of(key)).map(Ok).collect();
        let deleted = self.client(bucket).await?.delete_stream(stream::iter(paths).boxed()).try_collect::<Vec<_>>();
        deleted.await.map(drop).map_err(|error| Problem::new(Reason::PayloadDeleteFailed, cause(&error)))
    }
}

/// The path of a key. There is none if a request for it would name another object, or leave the bucket.
fn path_of(key: &str) -> Option<Path> {
    const LONGEST_KEY: usize = 1024;
    Path::parse(key).ok().filter(|path| path.as_ref() == key && (1..=LONGEST_KEY).contains(&key.len()))
}

/// S3's code, or else the innermost error. The whole text would quote the key, which is part of a message's body.
fn cause(error: &Error) -> String {
    let innermost = anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default();
    let code = innermost.split_once("<Code>").or_else(|| innermost.split_once("(code: "));
    code.and_then(|(_, rest)| rest.split(['<', ')']).next()).unwrap_or(&innermost).trim_end_matches([':', ' ']).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_as_it_is_or_not_at_all() {
        for key in ["a", "2027/01/a b+c%2F?#é.json", "%2e%2e/a", "..a"] {
            assert_eq!(path_of(key).unwrap().as_ref(), key);
        }
        for key in ["", "/a", "a/", "a//b", "../other/a", "a/./b", "a\nb", &"a".repeat(1025)] {
            assert_eq!(path_of(key), None, "{key:?}");
        }
    }
}
