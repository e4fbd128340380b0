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
use super::transfer::{self, Transfer, with_retries};
use super::{Decision, Letter, Stay};
use crate::poller::{Change, Demand, Receiver, Usage};
use crate::queue::{
    CALL_DEADLINE, EntryResult, MAX_BATCH, Message, Operation, Queue, QueueAddress, Receipt, ReceiveRequest, within,
};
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
    /// How many letters were moved, by the name of their destination.
    pub moved: BTreeMap<String, usize>,
    pub stayed: BTreeMap<Stay, usize>,
    /// How many letters were moved, but are still in the dead-letter queue too.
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
    /// The queue that takes the letters whose destination does not exist.
    pub fallback: Option<QueueAddress>,
}

enum Done {
    Received(ReceiveRequest, Result<Vec<Message>, Problem>),
    Transferred(Transfer),
    Extended(Vec<Change>, Vec<EntryResult>),
}

struct State {
    is_fifo: bool,
    tally: Tally,
    kept: Kept,
    rate: Option<RateLimit>,
    /// FIFO groups in which a letter stays, so that no later one may move.
    stuck_groups: HashSet<Arc<str>>,
    receiver: Receiver,
    /// What the open transfers hold.
    moving_bytes: usize,
    last_progress: Instant,
    is_read_through: bool,
}

impl<Q: Queue> Sweep<Q> {
    /// Once `stop` is cancelled, what is under way finishes, and nothing more starts.
    pub async fn run(&self, mut decide: impl FnMut(&Letter) -> Decision, stop: &CancellationToken) -> Tally {
        let now = Instant::now();
        let mut state = State {
            is_fifo: self.is_fifo,
            tally: Tally::default(),
            kept: Kept::new(now),
            rate: self.rate.map(|per_second| RateLimit::new(per_second, now)),
            stuck_groups: HashSet::new(),
            receiver: Receiver::new(self.is_fifo, 1, &mut fastrand::Rng::new()),
            moving_bytes: 0,
            last_progress: now,
            is_read_through: false,
        };
        // Each gives when its letters were asked for or its call began, and the bytes that it was moving.
        let mut open = FuturesUnordered::<BoxFuture<'_, (Instant, usize, Done)>>::new();
        loop {
            let now = Instant::now();
            let is_over = stop.is_cancelled() || state.is_over(self.limit);
            if is_over && open.is_empty() {
                break;
            }
            while open.len() < 2 * MAX_OPEN
                && let Some(changes) = state.kept.next_extensions(now)
            {
                open.push(self.extend(changes).map(move |done| (now, 0, done)).boxed());
            }
            while !is_over && let Some(request) = state.next_receive(self.limit, open.len(), now) {
                open.push(self.receive(request).map(move |done| (now, 0, done)).boxed());
            }
            let wakeups = state.kept.wakeups().chain(state.rate.as_ref().and_then(RateLimit::grows_at));
            let wakeup = wakeups.filter(|time| *time > now).fold(now + POLL, Instant::min);
            let (asked, bytes, done) = tokio::select! {
                Some(finished) = open.next() => finished,
                () = sleep_until(wakeup) => continue,
            };
            let now = Instant::now();
            state.moving_bytes -= bytes;
            match done {
                Done::Received(request, result) => {
                    let messages = state.received(&request, result, open.is_empty(), now - asked);
                    let moves = state.sort(messages, &mut decide, asked, now);
                    if !moves.is_empty() {
                        let bytes = moves.iter().map(|(message, _)| message.approximate_size()).sum();
                        state.moving_bytes += bytes;
                        let transfer = transfer::run(&self.queue, moves, self.fallback.as_ref());
                        open.push(transfer.map(move |transfer| (asked, bytes, Done::Transferred(transfer))).boxed());
                    }
                }
                Done::Transferred(transfer) => state.transferred(transfer, asked, now),
                Done::Extended(changes, results) => state.kept.extended(&changes, &results, asked, now),
            }
        }
        let unreleased = self.release(&state.kept.into_receipts()).await;
        Tally { problem: state.tally.problem.or(unreleased), ..state.tally }
    }

