//! The workers that are free.

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::invocation::{Answer, Invocation};

pub type Job = (Invocation, oneshot::Sender<Answer>);

/// The right to give one job to one worker. Dropping it frees the worker again.
pub struct WorkerPermit(oneshot::Sender<Job>);

impl WorkerPermit {
    pub async fn invoke(self, invocation: Invocation) -> Answer {
        let (reply, answer) = oneshot::channel();
        // A worker that ends before its handler has the job drops `reply`.
        drop(self.0.send((invocation, reply)));
        answer.await.unwrap_or(Answer::Busy)
    }
}

#[derive(Default)]
pub struct Pool {
    /// The last is the warmest.
    permits: Mutex<Vec<WorkerPermit>>,
    freed: Notify,
    /// The first of those who wait for a worker holds this lock.
    turn: tokio::sync::Mutex<()>,
}

impl Pool {
    pub fn offer(&self) -> oneshot::Receiver<Job> {
        let (permit, job) = oneshot::channel();
        let mut permits = self.permits.lock();
        permits.retain(|permit| !permit.0.is_closed());
        permits.push(WorkerPermit(permit));
        self.freed.notify_one();
        job
    }

    /// Takes a free worker, unless others are waiting: work that has begun comes before new work.
    pub fn try_take(&self) -> Option<WorkerPermit> {
        self.turn.try_lock().ok().and_then(|_turn| self.pop())
    }

    pub async fn take(&self) -> WorkerPermit {
        let _turn = self.turn.lock().await;
        loop {
            match self.pop() {
                Some(permit) => return permit,
                None => self.freed.notified().await,
            }
        }
    }

    fn pop(&self) -> Option<WorkerPermit> {
        let mut permits = self.permits.lock();
        std::iter::from_fn(|| permits.pop()).find(|permit| !permit.0.is_closed())
    }
}
