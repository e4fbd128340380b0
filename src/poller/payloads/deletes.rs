//! Deletes the objects of messages that are processed and gone. An object that is left behind only costs storage.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::backoff::{Backoff, Curve};
use crate::poller::problem::RecentProblem;
use crate::queue::pointer::Pointer;
use crate::report::{Problem, Reason};
use crate::s3::payloads::MAX_DELETES;
use crate::telemetry::BindingMetrics;

const MOST_QUEUED: usize = 10_000;
const MAX_TRIES: u32 = 5;
const PAUSES: Curve = Curve { first: Duration::from_millis(100), factor: 4, most: Duration::from_secs(10) };

#[derive(Clone)]
pub struct Delete {
    pub bucket: String,
    pub keys: Vec<String>,
}

pub struct Deletes {
    metrics: BindingMetrics,
    queue: VecDeque<Pointer>,
    /// The one call that is open, or that waits for another try.
    current: Option<Delete>,
    is_open: bool,
    backoff: Backoff,
    problem: RecentProblem,
}

impl Deletes {
    pub fn new(metrics: BindingMetrics, rng: &mut Rng) -> Self {
        let (queue, current, is_open, problem) = Default::default();
        Self { metrics, queue, current, is_open, backoff: Backoff::new(PAUSES, rng), problem }
    }

    pub fn push(&mut self, pointer: Pointer) {
        if self.queue.len() < MOST_QUEUED {
            self.queue.push_back(pointer);
        } else {
            self.metrics.count_payloads("Left", 1);
        }
    }

    pub fn next(&mut self, now: Instant) -> Option<Delete> {
        if self.is_open || !self.backoff.allows(now) {
            return None;
        }
        if self.current.is_none() {
            let (bucket, mut keys) = (self.queue.front()?.bucket.clone(), Vec::new());
            self.queue.retain_mut(|pointer| {
                let joins = pointer.bucket == bucket && keys.len() < MAX_DELETES;
                keys.extend(joins.then(|| std::mem::take(&mut pointer.key)));
                !joins
            });
            self.current = Some(Delete { bucket, keys });
        }
        self.is_open = true;
        self.current.clone()
    }

    pub fn ended(&mut self, result: Result<(), Problem>, now: Instant) {
        self.is_open = false;
        if result.is_err() {
            self.metrics.count_s3_error(Reason::PayloadDeleteFailed);
            self.backoff.step(now);
        }
        let is_over = result.is_ok() || self.backoff.steps() >= MAX_TRIES;
        let Some(Delete { bucket, keys }) = self.current.take_if(|_| is_over) else { return };
        self.backoff.reset();
        self.metrics.count_payloads(if result.is_ok() { "Deleted" } else { "Left" }, keys.len());
        if let Err(cause) = result {
            let message = format!(
                "payloads of processed messages are left in the bucket {bucket} ({cause}); allow s3:DeleteObject, and \
                 give the bucket a lifecycle rule"
            );
            self.problem.set(Problem::new(Reason::PayloadDeleteFailed, message), now);
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.queue.is_empty() && self.current.is_none()
    }

    pub fn problem(&mut self, now: Instant) -> Option<Problem> {
        self.problem.get(now).cloned()
    }

    pub fn wakeup(&self) -> Option<Instant> {
        self.backoff.ends()
    }
}
