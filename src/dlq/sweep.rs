//! One pass over a dead-letter queue, with many receives and transfers open at once.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::kept::{FIRST_HIDDEN, Kept};
use super::transfer::{self, Transfer, persist};
use super::{Decision, Letter, Stay};
use crate::queue::{MAX_BATCH, Message, Operation, Queue, QueueAddress, Receipt, ReceiveRequest};
use crate::report::Problem;
use crate::scaling::RateLimit;

/// A sweep ends when this many letters stay. SQS hides about 120,000 at most.
pub const MAX_KEPT: usize = 100_000;

const MAX_OPEN: usize = 64;
const MAX_OPEN_BYTES: usize = 64 << 20;
const POLL: Duration = Duration::from_secs(1);

/// The queue counts as read through when it has shown no old letter for this long.
const QUIET: Duration = Duration::from_millis(1900);

#[derive(Debug, Default)]
pub struct Tally {
    pub seen: usize,
    pub chosen: usize,
    /// By the name of the destination.
    pub moved: BTreeMap<String, usize>,
    pub stayed: BTreeMap<Stay, usize>,
    /// Moved, but still in the dead-letter queue too.
    pub undeleted: usize,
    /// What ended the sweep early.
    pub problem: Option<Problem>,
}

pub struct Sweep<Q> {
    pub queue: Q,
    pub is_fifo: bool,
    /// The most letters to choose.
    pub limit: Option<usize>,
    /// The most letters to choose in a second.
    pub rate: Option<usize>,
    /// For letters whose destination does not exist.
    pub fallback: Option<QueueAddress>,
}

enum Done {
    Received(usize, Result<Vec<Message>, Problem>),
    Transferred(Transfer),
    Extended,
}

struct State {
    tally: Tally,
    kept: Kept,
    rate: Option<RateLimit>,
    /// FIFO groups in which a letter stays, so that no later one may move.
    stuck_groups: HashSet<Arc<str>>,
    asked_for: usize,
    useful_calls: usize,
    last_progress: Instant,
    is_read_through: bool,
}

impl<Q: Queue> Sweep<Q> {
    /// Once `stop` is cancelled, what is under way finishes, and nothing more starts.
    pub async fn run(&self, mut decide: impl FnMut(&Letter) -> Decision, stop: &CancellationToken) -> Tally {
        let now = Instant::now();
        let mut state = State {
            tally: Tally::default(),
            kept: Kept::new(now),
            rate: self.rate.map(|per_second| RateLimit::new(per_second, now)),
            stuck_groups: HashSet::new(),
            asked_for: 0,
            useful_calls: 1,
            last_progress: now,
            is_read_through: false,
        };
        let mut open = FuturesUnordered::<BoxFuture<'_, Done>>::new();
        loop {
            let now = Instant::now();
            let is_over = stop.is_cancelled() || state.is_over(self.limit);
            if is_over && open.is_empty() {
                break;
            }
            while open.len() < 2 * MAX_OPEN
                && let Some(changes) = state.kept.next_extensions(now)
            {
                open.push(self.hide(changes).map(|_| Done::Extended).boxed());
            }
            while !is_over
                && open.len() < state.useful_calls
                && let Some(count) = state.ask(self.limit, now)
            {
                let request =
                    ReceiveRequest { max_messages: count, wait: POLL, visibility: FIRST_HIDDEN, attempt_id: None };
                let receive = persist(Operation::Receive, move || {
                    let reply = self.queue.receive(request.clone());
                    async move { reply.await?.read().await }
                });
                open.push(receive.map(move |result| Done::Received(count, result)).boxed());
            }
            let wakeups = [state.kept.next_due(), state.rate.as_ref().and_then(RateLimit::grows_at)];
            let wakeup = wakeups.into_iter().flatten().filter(|time| *time > now).fold(now + POLL, Instant::min);
            let done = tokio::select! {
                Some(done) = open.next() => done,
                () = sleep_until(wakeup) => continue,
            };
            match done {
                Done::Received(asked, result) => {
                    let messages = state.received(asked, result, open.is_empty());
                    let moves = state.sort(messages, &mut decide, self.is_fifo, Instant::now());
                    if !moves.is_empty() {
                        open.push(
                            transfer::run(&self.queue, moves, self.fallback.as_ref()).map(Done::Transferred).boxed(),
                        );
                    }
                }
                Done::Transferred(transfer) => state.transferred(transfer, self.is_fifo, Instant::now()),
                Done::Extended => {}
            }
        }
        let unreleased = self.release(&state.kept.into_receipts()).await;
        Tally { problem: state.tally.problem.or(unreleased), ..state.tally }
    }

    async fn hide(&self, changes: Vec<(Receipt, Duration)>) -> Option<Problem> {
        let change = |changes| self.queue.change_visibility(changes);
        transfer::persist_entries(Operation::ChangeVisibility, &changes, change).await.err()
    }