    async fn receive(&self, request: ReceiveRequest) -> Done {
        let receive = || async { self.queue.receive(request.clone()).await?.read().await };
        let result = with_retries(Operation::Receive, receive).await;
        Done::Received(request, result)
    }

    /// The heartbeats plan another try for each entry that has no result.
    async fn extend(&self, changes: Vec<Change>) -> Done {
        let entries = changes.iter().map(|change| (change.receipt.clone(), change.timeout)).collect();
        let results = within(CALL_DEADLINE, self.queue.change_visibility(entries)).await;
        Done::Extended(changes, results.unwrap_or_default())
    }

    async fn hide(&self, changes: Vec<(Receipt, Duration)>) -> Option<Problem> {
        let change = |changes| self.queue.change_visibility(changes);
        transfer::with_entry_retries(Operation::ChangeVisibility, &changes, change).await.err()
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
    fn next_receive(&mut self, limit: Option<usize>, open_calls: usize, now: Instant) -> Option<ReceiveRequest> {
        let allowed = self.rate.as_mut().map_or(usize::MAX, |rate| rate.allowance(now));
        let left = limit.map_or(usize::MAX, |limit| limit.saturating_sub(self.tally.chosen));
        let most = allowed.min(left).min(MAX_OPEN * MAX_BATCH);
        if open_calls >= MAX_OPEN {
            return None;
        }
        let free = Usage { message_bytes: MAX_OPEN_BYTES.saturating_sub(self.moving_bytes), calls: 1, failed_bytes: 0 };
        let free = (open_calls > 0).then_some(free);
        let request = self.receiver.next(Demand { wanted: most, most }, free, FIRST_HIDDEN, now)?;
        Some(ReceiveRequest { wait: POLL, ..request })
    }

    fn received(
        &mut self,
        request: &ReceiveRequest,
        result: Result<Vec<Message>, Problem>,
        is_last_open: bool,
        took: Duration,
    ) -> Vec<Message> {
        let messages = result.unwrap_or_else(|problem| {
            self.tally.problem.get_or_insert(problem);
            Vec::new()
        });
        self.receiver.received(request, &messages, took);
        let is_short = messages.len() < request.max_messages;
        self.is_read_through = is_last_open && is_short && self.last_progress.elapsed() >= QUIET;
        messages
    }

    /// Gives the letters that are to move.
    fn sort(
        &mut self,
        messages: Vec<Message>,
        mut decide: impl FnMut(&Letter) -> Decision,
        asked: Instant,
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
                self.kept.add(&message, asked, now);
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
                Decision::Stay(cause) => self.leave(&letter.message, cause, asked, now),
                Decision::Read => self.kept.add(&letter.message, asked, now),
                Decision::Move(destination) => moves.push((letter.message, destination)),
            }
        }
        moves
    }

    fn leave(&mut self, message: &Message, cause: Stay, asked: Instant, now: Instant) {
        *self.tally.stayed.entry(cause).or_default() += 1;
        self.stuck_groups.extend(message.group().filter(|_| self.is_fifo && cause != Stay::OtherQueue).map(Into::into));
        self.kept.add(message, asked, now);
    }

    fn transferred(&mut self, transfer: Transfer, asked: Instant, now: Instant) {
        self.last_progress = now;
        transfer.sent.into_iter().for_each(|destination| *self.tally.moved.entry(destination).or_default() += 1);
        transfer.unsent.iter().for_each(|letter| self.leave(letter, Stay::SendFailed, asked, now));
        transfer.homeless.iter().for_each(|letter| self.leave(letter, Stay::NoDestination, asked, now));
        transfer.undeleted.iter().for_each(|letter| self.kept.add(letter, asked, now));
        self.tally.undeleted += transfer.undeleted.len();
        self.tally.problem = self.tally.problem.take().or(transfer.problem);
    }
}
