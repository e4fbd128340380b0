//! Reads, streams and deletes payloads, each with its deadline.

use std::panic::resume_unwind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::fetches::room_for;
use super::{Delete, Fetch, Fetched};
use crate::api::spec::Format;
use crate::poller::memory::Account;
use crate::queue::pointer::Pointer;
use crate::queue::{Body, body_digest};
use crate::report::Problem;
use crate::s3::payloads::PayloadError::{Unavailable, Undeliverable};
use crate::s3::payloads::{Fault, Object, PayloadError, Payloads, unavailable};
use crate::settings::TargetSettings;
use crate::target::{Call, MAX_EVENT_BYTES, Outcome, PayloadState};

/// The deadline for S3's answer, and for each silence after that.
const DEADLINE: Duration = Duration::from_secs(10);

/// The deadline for the whole of a payload that is read into memory.
const READ_DEADLINE: Duration = Duration::from_mins(1);

/// Encoding a MiB takes milliseconds, so a payload of this size is encoded off the thread that runs the calls.
const LARGE_BYTES: usize = 128 << 10;

pub async fn fetch(
    payloads: &dyn Payloads,
    memory: &Account,
    Fetch { pointer, room, .. }: &Fetch,
) -> Result<Fetched, PayloadError> {
    let Object { size, mut chunks } = open(payloads, pointer, DEADLINE).await?;
    if size > MAX_EVENT_BYTES {
        return Ok(Fetched::Unfit { fault: Fault::PayloadTooLarge, size });
    }
    if size > *room {
        return Ok(Fetched::NeedsRoom(room_for(size)));
    }
    let mut bytes = Vec::with_capacity(size);
    let read = async {
        while let Some(chunk) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(())
    };
    within(READ_DEADLINE, &pointer.bucket, read).await.flatten().map_err(Unavailable)?;
    if size < LARGE_BYTES {
        return Ok(encode(bytes, *room));
    }
    let (_turn, room) = (memory.turn_to_encode().await, *room);
    Ok(spawn_blocking(move || encode(bytes, room)).await.unwrap_or_else(|error| resume_unwind(error.into_panic())))
}

fn encode(bytes: Vec<u8>, room: usize) -> Fetched {
    let size = bytes.len();
    let Ok(text) = String::from_utf8(bytes) else { return Fetched::Unfit { fault: Fault::PayloadNotText, size } };
    match Body::json_length(&text) {
        length if length > MAX_EVENT_BYTES => Fetched::Unfit { fault: Fault::PayloadTooLarge, size },
        length if length > room => Fetched::NeedsRoom(length),
        length => Fetched::Text { digest: body_digest(&text), body: Body::of_large(text, length), size },
    }
}

/// Makes a call by `post`, with its payload streamed if need be. What goes wrong in S3 is never blamed on the function.
pub async fn call(
    payloads: &dyn Payloads,
    call: &Call,
    target: &TargetSettings,
    post: impl Future<Output = Outcome>,
) -> Outcome {
    let pointer = match call.records.first().and_then(|record| record.payload.as_deref()) {
        Some(payload) if payload.state == PayloadState::Streamed => &payload.pointer,
        Some(payload) if let PayloadState::Undeliverable(fault) = payload.state => {
            return Outcome::NoPayload(Undeliverable(fault));
        }
        _ => return post.await,
    };
    // The format was edited while the message was in an earlier call.
    if target.format != Format::Message {
        return Outcome::NoPayload(Undeliverable(Fault::PayloadTooLarge));
    }
    let object = match open(payloads, pointer, DEADLINE.min(target.timeout / 2)).await {
        Ok(object) => object,
        Err(error) => return Outcome::NoPayload(error),
    };
    let failure = Arc::new(OnceLock::new());
    let noted = failure.clone();
    let chunks = object.chunks.inspect_err(move |problem| drop(noted.set(problem.clone()))).boxed();
    *call.stream.lock() = Some(Object { chunks, ..object });
    let outcome = post.await;
    failure.get().map_or(outcome, |problem| Outcome::NoPayload(Unavailable(problem.clone())))
}

pub async fn delete(payloads: &dyn Payloads, Delete { bucket, keys }: &Delete) -> Result<(), Problem> {
    within(DEADLINE, bucket, payloads.delete(bucket, keys)).await.flatten()
}

/// The object's chunks give an error after a silence of `deadline`, and if they do not add up to its size.
async fn open(payloads: &dyn Payloads, pointer: &Pointer, deadline: Duration) -> Result<Object, PayloadError> {
    let Object { size, chunks } =
        within(deadline, &pointer.bucket, payloads.open(pointer)).await.map_err(Unavailable)??;
    let start = (chunks, pointer.bucket.clone(), size);
    let chunks = stream::try_unfold(start, move |(mut chunks, bucket, left)| async move {
        match within(deadline, &bucket, chunks.try_next()).await?? {
            Some(chunk) if let Some(left) = left.checked_sub(chunk.len()) => Ok(Some((chunk, (chunks, bucket, left)))),
            None if left == 0 => Ok(None),
            _ => Err(unavailable(&bucket, "an object did not have the length that was announced")),
        }
    });
    Ok(Object { size, chunks: chunks.boxed() })
}

async fn within<T>(deadline: Duration, bucket: &str, call: impl Future<Output = T>) -> Result<T, Problem> {
    let silent = |_| unavailable(bucket, &format!("no reply within {}", humantime::format_duration(deadline)));
    timeout(deadline, call).await.map_err(silent)
}