    async fn release(&self, receipts: &[Receipt]) -> Option<Problem> {
        let show =
            |batch: &[Receipt]| self.hide(batch.iter().map(|receipt| (receipt.clone(), Duration::ZERO)).collect());
        let mut results = stream::iter(receipts.chunks(MAX_BATCH)).map(show).buffer_unordered(MAX_OPEN);
        while let Some(result) = results.next().await {
            if let Some(Problem { reason, message }) = result {
                return Some(Problem::new(
                    reason,
                    format!("the letters that stay are hidden for a while yet: {message}"),
                ));
            }
        }
        None
    }
}

impl State {
    fn is_over(&self, limit: Option<usize>) -> bool {
        let is_full = self.kept.len() >= MAX_KEPT || limit.is_some_and(|limit| self.tally.chosen >= limit);
        self.is_read_through || is_full || self.tally.problem.is_some()
    }

    /// Asks for no more than may be chosen, so that no letter waits while its visibility runs out.
    fn ask(&mut self, limit: Option<usize>, now: Instant) -> Option<usize> {
        let allowed = self.rate.as_mut().map_or(usize::MAX, |rate| rate.allowance(now));
        let left = limit.map_or(usize::MAX, |limit| limit.saturating_sub(self.tally.chosen));
        let count = allowed.min(left).saturating_sub(self.asked_for).min(MAX_BATCH);
        self.asked_for += count;
        (count > 0).then_some(count)
    }

    fn received(&mut self, asked: usize, result: Result<Vec<Message>, Problem>, is_last_open: bool) -> Vec<Message> {
        self.asked_for -= asked;
        let messages = result.unwrap_or_else(|problem| {
            self.tally.problem.get_or_insert(problem);
            Vec::new()
        });
        let bytes = messages.iter().map(Message::approximate_size).sum::<usize>();
        self.useful_calls = match messages.len() {
            0 => 1,
            _ => (self.useful_calls + 1).min(MAX_OPEN).min(MAX_OPEN_BYTES.div_ceil(bytes)),
        };
        self.is_read_through = is_last_open && messages.len() < asked && self.last_progress.elapsed() >= QUIET;
        messages
    }

    /// Gives the letters that are to move.
    fn sort(
        &mut self,
        messages: Vec<Message>,
        mut decide: impl FnMut(&Letter) -> Decision,
        is_fifo: bool,
        now: Instant,
    ) -> Vec<(Message, QueueAddress)> {
        let mut moves = Vec::<(Message, _)>::new();
        for message in messages {
            // One receive can hold a letter twice, and only its newer handle deletes it.
            if let Some((first, _)) = moves.iter_mut().find(|(first, _)| first.message_id == message.message_id) {
                first.receipt_handle = message.receipt_handle;
                continue;
            }
            if self.kept.has(&message) {
                self.kept.add(&message, now);
                continue;
            }
            let letter = Letter::read(message);
            let is_stuck = letter.message.group().is_some_and(|group| self.stuck_groups.contains(group));
            let decision = match decide(&letter) {
                Decision::Move(_) if is_stuck => Decision::Stay(Stay::BehindAnother),
                decision => decision,
            };
            self.tally.seen += 1;
            if decision != Decision::Stay(Stay::TooNew) {
                (self.last_progress, self.is_read_through) = (now, false);
            }
            if !matches!(decision, Decision::Stay(_)) {
                self.tally.chosen += 1;
                self.rate.iter_mut().for_each(|rate| rate.spend(1, now));
            }
            match decision {
                Decision::Stay(cause) => self.leave(&letter.message, cause, is_fifo, now),
                Decision::Read => self.kept.add(&letter.message, now),
                Decision::Move(destination) => moves.push((letter.message, destination)),
            }
        }
        moves
    }

    fn leave(&mut self, message: &Message, cause: Stay, is_fifo: bool, now: Instant) {
        *self.tally.stayed.entry(cause).or_default() += 1;
        self.stuck_groups.extend(message.group().filter(|_| is_fifo && cause != Stay::OtherQueue).map(Into::into));
        self.kept.add(message, now);
    }

    fn transferred(&mut self, transfer: Transfer, is_fifo: bool, now: Instant) {
        self.last_progress = now;
        transfer.sent.into_iter().for_each(|destination| *self.tally.moved.entry(destination).or_default() += 1);
        transfer.unsent.iter().for_each(|letter| self.leave(letter, Stay::SendFailed, is_fifo, now));
        transfer.homeless.iter().for_each(|letter| self.leave(letter, Stay::NoDestination, is_fifo, now));
        transfer.undeleted.iter().for_each(|letter| self.kept.add(letter, now));
        self.tally.undeleted += transfer.undeleted.len();
        self.tally.problem = self.tally.problem.take().or(transfer.problem);
    }
}
