//! An S3 bucket in memory, 30 ms away, that fails as it is told to.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use sqs_bridge::queue::pointer::Pointer;
use sqs_bridge::queue::{Attribute, Outgoing};
use sqs_bridge::report::{Problem, Reason};
use sqs_bridge::s3::payloads::{Fault, Object, PayloadError, Payloads, unavailable};
use tokio::time::sleep;

use crate::world::millis;

pub const BUCKET: &str = "payloads";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum S3Fault {
    Error,
    Denied,
    Silent,
    Slow(Duration),
    /// The object ends after its first half, with no error.
    CutShort,
    /// The object stops after its first half, and never ends.
    Stalls,
    Missing,
}

type Faults = Box<dyn FnMut(&str) -> Option<S3Fault> + Send>;

#[derive(Default)]
struct Shared {
    objects: HashMap<String, Bytes>,
    deleted: HashSet<String>,
    faults: Option<Faults>,
    reads: usize,
}

#[derive(Clone, Default)]
pub struct Bucket(Arc<Mutex<Shared>>);

/// A message that says that its payload has this size.
pub fn pointer(bucket: &str, key: &str, size: usize) -> Outgoing {
    let body = json!(["software.amazon.payloadoffloading.PayloadS3Pointer", {"s3BucketName": bucket, "s3Key": key}]);
    let mut message = Outgoing::new(body.to_string());
    let marker = Attribute { data_type: "Number".into(), ..Attribute::string(size.to_string()) };
    message.message_attributes.insert("ExtendedPayloadSize".into(), marker);
    message
}

impl Bucket {
    /// Stores a body under its first word, and gives the message that points to it.
    pub fn offload(&self, body: &str) -> Outgoing {
        let key = body.split(' ').next().unwrap();
        self.0.lock().objects.insert(key.into(), body.to_owned().into());
        pointer(BUCKET, key, body.len())
    }

    /// `faults` is given the key of each read, and an empty one for a delete.
    pub fn set_faults(&self, faults: impl FnMut(&str) -> Option<S3Fault> + Send + 'static) {
        self.0.lock().faults = Some(Box::new(faults));
    }

    pub fn deleted(&self) -> HashSet<String> {
        self.0.lock().deleted.clone()
    }

    pub fn reads(&self) -> usize {
        self.0.lock().reads
    }

    async fn travel(&self, key: &str) -> Result<Option<S3Fault>, Problem> {
        let fault = self.0.lock().faults.as_mut().and_then(|faults| faults(key));
        sleep(millis(30)).await;
        match fault {
            Some(S3Fault::Error) => return Err(unavailable(BUCKET, "SlowDown")),
            Some(S3Fault::Denied) => return Err(Problem::new(Reason::S3AccessDenied, "denied")),
            Some(S3Fault::Silent) => pending().await,
            Some(S3Fault::Slow(delay)) => sleep(delay).await,
            _ => {}
        }
        Ok(fault)
    }
}

#[async_trait::async_trait]
impl Payloads for Bucket {
    async fn open(&self, pointer: &Pointer) -> Result<Object, PayloadError> {
        assert_eq!(pointer.bucket, BUCKET, "a bucket that is not listed was read");
        self.0.lock().reads += 1;
        let fault = self.travel(&pointer.key).await.map_err(PayloadError::Unavailable)?;
        let found = self.0.lock().objects.get(&pointer.key).cloned().filter(|_| fault != Some(S3Fault::Missing));
        let mut first = found.ok_or(PayloadError::Undeliverable(Fault::PayloadMissing))?;
        let size = first.len();
        let second = first.split_off(size / 2);
        let rest = match fault {
            Some(S3Fault::CutShort) => stream::empty().boxed(),
            Some(S3Fault::Stalls) => stream::pending().boxed(),
            _ => stream::iter([second]).boxed(),
        };
        Ok(Object { size, chunks: stream::iter([first]).chain(rest).map(Ok).boxed() })
    }

    async fn delete(&self, _: &str, keys: &[String]) -> Result<(), Problem> {
        self.travel("").await?;
        let shared = &mut *self.0.lock();
        keys.iter().for_each(|key| drop(shared.objects.remove(key)));
        shared.deleted.extend(keys.iter().cloned());
        Ok(())
    }
}
