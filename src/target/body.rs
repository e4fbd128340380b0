//! Reads the bodies of functions' replies, within memory that the whole process shares.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::Outcome;
use super::reply::{bad_reply, failing};

/// Lambda's limit on a function's response.
const MAX_REPLY_BYTES: usize = 6_291_556;

/// A reply up to this size is part of what any open call takes.
pub const SMALL_REPLY_BYTES: usize = 32 << 10;

/// A failure's body only explains it, and is not worth a long wait.
const ERROR_BODY_DEADLINE: Duration = Duration::from_millis(250);

/// Room for large replies: an eighth of the process's memory, and at least the largest one.
#[derive(Clone)]
pub struct ReplyMemory(Arc<Semaphore>);

impl ReplyMemory {
    pub fn new(memory_limit: usize) -> Self {
        Self(Arc::new(Semaphore::new((memory_limit / 8).max(MAX_REPLY_BYTES))))
    }

    /// `start` is what has been read of it. Gives the body, and the room that it takes until that is dropped.
    pub(super) async fn read(
        &self,
        start: &[u8],
        mut incoming: Incoming,
    ) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), Outcome> {
        let most_bytes = incoming.size_hint().upper().unwrap_or(u64::MAX).min(MAX_REPLY_BYTES as u64) as usize;
        let (mut body, mut room) = (start.to_vec(), None);
        while let Some(frame) = incoming.frame().await {
            let frame = frame.map_err(|error| failing(&format!("cut its reply short ({error}); see its logs")))?;
            let Some(data) = frame.data_ref() else { continue };
            if body.len() + data.len() > MAX_REPLY_BYTES {
                return Err(bad_reply("is larger than Lambda's 6 MiB; reply with batchItemFailures alone"));
            }
            if body.len() + data.len() > SMALL_REPLY_BYTES && room.is_none() {
                room = self.0.acquire_many(most_bytes as u32).await.ok();
                body.reserve_exact(most_bytes.saturating_sub(body.len()));
            }
            body.extend_from_slice(data);
        }
        Ok((body, room))
    }
}

/// The body of an unsuccessful reply, or nothing if it is large or slow.
pub async fn read_explanation(start: &[u8], incoming: Incoming) -> Vec<u8> {
    let body = timeout(ERROR_BODY_DEADLINE, Limited::new(incoming, SMALL_REPLY_BYTES).collect()).await;
    [start, &body.ok().and_then(Result::ok).unwrap_or_default().to_bytes()].concat()
}
