//! Messages on their way to the dead-letter queue, and what is wrong with the way there.
//!
//! A copy is sent first, and the message is deleted only once SQS confirms that very entry.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::heartbeats::Return;
use super::refresh::DeadLetterQueue;
use crate::poller::in_flight::{InFlight, Key};
use crate::poller::problem::RecentProblem;
use crate::poller::protocol::BatchResult;
use crate::queue::failure::Failure;
use crate::queue::{EntryResult, Operation, Outgoing, QueueError, QueueInfo};
use crate::report::{Problem, Reason};
use crate::settings::Failures;

const MAX_OPEN_CALLS: usize = 16;

/// A letter is copied several times on its way out, so no call starts while this much is being sent.
const MAX_OPEN_BYTES: usize = 512 << 10;

const MAX_TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(1);

pub struct DeadLetter {
    pub key: Key,
    pub failure: Failure,
    /// What becomes of the message should its copy not arrive.
    pub otherwise: Return,
}

#[derive(Default)]
pub struct Outbox {
    /// Every letter that is not settled, with its failed tries.
    letters: HashMap<Key, (DeadLetter, u32)>,
    /// The letters that are not in a call, by the time from which each may be sent.
    queue: BTreeSet<(Instant, Key)>,
    /// The bytes of each open call, by its first letter.
    open_calls: HashMap<Key, usize>,
    problem: RecentProblem,
}

impl Outbox {
    pub fn push(&mut self, letter: DeadLetter, now: Instant) {
        self.queue.insert((now, letter.key));
        self.letters.insert(letter.key, (letter, 0));
    }

    /// The messages of the next call, and their copies.
    pub fn next(
        &mut self,
        table: &InFlight,
        destination: &DeadLetterQueue,
        source: &QueueInfo,
        now: Instant,
    ) -> Option<(Vec<Key>, Vec<Outgoing>)> {
        let (mut keys, mut copies) = (Vec::new(), Vec::new());
        if self.open_calls.len() >= MAX_OPEN_CALLS || self.open_calls.values().sum::<usize>() >= MAX_OPEN_BYTES {
            return None;
        }
        while let Some(&(_, key)) = self.queue.first().filter(|(time, _)| *time <= now) {
            let original = table[key].as_received();
            // Ids are never reused, so the deduplication window can swallow only a repeat of this send.
            let deduplication_id = destination.address.is_fifo().then(|| original.message_id.to_string());
            let mut copy = Outgoing::copy_of(original, deduplication_id);
            let max_bytes = destination.info.as_ref().unwrap_or(source).max_message_bytes;
            self.letters[&key].0.failure.attach(&mut copy, max_bytes);
            if !copy.fits_after(&copies) {
                break;
            }
            self.queue.pop_first();
            keys.push(key);
            copies.push(copy);
        }
        self.open_calls.insert(*keys.first()?, copies.iter().map(Outgoing::size).sum());
        Some((keys, copies))
    }

    /// Takes in a call's result. Gives each letter that will not be tried again, and whether it arrived.
    pub fn sent(&mut self, keys: &[Key], result: &BatchResult, now: Instant) -> Vec<(DeadLetter, bool)> {
        self.open_calls.remove(&keys[0]);
        let mut settled = Vec::new();
        for (position, key) in keys.iter().enumerate() {
            let (letter, failed_tries) = self.letters.remove(key).expect("a letter stays until it is settled");
            let entry = result.as_ref().map(|results| results.get(position).copied());
            let may_pass = entry.map_or_else(QueueError::is_transient, |entry| entry != Some(EntryResult::Gone));
            if matches!(entry, Ok(Some(EntryResult::Done))) {
                self.problem.clear();
                settled.push((letter, true));
            } else if may_pass && failed_tries + 1 < MAX_TRIES {
                self.queue.insert((now + PAUSE, *key));
                self.letters.insert(*key, (letter, failed_tries + 1));
            } else {
                self.note_problem(not_sent(entry.err()), now);
                settled.push((letter, false));
            }
        }
        settled
    }

    /// Gives up the letters that are not in a call, when there is no longer a queue for them.
    pub fn cancel(&mut self, now: Instant) -> Vec<(DeadLetter, bool)> {
        let keys = std::mem::take(&mut self.queue).into_iter().map(|(_, key)| key);
        let cancelled: Vec<_> = keys.filter_map(|key| Some((self.letters.remove(&key)?.0, false))).collect();
        if !cancelled.is_empty() {
            self.note_problem(no_queue(), now);
        }
        cancelled
    }

    pub fn note_problem(&mut self, problem: Problem, now: Instant) {
        self.problem.set(problem, now);
    }

    pub fn problem(&mut self, now: Instant) -> Option<&Problem> {
        self.problem.get(now)
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.letters.keys().copied()
    }

    pub fn wakeup(&self) -> Option<Instant> {
        self.queue.first().map(|(time, _)| *time)
    }
}

fn not_sent(error: Option<&QueueError>) -> Problem {
    let refused = "it refused a letter; check its maximum message size and its KMS key";
    let cause = error.map_or(refused.into(), |error| error.problem(Operation::Send).message);
    let message = format!("messages stay in the queue, as the dead-letter queue does not take them: {cause}");
    Problem::new(Reason::DeadLetterFailed, message)
}

pub fn no_queue() -> Problem {
    let message = "messages that should be dead-lettered stay in the queue, as there is no dead-letter queue; set \
                   deadLetter.queue, or give the queue a redrive policy";
    Problem::new(Reason::NoDeadLetterQueue, message)
}

/// What would keep dead letters from arriving, or from staying.
pub fn flaw(failures: &Failures, source: &QueueInfo, destination: Option<&QueueInfo>) -> Option<Problem> {
    if failures.needs_dead_letter_queue() && failures.dead_letter_queue.is_none() && source.redrive.is_none() {
        return Some(no_queue());
    }
    if let (Some(attempts), Some(redrive)) = (failures.maximum_attempts, &source.redrive)
        && attempts > redrive.max_receives
    {
        let message = format!(
            "the queue's redrive policy moves a message after {} tries, before retry.maximumAttempts ({attempts}); \
             raise maxReceiveCount, or lower maximumAttempts",
            redrive.max_receives
        );
        return Some(Problem::new(Reason::RedriveActsFirst, message));
    }
    let shorter = destination.filter(|destination| destination.retention < source.retention)?;
    let [letters, messages] = [shorter, source].map(|queue| humantime::format_duration(queue.retention));
    let message = format!(
        "the dead-letter queue keeps messages for {letters}, less than the source's {messages}, so a letter can expire \
         on arrival; set its retention to 14 days"
    );
    Some(Problem::new(Reason::ShortDeadLetterRetention, message))
}
