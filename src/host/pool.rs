//! The workers that are free.

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::invocation::{Answer, Invocation};

pub type Job = (Invocation, oneshot::Sender<Answer>);

/// The right to give one job to one worker. Dropping it frees the worker again.
pub struct Seat(oneshot::Sender<Job>);

impl Seat {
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
    seats: Mutex<Vec<Seat>>,
    freed: Notify,
    /// Held by the first of those who wait.
    turn: tokio::sync::Mutex<()>,
}

impl Pool {
    pub fn offer(&self) -> oneshot::Receiver<Job> {
        let (seat, job) = oneshot::channel();
        let mut seats = self.seats.lock();
        seats.retain(|seat| !seat.0.is_closed());
        seats.push(Seat(seat));
        self.freed.notify_one();
        job
    }

    /// Never ahead of those who wait: work that has begun comes before new work.
    pub fn try_take(&self) -> Option<Seat> {
        self.turn.try_lock().ok().and_then(|_turn| self.pop())
    }

    pub async fn take(&self) -> Seat {
        let _turn = self.turn.lock().await;
        loop {
            match self.pop() {
                Some(seat) => return seat,
                None => self.freed.notified().await,
            }
        }
    }

    fn pop(&self) -> Option<Seat> {
        let mut seats = self.seats.lock();
        std::iter::from_fn(|| seats.pop()).find(|seat| !seat.0.is_closed())
    }
}
